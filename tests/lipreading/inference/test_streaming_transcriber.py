"""Tests of streaming transcription, with a fake model that reads one marker pixel."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from lipreading.config import FPS
from lipreading.errors import Rejected, RejectReason
from lipreading.inference.decoding.grammar import Grammar
from lipreading.inference.ood import DESCRIPTOR_SIZE, SpeakerOodDetector, compute_descriptor
from lipreading.inference.streaming.recognizer import StreamingRecognizer, resolve_streaming_options
from lipreading.media.array_source import ArrayFrame
from tests.lipreading.inference.helpers import FakeModel, create_sentence_metadata

WORD_FRAME_INDICES = range(8, 17)  # Within each second.
METADATA = create_sentence_metadata("go", crop="none")


def render_one_second(is_unseen_speaker=False):
    """Return moving stripes, which are vertical for an unseen speaker. A white corner pixel marks the word."""
    y, x = np.mgrid[:60, :100]
    phase = (x if is_unseen_speaker else y) / 2
    frames = np.array([100 + 60 * np.sin(phase + index) for index in range(FPS)], np.uint8)
    frames[WORD_FRAME_INDICES, 0, 0] = 255
    return frames


def create_recognizer(metadata=METADATA, graph=None):
    model = FakeModel(metadata, lambda cubes: np.where(cubes[..., 0, :1] == 255, [0.99, 0.01], [0.01, 0.99]))
    options = resolve_streaming_options(metadata, has_grammar=graph is not None)
    return StreamingRecognizer(model, Path(), options, graph)


@pytest.mark.parametrize("grammar", [None, Grammar.from_text("go")])
def test_recognize_skips_unseen_speaker_and_resumes_with_training_speaker(grammar):
    seen = render_one_second()
    unseen = render_one_second(is_unseen_speaker=True)
    distance = np.linalg.norm(compute_descriptor(seen) - compute_descriptor(unseen))
    detector = SpeakerOodDetector.from_arrays([compute_descriptor(seen)], [distance / 3], np.eye(DESCRIPTOR_SIZE))
    metadata = replace(METADATA, ood_detector=detector)
    recognizer = create_recognizer(metadata, grammar.build_graph(metadata) if grammar else None)
    events = recognizer.recognize(map(ArrayFrame, np.concatenate([seen] * 4 + [unseen] * 6 + [seen] * 4)))
    assert [event.time for event in events] == [0.5, 1.5, 2.5, 3.5, 10.5, 11.5, 12.5, 13.5]


def test_recognize_emits_no_words_for_corrupt_frames():
    frames = list(map(ArrayFrame, np.concatenate([render_one_second()] * 3)))
    for frame in frames[FPS : 2 * FPS]:
        frame.is_corrupt = True
    assert [event.time for event in create_recognizer().recognize(frames)] == [0.5, 2.5]


def test_recognize_emits_pending_words_before_reraising_rejection():
    def iter_frames():
        yield from map(ArrayFrame, np.concatenate([render_one_second()] * 2))
        raise Rejected(RejectReason.UNREADABLE, "a corrupt image")

    times = []
    with pytest.raises(Rejected):
        times.extend(event.time for event in create_recognizer().recognize(iter_frames()))
    assert times == [0.5, 1.5]
