"""Tests of template matching and of the lip speed that weights a template."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipreading.inference.phrases.activity import compute_speeds, find_speech
from lipreading.inference.phrases.matcher import DEFAULT_THRESHOLD, PhraseMatcher
from lipreading.inference.phrases.templates import EncodedClip, TemplateSet, build_template
from tests.support.phrases import render_phrase


def create_template(rng, step_count):
    vectors = rng.normal(size=(step_count, 16)).astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def compute_reference_score(query, template):
    similarities = query @ template.T
    totals = np.full((len(query) + 1, len(template) + 1), np.inf)
    totals[0, 0] = 0
    for (row, column), similarity in np.ndenumerate(similarities):
        cost = 1 - similarity
        warped = min(totals[row, column + 1], totals[row + 1, column]) + cost + 0.2
        totals[row + 1, column + 1] = min(totals[row, column] + 2 * cost, warped)
    correlation = 1 - totals[-1, -1] / (len(query) + len(template))
    return np.arctanh(correlation) / np.sqrt(np.square(similarities).mean() + 1e-4)


@given(st.lists(st.integers(2, 12), min_size=2, max_size=6), st.integers(0, 99))
def test_template_set_equals_dynamic_time_warping_of_each_pair(step_counts, seed):
    rng = np.random.default_rng(seed)
    query, *templates = (create_template(rng, step_count) for step_count in step_counts)
    expected = [compute_reference_score(query, template) for template in templates]
    assert TemplateSet(templates).score(query) == pytest.approx(expected, abs=1e-3)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=5), st.integers(1, 40), st.integers(0, 99))
def test_match_returns_a_distribution_for_any_profile_and_clip(example_counts, frame_count, seed):
    rng = np.random.default_rng(seed)
    matcher = PhraseMatcher([[create_template(rng, 9) for _ in range(count)] for count in example_counts])
    clip = EncodedClip(rng.normal(size=(frame_count, 16)) * (seed % 2), rng.uniform(size=frame_count) * (seed % 3))
    probabilities = matcher.match(build_template(clip)).probabilities
    assert probabilities.shape == (len(example_counts) + 1,)
    assert probabilities.sum() == pytest.approx(1)


def test_match_accepts_neither_of_two_phrases_with_the_same_example():
    rng = np.random.default_rng(0)
    template = create_template(rng, 20)
    others = [[create_template(rng, 20)] for _ in range(3)]
    assert PhraseMatcher([[template], *others]).match(template).probabilities[0] > DEFAULT_THRESHOLD
    assert PhraseMatcher([[template], [template], *others]).match(template).probabilities.max() < DEFAULT_THRESHOLD


def test_find_speech_ignores_noise_flicker_and_crop_jitter():
    rng = np.random.default_rng(0)
    pixels = render_phrase(0, rest=(40, 40))
    shifted = np.array([np.roll(crop, rng.integers(-1, 2, 2), (0, 1)) for crop in pixels])
    noisy = shifted * rng.uniform(0.4, 0.5, (len(pixels), 1, 1)) + rng.normal(0, 6, pixels.shape)
    speech = find_speech(compute_speeds(noisy.clip(0, 255).astype(np.uint8)))
    assert (speech.start, speech.stop) == pytest.approx((40, 76), abs=5)
