"""Spectral elements through the thickness of a layered plate or a tube's wall.

A wave travels along x; z is normal to the wall, and y runs across the plate or around the tube. The displacement is
(X sin φ, Y sin φ, Z cos φ) with φ = kx·x + ky·y - ωt, which makes every matrix real if each layer is symmetric about
its own mid-plane, as a ply is. X, Y and Z are continuous in z, and polynomials within each layer.
"""

from collections.abc import Sequence
from functools import cache
from math import ceil, inf, log, sqrt
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy import linalg, sparse

from wavelocus.errors import InputError
from wavelocus.physics.elasticity import Layer, rotate_stiffness
from wavelocus.schema import Array

# The strain [6] that each displacement [3] contributes: times kx, times ky, by its z derivative, and times curvature.
_ALONG, _ACROSS, _NORMAL, _CURVED = np.zeros((4, 6, 3))
_ALONG[[0, 5, 4], [0, 1, 2]] = _ACROSS[[5, 1, 3], [0, 1, 2]] = 1, 1, -1
_NORMAL[[4, 3, 2], [0, 1, 2]] = 1
_CURVED[[3, 1], [1, 2]] = -1, 1


class StrainOperator(NamedTuple):
    """The matrices of B = ``constant`` + kx ``along`` + ky ``across``, whose singular values are the frequencies ω.

    B maps the nodal displacements, each times the root of its mass, to the roots of the strain energy.
    """

    constant: sparse.csr_array
    along: sparse.csr_array
    across: sparse.csr_array


class CrossSection:
    """The ``layers``, resolved up to ``max_frequency_mhz``. ``radius_mm`` is that of a tube's mid-surface."""

    def __init__(
        self, layers: Sequence[Layer], max_frequency_mhz: float, max_wavelengths: float, radius_mm: float = inf
    ) -> None:
        self.thickness_mm = layers[-1].top_mm - layers[0].bottom_mm
        self.length_scale_mm = self.thickness_mm if radius_mm == inf else radius_mm
        self.shear_speed_mm_us = min(sqrt(np.linalg.eigvalsh(x.stiffness[3:5, 3:5])[0] / x.density) for x in layers)
        """Of the slowest bulk wave along z."""
        self.wavelength_count = max_frequency_mhz * self.thickness_mm / self.shear_speed_mm_us
        """The thickness in wavelengths of that wave."""
        if self.wavelength_count > max_wavelengths:
            limit_khz = 1000 * max_wavelengths * self.shear_speed_mm_us / self.thickness_mm
            kind = "laminate" if radius_mm == inf else "tube"
            raise InputError(f"The modes of this {kind} are computed up to {limit_khz:.0f} kHz. Lower the frequencies.")

        heights, weights, derivatives = [], [], []
        for layer in layers:
            half_mm = (layer.top_mm - layer.bottom_mm) / 2
            nodes, unit_weights, derivative = _make_lobatto_element(self._choose_degree(layer, radius_mm))
            heights.append(layer.bottom_mm + half_mm * (1 + nodes))
            weights.append(half_mm * unit_weights * (1 + heights[-1] / radius_mm))
            derivatives.append(derivative / half_mm)
        # The quadrature points are the nodes, with those on an interface repeated.
        self._layer_index = np.repeat(np.arange(len(layers)), list(map(len, heights)))
        points, weight = np.arange(len(self._layer_index)), np.concatenate(weights)
        node_index = points - self._layer_index
        mass = np.bincount(node_index, weight * np.array([layer.density for layer in layers])[self._layer_index])
        gather = sparse.csr_array((mass[node_index] ** -0.5, (points, node_index)))
        self.node_count = len(mass)
        self.stiffness = np.array([layer.stiffness for layer in layers])
        self.is_symmetric = all(
            np.allclose([a.bottom_mm, a.density, *a.stiffness.flat], [-b.top_mm, b.density, *b.stiffness.flat])
            for a, b in zip(layers, reversed(layers), strict=True)
        )
        """Whether the layers are symmetric about the mid-plane."""
        self._root_weight = np.sqrt(weight)[:, None, None]
        self._curvature = 1 / (radius_mm + np.concatenate(heights))[:, None, None]
        self._value, self._derivative = (
            sparse.kron(matrix, sparse.eye_array(3), "csr")
            for matrix in (gather, sparse.block_diag(derivatives) @ gather)
        )

    def assemble_operator(self, angle_rad: float = 0, circumferential_order: int = 0) -> StrainOperator:
        """For a wave along ``angle_rad`` in a plate, or with ``circumferential_order`` periods around a tube."""
        factors = np.linalg.cholesky(rotate_stiffness(self.stiffness, -angle_rad), upper=True)
        factors = self._root_weight * factors[self._layer_index]
        indices = np.arange(len(factors) + 1)
        normal, curved, along, across = (
            sparse.bsr_array((factors @ strain, indices[:-1], indices)).tocsr()
            for strain in (_NORMAL, self._curvature * (_CURVED + circumferential_order * _ACROSS), _ALONG, _ACROSS)
        )
        return StrainOperator(
            normal @ self._derivative + curved @ self._value, along @ self._value, across @ self._value
        )

    def make_subspace(self, axes: Sequence[int] = (0, 1, 2), parity: int = 0) -> sparse.csr_array:
        """Orthonormal columns that span the displacements along ``axes``.

        A ``parity`` of 1 or -1 keeps those that are symmetric or antisymmetric about the mid-plane.
        """
        index = np.arange(3 * self.node_count).reshape(-1, 3)
        own, mirrored, sign = index[:, axes], index[::-1, axes], np.broadcast_to([1, 1, -1], index.shape)[:, axes]
        is_kept = (own < mirrored) | ((own == mirrored) & (sign == parity)) | (parity == 0)
        own, mirrored, sign = own[is_kept], mirrored[is_kept], parity * sign[is_kept]
        scale, columns = 1 / np.sqrt(1 + sign**2 + 2 * sign * (own == mirrored)), np.arange(len(own))
        entries = np.r_[scale, scale * sign], (np.r_[own, mirrored], np.r_[columns, columns])
        return sparse.csr_array(entries, shape=(index.size, len(own)))

    def _choose_degree(self, layer: Layer, radius_mm: float) -> int:
        """The terms resolve bending, the shortest wavelength, and the stress concentration around a narrow bore."""
        fraction = round((layer.top_mm - layer.bottom_mm) / self.thickness_mm, 9)
        radius_ratio = (1 + layer.top_mm / radius_mm) / (1 + layer.bottom_mm / radius_mm)
        wave_terms = 4 * sqrt(fraction * (1 + self.wavelength_count)) + fraction * (1 + 3 * self.wavelength_count)
        return ceil(1 + wave_terms + 3 * log(radius_ratio))


@cache
def _make_lobatto_element(degree: int) -> tuple[Array, Array, Array]:
    """The Gauss-Lobatto nodes on [-1, 1], their weights, and the matrix that differentiates nodal values."""
    polynomial = legendre.Legendre.basis(degree)
    nodes = np.r_[-1, polynomial.deriv().roots().real, 1]
    slopes = legendre.legval(nodes, legendre.legder(np.eye(degree + 1))).T
    derivative = slopes @ linalg.inv(legendre.legvander(nodes, degree))
    return nodes, 2 / (degree * (degree + 1) * polynomial(nodes) ** 2), derivative
