"""Echoes as pairs of legs: from a source to a defect, and from there to a receiver. Times are in packet table rows."""

from typing import NamedTuple

import numpy as np

from wavelocus.jit import njit
from wavelocus.schema import Array

FAR_RIM_DELAY = 2.5
"""Of the echo that crosses the defect or creeps around it, after the echo from its centre, in radii."""
FAR_RIM_LEG_COUNT = 4
"""A pair of legs has a far-rim echo only if the sum of their indices is smaller. Later rays overlap too much."""


class SensorLegs(NamedTuple):
    """The legs between sensors and defects."""

    travel: Array
    """``[hypothesis, defect, sensor, mode, leg]``"""
    energy: Array
    """The same shape. An echo's energy is the product of its two legs' values."""
    direction: Array
    """``[hypothesis, defect, sensor, leg]``: the unit vector of arrival at the defect, x + iy."""
    leg_pairs: Array
    """``[n, 2]``: the indices of the incident and the scattered leg of each echo."""


class Scatterers(NamedTuple):
    radius: Array
    """``[hypothesis, defect, mode]``"""
    forward_gain: Array
    """The same shape: the height of the forward lobe, relative to the scattering in other directions."""
    lobe_sharpness: Array
    """``[mode]``"""
    far_rim_fraction: Array
    """``[hypothesis, defect]``: the fraction of an echo's energy that comes from the far rim."""


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def join_legs(
    sensor_legs: SensorLegs, scatterers: Scatterers, pairs: Array, slowness: Array, gain: Array, rows_per_mode: int
) -> tuple[Array, Array]:
    """The rows and energies ``[hypothesis, path, ray]`` of the echoes within the table, padded with row −1."""
    travel, leg_energy, direction, leg_pairs = sensor_legs
    count, defect_count, _, mode_count, _ = travel.shape
    capacity = defect_count * mode_count * (len(leg_pairs) + FAR_RIM_LEG_COUNT**2)
    rows = np.full((count, len(pairs), capacity), -1, np.int32)
    energies, ray_count = np.empty(rows.shape, np.float32), np.uintp(0)
    for index, path in np.ndindex(count, len(pairs)):
        source, receiver, ray = pairs[path, 0], pairs[path, 1], np.uintp(0)
        for defect, mode in np.ndindex(defect_count, mode_count):
            radius, forward_gain = scatterers.radius[index, defect, mode], scatterers.forward_gain[index, defect, mode]
            for pair in range(len(leg_pairs)):
                first, second = np.uintp(leg_pairs[pair, 0]), np.uintp(leg_pairs[pair, 1])
                time = travel[index, defect, source, mode, first] + travel[index, defect, receiver, mode, second]
                energy = (
                    leg_energy[index, defect, source, mode, first] * leg_energy[index, defect, receiver, mode, second]
                )
                if time * slowness[path] >= rows_per_mode or energy == 0:
                    continue
                # The chord is twice the sine of half the scattering angle: 0 for forward scatter, 2 for backscatter.
                bisector = direction[index, defect, source, first] + direction[index, defect, receiver, second]
                chord = np.sqrt(bisector.real**2 + bisector.imag**2)
                energy *= gain[path] * (1 + forward_gain / (1 + (chord * scatterers.lobe_sharpness[mode]) ** 2) ** 2)
                far_fraction = scatterers.far_rim_fraction[index, defect] if first + second < FAR_RIM_LEG_COUNT else 0
                for rim in range(2 if far_fraction else 1):
                    row = int((time + (FAR_RIM_DELAY if rim else -1) * chord * radius) * slowness[path] + 0.5)
                    rows[index, path, ray] = mode * rows_per_mode + min(max(row, 0), rows_per_mode - 1)
                    energies[index, path, ray] = energy * (far_fraction if rim else 1 - far_fraction)
                    ray += np.uintp(1)
        ray_count = np.maximum(ray_count, ray)
    return rows[:, :, :ray_count].copy(), energies[:, :, :ray_count].copy()
