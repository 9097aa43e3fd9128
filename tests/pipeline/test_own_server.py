"""Commands that start a Prefect server and a Dask cluster for themselves."""

import math
import os
import signal

import pytest

from tests.pipeline.commands import make_clean_environment, wait_until
from tests.pipeline.service import read_states
from tests.pipeline.studies import assert_same_data, count_committed_blocks, count_computed_blocks
from wavelocus.storage import maintenance
from wavelocus.storage.store import Store


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("user") / "home"


def test_concurrent_runs_agree_and_leave_no_processes(start, home, study, reference_run, tmp_path):
    arguments = "run", "locate", study, "--store", tmp_path, "--json", "--workers"
    runs = [start(*arguments, workers, env=make_clean_environment(home)) for workers in (1, 2)]

    def have_all_exited():
        for run in runs:
            run.record_sockets()
            if run.process.poll() is not None:
                run.assert_processes_ended()
        return all(run.process.poll() is not None for run in runs)

    wait_until(have_all_exited, "both runs")
    for run in runs:
        assert run.read_result()["cases"] == reference_run[0]["cases"]
        assert_same_data(run.read_result(), tmp_path, *reference_run)
        assert run.addresses == {"127.0.0.1"}
        assert "Flow run" not in run.read_stderr()
        assert "leaked" not in run.read_stderr()
        assert "Traceback" not in run.read_stderr()
    assert maintenance.verify_store(Store(tmp_path)) == {}
    assert read_states(home, "flow_run") == ["Completed"] * 2
    assert len(read_states(home, "task_run")) >= sum(
        sum(count_computed_blocks(run.read_result()["stages"]).values()) for run in runs
    )
    assert set(read_states(home, "task_run")) <= {"Completed", "Cached"}
    assert (home / "credential").stat().st_mode & 0o077 == home.stat().st_mode & 0o077 == 0


def test_killed_command_stops_child_processes_and_resumes(start, home, study, reference_run, tmp_path):
    arguments = "run", "locate", study, "--store", tmp_path, "--json", "--workers", 1
    killed = start(*arguments, env=make_clean_environment(home))
    killed.wait_until(lambda: count_committed_blocks(tmp_path, "features"), "a first block of features")
    killed.process.kill()
    killed.wait()
    assert len(killed.processes) >= 3
    wait_until(lambda: not killed.list_running_processes(), "the server and the worker to end")
    finished = count_committed_blocks(tmp_path, "features")

    result = start(*arguments, env=make_clean_environment(home)).read_result()
    assert_same_data(result, tmp_path, *reference_run)
    assert count_computed_blocks(result["stages"])["features"] == 3 - finished
    assert read_states(home, "flow_run")[-2:] == ["Crashed", "Completed"]
    assert "Running" not in read_states(home, "task_run")


def test_invalid_input_is_rejected_before_server_is_ready(start, home, study, tmp_path):
    run = start("run", "locate", study, "--method", "guess", cwd=tmp_path, env=make_clean_environment(home))
    assert run.wait() == 2
    assert run.read_stderr().startswith("error: There is no method 'guess'")
    run.assert_processes_ended()
    assert not list(tmp_path.iterdir())


def test_sigint_stops_run_and_child_processes(start, home, study, tmp_path):
    run = start(
        "run",
        "generate",
        study,
        "--kind=sem",
        "--cases=100000",
        "--store",
        tmp_path,
        "--workers=1",
        env=make_clean_environment(home),
    )
    run.wait_until(lambda: count_committed_blocks(tmp_path, "generate"), "a first block")
    os.killpg(run.process.pid, signal.SIGINT)
    assert run.wait() == 130
    run.assert_processes_ended()
    assert "Traceback" not in run.read_stderr()
    assert read_states(home, "flow_run")[-1] == "Crashed"


def test_demo_locates_hole_without_configuration(start, home, tmp_path):
    demo = start("demo", "--json", cwd=tmp_path, env=make_clean_environment(home))
    [defect] = demo.read_result()["cases"][0]["defects"]
    assert math.dist((defect["x_mm"], defect["y_mm"]), (150, 250)) < 10
    assert (tmp_path / "wavelocus-demo/report.html").is_file()
