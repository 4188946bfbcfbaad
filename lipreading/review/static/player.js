// Animates sprite sheets on canvases, all from one clock. While a clip's audio plays, it is that clock.
class SpritePlayer {
  static LOOP_DELAY_FRAMES = 4; // The last frame is held for this long, to make the start of each loop visible.
  speed = 1;
  isPaused = false;
  isMuted = true;
  #position = 0; // In frames.
  #audio = new Audio();
  #audioClip = null;
  #loadedAudioClip = null;
  #audioLoopStart = null; // The position at the start of the loop in which the audio was last started.
  #fps;
  #statesByCanvas = new Map();
  #getMediaElement;

  // `getMediaElement` takes "sprite" or "audio" and a clip, and returns the element that holds that file in Base64.
  constructor(fps, getMediaElement) {
    this.#fps = fps;
    this.#getMediaElement = getMediaElement;
    let previousTime = performance.now();
    const onAnimationFrame = (time) => {
      if (!this.isPaused) this.#position += (Math.max(time - previousTime, 0) / 1000) * fps * this.speed;
      previousTime = time;
      this.#syncAudio();
      for (const [canvas, state] of this.#statesByCanvas) this.#drawFrame(canvas, state);
      requestAnimationFrame(onAnimationFrame);
    };
    requestAnimationFrame(onAnimationFrame);
  }

  // Animates `clip` on `canvas`, or shows only the frame at `fixedFrameIndex`.
  attachCanvas(canvas, clip, fixedFrameIndex) {
    this.#statesByCanvas.set(canvas, { clip, fixedFrameIndex });
  }

  detachCanvas(canvas) {
    this.#statesByCanvas.delete(canvas);
  }

  // Restarts the animation unless it is paused, and selects the audio of `clip`, which may be undefined.
  selectClip(clip) {
    this.#stopAudio();
    this.#audioClip = clip?.sprite ? clip : null;
    if (!this.isPaused) this.#position = 0;
  }

  pauseAt(frameIndex) {
    this.isPaused = true;
    this.#position = frameIndex;
  }

  stepFrame(sprite, offset) {
    this.pauseAt((this.getFrameIndex(sprite) + offset + sprite.frameCount) % sprite.frameCount);
  }

  getFrameIndex({ frameCount }) {
    return Math.min(Math.floor(this.#position) % (frameCount + SpritePlayer.LOOP_DELAY_FRAMES), frameCount - 1);
  }

  #readBase64(kind, clip) {
    const element = this.#getMediaElement(kind, clip);
    // This script runs while the document is still being parsed. An element is complete once it has a next sibling.
    return element?.nextSibling ? element.text : null;
  }

  #loadImage(clip) {
    const base64 = this.#readBase64("sprite", clip);
    return base64 && Object.assign(new Image(), { src: `data:image/webp;base64,${base64}` });
  }

  #stopAudio() {
    this.#audio.pause();
    this.#audioLoopStart = null;
  }

  #syncAudio() {
    const audio = this.#audio;
    const clip = this.#audioClip;
    if (!clip || this.isPaused || this.isMuted) return this.#stopAudio();
    if (clip !== this.#loadedAudioClip) {
      const base64 = this.#readBase64("audio", clip);
      if (!base64) return;
      audio.src = `data:audio/ogg;base64,${base64}`;
      this.#loadedAudioClip = clip;
    }
    audio.playbackRate = this.speed;
    if (!audio.paused && !audio.error) {
      this.#position = this.#audioLoopStart + audio.currentTime * this.#fps;
      return;
    }
    const loopLength = clip.sprite.frameCount + SpritePlayer.LOOP_DELAY_FRAMES;
    const loopStart = Math.floor(this.#position / loopLength) * loopLength;
    if (loopStart === this.#audioLoopStart || this.#position - loopStart >= clip.sprite.frameCount) return;
    this.#audioLoopStart = loopStart;
    audio.currentTime = Math.floor(this.#position - loopStart) / this.#fps;
    audio.play().catch(() => {}); // Selecting another clip aborts a pending request.
  }

  #drawFrame(canvas, state) {
    const { sprite } = state.clip;
    const { width, height, columnCount } = sprite;
    const frameIndex = state.fixedFrameIndex ?? this.getFrameIndex(sprite);
    state.image ??= this.#loadImage(state.clip);
    if (!state.image?.naturalWidth || frameIndex === state.drawnFrameIndex) return;
    if (state.drawnFrameIndex === undefined) Object.assign(canvas, { width, height });
    state.drawnFrameIndex = frameIndex;
    const x = (frameIndex % columnCount) * width;
    const y = Math.floor(frameIndex / columnCount) * height;
    canvas.getContext("2d").drawImage(state.image, x, y, width, height, 0, 0, width, height);
  }
}
