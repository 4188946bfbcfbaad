"""Opens long-form recordings for alignment, and matches each video with its sidecar text files."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import replace
from functools import partial

from lipreading.corpus.clip import Clip, LabelConfig, normalize_source_name, parse_split_name
from lipreading.corpus.layouts.base import Layout
from lipreading.corpus.layouts.lrs import parse_lrs_talk_id
from lipreading.corpus.loader import create_manifest_source
from lipreading.corpus.manifest import read_manifest
from lipreading.corpus.scan import CorpusFile, has_video_suffix, sample_files, walk_directory
from lipreading.corpus.source import CorpusSource, DirectorySource, ManifestSource
from lipreading.errors import NotFoundError
from lipreading.storage.location import Location
from lipreading.text.formats.base import TEXT_SUFFIXES, WORD_TIMESTAMP_SUFFIXES
from lipreading.text.language import get_canonical_code
from lipreading.text.sidecar_tags import SidecarTags, parse_sidecar_tags

_MAX_SIDECARS_PER_VIDEO = 6
_TAG_SEPARATOR_PATTERN = re.compile(r"[._ -]")


def open_talks(source: Location, language: str) -> CorpusSource:
    """Open `source` as a corpus with one unlabeled clip per video. Sidecar files in `language` are preferred."""
    if not source.exists():
        raise NotFoundError(
            f"{source} does not exist. SOURCE must be a directory of videos, a CSV manifest or a video."
        )
    match_sidecars = partial(_match_text_files, language)
    if source.is_directory():
        sample_files(source)  # Raises if the directory contains no video.
        layout = Layout(name="talks", matches=lambda files: True, list_clips=_list_clips)
        return DirectorySource(source, layout, match_sidecars)
    if has_video_suffix(source.name):
        clip = Clip(normalize_source_name(source.name), source.name, label="")
        return ManifestSource(source.parent, [clip], match_sidecars)
    clips = read_manifest(source, LabelConfig(), require_labels=False, whole_videos=True)
    manifest = create_manifest_source(source, [clip._replace(label="") for clip in clips])
    return replace(manifest, match_sidecars=match_sidecars)


def has_word_timestamps(talks: CorpusSource) -> bool:
    """Return whether any file in `talks` has the suffix of a word timestamp format. The scan stops at the first one."""
    if isinstance(talks, DirectorySource):
        names: Iterable[str] = (entry.path for entry in walk_directory(talks.root, ""))
    else:
        directories = {(talks.root / clip.path).parent for clip in talks.clips}
        names = (entry.name for directory in directories for entry in directory.list_entries())
    return any(name.lower().endswith(WORD_TIMESTAMP_SUFFIXES) and not name.endswith(".info.json") for name in names)


def get_sidecar_language(video_path: str, sidecar_name: str, language: str) -> str | None:
    """Return the language that is tagged in `sidecar_name` after the stem of `video_path`, or None.

    The requested `language` is recognized even if its code is rare.
    """
    return _get_sidecar_tags(video_path, sidecar_name, language).language


def _get_sidecar_tags(video_path: str, sidecar_name: str, language: str) -> SidecarTags:
    video_name = normalize_source_name(posixpath.basename(video_path))
    sidecar_name = normalize_source_name(posixpath.basename(sidecar_name))
    prefix = video_name if sidecar_name.startswith(video_name) else posixpath.splitext(video_name)[0]
    return parse_sidecar_tags(sidecar_name[len(prefix) :], language) or SidecarTags(None, has_unknown_tag=True)


def _list_clips(root: Location, video: CorpusFile, sidecar: CorpusFile | None) -> list[Clip]:
    if video.is_image_sequence:
        return []
    source = normalize_source_name(video.path)
    split = parse_split_name(source.partition("/")[0]) if "/" in source else None
    return [Clip(source, video.path, label="", split=split, speaker=parse_lrs_talk_id(source))]


def _match_text_files(language: str, files: list[CorpusFile]) -> dict[str, list[CorpusFile]]:
    """Return the text files of each video among the `files` of one directory, in order of preference."""
    video_paths_by_name = defaultdict[str, list[str]](list)
    for file in files:
        if file.is_video:
            for name in (file.path, posixpath.splitext(file.path)[0]):
                video_paths_by_name[normalize_source_name(name)].append(file.path)
    sidecars_by_video = defaultdict[str, list[CorpusFile]](list)
    for file in files:
        if file.suffix in TEXT_SUFFIXES and file.fingerprint is not None:
            video_name = _find_video_name(normalize_source_name(file.path), video_paths_by_name, language)
            for video_path in video_paths_by_name[video_name] if video_name else []:
                sidecars_by_video[video_path].append(file)
    return {
        video_path: sorted(sidecars, key=partial(_rank_sidecar, language, video_path))[:_MAX_SIDECARS_PER_VIDEO]
        for video_path, sidecars in sidecars_by_video.items()
    }


def _rank_sidecar(language: str, video_path: str, sidecar: CorpusFile) -> tuple[bool, bool, int, bool, int, str]:
    """Return the sort key of `sidecar`: `language`, then known tags, then precise formats, then a language tag."""
    tags = _get_sidecar_tags(video_path, sidecar.path, language)
    is_other_language = tags.language not in (None, get_canonical_code(language))
    format_rank = TEXT_SUFFIXES.index(sidecar.suffix)
    return is_other_language, tags.has_unknown_tag, format_rank, tags.language is None, len(sidecar.path), sidecar.path


def _find_video_name(sidecar_name: str, video_names: Container[str], language: str) -> str | None:
    """Return the longest of `video_names` that begins `sidecar_name`, or None unless only tags follow it.

    As a result, `talk.en.vtt` matches `talk.mp4`, but `talk.part2.vtt` and `talk.info.json` do not.
    """
    for separator in reversed(list(_TAG_SEPARATOR_PATTERN.finditer(sidecar_name))):
        video_name = sidecar_name[: separator.start()]
        if video_name in video_names:
            return video_name if parse_sidecar_tags(sidecar_name[separator.start() :], language) else None
    return None
