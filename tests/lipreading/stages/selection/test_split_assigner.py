"""Tests the splits that a job assigns, given the listed clips and the stored rows."""

from collections import Counter, defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipreading.corpus.clip import SPLITS, Clip
from lipreading.corpus.splits import SPLIT_BY_TIME, assign_splits_by_time, get_hashed_split
from lipreading.engine.planning.records import DiffPolicy, ListedVideo, StoredRow, VideoState
from lipreading.errors import InvalidArgumentError
from lipreading.stages.selection.clip_status import SplitRules
from lipreading.stages.selection.split_assigner import SplitAssigner
from lipreading.stages.selection.statistics import collect_statistics

salts = st.integers(0, 10**6)
label_batches = st.lists(st.text("abc", min_size=1, max_size=12), min_size=1, max_size=5)  # One label per letter.


def assign_splits(clips, stored_splits=None, *, by_speaker=False, repetitions=False, reassign=False, rejected=()):
    """Return the split of each of `clips`. `stored_splits` is the result of an earlier job."""
    clips_by_source = defaultdict(list)
    for clip in clips:
        clips_by_source[clip.source].append(clip)
    rows_by_source = defaultdict(list)
    for clip, split in (stored_splits or {}).items():
        row = StoredRow(
            shard_path="shard",
            clip_id=clip.clip_id,
            label=clip.label,
            split=split,
            speaker=clip.speaker,
            start=clip.start,
            end=clip.end,
            fingerprint="fingerprint",
            content_hash="hash",
            reject_reason="no_face" if clip in rejected else None,
            row_ids=["row"] if repetitions else None,
        )
        rows_by_source[clip.source].append(row)
    videos = [
        VideoState(ListedVideo(source, "fingerprint", clips_by_source[source]), "", rows_by_source[source], {}, [])
        for source in {*clips_by_source, *rows_by_source}
    ]
    rules = SplitRules(
        group_by_speaker=by_speaker,
        reassign_splits=reassign,
        stratify_by_label=True,
        emits_multiple_rows=lambda clip: repetitions and clip.start is None,
        policy=DiffPolicy(),
    )
    statistics = collect_statistics(rules, videos[::2])
    statistics.merge(collect_statistics(rules, videos[1::2]))
    assigner = SplitAssigner.from_statistics(rules, statistics, dropped_labels=set())
    return {clip._replace(split=None): clip.split for video in videos for clip in assigner.assign_clips(video)}


def make_recordings(labels, salt=0):
    return [Clip(f"{label}/{salt}-{index}.mp4", "", label) for index, label in enumerate(labels)]


def make_sentence_clips(source, labels, speaker=None):
    return [Clip(source, "", label, None, start, start + 1, speaker) for start, label in enumerate(labels)]


def count_splits(splits, label):
    return Counter(split for clip, split in splits.items() if clip.label == label)


@given(label_batches, salts)
def test_word_with_five_recordings_is_in_every_split_and_stored_splits_are_stable(batches, salt):
    splits = {}
    for batch_count in range(1, len(batches) + 1):
        previous_splits = splits
        splits = assign_splits(make_recordings("".join(batches[:batch_count]), salt), previous_splits)
        assert splits.items() >= previous_splits.items()
        for label in {clip.label for clip in splits}:
            counts = count_splits(splits, label)
            assert counts["train"]
            if counts.total() >= 5:
                assert counts["val"]
                assert counts["test"]
                assert counts["train"] >= 0.6 * counts.total()


@given(st.text("abc", min_size=1, max_size=30), salts, st.randoms(use_true_random=False))
def test_resumed_job_assigns_same_splits_as_uninterrupted_job(labels, salt, rng):
    clips = make_recordings(labels + "abc" * 5, salt)
    expected = assign_splits(clips)
    committed_splits = {clip: split for clip, split in expected.items() if rng.random() < 0.5}
    assert assign_splits(clips, committed_splits) == expected


@given(
    st.lists(st.lists(st.text("abcd", max_size=4), min_size=1, max_size=3), min_size=3, max_size=8), salts, st.data()
)
def test_three_speakers_fill_every_split_with_one_split_each(sentences_by_speaker, salt, data):
    def make_clips(speaker_count):
        clips = []
        for speaker_index, sentences in enumerate(sentences_by_speaker[:speaker_count]):
            speaker = f"{salt}-{speaker_index}"
            for video_index, labels in enumerate(sentences):
                clips += make_sentence_clips(f"{speaker}/{video_index}", "z" + labels, speaker)
        return clips

    speaker_count = len(sentences_by_speaker)
    previous_splits = assign_splits(make_clips(data.draw(st.integers(1, speaker_count))), by_speaker=True)
    splits = assign_splits(make_clips(speaker_count), previous_splits, by_speaker=True)
    assert splits.items() >= previous_splits.items()
    assert len({(clip.speaker, split) for clip, split in splits.items()}) == speaker_count
    assert set(splits.values()) == set(SPLITS)


@given(salts)
def test_only_speaker_of_a_word_is_assigned_to_train(salt):
    labels_by_speaker = {f"{salt}-all": "abcdef", f"{salt}-1": "ab", f"{salt}-2": "ab"}
    clips = []
    for speaker, labels in labels_by_speaker.items():
        clips += make_sentence_clips(speaker, labels, speaker)
    splits = assign_splits(clips, by_speaker=True)
    assert {clip.label for clip, split in splits.items() if split == "train"} == set("abcdef")


@given(st.lists(st.text("abcdef", min_size=1, max_size=6), min_size=3, max_size=30), salts)
def test_multi_word_video_has_one_split_and_no_split_is_empty(sentences, salt):
    clips = []
    for index, labels in enumerate(sentences):
        clips += make_sentence_clips(f"{salt}-{index}", "z" + labels)
    splits = assign_splits(clips)
    assert len({(clip.source, split) for clip, split in splits.items()}) == len(sentences)
    assert set(splits.values()) == set(SPLITS)


@pytest.mark.parametrize("by_speaker", [False, True], ids=["video", "speaker"])
def test_large_corpus_uses_only_hashed_splits(by_speaker):
    clips = []
    for index in range(2000):
        labels = ["a"] if by_speaker else ["a", f"rare{index}"]
        clips += make_sentence_clips(f"{index}.mp4", labels, f"s{index % 200}")
    splits = assign_splits(clips, by_speaker=by_speaker)
    assert all(split == get_hashed_split(clip.speaker if by_speaker else clip.source) for clip, split in splits.items())
    assert count_splits(splits, "a")["train"] == pytest.approx(1600, abs=120 if by_speaker else 60)


@given(salts)
def test_stored_splits_are_kept_and_rejects_do_not_count(salt):
    clips = make_recordings("a" * 7, salt)
    stored_splits = dict(zip(clips, ["val", "test", "train", "train", "train", "train"], strict=False))
    assert assign_splits(clips, stored_splits, rejected=clips[:1]) == stored_splits | {clips[6]: "val"}


def test_new_clip_inherits_split_of_stored_video():
    stored_clip, new_clip = make_sentence_clips("a.mp4", "ab")
    assert assign_splits([stored_clip, new_clip], {stored_clip: "test"}) == {stored_clip: "test", new_clip: "test"}


def test_changed_split_by_reassigns_clips_and_resumes_after_interruption():
    clips = []
    for speaker in "xyz":
        for index in range(9):
            clips += make_sentence_clips(f"{speaker}{index}", "a", speaker)
    video_splits = assign_splits(clips)
    speaker_splits = assign_splits(clips, video_splits, by_speaker=True, reassign=True)
    assert speaker_splits == assign_splits(clips, by_speaker=True)
    partly_reassigned_splits = video_splits | dict(list(speaker_splits.items())[::2])
    assert assign_splits(clips, partly_reassigned_splits, by_speaker=True) == speaker_splits


def test_assignment_raises_when_speakers_of_different_splits_share_a_video():
    [anna_clip] = make_sentence_clips("1", "a", "anna")
    [ben_clip] = make_sentence_clips("2", "a", "ben")
    shared_video_clips = [anna_clip._replace(source="3"), ben_clip._replace(source="3", start=5, end=6)]
    stored_splits = {anna_clip: "train", ben_clip: "val"}
    with pytest.raises(InvalidArgumentError, match="would assign 3 to two splits"):
        assign_splits([anna_clip, ben_clip, *shared_video_clips], stored_splits, by_speaker=True)


@given(label_batches, salts)
def test_repetitions_are_split_by_time_only_for_word_with_one_recording(batches, salt):
    splits = {}
    for batch_count in range(1, len(batches) + 1):
        previous_splits = splits
        splits = assign_splits(make_recordings("".join(batches[:batch_count]), salt), previous_splits, repetitions=True)
        assert splits.items() >= previous_splits.items()
        for label in {clip.label for clip in splits}:
            counts = count_splits(splits, label)
            assert counts[SPLIT_BY_TIME] == (count_splits(previous_splits, label)[SPLIT_BY_TIME] or counts.total() == 1)
            assert counts[SPLIT_BY_TIME] or (counts["train"] and counts["val"])


@given(st.integers(0, 300))
def test_split_by_time_assigns_first_repetitions_to_train(repetition_count):
    splits = assign_splits_by_time(repetition_count)
    assert len(splits) == repetition_count
    assert splits == sorted(splits, key=SPLITS.index)
    assert set(splits) == set(SPLITS[:repetition_count])
    assert repetition_count < 5 or splits.count("train") >= 0.6 * repetition_count
