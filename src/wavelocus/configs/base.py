"""The base class of all settings, with key normalization and readable validation errors."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from wavelocus.errors import InputError

MAX_REPORTED_ERRORS = 5


class Settings(BaseModel):
    """Immutable, strict about unknown keys, and indifferent to the letter case of keys and of choices."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    def model_post_init(self, _context: Any, /) -> None:
        """Build a class that was only validated as a field. pydantic 2.12 cannot serialise its instances otherwise."""
        type(self).model_rebuild()

    @classmethod
    def parse(cls, values: Mapping[str, Any], *, origin: str) -> Self:
        """Validate what a user wrote; ``origin`` says where, for the error message."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            messages = dict.fromkeys(map(_format_error, error.errors()[:MAX_REPORTED_ERRORS]))
            raise InputError(f"{origin}: {'; '.join(messages)}") from None

    @model_validator(mode="before")
    @classmethod
    def _normalize_input(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        fields = {
            normalize_key(field.alias or name): (field.alias or name, field) for name, field in cls.model_fields.items()
        }
        normalized = {}
        for key, value in normalize_keys(values).items():
            if key not in fields:
                raise ValueError(f"unknown key {key!r}. {_suggest_key(key, fields)}")
            name, field = fields[key]
            if isinstance(value, bool) and field.annotation in (int, float, int | None, float | None):
                raise ValueError(f"{key} must be a number, not {value}")
            choices = {normalize_key(choice): choice for choice in _list_choices(field.annotation)}
            normalized[name] = choices.get(normalize_key(value), value) if isinstance(value, str) else value
        return normalized


def normalize_key(name: object) -> str:
    """One spelling for ``Thickness_MM``, ``thickness-mm`` and ``thickness mm``."""
    return re.sub(r"[\s_-]+", "_", str(name).strip().lower())


def normalize_keys(values: Mapping[Any, Any]) -> dict[str, Any]:
    """The mapping with normalized keys. Two keys that normalize alike raise ValueError."""
    normalized = {}
    for key, value in values.items():
        if normalize_key(key) in normalized:
            raise ValueError(f"the key {key!r} is repeated. Keep one of them")
        normalized[normalize_key(key)] = value
    return normalized


def format_suggestion(word: str, known: Iterable[str], max_count: int = 20) -> str:
    """A sentence with the nearest of the known words, or else a list of them."""
    spellings = {name.lower(): name for name in known}
    if nearest := get_close_matches(word.lower(), spellings, n=1):
        return f"Did you mean {spellings[nearest[0]]!r}?"
    return (
        f"Choose from: {', '.join(list(spellings.values())[:max_count])}{', …' if len(spellings) > max_count else '.'}"
    )


def _suggest_key(key: str, known: Iterable[str]) -> str:
    for name in known:
        quantity, _, unit = name.rpartition("_")
        if unit in ("mm", "us", "khz", "mhz", "gpa") and quantity in (key, key.rpartition("_")[0]):
            return f"Did you mean {name!r}? Give its value in that unit."
    return format_suggestion(key, known)


def _list_choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [choice for choice in get_args(annotation) if isinstance(choice, str)]
    return [choice for part in get_args(annotation) for choice in _list_choices(part)]


def _format_error(error: ErrorDetails) -> str:
    """The field as the user wrote it, with list items counted from 1, and what is wrong with it."""
    field = ""
    for part in error["loc"]:
        if isinstance(part, int):
            field += f"[{part + 1}]"
        elif not (field == "specimen" and part in ("plate", "tube", "block")):
            field += f".{part}" if field else part
    found = error["input"]
    value_text = (
        "a list" if isinstance(found, list | tuple) else "keys" if isinstance(found, Mapping) else repr(found)[:60]
    )
    match error["type"]:
        case "value_error":
            problem = error["msg"].removeprefix("Value error, ")
        case "missing":
            problem = "is missing. Add it"
        case "float_parsing" | "float_type":
            problem = f"should be a bare number with a decimal point, such as 2.5, not {value_text}"
        case "model_type" | "dict_type" | "model_attributes_type":
            problem = f"should hold 'key: value' pairs, not {value_text}"
        case "tuple_type":
            problem = f"should be a list in square brackets, not {value_text}"
        case "too_long" | "too_short":
            problem = error["msg"].replace("Tuple ", "").replace("Dictionary ", "").replace(" after validation", "")
        case _:
            problem = f"{error['msg'].removeprefix('Input ')}, not {value_text}"
    return f"{field}: {problem}" if field else problem
