"""The array methods from raw traces to findings, their simulator and their training, at the paper's size and beyond."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations

from benchmarks.harness import Row, time_job
from wavelocus import Locator
from wavelocus.configs.overrides import deep_merge
from wavelocus.configs.setup import Setup
from wavelocus.methods.experiment_config import ExperimentSuite
from wavelocus.methods.learner import DatasetSpec
from wavelocus.methods.training_plan import TrainingPlan, generate_dataset
from wavelocus.readers.study import Study

HOLES_MM = [(0, 150), (-60, 180), (50, 120)]
SMALL_LABEL = "8 paths, 201 × 101"
LINE_ARRAY_MM = {str(n): (20 * n - 120, 50) for n in range(13)}
LARGE_OVERRIDES = {
    "78 paths": {"sensors_mm": LINE_ARRAY_MM, "paths": list(combinations(LINE_ARRAY_MM, 2))},
    "633 × 317": {"region": {"step_mm": 0.316}},
}


def run_benchmark() -> Iterator[Row]:
    paper_keys = ExperimentSuite.load("array-beamformer").setup
    setup = Setup.parse(paper_keys, origin="the benchmark")
    small = simulate_study(setup)
    yield time_job(f"Preparing an array, {SMALL_LABEL}", partial(Locator, small))
    for name in ("das", "mvdr"):
        for holes, condition in ((0, "undamaged"), (1, "one hole"), (3, "three holes")):
            label = f"{name}, raw traces to findings, {SMALL_LABEL}, {condition}"
            yield time_inspection(label, small, holes, method=name)
    yield time_inspection(f"mvdr without a baseline, {SMALL_LABEL}, one hole", replace(small, baseline=None), 1)

    for size, changes in LARGE_OVERRIDES.items():
        study = simulate_study(Setup.parse(deep_merge(paper_keys, changes), origin="the benchmark"))
        for name in ("das", "mvdr"):
            yield time_inspection(f"{name}, raw traces to findings, {size}, one hole", study, 1, method=name)

    for cases in (10, 100):
        simulate = partial(generate_dataset, DatasetSpec(kind="unimodal", cases=cases), setup)
        yield time_job(f"Simulating {cases} cases of an array", simulate)
        for name in ("cnn", "fcnn"):
            changes = {"data": {0: {"cases": cases}}, "specimens": 1, "training": {"epochs": 1}}
            plan = TrainingPlan.from_profile(name, setup, changes=changes)
            fit = partial(plan.fit, list(plan.generate_examples()))
            yield time_job(f"{name}, one epoch of {cases} cases", fit)
            # Its speed does not depend on how well it was trained. The last study is the one with more pixels.
            size, test_study = (SMALL_LABEL, small) if cases == 10 else ("633 × 317", study)
            label = f"{name}, raw traces to findings, {size}, one hole"
            yield time_inspection(label, test_study, 1, method=name, model=fit())


def simulate_study(setup: Setup) -> Study:
    """Case n has n holes of 5 mm, recorded with discs that excite both modes."""
    holes_mm = [HOLES_MM[:count] for count in range(4)]
    settings = {"at_mm": holes_mm, "radius_wavelengths": (0.29, 0.29), "snr_db": (55, 55)}
    dataset = generate_dataset(DatasetSpec(kind="unimodal", cases=4, settings=settings), setup)
    return Study("simulated", setup, dataset.waveforms, dataset.baseline)


def time_inspection(label: str, study: Study, holes: int, **keywords: object) -> Row:
    """Time one frame per call, after checking the finding: a missed hole would skip part of the computation."""
    job = partial(Locator(study, **keywords), study.recordings.isel(case=[holes]))
    if len((finding := job().cases[0]).defects) != holes or not finding.judged:
        raise AssertionError(f"{label}: {finding}")
    return time_job(label, job)
