"""The default method on ray-simulated plates unlike the full-wave ones: large, with one mode weak, and no coda."""

import math
from itertools import combinations

import pytest

import wavelocus
from wavelocus.configs.setup import Setup
from wavelocus.methods.learner import DatasetSpec
from wavelocus.methods.training_plan import generate_dataset

SENSORS = {"1": (620, 190), "2": (480, 300), "3": (260, 290), "4": (110, 170), "5": (290, 70), "6": (520, 60)}


def locate_holes(thickness_mm, frequency_khz, specimen):
    """The calibration, and the error on each of four holes."""
    sides = {"x_mm": (0, 760), "y_mm": (0, 360)}
    keys = {
        "specimen": {"shape": "plate", "material": "steel", "thickness_mm": thickness_mm, **sides},
        "sensors_mm": SENSORS,
        "excitation": {"frequency_khz": frequency_khz, "cycles": 3},
    }
    sampling = {"step_us": 100 / frequency_khz, "samples": 7 * frequency_khz}
    setup = Setup.model_validate(keys | {"paths": list(combinations(SENSORS, 2)), "sampling": sampling})
    settings = {"specimen": specimen, "defects": [0, 1], "flaws": ["hole"], "clutter": [0.1, 0.1], "snr_db": [45, 45]}
    dataset = generate_dataset(DatasetSpec(kind="sem", cases=4, settings=settings), setup)
    result = wavelocus.locate(wavelocus.make_study(dataset.waveforms, dataset.baseline, **keys))
    holes = (
        (expected.defects[0], finding.defects[0]) for expected, finding in zip(dataset.truth, result.cases, strict=True)
    )
    return result.calibration, [math.dist((a.x_mm, a.y_mm), (b.x_mm, b.y_mm)) for a, b in holes]


def test_holes_are_located_without_baseline_coda():
    calibration, errors_mm = locate_holes(3, 150, specimen=17)
    assert calibration.summary["S0"]["strength_db"] < -10
    assert max(errors_mm) < calibration.propagation.cell_mm


@pytest.mark.parametrize("specimen", [16, 22])
def test_calibration_fits_no_spurious_mode_without_a0(specimen):
    calibration, errors_mm = locate_holes(1, 450, specimen)
    assert not calibration.warnings
    assert max(errors_mm) < 10
