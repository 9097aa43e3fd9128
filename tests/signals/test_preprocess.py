"""Channel validation and the removal of interference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.signals.synthetic import FILTER, PREPROCESSOR, TIME_US, add_noise, apply_response, make_echo, make_traces
from wavelocus.configs.setup import Excitation
from wavelocus.signals.channel_validation import ChannelFault

CLEAN = add_noise(make_traces(), seed=0)


@pytest.mark.parametrize("window", ["hann", "none"])
@pytest.mark.parametrize("level_count", [None, 60])
def test_clean_traces_are_unchanged(window, level_count):
    traces = add_noise(make_traces(excitation=Excitation(frequency_khz=200, cycles=5, window=window)), seed=0)
    traces = np.round(level_count * traces) if level_count else traces
    record = PREPROCESSOR(traces)
    assert not record.faults.any()
    np.testing.assert_array_equal(record.traces, traces)


def test_channel_faults_are_classified():
    traces = CLEAN.copy()
    traces[0], traces[1], traces[2] = 0.3, np.nan, add_noise(0 * traces[2], seed=1)
    traces[3], traces[4, 900:1000] = traces[3].clip(-0.5, 0.5), np.nan
    expected = [
        ChannelFault.DEAD,
        ChannelFault.MISSING | ChannelFault.GAPS,
        ChannelFault.NOISE_ONLY,
        ChannelFault.CLIPPED,
        ChannelFault.GAPS,
        0,
    ]
    record = PREPROCESSOR(traces)
    assert record.faults.tolist() == expected
    assert not record.valid[4, np.abs(FILTER.time_us - TIME_US[950]) < 20].any()


def test_low_pass_noise_is_not_a_signal():
    noise = apply_response(add_noise(0 * CLEAN, seed=1), lambda frequency_mhz: 1 / (1 + (frequency_mhz / 0.3) ** 8))
    assert (PREPROCESSOR(noise.astype(np.float32)).faults == ChannelFault.NOISE_ONLY).all()


@given(st.integers(320, 2100), st.integers(1, 6), st.sampled_from([-30, -2, 1, 5]))
def test_spike_is_removed(index, width, height):
    traces = CLEAN.copy()
    traces[2, index : index + width] += height
    record = PREPROCESSOR(traces)
    assert record.faults.tolist() == [0, 0, ChannelFault.SPIKES, 0, 0, 0]
    np.testing.assert_allclose(record.signals, FILTER(CLEAN), atol=0.03)


@given(st.floats(0.13, 0.27), st.floats(0.02, 3), st.floats(0, 6))
def test_tone_is_removed_from_sparse_trace(frequency_mhz, amplitude, phase):
    clean = add_noise(make_echo(1), seed=0)
    record = PREPROCESSOR((clean + amplitude * np.cos(2 * np.pi * frequency_mhz * TIME_US + phase)).astype("f4"))
    assert (record.faults == ChannelFault.TONE).all()
    np.testing.assert_allclose(record.signals, FILTER(clean), atol=0.003 + 0.01 * amplitude)
