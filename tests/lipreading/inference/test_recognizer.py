"""Tests of `listen` and `Listener` with a trained model, on a file, a live stream and frames in memory."""

import io
import json
import signal
import subprocess
import threading
import tracemalloc

import numpy as np
import psutil
import pytest

from lipreading.api import LipreadingError, Listener
from lipreading.media.camera import iter_camera_frames
from lipreading.synthetic.corpus import render_word_frames, write_video
from tests.lipreading.inference.helpers import send_frames
from tests.support.commands import (
    PROGRAM,
    copy_directory,
    run_command,
    run_expecting_error,
    run_json_in_process,
    wait_until,
)
from tests.support.videos import save_video

REFERENCE_WORDS = [("up", 0.6), ("down", 3.8), ("up", 5.0)]
THRESHOLD = 0.6  # Lower than the default, because the model is trained on only twelve faces per word.
OPTIONS = ["--words", "up,down", "--threshold", str(THRESHOLD)]


@pytest.fixture(scope="module")
def export(trained_job, tmp_path_factory):
    export_directory = tmp_path_factory.mktemp("listen") / "export"
    run_json_in_process("export", trained_job / "run", export_directory)
    return export_directory


@pytest.fixture(scope="module")
def frames():
    """Three words by training speakers, with scene cuts, 20 black frames and 30 frames without a face."""
    faceless = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8).repeat(32, 0).repeat(32, 1)
    return [
        *render_word_frames("up", 24, 0.6),
        *[np.zeros_like(faceless)] * 20,
        *[faceless] * 30,
        *render_word_frames("down", 36, 0.6),
        *render_word_frames("up", 25, 0.6),
    ]


@pytest.fixture(scope="module")
def video(frames, export):
    path = export.parent / "video.mp4"
    write_video(path, frames)
    return path


@pytest.fixture
def listen_process(export, frames, tmp_path):
    """A `listen` process that has printed its first event, and whose input stream is still open."""
    command = [*PROGRAM, "listen", export, "-", *OPTIONS, "--subtitles", tmp_path / "words.vtt"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, bufsize=0, **pipes) as process:
        timeout_timer = threading.Timer(60, process.kill)
        timeout_timer.start()
        stream = io.BytesIO()
        send_frames([*frames[:80], *frames[50:80] * 3], stream)
        process.stdin.write(stream.getvalue())
        assert_events_match([json.loads(process.stdout.readline())], REFERENCE_WORDS[:1])
        yield process
        timeout_timer.cancel()
        process.kill()


def assert_events_match(events, references=REFERENCE_WORDS):
    assert [event["word"] for event in events] == [word for word, _ in references]
    assert [event["time"] for event in events] == pytest.approx([time for _, time in references], abs=0.15)


def run_listen(*arguments, **options):
    process = run_command("listen", *OPTIONS, *arguments, **options)
    assert process.returncode == 0, process.stderr
    return [json.loads(line) for line in process.stdout.splitlines()]


def test_listen_detects_words_across_scene_cuts_without_tensorflow(export, video, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules.update(tensorflow=None, pyspark=None)")
    subtitle_file = tmp_path / "words.srt"
    assert_events_match(run_listen(export, video, "--subtitles", subtitle_file, env={"PYTHONPATH": str(tmp_path)}))
    assert subtitle_file.read_text().splitlines()[2::4] == [word for word, _ in REFERENCE_WORDS]
    assert_events_match(run_listen(export, video, "--words", "DOWN"), REFERENCE_WORDS[1:2])


def test_listener_detects_words_with_run_and_resampled_frames(trained_job, frames):
    listener = Listener(trained_job / "run", ["Up", "down"], THRESHOLD, fps=50)
    events = [event for frame in np.repeat(frames, 2, axis=0) for event in listener.add(frame)]
    events += listener.finish()
    assert_events_match([event.to_json() for event in events])


def test_listener_emits_nothing_and_uses_constant_memory_without_speech(export, frames):
    listener = Listener(export, threshold=0)
    traced_bytes = []
    tracemalloc.start()
    for _ in range(4):
        assert not [event for frame in [frames[0]] * 100 + frames[40:60] * 3 for event in listener.add(frame)]
        traced_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert traced_bytes[-1] - traced_bytes[1] < 50_000


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_listen_exits_cleanly_and_saves_subtitles_on_signal(signal_number, listen_process, tmp_path):
    process = psutil.Process(listen_process.pid)
    wait_until(lambda: not process.cpu_percent(0.3))  # It is now blocked in FFmpeg's read, as on a live stream.
    listen_process.send_signal(signal_number)
    assert listen_process.wait(60) == 0
    assert b"Traceback" not in listen_process.stderr.read()
    assert "\nup\n" in (tmp_path / "words.vtt").read_text()


def test_listen_exits_when_stdout_closes_without_further_events(listen_process, frames):
    listen_process.stdout.close()
    send_frames(frames[50:80] * 10, listen_process.stdin)
    assert listen_process.wait(60) == 0
    assert b"Error" not in listen_process.stderr.read()


def test_listen_emits_nothing_and_warns_once_for_ood_speaker(export, frames, tmp_path):
    metadata = json.loads((export / "model.json").read_text())
    metadata["known_faces"]["radii"] = [radius / 100 for radius in metadata["known_faces"]["radii"]]
    metadata["calibration"]["stranger_threshold"] = None
    (copy_directory(export, tmp_path / "export") / "model.json").write_text(json.dumps(metadata))
    write_video(tmp_path / "video.mp4", frames[80:] * 4)
    process = run_command("listen", tmp_path / "export", tmp_path / "video.mp4", *OPTIONS)
    assert (process.returncode, process.stdout) == (0, "")
    assert process.stderr.count("speaker is out of distribution") == 1


def test_listen_reports_invalid_arguments_and_inputs(export, video, tmp_path):
    assert "one of VIDEO" in run_expecting_error("listen", export)
    assert "model has no word 'left'" in run_expecting_error("listen", export, video, "--words", "left")
    assert "no such file" in run_expecting_error("listen", export, tmp_path / "absent.mp4")
    assert ".srt or .vtt" in run_expecting_error("listen", export, video, "--subtitles", video)
    content = save_video(tmp_path / "complete.mp4", container_options={"movflags": "faststart"}).read_bytes()
    (tmp_path / "partial.mp4").write_bytes(content[: len(content) * 3 // 4])
    assert "truncated" in run_expecting_error("listen", export, tmp_path / "partial.mp4")
    with pytest.raises(LipreadingError, match="returned no frame"):
        next(iter_camera_frames(str(tmp_path / "absent")))
    process = subprocess.run([*PROGRAM, "listen", export, "-"], input=b"no video", capture_output=True)
    assert process.returncode == 1
    assert b"MPEG-TS" in process.stderr
