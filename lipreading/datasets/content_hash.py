"""Formats and parses the `content_hash` column: a video's digest, then suffixes for the inputs that affect its rows.

The strings are a stored format. Any change to one makes every affected video be processed again.
"""

import hashlib
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

DIGEST_LENGTH = 32
REPETITIONS_SUFFIX = " in repetitions"  # The video repeats its word, and has a row for each repetition.


def format_frame_rate_suffix(fps: float) -> str:
    """Return the suffix of an image sequence that is read at `fps`."""
    return f" at {fps} fps"


def format_timing_suffix(timing: str) -> str:
    """Return the suffix of a video of sentences, whose word times are serialized in `timing`."""
    return f" timed {hashlib.sha256(timing.encode()).hexdigest()[:16]}"


def format_sync_suffix(sync: str) -> str:
    """Return the suffix of a video whose clips have the faces, audio tracks and offsets serialized in `sync`."""
    return f" synced {hashlib.sha256(sync.encode()).hexdigest()[:16]}"


def format_alignment_suffix(min_confidence: float, face_model: str | None) -> str:
    """Return the suffix of an aligned recording. `face_model` is None without --check-lips."""
    suffix = f" aligned 2 from {min_confidence}"  # The revision makes a rerun redo the recordings of 0.2.0.
    return f"{suffix} seen by {face_model}" if face_model else suffix


def format_sidecar_suffix(sidecars: Mapping[str, bytes]) -> str:
    """Return the suffix for the contents of `sidecars` by file name, or "" if there are none."""
    if not sidecars:
        return ""
    digests = [(name, hashlib.sha256(content).hexdigest()) for name, content in sidecars.items()]
    return f" with {hashlib.sha256(repr(digests).encode()).hexdigest()[:DIGEST_LENGTH]}"


# The parsers import pyarrow.compute on use, since jobs only format hashes and the import slows their start.


def parse_digests(content_hashes: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `content_hashes` without their suffixes."""
    import pyarrow.compute as pc

    return pc.utf8_slice_codeunits(content_hashes, 0, DIGEST_LENGTH)


def parse_frame_rates(content_hashes: pa.ChunkedArray, default_fps: float) -> np.ndarray:
    """Return the frame rate in each of `content_hashes`, or `default_fps` where it has none."""
    import pyarrow.compute as pc

    rates = pc.struct_field(pc.extract_regex(content_hashes, r" at (?P<rate>[\d.]+) fps"), [0])
    return np.asarray(pc.cast(rates, pa.float64()).fill_null(default_fps).to_numpy())


def parse_repetition_flags(content_hashes: pa.ChunkedArray) -> np.ndarray:
    """Return whether each of `content_hashes` ends with REPETITIONS_SUFFIX."""
    import pyarrow.compute as pc

    return np.asarray(pc.ends_with(content_hashes, REPETITIONS_SUFFIX).fill_null(False).to_numpy())
