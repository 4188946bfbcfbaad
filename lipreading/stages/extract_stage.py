"""The stage that converts each clip of a labeled corpus into a cube."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from lipreading.config import CubeSettings, Modality
from lipreading.corpus.clip import BACKGROUND_LABEL, Clip, LabelConfig
from lipreading.corpus.layouts.registry import get_image_sequence_fps, is_word_centered, read_word_duration
from lipreading.corpus.source import CorpusSource
from lipreading.datasets.content_hash import REPETITIONS_SUFFIX, format_frame_rate_suffix, format_sync_suffix
from lipreading.engine.stage import ClipResult, MultiRowResult, Stage
from lipreading.errors import Rejected
from lipreading.stages.tasks import EXTRACTION_TASKS, ExtractionTask
from lipreading.storage.location import Location
from lipreading.table.shard import Row

if TYPE_CHECKING:
    from lipreading.features.cube import Cube
    from lipreading.features.extractor import VideoExtractor

LANDMARKS_ARTIFACT = "landmarks"
_WORD_LOCATION_REVISION = " located 2"  # Clips of continuous speech are centered. It is a stored format.


@dataclass(frozen=True)
class ExtractStage(Stage):
    """Produces the dataset rows of one video. `artifacts` holds the landmark model, unless the crop is "none"."""

    shard_kind = "cubes"
    settings: CubeSettings
    fps: float | None = None  # The frame rate of image sequences.
    repetitions: bool = False
    with_audio: bool = False
    modality: Modality = Modality.VIDEO  # For inference, that of the model.
    is_for_inference: bool = False  # If False, a clip is a training sample, so all its text must be visibly spoken.

    @property
    def task(self) -> ExtractionTask:
        return EXTRACTION_TASKS[self.settings.task_type]

    @property
    def landmark_model_path(self) -> Path:
        return self.artifacts.get(LANDMARKS_ARTIFACT, Path())

    def open_corpus(self, source: Location, label_config: LabelConfig) -> CorpusSource:
        corpus = super().open_corpus(source, label_config)
        self.task.validate_corpus(corpus)
        return self.task.segment_corpus(corpus)

    def get_config_fingerprint(self, clips: list[Clip]) -> str:
        fingerprint = ""
        if clips[0].is_image_sequence:
            fingerprint += format_frame_rate_suffix(get_image_sequence_fps(clips[0].path, self.fps))
        fingerprint += self.task.get_fingerprint_suffix(clips)
        sync = {(clip.av_offset, clip.audio_track, clip.face_box or ()) for clip in clips} - {(0, 0, ())}
        if sync:
            fingerprint += format_sync_suffix(repr(sorted(sync)))
        if self.repetitions and any(map(self.emits_multiple_rows, clips)):
            fingerprint += REPETITIONS_SUFFIX
        return fingerprint

    def get_revision(self, clips: list[Clip]) -> str:
        if self.settings.is_variable_length or self.repetitions:
            return ""
        locates_word = any(clip.start is None and not is_word_centered(clip.path) for clip in clips)
        return _WORD_LOCATION_REVISION if locates_word else ""

    def is_outdated(self, file: IO[bytes], video: Location, clip: Clip) -> bool:
        with self.open_extractor(file, video, clip) as extractor:
            return extractor.is_word_relocated()

    def emits_multiple_rows(self, clip: Clip) -> bool:
        """Return whether `clip` is split into one row per repetition of its word."""
        return self.repetitions and clip.start is None and not is_word_centered(clip.path)

    def get_relabeled_columns(self, clip: Clip, stored_label: str) -> Row:
        return self.task.get_relabeled_columns(clip, stored_label)

    def read_side_input(self, video: Location, clips: list[Clip]) -> float | None:
        """Return the word's duration in seconds, if a clip has no timestamps and the layout stores it in a sidecar."""
        if any(clip.start is None for clip in clips):
            return read_word_duration(video)
        return None

    def load(self) -> None:
        import lipreading.features.extractor  # noqa: F401
        from lipreading.vision.landmarks.registry import load_landmarker

        if LANDMARKS_ARTIFACT in self.artifacts:
            load_landmarker(self.settings.faces, self.landmark_model_path)

    def open_extractor(self, file: IO[bytes], video: Location, clip: Clip) -> VideoExtractor:
        """Return an extractor for `file`, or for the directory `video` if `clip` is an image sequence."""
        from lipreading.features.extractor import VideoExtractor
        from lipreading.media.open import ImageSequenceSpec, VideoInput

        video_input: VideoInput = file
        if clip.is_image_sequence:
            video_input = ImageSequenceSpec(video, get_image_sequence_fps(clip.path, self.fps))
        return VideoExtractor(
            video_input,
            self.settings,
            self.landmark_model_path,
            is_word_centered=is_word_centered(video.path),
            with_audio=self.with_audio,
            modality=self.modality,
        )

    def process_video(
        self, file: IO[bytes], video: Location, clips: list[Clip], side_input: Any
    ) -> Iterator[ClipResult]:
        with self.open_extractor(file, video, clips[0]) as extractor:
            for clip in clips:
                yield self._process_clip(extractor, clip, side_input)

    def _process_clip(self, extractor: VideoExtractor, clip: Clip, word_duration: float | None) -> ClipResult:
        if self.emits_multiple_rows(clip):
            cubes = extractor.extract_repetitions()
            if not isinstance(cubes, Rejected):
                rows = {str(frame_index): self._build_row(cube, clip, None) for frame_index, cube in cubes.items()}
                return MultiRowResult(rows)
            if clip.label != BACKGROUND_LABEL:  # A background clip is valid even if the lips never move.
                return cubes
        cube = extractor.extract_clip(clip, has_text=not self.is_for_inference)
        return self._build_row(cube, clip, word_duration)

    def _build_row(self, cube: Cube | Rejected, clip: Clip, word_duration: float | None) -> Row | Rejected:
        if isinstance(cube, Rejected):
            return cube
        return self.task.build_row(cube, clip, word_duration)
