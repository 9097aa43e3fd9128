"""The Dask cluster that wavelocus starts."""

import os
import platform
import resource

import dask
import numpy as np
import psutil
import pytest

from wavelocus.service.cluster import connect_client, get_client_tls, start_local_cluster


def test_killed_worker_is_replaced_after_lost_worker_timeout():
    # No process starts within 1 ms, which simulates a busy machine that exceeds Dask's default of 15 s.
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "1ms"}), start_local_cluster() as cluster:
        cluster.scale(1)
        with connect_client(cluster.scheduler_address, get_client_tls(cluster)) as client:
            killed = psutil.Process(client.submit(os.getpid, pure=False).result(timeout=60))
            killed.kill()
            assert client.submit(os.getpid, pure=False).result(timeout=60) != killed.pid


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
def test_worker_reuses_freed_memory():
    def measure_page_fault_bytes():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for _ in range(100):
            np.ones(2**20, np.uint8)
        return (resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before) * resource.getpagesize()

    with start_local_cluster() as cluster, connect_client(cluster.scheduler_address, get_client_tls(cluster)) as client:
        cluster.scale(1)
        assert client.submit(measure_page_fault_bytes).result(timeout=60) < 10 * 2**20
