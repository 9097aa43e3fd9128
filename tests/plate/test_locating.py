"""The plate methods on full-wave recordings of a plate with known flaws."""

import math
from dataclasses import fields, replace

import numpy as np
import pytest
import xarray as xr

import wavelocus
from tests.plate.fullwave import Flaw
from wavelocus.families.plate.fusion import WEIGHTED
from wavelocus.families.plate.likelihood import LIKELIHOOD
from wavelocus.findings import PointDefect

HOLE, SECOND_HOLE = Flaw(150, 85, 8), Flaw(75, 120, 8)


def compute_error_mm(flaw, defect):
    return math.dist((flaw.x_mm, flaw.y_mm), (defect.x_mm, defect.y_mm))


@pytest.fixture(scope="module")
def locate(plate, simulate):
    """The findings for some measured cases, against one baseline."""

    def locate_cases(cases, method="auto", baseline=None, **keys):
        baseline = plate.add_instrument_errors(simulate(), seed=0) if baseline is None else baseline
        return wavelocus.locate(plate.make_study(cases, baseline, **keys), method).cases

    return locate_cases


@pytest.mark.parametrize("flaw", [HOLE, Flaw(60, 95, 12, angle=0.5), Flaw(175, 115, 12, depth=0.4), Flaw(225, 70, 7)])
def test_credible_region_contains_flaw(plate, simulate, locate, flaw):
    (finding,) = locate(plate.add_instrument_errors(simulate(flaw), seed=1))
    (defect,) = finding.defects
    assert compute_error_mm(flaw, defect) < defect.radius95_mm < 25
    assert not finding.warnings


def test_likelihood_locates_two_holes(plate, simulate, locate):
    for finding in locate(plate.add_instrument_errors([simulate(HOLE, SECOND_HOLE)] * 2, seed=1)):
        assert len(finding.defects) == 2
        assert all(min(compute_error_mm(flaw, each) for each in finding.defects) < 3 for flaw in (HOLE, SECOND_HOLE))


def test_image_maximum_matches_defect_position(plate, simulate):
    result = wavelocus.locate(
        plate.make_study(
            plate.add_instrument_errors(simulate(HOLE), seed=1), plate.add_instrument_errors(simulate(), seed=0)
        )
    )
    image = result.images[0]
    peak, defect = image[image.argmax(...)], result.cases[0].defects[0]
    assert math.dist((peak.x, peak.y), (defect.x_mm, defect.y_mm)) < 1.5


@pytest.mark.parametrize("method", ["weighted", "uniform", "tof-das", "e-das"])
def test_ellipse_method_locates_hole(plate, simulate, locate, method):
    (finding,) = locate(plate.add_instrument_errors(simulate(HOLE), seed=1), method)
    assert compute_error_mm(HOLE, finding.defects[0]) < 15


def test_single_path_returns_point_on_hole_ellipse(plate, simulate, locate):
    (finding,) = locate(plate.add_instrument_errors(simulate(HOLE), seed=1), "single-path", options={"path": [1, 2]})

    def compute_route_mm(point):
        return sum(math.dist((point.x_mm, point.y_mm), plate.sensors_mm[end]) for end in "12")

    assert compute_route_mm(finding.defects[0]) == pytest.approx(compute_route_mm(HOLE), abs=15)


def test_rapid_weights_obstructed_path_highest(plate, simulate):
    study = plate.make_study(
        plate.add_instrument_errors(simulate(Flaw(207, 90, 8)), seed=1), plate.add_instrument_errors(simulate(), seed=0)
    )
    result = wavelocus.locate(study, "rapid")
    assert plate.paths[int(result.imaging["path_weight"][0].argmax("path"))] == ("3", "2")
    assert result.images[0].sel(x=207, y=90) > 2 * result.images[0].sel(x=120, y=40)


def test_detect_ignores_gain_trigger_and_crosstalk(plate, simulate, locate):
    cycles = np.arange(simulate().shape[1]) / plate.sample_rate_mhz * plate.frequency_khz / 1000
    crosstalk = (
        2 * np.abs(simulate()).max() * np.sin(2 * np.pi * cycles) * np.sin(np.pi * cycles / 5) ** 2 * (cycles < 5)
    )
    cases = [simulate(), 40 * simulate(), np.roll(simulate(), 7, axis=1), simulate() + crosstalk]
    assert [finding.damage for finding in locate(plate.add_instrument_errors(cases, seed=2))] == [False] * 4


def test_temperature_offset_preserves_verdict_and_position(plate, simulate, locate):
    cases = [simulate(stiffness=0.994), simulate(HOLE, stiffness=0.994)]  # Some 12 K in aluminium.
    undamaged, damaged = locate(plate.add_instrument_errors(cases, seed=2))
    assert undamaged.damage is False
    assert compute_error_mm(HOLE, damaged.defects[0]) < 8


def test_large_temperature_offset_gives_no_wrong_verdict(plate, simulate, locate):
    undamaged, damaged = locate(
        plate.add_instrument_errors([simulate(stiffness=0.93), simulate(HOLE, stiffness=0.93)], seed=2)
    )
    assert undamaged.damage is not True
    assert damaged.damage is not False


def test_baselines_interpolate_wide_temperature_range(plate, simulate, locate):
    baselines = plate.add_instrument_errors(
        [simulate(stiffness=stiffness) for stiffness in (1, 0.994, 0.98, 0.97)], seed=0
    )
    undamaged, damaged = locate(
        plate.add_instrument_errors([simulate(stiffness=0.975), simulate(HOLE, stiffness=0.975)], 2), baseline=baselines
    )
    assert undamaged.damage is False
    assert compute_error_mm(HOLE, damaged.defects[0]) < 8


FAULTS = {
    "is dead": lambda trace: 0 * trace,
    "is clipped": lambda trace: np.clip(trace, -0.4 * trace.max(), 0.4 * trace.max()),
    "holds noise": lambda trace: 0.01 * trace.std() * np.random.default_rng(0).standard_normal(trace.shape),
    "reversed polarity": lambda trace: -trace,
    "missing": lambda trace: np.where(np.arange(len(trace)) // 40 == 8, np.nan, trace),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_channel_fault_warns_and_preserves_position(plate, simulate, locate, fault):
    cases = plate.add_instrument_errors([simulate(), simulate(HOLE)], seed=3)
    for case in cases:
        case[2] = FAULTS[fault](case[2])
    undamaged, damaged = locate(cases)
    assert undamaged.damage is False
    assert compute_error_mm(HOLE, damaged.defects[0]) < 8
    assert all(any("1-4" in text and fault in text for text in finding.warnings) for finding in (undamaged, damaged))


@pytest.mark.parametrize("path_count", [1, 2])
def test_insufficient_paths_enlarge_region_or_return_inconclusive(plate, simulate, locate, path_count):
    cases = plate.add_instrument_errors([simulate(), simulate(HOLE), simulate(SECOND_HOLE)], seed=3)
    cases[:, path_count:] = 0
    undamaged, *damaged = locate(cases, specimen={"shape": "plate", "material": "aluminium", "thickness_mm": 3})
    assert undamaged.damage is None
    for flaw, finding in zip((HOLE, SECOND_HOLE), damaged, strict=True):
        assert compute_error_mm(flaw, finding.defects[0]) < finding.defects[0].radius95_mm


def test_high_noise_is_inconclusive(plate, simulate, locate):
    (finding,) = locate(plate.add_instrument_errors(simulate(Flaw(150, 85, 3)), seed=3, noise_db=14))
    assert finding.damage is None


@pytest.mark.parametrize("unit", [1e-12, 1e9])
def test_position_is_independent_of_signal_unit(plate, simulate, locate, unit):
    case, baseline = (
        plate.add_instrument_errors(simulate(HOLE), seed=1),
        plate.add_instrument_errors(simulate(), seed=0),
    )
    (unscaled,), (scaled,) = locate(case), locate(unit * case, baseline=unit * baseline)
    assert compute_error_mm(unscaled.defects[0], scaled.defects[0]) < 1


def test_finding_is_independent_of_batch(plate, simulate):
    study = plate.make_study(
        plate.add_instrument_errors([simulate(SECOND_HOLE), simulate(), simulate(HOLE)], seed=4),
        plate.add_instrument_errors(simulate(), seed=0),
    )
    locator = wavelocus.Locator(study)
    assert locator(study.recordings).cases[2] == locator(study.recordings.isel(case=[2])).cases[0]


def test_outline_masks_l_shaped_plate(plate):
    plate = replace(plate, size_mm=(250, 300), corners_mm=((160, 260, 200, 310),))
    outline = [(0, 0), (250, 0), (250, 200), (160, 200), (160, 300), (0, 300)]
    specimen = {"shape": "plate", "material": "aluminium", "thickness_mm": 3, "outline_mm": outline}
    flaw = Flaw(80, 230, 8)
    study = plate.make_study(
        plate.add_instrument_errors(plate.simulate(flaw), 1),
        plate.add_instrument_errors(plate.simulate(), 0),
        specimen=specimen,
    )
    result = wavelocus.locate(study)
    assert compute_error_mm(flaw, result.cases[0].defects[0]) < 8
    assert not result.images.sel(x=slice(161, None), y=slice(201, None)).any()


@pytest.mark.parametrize(
    "keys",
    [
        {"specimen": {"shape": "plate"}},
        {"wave": {"mode": "a0"}},
        {"wave": {"speed_m_s": 5350}},
        {"options": {"gate_us": [0, 120]}},
        {"region": {"x_mm": [100, 200], "y_mm": [50, 120], "step_mm": 0.5}},
    ],
    ids=str,
)
def test_hole_is_located_with_optional_study_keys(plate, simulate, locate, keys):
    (finding,) = locate(plate.add_instrument_errors(simulate(HOLE), seed=1), **keys)
    assert compute_error_mm(HOLE, finding.defects[0]) < 10


def test_narrow_band_enlarges_region(plate, simulate, locate):
    case = plate.add_instrument_errors(simulate(HOLE), seed=1)
    (wide,), (narrow,) = (locate(case, options={"band_khz": band})[0].defects[:1] for band in (None, [150, 250]))
    assert max(compute_error_mm(HOLE, narrow), wide.radius95_mm) < narrow.radius95_mm < 30


def test_path_speeds_replace_calibration(plate, simulate, locate):
    speeds = [{"path": [1, 2], "speed_m_s": 5350}, {"path": [3, 5], "speed_m_s": 5370}]
    (finding,) = locate(plate.add_instrument_errors(simulate(HOLE), seed=1), wave={"path_speeds": speeds})
    assert compute_error_mm(HOLE, finding.defects[0]) < 25  # They describe one mode, and the plate has two.


def make_burst(plate, sample_count, frequency_khz, delay_us=0):
    cycles = (np.arange(sample_count) / plate.sample_rate_mhz - delay_us) * frequency_khz / 1000
    return np.sin(2 * np.pi * cycles) * np.sin(np.pi * cycles.clip(0, 5) / 5) ** 2


@pytest.mark.parametrize(("strength", "delay_us"), [(1, 4), (30, 0), (3, 8)])
def test_crosstalk_is_not_taken_for_an_arrival(plate, simulate, strength, delay_us):
    crosstalk = strength * np.abs(simulate()).max() * make_burst(plate, simulate().shape[1], 215, delay_us) ** 3
    cases = plate.add_instrument_errors([simulate(), simulate(HOLE)], seed=1) + 1.3 * crosstalk
    result = wavelocus.locate(plate.make_study(cases, plate.add_instrument_errors(simulate(), seed=0) + crosstalk))
    assert result.calibration.summary["S0"]["group_speed_m_s"] == pytest.approx(5350, rel=0.06)
    assert [case.damage for case in result.cases] == [False, True]
    assert compute_error_mm(HOLE, result.cases[1].defects[0]) < 10


def test_given_speed_is_used_although_arrivals_contradict_it(plate, simulate):
    study = plate.make_study(
        plate.add_instrument_errors(simulate(HOLE), 1),
        plate.add_instrument_errors(simulate(), 0),
        wave={"speed_m_s": 1200},
    )
    result = wavelocus.locate(study, "weighted")
    assert result.calibration.mode.speed_mm_us == pytest.approx(1.2)
    assert result.cases[0].damage


def test_failed_calibration_keeps_verdict_and_widens_region(plate, simulate, locate):
    lags = np.array([[0], [90], [20], [150], [60], [110]])
    cases = plate.add_instrument_errors([simulate(), simulate(), simulate(HOLE)], seed=1)
    baseline, *cases = np.take_along_axis(cases, (np.arange(cases.shape[-1]) - lags).clip(0)[None], axis=-1)
    undamaged, damaged = locate(np.array(cases), baseline=baseline, region={"x_mm": [60, 190], "y_mm": [60, 150]})
    assert undamaged.damage is False
    assert 50 < damaged.defects[0].radius95_mm > compute_error_mm(HOLE, damaged.defects[0])
    assert "does not fit the baseline" in damaged.warnings[0]


@pytest.mark.parametrize("method", ["likelihood", "weighted"])
def test_defect_outside_region_is_located_outside(plate, simulate, locate, method):
    (finding,) = locate(plate.add_instrument_errors(simulate(HOLE), seed=1), method, region={"x_mm": [0, 100]})
    assert compute_error_mm(HOLE, finding.defects[0]) < 15
    assert "outside the region" in finding.warnings[-1]


@pytest.mark.parametrize("is_padded", [False, True])
def test_short_record_is_inconclusive(plate, simulate, locate, is_padded):
    case = plate.add_instrument_errors(simulate(), seed=1)
    case = np.where(np.arange(case.shape[1]) < 240, case, np.nan) if is_padded else case[:, :240]
    (finding,) = locate(case, baseline=plate.add_instrument_errors(simulate(), seed=0)[:, : case.shape[1]])
    assert finding.damage is None
    assert "of the region" in finding.warnings[-1]


def test_regions_from_three_paths_contain_defect(plate, simulate, locate):
    flaws = [HOLE, SECOND_HOLE, Flaw(60, 95, 12, angle=0.5), Flaw(225, 70, 7)]
    cases = plate.add_instrument_errors([simulate(flaw) for flaw in flaws], seed=3)
    cases[:, [0, 3, 4]] = 0
    for flaw, finding in zip(flaws, locate(cases), strict=True):
        assert compute_error_mm(flaw, finding.defects[0]) < finding.defects[0].radius95_mm


def test_changed_sensor_does_not_move_the_defect(plate, simulate, locate):
    cases = plate.add_instrument_errors([simulate(), simulate(HOLE)], seed=3)
    frequency_khz = 1000 * np.fft.rfftfreq(2 * cases.shape[-1], 1 / plate.sample_rate_mhz)
    spectra = np.fft.rfft(cases, 2 * cases.shape[-1]) / (1 + 1j * frequency_khz / plate.frequency_khz)
    paths = [index for index, path in enumerate(plate.paths) if "3" in path]
    cases[:, paths] = np.fft.irfft(spectra)[:, paths, : cases.shape[-1]]
    undamaged, damaged = locate(cases)
    assert undamaged.damage is False
    assert compute_error_mm(HOLE, damaged.defects[0]) < 8
    assert all("sensor 3 at (215, 150) mm" in finding.warnings[0] for finding in (undamaged, damaged))


@pytest.fixture(scope="module")
def stage_inputs(plate, simulate):
    """An undamaged, a damaged and a dead case, and their calibration."""
    cases = plate.add_instrument_errors([simulate(), simulate(HOLE), 0 * simulate()], seed=1)
    study = plate.make_study(cases, plate.add_instrument_errors(simulate(), seed=0))
    return study.recordings, wavelocus.Locator(study).calibration


@pytest.mark.parametrize(
    ("method", "expected_variables"),
    [
        (WEIGHTED, {"image", "path_weight"}),
        (LIKELIHOOD, {"image", *(f"defect_{field.name}" for field in fields(PointDefect))}),
    ],
    ids=["weighted", "likelihood"],
)
def test_verdicts_pass_through_detections_not_images(stage_inputs, method, expected_variables):
    _, detections, images, findings = method.run_stages(*stage_inputs)
    assert [detection.damage for detection in detections] == [False, True, None]
    assert detections[2].warnings
    assert set(images.data_vars) == expected_variables
    for name in ("id", "damage", "damage_index", "threshold", "warnings"):
        assert [getattr(finding, name) for finding in findings] == [getattr(each, name) for each in detections]


@pytest.mark.parametrize("method", [WEIGHTED, LIKELIHOOD], ids=["weighted", "likelihood"])
@pytest.mark.parametrize("has_coordinates", [False, True])
def test_localize_accepts_image_from_replaced_stage(stage_inputs, method, has_coordinates):
    grid = stage_inputs[1].grid
    x_mm, y_mm = (grid.x_mm[::3], grid.y_mm[::2]) if has_coordinates else (grid.x_mm, grid.y_mm)

    def form_image(features, detections, calibration, model):
        image = np.zeros((len(detections), len(y_mm), len(x_mm)))
        image[:, 0, 0], image[:, 7, 11] = np.nan, 1
        return xr.Dataset({"image": (("case", "y", "x"), image)}, {"x": x_mm, "y": y_mm} if has_coordinates else {})

    *_, findings = replace(method, form_image=form_image).run_stages(*stage_inputs)
    assert [finding.damage for finding in findings] == [False, True, None]
    assert [(defect.x_mm, defect.y_mm) for defect in findings[1].defects] == [(x_mm[11], y_mm[7])]


def test_localize_rejects_image_on_unknown_grid(stage_inputs):
    images = xr.Dataset({"image": (("case", "y", "x"), np.zeros((3, 4, 5)))})
    with pytest.raises(ValueError, match="needs x and y coordinates"):
        replace(WEIGHTED, form_image=lambda *_: images).run_stages(*stage_inputs)
