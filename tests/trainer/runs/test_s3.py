"""Tests a run whose dataset, directory, evaluations and export are all on an S3 server."""

import json

from tests.support.commands import run_expecting_error_in_process, run_json_in_process, start_command, wait_until


def test_run_on_s3_resumes_in_another_process_and_supports_every_command(
    store, proxy, dataset, linear_model, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    dataset_url = store.upload(dataset, "words")
    run_url = "s3://bucket/runs/first"
    command = ["train", dataset_url, run_url, "--model", linear_model, "--batch-size", 3]

    def read_history():
        if "runs/first/run.json" not in store.list_keys("runs/"):
            return []
        return json.loads(store.get("runs/first/run.json"))["history"]

    first_process = start_command(*command, "--checkpoint-seconds", 0, "--epochs", 500, env=store.env)
    processes = [first_process]
    try:
        wait_until(read_history, first_process)
        processes.append(start_command(*command, "--checkpoint-seconds", 0, env=store.env))
        assert "has acquired ownership" in first_process.communicate(timeout=200)[1]
        assert first_process.returncode == 1
        takeover_epoch = len(read_history())
        wait_until(lambda: len(read_history()) > takeover_epoch, processes[-1])
    finally:
        for process in processes:
            process.kill()
            process.wait()
    epoch_count = len(read_history()) + 2
    assert run_json_in_process(*command, "--epochs", epoch_count)["model"] == f"{run_url}/model.keras"
    assert [record["clips"] for record in read_history()] == [48] * epoch_count

    report_url = run_json_in_process("evaluate", run_url, dataset_url)["report"]
    assert report_url.startswith(f"{run_url}/evaluations/words-test-")
    assert list(run_json_in_process("compare", run_url)["runs"][0]["top1"].values()) == [1]
    assert run_json_in_process("export", run_url, "s3://bucket/export")["bytes"] == len(
        store.get("export/model.tflite")
    )
    init_options = ["--model", linear_model, "--init", run_url, "--epochs", 1, "--learning-rate", 1e-9]
    assert run_json_in_process("train", dataset_url, "s3://bucket/runs/tuned", *init_options)["val_top1"] == 1
    assert "not a run" in run_expecting_error_in_process("train", dataset_url, dataset_url)
    output_options = ["--out", "s3://bucket/curves.png", "--table", "s3://bucket/table.md"]
    assert run_json_in_process("compare", run_url, *output_options)["curves"] == "s3://bucket/curves.png"
    assert store.get("curves.png").startswith(b"\x89PNG")
    assert b"| words-test-" in store.get("table.md")
    assert store.list_keys("runs/first/tensorboard/events.")
    assert [path.name for path in tmp_path.iterdir()] == ["compare.png"]
