// The live view: it connects the camera to the stream, outlines the mouth, and explains any problem.

import { Camera } from "./camera.js";
import { getElement, showText } from "./dom.js";
import { CAMERA_NOTICES, FACE_PROBLEMS } from "./messages.js";
import { Stream } from "./stream.js";

const STATUS_DELAY_SECONDS = 0.6; // A shorter problem is not shown, so that the status does not flicker.

/** Dispatches `change` when `isReady` may have changed. */
export class CameraPanel extends EventTarget {
  stream = new Stream();
  #video = getElement("camera-video");
  #camera = new Camera(this.#video);
  #isPausedByUser = false;
  #isCropped;
  #pendingStatus = null;

  /** `isCropped` is true for a model that takes the whole frame as the mouth. */
  constructor(isCropped) {
    super();
    this.#isCropped = isCropped;
    this.#camera.addEventListener("change", () => this.#handleCameraChange());
    this.#camera.addEventListener("frame", ({ detail: time }) => {
      this.stream.sendFrame(time, () => this.#camera.encodeFrame());
    });
    this.stream.addEventListener("change", () => this.#render());
    this.stream.addEventListener("frame", ({ detail }) => this.#renderFace(detail.face, detail.time));
    this.#video.addEventListener("resize", () => {
      getElement("camera-picture").style.setProperty("--ratio", this.#video.videoWidth / this.#video.videoHeight);
    });
    getElement("camera-pause").addEventListener("click", () => {
      this.#isPausedByUser = true;
      this.#camera.stop();
      getElement("camera-retry").focus();
    });
    getElement("camera-retry").addEventListener("click", () => {
      this.#isPausedByUser = false;
      this.#camera.start();
      getElement("camera").focus();
    });
  }

  get isReady() {
    return this.#camera.state === "on" && this.stream.state === "ready";
  }

  /** Shows or hides the panel. The camera is on only while the panel is visible. */
  setVisible(isVisible) {
    const panel = getElement("camera");
    if (panel.hidden !== isVisible) return;
    panel.hidden = !isVisible;
    if (isVisible && !this.#isPausedByUser) this.#camera.start();
    else this.#camera.stop();
  }

  #handleCameraChange() {
    if (this.#camera.state === "on") this.stream.open();
    else this.stream.close();
    this.#render();
  }

  #render() {
    const state = this.#camera.state === "on" ? this.stream.state : this.#camera.state;
    const [title, text, buttonLabel] = CAMERA_NOTICES[state] ?? [];
    getElement("camera-notice").hidden = this.isReady;
    getElement("camera-bar").hidden = !this.isReady;
    showText(getElement("camera-notice-title"), title);
    showText(getElement("camera-notice-text"), text);
    showText(getElement("camera-retry"), buttonLabel);
    const details = getElement("camera-notice-details");
    details.hidden = !this.stream.errorDetail;
    details.lastElementChild.textContent = this.stream.errorDetail;
    getElement("mouth-box").hidden = true;
    this.#pendingStatus = null;
    this.#showStatus("Looking for your face…", "waiting");
    this.dispatchEvent(new Event("change"));
  }

  #renderFace({ problem, mouth }, time) {
    const box = getElement("mouth-box");
    box.hidden = !mouth || this.#isCropped;
    if (mouth) {
      const [left, top, width, height] = mouth.map((fraction) => `${100 * fraction}%`);
      Object.assign(box.style, { left, top, width, height });
    }
    if (this.#pendingStatus?.problem !== problem) this.#pendingStatus = { problem, time };
    const isFirstFace = !problem && getElement("camera").dataset.tone === "waiting";
    if (!isFirstFace && time - this.#pendingStatus.time < STATUS_DELAY_SECONDS) return;
    const readyText = this.#isCropped ? "Fill the picture with your mouth." : "Your mouth is in clear view.";
    this.#showStatus(FACE_PROBLEMS[problem] ?? readyText, problem ? "problem" : "good");
  }

  #showStatus(text, tone) {
    showText(getElement("face-status"), text);
    getElement("camera").dataset.tone = tone;
  }
}
