"""The fast kernels against their equations, written out naively."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wavelocus.families.array.kernels import focusing
from wavelocus.families.array.kernels.focusing import Aperture, DelayTable, focus_all_tiles
from wavelocus.families.array.kernels.mvdr import compute_mvdr, compute_subarray_mvdr


def draw_complex_noise(rng, *shape):
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(np.complex64)


def focus_naively(profiles, sensors, points, step_mm, pairs, channels, weights):
    sums = np.zeros((len(profiles), channels.max() + 1, len(points)), complex)
    for path, (source, receiver) in enumerate(pairs):
        length_mm = np.linalg.norm(points - sensors[source], axis=1) + np.linalg.norm(
            points - sensors[receiver], axis=1
        )
        weight = weights[path] / weights[channels == channels[path]].sum()
        for frame, profile in enumerate(profiles[:, path]):
            sums[frame, channels[path]] += weight * np.interp(
                length_mm / step_mm, range(len(profile)), profile, right=0
            )
    return sums


@given(
    frame_count=st.sampled_from([1, 3, 8, 16, 19, 41]),
    point_count=st.integers(1, 1700),
    channel_count=st.integers(1, 3),
)
def test_focusing_equals_weighted_mean_of_linear_interpolation(frame_count, point_count, channel_count):
    rng = np.random.default_rng(point_count)
    sensors, points, pairs = (
        rng.uniform(-9, 9, (4, 2)),
        rng.uniform(-40, 40, (point_count, 2)),
        rng.integers(4, size=(5, 2)),
    )
    profiles, weights, channels = (
        draw_complex_noise(rng, frame_count, 5, 120),
        rng.uniform(0.1, 1, 5),
        np.arange(5) % channel_count,
    )
    actual = focus_all_tiles(
        profiles, DelayTable(sensors, points, 0.7), Aperture.from_channels(pairs, np.arange(5), channels, weights)
    )
    np.testing.assert_allclose(
        actual, focus_naively(profiles, sensors, points, 0.7, pairs, channels, weights), atol=2e-4
    )


def test_tiling_limits_memory_and_preserves_pixels(monkeypatch):
    rng = np.random.default_rng(0)
    sensors, points, pairs = (
        rng.uniform(-9, 9, (64, 2)),
        rng.uniform(-40, 40, (50_000, 2)),
        rng.integers(64, size=(9, 2)),
    )
    profiles, aperture = draw_complex_noise(rng, 1, 9, 300), Aperture.from_pairs(pairs)
    untiled = focus_all_tiles(profiles, DelayTable(sensors, points, 0.5), aperture)
    monkeypatch.setattr(focusing, "MAX_TILE_SIZE", 2**16)
    tracemalloc.start()
    tiled = focus_all_tiles(profiles, DelayTable(sensors, points, 0.5), aperture)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(tiled, untiled, atol=1e-6)
    assert peak < 4 * len(sensors) * len(points) / 3


def solve_mvdr(z, loading, length):
    """Eq. 5 to 7 for one pixel."""
    subarrays = np.lib.stride_tricks.sliding_window_view(z.astype(complex), length)
    covariance = subarrays.T @ subarrays.conj()
    weights = np.linalg.solve(covariance + loading * covariance.trace() * np.eye(length), np.ones(length))
    return abs(weights.conj() @ subarrays.mean(axis=0) / weights.sum())


@given(
    channel_count=st.integers(2, 12),
    loading=st.sampled_from([1e-3, 1e-2, 1.0]),
    offset=st.sampled_from([0, 3]),
    data=st.data(),
)
def test_mvdr_kernels_equal_explicit_solve(channel_count, loading, offset, data):
    length, channels = (
        data.draw(st.integers(2, channel_count)),
        draw_complex_noise(np.random.default_rng(channel_count), channel_count, 70) + offset,
    )
    for actual, size in (
        (compute_mvdr(channels, loading), channel_count),
        (compute_subarray_mvdr(channels, loading, length), length),
    ):
        expected = [solve_mvdr(z, loading, size) for z in channels.T]
        np.testing.assert_allclose(actual, expected, rtol=5e-3, atol=5e-4)


def test_mvdr_equals_explicit_solve_across_chunks():
    channels = draw_complex_noise(np.random.default_rng(0), 4, 2 * focusing.CHUNK_SIZE + 5)
    expected = [solve_mvdr(z, 0.01, len(z)) for z in channels.T]
    np.testing.assert_allclose(compute_mvdr(channels, 0.01), expected, rtol=5e-3, atol=5e-4)


@pytest.mark.parametrize("level", [0, 1e-9, 2.5])
def test_mvdr_has_unit_gain_for_coherent_signal(level):
    channels = np.full((8, 3), level * 1j, np.complex64)
    np.testing.assert_allclose(compute_mvdr(channels, 0.01), level, rtol=1e-3)
    np.testing.assert_allclose(compute_subarray_mvdr(channels, 0.01, 4), level, rtol=1e-3)
