"""Tests of model downloads, from a loopback server."""

import bz2
import http.server
import threading
from dataclasses import replace
from functools import partial

import pytest

from lipreading.errors import MissingDependencyError
from lipreading.vision.landmarks.download import MODEL_FILES, compute_sha256, download_model, fetch_bz2


def test_download_model_keeps_file_only_when_checksum_matches(tmp_path):
    (tmp_path / "model").write_bytes(b"weights")
    (tmp_path / "model.bz2").write_bytes(bz2.compress(b"weights"))
    cache_directory = tmp_path / "cache"
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/model.bz2"
        model_file = replace(MODEL_FILES["dlib"], fetch=partial(fetch_bz2, url=url))
        with pytest.raises(MissingDependencyError, match="checksum"):
            download_model(model_file, cache_directory)
        assert not list(cache_directory.iterdir())

        model_file = replace(model_file, sha256=compute_sha256(tmp_path / "model"))
        assert download_model(model_file, cache_directory).read_bytes() == b"weights"
        server.shutdown()
