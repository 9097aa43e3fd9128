"""The sparse-path methods and their report from Python, on a panel and on ones with ten times the input."""

from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory

import xarray as xr

from benchmarks import panel
from benchmarks.harness import Row, time_job
from wavelocus import Locator, locate, write_report
from wavelocus.families.plate.family import FAMILY

SMALL_LABEL = "6 paths, 1500 samples, 150 000 pixels"
LARGE_OVERRIDES = {
    "66 paths": {"sensors": 12},
    "15 000 samples": {"samples": 15_000},
    "1.5 million pixels": {"step_mm": 0.316},
}


def run_benchmark() -> Iterator[Row]:
    small, undamaged = panel.simulate_study(10), panel.simulate_study(1, damaged=0)
    single_case = small.recordings.isel(case=[0])
    yield time_job(f"Preparing a plate, {SMALL_LABEL}", partial(Locator, small))
    for name in FAMILY.untrained_methods:
        locator = Locator(small, name)
        yield time_inspection(f"{name}, a damaged case", locator, single_case)
        if name in ("likelihood", "weighted"):
            yield time_inspection(f"{name}, 10 damaged cases", locator, small.recordings)
            yield time_inspection(f"{name}, an undamaged case", locator, undamaged.recordings, damage=False)

    for size, changes in LARGE_OVERRIDES.items():
        study = panel.simulate_study(1, **changes)
        yield time_job(f"Preparing a plate, {size}", partial(Locator, study))
        for name in ("likelihood", "weighted"):
            yield time_inspection(f"{name}, a damaged case, {size}", Locator(study, name), study.recordings)

    study = panel.simulate_fullwave_study()
    yield time_job("Preparing a full-wave plate with 15 paths, and its first damaged case", partial(locate, study))
    yield time_inspection("likelihood, a damaged full-wave case, 15 paths", Locator(study), study.recordings)

    with TemporaryDirectory() as directory:
        yield time_job("The report of a damaged case", partial(write_report, locator(single_case), directory))
        # Tracing slows matplotlib fivefold. The commands' benchmark has the memory of large reports.
        job = partial(write_report, locator(small.recordings), directory)
        yield time_job("The report of 10 damaged cases", job, trace_memory=False)


def time_inspection(label: str, locator: Locator, recordings: xr.Dataset, *, damage: bool = True) -> Row:
    """Check the verdict first: a wrong one would skip most of the computation."""
    if (first := locator(recordings.isel(case=[0])).cases[0]).damage is not damage:
        raise AssertionError(f"{label}: the verdict is {first.damage}. {first.warnings[:3]}")
    return time_job(label, partial(locator, recordings))
