"""``wavelocus run generate``"""

from pathlib import Path
from typing import Any

from wavelocus.flows.parameters import SimulatorReference
from wavelocus.methods.learner import DatasetSpec
from wavelocus.readers.study import load_study
from wavelocus.tasks.generate import LabeledBlocks
from wavelocus.tasks.ingest import concatenate_blocks
from wavelocus.tasks.pipeline import Pipeline
from wavelocus.tasks.reports import check_output_directory, write_simulation_report


def generate(
    pipeline: Pipeline,
    study: Path,
    kind: SimulatorReference,
    cases: int = 100,
    seed: int = 0,
    settings: dict[str, Any] | None = None,
    truth: Path | None = None,
    out: Path | None = None,
) -> dict[str, Any]:
    """Simulate labeled cases for a study's setup.

    Parameters
    ----------
    study : Path
        The study file.
    kind : str or Simulator
        A name, ``MODULE:NAME`` or the object.
    cases : int, default 100
        The number of cases.
    seed : int, default 0
        A case depends only on this and its index.
    settings : dict, optional
        The simulator's settings.
    truth : Path, optional
        The truth of the study's cases, for a simulator that is fitted to them.
    out : Path, optional
        The directory for a study file and a truth file of the set, and a report.

    Returns
    -------
    dict
        The number of ``cases``, the zarr paths of the ``dataset`` and of any ``baseline``, and with ``out`` the path of
        the ``report``.
    """
    loaded = load_study(study)
    values = {"kind": kind, "cases": cases, "seed": seed, "settings": settings or {}}
    spec = DatasetSpec.parse(values, origin="run generate")
    simulated = LabeledBlocks.from_spec(spec, loaded.setup, LabeledBlocks.from_study(loaded, truth) if truth else None)
    check_output_directory(out, "envelopes.png", "traces.png", "wavefield.webp", "study.yaml", "truth.json")
    dataset = concatenate_blocks(simulated.blocks)
    pipeline.compute(dataset, filter(None, [simulated.baseline]))
    result: dict[str, Any] = {"dataset": pipeline.store.get_path(dataset.key), "cases": cases}
    if simulated.baseline:
        result["baseline"] = pipeline.store.get_path(simulated.baseline.key)
    if out:
        result["report"] = write_simulation_report(pipeline, loaded, spec, simulated, result["dataset"], out)
    return result
