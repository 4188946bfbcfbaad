"""Tests that a run's lineage exposes train/test contamination, also with folds and --frames."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest

from lipreading.api import iter_dataset
from lipreading.config import VARIABLE_LENGTH, CubeSettings
from lipreading.datasets.cubes import Dataset
from lipreading.errors import LipreadingError
from lipreading.inference.backends.registry import open_model
from tests.compatibility.archives import extract_format_archive
from tests.support.datasets import compact_dataset, generate_speaker_rows, generate_word_rows, write_dataset
from tests.trainer.helpers import plan_test_run
from trainer import api
from trainer.data.clip_dataset import ClipDataset
from trainer.evaluation.contamination import exclude_training_clips
from trainer.runs.run import Run


def create_video_rows(speaker, split, clips_per_word=6):
    """Return rows of `speaker` in which each clip comes from a different video."""
    return [
        row | {"source": f"s{speaker}/{split}-{index}", "content_hash": f"{speaker}{split}{index}".zfill(32)}
        for index, row in enumerate(generate_speaker_rows(speaker, "ab", clips_per_word, split))
    ]


def duplicate_rows(rows, split="test"):
    return [row | {"source": f"copy of {row['source']}", "split": split} for row in rows]


def read_csv_column(path, name):
    with open(path, encoding="utf-8-sig") as file:
        return [row[name] for row in csv.DictReader(file)]


def exclude_from_test_split(run_directory, dataset):
    """Return the excluded clip count, the remaining clip count and the unseen sources of the test split."""
    run = Run.open(run_directory)
    clips = ClipDataset(Dataset.open(dataset), "test", run.config.vocabulary)
    exclusion = exclude_training_clips(run, clips)
    return len(exclusion.excluded_clips), len(clips), exclusion.unseen_sources


@pytest.fixture(scope="module")
def fast_options(linear_model):
    return {"model": linear_model, "epochs": 1, "batch_size": 4}


@pytest.fixture(scope="module")
def contaminated_dataset(tmp_path_factory):
    """A dataset of speaker s1, whose test split has speaker s2 and duplicates of three train clips and one val clip."""
    train_rows = create_video_rows(1, "train")
    val_rows = create_video_rows(1, "val")
    test_rows = duplicate_rows(train_rows[:3] + val_rows[:1]) + create_video_rows(2, "test")
    return write_dataset(tmp_path_factory.mktemp("contaminated") / "dataset", [train_rows, val_rows, test_rows])


@pytest.fixture(scope="module")
def base_run(contaminated_dataset, fast_options, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("base") / "run"
    api.train(contaminated_dataset, run_directory, **fast_options)
    return run_directory


def test_evaluate_excludes_lists_and_counts_duplicates_of_train_clips(contaminated_dataset, base_run):
    evaluation = api.evaluate(base_run, contaminated_dataset)
    assert (evaluation.clips, evaluation.seen_in_training, evaluation.seen_in_validation) == (13, 3, 1)
    assert evaluation.speakers == {"seen": ["s1"], "new": ["s2"], "unknown": []}
    assert not any("train" in source for source in read_csv_column(evaluation.predictions, "source"))
    assert evaluation.top1 == np.mean(list(map(int, read_csv_column(evaluation.predictions, "correct"))))
    excluded_file = Path(evaluation.report).with_name("seen_in_training.csv")
    assert read_csv_column(excluded_file, "trained_as") == [f"s1/train-{index}" for index in range(3)]
    report = Path(evaluation.report).read_text()
    for phrase in ("3 of the 16 clips", "Speakers not seen in training: s2.", "--batch-size 4"):
        assert phrase in report
    train_evaluation = api.evaluate(base_run, contaminated_dataset, "train")
    assert (train_evaluation.clips, train_evaluation.seen_in_training) == (12, 0)


def test_renamed_train_speaker_is_reported_as_seen(base_run, fast_options, tmp_path, caplog):
    renamed_rows = [row | {"speaker": "ann"} for split in ("train", "test") for row in create_video_rows(1, split)]
    dataset = write_dataset(tmp_path / "dataset", [renamed_rows, create_video_rows(2, "test")])
    assert api.evaluate(base_run, dataset, out=tmp_path).speakers == {"seen": ["ann"], "new": ["s2"], "unknown": []}
    with caplog.at_level("INFO", "trainer"):
        api.train(dataset, tmp_path / "run", init=base_run, test_speakers="ann", **fast_options)
    assert "trained on them before: ann." in caplog.text


def test_evaluate_raises_when_every_clip_was_trained_on(base_run, tmp_path):
    dataset = write_dataset(tmp_path, [duplicate_rows(create_video_rows(1, "train"))])
    with pytest.raises(LipreadingError, match="trained on every one of the 12 test clips"):
        api.evaluate(base_run, dataset)


def test_lineage_survives_deleted_init_run_and_changed_clips(base_run, fast_options, tmp_path, caplog):
    init_directory = shutil.copytree(base_run, tmp_path / "init")
    run_directory = tmp_path / "run"
    train_rows = create_video_rows(3, "train")
    inherited_rows = create_video_rows(1, "train")[:2]
    dataset = write_dataset(tmp_path / "dataset", [train_rows, duplicate_rows(inherited_rows, "val")])
    with caplog.at_level("INFO", "trainer"):
        api.train(dataset, run_directory, init=init_directory, **fast_options)
    assert "2 of the 2 val clips are or were trained on" in caplog.text
    shutil.rmtree(init_directory)
    added_rows = create_video_rows(4, "train", 1)
    write_dataset(compact_dataset(dataset, {"0-0-0": None}), [added_rows])
    api.train(dataset, run_directory, model=fast_options["model"], epochs=2, accept_changes=True)
    test_rows = duplicate_rows([*inherited_rows, train_rows[0], *added_rows]) + create_video_rows(2, "test")
    evaluation = api.evaluate(run_directory, write_dataset(tmp_path / "other", [test_rows]))
    assert (evaluation.clips, evaluation.seen_in_training, evaluation.remembers_training) == (12, 5, True)
    provenance = Run.open(run_directory).result.provenance
    assert [entry["epochs_before"] for entry in provenance["commands"]] == [0, 1]
    expected_options = f"--model {fast_options['model']} --epochs 2 --accept-changes"
    expected_command = f"lipreading train {dataset} {run_directory} {expected_options}"
    assert provenance["commands"][1]["command"] == expected_command
    assert provenance["versions"]["numpy"] == np.__version__


@pytest.mark.parametrize("version", [3, 4])
def test_old_format_run_detects_duplicates_and_reports_incomplete_lineage(version, tmp_path):
    dataset, run_directory = extract_format_archive(version, tmp_path)
    row = next(iter(iter_dataset(dataset, "train")))
    write_dataset(dataset, [[{name: row[name] for name in ("label", "cube", "lip_movement")} | {"split": "test"}]])
    evaluation = api.evaluate(run_directory, dataset, listen_seconds=0)
    assert (evaluation.seen_in_training, evaluation.remembers_training) == (1, False)
    assert "only a partial record" in Path(evaluation.report).read_text()


def test_evaluate_uses_fold_and_frame_count_of_run(fast_options, tmp_path):
    shards = [create_video_rows(speaker, "train") + create_video_rows(speaker, "test", 4) for speaker in range(4)]
    dataset = write_dataset(tmp_path / "dataset", shards)
    run_directory = tmp_path / "run"
    api.train(dataset, run_directory, test_speakers="s2", frames=3, audio_weights=True, **fast_options)
    run = Run.open(run_directory)
    assert (run.config.test_speakers, run.config.frame_count, run.result.history[0]["clips"]) == (["s2"], 3, 40)
    evaluation = api.evaluate(run_directory, dataset)
    assert read_csv_column(evaluation.predictions, "speaker") == ["s2"] * 20
    assert evaluation.speakers["new"] == ["s2"]
    assert (evaluation.seen_in_training, evaluation.seen_in_validation, evaluation.test_speakers) == (0, 0, ["s2"])
    assert api.evaluate(run_directory, dataset, "val").speakers["new"] == run.config.val_speakers
    assert open_model(run_directory).metadata.cube.frames == 3
    assert plan_test_run(dataset, tmp_path / "tuned", init=run_directory, **fast_options).config.frame_count == 3

    other_dataset = write_dataset(tmp_path / "other", [list(generate_word_rows("ab", 2, "test"))])
    evaluation = api.evaluate(run_directory, other_dataset)
    assert (evaluation.clips, evaluation.test_speakers, evaluation.clips_without_speaker) == (4, None, 4)
    with pytest.raises(LipreadingError, match="--frames 3, not 4; --test-speakers s2, not s1"):
        api.train(dataset, run_directory, test_speakers=["s1"], frames=4)
    with pytest.raises(LipreadingError, match="have only 5"):
        api.train(dataset, tmp_path / "long", frames=6)


def test_transcription_run_supports_folds_and_lineage(tmp_path):
    def create_sentence_row(speaker, index):
        return {
            "label": "a b",
            "split": "train",
            "cube": np.random.default_rng([speaker, index]).integers(0, 255, (24, 32, 32)),
            "frames": 24,
            "speaker": f"s{speaker}",
            "content_hash": f"{speaker}-{index}".zfill(32),
            "lip_movements": [0.1] * 24,
        }

    rows = [create_sentence_row(speaker, index) for speaker in range(2) for index in range(4)]
    rows.append(create_sentence_row(1, 9) | {"content_hash": rows[0]["content_hash"] + " timed 0123"})
    dataset = write_dataset(tmp_path / "dataset", [rows], CubeSettings(frames=VARIABLE_LENGTH, height=32, width=32))
    with pytest.raises(LipreadingError, match="--frames 5 applies only to single words"):
        api.train(dataset, tmp_path / "run", frames=5)
    api.train(dataset, tmp_path / "run", test_speakers="s1", model="motion-tcn", model_options={"width": 4}, epochs=1)
    evaluation = api.evaluate(tmp_path / "run", dataset)
    assert (evaluation.clips, evaluation.words, evaluation.seen_in_training) == (4, 8, 1)
    assert evaluation.speakers["seen"] == ["s1"]


def test_partly_trained_video_is_scored_but_excluded_from_keyword_spotting(base_run, tmp_path):
    trained_row = create_video_rows(1, "train")[0]
    unseen_row = create_video_rows(2, "test")[0]
    same_video = {"source": trained_row["source"], "content_hash": trained_row["content_hash"], "time": 9.0}
    dataset = write_dataset(tmp_path, [[create_video_rows(3, "test")[0] | same_video, unseen_row]])
    assert exclude_from_test_split(base_run, dataset) == (0, 2, [unseen_row["source"]])


def test_remuxed_train_video_is_excluded_from_keyword_spotting(base_run, tmp_path):
    remuxed_video = {"source": "remuxed.mkv", "content_hash": "m" * 32, "split": "test"}
    trained_row = create_video_rows(1, "train")[0] | remuxed_video
    other_word_row = create_video_rows(3, "test")[0] | remuxed_video
    unseen_row = create_video_rows(2, "test")[0]
    dataset = write_dataset(tmp_path, [[trained_row, other_word_row, unseen_row]])
    assert exclude_from_test_split(base_run, dataset) == (1, 2, [unseen_row["source"]])
