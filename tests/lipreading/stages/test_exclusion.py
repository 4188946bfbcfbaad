"""Tests that --exclude follows a clip whose times change."""

import pytest

from lipreading import api
from lipreading.corpus.clip import compute_clip_id
from tests.support.commands import read_rows, write_manifest, write_video

WORDS = [("no", 0.2, 0.4), ("no", 0.4, 0.6), ("yes", 0.6, 0.8)]


@pytest.mark.parametrize("is_excluded_before_shift", [True, False])
def test_exclusion_holds_for_one_occurrence_after_times_shift(is_excluded_before_shift, tmp_path):
    dataset = tmp_path / "dataset"
    id_file = tmp_path / "ids.txt"
    id_file.write_text(compute_clip_id("a.mp4", 0.4, 0.6))
    write_video(tmp_path / "a.mp4")

    def extract_start_times(shift_seconds, **options):
        """Return the start times of the stored cubes before the shift, and the count of excluded clips."""
        rows = [("a.mp4", word, "train", start + shift_seconds, end + shift_seconds) for word, start, end in WORDS]
        manifest = write_manifest(tmp_path / "clips.csv", rows)
        result = api.extract(manifest, dataset, crop="none", size="8x8", **options)
        assert not result.unknown_ids
        return sorted(round(row["start"] - shift_seconds, 3) for row in read_rows(dataset)), result.excluded

    assert extract_start_times(0) == ([0.2, 0.4, 0.6], 0)
    if is_excluded_before_shift:
        assert extract_start_times(0, exclude=id_file) == ([0.2, 0.6], 1)
    assert extract_start_times(0.03, exclude=id_file) == ([0.2, 0.6], 1)
    assert extract_start_times(-0.03) == ([0.2, 0.6], 1)
    assert extract_start_times(-0.03, readmit=id_file) == ([0.2, 0.4, 0.6], 0)
