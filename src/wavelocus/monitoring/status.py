"""The present state of a watched structure."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from wavelocus.monitoring.history import HistoryEntry
from wavelocus.monitoring.monitor import Monitor
from wavelocus.monitoring.tracks import Track


@dataclass(frozen=True)
class MonitorStatus:
    monitor: Monitor
    entries: Sequence[HistoryEntry]
    tracks: Sequence[Track]

    @classmethod
    def from_history(cls, monitor: Monitor, entries: Sequence[HistoryEntry]) -> Self:
        return cls(monitor, entries, monitor.build_tracks(entries))

    @property
    def open_tracks(self) -> list[Track]:
        """Those since the baseline of the latest recording."""
        return [track for track in self.tracks if track.valid_from == self.entries[-1].valid_from]

    @property
    def faults(self) -> dict[str, str]:
        return self.entries[-1].faults if self.entries else {}

    @property
    def conditions(self) -> list[str]:
        """All that needs attention, the most serious first."""
        recent = self.entries[-self.monitor.rules.confirm.window :]
        # A confirmed defect counts until a whole window of recordings is without damage.
        is_cleared = all(entry.damage is False and not entry.pooled_defects for entry in recent)
        is_tracked = not is_cleared and any(track.confirmation for track in self.open_tracks)
        conditions = {
            "damage": is_tracked or any(entry.damage or entry.pooled_defects for entry in recent[-1:]),
            "runs fail": self.monitor.failure_count > 0,
            "no new recordings": self.monitor.is_silent,
            "no recordings yet": not recent,
            "not judged": any(entry.damage is None for entry in recent[-1:]),
            "sensor fault": bool(self.faults),
        }
        return [name for name, holds in conditions.items() if holds]

    @property
    def state(self) -> str:
        return ", ".join(self.conditions) or "no damage"

    @property
    def verdict(self) -> bool | None:
        """As ``Finding.damage``. It is False only if nothing needs attention."""
        return True if "damage" in self.conditions else None if self.conditions else False

    def tabulate_tracks(self) -> list[dict[str, Any]]:
        """A row for each track, with its latest known size."""
        rows = []
        for track in self.tracks:
            row = track.to_json()
            sizes_mm, cases, is_confirmed = row.pop("size_mm"), row.pop("cases"), row.pop("confirmed")
            state = "ended" if track not in self.open_tracks else "confirmed" if is_confirmed else "unconfirmed"
            size_mm = next((size for size in reversed(sizes_mm) if size is not None), None)
            rows.append({"id": track.id, "state": state} | row | {"size_mm": size_mm, "sightings": len(cases)})
        return rows

    def to_json(self) -> dict[str, Any]:
        monitor, latest = self.monitor, self.entries[-1] if self.entries else None
        return {
            "name": monitor.name,
            "study": monitor.study,
            "method": monitor.method or monitor.labels["asked"],
            "state": self.state,
            "recordings": len(self.entries),
            "latest_recording": latest.time if latest else None,
            "defects": len(self.open_tracks),
            "faults": self.faults,
            "error": monitor.error or None,
            "alarms": [alarm.to_json() for alarm in monitor.alarms if not alarm.withdrawn],
        }
