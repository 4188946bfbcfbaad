"""The warning for clips without timestamps whose speech is much longer than their cubes."""

import math

from lipreading.config import FPS, MAX_FRAMES


def format_long_speech_warning(clip_count: int, max_seconds: float) -> str:
    """Return the warning for `clip_count` such clips, of which the longest has `max_seconds` of speech."""
    subject = "1 clip" if clip_count == 1 else f"{clip_count:,} clips"
    frame_count = math.ceil(round(max_seconds * FPS, 6))
    frames_option = f"--frames {frame_count} or " if frame_count <= MAX_FRAMES else ""
    return (
        f"In {subject} without times, the speech is much longer than the window (up to {max_seconds:.1f} s), so only "
        f"a part of it was stored. For phrases, extract a new dataset with {frames_option}--sentences, or use "
        "`lipreading enroll`, which needs no training. For one word of each, list its start and end in a manifest."
    )
