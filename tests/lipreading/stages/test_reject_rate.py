"""Tests for the exit status of jobs that reject their inputs."""

import json

import pytest

from lipreading import api
from tests.compatibility.archives import extract_format_archive
from tests.support.commands import read_rows, run_in_process, write_video


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "corpus" / "yes").mkdir(parents=True)
    (tmp_path / "corpus" / "yes" / "empty.mp4").touch()
    return tmp_path / "corpus"


@pytest.mark.parametrize("command", ["extract", "align", "predict"])
def test_job_and_its_rerun_fail_when_every_input_is_rejected(command, corpus, tmp_path):
    table = tmp_path / "table"
    arguments = [corpus, table]
    if command == "predict":
        extract_format_archive(4, tmp_path)
        arguments = [tmp_path / "export", corpus, "--table", table]
    for expected_count in (1, 0):
        process = run_in_process(command, *arguments, "--json")
        assert process.returncode == 1
        assert "Error: Every input is rejected" in process.stderr
        assert json.loads(process.stdout)["rejected"] == expected_count
    assert len(read_rows(table, "rejects")) == 1


def test_extract_raises_only_when_reject_rate_exceeds_limit(corpus, tmp_path):
    dataset = tmp_path / "dataset"
    write_video(corpus / "yes" / "valid.mp4")
    with pytest.raises(api.RejectRateError, match=r"1 of 2 inputs .* 0\.4: unreadable \(1\)") as error_info:
        api.extract(corpus, dataset, crop="none", size="8x8", max_reject_rate=0.4)
    assert error_info.value.result.extracted == len(read_rows(dataset)) == 1
    assert api.extract(corpus, dataset, max_reject_rate=0.5).skipped == 2
    assert api.extract(corpus, dataset, retry_rejects=True).rejected == 1
    with pytest.raises(api.RejectRateError):
        api.extract(corpus, dataset, max_reject_rate=0)
