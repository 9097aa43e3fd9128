"""The interface of a reader plug-in."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from wavelocus.readers.contents import Contents

HEADER_BYTES = 520
"""Enough for the HDF5 signature that follows the 512-byte header of a MATLAB v7.3 file."""


@dataclass(frozen=True, kw_only=True)
class Reader:
    """Recognizes and reads one file format.

    An entry point in the group ``wavelocus.readers`` makes it available for every file that it matches, ahead of the
    built-in readers. A study entry can also name it with ``reader``, and ``load_study`` accepts it in ``readers``.

    Parameters
    ----------
    name
        What a study entry's ``reader`` key refers to, in any letter case.
    matches
        ``(file, header)`` to whether the file has this format. ``header`` is its first 520 bytes, and is empty for
        a directory.
    read
        ``(file)`` to its ``Contents``. It raises ``InputError`` to reject a file, and imports any large library itself.
    is_lazy
        Whether ``read`` leaves the arrays on disk until they are sliced. The limit on file size then does not apply.

    Examples
    --------
    >>> import numpy as np
    >>> from wavelocus.readers.contents import Variable
    >>> from wavelocus.readers.time_axis import TimeAxis
    >>> def read_acme(file):
    ...     volts = np.fromfile(file, "<f4", offset=4)
    ...     return Contents("Acme", [Variable("signal", volts, unit="V", time_axis=TimeAxis(step_s=2e-7))])
    >>> ACME = Reader(name="acme", matches=lambda file, header: header.startswith(b"ACME"), read=read_acme)
    >>> _ = Path("scan.acme").write_bytes(b"ACME" + np.zeros(1000, "<f4").tobytes())
    >>> ACME.read(Path("scan.acme")).signals[0].shape
    (1000,)
    """

    name: str
    matches: Callable[[Path, bytes], bool]
    read: Callable[[Path], Contents]
    is_lazy: bool = False
