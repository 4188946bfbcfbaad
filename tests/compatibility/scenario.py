"""Runs every command on tiny inputs, so that one directory holds every stored format.

It uses only the command line, and imports neither package, so it can run against any release that has
its options.
"""

import io
import json
import os
import runpy
import shutil
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import av
import numpy as np
import pytest

from tests.compatibility.archives import extract_archive

MTIME_NS = 1_700_000_000 * 10**9
LOG_CHECKPOINT_INTERVAL = 20
EXCLUDED_CLIP_ID = "6ac50529ad4f7b144cf25f28461e77da"  # a.mp4 from 0.2 to 0.4 seconds
SMALL_CUBES = "--frames 7 --size 32x32"
SMALL_MODEL = "--model-option width=8 --batch-size 8 --epochs 2 --precision float32 --no-xla"
WORDS_MANIFEST = """path,label,split,start,end,speaker
a.mp4,A,train,0.3,0.5,s1
a.mp4,b,train,0.5,0.8,s1
a.mp4,b,train,0.2,0.4,s1
b.mp4,a,test,0.3,0.5,s2
b.mp4,b,test,0.5,0.8,s2
b.mp4,c,test,0.6,0.9,s2
empty.mp4,a,test,0.3,0.5,s2
missing.mp4,a,val,0.3,0.5,s3
"""


def run_scenario(directory):
    """Run the commands in `directory`, and return the parsed `--json` output of each by name."""
    extract_archive("release-0.2.0", directory / "release")
    with chdir(directory):
        _write_corpora()
        return _run_jobs() | _run_inference() | _run_trainer() | _run_inspection() | _run_repair()


def _run_command(arguments, expected_status=0):
    """Run `lipreading ARGUMENTS --json` in this process, so that TensorFlow is imported only once."""
    stdout = io.StringIO()
    stderr = io.StringIO()
    with (
        patch("sys.argv", ["lipreading", *arguments.split(), "--json"]),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        pytest.raises(SystemExit) as exit_info,
    ):
        runpy.run_module("lipreading", run_name="__main__")
    assert exit_info.value.code == expected_status, f"{arguments}: {stderr.getvalue()}"
    return json.loads(stdout.getvalue())


def _run_subprocess(arguments):
    command = [sys.executable, "-m", "lipreading", *arguments.split()]
    process = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert process.stdout, f"{arguments}: {process.stderr}"
    return [json.loads(line) for line in process.stdout.splitlines()]


def _write_file(path, content):
    """Write `content` with a fixed mtime, so that its `file_stamp` is constant."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    os.utime(path, ns=(MTIME_NS, MTIME_NS))


def _write_corpora():
    video = Path("release/videos/first.mp4").read_bytes()
    for name in ("corpus/a.mp4", "corpus/b.mp4", "talks/first.mp4", "recordings/up/take.mp4"):
        _write_file(name, video)
    for name in ("corpus/empty.mp4", "talks/empty.mp4"):
        _write_file(name, b"")
    _write_file("talks/first.TextGrid", Path("release/videos/first.TextGrid").read_bytes())
    _write_file("talks/clips.csv", "path,split,speaker\nfirst.mp4,train,s1\nempty.mp4,test,s2\n")
    _write_file("corpus/clips.csv", WORDS_MANIFEST)
    _write_file("grammar.txt", "a b\nb c\n")
    for clip_index in range(12):
        for frame_index in range(8):
            pixels = bytes([16 * clip_index + frame_index]) * 32 * 32
            _write_file(f"images/up/take{clip_index}/{frame_index}.pgm", b"P5 32 32 255\n" + pixels)
    _write_video_with_audio("release/videos/first.mp4", Path("audio/up/take.mov"))
    os.utime("audio/up/take.mov", ns=(MTIME_NS, MTIME_NS))


def _write_video_with_audio(source, destination):
    destination.parent.mkdir(parents=True)
    with av.open(source) as reader, av.open(str(destination), "w") as writer:
        video_stream = writer.add_stream_from_template(reader.streams.video[0])
        audio_stream = writer.add_stream("pcm_s16le", 16000, layout="mono")
        for packet in reader.demux():
            if packet.size:
                packet.stream = video_stream
                writer.mux(packet)
        samples = (8000 * np.hanning(19200) * np.sin(np.arange(19200) / 8)).astype(np.int16)
        frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
        frame.sample_rate = 16000
        writer.mux([*audio_stream.encode(frame), *audio_stream.encode()])


def _run_jobs():
    commands = {
        "align": "align talks/clips.csv words --language en --no-transcribe "
        "--min-confidence 0.4 --check-lips --faces dlib",
        "extract": f"extract corpus/clips.csv dataset {SMALL_CUBES}",
        "extract aligned words": f"extract words aligned-dataset {SMALL_CUBES} --keep-case",
        "extract --sentences": "extract words sentences --sentences --size 32x32",
        "extract --repetitions": f"extract recordings repetitions --repetitions {SMALL_CUBES}",
        "extract image sequences": f"extract images image-dataset --crop none --fps 20 --min-clips 2 {SMALL_CUBES}",
        "extract audio": f"extract audio audio-dataset {SMALL_CUBES}",
        "extract --audio": f"extract audio waveform-dataset --audio {SMALL_CUBES}",
        "extract --unlabeled": "extract audio unlabeled-dataset --unlabeled --size 32x32",
    }
    outputs = {name: _run_command(arguments) for name, arguments in commands.items()}
    os.utime("corpus/a.mp4", ns=(MTIME_NS, MTIME_NS + 10**9))  # Unchanged content with a new mtime fills _stamps.
    _write_file("excluded.txt", EXCLUDED_CLIP_ID)
    outputs["extract --exclude"] = _run_command("extract corpus/clips.csv dataset --exclude excluded.txt")
    [clip] = _run_command("status waveform-dataset --clips")["clips"]
    _write_file("labels.csv", f"clip_id,label\n{clip['clip_id']},down\n")
    outputs["extract --relabel"] = _run_command("extract audio waveform-dataset --relabel labels.csv")
    # Each change of an option appends to the log, until the log is checkpointed.
    for min_clips in range(3, LOG_CHECKPOINT_INTERVAL + 3):
        if Path("image-dataset/_log/summary.json.gz").exists():
            break
        _run_command(f"extract images image-dataset --min-clips {min_clips % 2 + 2}")
    return outputs


def _run_inference():
    """Use the models of the release archive, whose predictions are constant."""
    # Without an out-of-distribution detector, this copy emits events for the synthetic face.
    shutil.copytree("release/export", "streaming-export")
    metadata = json.loads(Path("streaming-export/model.json").read_text())
    Path("streaming-export/model.json").write_text(json.dumps(metadata | {"known_faces": None}))
    commands = {
        "predict --table": "predict release/export corpus/clips.csv --table predictions",
        "predict --table --listen": "predict streaming-export talks/clips.csv --table events --listen --threshold 0.1",
        "predict --table sentences": "predict release/sentence-export corpus/clips.csv --table transcripts "
        "--grammar grammar.txt",
    }
    outputs = {name: _run_command(arguments) for name, arguments in commands.items()}
    outputs["predict"] = _run_command("predict release/export corpus/a.mp4 corpus/empty.mp4", expected_status=1)
    outputs["predict sentences"] = _run_command("predict release/sentence-export corpus/a.mp4 --grammar grammar.txt")
    outputs["listen"] = _run_subprocess("listen streaming-export corpus/a.mp4 --threshold 0.1")
    return outputs


def _run_trainer():
    fold = f"{SMALL_MODEL} --frames 5 --test-speakers s0"
    commands = {
        "train": f"train release/dataset run {fold} --recipe new-faces",
        "train --word-boundaries": f"train release/dataset boundaries-run {fold} --word-boundaries "
        "--words a --background b",
        "train sentences": f"train release/sentences sentence-run {SMALL_MODEL}",
        "evaluate fold": "evaluate run release/dataset",
        "evaluate --word-boundaries": "evaluate boundaries-run release/dataset",
        "evaluate": "evaluate release/run dataset --out evaluation",
        "evaluate sentences": "evaluate release/sentence-run release/sentences --grammar grammar.txt",
        "compare": "compare run boundaries-run release/sentence-run --table comparison.csv",
        "export": "export boundaries-run export",
        "export sentences": "export sentence-run sentence-export",
    }
    return {name: _run_command(arguments) for name, arguments in commands.items()}


def _run_inspection():
    outputs = {}
    for table in ("dataset", "sentences", "words", "predictions", "events", "transcripts"):
        outputs[f"status {table}"] = _run_command(f"status {table} --verify")
        outputs[f"status {table} --clips"] = _run_command(f"status {table} --clips")
    outputs["review"] = _run_command("review dataset --run release/export")
    [outputs["doctor"]] = _run_subprocess("doctor --json")
    return outputs


def _run_repair():
    shutil.copytree("dataset", "repaired-dataset")
    for shard in Path("repaired-dataset/cubes/split=test").iterdir():
        shard.write_bytes(b"corrupt")
    return {
        "status --verify corrupt": _run_command("status repaired-dataset --verify", expected_status=1),
        "extract --repair": _run_command("extract corpus/clips.csv repaired-dataset --repair"),
    }
