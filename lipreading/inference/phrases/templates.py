"""Turns the embeddings of an utterance into a template, and compares templates by dynamic time warping."""

import io
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

_FRAMES_PER_STEP = 2
_FULL_WEIGHT_SPEED = 0.45  # A fraction of the utterance's fast speed. Slower frames take less of the template.
_MIN_WEIGHT = 0.02
_VARIANCE_DAMPING = 0.3
_MAX_CORRELATION = 0.95
_WARP_PENALTY = 0.2  # The added cost of advancing in only one of two templates.


class EncodedClip(NamedTuple):
    """What a profile stores of an utterance besides its crops."""

    embeddings: np.ndarray  # float16 (frames, features)
    speeds: np.ndarray  # float32 (frames,)

    @classmethod
    def parse(cls, content: bytes) -> Self:
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            return cls(arrays["embeddings"], arrays["speeds"])

    def serialize(self) -> bytes:
        buffer = io.BytesIO()
        np.savez(buffer, embeddings=self.embeddings, speeds=self.speeds)
        return buffer.getvalue()


def build_template(clip: EncodedClip) -> np.ndarray:
    """Return unit vectors of shape (steps, features) that describe how the lips move in `clip`.

    Pauses are compressed, so the rest before and after a phrase hardly matters. Each feature is standardized over the
    utterance, which removes most of what the face and the lighting contribute.
    """
    fast_speed = max(float(np.percentile(clip.speeds, 95)), float(clip.speeds.max()) / 2, 1e-6)
    weights = np.clip(clip.speeds / (_FULL_WEIGHT_SPEED * fast_speed), 0, 1) ** 2
    features = resample_steps(clip.embeddings.astype(np.float32), np.maximum(weights, _MIN_WEIGHT))
    features -= features.mean(axis=0)
    features /= features.std(axis=0) + _VARIANCE_DAMPING * features.std() + 1e-6
    return np.asarray(features / (np.linalg.norm(features, axis=1, keepdims=True) + 1e-6))


def resample_steps(features: np.ndarray, durations: np.ndarray, step_count: int | None = None) -> np.ndarray:
    """Average the rows of `features`, which last `durations`, over `step_count` equal intervals."""
    bounds = np.concatenate([[0], np.cumsum(durations, dtype=float)])
    step_count = step_count or max(round(bounds[-1] / _FRAMES_PER_STEP), 2)
    edges = np.linspace(0, bounds[-1], step_count + 1)[:, None]
    overlaps = np.maximum(np.minimum(edges[1:], bounds[1:]) - np.maximum(edges[:-1], bounds[:-1]), 0)
    return np.asarray((overlaps / overlaps.sum(axis=1, keepdims=True)).astype(np.float32) @ features)


class TemplateSet:
    """Holds templates in one array, so that a query is aligned with all of them at once."""

    def __init__(self, templates: Sequence[np.ndarray]) -> None:
        self.lengths = np.array([len(template) for template in templates])
        self._vectors = np.concatenate(templates)
        self._starts = np.cumsum(self.lengths) - self.lengths
        # (steps, templates). A short template repeats its last step, which no result depends on.
        self._padded_indices = self._starts + np.minimum(np.arange(self.lengths.max())[:, None], self.lengths - 1)

    def score(self, query: np.ndarray) -> np.ndarray:
        """Return the score of `query` against each template."""
        return self.score_prefixes(query)[self.lengths - 1, np.arange(len(self.lengths))]

    def score_prefixes(self, query: np.ndarray) -> np.ndarray:
        """Return the scores of `query` against every prefix of each template, with shape (steps, templates).

        A score is the Fisher transform of the mean cosine similarity along the best alignment, in units of the RMS
        similarity of all pairs of steps. That makes it comparable among short and long, and sharp and noisy clips.
        """
        similarities = query @ self._vectors.T
        mean_squares = np.add.reduceat(np.square(similarities).mean(axis=0), self._starts) / self.lengths
        step_count, template_count = self._padded_indices.shape
        totals = np.full((step_count + 1, template_count), np.inf, np.float32)
        totals[0] = 0
        for row in similarities:
            costs = 1 - row[self._padded_indices]
            entries = np.minimum(totals[:-1] + 2 * costs, totals[1:] + costs + _WARP_PENALTY)
            # The steps within one row form a running minimum, once their cumulative cost is subtracted.
            cumulative_costs = np.cumsum(costs + _WARP_PENALTY, axis=0)
            totals[1:] = cumulative_costs + np.minimum.accumulate(entries - cumulative_costs, axis=0)
            totals[0] = np.inf
        path_lengths = len(query) + np.arange(1, step_count + 1)[:, None]
        correlations = np.clip(1 - totals[1:] / path_lengths, -_MAX_CORRELATION, _MAX_CORRELATION)
        return np.asarray(np.arctanh(correlations) / np.sqrt(mean_squares + 1e-4))
