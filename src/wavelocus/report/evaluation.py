"""The report that compares methods with the ground truth."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from wavelocus.report.page import Page, Plot, format_key, render_plot, render_table
from wavelocus.report.plot_style import SERIES_COLOURS, create_figure, escape_label
from wavelocus.report.summary import format_count
from wavelocus.schema import Array

MetricsByMethod = Mapping[str, Mapping[str, float]]
MAX_LISTED_CASES = 15


def build_evaluation_page(subject: str, metrics: MetricsByMethod, errors_mm: pd.DataFrame) -> Page:
    """``errors_mm`` has a row for each case and a column for each method, with NaN where no error is defined."""
    located = errors_mm.dropna(how="all")
    means = located.mean().dropna()
    if means.empty:
        headline = "No case has a position error to compare"
    else:
        article = "the lowest" if len(means) > 1 else "a"
        headline = f"{means.idxmin()} has {article} mean position error of {means.min():.1f} mm"
    summary = f"{format_count(len(metrics), 'method')} on {format_count(len(errors_mm), 'case')} with ground truth."
    page = Page("Evaluation", subject, headline, summary)
    rows = [[format_key(name), *values] for name, *values in pd.DataFrame(metrics).itertuples()]
    page.add_section("Methods", render_table(["", *metrics], rows), "A dash marks a metric that does not apply.")
    if not located.empty:
        page.add_section("Errors", plot_error_distributions({name: located[name].to_numpy() for name in metrics}))
        largest = located.loc[located.mean(axis="columns").nlargest(MAX_LISTED_CASES).index]
        table = render_table(["Case", *metrics], largest.itertuples())
        page.add_section("Largest errors", "Position errors in mm.", table)
    return page


def encode_metrics_csv(metrics: MetricsByMethod) -> bytes:
    table = pd.DataFrame(list(metrics.values()), index=list(metrics), dtype=object)
    return table.to_csv(index_label="method", lineterminator="\r\n").encode()


def plot_error_distributions(errors_mm: Mapping[str, Array], name: str | None = "errors") -> Plot:
    """Plot the finite errors under each label as a cumulative distribution, and as a box plot over the cases."""
    with create_figure(max(3.4, 1 + 0.4 * len(errors_mm))) as figure:
        _draw_error_distributions(figure, errors_mm)
    return render_plot(figure, "The distributions of the position errors. Boxes span the quartiles.", name)


def _draw_error_distributions(figure: Figure, errors_mm: Mapping[str, Array]) -> None:
    curves, boxes = figure.subplots(1, 2, sharex=True)
    labels, max_error_mm = [escape_label(label) for label in errors_mm], 10.0
    for row, (values, colour) in enumerate(zip(errors_mm.values(), cycle(SERIES_COLOURS))):
        if len(values := values[np.isfinite(values)]):
            max_error_mm = max(max_error_mm, 1.2 * values.max())
            style = "-" if row < len(SERIES_COLOURS) else "--"
            percentages = np.linspace(0, 100, len(values) + 1)
            curves.step(np.r_[0, np.sort(values)], percentages, style, where="post", color=colour, label=labels[row])
            box_style: dict[str, Any] = {"whis": (0, 100), "medianprops": {"color": colour, "linewidth": 2}}
            boxes.boxplot(values, positions=[row], orientation="horizontal", widths=0.6, **box_style)
            jitter = np.random.default_rng(0).uniform(-0.2, 0.2, len(values))
            boxes.scatter(values, row + jitter, 7, colour, alpha=0.6, linewidths=0)
    # Linear below 1 mm and logarithmic above, because the methods' errors span two orders of magnitude.
    curves.set_xscale("symlog", linthresh=1, linscale=0.5)
    curves.xaxis.set_major_formatter("{x:g}")
    curves.set(xlabel="Position error (mm)", xlim=(0, max_error_mm), ylabel="Cumulative cases (%)", ylim=(0, 101))
    boxes.set_yticks(range(len(labels)), labels)
    boxes.set(xlabel="Position error (mm)", ylim=(len(errors_mm) - 0.5, -0.5))
    curves.grid()
    boxes.grid(axis="x")
    if curves.lines:
        figure.legend(loc="outside upper left", ncols=4)
