"""Reads the output table of `align` as a corpus, with one clip for each aligned word."""

import itertools
import os
from array import array
from collections import defaultdict
from collections.abc import Callable
from functools import cache

from lipreading.corpus.clip import Clip, LabelConfig
from lipreading.corpus.layouts.lrs import parse_lrs_talk_id
from lipreading.corpus.lookup import find_video
from lipreading.corpus.source import ManifestSource
from lipreading.corpus.splits import get_hashed_split
from lipreading.datasets.alignments import AlignmentTable
from lipreading.errors import InvalidInputError, NotFoundError
from lipreading.storage.base import get_fingerprint_size
from lipreading.storage.location import Location
from lipreading.utils.concurrency import map_in_threads
from lipreading.utils.tabular import column_to_list

_SYNC_COLUMNS = ("av_offset", "face_box", "speech_before", "speech_after")


class _WordColumns:
    """The words of one video in columnar form, which saves memory when a table has millions of rows."""

    def __init__(self) -> None:
        self.labels: list[str] = []
        self.starts: list[float] = []
        self.ends: list[float] = []
        self.positions = array("i")
        self.av_offsets: list[float | None] = []
        self.face_boxes: list[list[float] | None] = []
        self.speech_before: list[bool | None] = []
        self.speech_after: list[bool | None] = []


def read_aligned_corpus(table: AlignmentTable, label_config: LabelConfig) -> ManifestSource:
    """Return a corpus with one clip for each word in `table`, labeled according to `label_config`."""
    if not table.list_shards("words"):
        raise InvalidInputError(
            f"{table.location} contains no words. Run `lipreading status {table.location}` to see the reject reasons."
        )
    roots = [Location.parse(root) for root in table.source_roots]
    latest_root = roots[0]
    if not latest_root.exists():
        raise NotFoundError(
            f"The videos of {table.location} are no longer in {latest_root}.\n"
            "If they have moved, run `lipreading align` on the new location. Videos that are aligned are skipped."
        )
    receipt_names = ["source", "path", "split", "speaker", "file_stamp", "audio_track"]
    receipts = table.read_columns("receipts", receipt_names).to_pylist()
    videos = [
        Clip(
            source=row["source"],
            path=os.fsdecode(row["path"]),
            label="",
            split=row["split"],
            speaker=row["speaker"],
            audio_track=row["audio_track"] or 0,
        )
        for row in receipts
    ]
    if len(roots) > 1:
        videos = map_in_threads(lambda video: _resolve_path(video, roots), videos)

    # The cache makes all occurrences of a word share one string.
    words_by_source = _read_words(table, cache(label_config.normalize_label))
    clips: list[Clip] = []
    for video in videos:
        label_config.validate_clip(video)
        if video.source in words_by_source:
            clips += _create_word_clips(_assign_lrs_split(video, label_config), words_by_source.pop(video.source))
    return ManifestSource(
        root=latest_root,
        clips=clips,
        video_sizes={row["source"]: get_fingerprint_size(row["file_stamp"]) for row in receipts},
        commit_metadata={"words_table": str(table.location)},
    )


def _read_words(table: AlignmentTable, normalize_label: Callable[[str], str]) -> dict[str, _WordColumns]:
    """Return the words in `table`, keyed by source. Only one shard is held in memory at a time."""
    words_by_source = defaultdict[str, _WordColumns](_WordColumns)
    for shard in table.list_shards("words"):
        columns = table.read_shard_columns(shard, ["source", "word", "start", "end", "position", *_SYNC_COLUMNS])
        sources, words, starts, ends, positions = map(column_to_list, columns.columns[:5])
        av_offsets, face_boxes, speech_before, speech_after = (columns[name].to_pylist() for name in _SYNC_COLUMNS)
        offset = 0
        for source, group in itertools.groupby(sources):
            rows = slice(offset, offset + len(list(group)))
            word_columns = words_by_source[source]
            word_columns.labels += map(normalize_label, words[rows])
            word_columns.starts += starts[rows]
            word_columns.ends += ends[rows]
            word_columns.positions.extend(positions[rows])
            word_columns.av_offsets += av_offsets[rows]
            word_columns.face_boxes += face_boxes[rows]
            word_columns.speech_before += speech_before[rows]
            word_columns.speech_after += speech_after[rows]
            offset = rows.stop
    return words_by_source


def _create_word_clips(video: Clip, words: _WordColumns) -> list[Clip]:
    aligned_positions = {-1, *words.positions}  # With -1, the first word of the text does not follow a gap.
    return [
        video._replace(
            label=words.labels[index],
            start=words.starts[index],
            end=words.ends[index],
            follows_gap=position - 1 not in aligned_positions or bool(words.speech_before[index]),
            precedes_gap=bool(words.speech_after[index]),
            av_offset=words.av_offsets[index] or 0.0,
            face_box=(box[0], box[1], box[2]) if box else None,
        )
        for index, (position, box) in enumerate(zip(words.positions, words.face_boxes, strict=True))
    ]


def _resolve_path(video: Clip, roots: list[Location]) -> Clip:
    """Return `video` with a URL as its path if it is not in `roots[0]`, but in one of the table's earlier `roots`."""
    location = find_video(roots, video.path)
    if location is None or location == roots[0] / video.path:
        return video
    return video._replace(path=f"file://{location.path}" if location.is_local else str(location))


def _assign_lrs_split(video: Clip, label_config: LabelConfig) -> Clip:
    """Return `video` with its talk's split if it is an LRS2 or LRS3 utterance, so that a talk stays in one split."""
    if label_config.split_by != "video" or video.split:
        return video
    talk_id = parse_lrs_talk_id(video.source)
    return video._replace(split=get_hashed_split(talk_id)) if talk_id else video
