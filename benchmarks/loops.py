"""The single-process loops that `benchmarks.speed` times. Each prints one JSON object.

python -m benchmarks.loops published|decoding|plain CLIP...
"""

import itertools
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

_LRW_WINDOW = (9, 20)  # The range of frame indices of an LRW word's cube.


def _time_per_clip(process_clip: Callable[[Path], object], clips: list[Path]) -> dict[str, float]:
    """Return the CPU milliseconds per clip and the clips per second of `process_clip`. The first clip is a warm-up."""
    warm_up_clip, *timed_clips = clips
    process_clip(warm_up_clip)
    cpu_start = time.process_time()
    wall_start = time.monotonic()
    for clip in timed_clips:
        process_clip(clip)
    return {
        "cpu_ms": 1000 * (time.process_time() - cpu_start) / len(timed_clips),
        "rate": len(timed_clips) / (time.monotonic() - wall_start),
    }


def time_published_recipe(clips: list[Path]) -> dict[str, float]:
    import cv2

    from benchmarks.published_recipe import PublishedRecipe
    from lipreading.vision.landmarks.download import find_landmark_model

    cv2.setNumThreads(1)
    return _time_per_clip(PublishedRecipe(find_landmark_model()), clips)


def time_decoding(clips: list[Path]) -> dict[str, float]:
    import av

    def decode_window(clip: Path) -> None:
        with av.open(str(clip)) as container:
            container.streams.video[0].codec_context.thread_count = 1
            for frame in itertools.islice(container.decode(video=0), *_LRW_WINDOW):
                frame.to_ndarray()

    return _time_per_clip(decode_window, clips)


def time_read_cube(clips: list[Path]) -> dict[str, float]:
    from lipreading.api import read_cube

    return _time_per_clip(read_cube, clips)


def main() -> None:
    loops = {"published": time_published_recipe, "decoding": time_decoding, "plain": time_read_cube}
    name, *paths = sys.argv[1:]
    print(json.dumps(loops[name]([Path(path) for path in paths])))


if __name__ == "__main__":
    main()
