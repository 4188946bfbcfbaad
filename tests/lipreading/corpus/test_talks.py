"""Tests of matching videos with their sidecar text files."""

import pytest

from lipreading.corpus.scan import CorpusFile
from lipreading.corpus.talks import get_sidecar_language, open_talks
from lipreading.storage.location import Location


def test_match_sidecars_returns_text_files_of_each_video_in_preference_order(tmp_path):
    (tmp_path / "a.mp4").touch()
    names = "a.mp4 a.de.srt a.txt a.en-GB.vtt a.TextGrid a.info.json a.part2.srt ab.srt a.b.mp4 a.b.srt c.mkv c.mkv.srt"
    talks = open_talks(Location.parse(tmp_path), "en")
    sidecars_by_video = talks.match_sidecars([CorpusFile(name, "1:1") for name in names.split()])
    assert {video: [file.path for file in files] for video, files in sidecars_by_video.items()} == {
        "a.mp4": ["a.TextGrid", "a.en-GB.vtt", "a.txt", "a.de.srt"],
        "a.b.mp4": ["a.b.srt"],
        "c.mkv": ["c.mkv.srt"],
    }


def match_sidecars(directory, *names):
    (directory / "talk.mp4").touch()
    talks = open_talks(Location.parse(directory), "en")
    sidecars_by_video = talks.match_sidecars([CorpusFile(name, "1:1") for name in ("talk.mp4", *names)])
    return {video: [file.path for file in files] for video, files in sidecars_by_video.items()}


@pytest.mark.parametrize(
    ("name", "language"),
    [
        ("talk.wav.srt", None),
        ("talk.asr.srt", None),
        ("talk.raw.srt", None),
        ("talk.transcript.vtt", None),
        ("talk.mp3.words.json", None),
        ("talk.raw.json", None),
        ("talk_transcript.txt", None),
        ("talk_en.srt", "en"),
        ("talk-en_US.srt", "en"),
        ("talk (English).srt", "en"),
        ("talk.en-j3PyPqV-e1s.vtt", "en"),
        ("talk.mp4.ger.srt", "de"),
        ("talk_zh-Hans.srt", "zh"),
    ],
)
def test_tagged_sidecar_matches_video_and_has_language_only_when_code_is_real(name, language, tmp_path):
    assert match_sidecars(tmp_path, name) == {"talk.mp4": [name]}
    assert get_sidecar_language("2024/talk.mp4", name, "en") == language


@pytest.mark.parametrize(
    "name", ["talk_2.srt", "talk_b.srt", "talk_en_2.srt", "talk.notes.txt", "talk.forced.srt", "talk.live_chat.json"]
)
def test_unrelated_text_file_does_not_match_video(name, tmp_path):
    assert match_sidecars(tmp_path, name) == {}


def test_sidecar_matches_video_with_longest_name(tmp_path):
    assert match_sidecars(tmp_path, "talk_en.mp4", "talk_en.srt") == {"talk_en.mp4": ["talk_en.srt"]}


def test_sidecar_with_unknown_tag_has_lower_priority(tmp_path):
    assert match_sidecars(tmp_path, "talk.old.TextGrid", "talk.srt") == {"talk.mp4": ["talk.srt", "talk.old.TextGrid"]}
