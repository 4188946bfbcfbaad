"""The training labels of sentences: token sequences for CTC, and per-frame classes where word times are known."""

import itertools

import numpy as np
import pyarrow.compute as pc

from lipreading.config import FPS
from trainer.data.clip_dataset import ClipDataset

_CONTEXT_FRAMES = 3  # Always included before and after a sentence with known times.
_MIN_WORD_FRAMES = 3  # The decoder could not distinguish a word of one or two frames from noise.
_CROPPABLE_FRACTION = 0.04  # Speed perturbation may crop this much from each end of a cube without times.
_MAX_BUCKET_RATIO = 0.8  # The length of a bucket relative to the next longer one.
_MIN_BUCKET_FRAMES = 24
_MAX_WINDOW_FRAMES = 128


class SequenceLabels:
    """Reads the labels of `clips`. Arrays are indexed by row, and times are in frames from the start of the cube.

    `speech_spans` holds the start and end of the speech. Training uses the `lengths` frames from `start_frames`.
    `is_aligned` marks the sentences that have per-frame classes.
    """

    def __init__(self, clips: ClipDataset) -> None:
        self.clips = clips
        self.vocabulary = clips.vocabulary
        columns = ["label", "time", "word_start", "word_end", "word_starts", "word_ends"]
        self._index = clips.dataset.read_index(columns, clips.split).combine_chunks()
        self._cube_origins = self._index["time"].to_numpy() * FPS - clips.frame_counts // 2

        span_seconds = np.column_stack([self._index[name].to_numpy() for name in ("word_start", "word_end")])
        spans = span_seconds * FPS - self._cube_origins[:, None]
        last_frames = clips.frame_counts[:, None] - 1
        has_times = ~np.isnan(spans[:, :1])
        # Word times do not locate individual characters.
        self.is_aligned = has_times[:, 0] & (not self.vocabulary.is_character_level)
        default_spans = last_frames * [_CROPPABLE_FRACTION, 1 - _CROPPABLE_FRACTION]
        self.speech_spans = np.clip(np.where(has_times, spans, default_spans), 0, last_frames)

        spans_with_context = self.speech_spans.round() + np.array([-_CONTEXT_FRAMES, _CONTEXT_FRAMES])
        crop_spans = np.where(has_times, spans_with_context, last_frames * [0, 1])
        self.start_frames, end_frames = np.clip(crop_spans, 0, last_frames).astype(int).T
        self.lengths = end_frames - self.start_frames + 1

        labels = self._index["label"]
        counts = pc.utf8_length(labels) if self.vocabulary.is_character_level else pc.count_substring(labels, " ")
        self.max_token_count = (pc.max(counts.take(clips.rows)).as_py() or 0) + 1

    def get_bucket_lengths(self) -> list[int]:
        """Return the frame counts of batches in ascending order. They are few, because XLA compiles each one."""
        bucket_lengths: list[int] = []
        for length in np.unique(np.maximum(self.lengths[self.clips.rows], _MIN_BUCKET_FRAMES))[::-1].tolist():
            if not bucket_lengths or length <= _MAX_BUCKET_RATIO * bucket_lengths[0]:
                bucket_lengths.insert(0, length)
        return bucket_lengths

    def get_window_frame_count(self) -> int:
        """Return the inference window: the 90th percentile of the cube lengths, made even and clamped."""
        frame_count = np.quantile(self.clips.frame_counts[self.clips.rows], 0.9, method="higher")
        return int(np.clip(frame_count + frame_count % 2, _MIN_BUCKET_FRAMES, _MAX_WINDOW_FRAMES))

    def get_text(self, row: int) -> str:
        return str(self._index["label"][row].as_py())

    def get_token_ids(self, row: int) -> list[int]:
        """Return the class IDs of the sentence at `row`, without out-of-vocabulary tokens."""
        class_ids = self.vocabulary.encode_sentence(self.get_text(row))
        return [class_id for class_id in class_ids if class_id >= 0]

    def count_required_frames(self, row: int) -> int:
        """Return the minimum CTC input length for `row`, which includes a blank between equal adjacent tokens."""
        token_ids = self.get_token_ids(row)
        return len(token_ids) + sum(previous == current for previous, current in itertools.pairwise(token_ids))

    def get_frame_class_ids(self, row: int) -> np.ndarray:
        """Return the class of each frame of the aligned sentence at `row`. Silence and unknown words are blank."""
        blank_id = len(self.vocabulary.words)
        word_ids = np.array(self.vocabulary.encode_sentence(self.get_text(row)))
        word_seconds = np.array([self._index[name][row].as_py() for name in ("word_starts", "word_ends")])
        starts, ends = word_seconds * FPS - self._cube_origins[row]
        frame_centers = np.arange(self.clips.frame_counts[row])[:, None] + 0.5
        # The distance from each word's midpoint, in units of half its duration.
        distances = np.abs(2 * frame_centers - starts - ends) / np.maximum(ends - starts, _MIN_WORD_FRAMES)
        word_indices = np.where(distances.min(axis=1) <= 1, distances.argmin(axis=1), -1)
        class_ids = np.append(np.where(word_ids < 0, blank_id, word_ids), blank_id)[word_indices].astype(np.int32)
        # Two blank frames separate a word from its immediate repetition.
        repeat_boundaries = np.flatnonzero((np.diff(word_indices) != 0) & (np.diff(class_ids) == 0))
        class_ids[repeat_boundaries] = blank_id
        class_ids[repeat_boundaries + 1] = blank_id
        return class_ids
