"""Cases as they were recorded: each file's traces on that file's own time axis, with zero at the burst."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from wavelocus.configs import limits
from wavelocus.configs.setup import Excitation, Pair, Sampling, join_qualifier, split_qualifier
from wavelocus.configs.study import Entry, PairVariables, Timing
from wavelocus.errors import InputError
from wavelocus.readers.contents import MIN_SIGNAL_SAMPLES, Contents
from wavelocus.readers.decoding import decode_labels
from wavelocus.readers.distance_axis import convert_distance_axis
from wavelocus.readers.drive import align_to_drive
from wavelocus.readers.protocols import Reader
from wavelocus.readers.records import gather_records
from wavelocus.readers.resampling import resample_traces
from wavelocus.readers.selection import TraceArray, select_traces
from wavelocus.readers.sensor_names import SensorNameResolver
from wavelocus.readers.time_axis import TimeAxis, round_significant_digits
from wavelocus.readers.timing import format_rate_override, resolve_time_axis
from wavelocus.readers.units import VOLTS, parse_unit
from wavelocus.schema import Array

METADATA_DEFAULTS = {
    "measured_at": np.datetime64("NaT", "ns"),
    "temperature_c": np.float64("nan"),
    "length_mm": np.float64("nan"),
}
"""The optional metadata of a case, with the value that marks each as absent."""
OVER_RANGE_THRESHOLD = 1e30
"""SCPI instruments write 9.9e37 for infinity and 9.91e37 for a missing value."""
MAX_TRIMMED_FRACTION = 0.03
"""Missing samples within this fraction of either end of a record are trimmed."""


@dataclass(frozen=True)
class TraceGroup:
    """Traces that share a time axis."""

    origin: str
    paths: tuple[Pair, ...]
    traces: Array
    start_us: float
    step_us: float
    unit: str
    drive: Array | None = None
    """At the traces' step."""
    drive_start_us: float = 0

    @property
    def end_us(self) -> float:
        return self.start_us + self.step_us * (self.traces.shape[1] - 1)


@dataclass
class Case:
    groups: list[TraceGroup] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """The message of each error that prevented reading some or all of its traces."""

    def merge(self, other: "Case") -> None:
        self.groups += other.groups
        self.metadata |= other.metadata
        self.notes += other.notes
        self.errors += other.errors


@dataclass(frozen=True)
class ReadContext:
    """The settings of a study that apply to every file."""

    resolver: SensorNameResolver
    excitation: Excitation
    timing: Timing = field(default_factory=Timing)
    readers: tuple[Reader, ...] = ()
    """The user's reader objects, which take precedence over the registered ones."""
    export_speed: float | None = None
    """As ``get_export_speed`` returns it."""


class CaseReader:
    """Reads the cases that one entry selects from one file."""

    def __init__(self, contents: Contents, entry: Entry, context: ReadContext, origin: str) -> None:
        self._contents, self._excitation, self._origin = contents, context.excitation, origin
        if entry.frequency_khz:
            self._excitation = self._excitation.model_copy(update={"frequency_khz": entry.frequency_khz})
        contents, entry = convert_distance_axis(
            contents, entry, self._excitation, context.export_speed, context.resolver.names
        )
        entry = _apply_schema_defaults(entry, contents)
        rate_mhz = entry.sample_rate_mhz or context.timing.sample_rate_mhz
        contents, entry = self._contents, self._entry = gather_records(contents, entry, rate_mhz)
        self._selection = selection = select_traces(contents, entry, context.resolver, rate_mhz)
        self._sample_count, self.case_count = selection.signal.get_size("time"), selection.signal.get_size("case")
        if self._sample_count < MIN_SIGNAL_SAMPLES:
            raise InputError(f"its traces have only {self._sample_count} samples. Is it truncated, or is `dims` wrong?")
        self._axis = resolve_time_axis(selection.time_axis, self._sample_count, entry, context.timing, self._excitation)
        self._drive_axis = self._resolve_drive_axis()
        limits.check_limit(self.case_count, limits.MAX_CASES, "cases", "Check `dims`, or use several studies.")

    def read_ids(self) -> list[str] | None:
        """The cases' ids, or None if the file has one case and does not name it."""
        stored = [variable for variable in self._contents.variables if variable.name.lower() in ("case", "cases")]
        signal, count = self._selection.signal, self.case_count
        has_axis = "case" in signal.axes
        if stored and np.prod(stored[0].shape) == count and (has_axis or signal.variable.dims):
            values = stored[0].read().ravel()
            ids = decode_labels(values.astype("M8[s]").astype(str) if values.dtype.kind == "M" else values.tolist())
        else:
            ids = self._selection.case_ids or [f"case-{number:03}" for number in range(1, count + 1) if has_axis]
        if repeated := [case_id for case_id, repeats in Counter(ids).items() if repeats > 1]:
            raise InputError(f"the case id {repeated[0]!r} is repeated. Give each case a unique id.")
        if not count:
            raise InputError("it holds no cases.")
        return ids or None

    def read_cases(self, rows: Sequence[int]) -> Iterator[Case]:
        """Consecutive rows are read in one slice, which is faster in chunked files."""
        contents, signal, drive = self._contents, self._selection.signal, self._selection.drive
        metadata = {key: self._read_metadata(key) for key in METADATA_DEFAULTS if getattr(self._entry, key) is not None}
        has_notes = signal.variable.dims and contents.has_variable("notes")
        notes = decode_labels(contents.find_variable("notes", "notes").read().ravel().tolist()) if has_notes else []
        unit = parse_unit(signal.variable.unit) or signal.variable.unit or self._entry.unit or ""
        file_notes = [*contents.notes, *format_rate_override(self._selection.time_axis, self._entry)]
        scaled_unit = "V" if unit in VOLTS else unit
        for run in np.split(np.asarray(rows), np.flatnonzero(np.diff(rows) != 1) + 1):
            span = slice(int(run[0]), int(run[-1]) + 1)
            signals = _read_traces(signal, span, unit, self._axis)
            drives = _read_traces(drive, span, parse_unit(drive.variable.unit), self._drive_axis) if drive else None
            for index, row in enumerate(run):
                case = Case(metadata={key: values[row] for key, values in metadata.items()})
                case.notes += [f"{self._origin}: {note}" for note in file_notes]
                case.notes += notes[row].splitlines() if len(notes) == self.case_count else []
                recorded = _find_recorded_span(signals[index])
                if trimmed_count := signals.shape[2] - (recorded.stop - recorded.start):
                    case.notes.append(f"{self._origin}: {trimmed_count} missing samples at its ends are left out.")
                case_drives = None if drives is None else drives[index % len(drives)]
                try:
                    case.groups += self._make_groups(signals[index], case_drives, recorded, scaled_unit)
                except InputError as error:
                    case.errors.append(f"{self._origin}: {error}")
                yield case

    def _resolve_drive_axis(self) -> TimeAxis:
        """The receiver's time axis, moved and scaled by as much as the file's axis for the drive differs from it."""
        signal, drive = self._selection.signal, self._selection.drive
        if drive is None:
            return self._axis
        shared = self._axis if drive.get_size("time") == self._sample_count else replace(self._axis, positions=None)
        if self._entry.time and not drive.variable.column:
            return shared
        stated, own = (self._contents.find_time_axis(each.variable, each.get_size("time")) for each in (signal, drive))
        if not stated or not own or own is stated:
            return shared
        if own.has_unit != stated.has_unit:
            raise InputError("of the receiver's and the drive's time axes, only one states its unit. State it on both.")
        scale = self._axis.step_s / stated.step_s
        offset = 0 if own.start_s is None or stated.start_s is None else own.start_s - stated.start_s
        return TimeAxis(own.step_s * scale, (self._axis.start_s or 0) + offset * scale, positions=own.positions)

    def _make_groups(self, traces: Array, drives: Array | None, recorded: slice, unit: str) -> list[TraceGroup]:
        """One group for all paths, or one for each path if their ``drives`` differ."""
        paths, step_us = self._selection.paths, round_significant_digits(self._axis.step_s * 1e6)
        if frequency_khz := self._entry.frequency_khz:
            paths = tuple(
                (source if split_qualifier(source)[1] else join_qualifier(source, frequency_khz), receiver)
                for source, receiver in paths
            )
        start_us = round_significant_digits((self._axis.start_s or 0) * 1e6 + recorded.start * step_us)
        group = TraceGroup(self._origin, paths, traces[:, recorded], start_us, step_us, unit)
        if drives is None:
            return [group]
        selections = [slice(None)] if (drives == drives[0]).all() else [slice(n, n + 1) for n in range(len(paths))]
        return [
            self._apply_drive(replace(group, paths=paths[rows], traces=group.traces[rows]), drives[rows][0])
            for rows in selections
        ]

    def _apply_drive(self, group: TraceGroup, drive: Array) -> TraceGroup:
        """Move time zero of ``group`` to the start of the burst in ``drive``."""
        step_us, drive_step_us = group.step_us, round_significant_digits(self._drive_axis.step_s * 1e6)
        recorded = _find_recorded_span(drive[None])
        drive = drive[recorded]
        lag_us = group.start_us - (self._drive_axis.start_s or 0) * 1e6 - recorded.start * drive_step_us
        if drive_step_us != step_us:
            sampling = Sampling(step_us=step_us, samples=int((len(drive) - 1) * drive_step_us / step_us) + 1)
            limits.check_limit(sampling.samples, limits.MAX_TRACE_SAMPLES, "samples in `drive`", "Save a shorter one.")
            drive = resample_traces(drive[None], 0, drive_step_us, sampling)[0]
        traces, drive, drive_start_us = align_to_drive(group.traces, drive, step_us, self._excitation)
        start_us = drive_start_us + lag_us
        # If the burst starts on a sample, the traces need no interpolation and keep their values.
        rounded_us = round_significant_digits(step_us * round(start_us / step_us))
        start_us = rounded_us if abs(start_us - rounded_us) * self._excitation.frequency_mhz < 5e-5 else start_us
        return replace(group, traces=traces, start_us=start_us, drive=drive, drive_start_us=start_us - lag_us)

    def _read_metadata(self, key: str) -> Array:
        """A value for each case, from the entry itself or from the variable that it names."""
        setting, convert = getattr(self._entry, key), _parse_timestamp if key == "measured_at" else float
        values = [setting]
        if isinstance(setting, str) and self._contents.has_variable(setting):
            values = list(self._contents.find_variable(setting, key).read().ravel())
        try:
            converted = np.array([convert(value) for value in values])
        except (ValueError, TypeError, OverflowError):
            expected = "a date and time such as 2024-03-31T14:30" if key == "measured_at" else "a number"
            raise InputError(f"`{key}`: {setting!r} is neither {expected} nor a variable that holds one.") from None
        if len(converted) == self.case_count:
            return converted
        if self.case_count > 1 and len(converted) > 1:
            raise InputError(
                f"`{key}`: {setting!r} has {len(converted)} values for {self.case_count} cases. Save one each."
            )
        return np.full(self.case_count, converted[0] if key == "measured_at" else converted.mean())


def _read_traces(traces: TraceArray, rows: slice, unit: str, time_axis: TimeAxis) -> Array:
    """Read ``rows`` onto a uniform time axis, in volts if ``unit`` is a voltage, with NaN where over-range."""
    values, scale = traces.read(rows), VOLTS.get(unit, 1)
    values = (values if scale == 1 else values * scale).astype(np.float32, order="C")
    if not -OVER_RANGE_THRESHOLD < values.min() <= values.max() < OVER_RANGE_THRESHOLD:
        values[np.abs(values) >= OVER_RANGE_THRESHOLD] = np.nan
    return time_axis.resample_uniformly(values).astype(np.float32, copy=False)


def _apply_schema_defaults(entry: Entry, contents: Contents) -> Entry:
    """For a file with named dimensions, default the entry's keys to the variable names of the waveforms schema."""
    stored = {variable.name.lower() for variable in contents.variables}
    if not any(variable.dims for variable in contents.variables):
        return entry
    names: dict[str, Any] = {key: key for key in ("drive", *METADATA_DEFAULTS) if key in stored}
    if "waveform" in stored:
        names["variable"] = "waveform"
    if {"source", "receiver"} <= stored and not entry.path:
        names["paths"] = PairVariables(source="source", receiver="receiver")
    return entry.model_copy(update={key: name for key, name in names.items() if getattr(entry, key) is None})


def _find_recorded_span(traces: Array) -> slice:
    """Exclude the empty rows that a Keysight writes where its screen extends beyond its memory."""
    sample_count = traces.shape[1]
    margin = int(MAX_TRIMMED_FRACTION * sample_count) + 1
    first, last = (np.isnan(end[:, :margin]).all(axis=0).argmin() for end in (traces, traces[:, ::-1]))
    return slice(int(first), sample_count - int(last))


def _parse_timestamp(value: Any) -> np.datetime64:
    """A time in ISO 8601 or in seconds since 1970, in UTC if it names a zone."""
    if isinstance(value, str | bytes):
        value = datetime.fromisoformat(decode_labels([value])[0])
    elif not isinstance(value, date | np.datetime64):
        if not 3e8 < value < 9e9:
            raise ValueError(value)
        value = datetime.fromtimestamp(float(value), UTC)
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    return np.datetime64(value, "ns")
