"""Labelled cases as one ``xarray.Dataset``: waveforms, and the truth as numeric variables.

``defect_count`` is on ``case``. Each field of a true defect is on ``(case, defect)``, with NaN as padding and for an
unknown value. ``kind`` is an integer code with CF flag attributes, and 0 as padding.
"""

import json
from collections.abc import Sequence
from dataclasses import MISSING, fields
from typing import Any, get_args

import numpy as np
import xarray as xr

from wavelocus import schema
from wavelocus.findings import Defect, Finding, IntervalDefect, PointDefect, decode_value
from wavelocus.simulation.defects import DefectKind, TrueIntervalDefect, TruePointDefect
from wavelocus.simulation.protocols import LabeledDataset
from wavelocus.storage.findings import get_defect_type

KINDS = ("none", *get_args(DefectKind))
"""By integer code."""
TRUE_DEFECT_TYPES: dict[type[Defect], type[Defect]] = {PointDefect: TruePointDefect, IntervalDefect: TrueIntervalDefect}
UNITS = {"mm": "mm", "pct": "percent", "deg": "degree"}
LEGACY_VARIABLE = "truth"
"""Datasets of store format 1 hold each case's defects as JSON in this variable."""


def encode_labeled(cases: LabeledDataset, defect_type: type[Defect]) -> xr.Dataset:
    """Return the waveforms with the truth, and with ``baseline(record, path, time)`` if ``cases`` has a baseline."""
    counts = np.array([len(case.defects) for case in cases.truth], np.int64)
    is_present = np.arange(counts.max(initial=1)) < counts[:, None]
    records = [_describe_defect(defect, defect_type) for case in cases.truth for defect in case.defects]
    variables: dict[str, Any] = {"defect_count": ("case", counts)}
    for name in _list_truth_fields(defect_type):
        attributes: dict[str, Any]
        if name == "kind":
            values = np.zeros(is_present.shape, np.int8)
            values[is_present] = [KINDS.index(record.get(name, "other")) for record in records]
            attributes = {"flag_values": list(range(len(KINDS))), "flag_meanings": " ".join(KINDS)}
        else:
            values = np.full(is_present.shape, np.nan)
            values[is_present] = [record.get(name, np.nan) for record in records]
            attributes = {"units": UNITS.get(name.rpartition("_")[2], "1")}
        variables[name] = ("case", "defect"), values, attributes
    if cases.baseline is not None:
        waveform = cases.baseline["waveform"]
        variables["baseline"] = ("record", "path", "time"), waveform.values, waveform.attrs
    return cases.waveforms.assign(variables)


def decode_labeled(dataset: xr.Dataset) -> LabeledDataset:
    """Invert ``encode_labeled``. It also reads the datasets of store format 1."""
    names = [name for name, variable in dataset.data_vars.items() if "defect" in variable.dims]
    waveforms = dataset.drop_vars([*names, "defect_count", "baseline", LEGACY_VARIABLE], errors="ignore")
    return LabeledDataset(waveforms, decode_truth(dataset), decode_baseline(dataset))


def decode_truth(dataset: xr.Dataset) -> list[Finding]:
    if LEGACY_VARIABLE in dataset:
        cases = list(map(json.loads, dataset[LEGACY_VARIABLE].values))
    else:
        columns = {name: dataset[name].values.tolist() for name in _list_truth_fields(get_defect_type(dataset))}
        columns["kind"] = np.take(KINDS, columns["kind"]).tolist()
        cases = [
            [
                {name: decode_value(name, values[row][index]) for name, values in columns.items()}
                for index in range(count)
            ]
            for row, count in enumerate(dataset["defect_count"].values)
        ]
    return [
        Finding(
            str(case), tuple((TruePointDefect if "x_mm" in each else TrueIntervalDefect)(**each) for each in defects)
        )
        for case, defects in zip(dataset["case"].values, cases, strict=True)
    ]


def decode_baseline(dataset: xr.Dataset) -> xr.Dataset | None:
    if "baseline" not in dataset:
        return None
    case_ids = schema.make_text_array(f"baseline-{index}" for index in range(dataset.sizes["record"]))
    return dataset["baseline"].rename(record="case").assign_coords(case=case_ids).to_dataset(name="waveform")


def encode_truth_file(truth: Sequence[Finding], defect_type: type[Defect]) -> bytes:
    """Return the content of a ``truth.json``. Unknown values are omitted."""
    cases = [
        {"id": case.id, "damage": case.damage, "defects": [_describe_defect(d, defect_type) for d in case.defects]}
        for case in truth
    ]
    return json.dumps({"cases": cases}).encode()


def _describe_defect(defect: Defect, defect_type: type[Defect]) -> dict[str, Any]:
    values = {name: getattr(defect, name, None) for name in _list_truth_fields(defect_type)}
    return {name: value for name, value in values.items() if value is not None}


def _list_truth_fields(defect_type: type[Defect]) -> list[str]:
    """The fields of the position, then those that only a true defect has."""
    true_fields = fields(TRUE_DEFECT_TYPES[defect_type])
    return [field.name for field in true_fields if field.default is MISSING or field.kw_only]
