"""Studies without recordings, and rings with segments."""

from dataclasses import replace

import numpy as np
import pytest

import wavelocus
from tests.readers.plate import write_and_load_study, write_case
from wavelocus import InputError
from wavelocus.configs.examples import EXAMPLES_DIRECTORY
from wavelocus.configs.setup import Aperture

TUBE = {
    "specimen": {"shape": "tube", "material": "steel", "outer_diameter_mm": 60, "wall_mm": 4, "length_mm": 6000},
    "sensors_mm": {"A": 2400, "B": 2420},
    "excitation": {"frequency_khz": 40, "cycles": 5},
}


def test_default_acquisition_follows_from_burst_and_geometry(tmp_path):
    study = write_and_load_study(tmp_path)
    sampling = study.setup.sampling
    assert study.setup.path_names == ["1-2", "1-3", "2-3"]
    assert study.recordings.waveform.shape == (0, 3, sampling.samples)
    assert sampling.step_us == pytest.approx(0.4)
    # The longest echo, from sensor 1 via (0, 300) to sensor 2, travels 602 mm. A0 travels at 3.0 mm/µs.
    assert sampling.time_us[-1] == pytest.approx(1.1 * 602 / 3.0 + 40, rel=0.03)


def test_acquisition_keys_override_defaults(tmp_path):
    setup = write_and_load_study(tmp_path, paths=[[3, 1]], sample_rate_mhz=5, duration_us=300, start_us=-10).setup
    assert setup.paths == (("3", "1"),)
    np.testing.assert_allclose(setup.sampling.time_us, -10 + 0.2 * np.arange(1500))


def test_baseline_defines_acquisition_without_recordings(tmp_path):
    write_case(tmp_path)
    study = write_and_load_study(tmp_path, baseline={"file": "{source}-{receiver}.csv", "column": 3, "drive": 2})
    assert (study.baseline.waveform.shape, study.recordings.waveform.shape) == ((1, 3, 1000), (0, 3, 1000))
    with pytest.raises(InputError, match="recordings: is missing"):
        wavelocus.locate(study)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"paths": "pairs"}, "paths: give all-pairs"),
        ({"paths": [[1, 7]]}, "paths: sensor '7'"),
        ({"paths": [[1, 2], [1, 2]]}, "a path is repeated"),
        ({"sensors_mm": {1: [5, 5]}}, "one sensor has no pair"),
        ({"sample_rate_mhz": 0.4}, "too slowly"),
        ({"duration_us": 3e-4}, "less than two bursts"),
        ({"segment_count": 8}, "not to a plate"),
        (TUBE | {"segment_count": 4, "sensors_mm": {"A": 100, "A2": 200}}, "would be named 'A2'"),
    ],
)
def test_invalid_acquisition_is_rejected(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        write_and_load_study(tmp_path, **keys)


def test_all_pairs_run_from_rings_to_segments(tmp_path):
    setup = write_and_load_study(tmp_path, **TUBE, segment_count=4).setup
    assert setup.path_names[2:6] == ["A-A3", "A-A4", "A-B1", "A-B2"]
    assert setup.apertures["B2"] == Aperture("B", (2420,), angle_deg=90, span_deg=90)
    assert setup.merge_segments().path_names == ["A-A", "A-B", "B-A", "B-B"]
    assert setup.sampling.time_us[-1] > 2 * 3600 / 3.2


def test_tube_method_inspects_mean_over_segments():
    study = wavelocus.load_study(EXAMPLES_DIRECTORY / "tube" / "study.yaml")
    setup, traces = study.setup, study.recordings.waveform.values
    flexural = np.roll(traces, 200, axis=-1)
    segmented = wavelocus.make_study(
        np.concatenate([traces + flexural, traces - flexural], axis=1),
        paths=[("A", "A1"), ("A", "A2")],
        sample_rate_mhz=1 / setup.sampling.step_us,
        start_us=setup.sampling.start_us,
        specimen=setup.specimen.model_dump(),
        sensors_mm={"A": setup.positions_mm[0, 0]},
        excitation=setup.excitation,
        segment_count=2,
    )
    expected, actual = (
        [[defect.start_mm for defect in case.defects] for case in wavelocus.locate(each, "cwt").cases]
        for each in (replace(study, recordings=study.recordings.drop_vars("length_mm")), segmented)
    )
    assert any(expected)
    assert actual == [pytest.approx(starts, abs=2) for starts in expected]
