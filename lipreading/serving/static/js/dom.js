// Helpers that build and update elements. Strings always become text nodes, so a phrase is never parsed as HTML.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const ANNOUNCEMENT_DELAY_MS = 50;

export function getElement(id) {
  return document.getElementById(id);
}

/** Returns a new element. An attribute named `onNAME` adds a listener, and falsy children are skipped. */
export function createElement(tagName, attributes = {}, ...children) {
  const element = document.createElement(tagName);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...children.filter(Boolean));
  return element;
}

export function createButton(attributes, ...children) {
  return createElement("button", { type: "button", ...attributes }, ...children);
}

export function createIcon(name) {
  const icon = document.createElementNS(SVG_NAMESPACE, "svg");
  icon.setAttribute("aria-hidden", "true");
  icon.appendChild(document.createElementNS(SVG_NAMESPACE, "use")).setAttribute("href", `#icon-${name}`);
  return icon;
}

/** Sets the text of `element`, and hides it if `text` is empty. Unchanged text is not announced again. */
export function showText(element, text) {
  element.hidden = !text;
  if (element.textContent !== (text ?? "")) element.textContent = text ?? "";
}

/** Returns `text` in quotation marks, isolated so that a right-to-left phrase does not reorder the sentence. */
export function quotePhrase(text) {
  return `“\u2068${text}\u2069”`;
}

export function formatCount(count, noun) {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

/** Makes screen readers read `text`, even if it equals the previous announcement. */
export function announce(text) {
  const announcer = getElement("announcer");
  announcer.textContent = "";
  setTimeout(() => (announcer.textContent = text), ANNOUNCEMENT_DELAY_MS);
}

export function focusHeading(container = document.querySelector(".view:not([hidden])")) {
  [...container.querySelectorAll("h1")].find((heading) => !heading.closest("[hidden]"))?.focus();
}

/** Moves the focus to the view's heading if the focused element has been hidden or removed. */
export function recoverFocus() {
  if (document.activeElement === document.body || document.activeElement.closest("[hidden]")) focusHeading();
}

export function isTextInput(element) {
  return element.matches("input, textarea, select");
}
