"""The options and limits of `serve`. `--help` imports this module, so it must not import heavy libraries."""

import re
from dataclasses import dataclass

from lipreading.engine.config import JobConfig
from lipreading.errors import InvalidArgumentError
from lipreading.stages.config import InferenceConfig
from lipreading.utils.options import Config, Float, Integer, OptionalPath, Text, copy_option, declare_option

TOKEN_VARIABLE = "LIPREADING_TOKEN"
MAX_CONNECTION_COUNT = 128
MAX_STREAM_COUNT = 32
MAX_JSON_BYTES = 2**16
MAX_ARCHIVE_BYTES = 10**9
MAX_FRAME_BYTES = 2**23
MAX_FRAME_PIXELS = 1920 * 1080

_TOKEN_PATTERN = re.compile(r"[\w.~-]{16,}", re.ASCII)  # These need no escaping in a URL, a header or a cookie.
_NETWORK_SECTION = "Network"
_LIMITS_SECTION = "Limits"


@dataclass(frozen=True, kw_only=True)
class ServeConfig(Config):
    """The options of `lipreading serve`."""

    threshold: float | None = copy_option(InferenceConfig, "threshold")
    grammar: OptionalPath = copy_option(InferenceConfig, "grammar")
    landmarks: OptionalPath = copy_option(InferenceConfig, "landmarks")
    port: int = declare_option(
        Integer(0, 65535), "The TCP port. 0 selects a free one.", default=8000, metavar="N", section=_NETWORK_SECTION
    )
    host: str = declare_option(
        Text(),
        "The address to bind. Any but a loopback address requires a token.",
        default="127.0.0.1",
        metavar="ADDRESS",
        section=_NETWORK_SECTION,
    )
    token: str | None = declare_option(
        Text(),
        "The secret that every request must present.",
        metavar="TEXT",
        default_text=f"${TOKEN_VARIABLE}",
        section=_NETWORK_SECTION,
    )
    workers: int | None = declare_option(
        Integer(1, 64),
        "The number of processes that decode uploads.",
        metavar="N",
        default_text="one per core, from 2 to 4",
        section=_LIMITS_SECTION,
    )
    max_upload_mb: int = declare_option(
        Integer(1), "The size limit of an upload, in megabytes.", default=100, metavar="N", section=_LIMITS_SECTION
    )
    timeout_seconds: float = declare_option(
        Float(1), "The wall-clock timeout for decoding one upload.", default=120.0, section=_LIMITS_SECTION
    )
    hang_seconds: float = copy_option(JobConfig, "hang_seconds", default=10.0, section=_LIMITS_SECTION)

    @property
    def max_upload_bytes(self) -> int:
        return self.max_upload_mb * 10**6


def validate_token(token: str) -> None:
    """Raise `InvalidArgumentError` if `token` is short or has special characters. The message omits its value."""
    if not _TOKEN_PATTERN.fullmatch(token):
        raise InvalidArgumentError(
            "The token must have at least 16 characters, which are ASCII letters, digits or any of _ . ~ -\n"
            "Generate one with `python -c 'import secrets; print(secrets.token_urlsafe())'`."
        )
