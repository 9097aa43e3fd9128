"""The discretization that follows from a structure and its wavelengths."""

from dataclasses import dataclass, replace
from itertools import product
from math import ceil
from typing import NamedTuple, Self

import numpy as np

from wavelocus.configs.setup import Excitation
from wavelocus.errors import InputError
from wavelocus.schema import Array
from wavelocus.simulation.fullwave.element import DEGREE, POINTS, SIDE_NODE_COUNT, ElementIntegrator
from wavelocus.simulation.fullwave.section import ThicknessBasis, Wall
from wavelocus.simulation.fullwave.structure import Structure

THICKNESS_DEGREES = (1, 2), (3, 2), (3, 4), (5, 2), (5, 6), (7, 8)
"""Of the in-plane and the normal displacement, in the order of their cost."""
REFERENCE_DEGREES = 13, 14
THICKNESS_TOLERANCE = 0.004
"""The maximum relative error of a phase speed that the truncated series through the wall may cause."""
RESONANCE_RATIOS = 6, 10, 16
"""Thickness resonances are limited to the lowest of these multiples of the centre frequency that is accurate."""
ELEMENT_WAVELENGTHS = 0.88
"""The maximum length of an element, in the shortest wavelengths. At 1, the mesh has a stop band."""
MIN_RING_ELEMENT_COUNT = 4
ABSORBER_WAVELENGTHS = 3
"""The width of the absorbing layer on an open side, in the longest wavelengths."""


class Wavelengths(NamedTuple):
    min_mm: float
    """Of all modes and directions, at the upper limit of the burst's band."""
    max_mm: float
    """Of the fundamental modes, at the centre frequency."""


def select_basis(wall: Wall, excitation: Excitation) -> tuple[ThicknessBasis, Wavelengths]:
    """The lowest degree whose phase speeds on a flat ``wall`` agree with those of a much higher one."""
    thickness_mm, omega = wall.layers[-1].top_mm - wall.layers[0].bottom_mm, 2 * np.pi * excitation.frequency_mhz
    wavenumbers, angles = np.geomspace(1e-3, 50, 64) / thickness_mm, np.radians(np.arange(0, 180, 30))
    wavevectors = wavenumbers[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=-1)[:, None]
    section = ThicknessBasis(*REFERENCE_DEGREES, thickness_mm).integrate_wall(wall)
    reference = np.maximum(section.compute_frequencies(wavevectors), 1e-9 * omega)

    def find_wavelengths_mm(branch: int, at_omega: float) -> Array:
        curves = np.log(reference[..., branch])
        return 2 * np.pi / np.exp([np.interp(np.log(at_omega), curve, np.log(wavenumbers)) for curve in curves])

    max_omega = omega * (1 + 1 / max(excitation.cycles, 2))
    wavelengths = Wavelengths(find_wavelengths_mm(0, max_omega).min(), find_wavelengths_mm(2, omega).max())
    # At a fixed frequency, an error in the frequency of one wavenumber is divided by group speed / phase speed.
    slopes = np.maximum(np.gradient(np.log(reference), np.log(wavenumbers), axis=1), 1)
    in_band = np.nonzero((reference > omega / 2) & (reference < max_omega))
    for degrees, ratio in product(THICKNESS_DEGREES, RESONANCE_RATIOS):
        # The first two thickness-shear resonances determine the bending mode's speed, and are never lowered.
        basis = ThicknessBasis(*degrees, thickness_mm, max_omega=max(ratio * omega, 1.1 * reference[0, 0, 4]))
        if in_band[-1].max(initial=0) < len(basis.fields):
            errors = basis.integrate_wall(wall).compute_frequencies(wavevectors)[in_band] / reference[in_band] - 1
            if np.abs(errors / slopes[in_band]).max(initial=0) <= THICKNESS_TOLERANCE:
                return basis, wavelengths
    raise InputError(
        f"A wall of {thickness_mm:g} mm is too thick for full-wave simulation at {excitation.frequency_khz:g} kHz: "
        f"polynomials of degree {THICKNESS_DEGREES[-1][0]} do not resolve its modes."
    )


@dataclass(frozen=True)
class Mesh:
    """A regular grid of equal elements, numbered along x first."""

    basis: ThicknessBasis
    wavelengths: Wavelengths
    bounds_mm: Array
    """``[axis, (low, high)]``, with the absorbing layers."""
    counts: tuple[int, int]
    """The number of elements along x and y."""
    frequency_mhz: float
    """The centre of the band for which the mesh is accurate."""

    @classmethod
    def from_structure(cls, structure: Structure, excitation: Excitation, refinement: float = 1) -> Self:
        basis, wavelengths = select_basis(structure.wall, excitation)
        bounds_mm = structure.bounds_mm + structure.is_open * [-1, 1] * ABSORBER_WAVELENGTHS * wavelengths.max_mm
        size_mm = ELEMENT_WAVELENGTHS * wavelengths.min_mm
        if structure.curvature:
            size_mm = min(size_mm, np.ptp(bounds_mm[1]) / MIN_RING_ELEMENT_COUNT)
        x_count, y_count = (ceil(refinement * length_mm / size_mm - 1e-9) for length_mm in np.ptp(bounds_mm, axis=1))
        return cls(
            replace(basis, curvature=structure.curvature),
            wavelengths,
            bounds_mm,
            (x_count, y_count),
            excitation.frequency_mhz,
        )

    @property
    def size_mm(self) -> Array:
        """An element's length along x and y."""
        return np.ptp(self.bounds_mm, axis=1) / self.counts

    @property
    def element_count(self) -> int:
        return self.counts[0] * self.counts[1]

    @property
    def is_periodic(self) -> bool:
        return bool(self.basis.curvature)

    def make_integrator(self, wall: Wall) -> ElementIntegrator:
        return ElementIntegrator(self.size_mm, self.basis.integrate_wall(wall), 2 * np.pi * self.frequency_mhz)

    def compute_coordinates_mm(self, axis: int, positions: Array) -> Array:
        """``[element along axis, position]``, for ``positions`` from -1 to 1 within an element."""
        steps = np.arange(self.counts[axis])[:, None] + (1 + positions) / 2
        return self.bounds_mm[axis, 0] + self.size_mm[axis] * steps

    def compute_points_mm(self, element: int) -> Array:
        """``[point, (x, y)]``: the quadrature points of one element."""
        indices = np.array(divmod(element, self.counts[0])[::-1])[:, None]
        x_mm, y_mm = self.bounds_mm[:, :1] + self.size_mm[:, None] * (indices + (1 + POINTS) / 2)
        return np.stack(np.meshgrid(x_mm, y_mm), axis=-1).reshape(-1, 2)

    def find_elements(self, bounds_mm: Array) -> list[int]:
        """The elements that overlap the box ``bounds_mm[axis, (low, high)]``."""
        limits = (bounds_mm - self.bounds_mm[:, :1]) / self.size_mm[:, None]
        columns, rows = (
            np.arange(np.floor(np.clip(low, 0, count)), np.ceil(np.clip(high, 0, count)), dtype=int)
            for (low, high), count in zip(limits, self.counts, strict=True)
        )
        return np.add.outer(self.counts[0] * rows, columns).ravel().tolist()

    def number_nodes(self) -> Array:
        """``[node, element]``: the global index of each element's nodes. Neighbours share those on their edge."""
        columns, rows = (np.add.outer(np.arange(SIDE_NODE_COUNT), DEGREE * np.arange(count)) for count in self.counts)
        rows %= DEGREE * self.counts[1] + (not self.is_periodic)
        indices = rows[:, None, :, None] * (columns.max() + 1) + columns[None, :, None, :]
        return indices.reshape(-1, self.element_count)
