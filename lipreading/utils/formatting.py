"""Formats values for messages."""

from collections.abc import Sequence


def format_truncated_list(names: Sequence[str], max_count: int) -> str:
    """Return the first `max_count` of `names` and the number omitted, as in "a, b and 3 more"."""
    text = ", ".join(names[:max_count])
    if len(names) > max_count:
        text += f" and {len(names) - max_count:,} more"
    return text
