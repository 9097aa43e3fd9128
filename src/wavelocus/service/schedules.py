"""The schedules file of ``wavelocus up``."""

import inspect
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from pydantic import ValidationError, create_model, field_validator, model_validator

from wavelocus.configs.base import Settings, format_suggestion, normalize_key
from wavelocus.configs.monitoring import AlarmRules, parse_duration
from wavelocus.errors import InputError
from wavelocus.flows.registry import DEPLOYMENT_NAMES, FLOWS, get_flow_function
from wavelocus.readers.study_file import read_yaml
from wavelocus.tasks.notifications import Destination

MIN_INTERVAL = timedelta(seconds=5)


class Timing(Settings):
    flow: str
    cron: str | None = None
    interval: timedelta | None = None
    timezone: str = "UTC"

    @field_validator("flow")
    @classmethod
    def _validate_flow(cls, name: str) -> str:
        if normalize_key(name) not in FLOWS:
            raise ValueError(f"there is no flow {name!r}. {format_suggestion(name, FLOWS)}")
        return normalize_key(name)

    @field_validator("interval", mode="before")
    @classmethod
    def _parse_interval(cls, value: Any) -> timedelta:
        if (interval := parse_duration(value)) < MIN_INTERVAL:
            raise ValueError(f"should be at least {MIN_INTERVAL.seconds} s")
        return interval

    @model_validator(mode="after")
    def _validate_schedule(self) -> Self:
        if (self.cron is None) == (self.interval is None):
            raise ValueError('give either cron, such as "0 2 * * *", or interval, such as 10 min')
        try:
            self.to_prefect_schedule()
        except ValidationError as error:
            is_cron_error = error.errors()[0]["loc"][:1] == ("cron",)
            expected = 'five fields, such as "0 2 * * *"' if is_cron_error else "a name such as Europe/Oslo"
            raise ValueError(f"{'cron' if is_cron_error else 'timezone'} should be {expected}") from None
        return self

    def to_prefect_schedule(self) -> CronSchedule | IntervalSchedule:
        if self.interval:
            return IntervalSchedule(interval=self.interval, timezone=self.timezone)
        return CronSchedule(cron=self.cron or "", timezone=self.timezone)


@dataclass(frozen=True)
class Schedule:
    name: str
    timing: Timing
    parameters: dict[str, Any]
    """Of the flow. Prefect stores them, so they hold no secret."""
    rules: AlarmRules
    notify: list[Destination]


@dataclass(frozen=True)
class ScheduleFile:
    schedules: Sequence[Schedule] = ()
    overview: Path | None = None
    """The directory for the page of all watched structures."""


def read_schedules(file: Path) -> ScheduleFile:
    """Each entry holds its timing and its flow's parameters. File names are relative to ``file``."""
    content = {normalize_key(key): value for key, value in read_yaml(file, "schedules").items()}
    entries, overview = content.pop("schedules", None), content.pop("overview", None)
    if content or not isinstance(entries, dict) or not isinstance(overview, str | None):
        raise InputError(
            f"{file} should have the key 'schedules', and below it each schedule under its name. "
            "The only other key is 'overview', with a directory."
        )
    schedules = [_parse_schedule(str(name), values, file) for name, values in entries.items()]
    return ScheduleFile(schedules, (file.parent / Path(overview).expanduser()).resolve() if overview else None)


def _parse_schedule(name: str, values: Any, file: Path) -> Schedule:
    if not re.fullmatch(r"\w[\w -]{0,99}", name):
        raise InputError(f"{file}: schedules: give each schedule a name of letters, digits, spaces and hyphens.")
    origin = f"{file}: schedules.{name}"
    if name in DEPLOYMENT_NAMES.values():
        raise InputError(f"{origin}: this is the name of a built-in deployment. Choose another.")
    if not isinstance(values, dict):
        raise InputError(f"{origin}: should hold 'key: value' pairs, such as 'flow: watch'.")
    # A URL that is indented wrongly, or split at a comma, becomes a key, which an error message would show.
    if any(not re.fullmatch(r"\w{1,30}", normalize_key(key)) for key in values):
        raise InputError(f"{origin}: a key is not a word. Check the indentation, and put quotes around each URL.")
    values = {normalize_key(key): value for key, value in values.items() if value is not None}
    timing = Timing.parse({key: values.pop(key) for key in Timing.model_fields if key in values}, origin=origin)
    if (urls := values.pop("notify", [])) and timing.flow != "watch":
        raise InputError(f"{origin}: notify: only the flow 'watch' raises alarms. Remove this key.")
    validated = _create_parameter_model(timing.flow).parse(values, origin=origin)
    parameters = validated.model_dump(mode="json", exclude_unset=True)
    for key, value in validated:
        if isinstance(value, Path):
            path = (file.parent / value.expanduser()).resolve()
            if key != "out" and not path.exists():
                raise InputError(f"{origin}: {key}: there is no {path}. File names are relative to {file}.")
            parameters[key] = str(path)
    rules = AlarmRules.parse(
        {key: parameters[key] for key in AlarmRules.model_fields if key in parameters}, origin=origin
    )
    return Schedule(name, timing, parameters, rules, Destination.parse_all(urls, f"{origin}.notify"))


def _create_parameter_model(flow: str) -> type[Settings]:
    parameters = list(inspect.signature(get_flow_function(flow), eval_str=True).parameters.values())[1:]
    fields: dict[str, Any] = {p.name: (p.annotation, ... if p.default is p.empty else p.default) for p in parameters}
    return create_model(flow, __base__=Settings, **fields)
