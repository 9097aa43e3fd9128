"""The physical methods of Li and You, and the three reference methods that they compare with."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from wavelocus.families.plate.calibration.plate_calibration import PlateCalibration, calibrate
from wavelocus.families.plate.detection import detect
from wavelocus.families.plate.ellipses import EPSILON, Ellipses, fuse_images
from wavelocus.families.plate.localization import localize_at_maximum, make_image_dataset, scan_outside_region
from wavelocus.families.plate.options import PlateOptions
from wavelocus.families.plate.residuals import preprocess
from wavelocus.findings import Detection
from wavelocus.methods.protocols import Method
from wavelocus.schema import Array

FusionRule = Callable[[Ellipses], tuple[Array, Array]]
"""Returns one case's images ``[path, y, x]`` and their weights."""

RAPID_BETA = 1.05
"""The usual β of RAPID: the maximum length of a scattered route, relative to the direct path."""


def _select_single_path(ellipses: Ellipses) -> tuple[Array, Array]:
    paths, path = ellipses.calibration.setup.paths, ellipses.calibration.options.path
    return ellipses.images, np.arange(len(paths)) == (paths.index(path) if path else ellipses.weights.argmax())


def _weight_uniformly(ellipses: Ellipses) -> tuple[Array, Array]:
    return ellipses.images, ellipses.equal_weights


def _weight_by_reliability(ellipses: Ellipses) -> tuple[Array, Array]:
    return ellipses.images, ellipses.weights


def _project_arrival_times(ellipses: Ellipses) -> tuple[Array, Array]:
    return ellipses.rings, ellipses.equal_weights


def _project_envelopes(ellipses: Ellipses) -> tuple[Array, Array]:
    return ellipses.project_profiles(ellipses.envelopes), ellipses.equal_weights


def _project_decorrelation(ellipses: Ellipses) -> tuple[Array, Array]:
    """RAPID: each direct wave's loss of correlation, spread over a narrow ellipse around its path."""
    calibration = ellipses.calibration
    direct_us = calibration.compute_direct_arrivals_us(calibration.mode) - calibration.propagation.delay_us
    direct_us = np.maximum(direct_us, calibration.filter.step_us)[:, None]
    gate = np.abs(ellipses.travel_us - direct_us) < calibration.setup.excitation.duration_us
    signal, reference = (ellipses.features[name].values * gate for name in ("signal", "reference"))
    norms = np.linalg.norm(signal, axis=1) * np.linalg.norm(reference, axis=1)
    decorrelation = ellipses.usable * (1 - (signal * reference).sum(axis=1) / (norms + EPSILON))
    proximity = np.clip((RAPID_BETA - ellipses.travel_us / direct_us) / (RAPID_BETA - 1), 0, 1)
    return ellipses.project_profiles(proximity), decorrelation / (decorrelation.sum() + EPSILON)


def form_image(
    rule: FusionRule, features: xr.Dataset, detections: Sequence[Detection], calibration: PlateCalibration, _model: Any
) -> xr.Dataset:
    """The fused ``image`` of every case, damaged or not, and ``path_weight(case, path)``."""
    images = np.empty((len(detections), *calibration.grid.shape), np.float32)
    weights = np.empty(features["usable"].shape)
    for row in range(len(images)):
        path_images, weights[row] = rule(Ellipses.from_features(features.isel(case=row), calibration))
        images[row] = fuse_images(path_images, weights[row])
    variables = {"path_weight": (("case", "path"), weights), **scan_outside_region(features, detections, calibration)}
    return make_image_dataset(images, features, calibration, "Fused ellipses").assign(variables)


WEIGHTED = Method(
    name="weighted",
    family="plate",
    options=PlateOptions,
    calibrate=calibrate,
    preprocess=preprocess,
    detect=detect,
    form_image=partial(form_image, _weight_by_reliability),
    localize=localize_at_maximum,
)
UNIFORM = replace(WEIGHTED, name="uniform", form_image=partial(form_image, _weight_uniformly))
SINGLE_PATH = replace(WEIGHTED, name="single-path", form_image=partial(form_image, _select_single_path))
RAPID = replace(WEIGHTED, name="rapid", form_image=partial(form_image, _project_decorrelation))
TOF_DAS = replace(WEIGHTED, name="tof-das", form_image=partial(form_image, _project_arrival_times))
E_DAS = replace(WEIGHTED, name="e-das", form_image=partial(form_image, _project_envelopes))
