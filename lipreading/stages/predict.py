"""The batch inference job, which predicts a word or sentence per clip, or the streaming events of a whole video."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import IO, TYPE_CHECKING, Any

from lipreading.config import CubeSettings, Modality, TaskType
from lipreading.corpus.clip import Clip, LabelConfig
from lipreading.corpus.loader import get_corpus_root
from lipreading.corpus.source import CorpusSource
from lipreading.corpus.unlabeled import open_unlabeled_corpus
from lipreading.datasets.predictions import InferenceSettings, PredictionTable
from lipreading.engine.config import ProgressCallback
from lipreading.engine.stage import ClipResult, MultiRowResult, Stage
from lipreading.errors import Rejected
from lipreading.inference.abstention import resolve_threshold
from lipreading.inference.artifact import ModelArtifact, create_model_artifact, open_artifact_model
from lipreading.inference.base import Predictor
from lipreading.inference.decoding.grammar import Grammar
from lipreading.inference.decoding.viterbi import DecodingGraph
from lipreading.inference.metadata import ModelMetadata
from lipreading.inference.model import Model
from lipreading.inference.tasks import create_predictor, require_vocabulary
from lipreading.stages.config import PredictConfig
from lipreading.stages.extract_stage import LANDMARKS_ARTIFACT, ExtractStage
from lipreading.stages.reject_rate import validate_reject_rate
from lipreading.stages.results import Predicted, get_maintenance_counts
from lipreading.stages.tables import open_for_write
from lipreading.storage.location import Location, PathLike
from lipreading.table.shard import Row

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from lipreading.media.frame import Frame

_MODEL_ARTIFACT_PREFIX = "model/"
_TRAILING_REJECT_KEY = "the rest"  # Row keys are hashed into stored clip ids, so they must not change.


@dataclass(frozen=True)
class PredictStage(Stage):
    """Produces the prediction rows of one video. `artifacts` holds the exported model and the landmark model."""

    shard_kind = "predictions"
    cube_settings: CubeSettings
    vocabulary: tuple[str, ...]
    requires_word_boundaries: bool
    settings: InferenceSettings
    grammar: Grammar | None = None
    fps: float | None = None  # The frame rate of image sequences.
    modality: Modality = Modality.VIDEO

    @classmethod
    def from_artifact(
        cls,
        model: ModelArtifact,
        settings: InferenceSettings,
        *,
        landmarks: PathLike | None = None,
        grammar: Grammar | None = None,
        fps: float | None = None,
    ) -> PredictStage:
        """Return a stage that runs `model`, with the landmark model at `landmarks` or the default one."""
        from lipreading.vision.landmarks.download import resolve_landmark_model

        metadata = model.metadata
        artifacts = {_MODEL_ARTIFACT_PREFIX + name: path for name, path in model.files.items()}
        if metadata.cube.crop != "none":
            artifacts[LANDMARKS_ARTIFACT] = resolve_landmark_model(metadata.cube, landmarks)
        return cls(
            artifacts=artifacts,
            cube_settings=metadata.cube,
            vocabulary=metadata.vocabulary,
            requires_word_boundaries=metadata.requires_word_boundaries,
            settings=settings,
            grammar=grammar,
            fps=fps,
            modality=metadata.modality,
        )

    @cached_property
    def _extract_stage(self) -> ExtractStage:
        return ExtractStage(self.artifacts, self.cube_settings, self.fps, modality=self.modality, is_for_inference=True)

    @cached_property
    def _model(self) -> Model:
        files = {
            name.removeprefix(_MODEL_ARTIFACT_PREFIX): path
            for name, path in self.artifacts.items()
            if name.startswith(_MODEL_ARTIFACT_PREFIX)
        }
        return open_artifact_model(files)

    @cached_property
    def _graph(self) -> DecodingGraph | None:
        return self.grammar.build_graph(self._model.metadata) if self.grammar else None

    @cached_property
    def _predictor(self) -> Predictor:
        return create_predictor(self._model, self.settings.threshold, self._graph)

    def open_corpus(self, source: Location, label_config: LabelConfig) -> CorpusSource:
        task = self._extract_stage.task
        labels = task.get_known_labels(self.settings.words, self.vocabulary)
        corpus = open_unlabeled_corpus(source, label_config, labels, whole_videos=self.settings.is_streaming)
        if self.settings.is_streaming or self.settings.task_type is TaskType.PHRASE_MATCHING:
            return corpus
        return task.segment_corpus(corpus)

    def get_config_fingerprint(self, clips: list[Clip]) -> str:
        return self._extract_stage.get_config_fingerprint(clips)

    def get_revision(self, clips: list[Clip]) -> str:
        return "" if self.settings.is_streaming else self._extract_stage.get_revision(clips)

    def is_outdated(self, file: IO[bytes], video: Location, clip: Clip) -> bool:
        return self._extract_stage.is_outdated(file, video, clip)

    def read_side_input(self, video: Location, clips: list[Clip]) -> float | None:
        return self._extract_stage.read_side_input(video, clips) if self.requires_word_boundaries else None

    def load(self) -> None:
        self._extract_stage.load()
        self._model  # noqa: B018

    def process_video(
        self, file: IO[bytes], video: Location, clips: list[Clip], side_input: Any
    ) -> Iterator[ClipResult]:
        if self.settings.is_streaming:
            [clip] = clips
            yield self._recognize_events(file, video, clip)
            return
        # Predict from dataset rows, so that the results equal those of `evaluate`.
        for result in self._extract_stage.process_video(file, video, clips, side_input):
            yield self._predictor.predict_row(result) if isinstance(result, dict) else result

    def _recognize_events(self, file: IO[bytes], video: Location, clip: Clip) -> MultiRowResult | Rejected:
        from lipreading.inference.streaming.base import StreamingOptions
        from lipreading.inference.streaming.recognizer import StreamingRecognizer

        options = StreamingOptions(self.settings.words, self.settings.threshold)
        recognizer = StreamingRecognizer(self._model, self._extract_stage.landmark_model_path, options, self._graph)
        rows: dict[str, Row | Rejected] = {}

        def collect_events(frames: Iterator[Frame]) -> None:
            for event in recognizer.recognize(frames):
                rows[f"{event.word} at {event.time}"] = event.to_row()

        with self._extract_stage.open_extractor(file, video, clip) as extractor:
            rejection = extractor.stream_frames(collect_events)
        rejection = rejection or recognizer.find_rejection(has_events=bool(rows))
        if rejection and not rows:
            return rejection
        if rejection:  # The events that were recognized are kept, such as those before a truncation.
            rows[_TRAILING_REJECT_KEY] = rejection
        return MultiRowResult(rows)


def run_predict_job(
    model_path: PathLike,
    source: PathLike,
    table_path: PathLike,
    config: PredictConfig,
    on_progress: ProgressCallback | None = None,
    session: SparkSession | None = None,
) -> Predicted:
    """Run the model at `model_path` on `source`, into the table at `table_path`, which is created if necessary."""
    from lipreading.engine.job import run_job
    from lipreading.engine.persisted_options import resolve_options

    source_location = Location.parse(source)
    location = Location.parse(table_path)
    # Report an invalid path before converting a run, which is slow.
    get_corpus_root(source_location)
    PredictionTable.find_for_write(location)
    with create_model_artifact(model_path) as model:
        require_vocabulary(model.metadata)
        grammar = None if config.grammar is None else Grammar.from_file(config.grammar)
        build_requested = partial(_build_requested_table, location, Location.parse(model_path), model, config, grammar)
        format_difference = partial(_format_difference, config, model.metadata)
        table = open_for_write(PredictionTable, location, build_requested, format_difference)
        if grammar is None and table.settings.grammar:
            grammar = Grammar.from_text(table.settings.grammar)
        # Normalize labels to the case of the model's words, so that the two can be compared.
        keep_case = any(word != word.lower() for word in model.metadata.words)
        options = resolve_options(
            table,
            source_location,
            label_overrides={"keep_case": keep_case},
            stage_overrides=config.get_overrides("stage"),
        )
        stage = PredictStage.from_artifact(
            model, table.settings, landmarks=config.landmarks, grammar=grammar, fps=options.stage_options.get("fps")
        )
        job_result = run_job(stage, source_location, table, config, options, on_progress=on_progress, session=session)
    result = Predicted(
        done=job_result.videos.done_count,
        rejected=job_result.videos.rejected_count,
        skipped=job_result.videos.skipped_count,
        new_rows=job_result.metrics.written_row_count,
        new_rejects=job_result.metrics.rejected_count,
        dry_run=config.dry_run,
        listen=table.settings.is_streaming,
        threshold=table.settings.threshold,
        caveat=model.caveat,
        **get_maintenance_counts(job_result),
    )
    validate_reject_rate(result, job_result.metrics, config, location)
    return result


def _build_requested_table(
    location: Location,
    model_location: Location,
    model: ModelArtifact,
    config: PredictConfig,
    grammar: Grammar | None,
    stored: PredictionTable | None,
) -> PredictionTable:
    if stored and not stored.model.matches(model.id):
        settings = stored.settings  # Report the model mismatch instead of validating `config` against that model.
    else:
        settings = _resolve_settings(model.metadata, config, grammar)
    return PredictionTable.create(location, model.id, model_location, settings)


def _resolve_settings(metadata: ModelMetadata, config: PredictConfig, grammar: Grammar | None) -> InferenceSettings:
    """Return the settings of a new table. Options that `config` does not specify take the model's defaults."""
    from lipreading.inference.streaming.recognizer import resolve_streaming_options

    if grammar:
        grammar.build_graph(metadata)  # Fail here, so that a grammar incompatible with the model is never persisted.
    words = metadata.words
    threshold = resolve_threshold(metadata, config.threshold)
    if config.listen:
        options = resolve_streaming_options(metadata, config.words, config.threshold, has_grammar=grammar is not None)
        words = options.words
        threshold = options.threshold
    return InferenceSettings(
        is_streaming=config.listen,
        threshold=threshold,
        words=tuple(words),
        task_type=metadata.task_type,
        grammar=grammar.text if grammar else None,
    )


def _format_difference(
    config: PredictConfig, metadata: ModelMetadata, stored_table: PredictionTable, requested_table: PredictionTable
) -> str | None:
    """Return the first setting in which the tables conflict. An unspecified threshold, words or grammar never does."""
    if not stored_table.model.matches(requested_table.model):
        if stored_table.model_path == requested_table.model_path:
            return f"with another model: the one that {stored_table.model_path} held earlier"
        return f"with another model: {stored_table.model_path}"
    stored = stored_table.settings
    requested = requested_table.settings
    if requested.is_streaming != stored.is_streaming:
        return "with --listen" if stored.is_streaming else "without --listen"
    if config.threshold not in (None, stored.threshold):
        return f"with --threshold {stored.threshold}, not {config.threshold}"
    if config.words is not None and set(requested.words) != set(stored.words):
        if set(stored.words) == set(metadata.words):
            return "without --words"
        return f"with --words {','.join(stored.words)}"
    if requested.grammar not in (None, stored.grammar):
        return "with another --grammar" if stored.grammar else "without --grammar"
    return None
