"""Lineage, export, verification and pruning."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import xarray as xr

from wavelocus.errors import InputError
from wavelocus.storage.encoding import write_zarr
from wavelocus.storage.fingerprint import EXTERNAL_CODE, compute_fingerprint
from wavelocus.storage.leases import list_leased_keys, list_leases
from wavelocus.storage.store import COMMIT_MARKER, CorruptBlockError, Record, Store


@dataclass(frozen=True)
class Removal:
    """A block, or a file or directory within one, that can be pruned."""

    key: str
    path: str
    size_bytes: int
    reason: str


def open_existing_store(location: str) -> Store:
    store = Store(location)
    if not store.exists():
        raise InputError(f"There is no store at {store.url}. Give --store, or set WAVELOCUS_STORE.")
    return store


def resolve_key(store: Store, prefix: str) -> str:
    """Return the key of the only block or set that starts with ``prefix``."""
    keys = [*store.list_started_keys(), *(name.removesuffix(".json") for name in store.list_names("sets"))]
    matches = [key for key in keys if key.startswith(prefix.strip())]
    if len(matches) != 1:
        raise InputError(f"{len(matches) or 'No'} keys in {store.url} start with {prefix!r}. `store ls` lists them.")
    return matches[0]


def trace_lineage(store: Store, keys: Sequence[str]) -> dict[str, Record | None]:
    """Return the records of ``keys`` and of their ancestors, breadth first. A missing block has None."""
    records: dict[str, Record | None] = {}
    queue = list(keys)
    for key in queue:
        if key not in records:
            record = records[key] = store.get_record(key)
            queue += record.inputs if record else ()
    return records


def export_blocks(store: Store, key: str, target: Path) -> None:
    """Write a block, or a set concatenated along ``case``, as zarr or NetCDF. ``target`` appears when complete."""
    if target.suffix.lower() not in (".nc", ".zarr"):
        raise InputError(f"{target}: the name must end in .nc or .zarr.")
    if target.exists():
        raise InputError(f"{target} exists. Choose another name.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".wavelocus-", dir=target.parent) as temporary_directory:
            path = Path(temporary_directory) / "export.zarr"
            write_zarr(path, map(store.read, store.list_members(key)))
            if target.suffix.lower() == ".nc":
                with xr.open_zarr(path, decode_timedelta=False) as dataset:
                    path = path.with_suffix(".nc")
                    dataset.drop_encoding().to_netcdf(path, engine="h5netcdf")
            shutil.move(path, target)
    except CorruptBlockError as error:
        raise InputError(f"{error}. Run the command that made it again.") from None


def verify_store(store: Store) -> dict[str, str]:
    """Return the error of each corrupt block by key. They are quarantined, so that the next run recomputes them."""
    errors = {key: "found damaged earlier" for key in store.list_started_keys() if store.is_quarantined(key)}
    for record in store.list_records():
        try:
            store.verify_block(record.key)
        except CorruptBlockError as error:
            errors[record.key] = str(error).removeprefix(f"{record.key}: ")
    return errors


def list_removals(store: Store, older_than: timedelta = timedelta(0)) -> list[Removal]:
    """List the recomputable blocks and the remains of interrupted writes, except those that a running flow leases."""
    records = {record.key: record for record in store.list_records()}
    leased_keys, now = list_leased_keys(store), datetime.now(UTC)
    kept_keys = [key for key, record in records.items() if record.keep]
    intact_keys = store.find_present_keys(kept_keys)
    # After a code change, simulated data and the ancestors of a model cannot be reproduced.
    simulated = [record for record in records.values() if not record.inputs]
    ancestors = filter(None, trace_lineage(store, kept_keys).values())
    protected_keys = {record.key for record in [*simulated, *ancestors] if not _has_current_fingerprint(record)}
    # Whether a user's simulator has changed cannot be checked without importing it.
    protected_keys.update(record.key for record in simulated if EXTERNAL_CODE in record.code)
    protected_keys.update(kept_keys, *(records[key].sources for key in kept_keys))
    removals = []
    for key in set(store.list_started_keys()) - leased_keys:
        record, directory = records.get(key), f"blocks/{key}"
        is_candidate = record and key not in protected_keys and now - record.created >= older_than
        if record and is_candidate and intact_keys.issuperset(record.sources):
            reason = "can be computed again" if _has_current_fingerprint(record) else "made by other code"
            removals.append(Removal(key, directory, store.get_size(directory), reason))
        elif not store.is_quarantined(key):
            orphans = set(store.list_names(directory)) - ({COMMIT_MARKER, record.folder} if record else set())
            paths = [f"{directory}/{name}" for name in orphans]
            removals += [Removal(key, path, store.get_size(path), "left over") for path in paths]
    return sorted(removals, key=lambda removal: removal.path)


def prune_store(store: Store, removals: Sequence[Removal]) -> list[Removal]:
    """Apply ``removals``, except to blocks that were leased or committed since. Return those applied."""
    applied = []
    for removal in removals:
        record = store.get_record(removal.key)
        is_committed = record is not None and removal.path.endswith((record.folder, COMMIT_MARKER))
        if is_committed or removal.key in list_leased_keys(store):
            continue
        if removal.path == f"blocks/{removal.key}":
            store.remove(f"{removal.path}/{COMMIT_MARKER}")
        store.remove(removal.path)
        applied.append(removal)
    for name, lease in list_leases(store).items():
        if not lease.is_active():
            store.remove(name)
    return applied


def _has_current_fingerprint(record: Record) -> bool:
    return not record.code or compute_fingerprint(record.code) == record.fingerprint
