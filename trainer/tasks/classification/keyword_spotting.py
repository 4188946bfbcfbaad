"""Evaluates keyword spotting on the unsegmented source videos of a split."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from lipreading.config import FPS
from lipreading.corpus.lookup import find_video
from lipreading.errors import LipreadingError
from lipreading.features.extractor import VideoExtractor
from lipreading.inference.model import Model
from lipreading.inference.results import Event
from lipreading.inference.streaming.matching import REFERENCE_COLUMNS, ReferenceWord, get_reference_words, match_events
from lipreading.inference.streaming.recognizer import StreamingRecognizer, resolve_streaming_options
from lipreading.media.frame import Frame
from lipreading.storage.errors import is_io_error
from lipreading.storage.location import Location
from lipreading.vision.landmarks.download import resolve_landmark_model
from trainer.data.clip_dataset import ClipDataset

# The spotter runs once, at `_THRESHOLDS[0]`, and the other thresholds filter its detections. A lower first value would
# reduce its resolution among high scores.
_THRESHOLDS = (0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.97)
_MAX_CONSECUTIVE_MISSING_VIDEOS = 5  # After this many, the corpus is assumed to be inaccessible.
_SECONDS_PER_HOUR = 3600


@dataclass(frozen=True)
class OperatingPoint:
    threshold: float
    recall: float
    false_alarms_per_hour: float

    def to_json(self) -> dict[str, float]:
        return {"threshold": self.threshold, "found": self.recall, "false_alarms_an_hour": self.false_alarms_per_hour}


@dataclass(frozen=True)
class KeywordSpottingResult:
    duration_seconds: float
    reference_count: int
    default_threshold: float  # The default of `listen`. It is one of the points of `curve`.
    curve: list[OperatingPoint]

    def to_json(self) -> dict[str, Any]:
        return {
            "seconds": self.duration_seconds,
            "words": self.reference_count,
            "threshold": self.default_threshold,
            "curve": [point.to_json() for point in self.curve],
        }


class _AnnotatedVideo(NamedTuple):
    location: Location
    scored_words: list[ReferenceWord]  # The evaluated clips.
    ignored_words: list[ReferenceWord]  # All other clips and rejects. Detecting one is neither a hit nor a false alarm.


def evaluate_keyword_spotting(
    model: Model, clips: ClipDataset, sources: list[str], max_seconds: float
) -> KeywordSpottingResult | None:
    """Run `model` on up to `max_seconds` of the videos `sources`, and score its events against `clips`.

    Return None if the videos or the landmark model are inaccessible, or if `model` does not support streaming.
    """
    max_frame_count = round(max_seconds * FPS)
    if not max_frame_count:
        return None
    try:
        return _compute_curve(model, clips, sources, max_frame_count)
    except Exception as error:
        # A dataset is often copied to a machine that has no access to its corpus.
        if isinstance(error, LipreadingError) or is_io_error(error):
            return None
        raise


def _compute_curve(
    model: Model, clips: ClipDataset, sources: list[str], max_frame_count: int
) -> KeywordSpottingResult | None:
    metadata = model.metadata
    default_threshold = resolve_streaming_options(metadata).threshold
    landmark_model_path = resolve_landmark_model(metadata.cube, None, allow_download=False)
    # A word that the dataset lacks has no annotations, so its detections could not be scored.
    keywords = sorted(set(metadata.words) & set(clips.dataset.read_index(["label"])["label"].unique().to_pylist()))
    total_frame_count = 0
    reference_count = 0
    hit_scores: list[float] = []
    false_alarm_scores: list[float] = []
    for video in _iter_annotated_videos(clips, sources):
        frame_count, events = _detect_keywords(
            model, landmark_model_path, keywords, video.location, max_frame_count - total_frame_count
        )
        end_time = (frame_count + 1) / FPS
        references = [word for word in video.scored_words if word.word in metadata.words and word.end <= end_time]
        matches = match_events(events, [*video.scored_words, *video.ignored_words])
        hit_scores += [event.probability for event, word in matches.items() if word in references]
        false_alarm_scores += [event.probability for event in events if event not in matches]
        reference_count += len(references)
        total_frame_count += frame_count
        if total_frame_count == max_frame_count:
            break
    if not reference_count:
        return None
    duration_seconds = total_frame_count / FPS
    curve = []
    for threshold in sorted({*_THRESHOLDS, default_threshold}):
        recall = sum(score >= threshold for score in hit_scores) / reference_count
        false_alarm_count = sum(score >= threshold for score in false_alarm_scores)
        curve.append(OperatingPoint(threshold, recall, false_alarm_count * _SECONDS_PER_HOUR / duration_seconds))
    return KeywordSpottingResult(duration_seconds, reference_count, default_threshold, curve)


def _detect_keywords(
    model: Model, landmark_model_path: Path, keywords: list[str], video: Location, max_frame_count: int
) -> tuple[int, list[Event]]:
    """Return the number of processed frames, at most `max_frame_count`, and the events in those frames of `video`."""
    options = resolve_streaming_options(model.metadata, keywords, _THRESHOLDS[0])
    recognizer = StreamingRecognizer(model, landmark_model_path, options)
    events: list[Event] = []

    def consume_frames(frames: Iterator[Frame]) -> None:
        events.extend(recognizer.recognize(itertools.islice(frames, max_frame_count)))

    with video.open() as file, VideoExtractor(file, model.metadata.cube, landmark_model_path) as extractor:
        extractor.stream_frames(consume_frames)
    return recognizer.frame_count, events


def _iter_annotated_videos(clips: ClipDataset, sources: list[str]) -> Iterator[_AnnotatedVideo]:
    """Yield the accessible videos among `sources` with their reference words, in a fixed random order."""
    dataset = clips.dataset
    column_names = ["clip_id", *REFERENCE_COLUMNS]
    scored_rows = clips.read_columns(column_names)
    is_scored = pc.field("clip_id").isin(scored_rows["clip_id"].combine_chunks())
    other_rows = dataset.read_index(column_names).filter(~is_scored)
    rejected_rows = (
        dataset.read_columns("rejects", ["source", "label", "start", "end"])
        .filter(pc.field("start").is_valid())
        .rename_columns(["source", "label", "word_start", "word_end"])
    )
    missing_count = 0
    for index in np.random.default_rng(0).permutation(len(sources)):
        source = sources[index]
        location = find_video(dataset.source_roots, source)
        if location is None:
            missing_count += 1
            if missing_count >= _MAX_CONSECUTIVE_MISSING_VIDEOS:
                return
            continue
        missing_count = 0
        ignored_words = [*get_reference_words(source, other_rows), *get_reference_words(source, rejected_rows)]
        yield _AnnotatedVideo(location, get_reference_words(source, scored_rows), ignored_words)
