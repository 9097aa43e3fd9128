"""The nominal wavenumbers of a plate or a block, and the plausibility of a measured speed."""

from collections.abc import Iterable

import numpy as np

from wavelocus.configs.materials import Material
from wavelocus.configs.setup import Setup
from wavelocus.configs.specimen import Plate
from wavelocus.errors import InputError
from wavelocus.physics import lamb
from wavelocus.schema import Array

FUNDAMENTAL_MODES = ("A0", "S0")
DEFAULT_MATERIAL = Material.model_validate("aluminium")
"""Replaces a material that the study does not give. Callers scale its speeds."""
SOLID_SPEED_RANGE_MM_US = (0.7, 15.0)
"""Of the first arrival, from a plastic sheet to a carbon laminate along its fibres."""
METAL_SPEED_MM_US, MAX_METAL_SPEED_MM_US = 5, 7
"""The typical and the highest speed of the first arrival in a metal."""
SPEED_RATIO_RANGE = (0.5, 1.6)
"""A plausible speed, relative to the lowest and the highest nominal speed."""
UNIT_LENGTHS_MM = {"metres": 1000, "feet": 304.8, "inches": 25.4, "centimetres": 10, "micrometres": 0.001}


def compute_nominal_wavenumbers(setup: Setup, frequency_mhz: Array) -> dict[str, Array]:
    """Each mode's wavenumbers in rad/mm, the mode to image first. Empty for a plate of unknown material."""
    specimen, wave, omega = setup.specimen, setup.wave, 2 * np.pi * frequency_mhz
    if wave.speed_m_s:
        return {wave.mode or "constant speed": omega / wave.speed_m_s * 1000}
    if not isinstance(specimen, Plate):
        if specimen.material is None:
            raise InputError("specimen.material: is required for a block, unless wave.speed_m_s is given.")
        speeds = {"L": specimen.material.longitudinal_m_s, "T": specimen.material.shear_m_s}
        if (name := wave.mode or "L") not in speeds:
            raise InputError(f"wave.mode: must be L (longitudinal) or T (shear) for a block, not {name}.")
        return {name: omega / speeds[name] * 1000}
    if specimen.thickness_mm is None:
        raise InputError("specimen.thickness_mm: is required for an array on a plate, unless wave.speed_m_s is given.")
    if specimen.material is None:
        return {}
    names = dict.fromkeys([wave.mode or "A0", *FUNDAMENTAL_MODES])
    curves = {name: lamb.wavenumber(name, frequency_mhz, specimen.material, specimen.thickness_mm) for name in names}
    if wave.mode and np.isnan(curves[wave.mode]).any():
        raise InputError(f"wave.mode: {wave.mode} does not propagate over the burst's band. Choose A0 or S0.")
    return curves


def check_first_arrival_speed(setup: Setup, speed: float, nominal_speeds: Iterable[float] = ()) -> bool:
    """Return whether ``speed``, in mm/µs, is plausible. Raise if positions in another length unit would explain it."""
    expected = list(nominal_speeds)
    if setup.wave.speed_m_s:
        expected.append(setup.wave.speed_m_s / 1000)
    low, high = SOLID_SPEED_RANGE_MM_US
    if expected:
        low = min(expected) * SPEED_RATIO_RANGE[0]
        high = max(max(expected) * SPEED_RATIO_RANGE[1], MAX_METAL_SPEED_MM_US)
    if low < speed < high:
        return True
    reference = max(expected, default=METAL_SPEED_MM_US)
    log_error, unit = min((abs(np.log(speed * length / reference)), unit) for unit, length in UNIT_LENGTHS_MM.items())
    if not low < speed * UNIT_LENGTHS_MM[unit] < high or (setup.wave.speed_m_s and log_error > np.log(2)):
        return False
    raise InputError(
        f"sensors_mm: at these positions the first arrivals in the baseline travel at {speed * 1000:.3g} m/s, which no "
        f"guided wave in this plate does. They seem to be in {unit}: multiply them by {UNIT_LENGTHS_MM[unit]:g}. "
        "Give every length in millimetres, and check the files' time unit. If that speed is right, give wave.speed_m_s."
    )
