"""The report that compares reproduced metrics with the published ones."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from wavelocus.configs.setup import Setup
from wavelocus.errors import InputError
from wavelocus.findings import Finding, get_point_defects
from wavelocus.methods.experiment_config import ExperimentSuite, Section, Trial
from wavelocus.methods.selection import select_family
from wavelocus.report.evaluation import plot_error_distributions
from wavelocus.report.learning import draw_losses
from wavelocus.report.maps import draw_map, draw_profiles
from wavelocus.report.page import REPORT_FILE, Fragment, Page, format_key, format_value, render_plot, render_table
from wavelocus.report.plot_style import BLUE, GREEN, create_figure, escape_label

OUTPUT_FILES = (REPORT_FILE, "metrics.csv")


@dataclass(frozen=True)
class TrialResult:
    trial: Trial
    setup: Setup
    metrics: Mapping[str, float]
    metric_stds: Mapping[str, float]
    """Standard deviations over the seeds. Empty for a single seed."""
    truth: Sequence[Finding]
    findings: Sequence[Finding]
    """In the order of ``truth``."""
    case_metrics: pd.DataFrame
    """Indexed by case id."""
    read_images: Callable[[str], xr.Dataset]
    """Reads the images of the case with this id."""
    losses: Sequence[tuple[float, float]]
    read_waveforms: Callable[[], xr.Dataset]
    """Reads the first block of the set."""


PlotFunction = Callable[[Section, Sequence[TrialResult]], Iterable[Fragment]]


def build_reproduction_page(
    suite: ExperimentSuite,
    recipe: str,
    profile: str,
    results: Sequence[Sequence[TrialResult]],
    study: str | None = None,
) -> Page:
    """``results`` holds the trials of each section. ``study`` is the user's study that replaces a simulated set."""
    data = f"The set {suite.own_set} is the study {study}." if study else "All data are simulated."
    summary = f"Reproduced and published metrics. {data}"
    page = Page("Reproduction", f"{recipe}, {profile} profile", suite.title, summary)
    page.add_section("The data", *suite.about.splitlines())
    plot_functions = _load_plot_functions(suite)
    for section, trials in zip(suite.sections, results, strict=True):
        plots = [fragment for name in section.pictures for fragment in plot_functions[name](section, trials)]
        page.add_section(section.title, *section.text.splitlines(), _render_metrics(section, trials), *plots)
    return page


def validate_plot_names(suite: ExperimentSuite) -> None:
    plot_functions = _load_plot_functions(suite)
    if unknown := {name for section in suite.sections for name in section.pictures} - plot_functions.keys():
        raise InputError(f"pictures: there is no plot {min(unknown)!r}. Choose from: {', '.join(plot_functions)}.")


def serialize_trials(suite: ExperimentSuite, results: Sequence[Sequence[TrialResult]]) -> list[dict[str, Any]]:
    """Return a JSON object for each trial."""
    return [
        {
            "section": section.title,
            "label": result.trial.label,
            "set": result.trial.set,
            "method": result.trial.method,
            "cases": len(result.truth),
            "headline": section.figures[0],
            "metrics": dict(result.metrics),
            "spread": dict(result.metric_stds),
            "paper": result.trial.paper,
        }
        for section, trials in zip(suite.sections, results, strict=True)
        for result in trials
    ]


def _load_plot_functions(suite: ExperimentSuite) -> dict[str, PlotFunction]:
    """Return the common plots and those of the suite's family, by the names that recipes use."""
    view = select_family(suite.get_setup(next(iter(suite.sets)))).load_view()
    return COMMON_PLOTS | view.load_experiment_plots()


def _render_metrics(section: Section, results: Sequence[TrialResult]) -> Fragment:
    headings, columns = [""], list[list[Any]]([[result.trial.label for result in results]])
    for name in section.figures:
        headings.append(format_key(name))
        columns.append([_format_metric(result, name) for result in results])
        if any(name in result.trial.paper for result in results):
            headings.append("Paper")
            columns.append([result.trial.paper.get(name) for result in results])
    return render_table(headings, zip(*columns, strict=True))


def _format_metric(result: TrialResult, name: str) -> str:
    value = format_value(float(f"{result.metrics.get(name, np.nan):.3g}"))
    return f"{value} ± {result.metric_stds[name]:.2g}" if name in result.metric_stds else value


def _plot_metric_bars(section: Section, results: Sequence[TrialResult]) -> Iterator[Fragment]:
    """Plot the section's first four metrics."""
    names, rows = section.figures[:4], np.arange(len(results))
    with create_figure(0.9 + 0.32 * len(results)) as figure:
        panels = figure.subplots(1, len(names), sharey=True, squeeze=False)[0]
        for axes, name in zip(panels, names, strict=True):
            axes.barh(rows, [result.metrics.get(name, np.nan) for result in results], 0.6, color=BLUE)
            published = [result.trial.paper.get(name) for result in results]
            axes.plot([v if isinstance(v, float) else np.nan for v in published], rows, "D", color="black", ms=4)
            axes.set_title(format_key(name))
            axes.grid(axis="x")
        panels[0].set_yticks(rows, [escape_label(result.trial.label) for result in results])
        panels[0].invert_yaxis()
    yield render_plot(figure, "Bars are the reproduced metrics, and diamonds the published ones.")


def _plot_errors(section: Section, results: Sequence[TrialResult]) -> Iterator[Fragment]:
    errors_mm = {result.trial.label: result.case_metrics["error_mm"].to_numpy() for result in results}
    yield plot_error_distributions(errors_mm, name=None)


def _plot_images(section: Section, results: Sequence[TrialResult]) -> Iterator[Fragment]:
    """Plot a row for each trial, with the cases at the quartiles and the maximum of the last trial's error."""
    sorted_ids = results[-1].case_metrics["error_mm"].sort_values().index
    case_ids = sorted_ids[sorted({round(quantile * (len(sorted_ids) - 1)) for quantile in (0.25, 0.5, 0.75, 1)})]
    with create_figure(3.3 * len(results)) as figure:
        grid = figure.subplots(len(results), len(case_ids), squeeze=False, sharex=True, sharey=True)
        for (row, column), axes in np.ndenumerate(grid):
            _draw_case(axes, results[row], case_ids[column])
    caption = f"Cases at the quartiles and the maximum of the error of {results[-1].trial.label}."
    yield render_plot(figure, f"{caption} A green circle marks the true position, and a red cross the estimate.")


def _draw_case(axes: Axes, result: TrialResult, case_id: str) -> None:
    index = [case.id for case in result.truth].index(case_id)
    draw_map(axes, result.setup, result.read_images(case_id)["image"], get_point_defects(result.findings[index]))
    for defect in get_point_defects(result.truth[index]):
        axes.plot(defect.x_mm, defect.y_mm, "o", color=GREEN, fillstyle="none", ms=11, mew=1.3)
    error_mm = result.case_metrics["error_mm"][case_id]
    axes.set_title(escape_label(result.trial.label, 24) + (f": {error_mm:.1f} mm" if np.isfinite(error_mm) else ""))
    axes.label_outer()


def _plot_losses(section: Section, results: Sequence[TrialResult]) -> Iterator[Fragment]:
    if trained := [result for result in results if result.losses]:
        with create_figure(2.8) as figure:
            for axes, result in zip(figure.subplots(1, len(trained), squeeze=False)[0], trained, strict=True):
                draw_losses(axes, result.losses, result.trial.label)
        yield render_plot(figure, "Loss by epoch. The validation cases are split from the training data.")


def _plot_profiles(section: Section, results: Sequence[TrialResult]) -> Iterator[Fragment]:
    """Plot each trial's image of the first case through each of its true defects."""
    case = results[0].truth[0]
    for defect in get_point_defects(case):
        with create_figure(2.8) as figure:
            panels = figure.subplots(1, 2, sharey=True)
            for result in results:
                image = result.read_images(case.id)["image"]
                draw_profiles(panels, image, defect.x_mm, defect.y_mm, escape_label(result.trial.label))
            panels[1].legend(fontsize=7)
        yield render_plot(figure, f"Profiles through the defect at ({defect.x_mm:g}, {defect.y_mm:g}) mm.")


COMMON_PLOTS: dict[str, PlotFunction] = {
    "bars": _plot_metric_bars,
    "errors": _plot_errors,
    "images": _plot_images,
    "losses": _plot_losses,
    "profiles": _plot_profiles,
}
