"""The outputs of a method's stages for some cases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import pandas as pd
import xarray as xr

from wavelocus.configs.base import Settings
from wavelocus.configs.setup import Setup
from wavelocus.findings import Detection, Finding, tabulate_findings
from wavelocus.methods.protocols import Family, Method


@dataclass(frozen=True, repr=False)
class Result:
    """The outputs of a method's stages for some cases.

    Attributes
    ----------
    method : str
        The method's name.
    calibration
        The method's calibration. Its ``summary`` has the estimated properties of the specimen, such as wave speeds.
    features : xarray.Dataset
        The output of ``preprocess``, such as residuals.
    detections : sequence of Detection
        The output of ``detect``.
    imaging : xarray.Dataset
        The output of ``form_image``: ``image``, and other variables such as path weights.
    images : xarray.DataArray
        On ``(case, y, x)``, or ``(case, distance)`` for a tube, in millimetres.
    cases : sequence of Finding
        The output of ``localize``.
    findings : pandas.DataFrame
        A row for each defect, and one for each case that has none.
    report : mapping of str to str
        The study's texts for the heading of a report.
    """

    method: str
    family: Family
    setup: Setup
    options: Mapping[str, Any]
    calibration: Any
    cases: Sequence[Finding]
    features: xr.Dataset
    detections: Sequence[Detection]
    imaging: xr.Dataset
    report: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_stages(
        cls,
        method: Method,
        setup: Setup,
        options: Settings,
        calibration: Any,
        features: xr.Dataset,
        detections: Sequence[Detection],
        images: xr.Dataset,
        findings: Sequence[Finding],
    ) -> Self:
        values = options.model_dump(mode="json")
        return cls(method.name, method.get_family(), setup, values, calibration, findings, features, detections, images)

    @property
    def images(self) -> xr.DataArray:
        return self.imaging["image"]

    @property
    def findings(self) -> pd.DataFrame:
        return tabulate_findings(self.cases, self.family.defect_type)

    def __repr__(self) -> str:
        return f"Result of {self.method}\n{self.findings}"
