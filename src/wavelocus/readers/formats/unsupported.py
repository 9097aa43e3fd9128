"""Identification of the formats that no built-in reader supports, so that such a file is not called corrupt."""

import re
from pathlib import Path

from wavelocus.errors import InputError

EXPORT_HINT = "Export it as CSV, MATLAB or HDF5, or supply a reader for it."
_UNPACK_HINT = "Unpack it first."

_SIGNATURES = (
    (rb"PK\x03\x04", "a ZIP archive", "Unpack it, or save it as .xlsx, .npz or CSV."),
    (rb"7z\xbc\xaf", "a 7-Zip archive", _UNPACK_HINT),
    (rb"Rar!\x1a", "a RAR archive", _UNPACK_HINT),
    (rb"BZh[1-9]1AY", "a bzip2 archive", _UNPACK_HINT),
    (rb"\xfd7zXZ", "an xz archive", _UNPACK_HINT),
    (rb"\x28\xb5\x2f\xfd", "a Zstandard archive", _UNPACK_HINT),
    (rb".{257}ustar", "a tar archive", _UNPACK_HINT),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|BM.{4}\0{4}|II\*\0|MM\0\*", "an image", "Save the waveform, not the screen."),
    (rb"%PDF-", "a PDF document", EXPORT_HINT),
    (rb"\x80[\x02-\x05][\x95c(}\]]", "a Python pickle", "Reading it could run code. Save the arrays as .npz."),
    (rb"Octave-1-[LB]|# Created by Octave", "an Octave workspace", "Save it with `save -v7`."),
    (rb"\x09[\0\x02\x04][\x04\x06]\0", "an Excel 2 to 4 worksheet", "Save it as .xlsx."),
    (rb"TDSh", "a TDMS index", "Name the .tdms file beside it."),
    (rb"CDF\x05", "a NetCDF CDF-5 file", "Save it as NetCDF-4."),
    (rb"\x0e\x03\x13\x01", "an HDF4 file", EXPORT_HINT),
    (rb"PAR1[\x15\x19]", "a Parquet file", EXPORT_HINT),
    (rb"ARROW1\0|FEA1\0", "an Arrow or Feather file", EXPORT_HINT),
    (rb"SQLite format 3\0", "an SQLite database, such as Vallen's .tradb", EXPORT_HINT),
    (rb"fLaC|OggS\0|ID3[\x02-\x04]", "a compressed audio file", "Save it as WAV."),
    (rb"MDF {5}|UnFinMF ", "an ASAM MDF file", EXPORT_HINT),
    (rb"\|CF,\d", "an imc FAMOS file", EXPORT_HINT),
    (rb".{128}DICM", "a DICOM or DICONDE file", EXPORT_HINT),
    (rb"SPB[A-Z]", "an Owon binary file", EXPORT_HINT),
    (rb".{0,200}<usi:tdm", "an NI TDM file", "Save it as TDMS."),
)
_SUFFIXES = {
    ".dxd": "a Dewesoft file",
    ".lsf": "a GW Instek LSF file",
    ".odb": "an Abaqus output database",
    ".psdata": "a PicoScope data file",
    ".pvd": "a Polytec file",
    ".svd": "a Polytec scan file",
    ".tpidx": "a TiePie TPIDX file",
    ".wdf": "a Yokogawa WDF file",
}
"""Binary formats without a published signature."""


def reject_unsupported_format(file: Path, header: bytes) -> None:
    """Raise ``InputError`` if the file is in a known format that has no reader."""
    for signature, name, hint in _SIGNATURES:
        if re.match(signature, header, re.DOTALL):
            raise InputError(f"it is {name}, which is not a supported format. {hint}")
    if b"\0" in header and (name := _SUFFIXES.get(file.suffix.lower(), "")):
        raise InputError(f"it is {name}, which is not a supported format. {EXPORT_HINT}")


def make_unreadable_error(description: str, error: BaseException) -> InputError:
    """For a library that raises the same exception for an unsupported variant of a format as for an invalid file."""
    cause = " ".join(str(error).split())[:200] or type(error).__name__
    return InputError(
        f"it cannot be read as {description} ({cause}). This variant of the format is not supported, or the file is "
        f"incomplete. {EXPORT_HINT}"
    )
