"""Times every command and Python call against its baseline. Run it on an idle machine.

python -m benchmarks.interfaces DATA [--only REGEX] [--skip REGEX] [--keep DIRECTORY]
"""

import argparse
import re
import tempfile
from pathlib import Path

from benchmarks.interfaces.call_cases import list_call_cases
from benchmarks.interfaces.command_cases import list_command_cases
from benchmarks.interfaces.inputs import BenchmarkInputs
from benchmarks.interfaces.timing import BenchmarkCase, measure_median_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", default="", help="run only the cases whose interface and input match this regex")
    parser.add_argument("--skip", default="^$", help="skip the cases whose interface and input match this regex")
    parser.add_argument("--keep", type=Path, help="cache the generated inputs (9 GB) in this directory")
    arguments = parser.parse_args()
    print("| interface | input | seconds | baseline | seconds | ratio |\n| --- | --- | --- | --- | --- | --- |")
    with (
        tempfile.TemporaryDirectory() as temp_directory,
        BenchmarkInputs(arguments.data.resolve(), (arguments.keep or Path(temp_directory)).resolve()) as inputs,
    ):
        for case in [*list_command_cases(inputs), *list_call_cases(inputs)]:
            name = f"{case.interface} {case.input_description}"
            if re.search(arguments.only, name) and not re.search(arguments.skip, name):
                _run_case(case)


def _run_case(case: BenchmarkCase) -> None:
    timers = case.prepare()
    seconds = measure_median_seconds(timers.subject)
    baseline_seconds = measure_median_seconds(timers.baseline)
    cells = [
        f"`{case.interface}`",
        case.input_description,
        f"{seconds:.3g}",
        case.baseline_description,
        f"{baseline_seconds:.3g}",
        f"{seconds / baseline_seconds:.1f}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
