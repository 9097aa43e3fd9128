"""The modes from which the coherent fit starts: from the material or the envelopes, with a global search for phase."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage, signal
from scipy.optimize import differential_evolution

from wavelocus.configs.specimen import Plate
from wavelocus.families.plate.coherent import waves
from wavelocus.families.plate.coherent.waves import Spectrum, WaveMode, WaveModel, compute_harmonics
from wavelocus.physics import lamb, laminate
from wavelocus.physics.nominal import FUNDAMENTAL_MODES
from wavelocus.schema import Array
from wavelocus.signals.analytic import compute_moving_average
from wavelocus.simulation.instrument import compute_phasor

RAY_COUNT = 7
"""The searches use each path's shortest rays."""
TERMS = slice(4)
"""The searched terms of a slowness: the mean, cos 2ψ, sin 2ψ and cos 4ψ."""
ENVELOPE_BOUNDS = (0, 2), (-0.35, 0.35), (-0.35, 0.35), (-0.15, 0.15)
"""Of the attenuation in nepers over the median path, and the other terms relative to the mean."""
PHASE_STEP_RAD = 0.7
"""The step of the search for phase, over a ray of mean length."""
MAX_AXIS_LENGTHS = 256, 48, 48, 24


def compute_nominal_modes(plate: Plate, spectrum: Spectrum) -> Iterator[WaveMode]:
    """A0 and S0 of a plate with a thickness, and a material or a layup."""
    offsets, directions = spectrum.offsets[-1] * np.linspace(-1, 1, 5), np.radians(np.arange(180))
    frequency_mhz = spectrum.centre_mhz * (1 + offsets)
    nominal = stiffened = _compute_wavenumbers(plate, frequency_mhz)
    if added_mm := [feature.thickness_mm for feature in plate.features if feature.kind == "stiffener"]:
        thicker = plate.model_copy(update={"thickness_mm": np.median(added_mm) + (plate.thickness_mm or 0)})
        stiffened = _compute_wavenumbers(thicker, frequency_mhz)
    harmonics = compute_harmonics(np.exp(1j * directions), waves.HARMONIC_COUNT)
    for name in FUNDAMENTAL_MODES:
        # The phase along a ray is stationary with respect to the direction of its wave vector.
        projections = np.abs(np.cos(directions - directions[:, None]))[..., None]
        along_rays = (signal.resample(nominal[name], len(directions)) * projections).max(axis=1)
        wavenumbers = np.zeros((waves.FEATURE_COUNT, len(offsets)))
        wavenumbers[waves.LENGTH] = np.linalg.lstsq(harmonics, along_rays)[0]
        wavenumbers[waves.STIFFENER_LENGTH] = (stiffened[name] - nominal[name]).mean(axis=0)
        yield WaveMode(name, -1j * spectrum.fit_polynomials(offsets, wavenumbers))


def _compute_wavenumbers(plate: Plate, frequency_mhz: Array) -> dict[str, Array]:
    """``[angle, frequency]`` for each mode, at equal steps from 0 to π."""
    if plate.material and plate.thickness_mm:
        arguments = frequency_mhz, plate.material, plate.thickness_mm
        return {name: lamb.wavenumber(name, *arguments)[None] for name in FUNDAMENTAL_MODES}
    curves = laminate.compute_polar_curves(frequency_mhz, plate, np.arange(0, 180, 7.5))
    return {name: 2 * np.pi * frequency_mhz / speeds.phase for name, speeds in curves.items()}


def fit_envelopes(model: WaveModel, observed: Array, noise_power: Array, speeds_mm_us: ArrayLike) -> Array:
    """The coefficients of a non-dispersive mode that matches the strongest arrivals in ``observed[path, sample]``."""
    spectrum, coefficients = model.spectrum, np.zeros((waves.FEATURE_COUNT, waves.POWER_COUNT), complex)
    coefficients[0, 0], omega = -1j, 2 * np.pi * spectrum.centre_mhz
    rays = model.trace_paths(WaveMode("A0", coefficients))
    lengths_mm, energy = rays.features[:, :RAY_COUNT, TERMS], np.abs(rays.amplitude[:, :RAY_COUNT, None]) ** 2
    is_clear = (noise_power < np.mean(np.abs(observed) ** 2, axis=1, keepdims=True)).astype(np.float32)[:, None]
    envelopes = np.abs(observed)[:, None] * is_clear
    envelopes, median_mm = (
        envelopes / (np.linalg.norm(envelopes, axis=2, keepdims=True) + 1e-30),
        np.median(lengths_mm[:, 0, 0]),
    )
    delays_us = np.arange(0, np.ptp(spectrum.time_us), spectrum.interval_us / 4)
    pulses = np.abs(compute_phasor(-omega * np.outer(delays_us, spectrum.offsets)) @ spectrum.synthesis) ** 2

    def get_slowness(vectors: Array) -> Array:
        return np.exp(-vectors[0]) * np.concatenate([np.ones_like(vectors[:1]), vectors[2:]])

    def compute_loss(vectors: Array) -> Array:
        rows = np.rint(lengths_mm @ get_slowness(vectors) / delays_us[1]).astype(int).clip(0, len(pulses) - 1)
        energies = (energy * np.exp(-2 * vectors[1] * lengths_mm[..., :1] / median_mm)).astype(np.float32)
        predicted = np.sqrt(np.einsum("plh,plht->pht", energies, pulses[rows]) * is_clear + 1e-20)
        return -(np.vecdot(predicted, envelopes) / np.linalg.norm(predicted, axis=2)).mean(axis=0)

    bounds = np.log(speeds_mm_us), *ENVELOPE_BOUNDS
    best = differential_evolution(
        compute_loss, bounds, maxiter=40, tol=0, rng=0, polish=False, updating="deferred", vectorized=True
    )
    coefficients[TERMS, :2] = -1j * omega * get_slowness(best.x)[:, None]
    coefficients[0, 0] -= best.x[1] / median_mm
    return coefficients


def search_phases(
    model: WaveModel, mode: WaveMode, observed: Array, noise_power: Array, bounds: Sequence[Array], count: int
) -> list[WaveMode]:
    """Copies of ``mode`` at the ``count`` best maxima of its correlation with ``observed``, each with its strength.

    ``bounds`` has the interval of each of the wavenumber's ``TERMS``. The group delays stay as they are.
    """
    rays, power = model.trace_paths(mode), np.abs(observed) ** 2
    pulses = model.compute_ray_spectra(mode, rays)[:, :RAY_COUNT] @ model.spectrum.synthesis
    weights = 1 / (noise_power + 0.3 * compute_moving_average(power, 3) + power.mean(axis=1, keepdims=True))
    products = np.vecdot(pulses, (weights * observed)[:, None])
    energies = (np.abs(pulses) ** 2 * weights[:, None]).sum(axis=(1, 2))
    coefficients = products / np.sqrt(energies * (weights * power).sum(axis=1) + 1e-30)[:, None]
    lengths_mm = rays.features[:, :RAY_COUNT, TERMS].reshape(products.size, -1).T
    step = PHASE_STEP_RAD / np.average(lengths_mm[0], weights=np.abs(coefficients).ravel() + 1e-30)
    axes = [
        np.linspace(low, high, min(int((high - low) / step) + 1 + (high > low), length)) + term
        for (low, high), length, term in zip(bounds, MAX_AXIS_LENGTHS, mode.coefficients[TERMS, 0].imag, strict=True)
    ]
    # A ray's phase factor is a product over the terms, so one matrix product scores the whole grid.
    a, b, c, d = (compute_phasor(np.outer(axis, lengths)) for axis, lengths in zip(axes, lengths_mm, strict=True))
    a *= coefficients.ravel()
    scores = np.abs((a[:, None] * b).reshape(-1, products.size) @ (c[:, None] * d).reshape(-1, products.size).T)
    scores = scores.reshape([len(axis) for axis in axes])
    peaks, modes = np.flatnonzero(scores == ndimage.maximum_filter(scores, 3)), []
    for peak in peaks[np.argsort(-scores.flat[peaks])[:count]]:
        changes = np.array(
            [axis[index] for axis, index in zip(axes, np.unravel_index(peak, scores.shape), strict=True)]
        )
        values = mode.coefficients.copy()
        values[TERMS, 0] -= 1j * changes
        strength = np.exp(1j * changes @ lengths_mm) @ products.ravel() / (energies.sum() + 1e-30)
        values[waves.SOURCE.start, 0] = np.log(strength * np.sqrt(1 + changes[0] / mode.wavenumber) + 1e-6)
        modes.append(replace(mode, coefficients=values))
    return modes
