"""Re-encodes videos as editors, phones and video sites do."""

from dataclasses import dataclass
from pathlib import Path

import av
import cv2
import numpy as np

from lipreading.config import FPS

_SAMPLE_RATE = 48_000
_AUDIO_BIT_RATE = 48_000
_AUDIO_CODECS = {".mp4": "aac", ".avi": "mp3", ".webm": "libopus"}


@dataclass(frozen=True)
class Reencoding:
    codec: str = "libx264"
    suffix: str = ".mp4"
    bit_rate: int = 300_000
    crf: int | None = None  # H.264's constant quality, which replaces `bit_rate`.
    scale: float = 1.0
    fps: int = FPS
    trimmed_frames: int = 0  # Removed from the start.
    gain: float = 1.0
    gamma: float = 1.0
    is_mirrored: bool = False
    has_audio: bool = False

    def write_copy(self, source: Path, target: Path) -> None:
        """Write the frames of the 25 fps video `source` to `target`, and its audio if `has_audio`."""
        with av.open(source) as container:
            frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)][self.trimmed_frames :]
        height, width = (2 * round(self.scale * side / 2) for side in frames[0].shape[:2])
        levels = np.clip(255 * self.gain * (np.arange(256) / 255) ** self.gamma, 0, 255).astype(np.uint8)
        options = {"libx264": {"preset": "veryfast"}, "libvpx": {"deadline": "realtime"}}.get(self.codec, {})
        with av.open(target, "w") as container:
            stream = container.add_stream(self.codec, self.fps, options, width=width, height=height)
            assert isinstance(stream, av.VideoStream)
            if self.crf:
                stream.codec_context.options = {"preset": "fast", "crf": str(self.crf)}
            else:
                stream.bit_rate = self.bit_rate
            if self.has_audio:
                self._write_audio(source, container)
            for index in range(len(frames) * self.fps // FPS):
                frame = frames[min(round(index * FPS / self.fps), len(frames) - 1)]
                image = cv2.LUT(cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA), levels)
                image = cv2.flip(image, 1) if self.is_mirrored else image
                container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(image, np.uint8), "rgb24")))
            container.mux(stream.encode())

    def _write_audio(self, source: Path, target: av.container.OutputContainer) -> None:
        resampler = av.AudioResampler("flt", "mono", _SAMPLE_RATE)
        with av.open(source) as container:
            chunks = [chunk for frame in container.decode(audio=0) for chunk in resampler.resample(frame)]
        samples = np.hstack([chunk.to_ndarray() for chunk in chunks])[:, self.trimmed_frames * _SAMPLE_RATE // FPS :]
        frame = av.AudioFrame.from_ndarray(samples.astype(np.float32), "flt", "mono")
        frame.sample_rate = _SAMPLE_RATE
        frame.pts = 0
        stream = target.add_stream(_AUDIO_CODECS[self.suffix], _SAMPLE_RATE, layout="mono", bit_rate=_AUDIO_BIT_RATE)
        assert isinstance(stream, av.AudioStream)
        target.mux([*stream.encode(frame), *stream.encode()])


REENCODINGS = {
    "H.264 at CRF 28": Reencoding(crf=28),
    "H.264 at CRF 33": Reencoding(crf=33),
    "MPEG-4 at 200 kbit/s": Reencoding("mpeg4", ".avi", 200_000),
    "VP8, enlarged by half": Reencoding("libvpx", ".webm", scale=1.5),
    "half the resolution": Reencoding(scale=0.5, bit_rate=100_000),
    "30 fps": Reencoding(fps=30),
    "15 fps": Reencoding(fps=15),
    "trimmed by 2 frames, 24 fps": Reencoding(trimmed_frames=2, fps=24),
    "brighter": Reencoding(gain=1.15, gamma=0.75),
    "mirrored": Reencoding(is_mirrored=True),
    "H.264 at CRF 38": Reencoding(crf=38),
}
