"""The report of a tube: the trace against distance, the unrolled wall, and the map of a bank of tubes."""

from collections.abc import Iterator, Sequence
from math import isnan
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm

from wavelocus.configs.setup import Setup
from wavelocus.families.tube.detection import Direction
from wavelocus.families.tube.metrics import list_intervals
from wavelocus.families.tube.preprocessing import decode_traces, list_views
from wavelocus.families.tube.rings import get_tube
from wavelocus.families.tube.trace_calibration import WELD_REFLECTION_PCT, TraceCalibration
from wavelocus.findings import Finding
from wavelocus.methods.result import Result
from wavelocus.report.accumulator import get_priority_key
from wavelocus.report.page import Fragment, Plot, render_plot, render_properties
from wavelocus.report.plot_style import (
    AMBER,
    BLUE,
    GREEN,
    GREY,
    LIGHT_GREY,
    RED,
    TEXT_COLOUR,
    create_figure,
    escape_label,
)
from wavelocus.report.views import View
from wavelocus.schema import Array

MASKED_STYLE: dict[str, Any] = {"color": LIGHT_GREY, "alpha": 0.6, "linewidth": 0}
SEVERITY_COLOURS = {"severe": RED, "medium": AMBER, "minor": BLUE, None: GREY}
MAX_NAMED_TUBES = 24


def plot_trace(result: Result) -> Plot:
    traces, case = _list_traces(result), result.imaging.isel(case=0)
    has_wall = any(trace.has_flexural_orders for trace in traces)
    with create_figure(3.6 + 2.2 * has_wall) as figure:
        axes, *wall_axes = figure.subplots(
            1 + has_wall, sharex=True, squeeze=False, height_ratios=[3, 2][: 1 + has_wall]
        )[:, 0]
        axes.set(ylabel=result.images.attrs["long_name"])
        [axes, *wall_axes][-1].set(xlabel="Distance along the tube (mm)")
        if not traces:
            axes.text(0.5, 0.5, "This trace is invalid.", transform=axes.transAxes, ha="center", color=GREY)
            return render_plot(figure, "No trace is drawn, since its distances are unknown.")
        distance_mm = case["distance"].values
        axes.plot(distance_mm, case["image"].values, color=BLUE, linewidth=0.9, label="echoes")
        if "limit" in case:
            axes.plot(distance_mm, case["limit"].values, "--", color=TEXT_COLOUR, linewidth=0.8, label="threshold")
        is_searched = _shade_unsearched(axes, traces, distance_mm, result.calibration.burst_us)
        _annotate_reflectors(axes, result, traces)
        median = np.nanmedian(case["image"].values[is_searched])
        axes.set(yscale="log", ylim=(np.clip(median / 3, 0.01, 1), 300))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(axis="y")
        figure.legend(loc="outside upper right", ncols=3)
        for each in wall_axes:
            _draw_wall(each, case["wall"].where(xr.DataArray(is_searched, dims="distance")), result, traces[0])
    note = " Below it is the unrolled wall." * has_wall
    if not traces[0].side and traces[0].rings.midpoint_mm > 0:
        note += " Reflectors behind the rings are drawn at the same distance ahead."
    return render_plot(figure, f"The trace against distance, with defects numbered as in the table.{note}")


def _list_traces(result: Result) -> list[TraceCalibration]:
    """Return the valid views of the first frequency that has any."""
    views = [(band, decode_traces(result.features, suffix)[0]) for band, suffix in list_views(result.calibration)]
    valid = [(band, trace) for band, trace in views if trace.validity]
    return [trace for band, trace in valid if band is valid[0][0]]


def _get_drawn_mm(position_mm: float, trace: TraceCalibration) -> float:
    """Return ``position_mm`` if the sides are separated, else the position ahead that has the same arrival time."""
    return position_mm if trace.side else trace.rings.locate_reflector_mm(trace.rings.compute_travel_mm(position_mm))


def _shade_unsearched(axes: Axes, traces: Sequence[TraceCalibration], distance_mm: Array, burst_us: float) -> Array:
    """Also limit ``axes`` to the tube. Return whether each of ``distance_mm`` was searched."""
    is_searched, limits_mm = np.zeros(len(distance_mm), bool), [traces[0].rings.midpoint_mm]
    for trace in traces:
        arrival_us, side = trace.compute_arrival_us(distance_mm), trace.side or 1
        is_near_end = np.abs(arrival_us - trace.compute_arrival_us(trace.near_end_mm)) < burst_us
        is_gated = (arrival_us >= trace.gate_start_us) & (arrival_us <= trace.gate_stop_us) & ~is_near_end
        is_searched |= is_gated & (side * (distance_mm - trace.rings.midpoint_mm) > 0)
        limits_mm.append(trace.locate_echo_mm(1.04 * trace.gate_stop_us + 2 * burst_us, side))
    axes.fill_between(
        distance_mm, 0, 1, ~is_searched, transform=axes.get_xaxis_transform(), label="not searched", **MASKED_STYLE
    )
    axes.set_xlim(min(limits_mm), max(limits_mm))
    return is_searched


def _annotate_reflectors(axes: Axes, result: Result, traces: Sequence[TraceCalibration]) -> None:
    ends_mm = [end_mm for trace in traces for end_mm in (trace.near_end_mm, trace.far_end_mm)]
    labels = [(feature.at_mm, escape_label(feature.kind, 14), GREEN) for feature in get_tube(result.setup).features]
    labels += [(end_mm, "end", GREY) for end_mm in ends_mm if abs(end_mm - traces[0].rings.midpoint_mm) > 0]
    for position_mm, _, color in labels:
        axes.axvline(_get_drawn_mm(position_mm, traces[0]), color=color, linewidth=0.8, linestyle=":")
    for number, defect in enumerate(list_intervals(result.cases[0]), 1):
        near_mm, far_mm = sorted(_get_drawn_mm(edge_mm, traces[0]) for edge_mm in (defect.start_mm, defect.end_mm))
        padding_mm = (defect.burst_mm or 0) / 4
        axes.axvspan(near_mm - padding_mm, far_mm + padding_mm, color=RED, alpha=0.2, linewidth=0)
        labels.append(((defect.start_mm + defect.end_mm) / 2, str(number), RED))
    for position_mm, text, color in labels:
        anchor = _get_drawn_mm(position_mm, traces[0]), 1
        axes.annotate(text, anchor, (0, 3), axes.get_xaxis_transform(), "offset points", ha="center", color=color)


def _draw_wall(axes: Axes, wall: xr.DataArray, result: Result, trace: TraceCalibration) -> None:
    """The colour scale reaches a weld's reflection at least, so that the noise of an undamaged tube stays pale."""
    values, angles_deg = np.vstack([wall.values, wall.values[:1]]), np.r_[wall["angle"].values, 360]
    norm = PowerNorm(0.6, 0, np.nanmax(values, initial=WELD_REFLECTION_PCT))
    mesh = axes.pcolormesh(wall["distance"].values, angles_deg, values, cmap="Blues", norm=norm, rasterized=True)
    axes.set(ylabel="Angle (°)", ylim=(0, 360), yticks=range(0, 361, 90), facecolor=LIGHT_GREY)
    axes.figure.colorbar(mesh, ax=axes, label=wall.attrs["long_name"], pad=0.01)
    for defect in list_intervals(result.cases[0]):
        centre_mm = _get_drawn_mm((defect.start_mm + defect.end_mm) / 2, trace)
        axes.plot(centre_mm, np.nan if defect.angle_deg is None else defect.angle_deg, "+", color=RED)


def describe_calibration(result: Result) -> Iterator[Fragment]:
    if not (traces := _list_traces(result)):
        yield "The trace could not be calibrated."
    for trace in traces:
        values = {
            **({"side": Direction(trace.side).side} if trace.side else {}),
            "rings_mm": f"{trace.source_mm:g} to {trace.receiver_mm:g}",
            "speed_m_s": 1000 * trace.speed_mm_us,
            "dead_zone_mm": (trace.compute_travel_mm(trace.gate_start_us) - trace.rings.gap_mm) / 2,
            "range_mm": (trace.compute_travel_mm(trace.gate_stop_us) - trace.rings.gap_mm) / 2,
            "far_end_seen": not isnan(trace.far_end_us),
            "far_end_echo_pct": 100 * trace.far_end_amplitude / trace.lossless_amplitude,
        }
        if "limit" in result.imaging:
            values["typical_threshold_pct"] = float(np.nanmedian(result.imaging["limit"].values))
        yield render_properties(values)


def plot_overview(setup: Setup, findings: Sequence[Finding]) -> Plot:
    """A row for each damaged tube, the worst at the top."""
    damaged = sorted((finding for finding in findings if finding.damage), key=get_priority_key)
    with create_figure(float(np.clip(1.8 + 0.12 * len(damaged), 2, 5.5))) as figure:
        axes, width = figure.subplots(), float(np.clip(200 / len(damaged), 1, 6))
        for severity, color in SEVERITY_COLOURS.items():
            rows = [
                (rank, defect.start_mm, defect.end_mm)
                for rank, finding in enumerate(damaged, 1)
                for defect in list_intervals(finding)
                if defect.severity == severity
            ]
            if rows:
                ranks, starts_mm, ends_mm = np.transpose(rows)
                axes.hlines(ranks, starts_mm, ends_mm, color, linewidth=width, label=severity or "not sized")
                axes.plot(starts_mm, ranks, "s", color=color, markersize=width, markeredgewidth=0)  # For cracks.
        for feature in get_tube(setup).features:
            axes.axvline(feature.at_mm, color=GREEN, linewidth=0.8, linestyle=":")
        axes.set(xlabel="Distance along the tube (mm)", ylim=(len(damaged) + 0.5, 0.5))
        axes.set_xlim(left=min(0, axes.dataLim.x0))
        ticks = range(0, len(damaged), 1 + len(damaged) // MAX_NAMED_TUBES)
        axes.set_yticks([index + 1 for index in ticks], [escape_label(damaged[index].id, 20) for index in ticks])
        axes.grid(axis="x")
        figure.legend(loc="outside upper right", ncols=4)
    note = " Dotted lines are known welds and supports." if get_tube(setup).features else ""
    return render_plot(figure, f"Every defect, coloured by severity, with the worst tube at the top.{note}")


def _load_experiment_plots() -> dict[str, Any]:
    from wavelocus.families.tube.paper_plots import plot_segment_statistics, plot_transforms, tabulate_scores

    return {"segments": plot_segment_statistics, "transforms": plot_transforms, "scores": tabulate_scores}


VIEW = View(plot_trace, describe_calibration, plot_overview, _load_experiment_plots)
