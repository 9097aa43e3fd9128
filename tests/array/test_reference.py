"""Recordings that are independent of the built-in simulator: full-wave simulations, and a measured block."""

import json
from dataclasses import replace

import pytest

from tests.array.helpers import assert_defects_match
from tests.scoring import assert_within_limits
from wavelocus import load_study, locate
from wavelocus.configs.examples import write_example
from wavelocus.families.array.family import load_scoring
from wavelocus.metrics.scoring import compute_case_metrics, compute_metrics
from wavelocus.readers.truth import read_truth


def evaluate_study(directory, method, **overrides):
    study = replace(load_study(directory / "study.yaml"), **overrides)
    truth = read_truth(directory / "truth.json", study.setup, study.recordings["case"].values.tolist())
    result = locate(study, method)
    return compute_metrics(
        load_scoring(),
        truth,
        result.cases,
        compute_case_metrics(load_scoring(), truth, result.cases, result.images, study.setup),
    )


@pytest.mark.parametrize("name", ["array-a0", "array-pzt"])
def test_full_wave_metrics_are_within_limits(shared, name):
    das, mvdr = (evaluate_study(shared / "recordings" / name, method) for method in ("das", "auto"))
    assert mvdr["mean_error_mm"] <= 1.5
    assert das["mean_error_mm"] <= 3
    assert mvdr["api"] <= das["api"] / 10
    for metrics in (das, mvdr):
        assert metrics["found_error_mm"] <= 2
        assert metrics["found_pct"] >= 95
        assert metrics["extra_per_case"] <= 0.1
        assert metrics["false_alarm_pct"] == 0
        assert metrics["coverage_pct"] >= 88


def test_sensor_echoes_cause_no_false_alarm_without_baseline(shared):
    metrics = evaluate_study(shared / "recordings/array-pzt", "auto", baseline=None)
    assert (metrics["false_alarm_pct"], metrics["detected_pct"]) == (0, 100)


def test_undamaged_region_of_measured_block_has_no_damage(shared):
    study = load_study(shared / "outside/notch-block/study.yaml")
    setup = study.setup.model_copy(update={"region": study.setup.region.model_copy(update={"x_mm": (-20, -2)})})
    assert locate(replace(study, setup=setup)).cases[0].damage is False


@pytest.mark.parametrize("method", ["das", "mvdr"])
def test_measured_notch_is_located(shared, method):
    assert_defects_match(
        locate(load_study(shared / "outside/notch-block/study.yaml"), method).cases[0], [(6.5, 20)], 2.5
    )


def test_example_is_located_and_reported(tmp_path, wavelocus):
    study = write_example("array", tmp_path)
    metrics = evaluate_study(tmp_path, "auto")
    assert (metrics["found_pct"], metrics["extra_per_case"], metrics["false_alarm_pct"]) == (100, 0, 0)
    assert wavelocus("locate", study, "--out", tmp_path / "out").returncode == 0
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "SNR (dB)" in page
    assert "Profiles through the strongest defect" in page


def test_magnet_set_scores_are_within_limits(shared):
    limits = "detected_pct>=100 false_alarm_pct<=0 found_pct>=95 found_error_mm<=1.5 extra_per_case<=0.1"
    cases = assert_within_limits(
        shared, "recordings/array-magnet", f"{limits} coverage_pct>=88 median_radius95_mm<=4.5"
    )
    truth = json.loads((shared / "recordings/array-magnet/truth.json").read_text())["cases"]
    for case, expected in zip(cases, truth, strict=True):
        if [defect["kind"] for defect in expected["defects"]] == ["corrosion"]:
            low_mm, high_mm = case.defects[0].size_range_mm
            assert low_mm < expected["defects"][0]["size_mm"] < high_mm
        else:
            assert not any(defect.size_mm for defect in case.defects)


@pytest.mark.parametrize(("depths_mm", "holes"), [((10, 42), [(-0.25, 25)]), ((10, 60), [(-0.25, 25)]), ((30, 55), [])])
def test_measured_hole_is_listed_once_and_back_wall_is_not_listed(shared, depths_mm, holes):
    study = load_study(shared / "outside/hole-block/study.yaml")
    setup = study.setup.model_copy(update={"region": study.setup.region.model_copy(update={"y_mm": depths_mm})})
    (finding,) = locate(replace(study, setup=setup)).cases
    assert_defects_match(finding, holes, 0.65)
    assert ("back wall" in " ".join(finding.warnings)) == (depths_mm[1] > 50)
