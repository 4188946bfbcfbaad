// Reports each change, and undoes changes in reverse order. A message has no timeout, since a user may be slow to reach it.

import { announce, getElement, isTextInput, recoverFocus } from "./dom.js";

const undoStack = [];

/** Shows `text`. `undo` is an async function that reverts the change, if that is possible. */
export function showToast(text, undo) {
  if (undo) undoStack.push({ text, undo });
  renderToast(text, Boolean(undo));
  announce(undo ? `${text} Press Control Z to undo.` : text);
}

/** Runs the async `action`, and shows the message of any error. */
export async function reportErrors(action) {
  try {
    await action();
  } catch (error) {
    showToast(error.message);
  }
}

/** Hides the message, and makes the changes so far permanent. */
export function closeToast() {
  undoStack.length = 0;
  getElement("toast").hidden = true;
}

export function initializeToast() {
  getElement("toast-undo").addEventListener("click", undoLastChange);
  getElement("toast-close").addEventListener("click", () => {
    closeToast();
    recoverFocus();
  });
  addEventListener("keydown", (event) => {
    if ((event.ctrlKey || event.metaKey) && event.key === "z" && !isTextInput(event.target)) undoLastChange();
  });
}

function renderToast(text, canUndo) {
  getElement("toast").hidden = false;
  getElement("toast-text").textContent = text;
  getElement("toast-undo").hidden = !canUndo;
}

async function undoLastChange() {
  const change = undoStack.pop();
  if (!change) return;
  try {
    await change.undo();
    renderToast(undoStack.length ? `Undone. Before that: ${undoStack.at(-1).text}` : "Undone.", undoStack.length > 0);
    announce("Undone.");
  } catch (error) {
    if (error.status === 0) undoStack.push(change); // The server was unreachable, so a retry may succeed.
    renderToast(error.message, error.status === 0);
    announce(error.message);
  }
  recoverFocus();
}
