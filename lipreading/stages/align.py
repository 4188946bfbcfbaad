"""The forced alignment job, which converts a long-form recording and its text into timed words."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from lipreading.corpus.clip import Clip, LabelConfig
from lipreading.corpus.source import CorpusSource
from lipreading.corpus.talks import has_word_timestamps, open_talks
from lipreading.datasets.alignments import OMISSION_REASONS, AlignmentTable
from lipreading.datasets.content_hash import format_alignment_suffix
from lipreading.engine.config import ProgressCallback
from lipreading.engine.stage import ClipResult, MultiRowResult, Stage
from lipreading.errors import InvalidArgumentError, Rejected, RejectReason, redact_urls
from lipreading.stages.config import DEFAULT_MIN_CONFIDENCE, DEFAULT_WHISPER_MODEL, AlignConfig
from lipreading.stages.reference_text import SUBTITLE_TRACK_ORIGIN, find_reference_text
from lipreading.stages.reject_rate import validate_reject_rate
from lipreading.stages.results import Aligned, get_maintenance_counts
from lipreading.stages.tables import open_for_write
from lipreading.storage.location import Location, PathLike
from lipreading.table.shard import Row
from lipreading.text.language import ENGLISH, parse_language_tag
from lipreading.text.transcript import ReferenceText
from lipreading.utils.extras import require_extra

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from lipreading.alignment.sphinx import SphinxDecoder
    from lipreading.alignment.whisper import WhisperTranscriber
    from lipreading.stages.word_timing import TimedWords

WORD_TIMESTAMPS_HINT = (
    "Add a sidecar file of word timestamps to each video: a TextGrid from Montreal Forced Aligner, "
    "or JSON from `whisper --word_timestamps True`."
)
_LANDMARKS_ARTIFACT = "landmarks"
_WHISPER_ARTIFACT_PREFIX = "whisper/"
_WHISPER_ORIGIN = "Whisper"
# The detail of a reject whose words were all omitted, by the most frequent reason.
_REJECT_DETAILS: dict[str, str] = {
    RejectReason.UNKNOWN_WORD: "none of the words is in the pronunciation dictionary",
    RejectReason.TEXT_MISMATCH: "the text does not match the audio",
    RejectReason.NO_FACE: "no mouth is visible while the words are spoken",
    RejectReason.NOT_SPEAKING: "the visible face is not speaking the words",
    RejectReason.OUT_OF_SYNC: "the speech is in sync with no visible face, as in a dub",
    RejectReason.SEVERAL_FACES: "several faces speak, and none is clearly in sync with the audio",
}


@dataclass(frozen=True)
class AlignStage(Stage):
    """Produces one row per word of a video. `artifacts` holds the Whisper files and the landmark model, if used."""

    shard_kind = "words"
    writes_row_times = True
    language: str = ENGLISH
    transcribe: bool = False
    min_confidence: float = DEFAULT_MIN_CONFIDENCE
    check_lips: bool = True
    faces: str = "dlib"

    @cached_property
    def _decoder(self) -> SphinxDecoder:
        from lipreading.alignment.sphinx import SphinxDecoder

        return SphinxDecoder()

    @cached_property
    def _transcriber(self) -> WhisperTranscriber:
        from lipreading.alignment.whisper import WhisperTranscriber

        files = {
            name.removeprefix(_WHISPER_ARTIFACT_PREFIX): path
            for name, path in self.artifacts.items()
            if name.startswith(_WHISPER_ARTIFACT_PREFIX)
        }
        return WhisperTranscriber(files)

    def open_corpus(self, source: Location, label_config: LabelConfig) -> CorpusSource:
        corpus = open_talks(source, self.language)
        if self.language != ENGLISH and (self.transcribe or not has_word_timestamps(corpus)):
            raise InvalidArgumentError(
                f"Only English can be aligned, but --language is {self.language!r}.\n{WORD_TIMESTAMPS_HINT}"
            )
        return corpus

    def get_config_fingerprint(self, clips: list[Clip]) -> str:
        return format_alignment_suffix(self.min_confidence, self.faces if self.check_lips else None)

    def get_retryable_reasons(self) -> frozenset[str]:
        return frozenset([RejectReason.NO_TEXT.value] if self.transcribe else [])

    def load(self) -> None:
        import lipreading.alignment.lip_check
        import lipreading.text.formats.registry  # noqa: F401
        from lipreading.vision.landmarks.registry import load_landmarker

        if self.check_lips:
            load_landmarker(self.faces, self.artifacts[_LANDMARKS_ARTIFACT])
        if self.transcribe:
            self._transcriber  # noqa: B018

    def process_video(
        self, file: IO[bytes], video: Location, clips: list[Clip], side_input: Any
    ) -> Iterator[ClipResult]:
        try:
            yield self._align_video(file, clips[0], side_input or {})
        except Rejected as rejection:
            yield rejection

    def _align_video(self, file: IO[bytes], clip: Clip, sidecars: dict[str, bytes]) -> MultiRowResult:
        origin, text = self._select_reference_text(file, clip, sidecars)
        timed_words = self._time_words(file, origin, text)
        omitted_counts = timed_words.omitted_counts
        rows, av_offset = self._build_word_rows(file, timed_words)
        if not rows:
            [(reason, word_count)] = omitted_counts.most_common(1)
            detail = f"{_REJECT_DETAILS[reason]} ({word_count} of {omitted_counts.total()} words of {origin})"
            raise Rejected(reason, detail)
        receipt_columns = {
            "path": os.fsencode(redact_urls(clip.path)),
            "text_from": origin,
            **{reason: omitted_counts[reason] for reason in OMISSION_REASONS},
            "av_offset": av_offset,
            "audio_track": timed_words.audio_track,
        }
        return MultiRowResult(
            {str(row["position"]): {**row, "model_labelled": text.is_model_labeled} for row in rows}, receipt_columns
        )

    def _select_reference_text(
        self, file: IO[bytes], clip: Clip, sidecars: dict[str, bytes]
    ) -> tuple[str, ReferenceText]:
        """Return the origin and content of the first usable text: a sidecar, a subtitle track or a transcription."""
        try:
            selected = find_reference_text(file, clip, sidecars, self.language)
        except Rejected as rejection:
            # Subtitles in another language may be a translation, so Whisper may replace them.
            if not (self.transcribe and rejection.reason == RejectReason.OTHER_LANGUAGE):
                raise
            selected = None
        if selected:
            return selected
        if not self.transcribe:
            raise Rejected(RejectReason.NO_TEXT, "no subtitles, transcript or word timestamps that contain words")
        return _WHISPER_ORIGIN, self._transcribe_audio(file)

    def _transcribe_audio(self, file: IO[bytes]) -> ReferenceText:
        from lipreading.media.open import open_audio_reader
        from lipreading.stages.word_timing import select_audio_track

        track = select_audio_track(file, self.language)
        with open_audio_reader(file) as reader:
            cues = self._transcriber.transcribe(reader.iter_samples(track))
            if not cues:
                raise Rejected(RejectReason.NO_SPEECH, "Whisper transcribed no words")
        return ReferenceText(cues, [], is_model_labeled=True)

    def _time_words(self, file: IO[bytes], origin: str, text: ReferenceText) -> TimedWords:
        from lipreading.stages.word_timing import align_cues, select_audio_track, shift_sidecar_cues, shift_timed_words

        track = select_audio_track(file, self.language)
        if text.words:
            return shift_timed_words(file, text.words, self.min_confidence, track)
        cues = text.cues
        dropped_word_count = 0
        if origin not in (_WHISPER_ORIGIN, SUBTITLE_TRACK_ORIGIN):
            cues, dropped_word_count = shift_sidecar_cues(file, cues, text.is_model_labeled, track)
        timed_words = align_cues(file, self._decoder, cues, self.min_confidence)
        timed_words.omitted_counts[RejectReason.NO_FACE] += dropped_word_count
        return timed_words

    def _build_word_rows(self, file: IO[bytes], timed_words: TimedWords) -> tuple[list[Row], float | None]:
        """Return the rows of the words that a visible face says, and the audio-video offset if it was measured.

        The other words are added to `timed_words.omitted_counts`.
        """
        from lipreading.alignment.lip_check import LipCheck, SpeakerMatch, check_lips, read_envelope
        from lipreading.stages.word_timing import shift_word
        from lipreading.vision.landmarks.registry import load_landmarker

        words = sorted(timed_words.words, key=lambda word: word.midpoint)
        lip_check = LipCheck([SpeakerMatch(None, 0.0)] * len(words), None)
        if self.check_lips and words:
            landmarker = load_landmarker(self.faces, self.artifacts[_LANDMARKS_ARTIFACT])
            envelope = read_envelope(file, timed_words.audio_track)
            lip_check = check_lips(file, landmarker, envelope, [word.midpoint for word in words])
        rows = []
        for word, match in zip(words, lip_check.matches, strict=True):
            if match.reject_reason:
                timed_words.omitted_counts[match.reject_reason] += 1
                continue
            row = {
                **shift_word(word, -match.av_offset).to_row(),
                "av_offset": match.av_offset,
                "face_box": match.face_box,
                "speech_before": word.position in timed_words.after_unlabeled_speech,
                "speech_after": word.position in timed_words.before_unlabeled_speech,
            }
            rows.append(row)
        return rows, lip_check.av_offset


def run_align_job(
    source: PathLike,
    table_path: PathLike,
    config: AlignConfig,
    on_progress: ProgressCallback | None = None,
    session: SparkSession | None = None,
) -> Aligned:
    """Align the recordings of `source` into the table at `table_path`, which is created if it does not exist."""
    from lipreading.engine.job import run_job
    from lipreading.engine.persisted_options import resolve_options

    require_extra("align", "`lipreading align`")
    source_location = Location.parse(source)
    location = Location.parse(table_path)
    build_requested = partial(_build_requested_table, location, _parse_language(config.language))
    table = open_for_write(AlignmentTable, location, build_requested, _format_difference)
    options = resolve_options(table, source_location, stage_overrides=_get_stage_overrides(config))
    stage_options = options.stage_options
    stage = AlignStage(
        artifacts={},
        language=table.language,
        transcribe=stage_options.get("transcribe", False),
        min_confidence=stage_options.get("min_confidence", DEFAULT_MIN_CONFIDENCE),
        check_lips=stage_options.get("check_lips", True),
        faces=stage_options.get("faces", "dlib"),
    )
    if config.whisper is not None and not stage.transcribe:
        raise InvalidArgumentError(
            f"--whisper {config.whisper} requires --transcribe. Add --transcribe, or omit --whisper."
        )
    stage.open_corpus(source_location, LabelConfig())  # Report an invalid path or language before any download.
    artifacts = _find_artifacts(stage, stage_options.get("whisper", DEFAULT_WHISPER_MODEL), config.landmarks)
    stage = replace(stage, artifacts=artifacts)
    job_result = run_job(stage, source_location, table, config, options, on_progress=on_progress, session=session)
    av_offsets, av_unmeasured = _read_av_offsets(location, stage.check_lips)
    result = Aligned(
        done=job_result.videos.done_count,
        rejected=job_result.videos.rejected_count,
        skipped=job_result.videos.skipped_count,
        new_words=job_result.metrics.written_row_count,
        reasons=job_result.metrics.get_sorted_reject_counts(),
        av_offsets=av_offsets,
        av_unmeasured=av_unmeasured,
        dry_run=config.dry_run,
        **get_maintenance_counts(job_result),
    )
    validate_reject_rate(result, job_result.metrics, config, location)
    return result


def _read_av_offsets(location: Location, check_lips: bool) -> tuple[dict[str, float], list[str]]:
    """Return the measured offsets in the table at `location` by video, and the videos that were too short."""
    table = AlignmentTable.find(location)
    if table is None or not check_lips:
        return {}, []
    receipts = table.read_columns("receipts", ["source", "av_offset", "audio_track"]).sort_by("source").to_pylist()
    receipts = [row for row in receipts if row["audio_track"] is not None]  # Format 1 has no measurements.
    av_offsets = {row["source"]: row["av_offset"] for row in receipts if row["av_offset"] is not None}
    return av_offsets, [row["source"] for row in receipts if row["av_offset"] is None]


def _parse_language(code: str | None) -> str | None:
    if code is None:
        return None
    language = parse_language_tag(code)
    if not language:
        raise InvalidArgumentError(f"--language must be a code such as en or de, got {code!r}.")
    return language


def _build_requested_table(location: Location, language: str | None, stored: AlignmentTable | None) -> AlignmentTable:
    return AlignmentTable.create(location, language or (stored.language if stored else ENGLISH))


def _format_difference(stored: AlignmentTable, requested: AlignmentTable) -> str | None:
    if stored.language == requested.language:
        return None
    return f"with --language {stored.language}, got {requested.language}"


def _get_stage_overrides(config: AlignConfig) -> dict[str, Any]:
    overrides = config.get_overrides("stage")
    if config.whisper is not None:
        model_directory = os.path.abspath(os.path.expanduser(config.whisper))
        # Persist an absolute path, because the next run may have another working directory.
        if os.path.isdir(model_directory):
            overrides["whisper"] = model_directory
    return overrides


def _find_artifacts(stage: AlignStage, whisper_model: str, landmarks: str | None) -> Mapping[str, Path]:
    from lipreading.alignment.whisper import find_whisper_files
    from lipreading.vision.landmarks.download import find_landmark_model

    artifacts: dict[str, Path] = {}
    if stage.transcribe:
        artifacts |= {_WHISPER_ARTIFACT_PREFIX + path.name: path for path in find_whisper_files(whisper_model)}
    if stage.check_lips:
        artifacts[_LANDMARKS_ARTIFACT] = find_landmark_model(stage.faces, landmarks)
    return artifacts
