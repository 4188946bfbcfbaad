"""The benchmark cases of the Python API. Each `prepare_*` function returns the timers of one case."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.interfaces import baselines, calls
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
from benchmarks.interfaces.timing import BenchmarkCase, Timer, TimerPair, create_call_timer

_DATASET_DESCRIPTIONS = {
    SAMPLE_CLIP_COUNT: "272 clips",
    LARGE_CLIP_COUNT: "100,000 clips",
    S3_CLIP_COUNT: "10,000 clips on S3",
}


def list_call_cases(inputs: BenchmarkInputs) -> list[BenchmarkCase]:
    return [*_list_inference_cases(inputs), *_list_loader_cases(inputs), *_list_job_cases(inputs)]


def _create_baseline_timer(function: Callable[..., object], *arguments: object, **options: object) -> Timer:
    return create_call_timer(calls.prepare_function, f"{baselines.__name__}.{function.__name__}", *arguments, **options)


def _create_grayscale_timer(video: Path, frame_count: int) -> Timer:
    name = f"{baselines.__name__}.{baselines.convert_to_grayscale.__name__}"
    return create_call_timer(calls.prepare_frames_function, name, video, frame_count)


def _list_inference_cases(inputs: BenchmarkInputs) -> list[BenchmarkCase]:
    def prepare_read_cube(video: Path, at: float | None = None) -> TimerPair:
        subject = create_call_timer(calls.prepare_function, "lipreading.api.read_cube", video, at)
        return TimerPair(subject, _create_baseline_timer(baselines.decode_video, video, center_seconds=at))

    def prepare_cube_from_frames(video: Path, frame_count: int) -> TimerPair:
        name = "lipreading.api.cube_from_frames"
        subject = create_call_timer(calls.prepare_frames_function, name, video, frame_count, 25)
        return TimerPair(subject, _create_grayscale_timer(video, frame_count))

    def prepare_reader(method_name: str, video: Path, frame_count: int = 0) -> TimerPair:
        export = inputs.sentence_export if "transcribe" in method_name else inputs.word_export
        subject = create_call_timer(calls.prepare_reader_method, export, method_name, video, frame_count)
        if frame_count:
            return TimerPair(subject, _create_grayscale_timer(video, frame_count))
        return TimerPair(subject, _create_baseline_timer(baselines.decode_video, video))

    def prepare_listener(video: Path, frame_count: int) -> TimerPair:
        subject = create_call_timer(calls.prepare_listener, inputs.word_export, video, frame_count)
        return TimerPair(subject, _create_grayscale_timer(video, frame_count))

    decoding = "decoding"
    grayscale = "grayscale conversion"
    hd_video = "8 s of 1080p"
    hd_frames = "200 frames of 1080p"
    cases: list[tuple[str, str, str, Callable[[], TimerPair]]] = [
        ("read_cube()", "a clip", decoding, lambda: prepare_read_cube(inputs.word_video)),
        ("read_cube()", hd_video, decoding, lambda: prepare_read_cube(inputs.full_hd_video)),
        (
            "read_cube(at)",
            "late in an hour",
            decoding,
            lambda: prepare_read_cube(inputs.get_talk_video(LONG_TALK_MINUTES), LATE_WORD_SECONDS),
        ),
        ("cube_from_frames()", "29 frames", grayscale, lambda: prepare_cube_from_frames(inputs.word_video, 29)),
        ("cube_from_frames()", hd_frames, grayscale, lambda: prepare_cube_from_frames(inputs.full_hd_video, 200)),
        ("predict()", "a clip", decoding, lambda: prepare_reader("predict", inputs.word_video)),
        ("predict()", hd_video, decoding, lambda: prepare_reader("predict", inputs.full_hd_video)),
        ("predict_frames()", "29 frames", grayscale, lambda: prepare_reader("predict_frames", inputs.word_video, 29)),
        ("predict_frames()", hd_frames, grayscale, lambda: prepare_reader("predict_frames", inputs.full_hd_video, 200)),
        ("transcribe()", "3 s", decoding, lambda: prepare_reader("transcribe", inputs.sentence_video)),
        ("transcribe()", hd_video, decoding, lambda: prepare_reader("transcribe", inputs.full_hd_video)),
        (
            "transcribe_frames()",
            "75 frames",
            grayscale,
            lambda: prepare_reader("transcribe_frames", inputs.sentence_video, 75),
        ),
        (
            "transcribe_frames()",
            hd_frames,
            grayscale,
            lambda: prepare_reader("transcribe_frames", inputs.full_hd_video, 200),
        ),
        ("Listener.add()", "75 frames", grayscale, lambda: prepare_listener(inputs.sentence_video, 75)),
        ("Listener.add()", hd_frames, grayscale, lambda: prepare_listener(inputs.full_hd_video, 200)),
    ]
    return [BenchmarkCase(*case) for case in cases]


def _list_loader_cases(inputs: BenchmarkInputs) -> list[BenchmarkCase]:
    def prepare_loader(qualified_name: str, clip_count: int) -> TimerPair:
        dataset = inputs.get_warm_dataset(clip_count)
        subject = create_call_timer(calls.prepare_iteration, qualified_name, dataset, "train")
        return TimerPair(subject, _create_baseline_timer(baselines.read_cubes, dataset))

    def prepare_training_words(clip_count: int) -> TimerPair:
        dataset = inputs.get_local_dataset(clip_count)
        subject = create_call_timer(calls.prepare_function, "trainer.api.training_words", dataset)
        return TimerPair(subject, _create_baseline_timer(baselines.read_indexes, dataset))

    cases = []
    for qualified_name in ("lipreading.api.iter_dataset", "trainer.api.make_feed", "trainer.pytorch.ClipLoader"):
        interface = f"{qualified_name.rpartition('.')[2]}()"
        for clip_count, description in _DATASET_DESCRIPTIONS.items():
            prepare = partial(prepare_loader, qualified_name, clip_count)
            cases.append(BenchmarkCase(interface, description, "plain pyarrow", prepare))
    for clip_count in (SAMPLE_CLIP_COUNT, LARGE_CLIP_COUNT):
        prepare = partial(prepare_training_words, clip_count)
        cases.append(
            BenchmarkCase("training_words()", _DATASET_DESCRIPTIONS[clip_count], "reading the indexes", prepare)
        )
    return cases


def _list_job_cases(inputs: BenchmarkInputs) -> list[BenchmarkCase]:
    def prepare_job(qualified_name: str, command: list[object], *arguments: Path, **options: object) -> TimerPair:
        subject = create_call_timer(calls.prepare_job, qualified_name, *arguments, inputs.output_directory, **options)
        return TimerPair(subject, inputs.create_job_timer(*command))

    def prepare_extract(clip_count: int) -> TimerPair:
        corpus = inputs.get_corpus(clip_count)
        return prepare_job("lipreading.api.extract", ["extract", corpus], corpus)

    def prepare_align(minutes: int) -> TimerPair:
        video = inputs.get_talk_video(minutes)
        return prepare_job("lipreading.api.align", ["align", video], video)

    def prepare_predict_table(clip_count: int) -> TimerPair:
        arguments = [inputs.word_export, inputs.get_corpus(clip_count)]
        return prepare_job("lipreading.api.predict_table", ["predict", *arguments, "--table"], *arguments)

    def prepare_train(clip_count: int) -> TimerPair:
        dataset = inputs.get_local_dataset(clip_count)
        command = ["train", "--epochs", 1, "--model", inputs.linear_model, dataset]
        return prepare_job("trainer.api.train", command, dataset, epochs=1, model=inputs.linear_model)

    def prepare_evaluate(clip_count: int) -> TimerPair:
        dataset = inputs.get_local_dataset(clip_count)
        run = inputs.get_run(dataset)
        subject = create_call_timer(
            calls.prepare_function, "trainer.api.evaluate", run, dataset, out=inputs.output_directory, listen_seconds=0
        )
        return TimerPair(subject, inputs.create_job_timer("evaluate", run, dataset, "--listen-seconds", 0, "--out"))

    def prepare_export(is_large: bool) -> TimerPair:
        run = inputs.get_run_to_export(is_large)
        return prepare_job("trainer.api.export", ["export", run], run)

    cases = [
        ("extract()", "1 clip", partial(prepare_extract, 1)),
        ("extract()", "1,500 clips", partial(prepare_extract, SMALL_CLIP_COUNT)),
        ("align()", "a minute", partial(prepare_align, 1)),
        ("align()", "ten minutes", partial(prepare_align, 10)),
        ("predict_table()", "1 clip", partial(prepare_predict_table, 1)),
        ("predict_table()", "200 clips", partial(prepare_predict_table, 200)),
        ("train()", "272 clips, a linear model", partial(prepare_train, SAMPLE_CLIP_COUNT)),
        ("train()", "5,000 clips, a linear model", partial(prepare_train, MEDIUM_CLIP_COUNT)),
        ("evaluate()", "32 test clips", partial(prepare_evaluate, SAMPLE_CLIP_COUNT)),
        ("evaluate()", "500 test clips", partial(prepare_evaluate, SMALL_CLIP_COUNT)),
        ("export()", "the default model", partial(prepare_export, is_large=False)),
        ("export()", "resnet18-gru", partial(prepare_export, is_large=True)),
    ]
    return [BenchmarkCase(name, description, "the equivalent command", prepare) for name, description, prepare in cases]
