"""A burst that starts well after time zero neither moves a defect nor raises an alarm."""

from dataclasses import replace

import numpy as np
import pytest

from wavelocus import load_study, locate
from wavelocus.configs.examples import EXAMPLES_DIRECTORY


def load_example(name, rows):
    study = load_study(EXAMPLES_DIRECTORY / name / "study.yaml")
    return replace(study, recordings=study.recordings.isel(case=rows))


def delay_waveforms(waveforms, setup, burst_count):
    """Noise precedes the traces, which keep their time axis."""
    traces = waveforms.waveform.values
    count = round(burst_count * setup.excitation.duration_us / setup.sampling.step_us)
    noise = 1e-3 * np.abs(traces).max() * np.random.default_rng(0).standard_normal((*traces.shape[:2], count))
    delayed = np.concatenate([np.median(traces, axis=2, keepdims=True) + noise, traces], axis=2)
    return waveforms.copy().assign(waveform=waveforms.waveform.copy(data=delayed[..., : -count or None].astype("f4")))


@pytest.mark.parametrize(("baseline_bursts", "case_bursts"), [(2, 2), (0, 0.2), (0, 1), (1, 0), (None, 2)])
def test_array_corrects_late_burst(baseline_bursts, case_bursts):
    study = load_example("array", [0, 3])
    baseline = None if baseline_bursts is None else delay_waveforms(study.baseline, study.setup, baseline_bursts)
    recordings = delay_waveforms(study.recordings, study.setup, case_bursts)
    damaged, undamaged = locate(replace(study, recordings=recordings, baseline=baseline)).cases
    assert [(defect.x_mm, defect.y_mm) for defect in damaged.defects] == [pytest.approx((0, 150), abs=2)]
    assert undamaged.damage is False
    assert any("The burst starts" in warning for warning in undamaged.warnings) == (case_bursts != 0.2)


def test_tube_measures_from_burst_at_centre_of_record():
    study = load_example("tube", [0, 1])
    sampling = study.setup.sampling.model_copy(update={"samples": 2 * study.setup.sampling.samples})
    setup = study.setup.model_copy(update={"sampling": sampling})
    padded = study.recordings.pad(time=(0, sampling.samples // 2), constant_values=0)
    padded = padded.assign_coords(time=("time", 1e-6 * sampling.time_us, {"units": "s"}))
    recordings = delay_waveforms(padded, setup, sampling.time_us[-1] / 2 / setup.excitation.duration_us)
    damaged, undamaged = locate(replace(study, setup=setup, recordings=recordings)).cases
    assert [defect.start_mm for defect in damaged.defects] == [pytest.approx(712, abs=5)]
    assert undamaged.damage is False
