// Replaces the webcam with one that runs on a virtual clock. It shows each frame until the server has acknowledged it,
// so the server receives the same video on a machine of any speed.
(() => {
  const FRAME_MS = 40;
  const RETRY_MS = 200;
  const context = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  let track;
  let nowMs = 0;
  let handleAcknowledgment = () => {};

  function presentFrame() {
    context.drawImage(context.canvas, 0, 0); // An unchanged canvas is not captured.
    track.requestFrame();
  }

  navigator.mediaDevices.getUserMedia = async () => {
    const stream = context.canvas.captureStream(0);
    [track] = stream.getVideoTracks();
    presentFrame();
    return stream;
  };
  setInterval(() => track?.readyState === "live" && presentFrame(), RETRY_MS);

  const requestCallback = HTMLVideoElement.prototype.requestVideoFrameCallback;
  HTMLVideoElement.prototype.requestVideoFrameCallback = function (callback) {
    return requestCallback.call(this, () => callback(nowMs, {}));
  };

  window.WebSocket = class extends WebSocket {
    constructor(url) {
      super(url);
      this.addEventListener("message", (event) => handleAcknowledgment(JSON.parse(event.data)));
    }
  };

  window.playFrames = async (images) => {
    for (const image of images) {
      const bitmap = await createImageBitmap(new Blob([Uint8Array.from(atob(image), (byte) => byte.charCodeAt(0))]));
      Object.assign(context.canvas, { width: bitmap.width, height: bitmap.height });
      context.drawImage(bitmap, 0, 0);
      nowMs += FRAME_MS;
      track.requestFrame();
      await new Promise((resolve) => {
        handleAcknowledgment = ({ type, time }) => type === "frame" && time === nowMs / 1000 && resolve();
      });
    }
  };
})();
