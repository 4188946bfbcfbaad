"""GRID: each video has an `.align` file with the same stem, in the same directory or in a separate one."""

import re
from collections import Counter, defaultdict

from lipreading.corpus.clip import Clip, normalize_source_name
from lipreading.corpus.layouts.base import Layout, SidecarPairing
from lipreading.corpus.scan import CorpusFile
from lipreading.errors import InvalidInputError
from lipreading.storage.location import Location

_ALIGNMENT_SUFFIX = ".align"
_TICKS_PER_SECOND = 25000
_SILENCE_LABELS = {"sil", "sp"}
_SPEAKER_PATTERN = re.compile(r"(?:^|/)(s\d+)(?:[._-][^/]*)?/", re.IGNORECASE)
# Thresholds on the overlap coefficient between the sentences of a video directory and an alignment directory.
_MIN_OVERLAP_TO_KEEP_NAME = 0.9  # Directories with the same name are paired before any others are considered.
_MIN_OVERLAP_WITH_SAME_NAME = 0.1  # A smaller overlap occurs by chance.
_MIN_OVERLAP_WITH_OTHER_NAME = 0.5


def _has_alignment_files(files: list[CorpusFile]) -> bool:
    return any(file.suffix == _ALIGNMENT_SUFFIX for file in files)


def _list_clips(root: Location, video: CorpusFile, alignment: CorpusFile | None) -> list[Clip]:
    if alignment is None:
        return []
    source = normalize_source_name(video.path)
    speaker = _parse_speaker(video) or source.rpartition("/")[0] or None
    clips = []
    for line_number, line in enumerate((root / alignment.path).read_bytes().splitlines(), 1):
        try:
            fields = line.decode("utf-8-sig").split()
            if not fields:
                continue
            start_ticks, end_ticks, word = fields
            start = int(start_ticks) / _TICKS_PER_SECOND
            end = int(end_ticks) / _TICKS_PER_SECOND
        except ValueError:
            received = line[:80].decode(errors="replace")
            raise InvalidInputError(
                f"{alignment.path}, line {line_number}: expected 'start end word', got {received!r}."
            ) from None
        if word not in _SILENCE_LABELS:
            clips.append(Clip(source, video.path, word, start=start, end=end, speaker=speaker))
    return clips


def _pair_alignments(files: list[CorpusFile]) -> SidecarPairing:
    videos = []
    alignments_by_stem = defaultdict[str, list[CorpusFile]](list)
    for file in files:
        if file.is_video:
            videos.append(file)
        else:
            alignments_by_stem[file.stem].append(file)
    directories = _match_speaker_directories(videos, alignments_by_stem)
    pairs = [(video, _select_alignment(video, alignments_by_stem.get(video.stem, []), directories)) for video in videos]
    speakers = sorted(directories, key=lambda speaker: int(speaker[1:]))
    mismatched_directories = {speaker: directories[speaker] for speaker in speakers if directories[speaker] != speaker}
    return SidecarPairing(pairs, mismatched_directories)


def _match_speaker_directories(
    videos: list[CorpusFile], alignments_by_stem: dict[str, list[CorpusFile]]
) -> dict[str, str]:
    """Return the name of each speaker's alignment directory, matched greedily by the number of shared sentences.

    In the Zenodo release, the alignments of 19 speakers are in a directory that is named after another speaker.
    """
    sentences = {(speaker, video.stem) for video in videos if (speaker := _parse_speaker(video))}
    directories_by_stem = {
        stem: set(filter(None, map(_parse_speaker, alignments))) for stem, alignments in alignments_by_stem.items()
    }
    video_counts = Counter(speaker for speaker, _ in sentences)
    alignment_counts = Counter(directory for directories in directories_by_stem.values() for directory in directories)
    shared_counts = Counter(
        (speaker, directory) for speaker, stem in sentences for directory in directories_by_stem.get(stem, ())
    )

    def compute_overlap(speaker: str, directory: str) -> float:
        return shared_counts[speaker, directory] / min(video_counts[speaker], alignment_counts[directory])

    matches = {
        speaker: directory
        for speaker, directory in shared_counts
        if speaker == directory and compute_overlap(speaker, directory) >= _MIN_OVERLAP_TO_KEEP_NAME
    }

    def is_candidate(speaker: str, directory: str) -> bool:
        min_overlap = _MIN_OVERLAP_WITH_SAME_NAME if speaker == directory else _MIN_OVERLAP_WITH_OTHER_NAME
        is_unmatched = speaker not in matches and directory not in matches.values()
        return is_unmatched and compute_overlap(speaker, directory) > min_overlap

    for speaker, directory in sorted(shared_counts, key=lambda pair: (-shared_counts[pair], pair[0] != pair[1], pair)):
        if not is_candidate(speaker, directory):
            continue
        tied_pairs = [
            pair
            for pair, shared_count in shared_counts.items()
            if shared_count == shared_counts[speaker, directory]
            and (pair[0] == speaker) != (pair[1] == directory)
            and is_candidate(*pair)
        ]
        if speaker != directory and tied_pairs:
            other_speaker, other_directory = min(tied_pairs)
            raise InvalidInputError(
                f"The videos of {speaker} match the alignments in {directory} as well as the videos of {other_speaker} "
                f"match those in {other_directory}.\nName each alignment directory after its speaker's video directory."
            )
        matches[speaker] = directory
    return matches


def _select_alignment(
    video: CorpusFile, candidates: list[CorpusFile], directories_by_speaker: dict[str, str]
) -> CorpusFile | None:
    """Return the alignment of `video` among the `candidates` that have its stem, or None.

    Several speakers say the same sentence with different timing, so the stem alone is ambiguous.
    """
    speaker = _parse_speaker(video)
    if speaker:
        candidates = [
            file for file in candidates if _parse_speaker(file) in (None, directories_by_speaker.get(speaker))
        ]
    video_directories = set(video.path.split("/")[:-1])

    def compute_path_similarity(file: CorpusFile) -> tuple[int, int]:
        directories = set(file.path.split("/")[:-1])
        return len(video_directories & directories), -len(directories)

    ranked = sorted(candidates, key=compute_path_similarity, reverse=True)
    if len(ranked) > 1 and compute_path_similarity(ranked[0]) == compute_path_similarity(ranked[1]):
        raise InvalidInputError(
            f"{video.path} matches two alignment files, {ranked[0].path} and {ranked[1].path}. Remove one."
        )
    return ranked[0] if ranked else None


def _parse_speaker(file: CorpusFile) -> str | None:
    match = _SPEAKER_PATTERN.search(file.path)
    return match[1].lower() if match else None


GRID = Layout(
    name="GRID",
    matches=_has_alignment_files,
    list_clips=_list_clips,
    sidecar_suffix=_ALIGNMENT_SUFFIX,
    pair_sidecars=_pair_alignments,
)
