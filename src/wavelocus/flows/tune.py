"""``wavelocus run tune``"""

from pathlib import Path
from typing import Any

from wavelocus.configs.overrides import expand_dotted_keys
from wavelocus.errors import add_error_context
from wavelocus.flows.parameters import MethodReference
from wavelocus.methods.hyperparameters import SearchSettings
from wavelocus.methods.training_plan import TrainingPlan
from wavelocus.readers.study import load_study
from wavelocus.tasks.generate import LabeledBlocks
from wavelocus.tasks.pipeline import Pipeline
from wavelocus.tasks.reports import check_output_directory, report_tuning
from wavelocus.tasks.train import build_model
from wavelocus.tasks.tune import run_search


def tune(
    pipeline: Pipeline,
    study: Path,
    method: MethodReference = "mel-cnn",
    profile: str = "quick",
    changes: dict[str, Any] | None = None,
    truth: Path | None = None,
    out: Path | None = None,
) -> dict[str, Any]:
    """Search a network's hyperparameters with the tree-seed algorithm, and train a model with the best.

    Parameters
    ----------
    study : Path
        The study file.
    method : str or Method, default "mel-cnn"
        A method with a ``NetworkLearner``: a name, ``MODULE:NAME`` or the object.
    profile : {"quick", "paper"}, default "quick"
        The method's recipe, and the budget of the search.
    changes : dict, optional
        Changes to the recipe, and under ``search`` to the search, such as ``{"search.rounds": 5}``.
    truth : Path, optional
        The truth of the study's cases, to train on them too.
    out : Path, optional
        The directory for ``trials.csv`` and the report.

    Returns
    -------
    dict
        The ``method``, the key of the ``model``, the ``best`` settings and their ``loss``, all ``trials``, and with
        ``out`` the path of the ``report``.
    """
    loaded, changes = load_study(study), expand_dotted_keys(changes or {})
    search = SearchSettings.from_profile(profile, changes.pop("search", {}))
    plan = TrainingPlan.from_study(loaded, method, profile, changes)
    labeled = LabeledBlocks.from_study(loaded, truth) if truth else None
    check_output_directory(out, "pairs.png", "trials.csv")
    with add_error_context(loaded.origin):
        best, trials = run_search(pipeline, plan, labeled, search)
        model = build_model(plan.apply_changes(best.settings), labeled)
        pipeline.compute(model)
    rows = [trial.settings | {"loss": trial.loss} for trial in trials]
    result = {"method": plan.method.name, "model": model.key, "best": best.settings, "loss": best.loss, "trials": rows}
    return result | report_tuning(pipeline, loaded.origin, plan, result, out)
