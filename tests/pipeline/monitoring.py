"""A watched study whose every batch of cases raises one more alarm."""

from contextlib import suppress

import pandas as pd
import psutil

from tests.pipeline.commands import wait_until
from tests.pipeline.studies import count_committed_blocks, make_plate_cases, write_case, write_study
from wavelocus.storage.store import Store
from wavelocus.tasks.history import list_statuses


def kill_processes(processes):
    for process in list(processes):
        with suppress(psutil.NoSuchProcess):
            process.kill()


class CaseFeed:
    """Each batch is a sound case, which ends the last sensor fault, and a case with a dead path."""

    def __init__(self, directory, store, receiver):
        self.directory, self.store, self.receiver, self.ids = directory, store, receiver, []
        self.cases = make_plate_cases(40)[0].isel(case=slice(1, None, 2))
        self.schedule = {"flow": "watch", "interval": "10 s", "study": str(write_study(directory, 1, "inbox/*.nc"))}
        self.schedule |= {"method": "weighted", "settle_s": 0, "confirm": "1 of 1", "pool": 1, "notify": receiver.url}
        receiver.messages.clear()

    def add_cases(self):
        self.block_count = count_committed_blocks(self.store, "ingest")
        for gain in (1, 0):
            case = self.cases.isel(case=[index := len(self.ids)]).copy(deep=True)
            case["waveform"][0, 0] *= gain
            self.ids.append(f"c{index:02}")
            write_case(
                self.directory, self.ids[-1], case, measured_at=pd.Timestamp("2026-03-01") + pd.Timedelta(days=index)
            )

    def wait_for_first_block(self):
        """Return while a run is in the middle of the latest batch."""
        wait_until(
            lambda: count_committed_blocks(self.store, "ingest") > self.block_count, "a run to read the cases", 0.02
        )

    def wait_for_alarm(self):
        wait_until(
            lambda: any(f"Case {self.ids[-1]}" in each["message"] for each in self.receiver.messages), "the alarm"
        )

    def assert_complete(self, api):
        """Every case has one row, and every fault one message and one event. A killed run may add a silence alarm."""
        [status], faulty = list_statuses(Store(self.store)), self.ids[1::2]
        assert [entry.id for entry in status.entries] == self.ids
        messages = [each["message"][:33] for each in self.receiver.messages if not each["title"].startswith("Silence")]
        assert messages == [f"Path 1-2 has no signal. Case {case}," for case in faulty]

        def list_event_cases():
            events = api.list_alarm_events() if api.is_healthy() else []
            return sorted(event["payload"]["case"] for event in events if event["event"] == "wavelocus.alarm.sensor")

        wait_until(lambda: len(list_event_cases()) >= len(faulty), "the events")
        assert list_event_cases() == faulty
