"""Lamb and shear-horizontal (SH) modes of a free isotropic plate.

Modes are numbered in order of frequency at a fixed wavenumber, symmetric (S) and antisymmetric (A) separately. A branch
that dips below its cut-off has two waves at one frequency: the backward one has the suffix ``b``, as in S1b.
"""

import re
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wavelocus.configs.materials import Material
from wavelocus.errors import InputError
from wavelocus.physics import rayleigh_lamb
from wavelocus.schema import Array


class ModeName(NamedTuple):
    family: str
    """A, S or SH."""
    order: int
    backward: bool = False

    @classmethod
    def parse(cls, name: str) -> "ModeName":
        match = re.fullmatch(r"(SH|S|A)(\d{1,4})(B?)", name.strip().upper())
        if not match or (match[3] and (match[1] == "SH" or int(match[2]) == 0)):
            raise InputError(f"{name!r} is not a mode of a plate. Write it like A0, S0, A1, S1b or SH0.")
        return cls(match[1], int(match[2]), bool(match[3]))

    def __str__(self) -> str:
        return f"{self.family}{self.order}{'b' * self.backward}"


class Speeds(NamedTuple):
    """In mm/µs. A backward wave's group speed is negative."""

    phase: Array
    group: Array


def wavenumber(mode: str, frequency_mhz: ArrayLike, material: Material, thickness_mm: float) -> Array:
    """In rad/mm, and NaN where the mode does not propagate.

    Examples
    --------
    >>> wavenumber("SH0", [0.1, 0.2], Material(longitudinal_m_s=6420, shear_m_s=3040), thickness_mm=2).round(3)
    array([0.207, 0.413])
    """
    omega = np.asarray(frequency_mhz, dtype=float) / _compute_frequency_scale_mhz(material, thickness_mm)
    return _solve_wavenumber(ModeName.parse(mode), omega, material) * 2 / thickness_mm


def speeds(mode: str, frequency_mhz: ArrayLike, material: Material, thickness_mm: float) -> Speeds:
    """Phase and group speed, and NaN where the mode does not propagate."""
    parsed, shear = ModeName.parse(mode), material.shear_m_s / 1000
    omega = np.asarray(frequency_mhz, dtype=float) / _compute_frequency_scale_mhz(material, thickness_mm)
    omega = np.where(omega == 0, 1e-30, omega)  # The speeds at zero frequency are limits.
    k = _solve_wavenumber(parsed, omega, material)
    if parsed.family == "SH":
        group_speed = k / omega
    else:
        group_speed = rayleigh_lamb.compute_group_speeds(_make_branch(parsed, material), k.ravel(), omega.ravel())
    with np.errstate(divide="ignore"):
        return Speeds(shear * omega / k, shear * group_speed.reshape(k.shape))


def band_mhz(mode: str, material: Material, thickness_mm: float) -> tuple[float, float]:
    """The frequencies between which a mode propagates. They are equal for a backward wave that does not exist."""
    parsed, scale_mhz = ModeName.parse(mode), _compute_frequency_scale_mhz(material, thickness_mm)
    if parsed.family == "SH" or parsed.order == 0:
        return parsed.order * np.pi / 2 * scale_mhz, np.inf
    branch = _make_branch(parsed, material)
    cutoff = rayleigh_lamb.solve_frequency(branch, 0.0)
    lowest = rayleigh_lamb.solve_frequency(branch, rayleigh_lamb.find_turning_point(branch))
    return min(lowest, cutoff) * scale_mhz, cutoff * scale_mhz if parsed.backward else np.inf


def modes_below(frequency_mhz: float, material: Material, thickness_mm: float) -> list[str]:
    """The names of the modes that propagate at any frequency below ``frequency_mhz``."""
    names = []
    for family in ("A", "S", "SH"):
        for order in count():
            if band_mhz(name := f"{family}{order}", material, thickness_mm)[0] >= frequency_mhz:
                break
            names.append(name)
            if family != "SH" and order and np.ptp(band_mhz(f"{name}b", material, thickness_mm)) > 0:
                names.append(f"{name}b")
    return names


def _compute_frequency_scale_mhz(material: Material, thickness_mm: float) -> float:
    """The frequency at which a shear wave's phase advances by one radian over half the thickness."""
    return material.shear_m_s / 1000 / (np.pi * thickness_mm)


def _make_branch(mode: ModeName, material: Material) -> rayleigh_lamb.Branch:
    return mode.family == "S", mode.order, (material.shear_m_s / material.longitudinal_m_s) ** 2


def _solve_wavenumber(mode: ModeName, omega: Array, material: Material) -> Array:
    if mode.family == "SH":
        cutoff = mode.order * np.pi / 2
        return np.sqrt(np.where(omega >= cutoff, omega**2 - cutoff**2, np.nan))
    k = rayleigh_lamb.solve_wavenumbers(_make_branch(mode, material), omega.ravel(), mode.backward)
    return k.reshape(omega.shape)
