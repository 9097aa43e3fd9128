"""NumPy ``.npy`` files, which are memory-mapped."""

from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from wavelocus.errors import InputError
from wavelocus.readers.columns import assign_time_axes
from wavelocus.readers.contents import Contents, Variable
from wavelocus.readers.formats import PICKLED_MESSAGE
from wavelocus.readers.formats.scaling import calibrate_signals
from wavelocus.readers.protocols import Reader


def matches_npy(file: Path, header: bytes) -> bool:
    return header.startswith(b"\x93NUMPY")


def read_npy(file: Path) -> Contents:
    with file.open("rb") as stream:
        if read_array_header(stream)[1].hasobject:
            raise InputError(f"its array {PICKLED_MESSAGE}")
    array = np.load(file, mmap_mode="r", allow_pickle=False)
    if not array.dtype.names:
        return calibrate_signals(Contents("NumPy", [Variable("array", array)]))
    columns = [Variable(name, array[name].ravel(), column=number) for number, name in enumerate(array.dtype.names, 1)]
    return Contents("NumPy", assign_time_axes([column for column in columns if column.is_numeric]))


def read_array_header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    is_version_1 = npy.read_magic(stream) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0)(stream)
    return shape, dtype


NPY = Reader(name="npy", matches=matches_npy, read=read_npy, is_lazy=True)
