"""Maps the intervals of many videos onto one time axis, so that one binary search joins them by video and time."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


class Intervals(NamedTuple):
    row_indices: np.ndarray  # The row of each interval in the table that it came from.
    starts: np.ndarray
    ends: np.ndarray


class Timeline:
    def __init__(self, video_keys: pa.ChunkedArray, video_stride: float) -> None:
        """Offset each distinct value of `video_keys` by `video_stride`, which must exceed the duration of any video."""
        self._video_keys = video_keys.drop_null().unique()
        self._video_stride = video_stride

    def project_intervals(
        self, video_keys: pa.ChunkedArray, starts: pa.ChunkedArray, ends: pa.ChunkedArray
    ) -> Intervals:
        """Return `starts` and `ends` on the shared axis. Rows whose video is not on the timeline are omitted."""
        video_indices = pc.index_in(video_keys, self._video_keys).fill_null(-1).to_numpy().astype(np.int64)
        row_indices = np.flatnonzero(video_indices >= 0)
        offsets = video_indices[row_indices] * self._video_stride
        return Intervals(
            row_indices,
            starts=offsets + starts.take(row_indices).to_numpy(),
            ends=offsets + ends.take(row_indices).to_numpy(),
        )
