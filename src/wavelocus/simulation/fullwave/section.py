"""Three-dimensional elasticity, integrated through the wall.

The displacements u and v along x and y are Legendre series in z of some degree, and w along z is one of its own.
The coefficients are the *fields*. The transverse shear stresses are separate polynomials that vanish on both faces
(Reissner's mixed principle), so they are continuous between plies, and no shear correction factor is needed.
On a tube, x is axial, y is the arc length on the mid-surface, and z points outwards.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial import legendre
from scipy import linalg

from wavelocus.physics.elasticity import Layer
from wavelocus.schema import Array

U, V, W = range(3)
NORMAL_STRAINS, SHEAR_STRAINS = [0, 1, 2, 5], [3, 4]
"""The Voigt indices of the strains that follow from the displacements alone, and of the transverse shear strains."""
SLIP_COMPLIANCE = 1e4
"""Of a delamination, relative to the wall's transverse shear compliance."""


class Operator(IntEnum):
    """What a strain takes from a field. Within an element, the smoothed values have the degree of the derivative."""

    VALUE = 0
    DERIVATIVE_X = 1
    DERIVATIVE_Y = 2
    SMOOTHED_X = 3
    SMOOTHED_Y = 4


@dataclass(frozen=True)
class Wall:
    """The layers at one point of the plane. No layers is a void."""

    layers: Sequence[Layer]
    slip_heights_mm: tuple[float, ...] = ()
    """The z of interfaces that carry no shear stress."""

    def remove_material(self, top_mm: float) -> Self:
        """Return the wall without the material above ``top_mm``."""
        kept = [layer for layer in self.layers if layer.bottom_mm < top_mm - 1e-9]
        return replace(self, layers=[replace(layer, top_mm=min(layer.top_mm, top_mm)) for layer in kept])

    def swap_faces(self) -> Self:
        """Return the wall mirrored in z."""
        layers = [replace(each, bottom_mm=-each.top_mm, top_mm=-each.bottom_mm) for each in reversed(self.layers)]
        return type(self)(layers, tuple(-z_mm for z_mm in self.slip_heights_mm))

    def add_layers(self, layers: Sequence[Layer], thickness_mm: float) -> Self:
        """Return the wall with ``layers`` on its top face, scaled to ``thickness_mm``. A void stays one."""
        if not self.layers:
            return self
        faces_mm = np.array([layers[0].bottom_mm, *(layer.top_mm for layer in layers)])
        faces_mm = self.layers[-1].top_mm + thickness_mm * (faces_mm - faces_mm[0]) / np.ptp(faces_mm)
        added = [replace(layer, bottom_mm=faces_mm[n], top_mm=faces_mm[n + 1]) for n, layer in enumerate(layers)]
        return replace(self, layers=[*self.layers, *added])


class Section(NamedTuple):
    """The quadratic forms of a wall's strain energy and kinetic energy, per unit area."""

    stiffness: Array
    """``[operator, field, operator, field]``"""
    mass: Array
    """``[field, field]``"""

    def compute_frequencies(self, wavevectors: Array) -> Array:
        """``[..., branch]``: the ascending angular frequencies of plane waves with ``wavevectors[..., (x, y)]``."""
        symbols = np.ones((*wavevectors.shape[:-1], len(Operator)), complex)
        symbols[..., [Operator.DERIVATIVE_X, Operator.DERIVATIVE_Y]] = 1j * wavevectors
        stiffness = np.einsum("...a,afbg,...b->...fg", symbols.conj(), self.stiffness, symbols, optimize=True)
        whitening = np.linalg.inv(np.linalg.cholesky(self.mass))
        return np.sqrt(np.maximum(np.linalg.eigvalsh(whitening @ stiffness @ whitening.T), 0))


@dataclass(frozen=True)
class ThicknessBasis:
    """The polynomials of the undamaged wall. Thinner and thicker walls use the same ones, so the fields match."""

    degree: int
    """Of u and v."""
    normal_degree: int
    """Of w. It is at most ``degree + 1``."""
    thickness_mm: float
    curvature: float = 0
    """1 / the mid-surface's radius, in 1/mm."""
    max_omega: float = np.inf
    """Thickness resonances above this angular frequency are lowered to it, since they would limit the time step."""

    @cached_property
    def fields(self) -> list[tuple[int, int]]:
        """The (component, degree) of each field. Those of symmetric modes come first."""
        max_degrees = {U: self.degree, V: self.degree, W: self.normal_degree}
        fields = [(component, degree) for component, limit in max_degrees.items() for degree in range(limit + 1)]
        return sorted(fields, key=lambda field: (field[1] + (field[0] == W)) % 2)

    def evaluate_displacements(self, z_mm: Array | float, *, derivative: int = 0) -> Array:
        """``[component, point, field]``: the displacement, or its derivative along z, for a unit of each field."""
        scale, (components, degrees) = 2 / self.thickness_mm, np.transpose(self.fields)
        coefficients = legendre.legder(np.eye(self.degree + 2), derivative, scale)
        values = legendre.legval(scale * np.atleast_1d(z_mm), coefficients).T[:, degrees]
        return values * (components == np.arange(3)[:, None, None])

    def integrate_wall(self, wall: Wall) -> Section:
        nodes, weights = legendre.leggauss(self.degree + 4)
        faces_mm = np.array([(layer.bottom_mm, layer.top_mm) for layer in wall.layers])
        half_mm = np.diff(faces_mm) / 2
        z_mm = (faces_mm[:, :1] + half_mm * (1 + nodes)).ravel()
        volumes = (half_mm * weights).ravel() * (1 + self.curvature * z_mm)
        moduli = np.repeat([layer.stiffness for layer in wall.layers], len(nodes), axis=0)
        densities = np.repeat([layer.density for layer in wall.layers], len(nodes))
        strains, values = self._compute_strains(z_mm), self.evaluate_displacements(z_mm)

        normal = strains[:, NORMAL_STRAINS]
        stresses = volumes[:, None, None] * moduli[:, NORMAL_STRAINS][..., NORMAL_STRAINS] @ normal
        stiffness = np.tensordot(normal, stresses, ((0, 1), (0, 1)))

        def evaluate_shear_shapes(heights_mm: Array) -> Array:
            relative = 2 * (heights_mm - faces_mm[0, 0]) / np.ptp(faces_mm) - 1
            return (1 - relative**2)[:, None] * legendre.legvander(relative, self.degree - 1)

        shapes, slips = evaluate_shear_shapes(z_mm), evaluate_shear_shapes(np.array(wall.slip_heights_mm, float))
        work = np.einsum("z,zm,zsn->msn", volumes, shapes, strains[:, SHEAR_STRAINS]).reshape(2 * self.degree, -1)
        compliances = np.linalg.inv(moduli[:, SHEAR_STRAINS][..., SHEAR_STRAINS])
        compliance = np.einsum("z,zm,zn,zst->msnt", volumes, shapes, shapes, compliances).reshape(len(work), -1)
        compliance += SLIP_COMPLIANCE * compliance.max() * np.kron(slips.T @ slips, np.eye(2))
        stiffness += work.T @ np.linalg.solve(compliance, work)

        stiffness = stiffness.reshape(2 * (len(Operator), len(self.fields)))
        mass = np.einsum("z,czf,czg->fg", volumes * densities, values, values)
        uniform = [Operator.VALUE, Operator.SMOOTHED_X, Operator.SMOOTHED_Y]
        min_mass = stiffness[uniform][:, :, uniform].sum(axis=(0, 2)) / self.max_omega**2
        # High degrees are almost linearly dependent within a thin remainder of the wall.
        return Section(stiffness, compute_matrix_maximum(min_mass, mass + 1e-10 * mass.max() * np.eye(len(mass))))

    def _compute_strains(self, z_mm: Array) -> Array:
        """``[point, Voigt index, operator × field]``"""
        (u, v, w), (du, dv, dw) = self.evaluate_displacements(z_mm), self.evaluate_displacements(z_mm, derivative=1)
        radius_ratio = 1 + self.curvature * z_mm[:, None]
        strains = np.zeros((6, len(Operator), *u.shape))
        xx, yy, zz, yz, xz, xy = strains
        xx[Operator.DERIVATIVE_X] = u
        yy[Operator.DERIVATIVE_Y], yy[Operator.SMOOTHED_Y] = v / radius_ratio, self.curvature * w / radius_ratio
        zz[Operator.VALUE] = dw
        yz[Operator.DERIVATIVE_Y], yz[Operator.SMOOTHED_Y] = w / radius_ratio, dv - self.curvature * v / radius_ratio
        xz[Operator.DERIVATIVE_X], xz[Operator.SMOOTHED_X] = w, du
        xy[Operator.DERIVATIVE_X], xy[Operator.DERIVATIVE_Y] = v, u / radius_ratio
        return strains.transpose(2, 0, 1, 3).reshape(len(z_mm), 6, -1)


def compute_matrix_maximum(matrix: Array, definite: Array) -> Array:
    """The maximum of a symmetric and a positive definite matrix, taken along their common eigenvectors."""
    ratios, vectors = linalg.eigh(matrix, definite)
    dual = definite @ vectors
    return (dual * np.maximum(ratios, 1)) @ dual.T
