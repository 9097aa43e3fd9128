"""The scoring of findings against the truth, for any family of specimens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from wavelocus.configs.setup import Setup
from wavelocus.findings import Finding

FindingPairs = Sequence[tuple[Finding, Finding]]
"""Each case's truth and finding."""
Metrics = dict[str, float]
"""Values by name. NaN marks a metric that does not apply."""


@dataclass(frozen=True)
class Scoring:
    """The metrics of one family of specimens."""

    compute_set_metrics: Callable[[FindingPairs], Metrics]
    compute_error_mm: Callable[[Finding, Finding], float]
    """From one case's truth and finding; NaN if the case has no defined error."""
    compute_image_metrics: Callable[[xr.DataArray, Finding, Setup], Metrics] | None = None
    """From the image and the truth of one damaged case."""


def compute_mean(values: Sequence[float]) -> float:
    """NaN for no values."""
    return float(np.mean(values)) if len(values) else np.nan


def compute_median(values: Sequence[float]) -> float:
    """NaN for no values."""
    return float(np.median(values)) if len(values) else np.nan


def pair_findings(truth: Sequence[Finding], findings: Sequence[Finding]) -> FindingPairs:
    """(truth, finding) for each of ``findings`` whose truth is known."""
    truth_by_id = {expected.id: expected for expected in truth if expected.judged}
    return [(truth_by_id[actual.id], actual) for actual in findings if actual.id in truth_by_id]


def compute_detection_metrics(pairs: FindingPairs) -> Metrics:
    """An inconclusive finding counts as a miss on a damaged case, and as a false alarm on an undamaged one."""
    detections = [actual.damage is True for expected, actual in pairs if expected.damage]
    false_alarms = [actual.damage is not False for expected, actual in pairs if not expected.damage]
    return {"detected_pct": 100 * compute_mean(detections), "false_alarm_pct": 100 * compute_mean(false_alarms)}


def compute_case_metrics(
    scoring: Scoring, truth: Sequence[Finding], findings: Sequence[Finding], images: xr.DataArray, setup: Setup
) -> pd.DataFrame:
    """A row for each case whose truth is known: ``error_mm``, and the image metrics if the case is damaged.

    Rows are independent, so the tables of separate blocks of cases can be concatenated.
    """
    rows = {}
    for expected, actual in pair_findings(truth, findings):
        rows[expected.id] = {"error_mm": scoring.compute_error_mm(expected, actual)}
        if scoring.compute_image_metrics and expected.damage:
            rows[expected.id] |= scoring.compute_image_metrics(images.sel(case=expected.id), expected, setup)
    return pd.DataFrame.from_dict(rows, orient="index", dtype=float).rename_axis("case")


def compute_metrics(
    scoring: Scoring, truth: Sequence[Finding], findings: Sequence[Finding], cases: pd.DataFrame | None = None
) -> Metrics:
    """The metrics of a whole set, with the mean image metrics of ``cases``. Those that do not apply are omitted."""
    pairs = pair_findings(truth, findings)
    metrics = scoring.compute_set_metrics(pairs) | compute_detection_metrics(pairs)
    if cases is not None:
        metrics |= cases.drop(columns="error_mm", errors="ignore").mean().to_dict()
    return {name: float(value) for name, value in metrics.items() if np.isfinite(value)}
