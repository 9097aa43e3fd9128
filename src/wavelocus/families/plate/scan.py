"""A coarse grid over the whole plate, with the residual power that a typical defect at each point causes."""

from collections.abc import Sequence

import numpy as np

from wavelocus.configs.setup import Setup
from wavelocus.families.plate.kernels.gaussian_likelihood import compute_expected_power
from wavelocus.families.plate.propagation import PropagationModel
from wavelocus.families.plate.scattering import (
    SHAPE,
    DefectParameter,
    ScatteringModel,
    estimate_echo_coda,
    get_shape_prior,
)
from wavelocus.physics.geometry import Grid, get_image_bounds, is_on_specimen, make_image_grid
from wavelocus.schema import Array

STEP_CELLS = 0.45
MAX_PROFILE_SIZE = 6e6
"""The number of values in ``profiles``. It bounds the time and memory of a scan by enlarging the step."""
PEAK_RADIUS_CELLS = 1.5
"""The points within this distance of a maximum belong to its peak."""


class ScanGrid:
    def __init__(self, setup: Setup, model: PropagationModel, sample_count: int) -> None:
        area_mm2 = np.prod(np.ptp(get_image_bounds(setup), axis=1))
        min_step_mm = np.sqrt(area_mm2 * len(setup.paths) * sample_count / MAX_PROFILE_SIZE)
        self.step_mm, self._cell_mm = max(STEP_CELLS * model.cell_mm, min_step_mm), model.cell_mm
        self._grid = make_image_grid(setup, self.step_mm)
        self._is_on_plate = is_on_specimen(setup.specimen, self._grid.points_mm)
        self.points_mm = self._grid.points_mm[self._is_on_plate]
        self._defects = np.pad(self.points_mm, ((0, 0), (0, len(DefectParameter) - 2)))
        self._defects[:, SHAPE] = get_shape_prior(model)[0]
        self._defects[:, DefectParameter.LOG_WIDTH] = 0
        blurred, powers = ScatteringModel(setup, model, sample_count, blur_mm=self.step_mm / 2), []
        for chunk in np.array_split(self._defects[:, None], len(self._defects) // 128 + 1):
            echoes = blurred.predict_echoes(chunk, np.tile(estimate_echo_coda(model), (len(chunk), 1)))
            powers.append(compute_expected_power(sample_count, blurred.packets, echoes))
        self.profiles = np.concatenate(powers, axis=-1)
        """``[path, sample, point]``: the power of a typical defect's echoes, normalised to unit energy."""
        energy = self.profiles.sum(axis=(0, 1)) + np.float32(1e-12)
        self.profiles /= energy
        self._defects[:, DefectParameter.LOG_WIDTH] = -np.log(energy)

    def make_defects(self, points: Array, energy: float) -> Array:
        """``[point, parameter]``: typical defects at the indices ``points``, whose echoes have this ``energy``."""
        return self._defects[points] + np.log(energy) * (np.arange(len(DefectParameter)) == DefectParameter.LOG_WIDTH)

    def find_nearest_point(self, position_mm: Array) -> int:
        return int(self._compute_squared_distances(position_mm).argmin())

    def is_near(self, position_mm: Array, radius_cells: float = PEAK_RADIUS_CELLS) -> Array:
        """``[point]``"""
        return self._compute_squared_distances(position_mm) < (radius_cells * self._cell_mm) ** 2

    def find_peaks(self, scores: Array, excluded: Sequence[int], *, count: int, size: int) -> list[Array]:
        """The best ``size`` points of each of the highest ``count`` peaks that are not near the points ``excluded``."""
        scores, peaks = scores.copy(), list[Array]()
        for point in excluded:
            scores[self.is_near(self.points_mm[point])] = -np.inf
        while len(peaks) < count and np.isfinite(scores).any():
            neighbours = np.flatnonzero(self.is_near(self.points_mm[scores.argmax()]) & np.isfinite(scores))
            peaks.append(neighbours[np.argsort(-scores[neighbours])[:size]])
            scores[neighbours] = -np.inf
        return peaks

    def interpolate_image(self, values: Array, grid: Grid) -> Array:
        """``[y, x]`` on ``grid``, from non-negative ``values[point]``."""
        image = np.zeros(self._grid.shape, np.float32)
        image[self._is_on_plate] = values
        return self._grid.interpolate(image, grid)

    def _compute_squared_distances(self, position_mm: Array) -> Array:
        return (self.points_mm[:, 0] - position_mm[0]) ** 2 + (self.points_mm[:, 1] - position_mm[1]) ** 2
