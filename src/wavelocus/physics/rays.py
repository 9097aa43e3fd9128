"""Ray tracing on a plate: direct rays, edge reflections and mode conversion at edges. Points are complex, x + iy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from wavelocus.configs.specimen import Plate, Specimen
from wavelocus.jit import njit
from wavelocus.physics.geometry import get_outline
from wavelocus.schema import Array

SH0_S0_SPEED_RATIO = 0.585
"""Accurate to 3 % for every common metal."""
POISSON_RATIO = 1 - 2 * SH0_S0_SPEED_RATIO**2
MAX_LEG_COUNT = 13
"""A rectangle has one direct leg, four with one reflection and eight with two."""
MAX_CONVERTED_LEG_COUNT = 4
"""One for each edge of a rectangle."""
MAX_DOUBLE_REFLECTION_EDGE_COUNT = 8
"""With more edges only single reflections are traced, because the cost of pairs of edges is quadratic."""
UNBOUNDED_EDGE_HALF_LENGTH_MM = 1e5
_kernel = njit(cache=True, nogil=True, error_model="numpy")


@dataclass(frozen=True)
class Legs:
    """Ray paths from sensors to points. Arrays are ``[..., leg]``."""

    length_mm: Array
    """Infinite for a leg that does not exist."""
    segments: Array
    """``[..., leg, 3]``: the straight segments, from the point back to the sensor, padded with zeros."""
    incidence_sines: Array
    """``[..., leg, 2]``: the sine of the angle of incidence of each reflection, padded with −1."""

    def __getitem__(self, index: Any) -> "Legs":
        return Legs(self.length_mm[index], self.segments[index], self.incidence_sines[index])

    def concatenate(self, other: "Legs") -> "Legs":
        """Append ``other`` along the leg axis."""
        array_pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Legs(*(np.concatenate(pair, self.length_mm.ndim - 1) for pair in array_pairs))

    @property
    def reflection_counts(self) -> Array:
        return np.add(self.incidence_sines[..., 0] >= 0, self.incidence_sines[..., 1] >= 0, dtype=int)

    def compute_effective_length_mm(self, anisotropy: Array) -> Array:
        """The sum of :func:`compute_effective_length_mm` over each leg's segments, for ``anisotropy[..., 2]``."""
        if not anisotropy.any():
            return self.length_mm + np.zeros(anisotropy.shape[:-1])
        lengths_mm = compute_effective_length_mm(self.segments, anisotropy[..., None, :]).sum(axis=-1)
        return np.where(np.isfinite(self.length_mm), lengths_mm, np.inf)


def compute_effective_length_mm(vector: Array, anisotropy: Array) -> Array:
    """The length of ``vector``, times the slowness in its direction θ relative to the mean slowness.

    The squared slowness is 1 + Re(a·e^(−2iθ) + b·e^(−4iθ)) for complex ``anisotropy[..., (a, b)]``. With a alone the
    wave front is an ellipse; b adds the four lobes of a cross-ply laminate.
    """
    squared_length = vector.real**2 + vector.imag**2
    harmonic = vector.conj() ** 2
    lobes = (anisotropy[..., 0] * harmonic + anisotropy[..., 1] * (harmonic**2 / (squared_length + 1e-12))).real
    return np.sqrt(np.maximum(squared_length + lobes, 0.01 * squared_length))


def get_edges(specimen: Specimen) -> Array:
    """``[edge, (start, end)]``: the known free edges of ``specimen``."""
    if (corners := get_outline(specimen)) is not None:
        starts = corners @ (1, 1j)
        edges = np.stack([starts, np.roll(starts, -1)], axis=1)
        return edges[edges[:, 0] != edges[:, 1]]
    if not isinstance(specimen, Plate):
        return np.empty((0, 2), complex)
    extent = np.array([-1, 1]) * UNBOUNDED_EDGE_HALF_LENGTH_MM
    sides = [x + 1j * extent for x in specimen.x_mm or ()] + [extent + 1j * y for y in specimen.y_mm or ()]
    return np.array(sides, complex).reshape(-1, 2)


def trace_legs(sensors: Array, points: Array, edges: Array) -> Legs:
    """The legs with up to two reflections, shortest first. ``sensors`` and ``points`` are broadcast together."""
    return _run_tracer(_trace_reflections, sensors, points, edges, min(1 + len(edges) ** 2, MAX_LEG_COUNT))


def trace_converted_legs(sensors: Array, points: Array, edges: Array) -> Legs:
    """The legs that travel as S0 from ``sensors`` to an edge, and as SH0 from there to ``points``, in no order.

    A disc transducer does not sense SH0, but a defect converts S0 to SH0, and a free edge converts it back.
    Lengths are those that S0 travels in the same time.
    """
    return _run_tracer(_trace_conversions, sensors, points, edges, min(len(edges), MAX_CONVERTED_LEG_COUNT))


@_kernel
def compute_converted_fraction(sines: Array) -> Array:
    """The fraction of S0's energy that a free edge converts to SH0, by sine of incidence; zero for a negative sine.

    The equations are those of pressure and shear waves at a free surface.
    """
    fractions = np.zeros(sines.shape)
    for index, sine in enumerate(sines.flat):
        if sine > 0:
            shear_sine = SH0_S0_SPEED_RATIO * sine
            coupled = 4 * SH0_S0_SPEED_RATIO * shear_sine**2 * np.sqrt(abs((1 - sine**2) * (1 - shear_sine**2)))
            uncoupled = (1 - 2 * shear_sine**2) ** 2
            fractions.flat[index] = 4 * uncoupled * coupled / (uncoupled + coupled) ** 2
    return fractions


def compute_edge_reflection(mode: str, sines: Array) -> Array:
    """The complex coefficient with which a free edge reflects A0 or S0 into itself; 1 for a negative sine.

    That of A0 is a thin plate's, and that of S0 the one of a pressure wave at a free surface.
    """
    squares = np.square(sines, dtype=np.float32)
    cosines = np.sqrt(np.abs(1 - squares))
    if mode == "A0":
        twist = (1 - POISSON_RATIO) * squares
        first, second = 1j * cosines * (1 + twist) ** 2, -np.sqrt(1 + squares) * (1 - twist) ** 2
    else:
        shear_squares = SH0_S0_SPEED_RATIO**2 * squares
        first = 4 * SH0_S0_SPEED_RATIO * shear_squares * cosines * np.sqrt(1 - shear_squares)
        second = (1 - 2 * shear_squares) ** 2
    return np.where(sines < 0, 1, (first - second) / (first + second))


def _run_tracer(kernel: Callable[..., None], sensors: Array, points: Array, edges: Array, leg_count: int) -> Legs:
    """Allocate ``leg_count`` legs for each sensor and point, and let ``kernel`` fill them."""
    sensors, points = np.broadcast_arrays(sensors, points)
    shape = *sensors.shape, leg_count
    legs = Legs(np.full(shape, np.inf), np.zeros((*shape, 3), complex), np.full((*shape, 2), -1.0))
    outputs = (values.reshape(sensors.size, *values.shape[sensors.ndim :]) for values in vars(legs).values())
    kernel(sensors.flatten(), points.flatten(), edges[:, 0].copy(), edges[:, 1] - edges[:, 0], *outputs)
    return legs


@_kernel
def _trace_reflections(
    sensors: Array, points: Array, origins: Array, spans: Array, lengths: Array, segments: Array, sines: Array
) -> None:
    inverses = 1 / spans
    for row in range(len(sensors)):
        sensor, point = sensors[row], points[row]
        _insert_leg(lengths, segments, sines, row, (point - sensor, 0j, 0j), (-1.0, -1.0))
        for first in range(len(spans)):
            edge = origins[first], spans[first], inverses[first]
            vertex, sine = _find_reflection(sensor, point, edge)
            if sine >= 0:
                _insert_leg(lengths, segments, sines, row, (point - vertex, vertex - sensor, 0j), (sine, -1.0))
            image = origins[first] + ((sensor - origins[first]) * inverses[first]).conjugate() * spans[first]
            for second in range(len(spans) if len(spans) <= MAX_DOUBLE_REFLECTION_EDGE_COUNT else 0):
                last_vertex, last_sine = _find_reflection(
                    image, point, (origins[second], spans[second], inverses[second])
                )
                if second != first and last_sine >= 0:
                    vertex, sine = _find_reflection(sensor, last_vertex, edge)
                    if sine >= 0:
                        leg = point - last_vertex, last_vertex - vertex, vertex - sensor
                        _insert_leg(lengths, segments, sines, row, leg, (last_sine, sine))


@_kernel
def _trace_conversions(
    sensors: Array, points: Array, origins: Array, spans: Array, lengths: Array, segments: Array, sines: Array
) -> None:
    ratio, edge_lengths = SH0_S0_SPEED_RATIO, np.abs(spans)
    for row, edge in np.ndindex(len(sensors), len(spans)):
        direction = spans[edge] / edge_lengths[edge]
        start, end = (sensors[row] - origins[edge]) / direction, (points[row] - origins[edge]) / direction
        start_distance, end_distance, separation = abs(start.imag) + 1e-3, abs(end.imag), abs(end.real - start.real)
        # Snell's law, solved by Newton's method for the tangent of S0's angle of incidence.
        tangent = 0.0
        for _ in range(5):
            cosine_ratio = 1 / np.sqrt(1 + (1 - ratio**2) * tangent**2)
            residual = separation - tangent * (start_distance + end_distance * ratio * cosine_ratio)
            tangent += residual / (start_distance + end_distance * ratio * cosine_ratio**3)
        vertex = start.real + np.copysign(start_distance * tangent, end.real - start.real)
        length = start_distance * np.sqrt(1 + tangent**2) + np.sqrt((end.real - vertex) ** 2 + end_distance**2) / ratio
        longest = lengths[row].argmax()
        if start.imag * end.imag >= 0 and 0 <= vertex <= edge_lengths[edge] and length < lengths[row, longest]:
            lengths[row, longest], sines[row, longest, 0] = length, tangent / np.sqrt(1 + tangent**2)
            segments[row, longest, 0] = (end - vertex) * direction / ratio
            segments[row, longest, 1] = (vertex - start) * direction


@njit(inline="always", error_model="numpy")
def _find_reflection(start: complex, end: complex, edge: tuple[complex, complex, complex]) -> tuple[complex, float]:
    """The point of ``edge`` that reflects a ray from ``start`` to ``end``, and the sine of incidence or −1 for none."""
    origin, span, inverse = edge
    # In these coordinates the edge runs from 0 to 1.
    a, b = (start - origin) * inverse, (end - origin) * inverse
    tangential, normal = b.real - a.real, abs(a.imag) + abs(b.imag) + 1e-12
    vertex = a.real + tangential * abs(a.imag) / normal
    if a.imag * b.imag < 0 or not 0 <= vertex <= 1:
        return 0j, -1.0
    return origin + vertex * span, abs(tangential) / np.sqrt(tangential**2 + normal**2)


@njit(inline="always")
def _insert_leg(
    lengths: Array, segments: Array, sines: Array, row: int, leg: tuple[complex, ...], leg_sines: tuple[float, ...]
) -> None:
    """Insert ``leg`` into ``row``, which is sorted by length, and discard the longest leg."""
    length = 0.0
    for segment in leg:
        length += np.sqrt(segment.real**2 + segment.imag**2)
    index = lengths.shape[1] - 1
    if length < lengths[row, index]:
        while index and lengths[row, index - 1] > length:
            lengths[row, index] = lengths[row, index - 1]
            for k in range(3):
                segments[row, index, k] = segments[row, index - 1, k]
            for k in range(2):
                sines[row, index, k] = sines[row, index - 1, k]
            index -= 1
        lengths[row, index] = length
        for k in range(3):
            segments[row, index, k] = leg[k]
        for k in range(2):
            sines[row, index, k] = leg_sines[k]
