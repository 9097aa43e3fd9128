"""Parsing a file in a child process.

One wrong byte can crash SciPy's MATLAB parser or send HDF5 into an infinite loop. Python can catch neither.
"""

import atexit
import faulthandler
import gc
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from tblib import pickling_support

from wavelocus.errors import InputError

START_METHOD = "fork" if sys.platform == "linux" else "spawn"
"""A fork needs no imports, which take a new interpreter half a second. Windows lacks it, and on macOS it is unsafe."""
MIN_CPU_TIMEOUT_S = 2
BYTES_PER_CPU_S = 3e5
WALL_TIMEOUT_S = 120
MIN_SPAWN_TIMEOUT_S = 60
"""Wall time, since there is no portable CPU timer. It allows for imports and for a slow disk."""

T = TypeVar("T")
Parser = Callable[[Path], object]
_idle_processes: list[subprocess.Popen[bytes]] = []


def probe_in_subprocess(parse: Parser, file: Path) -> None:
    """Reject ``file`` if ``parse``, which must be picklable, crashes or times out.

    Exceptions are left to the parent's own parse.
    """
    status = file.stat()
    if not _exits_normally(parse, file.absolute(), status.st_size, status.st_mtime_ns):
        raise InputError("the file is corrupt: the parser process crashed or timed out. Copy or export it again.")


def parse_in_subprocess(parse: Callable[[Path], T], file: Path) -> T:
    """Return the result of ``parse``, or raise its exception, without running it in this process.

    This is for a parser that may read outside its memory, which can crash one process and not another.
    """
    with TemporaryDirectory() as directory:
        outcome_path = Path(directory, "outcome.pickle")
        probe_in_subprocess(partial(_save_outcome, parse, outcome_path), file)
        if not outcome_path.exists():
            return parse(file)  # The child did not start, or was blocked.
        outcome = pickle.loads(outcome_path.read_bytes())
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _save_outcome(parse: Parser, outcome_path: Path, file: Path) -> None:
    try:
        outcome = parse(file)
    except Exception as error:
        pickling_support.install(error)  # The traceback tells a corrupt file from a bug in the reader.
        outcome = error
    partial_path = outcome_path.with_suffix(".partial")
    partial_path.write_bytes(pickle.dumps(outcome))
    partial_path.rename(outcome_path)


@lru_cache(maxsize=4096)
def _exits_normally(parse: Parser, file: Path, size: int, modified_ns: int) -> bool:
    parse_time_s = min(size / BYTES_PER_CPU_S, WALL_TIMEOUT_S / 2)
    if START_METHOD == "fork":
        return _parse_in_fork(parse, file, MIN_CPU_TIMEOUT_S + parse_time_s)
    return _parse_in_spawned_process(parse, file, MIN_SPAWN_TIMEOUT_S + parse_time_s)


def _parse_in_fork(parse: Parser, file: Path, cpu_timeout_s: float) -> bool:
    if sys.platform == "win32":
        raise NotImplementedError("Windows has no fork")
    if not (child_pid := os.fork()):
        try:
            import resource

            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            faulthandler.disable()
            for number in (signal.SIGPROF, signal.SIGALRM):
                signal.signal(number, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_PROF, cpu_timeout_s)
            signal.alarm(WALL_TIMEOUT_S)
            parse(file)
        finally:
            os._exit(0)
    # SIGALRM means that the child was blocked, by a slow disk or an inherited lock, so the file may be valid.
    return os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]) in (0, -signal.SIGALRM)


def _parse_in_spawned_process(parse: Parser, file: Path, timeout_s: float) -> bool:
    """The process is reused for later files. ``multiprocessing`` would run the caller's main script again."""
    request = pickle.dumps((parse, file, timeout_s))
    try:
        process = _idle_processes.pop()
    except IndexError:
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve_requests; serve_requests()"]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert process.stdin
    assert process.stdout
    has_started = has_finished = False
    try:
        with suppress(OSError):
            process.stdin.write(request)
            process.stdin.flush()
        has_started = b"started\n" in process.stdout
        has_finished = b"finished\n" in process.stdout
    finally:
        (_idle_processes.append if has_finished else _stop_process)(process)
    # A process that ends before it opens the file is no evidence against the file.
    return has_finished or not has_started


def serve_requests() -> None:
    """The entry point of a spawned process. It ends with ``EOFError`` when its parent exits."""
    while True:
        parse, file, timeout_s = pickle.load(sys.stdin.buffer)
        # Unlike a Python thread, this timer also runs while a parser holds the GIL.
        faulthandler.dump_traceback_later(timeout_s, exit=True)
        _send_reply(b"started")
        with suppress(Exception):
            parse(file)
        gc.collect()  # Closes the file, which Windows and HDF5 would keep locked.
        faulthandler.cancel_dump_traceback_later()
        _send_reply(b"finished")


def _send_reply(reply: bytes) -> None:
    """The reply has its own line, whatever a parser has printed."""
    sys.stdout.buffer.write(b"\n" + reply + b"\n")
    sys.stdout.buffer.flush()


def _stop_process(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), process:
        process.kill()


@atexit.register
def _stop_idle_processes() -> None:
    while _idle_processes:
        _stop_process(_idle_processes.pop())
