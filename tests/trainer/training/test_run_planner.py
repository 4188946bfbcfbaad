"""Tests of how the options of `train` resolve for a new run and for an existing one."""

from dataclasses import replace

import numpy as np
import pytest

from lipreading.errors import IncompatibleError
from tests.support.commands import copy_directory, run_json_in_process
from tests.trainer.helpers import build_run_model, plan_test_run
from trainer.models.builder import build_inference_model
from trainer.runs.run import Run


def test_plan_run_changes_epochs_of_existing_run_only_when_valid(dataset, linear_model, reference_run, tmp_path):
    run_directory = copy_directory(reference_run, tmp_path / "run")

    def plan_epochs(epochs, **options):
        run = plan_test_run(dataset, run_directory, model=linear_model, epochs=epochs, **options)
        return run.config.recipe.epochs, run.result.is_finished

    early_stopped_run = Run.open(run_directory)
    config = early_stopped_run.config
    early_stopped_run.config = replace(
        config, recipe=replace(config.recipe, epochs=600), model_options={"unused": [1, 2]}
    )
    early_stopped_run.save()
    assert plan_epochs(600, model_options={"unused": [1, 2]}) == (600, True)
    assert plan_epochs(6) == (600, True)
    assert plan_epochs(9) == (9, False)
    early_stopped_run.result.is_finished = False
    early_stopped_run.save()
    with pytest.raises(IncompatibleError, match="--epochs 600, not 5"):
        plan_epochs(5)
    (run_directory / "model.keras").unlink()
    options = ["--model", linear_model, "--epochs", 6, "--model-option", "unused=(1,2)"]
    result = run_json_in_process("train", dataset, run_directory, *options)
    assert result["val_top1"] == 1
    assert Run.open_trained(run_directory).result.is_finished


@pytest.mark.parametrize(("model", "decay_steps"), [("two-gru", 1000), ("two-stream", 4000)])
def test_default_weight_decay_depends_on_run_length_and_optimizer(dataset, model, decay_steps, tmp_path):
    def plan_weight_decay(**options):
        return plan_test_run(dataset, tmp_path, model=model, **options).config.recipe.weight_decay

    default = plan_weight_decay()
    assert default > 0
    assert plan_weight_decay(epochs=decay_steps) == default
    assert plan_weight_decay(epochs=4 * decay_steps) == default / 2
    assert plan_weight_decay(epochs=16000, weight_decay=3) == 3
    assert plan_weight_decay(optimizer="muon") == default
    assert plan_weight_decay(optimizer="sgd") == 0


@pytest.mark.parametrize("model", ["two-gru", "two-stream"])
def test_inference_model_is_flip_invariant_only_with_flip_augmentation(dataset, model, tmp_path):
    cubes = np.random.default_rng(0).uniform(0, 255, (2, 5, 32, 32, 1)).astype(np.float32)
    for flip in (True, False):
        run = plan_test_run(dataset, tmp_path, model=model, flip=flip)
        inference_model = build_inference_model(build_run_model(run), run.config.flip_tta)
        assert np.allclose(inference_model(cubes), inference_model(cubes[:, :, :, ::-1]), atol=1e-5) == flip
