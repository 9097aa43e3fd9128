"""The resampling kernel against polynomial fits, and the aligned allocator against ``np.zeros``."""

import numpy as np
import pytest
from numba import njit

from wavelocus.families.plate.packets import allocate_aligned
from wavelocus.signals.analytic import resample_analytic


def test_resample_equals_cubic_fit_of_envelope_and_holds_it_outside_record():
    rng, center_mhz, time_us = np.random.default_rng(0), 0.2, 3 + 0.5 * np.arange(12)
    envelopes, query_us = rng.normal(size=(2, 3, len(time_us), 2)) @ (1, 1j), rng.uniform(1, 11, (3, 40))
    expected = np.empty((2, *query_us.shape), complex)
    for frame, path, query in np.ndindex(expected.shape):
        offsets_us = time_us - np.clip(query_us[path, query], time_us[0], time_us[-1])
        nearest = np.argsort(np.abs(offsets_us))[:4]
        expected[frame, path, query] = np.polyfit(offsets_us[nearest], envelopes[frame, path, nearest], 3)[-1]
    actual = resample_analytic(envelopes * np.exp(2j * np.pi * center_mhz * time_us), time_us, query_us, center_mhz)
    np.testing.assert_allclose(actual, expected * np.exp(2j * np.pi * center_mhz * query_us), atol=1e-10)


@pytest.mark.parametrize(
    "allocate", [allocate_aligned, njit(lambda size: allocate_aligned(size))], ids=["interpreted", "compiled"]
)
def test_aligned_returns_zeros_on_cache_line_boundary(allocate):
    # All buffers stay allocated, so each has a different address.
    buffers = {size: allocate(size) for size in range(1, 50)}
    for size, buffer in buffers.items():
        np.testing.assert_array_equal(buffer, np.zeros(size, np.float32), strict=True)
        assert buffer.ctypes.data % 64 == 0
