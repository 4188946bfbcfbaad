"""A stage that sleeps instead of computing, so that two cores can simulate many task slots."""

import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

from lipreading.corpus.clip import Clip
from lipreading.engine.stage import Stage
from lipreading.storage.location import Location
from lipreading.table.shard import Row


@dataclass(frozen=True)
class SleepStage(Stage):
    shard_kind = "cubes"
    seconds_per_clip: float
    cube_bytes: int

    def load(self) -> None:
        return None

    def emits_multiple_rows(self, clip: Clip) -> bool:
        return False

    def process_video(self, file: IO[bytes], video: Location, clips: list[Clip], side_input: Any) -> Iterator[Row]:
        cube = bytes(self.cube_bytes)
        for _ in clips:
            time.sleep(self.seconds_per_clip)
            yield {"cube": cube, "crc32": zlib.crc32(cube)}
