"""The exact scattering of A0 and S0 by a round patch of a plate, by matching cylindrical modes at its rim.

Walls are isotropic in their plane. Time dependence is exp(iωt), so outgoing waves are H⁽²⁾.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from wavelocus.schema import Array
from wavelocus.simulation.fullwave.section import Operator, ThicknessBasis, U, V, W, Wall

REGULARIZATION = 1e-7
"""A relative stiffness against all gradients, which makes every wavenumber finite."""
_VALUES = [Operator.VALUE, Operator.SMOOTHED_X, Operator.SMOOTHED_Y]


class WallModes(NamedTuple):
    """All plane waves exp(-ikx) of a wall that propagate or decay along x, at one frequency."""

    wavenumbers: Array
    shapes: Array
    """``[field, mode]``"""
    traction: Array
    """``[(value, x-derivative, y-derivative), field, field]``: the traction on a face whose normal is x."""
    components: Array
    """``[field]``: U, V or W."""


def solve_wall_modes(basis: ThicknessBasis, wall: Wall, omega: float) -> WallModes:
    stiffness, mass = basis.integrate_wall(wall)
    size, along = len(mass), stiffness[Operator.DERIVATIVE_X]
    coupling, quadratic = along[:, _VALUES].sum(axis=1), along[:, Operator.DERIVATIVE_X]
    quadratic = quadratic + REGULARIZATION * quadratic.max() * np.eye(size)
    constant = stiffness[_VALUES][:, :, _VALUES].sum(axis=(0, 2)) - omega**2 * mass
    # For exp(sx): (constant + s (couplingᵀ - coupling) - s² quadratic) shape = 0.
    lower = linalg.solve(quadratic, np.hstack([constant, coupling.T - coupling]))
    exponents, vectors = np.linalg.eig(np.vstack([np.eye(size, 2 * size, size), lower]))
    selected = np.argsort(exponents.real + 1e-4 * exponents.imag)[:size]
    traction = np.array([coupling, quadratic, along[:, Operator.DERIVATIVE_Y]])
    return WallModes(1j * exponents[selected], vectors[:size, selected], traction, np.transpose(basis.fields)[0])


def find_bending_wavenumber(basis: ThicknessBasis, wall: Wall, omega: float) -> float:
    """That of A0, in rad/mm."""
    modes = solve_wall_modes(basis, wall, omega)
    return float(modes.wavenumbers[_find_fundamental_modes(basis, modes)[0][0]].real)


def compute_disc_scattering(
    basis: ThicknessBasis, wall: Wall, patches: Sequence[Wall], omega: float, radii_mm: Array, order_count: int
) -> Array:
    """``[patch, radius, order, scattered, incident]`` for (A0, S0), where a patch replaces ``wall`` in a disc.

    An incident wave J_n(kr) exp(inφ) causes that multiple of H_n(kr) exp(inφ). Both modes carry equal power.
    """
    outer, orders, size = solve_wall_modes(basis, wall, omega), np.arange(order_count)[:, None], len(basis.fields)
    indices, scales = _find_fundamental_modes(basis, outer)
    modes = outer._replace(wavenumbers=outer.wavenumbers[indices], shapes=outer.shapes[:, indices] * scales)
    incident = _evaluate_rim(modes, special.jve, radii_mm, orders)
    scattered, amplitudes = _evaluate_rim(outer, special.hankel2e, radii_mm, orders), []
    for patch in patches:
        if patch.layers:
            inner = _evaluate_rim(solve_wall_modes(basis, patch, omega), special.jve, radii_mm, orders)
            solution = np.linalg.solve(np.concatenate([scattered, -inner], axis=-1), -incident)
        else:
            solution = np.linalg.solve(scattered[..., size:, :], -incident[..., size:, :])
        amplitudes.append(solution[..., indices, :])
    return np.array(amplitudes) * (np.exp(1j * np.outer(radii_mm, modes.wavenumbers)) / scales)[:, None, :, None]


def _find_fundamental_modes(basis: ThicknessBasis, modes: WallModes) -> tuple[Array, Array]:
    """The indices of A0 and S0, and the factors that give them unit power and a positive u on the top face."""
    k, weights = modes.wavenumbers, np.abs(modes.shapes) ** 2
    is_symmetric = np.array([(degree + (component == W)) % 2 == 0 for component, degree in basis.fields])
    is_lamb = (np.abs(k.imag) < 1e-3 * np.abs(k.real)) & ((modes.components != V) @ weights > weights.sum(axis=0) / 2)
    is_s = is_symmetric @ weights > weights.sum(axis=0) / 2
    indices = np.array([np.argmax(k.real * (is_lamb & mask)) for mask in (~is_s, is_s)])
    shapes = modes.shapes[:, indices]
    tractions = modes.traction[0] @ shapes - 1j * k[indices] * (modes.traction[1] @ shapes)
    power = np.abs((shapes.conj() * tractions).sum(axis=0).imag)
    surface = basis.evaluate_displacements(basis.thickness_mm / 2)[U, 0] @ shapes
    # A cylindrical wave carries the power per unit width of its plane wave, times 4 / k.
    return indices, np.abs(surface) / surface * np.sqrt(k[indices].real / power)


def _evaluate_rim(modes: WallModes, bessel: np.ufunc, radii_mm: Array, orders: Array) -> Array:
    """``[radius, order, displacement then traction, mode]`` at φ = 0, where x is radial and y is tangential."""
    k, radius = modes.wavenumbers, radii_mm[:, None, None]
    z = k * radius
    table = bessel(np.arange(len(orders) + 1)[:, None], z)
    value = table[:, :-1]
    ratio = orders * value / z
    slope = ratio - table[:, 1:]
    curvature, ratio_slope = (orders**2 / z**2 - 1) * value - slope / z, (orders * slope - ratio) / z
    u, v, w = (modes.shapes[modes.components == component][:, None, None] for component in (U, V, W))
    radial, tangential = 1j * u * slope + v * ratio, 1j * v * slope - u * ratio
    turn = 1j * orders / radius
    parts = {
        U: (radial, k * (1j * u * curvature + v * ratio_slope), turn * radial - tangential / radius),
        V: (tangential, k * (1j * v * curvature - u * ratio_slope), turn * tangential + radial / radius),
        W: (w * value, k * w * slope, turn * w * value),
    }
    fields = np.empty((3, len(modes.components), *value.shape), complex)
    for component, values in parts.items():
        fields[:, modes.components == component] = values
    return np.moveaxis(np.concatenate([fields[0], np.tensordot(modes.traction, fields, ((0, 2), (0, 1)))]), 0, 2)
