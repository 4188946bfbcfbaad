"""Turns the frames and commands of one `/v1/stream` connection into its messages, with the listeners of `listen`."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from lipreading.enrollment.profile import Profile
from lipreading.errors import IncompatibleError, InvalidInputError, Rejected
from lipreading.inference.phrases.manifest import MAX_PHRASE_SECONDS
from lipreading.inference.results import Event
from lipreading.inference.streaming.phrase_listener import PhraseListener, PhraseUtterance
from lipreading.inference.streaming.recognizer import Listener
from lipreading.serving.frames import StreamClock, decode_frame
from lipreading.serving.service import InferenceService

type Message = dict[str, Any]

_CHOICE_COUNT = 3
_SILENT_TIMEOUT_SECONDS = 12  # A recording stops after this time, as soon as the lips are at rest.
# Speech that still continues then is rejected as too long, so a phrase is never stored truncated.
_SPEAKING_TIMEOUT_SECONDS = _SILENT_TIMEOUT_SECONDS + MAX_PHRASE_SECONDS + 3


class StreamSession(ABC):
    """The state of one connection. Create and call it on the listener thread."""

    def __init__(self) -> None:
        self.is_finished = False
        self._clock = StreamClock()

    def process_frame(self, message: bytes, dropped_frame_count: int) -> list[Message]:
        """Return the messages that the frame `message` causes. The last one acknowledges the frame."""
        time, pixels = decode_frame(message)
        messages = self._add_frame(pixels, self._clock.advance(time))
        return [*messages, {"type": "frame", "time": time, "dropped": dropped_frame_count, **self._get_status()}]

    def run_command(self, command: str) -> list[Message]:
        """Return the messages that the text message `command` causes."""
        if command != "finish":
            raise InvalidInputError(f"{command[:40]!r} is not a command of this model's stream.")
        self.is_finished = True
        return self._finish()

    @abstractmethod
    def _add_frame(self, pixels: np.ndarray, stream_time: float) -> list[Message]: ...

    @abstractmethod
    def _finish(self) -> list[Message]: ...

    @abstractmethod
    def _get_status(self) -> Message: ...

    def _restore_times(self, message: Message, *keys: str) -> Message:
        """Return `message` with the stream times under `keys` converted to the client's clock."""
        return {key: self._clock.to_elapsed(value) if key in keys else value for key, value in message.items()}


class WordSession(StreamSession):
    """Emits the words of a run or an export."""

    def __init__(self, service: InferenceService) -> None:
        super().__init__()
        if not service.metadata.modality.uses_video:
            raise IncompatibleError("This model reads only audio, and a stream has only frames. Use /v1/predict.")
        config = service.config
        self._listener = Listener(
            service.get_model(), threshold=config.threshold, landmarks=config.landmarks, grammar=config.grammar
        )

    def _add_frame(self, pixels: np.ndarray, stream_time: float) -> list[Message]:
        return self._format_events(self._listener.add(pixels, stream_time))

    def _finish(self) -> list[Message]:
        return self._format_events(self._listener.finish())

    def _get_status(self) -> Message:
        return {"face": self._listener.face.to_json(), "unfamiliar": self._listener.is_speaker_ood}

    def _format_events(self, events: list[Event]) -> list[Message]:
        return [self._restore_times({"type": "word", **event.to_json()}, "time") for event in events]


class PhraseSession(StreamSession):
    """Emits the utterances of a profile, and records examples."""

    def __init__(self, service: InferenceService, profile: Profile) -> None:
        super().__init__()
        self._listener = PhraseListener(lambda: profile.model, service.config.threshold, service.config.landmarks)
        self._recordings = service.recordings
        self._stream_time = 0.0
        self._recording_start: float | None = None  # In stream time. It is None unless a recording is running.
        self._stops_at_silence = False

    def run_command(self, command: str) -> list[Message]:
        match command:
            case "record" | "record_until_silence":
                self._listener.start_recording()
                self._recording_start = self._stream_time
                self._stops_at_silence = command == "record_until_silence"
            case "stop":
                return self._stop_recording()
            case "cancel":
                self._listener.cancel_recording()
                self._recording_start = None
            case _:
                return super().run_command(command)
        return []

    def _add_frame(self, pixels: np.ndarray, stream_time: float) -> list[Message]:
        self._stream_time = stream_time
        was_speaking = self._listener.is_speaking
        messages = self._format_utterances(self._listener.add(pixels, stream_time))
        if self._recording_start is None:
            return messages
        is_speaking = self._listener.is_speaking
        timeout_seconds = _SPEAKING_TIMEOUT_SECONDS if is_speaking else _SILENT_TIMEOUT_SECONDS
        has_timed_out = stream_time - self._recording_start > timeout_seconds
        if has_timed_out or (self._stops_at_silence and was_speaking and not is_speaking):
            messages += self._stop_recording()
        return messages

    def _finish(self) -> list[Message]:
        return self._stop_recording() + self._format_utterances(self._listener.finish())

    def _get_status(self) -> Message:
        return {"face": self._listener.face.to_json(), "speaking": self._listener.is_speaking}

    def _stop_recording(self) -> list[Message]:
        if self._recording_start is None:  # A client's "stop" can cross the message of an automatic stop.
            return []
        self._recording_start = None
        try:
            cube = self._listener.stop_recording()
        except Rejected as rejection:
            return [{"type": "recording", "error": str(rejection)}]
        return [{"type": "recording", "recording": self._recordings.add(cube), "frames": len(cube.pixels)}]

    def _format_utterances(self, utterances: list[PhraseUtterance]) -> list[Message]:
        messages = []
        for utterance in utterances:
            message = {"type": "utterance", **utterance.to_json(_CHOICE_COUNT)}
            if utterance.cube is not None:
                message["recording"] = self._recordings.add(utterance.cube)
            messages.append(self._restore_times(message, "start", "end", "time"))
        return messages
