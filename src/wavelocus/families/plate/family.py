"""The record through which other packages reach the plate family."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wavelocus.findings import PointDefect
from wavelocus.methods.protocols import Family

if TYPE_CHECKING:
    from wavelocus.metrics.scoring import Scoring
    from wavelocus.report.views import View


def load_scoring() -> Scoring:
    from wavelocus.metrics import images, points
    from wavelocus.metrics.scoring import Scoring

    return Scoring(points.compute_point_metrics, points.compute_error_mm, images.compute_image_metrics)


def load_view() -> View:
    from wavelocus.families.plate.plots import VIEW

    return VIEW


FAMILY = Family(
    name="plate",
    shapes=("plate",),
    untrained_methods=("likelihood", "weighted", "uniform", "single-path", "rapid", "tof-das", "e-das"),
    defect_type=PointDefect,
    load_scoring=load_scoring,
    load_view=load_view,
)
