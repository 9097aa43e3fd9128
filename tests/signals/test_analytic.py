"""The analytic filter, against tones, white noise and delayed bursts."""

import numpy as np
import pytest

from tests.signals.synthetic import FILTER, SAMPLING, make_traces
from wavelocus.signals.analytic import resample_analytic


def test_filter_returns_analytic_signal_of_tone():
    signal, inner = FILTER(np.cos(0.4 * np.pi * SAMPLING.time_us)), slice(60, -60)
    np.testing.assert_allclose(signal[inner], np.exp(0.4j * np.pi * FILTER.time_us[inner]), atol=5e-3)


def test_white_noise_has_the_estimated_power_and_independent_samples():
    noise = np.random.default_rng(0).standard_normal((300, SAMPLING.samples))
    samples = FILTER.to_independent_samples(FILTER(noise))
    power = np.mean(np.abs(samples) ** 2)
    assert FILTER.estimate_noise_power(noise).mean() == pytest.approx(power, rel=0.05)
    assert abs(np.mean(samples[:, 1:] * samples[:, :-1].conj())) < 0.03 * power


def test_resampling_matches_a_delayed_recording():
    at_us = np.broadcast_to(FILTER.time_us - 1.234, (6, len(FILTER.time_us)))
    moved = resample_analytic(FILTER(make_traces()), FILTER.time_us, at_us, FILTER.centre_mhz)
    np.testing.assert_allclose(moved, FILTER(make_traces(delay_us=1.234)), atol=1e-3)
