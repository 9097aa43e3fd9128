"""The plate example, saved again in every format, and MATLAB files from other people's instruments."""

import json

import numpy as np
import pytest
import yaml
from scipy.io import savemat

from tests.readers.plate import write_and_load_study
from tests.readers.savers import SAVERS
from wavelocus import Locator, load_study
from wavelocus.configs.examples import EXAMPLES_DIRECTORY
from wavelocus.readers.describe import describe_file

EXAMPLE = EXAMPLES_DIRECTORY / "plate/study.yaml"


@pytest.fixture(scope="module")
def original():
    study = load_study(EXAMPLE)
    locator = Locator(study, "weighted")
    return study, locator, locator(study.recordings).findings


def test_load_study_preserves_example_samples():
    study = load_study(EXAMPLE)
    time_us, drive, trace = np.loadtxt(EXAMPLE.parent / "damaged/1-2.csv", delimiter=",", skiprows=1).T
    np.testing.assert_array_equal(study.recordings.waveform[0, 0], trace.astype(np.float32))
    np.testing.assert_array_equal(study.recordings.drive, drive.astype(np.float32))
    np.testing.assert_allclose(study.setup.sampling.time_us, time_us, atol=1e-9)
    assert study.files == {"study": tuple(sorted((EXAMPLE.parent / "damaged").iterdir()))}


@pytest.mark.parametrize("file_format", SAVERS)
def test_every_format_gives_same_finding(tmp_path, original, file_format):
    study, locator, finding = original
    for file in (EXAMPLE.parent / "damaged").iterdir():
        time_us, drive, trace = np.loadtxt(file, delimiter=",", skiprows=1).T
        entry = SAVERS[file_format](tmp_path / f"{file.stem}.dat", time_us * 1e-6, drive, trace)
    keys = yaml.safe_load(EXAMPLE.read_text())
    keys["baseline"] = {"file": f"{EXAMPLE.parent}/baseline/{{source}}-{{receiver}}.csv", "column": 3, "drive": 2}
    reloaded = write_and_load_study(tmp_path, **keys | {"recordings": {"file": "{source}-{receiver}.dat", **entry}})
    assert reloaded.setup == study.setup
    np.testing.assert_allclose(reloaded.recordings.waveform, study.recordings.waveform, atol=3e-5)
    found = locator(reloaded.recordings).findings
    np.testing.assert_allclose(found[["x_mm", "y_mm"]], finding[["x_mm", "y_mm"]], atol=0.05)


@pytest.mark.parametrize("file_format", SAVERS)
def test_suggested_entry_loads_receiver(tmp_path, monkeypatch, file_format):
    time_us, drive, trace = np.loadtxt(EXAMPLE.parent / "damaged/1-2.csv", delimiter=",", skiprows=1).T
    monkeypatch.chdir(tmp_path)
    SAVERS[file_format](file := tmp_path / "a: #1.dat", time_us * 1e-6, drive, trace)
    pasted = yaml.safe_load(describe_file(file.relative_to(tmp_path)).study_lines)
    if file_format == "samples_alone":
        assert pasted["recordings"][0].pop("sample_rate_mhz") is None
        pasted["sample_rate_mhz"] = 5
    np.testing.assert_allclose(write_and_load_study(tmp_path, **pasted).recordings.waveform[0, 0], trace, atol=3e-5)


PAIRS = {"source": "exp_data.tx", "receiver": "exp_data.rx"}


@pytest.mark.parametrize(
    ("name", "khz", "entry"),
    [
        ("matlab_v5_tektronix.mat", 5000, {"variable": "data", "path": [1, 2]}),
        ("matlab_v5_lamb.mat", 350, {"variable": "ss_350hz_00mm", "column": 2, "path": [1, 2]}),
        ("acellent.mat", 300, {"variable": "s0", "drive": "a0", "path": [1, 2]}),
        ("matlab_v73_array.mat", 5000, {"variable": "exp_data.time_data", "dims": ["time", "path"], "paths": PAIRS}),
        ("matlab_v73_array.mat", 5000, {"variable": "time_data", "dims": ["path", "time"], "paths": "all-pairs"}),
    ],
)
def test_load_study_reads_reference_matlab_files(tmp_path, shared, name, khz, entry):
    directory = shared / "outside/formats"
    expected = json.loads((directory / "expected.json").read_text())[name]
    study = write_and_load_study(
        tmp_path,
        sensors_mm={number: [number, 0] for number in range(1, 65)},
        excitation={"frequency_khz": khz, "cycles": 5},
        recordings={"file": str(directory / name), **entry},
    )
    trace = study.recordings.waveform.values[0, 0]
    assert len(trace) == expected["samples"]
    assert study.setup.sampling.step_us == pytest.approx(1e6 * expected["sample_interval_s"])
    assert [*trace[:3], trace.min(), trace.max()] == pytest.approx(
        [*expected["first_values"], expected["min"], expected["max"]]
    )
    assert len(study.setup.paths) == (2080 if "paths" in entry else 1)


def test_matlab_reader_flattens_nested_cells(tmp_path):
    cells, inner = np.empty(2, object), np.empty(1, object)
    cells[0], cells[1], inner[0] = 1.0, inner, np.sin(np.arange(100))
    savemat(tmp_path / "a.mat", {"cells": cells})
    assert [channel.name for channel in describe_file(tmp_path / "a.mat").channels] == ["cells/2/1"]


def test_init_and_show_commands(tmp_path, wavelocus):
    assert wavelocus("init", "plate", tmp_path).returncode == 0
    process = wavelocus("show", tmp_path / "damaged/1-2.csv", "--json", "--plot", tmp_path / "a.png")
    document = json.loads(process.stdout)
    assert (document["samples"], document["step_s"], document["start_s"]) == pytest.approx((1700, 2e-7, -2e-5))
    assert [(channel["column"], channel["unit"]) for channel in document["channels"]] == [(2, "V"), (3, "V")]
    assert document["channels"][0]["dominant_khz"] == pytest.approx(250, abs=2)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")

    (tmp_path / "study.yaml").write_text("mine")
    second_init = wavelocus("init", "plate", tmp_path)
    assert (second_init.returncode, (tmp_path / "study.yaml").read_text()) == (2, "mine")
