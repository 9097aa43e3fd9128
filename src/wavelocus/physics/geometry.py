"""Outlines, image grids and distances."""

from dataclasses import dataclass

import numpy as np

from wavelocus.configs.setup import Setup
from wavelocus.configs.specimen import Plate, Specimen
from wavelocus.jit import njit
from wavelocus.schema import Array


@dataclass(frozen=True)
class Grid:
    """The pixel centres of an image indexed ``[y, x]``."""

    x_mm: Array
    y_mm: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.y_mm), len(self.x_mm)

    @property
    def points_mm(self) -> Array:
        """``[y, x, 2]``"""
        return np.stack(np.meshgrid(self.x_mm, self.y_mm), axis=-1)

    @property
    def coords(self) -> dict[str, tuple[str, Array, dict[str, str]]]:
        """The coordinates of an images dataset."""
        return {"y": ("y", self.y_mm, {"units": "mm"}), "x": ("x", self.x_mm, {"units": "mm"})}

    def interpolate(self, image: Array, target: "Grid") -> Array:
        """``image[y, x]`` on this grid, bilinearly interpolated to ``target``."""
        rows, columns = (
            np.array([np.interp(target_axis, axis, unit) for unit in np.eye(len(axis))], np.float32)
            for target_axis, axis in ((target.y_mm, self.y_mm), (target.x_mm, self.x_mm))
        )
        return rows.T @ image.astype(np.float32) @ columns


def get_image_bounds(setup: Setup) -> Array:
    """``[axis, (low, high)]`` of the area to image: the region, else the plate, else the sensors' surroundings."""
    positions = setup.positions_mm
    margin = np.ptp(positions, axis=0).max() / 4
    bounds = np.stack([positions.min(axis=0) - margin, positions.max(axis=0) + margin], axis=1)
    if (corners := get_outline(setup.specimen)) is not None:
        bounds = np.stack([corners.min(axis=0), corners.max(axis=0)], axis=1)
    for source in (setup.specimen, setup.region):
        for axis, key in enumerate(("x_mm", "y_mm")):
            bounds[axis] = getattr(source, key, None) or bounds[axis]
    return bounds


def make_image_grid(setup: Setup, step_mm: float | None = None) -> Grid:
    """Pixels over the area to image, at the region's step unless another is given."""
    step = step_mm or setup.region.step_mm
    return Grid(*(low + step * np.arange(int((high - low) / step + 1e-6) + 1) for low, high in get_image_bounds(setup)))


def get_outline(specimen: Specimen) -> Array | None:
    """The corners ``[n, 2]`` of a plate whose every edge is known."""
    if not isinstance(specimen, Plate):
        return None
    if specimen.outline_mm:
        return np.array(specimen.outline_mm, dtype=float)
    if specimen.x_mm and specimen.y_mm:
        (left, right), (bottom, top) = specimen.x_mm, specimen.y_mm
        return np.array([(left, bottom), (right, bottom), (right, top), (left, top)], dtype=float)
    return None


def is_on_specimen(specimen: Specimen, points_mm: Array) -> Array:
    """Whether each of ``points_mm[..., 2]`` lies on the specimen, edges included, as far as those are known."""
    x, y = points_mm[..., 0], points_mm[..., 1]
    inside = np.ones(x.shape, dtype=bool)
    if not isinstance(specimen, Plate):
        return inside
    for coordinate, limits in ((x, specimen.x_mm), (y, specimen.y_mm)):
        if limits:
            inside &= (limits[0] <= coordinate) & (coordinate <= limits[1])
    if specimen.outline_mm:
        corners = np.array(specimen.outline_mm, dtype=float)
        winding, on_edge = np.zeros(x.shape), np.zeros(x.shape, dtype=bool)
        for (x0, y0), (x1, y1) in zip(corners, np.roll(corners, -1, axis=0), strict=True):
            cross, dot = (x0 - x) * (y1 - y) - (y0 - y) * (x1 - x), (x0 - x) * (x1 - x) + (y0 - y) * (y1 - y)
            winding += np.arctan2(cross, dot)
            on_edge |= (np.abs(cross) < 1e-9) & (dot <= 0)
        inside &= on_edge | (np.abs(winding) > np.pi)
    return inside


def is_in_cutout(plate: Plate, points_mm: Array) -> Array:
    """Whether each of ``points_mm[..., 2]`` lies in a cut-out."""
    openings = [Plate(outline_mm=feature.outline_mm) for feature in plate.features if feature.kind == "cutout"]
    return np.any([np.zeros(points_mm.shape[:-1]), *(is_on_specimen(each, points_mm) for each in openings)], axis=0)


def compute_feature_distances(plate: Plate, points: Array) -> Array:
    """From each of ``points``, x + iy in mm, to the nearest boundary of a feature. Infinite without features."""
    distances_mm = np.full(points.shape, np.inf)
    for feature in plate.features:
        if feature.kind == "hole":
            distances_mm = np.minimum(
                distances_mm, abs(abs(points - complex(*feature.at_mm)) - feature.diameter_mm / 2)
            )
            continue
        corners = np.array(feature.outline_mm) @ (1, 1j)
        for start, span in zip(corners, np.roll(corners, -1) - corners, strict=True):
            fractions = ((points - start) / (span or 1)).real.clip(0, 1)
            distances_mm = np.minimum(distances_mm, abs(points - start - span * fractions))
    return distances_mm


def compute_distances(sensors_mm: Array, points_mm: Array) -> Array:
    """``[sensor, ...]``: from each sensor to each of ``points_mm[..., 2]``. A path's length is a sum of two rows."""
    return np.stack([np.hypot(points_mm[..., 0] - x, points_mm[..., 1] - y) for x, y in sensors_mm])


def compute_path_vectors(setup: Setup) -> Array:
    """``[path, axis]``: from each source to its receiver."""
    sources, receivers = setup.positions_mm[setup.pairs.T]
    return receivers - sources


@njit(cache=True, nogil=True, error_model="numpy")
def measure_overlaps(starts: Array, spans: Array, corners: Array) -> tuple[Array, Array]:
    """The length of each segment within a polygon, and its number of boundary crossings. Points are x + iy."""
    lengths, counts = np.zeros(spans.size, np.float32), np.zeros(spans.size, np.float32)
    for index, (start, span) in enumerate(zip(starts.flat, spans.flat)):  # noqa: B905
        fraction = 0.0
        for corner in range(len(corners) * (span != 0)):
            # In these coordinates the segment runs from 0 to |span|².
            a, b = (corners[corner - 1] - start) * span.conjugate(), (corners[corner] - start) * span.conjugate()
            if (a.imag > 0) != (b.imag > 0):
                crossing = (a.real * b.imag - b.real * a.imag) / (b.imag - a.imag) / (span.real**2 + span.imag**2)
                fraction += np.sign(b.imag - a.imag) * min(max(crossing, 0), 1)
                counts[index] += 1e-4 < crossing < 1 - 1e-4
        lengths[index] = abs(fraction * span)
    return lengths.reshape(spans.shape), counts.reshape(spans.shape)
