"""Tests of the stored form of model metadata."""

import json
from dataclasses import replace

import numpy as np
import pytest

from lipreading.config import CubeSettings
from lipreading.inference.inputs import AUXILIARY_INPUTS
from lipreading.inference.metadata import Calibration, ModelMetadata
from lipreading.inference.ood import DESCRIPTOR_SIZE, SpeakerOodDetector
from lipreading.storage.location import Location
from tests.lipreading.inference.helpers import create_sentence_metadata

WORD_METADATA = ModelMetadata(
    words=("a", "b"), vocabulary=("a", "b"), cube=CubeSettings(), auxiliary_inputs=AUXILIARY_INPUTS
)
SENTENCE_METADATA = create_sentence_metadata(" ", "a", is_character_level=True)


@pytest.mark.parametrize("metadata", [WORD_METADATA, SENTENCE_METADATA])
def test_metadata_round_trips_through_json(metadata, tmp_path):
    detector = SpeakerOodDetector.from_arrays(np.ones((1, DESCRIPTOR_SIZE)), [2], np.eye(DESCRIPTOR_SIZE))
    metadata = replace(metadata, calibration=Calibration(1.5, 0.7, 40, 0.9), ood_detector=detector)
    stored = json.loads(json.dumps(metadata.to_json()))
    assert ModelMetadata.from_json(stored, Location.parse(tmp_path)) == metadata


def test_to_json_stores_input_labels_and_packed_shape():
    stored = WORD_METADATA.to_json()
    assert stored["uses"] == ["audio weights", "word boundaries"]
    assert stored["input_shape"] == [1, 11, 60, 100, 2]


def test_to_json_uses_format_3_only_for_transcription():
    word_json = WORD_METADATA.to_json()
    sentence_json = SENTENCE_METADATA.to_json()
    assert word_json["format_version"] == 2
    assert sentence_json["format_version"] == 3
    assert sentence_json.keys() - word_json.keys() == {"window", "spells"}
