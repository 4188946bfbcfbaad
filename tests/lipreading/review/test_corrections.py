"""Tests of the review page's audio playback and label corrections, in Chromium."""

import csv

import numpy as np
import pytest
from playwright.sync_api import expect

from lipreading.corpus.label_file import read_label_file
from lipreading.datasets.cubes import Dataset
from lipreading.review.preview import PreviewConfig, build_preview_rows
from lipreading.storage.location import Location
from tests.lipreading.review.helpers import create_clip, read_page_data, write_clips, write_page
from tests.lipreading.review.test_page import open_tab, press_keys
from tests.support.datasets import compact_dataset
from tests.support.tone_datasets import write_tone_segments

CLIPS = [create_clip(f"={index}.mp4", label="abc"[index], lip_movement=0.1 + index) for index in range(3)]
CLIP_IDS = [clip["clip_id"] for clip in CLIPS]
# Records each element that the page plays, because it is not in the document.
PLAY_RECORDER = """
const play = HTMLMediaElement.prototype.play;
window.playCount = 0;
HTMLMediaElement.prototype.play = function () {
  window.audio = this;
  window.playCount++;
  return play.call(this);
};
"""
DECODE_AUDIO = """async () => {
  const bytes = Uint8Array.from(atob(audio.src.split(",")[1]), (character) => character.charCodeAt(0));
  return [...(await new OfflineAudioContext(1, 1, 16000).decodeAudioData(bytes.buffer)).getChannelData(0)];
}"""


@pytest.fixture
def tab(browser_context, tmp_path):
    write_page(write_clips(tmp_path / "dataset", CLIPS), tmp_path / "review.html")
    return open_tab(browser_context, tmp_path / "review.html")


def type_label(tab, label, key="Enter"):
    press_keys(tab, "e Delete")
    tab.keyboard.insert_text(label)
    press_keys(tab, key)


def download_labels(tab):
    with tab.expect_download() as download:
        tab.locator("#saveLabels").click()
    assert download.value.suggested_filename == "dataset-labels.csv"
    return download.value.path()


def test_saved_labels_stay_text_and_are_read_by_relabel(tab):
    labels = ['=HYPERLINK("x"),1', "<img src=x onerror=alert(1)> نعم"]
    for label in labels:
        type_label(tab, label)
        press_keys(tab, "ArrowRight")
    tab.reload()
    expect(tab.locator(".card b")).to_have_text([*labels, "c"])
    path = download_labels(tab)
    assert read_label_file(Location.parse(path), str) == dict(zip(CLIP_IDS, labels, strict=False))
    cells = [cell for row in csv.reader(path.read_text("utf-8-sig").splitlines()) for cell in row]
    assert not any(cell.startswith("=") for cell in cells)


def test_correction_is_cancelled_undone_and_cleared(tab):
    label = tab.locator("#card-0 b")
    type_label(tab, "cancelled", "Escape")
    expect(tab.locator("#saveLabels")).to_be_hidden()
    type_label(tab, "first")
    type_label(tab, "second")
    expect(tab.locator("#properties")).to_contain_text("stored labela")
    press_keys(tab, "x u u")
    expect(label).to_have_text("first")
    type_label(tab, " ")
    expect(label).to_have_text("a")
    expect(tab.locator("#saveLabels")).to_be_hidden()


def test_click_on_other_clip_commits_label_to_edited_clip(tab):
    tab.locator("#labelInput").fill("typed")
    tab.locator("#card-2 canvas").click()
    expect(tab.locator(".card b")).to_have_text(["typed", "b", "c"])
    expect(tab.locator("#labelInput")).to_have_value("c")
    tab.locator("[name=mark]").select_option("corrected")
    expect(tab.locator(".card b")).to_have_text(["typed"])


def test_new_page_deletes_only_applied_corrections(tab, tmp_path):
    type_label(tab, "Applied")
    press_keys(tab, "ArrowRight")
    type_label(tab, "pending")
    compact_dataset(tmp_path / "dataset", {CLIP_IDS[0]: {"label": "applied"}})
    write_page(tmp_path / "dataset", tmp_path / "review.html")
    tab.reload()
    assert read_label_file(Location.parse(download_labels(tab)), str) == {CLIP_IDS[1]: "pending"}
    expect(tab.locator("#sound")).to_be_hidden()


def test_unlabeled_dataset_plays_audio_of_selected_clip(browser_context, tmp_path):
    write_tone_segments(tmp_path / "dataset", [12, 20])
    write_page(tmp_path / "dataset", tmp_path / "review.html")
    dataset = Dataset.open(tmp_path / "dataset")
    waveforms = {
        row["clip_id"]: row["audio"] for shard in dataset.list_shards("cubes") for row in dataset.iter_rows(shard)
    }
    browser_context.add_init_script(PLAY_RECORDER)
    tab = open_tab(browser_context, tmp_path / "review.html")
    expect(tab.locator("#labelInput")).to_be_hidden()
    tab.locator("#speed").select_option("1")
    assert tab.evaluate("playCount") == 0
    for key, clip in zip(["a", "ArrowRight"], read_page_data(tmp_path / "review.html")["clips"], strict=False):
        press_keys(tab, key)
        tab.evaluate("playCount = 0")
        tab.wait_for_function("() => playCount >= 2 && audio.currentTime > 0.1")
        expected = waveforms[clip["clip_id"]]
        actual = np.reshape(tab.evaluate(DECODE_AUDIO)[: expected.size], expected.shape)
        assert np.abs(np.fft.rfft(actual)).argmax(axis=1) == pytest.approx(
            np.abs(np.fft.rfft(expected)).argmax(axis=1), abs=1
        )
    press_keys(tab, "Space")
    tab.wait_for_function("() => audio.paused")
    assert {row.title for row in build_preview_rows(dataset, PreviewConfig(), None)} == {"(no label)"}
