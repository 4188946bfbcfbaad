"""Tests for the server of a profile."""

import io
import json
import signal
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from lipreading.api import Listener
from lipreading.synthetic.corpus import write_video
from tests.support.commands import INJECTION_LABEL, start_command
from tests.support.serving import open_stream, post_video, render_phrase, render_rest, send_request


def add_example(server, stream, text, seed):
    stream.send_frames(render_rest())
    recording = stream.record(render_phrase(seed))["recording"]
    response = send_request(server, "POST", "/v1/examples", json={"text": text, "recording": recording})
    assert response.status_code == 201, response.text
    return response.json()


def count_examples(server):
    phrases = send_request(server, "GET", "/v1/profile").json()["phrases"]
    return {phrase["text"]: len(phrase["examples"]) for phrase in phrases}


@contextmanager
def run_server_process(*arguments):
    with start_command("serve", "--json", *arguments) as process:
        try:
            yield SimpleNamespace(**json.loads(process.stdout.readline()), process=process)
        finally:
            process.kill()


def test_recorded_phrases_are_recognized_like_listener_and_predict(profile_server):
    frames = render_rest() + render_phrase(1) + render_phrase(0)
    with open_stream(profile_server) as stream:
        add_example(profile_server, stream, "שלום", 0)
        add_example(profile_server, stream, INJECTION_LABEL, 1)
    with open_stream(profile_server) as stream:
        utterances = stream.send_frames(frames) + stream.finish()
    listener = Listener(profile_server.to_json()["model"])
    events = [event for frame in frames for event in listener.add(frame)] + listener.finish()
    assert [event.word for event in events] == [INJECTION_LABEL, "שלום"]
    assert [(utterance["words"][0]["word"], utterance["sure"]) for utterance in utterances] == [
        (event.word, True) for event in events
    ]
    video = io.BytesIO()
    write_video(video, render_phrase(0))
    assert post_video(profile_server, video.getvalue()).json()["words"][0]["word"] == "שלום"


def test_recording_stops_at_silence_and_reports_missing_face(profile_server):
    with open_stream(profile_server) as stream:
        stream.send_frames(render_rest())
        stream.socket.send("record_until_silence")
        [message] = stream.send_frames(render_phrase(0) + render_rest(20))
        strip = send_request(profile_server, "GET", f"/v1/recordings/{message['recording']}/frames")
        assert Image.open(io.BytesIO(strip.content)).size == (100, 60 * message["frames"])
    with open_stream(profile_server) as stream:
        assert stream.record([np.full((120, 160, 3), 128, np.uint8)] * 12)["error"].startswith("no_face")


def test_edits_survive_kill_and_archive_round_trip(data_home, tmp_path):
    config = tmp_path / "options.toml"
    config.write_text("[serve]\nport = 0\n")
    with run_server_process("--config", config) as server, open_stream(server) as stream:
        assert server.model == str(data_home / "lipreading" / "profile")
        assert post_video(server, b"").status_code == 422
        added = add_example(server, stream, "water", 0)
        phrase_path = f"/v1/phrases/{added['phrase']['id']}"
        example_path = f"/v1/examples/{added['example']['id']}"
        for method, path, expected in [
            ("DELETE", example_path, {"water": 0}),
            ("POST", f"{example_path}/restore", {"water": 1}),
            ("DELETE", phrase_path, {}),
            ("POST", f"{phrase_path}/restore", {"water": 1}),
        ]:
            assert send_request(server, method, path).status_code == 204
            assert count_examples(server) == expected
        assert send_request(server, "PATCH", phrase_path, json={"text": "tea"}).ok
        server.process.kill()
    with run_server_process("--port", 0) as server:
        assert count_examples(server) == {"tea": 1}
        archive = send_request(server, "GET", "/v1/profile/archive").content
        assert send_request(server, "DELETE", phrase_path).ok
        loaded = send_request(server, "POST", "/v1/profile/archive", files={"archive": archive})
        assert loaded.json() == {"added": 1}
        assert count_examples(server) == {"tea": 1}
        server.process.send_signal(signal.SIGTERM)
        assert server.process.communicate(timeout=60) == ("", "")
        assert server.process.returncode == 0


@pytest.mark.parametrize(
    ("method", "path", "options", "expected_status"),
    [
        ("POST", "/v1/examples", {"json": {"text": "a", "recording": "absent"}}, 404),
        ("POST", "/v1/examples", {"json": {"text": "a" * 10**5, "recording": "absent"}}, 413),
        ("POST", "/v1/examples", {"json": []}, 422),
        ("POST", "/v1/profile/archive", {"files": {"archive": b"not a zip file"}}, 422),
        ("GET", "/v1/examples/absent/frames", {}, 404),
        ("DELETE", "/v1/phrases/absent", {}, 404),
    ],
)
def test_invalid_request_gets_json_error(profile_server, method, path, options, expected_status):
    response = send_request(profile_server, method, path, **options)
    assert response.status_code == expected_status
    assert response.json()["error"]
