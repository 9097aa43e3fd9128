"""The geometry of an array and of the area that it inspects. Positions are complex, x + iy in mm."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from wavelocus.configs import limits
from wavelocus.configs.setup import Setup
from wavelocus.configs.specimen import Plate
from wavelocus.errors import InputError
from wavelocus.physics.geometry import Grid, get_image_bounds, is_on_specimen
from wavelocus.physics.rays import get_edges
from wavelocus.schema import Array

MIN_SENSOR_COUNT = 4
"""With fewer sensors, ``auto`` never selects the array family for a plate."""
MAX_SPARSE_SENSOR_COUNT = 12
"""A cluster of more sensors than this counts as an array at a wider pitch."""
MAX_REFLECTING_EDGE_COUNT = 4
COSINE_WINDOWS = {"none": (1, 0, 0), "hamming": (0.54, 0.46, 0), "hann": (0.5, 0.5, 0), "blackman": (0.42, 0.5, 0.08)}


def is_array(setup: Setup) -> bool:
    """Whether the sensors on a plate form a row, lie on one side of the region, or form a dense cluster."""
    layout, plate = Layout(setup), setup.specimen
    sensors = layout.sensors[np.unique(setup.pairs)]
    if len(sensors) < MIN_SENSOR_COUNT or setup.wave.path_speeds or not isinstance(plate, Plate):
        return False
    # Thin-plate theory for a metal: only the order of magnitude matters here.
    wavelength_mm = np.sqrt(10 * (plate.thickness_mm or 2) / setup.excitation.frequency_mhz)
    if 2 * layout.radius_mm < wavelength_mm:  # Too small to focus, probably because the lengths are not in mm.
        return False
    local = layout.to_local(sensors)
    if np.ptp(local.imag) < np.ptp(local.real) / 8:
        return True
    area = InspectionArea(setup, get_image_bounds(setup))
    bearings = np.sort(np.angle(sensors - area.centre))
    is_one_sided = np.diff(bearings, append=bearings[0] + 2 * np.pi).max() > 1.2 * np.pi
    if is_one_sided and not area.is_in_bounds(sensors).any():
        return True
    pitch_mm = np.median(np.sort(np.abs(sensors - sensors[:, None]), axis=1)[:, 1])
    return bool(pitch_mm < (2.5 if len(sensors) > MAX_SPARSE_SENSOR_COUNT else 1.5) * wavelength_mm)


def to_xy(positions: Array) -> Array:
    """Convert x + iy to ``[..., (x, y)]``."""
    return np.stack([positions.real, positions.imag], axis=-1)


def select_evenly(indices: Array, max_count: int) -> Array:
    """At most ``max_count`` of ``indices``, evenly spaced from the first to the last."""
    return indices[np.linspace(0, len(indices) - 1, min(len(indices), max_count)).astype(int)]


def _reflect_in_line(positions: Array, origin: Array | complex, direction: Array | complex) -> Array:
    return origin + direction * np.conj((positions - origin) / direction)


class Layout:
    """The sensors and paths of a setup."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.pairs, self.sensors = setup, setup.pairs, setup.positions_mm @ (1, 1j)
        self.endpoints = self.sensors[self.pairs]
        """``[path, (source, receiver)]``"""
        self.path_lengths_mm = np.abs(self.endpoints[:, 1] - self.endpoints[:, 0])
        self.unique_positions = np.unique(self.endpoints)
        self.centre = complex(self.unique_positions.mean())
        self.radius_mm = float(np.abs(self.endpoints - self.centre).max())
        self.axis = complex(np.exp(0.5j * np.angle(np.sum((self.unique_positions - self.centre) ** 2))))
        """The unit vector of the sensors' principal axis."""

    def assign_channels(self) -> tuple[Array, Array]:
        """Return path indices and the channel of each. A channel is a receiver, numbered along the axis.

        By reciprocity, a path that is recorded in one direction only contributes to the channels at both its ends.
        """
        sources, receivers = self.pairs.T
        if len(set(receivers)) == 1:
            sources, receivers = receivers, sources
        recorded = set(zip(sources, receivers, strict=True))
        is_reciprocal = len(set(sources)) > 1 and not set(sources).isdisjoint(receivers)
        reversed_pairs = zip(receivers, sources, strict=True)
        one_way_paths = np.flatnonzero([is_reciprocal and pair not in recorded for pair in reversed_pairs])
        sensors, channels = np.unique(np.concatenate([receivers, sources[one_way_paths]]), return_inverse=True)
        ranks = np.argsort(np.argsort((self.sensors[sensors] / self.axis).real, kind="stable"))
        return np.concatenate([np.arange(len(receivers)), one_way_paths]), ranks[channels]

    def count_channels(self) -> int:
        _, channels = self.assign_channels()
        return int(channels.max()) + 1

    def compute_apodization(self, window: str) -> Array:
        """Each path's weight: ``window`` at its source times ``window`` at its receiver."""
        # The window reaches zero half a pitch outside the array, so that the outermost sensors still contribute.
        half_width_mm = self.radius_mm * (1 + 1 / (len(self.unique_positions) - 1))
        angle = np.pi * np.abs(self.endpoints - self.centre) / half_width_mm
        return (np.cos(angle[..., None] * np.arange(3)) @ COSINE_WINDOWS[window]).prod(axis=1)

    def compute_spreading(self, positions: Array | complex) -> Array:
        """The power of an echo from each of ``positions`` after geometric spreading, up to a factor."""
        return 1 / (np.abs(positions - self.centre) ** 2 + self.radius_mm**2 / 8)

    def to_local(self, positions: Array) -> Array:
        """Convert to coordinates with the origin at ``centre`` and the real axis along ``axis``."""
        return (positions - self.centre) / self.axis

    @cached_property
    def edges(self) -> Array:
        """``[edge, (start, end)]``"""
        return get_edges(self.setup.specimen)

    @cached_property
    def reflecting_edges(self) -> Array:
        """The edges nearest to the array. Reflections from the others are not modelled."""
        starts, ends = self.edges.T
        fractions = np.clip(((self.centre - starts) / (ends - starts)).real, 0, 1)
        distances_mm = np.abs(starts + fractions * (ends - starts) - self.centre)
        return self.edges[np.argsort(distances_mm)[:MAX_REFLECTING_EDGE_COUNT]]

    def reflect_in_edges(self, positions: Array) -> Array:
        """``[..., edge]``: the mirror images of ``positions`` in each of the ``reflecting_edges``."""
        starts, ends = self.reflecting_edges.T
        return _reflect_in_line(positions[..., None], starts, ends - starts)

    def reflect_in_axis(self, positions: Array) -> Array:
        return _reflect_in_line(positions, self.centre, self.axis)

    def is_linear(self, wavelength_mm: float) -> bool:
        """Whether the array is so close to a line that it cannot distinguish its two sides."""
        return bool(np.abs(self.endpoints - self.reflect_in_axis(self.endpoints)).max() < wavelength_mm / 8)

    def compute_max_travel_mm(self, area: "InspectionArea") -> float:
        """The longest distance from a source to a corner of ``area`` and on to the receiver."""
        x_mm, y_mm = area.bounds
        return float(np.abs(self.endpoints[..., None] - (x_mm + 1j * y_mm[:, None]).ravel()).sum(axis=1).max())


@dataclass(frozen=True)
class InspectionArea:
    setup: Setup
    bounds: Array
    """``[axis, (low, high)]``"""

    @classmethod
    def from_setup(cls, setup: Setup, range_mm: float) -> Self:
        """Bounds that neither the region nor the plate gives lie ``range_mm`` beyond the sensors."""
        specimen, region, positions = setup.specimen, setup.region, setup.positions_mm
        if specimen.shape == "block":
            if not region.y_mm:
                raise InputError("region.y_mm: a block needs the depths to inspect, as [low, high].")
            range_mm = max(map(abs, region.y_mm)) / 2
        bounds = get_image_bounds(setup)
        for axis, key in enumerate(("x_mm", "y_mm")):
            if not (getattr(region, key) or getattr(specimen, key, None) or getattr(specimen, "outline_mm", None)):
                bounds[axis] = np.round([positions[:, axis].min() - range_mm, positions[:, axis].max() + range_mm])
        return cls(setup, bounds)

    @property
    def centre(self) -> complex:
        return complex(*self.bounds.mean(axis=1))

    @property
    def radius_mm(self) -> float:
        """Of the circumscribed circle."""
        return float(np.hypot(*np.ptp(self.bounds, axis=1)) / 2)

    def make_grid(self) -> Grid:
        step_mm = self.setup.region.step_mm
        counts = (np.ptp(self.bounds, axis=1) / step_mm + 1e-6) // 1 + 1
        limits.check_limit(counts.prod(), limits.MAX_PIXELS, "pixels", "Give a smaller region, or a larger step_mm.")
        return Grid(*(low + step_mm * np.arange(count) for low, count in zip(self.bounds[:, 0], counts, strict=True)))

    def is_in_bounds(self, positions: Array, margin_mm: float = 0) -> Array:
        points_mm, (low, high) = to_xy(positions), self.bounds.T
        return ((low - margin_mm <= points_mm) & (points_mm <= high + margin_mm)).all(axis=-1)

    def contains_positions(self, positions: Array, margin_mm: float = 0) -> Array:
        return self.is_in_bounds(positions, margin_mm) & is_on_specimen(self.setup.specimen, to_xy(positions))

    @cached_property
    def sample_positions(self) -> Array:
        """The nodes of a coarse grid that lie on the specimen."""
        x_mm, y_mm = (np.linspace(low, high, 17) for low, high in self.bounds)
        positions = (x_mm + 1j * y_mm[:, None]).ravel()
        if not (is_inside := self.contains_positions(positions)).any():
            raise InputError("region: it lies off the specimen. Check its x_mm and y_mm against the plate's.")
        return positions[is_inside]
