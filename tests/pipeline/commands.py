"""Running commands, and monitoring their processes."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

TIMEOUT_S = 400


def wait_until(condition, description, interval_s=0.25):
    deadline = time.monotonic() + TIMEOUT_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {description}"
        time.sleep(interval_s)
    return value


def make_clean_environment(home, **overrides):
    """Return the environment without the developer's server, store and cloud settings."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PREFECT_", "WAVELOCUS_", "AWS_", "DASK_"))}
    settings = {"WAVELOCUS_HOME": str(home), "PREFECT_HOME": str(home / "profile"), "OMP_NUM_THREADS": "1"}
    return inherited | settings | overrides


class Command:
    """A running program, with the processes, arguments and addresses that have been recorded for it."""

    def __init__(self, *arguments, env, program="wavelocus", **keywords):
        self._stdout, self._stderr = (tempfile.TemporaryFile("a+") for _ in range(2))  # noqa: SIM115
        command = [Path(sys.executable).parent / program, *map(str, arguments)]
        self.process = psutil.Popen(
            command, env=env, stdout=self._stdout, stderr=self._stderr, start_new_session=True, **keywords
        )
        self.processes, self.arguments, self.addresses, self.listening_ports = {self.process}, set(), set(), set()

    def read_stdout(self):
        return os.pread(self._stdout.fileno(), 10**8, 0).decode()

    def read_stderr(self):
        return os.pread(self._stderr.fileno(), 10**8, 0).decode()

    def record_processes(self):
        with suppress(psutil.Error):
            self.processes.update(children := self.process.children(recursive=True))
            self.arguments.update(argument for child in children for argument in child.cmdline())

    def record_sockets(self):
        self.record_processes()
        for process in self.list_running_processes():
            with suppress(psutil.Error):
                for connection in process.net_connections():
                    self.addresses.update(address.ip for address in (connection.laddr, connection.raddr) if address)
                    if connection.status == psutil.CONN_LISTEN:
                        self.listening_ports.add(connection.laddr.port)

    def wait_until(self, condition, description):
        def check_condition():
            self.record_processes()
            has_ended = self.process.poll() is not None
            value = condition()
            assert value or not has_ended, f"exited before {description}:\n{self.read_stderr()}"
            return value

        return wait_until(check_condition, description)

    def wait(self):
        self.wait_until(lambda: self.process.poll() is not None, "the process to exit")
        return self.process.returncode

    def read_result(self):
        assert self.wait() == 0, self.read_stderr()
        return json.loads(self.read_stdout())

    def find_workers(self):
        return self.find_processes("spawn_main")

    def find_processes(self, text):
        def matches_text(process):
            with suppress(psutil.Error):
                return text in " ".join(process.cmdline())

        self.record_processes()
        return list(filter(matches_text, self.list_running_processes()))

    def list_running_processes(self):
        def is_running(process):
            with suppress(psutil.Error):
                return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

        return list(filter(is_running, self.processes))

    def assert_processes_ended(self):
        """Multiprocessing's resource tracker exits only after its parent has, so it alone may still be running."""
        running = self.list_running_processes()
        for process in running:
            with suppress(psutil.Error):
                assert not (command := " ".join(process.cmdline())) or "resource_tracker" in command
        wait_until(lambda: not self.list_running_processes(), "the resource tracker to exit")

    def close(self):
        self.record_processes()
        for process in self.list_running_processes():
            with suppress(psutil.Error):
                process.kill()
        with suppress(subprocess.TimeoutExpired, psutil.Error):
            self.process.wait(10)
        self._stdout.close()
        self._stderr.close()


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
