"""Long runs of ``wavelocus up`` with a schedule that watches a study."""

import math
import shutil
from contextlib import ExitStack, closing

import numpy as np
import pytest
import xarray as xr
import yaml

from tests.pipeline.commands import wait_until
from tests.pipeline.monitoring import CaseFeed, kill_processes
from tests.pipeline.service import Service
from tests.pipeline.studies import write_case
from wavelocus import load_study
from wavelocus.monitoring.sensors import create_preprocessor
from wavelocus.service.session import run_flow
from wavelocus.signals.analytic import resample_analytic
from wavelocus.signals.baseline import fit_baseline
from wavelocus.signals.detection import detect_change
from wavelocus.storage.store import Store
from wavelocus.tasks.history import list_statuses

pytestmark = pytest.mark.scenario

CORROSION_CASE, CORROSION_MM = "case-012", (126.9, 233.4)
CLOCK_MODULE = """
from pathlib import Path

import psutil._pslinux as platform

read_boot_time = platform.boot_time
platform.boot_time = lambda: read_boot_time() + float(Path(__file__).with_name("step").read_text())
"""
"""Setting the clock moves the boot time that Linux reports. A test may not set the machine's clock."""


@pytest.fixture
def start_service(migrated_home, tmp_path):
    shutil.copytree(migrated_home, tmp_path / "home")
    with ExitStack() as stack:

        def start(schedule):
            service = stack.enter_context(closing(Service(tmp_path, {"wing": schedule}, workers=1)))
            service.wait_until_ready()
            return service

        yield start


def test_monitoring_resumes_after_clock_step_and_each_process_is_killed(start_service, receiver, tmp_path):
    feed = CaseFeed(tmp_path / "wing", tmp_path / "store", receiver)
    (tmp_path / "site").mkdir()
    (step_file := tmp_path / "site/step").write_text("0")
    (tmp_path / "site/sitecustomize.py").write_text(CLOCK_MODULE)
    service = start_service(feed.schedule)
    (tmp_path / "step").write_text("3600")
    (tmp_path / "step").replace(step_file)
    feed.add_cases()
    feed.wait_for_alarm()
    assert "failed" not in service.read_stderr()

    for command in ("prefect.engine", "spawn_main", "server_process"):
        feed.add_cases()
        feed.wait_for_first_block()
        processes = service.find_processes(command)
        assert processes
        kill_processes(processes)
        feed.wait_for_alarm()

    # The service dies once in the middle of a run, and once with an alarm that it could not deliver.
    for is_failing in (False, True):
        receiver.is_failing = is_failing
        feed.add_cases()
        if is_failing:
            wait_until(lambda log=service.read_stderr: "could not be delivered" in log(), "a delivery to fail")
        else:
            feed.wait_for_first_block()
        service.record_processes()
        service.process.kill()
        service.wait()
        wait_until(lambda killed=service: not killed.list_running_processes(), "its children to end")
        receiver.is_failing, service = False, start_service(feed.schedule)
        feed.wait_for_alarm()
    feed.assert_complete(service.api)


def test_crack_growth_gives_one_track_and_second_defect_another(start_service, receiver, shared, tmp_path):
    source, directory = shared / "recordings/crack-growth", tmp_path / "panel"
    directory.mkdir()
    values = yaml.safe_load((source / "study-features.yaml").read_text())
    values |= {"baseline": str(source / "baseline.nc"), "recordings": "inbox/*.nc"}
    (study := directory / "study.yaml").write_text(yaml.safe_dump(values))
    receiver.messages.clear()
    service = start_service({"flow": "watch", "cron": "0 0 29 2 *", "study": str(study), "notify": receiver.url})

    def add_case(name, case, **metadata):
        write_case(directory, name, case, **metadata)
        with service.connect():
            result = run_flow("watch", {"study": study, "settle_s": 0}, store=str(service.store))
        assert [case["id"] for case in result["cases"]] == [name]
        return list_statuses(Store(service.store))[0]

    cases = xr.load_dataset(source / "cases.nc")
    for index, name in enumerate(cases["case"].values):
        status = add_case(name, cases.isel(case=[index]))
    alarms = [(alarm.kind, int(alarm.case[-3:])) for alarm in status.monitor.alarms]
    [track] = (track.to_json() for track in status.tracks)
    assert alarms[0][0] == "damage"
    assert 7 <= alarms[0][1] <= 12, "the crack starts in case 7, and is 4 mm long in cases 10 to 12"
    assert {kind for kind, _ in alarms[1:]} == {"growth"}
    assert math.dist((track["x_mm"], track["y_mm"]), (160.5, 120)) < 10

    size_mm = track["size_mm"][-1]

    for week, index in enumerate((-3, -2, -1)):
        case = add_corrosion_echo(cases.isel(case=[index]), shared / "recordings/panel-riveted/study.yaml")
        status = add_case(f"corroded-{week}", case.drop_vars("measured_at"), measured_at=f"2030-01-0{week + 1}")
    first, second = (each.to_json() for each in status.tracks)
    assert (first["id"], first["cases"][-1]) == (track["id"], "corroded-2")
    assert math.dist((second["x_mm"], second["y_mm"]), CORROSION_MM) < 20
    assert [alarm.subject for alarm in status.monitor.alarms if alarm.kind == "damage"] == ["track 1", "track 2"]
    service.wait_until(lambda: len(receiver.messages) == len(status.monitor.alarms), "every message arrived")
    service.wait_until(lambda: len(service.api.list_alarm_events()) == len(receiver.messages), "every event arrived")
    assert service.read_stderr().count(" alarm for ") == len(receiver.messages)
    assert size_mm == pytest.approx(16, rel=0.3)


def add_corrosion_echo(case, study_file):
    """Add to ``case`` the residual of corrosion that was simulated on the same panel."""
    study = load_study(study_file)
    model = fit_baseline(study.baseline, preprocessor := create_preprocessor(study.setup))
    corroded, target = (
        detect_change(preprocessor(traces.values), model)
        for traces in (study.recordings["waveform"].sel(case=CORROSION_CASE), case["waveform"][0])
    )
    analytic, time_us = preprocessor.filter, np.tile(study.setup.sampling.time_us, (len(study.setup.paths), 1))
    echo = resample_analytic(
        target.alignment.restore(corroded.residual, analytic), analytic.time_us, time_us, analytic.centre_mhz
    )
    return case.assign(waveform=case["waveform"] + echo.real.astype(np.float32))
