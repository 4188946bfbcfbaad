"""The labels of --relabel, which a table stores in its commit metadata so that they override those of the corpus."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from lipreading.corpus.clip import Clip, LabelConfig, compute_clip_id
from lipreading.engine.planning.excluded_clips import find_shifted_spans
from lipreading.engine.planning.records import (
    ChangeSet,
    Correction,
    DiffPolicy,
    ExcludedClip,
    RowEdit,
    VideoState,
    get_time_span,
)
from lipreading.engine.stage import Stage
from lipreading.errors import InvalidInputError
from lipreading.table.snapshot import Table
from lipreading.table.transaction import TableWriter

_ADDED_KEY = "corrections"
_UNDONE_KEY = "undone_corrections"
_MIN_FORMAT_VERSION = 4  # Older releases would restore the listed labels.
_MAX_IDS_IN_MESSAGE = 3


@dataclass(frozen=True)
class Corrections:
    stored: Mapping[str, Correction] = field(default_factory=dict)  # By id.
    requested_labels: Mapping[str, str] = field(default_factory=dict)  # By id. An empty label undoes a correction.

    @classmethod
    def read(cls, table: Table, requested_labels: Mapping[str, str], label_config: LabelConfig) -> Self:
        """Return the corrections that the log of `table` stores, normalized by `label_config`."""
        stored = {}
        for metadata in table.log.commit_metadata:
            for correction in map(Correction.from_json, metadata.get(_ADDED_KEY, [])):
                stored[correction.clip_id] = correction._replace(label=label_config.normalize_label(correction.label))
            for clip_id in metadata.get(_UNDONE_KEY, []):
                stored.pop(clip_id, None)
        return cls(stored, requested_labels)

    def get_labels_by_id(self) -> dict[str, str]:
        """Return the label of each id that is corrected after this job."""
        labels = {clip_id: correction.label for clip_id, correction in self.stored.items()}
        return {clip_id: label for clip_id, label in {**labels, **self.requested_labels}.items() if label}

    def group_by_source(self) -> dict[str, list[Correction]]:
        corrections_by_source = defaultdict(list)
        for correction in self.stored.values():
            corrections_by_source[correction.source].append(correction)
        return dict(corrections_by_source)

    def validate_requested_ids(self, matched_ids: set[str]) -> None:
        """Raise `InvalidInputError` if a requested id is not among the `matched_ids` of the table and the corpus."""
        unknown_ids = [clip_id for clip_id in self.requested_labels if clip_id not in matched_ids]
        if unknown_ids:
            raise InvalidInputError(
                f"--relabel: {len(unknown_ids):,} of {len(self.requested_labels):,} ids match no clip, such as "
                f"{', '.join(unknown_ids[:_MAX_IDS_IN_MESSAGE])}. Nothing was written.\n"
                "Check that the file belongs to this dataset. `lipreading status DATASET --clips` lists the ids."
            )


def commit_corrections(table: Table, commit_metadata: dict[str, Any], corrections: Iterable[Correction]) -> None:
    """Append an empty commit that stores `corrections`."""
    entries = [correction.to_json() for correction in sorted(corrections)]
    writer = TableWriter(table, {**commit_metadata, _ADDED_KEY: entries})
    writer.raise_format_version(_MIN_FORMAT_VERSION)
    writer.commit([], [])


def commit_undone_corrections(table: Table, commit_metadata: dict[str, Any], clip_ids: Iterable[str]) -> None:
    """Append an empty commit that deletes the corrections of `clip_ids`."""
    TableWriter(table, {**commit_metadata, _UNDONE_KEY: sorted(clip_ids)}).commit([], [])


def resolve_corrections(video: VideoState, policy: DiffPolicy, changes: ChangeSet) -> dict[str, str]:
    """Return by id the label that each corrected or restored clip of `video` must have.

    The corrections to store and to delete are added to `changes`. `video` must still include its excluded clips.
    """
    stored = {correction.clip_id: correction for correction in policy.corrections.get(video.listing.source, [])}
    if not stored and not policy.requested_labels:
        return {}
    candidates = _list_candidates(video, stored)
    labels_by_id = {}
    for clip_id, candidate in candidates.items():
        if clip_id in policy.requested_labels:
            changes.matched_correction_ids.add(clip_id)
            labels_by_id[clip_id] = policy.requested_labels[clip_id] or candidate.listed_label
        elif clip_id in stored:
            labels_by_id[clip_id] = stored[clip_id].label

    corrected_ids = {
        clip_id
        for clip_id, label in labels_by_id.items()
        if label != candidates[clip_id].listed_label or clip_id not in policy.requested_labels
    }
    for old_id, new_id in _find_shifted_ids(video, [candidates[clip_id] for clip_id in corrected_ids]).items():
        if new_id not in labels_by_id:
            labels_by_id[new_id] = labels_by_id[old_id]
            corrected_ids.add(new_id)
        corrected_ids.remove(old_id)

    corrections = {candidates[clip_id]._replace(label=labels_by_id[clip_id]) for clip_id in corrected_ids}
    changes.new_corrections.update(corrections.difference(stored.values()))
    changes.undone_correction_ids.update(stored.keys() - corrected_ids)
    return labels_by_id


def apply_corrections(
    video: VideoState, labels_by_id: Mapping[str, str], stage: Stage, changes: ChangeSet
) -> VideoState:
    """Return `video` with `labels_by_id` in its listed clips, and add the edits of its stored rows to `changes`.

    Rows that are unlisted or unselected are edited too, although the diff ignores them.
    """
    clips = [clip._replace(label=labels_by_id.get(clip.clip_id, clip.label)) for clip in video.listing.clips]
    clips_by_span = {get_time_span(clip): clip for clip in clips}
    source = video.listing.source
    for row in video.stored_rows:
        label = labels_by_id.get(row.clip_id)
        if label is None or label == row.label:
            continue
        new_values = {"label": label}
        if row.is_result:
            changes.metrics.corrected_count += 1
            clip = clips_by_span.get(get_time_span(row)) or Clip(source, source, label)
            new_values |= stage.get_relabeled_columns(clip._replace(label=label), row.label)
        changes.edits.append(RowEdit(row.shard_path, row.clip_id, new_values))
    return video._replace(listing=video.listing._replace(clips=clips))


def _list_candidates(video: VideoState, stored: Mapping[str, Correction]) -> dict[str, Correction]:
    """Return a correction with an empty label for each id of `video`, whether it is listed, stored or corrected."""
    source = video.listing.source
    candidates = {}
    for row in video.stored_rows:
        for clip_id in (row.clip_id, *(row.row_ids or ())):  # A receipt also lists its excluded rows.
            candidates[clip_id] = Correction(clip_id, source, row.start, row.end, row.label, "")
    candidates |= {clip_id: correction._replace(label="") for clip_id, correction in stored.items()}
    listed_labels = {get_time_span(clip): clip.label for clip in video.listing.clips}
    for clip in video.listing.clips:
        candidates[clip.clip_id] = Correction(clip.clip_id, source, clip.start, clip.end, clip.label, "")
    return {
        clip_id: candidate._replace(
            listed_label=listed_labels.get((candidate.start, candidate.end), candidate.listed_label)
        )
        for clip_id, candidate in candidates.items()
    }


def _find_shifted_ids(video: VideoState, corrections: list[Correction]) -> dict[str, str]:
    """Return the new id of each of `corrections` whose clip `video` now lists at slightly different times."""
    source = video.listing.source
    timed_clips = [
        ExcludedClip(correction.clip_id, source, correction.listed_label, correction.start, correction.end)
        for correction in corrections
        if correction.start is not None and correction.end is not None
    ]
    spans_by_id = find_shifted_spans(video, sorted(timed_clips))
    return {clip_id: compute_clip_id(source, *span) for clip_id, span in spans_by_id.items()}
