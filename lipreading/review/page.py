"""Writes the review page: one self-contained HTML file with its clips, style sheet and script."""

import base64
import hashlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np
import pyarrow as pa

from lipreading.config import FPS, TaskType
from lipreading.datasets.cubes import Dataset
from lipreading.inference.model import Model
from lipreading.quality.alignment_confidence import add_alignment_confidence
from lipreading.quality.model_agreement import ProgressCallback, add_model_agreement
from lipreading.quality.query import ClipFilter, list_clips
from lipreading.quality.ranking import IssueRanking
from lipreading.quality.sampling import order_for_sampling
from lipreading.review.cards import Card, CardBuilder, encode_script_json
from lipreading.storage.location import Location

MAX_CARD_BYTES = 45_000_000  # The total for all cards, which keeps the page under 50 MB.
_MAX_EXCLUDED_IDS = 100_000  # 3.5 MB, which fits in the remainder.
_SCRIPT_FILENAMES = ("marks.js", "corrections.js", "player.js", "grid.js", "filters.js", "page.js", "events.js")

# Takes a description and a unit, and returns a context manager that shows a progress bar.
type ProgressBarFactory = Callable[[str, str], AbstractContextManager[ProgressCallback]]


@dataclass(frozen=True)
class ReviewConfig:
    clip_filter: ClipFilter
    max_clip_count: int
    model: Model | None = None  # If set, its predictions are compared with the labels.
    alignment_table_path: str | None = None  # Overrides the recorded path, for a table that has moved.


@dataclass(frozen=True)
class ReviewResult:
    """Counts the clips that match the filter, and those that the page shows."""

    cube_count: int
    flagged_count: int
    reject_count: int
    shown_cube_count: int
    shown_flagged_count: int  # The length of the longest prefix of the ranking that is shown completely.
    shown_reject_count: int
    warnings: list[str]  # Describe the checks that could not be applied.

    def to_json(self) -> dict[str, Any]:
        return {
            "cubes": self.cube_count,
            "doubtful": self.flagged_count,
            "rejects": self.reject_count,
            "shown_cubes": self.shown_cube_count,
            "shown_doubtful": self.shown_flagged_count,
            "shown_rejects": self.shown_reject_count,
            "notes": self.warnings,
        }

    def format_summary(self) -> str:
        """Return the sentences that state what the page contains, and how it was sampled."""
        return f"{self._format_cubes()} {self._format_rejects()}"

    def _format_cubes(self) -> str:
        if self.shown_cube_count == self.cube_count:
            return f"All {self.cube_count:,} cubes, {self.flagged_count:,} of them flagged."
        is_complete = self.shown_flagged_count == self.flagged_count
        quantifier = "all" if is_complete else f"the worst {self.shown_flagged_count:,} of the"
        other_count = self.shown_cube_count - self.shown_flagged_count
        return (
            f"A sample of {self.shown_cube_count:,} of {self.cube_count:,} cubes: {quantifier} "
            f"{self.flagged_count:,} flagged, and {other_count:,} random others, stratified by label."
        )

    def _format_rejects(self) -> str:
        if self.shown_reject_count == self.reject_count:
            return f"Rejects: {self.reject_count:,}."
        return f"Rejects: a sample of {self.shown_reject_count:,} of {self.reject_count:,}, stratified by reason."


def write_review(
    dataset: Dataset, output_file: Location, config: ReviewConfig, progress_bar: ProgressBarFactory
) -> ReviewResult:
    """Write the review page of `dataset` to `output_file`, with flagged cubes first and rejects last."""
    cubes, rejects = list_clips(dataset, config.clip_filter)
    _check_write_access(output_file)  # Fail before inference, which can take an hour.
    cubes, warnings = add_alignment_confidence(cubes, dataset, config.alignment_table_path)
    if config.model:
        with progress_bar("Predicting", "clips") as on_progress:
            cubes = add_model_agreement(cubes, dataset, config.model, on_progress)
        warnings += _format_unscored_warnings(cubes)

    ranking = IssueRanking(cubes)
    sample = order_for_sampling(cubes, ranking.flagged_rows, rejects)[: config.max_clip_count]
    with progress_bar("Encoding", "clips") as on_progress:
        cards = CardBuilder(dataset, cubes, ranking, rejects).build_cards(sample, MAX_CARD_BYTES, on_progress)

    is_shown = np.zeros(len(cubes) + len(rejects), bool)
    is_shown[list(cards)] = True
    result = ReviewResult(
        cube_count=len(cubes),
        flagged_count=len(ranking.flagged_rows),
        reject_count=len(rejects),
        shown_cube_count=int(is_shown[: len(cubes)].sum()),
        shown_flagged_count=int(is_shown[ranking.flagged_rows].cumprod().sum()),
        shown_reject_count=int(is_shown[len(cubes) :].sum()),
        warnings=warnings,
    )
    display_order = np.concatenate([ranking.ranked_rows, np.arange(len(cubes), len(is_shown))])
    ordered_cards = [cards[clip_index] for clip_index in display_order[is_shown[display_order]].tolist()]
    _write_html(output_file, _build_page_metadata(dataset, config.clip_filter, result), ordered_cards)
    return result


def _check_write_access(output_file: Location) -> None:
    probe_file = output_file.parent / f".probe-{output_file.name}"
    probe_file.create().close()
    probe_file.remove()


def _format_unscored_warnings(cubes: pa.Table) -> list[str]:
    unscored_count = np.isnan(cubes["label_probability"].to_numpy()).sum()
    if not unscored_count:
        return []
    return [
        f"The model did not score {unscored_count:,} of {len(cubes):,} cubes. Their labels are not in its vocabulary, "
        "or they lack the word boundaries that it requires."
    ]


def _build_page_metadata(dataset: Dataset, clip_filter: ClipFilter, result: ReviewResult) -> dict[str, Any]:
    options = clip_filter.format_options()
    summary = result.format_summary()
    return {
        "name": dataset.location.name,
        "location": str(dataset.location),
        "datasetKey": _compute_dataset_key(dataset),
        "commitCount": dataset.log.commit_count,
        "excludedIds": _read_excluded_ids(dataset)[:_MAX_EXCLUDED_IDS],
        "fps": FPS,
        "hasSentences": dataset.settings.task_type is TaskType.TRANSCRIPTION,
        "hasAudio": dataset.has_audio,
        "isLabeled": dataset.is_labeled,
        "summary": f"With {options}: {summary}" if options else summary,
        "warnings": result.warnings,
    }


def _read_excluded_ids(dataset: Dataset) -> list[str]:
    """Return the ids that `extract --exclude` has stored in `dataset`."""
    tables = (dataset.reader.read_table(shard.data) for shard in dataset.list_shards("excluded"))
    return [clip_id for table in tables for clip_id in table["clip_id"].to_pylist()]


def _compute_dataset_key(dataset: Dataset) -> str:
    """Return the localStorage namespace of the marks of `dataset`. A new dataset at the same path gets another key."""
    path = str(dataset.location).rstrip("/").encode(errors="replace")
    return hashlib.sha256(path + dataset.log.read_table_id()).hexdigest()[:16]


def _write_html(output_file: Location, metadata: dict[str, Any], cards: list[Card]) -> None:
    # The enclosing block keeps the declarations out of the global scope.
    script = '"use strict";\n{\n' + "\n".join(map(_read_asset, _SCRIPT_FILENAMES)) + "}"
    head_template, tail = _read_asset("page.html").split("$sprites")
    clips_json = ",".join(card.clip_json for card in cards)
    head = Template(head_template).substitute(
        style=_read_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=f'{{"metadata":{encode_script_json(metadata)},"clips":[{clips_json}]}}',
    )
    with output_file.write_atomically() as temp_path, temp_path.open("w", encoding="utf-8", newline="") as file:
        # The sprite sheets come last and in display order, so that the first clips play while the rest still load.
        file.writelines([head, *(card.media_html for card in cards), tail])


def _read_asset(filename: str) -> str:
    return (files(__package__) / "static" / filename).read_text("utf-8")
