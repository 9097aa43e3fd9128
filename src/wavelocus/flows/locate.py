"""``wavelocus run locate``"""

from pathlib import Path
from typing import Any

from wavelocus.errors import add_error_context
from wavelocus.flows.parameters import MethodReference
from wavelocus.readers.study import load_study
from wavelocus.storage.method_config import configure_method
from wavelocus.tasks.inference_graph import InferenceGraph, WaveformBlocks
from wavelocus.tasks.pipeline import Pipeline
from wavelocus.tasks.reports import show_findings, write_inspection_report


def locate(
    pipeline: Pipeline,
    study: Path,
    method: MethodReference = "auto",
    options: dict[str, Any] | None = None,
    model: str | Path | None = None,
    out: Path | None = None,
) -> dict[str, Any]:
    """Detect and locate the defects in every case of a study.

    Parameters
    ----------
    study : Path
        The study file.
    method : str or Method, default "auto"
        A name, ``MODULE:NAME`` or the object.
    options : dict, optional
        The method's options. They override the study's.
    model : str or Path, optional
        A model's key or file, for a learned method. By default the store's newest that fits the study.
    out : Path, optional
        The directory for the report.

    Returns
    -------
    dict
        ``method``, the finding of each of the ``cases``, and with ``out`` the path of the ``report``.
    """
    loaded = load_study(study).require_recordings()
    config = configure_method(loaded, method, options, model, pipeline.store)
    graph = InferenceGraph.from_config(WaveformBlocks.from_study(loaded, pipeline.store), config)
    with add_error_context(loaded.origin):
        findings = graph.read_findings(pipeline)
    show_findings(pipeline, graph, findings)
    result: dict[str, Any] = {"method": graph.method.name, "cases": [finding.to_json() for finding in findings]}
    if out:
        result["report"] = write_inspection_report(pipeline, graph, loaded, out)
    return result
