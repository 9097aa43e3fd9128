"""``wavelocus run evaluate``"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from wavelocus.errors import InputError, add_error_context
from wavelocus.flows.parameters import MethodReference
from wavelocus.methods.protocols import Method
from wavelocus.methods.selection import select_family, select_method
from wavelocus.readers.study import Study, load_study
from wavelocus.readers.truth import read_truth
from wavelocus.storage.method_config import MethodConfig, configure_method
from wavelocus.storage.store import Store
from wavelocus.tasks.evaluate import decode_metrics
from wavelocus.tasks.inference_graph import InferenceGraph, WaveformBlocks
from wavelocus.tasks.pipeline import Pipeline
from wavelocus.tasks.plots import plot_errors, show_plot
from wavelocus.tasks.reports import write_evaluation_report


def evaluate(
    pipeline: Pipeline,
    study: Path,
    truth: Path,
    methods: list[MethodReference] | None = None,
    options: dict[str, Any] | None = None,
    out: Path | None = None,
) -> dict[str, Any]:
    """Score methods against the truth of a study.

    Parameters
    ----------
    study, truth : Path
        The study file, and the file with its known defects.
    methods : list of str or Method, optional
        Names, ``MODULE:NAME`` or objects. By default all built-in methods for the specimen that need no training.
    options : dict, optional
        Each is passed to the methods that have it.
    out : Path, optional
        The directory for the report and ``metrics.csv``.

    Returns
    -------
    dict
        The ``metrics`` by method name, and with ``out`` the path of the ``report``.
    """
    loaded = load_study(study).require_recordings()
    expected = read_truth(truth, loaded.setup, list(map(str, loaded.recordings["case"].values)))
    references = methods or select_family(loaded.setup).untrained_methods
    configs = _configure_methods(loaded, references, loaded.options | (options or {}), pipeline.store)
    inputs = WaveformBlocks.from_study(loaded, pipeline.store)
    blocks = {each.method.name: InferenceGraph.from_config(inputs, each).build_evaluation(expected) for each in configs}
    with add_error_context(loaded.origin):
        pipeline.compute(blocks.values())
    evaluations = {name: pipeline.read(block) for name, block in blocks.items()}
    metrics = {name: decode_metrics(evaluation) for name, evaluation in evaluations.items()}
    pipeline.show_table("Metrics", [{"method": name, **values} for name, values in metrics.items()])
    show_plot(pipeline, "Errors", plot_errors(list(blocks), list(blocks.values())))
    result: dict[str, Any] = {"metrics": metrics}
    if out:
        result["report"] = write_evaluation_report(loaded, metrics, evaluations, out)
    return result


def _configure_methods(
    study: Study, references: Sequence[str | Method], options: dict[str, Any], store: Store
) -> list[MethodConfig]:
    """Each method gets the options that it has. An option that none has is passed to all, which reject it."""
    methods: dict[str, Method] = {}
    for method in (select_method(reference, study.setup) for reference in references):
        if methods.setdefault(method.name, method) != method:
            raise InputError(f"Two different methods have the name {method.name!r}. Give each its own name.")
    all_fields = {field for method in methods.values() for field in method.options.model_fields}
    configs = []
    for method in methods.values():
        other_fields = all_fields - method.options.model_fields.keys()
        own_options = {key: value for key, value in options.items() if key.lower() not in other_fields}
        configs.append(configure_method(replace(study, options={}), method, own_options, None, store))
    return configs
