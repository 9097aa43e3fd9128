"""The rows of a history."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel

from wavelocus.findings import Defect, Finding


class HistoryEntry(BaseModel, frozen=True):
    """One recording and its verdict. The field names are part of the store format."""

    id: str
    time: str
    """When it was measured, or else when its files were written; ISO 8601 in UTC."""
    content: str
    """A digest of its traces."""
    row: str = ""
    """The key of its row. A later entry with the same key replaces it."""
    conditions: str = ""
    """A digest of its metadata, such as the temperature. Empty in an entry of version 0.1.0."""
    source: tuple[str, str] | None = None
    """The key of the stored block with its traces, and its case id there."""
    config: str = ""
    """A digest of the method, options, model, geometry and baseline that gave the verdict."""
    valid_from: str = ""
    """That of the baseline."""
    damage: bool | None = None
    damage_index: float | None = None
    threshold: float | None = None
    warnings: tuple[str, ...] = ()
    defects: tuple[Defect, ...] = ()
    is_checked: bool = False
    """Whether its sensors were checked."""
    faults: dict[str, str] = {}
    """A description for each faulty sensor or path, under a name such as ``sensor 3``."""
    gains_db: dict[str, float] = {}
    """The signal level of each working sensor's paths, relative to the baseline."""
    pool: str = ""
    """A digest of the recordings that were averaged with this one, and of ``config``."""
    pooled_defects: tuple[Defect, ...] = ()
    """The defects in that average."""

    def to_finding(self) -> Finding:
        return Finding(self.id, self.defects, self.damage is not None, self.damage_index, self.threshold, self.warnings)

    def with_finding(self, finding: Finding, **fields: Any) -> "HistoryEntry":
        names = "damage", "damage_index", "threshold", "warnings", "defects"
        return self.model_copy(update={name: getattr(finding, name) for name in names} | fields)

    def to_json(self) -> dict[str, Any]:
        """A row of the flow's ``history``. It has ``valid_from`` if its baseline has a date."""
        row = self.model_dump(include={"id", "time", "damage", "damage_index", "threshold"})
        return row | ({"valid_from": self.valid_from} if self.valid_from else {})


def merge_entries(entries: Iterable[HistoryEntry]) -> list[HistoryEntry]:
    """The last entry of each row, sorted by time."""
    return sorted({entry.row: entry for entry in entries}.values(), key=lambda entry: entry.time)
