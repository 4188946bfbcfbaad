"""The interface that the predictors of all tasks share."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from lipreading.inference.abstention import AbstentionRule

if TYPE_CHECKING:
    from lipreading.errors import Rejected
    from lipreading.features.cube import Cube
    from lipreading.inference.decoding.viterbi import DecodingGraph
    from lipreading.inference.model import Model
    from lipreading.inference.results import InferenceResult
    from lipreading.table.shard import Row


class Predictor(ABC):
    """Runs a model on cubes, decodes its outputs, and applies the abstention rule."""

    def __init__(self, model: Model, threshold: float | None = None, graph: DecodingGraph | None = None) -> None:
        """`threshold` overrides the calibrated one. `graph` constrains decoding, for a task that accepts a grammar."""
        self.model = model
        self.metadata = model.metadata
        self._abstention_rule = AbstentionRule.from_metadata(self.metadata, threshold)
        self._graph = graph

    @property
    def threshold(self) -> float:
        return self._abstention_rule.threshold

    @threshold.setter
    def threshold(self, threshold: float) -> None:
        self._abstention_rule = AbstentionRule.from_metadata(self.metadata, threshold)

    @abstractmethod
    def validate_word_options(self, at: float | None, duration: float | None) -> None:
        """Raise `InvalidArgumentError` if `at` or `duration` is set, and this task does not support it."""

    @abstractmethod
    def predict(self, cube: Cube, duration: float | None = None) -> InferenceResult:
        """Return the result for `cube`. `duration` is the word's length, for a model that requires word boundaries."""

    @abstractmethod
    def predict_row(self, row: Row) -> Row | Rejected:
        """Return the predictions table's columns for a dataset `row`, or a rejection if it lacks a required input."""
