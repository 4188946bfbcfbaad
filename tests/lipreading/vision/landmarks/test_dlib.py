"""Tests of the disk cache of dlib's face detector."""

import dlib

from lipreading.vision.landmarks.dlib import _load_frontal_detector
from tests.support.videos import render_still_face


def run_detector(detector):
    boxes, scores, _ = detector.run(render_still_face(), 0, 0)
    return list(boxes), scores


def test_load_frontal_detector_is_identical_with_missing_corrupt_valid_or_unwritable_cache(tmp_path, monkeypatch):
    expected = run_detector(dlib.get_frontal_face_detector())
    assert expected[0]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert run_detector(_load_frontal_detector()) == expected

    [cache_file] = (tmp_path / "lipreading").iterdir()
    cache_file.write_bytes(cache_file.read_bytes()[:1000])
    assert run_detector(_load_frontal_detector()) == expected

    with monkeypatch.context() as patch:
        patch.delattr(dlib, "get_frontal_face_detector")
        assert run_detector(_load_frontal_detector()) == expected

    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_file))  # A file, so no cache directory can be created in it.
    assert run_detector(_load_frontal_detector()) == expected
