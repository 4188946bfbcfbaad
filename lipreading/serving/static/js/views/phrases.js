// Lists the phrases, with their examples and the actions on both, and loads a saved profile.

import { createButton, createElement, createIcon, focusHeading, formatCount, getElement, quotePhrase, showText } from "../dom.js";
import { loadPlayback } from "../player.js";
import { getSpeechProblem, speak } from "../speech.js";
import { reportErrors, showToast } from "../toast.js";

export class PhrasesView {
  #profile;
  #teachPhrase;
  #list = getElement("phrase-list");
  #itemsByContent = new Map(); // Unchanged phrases keep their elements, and with them the focus and any typed text.
  #expandedIds = new Set();

  /** `teachPhrase(text)` opens the view that records another example. */
  constructor(profile, teachPhrase) {
    this.#profile = profile;
    this.#teachPhrase = teachPhrase;
    profile.addEventListener("change", () => this.#render());
    const fileInput = getElement("phrases-file");
    getElement("phrases-load").addEventListener("click", () => fileInput.click());
    fileInput.addEventListener("change", async () => {
      await this.#loadArchive(fileInput.files[0]);
      fileInput.value = "";
    });
    this.#render();
  }

  #render() {
    const { phrases } = this.#profile;
    const focused = document.activeElement;
    showText(getElement("phrases-count"), phrases.length ? formatCount(phrases.length, "phrase") : "");
    getElement("phrases-empty").hidden = phrases.length > 0;
    getElement("phrases-save").hidden = phrases.length === 0;
    this.#list.hidden = phrases.length === 0;
    this.#itemsByContent = new Map(
      phrases.map((phrase) => {
        const warning = this.#profile.describeSimilarity(phrase.id);
        const content = JSON.stringify([phrase, warning]);
        return [content, this.#itemsByContent.get(content) ?? this.#createItem(phrase, warning)];
      }),
    );
    const wasFocused = this.#list.contains(focused);
    this.#list.replaceChildren(...this.#itemsByContent.values());
    if (wasFocused) focused.focus({ preventScroll: true });
  }

  #createItem(phrase, warning) {
    const createAction = (icon, label, onclick, className = "quiet") =>
      createButton({ class: className, "aria-label": `${label}: ${phrase.text}`, onclick }, createIcon(icon), label);
    const header = createElement(
      "div",
      { class: "phrase-header" },
      createElement("h2", { dir: "auto", tabindex: "-1" }, phrase.text),
      createElement(
        "div",
        { class: "actions" },
        createAction("sound", "Say", () => this.#sayPhrase(phrase)),
        createAction("edit", "Rename", () => this.#startRename(phrase, header)),
        createAction("delete", "Delete", () => this.#deletePhrase(phrase), "quiet danger"),
      ),
    );
    const notice = phrase.examples.length ? warning : "This phrase cannot be recognized until it has an example.";
    return createElement(
      "li",
      { class: "card phrase", id: `phrase-${phrase.id}` },
      header,
      notice && createElement("p", { class: "notice" }, notice),
      this.#createExampleList(phrase),
    );
  }

  #createExampleList(phrase) {
    const summary = createElement("summary", {}, formatCount(phrase.examples.length, "example"));
    const details = createElement("details", {}, summary);
    details.addEventListener("toggle", () => {
      if (!details.open) return this.#expandedIds.delete(phrase.id);
      this.#expandedIds.add(phrase.id);
      if (details.children.length > 1) return; // The frames load on the first expansion.
      const addButton = createButton({ onclick: () => this.#teachPhrase(phrase.text) }, createIcon("add"), "Add an example");
      const items = phrase.examples.map((example, index) => this.#createExample(phrase, example, index + 1));
      details.append(createElement("ul", { class: "examples" }, ...items, createElement("li", { class: "add" }, addButton)));
    });
    details.open = this.#expandedIds.has(phrase.id) || phrase.examples.length === 0;
    return details;
  }

  #createExample(phrase, example, number) {
    const canvas = createElement("canvas", { width: 100, height: 60 });
    const playback = loadPlayback(canvas, `/v1/examples/${example.id}/frames`, example.frames);
    playback.catch(() => {}); // The error is reported when the user plays it.
    const name = `example ${number} of ${phrase.text}`;
    const playExample = () => reportErrors(async () => (await playback)());
    const deleteExample = () => this.#deleteExample(phrase, example, number);
    return createElement(
      "li",
      {},
      createButton({ class: "thumbnail", "aria-label": `Play ${name}`, onclick: playExample }, canvas, createIcon("play")),
      createElement("span", { class: "muted" }, `${example.duration.toFixed(1)} seconds`),
      createButton(
        { class: "quiet danger icon-only", "aria-label": `Delete ${name}`, onclick: deleteExample },
        createIcon("delete"),
      ),
    );
  }

  #sayPhrase(phrase) {
    speak(phrase.text);
    if (getSpeechProblem()) showToast(getSpeechProblem());
  }

  #startRename(phrase, header) {
    const input = createElement("input", { type: "text", dir: "auto", maxlength: 500, spellcheck: "false" });
    input.value = phrase.text;
    input.ariaLabel = "New text of the phrase";
    const error = createElement("p", { class: "notice", role: "alert", hidden: "" });
    const closeForm = () => {
      form.replaceWith(header);
      this.#focusPhrase(phrase);
    };
    const submitForm = async (event) => {
      event.preventDefault();
      const namesake = this.#profile.findPhrase(input.value);
      if (namesake?.id === phrase.id) return closeForm();
      if (namesake) return showText(error, "You already have a phrase with that text.");
      if (!input.value.trim()) return showText(error, "Type the phrase first.");
      await reportErrors(() => this.#renamePhrase(phrase, input.value));
    };
    const form = createElement(
      "form",
      { class: "phrase-header", onsubmit: submitForm, onkeydown: (event) => event.key === "Escape" && closeForm() },
      input,
      createElement(
        "div",
        { class: "actions" },
        createButton({ type: "submit", class: "primary" }, "Save"),
        createButton({ onclick: closeForm }, "Cancel"),
      ),
      error,
    );
    header.replaceWith(form);
    input.focus();
    input.select();
  }

  async #renamePhrase(phrase, text) {
    const renamed = await this.#profile.renamePhrase(phrase.id, text);
    this.#focusPhrase(phrase);
    showToast(`Renamed to ${quotePhrase(renamed.text)}.`, () => this.#profile.renamePhrase(phrase.id, phrase.text));
  }

  #deletePhrase(phrase) {
    const { phrases } = this.#profile;
    const index = phrases.findIndex(({ id }) => id === phrase.id);
    this.#deleteItem("phrases", phrase.id, quotePhrase(phrase.text), phrases[index + 1] ?? phrases[index - 1]);
  }

  #deleteExample(phrase, example, number) {
    this.#deleteItem("examples", example.id, `example ${number} of ${quotePhrase(phrase.text)}`, phrase);
  }

  #deleteItem(collection, id, description, nextFocusedPhrase) {
    reportErrors(async () => {
      await this.#profile.deleteItem(collection, id);
      this.#focusPhrase(nextFocusedPhrase);
      showToast(`Deleted ${description}.`, () => this.#profile.restoreItem(collection, id));
    });
  }

  #focusPhrase(phrase) {
    const heading = getElement(`phrase-${phrase?.id}`)?.querySelector("h2");
    if (heading) heading.focus();
    else focusHeading();
  }

  async #loadArchive(file) {
    if (!file) return;
    showToast("Loading the file…");
    try {
      const { added } = await this.#profile.loadArchive(file);
      showToast(added ? `Added ${formatCount(added, "example")} from the file.` : "You already have everything in that file.");
    } catch (error) {
      showToast(`That file could not be loaded, and your phrases are unchanged. ${error.message}`);
    }
  }
}
