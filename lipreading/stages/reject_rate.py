"""Fails a finished job that rejected too many of its inputs."""

from typing import TYPE_CHECKING

from lipreading.engine.config import JobConfig
from lipreading.errors import RejectRateError
from lipreading.stages.results import StageResult
from lipreading.storage.location import Location

if TYPE_CHECKING:
    from lipreading.engine.metrics import JobMetrics


def validate_reject_rate(result: StageResult, metrics: JobMetrics, config: JobConfig, table: Location) -> None:
    """Raise `RejectRateError` with `result` if every selected clip failed, or more than `config.max_reject_rate`.

    The outcomes of earlier jobs count too, so that a scheduler's retry of a failed job does not succeed.
    """
    failed_count = metrics.failed_clip_count
    if config.dry_run or not failed_count:
        return
    clip_count = failed_count + metrics.accepted_clip_count
    if failed_count == clip_count:
        problem = f"Every input is rejected, {failed_count:,} in total"
    elif config.max_reject_rate is not None and failed_count / clip_count > config.max_reject_rate:
        problem = (
            f"{failed_count:,} of {clip_count:,} inputs are rejected, "
            f"which exceeds --max-reject-rate {config.max_reject_rate:g}"
        )
    else:
        return
    reasons = ", ".join(f"{reason} ({count:,})" for reason, count in metrics.get_sorted_reject_counts().items())
    raise RejectRateError(f"{problem}: {reasons}.\n`lipreading status {table} --clips` lists them.", result)
