"""Selects the cubes and rejects that `preview` shows on a contact sheet."""

import textwrap
from dataclasses import dataclass

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lipreading.config import FPS, MAX_VIDEO_SECONDS, MIN_LIP_MOTION, TaskType
from lipreading.corpus.layouts.registry import get_image_sequence_fps
from lipreading.corpus.lookup import find_video
from lipreading.datasets.cubes import Dataset
from lipreading.errors import DECODER_CRASH_DETAIL, DECODER_HANG_DETAIL, NotFoundError, Rejected
from lipreading.media.frame_source import compute_center_index, get_window_start
from lipreading.media.open import open_frame_source, open_video_input
from lipreading.quality.query import append_columns
from lipreading.quality.sampling import order_round_robin
from lipreading.review.contact_sheet import ContactSheetRow
from lipreading.storage.location import Location
from lipreading.table.shard import Row
from lipreading.text.labels import normalize_label
from lipreading.utils.concurrency import map_in_threads

_REJECT_COLUMNS = ["clip_id", "source", "label", "split", "reason", "detail", "start", "end"]
_MAX_REJECTS_BELOW_CUBES = 4
_CANDIDATES_PER_ROW = 20  # No further shard is read once there are this many matching cubes for each row.
_THUMBNAIL_WIDTH = 100
_DETAIL_LINE_LENGTH = 38
_MAX_DETAIL_LINE_COUNT = 2


@dataclass(frozen=True)
class PreviewConfig:
    word: str | None = None
    clip: str | None = None  # A clip id or the `source` of a video.
    split: str | None = None
    still_only: bool = False
    rejects_only: bool = False
    row_count: int = 12


def build_preview_rows(dataset: Dataset, config: PreviewConfig, source_root: str | None) -> list[ContactSheetRow]:
    """Return rows of cubes, followed by rows of rejects. `source_root` overrides the recorded corpus directories."""
    rows = [] if config.rejects_only else _build_cube_rows(dataset, config)
    max_reject_count = _MAX_REJECTS_BELOW_CUBES if rows else config.row_count
    source_roots = [source_root] if source_root else dataset.source_roots
    rejects = filter_clips(dataset.read_columns("rejects", _REJECT_COLUMNS), config, dataset.settings.task_type)
    for reject in _sample_round_robin(rejects, "reason", max_reject_count):
        detail_lines = textwrap.wrap(reject["detail"], _DETAIL_LINE_LENGTH)[:_MAX_DETAIL_LINE_COUNT]
        row = ContactSheetRow(
            title=": ".join(filter(None, (reject["reason"], reject["label"]))),
            details=[reject["source"], *detail_lines],
            frames=_read_thumbnails(dataset, reject, source_roots),
        )
        rows.append(row)
    if not rows:
        raise NotFoundError(f"No clip in {dataset.location} matches. `lipreading status` lists its contents.")
    return rows


def filter_clips(clips: pa.Table, config: PreviewConfig, task_type: TaskType) -> list[Row]:
    """Return the rows of `clips` that match the filters of `config`."""
    predicate = pc.scalar(True)
    if config.word is not None:
        labels = [
            label
            for label in pc.unique(clips["label"]).drop_null().to_pylist()
            if _has_word(label, config.word, task_type)
        ]
        predicate &= pc.field("label").isin(pa.array(labels, pa.string()))
    if config.clip is not None:
        predicate &= (pc.field("clip_id") == config.clip) | (pc.field("source") == config.clip)
    if config.split is not None:
        predicate &= pc.field("split") == config.split
    if config.still_only:
        if "lip_movement" not in clips.column_names:  # Rejects have no measured movement.
            return []
        predicate &= pc.field("lip_movement") < MIN_LIP_MOTION
    rows: list[Row] = clips.filter(predicate).to_pylist()
    return rows


def _has_word(label: str, word: str, task_type: TaskType) -> bool:
    """Return whether `word` equals `label` or, for a sentence, one of its words. Case is ignored."""
    label = normalize_label(label)
    word = normalize_label(word)
    return word == label or (task_type is TaskType.TRANSCRIPTION and word in label.split())


def _build_cube_rows(dataset: Dataset, config: PreviewConfig) -> list[ContactSheetRow]:
    candidates: list[Row] = []
    for shard in sorted(dataset.list_shards("cubes", config.split), key=lambda shard: shard.split != "train"):
        index = dataset.reader.read_table(shard.index or shard.data, ["clip_id", "source", "label", "lip_movement"])
        splits = pa.repeat(shard.split, shard.row_count)
        index = append_columns(index, split=splits, position=np.arange(shard.row_count))
        candidates += [{**row, "shard": shard} for row in filter_clips(index, config, dataset.settings.task_type)]
        if len(candidates) > _CANDIDATES_PER_ROW * config.row_count:
            break

    def read_row(candidate: Row) -> Row:
        return next(dataset.iter_rows(candidate["shard"], [candidate["position"]]))

    sample = _sample_round_robin(candidates, "label", config.row_count)
    return [_format_cube_row(row) for row in map_in_threads(read_row, sample)]


def _format_cube_row(row: Row) -> ContactSheetRow:
    description = f"{row['split']}, at {row['time']:.2f} s"
    if row["filled_frames"]:
        description += f", {row['filled_frames']} frames filled"
    return ContactSheetRow(row["label"] or "(no label)", [row["source"], description, row["clip_id"]], row["cube"])


def _sample_round_robin(rows: list[Row], column: str, count: int) -> list[Row]:
    order = order_round_robin(pa.array([row[column] for row in rows], pa.string()))
    return [rows[index] for index in order[:count]]


def _read_thumbnails(dataset: Dataset, reject: Row, source_roots: list[str]) -> list[np.ndarray]:
    """Return downscaled source frames around the time of `reject`, or [] if they cannot be decoded."""
    # Extraction decodes in a sandbox, but this process would crash or hang on such a video.
    if reject["detail"] in (DECODER_CRASH_DETAIL, DECODER_HANG_DETAIL):
        return []
    video = find_video(source_roots, reject["source"], include_image_sequences=True)
    if video is None:
        return []
    stored_fps = dataset.get_commit_metadata(str(Location(video.root))).get("stage", {}).get("fps")
    fps = get_image_sequence_fps(reject["source"], stored_fps)
    frame_count = dataset.settings.frames or FPS  # One second of a variable-length clip.
    try:
        with open_video_input(video, fps) as video_input, open_frame_source(video_input) as frame_source:
            if reject["start"] is None:
                center_index = round(frame_source.declared_seconds * FPS) // 2
            else:
                center_index = compute_center_index(reject["start"], reject["end"])
            start_index = get_window_start(min(center_index, MAX_VIDEO_SECONDS * FPS), frame_count)
            frames = [frame.gray for frame in frame_source.read_frames(start_index, frame_count)]
    except Rejected:
        return []
    height, width = frames[0].shape
    thumbnail_height = min(max(_THUMBNAIL_WIDTH * height // width, 1), 2 * _THUMBNAIL_WIDTH)
    return [cv2.resize(frame, (_THUMBNAIL_WIDTH, thumbnail_height), interpolation=cv2.INTER_AREA) for frame in frames]
