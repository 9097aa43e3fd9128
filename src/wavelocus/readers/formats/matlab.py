"""MATLAB files up to v7. Those of v7.3 are HDF5 files."""

from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from wavelocus.configs import limits
from wavelocus.readers.contents import Contents
from wavelocus.readers.crash_isolation import parse_in_subprocess
from wavelocus.readers.decoding import decode_labels
from wavelocus.readers.formats import LAZY_FORMAT_HINT
from wavelocus.readers.formats.hdf5 import matches_hdf5
from wavelocus.readers.formats.matlab_workspace import UnsupportedValue, convert_workspace, map_cells
from wavelocus.readers.protocols import Reader


def matches_matlab(file: Path, header: bytes) -> bool:
    """Version 4 has no signature, so it is identified by its suffix and a zero byte."""
    is_matlab = header.startswith(b"MATLAB") or (file.suffix.lower() == ".mat" and b"\0" in header[:128])
    return is_matlab and not header.startswith(b"Octave") and not matches_hdf5(file, header)


def read_matlab(file: Path) -> Contents:
    from scipy.io.matlab import MatlabOpaque

    workspace = {}
    for name, value in parse_in_subprocess(_load_variables, file):
        # Before SciPy 1.18, an object's name is its first field.
        is_unnamed = isinstance(value, MatlabOpaque) and name == "None"
        workspace[decode_labels([value[0][0]])[0] if is_unnamed else name] = _convert_value(value)
    return convert_workspace(workspace, "MATLAB")


def _load_variables(file: Path) -> list[tuple[str, Any]]:
    """Load each variable by itself: SciPy gives all objects one name, and fails on some function handles."""
    from scipy.io import matlab

    with file.open("rb") as stream:
        is_version_4 = matlab.matfile_version(stream)[0] == 0
        parts = [stream] if is_version_4 else [part for _, part in matlab.varmats_from_mat(stream)]
        value_count, loadable = 0, []
        for part in parts:
            try:
                listing = matlab.whosmat(part)
            except TypeError:  # An object has no shape.
                listing = []
            value_count += sum(prod(shape) for _, shape, _ in listing)
            loadable += [] if any(class_name == "function" for _, _, class_name in listing) else [part]
        limits.check_limit(value_count, limits.MAX_CASE_SAMPLES, "values", LAZY_FORMAT_HINT)
        return [item for part in loadable for item in matlab.loadmat(part).items() if not item[0].startswith("__")]


def _convert_value(value: Any) -> Any:
    from scipy.io import matlab

    if isinstance(value, matlab.MatlabOpaque):
        return UnsupportedValue(decode_labels([value[0][-2]])[0])
    if isinstance(value, matlab.MatlabFunction) or not isinstance(value, np.ndarray):
        return None
    if value.dtype.names:
        structs = map_cells(lambda item: {field: _convert_value(item[field]) for field in value.dtype.names}, value)
        return structs.item() if structs.size == 1 else structs
    return map_cells(_convert_value, value) if value.dtype == object else value


MATLAB = Reader(name="matlab", matches=matches_matlab, read=read_matlab)
