"""Data-parallel work on Dask workers: a ``torch.distributed`` group with one subprocess for each rank.

A group that loses a rank cannot continue, and destroying one inside a worker can hang the worker. So the workers only
supervise the subprocesses, and after a failure the whole group restarts from the work's last checkpoint.
The rendezvous uses the store, which all workers share, because torch's own would listen on every interface.
"""

import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from uuid import uuid4

import psutil
from distributed import Client, get_worker, secede
from distributed.comm import get_address_host

from wavelocus.errors import InputError
from wavelocus.storage.store import CorruptBlockError, Store
from wavelocus.storage.user_code import serialize_with_code
from wavelocus.tasks.child_process import call_when_stdin_closes
from wavelocus.tasks.stage import Job
from wavelocus.tasks.worker import get_thread_count

MAX_ATTEMPTS = 4
POLL_INTERVAL_S = 0.2
EXIT_CODES = {InputError: 2, CorruptBlockError: 3}
"""For the errors that another attempt would only repeat."""

Work = Callable[[Callable[[float, str], None]], bytes]
"""Called on every rank with a progress callback. The result of rank 0 is used."""


class RankLostError(RuntimeError):
    """A rank's process or its worker ended before the work did."""


@dataclass(frozen=True)
class Rank:
    work: bytes
    """Pickled, so that only the rank's own process imports its code."""
    store: Store
    directory: str
    """The group's rendezvous directory in the store."""
    index: int
    hosts: Sequence[str]
    """The host of each rank."""
    device: str

    def read_file(self, name: str) -> bytes | None:
        return self.store.read_bytes(f"{self.directory}/{name}")

    def write_file(self, name: str, content: bytes) -> None:
        self.store.write_bytes(f"{self.directory}/{name}", content)


def run_ranks(job: Job, work: Work, rank_count: int, device: str) -> bytes:
    """Ranks are assigned to workers round-robin, so one worker may supervise several."""
    client, root = job.client(), f"checkpoints/{job.key}-ranks"
    if client is None:
        raise InputError("Training on several ranks needs a Dask cluster. Use `wavelocus run train`.")
    for attempt in range(1, MAX_ATTEMPTS + 1):
        while not (workers := sorted(client.nthreads())):
            client.wait_for_workers(1)  # It may count a worker that has just died.
        addresses = [workers[index % len(workers)] for index in range(rank_count)]
        hosts, directory = list(map(get_address_host, addresses)), f"{root}/{uuid4().hex}"
        ranks = [
            Rank(serialize_with_code(work), job.store, directory, index, hosts, device) for index in range(rank_count)
        ]
        try:
            result = _run_group(job, client, addresses, ranks)
            break
        except RankLostError:
            if attempt == MAX_ATTEMPTS:
                raise
            job.progress(0, "a rank was lost; restarting all ranks from the last checkpoint")
    job.store.remove(root)
    return result


def _run_group(job: Job, client: Client, addresses: Sequence[str], ranks: Sequence[Rank]) -> bytes:
    futures = [
        client.submit(_supervise_rank, rank, workers=[address], key=("rank", rank.directory, rank.index))
        for address, rank in zip(addresses, ranks, strict=True)
    ]
    last_progress = None
    try:
        while True:
            finished = [future.result() for future in futures if future.done()]
            if (progress := ranks[0].read_file("progress")) and progress != last_progress:
                job.progress(*json.loads(last_progress := progress))
            if len(finished) == len(futures):
                return ranks[0].read_file("result") or b""
            if lost := set(addresses) - client.nthreads().keys():
                raise RankLostError(f"The worker {lost.pop()} has left the cluster.")
            time.sleep(POLL_INTERVAL_S)
    finally:
        client.cancel(futures)


def _supervise_rank(rank: Rank) -> None:
    """On a worker: run the rank's process until it exits or this task is cancelled."""
    worker = get_worker()
    task, host = worker.state.tasks[worker.get_current_task()], rank.hosts[rank.index]
    secede()
    # By default gloo listens on the address of the host name, which may be another interface.
    interfaces = [name for name, bound in psutil.net_if_addrs().items() if any(a.address == host for a in bound)]
    environment = {"GLOO_SOCKET_IFNAME": interfaces[0], "NCCL_SOCKET_IFNAME": interfaces[0]} if interfaces else {}
    thread_count = str(get_thread_count(rank.hosts.count(host)))
    environment |= os.environ | {"OMP_NUM_THREADS": thread_count, "MKL_NUM_THREADS": thread_count}
    environment["PYTHONIOENCODING"] = "utf-8"
    command = [sys.executable, "-P", "-c", f"from {__name__} import run_rank_process; run_rank_process()"]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment) as process,
    ):
        assert process.stdin
        pickle.dump(rank, process.stdin)
        process.stdin.flush()
        while process.poll() is None and task.state != "cancelled":
            time.sleep(POLL_INTERVAL_S)
        process.kill()
        exit_code = process.wait()
        log.seek(0)
        output = log.read().decode(errors="replace").strip()
    for error_type, code in EXIT_CODES.items():
        if exit_code == code:
            raise error_type(output.splitlines()[-1])
    if exit_code:
        raise RankLostError(f"Rank {rank.index} exited with status {exit_code}:\n{output[-4000:]}")


def run_rank_process() -> None:
    """The entry point of a rank's process. It exits when its worker does, which closes its standard input."""
    rank: Rank = pickle.load(sys.stdin.buffer)
    call_when_stdin_closes(lambda: os._exit(1))
    from wavelocus.learning.process_group import join_process_group

    try:
        with join_process_group(rank.index, len(rank.hosts), rank.device, rank.write_file, rank.read_file):
            work = pickle.loads(rank.work)
            result = work(lambda *progress: rank.write_file("progress", json.dumps(progress).encode()))
            if rank.index == 0:
                rank.write_file("result", result)
    except (InputError, CorruptBlockError) as error:
        print(f"\n{error}", flush=True)
        os._exit(EXIT_CODES[type(error)])
    os._exit(0)  # An orderly shutdown of the group can deadlock, and the result is already stored.
