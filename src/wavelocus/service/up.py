"""``wavelocus up``: the server with its UI, the cluster with its dashboard, and every flow as a deployment."""

import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from dask.system import CPU_COUNT
from filelock import FileLock, Timeout

from wavelocus import __version__
from wavelocus.errors import InputError
from wavelocus.flows.registry import DEPLOYMENT_NAMES
from wavelocus.service import cluster, server
from wavelocus.service.app_directory import ServiceRecord, ensure_credential_file, get_app_directory, read_credential
from wavelocus.service.server import get_configured_api_url, use_server
from wavelocus.service.workers import WORKER_START_TIMEOUT_S
from wavelocus.storage.fingerprint import compute_fingerprint
from wavelocus.storage.process_identity import ProcessIdentity
from wavelocus.storage.store import Store

if TYPE_CHECKING:
    from prefect.deployments.runner import RunnerDeployment

    from wavelocus.service.schedules import Schedule

POLL_INTERVAL_S = 2
OUTAGE_POLL_COUNT = 3
"""Fewer consecutive failed polls are not reported, since a busy database causes some."""
ENTRYPOINT_MODULE = "wavelocus.service.deployed"


class _OwnServer(ExitStack):
    """The Prefect server that ``up`` starts, and starts again on the same port if it dies."""

    def __init__(self, log: Callable[[str], None]) -> None:
        super().__init__()
        self._log, self._port = log, 0

    def start_process(self, port: int) -> None:
        self.close()
        self._server = self.enter_context(server.start_server(port=port, ui=True))

    def wait_until_ready(self) -> str:
        self._port = urlsplit(api_url := self._server.wait_until_ready()).port or 0
        return api_url

    def restart_if_stopped(self) -> None:
        if self._server.process.poll() is not None:
            self._log(
                f"The Prefect server has stopped, and is started again. Its log is {get_app_directory() / 'server.log'}"
            )
            self.start_process(self._port)
            self.wait_until_ready()


def run_service(
    schedules_file: Path | None,
    *,
    store: str,
    workers: int | None,
    scheduler: str | None,
    port: int | None,
    announce: Callable[[dict[str, Any]], None],
    log: Callable[[str], None],
) -> None:
    """Serve until Ctrl-C or SIGTERM. ``announce`` gets the addresses when all services are ready."""
    needs_server = not (api_url := get_configured_api_url())
    from wavelocus.service.schedules import ScheduleFile, read_schedules
    from wavelocus.service.watchdog import Watchdog
    from wavelocus.tasks.notifications import NOTIFY_VARIABLE, Destination

    file = read_schedules(schedules_file) if schedules_file else ScheduleFile()
    schedules, opened = file.schedules, Store(store)
    watchdog = Watchdog(opened, file, Destination.from_environment(), log)
    os.environ.pop(NOTIFY_VARIABLE, None)  # No child process needs these secrets.
    if schedules:
        opened.create()
    _set_stop_handler(signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        _acquire_service_lock(stack)
        own_server = tls = dashboard = None
        if needs_server:
            own_server = stack.enter_context(_OwnServer(log))
            own_server.start_process(server.choose_port(port))
        if scheduler:
            cluster.connect_client(scheduler).close()
        else:
            local_cluster = stack.enter_context(cluster.start_local_cluster(credential=read_credential()))
            local_cluster.scale(workers or CPU_COUNT)
            scheduler, dashboard = local_cluster.scheduler_address, local_cluster.dashboard_link
            tls = cluster.get_client_tls(local_cluster)
        if own_server:
            use_server(api_url := own_server.wait_until_ready())
        if dashboard:
            local_cluster.wait_for_workers(workers or CPU_COUNT, timeout=WORKER_START_TIMEOUT_S)
        stack.enter_context(watchdog.run_in_background())
        service = ServiceRecord(
            owner=ProcessIdentity.current(),
            api_url=api_url if needs_server else None,
            scheduler=scheduler,
            tls=tls,
            fingerprint=compute_fingerprint(),
        )
        stack.enter_context(service.publish())
        addresses = {
            "ui": str(api_url).rstrip("/").removesuffix("/api"),
            "api": api_url,
            "dashboard": dashboard,
            "scheduler": scheduler,
            "credential_file": str(ensure_credential_file()) if needs_server or dashboard else None,
            "store": opened.url,
            "schedules": [schedule.name for schedule in schedules],
        }
        _serve_deployments(_create_deployments(schedules, opened.url), own_server, lambda: announce(addresses), log)


def _set_stop_handler(handler: Callable[..., object]) -> None:
    """Handle Ctrl-C and SIGTERM, and Ctrl-Break on Windows, where one process cannot send SIGTERM to another."""
    for name in ("SIGINT", "SIGTERM", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), handler)


def _acquire_service_lock(stack: ExitStack) -> None:
    try:
        stack.enter_context(FileLock(get_app_directory() / "up.lock", timeout=0))
    except Timeout:
        raise InputError(
            "`wavelocus up` is already running. Stop it, or give this one its own WAVELOCUS_HOME."
        ) from None


def _create_deployments(schedules: Sequence["Schedule"], store: str) -> list["RunnerDeployment"]:
    from prefect.deployments.runner import RunnerDeployment

    def create_deployment(flow: str, name: str, parameters: dict[str, Any], **options: Any) -> RunnerDeployment:
        options |= {"parameters": parameters | {"store": store}, "version": __version__, "paused": False}
        return RunnerDeployment.from_entrypoint(f"{ENTRYPOINT_MODULE}.{flow}", name, **options)

    return [create_deployment(flow, name, {}) for flow, name in DEPLOYMENT_NAMES.items()] + [
        create_deployment(each.timing.flow, each.name, each.parameters, schedules=[each.timing.to_prefect_schedule()])
        for each in schedules
    ]


def _serve_deployments(
    deployments: Sequence["RunnerDeployment"],
    own_server: _OwnServer | None,
    on_ready: Callable[[], None],
    log: Callable[[str], None],
) -> None:
    """Poll until ``KeyboardInterrupt``, through any outage of the server."""
    from httpx import HTTPError, HTTPStatusError
    from prefect import get_client
    from prefect.exceptions import PrefectException

    from wavelocus.service import runs
    from wavelocus.service.runner import DeploymentRunner

    is_ready, failure_count = False, 0
    with runs.disable_retries(), get_client(sync_client=True) as api:
        runner = DeploymentRunner(api, deployments, log)
        try:
            while True:
                try:
                    if own_server:
                        own_server.restart_if_stopped()
                    runner.register_deployments()
                    if not is_ready:
                        # On a user's server, another `up` may own the other deployments.
                        for old in api.read_deployments() if own_server else ():
                            if (old.entrypoint or "").startswith(
                                ENTRYPOINT_MODULE
                            ) and old.id not in runner.deployments:
                                api.delete_deployment(old.id)
                        on_ready()
                        is_ready = True
                    runner.poll_runs()
                    if failure_count >= OUTAGE_POLL_COUNT:
                        log("The Prefect server answers again.")
                    failure_count = 0
                except (HTTPError, PrefectException, OSError) as error:
                    if not is_ready and isinstance(error, HTTPStatusError) and error.response.is_client_error:
                        raise runs.create_server_error(api, error) from None
                    if (failure_count := failure_count + 1) == OUTAGE_POLL_COUNT:
                        log(f"Waiting for the Prefect server at {api.api_url}: {runs.format_error(error)}")
                time.sleep(POLL_INTERVAL_S)
        finally:
            with suppress(HTTPError, PrefectException):
                runner.stop_runs()
