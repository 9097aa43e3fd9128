"""The part of ``wavelocus up`` that delivers alarms and notices silence, even if no run starts or ends."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from wavelocus.methods.learner import normalize_reference
from wavelocus.monitoring.monitor import Monitor
from wavelocus.service.runs import disable_retries
from wavelocus.service.schedules import Schedule, ScheduleFile
from wavelocus.storage.monitors import edit_monitor, is_monitor_of, list_monitors
from wavelocus.storage.store import Store
from wavelocus.tasks.history import list_statuses, open_monitor
from wavelocus.tasks.notifications import EVENT_CHANNEL, Destination, deliver_alarms, log_alarms
from wavelocus.tasks.prefect_events import emit_alarm_events

POLL_INTERVAL_S = 3
MAX_RETRY_DELAY_S = 300
STORE_FAILURE_COUNT = 10
"""This many consecutive polls must fail before the store counts as unusable."""
OVERVIEW_INTERVAL_S = 600
"""The overview is written this often, and sooner after a change."""


class Watchdog:
    def __init__(self, store: Store, file: ScheduleFile, common: list[Destination], log: Callable[[str], None]) -> None:
        """The ``common`` destinations receive the alarms of every monitor in ``store``."""
        self._store, self._overview, self._common, self._log = store, file.overview, common, log
        self._schedules = [schedule for schedule in file.schedules if schedule.timing.flow == "watch"]
        self._retries: dict[str, tuple[float, float]] = {}
        """For each channel that fails, the monotonic time of the next attempt and the delay before it."""
        self._failure_count, self._informed = 0, set[Destination]()
        self._overview_key: object = None
        self._overview_written_s, self._overview_cost_s = -math.inf, 0.0

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        stop = threading.Event()

        def poll_until_stopped() -> None:
            with disable_retries():
                while not stop.wait(POLL_INTERVAL_S):
                    self.poll_monitors()

        (thread := threading.Thread(target=poll_until_stopped, daemon=True)).start()
        try:
            yield
        finally:
            stop.set()
            thread.join(POLL_INTERVAL_S)

    def poll_monitors(self) -> None:
        try:
            monitors = list_monitors(self._store)
            scheduled = [(self._check_schedule(schedule, monitors), schedule) for schedule in self._schedules]
            for monitor in (monitors := list_monitors(self._store)):
                deliver_alarms(self._store, monitor, "service", partial(log_alarms, self._log))
                own = (each for labels, schedule in scheduled if labels == monitor.labels for each in schedule.notify)
                for destination in (*own, *self._common):
                    self._notify_destination(monitor, destination)
            for monitor in monitors:
                deliver_alarms(self._store, monitor, EVENT_CHANNEL, emit_alarm_events)
        except Exception as error:  # Each file system has its own exception classes, and this thread must not end.
            self._report_store_failure(error)
            return
        self._failure_count, self._informed = 0, set()
        if self._overview:
            self._write_overview(monitors, self._overview)

    def _check_schedule(self, schedule: Schedule, monitors: list[Monitor]) -> dict[str, str]:
        """Raise the alarm for silence if it is due, and return the labels of the schedule's monitor."""
        study = Path(schedule.parameters["study"]), normalize_reference(schedule.parameters.get("method", "auto"))
        monitor = next((each for each in monitors if is_monitor_of(each, *study)), None) or open_monitor(
            self._store, *study
        )
        checked = monitor.model_copy(update={"rules": schedule.rules, "alarms": list(monitor.alarms)})
        checked.check_silence()
        if checked != monitor:
            with edit_monitor(self._store, monitor) as latest:
                latest.rules = schedule.rules
                latest.check_silence()
        return monitor.labels

    def _notify_destination(self, monitor: Monitor, destination: Destination) -> None:
        channel = destination.get_channel(monitor)
        due_s, delay_s = self._retries.get(channel, (-math.inf, 0))
        if time.monotonic() < due_s:
            return
        if deliver_alarms(self._store, monitor, channel, destination.send_alarms)[1]:
            if not delay_s:
                self._log(f"An alarm could not be delivered to {destination.name}. It is retried until it arrives.")
            delay_s = min(2 * delay_s or POLL_INTERVAL_S, MAX_RETRY_DELAY_S)
            self._retries[channel] = time.monotonic() + delay_s, delay_s
        elif self._retries.pop(channel, None):
            self._log(f"Alarms reach {destination.name} again.")

    def _report_store_failure(self, error: Exception) -> None:
        """This alarm cannot be stored, so it is sent directly, once for each outage."""
        self._failure_count += 1
        message = f"Monitoring has stopped, because the store cannot be used: {error}"
        if self._failure_count == STORE_FAILURE_COUNT:
            self._log(message)
        if self._failure_count % STORE_FAILURE_COUNT == 0:
            remaining = {
                *self._common,
                *(each for schedule in self._schedules for each in schedule.notify),
            } - self._informed
            self._informed |= {each for each in remaining if each.send_message("Silence alarm", message)}

    def _write_overview(self, monitors: list[Monitor], directory: Path) -> None:
        from wavelocus.report.history import write_overview_page

        key = [
            (each.name, each.row_count, each.alarms[-1:], each.error, each.is_silent, each.anchors) for each in monitors
        ]
        start_s = time.monotonic()
        # Drawing may take at most a tenth of this thread's time.
        if start_s - self._overview_written_s < (
            OVERVIEW_INTERVAL_S if key == self._overview_key else 10 * self._overview_cost_s
        ):
            return
        try:
            write_overview_page(list_statuses(self._store), self._store.url, directory)
        except Exception as error:
            self._log(f"The overview was not written: {error}")
        self._overview_key, self._overview_written_s = key, time.monotonic()
        self._overview_cost_s = self._overview_written_s - start_s
