"""Tests for the server of a trained model: its answers, access checks, limits and fault isolation."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from websockets.exceptions import InvalidStatus

from lipreading.api import InfrastructureError, InvalidArgumentError, LipReader, Listener, NotFoundError, serve
from lipreading.serving import stream_route
from lipreading.serving.frames import encode_frame
from lipreading.serving.security import is_loopback_host
from tests.support.commands import render_video_bytes, run_in_process, wait_until, write_video
from tests.support.serving import connect_stream, encode_image, open_stream, post_video, render_word, send_request

TOKEN = "0123456789abcdef"


def list_children():
    return {child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE}


def test_predict_matches_command(word_server, word_model, tmp_path):
    videos = [write_video(tmp_path / "up.mp4", "up", 1), tmp_path / "text.mp4"]
    videos[1].write_text("not a video")
    process = run_in_process("predict", word_model, *videos, "--json", "--threshold", 0, "--top", 2, "--at", 0.6)
    responses = [post_video(word_server, video.read_bytes(), str(video), top=2, at=0.6) for video in videos]
    assert [response.status_code for response in responses] == [200, 422]
    assert [response.json() for response in responses] == json.loads(process.stdout)["videos"]


def test_predict_does_not_open_files_that_upload_names(word_server, tmp_path):
    video = write_video(tmp_path / "private.mp4")
    playlists = {
        "list.ffconcat": f"ffconcat version 1.0\nfile {video}\n",
        "list.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nfile://{video}\n#EXT-X-ENDLIST\n",
        str(video): "",
    }
    for name, content in playlists.items():
        assert post_video(word_server, content, name).json()["error"].startswith("unreadable")


@pytest.mark.parametrize("fields", [{"at": "nan"}, {"at": -1}, {"top": 0}])
def test_predict_names_invalid_field(word_server, fields):
    response = post_video(word_server, b"", **fields)
    assert response.status_code == 422
    assert f"Invalid value for body.{next(iter(fields))}" in response.json()["error"]


@pytest.mark.parametrize("is_chunked", [False, True])
def test_predict_refuses_upload_above_limit(word_server, is_chunked):
    body = b'--b\r\nContent-Disposition: form-data; name="video"; filename="a"\r\n\r\n' + bytes(10**6) + b"\r\n--b--"
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    content = iter([body]) if is_chunked else body
    response = send_request(word_server, "POST", "/v1/predict", data=content, headers=headers)
    assert response.status_code == 413
    assert "limit of 1,000,000 bytes" in response.json()["error"]


def test_decoder_crash_and_hang_cost_only_their_request(word_model, tmp_path, monkeypatch):
    # Each decoder process imports this module, which makes two marker files crash or hang it.
    (tmp_path / "sitecustomize.py").write_text("""
import av, os, signal
open_container = av.open
def open_or_fail(file, *args, **kwargs):
    marker = file.read(5)
    file.seek(0)
    if marker == b"crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    if marker == b"stall":
        open(os.environ["STALL_FILE"], "w").close()
        signal.pause()
    return open_container(file, *args, **kwargs)
av.open = open_or_fail
""")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("STALL_FILE", str(tmp_path / "stalled"))
    video = render_video_bytes("open", 0)
    previous_children = list_children()
    with ThreadPoolExecutor() as pool, serve(word_model, port=0, workers=2, block=False) as server:
        assert post_video(server, b"crash").json()["error"] == "unreadable: the video crashes the decoder"
        stalled = pool.submit(post_video, server, b"stall")
        wait_until((tmp_path / "stalled").exists)
        assert post_video(server, video).status_code == 200
        assert not stalled.done()
        for child in list_children() - previous_children:
            child.send_signal(signal.SIGKILL)
        assert stalled.result().status_code == 503
    assert list_children() <= previous_children


def test_predict_kills_decoder_at_timeout(word_model, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import signal; signal.pause()")
    monkeypatch.syspath_prepend(tmp_path)
    previous_children = list_children()
    with serve(word_model, port=0, workers=1, timeout_seconds=1, block=False) as server:
        for _ in range(2):  # The second request needs the replacement of the only decoder.
            assert "timeout of 1 s" in post_video(server, b"").json()["error"]
            assert list_children() <= previous_children


def test_stream_matches_listener(word_server, word_model):
    frames = render_word("up") + render_word("open")[:30]
    listener = Listener(word_model, threshold=0)
    events = [event for frame in frames for event in listener.add(frame)] + listener.finish()
    with open_stream(word_server) as stream:
        messages = stream.send_frames(frames) + stream.finish()
    assert events
    assert messages == [{"type": "word", **event.to_json()} for event in events]
    assert stream.last_status["dropped"] == 0
    assert stream.last_status["face"]["problem"] is None


def test_sentence_model_matches_python_classes(word_model, tmp_path):
    model = word_model.with_name("sentence-export")
    video = write_video(tmp_path / "up.mp4", "up", 1)
    frames = render_word("up")
    listener = Listener(model)
    events = [event for frame in frames for event in listener.add(frame)] + listener.finish()
    transcript = LipReader(model).transcribe(video)
    with serve(model, port=0, block=False) as server, open_stream(server) as stream:
        assert post_video(server, video.read_bytes()).json() == {"path": "clip.mp4", **transcript.to_json()}
        assert post_video(server, video.read_bytes(), at=0.5).status_code == 422
        assert stream.send_frames(frames) + stream.finish() == [{"type": "word", **event.to_json()} for event in events]


def test_stream_drops_frames_of_fast_client(word_server):
    frame_count = 300
    image = encode_image(render_word("up")[0], "JPEG")
    messages = [encode_frame(index / 25, image) for index in range(frame_count)]
    with open_stream(word_server) as stream:
        for message in messages:
            stream.socket.send(message)
        acknowledgments = [message for message in stream.finish() if message["type"] == "frame"]
    assert acknowledgments[-1]["time"] == (frame_count - 1) / 25
    assert 0 < acknowledgments[-1]["dropped"] == frame_count - len(acknowledgments)


@pytest.mark.parametrize(("message", "expected_error"), [(b"junk", "JPEG or PNG"), ("record", "not a command")])
def test_stream_reports_invalid_message_and_closes(word_server, message, expected_error):
    with open_stream(word_server) as stream:
        stream.socket.send(message)
        assert expected_error in stream.receive()["error"]
        wait_until(lambda: stream.socket.close_code == 1008)


def test_stream_limit_is_enforced_and_released(word_model, monkeypatch):
    monkeypatch.setattr(stream_route, "MAX_STREAM_COUNT", 1)

    def receive_first_message():
        with connect_stream(server) as socket:
            return json.loads(socket.recv())

    with serve(word_model, port=0, block=False) as server:
        with open_stream(server):
            assert receive_first_message()["code"] == "unavailable"
        wait_until(lambda: receive_first_message()["type"] == "ready")


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_server_refuses_other_site(word_server, headers):
    assert send_request(word_server, "GET", "/health", headers=headers).status_code == 403
    assert send_request(word_server, "POST", "/v1/predict", headers=headers).status_code == 403


def test_stream_refuses_other_origin(word_server):
    with pytest.raises(InvalidStatus, match="403"), connect_stream(word_server, origin="http://other.example"):
        pass
    with open_stream(word_server, origin=word_server.url):
        pass


def test_is_loopback_host_accepts_only_loopback_names():
    assert all(map(is_loopback_host, ["localhost", "localhost:80", "127.0.0.1:8000", "127.1.2.3", "[::1]:8000"]))
    others = ["", "localhost.example", "127.0.0.1.example", "a@localhost", "localhost:80@example", "0.0.0.0", "[::]"]
    assert not any(map(is_loopback_host, others))


def test_token_is_required_for_every_route(word_model, monkeypatch):
    monkeypatch.setenv("LIPREADING_TOKEN", TOKEN)
    authorization = {"Authorization": f"Bearer {TOKEN}"}
    with serve(word_model, port=0, block=False) as server:
        for path in ["/", "/?token=wrong", "/health", f"/health?token={TOKEN}", "/openapi.json", "/static/icon.svg"]:
            assert send_request(server, "GET", path).status_code == 401
        assert send_request(server, "GET", "/health", headers={"Authorization": "Bearer é"}).status_code == 401
        with pytest.raises(InvalidStatus, match="403"), connect_stream(server):
            pass
        assert send_request(server, "GET", "/health", headers={**authorization, "Host": "proxy.example"}).ok
        assert not send_request(server, "GET", "/health", headers={**authorization, "Origin": "http://a.example"}).ok
        with open_stream(server, additional_headers=authorization):
            pass
        page = send_request(server, "GET", f"/?token={TOKEN}")
        assert page.ok and TOKEN not in page.url


def test_serve_rejects_invalid_arguments(word_server, word_model, tmp_path):
    with pytest.raises(InvalidArgumentError, match="requires a token"):
        serve(word_model, host="0.0.0.0", port=0, block=False)
    with pytest.raises(InvalidArgumentError, match="at least 16 characters"):
        serve(word_model, token="short", port=0, block=False)
    with pytest.raises(InfrastructureError, match="is in use"):
        serve(word_model, port=word_server.url.rpartition(":")[2], block=False)
    with pytest.raises(NotFoundError):
        serve(tmp_path / "absent", port=0, block=False)
    assert not (tmp_path / "absent").exists()


def test_openapi_document_lists_routes(word_server):
    assert list(send_request(word_server, "GET", "/openapi.json").json()["paths"]) == ["/health", "/v1/predict"]
    assert send_request(word_server, "GET", "/health").json()["kind"] == "words"
