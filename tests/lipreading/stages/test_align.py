"""Tests for the forced alignment job, on synthesized speech."""

import json
import os
import shutil
import subprocess
from importlib.util import find_spec

import numpy as np
import pytest

from benchmarks.s3_server import BUCKET
from lipreading import api
from lipreading.datasets.alignments import AlignmentTable
from lipreading.datasets.cubes import Dataset
from lipreading.errors import LipreadingError
from tests.support.commands import (
    CHECKOUT,
    build_environment,
    copy_directory,
    read_rows,
    read_rows_by_source,
    run_command,
    run_expecting_error,
    run_json,
    write_manifest,
)
from tests.support.talks import (
    LINES,
    Speech,
    add_subtitle_track,
    format_srt,
    format_textgrid,
    save_talk,
    synthesize_speech,
)
from tests.support.videos import save_video

GERMAN_TEXTGRID = format_textgrid({"words": [(1.0, 1.4, "Grüße"), (1.4, 1.9, "aus"), (1.9, 2.4, "Köln")]})


def get_video_counts(result):
    return result.done, result.rejected, result.skipped


def read_words(table, source):
    rows = [row for row in read_rows(table, "words") if row["source"] == source]
    return [row["word"] for row in sorted(rows, key=lambda row: row["start"])]


def matches_reference(words, *lines):
    """Return whether `words` is a subsequence of the words of `lines`, and has at least 80% of them."""
    reference = " ".join(lines).split()
    remaining = iter(reference)
    return all(word in remaining for word in words) and len(words) >= 0.8 * len(reference)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    directory = tmp_path_factory.mktemp("talks")
    long_speech = synthesize_speech(LINES[:3])
    short_speech = synthesize_speech(LINES[:1])
    save_talk(directory / "2024" / "voice-over.mp4", long_speech, still_lines=[1])
    (directory / "2024" / "voice-over.en.srt").write_text(format_srt(LINES, long_speech.spans, delay=1.5))
    (directory / "2024" / "voice-over.de.srt").write_text(format_srt(["Das Wetter war kalt"], long_speech.spans))
    short_video = save_talk(directory / "no-text.mp4", short_speech)
    add_subtitle_track(short_video, format_srt(LINES, short_speech.spans), directory / "track.mkv", "eng")
    save_talk(directory / "no-audio.mp4", short_speech, has_audio=False)
    save_talk(directory / "silent.mp4", Speech(short_speech.samples * 0, short_speech.spans))
    save_talk(directory / "still.mp4", short_speech, still_lines=[0])
    slide = np.full((256, 256, 3), 70, np.uint8)
    save_video(
        directory / "slides.mp4",
        lambda time: slide,
        seconds=short_speech.seconds,
        audio=lambda times: short_speech.samples / 2**15,
    )
    (directory / "corrupt.mp4").write_bytes(b"no video")
    sidecars = {f"{stem}.txt": LINES[0] for stem in ["english", "no-audio", "silent", "still", "slides", "corrupt"]}
    sidecars |= {
        "mismatch.txt": LINES[4],
        "german.TextGrid": GERMAN_TEXTGRID,
        "translated.fr.srt": format_srt(["Il fait froid"], short_speech.spans),
        "malformed.json": "{",
    }
    for name, text in sidecars.items():
        (directory / name).write_text(text)
        video = directory / f"{name.partition('.')[0]}.mp4"
        if not video.exists():
            shutil.copy(short_video, video)
    return directory


@pytest.fixture(scope="module")
def table(corpus, spark, tmp_path_factory):
    table = tmp_path_factory.mktemp("aligned") / "table"
    assert get_video_counts(api.align(corpus, table, spark)) == (4, 9, 0)
    return table


@pytest.fixture
def small_corpus(corpus, tmp_path):
    directory = tmp_path / "small"
    directory.mkdir()
    for name in ("english.mp4", "english.txt", "german.mp4", "german.TextGrid"):
        shutil.copy(corpus / name, directory)
    return directory


def test_align_accepts_transcript_subtitle_track_and_textgrid(table):
    assert matches_reference(read_words(table, "english.mp4"), LINES[0])
    assert matches_reference(read_words(table, "track.mkv"), LINES[0])
    rows = read_rows(table, "words")
    german_rows = [row for row in rows if row["source"] == "german.mp4"]
    assert [(row["word"], row["start"], row["end"], row["confidence"], row["position"]) for row in german_rows] == [
        ("Grüße", 1.0, 1.4, 1, 0),
        ("aus", 1.4, 1.9, 1, 1),
        ("Köln", 1.9, 2.4, 1, 2),
    ]
    assert all(0.5 <= row["confidence"] <= 1 and not row["model_labelled"] for row in rows)


@pytest.mark.parametrize(("audio_delay", "expected_starts"), [(0.5, [0.6, 1.5]), (-0.5, [0.5])])
def test_align_shifts_word_timestamps_by_audio_offset(audio_delay, expected_starts, tmp_path):
    frame = np.zeros((32, 32, 3), np.uint8)
    save_video(tmp_path / "talk.mkv", lambda time: frame, start=1, audio=np.sin, audio_delay=audio_delay)
    (tmp_path / "talk.TextGrid").write_text(format_textgrid({"words": [(0.1, 0.3, "one"), (1, 1.2, "two")]}))
    api.align(tmp_path / "talk.mkv", tmp_path / "table", check_lips=False)
    starts = [row["start"] for row in read_rows(tmp_path / "table", "words")]
    assert starts == pytest.approx(expected_starts, abs=0.07)  # AAC adds 64 ms of priming samples.


def test_align_omits_voice_over(table):
    assert matches_reference(read_words(table, "2024/voice-over.mp4"), LINES[0], LINES[2])


def test_align_records_reason_for_each_reject(table):
    assert {source: row["reason"] for source, row in read_rows_by_source(table, "rejects").items()} == {
        "no-text.mp4": "no_text",
        "no-audio.mp4": "no_sound",
        "silent.mp4": "no_sound",
        "still.mp4": "not_speaking",
        "slides.mp4": "no_face",
        "mismatch.mp4": "text_mismatch",
        "translated.mp4": "other_language",
        "malformed.mp4": "unreadable_text",
        "corrupt.mp4": "unreadable",
    }


def test_status_lists_words_by_frequency(table):
    summary = run_json("status", table, "--verify")
    row_count = len(read_rows(table, "words"))
    assert (summary["rows"], summary["videos"], summary["rejects"]["no_sound"]) == (row_count, 4, 2)
    assert list(summary["words"].values()) == sorted(summary["words"].values(), reverse=True)
    assert summary["words"]["weather"] == 3
    assert summary["left_out"]["not_speaking"] >= 6
    assert "--min-clips" in run_command("status", table).stdout
    assert len(run_command("status", table, "--clips").stdout.splitlines()) == 1 + row_count + 9


def test_extract_accepts_alignment_table_as_source(corpus, table, spark, tmp_path):
    word_rows = read_rows(table, "words")
    assert api.extract(table, tmp_path / "dataset", spark).extracted == len(word_rows)
    cube_rows = read_rows(tmp_path / "dataset")
    assert {(row["source"], row["start"], row["end"], row["label"]) for row in cube_rows} == {
        (row["source"], row["start"], row["end"], row["word"].lower()) for row in word_rows
    }
    assert len({(row["source"], row["split"]) for row in cube_rows}) == 4
    dataset = Dataset.open(tmp_path / "dataset")
    assert dataset.source_roots == [str(corpus)]
    assert dataset.log.commit_metadata[-1]["words_table"] == str(table)


def test_extract_sentences_groups_only_consecutive_words(table, spark, tmp_path):
    api.extract(table, tmp_path, spark, sentences=True)
    word_rows = read_rows(table, "words")
    positions = {(row["source"], row["start"]): row["position"] for row in word_rows}
    sentences = [[positions.pop((row["source"], start)) for start in row["word_starts"]] for row in read_rows(tmp_path)]
    # A word that may cover omitted speech is in no sentence. Here one word is a false alarm, in two videos.
    ambiguous_keys = {
        (row["source"], row["start"]) for row in word_rows if row["speech_before"] and row["speech_after"]
    }
    assert positions.keys() == ambiguous_keys
    assert len(positions) <= 2
    assert max(map(len, sentences)) > 3
    assert all(sentence == list(range(sentence[0], sentence[-1] + 1)) for sentence in sentences)


def test_align_rerun_processes_only_changed_videos(small_corpus, spark, tmp_path):
    table = tmp_path / "table"
    api.align(small_corpus, table, spark)
    original_rows = read_rows(table, "words")
    os.utime(small_corpus / "english.txt", (1, 1))
    assert get_video_counts(api.align(small_corpus, table, spark)) == (0, 0, 2)
    assert read_rows(table, "words") == original_rows

    (small_corpus / "german.TextGrid").write_text(GERMAN_TEXTGRID.replace("Köln", "Bonn"))
    assert get_video_counts(api.align(small_corpus, table, spark)) == (1, 0, 1)
    assert read_words(table, "german.mp4") == ["Grüße", "aus", "Bonn"]

    for shard in (table / "words").iterdir():
        shard.write_bytes(b"")
    assert get_video_counts(api.align(small_corpus, table, spark)) == (2, 0, 0)
    assert len(read_rows(table, "words")) == len(original_rows)

    assert get_video_counts(api.align(small_corpus, table, spark, min_confidence=1)) == (1, 1, 0)
    assert read_words(table, "english.mp4") == []


def test_extract_raises_when_videos_move_or_change_after_alignment(small_corpus, corpus, spark, tmp_path):
    table = tmp_path / "table"
    dataset = tmp_path / "dataset"
    word_count = api.align(small_corpus, table, spark).new_words
    moved_corpus = small_corpus.rename(tmp_path / "moved")
    with pytest.raises(LipreadingError, match="no longer in"):
        api.extract(table, dataset, spark)
    assert get_video_counts(api.align(moved_corpus, table, spark)) == (0, 0, 2)
    word_count += api.align(copy_directory(corpus / "2024", tmp_path / "more"), table, spark).new_words
    result = api.extract(table, dataset, spark, dry_run=True)
    assert (result.extracted, result.rejected) == (word_count, 0)
    shutil.copy(corpus / "still.mp4", moved_corpus / "english.mp4")
    with pytest.raises(LipreadingError, match=r"english\.mp4 has changed since it was aligned"):
        api.extract(table, dataset, spark)


def test_align_supports_manifest_and_table_on_s3(small_corpus, spark, store, proxy, tmp_path):
    manifest_rows = [("english.mp4", "test", "ann"), ("absent.mp4", "", "")]
    write_manifest(small_corpus / "talks.csv", manifest_rows, "path,split,speaker")
    manifest = f"{store.upload(small_corpus, 'align/talks')}/talks.csv"
    table = f"s3://{BUCKET}/align/table"
    assert get_video_counts(api.align(manifest, table, spark)) == (1, 1, 0)
    assert get_video_counts(api.align(manifest, table, spark)) == (0, 1, 1)
    api.extract(table, tmp_path / "dataset", spark)
    rows = sorted(read_rows(tmp_path / "dataset"), key=lambda row: row["start"])
    assert matches_reference([row["label"] for row in rows], LINES[0])
    assert {(row["split"], row["speaker"]) for row in rows} == {("test", "ann")}


def test_extract_assigns_segments_of_one_lrs_recording_to_one_split(corpus, spark, tmp_path):
    directory = tmp_path / "lrs" / "pretrain" / "0af00UcTOSc"
    directory.mkdir(parents=True)
    transcript = "Text:  COLD\nConf:  4\n\nWORD START END ASDSCORE\nCOLD 1.5 1.9 5\n"
    for index in range(5):
        shutil.copy(corpus / "no-audio.mp4", directory / f"{index:05}.mp4")
        (directory / f"{index:05}.txt").write_text(transcript)
    api.align(tmp_path / "lrs", tmp_path / "table", spark, check_lips=False)
    assert api.extract(tmp_path / "table", tmp_path / "dataset", spark).extracted == 5
    assert len({row["split"] for row in read_rows(tmp_path / "dataset")}) == 1


def test_align_requires_word_timestamps_when_language_is_not_english(small_corpus, corpus, table, spark, tmp_path):
    assert "TextGrid" in run_expecting_error("align", corpus / "2024", tmp_path / "table", "--language", "de")
    assert not (tmp_path / "table").exists()
    result = api.align(small_corpus, tmp_path / "table", spark, language="de")
    assert (get_video_counts(result), result.reasons) == ((1, 1, 0), {"other_language": 1})
    with pytest.raises(LipreadingError, match="was made with --language en"):
        api.align(corpus, table, spark, language="de")


def test_align_job_prints_valid_json_under_spark_submit(small_corpus, tmp_path):
    submit = [CHECKOUT / "scripts/submit.sh", "--master", "local[1]"]
    job = [CHECKOUT / "jobs/align.py", small_corpus, tmp_path / "table", "--json"]
    process = subprocess.run([*submit, *job], capture_output=True, env=build_environment())
    assert process.returncode == 0, process.stdout
    assert json.loads(process.stdout)["done"] == 2


@pytest.mark.skipif(bool(find_spec("transformers")), reason="the transcribe extra is installed")
def test_transcribe_prints_install_hint_when_extra_is_missing(small_corpus, tmp_path):
    assert "[transcribe]" in run_expecting_error("align", small_corpus, tmp_path / "table", "--transcribe")


@pytest.mark.skipif(not find_spec("transformers"), reason="requires the transcribe extra: make test-transcribe")
def test_transcribe_uses_whisper_when_video_has_no_text(small_corpus, spark, tmp_path):
    table = tmp_path / "table"
    (small_corpus / "english.txt").unlink()
    # Use the second line, because Whisper transcribes this voice's "the weather" as "but whenever".
    save_talk(small_corpus / "english.mp4", synthesize_speech(LINES[1:2]))
    assert api.align(small_corpus, table, spark).reasons == {"no_text": 1}
    assert get_video_counts(api.align(small_corpus, table, spark, transcribe=True)) == (1, 0, 1)
    assert matches_reference(read_words(table, "english.mp4"), LINES[1])
    rows = AlignmentTable.open(table).read_columns("words", ["source", "model_labelled"]).to_pylist()
    assert {tuple(row.values()) for row in rows} == {("english.mp4", True), ("german.mp4", False)}
