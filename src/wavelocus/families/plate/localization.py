"""The image dataset of the plate methods, and the conversion of its positions to findings."""

from collections.abc import Callable, Sequence

import numpy as np
import xarray as xr

from wavelocus.families.plate.calibration.plate_calibration import PlateCalibration
from wavelocus.families.plate.posterior import DefectPosterior
from wavelocus.findings import Detection, Finding, PointDefect
from wavelocus.physics.geometry import Grid, get_image_bounds
from wavelocus.schema import Array


def find_damaged_rows(detections: Sequence[Detection]) -> list[int]:
    return [row for row, detection in enumerate(detections) if detection.damage]


def make_image_dataset(
    images: Array, features: xr.Dataset, calibration: PlateCalibration, long_name: str
) -> xr.Dataset:
    """Wrap ``images[case, y, x]``, which are on ``calibration.grid``. Pixels outside the plate become zero."""
    image = ("case", "y", "x"), np.asarray(images, np.float32) * calibration.is_on_plate, {"long_name": long_name}
    coords = {name: features.variables[name] for name in ("case", "source", "receiver")}
    return xr.Dataset({"image": image}, coords | calibration.grid.coords)


def scan_outside_region(
    features: xr.Dataset, detections: Sequence[Detection], calibration: PlateCalibration
) -> dict[str, tuple[str, Array]]:
    """The variables ``outside_x_mm`` and ``outside_y_mm``, for a study whose region is smaller than the plate.

    They hold the most likely position on the whole plate if the image does not include it, and otherwise NaN.
    """
    if not (calibration.is_reliable and calibration.is_region_restricted):
        return {}
    points_mm = np.full((len(detections), 2), np.nan)
    for row in find_damaged_rows(detections):
        scores = DefectPosterior.from_features(features.isel(case=row), calibration).scan_plate()
        best_mm = calibration.scan.points_mm[scores.argmax()]
        if _is_outside_region(best_mm, calibration, margin_mm=calibration.propagation.cell_mm):
            points_mm[row] = best_mm.round(1)
    return {"outside_x_mm": ("case", points_mm[:, 0]), "outside_y_mm": ("case", points_mm[:, 1])}


def make_finding(detection: Detection, defects: Sequence[PointDefect], calibration: PlateCalibration) -> Finding:
    """The finding with these ``defects``, and a warning for each that is outside the study's region."""
    warnings = [
        f"The defect near ({defect.x_mm:.0f}, {defect.y_mm:.0f}) mm lies outside the region."
        for defect in defects
        if calibration.is_region_restricted and _is_outside_region(np.array([defect.x_mm, defect.y_mm]), calibration)
    ]
    return detection.to_finding(defects, warnings)


def localize_peaks(
    find_peaks: Callable[[Array, Grid], list[PointDefect]],
    images: xr.Dataset,
    detections: Sequence[Detection],
    calibration: PlateCalibration,
) -> list[Finding]:
    """Apply ``find_peaks`` to the image of each damaged case, unless :func:`scan_outside_region` gave its position.

    Only ``image(case, y, x)`` is required. Without coordinates, it must be on ``calibration.grid``.
    """
    grid = Grid(images["x"].values, images["y"].values) if "x" in images.coords else calibration.grid
    values, findings = images["image"].transpose("case", "y", "x").values, []
    if values.shape[1:] != grid.shape:
        raise ValueError(f"image has shape {values.shape[1:]}, not {grid.shape}, so it needs x and y coordinates in mm")
    for row, detection in enumerate(detections):
        outside_mm = [float(images[name].values[row]) for name in ("outside_x_mm", "outside_y_mm") if name in images]
        if outside_mm and np.isfinite(outside_mm).all():
            defects = [PointDefect(outside_mm[0], outside_mm[1])]
        else:
            defects = find_peaks(values[row], grid)[: calibration.options.max_defects] if detection.damage else []
        findings.append(make_finding(detection, defects, calibration))
    return findings


def localize_at_maximum(
    images: xr.Dataset, detections: Sequence[Detection], calibration: PlateCalibration
) -> list[Finding]:
    """The ``localize`` stage that lists one defect, at the maximum of ``image`` (Eq. 3). NaN pixels are ignored."""
    return localize_peaks(_find_maximum, images, detections, calibration)


def _find_maximum(image: Array, grid: Grid) -> list[PointDefect]:
    row, column = np.unravel_index(np.where(np.isnan(image), -np.inf, image).argmax(), grid.shape)
    return [PointDefect(float(grid.x_mm[column]), float(grid.y_mm[row]))]


def _is_outside_region(point_mm: Array, calibration: PlateCalibration, margin_mm: float = 0) -> bool:
    low_mm, high_mm = get_image_bounds(calibration.setup).T
    return bool(np.any((point_mm < low_mm - margin_mm) | (point_mm > high_mm + margin_mm)))
