"""Lists the videos of a corpus on the workers."""

import itertools
import time
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from typing import NamedTuple

from lipreading.corpus.clip import Clip, LabelConfig, normalize_source_name
from lipreading.corpus.scan import (
    CorpusFile,
    EmptyDirectory,
    contains_video,
    hash_sidecar_files,
    list_directory,
    walk_directory,
)
from lipreading.corpus.source import CorpusSource, DirectorySource, ManifestSource, SidecarMatcher
from lipreading.engine.backends.base import ExecutionBackend, PartitionedCollection
from lipreading.engine.planning.records import ListedVideo
from lipreading.engine.storage_probe import SharedStorageProbe
from lipreading.errors import InvalidInputError
from lipreading.media.image_files import stat_source
from lipreading.storage.base import get_fingerprint_size
from lipreading.storage.location import Location
from lipreading.utils.concurrency import read_ahead

ROWS_PER_PARTITION = 40_000
_DIRECTORIES_PER_PARTITION = 32
# The number of shuffle blocks is the square of the partition count, so using every core of a large cluster is slower.
_MAX_PARALLELISM = 128
_MAX_DIRECTORIES_TO_EXPAND = 3  # A root with only train, val and test has too few directories to parallelize.
_MAX_PREFETCH_SECONDS = 2
_PROBE_SAMPLE_SIZE = 50

type ListingEntry = ListedVideo | EmptyDirectory
type _ScanEntry = CorpusFile | EmptyDirectory


class CorpusListing(NamedTuple):
    entries: PartitionedCollection[ListingEntry]
    mismatched_directories: dict[str, str]  # See `SidecarPairing`.


def list_corpus(backend: ExecutionBackend, corpus: CorpusSource, label_config: LabelConfig) -> CorpusListing:
    """Return every video of `corpus` with its fingerprint and clips, and the label directories that have none."""
    if isinstance(corpus, ManifestSource):
        listing = _list_manifest_source(backend, corpus)
    else:
        listing = _list_directory_source(backend, corpus, label_config)
    if corpus.match_sidecars is None:
        return listing
    entries = listing.entries.map_partitions(partial(_attach_sidecars, corpus.root, corpus.match_sidecars))
    return listing._replace(entries=entries)


def create_corpus_probe(corpus: CorpusSource) -> SharedStorageProbe:
    """Return a probe for `corpus`, which distinguishes a missing video from a worker that lacks the whole corpus."""
    if isinstance(corpus, DirectorySource):
        return SharedStorageProbe(corpus.root, "SOURCE")
    for clip in corpus.clips[:: max(1, len(corpus.clips) // _PROBE_SAMPLE_SIZE)]:
        video = corpus.root / clip.path
        fingerprint, _ = stat_source(video)
        if fingerprint is not None:
            # A local directory still exists if this one video is deleted.
            return SharedStorageProbe(video.parent if video.is_local else video, "SOURCE")
    return SharedStorageProbe()


def _list_manifest_source(backend: ExecutionBackend, manifest: ManifestSource) -> CorpusListing:
    root = manifest.root
    probe = create_corpus_probe(manifest)
    sorted_clips = sorted(manifest.clips, key=lambda clip: clip.source)
    videos = [
        (list(clips), manifest.video_sizes.get(source))
        for source, clips in itertools.groupby(sorted_clips, key=lambda clip: clip.source)
    ]

    def stat_video(video: tuple[list[Clip], int | None]) -> ListedVideo:
        clips, expected_size = video
        fingerprint, is_image_sequence = stat_source(root / clips[0].path)
        if expected_size is not None and get_fingerprint_size(fingerprint) not in (None, expected_size):
            raise InvalidInputError(
                f"{clips[0].source} has changed since it was aligned: it has {get_fingerprint_size(fingerprint):,} "
                f"bytes, expected {expected_size:,}. Run `lipreading align` again."
            )
        return ListedVideo(clips[0].source, fingerprint, _mark_image_sequence(clips) if is_image_sequence else clips)

    def stat_videos(partition: Iterable[tuple[list[Clip], int | None]]) -> Iterator[ListingEntry]:
        yield from map(stat_video, partition) if root.is_local else read_ahead(stat_video, partition)
        probe.verify()

    partition_count = _get_partition_count(backend, len(videos), len(sorted_clips) // ROWS_PER_PARTITION)
    return CorpusListing(backend.parallelize(videos, partition_count).map_partitions(stat_videos), {})


def _list_directory_source(
    backend: ExecutionBackend, corpus: DirectorySource, label_config: LabelConfig
) -> CorpusListing:
    root = corpus.root
    layout = corpus.layout
    probe = create_corpus_probe(corpus)

    def is_relevant(entry: _ScanEntry) -> bool:
        if isinstance(entry, EmptyDirectory):
            return layout.is_label_directory(entry.path)
        return entry.is_video or (layout.pair_sidecars is not None and entry.suffix == layout.sidecar_suffix)

    def scan_item(item: str | CorpusFile) -> Iterator[_ScanEntry]:
        return filter(is_relevant, [item] if isinstance(item, CorpusFile) else walk_directory(root, item))

    def scan_partition(items: Iterable[str | CorpusFile]) -> Iterator[_ScanEntry]:
        scans = map(scan_item, items) if root.is_local else read_ahead(lambda item: _prefetch(scan_item(item)), items)
        for entries in scans:
            yield from entries
        probe.verify()

    def build_listing_entry(entry: _ScanEntry, sidecar: CorpusFile | None = None) -> ListingEntry:
        source = normalize_source_name(entry.path)
        if isinstance(entry, EmptyDirectory):
            return EmptyDirectory(source)
        clips = [label_config.normalize_clip(clip) for clip in layout.list_clips(root, entry, sidecar)]
        return ListedVideo(source, entry.fingerprint, _mark_image_sequence(clips) if entry.is_image_sequence else clips)

    directories, files = _list_top_level(root)
    items: list[str | CorpusFile] = [*directories, *files]
    partition_count = _get_partition_count(backend, len(items), len(directories) // _DIRECTORIES_PER_PARTITION)
    scanned = backend.parallelize(items, partition_count).map_partitions(scan_partition)
    if layout.pair_sidecars is None:
        return CorpusListing(scanned.map_partitions(partial(map, build_listing_entry)), {})
    # The driver receives only the file names. The workers read the sidecar files.
    pairing = layout.pair_sidecars([entry for entry in scanned.collect() if isinstance(entry, CorpusFile)])
    pairs = backend.parallelize(pairing.pairs, _get_partition_count(backend, len(pairing.pairs), partition_count))
    entries = pairs.map_partitions(lambda partition: itertools.starmap(build_listing_entry, partition))
    return CorpusListing(entries, pairing.mismatched_directories)


def _list_top_level(root: Location) -> tuple[list[str], list[CorpusFile]]:
    """Return the directories and files of `root` to distribute. If it has few directories, descend one level."""
    directories, files = list_directory(root, "")
    if len(directories) > _MAX_DIRECTORIES_TO_EXPAND:
        return directories, files
    expanded_directories = []
    for directory in directories:
        if contains_video(root, directory):
            subdirectories, inner_files = list_directory(root, directory)
            expanded_directories += subdirectories
            files += inner_files
        else:
            expanded_directories.append(directory)
    return expanded_directories, files


def _prefetch(entries: Iterator[_ScanEntry]) -> Iterator[_ScanEntry]:
    """Return `entries` with a prefix buffered. The time is limited, because a consumer that stops must wait for it."""
    buffered = []
    deadline = time.monotonic() + _MAX_PREFETCH_SECONDS
    for entry in entries:
        buffered.append(entry)
        if time.monotonic() > deadline:
            break
    return itertools.chain(buffered, entries)


def _mark_image_sequence(clips: list[Clip]) -> list[Clip]:
    return [clip._replace(is_image_sequence=True) for clip in clips]


def _attach_sidecars(
    root: Location, match_sidecars: SidecarMatcher, entries: Iterable[ListingEntry]
) -> Iterator[ListingEntry]:
    """Yield `entries`, with the sidecar files of each video added to its names and its fingerprint."""

    @lru_cache(maxsize=16)  # The videos of one directory are consecutive.
    def find_sidecars(directory: Location) -> dict[str, list[CorpusFile]]:
        is_listable = not directory.root.startswith(("http://", "https://"))
        children = directory.list_entries() if is_listable else []
        return match_sidecars(
            [CorpusFile(child.name, child.fingerprint) for child in children if not child.is_directory]
        )

    for entry in entries:
        if isinstance(entry, ListedVideo) and entry.clips and entry.fingerprint is not None:
            video = root / entry.clips[0].path
            sidecars = find_sidecars(video.parent).get(video.name)
            if sidecars:
                entry = entry._replace(
                    fingerprint=format_combined_fingerprint(entry.fingerprint, sidecars),
                    sidecar_names=tuple(sidecar.path for sidecar in sidecars),
                )
        yield entry


def format_combined_fingerprint(video_fingerprint: str, sidecars: list[CorpusFile]) -> str:
    """Return the stored `file_stamp` of a video with `sidecars`, or "" if any of the files has no fingerprint."""
    if not video_fingerprint or not all(sidecar.fingerprint for sidecar in sidecars):
        return ""
    return f"{video_fingerprint} with {hash_sidecar_files(sidecars)}"


def _get_partition_count(backend: ExecutionBackend, item_count: int, min_partition_count: int) -> int:
    return max(min(backend.slot_count, item_count, _MAX_PARALLELISM), min_partition_count, 2)
