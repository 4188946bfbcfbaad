// The client of /v1/stream.

const MAX_UNACKNOWLEDGED_FRAMES = 2; // The server processes one while the next is sent. Later frames are dropped.
const RECONNECT_DELAY_MS = 1500;
const HEADER_BYTES = 8;

/** Dispatches `change` when `state` changes, and each message of the server under its `type`. */
export class Stream extends EventTarget {
  state = "closed"; // "closed", "ready", or a key of CAMERA_NOTICES.
  errorDetail = "";
  #socket = null;
  #reconnectTimer;
  #unacknowledgedTimes = [];
  #lastTime = -Infinity;

  open(state = "connecting") {
    this.close(state);
    const socket = new WebSocket(`${location.origin.replace("http", "ws")}/v1/stream`);
    socket.onmessage = (event) => this.#handleMessage(JSON.parse(event.data));
    socket.onclose = () => {
      this.close("disconnected");
      this.#reconnectTimer = setTimeout(() => this.open("disconnected"), RECONNECT_DELAY_MS);
    };
    this.#socket = socket;
  }

  close(state = "closed", errorDetail = "") {
    clearTimeout(this.#reconnectTimer);
    if (this.#socket) {
      this.#socket.onmessage = null;
      this.#socket.onclose = null;
      this.#socket.close();
    }
    this.#socket = null;
    this.#unacknowledgedTimes = [];
    this.#lastTime = -Infinity;
    this.errorDetail = errorDetail;
    this.#setState(state);
  }

  /** Sends the result of `encodeFrame()` as the frame at `time` seconds, unless the server is behind. */
  sendFrame(time, encodeFrame) {
    const isBehind = this.#unacknowledgedTimes.length >= MAX_UNACKNOWLEDGED_FRAMES;
    if (this.state !== "ready" || isBehind || time <= this.#lastTime) return;
    const image = encodeFrame();
    const message = new Uint8Array(HEADER_BYTES + image.length);
    new DataView(message.buffer).setFloat64(0, time, true);
    message.set(image, HEADER_BYTES);
    this.#socket.send(message);
    this.#unacknowledgedTimes.push(time);
    this.#lastTime = time;
  }

  sendCommand(command) {
    if (this.state === "ready") this.#socket.send(command);
  }

  #handleMessage(message) {
    if (message.type === "ready") return this.#setState("ready");
    if (message.type === "error") return this.close(message.code, message.error);
    if (message.type === "frame") {
      this.#unacknowledgedTimes = this.#unacknowledgedTimes.filter((time) => time > message.time);
    }
    this.dispatchEvent(new CustomEvent(message.type, { detail: message }));
  }

  #setState(state) {
    if (state === this.state) return;
    this.state = state;
    this.dispatchEvent(new Event("change"));
  }
}
