// Shows the words that a trained model reads from the camera.

import { createElement, formatCount, getElement } from "../dom.js";

const LINE_GAP_SECONDS = 2; // A longer pause starts a new line.
const MAX_LINE_WORD_COUNT = 20;
const MAX_LINE_COUNT = 100;

export class CaptionsView {
  #log = getElement("captions-log");
  #lastWordTime = -Infinity;

  constructor(health, panel) {
    panel.stream.addEventListener("word", ({ detail }) => this.#addWord(detail));
    panel.stream.addEventListener("frame", ({ detail }) => {
      getElement("captions-unfamiliar").hidden = !detail.unfamiliar;
    });
    panel.addEventListener("change", () => (this.#lastWordTime = -Infinity)); // Each stream counts from zero.
    getElement("captions-clear").addEventListener("click", () => {
      this.#log.replaceChildren();
      getElement("captions-empty").hidden = false;
    });
    const vocabulary = getElement("captions-vocabulary");
    vocabulary.hidden = health.words.length === 0;
    vocabulary.firstElementChild.textContent = `This model knows ${formatCount(health.words.length, "word")}`;
    vocabulary.lastElementChild.append(...health.words.map((word) => createElement("li", { dir: "auto" }, word)));
  }

  #addWord({ word, time }) {
    const line = this.#log.lastElementChild;
    if (!line || time - this.#lastWordTime > LINE_GAP_SECONDS || line.childNodes.length >= MAX_LINE_WORD_COUNT) {
      this.#log.append(createElement("p", { dir: "auto" }));
    }
    if (this.#log.children.length > MAX_LINE_COUNT) this.#log.firstElementChild.remove();
    this.#log.lastElementChild.append(`${word} `);
    this.#lastWordTime = time;
    getElement("captions-empty").hidden = true;
    this.#log.scrollTop = this.#log.scrollHeight;
  }
}
