"""A summary of a data file's channels, with a suggested study entry."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from wavelocus.configs import limits
from wavelocus.errors import InputError
from wavelocus.readers.cases import OVER_RANGE_THRESHOLD
from wavelocus.readers.columns import split_columns
from wavelocus.readers.contents import Contents, Variable
from wavelocus.readers.drive import find_dominant_khz
from wavelocus.readers.files import open_file, translate_read_errors
from wavelocus.readers.time_axis import TimeAxis
from wavelocus.schema import Array

MAX_TABLE_COLUMNS = 8
"""An array with no more columns than this is listed as a table."""
MAX_EXAMINED_SAMPLES = 2**24
MAX_SPECTRUM_SAMPLES = 2**20


@dataclass(frozen=True)
class Channel:
    name: str
    variable: str | None
    """As a study names it; None for a plain table."""
    column: int | None
    unit: str
    shape: tuple[int, ...]
    dims: tuple[str, ...]
    """A guess, unless the file names them."""
    time_axis: TimeAxis | None
    trace: Array
    """The first trace, with NaN for missing samples."""
    low: float | None
    high: float | None
    missing: int
    dominant_khz: float | None

    def to_json(self) -> dict[str, Any]:
        location = {"name": self.name, "variable": self.variable, "column": self.column, "shape": list(self.shape)}
        values = {"unit": self.unit or None, "min": self.low, "max": self.high, "missing": self.missing}
        return location | values | _get_sampling_json(self) | {"dominant_khz": self.dominant_khz}


@dataclass(frozen=True)
class Description:
    file: Path
    format: str
    channels: list[Channel]
    others: dict[str, str]
    """The value, or else the shape, of each variable that is not a signal."""
    notes: list[str]
    has_paths: bool

    @property
    def main(self) -> Channel:
        """The likeliest receiver: of the largest arrays, the first that does not look like a drive."""
        largest = max(prod(channel.shape) for channel in self.channels)
        candidates = [channel for channel in self.channels if 1.1 * prod(channel.shape) >= largest]
        return next((channel for channel in candidates if channel is not self.drive), candidates[0])

    @property
    def drive(self) -> Channel | None:
        """The first of several channels whose energy lies in one short stretch, far more so than any other's."""
        if not 1 < len(self.channels) <= MAX_TABLE_COLUMNS:
            return None
        spreads = sorted((_compute_energy_spread(channel.trace), index) for index, channel in enumerate(self.channels))
        return self.channels[spreads[0][1]] if 3 * spreads[0][0] < spreads[1][0] else None

    @property
    def study_lines(self) -> str:
        """An entry for the study file. The sensors and the roles of the channels are for the user to check."""
        main, drive = self.main, self.drive
        if self.has_paths:
            return f"recordings: {_quote_yaml(self.file.as_posix())}"
        keys: dict[str, Any] = {"file": _quote_yaml(self.file.as_posix())}
        keys |= {"variable": _quote_yaml(main.variable)} if main.variable else {}
        if len(main.shape) > 1:
            keys |= {"dims": f"[{', '.join(main.dims)}]", "paths": "all-pairs  # or a list of pairs, or its variable"}
        else:
            keys |= {"path": "[1, 2]  # source, receiver"} | ({"column": main.column} if main.column else {})
        if drive and drive is not main:
            is_same_table = drive.column and drive.variable == main.variable
            keys["drive"] = (
                f"{drive.column if is_same_table else _quote_yaml(drive.name)}  # if this is the pulse that was sent"
            )
        if main.time_axis is None:
            keys["sample_rate_mhz"] = " # the file does not say: fill it in"
        return "recordings:\n  - " + "\n    ".join(f"{key}: {value}" for key, value in keys.items())

    def to_json(self) -> dict[str, Any]:
        channels = [channel.to_json() for channel in self.channels]
        rest = {"channels": channels, "variables": self.others, "notes": self.notes, "study": self.study_lines}
        return {"format": self.format, **_get_sampling_json(self.main), **rest}


def describe_file(file: Path) -> Description:
    with translate_read_errors(file):
        contents = open_file(file)
        channels = [channel for signal in contents.signals for channel in _describe_channels(signal, contents)]
        if not channels:
            raise InputError("it holds no signal, only a time axis or a few numbers. Export the channels as well.")
        # Beside arrays that run along a time axis, the others are tables of sensors, temperatures and the like.
        channels = [channel for channel in channels if channel.time_axis or channel.column] or channels
        channel_variables = {channel.variable for channel in channels}
        others = {
            variable.name: _format_variable(variable)
            for variable in contents.variables
            if not (variable.name in channel_variables or variable.column)
        }
    notes = [note[0].upper() + note[1:] for note in contents.notes]
    notes += [f"{name!r} {cause}" for name, cause in contents.unsupported.items()]
    notes += [
        f"{channel.name} has {channel.missing} missing or over-range samples."
        for channel in channels
        if channel.missing
    ]
    time_axes = [channel.time_axis for channel in channels if channel.time_axis]
    if not time_axes:
        notes.append("The file has no time axis.")
    elif not all(time_axis.has_unit for time_axis in time_axes):
        notes.append("The file states no unit of time, so seconds are assumed here.")
    if any(time_axis.positions is not None for time_axis in time_axes):
        notes.append("Rows are missing, repeated or unevenly spaced in time. A study puts them on a uniform axis.")
    if any(prod(channel.shape) > MAX_EXAMINED_SAMPLES and len(channel.shape) > 1 for channel in channels):
        notes.append("The statistics of a large array are those of its first traces.")
    has_paths = {"waveform", "source", "receiver"} <= {
        variable.name for variable in contents.variables if variable.dims
    }
    return Description(file, contents.format, channels, others, notes, has_paths)


def _describe_channels(signal: Variable, contents: Contents) -> Iterator[Channel]:
    shape = signal.data.shape
    if signal.column:
        group = signal.name.rpartition("/")[0] if contents.format != "text table" else ""
        yield _describe_channel(signal, group or None, 0, signal.time_axis)
        return
    if "time" in signal.dims:
        axes = [signal.dims.index("time")]
    else:
        axes = sorted((axis for axis, length in enumerate(shape) if length > 1), key=lambda axis: -shape[axis])
    time_axes = {axis: contents.find_time_axis(signal, shape[axis]) for axis in axes}
    axis = next((axis for axis in axes if time_axes[axis]), axes[0])
    if len(shape) == 2 and 1 < shape[1 - axis] <= MAX_TABLE_COLUMNS and not signal.dims:
        for column in split_columns(signal, axis, time_axes[axis]):
            if not column.is_axis:
                yield _describe_channel(column, signal.name, 0, column.time_axis)
    else:
        yield _describe_channel(signal, signal.name, axis, time_axes[axis])


def _describe_channel(signal: Variable, variable: str | None, time_dim: int, time_axis: TimeAxis | None) -> Channel:
    name, shape, sample_count = signal.name, signal.data.shape, signal.data.shape[time_dim]
    limits.check_limit(sample_count, limits.MAX_TRACE_SAMPLES, f"samples in {name!r}", "Save a shorter record.")
    remaining, key = max(1, MAX_EXAMINED_SAMPLES // sample_count), [slice(None)] * len(shape)
    for axis in reversed([axis for axis in range(len(shape)) if axis != time_dim]):
        key[axis], remaining = slice(remaining), max(1, remaining // shape[axis])
    traces = np.moveaxis(np.asarray(signal.data[tuple(key)]), time_dim, -1).reshape(-1, sample_count)
    is_valid = np.abs(traces) < OVER_RANGE_THRESHOLD
    traces = traces if is_valid.all() else np.where(is_valid, traces, np.nan)
    low, high = (float(np.nanmin(traces)), float(np.nanmax(traces))) if is_valid.any() else (None, None)
    khz = None
    if time_axis and low != high:
        excerpt = traces[:: max(1, traces.size // MAX_SPECTRUM_SAMPLES), :MAX_SPECTRUM_SAMPLES]
        khz = find_dominant_khz(excerpt, time_axis.step_s * 1e6)
    other_dims = ["case"] * len(signal.shape) + ["path"]
    long_axes = [axis for axis, length in enumerate(shape) if length > 1]
    dims = tuple(reversed(["time" if axis == time_dim else other_dims.pop() for axis in reversed(long_axes)]))
    missing = is_valid.size - int(is_valid.sum())
    return Channel(
        name, variable, signal.column, signal.unit, signal.shape, dims, time_axis, traces[0], low, high, missing, khz
    )


def _get_sampling_json(channel: Channel) -> dict[str, Any]:
    time_axis = channel.time_axis
    return {
        "samples": len(channel.trace),
        "step_s": time_axis and time_axis.step_s,
        "start_s": time_axis and (time_axis.start_s or 0.0),
    }


def _compute_energy_spread(trace: Array) -> float:
    """The fraction of the record that holds the central 90 % of the energy."""
    values = np.nan_to_num(trace[:MAX_SPECTRUM_SAMPLES]).astype(np.float64)
    energy = np.cumsum((values - np.median(values)) ** 2)
    return float(np.ptp(np.searchsorted(energy, energy[-1] * np.array([0.05, 0.95]))) / len(values)) or 1.0


def _format_variable(variable: Variable) -> str:
    return " × ".join(map(str, variable.shape)) if variable.shape else str(variable.read().tolist())[:60]


def _quote_yaml(text: str) -> str:
    """JSON's strings are YAML's too."""
    return json.dumps(text, ensure_ascii=not text.isprintable())
