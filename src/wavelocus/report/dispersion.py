"""Dispersion curves as plots and a CSV file."""

from collections.abc import Mapping
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.spatial import KDTree

from wavelocus.physics.laminate import POLAR_ANGLES_DEG, DirectionalSpeeds
from wavelocus.report.output_directory import open_output_directory
from wavelocus.report.plot_style import SERIES_COLOURS, WHITE_OUTLINE, create_figure, encode_png, escape_label
from wavelocus.schema import Array

PLOT_FILE, POLAR_FILE, TABLE_FILE = "dispersion.png", "dispersion-polar.png", "dispersion.csv"
LABEL_SIZE = (0.09, 0.035)
"""The width and height of a line's label, as fractions of the axes."""
ModeCurves = Mapping[str, Mapping[str, list[float]]]
"""Each mode's ``frequency_khz``, ``phase_m_s`` and ``group_m_s``, and in a laminate its ``group_angle_deg``."""


def write_dispersion(modes: ModeCurves, output_directory: Path, title: str, polar_plot: Figure | None) -> list[Path]:
    """Write the plots and the table, and return the plots' paths."""
    table = pd.concat({name: pd.DataFrame(curve) for name, curve in modes.items()}, names=["mode"]).droplevel(1)
    plots = {PLOT_FILE: _plot_curves(modes, title)} | ({POLAR_FILE: polar_plot} if polar_plot else {})
    with open_output_directory(output_directory, [POLAR_FILE]) as staging:
        (staging / TABLE_FILE).write_bytes(table.to_csv().encode())
        for name, figure in plots.items():
            (staging / name).write_bytes(encode_png(figure))
    return [output_directory / name for name in plots]


def plot_polar_curves(curves: Mapping[str, DirectionalSpeeds], title: str) -> Figure:
    """Plot speeds at ``POLAR_ANGLES_DEG`` and one frequency. The group speeds form the wave front of a point source."""

    def close_curve(angle_deg: Array, speed: Array) -> tuple[Array, Array]:
        angle = np.radians(angle_deg.ravel())
        return np.r_[angle, angle + np.pi, angle[0]], 1000 * np.resize(np.abs(speed), 2 * len(angle) + 1)

    with create_figure(5.2) as figure:
        phase, group = figure.subplots(1, 2, sharey=True, subplot_kw={"projection": "polar"})
        for name, speeds in curves.items():
            phase.plot(*close_curve(POLAR_ANGLES_DEG, speeds.phase), label=name)
            group.plot(*close_curve(speeds.group_angle_deg, speeds.group))
        phase.set(title="Phase speed (m/s), by direction of the wave vector", ylim=(0, None), rlabel_position=67.5)
        group.set(title="Group speed (m/s), by direction of the energy", rlabel_position=67.5)
        figure.legend(loc="outside lower center", ncols=len(curves))
        _draw_title(figure, title)
    return figure


def _plot_curves(modes: ModeCurves, title: str) -> Figure:
    """Modes of one type (A, S, SH, ...) have one colour. Backward waves are dotted, and flexural modes are thin."""
    mode_types = {name: "SH" if name.startswith("SH") else name[0] for name in modes}
    colours = dict(zip(dict.fromkeys(mode_types.values()), cycle(SERIES_COLOURS), strict=False))
    # The phase speed is unbounded at a cut-off, so the group speeds set the axis limit.
    max_speed = 2.5 * max(max(curve["group_m_s"]) for curve in modes.values())
    max_speed = max(max_speed, 1.1 * min(min(curve["phase_m_s"]) for curve in modes.values()))
    with create_figure(4.8) as figure:
        phase, group = figure.subplots(1, 2, sharex=True)
        for axes, key in ((phase, "phase_m_s"), (group, "group_m_s")):
            for name, curve in modes.items():
                style = "." if len(curve[key]) == 1 else ":" if max(curve["group_m_s"]) < 0 else "-"
                options = {"color": colours[mode_types[name]], "label": name}
                thin: dict[str, Any] = {"linewidth": 0.6, "zorder": 1.9} if mode_types[name] == "F" else {}
                axes.plot(curve["frequency_khz"], curve[key], style, **options, **thin)
        phase.set(title="Phase speed (m/s)", ylim=(0, max_speed))
        group.set(title="Group speed (m/s)", ylim=(min(0, 1.1 * group.dataLim.y0), None))
        for axes in (phase, group):
            axes.set(xlabel="Frequency (kHz)", xmargin=0)
            axes.grid()
            _label_lines(axes)
        _draw_title(figure, title)
    return figure


def _draw_title(figure: Figure, title: str) -> None:
    figure.suptitle(escape_label(title, 100), x=0.01, ha="left", size=10)


def _label_lines(axes: Axes) -> None:
    """Draw each line's label at its point of maximum distance from the frame and from the other lines.

    A label that would cover an earlier one wherever it went is omitted.
    """
    low, high = np.transpose([axes.get_xlim(), axes.get_ylim()])
    lines = [(np.asarray(line.get_xydata()) - low) / (high - low) for line in axes.lines]
    lines = [points[:: len(points) * max(len(lines), 25) // 10_000 + 1] for points in lines]
    positions = np.empty((0, 2))
    for index, (line, points) in enumerate(zip(axes.lines, lines, strict=True)):
        clearance = np.minimum(points, 1 - points).min(axis=1)
        if others := lines[:index] + lines[index + 1 :]:
            clearance = np.minimum(clearance, KDTree(np.concatenate(others)).query(points)[0])
        clearance[(np.abs(points[:, None] - positions) < LABEL_SIZE).all(axis=2).any(axis=1)] = -1
        if clearance.max() >= 0:
            positions = np.vstack([positions, points[clearance.argmax()]])
            x, y = low + positions[-1] * (high - low)
            style = {"size": 8, "weight": "bold", "ha": "center", "va": "center", "path_effects": WHITE_OUTLINE}
            axes.text(x, y, str(line.get_label()), style, color=line.get_color()).set_in_layout(False)
