"""The direct commands as whole processes, in wall time and resident memory."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks import panel
from benchmarks.harness import Row
from wavelocus.configs.examples import EXAMPLES_DIRECTORY

# A child's peak memory starts from its parent's, so a small intermediate process starts the command.
MEASUREMENT_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print([time.perf_counter() - start, peak / (1e6 if sys.platform == "darwin" else 1e3)])
"""


def run_benchmark() -> Iterator[Row]:
    plate = EXAMPLES_DIRECTORY / "plate" / "study.yaml"
    with TemporaryDirectory() as name:
        out = ("--out", Path(name, "out"))
        yield time_command("`--help`", "--help")
        yield time_command("`show`, a CSV file", "show", plate.with_name("damaged") / "1-2.csv")
        yield time_command("`dispersion`, 100 frequencies", "dispersion", plate, "--khz", "10:1000:10")
        yield time_command("`locate`, the plate example", "locate", plate)
        yield time_command("`locate --out`, the plate example", "locate", plate, *out)
        for kind in ("array", "tube"):
            yield time_command(
                f"`locate`, the {kind} example", "locate", EXAMPLES_DIRECTORY / kind / "study.yaml", run_count=2
            )
        for cases in (200, 2000):
            history = panel.write_history(Path(name, str(cases)), cases)
            yield time_command(f"`locate`, {cases} cases, 2 % damaged", "locate", history, run_count=1)
            yield time_command(f"`locate --out`, {cases} cases, 2 % damaged", "locate", history, *out, run_count=1)


def time_command(label: str, *arguments: object, run_count: int = 3) -> Row:
    """The median of the runs after the first, which may compile; or else the only run."""
    executable = Path(sys.executable).with_name("wavelocus")
    command = [sys.executable, "-c", MEASUREMENT_SCRIPT, executable, *map(str, arguments)]
    measurements = [json.loads(subprocess.check_output(command, stderr=subprocess.PIPE)) for _ in range(run_count)]
    wall_s, peak_mb = map(median, zip(*measurements[1:] or measurements, strict=True))
    return Row(label, wall_s, peak_mb=peak_mb)
