"""Tests of word classification and abstention, with fixed model outputs."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipreading.errors import InvalidArgumentError, RejectReason
from lipreading.inference.classification import Classifier
from lipreading.inference.inputs import CUBE, WORD_BOUNDARIES
from lipreading.inference.metadata import Calibration, ModelMetadata
from lipreading.inference.ood import DESCRIPTOR_SIZE, SpeakerOodDetector, compute_descriptor
from lipreading.inference.tasks import create_predictor
from tests.lipreading.inference.helpers import FakeModel
from tests.support.datasets import SMALL_SETTINGS, generate_speaker_rows

SEEN_CUBE = next(generate_speaker_rows(0, "a", 1, "test"))["cube"]
UNSEEN_CUBE = next(generate_speaker_rows(1, "a", 1, "test"))["cube"]
METADATA = ModelMetadata(
    words=("a", "b"),
    vocabulary=("a", "b", "_background"),
    cube=SMALL_SETTINGS,
    calibration=Calibration(threshold=0.7),
    ood_detector=SpeakerOodDetector.from_arrays([compute_descriptor(SEEN_CUBE)], [0.1], np.eye(DESCRIPTOR_SIZE)),
)
ROW = {
    "cube": SEEN_CUBE.tobytes(),
    "time": 1.0,
    "word_start": None,
    "word_end": None,
    "audio_weights": None,
    "lip_movement": 0.1,
}


def classify_cubes(cubes, lip_movement, outputs=None, threshold=None, metadata=METADATA):
    return Classifier(FakeModel(metadata, lambda _: outputs), threshold).classify({CUBE: cubes}, lip_movement)


@pytest.mark.parametrize(
    ("outputs", "cube", "lip_movement", "ood_threshold", "threshold", "expected_reason"),
    [
        ((0.7, 0.2, 0.1), SEEN_CUBE, 0.1, None, None, None),
        ((0.6, 0.3, 0.1), SEEN_CUBE, 0.1, None, None, "low_probability"),
        ((0.6, 0.3, 0.1), SEEN_CUBE, 0.1, None, 0.6, None),
        ((0.8, 0.1, 0.1), SEEN_CUBE, 0.1, None, 0.9, "low_probability"),
        ((np.nan,) * 3, SEEN_CUBE, 0.1, None, None, "low_probability"),
        ((0.3, 0.1, 0.6), SEEN_CUBE, 0.1, None, 0.0, "other_speech"),
        ((0.3, 0.1, 0.6), UNSEEN_CUBE, 0.1, None, None, "unfamiliar"),
        ((1.0, 0.0, 0.0), UNSEEN_CUBE, 0.1, None, 0.0, "unfamiliar"),
        ((0.85, 0.15, 0.0), UNSEEN_CUBE, 0.1, 0.9, None, "unfamiliar"),
        ((0.95, 0.05, 0.0), UNSEEN_CUBE, 0.1, 0.9, None, None),
        ((0.95, 0.05, 0.0), UNSEEN_CUBE, 0.1, 0.9, 0.99, "low_probability"),
        ((1.0, 0.0, 0.0), UNSEEN_CUBE, 0.0, 0.9, 0.0, "still_lips"),
    ],
)
def test_classify_returns_abstention_reason_of_highest_precedence(
    outputs, cube, lip_movement, ood_threshold, threshold, expected_reason
):
    metadata = replace(METADATA, calibration=replace(METADATA.calibration, ood_threshold=ood_threshold))
    batch = classify_cubes(cube[None], [lip_movement], [outputs], threshold, metadata)
    assert batch.abstention_reasons == [expected_reason]


@given(st.integers(0, 10**6), st.floats(0, 1))
def test_classify_preserves_ranking_and_is_independent_of_batch(seed, threshold):
    rng = np.random.default_rng(seed)
    outputs = rng.dirichlet([0.4] * 3, 4)
    lip_movement = rng.uniform(0, 0.1, 4)
    cubes = np.stack([SEEN_CUBE, UNSEEN_CUBE])[rng.integers(2, size=4)]
    batch = classify_cubes(cubes, lip_movement, outputs, threshold)
    assert batch.probabilities.sum(axis=1) == pytest.approx(1)
    assert (batch.get_top_classes(1)[:, 0] == outputs.argmax(axis=1)).all()
    for index, reason in enumerate(batch.abstention_reasons):
        single = classify_cubes(cubes[[index]], lip_movement[[index]], outputs[[index]], threshold)
        assert single.abstention_reasons == [reason]
        assert single.rank_words(0) == batch.rank_words(index)
        assert batch.rank_words(index)[0] == (METADATA.words[batch.best_word_indices[index]], batch.confidence[index])
        assert reason or batch.confidence[index] >= threshold


def test_classify_returns_empty_result_for_empty_batch():
    batch = classify_cubes(np.zeros((0, *SMALL_SETTINGS.shape), np.uint8), [])
    assert batch.probabilities.shape == (0, 3)
    assert batch.abstention_reasons == []


@pytest.mark.parametrize(
    ("auxiliary_inputs", "cubes", "lip_movement", "threshold", "message"),
    [
        ((), SEEN_CUBE, [0.1] * 5, None, r"cubes of shape \(5, 32, 32\)"),
        ((), SEEN_CUBE[None] / 255, [0.1], None, "got float64"),
        ((), SEEN_CUBE[None], [0.1, 0.1], None, "lip_movement must have shape"),
        ((), SEEN_CUBE[None], [0.1], 80, "from 0 to 1"),
        ((), SEEN_CUBE[None], [0.1], np.nan, "from 0 to 1"),
        ((WORD_BOUNDARIES,), SEEN_CUBE[None], [0.1], None, "word_boundaries"),
    ],
)
def test_classify_raises_for_invalid_input(auxiliary_inputs, cubes, lip_movement, threshold, message):
    metadata = replace(METADATA, auxiliary_inputs=auxiliary_inputs)
    with pytest.raises(InvalidArgumentError, match=message):
        classify_cubes(cubes, lip_movement, threshold=threshold, metadata=metadata)


def test_predict_row_passes_only_required_inputs_to_model():
    model = FakeModel(replace(METADATA, auxiliary_inputs=(WORD_BOUNDARIES,)), lambda _: [(0.1, 0.8, 0.1)])
    prediction = create_predictor(model).predict_row(ROW | {"word_start": 1.0, "word_end": 1.08})
    assert prediction == {"time": 1.0, "word": "b", "probability": 0.8, "doubt": None}
    assert list(model.last_inputs) == [CUBE, WORD_BOUNDARIES]
    assert (model.last_inputs[CUBE] == SEEN_CUBE).all()


def test_predict_row_rejects_row_without_required_word_boundaries():
    model = FakeModel(replace(METADATA, auxiliary_inputs=(WORD_BOUNDARIES,)), None)
    assert create_predictor(model).predict_row(ROW).reason == RejectReason.NO_DURATION
