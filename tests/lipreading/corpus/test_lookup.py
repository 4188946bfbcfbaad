"""Tests of finding a clip's video among several roots."""

from lipreading.corpus.lookup import find_video
from lipreading.storage.location import Location


def test_find_video_returns_first_root_that_contains_the_file(tmp_path):
    roots = [tmp_path / name for name in ("empty", "first", "second")]
    for root in roots[1:]:
        root.mkdir()
        (root / "a.mp4").touch()
    assert find_video(map(str, roots), "a.mp4") == Location.parse(roots[1]) / "a.mp4"
    assert find_video(map(Location.parse, roots), "missing.mp4") is None


def test_find_video_matches_image_sequences_only_when_requested(tmp_path):
    (tmp_path / "a").mkdir()
    for name in ("1.jpg", "2.jpg"):
        (tmp_path / "a" / name).touch()
    root = Location.parse(tmp_path)
    assert find_video([root], "a") is None
    assert find_video([root], "a", include_image_sequences=True) == root / "a"
