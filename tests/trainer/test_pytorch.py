"""Tests of `ClipLoader` with real workers, ranks and S3, and of the PyTorch, DuckDB and pandas examples in the docs."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lipreading.config import VARIABLE_LENGTH, CubeSettings
from lipreading.datasets.cubes import Dataset
from lipreading.errors import CorruptDataError, LipreadingError
from tests.support.commands import CHECKOUT, build_environment, copy_directory
from tests.support.datasets import write_dataset, write_sentence_dataset
from tests.trainer.data.helpers import create_train_loader
from trainer.data.loader import DataShardSpec
from trainer.data.vocabulary import Vocabulary
from trainer.pytorch import UNKNOWN, ClipLoader

pytestmark = pytest.mark.filterwarnings("error:The given NumPy array is not writable")
SETTINGS = CubeSettings()
WORDS = ("a", "b", "c")
CLIP_COUNT = 101
# This runs in a subprocess, because the test process has loaded TensorFlow, which is not fork-safe.
USER_SCRIPT = """
import json, sys

for package in ("tensorflow", "keras", "petastorm"):  # The torch extra does not install these.
    sys.modules[package] = None
import torch
from trainer.pytorch import ClipLoader

def read_clip_indices(loader):
    return [batch.cubes[:, 0, 0, 0, 0].tolist() for batch in loader]

def read_with_workers(dataset):
    loader = ClipLoader(dataset, batch_size=8)
    epochs_by_mode = {"no workers": [read_clip_indices(loader) for _ in range(3)]}
    for start_method, is_persistent in ("fork", False), ("fork", True), ("spawn", True):
        options = {"num_workers": 2, "multiprocessing_context": start_method, "persistent_workers": is_persistent}
        loader = ClipLoader(dataset, batch_size=8, timeout=120, **options)
        next(iter(loader))
        loader.set_epoch(0)
        epochs_by_mode[f"{start_method} {is_persistent}"] = [read_clip_indices(loader) for _ in range(3)]
    epochs_by_mode["no workers, after fork"] = [read_clip_indices(ClipLoader(dataset, batch_size=8))]
    return epochs_by_mode

def train_rank(dataset, rendezvous_file, rank):
    torch.distributed.init_process_group("gloo", f"file://{rendezvous_file}", rank=int(rank), world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 3))
    clip_indices = []
    for batch in ClipLoader(dataset, batch_size=10, num_workers=2):
        first_pixels = batch.cubes[:, 0, 0, 0, :1]
        torch.nn.functional.cross_entropy(model(first_pixels.float()), batch.targets).backward()
        clip_indices += first_pixels[:, 0].tolist()
    torch.distributed.destroy_process_group()
    return clip_indices

if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
"""


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """A word dataset in which every pixel of a train cube equals the clip's index."""
    rows = [
        {"clip_id": str(index), "label": WORDS[index % 3], "split": "train", "cube": np.full(SETTINGS.shape, index)}
        for index in range(CLIP_COUNT)
    ]
    val_rows = [{"label": label, "split": "val", "cube": np.zeros(SETTINGS.shape)} for label in ("c", "new", "a")]
    return write_dataset(tmp_path_factory.mktemp("torch") / "words", [rows[:70], rows[70:], val_rows], SETTINGS)


@pytest.fixture(scope="module")
def sentence_dataset(tmp_path_factory):
    def create_row(index, label, split):
        cube = np.full((4 + index, 32, 32), index + 1)
        return {"clip_id": str(index), "label": label, "split": split, "cube": cube, "frames": len(cube)}

    rows = [create_row(index, " ".join(["go", "on", "on"][: 1 + index % 3]), "train") for index in range(40)]
    shards = [rows[::2], rows[1::2], [create_row(40, "go far on", "val")]]
    cube_settings = CubeSettings(frames=VARIABLE_LENGTH, height=32, width=32)
    return write_dataset(tmp_path_factory.mktemp("torch") / "sentences", shards, cube_settings)


@pytest.fixture
def script_launcher(tmp_path):
    """A function that runs a function of `USER_SCRIPT` in a subprocess, and returns the process."""
    script_path = tmp_path / "user.py"
    script_path.write_text(USER_SCRIPT)
    processes = []

    def start_process(*arguments, **variables):
        loopback_interface = "lo" if sys.platform == "linux" else "lo0"
        environment = build_environment(PYTHONPATH=str(CHECKOUT), GLOO_SOCKET_IFNAME=loopback_interface, **variables)
        command = [sys.executable, script_path, *map(str, arguments)]
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, env=environment))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()


def read_json_output(process):
    return json.loads(process.communicate(timeout=240)[0])


def read_clip_indices(loader):
    return [batch.cubes[:, 0, 0, 0, 0].tolist() for batch in loader]


def read_documented_examples(heading):
    page = (CHECKOUT / "docs" / "integrations.md").read_text("utf-8")
    return re.findall("```python(.*?)```", page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0], re.DOTALL)


def test_word_order_matches_training_loader(dataset):
    train_loader = create_train_loader(Dataset.open(dataset), Vocabulary(WORDS), 5, DataShardSpec(1, 3), batch_size=24)
    expected = [[rows.tolist() for rows in train_loader.plan_epoch(epoch).rank_batches[1]] for epoch in (0, 1, 7)]
    loader = ClipLoader(dataset, batch_size=8, seed=5, rank=1, world_size=3)
    assert [read_clip_indices(loader), read_clip_indices(loader)] == expected[:2]
    assert expected[0] != expected[1]
    loader.set_epoch(7)
    assert read_clip_indices(loader) == expected[2]


def test_aligned_sentence_order_matches_training_loader(tmp_path):
    dataset = Dataset.open(write_sentence_dataset(tmp_path))
    vocabulary = Vocabulary.from_sentence_labels(WORDS, None, is_character_level=False)
    train_loader = create_train_loader(dataset, vocabulary, 5, DataShardSpec(1, 2), batch_size=8)
    clip_ids = dataset.read_index(["clip_id"], "train")["clip_id"]
    expected = [clip_ids.take(rows).to_pylist() for rows in train_loader.plan_epoch(0).rank_batches[1]]
    loader = ClipLoader(tmp_path, batch_size=4, seed=5, rank=1, world_size=2)
    assert [batch.clip_ids for batch in loader] == expected


@settings(max_examples=25)
@given(st.integers(1, 5), st.integers(2, 120), st.none() | st.integers(0, 99))
def test_ranks_partition_clips_with_equal_batch_counts(dataset, world_size, batch_size, seed):
    loaders = [
        ClipLoader(dataset, batch_size=batch_size, seed=seed, rank=rank, world_size=world_size)
        for rank in range(world_size)
    ]
    rank_batches = [read_clip_indices(loader) for loader in loaders]
    assert set(map(len, rank_batches)) == set(map(len, loaders)) == {len(rank_batches[0])}
    all_batches = [batch for batches in rank_batches for batch in batches]
    assert all(1 <= len(batch) <= batch_size for batch in all_batches)
    assert sorted(index for batch in all_batches for index in batch) == list(range(CLIP_COUNT))


def test_word_batch_has_consistent_fields(dataset):
    loader = ClipLoader(dataset, words=["c", "a"], batch_size=CLIP_COUNT)
    [batch] = loader
    clip_indices = batch.cubes[:, 0, 0, 0, 0].tolist()
    assert batch.cubes.shape == (67, 1, *SETTINGS.shape)
    assert batch.cubes.dtype == torch.uint8
    assert batch.clip_ids == list(map(str, clip_indices))
    assert batch.labels == [WORDS[index % 3] for index in clip_indices]
    assert [loader.classes[target] for target in batch.targets] == batch.labels


def test_out_of_vocabulary_word_is_kept_with_zero_loss(dataset):
    [batch] = ClipLoader(dataset, "val", seed=None)
    assert batch.targets.tolist() == [2, UNKNOWN, 0]
    assert torch.nn.functional.cross_entropy(torch.zeros(3, 3), batch.targets, reduction="none")[1] == 0


def test_sentence_batches_are_padded_and_bucketed_by_length(sentence_dataset):
    loader = ClipLoader(sentence_dataset, batch_size=4)
    batches = list(loader)
    assert loader.classes == ("go", "on", "_background")
    assert sorted(length for batch in batches for length in batch.lengths.tolist()) == list(range(4, 44))
    for batch in batches:
        assert batch.cubes.shape[2] == batch.lengths.max() == batch.lengths.min() + 3
        for cube, length, targets, target_length, label, clip_id in zip(*batch, strict=True):
            assert (cube[0, :length] == int(clip_id) + 1).all()
            assert not cube[0, length:].any()
            assert [loader.classes[target] for target in targets[:target_length]] == label.split()
            assert (targets[target_length:] == 2).all()


def test_sentence_targets_omit_out_of_vocabulary_words(sentence_dataset):
    [batch] = ClipLoader(sentence_dataset, "val", words=["on", "go"])
    assert batch.targets.tolist() == [[1, 0]]
    assert batch.labels == ["go far on"]


def test_sentence_targets_are_characters_when_requested(sentence_dataset):
    loader = ClipLoader(sentence_dataset, characters=True, batch_size=2, seed=None)
    assert "".join(loader.classes[target] for target in next(iter(loader)).targets[1]) == "go on on "


def test_workers_read_same_batches_from_s3_without_tensorflow(dataset, store, script_launcher):
    process = script_launcher("read_with_workers", store.upload(dataset, "for-torch"), **store.env)
    epochs_by_mode = read_json_output(process)
    local_loader = ClipLoader(dataset, batch_size=8)
    expected = [sorted(read_clip_indices(local_loader)) for _ in range(3)]
    assert len(epochs_by_mode) == 5
    for mode, epochs in epochs_by_mode.items():
        assert [sorted(batches) for batches in epochs] == expected[: len(epochs)], mode


def test_two_ranks_finish_epoch_when_clip_count_is_odd(dataset, script_launcher, tmp_path):
    processes = [script_launcher("train_rank", dataset, tmp_path / "rendezvous", rank) for rank in range(2)]
    first_indices, second_indices = map(read_json_output, processes)
    assert sorted(first_indices + second_indices) == list(range(CLIP_COUNT))


def test_rank_defaults_to_torchrun_variables_without_process_group(dataset, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert read_clip_indices(ClipLoader(dataset)) == read_clip_indices(ClipLoader(dataset, rank=1, world_size=2))


@pytest.mark.skipif(sys.platform != "linux", reason="workers are spawned on other platforms")
def test_documented_training_loop_runs_without_main_guard(dataset, tmp_path):
    test_rows = [{"label": "a", "split": "test", "cube": np.zeros(SETTINGS.shape)}]
    write_dataset(copy_directory(dataset, tmp_path / "dataset"), [test_rows], SETTINGS)
    (tmp_path / "loop.py").write_text(read_documented_examples("PyTorch")[0])
    output = subprocess.check_output([sys.executable, "loop.py"], cwd=tmp_path, env=build_environment(), timeout=240)
    assert output.strip() in (b"tensor(0.)", b"tensor(1.)")


def test_documented_duckdb_and_pandas_examples_read_dataset(dataset, tmp_path, monkeypatch):
    test_row = {"label": "a", "split": "test", "cube": np.full(SETTINGS.shape, 7)}
    write_dataset(copy_directory(dataset, tmp_path / "dataset"), [[test_row]], SETTINGS)
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec("\n".join(read_documented_examples("DuckDB") + read_documented_examples("pandas")), namespace)
    query_rows = namespace["duckdb"].sql(namespace["query"]).fetchall()
    duckdb_counts = {split: clip_count for split, _, clip_count, *_ in query_rows}
    pandas_counts = namespace["clips"]["split"].value_counts().to_dict()
    assert duckdb_counts == pandas_counts == {"train": CLIP_COUNT, "val": 3, "test": 1}
    assert np.array_equal(namespace["pixels"], test_row["cube"])


def test_loader_raises_when_cube_is_corrupt(dataset, tmp_path):
    shard_path = next((copy_directory(dataset, tmp_path / "copy") / "cubes" / "split=train").iterdir())
    content = bytearray(shard_path.read_bytes())
    content[len(content) // 3] ^= 1
    shard_path.write_bytes(content)
    with pytest.raises(CorruptDataError, match="corrupt"):
        list(ClipLoader(tmp_path / "copy"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "dev"}, "one of train"),
        ({"split": "test"}, "no test clips"),
        ({"words": ["a", "z"]}, "no word 'z'"),
        ({"words": "a,b"}, "must be a non-empty list"),
        ({"characters": True}, "dataset of sentences"),
        ({"batch_size": 0}, "at least 1, got 0"),
        ({"seed": -1}, "seed must be non-negative"),
        ({"shuffle": True}, "does not accept `shuffle`"),
        ({"rank": 1}, "both"),
        ({"rank": 2, "world_size": 2}, "less than world_size=2, got 2"),
        ({"rank": 0, "world_size": 2, "batch_size": 1}, "batch_size of 2"),
        ({"rank": 0, "world_size": 4, "split": "val"}, "fewer ranks"),
    ],
)
def test_loader_raises_when_argument_is_invalid(dataset, options, message):
    with pytest.raises(LipreadingError, match=message):
        ClipLoader(dataset, **options)
