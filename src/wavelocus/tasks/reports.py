"""What the flows attach to a run and write to ``--out``.

Each function imports its report modules itself, so that a run which draws nothing does not import matplotlib.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr
import yaml

from wavelocus.findings import Finding, tabulate_findings
from wavelocus.methods.experiment_config import ExperimentSuite
from wavelocus.methods.hyperparameters import get_search_space
from wavelocus.methods.learner import DatasetSpec
from wavelocus.methods.selection import select_family
from wavelocus.methods.training_plan import TrainingPlan
from wavelocus.monitoring.status import MonitorStatus
from wavelocus.readers.study import Study, conform_waveforms
from wavelocus.report.output_directory import open_output_directory
from wavelocus.storage.labeled import decode_truth, encode_truth_file
from wavelocus.storage.models import read_model
from wavelocus.tasks.generate import LabeledBlocks, Simulation, assign_cost
from wavelocus.tasks.inference_graph import InferenceGraph
from wavelocus.tasks.pipeline import Pipeline
from wavelocus.tasks.plots import animate_wavefield, show_plot

if TYPE_CHECKING:
    from wavelocus.report.page import Plot

COMPARED_CASE_COUNT = 8
"""The simulation report selects its example from this many simulated and recorded cases."""
MAX_HISTORY_ROWS = 100
"""In the table that a run attaches."""


def check_output_directory(directory: Path | None, *file_names: str) -> None:
    """Raise before any work if the report and ``file_names`` cannot be written to ``directory``."""
    if directory:
        with open_output_directory(directory, ("report.html", *file_names)):
            pass


def show_findings(pipeline: Pipeline, graph: InferenceGraph, findings: Sequence[Finding]) -> None:
    """Attach the table of findings, and the image of the case with the highest damage index."""
    table = tabulate_findings(findings, graph.method.get_family().defect_type)
    pipeline.show_table("Findings", table.to_dict("records"))
    if conclusive := [finding for finding in findings if finding.judged]:
        strongest = max(conclusive, key=lambda finding: (finding.damage, finding.damage_index or 0))
        show_plot(pipeline, f"Image: {strongest.id}", graph.build_plot(strongest.id))


def write_inspection_report(pipeline: Pipeline, graph: InferenceGraph, study: Study, directory: Path) -> str:
    from wavelocus.report.inspection import write_report

    results = (replace(result, report=study.report) for result in graph.read_results(pipeline))
    return str(write_report(results, directory, subject=study.origin))


def show_history(pipeline: Pipeline, status: MonitorStatus) -> None:
    from wavelocus.report.history import plot_index_history

    pipeline.show_table("History", [entry.to_json() for entry in status.entries[::-1][:MAX_HISTORY_ROWS]])
    pipeline.show_image("Damage index", plot_index_history(status.entries).png)
    if status.tracks:
        pipeline.show_table("Tracks", status.tabulate_tracks())


def write_history_report(status: MonitorStatus, directory: Path) -> str:
    from wavelocus.report.history import write_history_page

    return str(write_history_page(status, directory))


def write_evaluation_report(
    study: Study, metrics: Mapping[str, Mapping[str, float]], evaluations: Mapping[str, xr.Dataset], directory: Path
) -> str:
    from wavelocus.report.evaluation import build_evaluation_page, encode_metrics_csv

    errors_mm = pd.DataFrame({name: evaluation["error_mm"].to_series() for name, evaluation in evaluations.items()})
    page = replace(build_evaluation_page(study.origin, metrics, errors_mm), fields=study.report)
    return str(page.write_files(directory, {"metrics.csv": encode_metrics_csv(metrics)}))


def write_simulation_report(
    pipeline: Pipeline, study: Study, spec: DatasetSpec, cases: LabeledBlocks, dataset_path: str, directory: Path
) -> str:
    """Write a study file and a truth file for ``cases``, and a page that compares them with the study's recordings."""
    from wavelocus.report.page import Page, render_properties
    from wavelocus.report.simulation import render_animation

    simulation, baseline = Simulation.from_spec(spec, study.setup), cases.baseline
    truth = [case for block in cases.blocks for case in decode_truth(pipeline.read(block))]
    files = {"truth.json": encode_truth_file(truth, select_family(study.setup).defect_type)}
    page = Page("Simulation", study.origin, f"{spec.cases} cases of kind {spec.kind}", fields=study.report)
    if simulation.simulator.simulate_wavefield:
        index = next((index for index, case in enumerate(truth) if case.defects), 0)
        animation = animate_wavefield(simulation, cases.weights, spec.seed, index, truth[index].defects)
        webp = pipeline.read(assign_cost(animation, simulation.estimate_cost()))["webp"].values.tobytes()
        page.add_section("Wavefield", render_animation(webp, truth[index].id))
        files["wavefield.webp"] = webp
    for title, plot in _plot_simulated_cases(pipeline, study, cases):
        pipeline.show_image(title, plot.png)
        page.add_section(title, plot)
    settings = simulation.settings.model_dump(mode="json", exclude_none=True)
    page.add_section("Settings", render_properties({"seed": spec.seed} | settings, verbatim=True))

    values = study.setup.model_dump(mode="json", exclude={"paths", "sampling"}, exclude_none=True)
    values |= {"recordings": dataset_path} | ({"baseline": pipeline.store.get_path(baseline.key)} if baseline else {})
    files["study.yaml"] = yaml.safe_dump(values, sort_keys=False, default_flow_style=None).encode()
    return str(page.write_files(directory, files))


def _plot_simulated_cases(pipeline: Pipeline, study: Study, cases: LabeledBlocks) -> Iterator[tuple[str, "Plot"]]:
    """Yield the plots that compare ``cases`` with the study's baseline and recordings, with their titles."""
    from wavelocus.report.learning import plot_envelope_comparison
    from wavelocus.report.simulation import plot_trace_comparison

    first_block, baseline = pipeline.read(cases.blocks[0]), pipeline.read(cases.baseline) if cases.baseline else None
    record = (
        first_block.isel(case=first_block["defect_count"].values.argmin())
        if baseline is None
        else baseline.isel(case=0)
    )
    description = f"the simulated case {record['case'].item()}" if baseline is None else "the simulated baseline"
    measured = None if study.baseline is None else study.baseline["waveform"].values[0]
    yield "Traces", plot_trace_comparison(study.setup, record["waveform"].values, measured, description)
    if study.recordings.sizes["case"]:
        rows = slice(COMPARED_CASE_COUNT)
        recorded = conform_waveforms(study.recordings.isel(case=rows), study.setup), study.baseline
        yield "Envelopes", plot_envelope_comparison(study.setup, (first_block.isel(case=rows), baseline), recorded)


def report_training(pipeline: Pipeline, subject: str, key: str, directory: Path | None) -> dict[str, Any]:
    """Attach the loss curves of the model ``key``. Return its ``losses``, and with a ``directory`` its ``report``."""
    from wavelocus.report.learning import plot_loss_curves
    from wavelocus.report.page import Page, render_properties

    model = read_model(pipeline.store, key)
    result: dict[str, Any] = {"losses": [list(pair) for pair in model.record.losses]}
    page = Page("Training", subject, f"A model for {model.record.method}", f"Its key is {key}.")
    if model.record.losses:
        plot = plot_loss_curves(model)
        pipeline.show_image("Loss curves", plot.png)
        page.add_section("Losses", plot)
    if directory:
        page.add_section(
            "Recipe",
            render_properties(model.record.recipe | {"architecture": model.record.architecture}, verbatim=True),
        )
        result["report"] = str(page.write_files(directory, {"model.safetensors": model.to_bytes()}))
    return result


def report_tuning(
    pipeline: Pipeline, subject: str, plan: TrainingPlan, result: Mapping[str, Any], directory: Path | None
) -> dict[str, str]:
    """Attach the trials of ``result``, which is that of the flow. With a ``directory``, return its ``report``."""
    from wavelocus.report.learning import plot_trial_pairs
    from wavelocus.report.page import Page, render_properties, render_table

    rows, loss = result["trials"], result["loss"]
    plot = plot_trial_pairs(pd.DataFrame(rows), get_search_space(plan))
    pipeline.show_table("Trials", rows)
    pipeline.show_image("Pair plot", plot.png)
    if not directory:
        return {}
    summary = f"The recipe's own settings, listed first, get {rows[0]['loss']:.3g}. The model is {result['model']}."
    page = Page("Tuning", subject, f"The best of {len(rows)} trials has a loss of {loss:.3g}", summary)
    page.add_section("Best settings", render_properties(result["best"] | {"loss": loss}, verbatim=True))
    headings = [name.rpartition(".")[2] for name in rows[0]]
    page.add_section("Trials", plot, render_table(headings, [list(row.values()) for row in rows], text_columns=0))
    return {"report": str(page.write_files(directory, {"trials.csv": pd.DataFrame(rows).to_csv(index=False).encode()}))}


def check_experiment_plots(suite: ExperimentSuite) -> None:
    from wavelocus.report.reproduce import validate_plot_names

    validate_plot_names(suite)


def report_experiments(
    pipeline: Pipeline,
    suite: ExperimentSuite,
    recipe: str,
    profile: str,
    outcomes: Sequence[Sequence[Any]],
    study: Path | None,
    directory: Path,
) -> dict[str, Any]:
    """Attach a table for each section's ``outcomes``. Return the ``report`` and the ``trials``."""
    from wavelocus.report.reproduce import build_reproduction_page, serialize_trials

    trials = serialize_trials(suite, outcomes)
    for section in suite.sections:
        section_trials = (trial for trial in trials if trial["section"] == section.title)
        rows = [{"trial": t["label"], **{n: t["metrics"].get(n) for n in section.figures}} for t in section_trials]
        pipeline.show_table(section.title, rows)
    page = build_reproduction_page(suite, recipe, profile, outcomes, str(study) if study else None)
    report = page.write_files(directory, {"metrics.csv": pd.json_normalize(trials).to_csv(index=False).encode()})
    return {"report": str(report), "trials": trials}
