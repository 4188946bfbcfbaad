"""The inputs of the benchmarks. Each is generated on first use, and cached in a directory for later runs."""

import itertools
import os
import shutil
import subprocess
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, wraps
from pathlib import Path
from typing import Any

from benchmarks.decoding_cost import SCENES, render_video
from benchmarks.interfaces.baselines import compute_checksums
from benchmarks.interfaces.timing import Timer, create_command_timer
from benchmarks.measurement import LIPREADING, measure_command
from benchmarks.s3_server import BUCKET, run_delayed_store
from benchmarks.talks import SENTENCE_SECONDS, read_grid_sentences, repeat_talk, write_subtitles, write_talk
from lipreading.api import iter_dataset
from lipreading.config import CubeSettings
from lipreading.corpus.clip import Clip, LabelConfig, compute_shuffle_key
from lipreading.datasets.cubes import Dataset
from lipreading.storage.location import Location
from lipreading.storage.registry import reset_connections
from lipreading.table.shard import Row
from lipreading.table.shard_writer import ShardWriter
from lipreading.table.transaction import TableWriter

LRW_WORD_COUNT = 500
SAMPLE_CLIP_COUNT = 272  # The size of the sample corpus in DATA. Larger corpora are hard links to its videos.
SMALL_CLIP_COUNT = 1_500
MEDIUM_CLIP_COUNT = 5_000
S3_CLIP_COUNT = 10_000
LARGE_CLIP_COUNT = 100_000
LONG_TALK_MINUTES = 60
LATE_WORD_SECONDS = 3000.8  # The timestamp of a word near the end of the long talk.
S3_DELAY_SECONDS = 0.02
_SENTENCES_PER_MINUTE = 60 // SENTENCE_SECONDS
_SENTENCE_ROWS_PER_SPLIT = 120
_LINEAR_MODEL_SOURCE = """
import keras

def linear(shape, classes):
    pooled = [keras.layers.Rescaling(1 / 255), keras.layers.AveragePooling3D((1, 20, 20)), keras.layers.Flatten()]
    return keras.Sequential([keras.Input(shape), *pooled, keras.layers.Dense(classes)])
"""


def build_lrw_clips(clip_count: int) -> list[Clip]:
    """Return `clip_count` clips in LRW's layout, with its 500 classes and approximately its split ratios."""
    clips = []
    for clip_index in range(clip_count):
        index_in_class, class_index = divmod(clip_index, LRW_WORD_COUNT)
        word = f"WORD{class_index}"
        split = {1: "test", 2: "val"}.get(index_in_class % 22, "train")
        path = f"{word}/{split}/{word}_{index_in_class:05}.mp4"
        clips.append(Clip(source=path, path=path, label=word.lower(), split=split))
    return clips


def write_dataset(
    directory: Path,
    corpus: Path,
    clips: list[Clip],
    settings: CubeSettings,
    build_row: Callable[[Clip], Row],
    rows_per_commit: int,
) -> None:
    """Write a dataset of `clips` with the fingerprints of `corpus`, so that `extract` finds it up to date."""
    commit_metadata = {"source": str(corpus), "labelling": LabelConfig().to_json(), "stage": {}}
    table_writer = TableWriter(Dataset.create(Location.parse(directory), settings), commit_metadata)
    table_writer.acquire_ownership()
    clips = sorted(clips, key=lambda clip: (clip.split, compute_shuffle_key(clip.source)))
    for batch in itertools.batched(clips, rows_per_commit, strict=False):
        shard_writer = ShardWriter(table_writer.staging)
        for clip in batch:
            fingerprint = Location.parse(corpus / clip.path).get_fingerprint()
            file_columns = {"content_hash": clip.clip_id, "file_stamp": fingerprint}
            shard_writer.add_row("cubes", build_row(clip) | clip.to_row() | file_columns)
        table_writer.commit(shard_writer.finish(), [])
    table_writer.finish()


def _cache_on_disk(generate: Callable[..., None]) -> Callable[..., Path]:
    """Wrap a method that fills a directory, so that it runs once per set of arguments and returns the directory."""

    @wraps(generate)
    def get_directory(inputs: BenchmarkInputs, *arguments: Any) -> Path:
        argument_names = [str(getattr(argument, "name", argument)) for argument in arguments]
        directory = inputs.cache_directory / "-".join([generate.__name__.removeprefix("get_"), *argument_names])
        completion_marker = directory.with_name(f".{directory.name}")
        if not completion_marker.exists():
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir(parents=True)
            generate(inputs, directory, *arguments)
            completion_marker.touch()
        return directory

    return get_directory


class BenchmarkInputs(ExitStack):
    """Generates corpora, datasets, runs and exports from the videos in `data_directory`."""

    def __init__(self, data_directory: Path, cache_directory: Path) -> None:
        super().__init__()
        self.data_directory = data_directory
        self.cache_directory = cache_directory
        self.output_directory = cache_directory / "out"
        self._grid_manifest = data_directory / "grid" / "words.csv"
        self._uploaded_directories: set[Path] = set()

    def create_job_timer(self, *arguments: object) -> Timer:
        """Return a timer of the command with `arguments`, followed by an output directory that does not exist."""
        return create_command_timer(*arguments, self.output_directory, output_directory=self.output_directory)

    @_cache_on_disk
    def get_sample_corpus(self, directory: Path) -> None:
        """Copy the sample corpus, because hard links to it must be on the same file system."""
        shutil.copytree(
            self.data_directory / "lrw-layout", directory, dirs_exist_ok=True, copy_function=shutil.copyfile
        )

    @cached_property
    def _sample_videos_by_split(self) -> dict[str | None, list[Path]]:
        return {split: sorted(self.get_sample_corpus().glob(f"*/{split}/*.mp4")) for split in ("train", "val", "test")}

    def _select_sample_video(self, clip: Clip) -> Path:
        videos = self._sample_videos_by_split[clip.split]
        return videos[compute_shuffle_key(clip.source) % len(videos)]

    @property
    def word_video(self) -> Path:
        return self._sample_videos_by_split["test"][0]

    @_cache_on_disk
    def get_corpus(self, directory: Path, clip_count: int) -> None:
        for clip in build_lrw_clips(clip_count):
            video = directory / clip.path
            video.parent.mkdir(parents=True, exist_ok=True)
            for suffix in (".mp4", ".txt"):
                os.link(self._select_sample_video(clip).with_suffix(suffix), video.with_suffix(suffix))

    @_cache_on_disk
    def get_sample_dataset(self, directory: Path) -> None:
        measure_command(*LIPREADING, "extract", self.get_sample_corpus(), directory)

    @_cache_on_disk
    def get_dataset(self, directory: Path, clip_count: int) -> None:
        """Write the dataset of `get_corpus(clip_count)` in full shards, by copying cubes of the sample dataset."""
        rows = {row["source"]: row | {"cube": row["cube"].tobytes()} for row in iter_dataset(self.get_sample_dataset())}

        def get_row(clip: Clip) -> Row:
            return rows[self._select_sample_video(clip).relative_to(self.get_sample_corpus()).as_posix()]

        clips = build_lrw_clips(clip_count)
        write_dataset(directory, self.get_corpus(clip_count), clips, CubeSettings(), get_row, clip_count)

    def get_local_dataset(self, clip_count: int) -> Path:
        return self.get_sample_dataset() if clip_count == SAMPLE_CLIP_COUNT else self.get_dataset(clip_count)

    def get_warm_dataset(self, clip_count: int) -> Path | str:
        """Return a dataset whose files are in the page cache. The one with `S3_CLIP_COUNT` clips is on S3."""
        dataset = self.get_local_dataset(clip_count)
        compute_checksums(dataset)  # Otherwise only the first timer would wait for the disk.
        return self.upload_to_s3(dataset) if clip_count == S3_CLIP_COUNT else dataset

    @_cache_on_disk
    def get_large_cube_dataset(self, directory: Path) -> None:
        """Extract a few cubes with the input shape of the large models."""
        measure_command(*LIPREADING, "extract", self.get_corpus(4), directory, "--frames", 29, "--size", "96x96")

    @_cache_on_disk
    def get_full_hd_corpus(self, directory: Path) -> None:
        render_video(SCENES["1080p"], sorted((self.data_directory / "talks").glob("*.mp4")), directory / "talk.mp4")

    @property
    def full_hd_video(self) -> Path:
        return self.get_full_hd_corpus() / "talk.mp4"

    @_cache_on_disk
    def get_talk_corpus(self, directory: Path, minutes: int) -> None:
        """Write `talk.mp4`, its subtitles, and `words.csv`, which lists one word of every second sentence."""
        sentences = read_grid_sentences(self._grid_manifest, "val")[:_SENTENCES_PER_MINUTE]
        if minutes == 1:
            write_talk(directory / "talk.mp4", sentences)
        else:
            repeat_talk(self.get_talk_video(1), 60, minutes, directory / "talk.mp4")
        sentences *= minutes
        write_subtitles(directory / "talk.srt", sentences)
        lines = ["path,label,start,end"]
        for sentence_index in range(0, len(sentences), 2):
            offset_seconds = sentence_index * SENTENCE_SECONDS
            word, start, end = sentences[sentence_index].words[1]
            lines.append(f"talk.mp4,{word},{offset_seconds + start:.2f},{offset_seconds + end:.2f}")
        (directory / "words.csv").write_text("\n".join(lines))

    def get_talk_video(self, minutes: int) -> Path:
        return self.get_talk_corpus(minutes) / "talk.mp4"

    @property
    def sentence_video(self) -> Path:
        return read_grid_sentences(self._grid_manifest, "test")[0].video

    @_cache_on_disk
    def get_sentence_dataset(self, directory: Path) -> None:
        header, *rows = self._grid_manifest.read_text().splitlines()
        lines = [header]
        for split in ("train", "val"):
            split_rows = [row for row in rows if f",{split}," in row][:_SENTENCE_ROWS_PER_SPLIT]
            lines += [f"{self._grid_manifest.parent}/{row}" for row in split_rows]
        manifest = self.cache_directory / "sentences.csv"
        manifest.write_text("\n".join(lines))
        measure_command(*LIPREADING, "extract", manifest, directory, "--sentences")

    @_cache_on_disk
    def get_linear_model_directory(self, directory: Path) -> None:
        (directory / "model.py").write_text(_LINEAR_MODEL_SOURCE)

    @property
    def linear_model(self) -> str:
        """The `--model` value of a model with negligible compute, which exposes the overhead around a step."""
        return f"{self.get_linear_model_directory() / 'model.py'}:linear"

    @_cache_on_disk
    def get_run(self, directory: Path, dataset: Path, model_name: str | None = None) -> None:
        """Train for one epoch, since a model's speed does not depend on its weights."""
        model_options = ["--model", model_name] if model_name else []
        measure_command(*LIPREADING, "train", dataset, directory, "--epochs", 1, *model_options)

    @_cache_on_disk
    def get_export(self, directory: Path, run_directory: Path) -> None:
        measure_command(*LIPREADING, "export", run_directory, directory)

    @property
    def word_run(self) -> Path:
        return self.get_run(self.get_dataset(SMALL_CLIP_COUNT))

    @property
    def word_export(self) -> Path:
        return self.get_export(self.word_run)

    @property
    def sentence_export(self) -> Path:
        return self.get_export(self.get_run(self.get_sentence_dataset()))

    def get_run_to_export(self, is_large: bool) -> Path:
        if is_large:
            return self.get_run(self.get_large_cube_dataset(), "resnet18-gru")
        return self.get_run(self.get_sample_dataset())

    @_cache_on_disk
    def get_evaluated_runs(self, directory: Path, run_directory: Path, dataset: Path, copy_count: int) -> None:
        shutil.copytree(run_directory, directory / "0", ignore=shutil.ignore_patterns("evaluations", "checkpoint*"))
        measure_command(*LIPREADING, "evaluate", directory / "0", dataset, "--listen-seconds", 0)
        for copy_index in range(1, copy_count):
            shutil.copytree(directory / "0", directory / str(copy_index))

    @cached_property
    def bucket(self) -> Location:
        os.environ.update(self.enter_context(run_delayed_store(S3_DELAY_SECONDS)))
        reset_connections()
        return Location(f"s3://{BUCKET}")

    def upload_to_s3(self, directory: Path) -> str:
        """Upload `directory` unless it is already uploaded, and return its URL."""
        destination = self.bucket / directory.name
        if directory not in self._uploaded_directories:
            self.bucket.backend.filesystem.put(str(directory), destination.path, recursive=True)
            subprocess.run(["sync"], check=True)  # Otherwise the kernel's write-back would overlap the measurement.
            self._uploaded_directories.add(directory)
        return str(destination)
