"""The plate simulator, the trainer, ``unet`` and their flows, each on a small job and one ten times larger."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import Row, time_job
from wavelocus import Locator, load_study
from wavelocus.configs.examples import EXAMPLES_DIRECTORY
from wavelocus.flows.reproduce import reproduce
from wavelocus.flows.train import train
from wavelocus.methods.experiment_config import ExperimentSuite
from wavelocus.methods.learner import DatasetSpec
from wavelocus.methods.training_plan import TrainingPlan, generate_dataset
from wavelocus.readers.study import Study
from wavelocus.tasks.pipeline import Pipeline

STUDY = EXAMPLES_DIRECTORY / "plate" / "study.yaml"


def run_benchmark() -> Iterator[Row]:
    setup = load_study(STUDY).setup
    for cases in (8, 80):
        for preset in ("paper", "realistic"):
            simulate = partial(
                generate_dataset, DatasetSpec(kind="sem", cases=cases, settings={"preset": preset}), setup
            )
            yield time_job(f"Simulating {cases} plates, {preset} setting", simulate)

        changes = {"data": {0: {"cases": cases}}, "specimens": 1, "training": {"epochs": 1}}
        plan = TrainingPlan.from_profile("unet", setup, changes=changes)
        fit = partial(plan.fit, list(plan.generate_examples()))
        yield time_job(f"unet, one epoch of {cases} cases", fit)

        # Its speed does not depend on how well it was trained.
        simulated = simulate()
        locator = Locator(Study("simulated", setup, simulated.waveforms, simulated.baseline), "unet", model=fit())
        yield time_job(f"unet, {cases} cases, waveforms to findings", partial(locator, simulated.waveforms))

        job = partial(run_with_empty_store, train, study=STUDY, method="unet", changes=changes)
        yield time_job(f"The train flow, {cases} cases, one epoch, in process", job, trace_memory=False)

    comparison = ExperimentSuite.load("sparse-path").sections[0].model_dump()
    comparison["trials"] = [trial for trial in comparison["trials"] if trial["method"] in ("uniform", "weighted")]
    for cases in (10, 100):
        changes = {"sets.sem-100.cases": cases, "sections": [comparison]}
        job = partial(run_with_empty_store, reproduce, recipe="sparse-path", changes=changes)
        yield time_job(f"The reproduce flow, two methods on {cases} cases, in process", job, trace_memory=False)


def run_with_empty_store(flow: Callable[..., object], **parameters: object) -> None:
    """Run ``flow`` with nothing cached, and write its report."""
    with TemporaryDirectory() as directory:
        flow(Pipeline(Path(directory, "store")), out=Path(directory, "out"), **parameters)
