"""What a run shows in the Prefect UI: tables, images and progress."""

import math
import re
import time
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast
from uuid import UUID

from prefect import artifacts

MAX_TABLE_ROWS = 500
PROGRESS_INTERVAL_S = 3


def publish_table(title: str, rows: Sequence[Mapping[str, Any]]) -> None:
    cells = [{name: _format_cell(value) for name, value in row.items()} for row in rows[:MAX_TABLE_ROWS]]
    suffix = f" (the first {MAX_TABLE_ROWS} of {len(rows)} rows)" if len(rows) > MAX_TABLE_ROWS else ""
    artifacts.create_table_artifact(cells, key=_make_key(title), description=_escape_markdown(title + suffix))


def publish_image(title: str, png: bytes) -> None:
    uri = f"data:image/png;base64,{b64encode(png).decode()}"
    artifacts.create_image_artifact(uri, key=_make_key(title), description=_escape_markdown(title))


class ProgressBar:
    """Progress in the UI and in the log. The artifact is created by the first update."""

    def __init__(self, title: str, log: Callable[[str], None]) -> None:
        self._title, self._log = title, log
        self._id: UUID | None = None
        self._last_update_s = -math.inf

    def update_progress(self, fraction: float, message: str) -> None:
        if fraction < 1 and time.monotonic() - self._last_update_s < PROGRESS_INTERVAL_S:
            return
        self._last_update_s = time.monotonic()
        line, percent = f"{self._title}: {message}", 100 * min(max(fraction, 0.0), 1.0)
        self._log(line)
        if self._id is None:
            self._id = cast(UUID, artifacts.create_progress_artifact(percent, "progress", _escape_markdown(line)))
        else:
            artifacts.update_progress_artifact(self._id, percent, description=_escape_markdown(line))


def _make_key(title: str) -> str:
    """The UI groups artifacts by key, so the key omits the part of ``title`` after a colon."""
    return re.sub(r"[^a-z0-9]+", "-", title.partition(":")[0].lower()).strip("-")


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>!#|])", r"\\\1", text)


def _format_cell(value: Any) -> Any:
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, float):
        return float(f"{value:.5g}") if math.isfinite(value) else None
    return value if isinstance(value, bool | int | None) else str(value)
