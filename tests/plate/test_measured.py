"""The default method on other groups' measurements."""

import json

import pytest

import wavelocus
from tests.scoring import assert_within_limits


@pytest.mark.parametrize(
    ("name", "limits"),
    [
        ("cfrp-temperature", "false_alarm_pct<=1"),
        ("ice-plate", "false_alarm_pct<=2 detected_pct>=100"),
        ("cfrp-fatigue", "detected_pct>=100 success_pct>=85 coverage_pct>=90"),
    ],
)
def test_measured_scores_are_within_limits(shared, name, limits):
    cases = assert_within_limits(shared, f"measured/{name}", limits)
    assert not [warning for case in cases for warning in case.warnings if "left out" in warning]


def test_lap_joint_cracks_of_two_millimetres_are_detected(shared):
    directory = shared / "measured/lap-joint"
    cracks_mm = {case["id"]: case["crack_mm"] for case in json.loads((directory / "truth.json").read_text())["cases"]}
    cases = wavelocus.locate(wavelocus.load_study(directory / "study.yaml")).cases
    assert [case.damage for case in cases if cracks_mm[case.id] >= 2] == [True] * 12


def test_crosstalk_is_not_taken_for_first_arrival(shared):
    calibration = wavelocus.Locator(wavelocus.load_study(shared / "measured/lap-joint/study.yaml")).calibration
    assert calibration.summary["S0"]["group_speed_m_s"] == pytest.approx(5400, rel=0.1)
