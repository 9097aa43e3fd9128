"""The maximum a posteriori fit of the coherent ray model to the baseline's waveforms."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from wavelocus.families.plate.coherent.waves import WaveModel
from wavelocus.schema import Array
from wavelocus.signals.analytic import compute_moving_average

POSITION_STD_MM = 0.7
SENSOR_GAIN_STD = 0.3, 0.5
"""Of the complex logarithm of a sensor's gain, and of its slope against relative frequency."""
PATH_GAIN_STD = 0.1
MISFIT_FLOOR = 0.003
"""The fraction of a trace's mean power below which a misfit gains no weight."""
EXCLUDED_POWER = 1e4
"""The noise that removes a sample from a fit."""
SAMPLE_WEIGHT = 0.4
"""Model errors have the burst's spectrum, so they are correlated between samples. Each sample counts this much."""


@dataclass(frozen=True)
class WaveFit:
    model: WaveModel
    cost: float
    """The negative log posterior."""
    misfit: Array
    """``[path, sample]``"""


@dataclass(frozen=True)
class WaveFitter:
    """Gauss-Newton steps with iteratively reweighted samples, which ignore the arrivals that the model lacks."""

    observed: Array
    """``[path, sample]``, with a mean power near 1."""
    noise_power: Array
    prior: WaveModel
    deviations: Array
    """``[mode, feature, power]``: the prior's standard deviations of the real and imaginary parts. Zero is fixed."""

    @cached_property
    def _is_free(self) -> Array:
        return self.deviations.view(float) > 0

    @cached_property
    def _std(self) -> Array:
        sensor_count, path_count = len(self.prior.sensors), len(self.observed)
        return np.r_[
            self.deviations.view(float)[self._is_free],
            np.full(2 * sensor_count, POSITION_STD_MM),
            np.tile(np.repeat(SENSOR_GAIN_STD, 2), sensor_count),
            np.full(2 * path_count, PATH_GAIN_STD),
        ]

    def optimize_model(self, annealing: Array) -> WaveFit:
        """Take a step for each fraction of the observed power that ``annealing`` adds to the misfit's."""
        model, mean = self.prior, self._encode_model(self.prior)
        power = compute_moving_average(np.abs(self.observed) ** 2, 2)
        floor = self.noise_power + MISFIT_FLOOR * power.mean(axis=1, keepdims=True)
        for fraction in (*annealing, None):
            predicted, jacobian = self._linearize_model(model)
            misfit, vector = self.observed - predicted, self._encode_model(model)
            variance = floor + compute_moving_average(np.abs(misfit) ** 2, 2)
            offsets = (vector - mean) / self._std
            if fraction is None:
                break
            weights = np.sqrt(2 * SAMPLE_WEIGHT / (variance + fraction * power)).astype(np.float32)
            design = np.ascontiguousarray((jacobian * weights).reshape(len(vector), -1), np.complex64).view(np.float32)
            design *= self._std[:, None]
            normal = design.astype(float) @ design.T.astype(float) + np.eye(len(vector))
            step = linalg.solve(normal, design @ (misfit * weights).ravel().view(float) - offsets, assume_a="pos")
            model = self._decode_model(vector + step * self._std)
        cost = SAMPLE_WEIGHT * np.log(variance / (floor + power)).sum() + offsets @ offsets / 2
        return WaveFit(model, cost, misfit)

    def _linearize_model(self, model: WaveModel) -> tuple[Array, Array]:
        """The prediction ``[path, sample]``, and its derivatives ``[parameter, path, sample]``."""
        spectrum, pairs, rows = model.spectrum, model.setup.pairs, []
        total, shifts = np.zeros_like(model.path_response), np.zeros((2, 2, *model.path_response.shape), np.complex64)
        for mode, is_free in zip(model.modes, self._is_free, strict=True):
            rays = model.trace_paths(mode)
            spectra = model.compute_ray_spectra(mode, rays)
            total += spectra.sum(axis=1)
            features, columns = np.nonzero(is_free)
            by_feature = (rays.features.swapaxes(1, 2) @ spectra).swapaxes(0, 1)
            rows.append(by_feature[features] * (spectrum.powers[columns // 2] * 1j ** (columns[:, None] % 2))[:, None])
            gradients = mode.compute_wavevectors(np.stack([-rays.departure, rays.arrival]))
            shifts -= 1j * (np.stack([gradients.real, gradients.imag], axis=1)[..., None, :] @ spectra)[..., 0, :]
        predicted, slope = total @ spectrum.synthesis, total * spectrum.powers[1] @ spectrum.synthesis
        is_end = np.arange(len(model.sensors))[:, None, None] == pairs
        by_gain = np.stack([predicted, 1j * predicted, slope, 1j * slope])
        blocks = [
            np.concatenate(rows).astype(np.complex64) @ spectrum.synthesis,
            np.einsum("spe,eapt->sapt", is_end, shifts @ spectrum.synthesis),
            is_end.sum(axis=2)[:, None, :, None] * by_gain,
            np.eye(len(pairs))[:, None, :, None] * by_gain[:2],
        ]
        return predicted, np.concatenate([block.reshape(-1, *predicted.shape) for block in blocks], dtype=np.complex64)

    def _encode_model(self, model: WaveModel) -> Array:
        coefficients = np.array([mode.coefficients for mode in model.modes]).view(float)[self._is_free]
        return np.r_[coefficients, np.r_[model.sensors, model.sensor_gains.ravel(), model.path_gains].view(float)]

    def _decode_model(self, vector: Array) -> WaveModel:
        prior, count = self.prior, len(self.prior.sensors)
        coefficients = np.array([mode.coefficients for mode in prior.modes])
        coefficients.view(float)[self._is_free], rest = np.split(vector, [self._is_free.sum()])
        sensors, sensor_gains, path_gains = np.split(rest.view(complex), [count, 3 * count])
        modes = tuple(replace(mode, coefficients=own) for mode, own in zip(prior.modes, coefficients, strict=True))
        return WaveModel(prior.setup, prior.spectrum, modes, sensors, sensor_gains.reshape(-1, 2), path_gains)
