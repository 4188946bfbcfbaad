// Speaks with the browser's local voices. A network voice would send the phrase to its vendor.

import { getPreference } from "./preferences.js";

// A voice cannot read another script, so a phrase in one of these needs a voice of a matching language.
const LANGUAGES_BY_SCRIPT = {
  Hiragana: ["ja"],
  Katakana: ["ja"],
  Hangul: ["ko"],
  Han: ["zh", "cmn", "yue", "ja"],
  Arabic: ["ar", "fa", "ur"],
  Hebrew: ["he", "yi"],
  Cyrillic: ["ru", "uk", "bg", "sr", "mk", "be", "kk"],
  Greek: ["el"],
  Devanagari: ["hi", "mr", "ne"],
  Bengali: ["bn"],
  Tamil: ["ta"],
  Thai: ["th"],
};
const NO_VOICE = "This browser has no voice installed on this computer, so phrases are shown but not spoken.";
const NEEDS_GESTURE = "Tap anywhere or press any key once, to let the browser play sound.";

const synthesis = window.speechSynthesis;
let speechProblem = "";

/** Dispatches `change` when the voices or the result of `getSpeechProblem` may have changed. */
export const speechEvents = new EventTarget();

export function listLocalVoices() {
  return synthesis?.getVoices().filter((voice) => voice.localService) ?? [];
}

/** Returns why speech is not audible, or "" if no reason is known. */
export function getSpeechProblem() {
  return navigator.userActivation?.hasBeenActive === false ? NEEDS_GESTURE : speechProblem;
}

export function speak(text) {
  const voice = selectVoice(text);
  // If the browser lists no voice at all, its default is not a network voice either.
  if (!synthesis || (!voice && synthesis.getVoices().length)) return setProblem(NO_VOICE);
  const utterance = new SpeechSynthesisUtterance(text);
  if (voice) Object.assign(utterance, { voice, lang: voice.lang });
  utterance.rate = Number(getPreference("rate") ?? 1);
  utterance.addEventListener("start", () => setProblem(""));
  utterance.addEventListener("error", ({ error }) => {
    if (!["canceled", "interrupted", "not-allowed"].includes(error)) setProblem(NO_VOICE);
  });
  synthesis.cancel();
  synthesis.speak(utterance);
}

function selectVoice(text) {
  const voices = listLocalVoices();
  const [, scriptLanguages] =
    Object.entries(LANGUAGES_BY_SCRIPT).find(([script]) => new RegExp(`\\p{Script=${script}}`, "u").test(text)) ?? [];
  const suitableVoices = (scriptLanguages ?? []).flatMap((language) =>
    voices.filter((voice) => getLanguage(voice.lang) === language),
  );
  const candidates = suitableVoices.length ? suitableVoices : voices;
  const ownVoices = candidates.filter((voice) => getLanguage(voice.lang) === getLanguage(navigator.language));
  return (
    candidates.find((voice) => voice.voiceURI === getPreference("voice")) ??
    ownVoices.find((voice) => voice.default) ??
    ownVoices.find((voice) => voice.lang === navigator.language) ??
    ownVoices[0] ??
    candidates[0]
  );
}

function getLanguage(tag) {
  return tag.toLowerCase().split(/[-_]/)[0];
}

function setProblem(problem) {
  speechProblem = problem;
  notifyChange();
}

function notifyChange() {
  speechEvents.dispatchEvent(new Event("change"));
}

listLocalVoices(); // The first call starts loading them.
synthesis?.addEventListener?.("voiceschanged", notifyChange);
for (const type of ["click", "keyup"]) addEventListener(type, notifyChange);
