"""Tests of speaker-independent folds, and of dataset views that crop frames."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lipreading.audio.loudness import compute_audio_weights
from lipreading.config import CubeSettings
from lipreading.corpus.clip import SPLITS
from lipreading.datasets.cubes import Dataset
from lipreading.errors import InvalidArgumentError
from lipreading.inference.inputs import AUXILIARY_INPUTS, build_word_boundaries
from lipreading.media.frame_source import get_window_start
from lipreading.quality.leakage import read_contents
from tests.support.datasets import write_dataset
from trainer.data.auxiliary_inputs import read_auxiliary_inputs
from trainer.data.clip_dataset import ClipDataset
from trainer.data.dataset_view import DatasetView
from trainer.data.folds import Fold
from trainer.data.vocabulary import Vocabulary

SETTINGS = CubeSettings(frames=2, height=8, width=8)
VOCABULARY = Vocabulary(("a",))
BASE_ROW = {"label": "a", "split": "train", "cube": np.zeros(SETTINGS.shape)}


def create_dataset(directory, rows, cube_settings=SETTINGS):
    return Dataset.open(write_dataset(directory, [rows], cube_settings))


def create_speaker_dataset(directory, clip_counts, splits=SPLITS):
    rows = [
        BASE_ROW | {"split": splits[index % len(splits)], "speaker": speaker}
        for speaker, clip_count in clip_counts.items()
        for index in range(clip_count)
    ]
    return create_dataset(directory, rows)


def read_fold_column(dataset, test_speaker, column="speaker"):
    """Return the values of `column` in each split of the fold that tests on `test_speaker`."""
    view = DatasetView(dataset, Fold.from_test_speakers(dataset, [test_speaker]))
    return {split: ClipDataset(view, split, VOCABULARY).read_columns([column])[column].to_pylist() for split in SPLITS}


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.integers(1, 40), min_size=2, max_size=7), st.integers(0, 5))
def test_fold_partitions_clips_with_disjoint_speakers(tmp_path_factory, clip_counts, null_speaker_count):
    counts_by_speaker = {f"s{index}": clip_count for index, clip_count in enumerate(clip_counts)}
    dataset = create_speaker_dataset(tmp_path_factory.mktemp("fold"), counts_by_speaker | {None: null_speaker_count})
    fold_clip_ids = [clip_id for ids in read_fold_column(dataset, "s0", "clip_id").values() for clip_id in ids]
    assert sorted(fold_clip_ids) == sorted(dataset.read_index(["clip_id"])["clip_id"].to_pylist())
    speakers = read_fold_column(dataset, "s0")
    assert speakers["test"] == ["s0"] * clip_counts[0]
    assert len(speakers["train"]) >= len(speakers["val"])
    if len(clip_counts) > 3:
        assert speakers["val"]
        assert set(speakers["val"]).isdisjoint(speakers["train"])


@pytest.mark.parametrize("splits", [SPLITS, ["train"], ["val"]])
def test_fold_holds_out_videos_when_speakers_are_too_few(splits, tmp_path):
    speakers = read_fold_column(create_speaker_dataset(tmp_path, {"s0": 5, "s1": 60, "s2": 60}, splits), "s0")
    assert set(speakers["val"]) == set(speakers["train"]) == {"s1", "s2"}
    if splits == SPLITS:
        assert len(speakers["val"]) == 40
    else:
        assert len(speakers["val"]) < 25


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(1, 4), st.integers(0, 10**6))
def test_fold_keeps_train_video_for_every_speaker_when_videos_are_few(tmp_path_factory, video_count, prefix):
    rows = [
        BASE_ROW | {"speaker": f"s{speaker_index}", "source": f"{prefix}-{speaker_index}-{video_index}"}
        for speaker_index in range(3)
        for video_index in range(video_count)
    ]
    speakers = read_fold_column(create_dataset(tmp_path_factory.mktemp("few"), rows), "s0")
    assert set(speakers["train"]) == {"s1", "s2"}
    assert bool(speakers["val"]) == (video_count > 1)


def test_fold_adds_val_speakers_until_selected_words_have_enough_clips(tmp_path):
    rows = [BASE_ROW | {"speaker": f"s{index}", "label": label} for index in range(8) for label in "a" * 10 + "b" * 20]
    dataset = create_dataset(tmp_path, rows)
    assert len(Fold.from_test_speakers(dataset, ["s0"]).val_speakers) == 1
    assert len(Fold.from_test_speakers(dataset, ["s0"], words="a").val_speakers) == 2


def test_fold_discards_stored_val_split_that_contains_entire_speaker(tmp_path):
    rows = [BASE_ROW | {"split": split, "speaker": split} for split in SPLITS for _ in range(60)]
    dataset = create_dataset(tmp_path, rows)
    for speaker in SPLITS:
        assert set(read_fold_column(dataset, speaker)["train"]) == set(SPLITS) - {speaker}


@pytest.mark.parametrize("clip_counts", [(150, 150, 150, 4), (250, 250, 4, 4)])
def test_fold_has_enough_val_clips_when_some_speakers_have_few(clip_counts, tmp_path):
    dataset = create_speaker_dataset(tmp_path, {f"s{index}": count for index, count in enumerate(clip_counts)})
    assert min(len(read_fold_column(dataset, f"s{index}")["val"]) for index in range(4)) >= 20


@pytest.mark.parametrize(
    ("clip_counts", "test_speakers", "message"),
    [
        ({"s1": 2, "s2": 2}, ["s1", "S2"], "no speaker 'S2'. It has s1, s2"),
        ({"s1": 2, "s2": 2}, ["s1", "s2"], "every speaker"),
        ({None: 2}, ["s1"], "no speaker labels"),
    ],
)
def test_fold_raises_when_test_speakers_are_invalid(clip_counts, test_speakers, message, tmp_path):
    with pytest.raises(InvalidArgumentError, match=message):
        Fold.from_test_speakers(create_speaker_dataset(tmp_path, clip_counts), test_speakers)


def test_split_names_are_equal_only_for_same_clips(tmp_path):
    dataset = create_speaker_dataset(tmp_path, {"s1": 3, "s2": 3})
    folds = [None, Fold(["s1"], None), Fold(["s2"], None), Fold(["s1", "s2"], None), Fold(["s2", "s1"], None)]
    names = [DatasetView(dataset, fold).get_split_name("test") for fold in folds]
    assert len(set(names)) == 4
    assert names[3] == names[4]
    assert DatasetView(dataset, frame_count=2).get_split_name("test") == names[0]


def test_cropped_view_has_same_contents_for_leak_detection(tmp_path):
    row = BASE_ROW | {"cube": np.zeros((11, 8, 8)), "word_start": 0.8, "word_end": 1.3}
    dataset = create_dataset(tmp_path, [row], CubeSettings(height=8, width=8))
    assert read_contents(DatasetView(dataset, frame_count=3), None).equals(read_contents(dataset, None))


@pytest.mark.parametrize(("stored_frame_count", "frame_count"), [(9, 5), (9, 4), (8, 5), (8, 4), (8, 8)])
def test_cropped_view_matches_extraction_with_fewer_frames(stored_frame_count, frame_count, tmp_path):
    rng = np.random.default_rng(0)
    video = rng.integers(0, 255, (50, 8, 8))
    loudness = rng.random(50)

    def crop_window(values, length):
        return values[get_window_start(25, length) :][:length]

    row = BASE_ROW | {
        "cube": crop_window(video, stored_frame_count),
        "audio_weights": compute_audio_weights(crop_window(loudness, stored_frame_count)),
        "word_start": 0.97,
        "word_end": 1.07,
    }
    dataset = create_dataset(tmp_path, [row], CubeSettings(frames=stored_frame_count, height=8, width=8))
    view = DatasetView(dataset, frame_count=frame_count)
    clips = ClipDataset(view, "train", VOCABULARY)
    [[batched_cube]] = clips.iter_cube_batches([clips.rows])
    [single_cube] = clips.iter_cubes(clips.rows)
    [view_row] = view.iter_rows(*clips.shards)
    for cube in (batched_cube, single_cube, view_row["cube"]):
        assert np.array_equal(cube, crop_window(video, frame_count))
    inputs = read_auxiliary_inputs(clips, AUXILIARY_INPUTS)
    expected_weights = compute_audio_weights(crop_window(loudness, frame_count))
    assert inputs["audio_weights"][0] == pytest.approx(expected_weights, rel=1e-5)
    expected_boundaries = build_word_boundaries(np.array([1.0]), np.array([0.97]), np.array([1.07]), frame_count)
    assert np.array_equal(inputs["word_boundaries"], expected_boundaries)
