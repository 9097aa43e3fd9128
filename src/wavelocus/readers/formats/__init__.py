"""The built-in readers, one module for each format, and the checks that they share.

All are imported to identify a file, so each imports its library only in ``read``. Their ``matches`` functions are
mutually exclusive, except for those in ``files.FALLBACK_READERS``, which are tried last.
"""

import zipfile
from pathlib import Path

from wavelocus.configs import limits

LAZY_FORMAT_HINT = "Save it as HDF5, NetCDF or MATLAB v7.3, which are read in parts."
PICKLED_MESSAGE = "is pickled, and reading it could run code. Save it as numbers."
TRUNCATED_MESSAGE = "the file is truncated: it has fewer samples than its header states. Copy or export it again."
ZIP_SIGNATURE = b"PK\x03\x04"


def list_zip_members(file: Path, header: bytes) -> list[str]:
    """The names in a ZIP archive, or an empty list for any other file."""
    if not header.startswith(ZIP_SIGNATURE):
        return []
    with zipfile.ZipFile(file) as archive:
        return archive.namelist()


def check_unpacked_size(file: Path) -> None:
    with zipfile.ZipFile(file) as archive:
        size = sum(member.file_size for member in archive.infolist())
    limits.check_limit(size, limits.MAX_FILE_BYTES, "unpacked bytes", LAZY_FORMAT_HINT)


def check_variable_count(count: int) -> None:
    limits.check_limit(count, limits.MAX_COLUMNS, "or more variables", "Save the traces as one array.")


def decode_field(field: bytes) -> str:
    """The text in a fixed-width field that is padded with zero bytes."""
    return field.partition(b"\0")[0].decode("latin-1").strip()
