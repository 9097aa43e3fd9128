"""Backprojection of a function of time onto each path's ellipses of constant delay."""

import numpy as np

from wavelocus.jit import njit
from wavelocus.schema import Array


def backproject(profiles: Array, time_us: Array, travel_us: Array, pairs: Array, slowness: Array) -> Array:
    """``[path, y, x]``: ``profiles[path, time]`` at each pixel's delay (Eq. 7), and zero outside the record.

    The delay is the sum of two sensors' ``travel_us[sensor, y, x]``, times the path's ``slowness``.
    """
    images = np.empty((len(pairs), travel_us[0].size), np.float32)
    step_us = time_us[1] - time_us[0]
    padded = np.pad(profiles.astype(np.float32), ((0, 0), (1, 2)))
    scale = (slowness / step_us).astype(np.float32)
    _interpolate_profiles(
        padded, travel_us.reshape(len(travel_us), -1), pairs, scale, np.float32(1 - time_us[0] / step_us), images
    )
    return images.reshape(len(pairs), *travel_us.shape[1:])


@njit(cache=True, nogil=True, fastmath=True)
def _interpolate_profiles(
    profiles: Array, travel: Array, pairs: Array, scale: Array, offset: np.float32, images: Array
) -> None:
    last = np.float32(profiles.shape[1] - 2)
    for path in range(len(pairs)):
        incident, scattered, profile = travel[pairs[path, 0]], travel[pairs[path, 1]], profiles[path]
        for pixel in range(len(incident)):
            position = min(max((incident[pixel] + scattered[pixel]) * scale[path] + offset, np.float32(0)), last)
            left = np.uint32(position)
            below, above = profile[left], profile[left + np.uint32(1)]
            images[path, pixel] = below + (position - np.float32(left)) * (above - below)
