"""The network inputs and training examples of ``unet``."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import xarray as xr

from wavelocus.families.plate.calibration.plate_calibration import PlateCalibration
from wavelocus.families.plate.ellipses import EPSILON, Ellipses, fuse_images
from wavelocus.families.plate.likelihood import compute_scan_image
from wavelocus.families.plate.networks.refiner import RefinerArchitecture
from wavelocus.findings import Finding, get_point_defects
from wavelocus.learning.examples import Examples
from wavelocus.schema import Array
from wavelocus.signals.analytic import compute_moving_average

MAX_DEFECT_COUNT = 8
"""In a training example's target."""


@lru_cache(maxsize=2)
def regrid_calibration(calibration: PlateCalibration, step_mm: float) -> PlateCalibration:
    """A copy of ``calibration`` whose image grid has this step."""
    region = calibration.setup.region.model_copy(update={"step_mm": step_mm})
    return replace(calibration, setup=calibration.setup.model_copy(update={"region": region}))


def make_inputs(features: xr.Dataset, calibration: PlateCalibration, architecture: RefinerArchitecture) -> Examples:
    """``calibration`` must be on the network's grid."""
    cases = [features.isel(case=row) for row in range(features.sizes["case"])]
    inputs = {"images": np.array([_compute_images(case, calibration, architecture) for case in cases], np.float16)}
    if architecture.ellipses:
        stride = calibration.filter.stride // 2  # An envelope needs two samples for each independent one.
        inputs["views"] = _compute_envelope_views(features, calibration, stride).astype(np.float16)
        inputs["modes"] = np.tile(_encode_modes(calibration, stride), (len(cases), 1, 1, 1))
    return inputs


def make_examples(
    features: xr.Dataset, truth: Sequence[Finding], calibration: PlateCalibration, architecture: RefinerArchitecture
) -> Examples:
    """The inputs, and ``defects_mm[case, defect, (x, y)]``, padded with infinity."""
    defects_mm = np.full((len(truth), MAX_DEFECT_COUNT, 2), np.inf, np.float32)
    for positions_mm, finding in zip(defects_mm, truth, strict=True):
        for position_mm, defect in zip(positions_mm, get_point_defects(finding), strict=False):
            position_mm[:] = defect.x_mm, defect.y_mm
    coarse = regrid_calibration(calibration, architecture.resolve_step_mm(calibration.setup))
    return make_inputs(features, coarse, architecture) | {"defects_mm": defects_mm}


def _compute_images(case: xr.Dataset, calibration: PlateCalibration, architecture: RefinerArchitecture) -> list[Array]:
    """The channels of ``ImageChannel``: the weighted image (Eq. 17), the soft prior (Eq. 19) and the optional scan."""
    ellipses = Ellipses.from_features(case, calibration)
    weights = ellipses.weights if architecture.weighting else ellipses.equal_weights
    images = [fuse_images(ellipses.images, weights), fuse_images(ellipses.rings, weights)]
    return [*images, compute_scan_image(case, calibration)] if architecture.scan else images


def _compute_envelope_views(features: xr.Dataset, calibration: PlateCalibration, stride: int) -> Array:
    """``[case, path, view, time]``: normalisations of the envelope, which are zero for a path that is not usable.

    The envelope is divided by an undamaged plate's level, by its own peak, and by the mean peak of all paths. Running
    maxima show whether anything precedes a sample, which identifies a first arrival.
    """
    usable, baseline = features["usable"].values[..., None], calibration.baseline.reference.mean
    power = (features["envelope"].values.astype(float) ** 2 * calibration.echo_gate)[..., ::stride] * usable
    baseline_power = compute_moving_average(np.abs(baseline) ** 2, calibration.filter.stride)[:, ::stride]
    background = features["noise_power"].values[..., None] + calibration.baseline_leakage**2 * baseline_power + EPSILON
    excess, peak = np.log1p(power / background) / 4, power.max(axis=-1, keepdims=True) + EPSILON
    normalized, equalized = np.sqrt(power / peak), power / (calibration.propagation.path_gain[:, None] + EPSILON)
    path_count = usable.sum(axis=1, keepdims=True).clip(1)
    mean_peak = equalized.max(axis=-1, keepdims=True).sum(axis=1, keepdims=True) / path_count
    views = (
        excess,
        np.maximum.accumulate(excess, axis=-1),
        2 * normalized,
        2 * np.maximum.accumulate(normalized, axis=-1),
        np.log1p(1000 * equalized / (mean_peak + EPSILON)) / 4,
        np.sqrt(background / (peak + background)) * 4,
    )
    return np.stack(views, axis=2) * usable[..., None]


def _encode_modes(calibration: PlateCalibration, stride: int) -> Array:
    """``[path, (fastest, slowest), (origin, samples per mm, log energy)]``, as ``EllipseImager`` takes them."""
    model, step_us = calibration.propagation, stride * calibration.filter.step_us
    origin = (model.delay_us + model.pulse.duration_us / 2 - calibration.filter.time_us[0]) / step_us
    modes = [select(model.visible_modes, key=lambda mode: mode.speed_mm_us) for select in (max, min)]
    rows = [
        [(origin, slowness / mode.speed_mm_us / step_us, np.log10(mode.energy / model.max_energy)) for mode in modes]
        for slowness in model.path_slowness
    ]
    return np.array(rows, np.float32)
