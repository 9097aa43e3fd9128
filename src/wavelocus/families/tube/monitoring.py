"""What the shared change detection means on a tube: the baseline to subtract, and the index of an unlocated change."""

from dataclasses import replace

import numpy as np

from wavelocus.families.tube.calibration import Calibration
from wavelocus.families.tube.focusing import make_ramp
from wavelocus.schema import Array
from wavelocus.signals.analytic import compute_moving_average
from wavelocus.signals.detection import ChangeDetection
from wavelocus.signals.tolerance import THRESHOLD, WINDOW_HALF_WIDTH, Comparison

SIDE_DRIFT = 0.045
"""The drift that one side of an export may show, as a fraction of its signal. It lacks the other side's echoes."""
MAX_RING_DRIFT = 0.3
"""The fraction of the baseline's amplitude by which a ring's own ringing, and its leakage between sides, may change."""


def compute_baseline(signals: Array, change: ChangeDetection, drive: Array | None, calibration: Calibration) -> Array:
    """Return the part of the compressed ``signals[path, step]`` that the baseline explains, where it is valid."""
    compressor, alignment = calibration.compressor, change.alignment
    remaining_bursts = (compressor.time_us[-1] - compressor.time_us) / calibration.burst_us
    residual = (alignment.aligned - alignment.expected) * make_ramp(2 * remaining_bursts)
    residual = alignment.restore(residual, compressor.filter)
    is_known = change.usable[:, None] & (alignment.valid | (remaining_bursts < 1))
    return ((signals - compressor.compress_analytic(residual, drive)) * is_known).astype(np.complex64)


def compute_change_indices(change: ChangeDetection, calibration: Calibration) -> Array:
    """Return the change on each path between whole rings, relative to the damage threshold.

    A change of the tube reaches all segments of a ring, so their median counts. A change of the ring itself shows
    on both sides of an instrument's export at one distance, so each side's residual raises the other's tolerance.
    """
    indices, members = change.path_indices, calibration.segments.members
    sides = np.array([calibration.recorded_setup.apertures[name].side for _, name in calibration.recorded_setup.paths])
    if calibration.baseline and {1, -1} <= set(sides):
        reference = calibration.baseline.reference
        comparison = Comparison.from_alignment(change.alignment, reference, change.noise_power, change.valid)
        power = compute_moving_average(comparison.residual_power, WINDOW_HALF_WIDTH)
        opposite = np.array([power[sides == -side].mean(axis=0) for side in sides])
        drift_power = np.minimum(opposite, MAX_RING_DRIFT**2 * comparison.signal_power)
        comparison = replace(comparison, noise_power=comparison.noise_power + drift_power)
        indices = np.minimum(indices, comparison.compute_change(SIDE_DRIFT).max(axis=1))
    return np.array([np.median(indices[rows]) for rows in members]) / THRESHOLD
