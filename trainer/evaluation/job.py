"""Runs `evaluate`: selects the clips, calls the task's evaluator, and writes the output directory."""

import hashlib
import json
from dataclasses import replace

from lipreading.config import Modality
from lipreading.datasets.cubes import Dataset
from lipreading.errors import InvalidInputError
from lipreading.inference.decoding.grammar import Grammar
from lipreading.storage.arguments import parse_writable_location, require_not_file
from lipreading.storage.location import Location
from lipreading.utils.tabular import iter_row_tuples, save_csv
from trainer.data.clip_dataset import ClipDataset
from trainer.data.dataset_view import DatasetView
from trainer.evaluation.config import EvaluateConfig
from trainer.evaluation.contamination import EXCLUDED_CLIPS_FILENAME, exclude_training_clips
from trainer.evaluation.evaluator import EvaluationContext, Evaluator, ProgressCallback
from trainer.evaluation.noise import evaluate_in_noise, validate_noise_support
from trainer.evaluation.results import PREDICTIONS_FILENAME, REPORT_FILENAME, EvaluationResult
from trainer.runs.run import EVALUATIONS_DIRECTORY, METRICS_FILENAME, Run


def evaluate_run(
    run: Run,
    dataset: Dataset,
    evaluator: Evaluator,
    config: EvaluateConfig,
    on_progress: ProgressCallback = lambda completed_count, total_count: None,
) -> EvaluationResult:
    """Evaluate `run` on a split of `dataset` with `evaluator`, write the output files, and return the metrics."""
    dataset.require_labels("evaluate")
    modality = run.config.recipe.modality
    if modality is Modality.AUDIO or (modality.uses_audio and config.snr):
        dataset.require_audio("--snr" if config.snr else f"--modality {modality}")
    if config.snr:
        validate_noise_support(run)
    view = run.create_view(dataset)
    grammar = None if config.grammar is None else Grammar.from_file(config.grammar)
    grammar_graph = grammar.build_graph(run.metadata) if grammar else None
    output_directory = _resolve_output_directory(run, view, config, grammar)
    require_not_file(output_directory)
    clips = ClipDataset(view, config.split, run.config.vocabulary, keep_unknown=True)
    if not len(clips):
        raise InvalidInputError(f"{view.location} has no {config.split} clips. Specify another --split.")
    exclusion = exclude_training_clips(run, clips)
    clips.verify_shards()
    from trainer.inference import RunModel  # TensorFlow is imported only after the inputs are validated.

    context = EvaluationContext(
        run=run,
        model=RunModel(run),
        clips=clips,
        exclusion=exclusion,
        grammar_graph=grammar_graph,
        listen_seconds=config.listen_seconds,
        report_file=output_directory / REPORT_FILENAME,
        predictions_file=output_directory / PREDICTIONS_FILENAME,
        on_progress=on_progress,
    )
    if config.snr:
        context = replace(context, by_snr=evaluate_in_noise(evaluator, context, config.parse_snr_levels()))
    with (
        context.report_file.write_atomically() as report_path,
        context.predictions_file.write_atomically() as predictions_path,
    ):
        result = evaluator.evaluate(context, report_path, predictions_path)
    with (output_directory / EXCLUDED_CLIPS_FILENAME).write_atomically() as temp_path:
        save_csv(temp_path, exclusion.excluded_clips.column_names, iter_row_tuples(exclusion.excluded_clips))
    (output_directory / METRICS_FILENAME).write_bytes(json.dumps(result.to_stored_json(), indent=1).encode())
    return result


def _resolve_output_directory(run: Run, view: DatasetView, config: EvaluateConfig, grammar: Grammar | None) -> Location:
    if config.out:
        return parse_writable_location(config.out, "--out")
    name = view.get_split_name(config.split)
    if grammar:
        name += f"-grammar-{hashlib.sha256(grammar.text.encode()).hexdigest()[:6]}"
    return run.directory / EVALUATIONS_DIRECTORY / name
