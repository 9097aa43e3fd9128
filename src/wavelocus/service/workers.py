"""The Dask workers of one run. Dask is not imported until there is work for them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from wavelocus.service.app_directory import ServiceRecord

if TYPE_CHECKING:
    from distributed import Client, LocalCluster

WORKER_START_TIMEOUT_S = 300


class WorkerPool(ExitStack):
    """The requested cluster, else that of ``up``, else a local one that ends with the run."""

    def __init__(self, worker_count: int | None, scheduler: str | None, log: Callable[[str], None]) -> None:
        super().__init__()
        self._worker_count, self._scheduler, self._log = worker_count, scheduler, log
        self._client: Client | None = None
        self._local_cluster: LocalCluster | None = None

    def start_workers(self, job_count: int | None, preload: Sequence[str] = ()) -> Client:
        """Connect without waiting. By default a local cluster has one worker per job, and at most one per core."""
        from dask.system import CPU_COUNT

        self._client = self._client or self._connect_client(preload)
        if self._local_cluster:
            default_count = max(min(job_count or CPU_COUNT, CPU_COUNT), len(self._local_cluster.worker_spec))
            self._local_cluster.scale(self._worker_count or default_count)
        return self._client

    def get_client(self, job_count: int | None = None) -> Client:
        """As ``start_workers``, but wait until the local cluster's workers have started."""
        client = self.start_workers(job_count)
        if self._local_cluster:
            client.wait_for_workers(len(self._local_cluster.worker_spec), timeout=WORKER_START_TIMEOUT_S)
        elif not client.nthreads():
            self._log("Waiting for a worker to join the Dask scheduler.")
        return client

    def _connect_client(self, preload: Sequence[str]) -> Client:
        from wavelocus.service import cluster
        from wavelocus.storage.fingerprint import compute_fingerprint

        service, scheduler, tls = ServiceRecord.find_running(), self._scheduler, None
        if service and not self._worker_count and scheduler in (None, service.scheduler):
            if scheduler or service.fingerprint == compute_fingerprint():
                scheduler, tls = service.scheduler, service.tls
            else:
                self._log("The workers of `wavelocus up` run another version of wavelocus, so this run starts its own.")
        if not scheduler:
            self._local_cluster = self.enter_context(cluster.start_local_cluster(preload=preload))
            scheduler, tls = self._local_cluster.scheduler_address, cluster.get_client_tls(self._local_cluster)
        return self.enter_context(cluster.connect_client(scheduler, tls))
