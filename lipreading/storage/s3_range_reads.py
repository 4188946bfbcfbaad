"""Reads byte ranges from presigned S3 URLs. This is the only module that uses botocore's internal HTTP client.

A plain GET takes 40% of the CPU time of s3fs, which would otherwise limit the training data loader.
"""

import os
import time
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from lipreading.utils.concurrency import MAX_PARALLEL_REQUESTS

_URL_LIFETIME_SECONDS = 3600
_URL_REFRESH_SECONDS = 60  # Far below the lifetime, because a role's temporary credentials can expire first.
_REQUEST_TIMEOUT_SECONDS = 20


class _PresignedUrl(NamedTuple):
    url: str | None  # None after a failed request.
    refresh_time: float


class PresignedRangeReader:
    """Caches a presigned URL for each path of an s3fs `filesystem`."""

    def __init__(self, filesystem: Any) -> None:
        self._filesystem = filesystem
        self._urls: dict[str, _PresignedUrl] = {}

    def read(self, path: str, start: int, stop: int) -> bytes | None:
        """Return bytes `start` to `stop` of `path`. After a failure, return None until the URL is refreshed."""
        presigned = self._urls.get(path)
        if presigned is None or time.monotonic() >= presigned.refresh_time:
            url = self._filesystem.sign(path, _URL_LIFETIME_SECONDS)
            presigned = _PresignedUrl(url, time.monotonic() + _URL_REFRESH_SECONDS)
            self._urls[path] = presigned
        if presigned.url is None:
            return None
        content = fetch_range(presigned.url, start, stop)
        if not content:
            self._urls[path] = presigned._replace(url=None)
        return content


def fetch_range(url: str, start: int, stop: int) -> bytes | None:
    """Return bytes `start` to `stop` of `url`, or None if the request fails."""
    from botocore.awsrequest import AWSPreparedRequest
    from botocore.exceptions import BotoCoreError
    from urllib3.exceptions import HTTPError

    request = AWSPreparedRequest("GET", url, {"Range": f"bytes={start}-{stop - 1}"}, None, True)
    endpoint = "/".join(url.split("/")[:3])
    with suppress(BotoCoreError, HTTPError), get_http_session(endpoint).send(request).raw as response:
        if response.status == 206:
            return bytes(response.read())
    return None


@cache
def get_http_session(endpoint: str) -> Any:
    """Return the connection pool for `endpoint`, with the environment's CA bundle and proxies."""
    from botocore.httpsession import URLLib3Session
    from botocore.utils import get_environ_proxies

    return URLLib3Session(
        verify=os.environ.get("AWS_CA_BUNDLE", True),
        proxies=get_environ_proxies(endpoint),
        timeout=_REQUEST_TIMEOUT_SECONDS,
        max_pool_connections=2 * MAX_PARALLEL_REQUESTS,
    )
