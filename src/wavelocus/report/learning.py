"""Plots of training data, training runs and hyperparameter searches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wavelocus.configs.setup import Setup
from wavelocus.learning.model import Model
from wavelocus.report.page import Plot, render_plot
from wavelocus.report.plot_style import BLUE, RED, TEXT_COLOUR, WIDTH_IN, create_figure, escape_label
from wavelocus.schema import Array
from wavelocus.signals.analytic import AnalyticFilter
from wavelocus.signals.baseline import fit_baseline
from wavelocus.signals.detection import detect_change
from wavelocus.signals.preprocess import Preprocessor

if TYPE_CHECKING:
    from wavelocus.methods.hyperparameters import Dimension

MAX_PLOTTED_PATHS = 12
Recordings = tuple[xr.Dataset, xr.Dataset | None]
"""Waveforms, and their baseline if there is one."""


def plot_loss_curves(model: Model) -> Plot:
    with create_figure(3.2) as figure:
        draw_losses(figure.subplots(), model.record.losses, model.record.method)
    return render_plot(figure, "Loss by epoch. The dot marks the minimum validation loss.", name="losses")


def draw_losses(axes: Axes, losses: Sequence[tuple[float, float]], title: str) -> None:
    """``losses`` holds each epoch's training and validation loss."""
    (training, validation), epochs = np.transpose(losses), 1 + np.arange(len(losses))
    axes.plot(epochs, training, color=BLUE, label="Training")
    axes.plot(epochs, validation, color=RED, label="Validation")
    axes.plot(epochs[validation.argmin()], validation.min(), "o", color=RED)
    axes.set(xlabel="Epoch", ylabel="Loss", yscale="log" if np.min(losses) > 0 else "linear", title=escape_label(title))
    axes.locator_params("x", integer=True)
    axes.grid()
    axes.legend()


@contextmanager
def create_path_panels(setup: Setup) -> Iterator[tuple[Figure, dict[int, Axes]]]:
    """Yield a figure with a panel for each of some evenly spaced paths, by path index. Add its legend on exit."""
    paths = np.unique(np.linspace(0, len(setup.paths) - 1, MAX_PLOTTED_PATHS).round().astype(int)).tolist()
    column_count = min(len(paths), 3)
    row_count = -(-len(paths) // column_count)
    with create_figure(0.8 + 1.6 * row_count) as figure:
        panels = {path: figure.add_subplot(row_count, column_count, index) for index, path in enumerate(paths, 1)}
        for path, axes in panels.items():
            axes.set_title(escape_label(setup.path_names[path]))
        yield figure, panels
        figure.supxlabel("Time (µs)", fontsize=9)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=2)


def plot_envelope_comparison(setup: Setup, simulated: Recordings, recorded: Recordings) -> Plot:
    """Figure 7 of Li and You. The defect positions differ, so only the envelopes' shapes are comparable."""
    analytic = AnalyticFilter(setup.excitation, setup.sampling)
    has_baselines = simulated[1] is not None and recorded[1] is not None
    simulated_envelopes, recorded_envelopes = (
        _compute_typical_envelopes(setup, analytic, cases, baseline if has_baselines else None)
        for cases, baseline in (simulated, recorded)
    )
    with create_path_panels(setup) as (figure, panels):
        for path, axes in panels.items():
            axes.plot(analytic.time_us, recorded_envelopes[path], color=TEXT_COLOUR, linewidth=1, label="Study")
            axes.plot(analytic.time_us, simulated_envelopes[path], color=BLUE, linewidth=1, label="Simulated")
            axes.set_ylim(0, 1.05)
    caption = (
        f"Peak-normalised envelopes{' after baseline subtraction' * has_baselines} of a simulated case and a case of "
        "the study, each at the upper quartile of energy among the first cases. Their defect positions differ."
    )
    return render_plot(figure, caption, name="envelopes")


def _compute_typical_envelopes(
    setup: Setup, analytic: AnalyticFilter, cases: xr.Dataset, baseline: xr.Dataset | None
) -> Array:
    """Return the normalised envelopes ``[path, time]`` of the case at the upper quartile of energy."""
    waveforms = cases["waveform"].values
    if baseline is None:
        signals = analytic(waveforms)
    else:
        model = fit_baseline(baseline, Preprocessor(setup, analytic))
        signals = np.stack([detect_change(model.preprocessor(traces), model).residual for traces in waveforms])
    order = np.argsort(np.median(np.linalg.norm(signals, axis=-1), axis=-1))
    envelopes = np.abs(signals[order[3 * len(signals) // 4]])
    return envelopes / (envelopes.max(axis=-1, keepdims=True) + 1e-30)


def plot_trial_pairs(trials: pd.DataFrame, dimensions: dict[str, Dimension]) -> Plot:
    """Figure 7 of the tube-intervals paper. ``trials`` has a column for each dimension, and ``loss``."""
    names, trials = list(dimensions), trials.sort_values("loss", ascending=False)
    with create_figure(WIDTH_IN * 0.9) as figure:
        grid = figure.subplots(len(names), len(names), sharex="col", squeeze=False)
        for (row, column), axes in np.ndenumerate(grid):
            if column > row:
                axes.remove()
                continue
            x, y = trials[names[column]], trials["loss" if row == column else names[row]]
            dots = axes.scatter(x, y, 14, trials["loss"], cmap="RdYlGn_r", edgecolors=TEXT_COLOUR, lw=0.2)
            axes.plot(x.iloc[-1], y.iloc[-1], "o", color=TEXT_COLOUR, fillstyle="none", markersize=9)
            axes.set_xscale("log" if dimensions[x.name].logarithmic else "linear")
            axes.minorticks_off()
            axes.tick_params(labelsize=6.5, labelleft=column == 0)
            if column == 0:
                axes.set_ylabel(y.name.rpartition(".")[2])
            if row == len(names) - 1:
                axes.set_xlabel(x.name.rpartition(".")[2])
        figure.colorbar(dots, figure.add_axes((0.85, 0.6, 0.02, 0.35)), label="Validation loss")
    caption = "The trials by each pair of settings, and on the diagonal their loss by one. A circle marks the best."
    return render_plot(figure, caption, "pairs")
