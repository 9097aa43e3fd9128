"""Roots of the Rayleigh-Lamb equations, in units of half the thickness and of the shear speed.

With p² = ratio·ω² − k² and q² = ω² − k², the equations are

    symmetric       tan q = −R tan p            R = 4k²pq / (q² − k²)²
    antisymmetric   tan q = −tan p / R

Written as a phase, q + arctan(R tan p) with the arctangent unwrapped along p, branch n is where the phase equals nπ.
Each branch thus has a function of its own that changes sign on it and nowhere else. Nothing is traced from point to
point, so no root is missed and none is given to a neighbouring branch, however close the two come.
"""

from math import atan2, cos, hypot, nan, pi, sin, sqrt, tanh

import numpy as np

from wavelocus.jit import njit
from wavelocus.schema import Array

Branch = tuple[bool, int, float]
"""Whether it is symmetric, its order, and the ratio (shear speed / longitudinal speed)²."""

_kernel = njit(cache=True, error_model="numpy")

MAX_SLOWNESS = 1.5
"""No isotropic solid has a Rayleigh wave slower than 0.69 of its shear wave."""


@_kernel
def _compute_tanhc(x: float) -> float:
    return tanh(x) / x if x else 1.0


@_kernel
def _compute_a0_residual(k: float, omega: float, ratio: float) -> float:
    """The antisymmetric equation for imaginary p and q, arranged to avoid cancellation in a thin plate."""
    a2, b2 = k * k - ratio * omega**2, k * k - omega**2
    if b2 <= 0:
        return 1.0
    if k < 0.03:
        difference = (1 - ratio) * omega**2 * (-1 / 3 + 2 / 15 * (a2 + b2) - 17 / 315 * (a2 * a2 + a2 * b2 + b2 * b2))
    else:
        difference = _compute_tanhc(sqrt(a2)) - _compute_tanhc(sqrt(b2))
    return _compute_tanhc(sqrt(a2)) + 4 * k * k * b2 * difference / omega**4


@_kernel
def _compute_residual(branch: Branch, k: float, omega: float) -> float:
    """Positive where ``omega`` lies above the branch, and negative below."""
    symmetric, order, ratio = branch
    if order == 0 and not symmetric:
        return _compute_a0_residual(k, omega, ratio)
    p2, q2 = ratio * omega**2 - k * k, omega**2 - k * k
    p, q, uncoupled = sqrt(abs(p2)), sqrt(max(q2, 0.0)), (q2 - k * k) ** 2
    if order == 0 and q2 <= 0:
        return _compute_tanhc(sqrt(-q2)) - 4 * k * k * p * tanh(p) / uncoupled
    coupled = 4 * k * k * q
    if p2 <= 0:
        phase = -atan2(coupled * p * tanh(p), uncoupled) if symmetric else atan2(uncoupled * _compute_tanhc(p), coupled)
    else:
        period_start = pi * np.rint(p / pi)
        numerator, denominator = (coupled * p, uncoupled) if symmetric else (uncoupled, coupled * p)
        phase = period_start + atan2(numerator * sin(p - period_start), denominator * cos(p - period_start))
    # Dividing by q joins S0's phase to its form above, where the wave falls below the shear speed.
    return q + phase - order * pi if order else 1 + phase / q


@_kernel
def _find_root(branch: Branch, start: complex, end: complex) -> complex:
    """The point k + iω of ``branch`` between ``start`` and ``end``, by the Illinois method; NaN if not bracketed."""
    start_residual = _compute_residual(branch, start.real, start.imag)
    end_residual = _compute_residual(branch, end.real, end.imag)
    if not start_residual * end_residual <= 0:
        return complex(nan, nan)
    for _ in range(200):
        width = abs(end.real - start.real) + abs(end.imag - start.imag)
        if end_residual == 0 or width <= 1e-13 * min(end.real, end.imag):
            break
        point = end + (start - end) * (end_residual / (end_residual - start_residual))
        if point == end:
            break
        residual = _compute_residual(branch, point.real, point.imag)
        if residual * end_residual < 0:
            start, start_residual = end, end_residual
        else:
            start_residual /= 2
        end, end_residual = point, residual
    return end


@_kernel
def solve_frequency(branch: Branch, k: float) -> float:
    """The frequency of a branch of order 1 or more."""
    return _find_root(branch, complex(k, k), complex(k, hypot(k, (branch[1] + 1) * pi))).imag


@_kernel
def _compute_group_speed(branch: Branch, k: float, omega: float) -> float:
    """dω/dk at a point of the branch, as a central difference."""
    step = 1e-4 * k
    # No group speed exceeds the longitudinal speed, and ω grows at most as k².
    bracket = 1j * min(2 * step / sqrt(branch[2]), 1e-3 * omega)
    upper, lower = complex(k + step, omega), complex(k - step, omega)
    change = _find_root(branch, upper - bracket, upper + bracket)
    change -= _find_root(branch, lower - bracket, lower + bracket)
    return change.imag / (2 * step)


@_kernel
def find_turning_point(branch: Branch) -> float:
    """The wavenumber of zero group speed, above which the frequency increases; zero if it increases everywhere."""
    if branch[1] == 0:
        return 0.0
    upper_k = (branch[1] + 1) * pi
    lower_k = upper_k
    while not _compute_group_speed(branch, lower_k, solve_frequency(branch, lower_k)) < 0:
        upper_k, lower_k = lower_k, lower_k * 0.9
        if lower_k < 0.01:
            return 0.0
    for _ in range(24):
        middle = (upper_k + lower_k) / 2
        if _compute_group_speed(branch, middle, solve_frequency(branch, middle)) < 0:
            lower_k = middle
        else:
            upper_k = middle
    return upper_k


@_kernel
def solve_wavenumbers(branch: Branch, omegas: Array, backward: bool) -> Array:
    """The wavenumbers of ``branch`` at ``omegas``, and NaN where it does not propagate."""
    symmetric, order, ratio = branch
    turning_k = find_turning_point(branch)
    roots = np.full(len(omegas), nan)
    for index, omega in enumerate(omegas):
        if not omega > 0:
            roots[index] = 0.0 if omega == 0 and order == 0 else nan
            continue
        if order:
            low, high = (0.0, turning_k) if backward else (turning_k, omega)
        elif symmetric:
            low, high = 0.99 * omega * sqrt(ratio), MAX_SLOWNESS * omega
        else:
            thin_plate = sqrt(omega * sqrt(0.75 / (1 - ratio)))
            low, high = max(0.99 * thin_plate, omega), 1.01 * thin_plate + MAX_SLOWNESS * omega
        roots[index] = _find_root(branch, complex(low, omega), complex(high, omega)).real
    return roots


@_kernel
def compute_group_speeds(branch: Branch, ks: Array, omegas: Array) -> Array:
    """Group speeds at points of the branch."""
    return np.array([_compute_group_speed(branch, ks[index], omegas[index]) for index in range(len(ks))])
