import pytest

from tests.support.commands import run_json_in_process, start_command
from tests.support.datasets import write_word_dataset
from tests.trainer.helpers import CUSTOM_MODELS_SOURCE


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    return write_word_dataset(tmp_path_factory.mktemp("words") / "dataset")


@pytest.fixture(scope="session")
def custom_models_file(tmp_path_factory):
    models_file = tmp_path_factory.mktemp("custom") / "models.py"
    models_file.write_text(CUSTOM_MODELS_SOURCE)
    return models_file


@pytest.fixture(scope="session")
def linear_model(custom_models_file):
    """The --model value of a linear classifier with zero initial weights."""
    return f"{custom_models_file}:linear"


@pytest.fixture(scope="session")
def deterministic_options(linear_model):
    """Options for which the data loader is the only source of randomness, so the weights depend only on the batches."""
    return ["--model", linear_model, "--epochs", 6, "--batch-size", 3, "--precision", "float32", "--mixup", 0.3]


@pytest.fixture(scope="session")
def reference_run(dataset, deterministic_options, tmp_path_factory):
    """The directory of an uninterrupted run with `deterministic_options`."""
    run_directory = tmp_path_factory.mktemp("reference") / "run"
    assert run_json_in_process("train", dataset, run_directory, *deterministic_options)["val_top1"] == 1
    return run_directory


@pytest.fixture
def worker_launcher():
    """A function that starts one `train` process per environment. Teardown kills those that are still running."""
    processes = []

    def start_workers(environments, *arguments):
        workers = [start_command("train", *arguments, "--distributed", env=environment) for environment in environments]
        processes.extend(workers)
        return workers

    yield start_workers
    for process in processes:
        process.kill()
