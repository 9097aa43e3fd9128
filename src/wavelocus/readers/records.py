"""Gathering of numbered records, such as the items of a MATLAB struct array, into one array for each field."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isclose
from typing import Any

import numpy as np

from wavelocus.configs.study import Entry
from wavelocus.errors import InputError
from wavelocus.readers.contents import Contents, Variable, list_trace_starts
from wavelocus.readers.decoding import decode_labels
from wavelocus.schema import Array

MAX_LISTED_VALUES = 12


@dataclass(frozen=True)
class _StackedArray:
    """Variables of one shape along a new first axis. Only those that a slice selects are read."""

    members: list[Variable]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.members), *self.members[0].shape

    @property
    def dtype(self) -> np.dtype:
        return self.members[0].data.dtype

    def __getitem__(self, key: Any) -> Array:
        rows, *others = key if isinstance(key, tuple) else (slice(None), key)
        indices = np.arange(len(self.members))[rows]
        return np.stack([self.members[index].read()[tuple(others)] for index in indices])


def gather_records(contents: Contents, entry: Entry, rate_mhz: float | None) -> tuple[Contents, Entry]:
    """If ``entry.variable`` omits the number in ``array/1/field``, stack the fields of the records that it selects.

    The returned contents have ``array/field`` instead of the records, and the entry has ``dims``.
    """
    array = _find_record_array(contents, entry.variable) if entry.variable else None
    if array is None or entry.variable is None:
        if entry.where:
            raise InputError(
                "`where` selects records, but `variable` is not a field of an array of records. Name the field "
                "without a record's number, as in `variable: shots.signal`."
            )
        return contents, entry
    records: dict[int, dict[str, Variable]] = {}
    others = []
    for variable in contents.variables:
        number, separator, field = variable.name.removeprefix(f"{array}/").partition("/")
        if variable.name.startswith(f"{array}/") and number.isdecimal():
            records.setdefault(int(number), {})[array + separator + field] = variable
        else:
            others.append(variable)
    selected = [records[number] for number in sorted(records)]
    for field, value in (entry.where or {}).items():
        selected = _filter_records(selected, field, value)
    variables, unsupported = list(others), dict(contents.unsupported)
    for name in dict.fromkeys(name for record in selected for name in record):
        members = [record[name] for record in selected if name in record]
        if len(members) < len(selected) or len({(item.shape, item.unit, item.is_numeric) for item in members}) > 1:
            unsupported[name] = "differs in size, type or unit between the records. Select fewer with `where`."
        else:
            variables.append(Variable(name, _StackedArray(members), members[0].unit))
    gathered = replace(contents, variables=variables, unsupported=unsupported)
    for key, reference in (("variable", entry.variable), ("drive", entry.drive)):
        if isinstance(reference, str) and (trace := gathered.find_variable(reference, key)) not in others:
            scopes = [replace(contents, variables=[*record.values(), *others]) for record in selected]
            variables[variables.index(trace)] = _assign_time_axis(trace, scopes, entry, rate_mhz)
    has_case_axis = not entry.paths and len(selected) > 1
    return gathered, entry.model_copy(update={"dims": entry.dims or ("case" if has_case_axis else "path", "time")})


def _find_record_array(contents: Contents, reference: str) -> str | None:
    """The name of the one array whose records have the field ``reference``, unless that names a single variable."""
    if len(contents.find_matches(reference)) == 1 or contents.select_group(reference):
        return None
    fields: dict[str, tuple[str, Variable]] = {}
    for variable in contents.variables:
        parts = variable.name.split("/")
        for index in range(1, len(parts)):
            if parts[index].isdecimal():
                name = "/".join(parts[:index] + parts[index + 1 :])
                fields[name] = "/".join(parts[:index]), replace(variable, name=name)
    matches = replace(contents, variables=[field for _, field in fields.values()]).find_matches(reference)
    return fields[matches[0].name][0] if len(matches) == 1 else None


def _filter_records(
    records: Sequence[dict[str, Variable]], reference: str, value: float | str
) -> list[dict[str, Variable]]:
    """The records whose field ``reference`` equals ``value``."""
    fields = {name: variable for record in records for name, variable in record.items()}
    scope = Contents("", [replace(variable, name=name) for name, variable in fields.items()])
    name = scope.find_variable(reference, "where").name
    stored = [record[name] for record in records if name in record]
    if any(variable.shape for variable in stored):
        raise InputError(f"`where`: {reference!r} holds several values in a record. Name a field with one value.")
    selected = [record for record in records if name in record and _is_equal(record[name], value)]
    if not selected:
        values = list(dict.fromkeys(variable.read_text() for variable in stored))
        listed = ", ".join(values[:MAX_LISTED_VALUES]) + ", …" * (len(values) > MAX_LISTED_VALUES)
        raise InputError(f"`where`: no record has {reference} = {decode_labels([value])[0]}. Its values are {listed}.")
    return selected


def _is_equal(scalar: Variable, value: float | str) -> bool:
    """Floating-point fields may be in single precision."""
    if scalar.is_numeric and not isinstance(value, str):
        return isclose(float(scalar.read()), value, rel_tol=1e-7 if scalar.data.dtype.kind == "f" else 0)
    return scalar.read_text() == decode_labels([value])[0]


def _assign_time_axis(trace: Variable, scopes: Sequence[Contents], entry: Entry, rate_mhz: float | None) -> Variable:
    """Give a stacked field the time axis that its records state. ``scopes`` has the variables of each record."""
    members = trace.data.members
    if not members[0].shape or entry.time:
        return trace
    dims = entry.dims or ()
    sample_count = trace.data.shape[dims.index("time") if len(dims) == len(trace.data.shape) else -1]
    time_axes = [
        scope.find_time_axis(item, sample_count, rate_mhz) for scope, item in zip(scopes, members, strict=True)
    ]
    if len({time_axis and time_axis.step_s for time_axis in time_axes}) > 1:
        raise InputError(f"the records of {trace.name!r} differ in sample rate. Select those of one rate with `where`.")
    starts_s = list_trace_starts(time_axes)
    shape = (-1, *[1] * len(members[0].shape))
    return replace(trace, time_axis=time_axes[0], starts_s=None if starts_s is None else starts_s.reshape(shape))
