"""The stage of `extract --unlabeled`, which stores each segment in which a visible face speaks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

from lipreading.config import FPS
from lipreading.corpus.clip import Clip, LabelConfig
from lipreading.corpus.source import CorpusSource
from lipreading.corpus.unlabeled import open_whole_videos
from lipreading.engine.stage import ClipResult, SegmentedResult
from lipreading.errors import InvalidArgumentError, Rejected, RejectReason
from lipreading.stages.config import ExtractConfig
from lipreading.stages.extract_stage import ExtractStage
from lipreading.storage.location import Location
from lipreading.table.shard import Row

_MAX_SEGMENT_SECONDS = 6.0


@dataclass(frozen=True)
class UnlabeledStage(ExtractStage):
    """Splits each whole video into segments, which the engine passes back as timed clips."""

    def open_corpus(self, source: Location, label_config: LabelConfig) -> CorpusSource:
        return open_whole_videos(source, label_config)

    def get_config_fingerprint(self, clips: list[Clip]) -> str:
        return ""

    def emits_multiple_rows(self, clip: Clip) -> bool:
        return True

    def read_side_input(self, video: Location, clips: list[Clip]) -> None:
        return None

    def load(self) -> None:
        import lipreading.alignment.speech_segments  # noqa: F401

        super().load()

    def process_video(
        self, file: IO[bytes], video: Location, clips: list[Clip], side_input: Any
    ) -> Iterator[ClipResult]:
        if clips[0].start is None:
            yield self._find_segments(file, clips[0])
        else:
            yield from self._extract_segments(file, video, clips)

    def _find_segments(self, file: IO[bytes], clip: Clip) -> SegmentedResult | Rejected:
        from lipreading.alignment.speech_segments import find_speech_segments
        from lipreading.vision.landmarks.registry import get_landmarker

        if clip.is_image_sequence:
            return Rejected(RejectReason.NO_AUDIO, "an image sequence has no audio")
        landmarker = get_landmarker(self.settings, self.landmark_model_path)
        try:
            segments = find_speech_segments(file, landmarker, _MAX_SEGMENT_SECONDS)
        except Rejected as rejection:
            return rejection
        return SegmentedResult(
            {str(round(segment.start * FPS)): clip._replace(**segment._asdict()) for segment in segments}
        )

    def _extract_segments(self, file: IO[bytes], video: Location, segments: list[Clip]) -> Iterator[Row | Rejected]:
        with self.open_extractor(file, video, segments[0]) as extractor:
            for segment in segments:
                cube = extractor.extract_clip(segment)
                if isinstance(cube, Rejected):  # A reject has no column for the times of a segment.
                    yield Rejected(cube.reason, f"{cube.detail} (from {segment.start:.2f} to {segment.end:.2f} s)")
                else:
                    row = self.task.build_row(cube, segment, None)
                    yield row | {"word_start": segment.start, "word_end": segment.end}


def validate_unlabeled_config(config: ExtractConfig) -> None:
    """Raise `InvalidArgumentError` if `config` specifies an option that needs labels."""
    is_specified_by_option = {
        "--sentences": config.sentences,
        "--repetitions": config.repetitions,
        "--words": config.words is not None,
        "--min-clips": config.min_clips not in (None, 1),
        "--relabel": config.relabel is not None,
    }
    for option, is_specified in is_specified_by_option.items():
        if is_specified:
            raise InvalidArgumentError(f"{option} needs labels, so it does not apply to an --unlabeled dataset.")
