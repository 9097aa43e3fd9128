import json
import runpy

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from wavelocus.families.plate.family import load_scoring
from wavelocus.findings import Finding, PointDefect
from wavelocus.metrics.images import compute_half_maximum_area_mm2, compute_image_metrics, compute_side_lobe_ratio
from wavelocus.metrics.scoring import compute_case_metrics, compute_metrics


def make_finding(name, *defects, judged=True):
    return Finding(name, tuple(PointDefect(*defect) for defect in defects), judged)


def make_gaussian_image(x_mm, y_mm, sigma_mm, step_mm=0.5):
    x, y = np.arange(0, 200, step_mm), np.arange(0, 120, step_mm)
    values = np.exp(-((x - x_mm) ** 2 + (y[:, None] - y_mm) ** 2) / (2 * sigma_mm**2))
    return xr.DataArray(values, {"y": y, "x": x}, ("y", "x"))


def test_point_metrics_match_worked_example():
    truth = [
        make_finding("near", (0, 0)),
        make_finding("missed", (0, 0)),
        make_finding("pair", (0, 0), (15, 0)),
        make_finding("undamaged"),
        make_finding("dead"),
    ]
    findings = [
        make_finding("near", (3, 4, 6), (90, 90, 6)),
        make_finding("missed"),
        # Pairing the closest two first would leave the second defect unmatched.
        make_finding("pair", (1, 0), (-10, 0)),
        make_finding("undamaged"),
        make_finding("dead", judged=False),
        make_finding("no truth", (1, 1)),
    ]
    assert compute_metrics(load_scoring(), truth, findings) == pytest.approx(
        {
            "mean_error_mm": 52.5,
            "median_error_mm": 52.5,
            "success_pct": 50,
            "found_pct": 75,
            "found_error_mm": (5 + 10 + 14) / 3,
            "extra_per_case": 1 / 3,
            "coverage_pct": 100,
            "median_radius95_mm": 6,
            "detected_pct": 200 / 3,
            "false_alarm_pct": 50,
        }
    )


@pytest.mark.parametrize("case_count", [1, 2, 3, 5, 8, 300])
def test_point_metrics_match_reference_script(shared, case_count):
    score, rng = runpy.run_path(shared / "recordings/score.py")["score"], np.random.default_rng(case_count)

    def draw_finding(name, radii):
        positions = rng.uniform(0, 50, (rng.integers(4), 2)).tolist()
        defects = [(*position, radii[rng.integers(len(radii))]) for position in positions]
        return make_finding(name, *defects, judged=bool(defects) or len(radii) == 1 or rng.random() < 0.7)

    truth, findings = ([draw_finding(str(n), radii) for n in range(case_count)] for radii in ([None], [None, 8, 30]))
    documents = (
        json.loads(json.dumps({"cases": [finding.to_json() for finding in side]})) for side in (truth, findings)
    )
    assert compute_metrics(load_scoring(), truth, findings) == pytest.approx(score(*documents), abs=0.00501)


def test_compactness_metrics_match_gaussian_closed_form():
    image = 7 * make_gaussian_image(90, 60, 15)
    assert compute_side_lobe_ratio(image) == pytest.approx(1 - np.exp(-((20 / 15) ** 2)), abs=2e-3)
    assert compute_half_maximum_area_mm2(image) == pytest.approx(2 * np.pi * np.log(2) * 15**2, rel=5e-3)


def test_image_similarity_decreases_with_peak_offset():
    near, far = (
        compute_image_metrics(make_gaussian_image(x_mm, 60, 10), make_finding("a", (50, 60)), None)
        for x_mm in (50.5, 150)
    )
    assert far["psnr_db"] == pytest.approx(-10 * np.log10(2 * np.pi * 10**2 / (200 * 120)), abs=0.01)
    assert near["psnr_db"] > 45
    assert far["ssim"] < 0.9 < 0.99 < near["ssim"]


def test_case_metrics_concatenate_and_skip_undamaged_images():
    truth = [make_finding("a", (50, 60)), make_finding("b"), make_finding("c", (100, 60))]
    findings = [make_finding("a", (53, 64)), make_finding("b"), make_finding("c")]
    off_plate = make_gaussian_image(53, 64, 5).where(lambda image: image.x > 5)
    images = xr.concat(
        [off_plate, make_gaussian_image(9, 9, 50), make_gaussian_image(100, 60, 10)], pd.Index(list("abc"), name="case")
    )
    rows = pd.concat([compute_case_metrics(load_scoring(), truth, [finding], images, None) for finding in findings])
    np.testing.assert_array_equal(rows["error_mm"], [5, np.nan, 100])
    assert rows.loc["b"].isna().all()
    area = compute_metrics(load_scoring(), truth, findings, rows)["half_maximum_area_mm2"]
    assert area == pytest.approx(np.pi * np.log(2) * (5**2 + 10**2), rel=0.01)
