"""``wavelocus run reproduce``"""

from itertools import chain
from pathlib import Path
from typing import Any

from wavelocus.methods.experiment_config import ExperimentSuite
from wavelocus.tasks.experiments import Experiment, build_sets
from wavelocus.tasks.pipeline import Pipeline
from wavelocus.tasks.reports import check_experiment_plots, check_output_directory, report_experiments


def reproduce(
    pipeline: Pipeline,
    recipe: str | Path,
    profile: str = "quick",
    changes: dict[str, Any] | None = None,
    study: Path | None = None,
    truth: Path | None = None,
    out: Path | None = None,
) -> dict[str, Any]:
    """Run the experiments of a recipe, and report their metrics beside the published ones.

    Parameters
    ----------
    recipe : str or Path
        The name of a bundled recipe, or the path of a YAML file in the same format.
    profile : {"quick", "paper"}, default "quick"
        The size of the experiments.
    changes : dict, optional
        Changes to the recipe, such as ``{"sets.sem-100.seed": 7}``.
    study, truth : Path, optional
        A labeled study that replaces the recipe's ``own_set``.
    out : Path, optional
        The directory for the report and ``metrics.csv``. By default ``RECIPE-PROFILE`` in the working directory.

    Returns
    -------
    dict
        The ``recipe``, the ``profile``, the path of the ``report``, and the metrics of the ``trials``.
    """
    suite, out = ExperimentSuite.load(recipe, profile, changes), out or Path(f"{Path(recipe).stem}-{profile}")
    check_experiment_plots(suite)
    sets = build_sets(pipeline, suite, study, truth)
    sections = [
        [Experiment.from_trial(suite, trial, profile, sets[trial.set]) for trial in section.trials]
        for section in suite.sections
    ]
    check_output_directory(out, "metrics.csv")
    pipeline.compute(block for experiment in chain(*sections) for block in experiment.dataset.cases.blocks)
    pipeline.compute([run.evaluation for experiment in chain(*sections) for run in experiment.runs])
    outcomes = [
        [experiment.read_outcome(is_timed="cpu_ms" in section.figures) for experiment in experiments]
        for section, experiments in zip(suite.sections, sections, strict=True)
    ]
    report = report_experiments(pipeline, suite, str(recipe), profile, outcomes, study, out)
    return {"recipe": str(recipe), "profile": profile} | report
