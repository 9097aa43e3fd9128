"""MATLAB objects, cells and struct arrays, in v7 and v7.3, and the selection of records."""

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from tests.readers.builders import make_matlab_object, write_matlab_v73
from tests.readers.plate import PATHS, TIME_US, make_hann_burst, make_traces, write_and_load_study
from wavelocus import InputError
from wavelocus.readers.describe import describe_file

TRACES = make_traces()
ENTRY = {"variable": "test.shots.signal", "paths": {"source": "actuator", "receiver": "shots.sensor"}}


def convert_for_scipy(value):
    if isinstance(value, dict):
        return {name: convert_for_scipy(member) for name, member in value.items()}
    if isinstance(value, tuple):
        return np.array([tuple(record.values()) for record in value], [(name, object) for name in value[0]])
    return np.fromiter(map(convert_for_scipy, value), object) if isinstance(value, list) else value


def write_matlab_v7(file, workspace):
    savemat(file, convert_for_scipy(workspace))


@pytest.fixture(params=[write_matlab_v7, write_matlab_v73])
def load_workspace(request, tmp_path):
    def load(workspace, **entry):
        request.param(tmp_path / "a.mat", workspace)
        return write_and_load_study(tmp_path, recordings={"file": "a.mat", **entry}).recordings

    return load


def make_workspace(**last_record):
    """Each path at 150 kHz and then at 250 kHz. Only the latter holds ``TRACES``."""
    records = [
        {"actuator": source, "sensor": receiver, "khz": khz, "state": f"run {khz}", "fs": 5e6, "t0": -2e-5}
        | {"signal": trace * (khz - 150) / 100, "pulse": make_hann_burst(TIME_US - 2)}
        for khz in (150, 250)
        for (source, receiver), trace in zip(PATHS, TRACES, strict=True)
    ]
    records[-1] |= last_record
    return {"test": {"shots": tuple(records), "remark": "dry"}}


@pytest.mark.parametrize("where", [{"khz": 250}, {"state": "run 250", "fs": 5e6}])
def test_entry_gathers_selected_records_as_paths(load_workspace, where):
    recordings = load_workspace(make_workspace(), **ENTRY, where=where)
    np.testing.assert_allclose(recordings.waveform, [TRACES], atol=1e-6)
    np.testing.assert_allclose(1e6 * recordings.time, TIME_US, atol=1e-9)


def test_entry_gathers_drive_of_each_record(load_workspace):
    recordings = load_workspace(make_workspace(), **ENTRY, drive="pulse", where={"khz": 250})
    np.testing.assert_allclose(recordings.waveform, [TRACES], atol=1e-6)
    np.testing.assert_allclose(1e6 * recordings.time, TIME_US - 2, atol=1e-6)


def test_entry_with_one_path_gathers_records_as_cases(load_workspace):
    entry = {"variable": "signal", "path": [2, 3], "dims": ["case", "time"], "where": {"actuator": 2, "sensor": 3}}
    recordings = load_workspace(make_workspace(), **entry, temperature_c="khz")
    np.testing.assert_allclose(recordings.waveform[:, 0], [0 * TRACES[2], TRACES[2]], atol=1e-6)
    assert recordings.temperature_c.values.tolist() == [150, 250]


def test_records_keep_their_own_start_times(load_workspace):
    workspace = make_workspace(t0=-1.9e-5, signal=make_traces(TIME_US + 1)[2])
    np.testing.assert_allclose(load_workspace(workspace, **ENTRY, where={"khz": 250}).waveform, [TRACES], atol=1e-6)


@pytest.mark.parametrize(
    ("last_record", "keys", "message"),
    [
        ({}, {"where": {"khz": 200}}, "no record has khz = 200. Its values are 150, 250"),
        ({}, {"where": {"mhz": 250}}, "`where`: there is no 'mhz'"),
        ({}, {"where": {"pulse": 0}}, "holds several values"),
        ({}, {"variable": "shots.4.signal"}, "not a field of an array of records"),
        ({}, {"where": None}, "path 1-2"),
        ({"fs": 1e7}, {}, "differ in sample rate"),
        ({"signal": TRACES[2, :500]}, {}, "differs in size"),
    ],
)
def test_invalid_record_selection_is_rejected(load_workspace, last_record, keys, message):
    with pytest.raises(InputError, match=message):
        load_workspace(make_workspace(**last_record), **ENTRY | {"where": {"khz": 250}} | keys)


def test_cell_items_are_read_singly_or_gathered(load_workspace):
    workspace = {"traces": list(TRACES), "fs": 5e6, "tx": ["1", "1", "2"], "rx": [2, 3, 3], "mixed": [1, "a", {"b": 2}]}
    single = load_workspace(workspace, variable="traces/2", path=[1, 3])
    np.testing.assert_allclose(single.waveform[0, 0], TRACES[1], atol=1e-6)
    gathered = load_workspace(workspace, variable="traces", paths={"source": "tx", "receiver": "rx"})
    np.testing.assert_allclose(gathered.waveform[0], TRACES, atol=1e-6)


@pytest.mark.parametrize("version", ["v7", "v7.3"])
def test_objects_are_named_and_other_variables_are_read(tmp_path, version):
    file, objects = tmp_path / "a.mat", {"operator": "string", "taken": "datetime", "log": "table"}
    if version == "v7":
        write_matlab_v7(file, {"y": TRACES[0], "fs": 5e6})
        file.write_bytes(file.read_bytes() + b"".join(make_matlab_object(*item) for item in objects.items()))
    else:
        write_matlab_v73(file, {"y": TRACES[0], "fs": 5e6} | dict.fromkeys(objects, np.arange(9)))
        with h5py.File(file, "r+") as root:
            for name, class_name in objects.items():
                root[name].attrs.update(MATLAB_class=np.bytes_(class_name), MATLAB_object_decode=3)
    entry = {"file": "a.mat", "path": [1, 2]}
    recordings = write_and_load_study(tmp_path, recordings=entry).recordings
    np.testing.assert_allclose(recordings.waveform[0, 0], TRACES[0], atol=1e-6)
    assert not recordings.notes.item()
    assert any(note.startswith("'taken' is a MATLAB datetime") for note in describe_file(file).notes)
    with pytest.raises(InputError, match=r"'log' is a MATLAB table, which is not supported.*table2struct"):
        write_and_load_study(tmp_path, recordings=entry | {"variable": "log.volts"})


def test_cyclic_v73_references_terminate(tmp_path):
    write_matlab_v73(file := tmp_path / "a.mat", {"y": TRACES[0], "cells": [1.0]})
    with h5py.File(file, "r+") as root:
        root["cells"][0, 0] = root["cells"].ref
    assert [channel.name for channel in describe_file(file).channels] == ["y"]
