"""Tests of listing videos for batch inference, where labels are optional."""

import pytest

from lipreading.corpus.clip import LabelConfig
from lipreading.corpus.scan import CorpusFile
from lipreading.corpus.unlabeled import open_unlabeled_corpus
from lipreading.errors import InvalidInputError
from lipreading.storage.location import Location


def open_source(source, whole_videos=False):
    return open_unlabeled_corpus(Location.parse(source), LabelConfig(), ("yes", "no"), whole_videos)


def summarize_clips(clips):
    return [(clip.source, clip.label, clip.split, clip.start) for clip in clips]


@pytest.mark.parametrize(
    ("path", "label", "split"),
    [
        ("a.mp4", "", None),
        ("2024/a.mp4", "", None),
        ("2024/05/17/a.mp4", "", None),
        ("test/a.mp4", "", None),
        ("Yes/a.mp4", "Yes", None),
        ("test/no/a.mp4", "no", "test"),
        ("ABOUT/val/ABOUT_00001.mp4", "ABOUT", "val"),
    ],
)
def test_unlabeled_directory_lists_every_video_and_keeps_only_vocabulary_labels(path, label, split, tmp_path):
    (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / path).touch()
    corpus = open_source(tmp_path)
    clips = corpus.layout.list_clips(corpus.root, CorpusFile(path, "0:0"), None)
    assert summarize_clips(clips) == [(path, label, split, None)]


def test_unlabeled_grid_corpus_lists_words_or_whole_videos(tmp_path):
    (tmp_path / "a.mpg").touch()
    (tmp_path / "a.align").write_text("0 25000 bin\n25000 50000 blue\n")

    def list_clips(alignment, whole_videos):
        corpus = open_source(tmp_path, whole_videos)
        sidecar = CorpusFile(alignment, "") if alignment else None
        return summarize_clips(corpus.layout.list_clips(corpus.root, CorpusFile("a.mpg", ""), sidecar))

    assert list_clips("a.align", False) == [("a.mpg", "bin", None, 0), ("a.mpg", "blue", None, 1)]
    assert list_clips("a.align", True) == list_clips(None, False) == [("a.mpg", "", None, None)]


@pytest.mark.parametrize(
    ("text", "whole_videos", "expected"),
    [
        ("Path\na.mp4\n\npath\nb;c.mp4\na.mp4\n", False, [("a.mp4", "", None, None), ("b;c.mp4", "", None, None)]),
        ("path;start;end\na.mp4;0,5;1\n", False, [("a.mp4", "", None, 0.5)]),
        ("path,label\na.mp4,Yes\nb.mp4,\n", False, [("a.mp4", "yes", None, None), ("b.mp4", "", None, None)]),
        ("path,label,split,start,end\na.mp4,yes,val,1,2\na.mp4,no,,3,4\n", True, [("a.mp4", "", "val", None)]),
        ("path,label\na.mp4,yes\na.mp4,no\nb.mp4,no\n", True, [("a.mp4", "", None, None), ("b.mp4", "no", None, None)]),
    ],
)
def test_unlabeled_manifest_requires_only_paths(text, whole_videos, expected, tmp_path):
    (tmp_path / "list.csv").write_text(text)
    assert summarize_clips(open_source(tmp_path / "list.csv", whole_videos).clips) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.mp4\n", "contains the column path"),
        ("path\n", "lists no clips"),
        ("path,label\n,yes\n", "2: the path is empty"),
    ],
)
def test_unlabeled_manifest_raises_when_paths_are_missing(text, message, tmp_path):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(InvalidInputError, match=message):
        open_source(tmp_path / "list.csv")
