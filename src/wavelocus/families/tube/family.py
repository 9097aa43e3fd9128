"""The ``Family`` record of tubes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wavelocus.findings import IntervalDefect
from wavelocus.methods.protocols import Family

if TYPE_CHECKING:
    from wavelocus.metrics.scoring import Scoring
    from wavelocus.report.views import View


def load_scoring() -> Scoring:
    from wavelocus.families.tube import metrics
    from wavelocus.metrics.scoring import Scoring

    return Scoring(metrics.compute_interval_metrics, metrics.compute_start_error_mm)


def load_view() -> View:
    from wavelocus.families.tube.plots import VIEW

    return VIEW


FAMILY = Family(
    name="tube",
    shapes=("tube",),
    untrained_methods=("echo", "cwt"),
    defect_type=IntervalDefect,
    load_scoring=load_scoring,
    load_view=load_view,
)
