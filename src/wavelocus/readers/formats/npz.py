"""NumPy ``.npz`` archives."""

import zipfile
from math import prod
from pathlib import Path

from numpy.lib import format as npy

from wavelocus.configs import limits
from wavelocus.readers.contents import Contents, Variable
from wavelocus.readers.formats import LAZY_FORMAT_HINT, PICKLED_MESSAGE, check_unpacked_size, list_zip_members
from wavelocus.readers.formats.npy import read_array_header
from wavelocus.readers.formats.scaling import calibrate_signals
from wavelocus.readers.protocols import Reader


def matches_npz(file: Path, header: bytes) -> bool:
    return any(name.endswith(".npy") for name in list_zip_members(file, header))


def read_npz(file: Path) -> Contents:
    """Arrays of Python objects are skipped, since unpickling them would run code."""
    check_unpacked_size(file)
    variables, unsupported = [], {}
    with zipfile.ZipFile(file) as archive:
        for member in (name for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(member) as stream:
                shape, dtype = read_array_header(stream)
                size = prod(shape) * dtype.itemsize
                limits.check_limit(size, limits.MAX_FILE_BYTES, f"bytes in {member!r}", LAZY_FORMAT_HINT)
                if dtype.hasobject:
                    unsupported[member.removesuffix(".npy")] = PICKLED_MESSAGE
                else:
                    stream.seek(0)
                    variables.append(Variable(member.removesuffix(".npy"), npy.read_array(stream, allow_pickle=False)))
    return calibrate_signals(Contents("NumPy", variables, unsupported=unsupported))


NPZ = Reader(name="npz", matches=matches_npz, read=read_npz)
