"""End-to-end tests on synthetic sentence videos: extraction, training, evaluation and transcription."""

import json
import re
from dataclasses import asdict, replace

import numpy as np
import pytest

from lipreading import api
from lipreading.datasets.cubes import Dataset
from lipreading.quality.statistics import summarize_dataset
from lipreading.synthetic.corpus import interpolate_lip_shape, write_video
from lipreading.synthetic.faces import FaceAppearance, FaceRenderer, LipShape
from tests.support.commands import (
    INJECTION_LABEL,
    read_rows,
    read_rows_by_source,
    run_command,
    run_expecting_error,
    run_json,
    write_manifest,
)
from trainer import api as trainer_api

WORDS = ("up", "down", "open")
WORD_SECONDS = 0.48
MARGIN_SECONDS = 0.6
TEST_SENTENCE = ["down", "up", "down", "open"]
TRAINING_FACE = FaceRenderer(FaceAppearance.from_seed(1))
OOD_FACE = FaceRenderer(replace(FaceAppearance.from_seed(1), mouth_y=161))
BLACK_FRAME = np.zeros_like(TRAINING_FACE.render(LipShape()))
LABEL_OVERRIDES = {"open": f"a{INJECTION_LABEL}a"}


def render_sentence(words, face=TRAINING_FACE):
    """Return the frames in which `face` says `words`, with a margin of closed lips on both sides."""
    frame_count = round(25 * (MARGIN_SECONDS + WORD_SECONDS * len(words) + MARGIN_SECONDS))
    if not words:
        return [face.render(LipShape())] * frame_count
    positions = (np.arange(frame_count) / 25 - MARGIN_SECONDS) / WORD_SECONDS
    word_indices = np.clip(positions, 0, len(words) - 1).astype(int)
    return [
        face.render(interpolate_lip_shape(words[index], position - index))
        for index, position in zip(word_indices, positions, strict=True)
    ]


def write_sentence_video(path, *sentences, face=TRAINING_FACE):
    write_video(path, [frame for words in sentences for frame in render_sentence(words, face)])
    return path


def get_word_spans(words):
    boundaries = [round(MARGIN_SECONDS + index * WORD_SECONDS, 2) for index in range(len(words) + 1)]
    return list(zip(words, boundaries[:-1], boundaries[1:], strict=True))


def format_label(words):
    return " ".join(LABEL_OVERRIDES.get(word, word) for word in words)


@pytest.fixture(scope="module")
def job_directory(tmp_path_factory):
    """A directory with a dataset, a run, its export, and three videos to transcribe."""
    directory = tmp_path_factory.mktemp("sentences")
    rng = np.random.default_rng(0)
    rows = []
    for index, split in enumerate(["train"] * 18 + ["val"] * 8 + ["test"] * 4):
        words = [WORDS[word_index % 3] for word_index in rng.integers(3) + np.cumsum(rng.integers(1, 3, 3))]
        # Each video has its own horizontal offset, so that two with the same words are not exact duplicates.
        write_video(directory / f"{index}.mp4", (np.roll(frame, index - 15, 1) for frame in render_sentence(words)))
        rows += [(f"{index}.mp4", format_label([word]), split, *span) for word, *span in get_word_spans(words)]
    manifest = write_manifest(directory / "words.csv", rows)
    assert api.extract(manifest, directory / "dataset", sentences=True, size="30x50").extracted == 30
    trained = trainer_api.train(
        directory / "dataset",
        directory / "run",
        model_options={"width": 64},
        epochs=15,
        batch_size=4,
        precision="float32",
        weight_decay=0.1,
    )
    assert trained.val_wer < 0.1
    trainer_api.export(directory / "run", directory / "export")
    write_sentence_video(directory / "spoken.mp4", TEST_SENTENCE)
    write_sentence_video(directory / "still.mp4", [])
    write_sentence_video(directory / "ood.mp4", TEST_SENTENCE, face=OOD_FACE)
    return directory


def test_sentence_row_stores_word_timestamps(job_directory):
    row = read_rows_by_source(job_directory / "dataset")["0.mp4"]
    assert (row["start"], row["end"], row["word_starts"]) == (0.6, 2.04, [0.6, 1.08, 1.56])
    assert row["frames"] == len(row["cube"]) // (30 * 50) == len(row["lip_movements"]) == 62
    assert row["time"] - row["frames"] // 2 / 25 == pytest.approx(0.08)
    summary = summarize_dataset(Dataset.open(job_directory / "dataset"))
    assert summary["cubes"] == 30
    assert sum(summary["words"]["up"].values()) > 20


def test_extract_keeps_whole_grid_videos_and_reextracts_when_timestamps_change(tmp_path):
    corpus = tmp_path / "grid"
    corpus.mkdir()
    for index in range(5):
        words = [WORDS[index % 3], WORDS[index // 3]]
        write_sentence_video(corpus / f"{index}.mp4", words)
        lines = [f"{start * 25000:.0f} {end * 25000:.0f} {word}" for word, start, end in get_word_spans(words)]
        (corpus / f"{index}.align").write_text("\n".join(["0 15000 sil", *lines]))
    api.extract(corpus, tmp_path / "dataset", sentences=True)
    rows = read_rows_by_source(tmp_path / "dataset")
    assert (rows["1.mp4"]["label"], rows["1.mp4"]["frames"]) == ("down up", 54)
    assert rows["1.mp4"]["word_ends"] == [1.08, 1.56]
    assert {row["split"] for row in rows.values()} == {"train", "val", "test"}
    (corpus / "1.align").write_text("15000 26000 down\n26000 39000 up")
    result = api.extract(corpus, tmp_path / "dataset")
    assert (result.extracted, result.skipped) == (1, 4)
    assert read_rows_by_source(tmp_path / "dataset")["1.mp4"]["word_ends"] == [1.04, 1.56]


def test_extract_trims_or_rejects_untimed_sentences_with_missing_face(tmp_path):
    frames = render_sentence(["up", "down"])
    write_sentence_video(tmp_path / "complete.mp4", ["down", "up"])
    write_video(tmp_path / "gap.mp4", [*frames[:20], *[BLACK_FRAME] * 8, *frames[28:]])
    write_video(tmp_path / "cut.mp4", [*frames[:46], *[BLACK_FRAME] * 8])
    write_video(tmp_path / "long.mp4", [BLACK_FRAME] * 760)
    manifest_rows = [(f"{name}.mp4", '"Up, down!"', "", "", "") for name in ("complete", "gap", "cut", "long")]
    api.extract(write_manifest(tmp_path / "untimed.csv", manifest_rows), tmp_path / "dataset", sentences=True)
    extracted = {
        source: (row["label"], row["frames"], row["word_starts"])
        for source, row in read_rows_by_source(tmp_path / "dataset").items()
    }
    assert extracted == {"complete.mp4": ("up down", 54, None), "cut.mp4": ("up down", 46, None)}
    reasons = {source: row["reason"] for source, row in read_rows_by_source(tmp_path / "dataset", "rejects").items()}
    assert reasons == {"gap.mp4": "no_face", "long.mp4": "out_of_range"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frames": 11}, "takes no --frames"),
        ({"crop": "box"}, "single words"),
        ({"min_clips": 2}, "--min-clips.* applies to datasets of single words"),
    ],
)
def test_extract_sentences_raises_for_word_only_option(options, message, tmp_path):
    with pytest.raises(api.LipreadingError, match=message):
        api.extract(tmp_path, tmp_path / "dataset", sentences=True, **options)


def test_evaluate_reports_errors_forced_by_grammar(job_directory, tmp_path, monkeypatch):
    # Most test videos are shifted copies of training videos, which `evaluate` would exclude.
    monkeypatch.setattr(
        "trainer.evaluation.contamination.find_lineage_copies",
        lambda run, candidates, contents, dataset: np.full(len(contents), -1),
    )
    run_directory = job_directory / "run"
    dataset = job_directory / "dataset"
    assert trainer_api.evaluate(run_directory, dataset).wer < 0.1
    (tmp_path / "grammar.txt").write_text("down")
    result = trainer_api.evaluate(run_directory, dataset, grammar=tmp_path / "grammar.txt", out=tmp_path)
    labels = [row["label"].split() for row in read_rows(dataset) if row["split"] == "test"]
    assert (result.deletions, result.substitutions) == (8, sum("down" not in label for label in labels))
    assert result.wer_interval[0] < result.wer == (8 + result.substitutions) / 12 < result.wer_interval[1]
    html = (tmp_path / "report.html").read_text()
    assert html.count("<del>") == 1 + 8 + result.substitutions  # The legend has one too.
    assert "<script>" not in html
    assert "&lt;script&gt;" in html


def test_predict_returns_timed_text_and_abstains_on_still_lips_and_ood_speaker(job_directory):
    export = job_directory / "export"
    videos = [job_directory / f"{name}.mp4" for name in ("spoken", "still", "ood")]
    spoken, still, ood = run_json("predict", export, *videos)["videos"]
    assert spoken["text"] == format_label(TEST_SENTENCE)
    midpoints = [(start + end) / 2 for _, start, end in get_word_spans(TEST_SENTENCE)]
    assert [word["time"] for word in spoken["words"]] == pytest.approx(midpoints, abs=0.12)
    assert (spoken["doubt"], still["text"], still["doubt"], ood["doubt"]) == (None, "", "still_lips", "unfamiliar")
    run_transcript = api.LipReader(job_directory / "run").transcribe(videos[0])
    export_probabilities = [word["probability"] for word in spoken["words"]]
    assert [word.probability for word in run_transcript.words] == pytest.approx(export_probabilities, abs=1e-3)
    padding = [BLACK_FRAME] * 25
    delayed = api.LipReader(export).transcribe_frames([*padding, *render_sentence(TEST_SENTENCE), *padding], 25)
    assert [word.time - 1 for word in delayed.words] == pytest.approx(midpoints, abs=0.12)
    assert "transcribes sentences" in run_expecting_error("predict", export, videos[0], "--at", 1)


def test_predict_table_matches_transcribe_and_persists_grammar(job_directory, tmp_path):
    export = job_directory / "export"
    table = tmp_path / "table"
    grammar = tmp_path / "grammar.jsgf"
    grammar.write_text("#JSGF V1.0;\ngrammar g;\npublic <s> = down up*;")
    manifest = write_manifest(tmp_path / "videos.csv", [[job_directory / "spoken.mp4"]], "path")
    api.predict_table(export, manifest, table, grammar=grammar)
    write_manifest(manifest, [[job_directory / name] for name in ("spoken.mp4", "still.mp4", "0.mp4")], "path")
    assert api.predict_table(export, manifest, table).done == 2
    reader = api.LipReader(export, grammar=grammar)
    for source, row in read_rows_by_source(table, "predictions").items():
        transcript = reader.transcribe(source)
        assert (row["text"], row["doubt"]) == (transcript.text, transcript.doubt)
        assert row["words"] == [asdict(word) for word in transcript.words]
        assert re.fullmatch("|down( up)*", row["text"])
    grammar.write_text("up")
    with pytest.raises(api.LipreadingError, match="another --grammar"):
        api.predict_table(export, manifest, table, grammar=grammar)


STREAM_SENTENCES = [["up", "down"], [], [], ["open", "up", "open"], ["down", "up", "down"]]


def test_listen_emits_words_and_writes_subtitles(job_directory, tmp_path):
    video = write_sentence_video(tmp_path / "long.mp4", *STREAM_SENTENCES)
    process = run_command("listen", job_directory / "export", video, "--subtitles", tmp_path / "subtitles.vtt")
    events = [json.loads(line) for line in process.stdout.splitlines()]
    assert " ".join(event["word"] for event in events) == " ".join(map(format_label, filter(None, STREAM_SENTENCES)))
    assert [events[0]["time"], events[-1]["time"]] == pytest.approx([0.84, 9.0], abs=0.12)
    cues = re.findall(r"--> .*\n(.*)", (tmp_path / "subtitles.vtt").read_text())
    assert (cues[0], cues[-1]) == ("up down", "down up down")


def test_listener_with_grammar_emits_only_its_sentences(job_directory, tmp_path):
    (tmp_path / "grammar.txt").write_text("up down\ndown up down")
    listener = api.Listener(job_directory / "export", grammar=tmp_path / "grammar.txt")
    words = []
    latencies = []
    for frame_index, frame in enumerate(frame for sentence in STREAM_SENTENCES for frame in render_sentence(sentence)):
        for event in listener.add(frame):
            words.append(event.word)
            latencies.append(frame_index / 25 - event.time)
    assert words[0] == "up"
    assert latencies[0] < 5
    assert words + [event.word for event in listener.finish()] == [*STREAM_SENTENCES[0], *STREAM_SENTENCES[-1]]


def test_listen_warns_once_for_ood_speaker(job_directory):
    process = run_command("listen", job_directory / "export", job_directory / "ood.mp4")
    assert not process.stdout
    assert process.stderr.count("out of distribution") == 1
