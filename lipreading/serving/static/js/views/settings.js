// Selects the voice, its rate and the camera.

import { getElement } from "../dom.js";
import { getPreference, setPreference } from "../preferences.js";
import { getSpeechProblem, listLocalVoices, speak } from "../speech.js";
import { showToast } from "../toast.js";

export class SettingsView {
  constructor(health) {
    getElement("settings-speech").hidden = health.kind !== "profile";
    getElement("settings-version").textContent = `Lipreading ${health.version}`;
    getElement("settings-rate").value = getPreference("rate") ?? "1";
    for (const name of ["voice", "rate", "camera"]) {
      getElement(`settings-${name}`).addEventListener("change", (event) => setPreference(name, event.target.value));
    }
    getElement("settings-test").addEventListener("click", () => {
      speak("Hello. This is how I sound.");
      if (getSpeechProblem()) showToast(getSpeechProblem());
    });
    window.speechSynthesis?.addEventListener?.("voiceschanged", renderVoices);
  }

  async enter() {
    renderVoices();
    const devices = (await navigator.mediaDevices?.enumerateDevices()) ?? [];
    const cameras = devices.filter(({ kind, deviceId }) => kind === "videoinput" && deviceId);
    fillSelect("camera", cameras.map(({ label, deviceId }, index) => new Option(label || `Camera ${index + 1}`, deviceId)));
  }
}

function renderVoices() {
  const voices = listLocalVoices();
  fillSelect("voice", voices.map((voice) => new Option(`${voice.name} (${voice.lang})`, voice.voiceURI)));
  getElement("settings-voice-hint").textContent = voices.length
    ? "Only voices on this computer are listed, so your words stay private. Choose one in the language of your phrases."
    : "No voice was found on this computer. Add one in its speech or accessibility settings, then restart the browser.";
}

function fillSelect(name, options) {
  const select = getElement(`settings-${name}`);
  select.replaceChildren(new Option("Automatic", ""), ...options);
  select.value = options.find(({ value }) => value === getPreference(name))?.value ?? "";
}
