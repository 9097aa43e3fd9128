"""``wavelocus up``"""

import sys
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from wavelocus.cli.options import JsonOption, SchedulerOption, StoreOption, WorkersOption, validate_cluster_options
from wavelocus.cli.output import exit_on_io_error, log_message, print_json


def start_service(
    schedules: Annotated[Path | None, typer.Argument(metavar="[SCHEDULES]", help="A YAML file of schedules.")] = None,
    store: StoreOption = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="The UI's port; 4200 if that is free.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Run a Prefect server with its UI, a Dask cluster and the schedules, until Ctrl-C."""
    validate_cluster_options(workers, scheduler)
    log_message("Starting the Prefect server and the Dask cluster")
    from wavelocus.service import up as service
    from wavelocus.storage.store import resolve_store_location

    def print_status(addresses: dict[str, Any]) -> None:
        (print_json if as_json else _print_addresses)(addresses)
        sys.stdout.flush()

    with exit_on_io_error():
        service.run_service(
            schedules,
            store=resolve_store_location(store),
            workers=workers,
            scheduler=scheduler,
            port=port,
            announce=print_status,
            log=lambda line: log_message(f"{datetime.now():%Y-%m-%d %H:%M:%S} {line}"),
        )
    log_message("Stopped.")


def _print_addresses(addresses: dict[str, Any]) -> None:
    file = addresses["credential_file"]
    lines = {
        "Prefect UI": addresses["ui"],
        "Dask dashboard": addresses["dashboard"],
        "Dask scheduler": addresses["scheduler"],
        "Store": addresses["store"],
        "Schedules": ", ".join(addresses["schedules"]) or "none",
        "Sign in": file and f"with the user:password line in {file}",
    }
    for label, value in lines.items():
        if value:
            print(f"{label:16}{value}")
    print("Ready. `wavelocus run` commands now use these. Press Ctrl-C to stop.")
