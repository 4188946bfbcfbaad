// Plays the mouth frames of a recording, which the server sends as one tall image.

const FPS = 25;
const animationIds = new WeakMap();

/** Loads the `frameCount` frames at `url`, and returns a function that plays them once on `canvas`. */
export async function loadPlayback(canvas, url, frameCount) {
  const image = new Image();
  await new Promise((resolve, reject) => {
    image.onload = resolve;
    image.onerror = () => reject(new Error("The recording could not be shown."));
    image.src = url;
  });
  canvas.width = image.naturalWidth;
  canvas.height = image.naturalHeight / frameCount;
  const drawFrame = (index) => canvas.getContext("2d").drawImage(image, 0, -index * canvas.height);
  const drawPoster = () => drawFrame(Math.floor(frameCount / 2));
  cancelAnimationFrame(animationIds.get(canvas));
  drawPoster();

  return function playFrames() {
    const startTime = performance.now();
    const drawNextFrame = () => {
      const index = Math.floor(((performance.now() - startTime) / 1000) * FPS);
      if (index >= frameCount) return;
      drawFrame(index);
      animationIds.set(canvas, requestAnimationFrame(drawNextFrame));
    };
    cancelAnimationFrame(animationIds.get(canvas));
    drawNextFrame();
  };
}
