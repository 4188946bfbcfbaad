"""Compares the CPU time of `extract --audio` with that of `extract`: decoding, cropping and writing shards.

Both process each video in turn in this process, so other load affects them equally and start-up is excluded.

python -m benchmarks.audio_extraction MANIFEST [--videos 100] [--sentences]
"""

import argparse
import io
import random
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from lipreading.config import VARIABLE_LENGTH, CubeSettings
from lipreading.corpus.clip import Clip, LabelConfig
from lipreading.corpus.source import ManifestSource
from lipreading.datasets.cubes import Dataset
from lipreading.stages.extract_stage import LANDMARKS_ARTIFACT, ExtractStage
from lipreading.storage.location import Location
from lipreading.table.shard_writer import ShardWriter, StagingArea
from lipreading.vision.landmarks.download import find_landmark_model


class TimedExtraction:
    def __init__(self, settings: CubeSettings, directory: Path, *, with_audio: bool) -> None:
        artifacts = {LANDMARKS_ARTIFACT: find_landmark_model(settings.faces, None)}
        self.stage = ExtractStage(artifacts, settings, with_audio=with_audio)
        self.stage.load()
        dataset = Dataset.create(Location.parse(directory), settings, has_audio=with_audio)
        self._writer = ShardWriter(StagingArea(dataset.location, dataset.schemas, job_id=0))
        self.cpu_seconds = 0.0
        self.row_count = 0

    def extract_video(self, video: Location, clips: list[Clip]) -> None:
        start_seconds = time.process_time()
        results = self.stage.process_video(io.BytesIO(video.read_bytes()), video, clips, None)
        for clip, result in zip(clips, results, strict=True):
            if isinstance(result, dict):
                self._writer.add_row("cubes", clip.to_row() | result | {"split": "train"})
                self.row_count += 1
        self.cpu_seconds += time.process_time() - start_seconds

    def finish(self) -> None:
        start_seconds = time.process_time()
        self._writer.finish()
        self.cpu_seconds += time.process_time() - start_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    parser.add_argument("--videos", type=int, default=100, help="The size of the random sample.")
    parser.add_argument("--sentences", action="store_true")
    options = parser.parse_args()
    settings = CubeSettings(frames=VARIABLE_LENGTH) if options.sentences else CubeSettings()
    with tempfile.TemporaryDirectory() as directory:
        warm_up = TimedExtraction(settings, Path(directory), with_audio=True)
        silent = TimedExtraction(settings, Path(directory), with_audio=False)
        with_audio = TimedExtraction(settings, Path(directory), with_audio=True)
        corpus = silent.stage.open_corpus(Location.parse(options.manifest), LabelConfig())
        assert isinstance(corpus, ManifestSource), f"{options.manifest} must be a manifest"
        clips_by_path = defaultdict(list)
        for clip in corpus.clips:
            clips_by_path[clip.path].append(clip)
        first_path = corpus.clips[0].path
        warm_up.extract_video(corpus.root / first_path, clips_by_path[first_path])
        warm_up.finish()  # The first write imports libraries, which takes as long as dozens of clips.
        rng = random.Random(0)
        for path in rng.sample(sorted(clips_by_path), min(options.videos, len(clips_by_path))):
            for extraction in rng.sample([silent, with_audio], 2):  # The second one has warm caches.
                extraction.extract_video(corpus.root / path, clips_by_path[path])
        for name, extraction in (("extract", silent), ("extract --audio", with_audio)):
            extraction.finish()
            milliseconds = 1000 * extraction.cpu_seconds / extraction.row_count
            print(f"{name}: {extraction.row_count:,} clips, {milliseconds:.1f} ms of CPU time each")
    print(f"ratio: {with_audio.cpu_seconds / silent.cpu_seconds:.3f}")


if __name__ == "__main__":
    main()
