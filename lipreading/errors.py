"""Errors that are shown to the user as one or two lines, without a traceback."""

import re
from enum import StrEnum
from typing import Any

# Stored `detail` values, by which `preview` recognizes a video that it must not decode in its process.
DECODER_CRASH_DETAIL = "the video crashes the decoder"
DECODER_HANG_DETAIL = "the video hangs the decoder"

_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")
_URL_QUERY = re.compile(r"(\b(?:https?|ftps?)://[^\s?]*)\?[^\s'\"]*")


class LipreadingError(Exception):
    """The base class of all expected errors. The message names the cause and how to fix it."""


class InvalidArgumentError(LipreadingError):
    """An option, an argument or a combination of them is invalid."""


class InvalidInputError(LipreadingError):
    """The content or layout of a file, corpus, dataset or run is invalid for the operation."""


class NotFoundError(LipreadingError):
    """A required file, table, run or model does not exist."""


class IncompatibleError(LipreadingError):
    """The requested settings, a model and a dataset do not match each other."""


class UnsupportedFormatError(LipreadingError):
    """A stored file has a format version that this release cannot read."""


class CorruptDataError(LipreadingError):
    """A stored file is missing, truncated or fails its checksum."""


class ConcurrentWriteError(LipreadingError):
    """Another process has written to the same table or run."""


class MissingDependencyError(LipreadingError):
    """A required library, program or model file is not installed."""


class InfrastructureError(LipreadingError):
    """A disk, object store, network or cluster failed, so the same command may succeed on retry."""


class RejectRateError(LipreadingError):
    """A job rejected every input, or more than `max_reject_rate` allows. Its rows are committed, as `result` counts."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class RejectReason(StrEnum):
    """The values of the `reason` column of a table's rejects."""

    MISSING = "missing"
    UNREADABLE = "unreadable"
    OUT_OF_RANGE = "out_of_range"
    NO_FACE = "no_face"
    SEVERAL_FACES = "several_faces"
    NO_DURATION = "no_duration"
    OUT_OF_DISTRIBUTION = "unfamiliar"
    # The remaining reasons come from forced alignment.
    NO_AUDIO = "no_sound"
    NO_TEXT = "no_text"
    NO_SPEECH = "no_speech"
    UNREADABLE_TEXT = "unreadable_text"
    OTHER_LANGUAGE = "other_language"
    UNKNOWN_WORD = "unknown_word"
    TEXT_MISMATCH = "text_mismatch"
    NOT_SPEAKING = "not_speaking"
    OUT_OF_SYNC = "out_of_sync"


class Rejected(LipreadingError):
    """A clip cannot be processed, for a `reason` of `RejectReason`. Infrastructure failures never raise this."""

    def __init__(self, reason: str, detail: str) -> None:
        self.reason = str(reason)
        self.detail = detail
        super().__init__(self.reason, detail)

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"


def redact_urls(text: str) -> str:
    """Return `text` without the credentials and signed query strings of its URLs."""
    return _URL_QUERY.sub(r"\1", _URL_CREDENTIALS.sub("", text))


def get_first_line(error: object) -> str:
    """Return the first line of `error`, since a library's message can have hundreds."""
    return str(error).strip().partition("\n")[0]
