"""The benchmark cases of the commands. Each `prepare_*` function returns the timers of one case."""

import os
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.interfaces import baselines
from benchmarks.interfaces.inputs import (
    LARGE_CLIP_COUNT,
    LATE_WORD_SECONDS,
    LONG_TALK_MINUTES,
    MEDIUM_CLIP_COUNT,
    S3_CLIP_COUNT,
    SAMPLE_CLIP_COUNT,
    SMALL_CLIP_COUNT,
    BenchmarkInputs,
)
from benchmarks.interfaces.timing import BenchmarkCase, TimerPair, Workload, create_command_timer, create_script_timer
from lipreading.datasets.cubes import Dataset
from lipreading.vision.landmarks.download import find_landmark_model

type _CaseRows = list[tuple[str, str, str, Callable[[], TimerPair]]]  # The fields of each `BenchmarkCase`.

_DECODING_BASELINE = "loading dlib, decoding"
_MAX_REVIEW_CLIPS = 6000
# Augmentation runs on the device with the model, so it is excluded when the data loader is measured.
_NO_AUGMENTATION_OPTIONS = ["--no-flip", *(f"--{name}=0" for name in ("mixup", "shift", "warp", "lighting", "stretch"))]


def list_command_cases(inputs: BenchmarkInputs) -> list[BenchmarkCase]:
    rows = [
        *_list_startup_cases(inputs),
        *_list_extraction_cases(inputs),
        *_list_inspection_cases(inputs),
        *_list_training_cases(inputs),
        *_list_inference_cases(inputs),
    ]
    return [BenchmarkCase(*row) for row in rows]


def _create_face_model_step() -> Workload:
    return partial(baselines.load_face_models, find_landmark_model())


def _count_clips(dataset: Path, split: str) -> int:
    return sum(shard.row_count for shard in Dataset.open(dataset).list_shards("cubes", split))


def _list_startup_cases(inputs: BenchmarkInputs) -> _CaseRows:
    def prepare_help() -> TimerPair:
        return TimerPair(
            create_command_timer("--help"), create_script_timer(partial(baselines.import_modules, "click"))
        )

    def prepare_doctor() -> TimerPair:
        baseline = create_script_timer(baselines.run_empty_spark_job, partial(baselines.import_modules, "keras"))
        return TimerPair(create_command_timer("doctor"), baseline)

    def prepare_demo() -> TimerPair:
        corpus = inputs.get_sample_corpus()
        dataset = inputs.output_directory / "dataset"
        run = inputs.output_directory / "run"
        export = inputs.output_directory / "export"
        timers = [
            create_command_timer("extract", corpus, dataset, output_directory=inputs.output_directory),
            create_command_timer("status", dataset),
            create_command_timer("preview", dataset, "--out", inputs.output_directory / "sheet.png"),
            create_command_timer("train", dataset, run, "--epochs", 1),
            create_command_timer("evaluate", run, dataset),
            create_command_timer("export", run, export),
            create_command_timer("predict", export, inputs.word_video),
            create_command_timer("listen", export, inputs.word_video),
        ]
        subject = inputs.create_job_timer("demo", corpus, "--epochs", 1, "--out")
        return TimerPair(subject, lambda: sum(timer() for timer in timers))

    return [
        ("--help", "", "importing Click", prepare_help),
        ("demo", "272 clips, an epoch", "its commands in separate processes", prepare_demo),
        ("doctor", "", "an empty Spark job, importing Keras", prepare_doctor),
    ]


def _list_extraction_cases(inputs: BenchmarkInputs) -> _CaseRows:
    def prepare_corpus(clip_count: int) -> TimerPair:
        corpus = inputs.get_corpus(clip_count)
        baseline = create_script_timer(_create_face_model_step(), partial(baselines.decode_corpus, corpus))
        return TimerPair(inputs.create_job_timer("extract", corpus), baseline)

    def prepare_video(command_name: str, source: Path, video: Path) -> TimerPair:
        baseline = create_script_timer(_create_face_model_step(), partial(baselines.decode_video, video))
        return TimerPair(inputs.create_job_timer(command_name, source), baseline)

    def prepare_untimed_video() -> TimerPair:
        manifest = inputs.get_full_hd_corpus() / "clips.csv"
        manifest.write_text("path,label\ntalk.mp4,word\n")
        return prepare_video("extract", manifest, inputs.full_hd_video)

    def prepare_long_talk() -> TimerPair:
        manifest = inputs.get_talk_corpus(LONG_TALK_MINUTES) / "words.csv"
        return prepare_video("extract", manifest, inputs.get_talk_video(LONG_TALK_MINUTES))

    def prepare_rerun(adds_video: bool) -> TimerPair:
        corpus = inputs.get_corpus(LARGE_CLIP_COUNT)
        dataset = inputs.get_dataset(LARGE_CLIP_COUNT)

        def measure_rerun() -> float:
            if adds_video:
                directory = corpus / "WORD0" / "train"
                os.link(directory / "WORD0_00000.mp4", directory / f"WORD0_{90_000 + len(os.listdir(directory))}.mp4")
            return create_command_timer("extract", corpus, dataset)()

        steps: list[Workload] = [partial(baselines.stat_videos, corpus), partial(baselines.read_indexes, dataset)]
        if adds_video:
            steps.append(_create_face_model_step())
        return TimerPair(measure_rerun, create_script_timer(*steps))

    def prepare_s3() -> TimerPair:
        source = inputs.upload_to_s3(inputs.get_corpus(SMALL_CLIP_COUNT))

        def measure_extraction() -> float:
            return create_command_timer("extract", source, inputs.bucket / uuid.uuid4().hex)()

        return TimerPair(measure_extraction, prepare_corpus(SMALL_CLIP_COUNT).subject)

    def prepare_align(minutes: int) -> TimerPair:
        video = inputs.get_talk_video(minutes)
        return prepare_video("align", video, video)

    return [
        ("extract", "1 clip", _DECODING_BASELINE, partial(prepare_corpus, 1)),
        ("extract", "200 clips", _DECODING_BASELINE, partial(prepare_corpus, 200)),
        ("extract", "5,000 clips of 500 words", _DECODING_BASELINE, partial(prepare_corpus, MEDIUM_CLIP_COUNT)),
        ("extract", "8 s of 1080p, without timestamps", _DECODING_BASELINE, prepare_untimed_video),
        ("extract", "600 words of an hour", _DECODING_BASELINE, prepare_long_talk),
        ("extract", "100,000 clips, none new", "stat, reading the indexes", partial(prepare_rerun, adds_video=False)),
        ("extract", "100,000 clips, one new", "the same, loading dlib", partial(prepare_rerun, adds_video=True)),
        ("extract", "1,500 clips, from and to S3", "the same on a local disk", prepare_s3),
        ("align", "a minute", _DECODING_BASELINE, partial(prepare_align, 1)),
        ("align", "an hour", _DECODING_BASELINE, partial(prepare_align, LONG_TALK_MINUTES)),
    ]


def _list_inspection_cases(inputs: BenchmarkInputs) -> _CaseRows:
    def prepare_status(clip_count: int, *options: str) -> TimerPair:
        dataset = inputs.get_warm_dataset(clip_count)
        step = partial(baselines.read_indexes, dataset)
        if "--verify" in options:
            step = partial(baselines.compute_checksums, Path(dataset))
        return TimerPair(create_command_timer("status", dataset, *options), create_script_timer(step))

    def prepare_preview(clip_count: int, *options: str) -> TimerPair:
        dataset = inputs.get_local_dataset(clip_count)
        subject = create_command_timer("preview", dataset, *options, "--out", inputs.cache_directory / "sheet.png")
        baseline = create_script_timer(
            partial(baselines.read_indexes, dataset), partial(baselines.import_modules, "matplotlib.figure")
        )
        return TimerPair(subject, baseline)

    def prepare_review(clip_count: int) -> TimerPair:
        dataset = inputs.get_local_dataset(clip_count)
        subject = create_command_timer("review", dataset, "--out", inputs.cache_directory / "review.html")
        baseline = create_script_timer(
            partial(baselines.read_indexes, dataset),
            partial(baselines.encode_webp, dataset, min(clip_count, _MAX_REVIEW_CLIPS)),
        )
        return TimerPair(subject, baseline)

    indexes = "reading the indexes"
    matplotlib = "reading the indexes, importing Matplotlib"
    webp = "reading the indexes, WebP encoding"
    return [
        ("status", "272 clips", indexes, partial(prepare_status, SAMPLE_CLIP_COUNT)),
        ("status", "100,000 clips", indexes, partial(prepare_status, LARGE_CLIP_COUNT)),
        ("status", "10,000 clips on S3", indexes, partial(prepare_status, S3_CLIP_COUNT)),
        ("status --clips", "100,000 clips", indexes, partial(prepare_status, LARGE_CLIP_COUNT, "--clips")),
        (
            "status --verify",
            "100,000 clips",
            "CRC-32 of the files",
            partial(prepare_status, LARGE_CLIP_COUNT, "--verify"),
        ),
        ("preview", "272 clips", matplotlib, partial(prepare_preview, SAMPLE_CLIP_COUNT)),
        ("preview --word", "100,000 clips", matplotlib, partial(prepare_preview, LARGE_CLIP_COUNT, "--word", "word7")),
        ("review", "272 clips", webp, partial(prepare_review, SAMPLE_CLIP_COUNT)),
        ("review", "100,000 clips", webp, partial(prepare_review, LARGE_CLIP_COUNT)),
    ]


def _list_training_cases(inputs: BenchmarkInputs) -> _CaseRows:
    def prepare_train(clip_count: int) -> TimerPair:
        dataset = inputs.get_local_dataset(clip_count)
        step = partial(baselines.fit_with_keras, inputs.get_run(dataset), _count_clips(dataset, "train"))
        return TimerPair(inputs.create_job_timer("train", "--epochs", 1, dataset), create_script_timer(step))

    def prepare_loader(clip_count: int) -> TimerPair:
        dataset = inputs.get_warm_dataset(clip_count)
        baseline = create_script_timer(
            partial(baselines.import_modules, "keras"), partial(baselines.read_cubes, dataset)
        )
        options = ["--epochs", 1, "--model", inputs.linear_model, "--batch-size", 256, *_NO_AUGMENTATION_OPTIONS]
        return TimerPair(inputs.create_job_timer("train", *options, dataset), baseline)

    def prepare_evaluate(clip_count: int) -> TimerPair:
        dataset = inputs.get_local_dataset(clip_count)
        run = inputs.get_run(dataset) if clip_count == SAMPLE_CLIP_COUNT else inputs.word_run
        baseline = create_script_timer(partial(baselines.predict_with_keras, run, _count_clips(dataset, "test")))
        return TimerPair(inputs.create_job_timer("evaluate", run, dataset, "--listen-seconds", 0, "--out"), baseline)

    def prepare_export(is_large: bool) -> TimerPair:
        run = inputs.get_run_to_export(is_large)
        baseline = create_script_timer(partial(baselines.convert_to_tflite, run))
        return TimerPair(inputs.create_job_timer("export", run), baseline)

    def prepare_compare(run_count: int) -> TimerPair:
        directory = inputs.get_evaluated_runs(inputs.word_run, inputs.get_dataset(LARGE_CLIP_COUNT), 20)
        runs = [directory / str(run_index) for run_index in range(run_count)]
        return TimerPair(
            create_command_timer("compare", *runs, "--out", inputs.cache_directory / "compare.png"),
            create_script_timer(*(partial(baselines.read_predictions, run) for run in runs)),
        )

    loading = "importing Keras, plain pyarrow"
    return [
        ("train", "an epoch of 272 clips", "Keras's fit in memory", partial(prepare_train, SAMPLE_CLIP_COUNT)),
        ("train", "an epoch of 5,000 clips", "Keras's fit in memory", partial(prepare_train, MEDIUM_CLIP_COUNT)),
        ("train", "100,000 clips, a linear model", loading, partial(prepare_loader, LARGE_CLIP_COUNT)),
        ("train", "10,000 on S3, a linear model", loading, partial(prepare_loader, S3_CLIP_COUNT)),
        ("evaluate", "32 test clips", "Keras's predict", partial(prepare_evaluate, SAMPLE_CLIP_COUNT)),
        ("evaluate", "5,000 test clips of 500 words", "Keras's predict", partial(prepare_evaluate, LARGE_CLIP_COUNT)),
        ("export", "the default model", "TFLite's converter", partial(prepare_export, is_large=False)),
        ("export", "resnet18-gru", "TFLite's converter", partial(prepare_export, is_large=True)),
        ("compare", "2 runs on 5,000 clips", "pandas reading their predictions", partial(prepare_compare, 2)),
        ("compare", "20 runs", "pandas reading their predictions", partial(prepare_compare, 20)),
    ]


def _list_inference_cases(inputs: BenchmarkInputs) -> _CaseRows:
    def prepare_predict(export: Path, video: Path, at: float | None = None) -> TimerPair:
        time_options = [] if at is None else ["--at", at]
        baseline = create_script_timer(
            _create_face_model_step(),
            partial(baselines.decode_video, video, center_seconds=at),
            partial(baselines.invoke_litert, export, 1),
        )
        return TimerPair(create_command_timer("predict", export, video, *time_options), baseline)

    def prepare_late_word() -> TimerPair:
        return prepare_predict(inputs.word_export, inputs.get_talk_video(LONG_TALK_MINUTES), LATE_WORD_SECONDS)

    def prepare_run() -> TimerPair:
        run = inputs.word_run
        baseline = create_script_timer(_create_face_model_step(), partial(baselines.predict_with_keras, run, 1))
        return TimerPair(create_command_timer("predict", run, inputs.word_video), baseline)

    def prepare_corpus(clip_count: int, writes_table: bool) -> TimerPair:
        export = inputs.word_export
        corpus = inputs.get_corpus(clip_count)
        baseline = create_script_timer(
            _create_face_model_step(),
            partial(baselines.decode_corpus, corpus),
            partial(baselines.invoke_litert, export, clip_count, min(baselines.CPU_COUNT, clip_count)),
        )
        if writes_table:
            return TimerPair(inputs.create_job_timer("predict", export, corpus, "--table"), baseline)
        return TimerPair(create_command_timer("predict", export, *corpus.glob("*/*/*.mp4")), baseline)

    def prepare_listen(export: Path, video: Path) -> TimerPair:
        baseline = create_script_timer(_create_face_model_step(), partial(baselines.decode_video, video))
        return TimerPair(create_command_timer("listen", export, video), baseline)

    def prepare_talk(minutes: int, transcribes: bool = False) -> TimerPair:
        export = inputs.sentence_export if transcribes else inputs.word_export
        return prepare_listen(export, inputs.get_talk_video(minutes))

    inference = "loading dlib, decoding, inference"
    decoding = _DECODING_BASELINE
    return [
        ("predict", "1 clip", inference, lambda: prepare_predict(inputs.word_export, inputs.word_video)),
        ("predict", "1 clip, with a run", "loading dlib, Keras's predict", prepare_run),
        ("predict", "200 clips", inference, partial(prepare_corpus, 200, writes_table=False)),
        ("predict", "8 s of 1080p", inference, lambda: prepare_predict(inputs.word_export, inputs.full_hd_video)),
        ("predict --at", "late in an hour", inference, prepare_late_word),
        ("predict", "a sentence", inference, lambda: prepare_predict(inputs.sentence_export, inputs.sentence_video)),
        ("predict --table", "1 clip", inference, partial(prepare_corpus, 1, writes_table=True)),
        ("predict --table", "5,000 clips", inference, partial(prepare_corpus, MEDIUM_CLIP_COUNT, writes_table=True)),
        ("listen", "3 s", decoding, lambda: prepare_listen(inputs.word_export, inputs.sentence_video)),
        ("listen", "a minute", decoding, partial(prepare_talk, 1)),
        ("listen", "an hour", decoding, partial(prepare_talk, LONG_TALK_MINUTES)),
        ("listen", "8 s of 1080p", decoding, lambda: prepare_listen(inputs.word_export, inputs.full_hd_video)),
        ("listen", "a minute of sentences", decoding, partial(prepare_talk, 1, transcribes=True)),
    ]
