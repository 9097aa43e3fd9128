"""Whole arrays, patterns of files, public data sets' layouts, and arrays in memory."""

import pickle
import re
import tracemalloc
from itertools import combinations
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml
from scipy.io import savemat

from tests.readers.plate import (
    KEYS,
    PATHS,
    TIME_US,
    compute_error_db,
    make_dataset,
    make_hann_burst,
    make_traces,
    write_and_load_study,
    write_case,
    write_csv,
    write_study,
)
from wavelocus import InputError, load_study, make_study
from wavelocus.readers.case_index import NoRecordingsError
from wavelocus.readers.study import conform_waveforms

CASES = np.array([make_traces(seed=seed) for seed in range(4)], np.float32)
CASE_ENTRY = {"file": "{case}/{source}-{receiver}.csv", "column": 3, "drive": 2}


def read_documented_study(heading):
    """The study that the manual gives under a heading."""
    manual = (Path(__file__).parents[2] / "docs/data-files.md").read_text(encoding="utf-8")
    return re.search(rf"## {heading}\n.*?```yaml\n(.*?)```", manual, re.DOTALL)[1]


def load_documented_study(directory, heading, sensors):
    header = yaml.safe_dump({"specimen": {"shape": "plate"}, "sensors_mm": sensors})
    (directory / "study.yaml").write_text(header + read_documented_study(heading))
    return load_study(directory / "study.yaml")


def test_documented_open_guided_waves_study_loads(tmp_path):
    pairs = np.array(list(combinations(range(12), 2)), np.uint8)
    rng, time_us = np.random.default_rng(0), 0.4 * np.arange(700)

    def make_received(at_us, seed):
        return make_traces(at_us, seed, lambda t: np.exp(-((t / 12) ** 2)) * np.sin(0.2 * np.pi * t), paths=66)

    for seed, directory in enumerate(["undamaged/20180604T164628", "damaged/20180605T090000"]):
        (tmp_path / directory).mkdir(parents=True)
        sent_us = time_us - 8 - rng.uniform(0, 1, (66, 1))
        for khz in (60, 100):
            with h5py.File(tmp_path / directory / f"pc_f{khz}kHz.h5", "w") as root:
                root["pitchcatch/catch"] = make_received(sent_us[:, None], seed) if khz == 100 else np.zeros((66, 700))
                root["pitchcatch/pitch"] = 100 * make_hann_burst(sent_us, khz)
                root["command/pitchcatch/channels"] = pairs
                root["command/pitchcatch/sampling_frequency"] = [2.5e6]
                root["command/pitchcatch/signal_frequency"] = [1e3 * khz]
                root["Temperature/values"] = [20 + seed, 21 + seed]
    study = load_documented_study(
        tmp_path, "Open Guided Waves", {n + 1: [80 * (n % 6), 400 * (n // 6)] for n in range(12)}
    )
    assert study.setup.paths == tuple((str(a + 1), str(b + 1)) for a, b in pairs)
    assert study.recordings.case.values.tolist() == ["20180605T090000"]
    assert (study.baseline.temperature_c.item(), study.recordings.temperature_c.item()) == (20.5, 21.5)
    assert compute_error_db(study.recordings.waveform[0], make_received(study.setup.sampling.time_us, 1)) < -70


def test_documented_acellent_study_loads(tmp_path):
    time_us = np.arange(4000) / 48
    expected = {}
    for seed, directory in enumerate(["baseline", "inspections/may", "inspections/june"]):
        (tmp_path / directory).mkdir(parents=True)
        expected[Path(directory).name] = values = make_traces(
            time_us + 40, seed, lambda t: make_hann_burst(t, 300)
        ).astype("f4")
        for number, ((actuator, sensor), trace) in enumerate(zip(PATHS, values, strict=True)):
            setup = {"sampling_rate": 48e6, "signal_definition": {"actuator": actuator, "sensor": sensor, "gain": 40}}
            stored = {"setup": setup, "a0": 200 * make_hann_burst(time_us, 300)[:, None] - 70, "s0": trace[:, None]}
            savemat(tmp_path / directory / f"test{(number + seed) % 3}.mat", stored)
    study = load_documented_study(tmp_path, "Acellent", KEYS["sensors_mm"])
    rows = [PATHS.index((int(source), int(receiver))) for source, receiver in study.setup.paths]
    np.testing.assert_array_equal(study.baseline.waveform[0], expected["baseline"][rows])
    for month in ("may", "june"):
        np.testing.assert_array_equal(study.recordings.waveform.sel(case=month), expected[month][rows])


@pytest.mark.parametrize("dims", [("case", "path", "time"), ("time", "path", "case"), ("path", "case", "time")])
@pytest.mark.parametrize("paths", ["all-pairs", "pairs", [[1, 2], [1, 3], [2, 3]], {"source": "tx", "receiver": "rx"}])
def test_array_loads_in_any_axis_order(tmp_path, dims, paths):
    array = CASES.transpose([("case", "path", "time").index(dim) for dim in dims])
    pairs = np.array(PATHS, float)
    stored = {"a": array, "pairs": pairs.T, "tx": pairs[:, 0], "rx": pairs[:, 1], "heat": [20, 21, 22, 23]}
    savemat(tmp_path / "a.mat", stored)
    entry = {"file": "a.mat", "variable": "a", "dims": list(dims), "paths": paths, "temperature_c": "heat"}
    study = write_and_load_study(tmp_path, recordings=entry, sample_rate_mhz=5, start_us=-20)
    np.testing.assert_array_equal(study.recordings.waveform, CASES)
    np.testing.assert_allclose(study.recordings.time * 1e6, TIME_US, atol=1e-9)
    assert study.setup.path_names == ["1-2", "1-3", "2-3"]
    assert study.recordings.temperature_c.values.tolist() == [20, 21, 22, 23]


def test_table_loads_paths_from_columns_or_rows(tmp_path):
    write_csv(tmp_path / "columns.csv", make_hann_burst(TIME_US), *CASES[0])
    np.savetxt(tmp_path / "rows.csv", CASES[1], delimiter=",")
    rows = {"file": "rows.csv", "dims": ["path", "time"], "paths": "all-pairs", "sample_rate_mhz": 5, "start_us": -20}
    study = write_and_load_study(
        tmp_path, baseline={"file": "columns.csv", "paths": "all-pairs", "drive": 2}, recordings=rows
    )
    np.testing.assert_array_equal([study.baseline.waveform[0], study.recordings.waveform[0]], CASES[:2])


def test_tube_table_loads_cases_from_columns_without_sensors(tmp_path):
    write_csv(tmp_path / "tubes.csv", *CASES[0])
    keys = {"specimen": {"shape": "Pipe", "outer_diameter_mm": 40}, "sensors_mm": None}
    study = write_and_load_study(
        tmp_path, **keys, recordings={"file": "tubes.csv", "dims": ["time", "case"], "length_mm": 2000}
    )
    assert (study.setup.sensors_mm, study.recordings.case.values.tolist()) == ({"1": (0,)}, ["CH1", "CH2", "CH3"])
    assert study.recordings.length_mm.values.tolist() == [2000] * 3
    np.testing.assert_array_equal(study.recordings.waveform[:, 0], CASES[0])


def test_pattern_splits_sensor_names_without_separator(tmp_path):
    sensors = {name: [20 * index, 10] for index, name in enumerate([1, 2, 11, 12])}
    for name, trace in zip(["scan21", "scan122", "Scan211"], CASES[0], strict=True):
        write_csv(tmp_path / f"{name}.CSV", trace)
    keys = {"sensors_mm": sensors, "recordings": "scan{source}{receiver}.csv"}
    assert sorted(write_and_load_study(tmp_path, **keys).setup.path_names) == ["12-2", "2-1", "2-11"]
    write_csv(tmp_path / "scan112.csv", CASES[0, 0])
    with pytest.raises(InputError, match=r"scan112\.csv could be read as"):
        write_and_load_study(tmp_path, **keys)


def test_pattern_fields_fill_other_entry_keys(tmp_path):
    for receiver in (2, 3):
        write_csv(tmp_path / "20240301T0930" / f"rx{receiver}_gain40.csv", CASES[0, receiver - 2])
    entry = {"file": "{case}/rx{receiver}_*.csv", "path": [1, "{receiver}"], "measured_at": "{case}"}
    study = write_and_load_study(tmp_path, recordings=entry)
    assert study.setup.path_names == ["1-2", "1-3"]
    assert study.recordings.measured_at.values[0] == np.datetime64("2024-03-01T09:30")


def test_corrupt_first_case_does_not_affect_others(tmp_path):
    for seed, name in enumerate(["run-1", "run-2", "run-9", "run-10"]):
        write_case(tmp_path / "new" / name, seed)
    write_case(tmp_path / "old" / "a")
    truncated_file = tmp_path / "new/run-1/1-3.csv"
    truncated_file.write_bytes(truncated_file.read_bytes()[:20_005])
    (tmp_path / "new/run-2/2-3.csv").unlink()
    keys = {
        key: CASE_ENTRY | {"file": f"{parent}/{CASE_ENTRY['file']}"}
        for key, parent in (("recordings", "new"), ("baseline", "old"))
    }
    recordings = write_and_load_study(tmp_path, **keys).recordings
    assert recordings.case.values.tolist() == ["run-1", "run-2", "run-9", "run-10"]
    expected = CASES.copy()
    expected[0, 1] = expected[1, 2] = np.nan
    np.testing.assert_allclose(recordings.waveform, expected, atol=1e-7)
    notes = recordings.notes.values.tolist()
    assert re.search(r"1-3\.csv: the file is truncated", notes[0])
    assert notes[1:] == ["There is no recording of path 2-3.", "", ""]


def test_load_study_raises_no_recordings_error(tmp_path):
    with pytest.raises(NoRecordingsError, match="was not found"):
        write_and_load_study(tmp_path, recordings=CASE_ENTRY)
    (tmp_path / "a").mkdir()
    (tmp_path / "a/1-2.csv").touch()
    with pytest.raises(NoRecordingsError, match="is empty"):
        write_and_load_study(tmp_path, recordings=CASE_ENTRY)


def test_netcdf_and_zarr_cases_are_concatenated(tmp_path):
    timestamps = np.array(["2024-03-01", "2024-03-02"], "M8[ns]")
    make_dataset(CASES[:2], ids=["a", "b"]).assign_coords(measured_at=("case", timestamps)).to_netcdf(
        tmp_path / "x1.nc"
    )
    make_dataset(CASES[2:], ids=["c", "d"]).transpose("time", ...).to_zarr(tmp_path / "x2.zarr", consolidated=False)
    (tmp_path / "x3.nc").write_bytes((tmp_path / "x1.nc").read_bytes()[:3000])
    study = write_and_load_study(tmp_path, recordings="x*")
    np.testing.assert_array_equal(study.recordings.waveform[:4], CASES)
    np.testing.assert_array_equal(study.recordings.measured_at, [*timestamps, *[np.datetime64("NaT")] * 3])
    assert "corrupt or truncated" in study.recordings.notes.sel(case="x3").item()
    assert study.files["c"] == (tmp_path / "x2.zarr",)


def test_lazy_study_reads_cases_when_indexed(tmp_path):
    for seed in range(5):
        write_case(tmp_path / f"run-{seed}", seed)
    lazy = pickle.loads(pickle.dumps(load_study(write_study(tmp_path, recordings=CASE_ENTRY), lazy=True)))
    write_case(tmp_path / "run-4", seed=1)
    block = conform_waveforms(lazy.recordings.isel(case=[4, 0]), lazy.setup)
    np.testing.assert_allclose(block.waveform, CASES[[1, 0]], atol=1e-7)
    np.testing.assert_allclose(lazy.recordings.waveform[2, [2, 0], 500:510], CASES[2][[2, 0], 500:510], atol=1e-7)


def test_memory_is_independent_of_case_count(tmp_path):
    waveforms = np.tile(CASES, (500, 1, 1))
    make_dataset(waveforms).to_netcdf(tmp_path / "cases.nc")
    tracemalloc.start()
    study = write_and_load_study(tmp_path, recordings="cases.nc")
    for first in range(0, 2000, 250):
        block = conform_waveforms(study.recordings.isel(case=slice(first, first + 16)), study.setup)
        np.testing.assert_array_equal(block.waveform, waveforms[first : first + 16])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < waveforms.nbytes / 4


def test_make_study_equals_load_study(tmp_path):
    write_case(tmp_path / "study", 1)
    from_files = write_and_load_study(tmp_path, recordings=CASE_ENTRY)
    arrays = {"paths": PATHS, "sample_rate_mhz": 5, "drive": 10 * make_hann_burst(TIME_US)}
    study = make_study(CASES[1:], CASES[0], **arrays, **KEYS)
    assert study.setup == from_files.setup
    np.testing.assert_array_equal(study.recordings.waveform, CASES[1:])
    np.testing.assert_array_equal(study.baseline.waveform, CASES[:1])
    assert make_study(make_dataset(CASES), **KEYS).setup == study.setup
    with pytest.raises(InputError, match="sample_rate_mhz"):
        make_study(CASES, paths=PATHS, **KEYS)
    with pytest.raises(InputError, match="for each path"):
        make_study(CASES, paths=PATHS[:2], sample_rate_mhz=5, **KEYS)


def test_empty_rows_at_record_ends_are_trimmed(tmp_path):
    channels = np.array([10 * make_hann_burst(TIME_US), make_traces()[0]])
    channels[:, :7] = channels[:, -4:] = np.nan
    write_csv(tmp_path / "a.csv", *channels)
    (tmp_path / "a.csv").write_text((tmp_path / "a.csv").read_text().replace("nan", ""))
    for drive in ({}, {"drive": 2}):
        recordings = write_and_load_study(
            tmp_path, recordings={"file": "a.csv", "path": [1, 2], "column": 3, **drive}
        ).recordings
        np.testing.assert_allclose(recordings.time * 1e6, TIME_US[7:-4], atol=1e-6)
        np.testing.assert_allclose(recordings.waveform[0, 0], channels[1, 7:-4], atol=1e-6)
        assert "11 missing samples at its ends" in recordings.notes.item()
