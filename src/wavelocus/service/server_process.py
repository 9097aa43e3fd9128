"""The process of a Prefect server. It prints its port when it is ready, and exits when its standard input closes."""

import asyncio
import gc
import os
import socket
import sys
import time
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from wavelocus.tasks.child_process import call_when_stdin_closes

SHUTDOWN_TIMEOUT_S = 10


def main(host: str, port: int, ui: bool) -> None:
    gc.set_threshold(50_000)  # Garbage collection takes a third of Prefect's import time, and frees nothing.
    import uvicorn

    parent_pipe, sys.stdout = sys.stdout, sys.stderr
    server = uvicorn.Server(
        uvicorn.Config(lambda: _create_app(ui), factory=True, log_level="warning", timeout_keep_alive=60)
    )

    def exit_with_parent() -> None:
        server.should_exit = True
        time.sleep(SHUTDOWN_TIMEOUT_S if server.started else 0)
        os._exit(0)

    async def run_server() -> None:
        await _migrate_database(Path(os.environ["PREFECT_HOME"]))
        listener = socket.create_server((host, port))
        server_task = asyncio.create_task(server.serve([listener]))
        while not server.started and not server_task.done():
            await asyncio.sleep(0.02)
        if server.started:
            print(listener.getsockname()[1], file=parent_pipe, flush=True)
        await server_task
        os._exit(0)

    call_when_stdin_closes(exit_with_parent)
    asyncio.run(run_server())


def _create_app(ui: bool) -> object:
    from prefect.server.api.server import create_app

    return create_app(ephemeral=not ui)


async def _migrate_database(directory: Path) -> None:
    """Migrate the database under a lock. The version file skips the check, which takes seconds."""
    from prefect.server.database import provide_database_interface

    version_file, database = directory / "migrated", directory / "prefect.db"
    with FileLock(directory / "migration.lock"):
        if not (version_file.exists() and database.exists()):
            # An interrupted first migration leaves an incomplete schema, and no runs.
            for file in [version_file, *directory.glob("prefect.db*")]:
                file.unlink(missing_ok=True)
        elif version_file.read_text("utf-8") == version("prefect"):
            return
        await provide_database_interface().create_db()
        version_file.write_text(version("prefect"), "utf-8")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3] == "ui")
