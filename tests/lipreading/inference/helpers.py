"""Fake models, synthetic scores and a stream sender for the inference tests."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import av
import numpy as np

from lipreading.config import VARIABLE_LENGTH, CubeSettings
from lipreading.inference.decoding.grammar import Grammar
from lipreading.inference.decoding.words import decode_words
from lipreading.inference.inputs import CUBE
from lipreading.inference.metadata import ModelMetadata
from lipreading.inference.model import PROBABILITIES


@dataclass
class FakeModel:
    metadata: ModelMetadata
    compute_probabilities: Callable  # Takes the batch of cubes.
    last_inputs: dict | None = None

    def predict(self, inputs):
        self.last_inputs = inputs
        return {PROBABILITIES: np.asarray(self.compute_probabilities(inputs[CUBE]))}


def create_sentence_metadata(*tokens, crop="stable", is_character_level=False):
    return ModelMetadata(
        words=tokens,
        vocabulary=(*tokens, "_background"),
        cube=CubeSettings(crop, VARIABLE_LENGTH),
        window_frame_count=24,
        is_character_level=is_character_level,
    )


COMMAND_METADATA = create_sentence_metadata("far", "go", "gå", "left", "on", "right", "stop")


def build_scores(metadata, frame_tokens):
    """Return log-probabilities that favor each of `frame_tokens` in its frame, or the blank for None."""
    token_ids = [-1 if token is None else metadata.vocabulary.index(token) for token in frame_tokens]
    return np.log(0.01 + np.eye(len(metadata.vocabulary))[token_ids])


def decode_text(metadata, frame_tokens, grammar_text=None):
    graph = Grammar.from_text(grammar_text).build_graph(metadata) if grammar_text else None
    words = decode_words(metadata, build_scores(metadata, frame_tokens), graph=graph)
    return " ".join(word.word for word in words)


def send_frames(frames, target, delay_seconds=0.0):
    """Write `frames` to `target` as MPEG-TS, flushing each one and then sleeping for `delay_seconds`."""
    with (
        suppress(BrokenPipeError, av.error.PyAVCallbackError),
        av.open(target, "w", format="mpegts", options={"flush_packets": "1"}) as output,
    ):
        stream = output.add_stream("libx264", 25, {"tune": "zerolatency", "crf": "16"}, width=256, height=256)
        for frame in frames:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
            time.sleep(delay_seconds)
