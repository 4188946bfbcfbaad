"""Ranks the phrases of a profile for an utterance, with a decision boundary that is fitted to the profile."""

import math
from collections.abc import Sequence
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lipreading.inference.phrases.templates import TemplateSet, resample_steps

DEFAULT_THRESHOLD = 0.6  # The probability at the decision boundary. Of two phrases that tie, neither reaches it.

# The constants below are in units of scores.
_TEMPERATURE = 0.08
_PRIOR_IMPOSTOR_LEVEL = 1.5  # The upper quartile of the scores between different phrases.
_PRIOR_PAIR_COUNT = 12
_IMPOSTOR_MARGIN = 0.53  # Nine in ten repetitions of a phrase exceed the impostor level by this.
_MARGIN_PER_EXAMPLE = 0.09  # Each further example of a phrase is another chance of a false match.
_MAX_BOUNDARY_SHIFTS = (-0.1, 0.15)  # Examples from one sitting are more alike than later utterances will be.
_PRIOR_GENUINE_COUNT = 5
_RIVAL_COUNT = 3
_RIVAL_WEIGHT = 0.5
_SIMILARITY_MARGIN = 0.2  # Beyond the boundary, for a pair of phrases to be reported.
_PREFIX_MARGIN = 0.05

_MAX_CALIBRATION_EXAMPLES = 60
_MAX_CALIBRATION_STEPS = 1200  # The cost is quadratic in this number.
_MAX_CALIBRATION_EXAMPLES_PER_PHRASE = 3
_SIGNATURE_STEP_COUNT = 8
_NEIGHBOR_COUNT = 4
_MIN_REMAINING_STEPS = 3


class Completeness(Enum):
    """Whether an utterance is a whole phrase, or the start of a longer one."""

    COMPLETE = auto()
    UNCERTAIN = auto()
    INCOMPLETE = auto()


class Match(NamedTuple):
    probabilities: np.ndarray  # For each phrase, and last for any other speech.
    completeness: Completeness


class ScoreCalibration(NamedTuple):
    impostor_level: float
    boundary: float


class PhraseMatcher:
    """Matches templates against `templates_by_phrase`, in which each phrase has at least one example."""

    def __init__(self, templates_by_phrase: Sequence[Sequence[np.ndarray]]) -> None:
        self._templates_by_phrase = templates_by_phrase
        self._templates = [template for templates in templates_by_phrase for template in templates]
        self._labels = _get_labels(templates_by_phrase)
        self._template_set = TemplateSet(self._templates)

    def match(self, query: np.ndarray) -> Match:
        """Return the probabilities of the phrases for the template `query`."""
        prefix_scores = self._template_set.score_prefixes(query)
        lengths = self._template_set.lengths
        example_scores = prefix_scores[lengths - 1, np.arange(len(lengths))]
        scores = _combine_examples(example_scores, self._labels)
        impostor_level, boundary = self.calibration
        logits = (_discount_rivals(scores, impostor_level) - boundary) / _TEMPERATURE
        logits = np.append(logits, math.log(1 / DEFAULT_THRESHOLD - 1))
        probabilities = np.exp(logits - logits.max())
        is_prefix = np.arange(1, len(prefix_scores) + 1)[:, None] <= lengths - _MIN_REMAINING_STEPS
        best_prefix_score = prefix_scores.max(initial=-np.inf, where=is_prefix)
        completeness = Completeness.UNCERTAIN
        if best_prefix_score < example_scores.max() - _PREFIX_MARGIN:
            completeness = Completeness.COMPLETE
        elif best_prefix_score > max(example_scores.max() + _PREFIX_MARGIN, boundary):
            completeness = Completeness.INCOMPLETE
        return Match(probabilities / probabilities.sum(), completeness)

    @cached_property
    def calibration(self) -> ScoreCalibration:
        """The statistics of a sample of the examples, each matched against the others."""
        sample = self._sample_examples()
        templates = [template for examples in sample for template in examples]
        labels = _get_labels(sample)
        template_set = TemplateSet(templates)
        scores = np.array([template_set.score(template) for template in templates])
        impostor_level = _PRIOR_IMPOSTOR_LEVEL
        if len(sample) > 1:
            impostor_scores = scores[labels[:, None] < labels]
            weight = len(impostor_scores) / (len(impostor_scores) + _PRIOR_PAIR_COUNT)
            impostor_level += weight * (float(np.percentile(impostor_scores, 75)) - impostor_level)
        boundary = impostor_level + _IMPOSTOR_MARGIN + _MARGIN_PER_EXAMPLE * (len(templates) / len(sample) - 1)

        genuine_scores = []
        for index in np.flatnonzero(np.bincount(labels)[labels] > 1):
            phrase_scores = _combine_examples(np.delete(scores[index], index), np.delete(labels, index))
            genuine_scores.append(_discount_rivals(phrase_scores, impostor_level)[labels[index]])
        if genuine_scores:  # Move halfway to the score that nine in ten repetitions exceed.
            weight = 0.5 * len(genuine_scores) / (len(genuine_scores) + _PRIOR_GENUINE_COUNT)
            boundary += float(np.clip(weight * (np.percentile(genuine_scores, 10) - boundary), *_MAX_BOUNDARY_SHIFTS))
        return ScoreCalibration(impostor_level, boundary)

    def find_similar_pairs(self) -> dict[tuple[int, int], float]:
        """Return the index pairs of phrases that would be mistaken for each other, with a similarity up to 1."""
        # Aligning all pairs would take quadratic time, so a linear alignment selects the candidates.
        signatures = np.array([_compute_signature(template) for template in self._templates])
        is_other_phrase = self._labels[:, None] != self._labels
        candidates = np.argsort(np.where(is_other_phrase, -signatures @ signatures.T, np.inf))[:, :_NEIGHBOR_COUNT]
        min_score = self.calibration.boundary + _SIMILARITY_MARGIN
        similarities: dict[tuple[int, int], float] = {}
        for index, template in enumerate(self._templates):
            neighbors = candidates[index][is_other_phrase[index, candidates[index]]]
            *scores, self_score = TemplateSet([*(self._templates[i] for i in neighbors), template]).score(template)
            for neighbor, score in zip(neighbors, scores, strict=True):
                # A very short template cannot reach a high score, even against a copy of itself.
                if score >= min(min_score, 0.9 * self_score):
                    first, second = sorted(self._labels[[index, neighbor]].tolist())
                    similarity = min(float(score / self_score), 1.0)
                    similarities[first, second] = max(similarity, similarities.get((first, second), 0))
        return similarities

    def _sample_examples(self) -> list[Sequence[np.ndarray]]:
        sample: list[Sequence[np.ndarray]] = []
        example_count = 0
        step_count = 0
        for index in np.random.default_rng(0).permutation(len(self._templates_by_phrase)):
            if example_count >= _MAX_CALIBRATION_EXAMPLES or step_count >= _MAX_CALIBRATION_STEPS:
                break
            sample.append(self._templates_by_phrase[index][-_MAX_CALIBRATION_EXAMPLES_PER_PHRASE:])
            example_count += len(sample[-1])
            step_count += sum(map(len, sample[-1]))
        return sample


def _get_labels(templates_by_phrase: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    return np.repeat(np.arange(len(templates_by_phrase)), [len(templates) for templates in templates_by_phrase])


def _combine_examples(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a score for each phrase from the `scores` of its best three examples. The best one has extra weight."""
    order = np.lexsort((-scores, labels))
    ranks = np.arange(len(labels)) - np.searchsorted(labels, labels)
    weights = np.select([ranks == 0, ranks < 3], [3.0, 1.0])
    return np.asarray(np.bincount(labels, weights * scores[order]) / np.bincount(labels, weights))


def _discount_rivals(scores: np.ndarray, impostor_level: float) -> np.ndarray:
    """Lower all `scores` if the runners-up are high too, as they are for an utterance that resembles everything."""
    rivals = np.append(np.sort(scores)[::-1][1:], [impostor_level] * _RIVAL_COUNT)[:_RIVAL_COUNT]
    return np.asarray(scores - _RIVAL_WEIGHT * (rivals.mean() - impostor_level))


def _compute_signature(template: np.ndarray) -> np.ndarray:
    signature = resample_steps(template, np.ones(len(template)), _SIGNATURE_STEP_COUNT).ravel()
    return np.asarray(signature / (np.linalg.norm(signature) + 1e-6))
