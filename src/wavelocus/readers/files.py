"""Selection of a data file's reader, and classification of the errors that reading raises."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from traceback import walk_tb

import numpy as np

from wavelocus.configs import limits
from wavelocus.configs.base import format_suggestion
from wavelocus.errors import InputError, add_error_context
from wavelocus.readers.contents import Contents
from wavelocus.readers.formats import LAZY_FORMAT_HINT
from wavelocus.readers.formats.unsupported import reject_unsupported_format
from wavelocus.readers.protocols import HEADER_BYTES, Reader
from wavelocus.registry import UnknownPluginError, list_plugins, load_plugin

FALLBACK_READERS = ("oscilloscope", "text")
"""They also match files without a signature, so they are tried last, in this order."""
_PARSER_MODULES = re.compile(
    r"(gzip|zipfile|h5py|h5netcdf|zarr|nptdms|pyuff|RigolWFM|kaitaistruct|scipy\.io|pandas\.io)\b"
    r"|xarray\.(backends|coding)\b|numpy\.lib\._?(format|npyio)"
)
"""The modules that parse files. Given a corrupt file, they can raise an exception of any type."""


def open_file(file: Path, reader: Reader | None = None, user_readers: Sequence[Reader] = ()) -> Contents:
    """Read ``file`` with ``reader``, by default the first that matches it.

    Call this, and read the variables, inside ``translate_read_errors``.
    """
    header = _read_header(file)
    reader = reader or _select_reader(file, header, user_readers)
    if not reader.is_lazy:
        limits.check_limit(file.stat().st_size, limits.MAX_FILE_BYTES, "bytes", LAZY_FORMAT_HINT)
    contents = reader.read(file)
    if not isinstance(contents, Contents):
        raise TypeError(f"the reader {reader.name!r} returned a {type(contents).__name__}, not wavelocus.Contents")
    if contents.unsupported and not contents.signals:
        name, cause = next(iter(contents.unsupported.items()))
        raise InputError(f"it holds no signal that can be read: {name!r} {cause}")
    return contents


def load_reader(reference: str, user_readers: Sequence[Reader] = ()) -> Reader:
    """The reader that an entry's ``reader`` key refers to, by name or as ``MODULE:NAME``."""
    by_name = {reader.name.lower(): reader for reader in user_readers}
    try:
        return by_name.get(reference.strip().lower()) or load_plugin("readers", reference, Reader)
    except UnknownPluginError as error:
        raise InputError(f"{error} {format_suggestion(reference, [*by_name, *list_plugins('readers')])}") from None


@contextmanager
def translate_read_errors(origin: object) -> Iterator[None]:
    """Raise a failure to access or parse a file as an ``InputError`` that starts with ``origin``.

    Any other exception is a bug in a reader, and propagates with its traceback.
    """
    with add_error_context(origin), np.errstate(all="ignore"):
        try:
            yield
        except (InputError, ImportError):
            raise
        except PermissionError as error:
            raise InputError("permission denied. Check its permissions, and that no program has locked it.") from error
        except Exception as error:
            cause = " ".join(str(error).split())[:200] or type(error).__name__
            if _is_parser_error(error):
                raise InputError(f"the file is corrupt or truncated ({cause}). Copy or export it again.") from error
            if isinstance(error, OSError) and error.errno:
                raise InputError(f"reading failed ({cause}).") from error
            error.add_note(f"Raised while reading {origin}")
            raise


def _is_parser_error(error: Exception) -> bool:
    """Whether ``error`` was raised inside a format library, and not in a reader's callback from that library."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__)]
    first = next((index for index, module in enumerate(modules) if _PARSER_MODULES.match(module)), None)
    if first is None:
        return False
    # xarray's lazy arrays call its back ends and are called by them.
    caller = modules[first - 1]
    return caller.startswith("xarray.") or caller not in modules[first:]


def _read_header(file: Path) -> bytes:
    if file.is_dir():
        return b""
    if not file.is_file():
        raise InputError("there is no such file. Check its name.")
    with file.open("rb") as stream:
        if header := stream.read(HEADER_BYTES):
            return header
    raise InputError("the file is empty. Copy or export it again.")


def _select_reader(file: Path, header: bytes, user_readers: Sequence[Reader]) -> Reader:
    """Try ``user_readers``, then the installed readers, then the built-in ones, and the fallbacks last."""
    builtin = list_plugins("readers", builtin=True)
    names = sorted((name for name in list_plugins("readers") if name not in FALLBACK_READERS), key=builtin.__contains__)
    for reader in chain(user_readers, map(load_reader, names)):
        if reader.matches(file, header):
            return reader
    if file.is_dir():
        raise InputError("it is a directory, but not a zarr store. Name the files in it, as in data/{case}.csv.")
    reject_unsupported_format(file, header)
    return next(reader for reader in map(load_reader, FALLBACK_READERS) if reader.matches(file, header))
