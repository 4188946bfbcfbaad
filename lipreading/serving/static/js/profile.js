// The page's copy of the profile. Every edit goes to the server first, and the copy is then reloaded.

import { ApiError, sendRequest, uploadFile } from "./api.js";
import { quotePhrase } from "./dom.js";
import { MESSAGES } from "./messages.js";

export const RECOMMENDED_EXAMPLE_COUNT = 3;

/** Dispatches `change` after each reload. */
export class Profile extends EventTarget {
  phrases = [];
  #similarPairs = [];
  #reloadCount = 0;

  async reload() {
    const reloadId = ++this.#reloadCount;
    const { phrases, similar } = await sendRequest("GET", "/v1/profile");
    if (reloadId !== this.#reloadCount) return; // A later response may have arrived first.
    this.phrases = phrases;
    this.#similarPairs = similar;
    this.dispatchEvent(new Event("change"));
  }

  findPhrase(text) {
    const normalized = text.normalize("NFC").trim().replace(/\s+/g, " ");
    return this.phrases.find((phrase) => phrase.text === normalized);
  }

  /** Returns a warning if other phrases look like the one with `phraseId`, and otherwise "". */
  describeSimilarity(phraseId) {
    const others = this.#similarPairs
      .filter(({ ids }) => ids.includes(phraseId))
      .map(({ ids, phrases }) => quotePhrase(phrases[1 - ids.indexOf(phraseId)]));
    if (!others.length) return "";
    return `On the lips, this looks like ${others.slice(0, 2).join(" and ")}. Teaching one of them in other words will help.`;
  }

  async addExample(text, recording) {
    try {
      return await this.#applyEdit(sendRequest("POST", "/v1/examples", { text, recording }));
    } catch (error) {
      throw error.status === 404 ? new ApiError(MESSAGES.expiredRecording, error.status) : error;
    }
  }

  renamePhrase(id, text) {
    return this.#applyEdit(sendRequest("PATCH", `/v1/phrases/${id}`, { text }));
  }

  /** Deletes an item of `collection`, which is "phrases" or "examples". */
  deleteItem(collection, id) {
    return this.#applyEdit(sendRequest("DELETE", `/v1/${collection}/${id}`));
  }

  restoreItem(collection, id) {
    return this.#applyEdit(sendRequest("POST", `/v1/${collection}/${id}/restore`));
  }

  loadArchive(file) {
    return this.#applyEdit(uploadFile("/v1/profile/archive", "archive", file));
  }

  async #applyEdit(request) {
    const result = await request;
    await this.reload();
    return result;
  }
}
