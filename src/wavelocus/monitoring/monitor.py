"""What is known about a watched study besides its history."""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

from pydantic import BaseModel, Field

from wavelocus.configs.monitoring import AlarmRules
from wavelocus.configs.setup import Setup
from wavelocus.monitoring.alarms import Alarm, derive_alarms, merge_alarms
from wavelocus.monitoring.history import HistoryEntry
from wavelocus.monitoring.tracks import Anchor, Track, build_tracks

INTERVAL_COUNT = 30
"""The default timeout for silence is twice the longest of this many latest intervals between recordings."""
MIN_SILENCE_S, INITIAL_SILENCE_S = 3600, 14 * 86400
"""Its minimum, and its value while there are fewer than two recordings."""


class Monitor(BaseModel):
    """The field names are part of the store format."""

    labels: dict[str, str]
    """Those of its history's blocks. They never change."""
    study: str
    """The present path of the study file."""
    method: str = ""
    setup: Setup | None = None
    report: dict[str, str] = {}
    baseline_contents: list[str] = []
    """A digest of each baseline record's traces."""
    rules: AlarmRules = AlarmRules()
    anchors: dict[int, Anchor] = {}
    alarms: list[Alarm] = []
    channels: set[str] = set()
    """Those to which a delivery has been attempted."""
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    arrivals: list[datetime] = []
    """The times of the latest runs that found new recordings."""
    row_count: int = 0
    latest_case: str | None = None
    longest_interval_s: float | None = None
    last_success: datetime | None = None
    failure_count: int = 0
    """Of the runs since then."""
    error: str = ""

    @property
    def name(self) -> str:
        path = Path(self.study)
        return self.report.get("asset") or f"{path.parent.name}/{path.stem}"

    @property
    def last_arrival(self) -> datetime:
        return self.arrivals[-1] if self.arrivals else self.created

    @property
    def is_silent(self) -> bool:
        interval_s = self.longest_interval_s
        timeout_s = self.rules.silence or (
            INITIAL_SILENCE_S if interval_s is None else max(2 * interval_s, MIN_SILENCE_S)
        )
        return (datetime.now(UTC) - self.last_arrival).total_seconds() > timeout_s

    def build_tracks(self, entries: Sequence[HistoryEntry]) -> list[Track]:
        return build_tracks(entries, self.setup, self.rules.confirm, self.anchors) if self.setup else []

    def record_success(self, entries: Sequence[HistoryEntry]) -> list[Track]:
        """Update the tracks and alarms from the whole history, and return the tracks."""
        self.last_success, self.failure_count, self.error = datetime.now(UTC), 0, ""
        if len(entries) > self.row_count:
            self.arrivals = [*self.arrivals[-INTERVAL_COUNT:], self.last_success]
        # Recordings may arrive in batches, or be measured less often than they arrive.
        measured = [datetime.fromisoformat(entry.time) for entry in entries[-INTERVAL_COUNT - 1 :]]
        intervals_s = [
            (end - start).total_seconds() for times in (measured, self.arrivals) for start, end in pairwise(times)
        ]
        self.longest_interval_s = max(intervals_s, default=None)
        self.row_count, self.latest_case = len(entries), entries[-1].id if entries else None
        tracks = self.build_tracks(entries)
        self.anchors |= {track.id: (track.valid_from, track.location) for track in tracks}
        self.alarms = merge_alarms(self.alarms, derive_alarms(entries, tracks, self.rules))
        self.check_silence()
        return tracks

    def record_failure(self, error: str) -> None:
        self.failure_count, self.error = self.failure_count + 1, error
        if self.failure_count >= self.rules.confirm.required:
            message = f"Recordings are not being inspected, because the runs fail: {error}"
            self._raise_silence("runs", self.last_success or self.created, message)

    def check_silence(self) -> None:
        if self.is_silent:
            message = f"No new recording has been inspected since {self.last_arrival:%Y-%m-%d %H:%M} UTC."
            self._raise_silence("recordings", self.last_arrival, message)

    def _raise_silence(self, subject: str, start: datetime, message: str) -> None:
        time = start.replace(tzinfo=None).isoformat(timespec="milliseconds")
        if not any((alarm.kind, alarm.subject, alarm.time) == ("silence", subject, time) for alarm in self.alarms):
            self.alarms.append(
                Alarm(kind="silence", subject=subject, case=self.latest_case, time=time, message=message)
            )
