"""``wavelocus run grow``"""

from pathlib import Path
from typing import Any

from wavelocus.flows.parameters import SimulatorReference
from wavelocus.methods.learner import DatasetSpec
from wavelocus.methods.training_plan import configure_simulator
from wavelocus.readers.study import load_study
from wavelocus.tasks.generate import LabeledBlocks
from wavelocus.tasks.grow import GrowingSet
from wavelocus.tasks.pipeline import Pipeline


def grow(
    pipeline: Pipeline,
    study: Path,
    kind: SimulatorReference,
    cases: int = 100,
    seed: int = 0,
    settings: dict[str, Any] | None = None,
    truth: Path | None = None,
) -> dict[str, Any]:
    """Add a batch of new cases to the synthetic set of this setup, kind, seed and settings.

    Parameters
    ----------
    study : Path
        The study file.
    kind : str or Simulator
        A name, ``MODULE:NAME`` or the object, which counts as its name. Each reference has its own set.
    cases : int, default 100
        The number of cases to add.
    seed : int, default 0
        Each seed has its own set.
    settings : dict, optional
        The simulator's settings.
    truth : Path, optional
        The truth of the study's cases, for a simulator that is fitted to them.

    Returns
    -------
    dict
        The name of the ``set``, its total of ``cases``, its ``batches``, and the zarr paths of the ``dataset`` and the
        ``baseline``.
    """
    loaded, store = load_study(study), pipeline.store
    spec = DatasetSpec.parse({"kind": kind, "cases": cases, "seed": seed, "settings": settings or {}}, origin="grow")
    configure_simulator(spec, loaded.setup)  # Validates the settings before they name the set.
    growing_set = GrowingSet(store, spec, loaded.setup, LabeledBlocks.from_study(loaded, truth) if truth else None)
    batch, baseline = growing_set.build_batch()
    pipeline.compute(batch, filter(None, [baseline]))
    dataset_key, batches = growing_set.update_dataset(pipeline)
    rows = [
        {"first": record.settings["first"], "cases": record.settings["cases"], "made": record.created.isoformat()}
        for record in batches
    ]
    pipeline.show_table("Batches", rows[::-1])
    return {
        "set": growing_set.name,
        "cases": sum(row["cases"] for row in rows),
        "batches": rows,
        "dataset": store.get_path(dataset_key),
        "baseline": store.get_path(baseline.key) if baseline else None,
    }
