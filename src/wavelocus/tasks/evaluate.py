"""Scoring findings against the truth."""

from collections.abc import Sequence

import pandas as pd
import xarray as xr

from wavelocus import schema
from wavelocus.configs.setup import Setup
from wavelocus.findings import Finding
from wavelocus.metrics.scoring import Scoring, compute_case_metrics, compute_metrics
from wavelocus.storage.findings import decode_findings
from wavelocus.tasks.stage import Job, stage


@stage("scores")
def score_cases(
    job: Job, scoring: Scoring, truth: Sequence[Finding], findings: str, images: str, setup: Setup
) -> xr.Dataset:
    """The metrics of each case of one block."""
    images_by_case = job.read(images)["image"]
    return _encode_table(
        compute_case_metrics(scoring, truth, decode_findings(job.read(findings)), images_by_case, setup)
    )


@stage("evaluate")
def aggregate_scores(
    job: Job, scoring: Scoring, truth: Sequence[Finding], findings: list[str], scores: list[str]
) -> xr.Dataset:
    """``value(metric)`` for the whole set, and the metrics of each case."""
    table = pd.concat([job.read(key).to_pandas() for key in scores])
    all_findings = [finding for key in findings for finding in decode_findings(job.read(key))]
    metrics = compute_metrics(scoring, truth, all_findings, table)
    dataset = _encode_table(table).assign(value=("metric", list(metrics.values())))
    return dataset.assign_coords(metric=schema.make_text_array(metrics))


def decode_metrics(evaluation: xr.Dataset) -> dict[str, float]:
    return dict(zip(evaluation["metric"].values.tolist(), evaluation["value"].values.tolist(), strict=True))


def _encode_table(table: pd.DataFrame) -> xr.Dataset:
    variables = {name: ("case", table[name].to_numpy()) for name in table}
    return xr.Dataset(variables, {"case": schema.make_text_array(table.index)})
