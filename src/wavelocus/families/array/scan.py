"""The search grid of one mode: every position within the record's range, at a step that misses no peak."""

import numpy as np

from wavelocus.configs import limits
from wavelocus.families.array.compensation import ExcitedMode
from wavelocus.families.array.kernels.focusing import Aperture, DelayTable, focus_all_tiles
from wavelocus.families.array.kernels.scatterer import Views, compute_q_moments
from wavelocus.families.array.layout import InspectionArea, Layout, to_xy
from wavelocus.physics.rays import trace_legs
from wavelocus.schema import Array

SEARCH_SAMPLES_PER_WAVELENGTH = 8


class InspectionMask:
    """Where a scatterer is a defect: in the area, but neither at a sensor nor, without a baseline, at an edge."""

    def __init__(self, layout: Layout, area: InspectionArea, mode: ExcitedMode, *, has_baseline: bool) -> None:
        self.layout, self.area, self.wavelength_mm = layout, area, mode.wavelength_mm
        self.has_baseline, self.has_clutter = has_baseline, not has_baseline and layout.setup.specimen.shape == "plate"
        self.is_linear = layout.is_linear(mode.wavelength_mm)
        self.front_sign = 1 if np.median(layout.to_local(area.sample_positions).imag) >= 0 else -1
        """The side of the array's axis on which most of the area lies."""
        self.pulse_length_mm = mode.lobe.duration_us * mode.group_speed_mm_us

    def contains_positions(self, positions: Array, margin_mm: float) -> Array:
        layout, is_inside = self.layout, self.area.contains_positions(positions, margin_mm)
        nearby = np.flatnonzero(np.abs(positions - layout.centre) < layout.radius_mm + self.wavelength_mm)
        for sensor in layout.sensors if len(nearby) else ():
            is_inside[nearby] &= np.abs(positions[nearby] - sensor) > self.wavelength_mm
        if len(layout.edges) and not self.has_baseline:
            for side in self.list_sides(positions):
                is_inside &= (
                    trace_legs(side, side, layout.edges).length_mm[:, 1:].min(axis=1) > self.pulse_length_mm / 2
                )
        return is_inside

    def resolve_side(self, position: complex) -> tuple[complex, bool]:
        """Return ``position`` or its mirror image, preferring one inside the mask, and whether it is inside."""
        candidates = np.concatenate(self.list_sides(np.array([position])))
        is_inside = self.contains_positions(candidates, self.wavelength_mm / 2)
        return complex(candidates[is_inside.argmax()]), bool(is_inside.any())

    def list_sides(self, positions: Array) -> list[Array]:
        """The positions that give the same echoes: for a linear array, those in front and their mirror images."""
        if not self.is_linear:
            return [positions]
        is_in_front = self.layout.to_local(positions).imag * self.front_sign >= 0
        front = np.where(is_in_front, positions, self.layout.reflect_in_axis(positions))
        return [front, self.layout.reflect_in_axis(front)]


class FocalPoints:
    def __init__(self, layout: Layout, mode: ExcitedMode, positions: Array, sample_mm: float) -> None:
        self.positions, self._aperture = positions, Aperture.from_pairs(layout.pairs)
        self._delays = DelayTable(layout.setup.positions_mm, to_xy(positions), sample_mm)
        self.arrival_us = (2 * np.abs(positions - layout.centre) / mode.group_speed_mm_us).astype(np.float32)

    def focus_profiles(self, profiles: Array) -> Array:
        """Delay ``profiles[frame, path, sample]`` and average over the paths, giving ``[frame, position]``."""
        return focus_all_tiles(profiles, self._delays, self._aperture)[:, 0]


class ModeScan:
    """The focal points inside and outside the mask, and the matched filter, for the mode of one direct view."""

    def __init__(
        self, mask: InspectionMask, views: Views, view: int, mode: ExcitedMode, baseline_spectra: Array | None
    ) -> None:
        layout, samples = mask.layout, mask.area.sample_positions
        max_distance_mm = mode.lobe.time_us[-1] * mode.group_speed_mm_us
        sample_mm = mode.wavelength_mm / SEARCH_SAMPLES_PER_WAVELENGTH
        # The largest eigenvalue of the covariance of q gives the narrowest width of the resolution cell.
        _, xx, xy, yy = np.array([compute_q_moments(views, view, position) for position in samples[::5]]).real.T
        step_mm = 1.1 / np.sqrt(np.quantile((xx + yy) / 2 + np.hypot((xx - yy) / 2, xy), 0.9))
        positions = _make_search_grid(mask, step_mm, max_distance_mm / 2)
        is_inside = np.any([mask.contains_positions(side, step_mm) for side in mask.list_sides(positions)], axis=0)
        is_inside[np.abs(positions - samples[0]).argmin()] = True  # An area smaller than a step still needs a point.
        self.inside = FocalPoints(layout, mode, positions[is_inside], sample_mm)
        # A peak outside only provides a start position, so half of the points suffice.
        self.outside = FocalPoints(layout, mode, positions[~is_inside][::2], sample_mm)
        self.spreading = layout.compute_spreading(self.inside.positions).astype(np.float32)

        compensation = mode.make_compensation_matrix(sample_mm, max_distance_mm)
        self._matched_filter = compensation * mode.lobe.pulse.conj().astype(np.complex64)[:, None]
        self.time_us = sample_mm / mode.group_speed_mm_us * np.arange(compensation.shape[1], dtype=np.float32)
        self.baseline_power = None if baseline_spectra is None else np.abs(self.filter_spectra(baseline_spectra)) ** 2

    def filter_spectra(self, spectra: Array) -> Array:
        """Convert ``spectra[path, frequency]`` to matched-filtered profiles."""
        return spectra.astype(np.complex64) @ self._matched_filter


def _make_search_grid(mask: InspectionMask, step_mm: float, radius_mm: float) -> Array:
    """A grid over a disc about the array's centre; for a linear array, over the front half."""
    cell_count = (2 * radius_mm / step_mm) ** 2
    limits.check_limit(cell_count, limits.MAX_PIXELS, "resolution cells to search", "Give a nearer region.")
    offsets_mm = step_mm * np.arange(-int(radius_mm / step_mm) - 1, int(radius_mm / step_mm) + 2)
    heights_mm = mask.front_sign * offsets_mm[offsets_mm >= 0] if mask.is_linear else offsets_mm
    grid = (offsets_mm + 1j * heights_mm[:, None]).ravel()
    return mask.layout.centre + mask.layout.axis * grid[np.abs(grid) < radius_mm + step_mm]
