"""The record through which other packages reach the array family."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wavelocus.families.array.layout import is_array
from wavelocus.findings import PointDefect
from wavelocus.methods.protocols import Family

if TYPE_CHECKING:
    from wavelocus.metrics.scoring import Scoring
    from wavelocus.report.views import View


def load_scoring() -> Scoring:
    from wavelocus.families.array import metrics
    from wavelocus.metrics import points
    from wavelocus.metrics.scoring import Scoring

    return Scoring(points.compute_point_metrics, points.compute_error_mm, metrics.compute_image_metrics)


def load_view() -> View:
    from wavelocus.families.array.plots import VIEW

    return VIEW


FAMILY = Family(
    name="array",
    shapes=("plate", "block"),
    is_preferred=is_array,
    untrained_methods=("mvdr", "das"),
    defect_type=PointDefect,
    load_scoring=load_scoring,
    load_view=load_view,
)
