"""The path convention of LRS2 and LRS3, which split each talk into numbered utterances."""

import re

_UTTERANCE_PATTERN = re.compile(r"(?:^|/)([\w-]{11}|\d{19})/\d{5}\.mp4$")


def parse_lrs_talk_id(source: str) -> str | None:
    """Return the talk id if `source` has the form `TALK_ID/00001.mp4` of an LRS2 or LRS3 utterance, or else None."""
    match = _UTTERANCE_PATTERN.search(source)
    return match[1] if match else None
