"""The predictions table of `predict --table`: one row for each clip, or for each event of streaming recognition."""

from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa

from lipreading.config import TaskType
from lipreading.datasets.schema import CLIP_COLUMNS, ENGINE_SCHEMAS, FILE_COLUMNS, MANIFEST_COLUMNS
from lipreading.migrations import upgrade_inference_settings
from lipreading.storage.location import Location
from lipreading.table.shard import ShardSchema
from lipreading.table.snapshot import Table

PREDICTION_SCHEMA = pa.schema(
    [
        *CLIP_COLUMNS,
        ("time", pa.float64()),
        ("word", pa.string()),
        ("probability", pa.float64()),
        ("doubt", pa.string()),
        ("split", pa.string()),
        *MANIFEST_COLUMNS,
        *FILE_COLUMNS,
    ]
)
_TIMED_WORD_TYPE = pa.struct(
    [("word", pa.string()), ("start", pa.float64()), ("end", pa.float64()), ("probability", pa.float64())]
)
TRANSCRIPT_SCHEMA = pa.schema([*PREDICTION_SCHEMA, ("text", pa.string()), ("words", pa.list_(_TIMED_WORD_TYPE))])
_CLIP_SCHEMAS = {
    TaskType.CLASSIFICATION: PREDICTION_SCHEMA,
    TaskType.TRANSCRIPTION: TRANSCRIPT_SCHEMA,
    TaskType.PHRASE_MATCHING: PREDICTION_SCHEMA,
}
# The oldest format version that supports each task, so that older releases can read the table.
_FORMAT_VERSIONS = {TaskType.CLASSIFICATION: 1, TaskType.TRANSCRIPTION: 2, TaskType.PHRASE_MATCHING: 3}


@dataclass(frozen=True)
class ModelId:
    """Identifies a model by its content, independently of its location."""

    export_sha256: str
    run_sha256: str | None  # Set if the model was a run, since converting a run twice can produce different bytes.

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return cls(export_sha256=fields["export_sha256"], run_sha256=fields["run_sha256"])

    def to_json(self) -> dict[str, Any]:
        return {"export_sha256": self.export_sha256, "run_sha256": self.run_sha256}

    def matches(self, other: ModelId) -> bool:
        is_same_run = self.run_sha256 is not None and self.run_sha256 == other.run_sha256
        return is_same_run or self.export_sha256 == other.export_sha256


@dataclass(frozen=True)
class InferenceSettings:
    """The options that determine a table's predictions."""

    is_streaming: bool
    threshold: float
    words: tuple[str, ...]  # The words that may be predicted.
    task_type: TaskType = TaskType.CLASSIFICATION
    grammar: str | None = None  # The JSGF source text.

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        fields = upgrade_inference_settings(fields)
        task_type = TaskType.TRANSCRIPTION if fields["sentences"] else TaskType.CLASSIFICATION
        return cls(
            is_streaming=fields["listen"],
            threshold=fields["threshold"],
            words=tuple(fields["words"]),
            task_type=TaskType.PHRASE_MATCHING if fields.get("phrases") else task_type,
            grammar=fields["grammar"],
        )

    def to_json(self) -> dict[str, Any]:
        fields = {"listen": self.is_streaming, "threshold": self.threshold, "words": list(self.words)}
        if self.task_type is TaskType.TRANSCRIPTION:  # Releases that read only format 1 reject these keys.
            return {**fields, "sentences": True, "grammar": self.grammar}
        return {**fields, "phrases": True} if self.task_type is TaskType.PHRASE_MATCHING else fields


class PredictionTable(Table):
    display_name = "predictions table"
    metadata_filename = "_predictions_table.json"
    argument_name = "TABLE"
    command = "predict --table"
    job_name = "prediction job"
    primary_kind = "predictions"
    format_version = 3

    def __init__(self, location: Location, metadata: dict[str, Any]) -> None:
        self.model = ModelId.from_json(metadata["model"])
        self.model_path = str(metadata["model_path"])
        self.settings = InferenceSettings.from_json(metadata["reading"])
        self.format_version = _FORMAT_VERSIONS[self.settings.task_type]
        arrow_schema = PREDICTION_SCHEMA if self.settings.is_streaming else _CLIP_SCHEMAS[self.settings.task_type]
        self.schemas = {"predictions": ShardSchema("predictions", arrow_schema), **ENGINE_SCHEMAS}
        super().__init__(location, metadata)

    @classmethod
    def create(cls, location: Location, model: ModelId, model_path: Location, settings: InferenceSettings) -> Self:
        return cls(location, {"model": model.to_json(), "model_path": str(model_path), "reading": settings.to_json()})
