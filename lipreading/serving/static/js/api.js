// The HTTP client.

import { MESSAGES } from "./messages.js";

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** Sends `body` as a form or as JSON, and returns the parsed response. Throws `ApiError` on any failure. */
export async function sendRequest(method, path, body, signal) {
  const isJson = body !== undefined && !(body instanceof FormData);
  const options = isJson ? { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } } : { body };
  const response = await fetch(path, { method, signal, ...options }).catch(() => {
    throw new ApiError(MESSAGES.offline, 0);
  });
  const content = await response.json().catch(() => null);
  if (!response.ok) throw new ApiError(content?.error ?? MESSAGES.unexpected, response.status);
  return content;
}

export function uploadFile(path, fieldName, file, signal) {
  const form = new FormData();
  form.append(fieldName, file);
  return sendRequest("POST", path, form, signal);
}
