"""Tests for the web app, in Chromium."""

import base64

import numpy as np
import pytest
from playwright.sync_api import expect

from benchmarks.browser import launch_chromium
from lipreading.api import serve
from lipreading.enrollment.profile import Profile
from lipreading.vision.landmarks import download
from tests.support.app_page import open_app
from tests.support.commands import INJECTION_LABEL, render_video_bytes, wait_until
from tests.support.serving import render_phrase, render_rest, render_word

HEBREW_PHRASE = "אני צמא!"


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def profile(profile_server):
    """Provide the server's profile, with one example each of two phrases."""
    profile = Profile.open(profile_server.to_json()["model"])
    profile.add_frames("Water, please", render_phrase(0), 25)
    profile.add_frames(HEBREW_PHRASE, render_phrase(1), 25)
    return profile


def count_examples(profile):
    return {phrase.text: len(phrase.examples) for phrase in profile.list_phrases()}


def test_keyboard_user_teaches_phrase_that_is_then_spoken(browser, profile_server):
    with open_app(browser, profile_server.url) as app:
        page = app.page
        app.play_frames(render_rest())
        app.wait_for_text("Your mouth is in clear view")
        app.assert_accessible()
        app.activate_with_keyboard("Teach your first phrase")
        expect(page.get_by_label("What do you want to say?")).to_be_focused()
        page.keyboard.press("Enter")
        app.wait_for_text("Type the phrase first")
        page.keyboard.type(INJECTION_LABEL)
        app.tab_to("Hold to record")
        page.keyboard.down("Space")
        app.wait_for_text("Mouth it now")
        app.play_frames(render_phrase(0))
        expect(page.locator("#mouth-box")).to_be_visible()
        page.keyboard.up("Space")
        expect(page.get_by_role("heading", name="Is the whole phrase there?")).to_be_focused()
        app.assert_accessible()
        app.activate_with_keyboard("Keep it")
        app.activate_with_keyboard("Start speaking")
        app.wait_for_text("Mouth one of your phrases")
        app.play_frames(render_phrase(0))
        expect(page.locator("#speak-phrase")).to_have_text(INJECTION_LABEL)
        expect(page.locator("#announcer")).to_have_text(INJECTION_LABEL)
        assert app.get_spoken() == [[INJECTION_LABEL, "Emma"]]
        app.assert_accessible()


def test_unsure_answer_offers_choices_and_stores_correction(browser, profile):
    with serve(profile.path, port=0, threshold=1, block=False) as server, open_app(browser, server.url) as app:
        app.play_frames(render_rest() + render_phrase(2) + render_rest(20))
        app.wait_for_text("Which did you mean?")
        app.assert_accessible()
        assert app.get_spoken() == []
        app.find_button("Water, please").click()
        app.wait_for_text("Saved as a new example")
        assert count_examples(profile) == {"Water, please": 2, HEBREW_PHRASE: 1}
        app.page.keyboard.press("1")  # A second choice replaces the first.
        wait_until(lambda: count_examples(profile) == {"Water, please": 1, HEBREW_PHRASE: 2})
        assert app.get_spoken() == [["Water, please", "Emma"], [HEBREW_PHRASE, "Carmit"]]
        expect(app.page.locator("#speak-phrase")).to_have_css("direction", "rtl")
        app.find_button("Undo").click()
        wait_until(lambda: count_examples(profile) == {"Water, please": 1, HEBREW_PHRASE: 1})
        app.page.get_by_role("region", name="Or choose one").get_by_role("button", name="Water").click()
        expect(app.page.locator("#speak-phrase")).to_have_text("Water, please")


def test_phrases_are_edited_with_undo_and_saved_to_file(browser, profile_server, profile):
    with open_app(browser, f"{profile_server.url}/#phrases") as app:
        page = app.page
        with page.expect_download() as saved:
            app.find_button("Save to a file").click()
        app.find_button("Rename: Water").click()
        page.keyboard.type(INJECTION_LABEL + "\n")
        expect(page.get_by_role("heading", name=INJECTION_LABEL)).to_be_focused()
        page.get_by_text("1 example").first.click()
        app.find_button("Delete example 1").click()
        app.wait_for_text("cannot be recognized")
        app.assert_accessible()
        app.find_button(f"Delete: {HEBREW_PHRASE}").click()
        app.wait_for_text("1 phrase")
        assert count_examples(profile) == {INJECTION_LABEL: 0}
        for expected_text in ["Before that: Deleted example 1", "Before that: Renamed", "Water, please"]:
            page.keyboard.press("Control+z")
            app.wait_for_text(expected_text)
        assert count_examples(profile) == {"Water, please": 1, HEBREW_PHRASE: 1}

        page.evaluate("voices.length = 1")  # Only the network voice remains.
        app.find_button("Say: Water").click()
        app.wait_for_text("shown but not spoken")
        assert app.get_spoken() == []

        app.find_button("Delete: Water").click()
        app.wait_for_text("1 phrase")
        page.locator("#phrases-file").set_input_files(saved.value.path())
        app.wait_for_text("Added 1 example from the file")
        app.wait_for_text("2 phrases")


def test_face_problems_and_server_restart_are_explained(browser, data_home):
    face = render_phrase(0)[0]
    with serve(port=0, block=False) as server, open_app(browser, server.url) as app:
        app.play_frames([np.full_like(face, 128)] * 18)
        app.wait_for_text("Your face is not in view")
        app.play_frames([face // 8] * 18)
        app.wait_for_text("It is too dark")
        server.close()
        app.wait_for_text("program has stopped")
        with serve(port=server.url.rpartition(":")[2], block=False):
            app.wait_for_camera()


def test_failed_model_download_is_explained_and_retried(browser, data_home, tmp_path, monkeypatch):
    model_path = download.find_landmark_model("mediapipe")
    monkeypatch.delenv("LIPREADING_MEDIAPIPE", raising=False)
    monkeypatch.setattr(download, "_ENVIRONMENT_DIRECTORY", tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    with serve(port=0, block=False) as server, open_app(browser, server.url) as app:
        app.wait_for_text("could not be downloaded")
        app.assert_accessible()
        monkeypatch.setenv("LIPREADING_MEDIAPIPE", str(model_path))
        app.find_button("Try again").click()
        app.wait_for_camera()


@pytest.mark.parametrize(
    ("error_name", "expected_text"),
    [("NotAllowedError", "The camera is blocked"), ("NotFoundError", "No camera was found")],
)
def test_unavailable_camera_is_explained(browser, word_server, error_name, expected_text):
    script = f"navigator.mediaDevices.getUserMedia = () => Promise.reject(new DOMException('', '{error_name}'));"
    with open_app(browser, word_server.url, has_scripted_camera=False, init_script=script) as app:
        app.wait_for_text(expected_text)


def test_trained_model_shows_captions_and_reads_dropped_video(browser, word_server):
    drop_file = """([name, content]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([Uint8Array.from(atob(content), (byte) => byte.charCodeAt(0))], name));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
    }"""
    with open_app(browser, word_server.url) as app:
        app.play_frames(render_word("up") + render_word("up")[-1:] * 10)
        expect(app.page.get_by_role("log").locator("p")).to_have_count(1)
        app.page.evaluate(drop_file, ["<b>up</b>.mp4", base64.b64encode(render_video_bytes("up", 1)).decode()])
        expect(app.page.locator(".ranking li").first).to_be_visible()
        app.wait_for_text("<b>up</b>.mp4")
        app.assert_accessible()
        app.page.evaluate(drop_file, ["notes.txt", "dGV4dA=="])
        app.wait_for_text("This file is not a video")


def test_docs_page_sends_request(browser, word_server):
    with open_app(browser, f"{word_server.url}/docs", has_scripted_camera=False) as app:
        app.page.get_by_text("/v1/predict", exact=True).click()
        video = {"name": "up.mp4", "mimeType": "video/mp4", "buffer": render_video_bytes("up", 1)}
        app.page.get_by_label("video").set_input_files(video)
        app.find_button("Send").click()
        app.wait_for_text('"path": "up.mp4"')
