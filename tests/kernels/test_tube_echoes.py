"""The echo-picking kernels against brute force, dense least squares and traces with known echoes.

The private kernels are also tested directly, because ``pick_echoes`` discards their intermediate results.
"""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal as scipy_signal
from scipy import stats

from wavelocus.families.tube import echo_picking
from wavelocus.families.tube.echo_picking import MEDIAN_TO_RMS, PickParameters, StepPriors, pick_echoes

STEP_COUNT, BURST_STEPS = 1600, 16
PARAMETERS = PickParameters(burst_steps=BURST_STEPS, max_length_steps=48, margin=4.0)
PULSE = np.hanning(15)[1:-1] * np.exp(0.2j * np.arange(13))
PULSE /= np.linalg.norm(PULSE)
TEMPLATE = np.correlate(PULSE, PULSE, "full")
CLUTTER_AMPLITUDE, LEADING_CLUTTER_AMPLITUDE = 0.01, 0.004
CLUTTER_THRESHOLD = PARAMETERS.margin * MEDIAN_TO_RMS * CLUTTER_AMPLITUDE


def draw_complex_normal(rng, count):
    return rng.normal(size=(count, 2)) @ (1, 1j)


def build_priors(**overrides):
    """Return priors for a fully searchable trace without known features. Scalars apply to every step."""
    defaults = {
        "search_mask": True,
        "clutter_mask": True,
        "feature_mask": False,
        "coherent_noise": 0.0,
        "flexural_noise": 0.0,
        "dac": 100.0,
    }
    return StepPriors(**{name: np.full(STEP_COUNT, value) for name, value in (defaults | overrides).items()})


def build_mask(start, stop):
    return np.isin(np.arange(STEP_COUNT), range(start, stop))


def convolve_echoes(amplitudes_by_step):
    impulses = np.zeros(STEP_COUNT, complex)
    impulses[list(amplitudes_by_step)] = list(amplitudes_by_step.values())
    return np.convolve(impulses, TEMPLATE, "same")


def build_trace(amplitudes_by_step):
    """Return echoes in constant clutter.

    Clutter is zero within 14 steps of an echo, so fitted amplitudes are exact. The first 500 steps set a noise floor
    that is below the remaining clutter, but high enough that no clutter sample is a candidate peak.
    """
    clutter = np.where(build_mask(0, 500), LEADING_CLUTTER_AMPLITUDE, CLUTTER_AMPLITUDE)
    for step in amplitudes_by_step:
        clutter[build_mask(step - 14, step + 15)] = 0
    return clutter + convolve_echoes(amplitudes_by_step)


def pick_detections(trace, priors):
    """Return the echoes from ``pick_echoes`` that reach the threshold."""
    echoes, _ = pick_echoes(trace, TEMPLATE, priors, PARAMETERS)
    return [echo for echo in echoes if echo.score >= 1]


def fit_pulses(recording, steps):
    """Return the least-squares amplitudes of pulses that start at ``steps``, and the energy of the fit."""
    design = np.column_stack([np.pad(PULSE, (step, len(recording) - len(PULSE) - step)) for step in steps])
    amplitudes = np.linalg.lstsq(design, recording)[0]
    return amplitudes, np.linalg.norm(design @ amplitudes) ** 2


def compute_upper_median(values):
    return np.quantile(values, 0.5, method="higher")


@pytest.mark.parametrize("step", [0, 5, 800, STEP_COUNT - 1])
def test_subtract_equals_convolution_with_impulse(step):
    trace = draw_complex_normal(np.random.default_rng(0), STEP_COUNT)
    expected = trace - convolve_echoes({step: 2 - 1j})
    echo_picking._subtract_echo(trace, TEMPLATE, step, 2 - 1j)
    assert_allclose(trace, expected, atol=1e-12)


def test_explained_energy_equals_least_squares_fit_of_uncompressed_recording():
    recording = draw_complex_normal(np.random.default_rng(0), 60)
    compressed = np.correlate(recording, PULSE, "valid")
    for far in range(10, 30):
        _, expected = fit_pulses(recording, [10, far])
        assert echo_picking._compute_explained_energy(compressed, TEMPLATE, 10, far) == pytest.approx(
            expected, rel=1e-9
        )


@pytest.mark.parametrize("peak_step", [0, 3, 24, 47])
def test_fit_pair_equals_exhaustive_least_squares_search(peak_step):
    rng, min_separation, max_separation = np.random.default_rng(peak_step), 4, 10
    for _ in range(15):
        recording = draw_complex_normal(rng, 60)
        compressed = np.correlate(recording, PULSE, "valid")
        mask = rng.random(len(compressed)) < 0.8
        candidates = [
            (near, far)
            for near, far in combinations(np.flatnonzero(mask), 2)
            if min_separation <= far - near <= max_separation
            and min(abs(near - peak_step), abs(far - peak_step)) <= min_separation
        ]
        near, far = max(candidates, key=lambda steps: fit_pulses(recording, steps)[1])
        if far - near == max_separation:
            expected = peak_step, peak_step, compressed[peak_step], 0
        else:
            expected = near, far, *fit_pulses(recording, [near, far])[0]
        actual = echo_picking._fit_pair(compressed, TEMPLATE, peak_step, min_separation, max_separation, mask)
        assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize("candidate_fraction", [0, 0.05, 0.3, 1])
def test_highest_peak_equals_maximum_over_scipy_peaks(candidate_fraction):
    rng = np.random.default_rng(0)
    for _ in range(30):
        envelope, is_candidate = rng.random(40), rng.random(40) < candidate_fraction
        peaks = [step for step in scipy_signal.find_peaks(envelope)[0] if is_candidate[step]]
        assert echo_picking._find_highest_peak(envelope, is_candidate) == max(peaks, key=envelope.item, default=-1)


@pytest.mark.parametrize("usable_fraction", [0.3, 1])
@pytest.mark.parametrize(("near", "far"), [(5, 5), (20, 30), (23, 23), (100, 130), (170, 176), (190, 199)])
def test_clutter_equals_scaled_median_on_each_side(near, far, usable_fraction):
    rng, stride, sample_count = np.random.default_rng(near), 3, 21  # For a window of 4 bursts of 16 steps.
    residual, is_usable = draw_complex_normal(rng, 200), rng.random(200) < usable_fraction
    envelope, expected = np.ma.array(np.abs(residual), mask=~is_usable), []
    for side in envelope[: max(near - BURST_STEPS // 2 + 1, 0)][::-1], envelope[far + BURST_STEPS // 2 :]:
        samples = side[::stride][:sample_count].compressed()
        expected.append(MEDIAN_TO_RMS * compute_upper_median(samples) if len(samples) * stride >= BURST_STEPS else 0)
    assert_allclose(echo_picking._measure_clutter(residual, is_usable, near, far, PARAMETERS), expected)


@pytest.mark.parametrize("leading_gain", [1, 0.2, 0.001])
def test_floor_equals_rayleigh_quartile_estimate_limited_by_prefix_medians(leading_gain):
    envelope = np.abs(draw_complex_normal(np.random.default_rng(0), STEP_COUNT))
    envelope[:300] *= leading_gain
    mask = build_mask(40, 1500)
    sample_steps = np.arange(40, 1500, BURST_STEPS // 4)
    samples = envelope[sample_steps]
    global_rms = np.quantile(samples, 0.25, method="higher") / stats.rayleigh(scale=np.sqrt(0.5)).ppf(0.25)
    prefix_bounds = {
        sample_steps[last] + BURST_STEPS: 1.5 * MEDIAN_TO_RMS * np.median(samples[: last + 1])
        for last in range(12, len(samples), 12)
    }
    bounds = [
        min((bound for stop, bound in prefix_bounds.items() if step < stop), default=np.inf)
        for step in range(STEP_COUNT)
    ]
    assert_allclose(
        echo_picking._estimate_noise_floor(envelope, mask, BURST_STEPS), np.clip(bounds, 0.1 * global_rms, global_rms)
    )


@pytest.mark.parametrize(("near", "far"), [(3, 3), (50, 70), (90, 99)])
def test_misfit_factor_is_power_of_residual_rms_over_clutter(near, far):
    residual, steps = draw_complex_normal(np.random.default_rng(0), 100), np.arange(100)
    window = residual[(near - BURST_STEPS <= steps) & (steps < far + BURST_STEPS)]
    expected = (np.linalg.norm(window) / np.sqrt(len(window)) / 0.4) ** PARAMETERS.misfit_exponent
    assert echo_picking._compute_misfit_factor(residual, near, far, 0.4, PARAMETERS) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("preceding_amplitude", "prior_values", "expected"),
    [
        pytest.param(0.0, {}, 4, id="margin-times-clutter"),
        pytest.param(0.0, {"coherent_noise": 3.0}, 5, id="coherent-noise-in-quadrature"),
        pytest.param(0.0, {"flexural_noise": 4.5}, 4.5, id="raised-to-flexural-noise"),
        pytest.param(0.0, {"flexural_noise": 9.0}, 1.4 * 4, id="flexural-noise-capped"),
        pytest.param(99.0, {}, 0.6 * 4, id="reduced-after-defect"),
        pytest.param(99.0, {"dac": np.nan}, 0.6 * 4, id="reduced-without-free-end"),
        pytest.param(99.0, {"dac": 200.0}, 0.015 * 200, id="reduction-limited-by-free-end"),
        pytest.param(99.0, {"dac": 1000.0}, 4, id="free-end-never-raises-threshold"),
        pytest.param(101.0, {}, 4, id="clutter-40-db-below-defect"),
    ],
)
def test_threshold_for_unit_clutter_equals_closed_form(preceding_amplitude, prior_values, expected):
    priors = build_priors(**prior_values)
    assert echo_picking._compute_threshold(7, 1.0, preceding_amplitude, priors, PARAMETERS) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("amplitudes_by_step", "prior_values", "expected_edges"),
    [
        pytest.param({800: 1j}, {}, (800, 800, 1, 0), id="single-edge"),
        pytest.param({800: 1j, 807: -0.7j}, {}, (800, 807, 1, 0.7), id="overlapping-edges"),
        pytest.param({800: 1, 809: -0.4}, {}, (800, 809, 1, 0.4), id="above-overlap-ratio"),
        pytest.param({800: 1, 830: 0.21j}, {}, (800, 830, 1, 0.21), id="above-edge-ratio"),
        pytest.param({800: 1, 830: 0.19j}, {}, (800, 800, 1, 0), id="below-edge-ratio"),
        pytest.param({770: 0.3, 800: -1}, {}, (770, 800, 0.3, 1), id="weaker-near-edge"),
        pytest.param({775: 0.3, 800: 1, 820: 0.6}, {}, (775, 820, 0.3, 1), id="outer-two-of-three-edges"),
        pytest.param({800: 1, 848: 0.5}, {}, (800, 848, 1, 0.5), id="maximum-length"),
        pytest.param({800: 1, 830: 0.45}, {"dac": 5.0}, (800, 800, 1, 0), id="below-coda-ratio"),
        pytest.param({800: 1, 830: 0.55}, {"dac": 5.0}, (800, 830, 1, 0.55), id="above-coda-ratio"),
        pytest.param({770: 0.3, 800: 1}, {"dac": 5.0}, (770, 800, 0.3, 1), id="no-coda-ratio-for-near-edge"),
        pytest.param({800: 1, 830: 0.3}, {"coherent_noise": 0.35}, (800, 800, 1, 0), id="below-coherent-noise"),
        pytest.param({800: 1, 830: 0.5}, {"search_mask": build_mask(0, 815)}, (800, 800, 1, 0), id="masked-edge"),
    ],
)
def test_pick_recovers_known_edges(amplitudes_by_step, prior_values, expected_edges):
    detections = pick_detections(build_trace(amplitudes_by_step), build_priors(**prior_values))
    assert_allclose([echo[:4] for echo in detections], [expected_edges], atol=1e-9)


@pytest.mark.parametrize(("ratio", "expected_far"), [(0.99, 800), (1.01, 830)])
def test_second_edge_requires_fraction_of_threshold(ratio, expected_far):
    residual = convolve_echoes({800: 1, 830: ratio * PARAMETERS.edge_margin_factor * PARAMETERS.margin * 0.1})
    edges = echo_picking._fit_edges(residual, TEMPLATE, 800, 0.1, build_priors(), PARAMETERS)
    assert edges[:2] == (800, expected_far)


@pytest.mark.parametrize(("far", "coda_amplitude"), [(809, 0), (830, 0.15)], ids=["overlap-ratio", "measured-coda"])
def test_second_edge_below_required_ratio_is_rejected(far, coda_amplitude):
    residual = convolve_echoes({800: 1, far: -0.3}) + coda_amplitude * build_mask(815, 900) * ~build_mask(825, 836)
    edges = echo_picking._fit_edges(residual, TEMPLATE, 800, 0.001, build_priors(), PARAMETERS)
    assert edges[:2] == (800, 800)


def test_fit_edges_subtracts_all_fitted_echoes():
    residual = convolve_echoes({800: 1j, 807: -0.7j, 835: 0.4, 1000: 0.5})
    echo_picking._fit_edges(residual, TEMPLATE, 800, 0.001, build_priors(), PARAMETERS)
    assert_allclose(residual, convolve_echoes({1000: 0.5}), atol=1e-9)


def test_pick_separates_edges_beyond_maximum_length():
    detections = pick_detections(build_trace({800: 1, 849: 0.5}), build_priors())
    assert_allclose([echo[:4] for echo in detections], [(800, 800, 1, 0), (849, 849, 0.5, 0)], atol=1e-9)


def test_pick_lists_echoes_by_descending_amplitude_with_threshold_ratio():
    trace = build_trace({700: 0.9 * CLUTTER_THRESHOLD, 1000: 0.3j, 1300: -2})
    echoes, threshold = pick_echoes(trace, TEMPLATE, build_priors(), PARAMETERS)
    amplitudes_by_step = {1300: 2, 1000: 0.3, 700: 0.9 * CLUTTER_THRESHOLD}
    expected = [(step, step, value, 0, value / CLUTTER_THRESHOLD) for step, value in amplitudes_by_step.items()]
    assert_allclose(echoes, expected, atol=1e-9)
    assert_allclose(threshold[600:1250], CLUTTER_THRESHOLD)


@pytest.mark.parametrize("is_known_feature", [False, True])
def test_pick_reduces_threshold_only_after_unknown_reflector(is_known_feature):
    priors = build_priors(feature_mask=is_known_feature & build_mask(690, 710), dac=np.nan)
    echoes, threshold = pick_echoes(build_trace({700: 0.2, 1100: 0.1}), TEMPLATE, priors, PARAMETERS)
    # The residual is CLUTTER_AMPLITUDE in 3 of the 32 steps around the second echo, and zero in the others.
    misfit_factor = (np.sqrt(3 / 32) / MEDIAN_TO_RMS) ** PARAMETERS.misfit_exponent
    clutter_factor, echo_factor = (
        (1, 1) if is_known_feature else (PARAMETERS.coda_margin_factor, PARAMETERS.coda_margin_factor * misfit_factor)
    )
    assert_allclose(threshold[600:764], CLUTTER_THRESHOLD)
    assert_allclose(threshold[764:1080], clutter_factor * CLUTTER_THRESHOLD)
    assert_allclose(echoes[-1], (1100, 1100, 0.1, 0, 0.1 / (echo_factor * CLUTTER_THRESHOLD)), atol=1e-9)


def test_pick_uses_noise_floor_where_clutter_cannot_be_measured():
    _, threshold = pick_echoes(build_trace({1400: 2}), TEMPLATE, build_priors(clutter_mask=False), PARAMETERS)
    noise_floor = LEADING_CLUTTER_AMPLITUDE / stats.rayleigh(scale=np.sqrt(0.5)).ppf(0.25)
    assert_allclose(threshold[1200:], PARAMETERS.margin * noise_floor)


def test_pick_returns_no_echo_when_all_steps_are_masked():
    echoes, threshold = pick_echoes(build_trace({800: 1}), TEMPLATE, build_priors(search_mask=False), PARAMETERS)
    assert echoes == []
    assert not threshold.any()
