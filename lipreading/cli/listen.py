"""`lipreading listen`, which runs streaming recognition."""

import itertools
import os
import select
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing
from functools import cache
from typing import TYPE_CHECKING

import click

from lipreading.cli.options import build_click_options
from lipreading.cli.output import INTERRUPTED_EXIT_CODE, print_json, print_message
from lipreading.errors import InvalidArgumentError, InvalidInputError
from lipreading.stages.config import InferenceConfig

if TYPE_CHECKING:
    from lipreading.inference.streaming.recognizer import StreamingRecognizer
    from lipreading.media.frame import Frame
    from lipreading.media.open import VideoInput

_STDIN_PATH = "-"
_ESTIMATED_FRAME_BYTES = 1920 * 1080 * 3 // 2  # One 1080p frame in YUV 4:2:0.


@click.command(
    short_help="Recognize words in a long video, a stream or a camera feed.",
    params=build_click_options(InferenceConfig, ["grammar", "landmarks", "fps"]),
)
@click.argument("model")
@click.argument("video", required=False)
@click.option("--camera", type=click.IntRange(0, 99), metavar="N", help="Read from the camera with this index, from 0.")
@click.option("--words", metavar="WHICH", help="Detect only these words: a,b or @file.  [default: all of the model's]")
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    metavar="P",
    help="The minimum probability of a printed word.  [default: the model's; for keywords 0.85 or more; for text 0]",
)
@click.option("--subtitles", metavar="FILE", help="Also write the words to this .srt or .vtt file.")
def listen(
    model: str,
    video: str | None,
    camera: int | None,
    words: str | None,
    threshold: float | None,
    subtitles: str | None,
    grammar: str | None,
    landmarks: str | None,
    fps: float | None,
) -> int:
    """Print a line of JSON for each word that MODEL recognizes in VIDEO, as soon as it is recognized.

    MODEL is a run, an export or a profile, which gives a line for each phrase. If VIDEO is -, a stream is read from
    standard input. Press Ctrl-C to stop.
    """
    if (video is None) == (camera is None):
        raise click.UsageError("Specify exactly one of VIDEO, - and --camera N.", click.get_current_context())
    from lipreading.features.extractor import VideoExtractor
    from lipreading.inference.backends.registry import open_model
    from lipreading.inference.decoding.grammar import load_grammar_graph
    from lipreading.inference.streaming.recognizer import StreamingRecognizer, resolve_streaming_options
    from lipreading.inference.streaming.subtitle_writer import open_subtitle_writer
    from lipreading.media.camera import iter_camera_frames
    from lipreading.utils.concurrency import get_compute_thread_count
    from lipreading.vision.landmarks.download import resolve_landmark_model

    is_file = video not in (None, _STDIN_PATH)
    # On a live stream, additional inference threads would busy-wait between frames.
    loaded_model = open_model(model, get_compute_thread_count() if is_file else 1)
    metadata = loaded_model.metadata
    if camera is not None and metadata.modality.uses_audio:
        if not metadata.modality.uses_video:
            raise InvalidArgumentError("This model reads only audio, which --camera does not capture. Pipe a stream.")
        print_message("--camera captures no audio, so only the lips are read. Pipe a stream to use both.")
    landmark_model_path = resolve_landmark_model(metadata.cube, landmarks)
    graph = load_grammar_graph(grammar, metadata)
    options = resolve_streaming_options(metadata, words, threshold, has_grammar=graph is not None)
    recognizer = StreamingRecognizer(loaded_model, landmark_model_path, options, graph)
    if metadata.caveat:
        print_message(metadata.caveat)
    stop_event = _install_signal_handlers(reads_stdin=video == _STDIN_PATH)

    def print_events(frames: Iterator[Frame]) -> None:
        with ExitStack() as stack:
            if is_file:
                frames = _prefetch_frames(frames, stack)
            subtitle_writer = None
            if subtitles:
                subtitle_writer = stack.enter_context(open_subtitle_writer(subtitles, recognizer.emits_sentences))
            for event in recognizer.recognize(_monitor_frames(frames, recognizer, stop_event)):
                if subtitle_writer:
                    subtitle_writer.add(event)
                print_json(event.to_json())

    rejection = None
    try:
        if video is None:
            with closing(iter_camera_frames(camera or 0)) as camera_frames:
                print_events(camera_frames)
        else:
            with (
                _open_video_input(video, fps) as video_input,
                VideoExtractor(
                    video_input, metadata.cube, landmark_model_path, modality=metadata.modality
                ) as extractor,
            ):
                rejection = extractor.stream_frames(print_events, allow_truncation=not is_file)
    except BrokenPipeError:
        # Redirect stdout, or the interpreter reports another BrokenPipeError when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    if stop_event.is_set():
        return INTERRUPTED_EXIT_CODE if is_file else 0
    if rejection and not is_file and not recognizer.frame_count:
        raise InvalidInputError(
            f"Standard input is {rejection}.\n"
            "Most MP4 files cannot be read from a pipe. Pass the file's path, or send MPEG-TS or Matroska."
        )
    if rejection:
        raise rejection
    if not recognizer.has_speech:
        print_message("No speaking face was detected.")
    elif recognizer.is_speaker_ood:
        _warn_ood_speaker_once()
    return 0


def _install_signal_handlers(reads_stdin: bool) -> threading.Event:
    """Return an event that the first SIGINT or SIGTERM sets. A repeated signal terminates the process.

    The handler raises no exception, because PyAV would swallow it while blocked on a stream.
    """
    stop_event = threading.Event()

    def handle_signal(signal_number: int, stack_frame: object) -> None:
        stop_event.set()
        signal.signal(signal_number, signal.SIG_DFL)
        if reads_stdin:  # The interrupted read is retried, and then returns end of file.
            os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, handle_signal)
    return stop_event


def _open_video_input(video: str, fps: float | None) -> AbstractContextManager[VideoInput]:
    from lipreading.features.loading import open_video

    if video != _STDIN_PATH:
        return open_video(video, fps)
    if sys.stdin.isatty():
        raise InvalidArgumentError("VIDEO is -, but standard input is a terminal. Pipe a video stream into it.")
    # Disable buffering, because a buffered read blocks until it has all the requested bytes.
    return open(sys.stdin.fileno(), "rb", buffering=0, closefd=False)


def _prefetch_frames(frames: Iterator[Frame], stack: ExitStack) -> Iterator[Frame]:
    """Return an iterator over `frames` that decodes them in a background thread until `stack` closes."""
    from lipreading.utils.concurrency import read_ahead

    prefetched = read_ahead(
        lambda _: next(frames, None), itertools.count(), get_size=lambda _: _ESTIMATED_FRAME_BYTES, thread_count=1
    )
    stack.enter_context(closing(prefetched))
    return iter(prefetched.__next__, None)


def _monitor_frames(
    frames: Iterator[Frame], recognizer: StreamingRecognizer, stop_event: threading.Event
) -> Iterator[Frame]:
    """Yield `frames` until `stop_event` is set.

    Before each frame, poll for a closed stdout, which no write detects while there are no events, and warn about an
    out-of-distribution speaker.
    """
    poller = select.poll()
    poller.register(sys.stdout, 0)
    for frame in frames:
        if stop_event.is_set():
            return
        if any(event_mask & select.POLLERR for _, event_mask in poller.poll(0)):
            raise BrokenPipeError
        if recognizer.is_speaker_ood:
            _warn_ood_speaker_once()
        yield frame


@cache
def _warn_ood_speaker_once() -> None:
    from lipreading.inference.abstention import OOD_HINT

    print_message(f"The speaker is out of distribution, so the model reports few words or none. {OOD_HINT}")
