"""What a method concludes about a case. Truth files hold the same records."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray


@dataclass(frozen=True)
class PointDefect:
    """A defect on a plate or in a block."""

    x_mm: float
    y_mm: float
    radius95_mm: float | None = None
    """The defect lies this close with 95 % probability; None where the method has no error model."""
    size_mm: float | None = None
    """The largest in-plane dimension; None where the defect cannot be sized."""
    size_range_mm: tuple[float, float] | None = None
    """The 95 % interval of ``size_mm``."""
    kind: str | None = None
    """The most probable kind of defect; None where the data do not single one out."""


@dataclass(frozen=True)
class IntervalDefect:
    """A section of tube. The samples run from the start of the near edge's echo to the end of the far edge's."""

    start_mm: float
    end_mm: float
    start_sample: int | None
    end_sample: int | None
    """None only in a truth that gives millimetres alone."""
    reflection_pct: float | None = None
    """Echo amplitude, relative to a free end at that distance."""
    side: Literal["ahead", "behind", "unknown"] = "ahead"
    burst_mm: float | None = None
    """The length of tube that one burst spans. The samples cover that much more than the defect."""
    angle_deg: float | None = None
    """The centre round the circumference; None without segments."""
    section_loss_pct: float | None = None
    """The fraction of the cross-section that is lost."""
    severity: Literal["minor", "medium", "severe"] | None = None


Defect = PointDefect | IntervalDefect
DefectT = TypeVar("DefectT", bound=Defect)
TEXT_FIELDS = {"side", "kind", "severity"}
INTERVAL_FIELDS = {"size_range_mm"}
"""These have a third dimension, ``bound``."""


@dataclass(frozen=True)
class Finding:
    """The verdict on one case, or its truth.

    Attributes
    ----------
    id
        The case's.
    defects
        Strongest first.
    judged
        False if the result is inconclusive. ``warnings`` then gives the reason, and ``damage`` is None.
    damage_index, threshold
        The test statistic, and the value above which it means damage.
    warnings
        Sentences for the user.
    """

    id: str
    defects: tuple[Defect, ...] = ()
    judged: bool = True
    damage_index: float | None = None
    threshold: float | None = None
    warnings: tuple[str, ...] = ()

    @property
    def damage(self) -> bool | None:
        return bool(self.defects) if self.judged else None

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "damage": self.damage,
            "damage_index": self.damage_index,
            "threshold": self.threshold,
            "warnings": list(self.warnings),
            "defects": [
                {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(defect).items()}
                for defect in self.defects
            ],
        }


@dataclass(frozen=True)
class Detection:
    """The result of a method's ``detect`` stage for one case: whether the structure has changed.

    Attributes
    ----------
    id
        The case's.
    damage
        None where the data allow no verdict. ``warnings`` then gives the reason.
    damage_index, threshold
        The test statistic, and the value above which it means damage.
    warnings
        Sentences for the user.
    candidates
        Defects that the test itself found, strongest first. ``localize`` may refine or replace them.
    evidence
        Numeric arrays for the later stages. Each has the same shape in every case.
    """

    id: str
    damage: bool | None
    damage_index: float | None = None
    threshold: float | None = None
    warnings: tuple[str, ...] = ()
    candidates: tuple[Defect, ...] = ()
    evidence: Mapping[str, NDArray[Any]] = field(default_factory=dict, compare=False, repr=False)

    def to_finding(self, defects: Iterable[Defect] | None = None, warnings: Iterable[str] = ()) -> Finding:
        """The finding with this verdict, these ``defects`` (by default the candidates) and further ``warnings``.

        Damage needs at least one defect. Without a position, give one whose region spans the specimen.
        """
        listed = tuple(self.candidates if defects is None else defects) if self.damage else ()
        if self.damage and not listed:
            raise ValueError(f"case {self.id}: damage was detected, so localize must list at least one defect")
        judged = self.damage is not None
        return Finding(self.id, listed, judged, self.damage_index, self.threshold, (*self.warnings, *warnings))


def get_point_defects(finding: Finding) -> list[PointDefect]:
    return [defect for defect in finding.defects if isinstance(defect, PointDefect)]


def tabulate_findings(findings: Iterable[Finding], defect_type: type[Defect]) -> pd.DataFrame:
    """A row for each defect, and one with no position for each case that has none."""
    rows = [
        {
            "case": finding.id,
            "damage": finding.damage,
            **(asdict(defect) if defect else {}),
            "damage_index": finding.damage_index,
            "threshold": finding.threshold,
            "warnings": " ".join(finding.warnings),
        }
        for finding in findings
        for defect in finding.defects or (None,)
    ]
    position = [each.name for each in fields(defect_type)]
    return pd.DataFrame(rows, columns=["case", "damage", *position, "damage_index", "threshold", "warnings"])


def encode_defects(cases: Sequence[Sequence[Defect]], defect_type: type[Defect], width: int) -> dict[str, Any]:
    """A variable on ``(case, defect)`` for each field of the defects. Padding is NaN, or empty text."""
    variables = {}
    for name in (each.name for each in fields(defect_type)):
        sizes = {"case": len(cases), "defect": width} | ({"bound": 2} if name in INTERVAL_FIELDS else {})
        values = np.full(tuple(sizes.values()), *(("", object) if name in TEXT_FIELDS else (np.nan, float)))
        for row, defects in zip(values, cases, strict=True):
            for index, defect in enumerate(defects):
                if (value := getattr(defect, name)) is not None:
                    row[index] = value
        variables[name] = tuple(sizes), values
    return variables


def decode_defects(
    columns: Mapping[str, Any], defect_type: type[DefectT], counts: Iterable[int]
) -> list[tuple[DefectT, ...]]:
    """Invert :func:`encode_defects` for cases with these ``counts`` of defects. An absent field has its default."""
    values = {
        each.name: np.asarray(columns[each.name]).tolist() for each in fields(defect_type) if each.name in columns
    }
    return [
        tuple(
            defect_type(**{name: decode_value(name, column[row][index]) for name, column in values.items()})
            for index in range(count)
        )
        for row, count in enumerate(counts)
    ]


def decode_value(name: str, stored: Any) -> Any:
    if name in INTERVAL_FIELDS:
        return None if np.isnan(stored).any() else tuple(stored)
    if stored != stored or stored == "":
        return None
    return int(stored) if name.endswith("_sample") else stored
