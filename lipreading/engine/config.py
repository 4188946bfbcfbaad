"""The options that all jobs share. `--help` imports this module, so it must not import heavy libraries."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from lipreading.utils.options import Config, Flag, Float, Text, declare_option

type ProgressCallback = Callable[[int, int], None]  # Receives the committed and the total number of clips.

_SECTION = "Execution"


@dataclass(frozen=True, kw_only=True)
class JobConfig(Config):
    """Sets where a job runs, and how it treats the rows that its table already holds."""

    master: str | None = declare_option(
        Text(),
        "The Spark master URL.",
        metavar="URL",
        default_text="embedded, on every core; no Spark for a small job",
        section=_SECTION,
    )
    retry_rejects: bool = declare_option(Flag(), "Process the rejected clips again.", default=False, section=_SECTION)
    prune: bool = declare_option(
        Flag(), "Delete clips that are no longer listed, or whose video is missing.", default=False, section=_SECTION
    )
    force_prune: bool = declare_option(
        Flag(), "Prune even if most of the videos are missing.", default=False, section=_SECTION
    )
    force_replace: bool = declare_option(
        Flag(), "Replace videos that were stored from another directory.", default=False, section=_SECTION
    )
    repair: bool = declare_option(
        Flag(), "Verify every checksum, and rebuild the clips of corrupt shards.", default=False, section=_SECTION
    )
    dry_run: bool = declare_option(
        Flag(), "Report what the job would do, and write nothing.", default=False, section=_SECTION
    )
    max_reject_rate: float | None = declare_option(
        Float(0, 1),
        "Fail if more than this fraction of the listed clips is rejected.",
        metavar="FRACTION",
        default_text="fail only if all are",
        section=_SECTION,
    )
    hang_seconds: float = declare_option(
        Float(1), "The decoder's timeout, in CPU seconds per frame.", default=60.0, section=_SECTION
    )


def is_spark_submit() -> bool:
    """Return whether spark-submit started this process."""
    return "PYSPARK_GATEWAY_PORT" in os.environ
