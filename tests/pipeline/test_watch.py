"""The flow `watch`, on recordings that are added over time."""

import math
import os
import re
import shutil
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import yaml

from tests.pipeline.receiver import Receiver
from tests.pipeline.studies import EXAMPLE, make_plate_cases, write_case, write_study
from wavelocus import InputError
from wavelocus import locate as locate_directly
from wavelocus.flows.locate import locate
from wavelocus.flows.watch import watch
from wavelocus.readers.study import load_study
from wavelocus.service import watchdog
from wavelocus.service.schedules import read_schedules
from wavelocus.storage import maintenance
from wavelocus.storage.store import Store
from wavelocus.tasks import change_detection
from wavelocus.tasks.change_detection import CaseChanges
from wavelocus.tasks.pipeline import Pipeline


def test_watch_inspects_each_case_once_and_only_when_complete(tmp_path):
    shutil.copytree(EXAMPLE.parent, directory := tmp_path / "wing")
    study = directory / "study.yaml"
    study.write_text(re.sub(r"damaged/(\S+csv)", r"'inbox/{case}/\1'", study.read_text()) + "region: {step_mm: 4}\n")

    def run_watch(settle_s=0, **keywords):
        result = watch(Pipeline(tmp_path / "store"), study, settle_s=settle_s, **keywords)
        return [case["id"] for case in result["cases"]], result["waiting"], result["history"]

    assert run_watch() == ([], [], [])
    shutil.copytree(directory / "baseline", directory / "inbox/monday", copy_function=shutil.copy)
    assert run_watch(settle_s=3600) == ([], ["monday"], [])
    assert run_watch()[:2] == (["monday"], [])

    # This one sorts first, and arrives in three steps: a file is absent, then truncated, then complete.
    shutil.copytree(directory / "damaged", friday := directory / "inbox/friday", copy_function=shutil.copy)
    content = (friday / "4-5.csv").read_bytes()
    (friday / "4-5.csv").unlink()
    assert run_watch()[:2] == ([], ["friday"])
    (friday / "4-5.csv").write_bytes(content[: len(content) * 9 // 10])
    assert run_watch()[:2] == ([], ["friday"])
    (friday / "4-5.csv").write_bytes(content)
    assert run_watch()[:2] == (["friday"], [])

    shutil.rmtree(directory / "inbox/monday")
    store = Store(tmp_path / "store")
    (Path(store.get_path(store.list_records("history")[0].key)) / "zarr.json").unlink()
    assert maintenance.verify_store(store)
    maintenance.prune_store(store, maintenance.list_removals(store))
    new, _, history = run_watch(out=tmp_path / "out")
    assert new == []
    assert [(row["id"], row["damage"]) for row in history] == [("monday", False), ("friday", True)]
    assert abs(pd.Timestamp(history[1]["time"], tz="UTC").timestamp() - time.time()) < 3600
    assert "Latest recording: damage" in (tmp_path / "out/report.html").read_text()
    assert (tmp_path / "out/history.png").is_file()


def test_watch_adds_new_cases_of_growing_file_at_measured_times(tmp_path):
    study = write_study(tmp_path, 1)
    for count in (2, 3):
        times = pd.date_range("2026-03-01", periods=count, freq="-1D")
        cases = make_plate_cases(count)[0].assign_coords(measured_at=("case", times))
        cases.to_netcdf(tmp_path / "cases.nc", engine="h5netcdf")
        result = watch(Pipeline(tmp_path / "store"), study, settle_s=0)
    assert [case["id"] for case in result["cases"]] == ["c002"]
    assert [row["time"][:10] for row in result["history"]] == ["2026-02-27", "2026-02-28", "2026-03-01"]


def test_watch_inspects_incomplete_case_after_timeout(tmp_path, monkeypatch):
    study = write_study(tmp_path, 2)
    cases = make_plate_cases(2)[0]
    cases["waveform"][1, 0] = math.nan
    cases.to_netcdf(tmp_path / "cases.nc", engine="h5netcdf")
    assert watch(Pipeline(tmp_path / "store"), study, settle_s=0)["waiting"] == ["c001"]
    monkeypatch.setattr(change_detection, "INCOMPLETE_TIMEOUT_S", 0)
    [case] = watch(Pipeline(tmp_path / "store"), study, settle_s=0)["cases"]
    assert case["id"] == "c001"
    assert case["warnings"]


def test_watch_observes_files_without_change_time(tmp_path, monkeypatch):
    study, delays_s = load_study(write_study(tmp_path, 1), lazy=True), []

    def touch_during_first_delay(delay_s):
        if not delays_s:
            os.utime(tmp_path / "cases.nc", (1, 1))
        delays_s.append(delay_s)

    clock = SimpleNamespace(time=lambda: time.time() + 1000, sleep=touch_during_first_delay)
    monkeypatch.setattr(change_detection, "time", clock)
    monkeypatch.setattr(change_detection, "HAS_CHANGE_TIME", False)
    assert CaseChanges.from_study(study, [], {}, settle_s=30).waiting == ["c000"]
    changes = CaseChanges.from_study(study, [], {}, settle_s=30)
    history = [entry.model_copy(update={"source": ("block", entry.id)}) for entry in changes.entries]
    assert [entry.id for entry in history] == ["c000"]
    assert not CaseChanges.from_study(study, history, changes.stamps, settle_s=30).entries
    assert delays_s == [30, 30]


@pytest.fixture
def inbox_study(tmp_path):
    """A study whose cases are the files ``inbox/{case}.npy``, and a function that watches it."""
    study = write_study(tmp_path / "wing", 1)
    setup, values = load_study(study).setup, yaml.safe_load(study.read_text())
    entry = {"file": "inbox/{case}.npy", "paths": list(map(list, setup.paths)), "dims": ["path", "time"]}
    study.write_text(yaml.safe_dump(values | {"recordings": entry | {"sample_rate_mhz": 5, "start_us": -20}}))
    (study.parent / "inbox").mkdir()

    def run_watch(study=study, **keywords):
        return watch(Pipeline(tmp_path / "store"), study, "weighted", settle_s=0, **keywords)

    return study, run_watch


def list_verdicts(result):
    return [(row["id"], row["damage"]) for row in result["history"]]


def test_changed_recording_baseline_and_option_are_judged_again(inbox_study):
    (study, run_watch), (cases, baseline) = inbox_study, make_plate_cases(3)
    damaged, undamaged, _ = cases["waveform"].values
    np.save(file := study.parent / "inbox/a.npy", undamaged)
    assert list_verdicts(run_watch()) == [("a", False)]
    stat = file.stat()
    np.save(file, damaged)
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    result = run_watch(confirm="1 of 1")
    assert (list_verdicts(result), [alarm["kind"] for alarm in result["alarms"]]) == ([("a", True)], ["damage"])

    file.unlink()
    cases.isel(case=[2]).to_netcdf(study.parent / "baseline.nc", engine="h5netcdf")
    assert list_verdicts(run_watch(confirm="1 of 1")) == [("a", False)]
    baseline.to_netcdf(study.parent / "baseline.nc", engine="h5netcdf")
    restored = run_watch(confirm="1 of 1")
    assert (restored["history"], restored["alarms"]) == (result["history"], [])
    assert (
        run_watch(options={"steadiness_pct": 20})["history"][0]["damage_index"]
        < result["history"][0]["damage_index"] / 2
    )


def test_emptied_inbox_changes_nothing_although_it_set_the_time_axis(inbox_study, tmp_path):
    study, run_watch = inbox_study
    np.save(file := study.parent / "inbox/short.npy", make_plate_cases(1)[0]["waveform"].values[0, :, :1500])
    before = run_watch()
    file.unlink()
    assert run_watch() == before | {"cases": []}
    study.write_text(study.read_text().replace("baseline: baseline.nc", ""))
    assert run_watch() == before | {"cases": []}


def test_renamed_file_and_directory_keep_history_but_copy_starts_its_own(inbox_study, tmp_path):
    (study, run_watch), traces = inbox_study, make_plate_cases(3)[0]["waveform"].values
    for name, index in (("first", 0), ("latest", 2)):
        np.save(study.parent / f"inbox/{name}.npy", traces[index])
    before = run_watch()
    (study.parent / "inbox/first.npy").unlink()
    (study.parent / "inbox/latest.npy").rename(study.parent / "inbox/second.npy")
    np.save(study.parent / "inbox/latest.npy", traces[1])
    moved = study.parent.rename(tmp_path / "moved") / study.name
    after = run_watch(moved)
    assert list_verdicts(after) == [("first", True), ("second", True), ("latest", False)]
    assert ([case["id"] for case in after["cases"]], after["alarms"]) == (["latest"], [])
    assert after["tracks"] == [before["tracks"][0] | {"cases": ["first", "second"]}]
    shutil.copytree(moved.parent, study.parent)
    assert len(run_watch()["history"]) == 2
    assert len(run_watch(moved)["history"]) == 3


def test_dated_baseline_keeps_earlier_verdicts_in_every_entry_point(tmp_path):
    study, cases = write_study(tmp_path, 1, "inbox/*.nc"), make_plate_cases(5)[0]
    # The repair leaves the plate in the state that was damage before it.
    for name, index, day in (("sound", 1, 1), ("holed", 0, 2), ("repaired", 2, 4), ("changed", 3, 5)):
        write_case(tmp_path, name, cases.isel(case=[index]), measured_at=f"2026-03-0{day}")
    cases.isel(case=[4]).to_netcdf(tmp_path / "repair.nc", engine="h5netcdf")
    run_watch = partial(watch, study=study, method="weighted", settle_s=0, confirm="1/1")
    assert [row["damage"] for row in run_watch(Pipeline(tmp_path / "store"))["history"]] == [False, True, True, False]

    values, dated = yaml.safe_load(study.read_text()), {"file": "repair.nc", "valid_from": "2026-03-03"}
    study.write_text(yaml.safe_dump(values | {"baseline": ["baseline.nc", dated], "report": {"asset": "<b>Wing"}}))
    result, expected = (
        run_watch(Pipeline(tmp_path / "store"), out=tmp_path / "out"),
        {"sound": False, "holed": True, "repaired": False, "changed": True},
    )
    assert dict(list_verdicts(result)) == expected
    assert [row.get("valid_from", "")[:10] for row in result["history"]] == ["", "", "2026-03-03", "2026-03-03"]
    assert [track["cases"] for track in result["tracks"]] == [["holed"], ["changed"]]
    assert "New baseline, valid from 2026-03-03" in (tmp_path / "out/report.html").read_text()
    direct = locate_directly(load_study(study), "weighted")
    assert {case.id: case.damage for case in direct.cases} == expected
    assert direct.images["case"].values.tolist() == [case.id for case in direct.cases]
    located = locate(Pipeline(tmp_path / "store"), study, "weighted", out=tmp_path / "located")
    assert located["cases"] == [case.to_json() for case in direct.cases]
    assert "<dd>&lt;b&gt;Wing</dd>" in Path(located["report"]).read_text()

    study.write_text(yaml.safe_dump(values | {"baseline": [dated]}))
    assert dict(list_verdicts(run_watch(Pipeline(tmp_path / "store")))) == expected
    assert dict(list_verdicts(run_watch(Pipeline(tmp_path / "other")))) == expected | {"sound": None, "holed": None}
    with pytest.raises(InputError, match="holed is from 2026-03-02T00:00:00, before every valid_from"):
        locate_directly(load_study(study), "weighted")


def test_sensor_fault_silence_and_failing_runs_each_notify_once(inbox_study, tmp_path, monkeypatch):
    (study, run_watch), traces = inbox_study, make_plate_cases(4)[0]["waveform"].values[1::2]
    traces[:, [0, 2, 4]] = 0  # The paths of sensor 2.
    for index, case in enumerate(traces):
        np.save(study.parent / f"inbox/{index}.npy", case)
    with Receiver() as receiver:
        monkeypatch.setenv("WAVELOCUS_NOTIFY", receiver.url)
        receiver.is_failing = True
        assert [(alarm["kind"], alarm["case"]) for alarm in run_watch()["alarms"]] == [("sensor", "1")]
        receiver.is_failing = False
        assert [[alarm["kind"] for alarm in run_watch(silence="0.001 s")["alarms"]] for _ in range(2)] == [
            ["silence"],
            [],
        ]
        (study.parent / "baseline.nc").unlink()
        for _ in range(3):
            with pytest.raises(InputError, match="baseline"):
                run_watch(out=tmp_path / "out")
    sensor, silence, failure = (message["message"] for message in receiver.messages)
    assert sensor.startswith("Sensor 2 has no signal. Case 1")
    assert silence.startswith("No new recording has been inspected since")
    assert re.match("Recordings are not being inspected, because the runs fail: .*baseline", failure)
    assert "<h1>Runs fail" in (tmp_path / "out/report.html").read_text()


def test_watchdog_reports_silence_without_runs_and_unusable_store(tmp_path, monkeypatch):
    monkeypatch.setattr(watchdog, "emit_alarm_events", lambda monitor, alarms: ())  # There is no server.
    (tmp_path / "study.yaml").touch()
    with Receiver() as receiver:
        schedule = {"flow": "watch", "interval": 60, "study": "study.yaml", "silence": "0.001", "notify": receiver.url}
        (file := tmp_path / "schedules.yaml").write_text(yaml.safe_dump({"schedules": {"wing": schedule}}))
        lines = []
        instance = watchdog.Watchdog(Store(tmp_path / "store"), read_schedules(file), [], lines.append)
        for _ in range(3):
            instance.poll_monitors()
        shutil.rmtree(tmp_path / "store")
        (tmp_path / "store").touch()
        for _ in range(2 * watchdog.STORE_FAILURE_COUNT):
            instance.poll_monitors()
    assert [message["message"][:16] for message in receiver.messages] == ["No new recording", "Monitoring has s"]
    assert len(lines) == 2
