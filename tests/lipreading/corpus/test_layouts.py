"""Tests of layout detection, directory scanning and video conventions."""

import pytest

from lipreading.corpus.clip import LabelConfig
from lipreading.corpus.layouts.registry import get_image_sequence_fps, is_word_centered, read_word_duration
from lipreading.corpus.loader import open_corpus
from lipreading.corpus.scan import EmptyDirectory
from lipreading.errors import InvalidInputError
from lipreading.storage.location import Location
from tests.lipreading.corpus.helpers import create_and_list_clips, create_and_scan_corpus

IGNORED_PATHS = [".DS_Store", "yes/._a.mp4", "yes/Thumbs.db", ".trash/x.mp4", "__MACOSX/yes/a.mp4", "notes.txt"]


def make_image_paths(directory, pattern="{}.jpg"):
    return [f"{directory}/{pattern.format(number)}" for number in (1, 2)]


def test_label_directories_infer_labels_and_splits(tmp_path):
    paths = ["yes/a.MP4", "test/b.mov", "Dev/no/c.webm", "up/train/d.avi", *IGNORED_PATHS]
    _, clips = create_and_list_clips(tmp_path, paths)
    assert {(clip.label, clip.split) for clip in clips} == {
        ("yes", None),
        ("test", None),
        ("no", "val"),
        ("up", "train"),
    }


def test_label_directories_raise_when_video_is_nested_too_deeply(tmp_path):
    with pytest.raises(InvalidInputError, match="too deep"):
        create_and_list_clips(tmp_path, ["anna/yes/a.mp4"])


def test_label_directories_distinguish_split_names_from_labels(tmp_path):
    _, clips = create_and_list_clips(tmp_path, ["go/train/a.mp4", "go/val/a.mp4", "test/train/b.mp4"])
    assert [(clip.label, clip.split) for clip in clips] == [("go", "train"), ("go", "val"), ("test", "train")]
    with pytest.raises(InvalidInputError, match="named after splits"):
        create_and_list_clips(tmp_path / "go", [])


def test_walk_directory_terminates_on_symlink_cycle(tmp_path):
    (tmp_path / "yes").mkdir()
    (tmp_path / "yes" / "cycle").symlink_to(tmp_path)
    _, clips = create_and_list_clips(tmp_path, ["yes/a.mp4"])
    assert len(clips) == 1


@pytest.mark.parametrize("prefix", ["", "lipread_mp4/"])
def test_lrw_layout_parses_labels_and_splits(prefix, tmp_path):
    splits = ("test", "val")
    layout_name, clips = create_and_list_clips(tmp_path, [f"{prefix}TRAIN/{split}/TRAIN_00001.mp4" for split in splits])
    assert layout_name == "LRW"
    assert [(clip.source, clip.label, clip.split) for clip in clips] == [
        (f"TRAIN/{split}/TRAIN_00001.mp4", "TRAIN", split) for split in splits
    ]


@pytest.mark.parametrize(("path", "expected"), [("GO/val/GO_00001.mp4", False), ("go/val/a.mp4", True)])
def test_supports_sentences_is_false_only_for_lrw(path, expected, tmp_path):
    corpus, _ = create_and_scan_corpus(tmp_path, [path])
    assert corpus.supports_sentences is expected


def test_miracl_layout_parses_labels_and_speakers(tmp_path):
    sequences = ["dataset/F01/words/01/01", "dataset/M08/phrases/10/02"]
    paths = [
        path
        for sequence in sequences
        for pattern in ("color_00{}.jpg", "depth_00{}.png")
        for path in make_image_paths(sequence, pattern)
    ]
    layout_name, clips = create_and_list_clips(tmp_path, [*paths, "dataset/calib.txt"])
    assert layout_name == "MIRACL-VC1"
    assert [(clip.source, clip.label, clip.speaker) for clip in clips] == [
        (sequences[0], "begin", "F01"),
        (sequences[1], "have a good time", "M08"),
    ]


def test_list_directory_ignores_thumbnails_and_extracted_frames(tmp_path):
    paths = [
        "yes/a.mp4",
        *make_image_paths("yes"),
        *make_image_paths("yes/a"),
        *make_image_paths("yes/old/thumbs"),
        "yes/b/cover1.jpg",
        *make_image_paths("yes/c", "._{}.jpg"),
        *make_image_paths("yes/take.1"),
    ]
    _, clips = create_and_list_clips(tmp_path, paths)
    assert [clip.source for clip in clips] == ["yes/a.mp4", "yes/take.1"]


def test_walk_directory_reports_empty_label_directories(tmp_path):
    paths = ["GO/train/GO_00001.mp4", "GO/val/GO_00001.txt", "GO/notes/a.txt", "UP/train/a.txt", "UP/val/._a.mp4"]
    corpus, entries = create_and_scan_corpus(tmp_path, paths)
    empty_directories = [entry.path for entry in entries if isinstance(entry, EmptyDirectory)]
    assert list(filter(corpus.layout.is_label_directory, empty_directories)) == ["GO/val", "UP"]


def test_open_corpus_raises_when_source_is_empty(tmp_path):
    with pytest.raises(InvalidInputError, match="contains no videos"):
        create_and_list_clips(tmp_path, IGNORED_PATHS)
    (tmp_path / "empty.csv").write_text("path,label\n")
    with pytest.raises(InvalidInputError, match="lists no clips"):
        open_corpus(Location.parse(tmp_path / "empty.csv"), LabelConfig())


@pytest.mark.parametrize(
    ("path", "expected"),
    [("/data/GO/val/GO_00001.mp4", True), ("GO/val/UP_00001.mp4", False), ("F01/words/01/01", False)],
)
def test_is_word_centered_matches_only_lrw_paths(path, expected):
    assert is_word_centered(path) is expected


@pytest.mark.parametrize(
    ("path", "fps", "expected"),
    [("yes/a", None, 25.0), ("/data/F01/words/01/01", None, 15.0), ("F01/words/01/01", 30, 30.0)],
)
def test_get_image_sequence_fps_prefers_argument_then_layout_then_default(path, fps, expected):
    assert repr(get_image_sequence_fps(path, fps)) == repr(expected)  # The formatted value is stored.


def test_read_word_duration_reads_only_lrw_sidecar_files(tmp_path):
    create_and_scan_corpus(
        tmp_path, ["GO/val/GO_00001.mp4", "GO/val/GO_00001.txt", "GO/val/a.txt"], lambda path: "Duration: 0.31 seconds"
    )
    root = Location.parse(tmp_path)
    assert read_word_duration(root / "GO/val/GO_00001.mp4") == 0.31
    assert read_word_duration(root / "GO/val/GO_00002.mp4") is None
    assert read_word_duration(root / "GO/val/a.mp4") is None
