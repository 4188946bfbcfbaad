"""Tests the web app with Chromium's own webcam, which plays a video file in a loop and in real time."""

import os

from playwright.sync_api import expect

from benchmarks.browser import launch_chromium
from tests.support.app_page import open_app, write_webcam_file
from tests.support.commands import wait_until
from tests.support.serving import decode_video, render_phrase

_REST_FRAME_COUNT = 40


def test_empty_page_leads_to_spoken_phrase(request, profile_server, tmp_path):
    """The video is GRID's if that is available. A busy machine drops frames, so an attempt may need repeating."""
    frames = render_phrase(0)
    if os.environ.get("LIPREADING_TEST_DATA"):
        frames = decode_video(request.getfixturevalue("real_data") / "grid" / "s1" / "bbaf2n.mp4")
    flags = write_webcam_file(tmp_path / "webcam.y4m", frames + frames[-1:] * _REST_FRAME_COUNT)
    with (
        launch_chromium(*flags) as browser,
        open_app(browser, profile_server.url, has_scripted_camera=False, permissions=["camera"]) as app,
    ):
        app.wait_for_text("Your mouth is in clear view")
        app.find_button("Teach your first phrase").click()
        app.page.get_by_label("What do you want to say?").fill("Bin blue at F two now")

        def record_example():
            app.find_button("Record after a countdown").click()
            expect(app.page.locator("#teach-review, #teach-error").filter(visible=True)).to_have_count(1)
            return app.find_button("Keep it").is_visible()

        wait_until(record_example)
        app.find_button("Keep it").click()
        app.find_button("Start speaking").click()

        def get_spoken_phrases():
            app.page.keyboard.press("1")  # This has an effect only if the app is unsure.
            return app.get_spoken()

        assert wait_until(get_spoken_phrases)[0] == ["Bin blue at F two now", "Emma"]
