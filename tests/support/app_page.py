"""Drives the web app in Chromium."""

import base64
from contextlib import contextmanager
from pathlib import Path

import av
from playwright.sync_api import expect

from lipreading.config import FPS
from tests.support.serving import TIMEOUT_SECONDS, encode_image

expect.set_options(timeout=1000 * TIMEOUT_SECONDS)

# Headless Chromium has no voice. The network voice is the default, as it is in some browsers.
_SPEECH_SCRIPT = """
window.spoken = [];
window.voices = [
  { name: "Cloud", voiceURI: "cloud", lang: "en-US", localService: false, default: true },
  { name: "Emma", voiceURI: "emma", lang: "en-US", localService: true },
  { name: "Carmit", voiceURI: "carmit", lang: "he-IL", localService: true },
];
Object.defineProperty(SpeechSynthesisUtterance.prototype, "voice", { writable: true });
speechSynthesis.getVoices = () => voices;
speechSynthesis.speak = (utterance) => spoken.push([utterance.text, utterance.voice?.name]);
"""


class AppPage:
    def __init__(self, page):
        self.page = page

    def find_button(self, name):
        return self.page.get_by_role("button", name=name).or_(self.page.get_by_role("link", name=name)).first

    def wait_for_text(self, text):
        expect(self.page.locator("main, #toast").get_by_text(text).filter(visible=True).first).to_be_visible()

    def open_view(self, name):
        link = self.page.get_by_role("navigation").get_by_role("link", name=name)
        link.click()
        expect(link).to_have_attribute("aria-current", "page")

    def wait_for_camera(self):
        expect(self.page.locator("#camera-bar")).to_be_visible()

    def play_frames(self, frames):
        """Show `frames` to the scripted camera, and return when the server has processed all of them."""
        self.wait_for_camera()
        images = [base64.b64encode(encode_image(pixels, "JPEG")).decode() for pixels in frames]
        self.page.evaluate("images => playFrames(images)", images)

    def tab_to(self, name):
        """Press Tab until the control whose accessible name is `name` has the focus."""
        control = self.find_button(name)
        expect(control).to_be_visible()
        for _ in range(40):
            self.page.keyboard.press("Tab")
            if control.evaluate("control => control === document.activeElement"):
                return
        raise AssertionError(f"Tab does not reach {name!r}")

    def activate_with_keyboard(self, name):
        self.tab_to(name)
        self.page.keyboard.press("Enter")

    def get_spoken(self):
        """Return a [text, voice name] pair for each utterance so far."""
        return self.page.evaluate("spoken")

    def assert_accessible(self):
        """Assert that the page does not scroll sideways, and that each visible control is named and 44 px high."""
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        invalid_controls = self.page.evaluate("""
            [...document.querySelectorAll("button, .button, nav a, input, select, summary")]
              .filter((control) => control.checkVisibility())
              .filter((control) => control.getBoundingClientRect().height < 44
                || !(control.ariaLabel || control.labels?.length || control.innerText.trim()))
              .map((control) => control.outerHTML)
        """)
        assert invalid_controls == []


@contextmanager
def open_app(browser, url, width=390, has_scripted_camera=True, init_script="", **context_options):
    """Yield the app at `url`. On exit, assert that it had no script error and contacted no other origin."""
    viewport = {"width": width, "height": 844 if width < 800 else 800}
    with browser.new_context(viewport=viewport, reduced_motion="reduce", **context_options) as context:
        context.set_default_timeout(1000 * TIMEOUT_SECONDS)
        context.add_init_script(_SPEECH_SCRIPT + init_script)
        if has_scripted_camera:
            context.add_init_script(path=Path(__file__).with_name("scripted_camera.js"))
        page = context.new_page()
        errors = []
        requested_urls = []
        page.on("pageerror", errors.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(url)
        yield AppPage(page)
        assert errors == []
        assert {requested.split("/")[2] for requested in requested_urls} == {url.split("/")[2]}


def write_webcam_file(path, frames):
    """Write RGB `frames` as the Y4M file that Chromium plays in a loop, and return the flags that select it."""
    height, width = frames[0].shape[:2]
    with av.open(path, "w", format="yuv4mpegpipe") as container:
        stream = container.add_stream("rawvideo", FPS, width=width, height=height, pix_fmt="yuv420p")
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
    return ["--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={path}"]
