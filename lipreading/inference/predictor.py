"""`LipReader`, the public interface for inference on videos and on frames in memory."""

from collections.abc import Sequence

import numpy as np

from lipreading.errors import InvalidArgumentError
from lipreading.features.cube import Cube
from lipreading.features.loading import cube_from_frames, read_cube
from lipreading.inference.backends.registry import open_model
from lipreading.inference.classification import Classifier
from lipreading.inference.decoding.grammar import load_grammar_graph
from lipreading.inference.phrase_recognition import PhraseRecognizer
from lipreading.inference.results import Prediction, Transcript
from lipreading.inference.tasks import create_predictor
from lipreading.inference.transcription import Transcriber
from lipreading.storage.location import PathLike


class LipReader:
    """Loads a model once, and predicts words or phrases, or transcribes sentences with it."""

    def __init__(
        self,
        model: PathLike,
        landmarks: PathLike | None = None,
        threshold: float | None = None,
        threads: int | None = None,
        grammar: PathLike | None = None,
    ) -> None:
        """Load the run, export or profile at `model`.

        `landmarks` is the path of the face landmark model, `threshold` overrides the calibrated threshold, `threads`
        limits the CPU threads of the model, and `grammar` is a file that constrains the sentences.
        """
        self.model = open_model(model, threads)
        self.about = self.model.metadata
        self.predictor = create_predictor(self.model, threshold, load_grammar_graph(grammar, self.about))
        self._landmark_model_path = landmarks

    @property
    def threshold(self) -> float:
        """The minimum probability of an accepted word."""
        return self.predictor.threshold

    @threshold.setter
    def threshold(self, threshold: float) -> None:
        self.predictor.threshold = threshold

    def predict(
        self, video: PathLike, at: float | None = None, duration: float | None = None, fps: float | None = None
    ) -> Prediction:
        """Classify the word centered `at` seconds into `video`, or by default the word located by lip movement.

        `duration` is the word's length in seconds, which only a model trained with word boundaries requires. `video`
        may be a directory of numbered images, at a frame rate of `fps`. Raise `Rejected` if extraction fails.

        With a profile, the whole video is one phrase.
        """
        return self.predict_cube(self._read_cube(video, at, fps), duration)

    def predict_frames(
        self,
        frames: Sequence[np.ndarray] | np.ndarray,
        fps: float,
        at: float | None = None,
        duration: float | None = None,
        audio: np.ndarray | None = None,
    ) -> Prediction:
        """Classify like `predict`, from uncropped `frames` in memory: uint8, gray or RGB, at a frame rate of `fps`.

        `audio` is their mono int16 waveform at 16 kHz, for a model that reads audio.
        """
        return self.predict_cube(self._crop_frames(frames, fps, at, audio), duration)

    def predict_cube(self, cube: Cube, duration: float | None = None) -> Prediction:
        """Classify like `predict`, from a `cube` that was extracted with the settings in `about.cube`."""
        if not isinstance(self.predictor, Classifier | PhraseRecognizer):
            raise InvalidArgumentError("This model transcribes sentences. Call `transcribe` instead of `predict`.")
        return self.predictor.predict(cube, duration)

    def transcribe(self, video: PathLike, fps: float | None = None) -> Transcript:
        """Transcribe all of `video` with a sentence model. Raise `Rejected` if extraction fails."""
        return self.transcribe_cube(self._read_cube(video, None, fps))

    def transcribe_frames(
        self, frames: Sequence[np.ndarray] | np.ndarray, fps: float, audio: np.ndarray | None = None
    ) -> Transcript:
        """Transcribe uncropped `frames` in memory. The parameters are those of `predict_frames`."""
        return self.transcribe_cube(self._crop_frames(frames, fps, None, audio))

    def transcribe_cube(self, cube: Cube) -> Transcript:
        """Transcribe a `cube` that was extracted with the settings in `about.cube`."""
        if not isinstance(self.predictor, Transcriber):
            raise InvalidArgumentError("This model classifies single words. Call `predict` instead of `transcribe`.")
        return self.predictor.predict(cube)

    def _read_cube(self, video: PathLike, at: float | None, fps: float | None) -> Cube:
        self._validate_time(at)
        return read_cube(video, at, self.about.cube, self._landmark_model_path, fps, self.about.modality)

    def _crop_frames(
        self, frames: Sequence[np.ndarray] | np.ndarray, fps: float, at: float | None, audio: np.ndarray | None
    ) -> Cube:
        self._validate_time(at)
        return cube_from_frames(frames, fps, at, self.about.cube, self._landmark_model_path, self.about.modality, audio)

    def _validate_time(self, at: float | None) -> None:
        if isinstance(self.predictor, PhraseRecognizer):
            self.predictor.validate_word_options(at, None)
