"""Identification of the plate's two fundamental modes in the baseline, with or without a nominal material."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from wavelocus.configs.setup import Setup
from wavelocus.configs.specimen import Plate
from wavelocus.errors import InputError
from wavelocus.families.plate.calibration.arrivals import ArrivalFit
from wavelocus.families.plate.calibration.fit import BaselineFitter, ModelOrder
from wavelocus.families.plate.packets import FREQUENCY_OFFSETS
from wavelocus.families.plate.propagation import ModeParameters, PropagationModel, Pulse
from wavelocus.physics import lamb
from wavelocus.schema import Array

DISPERSION_EXPONENTS = {"S0": (0, -0.1, -0.3), "A0": (0.25, 0, 0.12, 0.45)}
"""The powers of frequency that are tried for a mode's group speed, starting with the default. S0 slows down as the
frequency rises, and the speed of A0 in a thin plate is proportional to its square root."""


def compute_nominal_modes(setup: Setup, pulse: Pulse) -> tuple[ModeParameters, ...]:
    """S0 and A0 for the study's material and thickness, if given. ``wave.mode`` replaces the one of its symmetry."""
    plate, centre_mhz, requested = setup.specimen, setup.excitation.frequency_mhz, setup.wave.mode or ""
    if not (isinstance(plate, Plate) and plate.material and plate.thickness_mm):
        if requested not in ("", "S0", "A0", "SH0"):
            raise InputError("wave.mode: without specimen.material and thickness_mm, choose S0, A0 or SH0.")
        return ()
    if requested and requested not in (names := lamb.modes_below(centre_mhz, plate.material, plate.thickness_mm)):
        raise InputError(
            f"wave.mode: at {1000 * centre_mhz:g} kHz this plate has no {requested}, only {', '.join(names)}."
        )
    frequency_mhz, modes = centre_mhz * _compute_relative_frequency(centre_mhz, pulse), []
    for name in (requested if requested.startswith(symmetry) else f"{symmetry}0" for symmetry in "SA"):
        speed_mm_us = float(lamb.speeds(name, centre_mhz, plate.material, plate.thickness_mm).group)
        wavenumber = np.nan_to_num(lamb.wavenumber(name, frequency_mhz, plate.material, plate.thickness_mm))
        lag = (wavenumber * speed_mm_us - 2 * np.pi * frequency_mhz) * pulse.interval_us
        modes.append(ModeParameters(name, speed_mm_us, lag - lag[len(lag) // 2]))
    return tuple(modes)


def fit_modes(
    fitter: BaselineFitter,
    arrival_fits: list[ArrivalFit],
    nominal_modes: tuple[ModeParameters, ...],
    pulse: Pulse,
    centre_mhz: float,
) -> PropagationModel:
    """The best model that optimisation reaches from any of the ``arrival_fits``."""
    dispersions = {
        name: [_compute_power_law_dispersion(exponent, centre_mhz, pulse) for exponent in exponents]
        for name, exponents in DISPERSION_EXPONENTS.items()
    }
    modes = nominal_modes or tuple(ModeParameters(name, 1, curves[0]) for name, curves in dispersions.items())
    gain, fits = 2 * np.abs(fitter.observed).max(axis=1) ** 2 * fitter.lengths_mm, []
    for arrivals in arrival_fits:
        template = PropagationModel(pulse, modes, arrivals.delay_us, gain, np.ones(len(gain)), arrivals.excess_mm)
        order = ModelOrder.ELLIPTIC if arrivals.ellipticity else ModelOrder.ISOTROPIC
        fit = fitter.select_initial_model(list(_generate_initial_models(template, arrivals)), order)
        fits.append(fitter.optimize_model(fit.model, order, iteration_count=10))
    fit = max(fits, key=lambda fit: fit.score)

    fit = fitter.optimize_model(replace(fit.model, jitter=0.008), fit.order, iteration_count=10, step_scale=0.5)
    for index, curves in enumerate(dispersions.values()):
        models = _vary_mode(fit.model, index, "spectral_tilt", (-3, -2, -1, 1, 2, 3))
        fit = fitter.select_alternative(fit, models, penalty=1)
        models = _vary_mode(fit.model, index, "dispersion", curves)
        fit = fitter.select_alternative(fit, models, penalty=6 if nominal_modes else 0)
    fit = fitter.select_alternative(fit, (replace(fit.model, jitter=jitter) for jitter in (0.004, 0.016, 0.03)))
    orders = (fit.order, ModelOrder.GENERAL) if fit.order == ModelOrder.ELLIPTIC else (fit.order,)
    fits = [fitter.optimize_model(fit.model, order, iteration_count=20, step_scale=0.5) for order in orders]
    return max(fits, key=lambda fit: fit.score).model


def _generate_initial_models(template: PropagationModel, arrivals: ArrivalFit) -> Iterator[PropagationModel]:
    """Models in which either mode arrives first, and the other has any plausible speed or is absent."""
    fast, slow = (replace(mode, anisotropy=np.array([arrivals.ellipticity, 0], complex)) for mode in template.modes)

    def make_model(speeds: tuple[float, float], energies: tuple[float, float]) -> PropagationModel:
        modes = zip((fast, slow), speeds, energies, strict=True)
        return replace(template, modes=tuple(replace(mode, speed_mm_us=v, energy=e) for mode, v, e in modes))

    speed = arrivals.speed_mm_us
    for ratio, energies in product(np.geomspace(0.12, 1.1, 56), ((1, 0.3), (0.05, 1))):
        yield make_model((speed, speed * ratio), energies)
    ratio = slow.speed_mm_us / fast.speed_mm_us if slow.speed_mm_us != fast.speed_mm_us else 0.5
    for energy in (1e-5, 1e-3):
        yield make_model((speed / ratio, speed), (energy, 1))
        yield make_model((speed, speed * ratio), (1, energy))


def _vary_mode(model: PropagationModel, index: int, field: str, values: Iterable[Any]) -> Iterator[PropagationModel]:
    for value in values:
        modes = list(model.modes)
        modes[index] = replace(modes[index], **{field: value})
        yield replace(model, modes=tuple(modes))


def _compute_relative_frequency(centre_mhz: float, pulse: Pulse) -> Array:
    return np.maximum(1 + FREQUENCY_OFFSETS / (pulse.interval_us * centre_mhz), 0.02)


def _compute_power_law_dispersion(exponent: float, centre_mhz: float, pulse: Pulse) -> Array:
    """The dispersion of a mode whose group speed is proportional to frequency to the power ``exponent``."""
    relative = _compute_relative_frequency(centre_mhz, pulse)
    lag = (relative ** (1 - exponent) - 1) / (1 - exponent) - (relative - 1)
    return 2 * np.pi * centre_mhz * pulse.interval_us * lag
