"""Times the planning of a rerun without changes at the size of LRW, and at a tenth of that size.

The videos are symbolic links to an empty file, so a job that opened one would reject it instead of skipping it.
The dataset has realistic ids, index files and shard counts. Its cubes are tiny, because planning reads none of them.

python -m benchmarks.planning [--clips 540000]
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.interfaces.inputs import build_lrw_clips, write_dataset
from benchmarks.measurement import LIPREADING, measure_command
from lipreading.config import CubeSettings

_ROWS_PER_SHARD = 2000
_SETTINGS = CubeSettings(crop="none", frames=2, height=8, width=8)


def write_corpus_and_dataset(corpus: Path, dataset: Path, clip_count: int) -> None:
    empty_file = corpus.with_name("empty")
    empty_file.touch()
    clips = build_lrw_clips(clip_count)
    for clip in clips:
        (corpus / clip.path).parent.mkdir(parents=True, exist_ok=True)
        (corpus / clip.path).symlink_to(empty_file)
    row = {
        "cube": bytes(_SETTINGS.cube_bytes),
        "crc32": 0,
        "time": 0.6,
        "word_start": 0.4,
        "word_end": 0.8,
        "filled_frames": 0,
    }
    write_dataset(dataset, corpus, clips, _SETTINGS, lambda clip: row, _ROWS_PER_SHARD)


def report_planning_times(directory: Path, clip_count: int) -> None:
    corpus = directory / "corpus"
    dataset = directory / "dataset"
    write_corpus_and_dataset(corpus, dataset, clip_count)
    # A dry run plans like a real job, but does not compact these unrealistically small shards.
    for case, output in (("rerun", dataset), ("first run", directory / "new")):
        measurement = measure_command(
            *LIPREADING, "extract", corpus, output, "--crop", "none", "--dry-run", "--json", watch_memory=True
        )
        result = json.loads(measurement.stdout)
        print(
            f"{clip_count:,} clips, {case}: {measurement.wall_seconds:.1f} s, "
            f"driver {measurement.peak_megabytes['driver']:,.0f} MB; "
            f"{result['skipped']:,} to skip, {result['extracted']:,} to process"
        )
    print(f"{clip_count:,} clips, status: {measure_command(*LIPREADING, 'status', dataset).wall_seconds:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=540_000, help="The clip count of the larger corpus.")
    max_clip_count = parser.parse_args().clips
    for clip_count in (max_clip_count // 10, max_clip_count):
        with tempfile.TemporaryDirectory() as temp_directory:
            report_planning_times(Path(temp_directory), clip_count)


if __name__ == "__main__":
    main()
