"""The monitors in a store: one small file for each watched study and method, which is replaced on each change."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from pydantic import ValidationError

from wavelocus.monitoring.monitor import Monitor
from wavelocus.storage.keys import compute_digest
from wavelocus.storage.leases import lock_key
from wavelocus.storage.store import Store

DIRECTORY = "monitors"
"""Also the key of the lock under which these files are changed."""


def get_monitor_key(labels: Mapping[str, str]) -> str:
    return compute_digest(sorted(labels.items()))


def create_monitor(study: Path, method_reference: str) -> Monitor:
    """The random label separates it from a monitor whose study had this path before it was moved."""
    path = str(study.resolve())
    return Monitor(labels={"study": path, "asked": method_reference, "monitor": uuid4().hex}, study=path)


def is_monitor_of(monitor: Monitor, study: Path, method_reference: str) -> bool:
    return monitor.labels["asked"] == method_reference and Path(monitor.study).resolve() == study.resolve()


def list_monitors(store: Store) -> list[Monitor]:
    """Sorted by name."""
    keys = (name.removesuffix(".json") for name in store.list_names(DIRECTORY) if name.endswith(".json"))
    return sorted(filter(None, (read_monitor(store, key) for key in keys)), key=lambda monitor: monitor.name)


def read_monitor(store: Store, key: str) -> Monitor | None:
    with suppress(ValidationError):
        return Monitor.model_validate_json(store.read_bytes(f"{DIRECTORY}/{key}.json") or b"")
    return None


def write_monitor(store: Store, monitor: Monitor) -> None:
    """The caller holds the lock ``DIRECTORY``."""
    store.write_bytes(f"{DIRECTORY}/{get_monitor_key(monitor.labels)}.json", monitor.model_dump_json().encode())


def remove_monitor(store: Store, monitor: Monitor) -> None:
    store.remove(f"{DIRECTORY}/{get_monitor_key(monitor.labels)}.json")


@contextmanager
def edit_monitor(store: Store, monitor: Monitor) -> Iterator[Monitor]:
    """Yield the present state of ``monitor`` under the lock, and store it afterwards unless it has been removed."""
    with lock_key(store, DIRECTORY):
        stored = read_monitor(store, get_monitor_key(monitor.labels))
        yield stored or monitor
        if stored:
            write_monitor(store, stored)
