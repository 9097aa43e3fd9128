"""Following each defect through a history."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from wavelocus.configs.monitoring import Confirmation
from wavelocus.configs.setup import Setup
from wavelocus.findings import Defect, PointDefect
from wavelocus.monitoring.history import HistoryEntry

TYPICAL_SPEED_MM_US = 3
"""Of a guided wave. Two positions within one wavelength at this speed are taken for one defect."""
MEASURE_LABELS = {
    "size_mm": "Size (mm)",
    "section_loss_pct": "Section loss (%)",
    "reflection_pct": "Reflection (%)",
    "damage_index": "Damage index",
}
"""The measures of a defect's severity, the most direct first."""


class Location(NamedTuple):
    """On a tube, ``x_mm`` is the distance along it and ``y_mm`` is zero."""

    x_mm: float
    y_mm: float
    radius95_mm: float
    size_mm: float

    @classmethod
    def from_defect(cls, defect: Defect) -> Self:
        if isinstance(defect, PointDefect):
            return cls(defect.x_mm, defect.y_mm, defect.radius95_mm or 0, defect.size_mm or 0)
        return cls((defect.start_mm + defect.end_mm) / 2, 0, 0, abs(defect.end_mm - defect.start_mm))

    def compute_gap_mm(self, other: Self) -> float:
        """The distance between the centres, less half of each size."""
        return math.dist(self[:2], other[:2]) - (self.size_mm + other.size_mm) / 2

    def is_compatible(self, other: Self, resolution_mm: float) -> bool:
        return self.compute_gap_mm(other) <= max(math.hypot(self.radius95_mm, other.radius95_mm), resolution_mm)


@dataclass(frozen=True)
class Sighting:
    entry: HistoryEntry
    index: int
    """Among the conclusive recordings since its baseline."""
    defect: Defect

    @property
    def location(self) -> Location:
        return Location.from_defect(self.defect)

    @property
    def size_mm(self) -> float | None:
        return self.defect.size_mm if isinstance(self.defect, PointDefect) else self.location.size_mm

    @property
    def measures(self) -> dict[str, float]:
        """The known ones of ``MEASURE_LABELS``. The damage index is a measure of the case's strongest defect only."""
        values = {name: getattr(self.defect, name, None) for name in MEASURE_LABELS}
        if self.entry.defects[:1] == (self.defect,):
            values["damage_index"] = self.entry.damage_index
        return {name: value for name, value in values.items() if value}


@dataclass(eq=False)
class Track:
    sightings: list[Sighting] = field(default_factory=list)
    location: Location = Location(0, 0, 0, 0)  # noqa: RUF009
    """The weighted mean of the latest sightings."""
    confirmation: Sighting | None = None
    """The sighting with which it met the N-of-M rule."""
    id: int = 0

    @property
    def valid_from(self) -> str:
        return self.sightings[0].entry.valid_from

    @property
    def is_on_tube(self) -> bool:
        return not isinstance(self.sightings[0].defect, PointDefect)

    def add_sighting(self, sighting: Sighting, rule: Confirmation) -> None:
        self.sightings.append(sighting)
        recent = self.sightings[-rule.window :]
        locations = np.array([each.location for each in recent])
        self.location = Location(*np.average(locations, axis=0, weights=locations[:, 2].clip(0.1) ** -2).tolist())
        if sum(each.index > sighting.index - rule.window for each in recent) >= rule.required:
            self.confirmation = self.confirmation or sighting

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "first_seen": self.sightings[0].entry.time,
            "last_seen": self.sightings[-1].entry.time,
            "x_mm": round(self.location.x_mm, 1),
            "y_mm": None if self.is_on_tube else round(self.location.y_mm, 1),
            "size_mm": [sighting.size_mm for sighting in self.sightings],
            "cases": [sighting.entry.id for sighting in self.sightings],
            "confirmed": self.confirmation is not None,
        }


Anchor = tuple[str, Location]
"""A track's ``valid_from`` and last location, by which a later run finds its id."""


def build_tracks(
    entries: Sequence[HistoryEntry], setup: Setup, rule: Confirmation, anchors: Mapping[int, Anchor]
) -> list[Track]:
    """The tracks that are confirmed or still can be. A new baseline ends all tracks."""
    resolution_mm, tracks = TYPICAL_SPEED_MM_US / setup.excitation.frequency_mhz, []
    for _, group in groupby(entries, lambda entry: entry.valid_from):
        conclusive = [entry for entry in group if entry.damage is not None or entry.pooled_defects]
        tracks += _follow_defects(conclusive, rule, resolution_mm)
    distances = [
        [_compute_distance_mm([each.location for each in track.sightings], location, resolution_mm)
         if track.valid_from == valid_from else math.inf for valid_from, location in anchors.values()]
        for track in tracks
    ]  # fmt: skip
    matches, next_id = match_nearest(distances), max(anchors, default=0) + 1
    for index, track in enumerate(tracks):
        track.id = list(anchors)[matches[index]] if index in matches else next_id
        next_id += index not in matches
    return tracks


def match_nearest(distances: Sequence[Sequence[float]]) -> dict[int, int]:
    """A one-to-one map from rows to columns with the most finite pairs, and then the least total distance."""
    if not (costs := np.array(distances, float)).size:
        return {}
    pairs = zip(*linear_sum_assignment(costs.clip(max=1e12)), strict=True)
    return {int(row): int(column) for row, column in pairs if np.isfinite(costs[row, column])}


def _follow_defects(entries: Sequence[HistoryEntry], rule: Confirmation, resolution_mm: float) -> list[Track]:
    tracks: list[Track] = []
    for index, entry in enumerate(entries):
        sightings = [Sighting(entry, index, defect) for defect in entry.defects or entry.pooled_defects]
        matches = match_nearest(
            [[_compute_distance_mm([s.location], t.location, resolution_mm) for t in tracks] for s in sightings]
        )
        seen = {row: tracks[column] for row, column in matches.items()}
        for row, sighting in enumerate(sightings):
            # A method may list the two ends of one defect.
            if row not in seen and all(
                sighting.location.compute_gap_mm(t.location) > resolution_mm for t in seen.values()
            ):
                tracks.append(seen.setdefault(row, Track()))
            if row in seen:
                seen[row].add_sighting(sighting, rule)
        # Repeated damage is confirmed even if its positions disagree.
        recent = entries[max(index + 1 - rule.window, 0) : index + 1]
        is_repeated = sum(bool(each.defects or each.pooled_defects) for each in recent) >= rule.required
        if seen and is_repeated and not any(track.confirmation for track in tracks):
            seen[min(seen)].confirmation = sightings[min(seen)]
        tracks = [t for t in tracks if t.confirmation or t.sightings[-1].index > index + 1 - rule.window]
    return tracks


def _compute_distance_mm(candidates: Sequence[Location], target: Location, resolution_mm: float) -> float:
    """From ``target`` to the nearest of the compatible ``candidates``; infinite if there is none."""
    compatible = (each for each in candidates if each.is_compatible(target, resolution_mm))
    return min((math.dist(each[:2], target[:2]) for each in compatible), default=math.inf)
