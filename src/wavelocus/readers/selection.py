"""Selection of the traces that a study's entry refers to, and of the meaning of their axes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import prod

import numpy as np

from wavelocus.configs import limits
from wavelocus.configs.setup import Pair, Sampling
from wavelocus.configs.study import ALL_PAIRS, Entry, PairVariables
from wavelocus.errors import InputError
from wavelocus.readers.columns import split_columns
from wavelocus.readers.contents import Contents, Variable, list_trace_starts, read_time_axis
from wavelocus.readers.decoding import decode_labels
from wavelocus.readers.resampling import resample_traces
from wavelocus.readers.sensor_names import SensorNameResolver
from wavelocus.readers.time_axis import TimeAxis
from wavelocus.schema import Array

DIMS = ("case", "path", "time")
Paths = tuple[Pair, ...]


@dataclass(frozen=True)
class TraceArray:
    """A variable with the index of each of its ``case``, ``path`` and ``time`` axes."""

    variable: Variable
    axes: dict[str, int]

    def get_size(self, dim: str) -> int:
        return self.variable.data.shape[self.axes[dim]] if dim in self.axes else 1

    def read(self, rows: slice) -> Array:
        """``[case, path, time]``, of length one along an axis that the array lacks."""
        data, path_count, sample_count = self.variable.data, self.get_size("path"), self.get_size("time")
        limits.check_limit(sample_count, limits.MAX_TRACE_SAMPLES, "samples in a trace", "Save a shorter record.")
        limits.check_limit(path_count * sample_count, limits.MAX_CASE_SAMPLES, "samples in a case", "Save fewer.")
        key = tuple(rows if axis == self.axes.get("case") else slice(None) for axis in range(len(data.shape)))
        order = [self.axes[dim] for dim in DIMS if dim in self.axes]
        traces = np.moveaxis(np.asarray(data[key]), order, range(len(order))).reshape(-1, path_count, sample_count)
        starts_s, time_axis = self.variable.starts_s, self.variable.time_axis
        if starts_s is None or time_axis is None:
            return traces
        starts_s = np.moveaxis(np.broadcast_to(starts_s, data.shape)[key], order, range(len(order)))[..., 0]
        step_us = 1e6 * time_axis.step_s
        sampling = Sampling(start_us=1e6 * (time_axis.start_s or 0), step_us=step_us, samples=sample_count)
        rows_and_starts = zip(traces.reshape(-1, 1, sample_count).astype(np.float32), starts_s.flat, strict=True)
        shifted = [resample_traces(row, 1e6 * start_s, step_us, sampling) for row, start_s in rows_and_starts]
        return np.reshape(shifted, traces.shape)


@dataclass(frozen=True)
class Selection:
    signal: TraceArray
    paths: Paths
    time_axis: TimeAxis | None
    drive: TraceArray | None
    case_ids: list[str] | None = None
    """The column names, if each column is a case."""


def select_traces(
    contents: Contents, entry: Entry, resolver: SensorNameResolver, rate_mhz: float | None = None
) -> Selection:
    """``rate_mhz`` is the study's rate, for a file that states a start time or a pre-trigger but no rate."""
    candidates = _list_path_candidates(contents, entry, resolver)
    path_counts = {len(paths) for paths in candidates}
    group = contents.select_group(entry.variable) if entry.variable else None
    if group or (not entry.variable and any(variable.column for variable in contents.variables)):
        return _select_columns(group or contents, contents, entry, candidates)
    variable = _find_signal_variable(contents, entry)
    if variable.column:
        return _select_columns(contents, contents, entry.model_copy(update={"column": variable.name}), candidates)
    has_column_number = any(isinstance(key, int) for key in (entry.column, entry.drive, entry.time))
    has_path_axis = bool(path_counts & set(variable.shape)) and not has_column_number
    is_array = variable.dims or "case" in (entry.dims or ()) or has_path_axis
    if len(variable.shape) == 2 and (not is_array or isinstance(entry.column, int)):
        dims = entry.dims if len(entry.dims or ()) == 2 else None
        time_dim = dims.index("time") if dims else int(np.argmax(variable.shape))
        time_axis = _find_time_axis(contents, entry, variable, variable.shape[time_dim], rate_mhz)
        columns = split_columns(variable, time_dim, time_axis)
        if time_axis and variable.starts_s is not None and variable.starts_s.size == len(columns):
            starts = zip(columns, variable.starts_s.flat, strict=True)
            columns = [replace(column, time_axis=replace(time_axis, start_s=start_s)) for column, start_s in starts]
        if dims is None or has_column_number or any(column.is_axis for column in columns):
            table = replace(contents, variables=columns)
            return _select_columns(table, contents, entry.model_copy(update={"dims": None}), candidates)
    signal = _assign_dims(variable, entry.dims, path_counts, allow_reversed=contents.is_axis_order_ambiguous)
    time_axis = _find_time_axis(contents, entry, variable, signal.get_size("time"), rate_mhz)
    drive = _assign_drive(contents.find_variable(entry.drive, "drive"), signal, [variable]) if entry.drive else None
    return Selection(signal, _match_paths(candidates, signal, entry), time_axis, drive)


def _find_signal_variable(contents: Contents, entry: Entry) -> Variable:
    if name := entry.variable or (isinstance(entry.column, str) and entry.column):
        signal = contents.find_variable(name, "variable" if entry.variable else "column")
        if not signal.is_numeric or not signal.shape:
            raise InputError(f"`variable`: {signal.name!r} is not a real-valued array. `wavelocus show` lists those.")
        return signal
    names = [name for name in (entry.drive, entry.paths, entry.time) if isinstance(name, str)]
    excluded = [contents.find_variable(name, "variable") for name in names if contents.has_variable(name)]
    signals = [signal for signal in contents.signals if signal not in excluded]
    if len(signals) != 1:
        names_text = ", ".join(signal.name for signal in signals[:12]) or "no array of numbers"
        raise InputError(f"it holds {names_text}. Name the one with the traces as `variable`.")
    return signals[0]


def _select_columns(table: Contents, contents: Contents, entry: Entry, candidates: Sequence[Paths]) -> Selection:
    def find_column(key: str) -> Variable | None:
        if not (reference := getattr(entry, key)):
            return None
        scope = table if isinstance(reference, int) or table.has_variable(reference) else contents
        return scope.find_variable(reference, key)

    column, drive, times = map(find_column, ("column", "drive", "time"))
    for key, selected in (("column", column), ("drive", drive)):
        if selected and (selected.is_axis or selected is times):
            numbers = ", ".join(str(channel.column) for channel in table.signals[:20])
            raise InputError(
                f"`{key}`: column {selected.column} is the time axis. Columns count from 1; the channels are {numbers}."
            )
    if column and (not column.is_numeric or len(column.data.shape) != 1):
        raise InputError(f"`column`: {column.name!r} is not a column of numbers. `wavelocus show` lists those.")
    channels = [column] if column else [channel for channel in table.signals if channel not in (drive, times)]
    dims = entry.dims if entry.dims and len(entry.dims) == 2 and not column else ("time", "path")
    if not channels or (dims == ("time", "path") and len(channels) > 1 and not entry.paths):
        names_text = ", ".join(f"{channel.column} ({channel.name})" for channel in table.signals[:20]) or "none"
        raise InputError(f"its channels are in columns: {names_text}. Name the receiver's as `column`.")
    steps_s = {channel.time_axis and channel.time_axis.step_s for channel in channels}
    if len(steps_s) > 1 or len({(len(channel.data), channel.unit) for channel in channels}) > 1:
        raise InputError("its channels differ in length, unit or rate. Give each an entry with `path` and `column`.")
    first = channels[0]
    stacked = first.data[:, None] if column else np.stack([channel.data for channel in channels], axis=1)
    starts_s = list_trace_starts([channel.time_axis for channel in channels]) if dims[0] == "time" else None
    signal = _assign_dims(replace(first, data=stacked, starts_s=starts_s), dims)
    time_axis = read_time_axis(times) if times else first.time_axis if dims[0] == "time" else None
    case_ids = [channel.name for channel in channels] if dims[1] == "case" else None
    paths = _match_paths(candidates, signal, entry)
    return Selection(signal, paths, time_axis, _assign_drive(drive, signal, channels) if drive else None, case_ids)


def _assign_dims(
    variable: Variable, dims: Sequence[str] | None, path_counts: Collection[int] = (), *, allow_reversed: bool = False
) -> TraceArray:
    """Match ``dims`` to the variable's axes. If it is None, infer it from their names or from ``path_counts``."""
    shape, summary = variable.data.shape, f"{variable.name!r} is {' × '.join(map(str, variable.data.shape))}"
    if dims is None and "time" in variable.dims and set(variable.dims) <= set(DIMS):
        dims = variable.dims
    elif dims is None and len(variable.shape) == 1:
        dims = ("time",)
    elif dims is None and len(variable.shape) == 2 and sum(length in path_counts for length in variable.shape) == 1:
        dims = ("path", "time") if variable.shape[0] in path_counts else ("time", "path")
    elif dims is None:
        raise InputError(f"{summary}, and its axes are ambiguous. Give their order, as in `dims: [case, path, time]`.")
    # MATLAB drops a last axis of length one, and gives a vector two axes.
    axes = range(len(shape)) if len(dims) >= len(shape) else [axis for axis, length in enumerate(shape) if length != 1]
    if len(axes) != len(dims) and not (len(axes) == len(dims) - 1 and dims[-1] != "time" and len(axes) > 1):
        raise InputError(f"{summary}, but `dims` names {len(dims)} axes. Give one name for each.")
    traces, reverse = (TraceArray(variable, dict(zip(order, axes, strict=False))) for order in (dims, dims[::-1]))
    fits_only_reversed = traces.get_size("path") not in path_counts and reverse.get_size("path") in path_counts
    return reverse if allow_reversed and fits_only_reversed else traces


def _assign_drive(drive: Variable, signal: TraceArray, receivers: Sequence[Variable]) -> TraceArray:
    if drive in receivers:
        raise InputError(
            f"the drive, {drive.name!r}, is also given as the receiver. `drive` is the pulse that was sent, and "
            "`column` or `variable` what was received."
        )
    if not drive.is_numeric or not drive.shape or 0 in drive.shape:
        raise InputError(f"`drive`: {drive.name!r} is not an array of numbers. `wavelocus show` lists those.")
    if drive.dims or len(drive.shape) == 1:
        return _assign_dims(drive, None)
    dims = sorted(signal.axes, key=signal.axes.__getitem__)
    matches = [
        subset for subset in combinations(dims, len(drive.shape)) if tuple(map(signal.get_size, subset)) == drive.shape
    ]
    if len(matches) != 1 or "time" not in matches[0]:
        raise InputError(f"`drive`: the axes of {drive.name!r} are ambiguous. Save one trace, or one for each trace.")
    return _assign_dims(drive, matches[0])


def _find_time_axis(
    contents: Contents, entry: Entry, variable: Variable, sample_count: int, rate_mhz: float | None
) -> TimeAxis | None:
    if not isinstance(entry.time, str):
        return contents.find_time_axis(variable, sample_count, rate_mhz)
    times = contents.find_variable(entry.time, "time")
    if times.shape != (sample_count,):
        raise InputError(f"`time`: {times.name!r} has {prod(times.shape)} values, not {sample_count}. Check `dims`.")
    return read_time_axis(times)


def _list_path_candidates(contents: Contents, entry: Entry, resolver: SensorNameResolver) -> list[Paths]:
    """The lists of paths that ``entry`` may mean. Only ``all-pairs`` gives more than one."""
    names, paths = resolver.names, (entry.path,) if entry.path else entry.paths
    if paths == ALL_PAIRS:
        return resolver.list_all_pairs()
    if paths is None and len(names) > 1:
        raise InputError(
            "the entry does not specify which sensors recorded it. Add `path: [source, receiver]` or `paths`, or put "
            "{source} and {receiver} in the file's name."
        )
    if isinstance(paths, PairVariables):
        ends = [_read_labels(contents.find_variable(name, "paths")) for name in (paths.source, paths.receiver)]
        if len({end.size for end in ends} - {1}) > 1:
            raise InputError(f"`paths`: {paths.source!r} and {paths.receiver!r} differ in length. Save one per trace.")
        paths = tuple(zip(*np.broadcast_arrays(*(end.ravel() for end in ends)), strict=True))
    elif isinstance(paths, str):
        table = _read_labels(contents.find_variable(paths, "paths"))
        if table.ndim > 2 or 2 not in table.shape:
            raise InputError(
                f"`paths`: {paths!r} is not a table of pairs. For two rows, write {{source: …, receiver: …}}."
            )
        paths = tuple((table if table.shape[-1] == 2 else table.T).reshape(-1, 2))
    return [resolver.resolve_paths(paths or [(names[0], names[0])], entry.count_from)]


def _read_labels(variable: Variable) -> Array:
    limits.check_limit(
        prod(variable.shape) // 2, limits.MAX_PATHS, f"paths in {variable.name!r}", "Is it the right variable?"
    )
    return np.array(decode_labels(variable.read().ravel().tolist()), dtype=object).reshape(variable.shape)


def _match_paths(candidates: Sequence[Paths], signal: TraceArray, entry: Entry) -> Paths:
    limits.check_limit(signal.get_size("path"), limits.MAX_PATHS, "paths", "Check `dims`.")
    matches = [paths for paths in candidates if len(paths) == signal.get_size("path")]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError("`paths`: six traces of three sensors could be all pairs in two ways. List the pairs.")
    expected_counts = " or ".join(str(len(paths)) for paths in candidates)
    shape = " × ".join(map(str, signal.variable.data.shape))
    raise InputError(
        f"it holds {signal.get_size('path')} traces (the array is {shape}), but `{'path' if entry.path else 'paths'}` "
        f"gives {expected_counts}. Check that, and the order of the axes in `dims`."
    )
