"""Plots of a simulation: its traces beside the user's baseline, and an animation of its wavefield."""

import base64
import io
from collections.abc import Sequence

import numpy as np
import xarray as xr
from markupsafe import Markup
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from wavelocus.configs.setup import Setup
from wavelocus.findings import Defect, IntervalDefect
from wavelocus.report.learning import create_path_panels
from wavelocus.report.page import Plot, render_macro, render_plot
from wavelocus.report.plot_style import (
    BLUE,
    GREEN,
    LIGHT_GREY,
    TEXT_COLOUR,
    WHITE_OUTLINE,
    WIDTH_IN,
    create_figure,
    escape_label,
)
from wavelocus.report.svg import get_extent
from wavelocus.schema import Array
from wavelocus.signals.analytic import AnalyticFilter

MAX_FRAME_COUNT = 120
ANIMATION_DURATION_MS = 10_000
ANIMATION_DPI = 90
MAX_ASPECT_RATIO = 5
"""A longer specimen, such as a pipe, is stretched across its width."""
LINEAR_RANGE = 0.05
"""The colour scale is linear below this fraction of a frame's peak and logarithmic above, to show weak echoes."""
MIN_PEAK_RATIO = 0.01
"""The lowest full scale of a frame, relative to the peak of all frames."""
MAX_LABELED_SENSORS = 16


def plot_trace_comparison(setup: Setup, simulated: Array, baseline: Array | None, description: str) -> Plot:
    """``simulated`` and ``baseline`` are ``[path, time]``. ``description`` names the simulated record."""
    analytic, time_us = AnalyticFilter(setup.excitation, setup.sampling), setup.sampling.time_us
    series = [("Simulated", BLUE, simulated)] + ([] if baseline is None else [("Baseline", TEXT_COLOUR, baseline)])
    with create_path_panels(setup) as (figure, panels):
        for path, axes in panels.items():
            for row, (label, colour, traces) in enumerate(series):
                trace = traces[path] - np.median(np.nan_to_num(traces[path]))
                peak = np.abs(np.nan_to_num(trace)).max() or 1
                axes.plot(time_us, trace / peak - 2 * row, color=colour, linewidth=0.6, label=label)
            axes.set_yticks([])
    caption = f"Peak-normalised traces of {description}"
    if baseline is None:
        return render_plot(figure, f"{caption}.", name="traces")
    caption += ", above those of the study's first baseline record."
    envelopes = np.abs(analytic(np.stack([simulated, baseline])))
    correlations = [np.corrcoef(pair)[0, 1] for pair in envelopes.swapaxes(0, 1) if pair.std(axis=1).all()]
    if correlations:
        caption += f" The median correlation of their envelopes over all paths is {np.median(correlations):.2f}."
    return render_plot(figure, caption, name="traces")


def encode_animation(setup: Setup, wavefield: xr.DataArray, defects: Sequence[Defect]) -> bytes:
    """Return an animated WebP of ``wavefield(time, y, x)``, with the sensors and ``defects``."""
    stride = -(-wavefield.sizes["time"] // MAX_FRAME_COUNT)
    wavefield = wavefield.transpose("time", "y", "x")[::stride].sortby(["y", "x"])
    peaks = np.abs(wavefield.fillna(0).values).max(axis=(1, 2))
    full_scales = np.maximum(peaks, MIN_PEAK_RATIO * (peaks.max() or 1))[:, None, None]
    levels = np.arcsinh(wavefield.values / full_scales / LINEAR_RANGE) / np.arcsinh(1 / LINEAR_RANGE)
    left, right, bottom, top = extent = get_extent(wavefield)
    true_ratio = (top - bottom) / (right - left)
    box_ratio = float(np.clip(true_ratio, 1 / MAX_ASPECT_RATIO, MAX_ASPECT_RATIO))
    source = wavefield.attrs.get("source")
    heading = escape_label(str(wavefield.attrs.get("long_name", "Wavefield")), 60)
    heading += f" from sensor {escape_label(str(source))}" if source else ""
    with create_figure(min(0.9 * WIDTH_IN * box_ratio + 0.9, 6.5)) as figure:
        figure.set_dpi(ANIMATION_DPI)
        canvas, axes = FigureCanvasAgg(figure), figure.subplots()
        colourmap = colormaps["RdBu_r"].with_extremes(bad=LIGHT_GREY)
        image = axes.imshow(
            levels[0], colourmap, vmin=-1, vmax=1, origin="lower", extent=extent, interpolation="bilinear"
        )
        _draw_markers(axes, setup, defects)
        axes.set(xlim=(left, right), ylim=(bottom, top), aspect=box_ratio / true_ratio)
        title, frames = axes.set_title(heading), []
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
        for level, time_us in zip(levels, wavefield["time"].values, strict=True):
            image.set_data(level)
            title.set_text(f"{heading} at {time_us:.0f} µs")
            canvas.draw()
            frames.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    stream, duration_ms = io.BytesIO(), ANIMATION_DURATION_MS // len(frames)
    frames[0].save(stream, "WEBP", save_all=True, append_images=frames[1:], duration=duration_ms, quality=75, method=2)
    return stream.getvalue()


def render_animation(webp: bytes, case_id: str) -> Markup:
    caption = (
        f"The wavefield of case {case_id}. Sensors are black, defects are outlined in green, and grey is outside the "
        "material. Each frame has its own colour scale, which is logarithmic at high amplitudes."
    )
    return render_macro("animation", base64.b64encode(webp).decode(), caption)


def _draw_markers(axes: Axes, setup: Setup, defects: Sequence[Defect]) -> None:
    mm_per_deg = np.radians(getattr(setup.specimen, "outer_diameter_mm", 0) / 2)
    axes.set(xlabel="x (mm)", ylabel="y (mm)")
    for name, (x_mm, *y_mm) in setup.sensors_mm.items():
        if y_mm:
            axes.plot(x_mm, y_mm, "o", color=TEXT_COLOUR, markersize=5, markeredgecolor="white")
        else:
            axes.axvline(x_mm, color=TEXT_COLOUR, linewidth=1)
            axes.set(xlabel="Distance (mm)", ylabel="Circumference (mm)")
        if len(setup.sensors_mm) <= MAX_LABELED_SENSORS:
            position = x_mm, y_mm[0] if y_mm else 180 * mm_per_deg
            text = axes.annotate(escape_label(name, 14), position, (5, 5), textcoords="offset points")
            text.set(path_effects=WHITE_OUTLINE, in_layout=False)
    for defect in defects:
        if isinstance(defect, IntervalDefect):
            angle_deg, span_deg = getattr(defect, "angle_deg", None), getattr(defect, "span_deg", None)
            low_deg, span_deg = (0, 360) if angle_deg is None or not span_deg else (angle_deg - span_deg / 2, span_deg)
            x = np.take([defect.start_mm, defect.end_mm], [0, 1, 1, 0, 0])
            # The copies show the part of a defect that crosses 0°.
            y = mm_per_deg * (low_deg % 360 + span_deg * np.array([0, 0, 1, 1, 0])[:, None] + [-720, -360, 0])
        else:
            radius_mm = max((getattr(defect, "size_mm", None) or 0) / 2, np.ptp(axes.get_xlim()) / 100)
            angles = np.linspace(0, 2 * np.pi, 64)
            x, y = defect.x_mm + radius_mm * np.cos(angles), defect.y_mm + radius_mm * np.sin(angles)
        axes.plot(x, y, color=GREEN, linewidth=1.6, path_effects=WHITE_OUTLINE, scalex=False, scaley=False)
