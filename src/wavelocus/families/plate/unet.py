"""``unet``: the physical images of a case, refined by a network that is trained on simulations."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
import xarray as xr
from scipy import ndimage
from scipy.interpolate import make_interp_spline

from wavelocus.configs.setup import Setup
from wavelocus.families.plate.calibration.plate_calibration import PlateCalibration, calibrate
from wavelocus.families.plate.detection import detect
from wavelocus.families.plate.localization import (
    find_damaged_rows,
    localize_peaks,
    make_image_dataset,
    scan_outside_region,
)
from wavelocus.families.plate.networks.refiner import Refiner, RefinerArchitecture, add_crop_draws, compute_loss
from wavelocus.families.plate.options import PlateOptions
from wavelocus.families.plate.residuals import preprocess
from wavelocus.families.plate.unet_inputs import make_examples, make_inputs, regrid_calibration
from wavelocus.findings import Detection, PointDefect
from wavelocus.learning.settings import TrainingSettings
from wavelocus.methods.learner import DatasetSpec, NetworkLearner, Recipe
from wavelocus.methods.protocols import Method
from wavelocus.physics.geometry import Grid
from wavelocus.schema import Array

CENTROID_LEVEL = 0.7
"""A peak's position is the centroid of its part above this fraction of its height."""
MIN_SECONDARY_HEIGHT = 0.4
"""The height that any peak but the highest needs to be listed."""
DAMAGED_ONLY = {"defects": (0, 0.9, 0.1)}
"""Simulator settings. The network is not run on undamaged cases, so it is not trained on them."""


def form_image(
    features: xr.Dataset, detections: Sequence[Detection], calibration: PlateCalibration, network: Refiner
) -> xr.Dataset:
    """The refined image of each damaged case (Eq. 18). The other images are zero."""
    coarse, grid = regrid_calibration(calibration, network.step_mm), calibration.grid
    # Effective lengths at the mean speed, so that the ellipses follow a laminate's anisotropy.
    travel_us = coarse.pixel_travel_us[coarse.setup.pairs].sum(axis=1)
    lengths_mm = torch.tensor(travel_us * np.float32(coarse.mode.speed_mm_us))
    y_weights = _compute_spline_weights(coarse.grid.y_mm, grid.y_mm)
    x_weights = _compute_spline_weights(coarse.grid.x_mm, grid.x_mm)
    images = np.zeros((len(detections), *grid.shape), np.float32)
    for row in find_damaged_rows(detections):
        batch = make_inputs(features.isel(case=[row]), coarse, network.architecture)
        with torch.inference_mode():
            logits = network({name: torch.tensor(values) for name, values in batch.items()}, lengths_mm)
        images[row] = np.clip(y_weights @ logits[0].sigmoid().numpy() @ x_weights.T, 0, 1)
    dataset = make_image_dataset(images, features, calibration, "Refined image")
    return dataset.assign(scan_outside_region(features, detections, calibration))


def find_peaks(image: Array, grid: Grid) -> list[PointDefect]:
    """The maximum (Eq. 3) with sub-pixel precision, followed by the other peaks above ``MIN_SECONDARY_HEIGHT``."""
    labels, _ = ndimage.label(image >= CENTROID_LEVEL * min(image.max(), MIN_SECONDARY_HEIGHT))
    peaks = []
    for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        patch = image[rows, columns] * (labels[rows, columns] == label)
        weights = np.maximum(patch - CENTROID_LEVEL * patch.max(), 1e-30)
        x_mm = np.average(grid.x_mm[columns], weights=weights.sum(axis=0))
        y_mm = np.average(grid.y_mm[rows], weights=weights.sum(axis=1))
        peaks.append((patch.max(), PointDefect(*np.round((x_mm, y_mm), 1).tolist())))
    peaks.sort(key=lambda peak: -peak[0])
    return [defect for rank, (height, defect) in enumerate(peaks) if rank == 0 or height >= MIN_SECONDARY_HEIGHT]


def _compute_spline_weights(source: Array, target: Array) -> Array:
    """``[target, source]``: the matrix of cubic spline interpolation, with constant extrapolation."""
    spline = make_interp_spline(source, np.eye(len(source)), k=min(3, len(source) - 1))
    return spline(np.clip(target, source[0], source[-1])).astype(np.float32)


def _make_quick_recipe(setup: Setup) -> Recipe:
    """The ellipse network learns from traces, so a setup with many or long traces needs fewer cases."""
    burst_count = setup.sampling.samples * setup.sampling.step_us / setup.excitation.duration_us
    scale = min(1, 12 / len(setup.paths), 600 / (len(setup.paths) * burst_count))
    return Recipe(
        data=(DatasetSpec(kind="sem", cases=max(round(2000 * scale), 50), settings=DAMAGED_ONLY),),
        specimens=max(round(20 * scale), 5),
        training=TrainingSettings(
            epochs=12, batch_size=max(round(16 * scale), 2), learning_rate=6e-3, gradient_limit=5
        ),
    )


PAPER_RECIPE = Recipe(
    data=(DatasetSpec(kind="sem", cases=500, settings=DAMAGED_ONLY),),
    specimens=5,
    architecture={"ellipses": False, "scan": False, "step_mm": 1, "sigma_pixels": 10},
    training=TrainingSettings(epochs=50, batch_size=8, schedule="constant", validation_share=0.2),
)

UNET = Method(
    name="unet",
    family="plate",
    options=PlateOptions,
    calibrate=calibrate,
    preprocess=preprocess,
    detect=detect,
    form_image=form_image,
    localize=partial(localize_peaks, find_peaks),
    learner=NetworkLearner(
        architecture=RefinerArchitecture,
        examples=make_examples,
        profiles={"quick": _make_quick_recipe, "paper": PAPER_RECIPE},
        network=Refiner,
        loss=compute_loss,
        augment=add_crop_draws,
    ),
)
