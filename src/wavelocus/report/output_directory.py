"""Writing into a directory that may also hold the user's files."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory

from wavelocus.errors import InputError

MANIFEST_FILE = ".wavelocus-files"
"""Has an entry, ``CHECKSUM  NAME``, for each file written. Only a file that matches its entry is ever replaced."""


@contextmanager
def open_output_directory(directory: Path, patterns: Sequence[str] = ()) -> Iterator[Path]:
    """Yield an empty staging directory, and move its files into ``directory`` on success.

    ``patterns`` are glob patterns of the output names. A conflict with a user's file is raised on entry, and the
    matching files of an earlier run are removed on success.
    """
    try:
        directory.mkdir(parents=True, exist_ok=True)
        _find_replaceable_files(directory, patterns)
        temporary = TemporaryDirectory(prefix=".wavelocus-", dir=directory)
    except OSError as error:
        raise InputError(f"{directory}: cannot write there ({error.strerror}). Give --out another directory.") from None
    with temporary as name:
        yield Path(name)
        try:
            _commit_files(Path(name), directory, patterns)
        except PermissionError as error:
            raise InputError(f"{error}. Close any program that has the file open, or use another --out.") from None


def write_output_files(directory: Path, files: Mapping[str, bytes]) -> None:
    """Write ``files``, by name, through :func:`open_output_directory`."""
    with open_output_directory(directory) as staging:
        for name, content in files.items():
            (staging / name).write_bytes(content)


def _commit_files(staging: Path, directory: Path, patterns: Sequence[str]) -> None:
    new = {file.name: _compute_entry(file) for file in staging.iterdir()}
    old = _find_replaceable_files(directory, [*patterns, *new])
    manifest = _read_manifest(directory)
    # The manifest lists the old and the new files during the move, so that an interrupted run does not block the next.
    _write_manifest(manifest | set(new.values()), staging, directory)
    for name in old:
        (directory / name).unlink()
    for name in new:
        (staging / name).replace(directory / name)
    _write_manifest(manifest - set(old.values()) | set(new.values()), staging, directory)


def _find_replaceable_files(directory: Path, patterns: Sequence[str]) -> dict[str, str]:
    """Return the manifest entries, by file name, of the files that match ``patterns``. Raise if one has no entry."""
    manifest, entries = _read_manifest(directory), {}
    for file in directory.iterdir():
        # The file system may be case-insensitive.
        if any(fnmatchcase(file.name.lower(), pattern.lower()) for pattern in patterns):
            if file.is_symlink() or not file.is_file() or (entry := _compute_entry(file)) not in manifest:
                raise InputError(
                    f"{file} would be replaced, but wavelocus did not write it, or it has been edited since. "
                    "Rename it, or give --out another directory."
                )
            entries[file.name] = entry
    return entries


def _compute_entry(file: Path) -> str:
    with file.open("rb") as stream:
        return f"{hashlib.file_digest(stream, 'sha256').hexdigest()}  {file.name}"


def _read_manifest(directory: Path) -> set[str]:
    file = directory / MANIFEST_FILE
    return set(os.fsdecode(file.read_bytes()).splitlines()) if file.is_file() else set()


def _write_manifest(entries: set[str], staging: Path, directory: Path) -> None:
    (staging / MANIFEST_FILE).write_bytes(os.fsencode("".join(f"{entry}\n" for entry in sorted(entries))))
    (staging / MANIFEST_FILE).replace(directory / MANIFEST_FILE)
