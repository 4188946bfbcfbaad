"""Groups the word clips of each video into the sentences that `extract --sentences` stores."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from operator import attrgetter

from lipreading.config import SENTENCE_MARGIN_SECONDS
from lipreading.corpus.clip import BACKGROUND_LABEL, Clip, is_same_face
from lipreading.corpus.layouts.base import Layout
from lipreading.corpus.scan import CorpusFile
from lipreading.corpus.source import CorpusSource, DirectorySource
from lipreading.storage.location import Location
from lipreading.text.labels import split_words

MIN_PAUSE_SECONDS = 0.5  # A gap of this length between two words ends a segment.
MAX_SEGMENT_SECONDS = 6.0
# If a larger fraction of a manifest's timed labels have several words, every row is treated as a complete sentence.
_MAX_PHRASE_FRACTION = 0.2

type _Segment = list[Clip]  # Consecutive timed clips that form one sentence.


def segment_corpus(corpus: CorpusSource) -> CorpusSource:
    """Return a copy of `corpus` whose clips are sentences instead of words."""
    if isinstance(corpus, DirectorySource):
        layout = replace(corpus.layout, list_clips=partial(_list_sentence_clips, corpus.layout))
        return replace(corpus, layout=layout)
    timed_labels = [clip.label for clip in corpus.clips if clip.start is not None]
    phrase_count = sum(" " in label for label in timed_labels)
    join_words = phrase_count <= _MAX_PHRASE_FRACTION * len(timed_labels)
    get_source = attrgetter("source")
    sentences = []
    for _, video_clips in itertools.groupby(sorted(corpus.clips, key=get_source), key=get_source):
        sentences += segment_clips(list(video_clips), join_words)
    return replace(corpus, clips=sentences)


def segment_clips(clips: list[Clip], join_words: bool = True) -> list[Clip]:
    """Return the sentences in the `clips` of one video. If `join_words` is set, join adjacent timed one-word clips."""
    timed_clips = sorted((clip for clip in clips if clip.start is not None), key=_get_span)
    sentences = [_strip_label_punctuation(clip) for clip in clips if clip.start is None and not _is_non_speech(clip)]
    if not join_words:
        return sentences + [_strip_label_punctuation(clip) for clip in timed_clips if not _is_non_speech(clip)]

    segments = list(_split_into_segments(timed_clips))
    for index, segment in enumerate(segments):
        # A word with unlabeled speech on both sides may cover some of it.
        if all(_is_non_speech(clip) or (clip.follows_gap and clip.precedes_gap) for clip in segment):
            continue
        start = _get_span(segment[0])[0]
        end = max(_get_span(clip)[1] for clip in segment)
        previous_clip = segments[index - 1][-1] if index > 0 else None
        next_clip = segments[index + 1][0] if index + 1 < len(segments) else None
        margins = _compute_margins(segment[0], end, previous_clip, next_clip)
        if segment[-1].precedes_gap:
            margins = (margins[0], 0)
        sentences.append(_join_clips(segment)._replace(start=start, end=end, margins=margins))
    return sentences


def _compute_margins(
    first_clip: Clip, end: float, previous_clip: Clip | None, next_clip: Clip | None
) -> tuple[float, float]:
    """Return the padding in seconds around the segment from `first_clip` to `end`, excluding any adjacent speech.

    The repr of the result is hashed into `content_hash`, in which the integer 0 differs from 0.0.
    """
    max_margin = SENTENCE_MARGIN_SECONDS if _is_single_word(first_clip) else 0  # A listed sentence is not padded.
    leading_margin = trailing_margin = max_margin
    if first_clip.follows_gap:
        leading_margin = 0
    elif previous_clip:
        leading_margin = min(_compute_gap(previous_clip, first_clip), max_margin)
    if next_clip:
        trailing_margin = 0 if next_clip.follows_gap else min(_get_span(next_clip)[0] - end, max_margin)
    return max(leading_margin, 0), max(trailing_margin, 0)


def _split_into_segments(timed_clips: list[Clip]) -> Iterator[_Segment]:
    segment: _Segment = []
    for clip in timed_clips:
        if segment and not _can_join(segment[-1], clip):
            yield from _split_long_segment(segment)
            segment = []
        segment.append(clip)
    if segment:
        yield from _split_long_segment(segment)


def _can_join(previous_clip: Clip, clip: Clip) -> bool:
    return (
        _is_single_word(previous_clip)
        and _is_single_word(clip)
        and not clip.follows_gap
        and not previous_clip.precedes_gap
        and previous_clip.av_offset == clip.av_offset
        and is_same_face(previous_clip.face_box, clip.face_box)
        and previous_clip.split == clip.split
        and previous_clip.speaker == clip.speaker
        and _compute_gap(previous_clip, clip) < MIN_PAUSE_SECONDS
    )


def _split_long_segment(segment: _Segment) -> Iterator[_Segment]:
    """Split `segment` into parts of at most `MAX_SEGMENT_SECONDS`, at the longest gap in the second half of each."""
    segment_end = _get_span(segment[-1])[1]
    first_index = 0
    while first_index < len(segment) - 1:
        start = _get_span(segment[first_index])[0]
        if segment_end - start <= MAX_SEGMENT_SECONDS:
            break
        overflow_index = next(
            index
            for index in range(first_index + 1, len(segment))
            if _get_span(segment[index])[1] - start > MAX_SEGMENT_SECONDS
        )
        candidates = range((first_index + overflow_index + 2) // 2, overflow_index + 1)
        split_index = max(reversed(candidates), key=lambda index: _compute_gap(segment[index - 1], segment[index]))
        yield segment[first_index:split_index]
        first_index = split_index
    yield segment[first_index:]


def _join_clips(segment: _Segment) -> Clip:
    timed_words = [(word, _get_span(clip)) for clip in segment for word in split_words(clip.label)]
    word_times = tuple(span for _, span in timed_words)
    # Frame-level targets cannot be derived if words share a span or have zero duration.
    has_word_times = len(set(word_times)) == len(word_times) and all(start < end for start, end in word_times)
    label = " ".join(word for word, _ in timed_words)
    face_box = segment[len(segment) // 2].face_box
    return segment[0]._replace(label=label, word_times=word_times if has_word_times else (), face_box=face_box)


def _list_sentence_clips(layout: Layout, root: Location, video: CorpusFile, sidecar: CorpusFile | None) -> list[Clip]:
    """Return the sentences of `video`. A layout with word times, such as GRID, lists every word of one sentence."""
    clips = list(layout.list_clips(root, video, sidecar))
    if not clips or clips[0].start is None:
        return segment_clips(clips)
    return [_join_clips(sorted(clips, key=_get_span))._replace(start=None, end=None)]


def _strip_label_punctuation(clip: Clip) -> Clip:
    return clip._replace(label=" ".join(split_words(clip.label)))


def _is_single_word(clip: Clip) -> bool:
    return clip.label not in ("", BACKGROUND_LABEL) and " " not in clip.label


def _is_non_speech(clip: Clip) -> bool:
    """Return whether the label of `clip` is the background label, or consists only of punctuation."""
    return clip.label == BACKGROUND_LABEL or bool(clip.label and not split_words(clip.label))


def _compute_gap(previous_clip: Clip, clip: Clip) -> float:
    return _get_span(clip)[0] - _get_span(previous_clip)[1]


def _get_span(clip: Clip) -> tuple[float, float]:
    assert clip.start is not None and clip.end is not None
    return clip.start, clip.end
