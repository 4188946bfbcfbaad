"""Rebuilds the packaged encoder from GRID. Run it as `make encoder GRID=DIRECTORY`.

DIRECTORY has the videos of each speaker in s1/, s2/ and so on, and their word timings in alignments/.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

from lipreading.enrollment.encoders import ENCODER_FILENAMES, PACKAGED_ENCODER

_MAX_BYTES = 5_000_000
_MAX_VIDEOS_PER_SPEAKER = 250
_COMMON_OPTIONS = "--test-speakers s4 --batch-size 32"  # `benchmarks.enrollment grid` tests on this speaker.
_PRETRAIN_OPTIONS = "--epochs 2"
# Webcams are noisier than GRID, and `--crop none` varies the scale of the mouth.
_TRAIN_OPTIONS = "--epochs 6 --recipe default --noise 16 --warp 0.2 --audio-loss 0.3 --encoder-rate 1"


def run_command(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "lipreading", *map(str, arguments)], check=True)


def link_corpus(grid: Path, corpus: Path) -> None:
    """Fill `corpus` with links to the alignments of `grid`, and to evenly spaced videos of each speaker."""
    shutil.rmtree(corpus, ignore_errors=True)
    corpus.mkdir(parents=True)
    (corpus / "alignments").symlink_to(grid / "alignments")
    for speaker_directory in grid.glob("s[0-9]*/"):
        videos = sorted(speaker_directory.glob("*.mp[4g]"))
        count = min(len(videos), _MAX_VIDEOS_PER_SPEAKER)
        (corpus / speaker_directory.name).mkdir()
        for index in range(count):
            video = videos[index * len(videos) // count]
            (corpus / speaker_directory.name / video.name).symlink_to(video)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("grid", type=Path, metavar="DIRECTORY")
    parser.add_argument("--work-directory", type=Path, default=Path("build/encoder"), help="A rerun resumes from it.")
    parser.add_argument("--output-directory", type=Path, default=PACKAGED_ENCODER)
    arguments = parser.parse_args()
    corpus, dataset, pretrained, run, export = (
        arguments.work_directory / name for name in ("corpus", "dataset", "pretrained", "run", "export")
    )

    link_corpus(arguments.grid.resolve(), corpus)
    run_command("extract", corpus, dataset, "--faces", "mediapipe", "--audio")
    run_command("pretrain", dataset, pretrained, *_COMMON_OPTIONS.split(), *_PRETRAIN_OPTIONS.split())
    run_command("train", dataset, run, "--init", pretrained, *_COMMON_OPTIONS.split(), *_TRAIN_OPTIONS.split())
    shutil.rmtree(export, ignore_errors=True)
    run_command("export", run, export, "--float16")

    byte_count = sum((export / name).stat().st_size for name in ENCODER_FILENAMES)
    if byte_count >= _MAX_BYTES:
        sys.exit(f"The encoder has {byte_count:,} bytes, and the limit is {_MAX_BYTES:,}.")
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    for name in ENCODER_FILENAMES:
        shutil.copyfile(export / name, arguments.output_directory / name)
    print(f"Wrote the encoder to {arguments.output_directory}. Update the figures in its README.md.")


if __name__ == "__main__":
    main()
