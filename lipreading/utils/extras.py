"""Checks that the packages of an optional extra are installed."""

from importlib.util import find_spec

from lipreading.errors import MissingDependencyError

_MODULES_BY_EXTRA = {
    "align": ("pocketsphinx",),
    "serve": ("fastapi", "uvicorn", "websockets", "python_multipart", "ai_edge_litert"),
}


def require_extra(extra: str, purpose: str) -> None:
    """Raise `MissingDependencyError`, with a message that begins with `purpose`, unless `extra` is installed."""
    for module in _MODULES_BY_EXTRA[extra]:
        if not find_spec(module):
            raise MissingDependencyError(
                f"{purpose} requires the {extra} extra, and {module} is not installed.\n"
                f'Run `pip install ".[{extra}]"` in the checkout.'
            )
