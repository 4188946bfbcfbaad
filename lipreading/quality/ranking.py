"""The quality checks of a cube, and the ranking of cubes by their combined severity."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lipreading.config import MIN_LIP_MOTION
from lipreading.table.shard import Row

_MIN_ALIGNMENT_CONFIDENCE = 0.8  # By default, `align` has already omitted the words below 0.5.
_HALF_SEVERITY_FILLED_FRAMES = 3
_OOD_SEVERITY_FACTOR = 0.5
# Cubes of equal severity are sorted by these columns, in ascending order.
_TIEBREAK_COLUMNS = ("label_probability", "confidence", "lip_movement")


class QualityCheck(NamedTuple):
    name: str
    required_column: str  # The check is skipped for a table without this column.
    compute_severity: Callable[[pa.Table], np.ndarray]  # From 0 for a cube that passes, to 1.
    format_issue: Callable[[Row], str]


def _compute_disagreement_severity(cubes: pa.Table) -> np.ndarray:
    # A ratio separates the two cases better than a difference: visually similar classes, such as p and b, leave the
    # label some probability, and an incorrect label has almost none.
    ratio = cubes["label_probability"].to_numpy() / cubes["predicted_probability"].to_numpy()
    ood_factor = np.where(cubes["is_ood"].to_numpy(), _OOD_SEVERITY_FACTOR, 1)
    has_motion = cubes["lip_movement"].to_numpy() >= MIN_LIP_MOTION
    return np.where(has_motion, (1 - ratio**0.25) * ood_factor, 0)


def _format_disagreement(row: Row) -> str:
    text = f"predicts “{row['predicted_label']}” {row['predicted_probability']:.0%}"
    return f"{text}, unseen speaker" if row["is_ood"] else text


def _compute_alignment_severity(cubes: pa.Table) -> np.ndarray:
    confidence = cubes["confidence"].to_numpy()
    return np.where(confidence < _MIN_ALIGNMENT_CONFIDENCE, 1 - confidence, 0)


def _compute_still_lips_severity(cubes: pa.Table) -> np.ndarray:
    lip_movement = cubes["lip_movement"].to_numpy()
    return np.where(lip_movement < MIN_LIP_MOTION, 0.95 - 0.35 * lip_movement / MIN_LIP_MOTION, 0)


def _compute_filled_frames_severity(cubes: pa.Table) -> np.ndarray:
    filled_counts = cubes["filled_frames"].to_numpy()
    return np.asarray(filled_counts / (filled_counts + _HALF_SEVERITY_FILLED_FRAMES))


QUALITY_CHECKS = (
    QualityCheck("model disagrees", "predicted_label", _compute_disagreement_severity, _format_disagreement),
    QualityCheck(
        "poorly aligned", "confidence", _compute_alignment_severity, lambda row: f"alignment {row['confidence']:.2f}"
    ),
    QualityCheck("still lips", "lip_movement", _compute_still_lips_severity, lambda row: "still lips"),
    QualityCheck(
        "filled gaps",
        "filled_frames",
        _compute_filled_frames_severity,
        lambda row: f"filled frames: {row['filled_frames']}",
    ),
)


class IssueRanking:
    """Applies the quality checks to a table of cubes, and orders its rows by descending severity."""

    def __init__(self, cubes: pa.Table) -> None:
        self._severities = {
            check: np.nan_to_num(check.compute_severity(cubes))
            for check in QUALITY_CHECKS
            if check.required_column in cubes.column_names
        }
        # Severities combine like independent probabilities, so two minor issues outrank either one alone.
        clean_probability = np.prod([1 - severity for severity in self._severities.values()], axis=0)
        tiebreaks = [cubes[name].to_numpy() for name in reversed(_TIEBREAK_COLUMNS) if name in cubes.column_names]
        self.ranked_rows = np.lexsort((*tiebreaks, clean_probability))
        self.flagged_rows = self.ranked_rows[: np.count_nonzero(clean_probability < 1)]

    def get_failed_checks(self, row_index: int) -> list[QualityCheck]:
        """Return the checks that the cube at `row_index` fails, the most severe first."""
        failed_checks = [check for check, severities in self._severities.items() if severities[row_index]]
        return sorted(failed_checks, key=lambda check: -self._severities[check][row_index])
