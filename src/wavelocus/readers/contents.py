"""The contents of a data file, in one representation for every format."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from wavelocus.configs import limits
from wavelocus.configs.base import format_suggestion
from wavelocus.errors import InputError
from wavelocus.readers.decoding import decode_labels
from wavelocus.readers.time_axis import TIME_UNIT_KEY, TimeAxis, fit_time_axis, is_axis, parse_time_axis
from wavelocus.readers.units import SECONDS, normalize_label, parse_unit, split_label

if TYPE_CHECKING:
    from wavelocus.schema import Array

MIN_SIGNAL_SAMPLES = 8
_TIME_VECTOR_NAMES = re.compile(r"(time|zeit).*|t|tt|tvec|x")


@dataclass(frozen=True, eq=False)
class Variable:
    """An array, a scalar or a table column in a data file.

    Parameters
    ----------
    name
        What a study's ``variable``, ``column`` or ``drive`` refers to. Groups come first: ``setup/sampling_rate``.
    data
        A NumPy array, or an object on disk that has ``shape`` and ``dtype`` and can be sliced.
    unit
        Such as ``"V"`` or ``"mV"``. Empty if the file states none.
    column
        The column number, counted from 1, of a one-dimensional channel in a table.
    time_axis
        If None, an array takes the nearest time vector or sampling setting in the file, or else the study's rate.
    is_axis
        Whether it is a column of times or sample numbers, rather than a channel.
    dims
        The names of the axes, from ``case``, ``path`` and ``time``, in formats that store them.
    starts_s
        The time of each trace's first sample, if the traces of one array start at different times. It broadcasts
        against ``data``. A study interpolates those traces onto ``time_axis``.

    Examples
    --------
    >>> import numpy as np
    >>> from wavelocus.readers.time_axis import TimeAxis
    >>> Variable("CH1", np.zeros((1000, 1)), unit="mV", time_axis=TimeAxis(step_s=2e-7)).shape
    (1000,)
    """

    name: str
    data: Any
    unit: str = ""
    column: int | None = None
    time_axis: TimeAxis | None = None
    is_axis: bool = False
    dims: tuple[str, ...] = ()
    starts_s: Array | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """Without axes of length one, which MATLAB gives to every vector."""
        return tuple(length for length in self.data.shape if length != 1)

    @property
    def is_numeric(self) -> bool:
        return self.data.dtype.kind in "iuf"

    @property
    def is_signal(self) -> bool:
        is_long = self.column is not None or max(self.shape, default=1) >= MIN_SIGNAL_SAMPLES
        return self.is_numeric and is_long and 0 not in self.shape and not self.is_axis

    def read(self) -> Array:
        limits.check_limit(
            prod(self.shape), limits.MAX_TRACE_SAMPLES, f"values in {self.name!r}", "Is it the right variable?"
        )
        return np.asarray(self.data[...]).reshape(self.shape)

    def read_text(self) -> str:
        """The value of a scalar, as a label."""
        return decode_labels(self.read().ravel().tolist())[0]


@dataclass(frozen=True)
class Contents:
    """Everything that a ``Reader`` finds in one file. The study's entry selects the traces from it.

    Parameters
    ----------
    format
        The name of the format, as ``wavelocus show`` prints it.
    variables
        The signals, and any other variables that a study may refer to, such as temperatures or sensor pairs.
    notes
        Warnings, which are attached to every case in the file.
    is_axis_order_ambiguous
        Whether a study's ``dims`` may also be given in reverse order, as for MATLAB v7.3.
    unsupported
        For each variable that cannot be read, a sentence that follows its name and gives the cause and the fix.

    Examples
    --------
    >>> import numpy as np
    >>> contents = Contents("Acme", [Variable("CH1", np.zeros(1000)), Variable("fs", np.array(5e6), unit="Hz")])
    >>> [signal.name for signal in contents.signals]
    ['CH1']
    """

    format: str
    variables: list[Variable]
    notes: list[str] = field(default_factory=list)
    is_axis_order_ambiguous: bool = False
    unsupported: dict[str, str] = field(default_factory=dict)

    @property
    def signals(self) -> list[Variable]:
        return [variable for variable in self.variables if variable.is_signal and not _is_time_vector(variable)]

    @property
    def is_open(self) -> bool:
        """Whether some of its arrays are still in the file."""
        return any(type(variable.data) is not np.ndarray for variable in self.variables)

    def has_variable(self, name: str) -> bool:
        return bool(self.find_matches(name))

    def find_variable(self, reference: int | str, key: str) -> Variable:
        """The variable with a column number or a name. ``key`` is the study key that requests it, for messages."""
        matches = self.find_matches(reference)
        if len(matches) == 1:
            return matches[0]
        if matches:
            labels = (repr(match.name) + (f" (column {match.column})" if match.column else "") for match in matches[:5])
            raise InputError(
                f"`{key}`: {reference!r} could be {' or '.join(labels)}. Give the whole name, the column's number, "
                "or the sheet or group as `variable`."
            )
        if isinstance(reference, str):
            for name, cause in self.unsupported.items():
                if _split_name(name)[-1] in _split_name(reference):
                    raise InputError(f"`{key}`: {name!r} {cause}")
            fix = format_suggestion(reference, (variable.name for variable in [*self.signals, *self.variables]))
            raise InputError(f"`{key}`: there is no {reference!r} in the file, or it is empty. {fix}")
        columns = ", ".join(f"{signal.column} ({signal.name})" for signal in self.signals[:20] if signal.column)
        fix = f"The channels are in columns {columns}." if columns else "Name a variable; `wavelocus show` lists them."
        raise InputError(f"`{key}`: there is no column {reference} of numbers in the file. {fix}")

    def select_group(self, group: str) -> Self | None:
        """Only the columns of a sheet or group, if there is one of that name."""
        columns = (variable for variable in self.variables if variable.column)
        members = [column for column in columns if _split_name(column.name)[:-1] == _split_name(group)]
        return replace(self, variables=members) if members else None

    def find_time_axis(self, signal: Variable, sample_count: int, rate_mhz: float | None = None) -> TimeAxis | None:
        """The signal's own time axis, or else that of the nearest time vector or sampling settings.

        ``rate_mhz`` completes settings that state a start time or a pre-trigger, but no rate.
        """
        if signal.time_axis or signal.column:
            return signal.time_axis
        nearest: dict[str, Variable] = {}
        times = None
        for scope in list_scopes(signal.name):
            scalars, time_vectors = self._scopes.get(scope, ({}, []))
            nearest |= {label: scalar for label, scalar in scalars.items() if label not in nearest}
            vectors = (vector for vector in time_vectors if vector.shape == (sample_count,) and vector is not signal)
            times = times or next(vectors, None)
        texts = (nearest[label].read_text() for label in nearest if TIME_UNIT_KEY.fullmatch(normalize_label(label)))
        unit = parse_unit(next(texts, ""))
        if times:
            return read_time_axis(times, unit)
        numbers = {label: (float(scalar.read()), scalar.unit) for label, scalar in nearest.items() if scalar.is_numeric}
        time_axis = parse_time_axis(numbers, unit)
        # In a Tektronix file this is the sampling interval. Elsewhere it may be a distance.
        if time_axis is None and {"Spacing", "StartTime"} <= numbers.keys():
            time_axis = parse_time_axis({"dt": numbers["Spacing"], **numbers}, unit or "s")
        if time_axis is None and rate_mhz:
            time_axis = parse_time_axis({"fs_MHz": (rate_mhz, ""), **numbers}, unit)
        return time_axis

    @cached_property
    def _scopes(self) -> dict[str, tuple[dict[str, Variable], list[Variable]]]:
        """For each group, the first scalar with each label and the time vectors, at any depth below it."""
        index: dict[str, tuple[dict[str, Variable], list[Variable]]] = {}
        for variable in self.variables:
            for scope in list_scopes(variable.name) if not variable.shape or _is_time_vector(variable) else ():
                scalars, time_vectors = index.setdefault(scope, ({}, []))
                if variable.shape:
                    time_vectors.append(variable)
                else:
                    scalars.setdefault(variable.name.rpartition("/")[2], variable)
        return index

    def find_matches(self, reference: int | str) -> list[Variable]:
        """The variables that fit a column number or a name best. A name may omit its leading groups."""
        if isinstance(reference, int):
            return [variable for variable in self.variables if variable.column == reference]
        parts = _split_name(reference)
        for predicate in (
            lambda variable: variable.name == reference,
            lambda variable: _split_name(variable.name) == parts,
            lambda variable: _split_name(variable.name)[-len(parts) :] == parts,
            lambda variable: _split_name(split_label(variable.name)[0])[-len(parts) :] == parts,
            lambda variable: reference.isdecimal() and variable.column == int(reference),
        ):
            if matches := list(filter(predicate, self.variables)):
                return matches
        return []


def read_time_axis(times: Variable, unit: str = "") -> TimeAxis:
    """Fit a time axis to a vector of times. ``unit`` applies if the variable states none."""
    values = times.read()
    if values.dtype.kind == "m":
        return fit_time_axis(values / np.timedelta64(1, "ns"), "ns")
    if len(times.shape) != 1 or not times.is_numeric:
        raise InputError(f"`time`: {times.name!r} is not one row of numbers. Name another, or give `sample_rate_mhz`.")
    stated_unit = parse_unit(times.unit) or split_label(times.name)[1]
    if times.unit and stated_unit not in SECONDS:
        raise InputError(f"the unit of {times.name!r} is {times.unit!r}. Save it in s, ms, us or ns.")
    return fit_time_axis(values, stated_unit or unit)


def list_trace_starts(time_axes: Sequence[TimeAxis | None]) -> Array | None:
    """The start of each time axis, for ``Variable.starts_s``, or None if all are equal."""
    starts_s = np.array([(time_axis and time_axis.start_s) or 0.0 for time_axis in time_axes])
    return starts_s if np.ptp(starts_s) else None


def list_scopes(name: str) -> list[str]:
    """``name`` and the groups that contain it, from the innermost to the root."""
    parts = name.split("/")
    return ["/".join(parts[:depth]) for depth in range(len(parts), -1, -1)]


def _is_time_vector(variable: Variable) -> bool:
    if variable.column or len(variable.shape) != 1:
        return False
    label = variable.name.rpartition("/")[2]
    if variable.data.dtype.kind == "m" or variable.dims == ("time",) == (label,):
        return True
    return (
        variable.is_numeric
        and bool(_TIME_VECTOR_NAMES.fullmatch(normalize_label(split_label(label)[0])))
        and is_axis(label, variable.read())
    )


def _split_name(name: str) -> list[str]:
    """Normalize a name, so that ``/Setup/Rate``, ``setup.rate`` and ``/'setup'/'rate'`` are equal."""
    return [" ".join(part.strip("'").lower().split()) for part in re.split(r"[/.]", name.strip("/"))]
