"""A Dask cluster on loopback. A scheduler runs any code that it receives, so clients need its TLS key."""

import hmac
import logging
import os
from base64 import b64encode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Security
from tornado.web import Application, RequestHandler

from wavelocus.errors import InputError
from wavelocus.service.server import LOOPBACK

CONNECT_TIMEOUT_S = 20
DASK_SETTINGS: dict[str, Any] = {
    "distributed.worker.http.routes": [],
    # After this timeout Dask removes a dead worker permanently, even while its replacement is starting.
    "distributed.deploy.lost-worker-timeout": "3650d",
    # Dask makes glibc release freed memory immediately. The page faults then take half of a simulation's time.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 256 * 2**20,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 32 * 2**20,
    # At their default intervals, these monitors use 5 % of a core in each idle process.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "2s",
}
PRELOAD = [
    # Ctrl-C reaches the whole process group. Only the command handles it, and then stops its workers.
    "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)",
    # Garbage collection takes a third of the numeric libraries' import time, and frees nothing.
    "import gc; gc.set_threshold(50_000)",
    "wavelocus.tasks.worker",
]


@contextmanager
def start_local_cluster(*, preload: Sequence[str] = (), credential: str | None = None) -> Iterator[LocalCluster]:
    """Start a cluster to which ``scale`` adds single-threaded workers. It has a dashboard only with ``credential``."""
    settings: dict[str, object] = DASK_SETTINGS | ({} if credential else {"distributed.scheduler.http.routes": []})
    with (
        dask.config.set(settings),
        LocalCluster(
            n_workers=0,
            threads_per_worker=1,
            processes=True,
            memory_limit=0,
            host=LOOPBACK,
            security=True,
            dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": credential is not None},
            silence_logs=logging.CRITICAL,
            preload=[*PRELOAD, *preload],
            env={"WAVELOCUS_CORES": os.environ.get("OMP_NUM_THREADS") or str(CPU_COUNT)},
        ) as cluster,
    ):
        if credential is not None:
            _require_authentication(cluster, credential)
        yield cluster


def connect_client(address: str, tls: dict[str, str] | None = None) -> Client:
    """``tls`` comes from ``get_client_tls``; without it, Dask's own configuration applies."""
    try:
        return Client(address, security=Security(**tls or {}), timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"Cannot reach the Dask scheduler at {address}: {error}. Check --scheduler.") from None


def get_client_tls(cluster: LocalCluster) -> dict[str, Any]:
    names = ("require_encryption", "tls_ca_file", "tls_client_cert", "tls_client_key")
    return {name: getattr(cluster.security, name) for name in names}


class _UnauthorizedHandler(RequestHandler):
    def prepare(self) -> None:
        self.set_status(401)
        self.set_header("WWW-Authenticate", 'Basic realm="wavelocus"')
        self.finish()


def _require_authentication(cluster: LocalCluster, credential: str) -> None:
    """Reject dashboard requests without ``credential`` or from another origin. Dask has no authentication."""
    assert cluster.scheduler
    application, unauthorized = cluster.scheduler.http_application, Application([(".*", _UnauthorizedHandler)])
    find_handler, expected = application.find_handler, b"Basic " + b64encode(credential.encode())

    def find_authenticated_handler(request: Any, **keywords: Any) -> Any:
        own_origin = f"http://{request.host}"
        header = request.headers.get("Authorization", "").encode()
        is_authorized = (
            hmac.compare_digest(header, expected) and request.headers.get("Origin", own_origin) == own_origin
        )
        return (find_handler if is_authorized else unauthorized.find_handler)(request, **keywords)

    application.find_handler = find_authenticated_handler
