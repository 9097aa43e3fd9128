"""Ending a child process together with its parent."""

import os
import subprocess
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

DETACHED: dict[str, Any] = {
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
}
"""The arguments of ``Popen`` that keep the terminal's Ctrl-C from a child."""
CHILD_VARIABLE = "WAVELOCUS_EXIT_WITH_PARENT"
"""Set for a deployed run whose standard input is a pipe from ``wavelocus up``."""


def call_when_stdin_closes(callback: Callable[[], object]) -> None:
    """Call ``callback`` in a thread when the parent closes this process's standard input, or is killed.

    The pipe moves to a private descriptor. On Windows a pending read blocks every other operation on the same pipe,
    and loading an extension module can query the standard input, so an import would hang.
    """
    pipe = os.dup(0)
    with Path(os.devnull).open("rb") as null_device:
        os.dup2(null_device.fileno(), 0)

    def wait_for_end_of_file() -> None:
        os.read(pipe, 1)
        callback()

    threading.Thread(target=wait_for_end_of_file, daemon=True).start()
