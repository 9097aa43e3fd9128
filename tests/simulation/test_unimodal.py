import numpy as np
import pytest
from scipy.signal import hilbert

from tests.array.helpers import make_setup, simulate_study
from wavelocus.families.array.learned import PAPER_SIMULATOR_SETTINGS
from wavelocus.methods.learner import DatasetSpec
from wavelocus.methods.training_plan import generate_dataset

IDEAL = PAPER_SIMULATOR_SETTINGS | {
    "variations": 1,
    "gain_error_pct": 0,
    "trigger_error_cycles": 0,
    "snr_db": (200, 200),
}


def test_point_echo_delay_and_spreading_match_eq_11():
    setup, point = make_setup(wave={"speed_m_s": 3000}, sampling={"step_us": 0.1, "samples": 2500}), (60, 130)
    study = simulate_study(setup, [point], **IDEAL)
    envelopes = np.abs(hilbert(study.recordings["waveform"].values[0] - study.baseline["waveform"].values[0]))
    incident_mm, scattered_mm = np.linalg.norm(setup.positions_mm - point, axis=1)[setup.pairs.T]
    assert setup.sampling.time_us[envelopes.argmax(axis=1)] == pytest.approx(
        (incident_mm + scattered_mm) / 3 + 12.5, abs=0.2
    )
    amplitudes = envelopes.max(axis=1) * np.sqrt(incident_mm * scattered_mm)
    assert amplitudes == pytest.approx(amplitudes.mean(), rel=0.01)


def test_variations_share_defect_position_and_group():
    dataset = generate_dataset(DatasetSpec(kind="unimodal", cases=16, settings=PAPER_SIMULATOR_SETTINGS), make_setup())
    assert [len({truth.defects for truth in dataset.truth[first : first + 8]}) for first in (0, 8)] == [1, 1]
    assert dataset.truth[0].defects != dataset.truth[8].defects
    assert dataset.waveforms["group"].values.tolist() == [0] * 8 + [1] * 8
    assert not np.allclose(*dataset.waveforms["waveform"].values[:2])


def test_default_settings_add_second_mode_and_edge_echoes():
    def get_relative_peak(study, time_us):
        envelope = np.abs(hilbert(study.baseline["waveform"].values[0, 0]))
        return envelope[np.abs(study.setup.sampling.time_us - 12.5 - time_us) < 3].max() / envelope.max()

    setup = make_setup(specimen={"y_mm": (-150, 900)}, sampling={"samples": 800})
    ideal, realistic = simulate_study(setup, [], **IDEAL), simulate_study(setup, [], speed_error_pct=0)
    for time_us in (140 / 5.36, np.hypot(140, 400) / 2.78):
        assert get_relative_peak(ideal, time_us) < 0.02 < 0.2 < get_relative_peak(realistic, time_us)
