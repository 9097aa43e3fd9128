"""``likelihood``, the default method for plates: the defects under which the residuals are most probable."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from wavelocus.families.plate.calibration.plate_calibration import PlateCalibration, calibrate
from wavelocus.families.plate.credible_regions import estimate_regions
from wavelocus.families.plate.detection import detect
from wavelocus.families.plate.localization import (
    find_damaged_rows,
    localize_at_maximum,
    make_finding,
    make_image_dataset,
)
from wavelocus.families.plate.options import PlateOptions
from wavelocus.families.plate.posterior import DefectPosterior
from wavelocus.families.plate.residuals import preprocess
from wavelocus.families.plate.search import infer_defects
from wavelocus.families.plate.transmission import locate_by_transmission
from wavelocus.findings import Detection, Finding, PointDefect, decode_defects, encode_defects
from wavelocus.methods.protocols import Method
from wavelocus.schema import Array

HALF_INTENSITY_MARGIN = 20
"""The log-likelihood below the maximum at which a scan's image has half its peak value."""
MAX_DIRECT_WAVE_CHANGE = 0.25
"""The median change of the direct waves above which single scattering does not describe the residuals."""
MIN_COHERENT_EVIDENCE = 4
"""With less, the phases do not locate a defect better than the envelopes."""
DEFECT_PREFIX = "defect_"


def form_image(
    features: xr.Dataset, detections: Sequence[Detection], calibration: PlateCalibration, _model: Any
) -> xr.Dataset:
    """``image``, which is zero without damage, and the fitted defects as ``defect_x_mm(case, defect)`` and so on."""
    images, defects = (
        np.zeros((len(detections), *calibration.grid.shape), np.float32),
        [list[PointDefect]() for _ in detections],
    )
    for row in find_damaged_rows(detections):
        defects[row], images[row] = _locate_defects(features.isel(case=row), calibration)
    variables = encode_defects(defects, PointDefect, calibration.options.max_defects)
    dataset = make_image_dataset(images, features, calibration, "Likelihood")
    return dataset.assign({DEFECT_PREFIX + name: variable for name, variable in variables.items()})


def localize(images: xr.Dataset, detections: Sequence[Detection], calibration: PlateCalibration) -> list[Finding]:
    """List the defects that :func:`form_image` fitted. For another stage's images, list the maximum."""
    if DEFECT_PREFIX + "x_mm" not in images:
        return localize_at_maximum(images, detections, calibration)
    columns = {
        str(name).removeprefix(DEFECT_PREFIX): values.round(1) if values.dtype.kind == "f" else values
        for name, values in ((name, variable.values) for name, variable in images.items())
        if str(name).startswith(DEFECT_PREFIX)
    }
    cases = decode_defects(columns, PointDefect, np.isfinite(columns["x_mm"]).sum(axis=1))
    return [make_finding(detection, defects, calibration) for detection, defects in zip(detections, cases, strict=True)]


def _locate_defects(case: xr.Dataset, calibration: PlateCalibration) -> tuple[list[PointDefect], Array]:
    """The defects and the image, from the most detailed model that explains the case: phases, envelopes or shadows."""
    changes, usable, max_count = (
        case["direct_wave_change"].values,
        case["usable"].values,
        calibration.options.max_defects,
    )
    is_scattering = usable.any() and np.median(changes[usable]) < MAX_DIRECT_WAVE_CHANGE
    if is_scattering and (network := calibration.coherent):
        estimates = network.locate_defects(case, max_count)
        if estimates[0].evidence > MIN_COHERENT_EVIDENCE or not calibration.is_reliable:
            defects, grid = [each.defect for each in estimates], network.localizer.scan.grid
            intensity = np.max([_convert_to_intensity(each.scores) for each in estimates], axis=0)
            return defects, _render_defects(defects, grid.interpolate(intensity, calibration.grid), calibration)
    if is_scattering and calibration.is_reliable:
        posterior = DefectPosterior.from_features(case, calibration)
        regions = estimate_regions(posterior, infer_defects(posterior, max_count))
        defects = [PointDefect(each.centre_mm[0], each.centre_mm[1], each.radius95_mm) for each in regions]
        intensity = np.max([_convert_to_intensity(region.scan_scores) for region in regions], axis=0)
        return defects, _render_defects(
            defects, calibration.scan.interpolate_image(intensity, calibration.grid), calibration
        )
    defect, image = locate_by_transmission(changes, usable, calibration)
    return [defect], image


def compute_scan_image(case: xr.Dataset, calibration: PlateCalibration) -> Array:
    """``[y, x]`` from 0 to 1: how well a single defect at each pixel explains the features of one case."""
    if not case["usable"].values.any():
        return np.zeros(calibration.grid.shape, np.float32)
    scores = DefectPosterior.from_features(case, calibration).scan_plate()
    return calibration.scan.interpolate_image(_convert_to_intensity(scores), calibration.grid)


def _render_defects(defects: Sequence[PointDefect], intensity: Array, calibration: PlateCalibration) -> Array:
    """A Gaussian peak at each defect, over half of ``intensity[y, x]``."""
    grid, image = calibration.grid, intensity / 2
    for defect in defects:
        sigma_mm = (
            min(max(defect.radius95_mm or 0, 2 * calibration.setup.region.step_mm), calibration.propagation.cell_mm) / 2
        )
        x_profile, y_profile = (
            np.exp(-0.5 * ((axis - centre) / sigma_mm) ** 2, dtype=np.float32)
            for axis, centre in ((grid.x_mm, defect.x_mm), (grid.y_mm, defect.y_mm))
        )
        image += np.outer(y_profile, x_profile) * (1 - image)
    return image


def _convert_to_intensity(scores: Array) -> Array:
    return 1 / (1 + (scores.max() - scores) / HALF_INTENSITY_MARGIN)


LIKELIHOOD = Method(
    name="likelihood",
    family="plate",
    options=PlateOptions,
    calibrate=calibrate,
    preprocess=preprocess,
    detect=detect,
    form_image=form_image,
    localize=localize,
)
