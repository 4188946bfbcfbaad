"""Opens videos for batch inference and pretraining. They may be at any directory depth, and labels are optional."""

import itertools
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from operator import attrgetter

from lipreading.corpus.clip import SPLITS, Clip, LabelConfig, merge_into_whole_video, normalize_source_name
from lipreading.corpus.layouts.base import Layout
from lipreading.corpus.layouts.label_directories import LABEL_DIRECTORIES, DirectoryDepthError
from lipreading.corpus.layouts.registry import detect_layout
from lipreading.corpus.loader import create_manifest_source, get_corpus_root
from lipreading.corpus.manifest import read_manifest
from lipreading.corpus.scan import CorpusFile, has_video_suffix
from lipreading.corpus.source import CorpusSource, DirectorySource, ManifestSource
from lipreading.storage.location import Location


def open_unlabeled_corpus(
    source: Location, label_config: LabelConfig, vocabulary: Iterable[str], whole_videos: bool
) -> CorpusSource:
    """Open `source`, which is a directory, a manifest or a video, as a corpus that includes every video.

    A directory name becomes a label only if it is in the model's `vocabulary`.
    If `whole_videos` is set, each video is one clip.
    """
    root = get_corpus_root(source)
    if source.is_directory():
        layout = detect_layout(root) or LABEL_DIRECTORIES
        list_clips = partial(_list_clips, layout, label_config, frozenset(vocabulary), whole_videos)
        return DirectorySource(root, replace(layout, list_clips=list_clips, is_label_directory=lambda path: False))
    if has_video_suffix(source.name):
        return ManifestSource(root, [_create_unlabeled_clip(source.name)])
    clips = read_manifest(source, label_config, require_labels=False, whole_videos=whole_videos)
    return create_manifest_source(source, clips)


def open_whole_videos(source: Location, label_config: LabelConfig) -> CorpusSource:
    """Open `source` as a corpus with one clip for each video, without its label and its times."""
    corpus = open_unlabeled_corpus(source, label_config, vocabulary=(), whole_videos=False)
    if isinstance(corpus, DirectorySource):
        list_clips = partial(_list_whole_video, corpus.layout, label_config)
        # A video that the layout does not recognize has no predefined split.
        return replace(corpus, layout=replace(corpus.layout, list_clips=list_clips, has_predefined_splits=False))
    get_source = attrgetter("source")
    videos = itertools.groupby(sorted(corpus.clips, key=get_source), key=get_source)
    return replace(corpus, clips=[_merge_without_labels(list(clips), label_config) for _, clips in videos])


def _list_whole_video(
    layout: Layout, label_config: LabelConfig, root: Location, video: CorpusFile, sidecar: CorpusFile | None
) -> list[Clip]:
    return [_merge_without_labels(list(layout.list_clips(root, video, sidecar)), label_config)]


def _merge_without_labels(clips: list[Clip], label_config: LabelConfig) -> Clip:
    """Return the whole video of `clips`. If any of them is held out, so is the video, or pretraining would see it."""
    split = max((clip.split for clip in clips if clip.split), key=SPLITS.index, default=None)
    clip = merge_into_whole_video(clips)._replace(label="", split=split, word_times=())
    label_config.validate_clip(clip)
    return clip


def _list_clips(
    layout: Layout,
    label_config: LabelConfig,
    vocabulary: frozenset[str],
    whole_videos: bool,
    root: Location,
    video: CorpusFile,
    sidecar: CorpusFile | None,
) -> list[Clip]:
    try:
        clips = list(layout.list_clips(root, video, sidecar))
    except DirectoryDepthError:
        clips = []
    if layout.has_unverified_labels:  # The directory name may be a year or a project, for example.
        clips = [
            clip if _is_in_vocabulary(label_config.normalize_label(clip.label), vocabulary) else clip._replace(label="")
            for clip in clips
        ]
    clips = clips or [_create_unlabeled_clip(video.path)]
    return [merge_into_whole_video(clips)] if whole_videos else clips


def _is_in_vocabulary(label: str, vocabulary: frozenset[str]) -> bool:
    return label in vocabulary or vocabulary.issuperset(label.split())


def _create_unlabeled_clip(path: str) -> Clip:
    return Clip(normalize_source_name(path), path, label="")
