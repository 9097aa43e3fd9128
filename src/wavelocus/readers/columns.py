"""Classification of a table's columns into time columns and channels."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from wavelocus.configs import limits
from wavelocus.errors import InputError
from wavelocus.readers.contents import Variable, read_time_axis
from wavelocus.readers.time_axis import TimeAxis, fit_time_axis, is_axis, is_counter


def assign_time_axes(columns: Sequence[Variable], default: TimeAxis | None = None, unit: str = "") -> list[Variable]:
    """Mark the axis columns, and give each channel the time axis of the nearest time column to its left.

    ``default`` comes from the file's settings. It applies only without a time column, since some oscilloscopes state
    the interval of their converter rather than that of the rows. ``unit`` applies to a time column that states none.
    """
    labels = {column: f"{column.name} ({column.unit})" if column.unit else column.name for column in columns}
    axes = [column for column in columns if is_axis(labels[column], column.data)]
    # If the settings state a unit below a second but no interval, the values 0, 1, 2 are times in that unit.
    may_count = default is not None or unit in ("", "s")
    counters = [axis for axis in axes if may_count and is_counter(labels[axis], axis.data)]
    timings = {
        axis: _read_time_column(axis, unit, takewhile(lambda column: column not in axes, columns[index + 1 :]))
        for index, axis in enumerate(columns)
        if axis in axes and axis not in counters
    }
    if axes and not timings and default and np.isfinite(counter := axes[0].data).all():
        # A Rigol's start is that of sample 0, though its first row may be a later one.
        skipped_s = default.step_s * counter[0] * (counter[0] > 1)
        start_s = None if default.start_s is None else float(default.start_s + skipped_s)
        default = replace(default, start_s=start_s, positions=fit_time_axis(counter).positions)
    time_axis, rows = next(iter(timings.values()), (default, slice(None)))
    assigned = []
    for column in columns:
        time_axis, rows = timings.get(column, (time_axis, rows))
        if not isinstance(rows, slice) and len(rows) != len(column.data):
            raise InputError(f"{column.name!r} has {len(column.data)} samples, but its time column has {len(rows)}.")
        assigned.append(replace(column, data=column.data[rows], time_axis=time_axis, is_axis=column in axes))
    return assigned


def split_columns(matrix: Variable, time_dim: int, time_axis: TimeAxis | None) -> list[Variable]:
    """Convert a two-dimensional array, whose samples run along the axis ``time_dim``, to table columns."""
    values = np.moveaxis(matrix.read(), time_dim, -1)
    limits.check_limit(len(values), limits.MAX_COLUMNS, f"columns in {matrix.name!r}", "Check `dims`.")
    columns = [Variable(f"{matrix.name}/{number}", row, column=number) for number, row in enumerate(values, 1)]
    columns = assign_time_axes(columns, time_axis)
    return [column if column.is_axis else replace(column, unit=matrix.unit) for column in columns]


def _read_time_column(
    column: Variable, unit: str, channels: Iterable[Variable]
) -> tuple[TimeAxis, slice | NDArray[np.bool_]]:
    """The time axis, and its rows. Those without a time are blank lines or padding.

    A uniform axis continues through blank cells at the end of the column, as far as ``channels`` have samples.
    """
    has_time = np.isfinite(column.data)
    if has_time.all():
        return read_time_axis(column, unit), slice(None)
    time_axis = read_time_axis(replace(column, data=column.data[has_time]), unit)
    if time_axis.positions is None:
        end = max((np.flatnonzero(np.isfinite(channel.data)).max(initial=-1) for channel in channels), default=-1) + 1
        has_time[np.flatnonzero(has_time)[-1] : end] = True
    return time_axis, has_time
