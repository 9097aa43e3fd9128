"""The files under one root directory, on a disk or behind an fsspec URL."""

import errno
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar
from uuid import uuid4

import fsspec
from fsspec.implementations.local import LocalFileSystem

from wavelocus.errors import InputError

MAX_CONCURRENT_REQUESTS = 32
"""Concurrent requests hide the latency of an object store."""
SHARING_TIMEOUT_S = 5 if sys.platform == "win32" else 0
"""Windows denies replacing or removing a file that is open, and opening one that is being replaced."""

T = TypeVar("T")


def retry_on_sharing_violation(operation: Callable[[], T]) -> T:
    """Call ``operation`` again after a ``PermissionError``, for up to ``SHARING_TIMEOUT_S``."""
    deadline = time.monotonic() + SHARING_TIMEOUT_S
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            return operation()
        time.sleep(0.02)
    return operation()


class FileStore:
    """File and directory names are relative to ``location``."""

    def __init__(self, location: str | Path) -> None:
        try:
            self.fs, root = fsspec.url_to_fs(str(location), use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise InputError(f"Cannot open the store {location}: {error}") from None
        self.root, self.is_local = root.rstrip("/"), isinstance(self.fs, LocalFileSystem)
        self.url = self.root if self.is_local else str(location).rstrip("/")

    def read_bytes(self, name: str) -> bytes | None:
        """Return the file's content, or None if it does not exist."""
        with suppress(FileNotFoundError):
            return retry_on_sharing_violation(lambda: self.fs.cat_file(f"{self.root}/{name}"))
        return None

    def read_files(self, names: Sequence[str]) -> Iterator[bytes | None]:
        """As ``read_bytes`` for each name, with concurrent requests."""
        for start in range(0, len(names), MAX_CONCURRENT_REQUESTS):
            batch = names[start : start + MAX_CONCURRENT_REQUESTS]
            contents = self.fs.cat_ranges([f"{self.root}/{name}" for name in batch], None, None, on_error="return")
            for name, content in zip(batch, contents, strict=True):
                if isinstance(content, PermissionError):
                    content = self.read_bytes(name)
                if isinstance(content, Exception) and not isinstance(content, FileNotFoundError):
                    raise content
                yield content if isinstance(content, bytes) else None

    def write_bytes(self, name: str, content: bytes) -> None:
        """Write a file atomically."""
        try:
            if self.is_local:
                _write_atomically(Path(self.root, name), content)
            else:
                self.fs.pipe_file(f"{self.root}/{name}", content)
        except OSError as error:
            if isinstance(error, PermissionError) or error.errno == errno.EROFS:
                raise InputError(f"Cannot write to the store {self.url}: {error}. Check --store.") from None
            raise

    @contextmanager
    def open_staging_directory(self, name: str) -> Iterator[Path]:
        """Yield a local path whose files become the directory ``name``. An exception removes them all."""
        try:
            if self.is_local:
                yield Path(self.root, name)
                return
            with TemporaryDirectory() as temporary_directory:
                yield (directory := Path(temporary_directory, "staging"))
                files = list_files(directory)
                self.fs.put(list(map(str, files.values())), [f"{self.root}/{name}/{each}" for each in files])
        except BaseException:
            self.remove(name)
            raise

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            retry_on_sharing_violation(lambda: self.fs.rm(f"{self.root}/{name}", recursive=True))

    def list_sizes(self, directory: str) -> dict[str, int]:
        """Return the size in bytes of every file below ``directory``, by relative name."""
        path = f"{self.root}/{directory}"
        return {file.removeprefix(f"{path}/"): info["size"] for file, info in self.fs.find(path, detail=True).items()}

    def get_size(self, name: str) -> int:
        return sum(self.list_sizes(name).values())

    def list_names(self, directory: str) -> list[str]:
        with suppress(FileNotFoundError):
            return sorted(path.rpartition("/")[2] for path in self.fs.ls(f"{self.root}/{directory}", detail=False))
        return []


def list_files(directory: Path) -> dict[str, Path]:
    """Return the files below a local ``directory``, by relative name."""
    return {file.relative_to(directory).as_posix(): file for file in sorted(directory.rglob("*")) if file.is_file()}


def _write_atomically(file: Path, content: bytes) -> None:
    temporary_file = file.with_name(f"{file.name}.{uuid4().hex[:12]}.part")
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        temporary_file.write_bytes(content)
        retry_on_sharing_violation(lambda: temporary_file.replace(file))
    finally:
        temporary_file.unlink(missing_ok=True)
