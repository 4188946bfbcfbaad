"""Describes the scenario's outputs as lines of text, with plain json, csv, pyarrow and numpy.

`stored_formats.json` holds these lines for release 0.2.0 and the formats added since. To list the lines of the
working tree, as when a format gains a key:

    python -m tests.compatibility.snapshot NEW_DIRECTORY > snapshot.json
"""

import csv
import gzip
import json
import re
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.compatibility.scenario import run_scenario

AUDIO_TABLES = ("waveform-dataset", "unlabeled-dataset")  # The hash of their video depends on the FFmpeg version.
TABLES = (
    *("words", "dataset", "aligned-dataset", "sentences", "repetitions", "image-dataset"),
    *("predictions", "events", "transcripts"),
    *AUDIO_TABLES,
)
RUNS = ("run", "boundaries-run", "sentence-run")
EXPORTS = ("export", "sentence-export")
IDENTITY_COLUMNS = ("clip_id", "source", "label", "split", "reason", "file_stamp", "content_hash", "row_ids")
# These vary with the machine, or with the weights of a model that is trained for two epochs.
_OPTIONAL_KEYS = {"commit"}
_NULLABLE_KEYS = {"top1_when_sure", "wer_when_sure"}


def create_snapshot(directory):
    """Run the scenario in `directory`, and return lists of lines by category and name."""
    outputs = run_scenario(directory)
    return {
        "command_output": _describe_command_outputs(outputs),
        "file_names": _describe_file_names(directory),
        "json_keys": _describe_json_files(directory),
        "json_values": _describe_json_values(directory),
        "parquet_columns": _describe_parquet_columns(directory),
        "fingerprints": _describe_fingerprints(directory),
        "csv_columns": _describe_csv_columns(directory),
        "arrays": _describe_arrays(directory),
        "training": _describe_training(directory),
    }


def describe_json(document):
    """Return a line `path: types` for each leaf of `document`, in key order. List items share one path."""
    types_by_path = defaultdict(set)

    def visit(value, path):
        if isinstance(value, dict) and value:
            for key, child in value.items():
                if key in _NULLABLE_KEYS:
                    types_by_path[f"{path}.{key}"].add("float" if child is None else type(child).__name__)
                elif key not in _OPTIONAL_KEYS:
                    visit(child, f"{path}.{key}")
        elif isinstance(value, list) and value:
            for child in value:
                visit(child, f"{path}[]")
        else:
            types_by_path[path].add("null" if value is None else type(value).__name__)

    visit(document, "")
    return [f"{path.lstrip('.')}: {' | '.join(sorted(types))}" for path, types in types_by_path.items()]


def _describe_command_outputs(outputs):
    # `status` orders reject reasons by count, and the order of ties depends on scheduling.
    return {
        name: sorted(describe_json(output)) if name.startswith("status") else describe_json(output)
        for name, output in outputs.items()
    }


def _read_json(path):
    content = path.read_bytes()
    return json.loads(gzip.decompress(content) if path.suffix == ".gz" else content)


def _read_log(table_directory):
    return [_read_json(path) for path in sorted(table_directory.glob("_log/*.json"))]


def _normalize_path(path):
    """Replace the parts of `path` that differ between executions."""
    path = re.sub(r"[0-9a-f]{32}", "ID", str(path))
    path = re.sub(r"_log/\d{8}\.json", "_log/NNNNNNNN.json", path)
    return re.sub(r"tfevents\..*", "tfevents.*", path)


def _describe_file_names(directory):
    names = {}
    for name in (*TABLES, "repaired-dataset", *RUNS, *EXPORTS, "evaluation", "release/sentence-run/evaluations"):
        files = (path for path in (directory / name).rglob("*") if path.is_file())
        names[name] = sorted({_normalize_path(path.relative_to(directory / name)) for path in files})
    return names


def _describe_json_files(directory):
    documents = {
        f"{table}/_log": _read_log(directory / table) for table in ("words", "dataset", "events", "waveform-dataset")
    }
    paths = [
        "image-dataset/_log/summary.json.gz",
        "evaluation/figures.json",
        *(f"{run}/run.json" for run in RUNS),
        *(f"{export}/model.json" for export in EXPORTS),
    ]
    documents |= {path: _read_json(directory / path) for path in paths}
    [figures_path] = directory.glob("release/sentence-run/evaluations/*-grammar-*/figures.json")
    documents["sentence figures.json"] = _read_json(figures_path)
    with np.load(directory / "run/checkpoint.npz") as checkpoint:
        documents["checkpoint position"] = json.loads(str(checkpoint["position"]))
    # The order of the commits in a log depends on scheduling, and so does the order of the paths.
    return {
        name: sorted(describe_json(document)) if "_log" in name else describe_json(document)
        for name, document in documents.items()
    }


def _format_items(document, directory, ignored_keys=()):
    lines = [f"{key} = {json.dumps(value)}" for key, value in document.items() if key not in ignored_keys]
    lines = [line.replace(str(directory), "ROOT") for line in lines]
    return [re.sub(r'"(\w+_sha256)": "\w+"', r'"\1": SHA256', line) for line in lines]


def _describe_json_values(directory):
    values = {}
    for table in TABLES:
        [metadata_path] = (directory / table).glob("_*.json")
        values[f"{table}/{metadata_path.name}"] = _format_items(_read_json(metadata_path), directory)
        log = _read_log(directory / table)
        values[f"{table} log notes"] = _format_items(log[0], directory, ("run", "added", "removed", "token"))
        values[f"{table} shard kinds"] = sorted({shard["kind"] for commit in log for shard in commit["added"]})
    trained_keys = ("history", "best_epoch", "calibration", "known_faces", "provenance")
    for path in (*(f"{run}/run.json" for run in RUNS), *(f"{export}/model.json" for export in EXPORTS)):
        values[path] = _format_items(_read_json(directory / path), directory, trained_keys)
    return values


def _read_parquet_tables(directory, name):
    """Return the rows of each subdirectory of the table `name`, as another Parquet reader sees them."""
    tables = defaultdict(list)
    for path in sorted((directory / name).rglob("*.parquet")):
        tables[f"{name}/{path.parent.relative_to(directory / name)}"].append(pq.ParquetFile(path).read())
    return {key: pa.concat_tables(parts) for key, parts in tables.items()}


def _describe_column(field, column):
    if column.null_count == len(column):
        return f"{field.name}: {field.type}, all null"
    return f"{field.name}: {field.type}, {'some null' if column.null_count else 'filled'}"


def _describe_parquet_columns(directory):
    tables = {}
    for name in (*TABLES, "audio-dataset"):
        tables |= _read_parquet_tables(directory, name)
    for run in ("run", "sentence-run"):
        tables |= {f"{run}/{path.name}": pq.read_table(path) for path in sorted((directory / run).glob("*.parquet"))}
    descriptions = {}
    for name, table in tables.items():
        descriptions[name] = [_describe_column(field, table[field.name]) for field in table.schema]
        descriptions[name] += [f"metadata {key.decode()}" for key in table.schema.metadata or ()]
    return descriptions


def _describe_fingerprints(directory):
    fingerprints = {}
    for name in sorted(set(TABLES) - set(AUDIO_TABLES)):
        for key, table in _read_parquet_tables(directory, name).items():
            if not key.endswith("_index"):
                rows = table.select([column for column in IDENTITY_COLUMNS if column in table.column_names])
                fingerprints[key] = sorted({" | ".join(map(str, row.values())) for row in rows.to_pylist()})
    return fingerprints


def _describe_csv_columns(directory):
    [transcripts_path] = directory.glob("release/sentence-run/evaluations/*-grammar-*/predictions.csv")
    paths = {
        "predictions.csv": directory / "evaluation/predictions.csv",
        "sentence predictions.csv": transcripts_path,
        "seen_in_training.csv": directory / "evaluation/seen_in_training.csv",
        "compare --table": directory / "comparison.csv",
    }
    return {name: next(csv.reader(path.read_text("utf-8").splitlines())) for name, path in paths.items()}


def _describe_arrays(directory):
    from ai_edge_litert.interpreter import Interpreter

    arrays = {}
    for path in (*(f"{run}/checkpoint.npz" for run in RUNS), *(f"{export}/test_vector.npz" for export in EXPORTS)):
        with np.load(directory / path) as stored:
            names = [name for name in stored.files if name != "position"]
            arrays[path] = [f"{name}: {stored[name].dtype}{list(stored[name].shape)}" for name in names]
    for export in EXPORTS:
        signatures = Interpreter(str(directory / export / "model.tflite")).get_signature_list()
        arrays[f"{export}/model.tflite"] = [json.dumps(signatures)]
    return arrays


def _describe_training(directory):
    """Return each run's TensorBoard tags and first loss. The loss depends on the order of all random draws."""
    import tensorflow as tf

    descriptions = {}
    for run in RUNS:
        tags = set()
        for path in (directory / run / "tensorboard").iterdir():
            for event in tf.compat.v1.train.summary_iterator(str(path)):
                tags.update(value.tag for value in event.summary.value)
        first_epoch = _read_json(directory / run / "run.json")["history"][0]
        descriptions[run] = {"tags": sorted(tags), "first_loss": round(first_epoch["loss"], 5)}
    return descriptions


if __name__ == "__main__":
    output_directory = Path(sys.argv[1]).resolve()
    output_directory.mkdir()
    print(json.dumps(create_snapshot(output_directory), indent=1))
