"""Checking whether the process that owns a lease, a run or a service is still running."""

import socket
from pathlib import Path
from typing import Self

import psutil
from pydantic import BaseModel

BOOT_ID_FILE = Path("/proc/sys/kernel/random/boot_id")


class ProcessIdentity(BaseModel, frozen=True):
    """A process. Its ``token`` distinguishes it from a later process with the same id."""

    host: str
    pid: int
    token: str = ""

    @classmethod
    def current(cls) -> Self:
        process = psutil.Process()
        return cls(host=socket.gethostname(), pid=process.pid, token=_compute_token(process))

    def is_alive(self) -> bool | None:
        """Return None for a process on another host, or one that this user may not inspect."""
        if self.host != socket.gethostname():
            return None
        try:
            process = psutil.Process(self.pid)
            return _compute_token(process) == self.token and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False
        except psutil.AccessDenied:
            # Windows and macOS hide some details of other users' processes, and another user may share the store.
            return None


def _compute_token(process: psutil.Process) -> str:
    """psutil hashes the id and a start time that, unlike ``create_time()``, does not move when the clock is set.

    On Linux that time counts from the boot, so the token also names the boot.
    """
    boot_id = BOOT_ID_FILE.read_text("ascii").strip() if BOOT_ID_FILE.exists() else ""
    return f"{boot_id}:{hash(process)}"
