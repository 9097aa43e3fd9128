"""The matrices of one rectangular spectral element, which holes, edges and defects may cut.

A cut element is integrated on a fine grid of points. Its displacement is enriched with polynomials of a higher
degree, which resolve the stress near a small feature and are eliminated statically. They have no moments inside the
element or along its edges, so they vanish in an uncut element, and the mesh is the same with and without a defect.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy import linalg

from wavelocus.schema import Array
from wavelocus.simulation.fullwave.section import Operator, Section, compute_matrix_maximum

DEGREE = 4
ENRICHED_DEGREE = 12
SIDE_NODE_COUNT = DEGREE + 1
NODE_COUNT = SIDE_NODE_COUNT**2
NODES = np.r_[-1, legendre.Legendre.basis(DEGREE).deriv().roots(), 1]
"""Gauss-Lobatto-Legendre, from -1 to 1. Nodes and quadrature points are numbered along x first."""
POINTS, POINT_WEIGHTS = legendre.leggauss(36)
COURANT_NUMBER = 0.98
VOID_RATIO = 1e-6
"""The stiffness and mass of a void relative to the undamaged wall's, which keeps all matrices definite."""
MIN_MASS_RATIO = 1.5
"""Each node has at least this multiple of the mass at which it alone would resonate at the stability limit."""


class Element(NamedTuple):
    stiffness: Array
    """``[field × node, field × node]``"""
    mass: Array
    """``[node, field, field]``: lumped at the nodes."""

    def get_mass_matrix(self) -> Array:
        """The mass in the form of ``stiffness``."""
        return np.einsum("nfg,nm->fngm", self.mass, np.eye(NODE_COUNT)).reshape(self.stiffness.shape)


def evaluate_shape_functions(positions: Array) -> Array:
    """``[position, node]`` along one side, for ``positions`` from -1 to 1."""
    return legendre.legvander(positions, DEGREE) @ np.linalg.inv(legendre.legvander(NODES, DEGREE))


class ElementIntegrator:
    """Integrates elements of one size. ``uncut`` is that of the undamaged ``section``; ``omega`` is the burst's."""

    def __init__(self, size_mm: Array, section: Section, omega: float) -> None:
        self._omega = omega
        self.areas_mm2 = np.outer(POINT_WEIGHTS, POINT_WEIGHTS).ravel() * size_mm.prod() / 4
        self._void = Section(VOID_RATIO * section.stiffness, VOID_RATIO * section.mass)
        values = legendre.legvander(POINTS, ENRICHED_DEGREE)
        slopes = legendre.legval(POINTS, legendre.legder(np.eye(ENRICHED_DEGREE + 1))).T
        factors = dict.fromkeys(Operator, (values, values))
        factors[Operator.DERIVATIVE_X] = values, 2 * slopes / size_mm[0]
        factors[Operator.DERIVATIVE_Y] = 2 * slopes / size_mm[1], values
        self._polynomials = np.stack([np.kron(*factors[operator]) for operator in Operator], axis=1)
        nodal = np.eye(ENRICHED_DEGREE + 1, SIDE_NODE_COUNT) @ np.linalg.inv(legendre.legvander(NODES, DEGREE))
        self.shapes = self._polynomials @ np.kron(nodal, nodal)
        """``[point, operator, node]``, before smoothing."""
        self._node_areas_mm2 = self.areas_mm2 @ self.shapes[:, Operator.VALUE]
        stiffness = self._integrate_stiffness(self._smooth_shapes(1), np.zeros(len(self.areas_mm2), int), [section])
        self.uncut = Element(stiffness, np.multiply.outer(self._node_areas_mm2, section.mass))
        self.max_omega = np.sqrt(linalg.eigvalsh(self.uncut.stiffness, self.uncut.get_mass_matrix())[-1])
        """No element resonates above this, and so neither does the mesh."""
        self.step_us = 2 * COURANT_NUMBER / self.max_omega

    def integrate_element(self, labels: Array, sections: Sequence[Section | None]) -> Element:
        """The element that has ``sections[labels[point]]`` at each quadrature point. None is a void."""
        presence = np.array([VOID_RATIO if section is None else 1 for section in sections])[labels]
        shapes = self._smooth_shapes(presence)
        if len(sections) > 1:
            shapes = np.concatenate([shapes, self._polynomials @ self._find_enrichment(presence)], axis=-1)
        filled = [section or self._void for section in sections]
        lumped, consistent = self._integrate_mass(labels, filled)
        return self._stabilize_element(Element(self._integrate_stiffness(shapes, labels, filled), lumped), consistent)

    def _smooth_shapes(self, presence: Array | float) -> Array:
        """``shapes``, with the smoothed values fitted over the material. This prevents shear and membrane locking."""
        shapes, roots = self.shapes.copy(), np.sqrt(self.areas_mm2 * presence)[:, None]
        full, reduced = legendre.legvander(POINTS, DEGREE), legendre.legvander(POINTS, DEGREE - 1)
        for operator, factors in ((Operator.SMOOTHED_X, (full, reduced)), (Operator.SMOOTHED_Y, (reduced, full))):
            basis = np.kron(*factors)
            shapes[:, operator] = basis @ np.linalg.lstsq(roots * basis, roots * shapes[:, operator])[0]
        return shapes

    def _find_enrichment(self, presence: Array) -> Array:
        """``[polynomial, shape]``: the combinations whose moments over the material and its four edges are zero."""
        polynomials, side = self._polynomials[:, Operator.VALUE], evaluate_shape_functions(POINTS).T * POINT_WEIGHTS
        moments = [self.shapes[:, Operator.VALUE].T * (self.areas_mm2 * presence) @ polynomials]
        values, grid = legendre.legvander(POINTS, ENRICHED_DEGREE), presence.reshape(len(POINTS), -1)
        for index in (0, -1):
            end = legendre.legvander(NODES[[index]], ENRICHED_DEGREE)
            moments += [side * grid[:, index] @ np.kron(values, end), side * grid[index] @ np.kron(end, values)]
        return linalg.null_space(np.vstack(moments))

    def _integrate_stiffness(self, shapes: Array, labels: Array, sections: Sequence[Section]) -> Array:
        field_count, shape_count = len(sections[0].mass), shapes.shape[-1]
        stiffness = np.zeros(2 * (field_count,) + 2 * (shape_count,))
        for label, section in enumerate(sections):
            weighted = (shapes * np.sqrt(self.areas_mm2)[:, None, None])[labels == label].reshape(-1, shapes[0].size)
            products = (weighted.T @ weighted).reshape(2 * shapes.shape[1:])
            stiffness += np.tensordot(section.stiffness, products, ((0, 2), (0, 2)))
        stiffness = stiffness.transpose(0, 2, 1, 3).reshape(field_count * shape_count, -1)
        is_nodal = np.tile(np.arange(shape_count) < NODE_COUNT, field_count)
        condensed = stiffness[np.ix_(is_nodal, is_nodal)]
        if shape_count > NODE_COUNT:
            factor = linalg.cholesky(stiffness[np.ix_(~is_nodal, ~is_nodal)], lower=True)
            coupling = linalg.solve_triangular(factor, stiffness[np.ix_(~is_nodal, is_nodal)], lower=True)
            condensed -= coupling.T @ coupling
        return condensed

    def _integrate_mass(self, labels: Array, sections: Sequence[Section]) -> tuple[Array, Array]:
        """The lumped and the full mass matrix, which are equal for a uniform wall.

        A node's mass is the sum of its row, which may be negative, or half of its diagonal estimate if that is larger.
        """
        values, masses = self.shapes[:, Operator.VALUE], np.array([section.mass for section in sections])
        areas_mm2 = self.areas_mm2 * np.equal.outer(np.arange(len(sections)), labels)
        products = (values.T * areas_mm2[:, None]) @ values
        fractions = areas_mm2.sum(axis=1) / self.areas_mm2.sum()
        diagonals = np.einsum("snn->sn", products)
        min_masses = np.tensordot((self._node_areas_mm2 * diagonals / diagonals.sum(axis=0)).T, masses, 1) / 2
        lumped = list(map(compute_matrix_maximum, np.tensordot((areas_mm2 @ values).T, masses, 1), min_masses))
        products += np.multiply.outer(fractions, np.diag(self._node_areas_mm2) - products.sum(axis=0))
        return np.array(lumped), np.sum(list(map(np.kron, masses, products)), axis=0)

    def _stabilize_element(self, element: Element, consistent_mass: Array) -> Element:
        """Make a cut element stable at the uncut one's time step, and cancel its lumping error in the burst's band."""
        field_count = element.mass.shape[-1]
        diagonal = np.einsum("fngn->nfg", element.stiffness.reshape(2 * (field_count, NODE_COUNT)))
        min_mass = MIN_MASS_RATIO * diagonal / self.max_omega**2 + VOID_RATIO * self.uncut.mass
        element = element._replace(mass=np.array(list(map(compute_matrix_maximum, element.mass, min_mass))))
        mass = element.get_mass_matrix()
        squares, vectors = linalg.eigh(element.stiffness + self._omega**2 * (mass - consistent_mass), mass)
        dual = mass @ vectors
        return element._replace(stiffness=(dual * np.clip(squares, 0, self.max_omega**2)) @ dual.T)
