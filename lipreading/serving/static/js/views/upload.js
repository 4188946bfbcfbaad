// Sends a dropped or chosen video to /v1/predict, and shows the result.

import { uploadFile } from "../api.js";
import { announce, createElement, getElement } from "../dom.js";
import { DOUBTS, explainRejection } from "../messages.js";

const REJECTIONS = {
  unreadable: "This file is not a video, or it is damaged.",
  no_face: "No face was found in this video.",
  out_of_range: "This video is too long or too short to be read.",
};

export class UploadView {
  #maxBytes;
  #abortController = null;

  constructor(health) {
    this.#maxBytes = health.max_upload_bytes;
    const content = health.kind === "sentences" ? "a sentence of up to 30 seconds" : "one word";
    getElement("upload-limit").textContent = `It should show one person saying ${content}. ${this.#formatLimit()}`;
    const input = getElement("upload-file");
    getElement("upload-choose").addEventListener("click", () => input.click());
    input.addEventListener("change", () => {
      this.#readVideo(input.files[0]);
      input.value = "";
    });
    // The whole window accepts the drop, since the browser would otherwise replace the app with the video.
    const zone = getElement("upload-zone");
    addEventListener("dragover", (event) => {
      event.preventDefault();
      zone.classList.add("active");
    });
    addEventListener("dragleave", () => zone.classList.remove("active"));
    addEventListener("drop", (event) => {
      event.preventDefault();
      zone.classList.remove("active");
      this.#readVideo(event.dataTransfer.files[0]);
    });
  }

  #formatLimit() {
    return `A file can be up to ${this.#maxBytes / 1e6} MB.`;
  }

  async #readVideo(file) {
    if (!file) return;
    location.hash = "upload";
    this.#abortController?.abort();
    this.#abortController = new AbortController();
    const { signal } = this.#abortController;
    if (file.size > this.#maxBytes) return showResult(file, createNotice(`This file is too large. ${this.#formatLimit()}`));
    showResult(file, createElement("p", { class: "answer-title" }, "Reading the video…"));
    try {
      showResult(file, ...createAnswer(await uploadFile("/v1/predict", "video", file, signal)));
    } catch (error) {
      if (!signal.aborted) showResult(file, createNotice(explainRejection(error.message, REJECTIONS)));
    }
  }
}

function showResult(file, headline, ...details) {
  const result = getElement("upload-result");
  result.hidden = false;
  result.replaceChildren(createElement("h2", { class: "muted", dir: "auto" }, file.name), headline, ...details);
  result.scrollIntoView({ block: "nearest" });
  announce(headline.textContent);
}

function createNotice(text) {
  return createElement("p", { class: "notice" }, text);
}

function createAnswer({ words, text, sure, doubt }) {
  const answer = text ?? words[0].word;
  const headline = sure && answer
    ? createElement("p", { class: "answer-phrase long", dir: "auto" }, answer)
    : createNotice(`Not sure. ${DOUBTS[doubt] ?? "No words were found."}`);
  const rows = words.map(({ word, probability }) =>
    createElement(
      "li",
      {},
      createElement("bdi", {}, word),
      createElement("progress", { value: probability, "aria-hidden": "true" }),
      createElement("span", { class: "muted" }, `${Math.round(100 * probability)}%`),
    ),
  );
  return [headline, createElement("ol", { class: "ranking", "aria-label": "How sure the model is of each word" }, ...rows)];
}
