"""Localization metrics for point defects on a plate or in a block."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from wavelocus.findings import Finding, get_point_defects
from wavelocus.metrics.scoring import FindingPairs, Metrics, compute_mean, compute_median
from wavelocus.schema import Array

MATCH_RADIUS_MM = 20.0
"""A true defect is found if a reported one is within this distance."""
MISS_PENALTY_MM = 100.0
"""The error of a damaged case with no reported defect, so that omitting a defect cannot improve a score."""


def get_positions(finding: Finding) -> Array:
    """``[defect]``: x + iy in millimetres."""
    return np.array([complex(defect.x_mm, defect.y_mm) for defect in get_point_defects(finding)])


def compute_error_mm(expected: Finding, actual: Finding) -> float:
    """From the true defect to the first reported one (Li and You, Eq. 22); NaN unless there is one true defect."""
    if len(expected.defects) != 1:
        return np.nan
    return float(np.abs(get_positions(expected) - get_positions(actual))[0]) if actual.defects else MISS_PENALTY_MM


def compute_matched_errors_mm(expected: Finding, actual: Finding) -> Array:
    """The distances of the largest one-to-one matching within ``MATCH_RADIUS_MM`` that has the least total distance."""
    distances_mm = np.abs(get_positions(expected)[:, None] - get_positions(actual))
    is_near = distances_mm <= MATCH_RADIUS_MM
    matching = linear_sum_assignment(np.where(is_near, distances_mm, MATCH_RADIUS_MM * (distances_mm.size + 1)))
    return distances_mm[matching][is_near[matching]]


def compute_point_metrics(pairs: FindingPairs) -> Metrics:
    """Errors, success rate (Eq. 23) and coverage are over cases with one defect; the rest over all damaged cases."""
    damaged = [(expected, actual) for expected, actual in pairs if expected.defects]
    single = [(compute_error_mm(*pair), get_point_defects(pair[1])) for pair in damaged if len(pair[0].defects) == 1]
    errors = [error for error, _ in single]
    regions = [(error, reported[0].radius95_mm) for error, reported in single if reported]
    matched = [error for pair in damaged for error in compute_matched_errors_mm(*pair)]
    true_count, reported_count = (sum(len(pair[side].defects) for pair in damaged) for side in (0, 1))
    return {
        "mean_error_mm": compute_mean(errors),
        "median_error_mm": compute_median(errors),
        "success_pct": 100 * compute_mean([error <= MATCH_RADIUS_MM for error in errors]),
        "found_pct": 100 * len(matched) / true_count if true_count else np.nan,
        "found_error_mm": compute_mean(matched),
        "extra_per_case": (reported_count - len(matched)) / max(len(damaged), 1),
        "coverage_pct": 100 * compute_mean([radius is not None and error <= radius for error, radius in regions]),
        "median_radius95_mm": compute_median([radius for _, radius in regions if radius is not None]),
    }
