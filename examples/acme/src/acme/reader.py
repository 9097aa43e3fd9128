"""A reader for an example format: ``ACME``, the start time and the sampling interval in seconds, then the samples."""

from pathlib import Path

import numpy as np

from wavelocus import Contents, InputError, Reader, TimeAxis, Variable

MAGIC = b"ACME"
HEADER_BYTES = 20


def is_acme(file: Path, header: bytes) -> bool:
    return header.startswith(MAGIC)


def read_acme(file: Path) -> Contents:
    if file.stat().st_size <= HEADER_BYTES:
        raise InputError("the Acme file has no samples.")
    start_s, step_s = np.fromfile(file, "<f8", count=2, offset=len(MAGIC))
    volts = np.fromfile(file, "<f4", offset=HEADER_BYTES)
    return Contents("Acme", [Variable("signal", volts, unit="V", time_axis=TimeAxis(start_s=start_s, step_s=step_s))])


def write_acme(file: Path, volts: np.ndarray, start_s: float, step_s: float) -> None:
    file.write_bytes(MAGIC + np.array([start_s, step_s], "<f8").tobytes() + volts.astype("<f4").tobytes())


ACME = Reader(name="acme", matches=is_acme, read=read_acme)
