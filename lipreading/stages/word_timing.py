"""Converts the reference text of a recording into words that are timed on its audio, from the first video frame."""

from collections import Counter
from typing import IO, TYPE_CHECKING, NamedTuple

from lipreading.alignment.unlabeled_speech import find_unlabeled_speech
from lipreading.errors import Rejected, RejectReason
from lipreading.media.open import open_audio_reader
from lipreading.text.language import ENGLISH, parse_language_tag
from lipreading.text.normalization import normalize_text
from lipreading.text.transcript import AlignedWord, Cue

if TYPE_CHECKING:
    from lipreading.alignment.aligner import ForcedAligner
    from lipreading.alignment.sphinx import SphinxDecoder


class TimedWords(NamedTuple):
    words: list[AlignedWord]
    omitted_counts: Counter[str]  # By reason.
    audio_track: int
    after_unlabeled_speech: frozenset[int] = frozenset()  # The positions of words after speech that the text omits.
    before_unlabeled_speech: frozenset[int] = frozenset()


def select_audio_track(file: IO[bytes], language: str) -> int:
    """Return the default track of `file`, unless it is tagged with another language and a track has `language`."""
    languages = _read_track_languages(file)
    return languages.index(language) if language in languages and languages[0] else 0


def shift_timed_words(file: IO[bytes], words: list[AlignedWord], min_confidence: float, track: int) -> TimedWords:
    """Return the `words` with `min_confidence`, whose supplied times count the decoded samples of `track`."""
    confident_words = [word for word in words if word.confidence >= min_confidence]
    with open_audio_reader(file) as reader:
        offsets = reader.read_sample_offsets([word.midpoint for word in confident_words], track)
    shifted_words = [
        shift_word(word, round(offset, 3))
        for word, offset in zip(confident_words, offsets, strict=True)
        if offset is not None and word.midpoint + offset >= 0
    ]
    omitted_counts = Counter[str]()
    omitted_counts[RejectReason.NO_FACE] = len(confident_words) - len(shifted_words)
    omitted_counts[RejectReason.TEXT_MISMATCH] = len(words) - len(confident_words)
    return TimedWords(shifted_words, omitted_counts, track)


def shift_word(word: AlignedWord, seconds: float) -> AlignedWord:
    return word._replace(start=round(max(word.start + seconds, 0), 6), end=round(word.end + seconds, 6))


def shift_sidecar_cues(file: IO[bytes], cues: list[Cue], counts_samples: bool, track: int) -> tuple[list[Cue], int]:
    """Return `cues` timed from the first video frame, and the number of words in those that have no video.

    Their times are on a player's clock, or with `counts_samples` they count the decoded samples of `track`.
    """
    spans = [(cue.start, cue.end) for cue in cues if cue.start is not None and cue.end is not None]
    if len(spans) < len(cues):
        return cues, 0
    with open_audio_reader(file) as reader:
        offsets: list[float | None] = [-reader.video_delay_seconds for _ in cues]
        if counts_samples:
            offsets = reader.read_sample_offsets([(start + end) / 2 for start, end in spans], track)
    shifted_cues = []
    dropped_word_count = 0
    for cue, (start, end), offset in zip(cues, spans, offsets, strict=True):
        if offset is None or end + offset < 0:
            dropped_word_count += len(normalize_text(cue.text))
        else:
            shifted_cues.append(Cue(cue.text, max(start + offset, 0), end + offset))
    return shifted_cues, dropped_word_count


def align_cues(file: IO[bytes], decoder: SphinxDecoder, cues: list[Cue], min_confidence: float) -> TimedWords:
    """Align `cues` to the first audio track of `file` that matches half of their words, or else to the best one."""
    from lipreading.alignment.aligner import ForcedAligner

    languages = _read_track_languages(file) or [None]
    results = []
    rejections = []
    for track in sorted(range(len(languages)), key=lambda index: (languages[index] != ENGLISH, bool(languages[index]))):
        try:
            result = _align_track(file, ForcedAligner(decoder, cues), min_confidence, track)
        except Rejected as rejection:
            rejections.append(rejection)
            continue
        if len(result.words) >= result.omitted_counts[RejectReason.TEXT_MISMATCH]:
            return result
        results.append(result)
    if not results:
        raise rejections[0]
    return max(results, key=lambda result: len(result.words))


def _align_track(file: IO[bytes], aligner: ForcedAligner, min_confidence: float, track: int) -> TimedWords:
    with open_audio_reader(file) as reader:
        words = [word for word in aligner.align(reader.iter_samples(track)) if word.confidence >= min_confidence]
    omitted_counts = Counter[str]()
    omitted_counts[RejectReason.TEXT_MISMATCH] = len(aligner.words) - aligner.unknown_word_count - len(words)
    omitted_counts[RejectReason.UNKNOWN_WORD] = aligner.unknown_word_count
    following, preceding = find_unlabeled_speech(words, aligner.is_loud, aligner.find_stretched_positions(words))
    return TimedWords(words, omitted_counts, track, following, preceding)


def _read_track_languages(file: IO[bytes]) -> list[str | None]:
    with open_audio_reader(file) as reader:
        return [parse_language_tag(tag) for tag in reader.list_audio_languages()]
