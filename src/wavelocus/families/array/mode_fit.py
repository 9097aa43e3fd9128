"""Fitting the modes' wavenumbers to the direct waves, accurately enough to sum signals in phase.

A speed error of 3 % gives a phase error of one radian across an aperture of eight wavelengths. The direct waves cross
that same aperture, so the nominal dispersion curves are corrected until they explain those waves.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from wavelocus.configs.setup import Setup
from wavelocus.configs.specimen import Plate
from wavelocus.errors import InputError
from wavelocus.families.array.compensation import ExcitedMode, MainLobe
from wavelocus.families.array.layout import select_evenly
from wavelocus.physics import lamb
from wavelocus.physics.geometry import compute_path_vectors
from wavelocus.physics.nominal import DEFAULT_MATERIAL, FUNDAMENTAL_MODES, compute_nominal_wavenumbers
from wavelocus.schema import Array

MAX_FITTED_PATH_COUNT = 32
MAX_INITIAL_GUESS_COUNT = 5
"""For an unknown material."""
MIN_ENERGY_FRACTION = 0.01
"""A mode with a smaller fraction of the direct waves' energy is absent."""
MIN_EXPLAINED_FRACTION = 0.5
"""A fit that explains a smaller fraction of the direct waves' energy is rejected."""
SPEED_STD = 0.04
"""The relative standard deviation of a nominal speed."""

Term = IntEnum(
    "Term",
    "GAIN PHASE RESPONSE_SLOPE RESPONSE_CURVATURE DELAY ATTENUATION WAVENUMBER WAVENUMBER_SLOPE WAVENUMBER_CURVATURE",
    start=0,
)
"""The indices of a mode's coefficients. Slopes and curvatures are with respect to ``MainLobe.detuning``."""


@dataclass(frozen=True)
class ModeFit:
    modes: list[ExcitedMode]
    """The imaged mode is first."""
    polarity: Array
    """``[path, 1]``: −1 where the direct wave is inverted, and otherwise 1."""


class _Component(NamedTuple):
    """One mode's part of the direct waves: ``mode.propagate_pulse(distance) · exp(terms @ coefficients)``."""

    mode: ExcitedMode
    coefficients: Array
    energy_fraction: float

    def correct_mode(self) -> ExcitedMode:
        mode, polynomial = self.mode, self.coefficients[Term.WAVENUMBER :][::-1]
        delay_us = mode.delay_us + self.coefficients[Term.DELAY] / (2 * np.pi * mode.lobe.centre_mhz)
        wavenumber = mode.wavenumber + np.polyval(polynomial, mode.lobe.detuning)
        return replace(mode, wavenumber=wavenumber, delay_us=float(delay_us))


def make_nominal_modes(setup: Setup, lobe: MainLobe) -> list[ExcitedMode]:
    curves = compute_nominal_wavenumbers(setup, lobe.frequency_mhz)
    return [ExcitedMode.from_wavenumber(name, curve, lobe, setup.wave.delay_us) for name, curve in curves.items()]


def fit_modes(setup: Setup, lobe: MainLobe, signals: Array, usable: Array) -> ModeFit | None:
    """Fit the direct waves in analytic ``signals[path, time]``. Return None if there are none, or no mode fits."""
    if not isinstance(setup.specimen, Plate) or setup.wave.speed_m_s:
        return None
    nominal, distance_mm = make_nominal_modes(setup, lobe), np.linalg.norm(compute_path_vectors(setup), axis=1)
    usable = usable & (distance_mm > (nominal[0].wavelength_mm / 2 if nominal else 0))
    if not usable.any():
        return None
    if nominal:
        latest_us = 1.2 * distance_mm / min(mode.group_speed_mm_us for mode in nominal) + (setup.wave.delay_us or 0)
        signals = signals * np.clip(3 - 2 * (lobe.time_us - latest_us[:, None]) / lobe.duration_us, 0, 1)
    spectra = lobe.compute_spectra(signals) * np.sqrt(distance_mm)[:, None]
    paths = np.flatnonzero(usable)[np.argsort(distance_mm[usable], kind="stable")]
    paths = select_evenly(paths, MAX_FITTED_PATH_COUNT)
    fitter = _DirectWaveFitter(lobe, spectra[paths], distance_mm[paths], setup.wave.delay_us)

    guesses = [nominal] if nominal else fitter.guess_modes(setup.specimen.thickness_mm or 0)
    components, explained_fraction = max(
        map(fitter.fit_components, guesses), key=lambda fit: round(fit[1] - MIN_ENERGY_FRACTION * len(fit[0]), 3)
    )
    if explained_fraction < MIN_EXPLAINED_FRACTION:
        return None
    terms = _make_terms(distance_mm, lobe)
    model = sum(each.mode.propagate_pulse(distance_mm) * np.exp(terms @ each.coefficients) for each in components)
    is_inverted = usable & (np.abs(np.angle(np.sum(spectra * np.conj(model), axis=1))) > 0.75 * np.pi)
    # The shortest wavelength has the best resolution, unless that mode is weakly excited.
    max_fraction = max(each.energy_fraction for each in components)
    is_weak = {each.mode.name: each.energy_fraction < max_fraction / 10 for each in components}
    modes = [each.correct_mode() for each in components]
    modes.sort(key=lambda mode: (mode.name != setup.wave.mode, is_weak[mode.name], mode.wavelength_mm))
    if setup.wave.mode not in (None, modes[0].name):
        raise InputError(f"wave.mode: the direct waves hold no {setup.wave.mode}. Remove it, or name {modes[0].name}.")
    return ModeFit(modes, np.where(is_inverted, -1, 1)[:, None])


class _DirectWaveFitter:
    """Decomposes ``spectra[path, frequency]``, corrected for geometric spreading, into a component for each mode."""

    def __init__(self, lobe: MainLobe, spectra: Array, distance_mm: Array, delay_us: float | None) -> None:
        self.lobe, self.distance_mm, self.delay_us = lobe, distance_mm, delay_us
        self.spectra, self.terms = self._remove_crosstalk(spectra), _make_terms(distance_mm, lobe)
        self.energy = _compute_energy(self.spectra)

    def fit_components(self, modes: list[ExcitedMode]) -> tuple[list[_Component], float]:
        """Add ``modes`` greedily while each reduces the residual. Also return the explained fraction of the energy."""
        components, residual, min_gain = list[_Component](), self.spectra, MIN_ENERGY_FRACTION * self.energy
        while modes and (energy := _compute_energy(residual)) > min_gain:
            _, best = max((self._search_grid(mode, residual) for mode in modes), key=lambda result: result[0])
            refined, new_residual = self._refine_components([*components, best])
            if energy - _compute_energy(new_residual) < max(min_gain, 0.15 * energy):
                break
            components, residual = refined, new_residual
            modes = [mode for mode in modes if mode is not best.mode]
        return components, 1 - _compute_energy(residual) / self.energy if components else 0

    def guess_modes(self, thickness_mm: float) -> list[list[ExcitedMode]]:
        """Initial guesses for an unknown material: the default material, scaled in speed to match the spectra."""
        frequency_mhz = self.lobe.frequency_mhz / np.geomspace(0.2, 1.6, 400)[:, None]
        curves = {
            name: lamb.wavenumber(name, frequency_mhz, DEFAULT_MATERIAL, thickness_mm) for name in FUNDAMENTAL_MODES
        }
        plates = [
            [ExcitedMode.from_wavenumber(name, curves[name][index], self.lobe, self.delay_us) for name in curves]
            for index in range(len(frequency_mhz))
        ]
        scores = np.array([[self._score_mode(mode) for mode in plate] for plate in plates])
        totals = scores.sum(axis=1)
        peaks = np.flatnonzero((totals >= np.roll(totals, 1)) & (totals >= np.roll(totals, -1)))
        # In a laminate, the speeds of the two modes are independent.
        independent = [plates[best][index] for index, best in enumerate(scores.argmax(axis=0))]
        return [*(plates[peak] for peak in peaks[np.argsort(-totals[peaks])][:MAX_INITIAL_GUESS_COUNT]), independent]

    def _score_mode(self, mode: ExcitedMode) -> float:
        return float(abs(np.vdot(mode.propagate_pulse(self.distance_mm), self.spectra)) ** 2)

    def _search_grid(self, mode: ExcitedMode, spectra: Array) -> tuple[float, _Component]:
        """Search a grid of delays, wavenumbers and slopes. Return the best correlation and its component."""
        distance_mm, stds, searched = self.distance_mm, self._get_prior_stds(mode), [Term.DELAY, Term.WAVENUMBER_SLOPE]
        (delay_std, slope_std), wavenumber_std = stds[searched], stds[Term.WAVENUMBER]
        z_scores = np.linspace(-3, 3, int(np.clip(12 * wavenumber_std * np.ptp(distance_mm), 13, 301)) | 1)
        delays, slopes = np.linspace(-2, 3, 11) * delay_std, np.linspace(-3, 3, 13) * slope_std
        lags = delays[:, None, None] + slopes[:, None] * distance_mm
        matched = spectra * mode.propagate_pulse(distance_mm).conj()
        sums = np.einsum("abpf,pf->abp", np.exp(1j * lags[..., None] * self.lobe.detuning), matched)
        sums = sums @ np.exp(1j * np.outer(distance_mm, z_scores * wavenumber_std)) / len(distance_mm)
        # Evenly spaced sensors cannot distinguish a wavenumber from its aliases, so large corrections are penalized.
        penalty = ((delays / delay_std) ** 2)[:, None, None] + ((slopes / slope_std) ** 2)[:, None] + z_scores**2
        best = np.unravel_index(np.argmax(np.abs(sums) * (1 - 0.003 * penalty)), sums.shape)
        log_gain, coefficients = np.log(sums[best] + 1e-30), np.zeros(len(Term))
        coefficients[[Term.GAIN, Term.PHASE]] = log_gain.real, log_gain.imag
        coefficients[[*searched, Term.WAVENUMBER]] = (
            delays[best[0]],
            slopes[best[1]],
            z_scores[best[2]] * wavenumber_std,
        )
        return float(np.abs(sums[best])), _Component(mode, coefficients, 1)

    def _refine_components(self, components: list[_Component]) -> tuple[list[_Component], Array]:
        """Run Gauss-Newton steps on all components, with a prior at the nominal values. Also return the residual."""
        terms, modes = self.terms, [each.mode for each in components]
        pulses = np.stack([mode.propagate_pulse(self.distance_mm) for mode in modes])
        coefficients = np.stack([each.coefficients for each in components])
        precision = np.block([[self._get_prior_precision(mode) * (mode is other) for other in modes] for mode in modes])
        for _ in range(12):
            models = pulses * np.exp(np.moveaxis(terms @ coefficients.T, -1, 0))
            total = self._remove_crosstalk(models.sum(axis=0))
            residual = _downweight_path_gains(self.spectra - total, total)
            jacobian = self._remove_crosstalk(models[:, None] * np.moveaxis(terms, -1, 0))
            jacobian = _downweight_path_gains(jacobian, total).reshape(len(precision), -1)
            # The residual consists of other waves, not of white noise, so a path has few degrees of freedom.
            prior = precision * (_compute_energy(residual) + 1e-6 * self.energy) / (4 * len(residual))
            gradient = (jacobian.conj() @ residual.ravel()).real - prior @ coefficients.ravel()
            step = np.linalg.solve((jacobian.conj() @ jacobian.T).real + prior, gradient).reshape(coefficients.shape)
            step_rad = np.sqrt(np.max(np.abs(terms @ step.T).transpose(2, 0, 1) ** 2 @ np.abs(self.lobe.pulse) ** 2))
            coefficients += step / max(1, step_rad)
        fractions = [_compute_energy(model) / self.energy for model in models]
        return list(map(_Component, modes, coefficients, fractions)), self.spectra - total

    def _get_prior_stds(self, mode: ExcitedMode) -> Array:
        """The standard deviation of each ``Term``."""
        k, slope = 2 * np.pi / mode.wavelength_mm, 2 * np.pi * self.lobe.centre_mhz / mode.group_speed_mm_us
        delay_rad = np.pi if self.delay_us is None else 1e-6
        return np.array([1e3, 1e3, 2, 3, delay_rad, k / 100, SPEED_STD * k, SPEED_STD * slope, SPEED_STD * k / 2])

    def _get_prior_precision(self, mode: ExcitedMode) -> Array:
        """An error in modulus or thickness changes the phase speed and the group speed together."""
        stds, correlated = self._get_prior_stds(mode), [Term.WAVENUMBER, Term.WAVENUMBER_SLOPE]
        whitening = np.diag(1 / stds)
        whitening[Term.WAVENUMBER_SLOPE, correlated] = 3 * np.array([-0.85, 1]) / stds[correlated]
        return whitening.T @ whitening

    def _remove_crosstalk(self, spectra: Array) -> Array:
        """Project out the undelayed pulse, which reaches a receiver through the wiring."""
        return spectra - (spectra @ self.lobe.pulse.conj())[..., None] * self.lobe.pulse


def _make_terms(distance_mm: Array, lobe: MainLobe) -> Array:
    """``[path, frequency, Term]``: the derivatives of the log spectrum with respect to the coefficients."""
    d, u = np.broadcast_arrays(distance_mm[:, None], lobe.detuning)
    return np.stack([u**0, 1j * u**0, u, u**2, -1j * u, -d, -1j * d, -1j * d * u, -1j * d * u**2], axis=-1)


def _compute_energy(values: Array) -> float:
    return float(np.vdot(values, values).real)


def _downweight_path_gains(values: Array, model: Array) -> Array:
    """Attenuate the part of ``values`` along each path's ``model``, which a gain or trigger error would explain."""
    unit = model / (np.linalg.norm(model, axis=-1, keepdims=True) + 1e-30)
    return values - 0.8 * np.sum(values * unit.conj(), axis=-1, keepdims=True) * unit
