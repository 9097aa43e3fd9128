"""Small maps and traces as inline SVG. A page holds hundreds of them, for which matplotlib is too slow."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr
from markupsafe import Markup
from matplotlib.colors import Colormap, Normalize
from matplotlib.ticker import MaxNLocator
from PIL import Image

from wavelocus.configs.setup import Setup
from wavelocus.findings import Finding, get_point_defects
from wavelocus.report.page import render_macro
from wavelocus.report.plot_style import BLUE_COLOURMAP, COLOUR_LEVELS, GREY_COLOURMAP
from wavelocus.schema import Array

TRACE_WIDTH, TRACE_HEIGHT = 1400, 200
"""The size of a trace's view box. Coordinates are rounded to integers."""

_render_svg_macro = partial(render_macro, template="svg.html")


@dataclass(frozen=True)
class PathPanel:
    """The evidence of one source-receiver path."""

    source: str
    receiver: str
    usable: bool
    metrics: Mapping[str, str]
    """Formatted values, by label."""
    relative_weight: float
    """The path's weight divided by the maximum weight."""
    plots: Sequence[Markup]
    """From :func:`render_traces` and :func:`render_time_axis`."""
    image: Markup
    """From :func:`render_map`."""


def render_path_panels(panels: Sequence[PathPanel]) -> Markup:
    return _render_svg_macro("path_panels", panels)


def get_extent(image: xr.DataArray) -> tuple[float, float, float, float]:
    """Return the outer edges of the image's pixels: left, right, bottom and top."""
    x, y = image["x"].values, image["y"].values
    half_x, half_y = (np.ptp(axis[:2]) / 2 or 0.5 for axis in (x, y))
    return x[0] - half_x, x[-1] + half_x, y[0] - half_y, y[-1] + half_y


def downsample_image(image: xr.DataArray, max_pixels: int) -> xr.DataArray:
    """Reduce the longer side to at most ``max_pixels`` by max pooling, which preserves the peaks and the extent."""
    values, (left, right, bottom, top) = image.values, get_extent(image)
    for axis, size in enumerate(image.shape):
        new_size = -(-size * min(max_pixels, max(image.shape)) // max(image.shape))
        values = np.fmax.reduceat(values, np.arange(new_size) * size // new_size, axis=axis)
    y, x = ((np.arange(size) + 0.5) / size for size in values.shape)
    coords = {"y": bottom + y * (top - bottom), "x": left + x * (right - left)}
    return xr.DataArray(values, coords, ("y", "x"), attrs=image.attrs)


def is_uniform(values: Array) -> bool:
    """Whether most pixels are at the maximum, so that the image has no peak. Others may lie outside the specimen."""
    return bool(np.mean(np.isclose(values, values.max(where=np.isfinite(values), initial=0), atol=0)) > 0.5)


def get_colour_scale(values: Array, *, has_defects: bool) -> tuple[Colormap, Normalize]:
    """Return a scale over zero and all finite ``values``. It is grey unless the image's peaks are defects."""
    finite = values[np.isfinite(values)]
    low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
    colourmap = BLUE_COLOURMAP if has_defects and not is_uniform(values) else GREY_COLOURMAP
    return colourmap, Normalize(low, high if high > low else low + 1)


def render_map(setup: Setup, image: xr.DataArray, finding: Finding, path: tuple[str, str] | None = None) -> Markup:
    """Render ``image`` with the finding's defects, and with all sensors or only those of ``path``."""
    colourmap, norm = get_colour_scale(image.values, has_defects=bool(finding.damage))
    levels = np.nan_to_num(np.ma.getdata(norm(image.values)), posinf=1, neginf=0) * (COLOUR_LEVELS - 1)
    pixels = Image.fromarray(np.rint(levels).astype(np.uint8))
    pixels.putpalette(colourmap(np.linspace(0, 1, COLOUR_LEVELS), bytes=True)[:, :3].tobytes())
    pixels.save(png := io.BytesIO(), "png")
    left, right, bottom, top = get_extent(image)
    sensors = np.array([setup.sensors_mm[name] for name in path or setup.sensors_mm])
    (x0, y0), (x1, y1) = np.min([(left, bottom), *sensors], axis=0), np.max([(right, top), *sensors], axis=0)
    min_radius = max(x1 - x0, y1 - y0) / 25
    return _render_svg_macro(
        "map",
        png=png.getvalue(),
        frame=(x0, y0, x1 - x0, y1 - y0),
        image_box=(left, bottom, right - left, top - bottom),
        is_y_depth=setup.specimen.is_y_depth,
        sensors=sensors,
        has_ray=path is not None,
        circles=[(d.x_mm, d.y_mm, max(d.radius95_mm or 0, min_radius)) for d in get_point_defects(finding)],
    )


def render_traces(time_us: Array, lines: Mapping[str, Array], title: str) -> Markup:
    """Render ``lines`` on one vertical scale. Their keys are classes in the style sheet."""
    peak = max(float(np.abs(values[np.isfinite(values)]).max(initial=0)) for values in lines.values())
    path_data = {name: _encode_path(values / (peak or 1)) for name, values in lines.items()}
    grid_x = [fraction * TRACE_WIDTH for fraction, _ in _compute_ticks(time_us)]
    return _render_svg_macro("traces", path_data, grid_x, title, peak, TRACE_WIDTH, TRACE_HEIGHT)


def render_time_axis(time_us: Array) -> Markup:
    return _render_svg_macro("time_axis", _compute_ticks(time_us))


def _compute_ticks(time_us: Array) -> list[tuple[float, float]]:
    """Return each tick's position, as a fraction of the axis, and its time."""
    first, last = time_us[0], time_us[-1]
    times = MaxNLocator(8, steps=[1, 2, 5, 10]).tick_values(first, last)
    return [((time - first) / (last - first), time) for time in times if first <= time <= last]


def _encode_path(values: Array) -> str:
    """Return SVG path data with gaps at non-finite samples. A long record is min-max decimated."""
    indices = np.arange(len(values))
    if (bin_size := -(-2 * len(values) // TRACE_WIDTH)) > 2:
        bins = np.nan_to_num(np.pad(values, (0, -len(values) % bin_size), mode="edge")).reshape(-1, bin_size)
        indices = np.unique(np.stack([bins.argmin(axis=1), bins.argmax(axis=1)]) + indices[::bin_size])
    x, y = indices / max(len(values) - 1, 1) * TRACE_WIDTH, (1 - 0.94 * values[indices]) * TRACE_HEIGHT / 2
    is_finite = np.isfinite(y)
    steps = np.diff(np.rint([x, y]).T[is_finite], axis=0, prepend=0).astype(int).tolist()
    commands = np.where(np.r_[False, is_finite[:-1]][is_finite], " ", "m").tolist()
    return "".join(f"{command}{dx} {dy}" for command, (dx, dy) in zip(commands, steps, strict=True))
