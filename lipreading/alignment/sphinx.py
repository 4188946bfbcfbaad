"""Decodes an audio chunk against a reference text with PocketSphinx's US English acoustic model.

Plain forced alignment would align any text to any audio. The grammar used here can enter and leave the text at any
word, and has a phone loop as a garbage model. A word is therefore decoded only where it scores better than that loop.
"""

import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pocketsphinx import Decoder, FsgModel, NGramModel, Segment
from pocketsphinx.lm import ArpaBoLM

from lipreading.audio.vad import ACOUSTIC_FRAME_RATE, SAMPLES_PER_ACOUSTIC_FRAME, AudioChunk
from lipreading.text.collation import strip_accents
from lipreading.utils import watchdog

OOV_TOKEN = "+unknown"  # Replaces an out-of-vocabulary word in the text.

# This subset models any speech. All 39 phones take a third more time, and reject incorrect text no better.
_GARBAGE_VOWELS = ("AA", "AH", "IY", "EH", "UW", "ER")
_GARBAGE_PHONES = (*_GARBAGE_VOWELS, "S", "SH", "T", "K", "N", "M", "L", "R", "F", "D", "+NSN+")
_FILLER_DICTIONARY = {
    "<s>": "SIL",
    "</s>": "SIL",
    "<sil>": "SIL",
    OOV_TOKEN: "+SPN+",
    **{f"+{phone}": phone for phone in _GARBAGE_PHONES},
}
_EXTRA_PRONUNCIATIONS = {"z(2)": "Z EH D"}

# The decoder raises the silence and phone probabilities to the power of its language weight, 6.5.
_SILENCE_PROBABILITY = 0.1
_GARBAGE_PHONE_PROBABILITY = 0.03
_OOV_PHONE_PROBABILITY = 0.1
_INSERTED_VOWEL_PROBABILITY = 0.3
_JUMP_PROBABILITY = 1e-19  # For a transition between the text and the garbage model.

_DECODER_OPTIONS = {"lm": None, "loglevel": "FATAL", "fsgusefiller": False, "bestpath": False, "fwdflat": False}
_BEAM_WIDTHS = dict.fromkeys(("beam", "pbeam", "wbeam"), 1e-48)  # The default word beam would prune every jump.
_LOG_BASE = 1.0001
_NATS_PER_SCORE_UNIT = math.log(_LOG_BASE) * 2**10  # The decoder reports log scores shifted right by 10 bits.
_GRAMMAR_SEARCH = "text"
_LANGUAGE_MODEL_SEARCH = "talk"

type _Transition = tuple[int, int, float] | tuple[int, int, float, str]


class WordHypothesis(NamedTuple):
    word: str
    start: float
    end: float
    acoustic_cost: float  # Log-likelihood below that of the best senone, in nats per acoustic frame.


class SphinxDecoder:
    def __init__(self) -> None:
        with tempfile.TemporaryDirectory() as temp_directory:
            filler_path = Path(temp_directory, "fillers.dict")
            filler_path.write_text("".join(f"{word} {phone}\n" for word, phone in _FILLER_DICTIONARY.items()))
            self._decoder = Decoder(fdict=str(filler_path), **_DECODER_OPTIONS, **_BEAM_WIDTHS)
        for word, phones in _EXTRA_PRONUNCIATIONS.items():
            self._decoder.add_word(word, phones, update=False)

    def lookup_token(self, word: str) -> str:
        """Return the spelling of `word` in the pronunciation dictionary, or `OOV_TOKEN` if it is missing."""
        token = strip_accents(word)
        return token if self._decoder.lookup_word(token) else OOV_TOKEN

    def decode_with_grammar(self, chunk: AudioChunk, tokens: list[str]) -> list[WordHypothesis]:
        """Return the spans of `tokens`, as returned by `lookup_token`, that are spoken in `chunk`."""
        self._decoder.add_fsg(_GRAMMAR_SEARCH, self._build_grammar(tokens))
        return self._decode_chunk(chunk, _GRAMMAR_SEARCH)

    def find_inserted_vowels(self, chunk: AudioChunk, tokens: list[str]) -> list[np.ndarray]:
        """Force-align all `tokens` to `chunk`, and return the acoustic frames of each vowel that is between them.

        Every word has a vowel, so this finds short words that `tokens` omits. `decode_with_grammar` stretches their
        neighbors instead, which costs less than two jumps.
        """
        transitions = [(state, state + 1, 1, token) for state, token in enumerate(tokens)]
        grammar = self._decoder.create_fsg(_GRAMMAR_SEARCH, 0, len(tokens), transitions)
        vowel_fillers = [f"+{vowel}" for vowel in _GARBAGE_VOWELS]
        for state in range(len(tokens) + 1):
            grammar.add_silence("<sil>", state, _SILENCE_PROBABILITY)
            for filler in vowel_fillers:
                grammar.add_silence(filler, state, _INSERTED_VOWEL_PROBABILITY)
        self._decoder.add_fsg(_GRAMMAR_SEARCH, grammar)
        segments = self._iter_segments(chunk, _GRAMMAR_SEARCH)
        return [frames for segment, frames in segments if segment.word in vowel_fillers]

    def build_language_model(self, tokens: list[str]) -> None:
        """Build the trigram model for `decode_with_language_model` from all `tokens` of a recording."""
        trigram_model = ArpaBoLM(text=" ".join(token for token in tokens if token != OOV_TOKEN), add_start=True)
        trigram_model.compute()
        with tempfile.NamedTemporaryFile("w") as arpa_file:
            trigram_model.write_file(arpa_file.name)
            language_model = NGramModel(self._decoder.config, self._decoder.logmath, arpa_file.name)
            self._decoder.add_lm(_LANGUAGE_MODEL_SEARCH, language_model)

    def decode_with_language_model(self, chunk: AudioChunk) -> list[WordHypothesis]:
        """Return the words in `chunk`, in any order. This is slower and less accurate than `decode_with_grammar`."""
        return self._decode_chunk(chunk, _LANGUAGE_MODEL_SEARCH)

    def _build_grammar(self, tokens: list[str]) -> FsgModel:
        # State n precedes token n. A chunk may start and end at any token at no cost.
        garbage_state = len(tokens) + 1
        start_state = len(tokens) + 2
        final_state = len(tokens) + 3
        transitions: list[_Transition] = [(start_state, garbage_state, 1), (garbage_state, final_state, 1)]
        for state, token in enumerate(tokens):
            transitions += [
                (state, state + 1, 1, token),
                (start_state, state + 1, 1, token),
                (garbage_state, state + 1, _JUMP_PROBABILITY, token),
                (state + 1, garbage_state, _JUMP_PROBABILITY),
                (state + 1, final_state, 1),
            ]
        grammar = self._decoder.create_fsg(_GRAMMAR_SEARCH, start_state, final_state, transitions)
        for state in range(final_state):
            grammar.add_silence("<sil>", state, _SILENCE_PROBABILITY)
        phone_loops = {state + 1: _OOV_PHONE_PROBABILITY for state, token in enumerate(tokens) if token == OOV_TOKEN}
        phone_loops[garbage_state] = _GARBAGE_PHONE_PROBABILITY
        for state, probability in phone_loops.items():
            for phone in _GARBAGE_PHONES:
                grammar.add_silence(f"+{phone}", state, probability)
        return grammar

    def _iter_segments(self, chunk: AudioChunk, search_name: str) -> Iterator[tuple[Segment, np.ndarray]]:
        """Decode `chunk`, and yield each word or filler with the indices of its acoustic frames in the recording."""
        speech_frames = chunk.detect_speech_frames()
        if not len(speech_frames):
            return
        watchdog.reset_timer()
        speech_samples = chunk.samples.reshape(-1, SAMPLES_PER_ACOUSTIC_FRAME)[speech_frames]
        self._decoder.activate_search(search_name)
        self._decoder.reinit_feat()  # Reset the noise estimate, so that earlier recordings do not affect the result.
        self._decoder.start_utt()
        self._decoder.process_raw(_add_dither(speech_samples).tobytes(), full_utt=True)
        self._decoder.end_utt()
        for segment in self._decoder.seg() or ():
            yield segment, speech_frames[segment.start_frame : segment.end_frame + 1] + chunk.start_frame

    def _decode_chunk(self, chunk: AudioChunk, search_name: str) -> list[WordHypothesis]:
        hypotheses = []
        for segment, frames in self._iter_segments(chunk, search_name):
            if not len(frames) or not (segment.word[0].isalnum() or segment.word == OOV_TOKEN):
                continue
            score = -math.log(max(segment.ascore, 1e-300)) / math.log(_LOG_BASE)
            # A word may extend across a silence that was removed, so keep only its longest contiguous part.
            contiguous_frames = max(np.split(frames, np.flatnonzero(np.diff(frames) > 1) + 1), key=len)
            hypothesis = WordHypothesis(
                word=segment.word.partition("(")[0],
                start=int(contiguous_frames[0]) / ACOUSTIC_FRAME_RATE,
                end=int(contiguous_frames[-1] + 1) / ACOUSTIC_FRAME_RATE,
                acoustic_cost=score * _NATS_PER_SCORE_UNIT / len(frames),
            )
            hypotheses.append(hypothesis)
        return hypotheses


def _add_dither(samples: np.ndarray) -> np.ndarray:
    """Return `samples` with seeded noise, because the acoustic model was not trained on digital silence.

    The decoder's built-in dither is not deterministic.
    """
    noise = np.random.default_rng(0).integers(-2, 3, samples.shape)
    dithered: np.ndarray = np.clip(samples + noise, -(2**15), 2**15 - 1).astype(np.int16)
    return dithered
