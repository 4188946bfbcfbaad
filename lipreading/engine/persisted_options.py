"""The options that a table stores in its commit metadata, and that later jobs inherit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lipreading.corpus.clip import LabelConfig
from lipreading.corpus.loader import find_alignment_table, get_corpus_root
from lipreading.storage.location import Location
from lipreading.table.snapshot import Table


@dataclass(frozen=True)
class PersistedOptions:
    """The options of a job, and those of the previous job on the same source."""

    label_config: LabelConfig
    stage_options: dict[str, Any]  # By stored key. It holds only the options that some job has specified.
    previous_label_config: LabelConfig
    previous_stage_options: dict[str, Any]

    @property
    def has_changed(self) -> bool:
        return self.label_config != self.previous_label_config or self.stage_options != self.previous_stage_options

    def to_json(self) -> dict[str, Any]:
        return {"labelling": self.label_config.to_json(), "stage": self.stage_options}


def resolve_options(
    table: Table,
    source: Location,
    *,
    label_overrides: Mapping[str, Any] | None = None,
    stage_overrides: Mapping[str, Any] | None = None,
) -> PersistedOptions:
    """Return the options of the last job from `source` to `table`, updated with overrides by stored key."""
    metadata = table.get_commit_metadata(_get_video_root(source))
    previous_label_fields = metadata.get("labelling", {})
    previous_stage_options = metadata.get("stage", {})
    return PersistedOptions(
        label_config=LabelConfig.from_json({**previous_label_fields, **(label_overrides or {})}),
        stage_options={**previous_stage_options, **(stage_overrides or {})},
        previous_label_config=LabelConfig.from_json(previous_label_fields),
        previous_stage_options=previous_stage_options,
    )


def _get_video_root(source: Location) -> str:
    """Return the directory of the videos of `source`, which is the key of its commit metadata."""
    alignment_table = find_alignment_table(source)
    if alignment_table and alignment_table.source_roots:
        return alignment_table.source_roots[0]
    return str(get_corpus_root(source))
