"""The schedules file."""

import re
from datetime import timedelta

import pytest

from wavelocus import InputError
from wavelocus.service.schedules import read_schedules


@pytest.fixture
def read_schedule(tmp_path):
    def read_entry(entry, name="wing"):
        (tmp_path / "study.yaml").touch()
        (tmp_path / "schedules.yaml").write_text(f"schedules:\n  {name}: {{{entry}}}\n")
        return read_schedules(tmp_path / "schedules.yaml").schedules[0]

    return read_entry


def test_schedule_parameters_are_typed_and_paths_are_relative_to_file(read_schedule, tmp_path):
    schedule = read_schedule(
        'Flow: Grow, cron: "0 2 * * *", timezone: Europe/Oslo, study: study.yaml, kind: sem, Cases: "50"'
    )
    assert schedule.parameters == {"study": str(tmp_path / "study.yaml"), "kind": "sem", "cases": 50}
    assert (schedule.timing.to_prefect_schedule().cron, schedule.timing.to_prefect_schedule().timezone) == (
        "0 2 * * *",
        "Europe/Oslo",
    )


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("30s", 30), ("10 min", 600), ("5 Minutes", 300), ("1.5 h", 5400), ("2 days", 172800)],
)
def test_interval_units_are_parsed(read_schedule, text, seconds):
    assert read_schedule(f"flow: watch, study: study.yaml, interval: {text}").timing.interval == timedelta(
        seconds=seconds
    )


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("flow: wacth, interval: 60", "Did you mean 'watch'?"),
        ("flow: watch, study: study.yaml", "give either cron"),
        ("flow: watch, interval: 60, cron: '* * * * *'", "give either cron"),
        ("flow: watch, cron: nightly", "cron should be five fields"),
        ("flow: watch, interval: 60, timezone: Mars", "timezone should be"),
        ("flow: watch, interval: 1:30", "interval: should be a time such as"),
        ("flow: watch, interval: 500 ms", "interval: should be a time such as"),
        ("flow: watch, interval: 1", "at least 5 s"),
        ("flow: watch, interval: 60", "study: is missing"),
        ("flow: watch, interval: 60, study: other.yaml", "study: there is no"),
        ("flow: grow, interval: 60, study: study.yaml, kind: sem, cases: many", "cases: should be a valid integer"),
        ("flow: grow, interval: 60, study: study.yaml, kind: sem, case: 5", "Did you mean 'cases'?"),
        ("flow: watch, interval: 60, study: study.yaml, confirm: 4 of 3", "confirm: should be 'N of M'"),
        ("flow: watch, interval: 60, study: study.yaml, silence: soon", "silence: should be a time such as"),
        ("flow: locate, interval: 60, study: study.yaml, notify: json://127.0.0.1", "only the flow 'watch'"),
    ],
)
def test_invalid_schedule_error_names_file_and_schedule(read_schedule, entry, message):
    with pytest.raises(InputError, match=rf"schedules\.yaml: schedules\.wing: .*{re.escape(message)}"):
        read_schedule(entry)


def test_notify_urls_are_not_flow_parameters(read_schedule):
    schedule = read_schedule(
        "flow: watch, study: study.yaml, interval: 60, silence: 2 h, notify: json://127.0.0.1/s3cret"
    )
    assert [destination.url for destination in schedule.notify] == ["json://127.0.0.1/s3cret"]
    assert schedule.rules.silence == 7200
    assert "s3cret" not in repr(schedule)


@pytest.mark.parametrize(
    "text",
    ["notify: unknown://s3cret", "notify: [{a: s3cret}]", "notify: json://127.0.0.1/a,s3cret/b", "notfy: s3cret"],
)
def test_invalid_notify_error_hides_url(read_schedule, caplog, text):
    with pytest.raises(InputError, match="wing") as error:
        read_schedule(f"flow: watch, study: study.yaml, interval: 60, {text}")
    assert "s3cret" not in str(error.value) + caplog.text
