// Opens the webcam, and encodes its frames as JPEG.

import { getPreference } from "./preferences.js";

const MAX_FRAME_SIDE = 640;
const JPEG_QUALITY = 0.9;
const STATES_BY_ERROR_NAME = {
  NotAllowedError: "denied",
  SecurityError: "denied",
  NotSupportedError: "denied",
  NotFoundError: "absent",
  OverconstrainedError: "absent",
};

/** Dispatches `change` when `state` changes, and `frame` with the capture time in seconds. */
export class Camera extends EventTarget {
  state = "paused"; // "on", or a key of CAMERA_NOTICES.
  #video;
  #requestCount = 0;
  #wakeLock = null; // A promise of the lock, which the browser releases when the page is hidden.
  #context = document.createElement("canvas").getContext("2d", { willReadFrequently: true });

  constructor(video) {
    super();
    this.#video = video;
    const handleFrame = (now, metadata) => {
      video.requestVideoFrameCallback(handleFrame);
      this.dispatchEvent(new CustomEvent("frame", { detail: (metadata.captureTime ?? now) / 1000 }));
    };
    video.requestVideoFrameCallback(handleFrame);
    document.addEventListener("visibilitychange", () => this.#updateWakeLock());
  }

  async start() {
    if (!navigator.mediaDevices) return this.stop("insecure");
    this.stop("requesting");
    const requestId = this.#requestCount;
    const deviceId = getPreference("camera") || undefined;
    try {
      const video = { deviceId, facingMode: "user", width: 640, height: 480, frameRate: 25 };
      const stream = await navigator.mediaDevices.getUserMedia({ video });
      if (requestId !== this.#requestCount) return stopTracks(stream);
      stream.getVideoTracks()[0].addEventListener("ended", () => this.stop("unplugged"));
      this.#video.srcObject = stream;
      await this.#video.play();
      this.#setState("on");
    } catch (error) {
      if (requestId === this.#requestCount) this.stop(STATES_BY_ERROR_NAME[error.name] ?? "busy");
    }
  }

  /** Releases the camera, and abandons a pending request for it. */
  stop(state = "paused") {
    this.#requestCount += 1;
    if (this.#video.srcObject) stopTracks(this.#video.srcObject);
    this.#video.srcObject = null;
    this.#setState(state);
  }

  /** Returns the current frame as the bytes of a JPEG file. */
  encodeFrame() {
    const { videoWidth, videoHeight } = this.#video;
    const { canvas } = this.#context;
    const scale = Math.min(1, MAX_FRAME_SIDE / Math.max(videoWidth, videoHeight));
    canvas.width = Math.round(videoWidth * scale);
    canvas.height = Math.round(videoHeight * scale);
    this.#context.drawImage(this.#video, 0, 0, canvas.width, canvas.height);
    // toBlob waits for idle time, which a busy machine grants only a few times per second.
    const binary = atob(canvas.toDataURL("image/jpeg", JPEG_QUALITY).split(",")[1]);
    return new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
  }

  #setState(state) {
    this.state = state;
    this.#updateWakeLock();
    this.dispatchEvent(new Event("change"));
  }

  /** Keeps the screen on while the camera is, since lip reading needs no touch and stops with the screen. */
  #updateWakeLock() {
    this.#wakeLock?.then((lock) => lock?.release());
    const isNeeded = this.state === "on" && !document.hidden;
    this.#wakeLock = isNeeded ? navigator.wakeLock?.request().catch(() => null) : null;
  }
}

function stopTracks(stream) {
  for (const track of stream.getTracks()) track.stop();
}
