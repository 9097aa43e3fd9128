"""``cnn`` and ``fcnn``: beamformers whose weights come from a network that is trained on MVDR images."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any
from zlib import crc32

import numpy as np
import torch
import xarray as xr

from wavelocus.configs.setup import Setup
from wavelocus.families.array.beamformers import MVDR, compute_mvdr_pixels, impute_missing_channels, make_image_dataset
from wavelocus.families.array.calibration import Calibration
from wavelocus.families.array.kernels.focusing import DelayTable, focus_all_tiles
from wavelocus.families.array.layout import Layout
from wavelocus.families.array.network import Beamformer, BeamformerArchitecture, compute_loss
from wavelocus.families.array.preprocess import get_complex_feature, split_complex
from wavelocus.findings import Detection, Finding, PointDefect
from wavelocus.learning.examples import Examples
from wavelocus.learning.settings import TrainingSettings
from wavelocus.methods.learner import DatasetSpec, NetworkLearner, Recipe
from wavelocus.physics.geometry import Grid
from wavelocus.schema import Array

TILE_SIZE = 256
"""The width and height, in pixels, of the part of an image that the network evaluates at once."""


def focus_block(profiles: Array, calibration: Calibration, rows: slice, columns: slice) -> Array:
    """A case's time-of-flight-corrected block, ``[channel, y, x]``, over part of the image."""
    grid = Grid(calibration.grid.x_mm[columns], calibration.grid.y_mm[rows])
    delays = DelayTable(calibration.setup.positions_mm, grid.points_mm.reshape(-1, 2), calibration.step_mm)
    channels = focus_all_tiles(profiles[None], delays, calibration.channel_aperture)[0]
    return impute_missing_channels(channels).reshape(-1, *grid.shape)


def _to_network_input(block: Array) -> Array:
    return split_complex(block.transpose(1, 2, 0))


def form_network_image(
    features: xr.Dataset, detections: Sequence[Detection], calibration: Calibration, network: Beamformer
) -> xr.Dataset:
    """Evaluate ``network`` on tiles that overlap by its receptive radius, so that tiling changes no pixel."""
    profiles, (height, width) = get_complex_feature(features, "profile"), calibration.grid.shape
    overlap = network.receptive_radius
    pixels = np.empty((len(profiles), height, width), np.float32)
    for case, top, left in product(range(len(profiles)), range(0, height, TILE_SIZE), range(0, width, TILE_SIZE)):
        rows, columns = (slice(max(start - overlap, 0), start + TILE_SIZE + overlap) for start in (top, left))
        block = _to_network_input(focus_block(profiles[case], calibration, rows, columns))
        with torch.inference_mode():
            tile = network(torch.from_numpy(block)[None])[0, top - rows.start :, left - columns.start :]
        pixels[case, top : top + TILE_SIZE, left : left + TILE_SIZE] = tile[:TILE_SIZE, :TILE_SIZE].numpy()
    return make_image_dataset(pixels, features, calibration)


def make_examples(
    features: xr.Dataset, truth: Sequence[Finding], calibration: Calibration, architecture: BeamformerArchitecture
) -> Examples:
    """``block[case, crop, y, x, channel, part]`` and its MVDR ``target``, relative to the case's strongest echo."""
    blocks, targets = [], []
    for profiles, case_truth in zip(get_complex_feature(features, "profile"), truth, strict=True):
        regions = _sample_crops(case_truth, calibration.grid, architecture)
        crops = [focus_block(profiles, calibration, *region) for region in regions]
        crops = list(np.stack(crops) / (np.abs(crops).max() or 1))
        blocks.append([_to_network_input(crop) for crop in crops])
        pixels = [compute_mvdr_pixels(crop.reshape(len(crop), -1), calibration.options) for crop in crops]
        targets.append(np.reshape(pixels, (len(crops), *crops[0].shape[1:])))
    return {"block": np.array(blocks), "target": np.array(targets)}


def _sample_crops(case_truth: Finding, grid: Grid, architecture: BeamformerArchitecture) -> list[tuple[slice, slice]]:
    """MVDR's peak covers a thousandth of an image, so uniformly random crops would seldom contain one."""
    if architecture.crop is None:
        return [(slice(None), slice(None))]
    rng, size = np.random.default_rng(crc32(case_truth.id.encode())), np.minimum(architecture.crop, grid.shape)
    defects = [defect for defect in case_truth.defects if isinstance(defect, PointDefect)]
    crops, max_corner = [], np.subtract(grid.shape, size)
    for index in range(architecture.crops):
        corner = rng.integers(max_corner + 1, size=2)
        if defects and index % 2 == 0:
            defect = defects[index // 2 % len(defects)]
            pixel = np.array([np.searchsorted(grid.y_mm, defect.y_mm), np.searchsorted(grid.x_mm, defect.x_mm)])
            corner = np.clip(pixel - rng.integers(size, size=2), 0, max_corner)
        crops.append((slice(corner[0], corner[0] + size[0]), slice(corner[1], corner[1] + size[1])))
    return crops


def build_network(architecture: BeamformerArchitecture, setup: Setup) -> Beamformer:
    return Beamformer(architecture, Layout(setup).count_channels())


PAPER_SIMULATOR_SETTINGS = {
    "defects": (0, 1),
    "variations": 8,
    "radius_wavelengths": (0, 0),
    "second_mode": 0,
    "bounces": 0,
    "speed_error_pct": 0,
    "drift_pct": 0,
    "echo_error_db": 0,
    "echo_error_rad": 0,
}
"""Eq. 11 alone. The eight variations of a point differ in the instrument's gain, trigger and noise."""


def _make_quick_recipe(architecture: dict[str, Any], setup: Setup) -> Recipe:
    """Simulation time is proportional to the path count, so more paths get fewer cases and more epochs."""
    case_count = int(np.clip(100_000 / len(setup.paths), 48, 720))
    return Recipe(
        data=(DatasetSpec(kind="unimodal", cases=case_count),),
        specimens=6,
        options={"loading": 0.03},
        architecture=architecture,
        training=TrainingSettings(epochs=min(9000 // case_count, 60), batch_size=2, learning_rate=3e-3, bfloat16=True),
    )


def _make_learner(
    paper_architecture: dict[str, Any], quick_architecture: dict[str, Any]
) -> NetworkLearner[BeamformerArchitecture]:
    paper_recipe = Recipe(
        data=(DatasetSpec(kind="unimodal", cases=800, settings=PAPER_SIMULATOR_SETTINGS),),
        architecture=paper_architecture | {"turned": False, "exponent": 1, "crop": None},
        training=TrainingSettings(
            epochs=50, batch_size=30, learning_rate=1e-4, schedule="constant", validation_share=0.2
        ),
    )
    return NetworkLearner(
        architecture=BeamformerArchitecture,
        examples=make_examples,
        profiles={"quick": partial(_make_quick_recipe, quick_architecture), "paper": paper_recipe},
        network=build_network,
        loss=compute_loss,
    )


CNN = replace(MVDR, name="cnn", form_image=form_network_image, learner=_make_learner({}, {"filters": (16, 16, 16, 16)}))
FCNN = replace(CNN, name="fcnn", learner=_make_learner({"kernel": 1}, {"kernel": 1}))
