"""The multiple-reflection kernels against enumeration of ray paths in an attenuating tube."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

from wavelocus.families.tube.coherent_noise import INNER_PEAK_COUNT, MAX_LEAD_RATIO, Peaks, trace_multiples

STEP_COUNT, BURST_STEPS, ORIGIN_STEP = 900, 11, 20.0


def compute_free_end_amplitude(step):
    return 3 * np.exp(-0.002 * np.maximum(step - ORIGIN_STEP, 0))


def compute_upper_envelope(intervals):
    """Return the maximum amplitude of the ``(start, stop, amplitude)`` that overlap each ``[step, step + 1)``."""
    return [
        max((amplitude for start, stop, amplitude in intervals if start < step + 1 and step <= stop), default=0)
        for step in range(STEP_COUNT)
    ]


def enumerate_multiples(peaks, new_steps, shifts, turn_gains):
    """Return the primary-mode and flexural envelopes of rays that reflect outward, inward and outward again."""
    coefficients = {step: amplitude / compute_free_end_amplitude(step) for step, amplitude in zip(*peaks, strict=True)}
    primary_intervals, flexural_intervals = [], []
    for first, last in product(coefficients, repeat=2):
        # The two traversal orders of distinct reflectors arrive together.
        gain = len({(first, last), (last, first)}) * coefficients[first] * coefficients[last]
        includes_new_reflector = first in new_steps or last in new_steps
        if includes_new_reflector:
            arrival = first + last - ORIGIN_STEP
            amplitude = gain * compute_free_end_amplitude(arrival)
            lead_steps = MAX_LEAD_RATIO * (min(first, last) - ORIGIN_STEP)
            for start, level in zip(arrival + shifts - BURST_STEPS / 2, amplitude * turn_gains, strict=True):
                primary_intervals.append((start, start + BURST_STEPS, level))
                flexural_intervals.append((start - lead_steps, start + 1.5 * BURST_STEPS + lead_steps / 2, level))
        for rank, inner in enumerate(coefficients):
            is_selected = includes_new_reflector and rank < INNER_PEAK_COUNT
            is_reverberation = inner in new_steps and first == last
            if (is_selected or is_reverberation) and inner + BURST_STEPS < min(first, last):
                arrival = first + last - inner
                amplitude = gain * coefficients[inner] * compute_free_end_amplitude(arrival)
                primary_intervals.append((arrival - BURST_STEPS / 2, arrival + BURST_STEPS / 2, amplitude))
    return compute_upper_envelope(primary_intervals), compute_upper_envelope(flexural_intervals)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("peak_count", "new_count"), [(1, 1), (3, 0), (4, 1), (7, 3), (7, 7)])
def test_multiples_equal_enumerated_ray_paths(seed, peak_count, new_count):
    rng = np.random.default_rng(seed)
    steps = rng.choice(np.arange(25, 600), peak_count, replace=False)
    peaks = Peaks(steps, np.sort(rng.uniform(0.05, 0.8, peak_count))[::-1].copy())
    indices = np.sort(rng.choice(peak_count, new_count, replace=False))
    new_peaks = Peaks(peaks.steps[indices], peaks.amplitudes[indices])
    shifts, free_end = np.array([-17.3, 17.3]), compute_free_end_amplitude(np.arange(STEP_COUNT))
    gains = np.array([1, 0.4])
    actual = trace_multiples(new_peaks, peaks, free_end, ORIGIN_STEP, shifts, gains, BURST_STEPS)
    assert_allclose(actual, enumerate_multiples(peaks, new_peaks.steps, shifts, gains), rtol=1e-12)


@pytest.mark.parametrize(("shift", "expected_steps"), [(-48.0, range(8)), (48.0, range(93, 100))])
def test_multiples_are_clipped_at_ends_of_trace(shift, expected_steps):
    peaks = Peaks(np.array([30]), np.array([0.5]))  # The unshifted multiple spans steps 45 to 55.
    primary, _ = trace_multiples(peaks, peaks, np.ones(100), 10.0, np.array([shift]), np.ones(1), 10)
    assert_allclose(primary, 0.5**2 * np.isin(np.arange(100), expected_steps))
