"""Blocks of data under keys, on a disk or behind an fsspec URL.

store.json                      the format version
blocks/KEY/ATTEMPT.zarr/        the data; every writer has its own directory
blocks/KEY/commit.json          written last and atomically: provenance, and each file's size and checksum
sets/KEY.json                   an ordered list of blocks
checkpoints/KEY                 the latest state of an unfinished block
leases/NAME.json                the keys that a running flow needs
monitors/KEY.json               the tracks' ids, the alarms and the state of a watched study
stamps/KEY.json                 the state of that study's files when they were last read
"""

import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from itertools import compress
from pathlib import Path
from typing import Any
from uuid import uuid4

import xarray as xr
from pydantic import BaseModel, ValidationError

from wavelocus.errors import InputError
from wavelocus.storage.encoding import append_to_files, read_zarr, select_tail_files, write_zarr
from wavelocus.storage.errors import is_transient_error
from wavelocus.storage.files import MAX_CONCURRENT_REQUESTS, FileStore, list_files
from wavelocus.storage.keys import compute_digest

FORMAT_VERSION = 1
KEY_PATTERN = re.compile(r"[a-z][a-z0-9-]*-[0-9a-f]{24}")
COMMIT_MARKER = "commit.json"
QUARANTINE_MARKER = "withdrawn.json"


class CorruptBlockError(Exception):
    """A block is missing, or differs from what was committed."""


class Provenance(BaseModel, frozen=True):
    """How a block is computed. The field names are part of the store format."""

    key: str
    stage: str
    function: str = ""
    settings: dict[str, Any] = {}
    inputs: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    """The blocks with ``keep`` from which this one can be recomputed."""
    code: tuple[str, ...] = ()
    """The root modules of the fingerprint."""
    fingerprint: str = ""
    labels: dict[str, Any] = {}
    """Values that ``Store.list_records`` filters by. They are not part of the key."""
    keep: bool = False
    """Whether the block is protected from pruning."""


class Record(Provenance, frozen=True):
    """The content of a commit marker."""

    created: datetime
    folder: str
    """The name of the zarr directory."""
    files: dict[str, tuple[int, str]]
    """File name to size and SHA-256."""
    cases: int | None

    @property
    def data_directory(self) -> str:
        return f"blocks/{self.key}/{self.folder}"

    @property
    def size_bytes(self) -> int:
        return sum(size for size, _ in self.files.values())


def resolve_store_location(location: str | Path | None = None) -> str:
    """Return ``location``, else ``WAVELOCUS_STORE``, else the default."""
    return str(location or os.environ.get("WAVELOCUS_STORE") or "wavelocus-store")


def get_stage_name(key: str) -> str:
    return key.rpartition("-")[0]


class Store(FileStore):
    """A content-addressed store. It creates no file until the first write."""

    def __init__(self, location: str | Path) -> None:
        super().__init__(location)
        self._check_format()

    def has_block(self, key: str) -> bool:
        """Return whether the block is committed, and every file has its committed size."""
        if (record := self.get_record(key)) is None:
            return False
        sizes = self.list_sizes(record.data_directory)
        return all(sizes.get(name) == size for name, (size, _) in record.files.items())

    def find_present_keys(self, keys: Collection[str]) -> set[str]:
        """Return the keys for which ``has_block`` is true."""
        with ThreadPoolExecutor(1 if self.is_local else MAX_CONCURRENT_REQUESTS) as executor:
            return set(compress(keys, executor.map(self.has_block, keys)))

    def get_record(self, key: str) -> Record | None:
        return _parse_record(self.read_bytes(_get_marker_name(key))) if KEY_PATTERN.fullmatch(key) else None

    def list_started_keys(self, stage: str | None = None) -> list[str]:
        """Return the keys that have a directory, whether or not they are committed."""
        keys = filter(KEY_PATTERN.fullmatch, self.list_names("blocks"))
        return [key for key in keys if stage in (None, get_stage_name(key))]

    def list_records(self, stage: str | None = None, **labels: Any) -> list[Record]:
        """Return the records of the committed blocks of ``stage`` that have ``labels``, oldest first."""
        markers = self.read_files([_get_marker_name(key) for key in self.list_started_keys(stage)])
        records = (each for each in map(_parse_record, markers) if each and labels.items() <= each.labels.items())
        return sorted(records, key=lambda record: record.created)

    def write(self, provenance: Provenance, data: xr.Dataset | Iterable[xr.Dataset]) -> None:
        """Commit a dataset, or several concatenated along ``case`` with only one in memory at a time."""
        self.create()
        key, attempt = provenance.key, f"{uuid4().hex[:12]}.zarr"
        with self.open_staging_directory(f"blocks/{key}/{attempt}") as path:
            case_count = write_zarr(path, data)
            files = {name: _compute_checksum(file.read_bytes()) for name, file in list_files(path).items()}
        if self.has_block(key):
            # Another run committed first, and may already have returned its path to a user.
            self.remove(f"blocks/{key}/{attempt}")
            return
        self._commit_block(provenance, attempt, files, case_count)
        self.remove(f"checkpoints/{key}")

    def append(self, provenance: Provenance, part: xr.Dataset) -> None:
        """Add the cases of ``part`` to a committed block in place, under a lock that the caller holds.

        Readers of its path see the earlier cases throughout. An interruption leaves files that differ from the
        commit marker, so the block then counts as corrupt.
        """
        record = self._require_record(provenance.key)
        changed = append_to_files(dict(self._read_verified_files(record.key, select_tail_files)), part)
        for name, content in changed.items():
            self.write_bytes(f"{record.data_directory}/{name}", content)
        files = record.files | {name: _compute_checksum(content) for name, content in changed.items()}
        self._commit_block(provenance, record.folder, files, (record.cases or 0) + part.sizes["case"])

    def read(self, key: str) -> xr.Dataset:
        """Load a block. One that fails its checksums is quarantined, so that the next run recomputes it."""
        return read_zarr(dict(self._read_verified_files(key)))

    def verify_block(self, key: str) -> None:
        """Quarantine the block and raise ``CorruptBlockError`` unless every file matches its checksum."""
        for _ in self._read_verified_files(key):
            pass

    def is_quarantined(self, key: str) -> bool:
        """Return whether the block was committed once, but now has no valid commit marker."""
        markers = {QUARANTINE_MARKER, COMMIT_MARKER}
        return not self.get_record(key) and not markers.isdisjoint(self.list_names(f"blocks/{key}"))

    def get_quarantined_record(self, key: str) -> Record | None:
        """Return the commit marker that the block had before its data files were found to be corrupt."""
        return _parse_record(self.read_bytes(f"blocks/{key}/{QUARANTINE_MARKER}"))

    def get_path(self, key: str) -> str:
        """Return the block's path or URL, for ``xarray.open_zarr``."""
        return f"{self.url}/{self._require_record(key).data_directory}"

    def write_set(self, stage: str, keys: Sequence[str]) -> str:
        """Store an ordered list of blocks, and return its key."""
        if len(keys) == 1:
            return keys[0]
        key = f"{stage}-set-{compute_digest(keys)}"
        if self.list_members(key) != list(keys):
            self.write_bytes(f"sets/{key}.json", json.dumps(keys).encode())
        return key

    def list_members(self, key: str) -> list[str]:
        """Return the blocks of a set. A block is a set with one member."""
        content = self.read_bytes(f"sets/{key}.json")
        return json.loads(content) if content else [key]

    def exists(self) -> bool:
        return bool(self.read_bytes("store.json"))

    def create(self) -> None:
        try:
            if not self.exists():
                self.write_bytes("store.json", json.dumps({"format": FORMAT_VERSION}).encode())
        except OSError as error:
            raise InputError(f"Cannot create the store {self.url}: {error}. Check --store.") from None

    def _check_format(self) -> None:
        try:
            version = int(json.loads(self.read_bytes("store.json") or '{"format": 0}')["format"])
        except (json.JSONDecodeError, KeyError, TypeError):
            raise InputError(f"{self.url}/store.json is not that of a wavelocus store. Check --store.") from None
        except Exception as error:  # Each file system has its own exception classes.
            if is_transient_error(error):
                raise ConnectionError(f"The store {self.url} does not respond: {error}") from None
            raise InputError(f"Cannot open the store {self.url}: {error}. Check --store.") from None
        if version > FORMAT_VERSION:
            raise InputError(
                f"The store {self.url} has format {version}, and this version of wavelocus reads format "
                f"{FORMAT_VERSION}. Upgrade wavelocus, or choose another --store."
            )

    def _require_record(self, key: str) -> Record:
        if record := self.get_record(key):
            return record
        raise CorruptBlockError(f"{key} is not in the store {self.url}")

    def _commit_block(
        self, provenance: Provenance, attempt: str, files: dict[str, tuple[int, str]], case_count: int | None
    ) -> None:
        record = Record(**dict(provenance), created=datetime.now(UTC), folder=attempt, files=files, cases=case_count)
        self.write_bytes(_get_marker_name(record.key), record.model_dump_json().encode())

    def _read_verified_files(
        self, key: str, select_files: Callable[[Iterable[str]], list[str]] = list
    ) -> Iterator[tuple[str, bytes]]:
        record = self._require_record(key)
        names = select_files(record.files)
        contents = self.read_files([f"{record.data_directory}/{name}" for name in names])
        for name, content in zip(names, contents, strict=True):
            if content is None or _compute_checksum(content) != record.files[name]:
                self._quarantine_block(key)
                raise CorruptBlockError(f"{key}: {name} is {'missing' if content is None else 'altered'}")
            yield name, content

    def _quarantine_block(self, key: str) -> None:
        """Rename the commit marker. The data files are not pruned until the block has been recomputed."""
        if marker := self.read_bytes(_get_marker_name(key)):
            self.write_bytes(f"blocks/{key}/{QUARANTINE_MARKER}", marker)
            self.remove(_get_marker_name(key))


def _get_marker_name(key: str) -> str:
    return f"blocks/{key}/{COMMIT_MARKER}"


def _parse_record(marker: bytes | None) -> Record | None:
    with suppress(ValidationError):
        return Record.model_validate_json(marker or b"")
    return None


def _compute_checksum(content: bytes) -> tuple[int, str]:
    return len(content), sha256(content).hexdigest()
