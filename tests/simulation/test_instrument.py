import numpy as np
import pytest
from numpy.testing import assert_allclose

from wavelocus.configs.setup import Setup
from wavelocus.methods.learner import DatasetSpec
from wavelocus.methods.training_plan import generate_dataset
from wavelocus.signals.burst import make_burst
from wavelocus.simulation.instrument import Band, Instrument, InstrumentSettings

COMMON = {
    "paths": [("a", "b"), ("b", "a")],
    "excitation": {"frequency_khz": 200, "cycles": 5},
    "sampling": {"start_us": -10, "step_us": 0.5, "samples": 1000},
}
PLATE = Setup(
    specimen={"shape": "plate", "material": "aluminium", "thickness_mm": 2, "x_mm": (0, 300), "y_mm": (0, 300)},
    sensors_mm={"a": (50, 60), "b": (240, 200)},
    **COMMON,
)
TUBE = Setup(
    specimen={"shape": "tube", "material": "steel", "outer_diameter_mm": 20, "length_mm": 700},
    sensors_mm={"a": (0,), "b": (150,)},
    **COMMON,
)


def test_acquisition_applies_transducer_gains_and_delay():
    instrument = Instrument(PLATE, InstrumentSettings(), "rms", 0, transducer_gains=np.array([1, 3]), delay_us=7.3)
    band = Band(PLATE)
    traces = instrument.acquire_traces(band, np.ones((2, len(band.frequency_mhz))), np.random.default_rng(0))
    assert_allclose(traces, np.outer([1, 3], make_burst(PLATE.excitation, PLATE.sampling.time_us - 7.3)), atol=0.01)


@pytest.mark.parametrize(("reference", "amplitude"), [("rms", 2.5), ("peak", 4), ("unit", 1)])
def test_noise_level_is_relative_to_snr_reference(reference, amplitude):
    instrument, traces = Instrument(PLATE, InstrumentSettings(), reference, 0), np.array([[3.0, -4, 0, 0]])
    assert_allclose(instrument.add_interference(traces, snr_db=20, white_noise=np.ones(4)) - traces, amplitude / 10)


@pytest.mark.parametrize(("kind", "setup"), [("sem", PLATE), ("unimodal", PLATE), ("tube", TUBE)])
def test_simulators_add_offset_and_crosstalk(kind, setup):
    clean, corrupted = (
        generate_dataset(DatasetSpec(kind=kind, cases=1, settings=settings), setup).waveforms["waveform"].values[0]
        for settings in ({}, {"offset": 0.2, "crosstalk": -3})
    )
    expected = 0.2 - 3 * make_burst(setup.excitation, setup.sampling.time_us)
    assert_allclose(
        (corrupted - clean) / np.abs(clean).max(axis=1, keepdims=True), [expected] * 2, rtol=0.05, atol=1e-5
    )
