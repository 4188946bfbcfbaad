"""Renders an evaluation as one self-contained HTML page."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from trainer.evaluation.evaluator import EvaluationContext
from trainer.evaluation.plots import plot_noise_curves, plot_training_curves
from trainer.evaluation.results import EvaluationResult


def write_report(
    path: Path, template_name: str, context: EvaluationContext, result: EvaluationResult, **variables: Any
) -> None:
    """Render the template `template_name`, which extends base.html, with the task's `variables` into `path`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("trainer.evaluation", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    html = environment.get_template(template_name).render(
        run=context.run,
        dataset_location=context.clips.dataset.location,
        summary_lines=result.format_summary_lines(),
        training_curves=encode_figure(plot_training_curves({"": context.run})),
        noise_chart=encode_figure(plot_noise_curves(result.by_snr, context.run)) if result.by_snr else None,
        **variables,
    )
    path.write_text(html, "utf-8")


def encode_figure(figure: Figure) -> str:
    """Return `figure` as a PNG data URL."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return encode_png(buffer.getvalue())


def encode_png(png: bytes) -> str:
    """Return the image `png` as a data URL."""
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
