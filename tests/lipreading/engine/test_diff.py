"""Tests the rules by which a rerun keeps, replaces or deletes the rows of one video."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipreading.corpus.clip import Clip
from lipreading.engine.metrics import JobMetrics
from lipreading.engine.planning.diff import count_unchanged_videos, diff_video, is_unchanged
from lipreading.engine.planning.records import DiffPolicy, ListedVideo, StoredRow, VideoState
from lipreading.engine.planning.selection import ClipSelection
from lipreading.errors import InvalidInputError

time_spans = st.one_of(
    st.just((None, None)),
    st.builds(lambda start, duration: (start, start + duration), st.integers(0, 6), st.integers(1, 3)),
)


def make_clip(label, start=None, end=None):
    return Clip("video", "video", label, "train", start, end)


def make_row(label, start, end, reject_reason=None):
    return StoredRow(
        shard_path="shard",
        clip_id=make_clip(label, start, end).clip_id,
        label=label,
        split="train",
        speaker=None,
        start=start,
        end=end,
        fingerprint="original",
        content_hash="hash",
        reject_reason=reject_reason,
    )


def run_diff(clips, rows, fingerprint="original", labels=None, **policy_options):
    video = VideoState(ListedVideo("video", fingerprint, clips), "", rows, {}, [])
    return diff_video(video, DiffPolicy(**policy_options), ClipSelection(labels=labels), JobMetrics())


@given(
    labels_by_span=st.dictionaries(time_spans, st.sampled_from("xy")),
    reasons_by_span=st.dictionaries(time_spans, st.sampled_from([None, "missing", "no_face"])),
    fingerprint=st.sampled_from([None, "original", "modified"]),
    labels=st.sampled_from([None, frozenset("x")]),
    retry_rejects=st.booleans(),
)
def test_diff_without_prune_deletes_only_rows_that_a_clip_replaces(
    labels_by_span, reasons_by_span, fingerprint, labels, retry_rejects
):
    clips = [make_clip(label, *span) for span, label in labels_by_span.items()]
    rows = [make_row("x", *span, reason) for span, reason in reasons_by_span.items()]
    try:
        diff = run_diff(clips, rows, fingerprint, labels, retry_rejects=retry_rejects)
    except InvalidInputError:
        assert labels_by_span[None, None] == "y"
        assert any(row.start is not None and not row.reject_reason for row in rows)
        return
    selected_clips = [clip for clip in clips if labels is None or clip.label in labels]
    metrics = diff.metrics
    kept_count = metrics.skipped_count + metrics.relabeled_count + metrics.still_missing_count
    assert len(diff.work_items) + kept_count == len(selected_clips)
    assert len(diff.work_items) == metrics.to_process_count + metrics.to_check_count + metrics.missing_count
    assert all(edit.new_values for edit in diff.edits)
    for item in diff.work_items:
        clip = item.clip
        expected_ids = {
            row.clip_id
            for row in rows
            if fingerprint
            and not item.cached_row
            and (row.start, row.end) not in labels_by_span
            and (None in (row.start, clip.start) or (row.start < clip.end and clip.start < row.end))
        }
        assert {row.clip_id for row in item.replaced_rows} - {clip.clip_id} == expected_ids


def test_diff_requires_prune_to_replace_timed_rows_with_untimed_clip():
    untimed_clips = [make_clip("s1")]
    rows = [make_row("bin", 1, 2)]
    with pytest.raises(InvalidInputError, match="without times"):
        run_diff(untimed_clips, rows)
    assert run_diff(untimed_clips, rows, prune=True).metrics.pruned_count == 1
    metrics_without_clips = run_diff([], rows).metrics
    assert metrics_without_clips.sourceless_row_count == metrics_without_clips.unlisted_count == 1


def test_diff_replaces_zero_length_clip_whose_time_is_corrected():
    rows = [make_row("a", 1.0, 1.0), make_row("b", 2.0, 2.0)]
    diff = run_diff([make_clip("a", 1.02, 1.02)], rows)
    assert diff.work_items[0].replaced_rows == rows[:1]
    assert diff.metrics.unlisted_count == 1


@given(
    listed_labels=st.dictionaries(time_spans, st.sampled_from("xy")),
    stored_labels=st.dictionaries(time_spans, st.sampled_from("xy")),
    fingerprint=st.sampled_from([None, "original", "modified"]),
    retry_rejects=st.booleans(),
    prune=st.booleans(),
)
def test_diff_keeps_rows_of_unselected_labels(listed_labels, stored_labels, fingerprint, retry_rejects, prune):
    clips = [make_clip(label, *span) for span, label in listed_labels.items()]
    rows = [make_row(label, *span) for span, label in stored_labels.items()]
    diff = run_diff(clips, rows, fingerprint, frozenset("x"), retry_rejects=retry_rejects, prune=prune)
    affected_ids = {edit.clip_id for edit in diff.edits}
    affected_ids.update(row.clip_id for item in diff.work_items for row in item.replaced_rows)
    selected_ids = {clip.clip_id for clip in clips if clip.label == "x"}
    assert not affected_ids & ({row.clip_id for row in rows if row.label == "y"} - selected_ids)
    if prune:
        unlisted_rows = [row for row in rows if (row.start, row.end) not in listed_labels]
        assert affected_ids >= {row.clip_id for row in unlisted_rows if row.label == "x"}


@pytest.mark.parametrize("changed_field", [None, *StoredRow._fields])
@given(span=time_spans, retry_rejects=st.booleans(), prune=st.booleans())
def test_is_unchanged_accepts_only_rows_that_diff_skips(changed_field, span, retry_rejects, prune):
    clip = make_clip("a", *span)
    row = make_row("a", *span)
    if changed_field:
        row = row._replace(**{changed_field: {"start": 0.5, "end": 20, "row_ids": []}.get(changed_field, "other")})
    assert is_unchanged(clip, "original", row) == (changed_field in (None, "shard_path", "content_hash"))
    if is_unchanged(clip, "original", row):
        diff = run_diff([clip], [row], retry_rejects=retry_rejects, prune=prune)
        expected_metrics = JobMetrics()
        count_unchanged_videos(expected_metrics, 1)
        assert not (diff.work_items or diff.edits or diff.changed_sources)
        assert diff.metrics == expected_metrics
