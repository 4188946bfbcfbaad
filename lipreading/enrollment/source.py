"""Lists the clips of the SOURCE of `enroll`, and extracts their crops in a sandbox process."""

from collections.abc import Generator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lipreading.config import MAX_SENTENCE_SECONDS, CubeSettings
from lipreading.corpus.clip import BACKGROUND_LABEL, Clip, LabelConfig, normalize_source_name
from lipreading.corpus.layouts.label_directories import list_clips
from lipreading.corpus.layouts.registry import get_image_sequence_fps
from lipreading.corpus.manifest import read_manifest
from lipreading.corpus.scan import CorpusFile, has_video_suffix, walk_directory
from lipreading.engine.sandbox import Sandbox
from lipreading.enrollment.config import EnrollConfig
from lipreading.enrollment.transaction import normalize_phrase_text
from lipreading.errors import InvalidInputError, NotFoundError, Rejected, RejectReason
from lipreading.features.extractor import VideoExtractor
from lipreading.features.sentence import TOO_LONG_DETAIL
from lipreading.inference.phrases.activity import create_length_rejection, select_example_frames
from lipreading.inference.phrases.manifest import Origin
from lipreading.media.image_files import stat_source
from lipreading.media.open import open_video_input
from lipreading.storage.location import Location
from lipreading.utils.concurrency import read_ahead
from lipreading.vision.landmarks.download import resolve_landmark_model
from lipreading.vision.landmarks.registry import get_landmarker

_SOURCE_HINT = "SOURCE must have a directory of videos for each phrase, or be a CSV manifest with path and label."


class ListedClip(NamedTuple):
    clip: Clip
    video: Location
    origin: Origin


class SourceListing(NamedTuple):
    name: str  # The value of `Origin.source`.
    clips: list[ListedClip]
    unlabeled_paths: list[str]  # The videos that are in no phrase's directory.


def list_source(source: Location, fps: float | None) -> SourceListing:
    """Return the clips of the directory or manifest `source`. `fps` is the frame rate of its image sequences."""
    if not source.exists():
        raise NotFoundError(f"{source} does not exist. {_SOURCE_HINT}")
    unlabeled_paths = []
    if source.is_directory():
        root = source
        clips = []
        for file in walk_directory(root, ""):
            if isinstance(file, CorpusFile) and file.is_video:
                file_clips = list_clips(root, file, None)
                clips += file_clips
                if not file_clips:
                    unlabeled_paths.append(normalize_source_name(file.path))
    elif has_video_suffix(source.name):
        raise InvalidInputError(f"{source} is one video, which has no phrase text. {_SOURCE_HINT}")
    else:
        root = source.parent
        clips = read_manifest(source, LabelConfig(keep_case=True))

    name = str(Path(source.path).resolve()) if source.is_local else str(source)
    listed = []
    for clip in clips:
        if clip.label == BACKGROUND_LABEL:
            continue
        video = root / clip.path
        fingerprint, is_image_sequence = stat_source(video)
        suffix = f" at {fps} fps" if is_image_sequence and fps else ""
        origin = Origin(name, clip.source, clip.clip_id, normalize_phrase_text(clip.label), f"{fingerprint}{suffix}")
        listed.append(ListedClip(clip, video, origin))
    return SourceListing(name, listed, unlabeled_paths)


def require_clips(listing: SourceListing) -> None:
    if not listing.clips:
        raise InvalidInputError(f"{listing.name} has no videos of phrases. {_SOURCE_HINT}")


def iter_crops(
    clips: Sequence[ListedClip], settings: CubeSettings, config: EnrollConfig
) -> Generator[np.ndarray | Rejected]:
    """Yield the crops to store for each of `clips`, or its rejection. The next clips are decoded meanwhile."""
    if not clips:
        return
    landmark_model_path = resolve_landmark_model(settings, config.landmarks)
    sandbox = Sandbox(
        partial(_extract_crops, settings, landmark_model_path, config.fps),
        timeout_seconds=config.hang_seconds,
        initializer=partial(get_landmarker, settings, landmark_model_path),
    )

    def extract(listed: ListedClip) -> np.ndarray | Rejected:
        try:
            return sandbox.call(listed.video, listed.clip)
        except Rejected as rejection:  # The decoder crashed or timed out.
            return rejection

    yield from read_ahead(extract, clips, thread_count=1, on_close=sandbox.close)


def _extract_crops(
    settings: CubeSettings, landmark_model_path: Path, fps: float | None, video: Location, clip: Clip
) -> np.ndarray | Rejected:
    try:
        with (
            open_video_input(video, get_image_sequence_fps(video.path, fps)) as video_input,
            VideoExtractor(video_input, settings, landmark_model_path) as extractor,
        ):
            cube = extractor.extract_clip(clip)
        if not isinstance(cube, Rejected):
            return cube.pixels[select_example_frames(cube.pixels)]
    except Rejected as rejection:
        return rejection
    if cube.reason == RejectReason.OUT_OF_RANGE and cube.detail == TOO_LONG_DETAIL:
        return create_length_rejection(f"the clip is longer than {MAX_SENTENCE_SECONDS} s")
    return cube
