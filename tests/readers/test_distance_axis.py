"""Traces against distance, and several frequencies in one case."""

import numpy as np
import pytest
import xarray as xr
import yaml
from pytest import approx  # noqa: PT013

import wavelocus
from wavelocus.errors import InputError

DISTANCE_MM = np.arange(-4000, 6001, 8.0)
KEYS = {
    "specimen": {"shape": "tube", "outer_diameter_mm": 200},
    "wave": {"speed_m_s": 3200},
    "sensors_mm": {"A": 10_000},
    "excitation": {"frequency_khz": 30, "cycles": 8},
}


def make_export(khz=30, echoes=((-1500, 0.2), (4200, 0.1))):
    """Each echo is centred on its distance, and runs away from the ring."""
    trace = 1e-3 * np.random.default_rng(khz).normal(size=len(DISTANCE_MM))
    for distance_mm, amplitude in echoes:
        phase = np.clip(0.5 + np.sign(distance_mm) * 2 * (DISTANCE_MM - distance_mm) / 3.2 * khz / 8000, 0, 1)
        trace += amplitude * np.sin(np.pi * phase) ** 2 * np.sin(16 * np.pi * phase)
    return trace


def write_table(file, heading, scale=1000, khz=30, step=1):
    rows = np.c_[DISTANCE_MM / scale, make_export(khz), np.zeros(len(DISTANCE_MM))][::step]
    np.savetxt(file, rows, "%.6f", ",", header=f"{heading},Torsional (V),Flexural (V)", comments="")


def load_entries(directory, entries, **keys):
    (directory / "study.yaml").write_text(yaml.safe_dump(KEYS | keys | {"recordings": entries}))
    return wavelocus.load_study(directory / "study.yaml")


def list_positions(study):
    return [sorted((each.start_mm, each.side) for each in case.defects) for case in wavelocus.locate(study).cases]


EXPECTED = [(approx(8500, abs=20), "behind"), (approx(14_200, abs=20), "ahead")]


@pytest.mark.parametrize(
    ("heading", "scale", "step", "keys"),
    [
        ("Distance (m)", 1000, 1, {}),
        ("distance_ft", 304.8, 1, {}),
        ("Distance [mm]", 1, -1, {}),
        ("Range", 25.4, 1, {"distance": 1, "distance_unit": "in"}),
    ],
)
def test_table_against_distance_gives_positions_on_both_sides(tmp_path, heading, scale, step, keys):
    write_table(tmp_path / "shot.csv", heading, scale, step=step)
    study = load_entries(tmp_path, [{"file": "shot.csv", "column": "Torsional", **keys}])
    assert study.setup.path_names == ["A-A@ahead", "A-A@behind"]
    assert list_positions(study) == [EXPECTED]


def test_entries_of_two_frequencies_form_one_case(tmp_path):
    entries = [{"file": f"{{case}}-{khz}.csv", "column": 2, "frequency_khz": khz} for khz in (30, 45)]
    for khz in (30, 45):
        write_table(tmp_path / f"shot-{khz}.csv", "Distance (m)", khz=khz)
    study = load_entries(tmp_path, entries)
    assert [source for source, _ in study.setup.paths] == ["A@30kHz"] * 2 + ["A@45kHz"] * 2
    assert list_positions(study) == [EXPECTED]
    with pytest.raises(InputError, match="cannot produce the paths"):
        wavelocus.simulate(study, "tube", case_count=1)


def test_dataset_with_named_axes_needs_no_keys(tmp_path):
    traces = [[make_export(khz, echoes) for khz in (30, 45)] for echoes in ([(-1500, 0.2), (4200, 0.1)], [(900, 0.1)])]
    coordinates = {
        "shot": [7, 8],
        "frequency": ("frequency", [30e3, 45e3], {"units": "Hz"}),
        "distance": ("distance", DISTANCE_MM / 1000, {"units": "m"}),
    }
    dataset = xr.Dataset({"torsional": (("shot", "frequency", "distance"), traces)}, coordinates)
    dataset.transpose("distance", "shot", "frequency").to_netcdf(tmp_path / "shots.nc")
    study = load_entries(tmp_path, "shots.nc")
    assert study.recordings["case"].values.tolist() == ["7", "8"]
    assert list_positions(study) == [EXPECTED, [(approx(10_900, abs=20), "ahead")]]


@pytest.mark.parametrize(
    ("heading", "entry", "keys", "message"),
    [
        ("Distance", {"column": 2}, {}, "states no unit"),
        ("Distance (mm)", {"column": 2}, {}, "less than two bursts"),
        ("Distance (m)", {}, {}, "Name the trace as `column`"),
        ("Distance (m)", {"column": 1}, {}, "a number for each value"),
        ("Distance (m)", {"column": 2}, {"wave": {}}, "wave.speed_m_s"),
        ("Distance (m)", {"column": 2, "drive": 3}, {}, "neither `paths`, `drive` nor `time`"),
        ("Range (m)", {"distance": 1}, {"specimen": {"shape": "plate"}, "sensors_mm": {1: [0, 0]}}, "apply to a tube"),
    ],
)
def test_invalid_export_names_cause(tmp_path, heading, entry, keys, message):
    write_table(tmp_path / "shot.csv", heading)
    with pytest.raises(InputError, match=message):
        load_entries(tmp_path, [{"file": "shot.csv", **entry}], **keys)
