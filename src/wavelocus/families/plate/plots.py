"""The plate-specific part of the report: a panel for each path."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from wavelocus.families.plate.ellipses import Ellipses
from wavelocus.methods.result import Result
from wavelocus.physics.geometry import compute_path_vectors
from wavelocus.report import svg
from wavelocus.report.maps import plot_case_map, plot_overview_map
from wavelocus.report.page import Fragment
from wavelocus.report.summary import format_number
from wavelocus.report.views import View

MAX_PANEL_COUNT = 28
ELLIPSE_PIXELS = 200


def render_path_details(result: Result) -> Iterator[Fragment]:
    """Each path's traces, residual, ellipse image and weight."""
    yield (
        "The residual is the recording minus the fitted baseline. Beside it is that path's own image: "
        "an echo at one time may have come from anywhere on an ellipse, and a defect lies where the ellipses intersect."
    )
    features = result.features.isel(case=0)
    path_count = features.sizes["path"]
    # Excluded paths have priority, so that the report shows why they were excluded.
    paths = np.sort(np.lexsort((-features["damage_index"].values, features["usable"].values))[:MAX_PANEL_COUNT])
    if path_count > MAX_PANEL_COUNT:
        yield f"Of the {path_count} paths, these {MAX_PANEL_COUNT} were left out or have the highest damage indices."
    ellipses = Ellipses.from_features(features, result.calibration)
    if "path_weight" not in result.imaging:
        yield "The weights say how reliable each path's ellipse is. This method does not use them."
    yield svg.render_path_panels([_make_panel(result, ellipses, path) for path in paths])


def _make_panel(result: Result, ellipses: Ellipses, path: int) -> svg.PathPanel:
    setup, features = result.setup, ellipses.features.isel(path=path)
    weights = np.nan_to_num(result.imaging["path_weight"][0] if "path_weight" in result.imaging else ellipses.weights)
    metrics = {
        "Length": f"{np.linalg.norm(compute_path_vectors(setup)[path]):.0f} mm",
        "Damage index": format_number(features["damage_index"].item()),
        "Weight": f"{weights[path]:.2f}",
    }
    relative_weight, time_us = float(weights[path] / (weights.max() or 1)), features["time"].values * 1e6
    plots = [
        svg.render_traces(time_us, {name: features[name].values for name in ("reference", "signal")}, "Traces"),
        svg.render_traces(time_us, {name: features[name].values for name in ("residual", "envelope")}, "Residual"),
        svg.render_time_axis(time_us),
    ]
    # A user's form_image stage may use another grid, so the coordinates are the calibration's.
    image = xr.DataArray(ellipses.images[path], result.calibration.grid.coords, ("y", "x"))
    thumbnail = svg.render_map(setup, svg.downsample_image(image, ELLIPSE_PIXELS), result.cases[0], setup.paths[path])
    return svg.PathPanel(*setup.paths[path], bool(features["usable"]), metrics, relative_weight, plots, thumbnail)


VIEW = View(plot_case_map, render_path_details, plot_overview_map)
