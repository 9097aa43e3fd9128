"""The simulator, the spectrograms and the metrics."""

import runpy
from dataclasses import replace

import numpy as np
import pytest

from tests.tube.synthetic_traces import SPEED_MM_US, make_setup, make_trace, trace_rays
from wavelocus.errors import InputError
from wavelocus.families.tube import simulator as tube
from wavelocus.families.tube.metrics import compute_composite_scores, compute_interval_metrics
from wavelocus.findings import Finding, IntervalDefect
from wavelocus.methods.learner import DatasetSpec
from wavelocus.methods.training_plan import generate_dataset
from wavelocus.signals.spectrograms import MelTransform, compute_angular_field, compute_wigner_ville
from wavelocus.simulation.protocols import simulate_cases

IDEAL_SETTINGS = {"chirp": 0, "loss_db_per_100_cycles": (0, 0), "ring_unevenness": (0, 0), "gain_error": 0}
IDEAL_SETTINGS |= {"deposits_db": (200, 200), "noise_db": (200, 200)}


@pytest.mark.parametrize(("source", "receiver"), [(0, 0), (400, 650)])
def test_simulated_undamaged_tube_equals_sum_of_rays(source, receiver):
    setup = make_setup(length_mm=2000, sensors={"a": source, "b": receiver}, paths=[("a", "b")])
    trace = tube.TubeModel(setup, tube.TubeSettings(**IDEAL_SETTINGS)).simulate_traces(
        [], 2000, SPEED_MM_US, np.random.default_rng(0)
    )[0]
    rays = make_trace(setup, trace_rays([], 2000, source=source, receiver=receiver), noise=0)
    assert trace == pytest.approx(rays * (2 if source else 1), abs=0.06)


def test_simulated_weld_has_expected_amplitude_and_only_crack_has_coda():
    setup, rng = make_setup(length_mm=3000), np.random.default_rng(0)
    simulator = tube.TubeModel(setup, tube.TubeSettings(**IDEAL_SETTINGS))
    weld, crack = (
        np.abs(simulator.simulate_traces([flaw], 3000, SPEED_MM_US, rng)[0])
        for flaw in (tube.Flaw(1000, 1200, 1, (0.05, -0.05)), tube.Flaw(1000, 1002, 0.25))
    )
    assert (weld[1250:1350].max(), weld[1500:1600].max()) == pytest.approx((0.1, 0.1), rel=0.06)
    assert crack[1250:1350].max() / 2 == pytest.approx(0.25, rel=0.4)
    assert crack[1700:2300].max() > 5 * weld[1700:2300].max()


def test_simulated_case_depends_only_on_seed_and_index():
    setup = make_setup(step_us=2)
    whole = generate_dataset(DatasetSpec(kind="tube", cases=4, seed=7), setup)
    last = simulate_cases(tube.TUBE, tube.TubeModel(setup, tube.TubeSettings()), setup, 7, range(3, 4))
    assert whole.waveforms.isel(case=[3]).identical(last.waveforms)
    assert whole.truth[3:] == last.truth
    with pytest.raises(InputError, match="needs its speed"):
        generate_dataset(DatasetSpec(kind="tube", cases=1), make_setup(material=None))


@pytest.mark.parametrize(("n_mels", "window", "hop"), [(62, 262, 130), (128, 129, 32), (32, 1024, 256)])
def test_mel_equals_librosa_filter_bank_without_empty_bands(n_mels, window, hop):
    import librosa

    traces = np.random.default_rng(0).normal(size=(3, 3000)).astype(np.float32)
    mel = MelTransform(2.5, (0.05, 0.2), n_mels=n_mels, window=window, hop=hop)
    bank = librosa.filters.mel(sr=2.5e6, n_fft=mel.n_fft, n_mels=n_mels, fmin=5e4, fmax=2e5, htk=True)
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(traces, ((0, 0), (window // 2,) * 2)), window, axis=1)
    power = np.abs(np.fft.rfft(frames[:, ::hop] * np.hanning(window + 1)[:-1], mel.n_fft)) ** 2
    assert mel(traces) == pytest.approx(bank @ power.transpose(0, 2, 1), rel=1e-3, abs=1e-6)
    assert bank.any(axis=1).all()


def test_angular_field_equals_cosine_of_summed_angles():
    series = np.array([[2.0, 4, 3, 10]])
    angles = np.arccos((series[0] - 2) / 8)
    assert compute_angular_field(series)[0] == pytest.approx(np.cos(angles[:, None] + angles))


def test_wigner_ville_ridge_tracks_chirp():
    steps = np.arange(400)
    frequency = 0.4 * (steps / 400 - 0.5)
    ridge = compute_wigner_ville(np.exp(2j * np.pi * np.cumsum(frequency))[None], bins=32, frames=20)[0].argmax(axis=0)
    assert (ridge - 16) / 64 == pytest.approx(frequency[10::20], abs=1 / 64)


def make_interval(start, end):
    return IntervalDefect(start / 2, (end - 100) / 2, start, end, burst_mm=50)


def test_interval_metrics_equal_reference_scorer(shared):
    rng = np.random.default_rng(0)

    def draw_finding(case):
        starts = rng.integers(0, 900, rng.integers(4)).tolist()
        return Finding(str(case), tuple(make_interval(start, start + int(rng.integers(100, 300))) for start in starts))

    pairs = [(draw_finding(case), draw_finding(case)) for case in range(60)]
    json_pairs = [tuple(side.to_json()["defects"] for side in pair) for pair in pairs]
    expected = runpy.run_path(shared / "recordings/score.py")["score_tube"](json_pairs)
    millimetre_pairs = [
        (Finding(t.id, tuple(replace(d, start_sample=None, end_sample=None) for d in t.defects)), f) for t, f in pairs
    ]
    for metrics in map(compute_interval_metrics, (pairs, millimetre_pairs)):
        assert {name: metrics[name] for name in expected} == pytest.approx(expected)


def test_paper_errors_include_disjoint_intervals():
    true, predicted = (
        Finding("a", (make_interval(0, 100), make_interval(1000, 1100))),
        Finding("a", (make_interval(10, 130), make_interval(1200, 1300))),
    )
    metrics = compute_interval_metrics([(true, predicted)])
    assert (metrics["hit70_pct"], metrics["hit50_pct"], metrics["mae_samples"]) == (0, 50, 20)
    assert (metrics["edge_mae_samples"], metrics["rmse_samples"]) == pytest.approx((110, 20250**0.5))
    assert metrics["r2"] == pytest.approx(1 - 20250 / 252500)
    exact = compute_interval_metrics([(true, true)])
    assert compute_composite_scores({"exact": exact, "off": metrics, "silent": {}}) == pytest.approx(
        {"exact": 1, "off": 0, "silent": 0}
    )
