"""The settings of alarms, and durations as users write them."""

import re
from datetime import timedelta
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field, PositiveFloat

from wavelocus.configs.base import Settings

SECONDS_PER_UNIT = {"": 1, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hour": 3600}
SECONDS_PER_UNIT |= {"d": 86400, "day": 86400}
MAX_WINDOW = 100


def parse_duration(value: Any) -> timedelta:
    match = re.fullmatch(r"(\d{1,8}(?:\.\d*)?) *([a-z]*)", str(value).strip().lower())
    unit = match and (match[2].removesuffix("s") if len(match[2]) > 2 else match[2])
    if not match or unit not in SECONDS_PER_UNIT or not float(match[1]):
        raise ValueError(f"should be a time such as 30 s, 10 min, 2 h or 1 day, not {value!r}")
    return timedelta(seconds=float(match[1]) * SECONDS_PER_UNIT[unit])


class Confirmation(NamedTuple):
    """A condition is confirmed when it holds in ``required`` of ``window`` consecutive recordings."""

    required: int
    window: int


def _parse_confirmation(value: Any) -> Any:
    if isinstance(value, list | tuple):
        value = " of ".join(map(str, value))
    match = re.fullmatch(r"(\d{1,3})[ -]*(?:of|/)[ -]*(\d{1,3})", str(value).strip().lower())
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_WINDOW:
        raise ValueError(f"should be 'N of M' with 1 <= N <= M <= {MAX_WINDOW}, such as 2 of 3, not {value!r}")
    return int(match[1]), int(match[2])


def _parse_seconds(value: Any) -> float | None:
    return None if value is None else parse_duration(value).total_seconds()


class AlarmRules(Settings):
    """The parameters of the flow ``watch`` that have these names."""

    confirm: Annotated[Confirmation, BeforeValidator(_parse_confirmation)] = Confirmation(2, 3)
    growth_pct: PositiveFloat = 25
    silence: Annotated[float | None, BeforeValidator(_parse_seconds)] = None
    """In seconds."""
    pool: int = Field(default=8, ge=1, le=MAX_WINDOW)
