"""The part of a stream of results that a report retains: every finding, and the signals and images of a few cases."""

import math
from dataclasses import dataclass, field, replace

import xarray as xr

from wavelocus.findings import Finding
from wavelocus.methods.result import Result
from wavelocus.report.svg import downsample_image

MAX_DETAILED_CASES = 12
MAX_THUMBNAILS = 96
THUMBNAIL_PIXELS = 128


def get_priority_key(finding: Finding) -> tuple[int, float, float]:
    """Sort key: damaged, inconclusive, then undamaged cases, each by descending section loss, then damage index."""
    index, losses_pct = finding.damage_index, (getattr(each, "section_loss_pct", None) or 0 for each in finding.defects)
    return [True, None, False].index(finding.damage), -max(losses_pct, default=0), math.inf if index is None else -index


@dataclass
class ResultAccumulator:
    """The keys are case numbers, counted from 1. Case ids are user input, and unsafe in file names and anchors."""

    findings: dict[int, Finding] = field(default_factory=dict)
    detailed_results: dict[int, Result] = field(default_factory=dict)
    thumbnails: dict[int, xr.DataArray] = field(default_factory=dict)
    _top_numbers: list[int] = field(default_factory=list)

    def add_block(self, block: Result) -> None:
        first = len(self.findings) + 1
        self.findings |= enumerate(block.cases, first)
        candidates = [*self._top_numbers, *range(first, first + len(block.cases))]
        self._top_numbers = sorted(candidates, key=lambda n: get_priority_key(self.findings[n]))[:MAX_THUMBNAILS]
        self.detailed_results = {
            n: self.detailed_results[n] if n < first else _copy_case(block, n - first)
            for n in self._top_numbers[:MAX_DETAILED_CASES]
        }
        if "y" in block.images.dims:
            self.thumbnails = {
                n: self.thumbnails[n] if n < first else downsample_image(block.images[n - first], THUMBNAIL_PIXELS)
                for n in self._top_numbers
            }


def _copy_case(block: Result, index: int) -> Result:
    """Return a deep copy of one case. A view would keep the whole block in memory."""
    features, imaging = (data.isel(case=[index]).load().copy(deep=True) for data in (block.features, block.imaging))
    return replace(
        block, cases=[block.cases[index]], features=features, detections=[block.detections[index]], imaging=imaging
    )
