"""Loads TFLite models with LiteRT, which is an optional dependency."""

import importlib
from typing import Any

from lipreading.errors import MissingDependencyError
from lipreading.utils.runtime import suppress_native_logs


def require_litert(purpose: str) -> None:
    """Raise MissingDependencyError, with a message that begins with `purpose`, if LiteRT cannot be imported."""
    try:
        importlib.import_module("ai_edge_litert.interpreter")
    except ImportError as error:
        raise MissingDependencyError(f"{purpose} needs LiteRT. Run: pip install ai-edge-litert") from error


def create_interpreter(content: bytes, thread_count: int) -> Any:
    """Return an interpreter for the TFLite model in `content`, with its tensors allocated."""
    from ai_edge_litert.interpreter import Interpreter

    with suppress_native_logs():
        interpreter = Interpreter(model_content=content, num_threads=thread_count)
        interpreter.allocate_tensors()
    return interpreter
