"""Tests of writing events as subtitles."""

import itertools

import av
import pytest

from lipreading.inference.results import Event
from lipreading.inference.streaming.subtitle_writer import open_subtitle_writer


def read_cues(path):
    """Return the start, duration and text of each cue, as FFmpeg parses them."""
    with av.open(str(path)) as container:
        return [(packet.pts, packet.duration, bytes(packet).decode()) for packet in container.demux() if packet.size]


@pytest.mark.parametrize("suffix", ["srt", "vtt"])
def test_subtitle_writer_writes_valid_cues_and_escapes_markup(suffix, tmp_path):
    path = tmp_path / f"words.{suffix}"
    with open_subtitle_writer(str(path)) as writer:
        for event in [Event(0.1, "é", 1), Event(0.5, "<b>a\n\n-->b", 1), Event(3700, "last", 1)]:
            writer.add(event)
    cues = read_cues(path)
    assert [cue[:2] for cue in cues] == [(0, 300), (300, 1000), (3_699_800, 1000)]
    assert cues[0][2] == "é"
    assert "<" not in cues[1][2]
    assert "a --" in cues[1][2]
    assert all(start + duration <= next_start for (start, duration, _), (next_start, _, _) in itertools.pairwise(cues))


def test_subtitle_writer_breaks_line_at_pause_and_at_max_length(tmp_path):
    path = tmp_path / "lines.srt"
    with open_subtitle_writer(str(path), group_into_lines=True) as writer:
        for time, word in [(1.0, "set"), (1.3, "blue"), (3.0, "a" * 20), (3.3, "b" * 21), (3.6, "c")]:
            writer.add(Event(time, word, 1))
    assert [text for _, _, text in read_cues(path)] == ["set blue", f"{'a' * 20} {'b' * 21}", "c"]


def test_subtitle_writer_saves_events_on_error_and_keeps_existing_file_without_events(tmp_path):
    path = tmp_path / "words.srt"
    for events in ([Event(1, "kept", 1)], []):
        with pytest.raises(OSError, match="disconnected"), open_subtitle_writer(str(path)) as writer:
            for event in events:
                writer.add(event)
            raise OSError("disconnected")
        assert "kept" in path.read_text()


def test_subtitle_writer_creates_file_on_s3(proxy, store):
    with open_subtitle_writer("s3://bucket/subtitles/new.srt") as writer:
        writer.add(Event(1.0, "up", 1))
    assert store.get("subtitles/new.srt").decode().splitlines()[2] == "up"
