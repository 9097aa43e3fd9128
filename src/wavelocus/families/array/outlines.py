"""The posterior of a defect's outline, a disc or a crack, given its echoes in every pair of modes."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, softmax

from wavelocus.families.array.compensation import ExcitedMode
from wavelocus.families.array.echoes import Echo
from wavelocus.families.array.kernels.outline import compute_outline_echoes
from wavelocus.families.array.layout import select_evenly
from wavelocus.families.array.matching_pursuit import Decomposition
from wavelocus.families.array.noise_floor import ECHO_MODEL_ERROR
from wavelocus.schema import Array

MIN_SIZE_WAVELENGTHS, MAX_SIZE_WAVELENGTHS = 0.2, 4
SIZE_PRIOR_EXPONENT = 1.5
"""A size is a uniform variable to this power, so small defects are more probable."""
MIN_THICKNESS_RATIO = 0.3
"""Of the wall that remains inside a disc."""
MAX_PATH_COUNT = 16
MIN_PULSE_AMPLITUDE = 0.2
"""Frequencies at which the pulse has less than this fraction of its peak are not fitted."""
RIDGE_RATIO = 0.05
"""The penalty on an echo's coefficient, relative to its energy. Without it, a small disc's sides fit any echo."""
PATH_GAIN_FRACTION = 0.7
"""Of the residual that a complex gain on each path explains, the fraction that is attributed to the sensors."""
MISFIT_EXPONENT = 14
"""The likelihood is ``misfit ** -MISFIT_EXPONENT``. The misfit is model error, so more paths do not sharpen it."""
MAX_ROUND_COUNT, SAMPLE_COUNT, PARAMETER_COUNT = 6, 64, 4
TARGET_EFFECTIVE_SAMPLE_COUNT = 30
CLIPPED_WEIGHT_COUNT = 12
"""This many of the largest weights are made equal when the next proposal is fitted, so that it does not collapse."""


class OutlineSamples(NamedTuple):
    centres: Array
    sizes_mm: Array
    misfits: Array
    log_weights: Array


class OutlineFitter:
    """Fits outlines near ``origin`` to a case's spectra, from which the ``excluded`` echoes are subtracted.

    A misfit is the unexplained fraction of the energy that arrives at the same time as the echoes from there.
    """

    def __init__(self, state: Decomposition, mode: ExcitedMode, origin: complex, excluded: list[Echo]) -> None:
        layout, views, spectra = state.layout, state.views, state.isolate_spectra(excluded)
        lobe, slowness = mode.lobe, views.slowness[: views.direct_count]
        self.origin, self.wavelength_mm = origin, mode.wavelength_mm
        self.direction = np.exp(1j * np.angle(origin - layout.centre))
        # Waves cross a defect in a plate's remaining wall. In a block, the far side is in shadow.
        self.side_count = 2 if layout.setup.specimen.shape == "plate" else 1
        # Dispersion depends on frequency times thickness, so k ∝ thickness ** (phase speed / group speed - 1).
        centre = np.abs(lobe.detuning).argmin()
        self.index_exponents = lobe.omega[centre] * slowness / views.wavenumbers[: len(slowness), :, centre] - 1

        paths = select_evenly(np.flatnonzero(state.spectra.any(axis=1)), MAX_PATH_COUNT)
        arrivals_us = np.abs(layout.endpoints[paths] - origin) @ slowness.T
        first_us, last_us = arrivals_us.min(axis=1), arrivals_us.max(axis=1)
        gate_us = np.max(last_us - first_us) + lobe.duration_us
        gate_us += 4 * MAX_SIZE_WAVELENGTHS * mode.wavelength_mm * slowness.max()
        # Sinc decimation of a spectrum is a gate in time, of the record's period divided by the stride.
        stride = max(int(1 / (np.diff(lobe.frequency_mhz).max(initial=1e-9) * gate_us)), 1)
        bins = np.flatnonzero(np.abs(lobe.pulse) > MIN_PULSE_AMPLITUDE * np.abs(lobe.pulse).max())[::stride]
        shift = np.exp(0.5j * np.outer(first_us + last_us, lobe.omega))
        decimation = np.sinc((np.arange(len(lobe.omega))[:, None] - bins) / stride)
        gated = (np.stack([spectra[paths], state.spectra[paths]]) * shift) @ decimation / shift[:, bins]
        norm, total_norm = np.linalg.norm(gated, axis=(1, 2))
        self.spectra = (gated[0] / norm).astype(np.complex64)
        self.expected_misfit = float(ECHO_MODEL_ERROR * max(total_norm / norm, 1)) ** 2
        """What the model of a small scatterer may leave of this echo, and of the others that arrive with it."""
        self.detuning = lobe.detuning[bins].astype(np.float32)
        self.views = views._replace(
            endpoints=views.endpoints.take(paths, axis=1),
            wavenumbers=views.wavenumbers.take(bins, axis=2),
            pulses=views.pulses.take(bins, axis=1),
            window_us=views.window_us[paths],
        )

    def compute_point_misfit(self, positions: Array) -> float:
        """The misfit of point scatterers at all of ``positions`` together."""
        semi_axes = np.full(len(positions), 0.01j * self.wavelength_mm * self.direction)
        echoes = self._compute_echoes(positions, semi_axes, np.ones(len(positions)), is_disc=False)
        return float(self._compute_misfits(echoes[None])[0])

    def sample_posterior(self) -> OutlineSamples:
        """Discs and cracks are equally probable in advance."""
        shapes = self._sample_shape(is_disc=True), self._sample_shape(is_disc=False)
        return OutlineSamples(*map(np.concatenate, zip(*shapes, strict=True)))

    def _sample_shape(self, *, is_disc: bool) -> OutlineSamples:
        """Adaptive multiple importance sampling. Each Gaussian proposal is fitted to all earlier samples."""
        rng, strata = np.random.default_rng(0), ndtri((np.arange(SAMPLE_COUNT) + 0.5) / SAMPLE_COUNT)
        proposals, rounds = [(np.zeros(PARAMETER_COUNT), np.eye(PARAMETER_COUNT))], []
        for _ in range(MAX_ROUND_COUNT):
            mean, factor = proposals[-1]
            draws = mean + (factor @ rng.permuted(np.tile(strata, (PARAMETER_COUNT, 1)), axis=1)).T
            rounds.append((draws, *self._evaluate_shapes(draws, is_disc=is_disc)))
            draws, centres, sizes_mm, misfits = map(np.concatenate, zip(*rounds, strict=True))
            log_densities = [_compute_log_density(draws, *proposal) for proposal in proposals]
            log_weights = log_densities[0] - MISFIT_EXPONENT * np.log(misfits) - np.logaddexp.reduce(log_densities)
            if np.sum(softmax(log_weights) ** 2) < 1 / TARGET_EFFECTIVE_SAMPLE_COUNT:
                break
            weights = softmax(np.minimum(log_weights, np.sort(log_weights)[-CLIPPED_WEIGHT_COUNT]))
            proposals.append((weights @ draws, np.linalg.cholesky(np.cov(draws.T, aweights=weights))))
        return OutlineSamples(centres, sizes_mm, misfits, log_weights)

    def _evaluate_shapes(self, draws: Array, *, is_disc: bool) -> tuple[Array, Array, Array]:
        """Map standard normal ``draws[sample, parameter]`` to the prior. Return centres, sizes and misfits."""
        (size, offset, form), side_offset = ndtr(draws.T[:3]), draws[:, 3]
        size_range = MAX_SIZE_WAVELENGTHS - MIN_SIZE_WAVELENGTHS
        radii_mm = self.wavelength_mm * (MIN_SIZE_WAVELENGTHS + size_range * size**SIZE_PRIOR_EXPONENT) / 2
        offset, blur_mm = 2 * offset - 1, self.wavelength_mm / 4
        if is_disc:  # The echo at `origin` is that of either side, and the far side's is delayed inside the disc.
            axes, thickness_ratios = np.full(len(draws), self.direction), 1 - (1 - MIN_THICKNESS_RATIO) * form
            offsets_mm = (1.5 * radii_mm + blur_mm) * offset + 0.5j * (radii_mm / 2 + blur_mm) * side_offset
        else:
            axes, thickness_ratios = self.direction * np.exp(1j * np.pi * form), np.ones(len(draws))
            offsets_mm = radii_mm * offset + 1j * blur_mm * side_offset
        centres = self.origin + axes * offsets_mm
        echoes = self._compute_echoes(centres, axes * radii_mm, thickness_ratios, is_disc=is_disc)
        return centres, 2 * radii_mm, self._compute_misfits(echoes)

    def _compute_echoes(self, centres: Array, semi_axes: Array, thickness_ratios: Array, *, is_disc: bool) -> Array:
        indices = thickness_ratios[:, None, None] ** self.index_exponents
        echoes = compute_outline_echoes(self.views, centres, semi_axes, float(is_disc), indices)
        return echoes[:, :, : self.side_count if is_disc else 1]

    def _compute_misfits(self, echoes: Array) -> Array:
        """Fit ``echoes[sample, ..., path, frequency]``, each with a complex amplitude that is linear in frequency."""
        echoes = echoes.reshape(len(echoes), -1, *self.spectra.shape)
        design = np.concatenate([echoes, echoes * self.detuning], axis=1).reshape(len(echoes), -1, self.spectra.size)
        adjoint = design.conj()
        gram = (adjoint @ design.mT).astype(np.complex128)
        gram += np.eye(gram.shape[1]) * (RIDGE_RATIO * gram.real + 1e-30)
        coefficients = np.linalg.solve(gram, adjoint @ self.spectra.reshape(-1, 1)).astype(np.complex64)
        models = (coefficients.mT @ design).reshape(-1, *self.spectra.shape)
        residuals = self.spectra - models
        gain_energy = np.abs(np.vecdot(models, residuals)) ** 2 / (np.vecdot(models, models).real + 1e-30)
        return np.sum(np.vecdot(residuals, residuals).real - PATH_GAIN_FRACTION * gain_energy, axis=1, dtype=float)


def _compute_log_density(draws: Array, mean: Array, factor: Array) -> Array:
    """Of the Gaussian whose covariance has the Cholesky ``factor``, up to a constant."""
    return -0.5 * np.sum(np.linalg.solve(factor, (draws - mean).T) ** 2, axis=0) - np.log(np.diag(factor)).sum()
