"""The alarms that follow from a history."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from statistics import median
from typing import Any, Literal
from uuid import UUID, uuid4

from pydantic import BaseModel, Field

from wavelocus.configs.monitoring import AlarmRules, Confirmation
from wavelocus.monitoring.history import HistoryEntry
from wavelocus.monitoring.tracks import MEASURE_LABELS, Sighting, Track, match_nearest

AlarmKind = Literal["damage", "growth", "sensor", "silence"]
INCONCLUSIVE_SUBJECT = "recordings"


class Alarm(BaseModel):
    kind: AlarmKind
    subject: str
    """Such as ``track 1`` or ``sensor 3``."""
    case: str | None
    """The recording that raised it. For silence, the latest recording, if there is one."""
    time: str
    """Of that recording; for silence, the time at which it began."""
    message: str
    id: UUID = Field(default_factory=uuid4)
    raised: datetime = Field(default_factory=lambda: datetime.now(UTC))
    withdrawn: bool = False
    """Whether the history, judged again, no longer gives this alarm."""
    delivered: set[str] = set()
    """The channels that have received it."""

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"withdrawn", "delivered"})


def derive_alarms(entries: Sequence[HistoryEntry], tracks: Sequence[Track], rules: AlarmRules) -> list[Alarm]:
    """All alarms of the history but those for silence, sorted by time."""
    alarms = list(_derive_sensor_alarms(entries, rules.confirm))
    for track in tracks:
        if sighting := track.confirmation:
            pooled = "" if sighting.entry.defects else " in the mean of recent recordings"
            size = f", size {sighting.size_mm:.3g} mm" if sighting.size_mm else ""
            alarms.append(_create_track_alarm("damage", track, sighting, f"is new damage{pooled}{size}"))
            alarms += _derive_growth_alarms(track, rules)
    return sorted(alarms, key=lambda alarm: alarm.time)


def merge_alarms(stored: Sequence[Alarm], derived: Sequence[Alarm]) -> list[Alarm]:
    """Append the ``derived`` alarms that no stored one stands for, and withdraw the stored ones that have no match.

    Judging a history again can move an alarm to another recording, which is no reason to repeat it.
    """
    merged, new = list(stored), []
    # A withdrawn alarm that returns unchanged is reinstated.
    identities = {(alarm.kind, alarm.subject, alarm.time) for alarm in derived}
    current = [
        a for a in stored if a.kind != "silence" and (not a.withdrawn or (a.kind, a.subject, a.time) in identities)
    ]
    for key in dict.fromkeys((alarm.kind, alarm.subject) for alarm in [*derived, *current]):
        old, fresh = ([each for each in group if (each.kind, each.subject) == key] for group in (current, derived))
        old_s, fresh_s = ([datetime.fromisoformat(f"{a.time}Z").timestamp() for a in group] for group in (old, fresh))
        matches = match_nearest([[abs(first - second) for second in fresh_s] for first in old_s])
        new += [alarm for index, alarm in enumerate(fresh) if index not in matches.values()]
        for index, alarm in enumerate(old):
            merged[merged.index(alarm)] = alarm.model_copy(update={"withdrawn": index not in matches})
    return merged + sorted(new, key=lambda alarm: alarm.time)


def _create_track_alarm(kind: AlarmKind, track: Track, sighting: Sighting, predicate: str) -> Alarm:
    x_mm, y_mm, *_ = sighting.location
    position = f"{x_mm:.0f} mm along the tube" if track.is_on_tube else f"x = {x_mm:.0f} mm, y = {y_mm:.0f} mm"
    message = f"Defect {track.id} at {position} {predicate}."
    return Alarm(
        kind=kind, subject=f"track {track.id}", case=sighting.entry.id, time=sighting.entry.time, message=message
    )


def _derive_growth_alarms(track: Track, rules: AlarmRules) -> Iterator[Alarm]:
    """Compare each sighting with the first ones since the last alarm, so that slow growth accumulates.

    A measure is tested unless the sighting has a more direct one that is precise enough to show the growth.
    """
    (required, window), factor = rules.confirm, 1 + rules.growth_pct / 100
    series: dict[tuple[str, int], list[tuple[float, float]]] = {}
    for sighting in track.sightings:
        changes, is_resolved = [], False
        for name, value in sighting.measures.items():
            # The damage index belongs to the whole case, so it is compared only among cases with as many defects.
            key = name, len(sighting.entry.defects) * (name == "damage_index")
            bounds = getattr(sighting.defect, "size_range_mm", None) if name == "size_mm" else None
            (values := series.setdefault(key, [])).append((value, lower_bound := bounds[0] if bounds else value))
            reference = median(each for each, _ in values[:required])
            recent = values[max(required, len(values) - window) :]
            grown = [(each, low) for each, low in recent if each > factor * reference and low > reference]
            if not is_resolved and len(grown) >= required:
                change = f"{MEASURE_LABELS[name]}: from {reference:.3g} to {median(each for each, _ in grown):.3g}"
                changes.append(change)
                series[key] = grown
            is_resolved |= factor * lower_bound >= value
        if changes:
            yield _create_track_alarm("growth", track, sighting, f"has grown. {changes[0]}")
            series = {key: values[-required:] for key, values in series.items()}


def _derive_sensor_alarms(entries: Sequence[HistoryEntry], rule: Confirmation) -> Iterator[Alarm]:
    """A fault ends when no recording in the window has it. Only then can it raise another alarm."""
    faults, active = list(map(_list_faults, entries)), set[str]()
    for index, entry in enumerate(entries):
        recent = [subject for each in faults[max(index + 1 - rule.window, 0) : index + 1] for subject in each]
        active.intersection_update(recent)
        for subject, message in faults[index].items():
            if subject not in active and recent.count(subject) >= rule.required:
                active.add(subject)
                yield Alarm(kind="sensor", subject=subject, case=entry.id, time=entry.time, message=message)


def _list_faults(entry: HistoryEntry) -> dict[str, str]:
    """A message by subject. Recordings without a verdict are a fault too, since damage would go unnoticed."""
    messages = {subject: f"{subject[0].upper()}{subject[1:]} {text}." for subject, text in entry.faults.items()}
    if entry.damage is None and not messages:
        return {INCONCLUSIVE_SUBJECT: " ".join(["Recordings cannot be judged.", *entry.warnings[-1:]])}
    return messages
