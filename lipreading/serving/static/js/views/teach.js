// Records an example of a phrase. The steps are: form, countdown, recording, review and saved.

import { announce, focusHeading, formatCount, getElement, showText } from "../dom.js";
import { explainRejection } from "../messages.js";
import { loadPlayback } from "../player.js";
import { RECOMMENDED_EXAMPLE_COUNT } from "../profile.js";

const COUNTDOWN_SECONDS = 3;
const MIN_HOLD_MS = 300;
const PANELS_BY_STEP = { form: "form", countdown: "recording", recording: "recording", review: "review", saved: "saved" };

export class TeachView {
  #profile;
  #panel;
  #input = getElement("teach-text");
  #step = null; // A key of PANELS_BY_STEP, or null while another view is shown.
  #countdownTimer;
  #holdStartTime = null; // The time at which the key or pointer went down, while it is held.
  #recordingId = null;
  #playRecording = null;

  constructor(profile, panel) {
    this.#profile = profile;
    this.#panel = panel;
    panel.stream.addEventListener("recording", ({ detail }) => this.#handleRecording(detail));
    panel.addEventListener("change", () => {
      if (!panel.isReady) this.#cancelRecording("The camera stopped during the recording. Please try again.");
    });
    const actions = {
      countdown: () => this.#startCountdown(),
      stop: () => panel.stream.sendCommand("stop"),
      cancel: () => this.#cancelRecording(),
      replay: () => this.#playRecording(),
      keep: () => this.#keepRecording(),
      retry: () => this.#showForm(),
      again: () => this.#showForm(),
      next: () => this.#showForm({ clearsText: true }),
      // A screen reader or a switch sends a click and cannot hold, so it gets the countdown.
      hold: (event) => event.detail === 0 && this.#startCountdown(),
    };
    for (const [name, action] of Object.entries(actions)) getElement(`teach-${name}`).addEventListener("click", action);
    this.#input.addEventListener("input", () => this.#renderHint());
    this.#input.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && !event.isComposing) this.#startCountdown();
    });
    this.#addHoldListeners();
  }

  /** Shows this view with `text` as the phrase. */
  open(text) {
    this.#input.value = text;
    location.hash = "teach";
  }

  enter() {
    this.#showForm();
  }

  leave() {
    this.#cancelRecording();
    if (this.#step === "saved") this.#input.value = "";
    this.#step = null;
  }

  #addHoldListeners() {
    const holdButton = getElement("teach-hold");
    holdButton.addEventListener("pointerdown", (event) => event.button === 0 && this.#startHold(event));
    for (const type of ["pointerup", "pointercancel", "blur"]) addEventListener(type, (event) => this.#endHold(event));
    addEventListener("contextmenu", (event) => this.#holdStartTime !== null && event.preventDefault());
    addEventListener("keydown", (event) => {
      if (event.key === "Escape") this.#cancelRecording();
      const hasOwnAction = event.target !== holdButton && event.target.matches("input, button, summary");
      if (event.key !== " " || hasOwnAction || !["form", "recording"].includes(this.#step)) return;
      event.preventDefault();
      if (!event.repeat) this.#startHold(event);
    });
    addEventListener("keyup", (event) => event.key === " " && this.#endHold(event));
  }

  #startHold(event) {
    if (!this.#validateForm()) return;
    this.#holdStartTime = event.timeStamp;
    this.#startRecording("record", "Let go when you have finished.");
  }

  #endHold(event) {
    if (this.#holdStartTime === null) return;
    const isTap = event.timeStamp - this.#holdStartTime < MIN_HOLD_MS;
    this.#holdStartTime = null;
    if (isTap) this.#cancelRecording("Keep it pressed until you have finished the phrase, or use the countdown.");
    else this.#panel.stream.sendCommand("stop");
  }

  #startCountdown() {
    if (!this.#validateForm()) return;
    this.#showRecordingStep("countdown", "Get ready", "Face the camera, and keep your lips still.");
    const showCount = (count) => {
      if (count === 0) return this.#startRecording("record_until_silence", "Recording stops when your lips rest.");
      getElement("teach-count").textContent = count;
      announce(`${count}`);
      this.#countdownTimer = setTimeout(showCount, 1000, count - 1);
    };
    showCount(COUNTDOWN_SECONDS);
  }

  #startRecording(command, hint) {
    this.#panel.stream.sendCommand(command);
    this.#showRecordingStep("recording", "Mouth it now", hint);
    announce("Mouth it now");
  }

  #cancelRecording(error) {
    if (!["countdown", "recording"].includes(this.#step)) return;
    this.#panel.stream.sendCommand("cancel");
    this.#showForm({ error });
  }

  async #handleRecording({ recording, frames, error }) {
    if (this.#step !== "recording") return;
    if (error) return this.#showForm({ error: explainRejection(error) });
    try {
      this.#playRecording = await loadPlayback(getElement("teach-playback"), `/v1/recordings/${recording}/frames`, frames);
    } catch (loadError) {
      return this.#cancelRecording(loadError.message);
    }
    if (this.#step !== "recording") return;
    this.#recordingId = recording;
    this.#showStep("review");
    this.#playRecording();
  }

  async #keepRecording() {
    const recordingId = this.#recordingId;
    if (!recordingId) return; // A double click must not add the example twice.
    this.#recordingId = null;
    try {
      const { phrase } = await this.#profile.addExample(this.#input.value, recordingId);
      const count = phrase.examples.length;
      const advice = count < RECOMMENDED_EXAMPLE_COUNT ? " It works now, and works best with three." : "";
      showText(getElement("teach-saved-hint"), `This phrase has ${formatCount(count, "example")}.${advice}`);
      showText(getElement("teach-similar"), this.#profile.describeSimilarity(phrase.id));
      if (this.#step === "review") this.#showStep("saved");
    } catch (error) {
      if (this.#step === "review") this.#showForm({ error: error.message });
    }
  }

  #validateForm() {
    if (this.#step !== "form") return false;
    if (!this.#input.value.trim()) this.#showForm({ error: "Type the phrase first." });
    else if (!this.#panel.isReady) this.#showForm({ error: "The camera is not ready yet. See the camera’s message." });
    else return true;
    return false;
  }

  #showForm({ error, clearsText } = {}) {
    if (clearsText) this.#input.value = "";
    this.#showStep("form");
    this.#renderHint();
    showText(getElement("teach-error"), error);
    if (!this.#input.value.trim()) this.#input.focus();
  }

  #showRecordingStep(step, title, hint) {
    getElement("teach-recording-title").textContent = title;
    getElement("teach-recording-hint").textContent = hint;
    getElement("teach-count").textContent = "";
    getElement("teach-stop").hidden = step === "countdown";
    getElement("teach-recording-actions").hidden = this.#holdStartTime !== null;
    this.#showStep(step);
  }

  #showStep(step) {
    this.#step = step;
    clearTimeout(this.#countdownTimer);
    if (step !== "recording") this.#holdStartTime = null;
    const view = getElement("view-teach");
    for (const panel of view.children) panel.hidden = panel.id !== `teach-${PANELS_BY_STEP[step]}`;
    for (const label of view.querySelectorAll(".teach-phrase")) label.textContent = this.#input.value.trim();
    getElement("camera").classList.toggle("recording", step === "recording");
    focusHeading(view);
  }

  #renderHint() {
    const count = this.#profile.findPhrase(this.#input.value)?.examples.length;
    getElement("teach-hint").textContent = count
      ? `This phrase has ${formatCount(count, "example")}. You are adding another.`
      : "Any language, up to 10 seconds. A few words work better than one.";
    getElement("teach-error").hidden = true;
  }
}
