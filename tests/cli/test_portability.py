"""The entry points, and the code paths of Windows and macOS, which these tests select on any system."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from wavelocus import InputError, __version__
from wavelocus.readers import crash_isolation
from wavelocus.storage import files


def run_python(*arguments, **keywords):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, timeout=300, **keywords)


def test_module_entry_point_prints_version():
    process = run_python("-m", "wavelocus", "--version", text=True)
    assert (process.returncode, process.stdout) == (0, f"wavelocus {__version__}\n")


def test_output_escapes_characters_outside_code_page(tmp_path):
    arguments = "-m", "wavelocus", "init", "tube", "трубка"
    process = run_python(*arguments, cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert process.returncode == 0, process.stderr
    assert "трубка".encode("ascii", "backslashreplace") in process.stdout


CHILD_SCRIPT = """
import os, sys, time
from wavelocus.tasks.child_process import call_when_stdin_closes

call_when_stdin_closes(lambda: os._exit(7))
print(repr(sys.stdin.read()), flush=True)
time.sleep(300)
"""


def test_child_exits_with_parent_without_blocking_stdin():
    with subprocess.Popen([sys.executable, "-c", CHILD_SCRIPT], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout.readline().strip() == b"''"
        with pytest.raises(subprocess.TimeoutExpired):
            child.wait(0.2)
        child.stdin.close()
        assert child.wait(60) == 7


PARSER_MODULE = """
import os, re

def parse(file):
    action = file.read_text()
    file.with_suffix(".pid").write_text(str(os.getpid()))
    print("unfinished", end="")
    if action == "crash":
        os._exit(3)
    if action == "hang":
        re.fullmatch("(a|a)*b", "a" * 100)  # Holds the GIL.
    if action == "raise":
        raise ValueError
"""
PROBE_SCRIPT = """
import sys
from pathlib import Path
from mock_parser import parse
from wavelocus import InputError
from wavelocus.readers import crash_isolation

print("main")
crash_isolation.START_METHOD = "spawn"
for index, action in enumerate(sys.argv[1:]):
    crash_isolation.MIN_SPAWN_TIMEOUT_S = 1 if action == "hang" else 60
    (file := Path(str(index))).write_text(action)
    try:
        crash_isolation.probe_in_subprocess(parse, file)
    except InputError:
        print(action)
"""


def test_spawned_parser_process_is_reused_until_crash_or_timeout(tmp_path):
    (tmp_path / "mock_parser.py").write_text(PARSER_MODULE)
    (tmp_path / "main.py").write_text(PROBE_SCRIPT)
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}
    process = run_python("-Wd", "main.py", "read", "raise", "crash", "hang", "read", cwd=tmp_path, env=env, text=True)
    assert (process.stdout.split(), process.stderr) == (["main", "crash", "hang"], "")
    pids = [(tmp_path / f"{index}.pid").read_text() for index in range(5)]
    assert list(map(pids.index, pids)) == [0, 0, 0, 3, 4]


def test_file_is_accepted_if_spawned_process_cannot_import_parser(tmp_path, monkeypatch):
    monkeypatch.setattr(crash_isolation, "START_METHOD", "spawn")
    (tmp_path / "mock_parser.py").write_text(PARSER_MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    (file := tmp_path / "data").write_text("crash")
    crash_isolation.probe_in_subprocess(__import__("mock_parser").parse, file)
    assert not file.with_suffix(".pid").exists()


@pytest.mark.parametrize(("denied_s", "timeout_s"), [(0.1, 60), (60, 0.1)])
def test_store_write_retries_sharing_violation_until_timeout(tmp_path, monkeypatch, denied_s, timeout_s):
    store, replace, deadline = files.FileStore(tmp_path), Path.replace, time.monotonic() + denied_s

    def replace_after_deadline(source, target):
        if time.monotonic() < deadline:
            raise PermissionError("the file is open in another process")
        return replace(source, target)

    monkeypatch.setattr(files, "SHARING_TIMEOUT_S", timeout_s)
    monkeypatch.setattr(Path, "replace", replace_after_deadline)
    if denied_s < timeout_s:
        store.write_bytes("progress", b"1")
        assert store.read_bytes("progress") == b"1"
    else:
        with pytest.raises(InputError, match="open in another process"):
            store.write_bytes("progress", b"1")
        assert not list(tmp_path.iterdir())
