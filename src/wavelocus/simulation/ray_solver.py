"""A frequency-domain ray solver for plates and blocks with circular scatterers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from wavelocus.configs.setup import Setup
from wavelocus.physics.modes import Mode
from wavelocus.physics.rays import Legs, get_edges, trace_legs
from wavelocus.schema import Array
from wavelocus.simulation.instrument import Band, compute_phasor

ModePair = tuple[str, str]
"""The names of the incident and the scattered mode."""


@dataclass(frozen=True, kw_only=True)
class RayMode(Mode):
    """A mode at the frequencies of a ``Band``, with its excitation and losses."""

    group_speed_mm_us: float
    """At the centre frequency. Rays that arrive after the record at this speed are omitted."""
    transducer_response: Array
    """``[frequency]``: the same for transmission and reception."""
    edge_reflection: complex = 0.8
    attenuation_per_mm: float = 0.0


@dataclass(frozen=True)
class RaySolver:
    """The responses ``[path, frequency]`` of a specimen.

    A ``slowness`` argument is a factor on all wavenumbers, of shape ``[path]`` or ``[1]``.
    """

    setup: Setup
    band: Band
    modes: Mapping[str, RayMode]
    max_reflection_count: int
    path_slowness: Array = field(default_factory=lambda: np.ones(1))
    """A constant factor of the same kind as ``slowness``."""

    def compute_direct_response(self, slowness: Array) -> Array:
        """The response of the undamaged specimen, with its edge echoes."""
        responses = [
            self._compute_rays(mode, self._direct_legs, slowness).sum(axis=1) * mode.transducer_response**2
            for mode in self.modes.values()
        ]
        return np.sum(responses, axis=0)

    def compute_echoes(
        self, legs: Legs, coefficients: Mapping[ModePair, Array], slowness: Array
    ) -> dict[ModePair, Array]:
        """The response of a circular scatterer for each pair of modes.

        ``legs[sensor, leg]`` lead to the scatterer. ``coefficients`` are ``[order, frequency]``, from order zero.
        The series depends on the angle θ between two rays only through ``exp(inθ)``, so for each order n the sum over
        all pairs of rays is the product of a sum for the source and a sum for the receiver.
        """
        max_order = max(map(len, coefficients.values())) - 1
        orders = np.arange(-max_order, max_order + 1)
        sources, receivers = self.setup.pairs.T
        if len(slowness * self.path_slowness) < len(sources):
            # All paths have the same speeds, so they share each sensor's rays.
            outgoing = self._compute_harmonics(legs, orders, slowness)
            incoming = {name: harmonics[::-1] for name, harmonics in outgoing.items()}
        else:
            incoming = self._compute_harmonics(legs[sources], -orders, slowness)
            outgoing = self._compute_harmonics(legs[receivers], orders, slowness)
            sources = receivers = slice(None)
        # The incident ray points away from its source, which adds π to θ and so negates the odd orders.
        signs, echoes = (-1.0) ** orders[:, None], dict[ModePair, Any]()
        for (incident, scattered), series in coefficients.items():
            terms = zip(incoming[incident], signs * series[abs(orders)], outgoing[scattered], strict=True)
            echoes[incident, scattered] = sum(
                first[sources] * term * second[receivers] for first, term, second in terms
            )
        return echoes

    def compute_first_arrival_us(self, length_mm: Array) -> Array:
        """The travel time of the fastest mode over ``length_mm[path]``."""
        return length_mm * self.path_slowness / max(mode.group_speed_mm_us for mode in self.modes.values())

    def trace_legs(self, sensors_mm: Array, points_mm: Array) -> Legs:
        """``[sensor, leg]``: from ``sensors_mm[n, 2]`` to one point or to n points, the direct leg first."""
        edges = get_edges(self.setup.specimen) if self.max_reflection_count else np.empty((0, 2), complex)
        legs = trace_legs(sensors_mm @ (1, 1j), np.atleast_2d(points_mm) @ (1, 1j), edges)
        legs.length_mm[legs.reflection_counts > self.max_reflection_count] = np.inf
        return legs[:, np.isfinite(legs.length_mm).any(axis=0)]

    @cached_property
    def _direct_legs(self) -> Legs:
        return self.trace_legs(*self.setup.positions_mm[self.setup.pairs.T])

    def _compute_harmonics(self, legs: Legs, orders: Array, slowness: Array) -> dict[str, Array]:
        """``[order, sensor, frequency]`` by mode: the sum of rays, weighted by ``exp(inθ)`` for their direction θ."""
        weights = compute_phasor(orders[:, None] * np.angle(-legs.segments[:, None, :, 0]))
        return {
            name: (weights @ self._compute_rays(mode, legs, slowness) * mode.transducer_response).swapaxes(0, 1)
            for name, mode in self.modes.items()
        }

    def _compute_rays(self, mode: RayMode, legs: Legs, slowness: Array) -> Array:
        """``[sensor, leg, frequency]``: the far field of a point source, bounded within a wavelength of it."""
        range_mm = mode.group_speed_mm_us * self.band.end_us / self.path_slowness[:, None]
        length_mm = np.minimum(legs.length_mm, range_mm, dtype=np.float32)
        wavenumber = (mode.wavenumber * (slowness * self.path_slowness)[:, None]).astype(np.float32)
        phase = wavenumber[:, None] * length_mm[..., None]
        amplitude = mode.edge_reflection**legs.reflection_counts * np.exp(-mode.attenuation_per_mm * length_mm)
        amplitude = (amplitude * (legs.length_mm < range_mm)).astype(np.complex64)
        return compute_phasor(np.pi / 4 - phase) / np.sqrt(1 + np.pi / 2 * phase) * amplitude[..., None]
