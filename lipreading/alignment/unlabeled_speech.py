"""Finds speech next to aligned words that their text omits. Subtitles often drop a word to be shorter.

The decoder treats an omitted word as a pause, stretches a neighbor over it, or aligns a neighbor to it.
"""

import itertools
from collections.abc import Iterable

import numpy as np

from lipreading.audio.vad import ACOUSTIC_FRAME_RATE
from lipreading.text.transcript import AlignedWord

_SEARCH_SECONDS = 0.5  # On each side of a word. A longer pause ends a sentence anyway.
_MIN_LOUD_FRAMES = 6
_MIN_WORD_FRAMES = 12


def find_unlabeled_speech(
    words: list[AlignedWord], is_loud: np.ndarray, stretched_positions: Iterable[int]
) -> tuple[frozenset[int], frozenset[int]]:
    """Return the positions of the chronological `words` that follow unlabeled speech, and of those that precede it.

    A word that may itself cover such speech, as those at `stretched_positions` do, is in both sets. `is_loud` has a
    flag for each acoustic frame of the recording.
    """

    def count_loud_frames(start: float, end: float) -> int:
        return int(is_loud[round(start * ACOUSTIC_FRAME_RATE) : round(end * ACOUSTIC_FRAME_RATE)].sum())

    following = set[int]()
    preceding = set[int]()
    ambiguous = set(stretched_positions)
    for previous, word in itertools.pairwise([None, *words, None]):
        gap_start = previous.end if previous else 0.0
        gap_end = word.start if word else len(is_loud) / ACOUSTIC_FRAME_RATE
        # Otherwise, the speech in the gap is that of the words that did not align.
        has_no_text = word is None or word.position == (previous.position + 1 if previous else 0)
        sides = (
            (word, following, count_loud_frames(max(gap_start, gap_end - _SEARCH_SECONDS), gap_end)),
            (previous, preceding, count_loud_frames(gap_start, min(gap_end, gap_start + _SEARCH_SECONDS))),
        )
        for neighbor, positions, frame_count in sides:
            if neighbor and frame_count >= _MIN_LOUD_FRAMES:
                positions.add(neighbor.position)
        if has_no_text and any(neighbor and frame_count >= _MIN_WORD_FRAMES for neighbor, _, frame_count in sides):
            # This speech may be either neighbor, which is then aligned to an omitted word, even across a pause.
            ambiguous.update(neighbor.position for neighbor in (previous, word) if neighbor)
    return frozenset(following | ambiguous), frozenset(preceding | ambiguous)
