// Renders /openapi.json as a page, with a form that sends each request.

import { sendRequest } from "./api.js";
import { createButton, createElement, getElement, showText } from "./dom.js";

const specification = await sendRequest("GET", "/openapi.json");

function resolveSchema(schema) {
  return schema.$ref ? specification.components.schemas[schema.$ref.split("/").at(-1)] : schema;
}

function formatType(schema) {
  if (schema.$ref) return schema.$ref.split("/").at(-1);
  if (schema.anyOf) return schema.anyOf.map(formatType).join(" or ");
  if (schema.items) return `${formatType(schema.items)}[]`;
  return schema.contentMediaType ? "file" : schema.type;
}

/** Returns a paragraph in which the spans between backticks are code. */
function createParagraph(text) {
  return createElement("p", {}, ...text.split("`").map((part, index) => (index % 2 ? createElement("code", {}, part) : part)));
}

function createFieldList(schema, createControl = () => null) {
  const rows = Object.entries(schema.properties ?? {}).flatMap(([name, field]) => {
    const isRequired = schema.required?.includes(name) ?? false;
    const type = createElement("span", { class: "muted" }, ` ${formatType(field)}${isRequired ? "" : ", optional"}`);
    return [
      createElement("dt", {}, createElement("code", {}, name), type),
      createElement("dd", {}, field.description && createParagraph(field.description), createControl(name, field, isRequired)),
    ];
  });
  return createElement("dl", {}, ...rows);
}

function createInput(name, field, isRequired) {
  const input = createElement("input", { name, type: field.contentMediaType ? "file" : "text", "aria-label": name });
  input.required = isRequired;
  return input;
}

async function submitForm(form, method, pathTemplate, mediaType) {
  const fields = new FormData(form);
  const path = pathTemplate.replace(/\{(\w+)\}/g, (_, name) => encodeURIComponent(fields.get(name)));
  const bodies = { "multipart/form-data": fields, "application/json": Object.fromEntries(fields) };
  try {
    return JSON.stringify((await sendRequest(method, path, bodies[mediaType])) ?? "OK", null, 2);
  } catch (error) {
    return `${error.status}: ${error.message}`;
  }
}

function createOperation(path, method, operation) {
  const [mediaType, body] = Object.entries(operation.requestBody?.content ?? {})[0] ?? [];
  const names = (operation.parameters ?? []).map(({ name }) => name);
  const parameters = { properties: Object.fromEntries(names.map((name) => [name, { type: "string" }])), required: names };
  const responses = Object.entries(operation.responses).map(([status, { content = {} }]) => {
    const [responseType, { schema } = {}] = Object.entries(content)[0] ?? ["no content"];
    return `${status} \`${schema?.$ref ? formatType(schema) : responseType}\``;
  });
  const output = createElement("pre", { role: "status", hidden: "" });
  const form = createElement(
    "form",
    { class: "stack" },
    operation.description && createParagraph(operation.description),
    createFieldList(parameters, createInput),
    body && createFieldList(resolveSchema(body.schema), createInput),
    createParagraph(`Responses: ${responses.join(", ")}`),
    createElement("div", {}, createButton({ type: "submit", class: "primary" }, "Send")),
    output,
  );
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    showText(output, await submitForm(form, method, path, mediaType));
  });
  const summary = createElement(
    "summary",
    {},
    createElement("span", { class: "method" }, method),
    createElement("code", {}, path),
    createElement("span", { class: "muted" }, operation.summary),
  );
  return createElement("details", { class: "card" }, summary, form);
}

getElement("description").append(...specification.info.description.split("\n\n").map(createParagraph));
for (const [path, operations] of Object.entries(specification.paths)) {
  for (const [method, operation] of Object.entries(operations)) {
    getElement("operations").append(createOperation(path, method.toUpperCase(), operation));
  }
}
for (const [name, schema] of Object.entries(specification.components.schemas)) {
  if (name.startsWith("Body_")) continue; // Each operation shows its own body.
  const summary = createElement("summary", {}, createElement("code", {}, name));
  getElement("schemas").append(createElement("details", { class: "card" }, summary, createFieldList(schema)));
}
