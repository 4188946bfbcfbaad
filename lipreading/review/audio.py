"""Encodes a clip's stored waveform for the review page."""

import base64
import io

import av
import numpy as np

from lipreading.config import SAMPLE_RATE

_BIT_RATE = 20_000  # About 1.4 kB for 11 frames, which is a third of their sprite sheet.
_OPUS_OPTIONS = {"compression_level": "3"}


def encode_audio(waveform: np.ndarray) -> str:
    """Return the int16 `waveform` as an Ogg Opus file in Base64."""
    file = io.BytesIO()
    with av.open(file, "w", format="ogg", options={"fflags": "bitexact"}) as container:
        stream = container.add_stream("libopus", SAMPLE_RATE, _OPUS_OPTIONS, layout="mono", bit_rate=_BIT_RATE)
        frame = av.AudioFrame.from_ndarray(waveform.reshape(1, -1), "s16", "mono")
        frame.sample_rate = SAMPLE_RATE
        frame.pts = 0
        container.mux([*stream.encode(frame), *stream.encode()])
    return base64.b64encode(file.getvalue()).decode()
