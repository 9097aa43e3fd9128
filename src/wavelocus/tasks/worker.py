"""The entry point of a task on a Dask worker. It does not import Prefect."""

import os
import pickle
import sys

from distributed import CancelledError, get_worker

from wavelocus.errors import InputError
from wavelocus.jit import report_compilation
from wavelocus.storage.fingerprint import compute_fingerprint, is_source_unchanged
from wavelocus.storage.store import Store
from wavelocus.tasks.stage import Artifact, Job


def execute_artifact(pickled: bytes, store_url: str, topic: str, job_count: int) -> tuple[float, float]:
    """Compute an artifact as one of ``job_count`` concurrent jobs, and publish its progress under ``topic``.

    Unpickling an artifact imports its code. Dask would do that in its own thread, while an earlier job may also be
    importing, and two threads that import numba concurrently can each receive a partly initialized module.
    """
    artifact: Artifact = pickle.loads(pickled)
    store, worker, provenance = Store(store_url), get_worker(), artifact.provenance
    if not store.exists():
        raise InputError(f"A worker cannot see the store {store_url}. Give --store a shared directory or a URL.")
    is_same_code = is_source_unchanged() and compute_fingerprint(provenance.code) == provenance.fingerprint
    if provenance.code and not is_same_code:
        raise InputError(
            f"A worker refused the stage {provenance.stage!r}: its wavelocus source or numeric libraries differ from "
            "this command's. Install the same versions on every worker, and restart the workers."
        )
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(get_thread_count(job_count))

    task = worker.state.tasks[worker.get_current_task()]

    def report_progress(fraction: float, message: str) -> None:
        if task.state == "cancelled":
            # Dask cannot stop a thread, so a cancelled training would otherwise occupy the worker for hours.
            raise CancelledError
        worker.log_event(topic, [artifact.key, float(fraction), message])

    try:
        with report_compilation(lambda line: worker.log_event(topic, [artifact.key, None, line])):
            return artifact.execute(Job(store, artifact.key, report_progress))
    finally:
        is_source_unchanged()  # Checks the modules that the job imported, before a later edit can change them.


def get_thread_count(job_count: int) -> int:
    """Return torch's thread count per job. On a cluster that wavelocus started, concurrent jobs divide the cores."""
    if core_count := os.environ.get("WAVELOCUS_CORES"):
        return max(1, int(core_count) // job_count)
    return int(os.environ.get("OMP_NUM_THREADS") or 1)
