"""Tests of the ids, hashes and keys that existing tables depend on."""

from lipreading.corpus.clip import Clip, LabelConfig, compute_shuffle_key
from lipreading.corpus.scan import CorpusFile, hash_sidecar_files

CLIP = Clip("v/a.mp4", "v/a.mp4", "yes", "val", start=1.5, end=2.0, speaker="s1")


def test_clip_to_row_returns_stored_columns():
    assert CLIP.to_row() == {
        "clip_id": "c4a4cbead9f8162d94148088dfb64a12",
        "source": "v/a.mp4",
        "label": "yes",
        "split": "val",
        "start": 1.5,
        "end": 2.0,
        "speaker": "s1",
    }
    assert CLIP._replace(label="").to_row()["label"] is None


def test_part_id_and_shuffle_key_match_stored_values():
    assert CLIP.compute_part_id("3") == "10b054d0223df411b645cc6133174fe4"
    assert compute_shuffle_key(CLIP.source) == 11453852775766052985


def test_hash_sidecar_files_matches_stored_value():
    assert hash_sidecar_files([CorpusFile("it's é.srt", "1:2"), CorpusFile("a.txt", "")]) == "9f2685b3c1fe60f8"


def test_label_config_round_trips_through_json():
    fields = {"keep_case": True, "split_by": "speaker", "min_clips": 3}
    assert LabelConfig.from_json(fields).to_json() == fields


def test_label_config_from_json_uses_defaults_for_missing_keys():
    assert LabelConfig.from_json({}) == LabelConfig(keep_case=False, split_by="video", min_clips=1)
