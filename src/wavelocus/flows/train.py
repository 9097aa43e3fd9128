"""``wavelocus run train``"""

from pathlib import Path
from typing import Any

from wavelocus.errors import add_error_context
from wavelocus.flows.parameters import MethodReference
from wavelocus.methods.training_plan import TrainingPlan
from wavelocus.readers.study import load_study
from wavelocus.tasks.generate import LabeledBlocks
from wavelocus.tasks.pipeline import Pipeline
from wavelocus.tasks.reports import check_output_directory, report_training
from wavelocus.tasks.train import build_model


def train(
    pipeline: Pipeline,
    study: Path,
    method: MethodReference,
    profile: str = "quick",
    changes: dict[str, Any] | None = None,
    truth: Path | None = None,
    ranks: int = 1,
    out: Path | None = None,
) -> dict[str, Any]:
    """Simulate training data for a study's setup, train a model, and store it for ``locate``.

    Parameters
    ----------
    study : Path
        The study file.
    method : str or Method
        A learned method: a name, ``MODULE:NAME`` or the object.
    profile : {"quick", "paper"}, default "quick"
        The method's recipe.
    changes : dict, optional
        Changes to the recipe, such as ``{"training.epochs": 20}``. To add another simulator's cases, give
        ``{"mix": [{"kind": "fullwave", "cases": 200}]}``.
    truth : Path, optional
        The truth of the study's cases, to train on them too.
    ranks : int, default 1
        The number of processes that share each batch. More than one needs a Dask cluster.
    out : Path, optional
        The directory for ``model.safetensors`` and the report.

    Returns
    -------
    dict
        The key of the ``model``, its ``method``, the training and validation ``losses`` of each epoch, and with ``out``
        the path of the ``report``.
    """
    loaded = load_study(study)
    plan = TrainingPlan.from_study(loaded, method, profile, changes)
    model = build_model(plan, LabeledBlocks.from_study(loaded, truth) if truth else None, rank_count=ranks)
    check_output_directory(out, "losses.png", "model.safetensors")
    with add_error_context(loaded.origin):
        pipeline.compute(model)
    return {"model": model.key, "method": plan.method.name} | report_training(pipeline, loaded.origin, model.key, out)
