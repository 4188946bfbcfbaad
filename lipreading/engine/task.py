"""One task on a worker: it reads videos, runs the stage on them, and writes the rows to staged shards."""

import hashlib
import itertools
import math
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

from lipreading.corpus.clip import Clip
from lipreading.datasets.content_hash import DIGEST_LENGTH
from lipreading.engine.backends.base import ArtifactResolver, Broadcast
from lipreading.engine.hashing import compute_file_digest, format_hash_suffix, read_sidecars
from lipreading.engine.planning.diff import keep_rows
from lipreading.engine.planning.plan import MAX_IN_MEMORY_VIDEO_BYTES, VideoWorkUnit
from lipreading.engine.planning.records import ChangeSet, WorkItem, get_time_span
from lipreading.engine.planning.selection import Partitioner
from lipreading.engine.scheduler import TaskSpec
from lipreading.engine.stage import ClipResult, MultiRowResult, SegmentedResult, Stage
from lipreading.engine.stage_runner import get_stage_runner
from lipreading.engine.storage_probe import SharedStorageProbe
from lipreading.errors import Rejected, RejectReason
from lipreading.media.image_files import compute_sequence_hash, list_images
from lipreading.storage.base import get_fingerprint_size
from lipreading.storage.errors import reject_permission_error
from lipreading.storage.location import Location
from lipreading.table.shard import Row, Shard
from lipreading.table.shard_writer import ShardWriter, StagingArea
from lipreading.utils.concurrency import read_ahead

# The results of a batch are in memory together, and a decoder crash rejects all of them.
_MAX_CLIPS_PER_BATCH = 48
_MAX_SEGMENTS_PER_BATCH = 16
_NOT_FOUND_DETAIL = "no such file, or directory of numbered images"

type _Part = tuple[str, str | None, Row | Rejected]  # The key, partition and value of one row of a multi-row clip.


@dataclass(frozen=True, kw_only=True)
class TaskContext:
    """The arguments that all tasks of a job share."""

    stage: Stage
    resolve_artifacts: ArtifactResolver
    corpus_root: Location
    corpus_probe: SharedStorageProbe
    table_probe: SharedStorageProbe
    staging: StagingArea
    decode_timeout_seconds: float
    excluded_ids: Broadcast[frozenset[str]]
    corrected_labels: Broadcast[Mapping[str, str]]
    partitioner: Broadcast[Partitioner]


@dataclass(frozen=True)
class TaskResult:
    remaining_units: list[VideoWorkUnit]
    elapsed_seconds: float
    shards: list[Shard]
    changes: ChangeSet


class _FetchedVideo(NamedTuple):
    location: Location
    items: list[WorkItem]
    content: bytes | None = None  # None for a large file, which the sandbox reads itself.
    content_hash: str | None = None
    side_input: Any = None
    rejection: Rejected | None = None  # Set if the video is missing or not readable by this user.


def run_task(context: TaskContext, spec: TaskSpec) -> TaskResult:
    """Process the clips of `spec` until its time budget is spent. Return the staged shards and the remaining work."""
    return _Task(context, spec.time_budget_seconds).run(spec.work_units)


class _Task:
    def __init__(self, context: TaskContext, time_budget_seconds: float) -> None:
        context.table_probe.verify()
        self._context = context
        self._time_budget_seconds = time_budget_seconds
        self._stage = replace(context.stage, artifacts=context.resolve_artifacts())
        self._partitioner = context.partitioner.get()
        self._corrected_labels = context.corrected_labels.get()
        self._runner = get_stage_runner(self._stage, context.decode_timeout_seconds)
        self._shard_writer = ShardWriter(context.staging)
        self._changes = ChangeSet()
        self._start_time = time.monotonic()

    def run(self, units: list[VideoWorkUnit]) -> TaskResult:
        remaining_units: list[VideoWorkUnit] = []
        with closing(read_ahead(self._fetch_video, units, _estimate_read_bytes)) as videos:
            for index, (unit, video) in enumerate(zip(units, videos, strict=True)):
                remaining_items = self._process_unit(unit, video)
                if remaining_items:
                    remaining_units.append(
                        unit._replace(pickled_items=remaining_items, content_hash=video.content_hash)
                    )
                if self._remaining_seconds <= 0:
                    remaining_units += units[index + 1 :]
                    break
        elapsed_seconds = time.monotonic() - self._start_time
        return TaskResult(remaining_units, elapsed_seconds, self._shard_writer.finish(), self._changes)

    @property
    def _remaining_seconds(self) -> float:
        return self._start_time + self._time_budget_seconds - time.monotonic()

    def _fetch_video(self, unit: VideoWorkUnit) -> _FetchedVideo:
        """Read and hash the video of `unit`, and read its side input. This runs in a prefetch thread."""
        items = unit.load_items()
        location = self._context.corpus_root / items[0].clip.path
        try:
            if unit.fingerprint is None:
                raise FileNotFoundError
            if unit.content_hash and all(_is_cached(item, unit.content_hash) for item in items):
                return _FetchedVideo(location, items, content_hash=unit.content_hash)
            sidecars = read_sidecars(location, unit)
            read = _read_image_sequence if items[0].clip.is_image_sequence else self._read_file
            content, content_hash = read(location, unit, format_hash_suffix(unit, sidecars))
        except FileNotFoundError:
            return _FetchedVideo(location, items, rejection=Rejected(RejectReason.MISSING, _NOT_FOUND_DETAIL))
        except PermissionError as error:
            return _FetchedVideo(location, items, rejection=reject_permission_error(error, location))
        side_input = sidecars or self._stage.read_side_input(location, [item.clip for item in items])
        return _FetchedVideo(location, items, content, content_hash, side_input)

    def _read_file(self, location: Location, unit: VideoWorkUnit, hash_suffix: str) -> tuple[bytes | None, str]:
        """Return the content of `location`, or None if it is large, and its content hash with `hash_suffix`."""
        if (get_fingerprint_size(unit.fingerprint) or location.get_size()) <= MAX_IN_MEMORY_VIDEO_BYTES:
            content = location.read_bytes()
            return content, hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH] + hash_suffix
        with location.open() as file:  # The file is opened even if its hash is known, to detect its deletion.
            if unit.content_hash:
                return None, unit.content_hash
            return None, compute_file_digest(file, self._runner.sandbox.raise_if_closed) + hash_suffix

    def _process_unit(self, unit: VideoWorkUnit, video: _FetchedVideo) -> tuple[bytes, ...]:
        """Process the clips of `unit` within the time budget, and return the pickled items that remain."""
        if video.rejection is not None:
            self._record_missing_video(unit, video, video.rejection)
            return ()
        file_columns = {"file_stamp": unit.fingerprint, "content_hash": video.content_hash}
        pending = []
        for item, pickled_item in zip(video.items, unit.pickled_items, strict=True):
            if _is_cached(item, video.content_hash) and not self._is_outdated(item, video):
                keep_rows(self._changes, item.clip, item.replaced_rows, self._partitioner, self._corrected_labels)
            else:
                pending.append((item, pickled_item))
        if unit.fingerprint and len(pending) < len(video.items):
            self._shard_writer.add_row("stamps", {"source": video.items[0].clip.source, **file_columns})
        # A long video was assigned to one task only to be hashed once. It is now returned, to be split among many.
        while pending and (unit.is_splittable or len(pending) <= _MAX_CLIPS_PER_BATCH):
            batch = [item for item, _ in pending[:_MAX_CLIPS_PER_BATCH]]
            processed_count = self._process_batch(video, batch, file_columns)
            del pending[:processed_count]
            if self._remaining_seconds <= 0:
                break
        return tuple(pickled_item for _, pickled_item in pending)

    def _is_outdated(self, item: WorkItem, video: _FetchedVideo) -> bool:
        if not item.predates_revision:
            return False
        self._start_time += self._runner.sandbox.start()
        return self._runner.is_outdated(video.location, video.content, item.clip)

    def _process_batch(self, video: _FetchedVideo, batch: list[WorkItem], file_columns: Row) -> int:
        """Process a prefix of `batch` within the time budget, and return its length, which is at least 1."""
        self._start_time += self._runner.sandbox.start()  # The time to load models is not part of the throughput.
        clips = [item.clip for item in batch]
        results = self._runner.process_video(
            video.location, video.content, clips, video.side_input, self._remaining_seconds
        )
        for item, result in zip(batch, results, strict=False):
            self._record_result(item, result, video, file_columns)
            self._changes.superseded_ids.update(item.list_superseded_ids(video.content_hash))
        return len(results)

    def _record_missing_video(self, unit: VideoWorkUnit, video: _FetchedVideo, rejection: Rejected) -> None:
        self._context.corpus_probe.verify()
        for item in video.items:
            if unit.fingerprint is not None:  # It was deleted after the listing, and only --prune may delete its rows.
                clip_rows = [row for row in item.replaced_rows if get_time_span(row) == get_time_span(item.clip)]
                if item.cached_row or any(row.is_result for row in clip_rows):
                    keep_rows(self._changes, item.clip, clip_rows, self._partitioner, self._corrected_labels)
                    continue
                item = item._replace(replaced_rows=clip_rows)
            self._record_result(item, rejection, video, {})

    def _record_result(self, item: WorkItem, result: ClipResult, video: _FetchedVideo, file_columns: Row) -> None:
        clip = item.clip
        self._changes.changed_sources.add(clip.source)
        if not isinstance(result, Rejected):
            self._changes.usable_sources.add(clip.source)
        clip_columns = {**clip.to_row(), **file_columns}
        if isinstance(result, MultiRowResult):
            partitions = self._partitioner.assign_rows(clip, list(result.rows.values()))
            parts = zip(result.rows, partitions, result.rows.values(), strict=True)
            self._write_parts(clip, parts, clip_columns, result.receipt_columns)
        elif isinstance(result, SegmentedResult):
            segments = list(result.segments.values())
            partitions = self._partitioner.assign_rows(clip, [segment.to_row() for segment in segments])
            parts = zip(result.segments, partitions, self._iter_segment_rows(video, segments), strict=True)
            self._write_parts(clip, parts, clip_columns, {})
        else:
            is_rejected = isinstance(result, Rejected)
            self._changes.metrics.count_clip_outcome(has_reject=is_rejected, has_result=not is_rejected)
            [partition] = self._partitioner.assign_rows(clip, [result])
            self._write_row(result, {**clip_columns, "split": partition})
        self._changes.delete_rows(item.replaced_rows)

    def _iter_segment_rows(self, video: _FetchedVideo, segments: list[Clip]) -> Iterator[Row | Rejected]:
        """Yield the row of each of `segments`. The time budget does not apply, since they are committed together."""
        for batch in itertools.batched(segments, _MAX_SEGMENTS_PER_BATCH, strict=False):
            results = self._runner.process_video(video.location, video.content, list(batch), video.side_input, math.inf)
            yield from cast(list[Row | Rejected], results)

    def _write_parts(self, clip: Clip, parts: Iterable[_Part], clip_columns: Row, receipt_columns: Row) -> None:
        """Write the rows of a multi-row `clip`, and its receipt."""
        row_ids = []
        partitions = set()
        reject_count = 0
        for key, partition, row in parts:
            row_id = clip.compute_part_id(key)
            row_ids.append(row_id)
            partitions.add(partition)
            reject_count += isinstance(row, Rejected)
            if row_id in self._context.excluded_ids.get():
                self._changes.matched_excluded_ids.add(row_id)
            else:
                label = self._corrected_labels.get(row_id, clip_columns["label"])
                self._write_row(row, {**clip_columns, "clip_id": row_id, "label": label, "split": partition})
        self._shard_writer.add_row("receipts", {**clip_columns, **receipt_columns, "row_ids": row_ids})
        self._changes.metrics.count_clip_outcome(has_reject=reject_count > 0, has_result=reject_count < len(row_ids))
        if len(partitions) > 1:
            self._changes.metrics.multi_partition_clips_by_label[clip.label] += 1

    def _write_row(self, row: Row | Rejected, engine_columns: Row) -> None:
        metrics = self._changes.metrics
        if isinstance(row, Rejected):
            self._shard_writer.add_row("rejects", {**engine_columns, "reason": row.reason, "detail": row.detail})
            metrics.rejected_count += 1
            metrics.rejects_by_reason[row.reason] += 1
        else:
            self._shard_writer.add_row(self._stage.shard_kind, {**engine_columns, **row})
            metrics.written_row_count += 1
            if row.get("truncated_speech_seconds"):
                metrics.truncated_speech_seconds.append(row["truncated_speech_seconds"])


def _estimate_read_bytes(unit: VideoWorkUnit) -> int:
    size = get_fingerprint_size(unit.fingerprint) or MAX_IN_MEMORY_VIDEO_BYTES
    if unit.fingerprint is None or (unit.content_hash and size > MAX_IN_MEMORY_VIDEO_BYTES):
        return 0
    return size


def _is_cached(item: WorkItem, content_hash: str | None) -> bool:
    return item.cached_row is not None and item.cached_row.content_hash == content_hash


def _read_image_sequence(directory: Location, unit: VideoWorkUnit, hash_suffix: str) -> tuple[bytes, str]:
    """Return empty content, since the stage reads the images itself, and the content hash with `hash_suffix`."""
    images = list_images(directory)
    if not images:
        raise FileNotFoundError
    return b"", unit.content_hash or compute_sequence_hash(directory, images) + hash_suffix
