"""Alarms as Prefect events, such as ``wavelocus.alarm.damage``."""

import time
from collections.abc import Iterator, Sequence

from httpx import HTTPError
from prefect import get_client
from prefect.events import Event

from wavelocus.monitoring.alarms import Alarm
from wavelocus.monitoring.monitor import Monitor
from wavelocus.storage.monitors import get_monitor_key
from wavelocus.tasks.task_runs import RECORDING_TIMEOUT_S

BATCH_SIZE = 50
"""The most events that the server returns for one query."""


def emit_alarm_events(monitor: Monitor, alarms: Sequence[Alarm]) -> Iterator[Alarm]:
    """Yield the alarms that the server has stored. It acknowledges an event while that is still only in its memory."""
    resource = {
        "prefect.resource.id": f"wavelocus.monitor.{get_monitor_key(monitor.labels)}",
        "prefect.resource.name": monitor.name,
    }
    try:
        with get_client(sync_client=True) as api:
            for start in range(0, len(alarms), BATCH_SIZE):
                pending = {str(alarm.id): alarm for alarm in alarms[start : start + BATCH_SIZE]}
                events = [
                    Event(
                        id=a.id,
                        event=f"wavelocus.alarm.{a.kind}",
                        resource=resource,
                        payload=a.to_json() | {"study": monitor.study},
                    )
                    for a in pending.values()
                ]
                api.request("POST", "/events", json=[event.model_dump(mode="json") for event in events])
                deadline = time.monotonic() + RECORDING_TIMEOUT_S
                while pending and time.monotonic() < deadline:
                    time.sleep(0.25)
                    response = api.request("POST", "/events/filter", json={"filter": {"id": {"id": list(pending)}}})
                    yield from (pending.pop(key) for key in {event["id"] for event in response.json()["events"]})
    except HTTPError:
        return
