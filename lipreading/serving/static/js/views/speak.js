// Shows and speaks each recognized phrase, and stores a correction as a new example.

import { announce, createButton, createElement, getElement, quotePhrase, recoverFocus, showText } from "../dom.js";
import { explainRejection } from "../messages.js";
import { getSpeechProblem, speak, speechEvents } from "../speech.js";
import { closeToast, reportErrors, showToast } from "../toast.js";

const IDLE_PROMPT = ["Mouth one of your phrases", "Rest your lips for a moment before and after it."];
const UNSURE_PROMPT = ["Which did you mean?", ""];
const MAX_SHORT_PHRASE_LENGTH = 40;

export class SpeakView {
  #profile;
  #panel;
  #picker = getElement("picker");
  #isActive = false;
  #utterance = null; // The server's last message, with `text` once a phrase is accepted or chosen.
  #lastSpokenText = null;
  #pendingCorrection = Promise.resolve();

  constructor(profile, panel) {
    this.#profile = profile;
    this.#panel = panel;
    profile.addEventListener("change", () => this.#renderPhrases());
    panel.addEventListener("change", () => this.#renderActivity(false));
    panel.stream.addEventListener("frame", ({ detail }) => this.#renderActivity(detail.speaking));
    panel.stream.addEventListener("utterance", ({ detail }) => this.#handleUtterance(detail));
    speechEvents.addEventListener("change", () => showText(getElement("speak-sound"), getSpeechProblem()));
    getElement("speak-repeat").addEventListener("click", () => speak(this.#utterance.text));
    getElement("speak-dismiss").addEventListener("click", () => this.#showUtterance(null));
    getElement("speak-other").addEventListener("click", () => this.#openPicker());
    getElement("picker-close").addEventListener("click", () => this.#picker.close());
    addEventListener("keydown", (event) => this.#handleShortcut(event));
  }

  enter() {
    this.#isActive = true;
    this.#renderPhrases();
    this.#renderActivity(false);
    this.#showUtterance(null);
    showText(getElement("speak-sound"), getSpeechProblem());
  }

  leave() {
    this.#isActive = false;
    this.#picker.close();
    getElement("phrase-board").hidden = true;
  }

  #handleUtterance(utterance) {
    if (!this.#isActive || this.#picker.open || utterance.words?.length === 0) return;
    closeToast(); // It refers to the previous utterance, and may cover the choices.
    this.#showUtterance({ ...utterance, text: utterance.sure ? utterance.words[0].word : null });
    if (utterance.sure) {
      speak(this.#utterance.text);
      announce(this.#utterance.text);
    } else if (utterance.error) {
      announce(explainRejection(utterance.error));
    } else {
      announce(`Not sure. ${utterance.words.map(({ word }, index) => `Press ${index + 1} for ${word}.`).join(" ")}`);
    }
  }

  #handleShortcut(event) {
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    if (!this.#isActive || this.#picker.open || hasModifier || event.repeat || !/^[1-3]$/.test(event.key)) return;
    getElement("speak-choices").children[event.key - 1]?.click();
  }

  #openPicker() {
    const buttons = this.#profile.phrases.map(({ text }) => this.#createChoice(text));
    getElement("picker-choices").replaceChildren(...buttons);
    this.#picker.showModal();
  }

  #createChoice(text, shortcut) {
    const button = createButton(
      { class: "choice", onclick: () => this.#choosePhrase(text) },
      shortcut && createElement("kbd", { "aria-hidden": "true" }, shortcut),
      createElement("span", { dir: "auto" }, text),
    );
    button.ariaKeyShortcuts = shortcut ?? null;
    return button;
  }

  #choosePhrase(text) {
    const utterance = this.#utterance;
    this.#picker.close();
    utterance.text = text;
    this.#showUtterance(utterance);
    speak(text);
    closeToast(); // Its undo refers to the previous choice, which this one replaces.
    // In sequence, so that a second choice can replace the example of the first.
    this.#pendingCorrection = this.#pendingCorrection.then(() => reportErrors(() => this.#saveChoice(utterance, text)));
  }

  async #saveChoice(utterance, text) {
    const removeExample = async () => {
      if (utterance.exampleId) await this.#profile.deleteItem("examples", utterance.exampleId);
      utterance.exampleId = null;
    };
    await removeExample();
    const { example } = await this.#profile.addExample(text, utterance.recording);
    utterance.exampleId = example.id;
    showToast("Saved as a new example.", removeExample);
  }

  #showUtterance(utterance) {
    this.#utterance = utterance;
    const { text, error, words = [] } = utterance ?? {};
    this.#lastSpokenText = text ?? this.#lastSpokenText;
    showText(getElement("speak-previous"), !text && this.#lastSpokenText ? `Last said: ${quotePhrase(this.#lastSpokenText)}` : "");
    const phrase = getElement("speak-phrase");
    showText(phrase, text);
    phrase.classList.toggle("long", text?.length > MAX_SHORT_PHRASE_LENGTH);
    const prompt = words.length ? UNSURE_PROMPT : IDLE_PROMPT;
    const [title, hint] = error ? ["Please try that again", explainRejection(error)] : prompt;
    getElement("speak-prompt").hidden = Boolean(text);
    showText(getElement("speak-prompt-title"), title);
    showText(getElement("speak-prompt-text"), hint);
    getElement("speak-repeat").hidden = !text;
    getElement("speak-live").classList.toggle("unsure", !text && words.length > 0);
    this.#renderChoices(words.map(({ word }) => word).filter((word) => word !== text));
    if (utterance || getElement("speak-live").contains(document.activeElement)) recoverFocus();
  }

  #renderChoices(choices) {
    const isAccepted = Boolean(this.#utterance?.text);
    getElement("speak-correction").hidden = !choices.length;
    showText(
      getElement("speak-correction-title"),
      isAccepted ? "Not right? Choose what you meant." : "Your choice is spoken, and the app learns from it.",
    );
    getElement("speak-choices").replaceChildren(...choices.map((text, index) => this.#createChoice(text, `${index + 1}`)));
    getElement("speak-other").hidden = this.#profile.phrases.length <= choices.length + Number(isAccepted);
    getElement("speak-dismiss").hidden = isAccepted;
  }

  #renderPhrases() {
    const { phrases } = this.#profile;
    const hasExamples = phrases.some(({ examples }) => examples.length);
    getElement("speak-empty").hidden = hasExamples;
    getElement("speak-live").hidden = !hasExamples;
    // The board is a reminder of the wording, and works without a camera.
    getElement("phrase-board").hidden = !hasExamples || !this.#isActive;
    const buttons = phrases.map(({ text }) => createButton({ dir: "auto", onclick: () => this.#sayPhrase(text) }, text));
    getElement("phrase-board-buttons").replaceChildren(...buttons);
  }

  #sayPhrase(text) {
    this.#showUtterance({ text });
    getElement("speak-phrase").scrollIntoView({ block: "nearest" }); // On a phone, the board is below it.
    speak(text);
  }

  #renderActivity(isSpeaking) {
    const activity = getElement("speak-activity");
    const readyState = isSpeaking ? "reading" : "ready";
    const state = this.#panel.isReady ? readyState : "off";
    if (activity.dataset.state === state) return;
    activity.dataset.state = state;
    showText(activity, { off: "Waiting for the camera", ready: "Ready", reading: "Reading your lips…" }[state]);
  }
}
