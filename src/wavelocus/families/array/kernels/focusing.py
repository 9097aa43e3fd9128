"""Delay and sum for arrays.

A *profile* is a path's analytic signal against the distance that the wave has travelled. To focus on a point, read
each profile at the distance from its source to the point and on to its receiver (the array paper's Eq. 1 and 2).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from wavelocus.families.array.kernels.simd_intrinsics import VECTOR_WIDTH, add_interpolated
from wavelocus.jit import njit
from wavelocus.physics.geometry import compute_distances
from wavelocus.schema import Array

MAX_TILE_SIZE = 2**22  # sensors × points in one tile of delays
CHUNK_SIZE = 768  # points per inner loop, so that the scratch arrays fit in the L1 cache
LANE_COUNT = 16  # frames per vectorized sum
compile_kernel = njit(cache=True, nogil=True, fastmath={"contract", "nnan", "nsz"}, error_model="numpy")


@dataclass(frozen=True)
class DelayTable:
    """The distance from each sensor to each point, in profile samples."""

    sensors_mm: Array
    points_mm: Array
    """``[point, 2]``"""
    step_mm: float

    def iterate_tiles(self) -> Iterator[tuple[slice, Array]]:
        """Yield slices of the points with their ``[sensor, point]`` delays. Only the first tile is cached."""
        size = self._first_tile.shape[1]
        yield slice(0, size), self._first_tile
        for start in range(size, len(self.points_mm), size):
            yield slice(start, start + size), self._compute_tile(start)

    @cached_property
    def _first_tile(self) -> Array:
        return self._compute_tile(0)

    def _compute_tile(self, start: int) -> Array:
        points = self.points_mm[start : start + MAX_TILE_SIZE // len(self.sensors_mm)]
        return (compute_distances(self.sensors_mm, points) / self.step_mm).astype(np.float32)


@dataclass(frozen=True)
class Aperture:
    """Which paths are summed into which channel, and with what weight."""

    terms: Array
    """A row for each term of the sums: its path, source, receiver and channel."""
    weights: Array
    channel_count: int

    @classmethod
    def from_channels(cls, pairs: Array, paths: Array, channels: Array, weights: Array) -> Self:
        """The weights are scaled to add up to one in each channel."""
        terms = np.column_stack([paths, pairs[paths], channels]).astype(np.intp)
        totals = np.bincount(channels, weights)
        return cls(terms, (weights / totals[channels]).astype(np.float32), len(totals))

    @classmethod
    def from_pairs(cls, pairs: Array, weights: Array | None = None) -> Self:
        """One channel that holds the weighted mean of all paths: the DAS image of Eq. 3."""
        weights = np.ones(len(pairs)) if weights is None else weights
        return cls.from_channels(pairs, np.arange(len(pairs)), np.zeros(len(pairs), int), weights)


def focus_tile(profiles: Array, table: Array, aperture: Aperture) -> Array:
    """``profiles[frame, path, sample]`` to ``[frame, channel, point]``, for one tile of delays.

    Profiles are interpolated linearly, and read as zero past their end.
    """
    profiles = np.ascontiguousarray(profiles, np.complex64)
    sums = np.empty((len(profiles), aperture.channel_count, table.shape[1]), np.complex64)
    for first in range(0, len(profiles), LANE_COUNT):
        frames = slice(first, first + LANE_COUNT)
        sum_frames = _sum_frames_vectorized if len(sums[frames]) >= LANE_COUNT // 2 else _sum_frames_sequential
        sum_frames(profiles[frames], table, aperture.terms, aperture.weights, sums[frames])
    return sums


def focus_all_tiles(profiles: Array, delays: DelayTable, aperture: Aperture) -> Array:
    """Apply ``focus_tile`` to every tile of ``delays``."""
    tiles = [focus_tile(profiles, table, aperture) for _, table in delays.iterate_tiles()]
    return tiles[0] if len(tiles) == 1 else np.concatenate(tiles, axis=-1)


@compile_kernel
def _compute_interpolation(
    out_delays: Array, back_delays: Array, sample_count: int, weight: float, index: Array, low: Array, high: Array
) -> None:
    """For each point, write the ``index`` of the sample before its delay, and the weights of that and the next."""
    last = np.float32(sample_count - 1)
    for point in range(len(out_delays)):
        position = out_delays[point] + back_delays[point]
        valid_weight = weight if position < last else np.float32(0)
        position = position if position < last else np.float32(0)
        index[point] = floor = np.int32(position)
        high[point] = valid_weight * (position - np.float32(floor))
        low[point] = valid_weight - high[point]


@compile_kernel
def _sum_frames_sequential(profiles: Array, table: Array, terms: Array, weights: Array, sums: Array) -> None:
    index = np.empty(CHUNK_SIZE, np.uint32)
    low, high = np.empty(CHUNK_SIZE, np.float32), np.empty(CHUNK_SIZE, np.float32)
    for start in range(0, table.shape[1], CHUNK_SIZE):
        chunk = slice(start, min(start + CHUNK_SIZE, table.shape[1]))
        size = chunk.stop - start
        for frame in range(len(profiles)):
            for channel in range(sums.shape[1]):
                sums[frame, channel, chunk].fill(0)
        for term in range(len(terms)):
            path, source, receiver, channel = terms[term, 0], terms[term, 1], terms[term, 2], terms[term, 3]
            _compute_interpolation(
                table[source, chunk], table[receiver, chunk], profiles.shape[2], weights[term], index, low, high
            )
            for frame in range(len(profiles)):
                profile, total = profiles[frame, path], sums[frame, channel, chunk]
                for first in range(0, size - size % VECTOR_WIDTH, VECTOR_WIDTH):
                    add_interpolated(total, profile, index, low, high, first)
                for point in range(size - size % VECTOR_WIDTH, size):
                    total[point] += low[point] * profile[index[point]] + high[point] * profile[index[point] + 1]


@compile_kernel
def _sum_frames_vectorized(profiles: Array, table: Array, terms: Array, weights: Array, sums: Array) -> None:
    """With frames innermost, one vector load fetches a sample of every frame."""
    frame_count, path_count, sample_count = profiles.shape
    stacked = np.zeros((path_count, sample_count, LANE_COUNT), np.complex64)
    for path in range(path_count):
        for sample in range(sample_count):
            for frame in range(frame_count):
                stacked[path, sample, frame] = profiles[frame, path, sample]
    index = np.empty(CHUNK_SIZE, np.uint32)
    low, high = np.empty(CHUNK_SIZE, np.float32), np.empty(CHUNK_SIZE, np.float32)
    totals = np.empty((sums.shape[1], CHUNK_SIZE, LANE_COUNT), np.complex64)
    for start in range(0, table.shape[1], CHUNK_SIZE):
        chunk = slice(start, min(start + CHUNK_SIZE, table.shape[1]))
        size = chunk.stop - start
        totals.fill(0)
        for term in range(len(terms)):
            path, source, receiver, channel = terms[term, 0], terms[term, 1], terms[term, 2], terms[term, 3]
            _compute_interpolation(
                table[source, chunk], table[receiver, chunk], sample_count, weights[term], index, low, high
            )
            profile, total = stacked[path].view(np.float32), totals[channel].view(np.float32)
            for point in range(size):
                sample_index, low_weight, high_weight = np.uint64(index[point]), low[point], high[point]
                for part in range(2 * LANE_COUNT):
                    total[point, part] += (
                        low_weight * profile[sample_index, part]
                        + high_weight * profile[sample_index + np.uint64(1), part]
                    )
        for frame in range(frame_count):
            for channel in range(len(totals)):
                row = sums[frame, channel, chunk]
                for point in range(size):
                    row[point] = totals[channel, point, frame]
