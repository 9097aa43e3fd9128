"""Parsing of study files, and the error messages for invalid ones."""

import json

import jsonschema
import numpy as np
import pytest
import yaml

from tests.readers.plate import (
    KEYS,
    TIME_US,
    make_dataset,
    make_hann_burst,
    make_traces,
    write_and_load_study,
    write_case,
    write_csv,
    write_study,
)
from wavelocus import InputError, load_study
from wavelocus.configs.examples import EXAMPLES_DIRECTORY
from wavelocus.configs.materials import Material
from wavelocus.configs.setup import Setup
from wavelocus.configs.study import build_json_schema
from wavelocus.readers.study_file import load_specimen

ENTRY = {"file": "after/{source}-{receiver}.csv", "column": 3, "drive": 2}
SINGLE_ENTRY = {"file": "after/1-2.csv", "path": [1, 2], "column": 3}
PLATE = KEYS["specimen"]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    write_case(directory / "before")
    write_case(directory / "after", 1)
    np.savetxt(directory / "bare.txt", make_traces()[0])
    np.savetxt(
        directory / "long.txt", np.column_stack([0.02 * np.arange(20_000), make_traces(0.02 * np.arange(20_000))[0]])
    )
    np.savez(
        directory / "arrays.npz",
        cube=[make_traces()] * 3,
        flat=make_traces(),
        six=make_traces(paths=6),
        pairs=[[0, 1], [0, 2], [1, 2]],
        fs=5e6,
    )
    make_dataset([make_traces()] * 2, ids=["a", "a"]).to_netcdf(directory / "twice.nc")
    return directory


IRREGULAR_STUDY = """\
# Geprüft am Montag
Specimen:
  SHAPE: Plate
  Material: ALUMINUM
  Thickness_mm: 3e0
  X_mm: [0, 300]
  y_MM: [0, 300.]
Sensors_mm: {PZT1: [50, 50], pzt2: [250, 60], PZT3: ["140", 240]}
Excitation: {Frequency_kHz: 250, Cycles: 05, Window: Hann}
Wave: {Mode: a0, path_speeds: [{path: [1, Pzt2], speed_m_s: 2900}]}
Options:
Baseline: {File: 'Before\\{Source}-{Receiver}.CSV', Column: ch2, Drive: "2"}
Recordings:
- {File: .\\AFTER\\1-2.csv, Path: [pzt1, PZT2], Column: 3, Drive: 2}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_load_study_accepts_any_case_and_encoding(directory, encoding):
    (directory / "typed.yaml").write_text(IRREGULAR_STUDY, encoding, newline="\r\n")
    typed, clean = load_study(directory / "typed.yaml"), write_and_load_study(directory, recordings=SINGLE_ENTRY)
    assert (typed.setup.specimen, typed.setup.excitation) == (clean.setup.specimen, clean.setup.excitation)
    assert typed.setup.paths == (typed.setup.wave.path_speeds[0].path,) == (("PZT1", "pzt2"),)
    assert typed.setup.wave.mode == "A0"
    np.testing.assert_array_equal(typed.recordings.waveform, clean.recordings.waveform)
    assert Setup.model_validate_json(typed.setup.model_dump_json()) == typed.setup


def test_yaml_like_names_stay_strings(directory):
    header = yaml.safe_dump({key: KEYS[key] for key in ("specimen", "excitation")})
    entry = "{file: after/1-2.csv, column: 3, path: [no, 010], case: 2024-03-01, measured_at: 2024-03-01 10:30+01:00}"
    (directory / "names.yaml").write_text(f"{header}sensors_mm: {{no: [1, 1], 010: [200, 9]}}\nrecordings: {entry}")
    study = load_study(directory / "names.yaml")
    assert (study.setup.paths, study.recordings.case.item()) == ((("no", "010"),), "2024-03-01")
    assert study.recordings.measured_at.values[0] == np.datetime64("2024-03-01T09:30")


def test_material_forms_agree():
    constants = {"youngs_modulus_gpa": 70, "poisson_ratio": 0.33, "density_kg_m3": 2700}
    for form in ("Aluminum", constants, {"Longitudinal_m_s": 6197.8, "shear_m_s": 3122.0}):
        material = Material.model_validate(form)
        assert (material.longitudinal_m_s, material.shear_m_s) == pytest.approx((6197.8, 3122.0), abs=0.1)


def test_load_specimen_ignores_other_keys(tmp_path):
    (tmp_path / "a.yaml").write_text("Specimen: {shape: plate, thickness_mm: 2}\nrecordings: absent.nc\nother: 1")
    assert load_specimen(tmp_path / "a.yaml").thickness_mm == 2


INVALID_STUDIES = [
    ({"excitaton": {}}, "unknown key 'excitaton'. Did you mean 'excitation'"),
    (
        {"specimen": {"shape": "plate", "thickness_m": 0.003}},
        "specimen: unknown key .* 'thickness_mm'. Give its value in",
    ),
    ({"specimen": PLATE | {"material": "alumnium"}}, "specimen.material: .* Did you mean 'aluminium'"),
    ({"specimen": PLATE | {"material": {"youngs_modulus_gpa": 7e10}}}, "specimen.material.youngs_modulus_gpa"),
    ({"specimen": PLATE | {"material": {"longitudinal_m_s": 3100, "shear_m_s": 6300}}}, "swapped"),
    ({"specimen": PLATE | {"thickness_mm": "2,5"}}, "specimen.thickness_mm: .* decimal point"),
    ({"specimen": PLATE | {"x_mm": [300, 0]}}, "specimen.x_mm: .* smaller number first"),
    ({"specimen": PLATE | {"shape": "plat"}}, "Did you mean 'plate'"),
    ({"specimen": PLATE | {"x_mm": [0, 0.3]}}, r"sensors_mm.1: \[50, 50\] is off the plate.* millimetres"),
    ({"specimen": {"shape": "plate", "outline_mm": [[0, 0], [300, 0], [0, 300]]}}, "sensors_mm.2: .* off the plate"),
    ({"sensors_mm": None}, "sensors_mm: is missing"),
    ({"sensors_mm": {1: 5, 2: [9, 9], 3: [1, 1]}}, r"sensors_mm.1: give \[x, y\]"),
    ({"sensors_mm": {1: [5, 5], 2: [200, 9]}}, "1-3.csv: sensor '3' is not in `sensors_mm`"),
    ({"region": {"step_mm": 0.001}}, "pixels in the image exceed the limit.*`region.step_mm`"),
    ({"wave": {"path_speeds": [{"path": [1, 9], "speed_m_s": 3000}]}}, "wave.path_speeds: sensor '9'"),
    ({"wave": {"speed_m_s": 5.4}}, "wave.speed_m_s"),
    ({"baseline": SINGLE_ENTRY | {"file": "before/1-2.csv"}}, "path 1-3 of the recordings has no baseline"),
    ({"baseline": SINGLE_ENTRY | {"file": "before/1-2.csv", "path": [2, 1]}}, "swapped"),
    ({"baseline": ENTRY | {"file": "a*/{source}-{receiver}.csv"}}, "1-2.csv is matched by both `baseline` and `rec"),
    ({"recordings": ENTRY | {"file": "*e*/{source}-{receiver}.csv"}}, "path 1-2 is given twice.*{case}"),
    (
        {"recordings": [SINGLE_ENTRY, SINGLE_ENTRY | {"file": "after/1_3.csv"}]},
        r"recordings\[2\]: `file`: .* Did you mean '1-3.csv'",
    ),
    ({"recordings": SINGLE_ENTRY | {"file": "after\new.csv"}}, "backslash in double quotes"),
    ({"recordings": SINGLE_ENTRY | {"column": 5}}, r"1-2.csv: `column`: there is no column 5.* 2 \(CH1\), 3 \(CH2\)"),
    ({"recordings": SINGLE_ENTRY | {"column": "CH7"}}, "`column`: there is no 'CH7'"),
    ({"recordings": SINGLE_ENTRY | {"column": 1}}, "column 1 is the time axis"),
    ({"recordings": SINGLE_ENTRY | {"column": 0}}, r"recordings\[1\].column: .* counted from 1"),
    ({"recordings": SINGLE_ENTRY | {"column": None}}, "Name the receiver's as `column`"),
    ({"recordings": SINGLE_ENTRY | {"path": None}}, r"Add `path: \[source, receiver\]`"),
    ({"recordings": SINGLE_ENTRY | {"column": 2, "drive": 2}}, "the drive, 'CH1', is also given as the receiver"),
    ({"recordings": SINGLE_ENTRY | {"column": 2}}, "path 1-2 is the drive, not a receiver"),
    ({"recordings": SINGLE_ENTRY | {"column": 2, "drive": 3}}, "drive.* not a receiver"),
    ({"recordings": SINGLE_ENTRY | {"sample_rate_mhz": 10}}, "strongest at [45].* `sample_rate_mhz`"),
    ({"recordings": SINGLE_ENTRY | {"start_us": -500}}, "no time after the burst"),
    ({"recordings": SINGLE_ENTRY | {"measured_at": "01/02/2024"}}, "`measured_at`: '01/02/2024' is neither"),
    ({"recordings": {"file": "bare.txt", "path": [1, 2]}}, "bare.txt: it has no time axis. Add `sample_rate_mhz`"),
    (
        {"recordings": {"file": "long.txt", "path": [1, 2]}, "excitation": {"frequency_khz": 20, "cycles": 5}},
        "`time_unit`",
    ),
    ({"recordings": {"file": "arrays.npz", "paths": "all-pairs"}}, "cube, flat, six. Name the one .* `variable`"),
    ({"recordings": {"file": "arrays.npz", "variable": "cube", "paths": "all-pairs"}}, "axes are ambiguous.*`dims"),
    ({"recordings": {"file": "arrays.npz", "variable": "six", "paths": "all-pairs"}}, "in two ways. List the pairs"),
    ({"recordings": {"file": "arrays.npz", "variable": "flat", "paths": "pairs"}}, "sensor '0' .* `count_from: 0`"),
    (
        {"recordings": {"file": "arrays.npz", "variable": "flat", "paths": "all-pairs", "dims": ["time", "path"]}},
        "`dims`",
    ),
    ({"region": {"x_mm": [400, 500]}}, r"region.x_mm: \[400.0, 500.0\] is off the plate"),
    ({"recordings": "twice.nc"}, "case id 'a' is repeated"),
    ({"recordings": "after"}, "it is a directory"),
    *(
        (
            {"excitation": {"frequency_khz": khz, "cycles": 5}, "recordings": entry},
            "2[45].* kHz.*`excitation.frequency_khz`|`excitation.frequency_khz`.* 2[3-6]\\d.* kHz",
        )
        for khz in (0.25, 25, 100, 500)
        for entry in (SINGLE_ENTRY, ENTRY)
    ),
    ({"excitation": {"frequency_khz": 250_000, "cycles": 5}}, "too slowly for a burst"),
]


@pytest.mark.parametrize(("keys", "message"), INVALID_STUDIES, ids=range(len(INVALID_STUDIES)))
def test_invalid_study_error_names_file_key_and_fix(directory, keys, message):
    with pytest.raises(InputError, match=message) as raised:
        write_and_load_study(directory, **{"recordings": ENTRY} | keys)
    assert str(raised.value).startswith(str(directory / "study.yaml"))


def test_load_study_accepts_hum_and_crosstalk(tmp_path):
    write_csv(tmp_path / "hum.csv", make_traces()[0] + 30 * np.sin(2 * np.pi * 0.02 * TIME_US))
    write_csv(tmp_path / "pick-up.csv", make_traces()[0] + 30 * make_hann_burst(TIME_US))
    for name in ("hum.csv", "pick-up.csv"):
        assert write_and_load_study(tmp_path, recordings={"file": name, "path": [1, 2]}).recordings.notes.item() == ""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sensors_mm:\n  1: [0, 0]\n  2: [5, 0]\n  1: [9, 9]", "line 4: the key '1' is repeated from line 2"),
        ("baseline: a.nc\nBaseline: b.nc", "line 2: the key 'Baseline' is repeated"),
        ("recordings: {case}/a.csv", "line 1: .* quotes"),
        ("recordings: *.csv", "line 1: .* quotes"),
        ('recordings: "data\\scan.csv"', "single quotes"),
        ("specimen:\n\tshape: plate", "line 2: .* not tabs"),
        ("specimen: !!python/object/apply:os.getcwd []", "line 1: could not determine a constructor"),
        ("specimen: &a [*a, *a]", "exceed the limit"),
        ("specimen: " + "[" * 2000, "not YAML"),
        ("TIME,CH1\n0,1\n", "not a study file"),
        ("", "not a study file"),
        ("\0\1", "not a study file"),
    ],
    ids=range(12),
)
def test_load_study_rejects_invalid_yaml(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_study(tmp_path / "a.yaml")


def test_json_schema_accepts_studies_and_rejects_unknown_keys(directory):
    validator = jsonschema.Draft202012Validator(build_json_schema())
    validator.check_schema(validator.schema)
    constants = PLATE | {"material": {"youngs_modulus_gpa": 70, "poisson_ratio": 0.33, "density_kg_m3": 2700}}
    user_study = write_study(
        directory, specimen=constants, recordings={"file": "a.npy", "paths": [[1, 2]], "dims": ["path", "time"]}
    )
    for file in (*EXAMPLES_DIRECTORY.glob("*/study.yaml"), user_study):
        study = json.loads(json.dumps(yaml.safe_load(file.read_text(encoding="utf-8"))))
        validator.validate(study)
        assert not validator.is_valid(study | {"excitation": {"frequency": 250, "cycles": 5}})
