"""Findings as a dataset: verdicts along ``case``, and each field of the defects on ``(case, defect)``."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import xarray as xr

from wavelocus import schema
from wavelocus.findings import (
    Defect,
    Detection,
    Finding,
    IntervalDefect,
    PointDefect,
    decode_defects,
    decode_value,
    encode_defects,
)

DEFECT_TYPES: tuple[type[Defect], ...] = (PointDefect, IntervalDefect)
EVIDENCE_PREFIX = "evidence_"


def encode_findings(findings: Sequence[Finding], defect_type: type[Defect], *, width: int = 1) -> xr.Dataset:
    """``defect`` has the length of the longest list, and at least ``width``. Padding is NaN, or empty text."""
    width = max(width, *(len(finding.defects) for finding in findings))
    variables: dict[str, Any] = {
        "judged": ("case", np.array([finding.judged for finding in findings], bool)),
        "defects": ("case", np.array([len(finding.defects) for finding in findings], np.int64)),
        "damage_index": ("case", np.array([finding.damage_index for finding in findings], float)),
        "threshold": ("case", np.array([finding.threshold for finding in findings], float)),
        "warnings": schema.pack_notes(finding.warnings for finding in findings),
    }
    variables |= encode_defects([finding.defects for finding in findings], defect_type, width)
    return xr.Dataset(variables, {"case": schema.make_text_array(finding.id for finding in findings)})


def decode_findings(dataset: xr.Dataset) -> list[Finding]:
    columns = {str(name): variable.values.tolist() for name, variable in dataset.variables.items()}
    defects = decode_defects(columns, get_defect_type(dataset), columns["defects"])
    return [
        Finding(
            id=case,
            defects=defects[row],
            judged=columns["judged"][row],
            damage_index=decode_value("damage_index", columns["damage_index"][row]),
            threshold=decode_value("threshold", columns["threshold"][row]),
            warnings=tuple(filter(None, columns["warnings"][row].split("\n"))),
        )
        for row, case in enumerate(columns["case"])
    ]


def get_defect_type(dataset: xr.Dataset) -> type[Defect]:
    return next(defect_type for defect_type in DEFECT_TYPES if fields(defect_type)[0].name in dataset.variables)


def encode_detections(detections: Sequence[Detection], defect_type: type[Defect]) -> xr.Dataset:
    """As ``encode_findings``, with the candidates as defects, ``damage``, and each array of the evidence."""
    findings = [
        Finding(each.id, each.candidates, each.damage is not None, each.damage_index, each.threshold, each.warnings)
        for each in detections
    ]
    dataset = encode_findings(findings, defect_type).assign(damage=("case", [bool(each.damage) for each in detections]))
    for name in detections[0].evidence:
        values = np.array([each.evidence[name] for each in detections])
        dataset[EVIDENCE_PREFIX + name] = ("case", *(f"{name}_{axis}" for axis in range(1, values.ndim))), values
    return dataset


def decode_detections(dataset: xr.Dataset) -> list[Detection]:
    evidence = {
        str(name).removeprefix(EVIDENCE_PREFIX): variable.values
        for name, variable in dataset.variables.items()
        if str(name).startswith(EVIDENCE_PREFIX)
    }
    findings = decode_findings(dataset.drop_vars([EVIDENCE_PREFIX + name for name in evidence]))
    return [
        Detection(
            finding.id,
            bool(damage) if finding.judged else None,
            finding.damage_index,
            finding.threshold,
            finding.warnings,
            finding.defects,
            {name: values[row] for name, values in evidence.items()},
        )
        for row, (finding, damage) in enumerate(zip(findings, dataset["damage"].values, strict=True))
    ]
