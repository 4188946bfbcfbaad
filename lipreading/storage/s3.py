"""The storage backend for S3. It replaces the s3fs calls that are missing, slow or unreliable on real services."""

import itertools
import random
import re
import sys
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import fsspec

from lipreading.storage.base import StorageBackend
from lipreading.storage.s3_range_reads import PresignedRangeReader, get_http_session

MAX_CONCURRENT_REQUESTS = 256  # Copying a shard can take seconds, and 1,000 cores commit 50 shards per second.
_MAX_KEYS_PER_DELETE = 1000
_MAX_CONFLICT_ATTEMPTS = 8
_CREDENTIALS_HINT = "The credentials have probably expired, or are invalid or lack a permission: renew them."
_THROTTLING_HINT = "The service is throttling requests or failing, and retries did not help: wait, or use fewer cores."
# A HEAD response has no body, so an expired token appears only as status 400 or 403.
_CREDENTIAL_ERROR_CODES = re.compile(r"400|40[13]|.*(Token|AccessKey|AccessDenied|Signature).*")


class _ErrorResponse(NamedTuple):
    status: int
    code: str


class S3Storage(StorageBackend):
    is_writable = True
    lists_missing_directories = True
    exclusive_create_failure = "does not support If-None-Match"

    def __init__(self, root: str) -> None:
        super().__init__(root)
        self._range_reader = PresignedRangeReader(self.filesystem)

    @classmethod
    def describe_error(cls, error: BaseException) -> str | None:
        response = _parse_error_response(error)
        if response is None:
            return None
        hint = ""
        if _CREDENTIAL_ERROR_CODES.fullmatch(response.code):
            hint = _CREDENTIALS_HINT
        elif response.status == 429 or (response.status >= 500 and response.status != 501):
            hint = _THROTTLING_HINT
        message = str(error.args[-1]).rstrip(".")
        return f"The object store returned error {response.code}: {message}. {hint}".rstrip()

    @classmethod
    def clear_connections(cls) -> None:
        get_http_session.cache_clear()
        if "s3fs" in sys.modules:
            fsspec.get_filesystem_class("s3").clear_instance_cache()

    def list_names_after(self, path: str, start_name: str) -> list[str]:
        bucket, key, _ = self.filesystem.split_path(path)
        prefix = f"{key}/"
        pagination = {"StartAfter": prefix + start_name}
        names: list[str] = []
        while True:
            page = self.filesystem.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, Delimiter="/", **pagination)
            names += [item["Key"].removeprefix(prefix) for item in page.get("Contents", [])]
            if not page.get("IsTruncated"):
                return [name for name in names if name > start_name]
            pagination = {"ContinuationToken": page["NextContinuationToken"]}

    def read_bytes(self, path: str) -> bytes:
        # With any other concurrency, s3fs sends an extra request for the size.
        return bytes(self.filesystem.cat_file(path, max_concurrency=1))

    def read_range(self, path: str, start: int, stop: int) -> bytes:
        # s3fs is the fallback, because it retries, follows region redirects and reports the error code.
        return self._range_reader.read(path, start, stop) or super().read_range(path, start, stop)

    def put_if_absent(self, path: str, content: bytes) -> None:
        for attempt in range(1, _MAX_CONFLICT_ATTEMPTS + 1):
            try:
                self.filesystem.pipe_file(path, content, mode="create")
                return
            except OSError as error:
                response = _parse_error_response(error)
                status = response.status if response else None
                if status == 412:  # s3fs recognizes this status only with AWS's message text.
                    raise FileExistsError(path) from None
                if status != 409 or attempt == _MAX_CONFLICT_ATTEMPTS:  # 409: a concurrent write is in progress.
                    raise
            time.sleep(random.uniform(0, 0.05 * 2**attempt))

    def move_files(self, targets: Mapping[str, str]) -> None:
        with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as pool:
            list(pool.map(self._copy_file, targets.keys(), targets.values()))
        self.remove_files(targets)

    def remove_files(self, paths: Iterable[str]) -> None:
        """Delete `paths`, which share one bucket. s3fs's bulk delete would ignore the keys that fail."""
        for batch in itertools.batched(paths, _MAX_KEYS_PER_DELETE, strict=False):
            bucket = self.filesystem.split_path(batch[0])[0]
            keys = [{"Key": self.filesystem.split_path(path)[1]} for path in batch]
            result = self.filesystem.call_s3("delete_objects", Bucket=bucket, Delete={"Objects": keys, "Quiet": True})
            for failure in result.get("Errors", []):
                self.filesystem.rm_file(f"{bucket}/{failure['Key']}")  # A single delete retries, or raises the cause.

    def _copy_file(self, source: str, target: str) -> None:
        """Copy `source`, if it exists, to `target` in one request, which supports up to 5 GB."""
        source_bucket, source_key, _ = self.filesystem.split_path(source)
        target_bucket, target_key, _ = self.filesystem.split_path(target)
        copy_source = {"Bucket": source_bucket, "Key": source_key}
        with suppress(FileNotFoundError):
            self.filesystem.call_s3("copy_object", Bucket=target_bucket, Key=target_key, CopySource=copy_source)

    def _connect(self, root: str, **options: Any) -> tuple[fsspec.AbstractFileSystem, str]:
        client_config = {
            "signature_version": "s3v4",  # By default, botocore presigns with a version that AWS has retired.
            "max_pool_connections": MAX_CONCURRENT_REQUESTS,
            **fsspec.config.conf.get("s3", {}).get("config_kwargs", {}),
        }
        return super()._connect(
            root,
            use_listings_cache=False,  # Other jobs write to the same bucket.
            fixed_upload_size=True,  # Cloudflare R2 rejects multipart uploads whose parts differ in size.
            config_kwargs=client_config,
        )


def _parse_error_response(error: BaseException) -> _ErrorResponse | None:
    """Return the S3 response that caused `error`. s3fs raises most S3 errors as EINVAL, from botocore's error."""
    response = getattr(error.__cause__, "response", None)
    if not isinstance(response, dict):
        return None
    return _ErrorResponse(response["ResponseMetadata"]["HTTPStatusCode"], str(response["Error"].get("Code")))
