"""The installation check, sensor health and pooling, on the plate example."""

import json
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.pipeline.studies import EXAMPLE, write_study
from wavelocus import check, load_study, schema
from wavelocus.cli import app
from wavelocus.configs.examples import EXAMPLES_DIRECTORY
from wavelocus.flows.watch import watch
from wavelocus.monitoring.pooling import pool_recordings
from wavelocus.monitoring.sensors import SensorChecker, create_preprocessor
from wavelocus.tasks.pipeline import Pipeline

STUDY = load_study(EXAMPLE)
SOUND, DAMAGED = STUDY.baseline["waveform"].values[0], STUDY.recordings["waveform"].values[0]
PATHS_OF_SENSOR_2 = [0, 2, 4]


def make_cases(traces, noise, count, seed=0):
    """``noise`` is a fraction of each path's RMS."""
    noisy = traces + np.random.default_rng(seed).normal(0, noise, (count, *SOUND.shape)) * SOUND.std(axis=1)[:, None]
    axes = {"paths": STUDY.setup.paths, "time_us": STUDY.setup.sampling.time_us}
    return schema.make_waveforms(noisy, cases=[f"{seed}-{index}" for index in range(count)], **axes)


def test_check_names_dead_sensor_and_temperature_gap():
    baseline = make_cases(SOUND, 0.01, 3).assign_coords(temperature_c=("case", [10, 15, 30]))
    good = check(replace(STUDY, baseline=baseline), "weighted")
    assert (good.ok, good.temperatures_c) == (True, [10, 15, 30])
    assert good.advice[0] == "Record baselines at about 20, 25 °C, to fill the gap from 15 to 30 °C."
    baseline["waveform"][:, PATHS_OF_SENSOR_2] = 0
    baseline["waveform"][:, 1] = make_cases(SOUND, 0.8, 3)["waveform"][:, 1]
    bad = check(replace(STUDY, baseline=baseline), "weighted")
    assert bad.ok is False
    assert {sensor.name: sensor.status for sensor in bad.sensors if sensor.status != "ok"} == {"2": "no signal"}
    assert bad.paths[1].status in ("noisy", "not repeatable")
    assert bad.paths[1].repeatability_pct > 10 * good.paths[1].repeatability_pct


def test_check_command_needs_no_recordings(tmp_path):
    arguments = ["check", str(write_study(tmp_path, 1, "inbox/*.nc")), "--json", "--out", str(tmp_path / "out")]
    result = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    assert (result["ok"], result["repeatability_pct"], len(result["paths"])) == (True, None, 6)
    assert "Record at least 2 more" in (tmp_path / "out/report.html").read_text()
    assert check(replace(STUDY, baseline=None)).ok is None


def test_check_accepts_array_whose_direct_waves_arrive_during_burst():
    assert check(load_study(EXAMPLES_DIRECTORY / "array/study.yaml")).ok


def test_locate_exit_status_is_three_for_damage_only_with_option():
    arguments = ["locate", str(EXAMPLE), "--method=weighted"]
    assert [CliRunner().invoke(app, arguments + extra).exit_code for extra in ([], ["--fail-on-damage"])] == [0, 3]


@pytest.mark.parametrize(
    ("paths", "gain", "expected"),
    [
        (PATHS_OF_SENSOR_2, 1, {}),
        (PATHS_OF_SENSOR_2, -1, {"sensor 2": "has reversed polarity"}),
        (PATHS_OF_SENSOR_2, 0.3, {"sensor 2": "has a changed response"}),
        ([0], 0, {"path 1-2": "has no signal"}),
        (slice(None), np.nan, {"every path": "has no signal"}),
    ],
)
def test_faults_are_attributed_to_sensor_or_path(paths, gain, expected):
    traces = make_cases(SOUND, 0.01, 1)["waveform"].values[0]
    traces[paths] *= gain
    assert SensorChecker(STUDY.setup, STUDY.baseline).check_recording(traces).faults == expected


def test_pooling_aligns_triggers_and_skips_other_temperature():
    preprocessor, time_us = create_preprocessor(STUDY.setup), STUDY.setup.sampling.time_us
    latest, *earlier = make_cases(SOUND, 0.1, 4)["waveform"].values
    shifted = [preprocessor(0.8 * np.roll(traces, shift, axis=1)) for shift, traces in enumerate(earlier, 2)]
    errors = (
        np.linalg.norm((each - SOUND)[:, 10:-10]) for each in (pool_recordings(latest, shifted, preprocessor), latest)
    )
    assert next(errors) / next(errors) == pytest.approx(0.5, abs=0.05)
    warmer = np.array([np.interp(time_us / 1.002, time_us, trace) for trace in earlier[0]], np.float32)
    np.testing.assert_array_equal(pool_recordings(latest, [preprocessor(warmer)], preprocessor), latest)


def test_watch_finds_defect_that_no_single_recording_shows(tmp_path):
    study = write_study(tmp_path, 1, "*-cases.nc")
    for name, fraction in (("0", 0), ("1", 0.2)):
        cases = make_cases(SOUND + fraction * (DAMAGED - SOUND), 0.2, 8, int(name))
        cases.to_netcdf(tmp_path / f"{name}-cases.nc", engine="h5netcdf")
    result = watch(Pipeline(tmp_path / "store"), study, "weighted", settle_s=0)
    assert {row["damage"] for row in result["history"]} == {False}
    assert [(alarm["kind"], alarm["case"][0]) for alarm in result["alarms"]] == [("damage", "1")]
