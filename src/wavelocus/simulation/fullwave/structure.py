"""A specimen as the solver sees it: a rectangle of one wall, patches that change the wall, and transducers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from skimage.measure import points_in_poly

from wavelocus.schema import Array
from wavelocus.simulation.fullwave.section import ThicknessBasis, Wall

UNBOUNDED = np.array([[-np.inf, np.inf]] * 2)


class Area(NamedTuple):
    contains: Callable[[Array], Array]
    """From ``points_mm[..., (x, y)]`` to a mask."""
    bounds_mm: Array = UNBOUNDED
    """``[axis, (low, high)]``"""


def make_circle(centre_mm: Sequence[float] | Array, diameter_mm: float) -> Area:
    def contains(points_mm: Array) -> Array:
        return np.linalg.norm(points_mm - centre_mm, axis=-1) <= diameter_mm / 2

    return Area(contains, np.add.outer(centre_mm, [-diameter_mm / 2, diameter_mm / 2]))


def make_polygon(corners_mm: Sequence[Sequence[float]] | Array) -> Area:
    def contains(points_mm: Array) -> Array:
        return points_in_poly(points_mm.reshape(-1, 2), corners_mm).reshape(points_mm.shape[:-1])

    return Area(contains, np.column_stack([np.min(corners_mm, axis=0), np.max(corners_mm, axis=0)]))


def make_sector(x_mm: float, length_mm: float, angle_deg: float, span_deg: float, circumference_mm: float) -> Area:
    """An area of a tube, by its centre and extent along the axis and round the circumference."""

    def contains(points_mm: Array) -> Array:
        offsets_deg = (360 * points_mm[..., 1] / circumference_mm - angle_deg + 180) % 360 - 180
        return (np.abs(points_mm[..., 0] - x_mm) <= length_mm / 2) & (np.abs(offsets_deg) <= span_deg / 2)

    return Area(contains, np.array([[x_mm - length_mm / 2, x_mm + length_mm / 2], [-np.inf, np.inf]]))


@dataclass(frozen=True, eq=False)
class Patch:
    """An area in which the wall differs. Overlapping patches apply in order."""

    area: Area
    modify: Callable[[Wall], Wall]


def remove_wall(_wall: Wall) -> Wall:
    return Wall(())


class Transducer(NamedTuple):
    """A linear functional of the displacement. It gives both the signal and the force, so paths are reciprocal."""

    area: Area
    get_weights: Callable[[ThicknessBasis], Array]
    """``[operator, field]``, which is averaged over the area."""


@dataclass(frozen=True, kw_only=True)
class Structure:
    wall: Wall
    bounds_mm: Array
    """``[axis, (low, high)]``"""
    is_open: Array
    """``[axis, (low, high)]``: where the specimen continues beyond ``bounds_mm``. Other sides are free edges."""
    curvature: float = 0
    """1 / the mid-surface's radius. If it is not zero, y is periodic."""
    patches: Sequence[Patch] = ()
    transducers: dict[str, Transducer]
