"""The train and val clips of a run (clips.parquet), identified by content so that compaction does not affect them."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lipreading.storage.location import Location
from trainer.runs.parquet_files import read_optional_table

if TYPE_CHECKING:
    from trainer.data.clip_dataset import ClipDataset

MANIFEST_FILENAME = "clips.parquet"
_CHANGE_DESCRIPTIONS = {"split": "moved to another split", "label": "relabeled", "crc32": "with different pixels"}


class ClipManifest:
    """Lists the clips of `train_clips` and then those of `val_clips`, each sorted by clip ID."""

    def __init__(self, train_clips: ClipDataset, val_clips: ClipDataset, ignores_labels: bool = False) -> None:
        train_table, self._sorted_train_rows = _sort_by_clip_id(train_clips)
        val_table, _ = _sort_by_clip_id(val_clips)
        self.table = pa.concat_tables([train_table, val_table])
        if ignores_labels:  # Relabeling then does not change the clips.
            label_index = self.table.schema.get_field_index("label")
            self.table = self.table.set_column(label_index, "label", pa.repeat("", len(self.table)))
        self._mask_length = len(train_clips.class_ids)

    def encode_mask(self, mask: np.ndarray) -> str:
        """Return a `mask` over the train split's rows as a hex bitmap in clip ID order, which compaction keeps."""
        return np.packbits(mask[self._sorted_train_rows]).tobytes().hex()

    def decode_mask(self, bitmap: str) -> np.ndarray:
        """Return the mask over the train split's current rows for a `bitmap` from `encode_mask`."""
        packed_bits = np.frombuffer(bytes.fromhex(bitmap), np.uint8)
        mask = np.zeros(self._mask_length, bool)
        mask[self._sorted_train_rows] = np.unpackbits(packed_bits, count=len(self._sorted_train_rows))
        return mask

    def save(self, run_directory: Location) -> None:
        with (run_directory / MANIFEST_FILENAME).write_atomically() as temp_path:
            pq.write_table(self.table, temp_path)

    def has_same_val_clips(self, stored_table: pa.Table) -> bool:
        is_val = pc.field("split") == "val"
        return bool(self.table.filter(is_val).equals(stored_table.filter(is_val)))

    def describe_changes(self, stored_table: pa.Table) -> list[str]:
        """Return one phrase per kind of change since `stored_table`, with a clip count and an example source."""
        joined = stored_table.join(
            self.table, "clip_id", join_type="full outer", left_suffix="_old", right_suffix="_new"
        )
        masks = {"added": pc.is_null(joined["split_old"]), "removed": pc.is_null(joined["split_new"])}
        for column, description in _CHANGE_DESCRIPTIONS.items():
            masks[description] = pc.not_equal(joined[f"{column}_old"], joined[f"{column}_new"])
        sources = pc.coalesce(joined["source_new"], joined["source_old"])
        changes = []
        for description, mask in masks.items():
            changed_sources = sources.filter(mask)
            if len(changed_sources):
                changes.append(f"{len(changed_sources):,} {description} (such as {pc.min(changed_sources).as_py()!r})")
        return changes


def load_manifest_table(run_directory: Location) -> pa.Table | None:
    """Return the manifest stored in `run_directory`, or None if there is none."""
    return read_optional_table(run_directory / MANIFEST_FILENAME)


def _sort_by_clip_id(clips: ClipDataset) -> tuple[pa.Table, np.ndarray]:
    """Return the manifest entries of `clips` and their row indices in the split, both sorted by clip ID."""
    index = clips.dataset.read_index(["clip_id", "source", "label", "crc32"], clips.split)
    rows = clips.rows[pc.sort_indices(index["clip_id"].take(clips.rows)).to_numpy()]
    return index.take(rows).append_column("split", pa.repeat(clips.split, len(rows))), rows
