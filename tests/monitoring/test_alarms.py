"""Tracks, alarms and pages, from constructed findings."""

import csv
import shutil
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from tests.pipeline.studies import EXAMPLE
from wavelocus import IntervalDefect, PointDefect, load_study
from wavelocus.configs.examples import EXAMPLES_DIRECTORY
from wavelocus.configs.monitoring import AlarmRules
from wavelocus.monitoring.history import HistoryEntry
from wavelocus.monitoring.monitor import Monitor
from wavelocus.monitoring.status import MonitorStatus
from wavelocus.report.history import write_history_page, write_overview_page

SETUP = load_study(EXAMPLE).setup


def make_crack(size_mm=None, x_mm=150.0, spread=1.2, radius95_mm=4.0):
    return PointDefect(x_mm, 120.0, radius95_mm, size_mm, size_mm and (size_mm / spread, size_mm * spread))


def make_history(*cases):
    """A daily entry for each case, which is a list of defects or the fields of an entry."""
    entries = []
    for index, case in enumerate(cases):
        fields = case if isinstance(case, dict) else {"defects": case}
        time = (datetime(2026, 1, 1) + timedelta(days=index)).isoformat(timespec="milliseconds")
        values = {
            "id": str(index),
            "row": str(index),
            "time": time,
            "content": "",
            "damage": bool(fields.get("defects")),
        }
        entries.append(HistoryEntry(**values | fields))
    return entries


def create_monitor(setup=SETUP, **rules):
    return Monitor(labels={"asked": "auto"}, study="wing/study.yaml", setup=setup, rules=AlarmRules(**rules))


def replay_history(entries, monitor=None):
    """Add one entry at a time, with the monitor stored in between. Return the status and the alarms."""
    monitor = monitor or create_monitor()
    for count in range(1, len(entries) + 1):
        monitor = Monitor.model_validate_json(monitor.model_dump_json())
        tracks = monitor.record_success(entries[:count])
    return MonitorStatus(monitor, entries, tracks), [(alarm.kind, int(alarm.case)) for alarm in monitor.alarms]


def test_growing_crack_has_one_track_and_second_defect_opens_another():
    cracks = [[make_crack(size, 152 + size / 2)] for size in (4, 7, 11, 16) for _ in range(3)]
    status, alarms = replay_history(make_history([], [], *cracks, *[[make_crack(30, 60), *cracks[-1]]] * 2))
    assert alarms == [("damage", 3), ("growth", 6), ("growth", 9), ("growth", 12), ("damage", 15)]
    first, second = (track.to_json() for track in status.tracks)
    assert (first["id"], first["first_seen"][:10], first["x_mm"], first["size_mm"][::6]) == (
        1,
        "2026-01-03",
        160,
        [4, 11, 16],
    )
    assert (second["id"], second["x_mm"], second["cases"]) == (2, 60, ["14", "15"])


@pytest.mark.parametrize(
    ("pattern", "rule", "expected"),
    [
        ("x..x..x", "2 of 3", []),
        ("x.x", "2 of 3", [2]),
        ("x???x", "2 of 3", [4]),
        (".x", "1 of 1", [1]),
        ("xx.x.....xxx", "3 of 4", [3]),
    ],
)
def test_damage_alarm_follows_n_of_m_rule(pattern, rule, expected):
    cases = {"x": [make_crack()], ".": [], "?": {"damage": None}}
    _, alarms = replay_history(make_history(*map(cases.get, pattern)), create_monitor(confirm=rule))
    assert [case for kind, case in alarms if kind == "damage"] == expected


def test_damage_at_scattered_positions_raises_one_alarm():
    status, alarms = replay_history(make_history(*([make_crack(x_mm=x)] for x in range(20, 300, 40))))
    assert alarms == [("damage", 1)]
    assert status.state == "damage"


def test_slow_growth_accumulates_and_scatter_does_not():
    _, alarms = replay_history(make_history(*([make_crack(5 * 1.01**day)] for day in range(40))))
    assert alarms == [("damage", 1), ("growth", 24)]
    sizes = 5 * np.exp(np.random.default_rng(0).normal(0, 0.2, 100))
    assert replay_history(make_history(*([make_crack(size, spread=1.8)] for size in sizes)))[1] == [("damage", 1)]


def test_growth_without_size_uses_damage_index_of_same_defects():
    alone = [{"defects": [make_crack()], "damage_index": index} for index in (3, 3, 3, 5, 5)]
    paired = [{"defects": [make_crack(), make_crack(x_mm=60)], "damage_index": 9}] * 3
    assert replay_history(make_history(*alone, *paired))[1] == [("damage", 1), ("growth", 4), ("damage", 6)]


@pytest.mark.parametrize(("spread", "expected"), [(1.1, []), (2.5, [("growth", 3)])])
def test_damage_index_shows_growth_only_if_size_is_too_uncertain(spread, expected):
    cases = ({"defects": [make_crack(6, spread=spread)], "damage_index": index} for index in (3, 3, 8, 8, 8, 8))
    assert replay_history(make_history(*cases))[1][1:] == expected


def test_tube_defect_grows_by_reflection(tmp_path):
    cases = ([IntervalDefect(700.0, 720.0, 1, 2, reflection)] for reflection in (2, 2, 4, 4))
    monitor = create_monitor(load_study(EXAMPLES_DIRECTORY / "tube/study.yaml").setup)
    status, alarms = replay_history(make_history(*cases), monitor)
    assert alarms == [("damage", 1), ("growth", 3)]
    assert "Defect 1 at 710 mm along the tube has grown" in write_history_page(status, tmp_path).read_text()


def test_pooled_defects_raise_alarm():
    status, alarms = replay_history(make_history(*[{"pooled_defects": [make_crack()]}] * 2))
    assert (alarms, status.state) == ([("damage", 1)], "damage")


def test_judging_again_neither_repeats_alarm_nor_renumbers_track():
    monitor = replay_history(make_history([], [], [], [make_crack()], [make_crack()]))[0].monitor
    tracks = monitor.record_success(make_history(*[[make_crack(x_mm=60)]] * 2, *[[make_crack()]] * 3))
    assert {track.id: track.location.x_mm for track in tracks} == {1: pytest.approx(150), 2: pytest.approx(60)}
    assert [alarm.subject for alarm in monitor.alarms] == ["track 1", "track 2"]
    monitor.record_success(make_history(*[[]] * 5))
    assert [alarm.withdrawn for alarm in monitor.alarms] == [True, True]


def test_sensor_alarm_repeats_only_after_recovery_and_inconclusive_cases_raise_one():
    cases = {"x": {"faults": {"sensor 3": "has no signal"}}, ".": [], "?": {"damage": None}}
    status, alarms = replay_history(make_history(*map(cases.get, "xxx.xx...xx???")))
    assert alarms == [("sensor", 1), ("sensor", 10), ("sensor", 12)]
    assert (status.state, status.verdict) == ("not judged", None)


def test_silence_timeout_follows_recording_interval():
    monitor = create_monitor()
    monitor.record_success(make_history([], [], []))
    for hours, alarm_count in ((47, 0), (49, 1)):
        monitor.arrivals = [datetime.now(UTC) - timedelta(hours=hours)]
        for _ in range(2):
            monitor.check_silence()
        assert len(monitor.alarms) == alarm_count


def test_pages_show_state_and_user_text_in_browser_and_print(tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    health = {"faults": {"sensor 3": "has no signal"}, "gains_db": {"1": -0.5}, "is_checked": True}
    history = make_history(
        {"id": "=1+1"}, *({"defects": [make_crack(size)], "damage_index": size} | health for size in (4, 4, 8, 8))
    )
    damaged, blind = replay_history(history)[0], replay_history(make_history({"damage": None}))[0]
    damaged.monitor.report = {"asset": "<i>Wing</i>", "notes": "Bay 3"}
    files = (
        write_history_page(damaged, tmp_path / "one"),
        write_overview_page([blind, damaged], "store", tmp_path / "all"),
    )
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"]).new_page()
        page.goto(files[0].as_uri())
        assert page.inner_text("h1") == "Damage, sensor fault. Latest recording: damage"
        assert page.locator("header dd").all_inner_texts() == ["<i>Wing</i>", "Bay 3"]
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [1600] * 5
        assert "has no signal" in page.locator("tr", has_text="Sensor 3").last.inner_text()
        page.emulate_media(media="print")
        page.set_viewport_size({"width": 688, "height": 1000})  # A4 within the margins.
        assert page.evaluate("document.documentElement.scrollWidth") == 688
        page.goto(files[1].as_uri())
        assert page.inner_text("h1") == "Attention is needed on 2 of 2 structures"
        assert page.locator("td a").all_inner_texts() == ["<i>Wing</i>", "wing/study"]
    with (tmp_path / "one/history.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [(row["case"], row["damage"], row["track"], row["size_range_mm"]) for row in csv.DictReader(file)]
    assert rows[:2] == [("'=1+1", "no", "", ""), ("1", "yes", "1", "3.33 to 4.80")]
