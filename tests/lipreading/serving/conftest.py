import pytest

from lipreading.api import serve
from tests.compatibility.archives import extract_archive


@pytest.fixture(scope="session")
def word_model(tmp_path_factory):
    """Provide an export that was trained on synthetic faces."""
    directory = tmp_path_factory.mktemp("release")
    extract_archive("release-0.2.0", directory)
    return directory / "export"


@pytest.fixture(scope="module")
def word_server(word_model):
    with serve(word_model, port=0, threshold=0, max_upload_mb=1, block=False) as server:
        yield server


@pytest.fixture
def data_home(tmp_path, monkeypatch):
    """Move the user's own profile into a temporary directory."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture
def profile_server(data_home):
    with serve(port=0, block=False) as server:
        yield server
