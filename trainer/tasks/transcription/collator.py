"""Collates sentences for training. Batches are bucketed by length, so they have only a few shapes."""

import bisect

import numpy as np
import pyarrow as pa

from lipreading.errors import InvalidInputError
from trainer.data.clip_dataset import ClipDataset
from trainer.data.collator import Batch
from trainer.data.sequence_labels import SequenceLabels
from trainer.data.shuffle import bucket_by_length


class TranscriptionCollator:
    """A `Collator` for sentences, with these fields:

    - `class_ids`: the class of each frame, or -1 for an unaligned sentence.
    - `start_frames`: the index in the stored cube of the batch's first frame, which can be negative.
    - `speech_spans`: the start and end of the speech, in frames of the batch.
    - `ctc_states`: the CTC state sequence of each unaligned sentence, if the split has any.
    """

    def __init__(self, clips: ClipDataset) -> None:
        self._clips = clips
        self._labels = SequenceLabels(clips)
        self._bucket_lengths = self._labels.get_bucket_lengths()
        self._blank_id = len(clips.vocabulary.words)
        self._unaligned_rows = clips.rows[~self._labels.is_aligned[clips.rows]]
        self._validate_ctc_lengths()

    def regroup_batches(self, batches: list[np.ndarray], first_step: int, seed: tuple[int, ...]) -> list[np.ndarray]:
        return bucket_by_length(batches, self._labels.lengths, first_step, seed)

    def get_frame_count(self, rows: np.ndarray) -> int:
        return self._bucket_lengths[bisect.bisect_left(self._bucket_lengths, self._labels.lengths[rows].max())]

    def collate_fields(self, rows: np.ndarray, frame_count: int, rng: np.random.Generator) -> Batch:
        labels = self._labels
        # A shorter sentence is padded with the surrounding frames of its cube, and then with copies of the edge frames.
        padding_counts = np.maximum(frame_count - labels.lengths[rows], 0)
        start_frames = labels.start_frames[rows] - rng.integers(padding_counts + 1)
        class_ids = np.full((len(rows), frame_count), -1, np.int32)
        for index in np.flatnonzero(labels.is_aligned[rows]):
            padded_ids = np.pad(labels.get_frame_class_ids(rows[index]), 1, constant_values=self._blank_id)
            class_ids[index] = padded_ids.take(1 + start_frames[index] + np.arange(frame_count), mode="clip")
        fields = {
            "class_ids": class_ids,
            "start_frames": start_frames.astype(np.int32),
            "speech_spans": (labels.speech_spans[rows] - start_frames[:, None]).astype(np.float32),
        }
        if len(self._unaligned_rows):
            fields["ctc_states"] = self._build_ctc_states(rows, frame_count)
        return fields

    def collate_blobs(self, blobs: list[pa.BinaryArray], column: str, batch: Batch) -> np.ndarray:
        return self._clips.crop_blobs(blobs, column, batch["start_frames"], batch["class_ids"].shape[1])

    def _build_ctc_states(self, rows: np.ndarray, frame_count: int) -> np.ndarray:
        """Return the tokens of each unaligned sentence interleaved with blanks, and padded with -1."""
        max_token_count = min(self._labels.max_token_count, frame_count)
        states = np.full((len(rows), 2 * max_token_count + 1), -1, np.int32)
        for row, row_states in zip(rows, states, strict=True):
            token_ids = [] if self._labels.is_aligned[row] else self._labels.get_token_ids(row)[:max_token_count]
            row_states[: 2 * len(token_ids) + 1] = self._blank_id
            row_states[1 : 2 * len(token_ids) : 2] = token_ids
        return states

    def _validate_ctc_lengths(self) -> None:
        """Raise `InvalidInputError` if an unaligned sentence has too few frames for a CTC alignment."""
        labels = self._labels
        candidate_rows = self._unaligned_rows[labels.lengths[self._unaligned_rows] < 2 * labels.max_token_count]
        invalid_rows = [row for row in candidate_rows if labels.count_required_frames(row) > labels.lengths[row]]
        if invalid_rows:
            clip_id = self._clips.dataset.read_index(["clip_id"], "train")["clip_id"][invalid_rows[0]]
            raise InvalidInputError(
                f"{len(invalid_rows):,} train sentences have more tokens than frames, such as {clip_id}: "
                f"{labels.get_text(invalid_rows[0])!r}.\n"
                "Correct their text or times, or remove them with `extract --exclude`."
            )
