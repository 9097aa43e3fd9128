"""Time zero, resampling and chirps, against traces that are known at every instant."""

import numpy as np
import pytest
import xarray as xr
from scipy.signal import chirp
from scipy.signal.windows import tukey

from tests.readers.plate import KEYS, PATHS, TIME_US, compute_error_db, make_dataset, make_hann_burst, make_traces
from wavelocus import InputError, make_study
from wavelocus.configs.setup import Excitation, Sampling
from wavelocus.readers.drive import find_burst
from wavelocus.readers.resampling import resample_traces
from wavelocus.readers.study import conform_waveforms

EXCITATION = Excitation(**KEYS["excitation"])


@pytest.fixture(scope="module")
def study():
    return make_study(make_dataset([make_traces()]), make_dataset([make_traces()]), **KEYS)


@pytest.mark.parametrize(("step_us", "start_us"), [(0.2, -20.07), (0.4, -30), (1, -20.5), (1 / 48, -20), (0.032, -126)])
def test_conform_waveforms_resamples_rate_and_pretrigger(study, step_us, start_us):
    time_us = np.arange(start_us, 179.8 + step_us / 2, step_us)
    conformed = conform_waveforms(make_dataset([make_traces(time_us)], time_us), study.setup)
    assert compute_error_db(conformed.waveform[0, :, :-25], make_traces()[:, :-25]) < -90
    assert compute_error_db(conformed.waveform[0], make_traces()) < -55


@pytest.mark.parametrize("nyquist_fraction", [0.1, 0.5, 0.8])
def test_resample_traces_has_flat_passband_without_aliasing(nyquist_fraction):
    sampling = Sampling(start_us=100.3, step_us=1, samples=500)
    for step_us in (1, 0.37):
        time_us = step_us * np.arange(2000)
        tone = np.sin(np.pi * nyquist_fraction * time_us) + (step_us < 1) * np.sin(
            np.pi * (2 - nyquist_fraction) * time_us
        )
        resampled = resample_traces(tone[None].astype(np.float32), 0, step_us, sampling)[0]
        assert compute_error_db(resampled, np.sin(np.pi * nyquist_fraction * sampling.time_us)) < -80


def test_resample_traces_does_not_amplify_noise_at_record_end():
    noise = 2e-3 * np.random.default_rng(0).normal(size=(3, 1000))
    resampled = resample_traces(
        (make_traces() + noise).astype(np.float32), -20, 0.2, Sampling(start_us=-19.9, step_us=0.2, samples=1000)
    )
    assert np.abs(resampled - make_traces(TIME_US + 0.1))[:, -30:].max() < 4 * 2e-3


def test_conform_waveforms_returns_conforming_dataset_unchanged(study):
    assert conform_waveforms(study.recordings, study.setup) is study.recordings


def test_conform_waveforms_preserves_values_of_user_dataset(study):
    user_dataset = make_dataset([1e3 * make_traces()[::-1]], paths=PATHS[::-1], ids=[7]).transpose(
        "time", "path", "case"
    )
    user_dataset.waveform.attrs["units"] = "mV"
    user_dataset = user_dataset.assign_coords(time=("time", TIME_US, {"units": "µs"}), temperature_c=("case", [21.5]))
    for variant in (user_dataset, user_dataset.isel(case=0)):
        conformed = conform_waveforms(variant, study.setup)
        np.testing.assert_allclose(conformed.waveform, study.recordings.waveform, rtol=2e-7, atol=1e-30)
        assert (conformed.case.item(), conformed.temperature_c.item(), conformed.notes.item()) == ("7", 21.5, "")


def test_conform_waveforms_marks_missing_samples(study):
    values = make_traces(TIME_US[100:900])[:2]
    values[0, 300:303] = [np.inf, np.nan, 9.9e37]
    conformed = conform_waveforms(make_dataset([values], TIME_US[100:900], paths=PATHS[:2]), study.setup)
    missing = np.isnan(conformed.waveform.values[0])
    assert np.flatnonzero(missing[0, :900]).tolist() == [400, 401, 402]
    assert np.flatnonzero(missing[1]).tolist() == list(range(902, 1000))
    assert missing[2].all()
    assert conformed.notes.item().splitlines() == [
        "Missing or over-range samples: 3, on path 1-2.",
        "The record does not cover the study's -20 to 179.8 µs on path 1-3.",
        "There is no recording of path 2-3.",
    ]
    assert conform_waveforms(conformed, study.setup) is conformed


def test_conform_waveforms_notes_nan_in_conforming_dataset(study):
    corrupted = study.recordings.copy(deep=True)
    corrupted.waveform[0, 1, 500] = np.nan
    assert "on path 1-3" in conform_waveforms(corrupted, study.setup).notes.item()


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (make_dataset([make_traces()], paths=[(1, 2), (1, 3), (2, 7)]), "sensor '7' is not in"),
        (make_dataset([make_traces()], paths=[(2, 1), (3, 1), (3, 2)]), "none of their paths"),
        (make_dataset([make_traces()]).drop_vars("time"), "no time axis"),
        (xr.Dataset(), "which sensors"),
        (make_traces(), "must be an xarray.Dataset"),
    ],
)
def test_conform_waveforms_rejects_invalid_dataset(study, other, message):
    with pytest.raises(InputError, match=message):
        conform_waveforms(other, study.setup)


def test_make_study_uses_shared_span_at_lower_rate():
    slow_us = np.arange(0, 250, 0.5)
    study = make_study(
        make_dataset([make_traces(slow_us, 1)], slow_us), make_dataset([make_traces()[::-1]], paths=PATHS[::-1]), **KEYS
    )
    assert study.setup.sampling == Sampling(start_us=0, step_us=0.5, samples=360)
    np.testing.assert_array_equal(study.recordings.waveform[0], make_traces(slow_us, 1)[:, :360].astype(np.float32))
    assert compute_error_db(study.baseline.waveform[0], make_traces(slow_us[:360])) < -80


def test_case_is_independent_of_other_cases():
    late_us = np.array([[0.13], [-0.31], [0.02], [0.4]])
    cases = make_dataset([make_traces(TIME_US - late, seed) for seed, late in enumerate(late_us)])
    cases["drive"] = ("case", "time"), make_hann_burst(TIME_US - late_us)
    study = make_study(cases, make_dataset([make_traces()]), **KEYS)
    for row in range(4):
        single_case = conform_waveforms(cases.isel(case=[row]), study.setup)
        np.testing.assert_array_equal(single_case.waveform[0], study.recordings.waveform[row])
        assert compute_error_db(single_case.waveform[0], make_traces(study.setup.sampling.time_us, row)) < -75


@pytest.mark.parametrize("phase", [0, np.pi / 2, np.pi])
@pytest.mark.parametrize("step_us", [0.02, 0.2, 0.8])
def test_find_burst_has_subsample_accuracy(phase, step_us):
    time_us = np.arange(0, 200, step_us)
    for onset_us in (0, 31.37):
        assert find_burst(make_hann_burst(time_us - onset_us, phase=phase), step_us, EXCITATION)[0] == pytest.approx(
            onset_us, abs=1e-4
        )


@pytest.mark.parametrize("phase", np.radians([0, 30, 45]))
def test_find_burst_is_repeatable_for_eight_bit_drive(phase):
    rng = np.random.default_rng(0)
    onsets_us = rng.uniform(10, 11, 30)
    drives = np.rint(
        100 * make_hann_burst(TIME_US + 20 - onsets_us[:, None], phase=phase) + rng.normal(0, 0.5, (30, 1000))
    )
    errors_us = [find_burst(drive, 0.2, EXCITATION)[0] for drive in drives] - onsets_us
    assert np.std(errors_us) < (0.001 if phase == 0 else 0.02)


def test_find_burst_selects_first_burst_of_train():
    time_us = np.arange(0, 2000, 0.2)
    train = 0.99 * make_hann_burst(time_us - 50) + make_hann_burst(time_us - 1050)
    assert find_burst(train, 0.2, EXCITATION) == pytest.approx((50, 1), abs=1e-3)


def test_square_burst_sets_time_zero_without_deconvolution():
    square = 5 * np.sign(np.sin(np.pi * TIME_US / 2).round(9)) * (np.abs(TIME_US - 10) < 10)
    study = make_study(make_traces(), paths=PATHS, sample_rate_mhz=5, drive=square, **KEYS)
    assert study.setup.sampling.start_us == pytest.approx(-20, abs=0.15)
    np.testing.assert_array_equal(study.recordings.waveform[0], make_traces().astype(np.float32))


@pytest.mark.parametrize(
    ("low_mhz", "high_mhz", "length_us", "max_error_db"), [(0.02, 0.6, 200, -50), (0.5, 0.05, 60, -45)]
)
def test_chirp_response_is_converted_to_burst_response(low_mhz, high_mhz, length_us, max_error_db):
    def make_sweep(time_us):
        taper = np.interp(time_us, np.linspace(0, length_us, 5001), tukey(5001, 0.1))
        return taper * chirp(time_us, low_mhz, length_us, high_mhz)

    time_us = np.arange(-13.1, 450, 0.2)
    study = make_study(
        make_traces(time_us, pulse=make_sweep), paths=PATHS, sample_rate_mhz=5, drive=make_sweep(time_us), **KEYS
    )
    axis_us = study.setup.sampling.time_us
    assert axis_us[-1] > 450 - length_us
    assert compute_error_db(study.recordings.waveform[0], make_traces(axis_us, pulse=make_hann_burst)) < max_error_db
    np.testing.assert_allclose(study.recordings.drive, make_hann_burst(axis_us), atol=1e-3)


@pytest.mark.parametrize(
    "drive",
    [
        np.random.default_rng(0).normal(size=1000),
        1.0 * (TIME_US > 0),
        make_hann_burst(TIME_US, 100),
        np.sin(np.pi * TIME_US / 2),
        np.zeros(1000),
        make_traces()[0],
    ],
    ids=["noise", "trigger", "another frequency", "steady tone", "dead", "a receiver"],
)
def test_make_study_rejects_invalid_drive(drive):
    with pytest.raises(InputError, match="`drive` is"):
        make_study(make_traces(), paths=PATHS, sample_rate_mhz=5, drive=drive, **KEYS)
