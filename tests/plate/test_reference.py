"""The default method on the simulated reference recordings."""

import pytest

from tests.scoring import assert_within_limits

ALL_DETECTED = "detected_pct>=100 false_alarm_pct<=0"
THIN_WALL = f"{ALL_DETECTED} mean_error_mm<=2.4 found_pct>=92 extra_per_case<=0.15 coverage_pct>=85"
LIMITS = {
    ("plate-csv/study.yaml", None): "mean_error_mm<=2.4",
    ("plate-lab/study.yaml", 16): THIN_WALL,
    ("plate-ribbed/study.yaml", 12): THIN_WALL,
    ("plate-field/study.yaml", 12): THIN_WALL,
    ("plate-skewed/study.yaml", 12): THIN_WALL,
    ("plate-corrosion/study.yaml", None): f"{ALL_DETECTED} mean_error_mm<=1 found_pct>=92 extra_per_case<=0.1 "
    "size_error_pct<=25 coverage_pct>=88 median_radius95_mm<=9",
    ("panel-riveted/study-features.yaml", None): f"{ALL_DETECTED} mean_error_mm<=3 coverage_pct>=85",
    ("panel-riveted/study.yaml", None): f"{ALL_DETECTED} mean_error_mm<=6",
    ("laminate/study-layup.yaml", None): f"{ALL_DETECTED} mean_error_mm<=10 found_pct>=80 size_error_pct<=40 "
    "coverage_pct>=85 median_radius95_mm<=30",
    ("laminate/study.yaml", None): f"{ALL_DETECTED} median_error_mm<=10 coverage_pct>=85",
}
"""By study file, and the number of its cases that are scored."""


@pytest.mark.parametrize(("path", "case_count"), LIMITS)
def test_scores_are_within_limits(shared, path, case_count):
    name, study_file = path.split("/")
    assert_within_limits(shared, f"recordings/{name}", LIMITS[path, case_count], "auto", study_file, case_count)


def test_weighted_scores_are_within_limits(shared):
    assert_within_limits(shared, "recordings/plate-lab", "median_error_mm<=12 success_pct>=75", "weighted")
