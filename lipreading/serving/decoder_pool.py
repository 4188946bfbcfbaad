"""Decodes uploads in sandbox processes, so that a video that crashes or hangs the decoder fails only its request."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lipreading.errors import Rejected, RejectReason
from lipreading.features.cube import Cube
from lipreading.stages.isolated_extraction import SandboxedCubeReader


class DecoderPool:
    """Holds `size` readers, each of which starts its process on first use. Use it from one event loop."""

    def __init__(self, create_reader: Callable[[], SandboxedCubeReader], size: int, timeout_seconds: float) -> None:
        self._create_reader = create_reader
        self._timeout_seconds = timeout_seconds
        self._executor = ThreadPoolExecutor(size, "decoder")
        self._readers = {create_reader() for _ in range(size)}
        self._idle_readers = asyncio.LifoQueue[SandboxedCubeReader]()  # The last one used is still running.
        for reader in self._readers:
            self._idle_readers.put_nowait(reader)

    async def read_cube(self, video: Path, at: float | None) -> Cube:
        """Return the cube of `video` around `at` seconds, or raise `Rejected`."""
        reader = await self._idle_readers.get()
        future = self._executor.submit(reader.read, str(video), at)
        try:
            result = await asyncio.wait_for(asyncio.wrap_future(future), self._timeout_seconds)
        except TimeoutError:
            detail = f"decoding exceeded the server's timeout of {self._timeout_seconds:g} s; upload a shorter video"
            raise Rejected(RejectReason.OUT_OF_RANGE, detail) from None
        finally:
            self._idle_readers.put_nowait(reader if future.done() else self._replace_reader(reader))
        if isinstance(result, Rejected):
            raise result
        return result

    def close(self) -> None:
        for reader in self._readers:
            reader.close()
        self._executor.shutdown(cancel_futures=True)

    def _replace_reader(self, reader: SandboxedCubeReader) -> SandboxedCubeReader:
        """Kill `reader`, whose request timed out or was canceled, and return a new one."""
        reader.close()
        replacement = self._create_reader()
        self._readers.remove(reader)
        self._readers.add(replacement)
        return replacement
