"""The baseline model and the verdict."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.signals.synthetic import (
    AMPLITUDES,
    ARRIVALS_US,
    DIRECT_US,
    EXCITATION,
    FILTER,
    SETUP,
    TIME_US,
    apply_response,
    get_verdict,
    make_baseline,
    make_echo,
    make_traces,
    run_detection,
)
from wavelocus.configs.setup import Excitation
from wavelocus.signals.burst import make_burst

BASELINE = make_baseline()
ON_SENSOR_3 = np.array(["3" in path for path in SETUP.paths])[:, None]
CROSSTALK = {
    "copy": make_burst(EXCITATION, TIME_US),
    "delayed": make_burst(EXCITATION, TIME_US - 14),
    "derivative": np.gradient(make_burst(EXCITATION, TIME_US - 3)) * 4,
    "square": np.sign(make_burst(Excitation(frequency_khz=200, cycles=5, window="none"), TIME_US)),
    "ringing": (TIME_US > 0) * np.exp(-TIME_US.clip(0) / 4) * np.sin(1.4 * TIME_US),
}


@given(st.floats(-0.008, 0.008), st.floats(-4, 4), st.floats(0.3, 100), st.sampled_from([-1, 1]), st.floats(-2, 2))
def test_alignment_recovers_stretch_delay_and_gain(stretch, delay_us, gain, polarity, crosstalk):
    traces = polarity * gain * (make_traces(stretch, delay_us) + crosstalk * CROSSTALK["copy"])
    detection = run_detection(traces, BASELINE)
    assert detection.alignment.stretch == pytest.approx(stretch, abs=2e-4)
    np.testing.assert_allclose(detection.alignment.gain, polarity * gain, rtol=0.02)
    assert np.abs(detection.residual).max() < 0.03
    assert get_verdict(detection) is False


def test_residual_equals_new_echo():
    detection = run_detection(1.2 * (make_traces() + make_echo(0.1)), BASELINE)
    np.testing.assert_allclose(detection.residual, FILTER(make_echo(0.1)), atol=4e-3)
    assert detection.is_damaged
    assert not detection.notes


@pytest.mark.parametrize("strength", [0.3, 50])
@pytest.mark.parametrize("shape", CROSSTALK)
def test_changed_crosstalk_is_not_damage_and_hides_none(shape, strength):
    baseline = make_baseline(make_traces() + strength * CROSSTALK[shape])
    changed = make_traces() + strength * (0.6 * CROSSTALK[shape] + 0.3 * np.roll(CROSSTALK[shape], 4))
    assert get_verdict(run_detection(changed, baseline)) is False
    assert get_verdict(run_detection(changed + make_echo(0.1), baseline)) is True
    assert not (baseline.reference.crosstalk.envelope * (FILTER.time_us > DIRECT_US[:, None] + 5)).any()


def make_drifted_traces(seed, drift):
    """Each arrival changes at random in amplitude and time, by the fraction ``drift`` of its own signal."""
    changes = drift / np.sqrt(2) * np.random.default_rng(seed).standard_normal((2, *AMPLITUDES.shape))
    arrivals_us = ARRIVALS_US + changes[1] / (2 * np.pi * EXCITATION.frequency_mhz)
    return np.einsum(
        "pa,pat->pt", AMPLITUDES * (1 + changes[0]), make_burst(EXCITATION, TIME_US - arrivals_us[..., None])
    )


@pytest.mark.parametrize("drift", [0.005, 0.01, 0.02, 0.025])
def test_drift_on_all_paths_is_not_damage(drift):
    verdicts = [get_verdict(run_detection(make_drifted_traces(seed, drift), BASELINE)) for seed in range(25)]
    assert verdicts == [False] * 25


def test_several_paths_detect_smaller_echo_than_one():
    def find_smallest_echo(path_count):
        live = (np.arange(6) < path_count)[:, None]
        amplitudes = np.geomspace(0.005, 0.2, 20)
        return next(a for a in amplitudes if run_detection(live * (make_traces() + make_echo(a)), BASELINE).is_damaged)

    assert find_smallest_echo(6) < 0.6 * find_smallest_echo(1) < 0.05


@pytest.mark.parametrize("seed", range(5))
def test_unrelated_waves_on_working_channels_are_damage(seed):
    amplitudes = np.random.default_rng(seed).normal(0, 0.4, AMPLITUDES.shape)
    traces = np.einsum("pa,pat->pt", amplitudes, make_burst(EXCITATION, TIME_US - 1.07 * ARRIVALS_US[..., None]))
    detection = run_detection(traces, BASELINE)
    assert detection.is_damaged
    assert detection.usable.all()
    assert not detection.notes


def test_baselines_over_temperature_model_modes_that_stretch_differently():
    def make_warm_traces(fraction):
        return make_traces(0.002 * fraction, second_stretch=0.012 * fraction)

    baseline = make_baseline(*map(make_warm_traces, np.linspace(0, 1, 9)))
    assert not baseline.warnings
    for fraction in np.linspace(0.06, 0.94, 8):
        assert get_verdict(run_detection(make_warm_traces(fraction), baseline)) is False
        assert get_verdict(run_detection(make_warm_traces(fraction) + make_echo(0.15), baseline)) is True


@pytest.mark.parametrize(
    "get_response",
    [lambda _: 0.8 * np.exp(-0.2j), lambda frequency_mhz: 1 / (1 + 1j * frequency_mhz / 0.2), lambda _: 0.4],
    ids=["phase", "low-pass", "gain"],
)
@pytest.mark.parametrize("echo_amplitude", [0, 0.1])
def test_changed_sensor_is_named_and_compensated(get_response, echo_amplitude):
    traces = make_traces() + make_echo(echo_amplitude)
    detection = run_detection(np.where(ON_SENSOR_3, apply_response(traces, get_response), traces), BASELINE)
    assert get_verdict(detection) is bool(echo_amplitude)
    (note,) = detection.notes
    assert "sensor 3 at (300, 260) mm" in note
    np.testing.assert_allclose(np.abs(detection.residual), np.abs(FILTER(make_echo(echo_amplitude))), atol=0.02)


@pytest.mark.parametrize(("frequency_khz", "cycles"), [(202, 5), (208, 5), (190, 5), (200, 4), (200, 7), (230, 5)])
def test_changed_drive_is_named_and_is_not_damage(frequency_khz, cycles):
    detection = run_detection(make_traces(excitation=Excitation(frequency_khz=frequency_khz, cycles=cycles)), BASELINE)
    assert not detection.is_damaged
    assert "drive" in " ".join([*detection.notes, detection.inconclusive_reason or ""])


@pytest.mark.parametrize("amplitude", [0.03, 0.3])
def test_tone_under_reverberation_is_removed(amplitude):
    tone = amplitude * np.sin(2 * np.pi * 0.187 * TIME_US)
    assert get_verdict(run_detection(make_traces() + tone, BASELINE)) is False
    assert get_verdict(run_detection(make_traces() + tone + make_echo(0.1), BASELINE)) is True


def test_disconnected_sensor_with_crosstalk_is_left_out():
    traces = make_traces() * (np.arange(6) != 1)[:, None] + CROSSTALK["copy"]
    detection = run_detection(traces, make_baseline(make_traces() + CROSSTALK["copy"]))
    assert get_verdict(detection) is False
    assert detection.notes == ["Path 1-3 is left out: it holds noise only."]


def test_swapped_channels_are_left_out():
    detection = run_detection(make_traces()[[0, 1, 5, 3, 4, 2]], BASELINE)
    assert get_verdict(detection) is False
    assert "Paths 1-4, 3-4 are left out" in detection.notes[0]


@pytest.mark.parametrize("outlier_count", [1, 2])
def test_outlier_baseline_records_are_named_and_left_out(outlier_count):
    damaged = make_traces() + make_echo(0.1)
    baseline = make_baseline(*[damaged] * outlier_count, *[make_traces(stretch) for stretch in (0, 1e-4, 5e-4, 0)])
    assert [f"record '{index}'" in warning for index, warning in enumerate(baseline.warnings)] == [True] * outlier_count
    assert get_verdict(run_detection(damaged, baseline)) is True
    assert get_verdict(run_detection(make_traces(), baseline)) is False


def test_two_conflicting_baseline_records_are_reported():
    (warning,) = make_baseline(make_traces(), make_traces() + make_echo(0.3)).warnings
    assert "two records differ" in warning
