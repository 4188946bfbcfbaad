"""Tests of inference with models that read audio, when both inputs are present and when one is missing."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from lipreading.api import Listener, Rejected, cube_from_frames, read_cube
from lipreading.config import FPS, SAMPLE_RATE, CubeSettings, Modality
from lipreading.features.extractor import VideoExtractor
from lipreading.inference.inputs import AUDIO, CUBE, fill_missing_audio
from lipreading.inference.metadata import ModelMetadata
from lipreading.inference.model import PROBABILITIES
from lipreading.inference.streaming.recognizer import StreamingRecognizer, resolve_streaming_options
from lipreading.inference.tasks import create_predictor
from lipreading.synthetic.corpus import render_word_frames, write_video
from lipreading.vision.landmarks.download import resolve_landmark_model

WORDS = ("lips", "audio", "both")
WORD_TIME = 1.0
FRAME_COUNT = 50
FACES = np.array(list(render_word_frames("open", 1, WORD_TIME, FRAME_COUNT)))
TIMES = np.arange(FRAME_COUNT * SAMPLE_RATE // FPS) / SAMPLE_RATE
SAMPLES = (0.3 * np.sin(2000 * TIMES) * (abs(TIMES - WORD_TIME) < 0.2)).astype(np.float32)


@dataclass
class InputReportingModel:
    """Predicts the word that names its nonzero inputs. For sentences, a frame without loud audio is blank."""

    metadata: ModelMetadata

    def predict(self, inputs):
        inputs = fill_missing_audio(inputs, self.metadata.modality)
        is_loud = inputs[AUDIO].std(axis=2) > 1000
        has_face = inputs[CUBE].any(axis=(2, 3))
        if self.metadata.window_frame_count:
            return {PROBABILITIES: np.eye(4)[np.where(is_loud, 1 + has_face, 3)]}
        return {PROBABILITIES: np.eye(4)[is_loud.any(axis=1) * (1 + has_face.any(axis=1))]}


def create_model(modality, is_sentence=False):
    metadata = ModelMetadata(words=WORDS, vocabulary=(*WORDS, "_background"), cube=CubeSettings(), modality=modality)
    if is_sentence:
        metadata = replace(metadata, cube=CubeSettings(frames=0), window_frame_count=24)
    return InputReportingModel(metadata)


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("modalities")
    empty = np.full_like(FACES, 120)
    contents = {"both": (FACES, SAMPLES), "lips": (FACES, None), "audio": (empty, SAMPLES), "neither": (empty, None)}
    for name, (frames, samples) in contents.items():
        write_video(directory / f"{name}.mp4", frames, samples)
    return {name: directory / f"{name}.mp4" for name in contents}


def predict(model, video):
    metadata = model.metadata
    return create_predictor(model).predict(read_cube(video, settings=metadata.cube, modality=metadata.modality))


def listen(model, video):
    metadata = model.metadata
    landmarks = resolve_landmark_model(metadata.cube, None)
    recognizer = StreamingRecognizer(model, landmarks, resolve_streaming_options(metadata))
    events = []
    with video.open("rb") as file, VideoExtractor(file, metadata.cube, landmarks, modality=metadata.modality) as reader:
        assert reader.stream_frames(lambda frames: events.extend(recognizer.recognize(frames))) is None
    assert recognizer.find_rejection(has_events=True) is None
    return events


@pytest.mark.parametrize(("name", "is_sentence"), [*((name, False) for name in WORDS), ("audio", True), ("both", True)])
def test_audio_visual_model_reads_whichever_inputs_a_video_has(videos, name, is_sentence):
    model = create_model(Modality.AUDIO_VISUAL, is_sentence)
    result = predict(model, videos[name])
    assert (result.text, result.doubt) == (name, None)
    assert (result.words[0] if is_sentence else result.cube).time == pytest.approx(WORD_TIME, abs=0.1)
    event = min(listen(model, videos[name]), key=lambda event: abs(event.time - WORD_TIME))
    assert (event.word, event.time) == (name, pytest.approx(WORD_TIME, abs=0.2))


def test_video_without_any_input_of_the_model_is_rejected(videos):
    with pytest.raises(Rejected, match="no_face"):
        predict(create_model(Modality.AUDIO_VISUAL), videos["neither"])
    with pytest.raises(Rejected, match="no_sound"):
        predict(create_model(Modality.AUDIO), videos["lips"])


@pytest.mark.parametrize("is_sentence", [False, True])
def test_audio_model_ignores_the_face_and_abstains_on_silence(videos, is_sentence):
    model = create_model(Modality.AUDIO, is_sentence)
    assert predict(model, videos["both"]).text == "audio"
    silence = np.zeros(SAMPLE_RATE, np.int16)
    cube = cube_from_frames(FACES, FPS, settings=model.metadata.cube, modality="audio", audio=silence)
    assert create_predictor(model).predict(cube).doubt == "no_sound"


def test_listener_keeps_audio_in_step_with_frames_at_another_rate():
    listener = Listener(create_model(Modality.AUDIO, is_sentence=True), fps=30)
    events = []
    for samples in np.array_split((SAMPLES * 2**15).astype(np.int16), 60):
        events += listener.add(FACES[0], audio=samples)
    [event] = events + listener.finish()
    assert event.time == pytest.approx(WORD_TIME, abs=0.03)
