"""Joining a ``torch.distributed`` group with a rendezvous through shared files."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from hashlib import sha256
from uuid import uuid4

from torch import distributed

from wavelocus.learning.devices import claim_device

RENDEZVOUS_TIMEOUT_S = 300


class FileRendezvous(distributed.Store):
    """The part of torch's key-value store that gloo and NCCL need for their rendezvous."""

    def __init__(self, write: Callable[[str, bytes], None], read: Callable[[str], bytes | None]) -> None:
        super().__init__()
        self._write, self._read = write, read

    def set(self, key: str, value: str | bytes) -> None:
        self._write(sha256(key.encode()).hexdigest(), value.encode() if isinstance(value, str) else bytes(value))

    def get(self, key: str) -> bytes:
        deadline = time.monotonic() + RENDEZVOUS_TIMEOUT_S
        while (value := self._read(sha256(key.encode()).hexdigest())) is None:
            if time.monotonic() > deadline:
                raise TimeoutError(f"A rank did not join within {RENDEZVOUS_TIMEOUT_S} s.")
            time.sleep(0.05)
        return value

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        for key in keys:
            self.get(key)


@contextmanager
def join_process_group(
    rank: int,
    rank_count: int,
    device: str,
    write: Callable[[str, bytes], None],
    read: Callable[[str], bytes | None],
) -> Iterator[None]:
    """Gloo on CPUs, or NCCL with a GPU for each rank. Exits with a barrier."""
    rendezvous = FileRendezvous(write, read)
    if rank == 0:
        rendezvous.set("group", uuid4().hex)
    with claim_device(device, group=rendezvous.get("group").decode()) as claimed:
        backend = "nccl" if claimed.type == "cuda" else "gloo"
        distributed.init_process_group(backend, store=rendezvous, rank=rank, world_size=rank_count)
        yield
        distributed.barrier()
