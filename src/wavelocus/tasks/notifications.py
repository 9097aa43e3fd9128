"""Delivering alarms. Each channel receives an alarm once, or twice if the process dies before it records that."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from typing import Any, Self

from wavelocus.errors import InputError
from wavelocus.monitoring.alarms import Alarm
from wavelocus.monitoring.monitor import Monitor
from wavelocus.report.summary import escape_control_characters
from wavelocus.storage.leases import lock_key
from wavelocus.storage.monitors import edit_monitor, get_monitor_key, read_monitor
from wavelocus.storage.store import Store

NOTIFY_VARIABLE = "WAVELOCUS_NOTIFY"
EVENT_CHANNEL, URL_CHANNEL_PREFIX = "event", "url-"
BACKLOG_AGE = timedelta(days=1)
"""A new URL does not receive older alarms that another URL has received."""

Sender = Callable[[Monitor, Sequence[Alarm]], Iterable[Alarm]]
"""Sends alarms, and yields each one that has arrived."""


@dataclass(frozen=True)
class Destination:
    """An Apprise URL. It is a secret, so messages use ``name``, and the store a salted hash."""

    url: str = field(repr=False)
    name: str

    @classmethod
    def parse_all(cls, urls: object, origin: str) -> list[Self]:
        """``urls`` is one URL or a list of them."""
        destinations = []
        for number, url in enumerate(urls if isinstance(urls, list) else [urls], 1):
            if not isinstance(url, str) or not _create_notifier(url.strip()):
                raise InputError(
                    f"{origin}: item {number} is not a URL that Apprise accepts, such as json://host/path or "
                    "mailtos://user:password@host. It is not shown, since it may hold a password."
                )
            destinations.append(cls(url.strip(), f"{origin}[{number}]"))
        return destinations

    @classmethod
    def from_environment(cls) -> list[Self]:
        return cls.parse_all(os.environ.get(NOTIFY_VARIABLE, "").split(), NOTIFY_VARIABLE)

    def get_channel(self, monitor: Monitor) -> str:
        return URL_CHANNEL_PREFIX + _hash_url(self.url, get_monitor_key(monitor.labels))

    def send_alarms(self, monitor: Monitor, alarms: Sequence[Alarm]) -> Iterator[Alarm]:
        """Stop at the first failure, so that alarms arrive in order."""
        for alarm in alarms:
            if not self.send_message(format_title(monitor, alarm), format_body(alarm)):
                return
            yield alarm

    def send_message(self, title: str, body: str) -> bool:
        title, body = map(escape_control_characters, (title, body))
        return bool(_create_notifier(self.url).notify(body, title, notify_type="warning", body_format="text"))


def format_title(monitor: Monitor, alarm: Alarm) -> str:
    return f"{alarm.kind.capitalize()} alarm for {monitor.name}"


def format_body(alarm: Alarm) -> str:
    return alarm.message + (
        "" if alarm.kind == "silence" else f" Case {alarm.case}, {alarm.time[:16].replace('T', ' ')} UTC."
    )


def log_alarms(log: Callable[[str], None], monitor: Monitor, alarms: Sequence[Alarm]) -> Iterator[Alarm]:
    for alarm in alarms:
        log(f"{format_title(monitor, alarm)}: {format_body(alarm)}")
        yield alarm


def list_pending_alarms(monitor: Monitor, channel: str) -> list[Alarm]:
    return [alarm for alarm in monitor.alarms if not alarm.withdrawn and channel not in alarm.delivered]


def deliver_alarms(store: Store, monitor: Monitor, channel: str, send: Sender) -> tuple[list[Alarm], int]:
    """Send what ``channel`` has not received. Return the alarms that arrived, and the number that did not."""
    if not list_pending_alarms(monitor, channel):
        return [], 0
    key, delivered = get_monitor_key(monitor.labels), []
    with lock_key(store, f"{key}-{channel}"):
        monitor = read_monitor(store, key) or monitor
        if channel not in monitor.channels:
            with edit_monitor(store, monitor) as monitor:
                _add_channel(monitor, channel)
        pending = list_pending_alarms(monitor, channel)
        for alarm in send(monitor, pending):
            with edit_monitor(store, monitor) as latest:
                next(each for each in latest.alarms if each.id == alarm.id).delivered.add(channel)
            delivered.append(alarm)
    return delivered, len(pending) - len(delivered)


def announce_alarms(store: Store, monitor: Monitor, log: Callable[[str], None], emit: Sender) -> list[Alarm]:
    """Deliver a run's alarms to its log, ``WAVELOCUS_NOTIFY`` and Prefect. Return those that are new to runs."""
    alarms, _ = deliver_alarms(store, monitor, "run", partial(log_alarms, log))
    for destination in Destination.from_environment():
        if deliver_alarms(store, monitor, destination.get_channel(monitor), destination.send_alarms)[1]:
            log(f"An alarm could not be delivered to {destination.name}. The next run tries again.")
    deliver_alarms(store, monitor, EVENT_CHANNEL, emit)
    return alarms


def _add_channel(monitor: Monitor, channel: str) -> None:
    monitor.channels.add(channel)
    for alarm in monitor.alarms if channel.startswith(URL_CHANNEL_PREFIX) else ():
        is_known = any(other.startswith(URL_CHANNEL_PREFIX) for other in alarm.delivered)
        if is_known and datetime.now(UTC) - alarm.raised > BACKLOG_AGE:
            alarm.delivered.add(channel)


@cache
def _hash_url(url: str, salt: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", url.encode(), salt.encode(), 200_000).hex()[:24]


def _create_notifier(url: str) -> Any:
    """An ``Apprise`` object, which is false if ``url`` is invalid."""
    import apprise

    # These loggers write URLs, including their tokens.
    for name in ("apprise", "urllib3.connectionpool"):
        logging.getLogger(name).disabled = True
    notifier = apprise.Apprise()
    notifier.add([url])
    return notifier
