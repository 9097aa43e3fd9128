"""Leases: how a running flow tells ``prune`` which blocks it needs."""

import random
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Self
from uuid import uuid4

from pydantic import BaseModel, ValidationError

from wavelocus.storage.process_identity import ProcessIdentity
from wavelocus.storage.store import Store

RENEWAL_INTERVAL_S = 30
EXPIRY_S = 600
"""The lifetime of a lease from another host, whose process cannot be checked."""


class LeaseRecord(BaseModel):
    owner: ProcessIdentity
    renewed: float
    keys: set[str]

    def is_active(self) -> bool:
        is_alive = self.owner.is_alive()
        return time.time() - self.renewed < EXPIRY_S if is_alive is None else is_alive


class Lease:
    """Protects keys from pruning until its ``with`` block or its process ends."""

    def __init__(self, store: Store) -> None:
        self._store, self._name = store, f"leases/{uuid4().hex}.json"
        self._keys: set[str] = set()
        self._lock, self._stop_event = threading.Lock(), threading.Event()
        self._renewal_thread = threading.Thread(target=self._renew_periodically, daemon=True)

    def __enter__(self) -> Self:
        self._renewal_thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._renewal_thread.join()
        with suppress(OSError):  # A lease file that remains becomes inactive when its process ends.
            self._store.remove(self._name)

    def hold(self, keys: Iterable[str]) -> None:
        with self._lock:
            self._keys.update(keys)
            if self._keys:
                lease = LeaseRecord(owner=ProcessIdentity.current(), renewed=time.time(), keys=self._keys)
                self._store.create()
                self._store.write_bytes(self._name, lease.model_dump_json().encode())

    def _renew_periodically(self) -> None:
        while not self._stop_event.wait(RENEWAL_INTERVAL_S):
            with suppress(OSError):
                self.hold(())


@contextmanager
def lock_key(store: Store, key: str) -> Iterator[None]:
    """Wait until no other lease has ``key``, and hold it. Each writes before it lists, so at most one wins."""
    while True:
        with Lease(store) as lease:
            lease.hold([key])
            if sum(key in other.keys and other.is_active() for other in list_leases(store).values()) == 1:
                yield
                return
        time.sleep(random.uniform(0.1, 1))


def list_leases(store: Store) -> dict[str, LeaseRecord]:
    """Return every lease, active or not, by file name."""
    leases = {}
    for name in store.list_names("leases"):
        with suppress(ValidationError):
            leases[f"leases/{name}"] = LeaseRecord.model_validate_json(store.read_bytes(f"leases/{name}") or b"")
    return leases


def list_leased_keys(store: Store) -> set[str]:
    """Return the keys that running flows need."""
    return {key for lease in list_leases(store).values() if lease.is_active() for key in lease.keys}
