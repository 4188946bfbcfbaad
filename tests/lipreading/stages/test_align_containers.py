"""Tests that `align` times words by the video in irregular containers."""

import csv
import io
import json

import numpy as np
import pytest

from lipreading.corpus.clip import Clip
from lipreading.stages.align import _LANDMARKS_ARTIFACT, AlignStage
from lipreading.storage.location import Location
from lipreading.vision.landmarks.download import find_landmark_model
from tests.support.containers import AudioTrack, encode_container
from tests.support.talks import LINES, format_srt, synthesize_speech

FIELD_CASES = [
    *("audio-gap", "inverted-stereo", "joined-drift", "second-audio-track", "video-starts-late", "windows-1252"),
    *("clitic", "json-dialect", "subword-tokens", "text-file-name", "zero-score"),
]
MAX_ERROR_SECONDS = 0.15


def encode_talk(container_format, seconds, *tracks, **options):
    frames = [np.zeros((16, 16, 3), np.uint8)] * round(25 * seconds)
    return encode_container(container_format, frames, tracks, **options)


def format_whisper_json(starts_by_word):
    words = [{"word": f" {word}", "start": start, "end": start + 0.3} for word, start in starts_by_word.items()]
    return json.dumps({"segments": [{"words": words}]}).encode()


def align_video(name, files, check_lips):
    """Return the word rows of the video `name` in chronological order. `files` holds its bytes and its sidecar's."""
    stage = AlignStage({_LANDMARKS_ARTIFACT: find_landmark_model()}, check_lips=check_lips)
    stem = name.partition(".")[0]
    sidecars = {other: content for other, content in files.items() if other != name and other.startswith(f"{stem}.")}
    [result] = stage.process_video(io.BytesIO(files[name]), Location(name), [Clip(name, name, "")], sidecars)
    assert not isinstance(result, Exception), f"{name}: {result}"
    return sorted(result.rows.values(), key=lambda row: row["start"])


def test_align_times_words_from_first_video_frame():
    speech = synthesize_speech(LINES[:2])
    samples = speech.samples / 2**15
    other_samples = synthesize_speech(LINES[2:4]).samples / 2**15
    subtitles = format_srt(LINES[:2], speech.spans).encode()
    second_start = speech.spans[1][0]
    late_samples = np.concatenate([np.zeros(20 * 16_000), samples])
    segment = encode_talk("mpegts", 2, AudioTrack(samples[:48_000]))  # Its audio outlasts its video by a second.
    files = {
        "inverted.mov": encode_talk("mov", speech.seconds, AudioTrack(np.outer([-1, 1], samples), layout="stereo")),
        "inverted.srt": subtitles,
        "untagged-tracks.mp4": encode_talk("mp4", speech.seconds, AudioTrack(other_samples), AudioTrack(samples)),
        "untagged-tracks.srt": subtitles,
        "late-video.ts": encode_talk("mpegts", speech.seconds, AudioTrack(late_samples), start=100, video_delay=20),
        "late-video.srt": format_srt(LINES[:2], speech.spans, delay=20).encode(),
        "gap.ts": encode_talk("mpegts", speech.seconds, AudioTrack(samples, gap=(2, 3.28))),
        "gap.json": format_whisper_json({"before": 1, "after": 3}),
        "joined.ts": segment * 3,
        "joined.json": format_whisper_json({"first": 1, "unseen": 2.5, "third": 7.2}),
    }
    starts = {
        name.partition(".")[0]: {row["word"]: row["start"] for row in align_video(name, files, check_lips=False)}
        for name in files
        if not name.endswith((".srt", ".json"))
    }
    for stem in ("inverted", "untagged-tracks", "late-video"):
        assert starts[stem]["please"] == pytest.approx(second_start, abs=MAX_ERROR_SECONDS), stem
    assert starts["gap"] == pytest.approx({"before": 1, "after": 4.28}, abs=MAX_ERROR_SECONDS)
    assert starts["joined"] == pytest.approx({"first": 1, "third": 5}, abs=MAX_ERROR_SECONDS)


@pytest.mark.parametrize("case", FIELD_CASES)
def test_align_returns_expected_words_of_field_case(case, real_data):
    directory = real_data / "field" / case
    files = {file.name: file.read_bytes() for file in directory.glob("talk.*")}
    [name] = [name for name in files if name.endswith((".mp4", ".mkv", ".ts"))]
    rows = align_video(name, files, check_lips=True)
    expected_rows = list(csv.DictReader((directory / "expected.csv").read_text().splitlines()))
    # GRID's times include the silence before a sentence's first word, so midpoints are compared.
    expected = [(row["word"], (float(row["start"]) + float(row["end"])) / 2) for row in expected_rows]
    for row in rows:
        assert (row["word"], pytest.approx((row["start"] + row["end"]) / 2, abs=MAX_ERROR_SECONDS)) in expected
    assert len(rows) >= 0.95 * len(expected)  # In a talk of 24 words, one is near --min-confidence.
