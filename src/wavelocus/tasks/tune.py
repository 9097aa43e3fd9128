"""The hyperparameter search, with each trial as a stored block."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from wavelocus.learning.tree_seed import minimize_loss
from wavelocus.methods.hyperparameters import SearchSettings, decode_point, get_hyperparameters, get_search_space
from wavelocus.methods.training_plan import TrainingPlan
from wavelocus.schema import Array
from wavelocus.tasks.generate import LabeledBlocks
from wavelocus.tasks.pipeline import Pipeline
from wavelocus.tasks.stage import Job, stage
from wavelocus.tasks.train import compute_examples, list_training_blocks


class SearchTrial(NamedTuple):
    settings: dict[str, float]
    loss: float


def run_search(
    pipeline: Pipeline, plan: TrainingPlan, labeled: LabeledBlocks | None, search: SearchSettings
) -> tuple[SearchTrial, list[SearchTrial]]:
    """The best trial, and all trials in order. The search is seeded, so a second run reuses the finished trials."""
    trial_plan, space = search.make_trial_plan(plan), get_search_space(plan)
    columns = list(zip(*list_training_blocks(trial_plan, labeled), strict=True))
    results: list[SearchTrial] = []

    def compute_losses(points: Array) -> list[float]:
        candidates = [decode_point(point, space) for point in points]
        if not results:  # The recipe's own values are the first trial, so that a short search cannot do worse.
            candidates.insert(0, get_hyperparameters(plan, space))
        trials = [run_trial(trial_plan.apply_changes(settings), *columns) for settings in candidates]
        pipeline.compute(trial.with_labels(method=plan.method.name) for trial in trials)
        losses = [float(pipeline.read(trial)["validation_loss"].min()) for trial in trials]
        results.extend(map(SearchTrial, candidates, losses))
        return losses[-len(points) :]

    minimize_loss(compute_losses, len(space), search)
    return min(results, key=lambda result: result.loss), results


@stage("trial")
def run_trial(
    job: Job, plan: TrainingPlan, waveforms: list[str], baselines: list[str | None], sources: list[int]
) -> xr.Dataset:
    """The validation loss of each epoch. The examples differ between trials, so they are not stored."""
    examples = (compute_examples(job, plan, *block) for block in zip(waveforms, baselines, sources, strict=True))
    model = plan.fit(examples, resume=job.load_checkpoint(), checkpoint=job.save_checkpoint)
    return xr.Dataset({"validation_loss": ("epoch", np.array([validation for _, validation in model.record.losses]))})
