"""Conversion of a MATLAB workspace, from a file of any version, to variables.

In a workspace, a struct is a dictionary, a cell or struct array is an array of objects, and None is a value to ignore.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavelocus.configs import limits
from wavelocus.readers.contents import Contents, Variable
from wavelocus.readers.formats import check_variable_count
from wavelocus.readers.formats.scaling import calibrate_signals

_CONVERSIONS = {
    "datetime": "posixtime(x)",
    "duration": "seconds(x)",
    "string": "cellstr(x)",
    "table": "table2struct(x, 'ToScalar', true)",
    "timetable": "x.Variables and seconds(x.Properties.RowTimes)",
}


@dataclass(frozen=True)
class UnsupportedValue:
    """An object, whose encoding MathWorks does not document, or a container that exceeds the limits."""

    class_name: str

    def format_cause(self) -> str:
        replacement = _CONVERSIONS.get(self.class_name, "its values as arrays")
        return f"is a MATLAB {self.class_name}, which is not supported. To use it, save {replacement} instead."


def map_cells(convert: Callable[[Any], Any], cells: NDArray) -> NDArray:
    """An array of objects with the shape of ``cells``."""
    return np.fromiter(map(convert, cells.flat), object, cells.size).reshape(cells.shape)


def convert_workspace(workspace: Mapping[str, Any], format: str) -> Contents:
    leaves = dict(islice(_flatten_members(workspace, ""), limits.MAX_COLUMNS + 1))
    check_variable_count(len(leaves))
    unsupported = {name: leaf.format_cause() for name, leaf in leaves.items() if isinstance(leaf, UnsupportedValue)}
    variables = [Variable(name, leaf) for name, leaf in leaves.items() if name not in unsupported]
    return calibrate_signals(Contents(format, variables, unsupported=unsupported))


def _flatten_members(members: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """The names and values of the arrays in structs and cells. Items are numbered from 1, row by row."""
    for name, value in members.items():
        if isinstance(value, dict):
            yield from _flatten_members(value, f"{prefix}{name}/")
        elif value is None or 0 in getattr(value, "shape", ()):
            continue
        elif not isinstance(value, np.ndarray) or value.dtype != object:
            yield prefix + name, value
        elif any(all(_is_scalar(cell, kinds) for cell in value.flat) for kinds in ("biuf", "U")):
            yield prefix + name, np.array([cell.item() for cell in value.flat]).reshape(value.shape)
        else:
            yield from _flatten_members({str(n): cell for n, cell in enumerate(value.flat, 1)}, f"{prefix}{name}/")


def _is_scalar(value: Any, dtype_kinds: str) -> bool:
    return isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in dtype_kinds
