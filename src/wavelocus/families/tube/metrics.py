"""Metrics for intervals on a tube. Equation numbers are those of the tube-intervals paper."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from wavelocus.findings import Finding, IntervalDefect
from wavelocus.metrics.scoring import FindingPairs, Metrics, compute_mean
from wavelocus.schema import Array

IOU_THRESHOLDS_PCT = 30, 50, 70
COMPOSITE_WEIGHTS = {
    "edge_mae_samples": -0.3,
    "rmse_samples": -0.125,
    "r2": 0.125,
    **{f"hit{threshold}_pct": 0.15 for threshold in IOU_THRESHOLDS_PCT},
}
"""Negative where lower is better. The paper ranks its metrics but gives no weights."""


class Match(NamedTuple):
    """A true and a predicted interval that overlap. Errors are absolute."""

    iou: float
    edge_error_samples: float
    start_error_mm: float
    length_error_mm: float


def list_intervals(finding: Finding) -> list[IntervalDefect]:
    return [defect for defect in finding.defects if isinstance(defect, IntervalDefect)]


def compute_start_error_mm(truth: Finding, prediction: Finding) -> float:
    """Return the mean error of ``start_mm`` over the matched defects of one case; NaN if there are none."""
    return compute_mean([match.start_error_mm for match in _match_intervals(truth, prediction)])


def compute_interval_metrics(pairs: FindingPairs) -> Metrics:
    """``mae_samples`` and the errors in mm cover overlapping pairs. The paper's Eq. 7 to 9 also cover disjoint ones."""
    matches = [match for pair in pairs for match in _match_intervals(*pair)]
    true_edges, predicted_edges = np.hstack([np.zeros((2, 0)), *(_pair_nearest_edges(*pair) for pair in pairs)])
    true_count, predicted_count = (sum(len(pair[side].defects) for pair in pairs) for side in (0, 1))
    errors, ious = predicted_edges - true_edges, np.array([match.iou for match in matches])
    hit_rates = {
        f"hit{threshold}_pct": 100 * (ious >= threshold / 100).sum() / true_count if true_count else np.nan
        for threshold in IOU_THRESHOLDS_PCT
    }
    return {
        **hit_rates,
        "mae_samples": compute_mean([match.edge_error_samples for match in matches]),
        "start_error_mm": compute_mean([match.start_error_mm for match in matches]),
        "length_error_mm": compute_mean([match.length_error_mm for match in matches]),
        "extra_per_case": (predicted_count - len(matches)) / max(len(pairs), 1),
        "edge_mae_samples": compute_mean(np.abs(errors).tolist()),
        "rmse_samples": compute_mean((errors**2).tolist()) ** 0.5,
        "r2": 1 - np.mean(errors**2) / true_edges.var() if len(true_edges) else np.nan,
    }


def compute_composite_scores(metrics_by_model: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    """Evaluate Eq. 12 with each metric min-max scaled over the models. A missing value counts as the worst."""
    scores = np.zeros(len(metrics_by_model))
    for name, weight in COMPOSITE_WEIGHTS.items():
        values = np.sign(weight) * np.array([metrics.get(name, np.nan) for metrics in metrics_by_model.values()])
        worst, best = np.fmin.reduce(values), np.fmax.reduce(values)
        scores += abs(weight) * (np.nan_to_num((values - worst) / (best - worst)) if best > worst else values == best)
    return dict(zip(metrics_by_model, scores.tolist(), strict=True))


def _get_sample_bounds(true: IntervalDefect, predicted: IntervalDefect) -> list[tuple[float, float]]:
    """Return both intervals in samples. A truth in millimetres is converted at the scale of ``predicted``."""
    assert predicted.start_sample is not None
    assert predicted.end_sample is not None
    start, end = predicted.start_sample, predicted.end_sample
    if true.start_sample is not None and true.end_sample is not None:
        return [(true.start_sample, true.end_sample), (start, end)]
    samples_per_mm = (end - start) / max(predicted.end_mm - predicted.start_mm + (predicted.burst_mm or 0), 1e-9)
    true_start = start + samples_per_mm * (true.start_mm - predicted.start_mm)
    return [(true_start, end + samples_per_mm * (true.end_mm - predicted.end_mm)), (start, end)]


def _tabulate_bounds(truth: Finding, prediction: Finding) -> Array:
    """Return the true and the predicted bounds in samples, each as ``[true, predicted, (start, end)]``."""
    bounds = [_get_sample_bounds(true, other) for true in list_intervals(truth) for other in list_intervals(prediction)]
    return np.moveaxis(np.array(bounds, float).reshape(len(truth.defects), len(prediction.defects), 2, 2), 2, 0)


def _match_intervals(truth: Finding, prediction: Finding) -> list[Match]:
    """Assign intervals one to one, maximizing the total intersection over union (Eq. 11)."""
    bounds, matches = _tabulate_bounds(truth, prediction), []
    (starts, ends), (true_bounds, predicted_bounds) = np.moveaxis(bounds, -1, 0), bounds
    iou = np.maximum(ends.min(axis=0) - starts.max(axis=0), 0) / np.maximum(ends.max(axis=0) - starts.min(axis=0), 1)
    edge_errors = np.abs(predicted_bounds - true_bounds).mean(axis=-1)
    for row, column in zip(*linear_sum_assignment(-iou), strict=True):
        if iou[row, column] > 0:
            true, predicted = list_intervals(truth)[row], list_intervals(prediction)[column]
            shift_mm = predicted.start_mm - true.start_mm
            length_error_mm = abs(predicted.end_mm - true.end_mm - shift_mm)
            matches.append(Match(iou[row, column], edge_errors[row, column], abs(shift_mm), length_error_mm))
    return matches


def _pair_nearest_edges(truth: Finding, prediction: Finding) -> Array:
    """Return ``[(true, predicted), edge]`` for as many interval pairs as possible, overlapping or not."""
    true_bounds, predicted_bounds = _tabulate_bounds(truth, prediction)
    assignment = linear_sum_assignment(np.abs(predicted_bounds - true_bounds).sum(axis=-1))
    return np.array([true_bounds[assignment].ravel(), predicted_bounds[assignment].ravel()])
