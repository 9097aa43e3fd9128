"""The posterior density of a set of defects, given one case's residuals.

A parameter vector holds the logarithms of the two coda coefficients, followed by each defect's ``DefectParameter``s.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr

from wavelocus.families.plate.calibration.plate_calibration import PlateCalibration
from wavelocus.families.plate.kernels.gaussian_likelihood import (
    Hypotheses,
    compute_expected_power,
    compute_log_likelihood,
)
from wavelocus.families.plate.kernels.student_t_likelihood import compute_power_log_likelihood
from wavelocus.families.plate.scattering import POSITION, SHAPE, DefectParameter, estimate_echo_coda, get_shape_prior
from wavelocus.physics.geometry import is_on_specimen
from wavelocus.schema import Array
from wavelocus.signals.analytic import INTERVALS_PER_BURST, compute_moving_average

CODA = slice(2)
LOG_CODA_STD = 1.5
"""Of the prior."""
UNMODELLED_POWER_FRACTION = 0.1
"""The fraction of the recent residual power that may arrive along rays that the model lacks."""
THERMAL_LEAKAGE = 0.05
"""The fraction of the phase compensated for temperature that remains as an error."""
SCAN_ENERGY_FRACTION = 0.7
"""A scan ranks positions best if its defects have this fraction of the residual's energy."""
REFERENCE_PATH_COUNT = 6
"""The number of paths for which the thresholds on log-likelihoods are stated."""


def get_defects(vectors: Array) -> Array:
    """A view ``[..., defect, parameter]`` of parameter vectors."""
    size = len(DefectParameter)
    return vectors[..., CODA.stop :].reshape(*vectors.shape[:-1], vectors.shape[-1] // size, size)


def get_positions_mm(vectors: Array) -> Array:
    """``[..., defect, (x, y)]``"""
    return get_defects(vectors)[..., POSITION]


@dataclass(frozen=True)
class DefectPosterior:
    calibration: PlateCalibration
    residual: Array
    """``[path, sample]``"""
    background: Array
    """``[path, sample, lag]``: the covariance of everything in the residual except the modelled echoes."""
    usable: Array
    response_error: float
    """The maximum over the paths."""
    _scan_cache: dict[tuple[int, ...], Array] = field(default_factory=dict)

    @classmethod
    def from_features(cls, case: xr.Dataset, calibration: PlateCalibration) -> Self:
        """``case`` holds the features of one case."""
        analytic, count, unit = calibration.filter, calibration.sample_count, calibration.amplitude_unit[:, None]
        independent = slice(0, count * analytic.stride, analytic.stride)
        gate, response_error = calibration.echo_gate[:, independent], case["response_error"].values
        residual = analytic.to_independent_samples(case["residual"].values + 1j * case["quadrature"].values)
        residual = residual[:, :count] * gate / unit
        baseline = analytic.to_independent_samples(calibration.baseline.reference.mean)[:, :count] / unit
        noise_power, residual_power = case["noise_power"].values[:, None] / unit**2, np.abs(residual) ** 2

        # The baseline leaks into the residual through the errors of its gain, delay and temperature compensation.
        signal_to_noise = gate * np.abs(baseline) ** 2 / (compute_moving_average(residual_power, 3) + noise_power)
        alignment_variance = 2 / signal_to_noise.sum(axis=1, keepdims=True).clip(1)
        stretch_offset = calibration.baseline.get_stretch_offset(case["stretch"].item())
        thermal_phase = 2 * np.pi * analytic.centre_mhz * np.abs(analytic.time_us[independent]) * stretch_offset
        thermal_error = THERMAL_LEAKAGE * thermal_phase
        leakage = baseline * np.sqrt(alignment_variance + calibration.baseline_leakage**2 + thermal_error**2)
        width = calibration.scattering.packets.width
        lagged = np.lib.stride_tricks.sliding_window_view(np.pad(leakage, ((0, 0), (0, width - 1))), width, axis=1)
        lags = np.arange(width) / width
        background = lagged * leakage.conj()[..., None] * np.cos(np.pi / 2 * lags) * (1 - lags)
        unmodelled_power = UNMODELLED_POWER_FRACTION * _compute_trailing_mean(residual_power)
        background[..., 0] += noise_power + 0.02 * compute_moving_average(np.abs(leakage) ** 2, 1) + unmodelled_power
        # The error from a changed response is narrow-band, so it persists from the first arrival on.
        background[..., 0] += response_error[:, None] ** 2 * np.maximum.accumulate(np.abs(baseline) ** 2, 1)
        # An invalid sample has the variance of the whole signal, which removes it from the likelihood.
        background[..., 0] += ~case["valid"].values[:, independent] * np.abs(baseline).max(axis=1, keepdims=True) ** 2
        return cls(calibration, residual, background.astype(np.complex64), case["usable"].values, response_error.max())

    @cached_property
    def power(self) -> Array:
        return np.abs(self.residual) ** 2

    @cached_property
    def scan_energy(self) -> float:
        """The total energy of the echoes that a scan assumes, over all paths."""
        return float(SCAN_ENERGY_FRACTION * self.power[self.usable].sum() / self.usable.mean())

    @property
    def threshold_scale(self) -> float:
        """The factor on log-likelihood thresholds. The effect of model error grows with the number of paths."""
        return np.sqrt(max(self.usable.sum() / REFERENCE_PATH_COUNT, 1))

    def scan_plate(self, other_points: Sequence[int] = ()) -> Array:
        """``[point]``: the approximate log-likelihood of a defect there, given equal defects at ``other_points``."""
        if (key := tuple(other_points)) not in self._scan_cache:
            energy, profiles = self.scan_energy / (len(key) + 1), self.calibration.scan.profiles
            self._scan_cache[key] = self._score_points(energy * profiles[..., list(key)].sum(-1), energy)
        return self._scan_cache[key]

    def scan_given_defects(self, vector: Array, energy: float) -> Array:
        """``[point]``: the same for a defect whose echoes have ``energy``, given the fitted defects of ``vector``."""
        scattering = self.calibration.scattering
        power = compute_expected_power(scattering.sample_count, scattering.packets, self._predict_echoes(vector[None]))
        return self._score_points(power[..., 0], energy)

    def compute_log_likelihood(self, vectors: Array) -> Array:
        packets, echoes = self.calibration.scattering.packets, self._predict_echoes(vectors)
        return compute_log_likelihood(self.residual, self.background, packets, echoes) @ self.usable

    def compute_log_density(self, vectors: Array) -> Array:
        """The unnormalised log posterior of ``vectors[hypothesis, parameter]``."""
        scattering, points_mm = self.calibration.scattering, get_positions_mm(vectors)
        mean, std = get_shape_prior(scattering.model)
        penalty = ((points_mm - np.clip(points_mm, *scattering.bounds_mm.T)) ** 2).sum(axis=(1, 2))
        penalty += 100 * (~is_on_specimen(scattering.setup.specimen, points_mm)).sum(axis=1)
        penalty += (((get_defects(vectors)[..., SHAPE] - mean) / std) ** 2).sum(axis=(1, 2))
        penalty += (((vectors[:, CODA] - np.log(estimate_echo_coda(scattering.model))) / LOG_CODA_STD) ** 2).sum(axis=1)
        return self.compute_log_likelihood(vectors) - penalty / 2

    def _score_points(self, explained_power: Array, energy: float) -> Array:
        usable = self.usable[:, None]
        background = np.where(usable, self.background[..., 0].real + explained_power, 1e30)
        return compute_power_log_likelihood(usable * self.power, background, self.calibration.scan.profiles, energy)

    def _predict_echoes(self, vectors: Array) -> Hypotheses:
        return self.calibration.scattering.predict_echoes(get_defects(vectors), np.exp(vectors[:, CODA]))


def _compute_trailing_mean(power: Array) -> Array:
    """The mean of ``power[path, sample]`` over the four bursts that ended one burst before each sample."""
    half_width = 2 * INTERVALS_PER_BURST
    delayed = np.pad(power, ((0, 0), (half_width + INTERVALS_PER_BURST, 0)))
    return compute_moving_average(delayed, half_width)[:, : power.shape[1]]
