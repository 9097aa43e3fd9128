"""Implausible lengths are rejected, with the key that holds them."""

import pytest

from tests.readers.plate import KEYS, write_and_load_study, write_study
from wavelocus import InputError
from wavelocus.readers.study_file import load_specimen

PLATE = KEYS["specimen"]
TUBE = {"shape": "tube", "material": "steel", "outer_diameter_mm": 60, "wall_mm": 4, "length_mm": 6000}
HOLE = {"kind": "hole", "at_mm": [100, 100], "diameter_mm": 5}
STIFFENER = {"kind": "stiffener", "outline_mm": [[0, 0], [300, 0], [300, 20]], "thickness_mm": 2}


@pytest.mark.parametrize(
    ("specimen", "message"),
    [
        (PLATE | {"thickness_mm": 0.003}, r"thickness_mm is 0\.003 mm.* in metres"),
        (PLATE | {"thickness_mm": 3000}, "thickness_mm is 3000 mm, above"),
        (PLATE | {"y_mm": [0, 0.3]}, "y_mm.* in metres"),
        (PLATE | {"features": [HOLE | {"diameter_mm": 0.005}]}, r"features\[1\].diameter_mm.* in metres"),
        (PLATE | {"features": [HOLE | {"at_mm": [x, 0.1]} for x in (0.1, 0.2)]}, "at_mm.* in metres"),
        (PLATE | {"features": [HOLE, STIFFENER | {"thickness_mm": 0.002}]}, r"\[2\].thickness_mm.* in metres"),
        (TUBE | {"outer_diameter_mm": 0.06, "wall_mm": 0.004}, "outer_diameter_mm.* in metres"),
        (TUBE | {"wall_mm": 0.004}, "wall_mm.* in metres"),
        (TUBE | {"length_mm": 6}, "length_mm.* in metres"),
        (TUBE | {"features": [{"kind": "weld", "at_mm": 6500}]}, r"features\[1\].at_mm: 6500 is off the tube"),
        (TUBE | {"features": [{"kind": "weld", "at_mm": 4.7}]}, "at_mm.* in metres"),
    ],
)
def test_implausible_specimen_is_rejected(tmp_path, specimen, message):
    with pytest.raises(InputError, match=f"study.yaml: specimen.*{message}"):
        load_specimen(write_study(tmp_path, specimen=specimen))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"specimen": PLATE | {"thickness_mm": 0.003}}, "thickness_mm.* in metres"),
        ({"region": {"x_mm": [0.1, 0.2], "y_mm": [0.1, 0.2], "step_mm": 0.001}}, "region.x_mm.* in metres"),
        ({"region": {"y_mm": [0.1, 0.2]}}, "region.y_mm.* in metres"),
        ({"region": {"step_mm": 1000}}, "region.step_mm is 1000 mm, above"),
        ({"sensors_mm": {1: [0.05, 0.05], 2: [0.25, 0.06]}}, "sensors_mm.* in metres"),
        ({"specimen": TUBE, "sensors_mm": {"A": 2.4, "B": 2.42}}, "sensors_mm.* in metres"),
        ({"recordings": {"file": "a.csv", "length_mm": 2.5}}, "recordings: `length_mm`.* in metres"),
    ],
)
def test_implausible_study_is_rejected(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        write_and_load_study(tmp_path, **keys)


def test_small_region_is_accepted_at_short_wavelength(tmp_path):
    keys = {"specimen": {"shape": "block"}, "sensors_mm": {1: [0, 0], 2: [0.3, 0]}}
    region = {"x_mm": [-0.4, 0.4], "y_mm": [1, 2], "step_mm": 0.02}
    study = write_and_load_study(tmp_path, **keys, region=region, excitation={"frequency_khz": 10_000, "cycles": 2})
    assert study.setup.region.x_mm == (-0.4, 0.4)
