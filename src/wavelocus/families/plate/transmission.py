"""Localisation without travel times: a defect lies at the crossing of the paths whose direct waves changed most."""

import numpy as np

from wavelocus.families.plate.calibration.plate_calibration import PlateCalibration
from wavelocus.findings import PointDefect
from wavelocus.physics.geometry import get_image_bounds, is_on_specimen, make_image_grid
from wavelocus.schema import Array
from wavelocus.signals.analytic import resample_analytic
from wavelocus.signals.detection import ChangeDetection

GRID_STEP_COUNT = 80
WIDTH_FRACTIONS = 0.03, 0.06, 0.12
"""The widths of a defect's shadow that are tried, as fractions of the median path length."""
SHADOW_VARIANCE_FLOOR = 0.005
"""Keeps a point whose shadow barely touches any path from explaining large changes."""
INDEPENDENT_PATH_FRACTION = 0.5
"""Paths with a common sensor have correlated errors, so each counts as this fraction of an observation."""


def measure_direct_wave_changes(change: ChangeDetection, calibration: PlateCalibration) -> Array:
    """``[path]``: the change of the first strong arrival beyond the gain and delay common to all paths, from 0 to √2.

    Alignment fits each path's gain and delay, which a defect on the path changes too. The result is zero for a case
    without damage, which is not localised.
    """
    alignment, usable, analytic = change.alignment, change.usable, calibration.filter
    if not change.is_damaged:
        return np.zeros(len(usable))
    reference, time_us = calibration.baseline.reference, analytic.time_us
    at_us = (time_us + np.median(alignment.delay_us[usable])) / (1 - alignment.stretch)
    signals = resample_analytic(change.record.signals, time_us, np.tile(at_us, (len(usable), 1)), analytic.centre_mhz)
    bursts = (time_us - calibration.strong_arrivals_us[:, None]) / calibration.setup.excitation.duration_us
    window = change.valid & (bursts > 0) & (bursts < 1) & (reference.crosstalk.envelope == 0)
    signals, expected = signals * window, reference.mean * window
    signals[change.is_reversed] *= -1
    gains = np.vecdot(expected, signals)[usable] / (np.linalg.norm(expected, axis=1)[usable] ** 2 + 1e-300)
    expected = expected * complex(np.median(gains.real), np.median(gains.imag))
    energies = np.sum(np.abs([signals - expected, signals, expected]) ** 2, axis=2)
    # That change includes the errors of each path's gain and trigger, which the aligned residual does not.
    window = (bursts > 0) & (bursts < 2)
    aligned = np.sum(np.abs([change.residual, alignment.aligned, alignment.expected]) ** 2 * window, axis=2)
    return np.prod([difference / (a + b + 1e-300) for difference, a, b in (energies, aligned)], axis=0) ** 0.25


def locate_by_transmission(changes: Array, usable: Array, calibration: PlateCalibration) -> tuple[PointDefect, Array]:
    """The defect, and the posterior of its position on ``calibration.grid``, scaled to a maximum of 1.

    The model is ``changes[path] = offset + depth * shadow + error``, where the shadow is a Gaussian of distance.
    Offset, depth and the error's variance are marginalised. With few paths, the posterior covers the whole plate.
    """
    setup = calibration.search_setup
    grid = make_image_grid(setup, np.ptp(get_image_bounds(setup), axis=1).max() / GRID_STEP_COUNT)
    is_on_plate = is_on_specimen(setup.specimen, grid.points_mm)
    points = grid.points_mm[is_on_plate] @ (1, 1j)
    sources, receivers = (setup.positions_mm @ (1, 1j))[setup.pairs.T]
    usable = usable & (sources != receivers) & np.isfinite(calibration.strong_arrivals_us)
    weights = np.ones(len(points))
    if usable.sum() > 2:
        offsets, spans = points - sources[usable, None], (receivers - sources)[usable, None]
        distances_mm = np.abs(offsets - spans * np.clip((offsets / spans).real, 0, 1))
        deviations = changes[usable] - changes[usable].mean()
        exponent, log_weights = -INDEPENDENT_PATH_FRACTION * (len(spans) - 2) / 2, []
        for width_mm in np.multiply(WIDTH_FRACTIONS, np.median(np.abs(spans))):
            shadows = np.exp(-0.5 * (distances_mm / width_mm) ** 2)
            covariance = np.maximum(deviations @ shadows / len(spans), 0)
            explained = covariance**2 / ((shadows.var(axis=0) + SHADOW_VARIANCE_FLOOR) * (deviations.var() + 1e-30))
            log_weights.append(exponent * np.log1p(-explained))
        weights = np.exp(log_weights - np.max(log_weights)).sum(axis=0)
    weights /= weights.sum()
    centre = points[np.abs(points - weights @ points).argmin()]
    order = np.argsort(np.abs(points - centre))
    boundary = points[order[np.searchsorted(np.cumsum(weights[order]), 0.95)]]
    radius95_mm = np.hypot(abs(boundary - centre), WIDTH_FRACTIONS[-1] * np.median(np.abs(receivers - sources)))
    image = np.zeros(grid.shape)
    image[is_on_plate] = weights / weights.max()
    return PointDefect(centre.real, centre.imag, float(radius95_mm)), grid.interpolate(image, calibration.grid)
