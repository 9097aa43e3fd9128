"""Starting a Prefect server on loopback in a child process, and pointing Prefect's client at a server."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from wavelocus.errors import InputError
from wavelocus.service.app_directory import get_app_directory, read_credential
from wavelocus.tasks.child_process import DETACHED

LOOPBACK = "127.0.0.1"
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}
CLIENT_DEFAULTS = {
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_FLOWS_HEARTBEAT_FREQUENCY": "30",
    "PREFECT_SERVER_EPHEMERAL_ENABLED": "false",
}
SERVER_SETTINGS = {
    "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": "",
    "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
    # Concurrent commands each run a server on the same database.
    "PREFECT_SERVER_DATABASE_TIMEOUT": "60",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "1",
    "PREFECT_SERVER_SERVICES_FOREMAN_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_PAUSE_EXPIRATIONS_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "20",
    "PREFECT_SERVER_UI_API_URL": "/api",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}
STOP_TIMEOUT_S = 15
DEFAULT_PORT = 4200


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[str]

    def wait_until_ready(self) -> str:
        """Block until the server accepts requests, and return its API URL."""
        assert self.process.stdout
        if not (port := self.process.stdout.readline().strip()):
            raise OSError(f"The Prefect server did not start. Its log is {get_app_directory() / 'server.log'}")
        return f"http://{LOOPBACK}:{int(port)}/api"


@contextmanager
def start_server(*, port: int = 0, ui: bool = False) -> Iterator[Server]:
    """Start a server without blocking. It ends with this process, and runs schedules only with ``ui``."""
    directory = get_app_directory() / "prefect"
    directory.mkdir(mode=0o700, exist_ok=True)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    overrides = {
        "PYTHONUTF8": "1",
        "PREFECT_HOME": str(directory),
        "PREFECT_SERVER_API_AUTH_STRING": read_credential(),
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(directory / "ui"),
    }
    with (get_app_directory() / "server.log").open("ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "wavelocus.service.server_process", LOOPBACK, str(port), "ui" if ui else "api"],
            # Isolated from prefect.toml and .env files, and from Ctrl-C, so that runs can report their final state.
            cwd=directory,
            **DETACHED,
            env=inherited | NO_TELEMETRY | SERVER_SETTINGS | overrides,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            encoding="utf-8",
        )
    try:
        yield Server(process)
    finally:
        try:
            process.communicate(timeout=STOP_TIMEOUT_S)
        finally:
            process.kill()
            process.wait()


def choose_port(requested_port: int | None) -> int:
    """Return ``requested_port``; by default Prefect's default port if it is free, else 0 for any free port."""
    port = DEFAULT_PORT if requested_port is None else requested_port
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        if requested_port is None:
            return 0
        raise InputError(f"Cannot listen on port {port}: {error.strerror}. Choose another with --port.") from None
    return port


def get_configured_api_url() -> str | None:
    """Return the API URL from the user's environment or Prefect profile. Call this before Prefect is imported."""
    os.environ.update(CLIENT_DEFAULTS | dict(os.environ) | NO_TELEMETRY)
    from prefect.settings import get_current_settings

    return get_current_settings().api.url


def use_server(api_url: str) -> None:
    """Point this process and its children at a server that wavelocus started."""
    from prefect.context import refresh_global_settings_context

    os.environ.update(PREFECT_API_URL=api_url, PREFECT_API_AUTH_STRING=read_credential())
    # The credential must not travel through a proxy.
    bypass = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), LOOPBACK]))
    os.environ.update(no_proxy=bypass, NO_PROXY=bypass)
    refresh_global_settings_context()
