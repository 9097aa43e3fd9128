"""Running one flow: on the user's own server, on that of ``wavelocus up``, or on a temporary one."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from wavelocus.service import server
from wavelocus.service.app_directory import ServiceRecord
from wavelocus.service.server import get_configured_api_url, use_server
from wavelocus.service.workers import WorkerPool


def run_flow(
    name: str,
    parameters: dict[str, Any],
    *,
    store: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    log: Callable[[str], None] = lambda line: None,
) -> dict[str, Any]:
    """Run a flow to completion, and stop the server and the workers that were started for it."""
    service = ServiceRecord.find_running()
    service_url = service.api_url if service else None
    with ExitStack() as servers, WorkerPool(workers, scheduler, log) as pool:
        # A server takes seconds to start, so it starts before the slow imports, including that of Prefect's profile.
        has_server = service_url or os.environ.get("PREFECT_API_URL")
        temporary_server = None if has_server else servers.enter_context(server.start_server())

        from wavelocus.flows.dry_run import dry_run_flow
        from wavelocus.storage.fingerprint import EXTERNAL_CODE
        from wavelocus.storage.store import Store, resolve_store_location
        from wavelocus.tasks.pipeline import count_parallel_jobs

        opened = Store(resolve_store_location(store))
        # While it starts, validate the input, and let the required workers import their modules.
        if temporary_server and (job_count := count_parallel_jobs(missing := dry_run_flow(name, opened, parameters))):
            modules = {module for artifact in missing for module in artifact.provenance.code}
            pool.start_workers(job_count, sorted(modules - {EXTERNAL_CODE}))
        if get_configured_api_url():
            servers.close()
            temporary_server = None
        elif service_url:
            use_server(service_url)
        elif temporary_server:
            log("Starting a Prefect server for this command. `wavelocus up` keeps one running.")

        from wavelocus.flows.prefect_flow import create_prefect_flow
        from wavelocus.service import runs

        if temporary_server:
            use_server(temporary_server.wait_until_ready())
        servers.enter_context(runs.report_to_server())
        return create_prefect_flow(name, pool.get_client, log, is_temporary_server=bool(temporary_server))(
            store=opened.url, **parameters
        )
