"""Sums of delayed bursts on a four-sensor plate, in which every parameter is known."""

from itertools import combinations

import numpy as np

from wavelocus import schema
from wavelocus.configs.setup import Setup
from wavelocus.signals.analytic import AnalyticFilter
from wavelocus.signals.baseline import fit_baseline
from wavelocus.signals.burst import make_burst
from wavelocus.signals.detection import detect_change
from wavelocus.signals.preprocess import Preprocessor

SENSORS_MM = {"1": (0, 0), "2": (230, 0), "3": (300, 260), "4": (20, 330)}
SETUP = Setup.model_validate(
    {
        "specimen": {"shape": "plate"},
        "sensors_mm": SENSORS_MM,
        "paths": list(combinations(SENSORS_MM, 2)),
        "excitation": {"frequency_khz": 200, "cycles": 5},
        "sampling": {"start_us": -30, "step_us": 0.2, "samples": 2200},
    }
)
EXCITATION, SAMPLING, TIME_US = SETUP.excitation, SETUP.sampling, SETUP.sampling.time_us
FILTER = AnalyticFilter(EXCITATION, SAMPLING)
PREPROCESSOR = Preprocessor(SETUP, FILTER)
DIRECT_US = np.linalg.norm(np.diff(SETUP.positions_mm[SETUP.pairs], axis=1)[:, 0], axis=1) / 5
_RANDOM = np.random.default_rng(0)
ARRIVALS_US = DIRECT_US[:, None] + np.sort(_RANDOM.uniform(20, 300, (6, 14)) * (np.arange(14) > 0))
AMPLITUDES = np.where(np.arange(14) > 0, _RANDOM.normal(0, 0.3, (6, 14)), 1)
IS_SECOND_MODE = np.arange(14) % 2 == 1


def make_traces(stretch=0.0, delay_us=0.0, second_stretch=None, excitation=EXCITATION):
    """``[path, sample]``. Every other arrival belongs to a second mode, which may stretch differently."""
    stretches = np.where(IS_SECOND_MODE, stretch if second_stretch is None else second_stretch, stretch)
    pulses = make_burst(excitation, TIME_US - (ARRIVALS_US * (1 + stretches))[..., None] - delay_us)
    return np.einsum("pa,pat->pt", AMPLITUDES, pulses)


def make_echo(amplitude, lags_us=(35, 110, 60, 160, 85, 135)):
    """``[path, sample]``: one burst on each path, ``lags_us`` behind its direct wave."""
    return amplitude * make_burst(EXCITATION, TIME_US - (DIRECT_US + lags_us)[:, None])


def add_noise(traces, seed, level=1e-3):
    return (traces + level * np.random.default_rng(seed).standard_normal(np.shape(traces))).astype(np.float32)


def apply_response(traces, get_response):
    frequency_mhz = np.fft.rfftfreq(2 * len(TIME_US), SAMPLING.step_us)
    return np.fft.irfft(np.fft.rfft(traces, 2 * len(TIME_US)) * get_response(frequency_mhz))[..., : len(TIME_US)]


def make_baseline(*records):
    traces = add_noise(np.array(records or [make_traces()]), seed=100)
    waveforms = schema.make_waveforms(traces, cases=range(len(traces)), paths=SETUP.paths, time_us=TIME_US)
    return fit_baseline(waveforms, PREPROCESSOR)


def run_detection(traces, baseline, seed=1, **keywords):
    return detect_change(PREPROCESSOR(add_noise(traces, seed)), baseline, **keywords)


def get_verdict(detection):
    return detection.is_damaged or (None if detection.inconclusive_reason else False)
