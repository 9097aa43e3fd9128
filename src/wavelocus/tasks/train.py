"""Training as stages: the examples of each block, then one model."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import xarray as xr

from wavelocus.errors import InputError
from wavelocus.learning.examples import Examples
from wavelocus.methods.learner import Recipe
from wavelocus.methods.training_plan import TrainingPlan
from wavelocus.storage.models import MODEL_STAGE, encode_safetensors
from wavelocus.storage.store import Store
from wavelocus.tasks.generate import LabeledBlocks, read_labeled
from wavelocus.tasks.locate import Calibrator
from wavelocus.tasks.stage import Artifact, Job, stage


class TrainingBlock(NamedTuple):
    """The arguments of ``compute_examples`` for one block of waveforms."""

    waveforms: Artifact
    baseline: Artifact | None
    source: int


def list_training_blocks(plan: TrainingPlan, labeled: LabeledBlocks | None) -> list[TrainingBlock]:
    sources = plan.collect_sources(lambda spec: LabeledBlocks.from_spec(spec, plan.setup, labeled), labeled)
    return [TrainingBlock(block, cases.baseline, source) for source, cases in sources.items() for block in cases.blocks]


def build_model(
    plan: TrainingPlan, labeled: LabeledBlocks | None = None, *, rank_count: int = 1, is_trial: bool = False
) -> Artifact:
    """The model of ``plan``. That of a trial, such as one fold's, has its own stage name, so ``locate`` ignores it."""
    if not 1 <= rank_count <= plan.recipe.training.batch_size:
        raise InputError(f"--ranks must be from 1 to training.batch_size, {plan.recipe.training.batch_size}.")
    # Examples depend only on these parts of the recipe, so a change under `training` reuses them.
    reduced_plan = replace(plan, recipe=Recipe(options=plan.recipe.options, architecture=plan.recipe.architecture))
    name = plan.method.name
    blocks = [
        store_examples(reduced_plan, *each).with_labels(method=name) for each in list_training_blocks(plan, labeled)
    ]
    fit_stage = replace(fit_model, name=f"trial-{MODEL_STAGE}" if is_trial else MODEL_STAGE, local=rank_count > 1)
    return fit_stage(plan, blocks, rank_count).with_labels(method=name)


def compute_examples(job: Job, plan: TrainingPlan, waveforms: str, baseline: str | None, source: int) -> Examples:
    calibration = Calibrator(plan.method.calibrate, plan.setup, plan.options).get_calibration(job, baseline)
    return plan.make_examples(read_labeled(job, [waveforms]), calibration, source)


@stage("examples")
def store_examples(job: Job, plan: TrainingPlan, waveforms: str, baseline: str | None, source: int) -> xr.Dataset:
    examples = compute_examples(job, plan, waveforms, baseline, source)
    return xr.Dataset(
        {name: (("case", *(f"{name}_{axis}" for axis in range(1, a.ndim))), a) for name, a in examples.items()}
    )


@stage(MODEL_STAGE, keep=True)
def fit_model(job: Job, plan: TrainingPlan, blocks: list[str], rank_count: int) -> xr.Dataset:
    work = partial(_fit_stored_examples, plan, blocks, job.store, job.key)
    if rank_count == 1:
        return encode_safetensors(work(job.progress))
    from wavelocus.tasks.distributed_training import run_ranks

    return encode_safetensors(run_ranks(job, work, rank_count, plan.recipe.training.device))


def _fit_stored_examples(
    plan: TrainingPlan, blocks: list[str], store: Store, key: str, progress: Callable[[float, str], None]
) -> bytes:
    job = Job(store, key)
    examples = ({str(name): array.values for name, array in job.read(block).items()} for block in blocks)
    model = plan.fit(
        examples,
        resume=job.load_checkpoint(),
        checkpoint=job.save_checkpoint,
        progress=lambda state: progress(state.epoch / state.epochs, str(state)),
    )
    return model.to_bytes()
