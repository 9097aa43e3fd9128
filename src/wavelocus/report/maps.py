"""Two-dimensional images with the specimen's edges, the sensors, the paths and the defects."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.image import AxesImage
from matplotlib.patches import Circle, Polygon

from wavelocus.configs.setup import Setup
from wavelocus.configs.specimen import Plate
from wavelocus.findings import Finding, PointDefect, get_point_defects
from wavelocus.methods.result import Result
from wavelocus.physics.geometry import get_image_bounds, get_outline
from wavelocus.report.page import Plot, render_plot
from wavelocus.report.plot_style import GREY, RED, TEXT_COLOUR, WHITE_OUTLINE, create_figure, escape_label
from wavelocus.report.summary import VERDICTS
from wavelocus.report.svg import downsample_image, get_colour_scale, get_extent, is_uniform
from wavelocus.schema import Array

MAP_PIXELS = 600
"""Below the plot's resolution, so that nearest-neighbour resampling drops no peak."""
MAX_DRAWN_PATHS = 70
MAX_CLOSE_UPS = 2
PROFILE_RANGE_DB = 70


def is_position_resolved(defect: PointDefect, setup: Setup) -> bool:
    """Whether the diameter of the defect's 95 % region is below half the longer side of the imaged area."""
    return bool(4 * (defect.radius95_mm or 0) < np.ptp(get_image_bounds(setup), axis=1).max())


def plot_case_map(result: Result) -> Plot:
    """Plot the image of the result's only case, with close-ups of its strongest resolved defects."""
    setup, finding, image = result.setup, result.cases[0], result.images[0]
    defects = get_point_defects(finding)
    close_ups = [(n, defect) for n, defect in enumerate(defects, 1) if is_position_resolved(defect, setup)]
    close_ups = close_ups[:MAX_CLOSE_UPS]
    with create_figure(_get_height_in(setup)) as figure:
        width_ratios = [3, 2] if close_ups else [1]
        grid = figure.add_gridspec(len(close_ups) or 1, len(width_ratios), width_ratios=width_ratios)
        axes = figure.add_subplot(grid[:, 0])
        artist = draw_map(axes, setup, image, defects)
        axes.set_title(f"{escape_label(finding.id)}: {VERDICTS[finding.damage]}")
        colourbar = figure.colorbar(artist, cax=axes.inset_axes((1.03, 0, 0.03, 1)))
        colourbar.set_label(image.attrs.get("long_name", "Image value"))
        colourbar.outline.set_visible(False)
        for row, (number, defect) in enumerate(close_ups):
            axes = figure.add_subplot(grid[row, 1])
            _draw_close_up(axes, setup, image, defect, artist)
            axes.set_title(f"Defect {number} at ({defect.x_mm:.1f}, {defect.y_mm:.1f}) mm")
    caption = f"The image of the {result.method} method, with the sensors as dots. {_format_legend(finding, image)}"
    return render_plot(figure, caption)


def plot_overview_map(setup: Setup, findings: Sequence[Finding]) -> Plot:
    """Plot the defects of all cases on one drawing of the specimen."""
    x, y = np.transpose([(defect.x_mm, defect.y_mm) for case in findings for defect in get_point_defects(case)])
    with create_figure(_get_height_in(setup)) as figure:
        axes = figure.subplots()
        _draw_layout(axes, setup, _get_plot_bounds(setup))
        axes.scatter(x, y, 36, color=RED, alpha=0.55 if len(x) < 500 else 0.2, linewidths=0, zorder=3)
        axes.set_title("Defects of all cases")
    return render_plot(figure, "Each red dot is a defect of one case; dark dots are sensors.")


def plot_numbered_defects(setup: Setup, defects: Mapping[int, PointDefect]) -> Plot:
    """Plot the specimen without an image."""
    with create_figure(_get_height_in(setup)) as figure:
        axes = figure.subplots()
        _draw_layout(axes, setup, _get_plot_bounds(setup))
        _draw_defects(axes, list(defects.values()), list(defects))
    return render_plot(figure, "Dark dots are sensors." + " A red cross marks each tracked defect." * bool(defects))


def draw_map(axes: Axes, setup: Setup, image: xr.DataArray, defects: Sequence[PointDefect]) -> AxesImage:
    """Draw the whole specimen with ``image`` and ``defects``, and return the image's artist."""
    artist = _draw_image(axes, image, *get_colour_scale(image.values, has_defects=bool(defects)))
    _draw_layout(axes, setup, _get_plot_bounds(setup))
    _draw_defects(axes, defects)
    return artist


def draw_profiles(panels: Sequence[Axes], image: xr.DataArray, x_mm: float, y_mm: float, name: str = "") -> None:
    """Draw the image along x and along y through ``(x_mm, y_mm)``, in decibels relative to its peak."""
    for axes, dimension, selection in zip(panels, "xy", ({"y": y_mm}, {"x": x_mm}), strict=True):
        values = image.sel(selection, method="nearest").values / (image.values.max() or 1)
        axes.plot(image[dimension], 20 * np.log10(np.maximum(values, 1e-9)), label=name)
        axes.set(xlabel=f"{dimension} (mm)", ylim=(-PROFILE_RANGE_DB, 3))
        axes.grid(visible=True)
    panels[0].set_ylabel("Level (dB)")


def _draw_image(axes: Axes, image: xr.DataArray, colourmap: Any, norm: Any) -> AxesImage:
    values = downsample_image(image, MAP_PIXELS).values
    return axes.imshow(values, colourmap, norm, origin="lower", extent=get_extent(image))


def _draw_layout(axes: Axes, setup: Setup, bounds: Array) -> None:
    """Draw the edges, features, paths and sensors, and set the axis limits to ``bounds[axis, (low, high)]``."""
    sensors = setup.positions_mm
    if (corners := get_outline(setup.specimen)) is not None:
        axes.add_patch(Polygon(corners, fill=False, edgecolor=TEXT_COLOUR, linewidth=1))
    else:
        for key, draw_line in (("x_mm", axes.axvline), ("y_mm", axes.axhline)):
            for edge in getattr(setup.specimen, key, None) or ():
                draw_line(edge, color=TEXT_COLOUR, linewidth=1)
    for feature in setup.specimen.features if isinstance(setup.specimen, Plate) else ():
        style: dict[str, Any] = {"edgecolor": TEXT_COLOUR, "facecolor": "white", "linewidth": 0.7, "in_layout": False}
        if feature.kind == "hole":
            axes.add_patch(Circle(feature.at_mm, feature.diameter_mm / 2, **style))
        else:
            is_cutout = feature.kind == "cutout"
            axes.add_patch(Polygon(feature.outline_mm, fill=is_cutout, linestyle="-" if is_cutout else "--", **style))
    if len(setup.paths) <= MAX_DRAWN_PATHS:
        width = 0.7 if len(setup.paths) <= 15 else 0.35
        axes.add_collection(LineCollection(list(sensors[setup.pairs]), colors=GREY, linewidths=width, alpha=0.8))
    distances = np.linalg.norm(sensors[:, None] - sensors, axis=-1)
    is_sparse = distances[distances > 0].min(initial=np.inf) > np.ptp(bounds, axis=1).max() / 25
    size, edge_width = (42, 0.9) if is_sparse else (10, 0)
    axes.scatter(sensors[:, 0], sensors[:, 1], size, TEXT_COLOUR, edgecolors="white", linewidths=edge_width, zorder=4)
    for name, position in zip(setup.sensors_mm if is_sparse else (), sensors, strict=False):
        text = axes.annotate(escape_label(name, 14), position, (5, 5), textcoords="offset points")
        text.set(path_effects=WHITE_OUTLINE, in_layout=False)
    axes.set(xlim=bounds[0], ylim=bounds[1], aspect="equal", xlabel="x (mm)", ylabel="y (mm)")
    if setup.specimen.is_y_depth:
        axes.set(ylim=bounds[1, ::-1], ylabel="Depth, y (mm)")


def _draw_defects(axes: Axes, defects: Sequence[PointDefect], numbers: Sequence[int] = ()) -> None:
    """Draw a cross at each defect, and a circle around its 95 % region."""
    style: dict[str, Any] = {"color": RED, "path_effects": WHITE_OUTLINE, "zorder": 5}
    for number, defect in zip(numbers or range(1, len(defects) + 1), defects, strict=True):
        position = defect.x_mm, defect.y_mm
        axes.plot(*position, "+", markersize=8, markeredgewidth=1.3, **style)
        if defect.radius95_mm is not None:
            axes.add_patch(Circle(position, defect.radius95_mm, fill=False, linewidth=1.3, in_layout=False, **style))
        if numbers or len(defects) > 1:
            axes.annotate(f"#{number}", position, (8, -13), textcoords="offset points", weight="bold", **style)


def _draw_close_up(axes: Axes, setup: Setup, image: xr.DataArray, defect: PointDefect, artist: AxesImage) -> None:
    """Draw the surroundings of ``defect`` with the colour scale of ``artist``."""
    span_mm = np.ptp(_get_plot_bounds(setup), axis=1).max()
    offsets = np.array([-1, 1]) * np.clip(2.5 * (defect.radius95_mm or 0), span_mm / 20, span_mm / 2)
    bounds = np.array([[defect.x_mm], [defect.y_mm]]) + offsets
    (left, right), (bottom, top) = bounds + offsets
    if (cropped := image.sel(x=slice(left, right), y=slice(bottom, top))).size:
        _draw_image(axes, cropped, artist.cmap, artist.norm)
    _draw_layout(axes, setup, bounds)
    _draw_defects(axes, [defect])


def _get_plot_bounds(setup: Setup) -> Array:
    """Return ``[axis, (low, high)]`` of the imaged area, the sensors and the outline, with a margin."""
    corners = get_outline(setup.specimen)
    points = np.concatenate([get_image_bounds(setup).T, setup.positions_mm, *([] if corners is None else [corners])])
    margin = np.ptp(points, axis=0).max() / 50
    return np.stack([points.min(axis=0) - margin, points.max(axis=0) + margin], axis=1)


def _get_height_in(setup: Setup) -> float:
    width, height = np.ptp(_get_plot_bounds(setup), axis=1)
    return float(np.clip(5 * height / width + 0.8, 3.6, 5.6))


def _format_legend(finding: Finding, image: xr.DataArray) -> str:
    if not finding.judged:
        return "This case was not judged, so the image shows no finding."
    if not finding.defects:
        return "The colour scale spans this image's own range: its peaks are not findings."
    if is_uniform(image.values):
        return "The image is uniform: the data favour no position. The red cross is only the centre of the region."
    if all(defect.radius95_mm is None for defect in get_point_defects(finding)):
        return "A red cross marks each defect. This method gives no uncertainty region."
    return "A red cross marks each estimated position. The defect lies within the red circle with 95 % probability."
