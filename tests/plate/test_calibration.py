"""Calibration from the baseline, and its checks against the study."""

import numpy as np
import pytest

import wavelocus
from wavelocus.configs.materials import Material
from wavelocus.physics import lamb


@pytest.fixture(scope="module")
def calibrate(plate, simulate):
    def run_calibration(transform=lambda traces: traces, **keys):
        baseline = plate.add_instrument_errors(transform(simulate()), seed=0)
        return wavelocus.Locator(plate.make_study(baseline, baseline + 0, **keys)).calibration

    return run_calibration


def compute_theoretical_speed_m_s(mode):
    metal = Material.from_elastic(youngs_modulus_gpa=70, poisson_ratio=0.33, density_kg_m3=2700)
    return 1000 * float(lamb.speeds(mode, 0.2, metal, 3).group)


@pytest.mark.parametrize("keys", [{}, {"specimen": {"shape": "plate", "x_mm": [0, 250], "y_mm": [0, 210]}}], ids=str)
def test_calibration_estimates_both_speeds(calibrate, keys):
    calibration = calibrate(**keys)
    assert not calibration.warnings
    for mode in ("S0", "A0"):
        assert calibration.summary[mode]["group_speed_m_s"] == pytest.approx(
            compute_theoretical_speed_m_s(mode), rel=0.06
        )  # The grid slows A0.


def test_calibration_estimates_instrument_delay(calibrate):
    delayed = calibrate(lambda traces: np.pad(traces, ((0, 0), (24, 0))))
    assert delayed.summary["delay_us"] - calibrate().summary["delay_us"] == pytest.approx(6, abs=0.7)


def test_calibration_estimates_anisotropy(plate, calibrate):
    stretched = {name: (1.25 * x, y) for name, (x, y) in plate.sensors_mm.items()}
    calibration = calibrate(sensors_mm=stretched, specimen={"shape": "plate", "x_mm": [0, 312.5], "y_mm": [0, 210]})
    assert calibration.summary["S0"]["speed_variation_pct"] == pytest.approx(22, abs=4)
    assert abs((calibration.summary["S0"]["fastest_direction_deg"] + 90) % 180 - 90) < 8


def test_calibration_warns_of_swapped_channels(calibrate):
    (warning,) = calibrate(lambda traces: traces[[0, 3, 2, 1, 4, 5]]).warnings
    assert "1-3 and 1-5 seem swapped" in warning


def test_calibration_warns_of_misplaced_sensor(plate, calibrate):
    assert "Sensor 2 may be misplaced" in " ".join(calibrate(sensors_mm=plate.sensors_mm | {"2": (170, 70)}).warnings)


def test_calibration_warns_of_wrong_thickness(calibrate):
    specimen = {"shape": "plate", "material": "aluminium", "thickness_mm": 1, "x_mm": [0, 250], "y_mm": [0, 210]}
    (warning,) = calibrate(specimen=specimen).warnings
    assert "thickness_mm" in warning


@pytest.mark.parametrize(("unit", "length_mm"), [("metres", 1000), ("inches", 25.4), ("centimetres", 10)])
def test_calibration_rejects_wrong_length_unit(plate, calibrate, unit, length_mm):
    sensors = {name: (x / length_mm, y / length_mm) for name, (x, y) in plate.sensors_mm.items()}
    with pytest.raises(wavelocus.InputError, match=f"sensors_mm.*in {unit}"):
        calibrate(sensors_mm=sensors, specimen={"shape": "plate", "material": "aluminium", "thickness_mm": 3})


@pytest.mark.parametrize("scale", [0, 1])
def test_calibration_excludes_dead_or_noisy_channel(calibrate, scale):
    def replace_channel(traces):
        noise = scale * traces.std() * np.random.default_rng(1).standard_normal(traces.shape[1])
        return np.vstack([traces[:4], noise, traces[5:]])

    calibration = calibrate(replace_channel)
    assert list(calibration.baseline.usable) == [True] * 4 + [False, True]
    assert "3-2 is left out" in calibration.warnings[0]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"wave": {"mode": "S3"}}, "wave.mode"),
        ({"wave": {"mode": "T(0,1)"}}, "wave.mode"),
        ({"options": {"gate_us": [0, 10]}}, "gate_us"),
        ({"options": {"band_khz": [300, 400]}}, "band_khz"),
        ({"options": {"path": [2, 5]}}, "options.path"),
    ],
)
def test_calibration_rejects_invalid_settings(calibrate, keys, cause):
    with pytest.raises(wavelocus.InputError, match=cause):
        calibrate(**keys)
