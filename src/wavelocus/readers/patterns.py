"""File names with ``{case}``, ``{source}``, ``{receiver}`` and ``*``, matched in any letter case as on Windows."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from wavelocus.configs.base import format_suggestion
from wavelocus.errors import InputError

Fields = dict[str, str]
SENSOR_FIELDS = ("source", "receiver")
MAX_WILDCARDS = 6
MAX_CASE_DEPTH = 5
"""The number of nested names that ``{case}`` may span."""
_FIELD = re.compile(r"\{(case|source|receiver)\}", re.IGNORECASE)
_WILDCARD = re.compile(r"(\{(?:case|source|receiver)\}|\*+)", re.IGNORECASE)


def find_fields(pattern: str) -> set[str]:
    return {field.lower() for field in _FIELD.findall(pattern)}


def fill_fields(text: str, fields: Fields) -> str:
    return _FIELD.sub(lambda match: fields.get(match[1].lower(), match[0]), text)


def match_files(directory: Path, pattern: str, sensors: Sequence[str]) -> list[tuple[Path, Fields]]:
    """The matching files in natural order, each with its fields' values. Raises FileNotFoundError if none match.

    ``{case}`` spans nested directories only if nothing matches otherwise, so that it leaves subdirectories alone.
    """
    try:
        return _match_parts(directory, pattern, sensors, case_depth=1)
    except FileNotFoundError:
        if "case" in find_fields(pattern):
            with suppress(FileNotFoundError):
                return _match_parts(directory, pattern, sensors, MAX_CASE_DEPTH)
        raise


def _match_parts(directory: Path, pattern: str, sensors: Sequence[str], case_depth: int) -> list[tuple[Path, Fields]]:
    relative = Path(pattern.replace("\\", "/")).expanduser()
    matches: list[tuple[Path, Fields]] = [(directory / relative.anchor, {})]
    for part in relative.parts[bool(relative.anchor) :]:
        depth = case_depth if "case" in find_fields(part) else 1
        children = [
            (file, fields | child_fields)
            for parent, fields in matches
            for file, child_fields in _match_children(parent, part, sensors, depth)
            if all(fields.get(field, value) == value for field, value in child_fields.items())
        ]
        if not children:
            raise FileNotFoundError(_format_no_match(pattern, part, matches[0][0]))
        matches = children
    return matches


def _match_children(parent: Path, part: str, sensors: Sequence[str], depth: int) -> Iterator[tuple[Path, Fields]]:
    if (parent / part).exists():
        yield parent / part, {}
        return
    tokens = _WILDCARD.split(part)
    if len(tokens) // 2 > MAX_WILDCARDS:
        raise InputError(f"`file`: {part!r} has more than {MAX_WILDCARDS} wildcards. Use fewer.")
    # The study's sensor names come first, since only they determine where {source}{receiver} splits.
    longest_first = [f"0*{re.escape(name)}" for name in sorted(sensors, key=len, reverse=True)]
    expressions = [
        _compile_pattern(tokens, "|".join(names)) for names in (longest_first, longest_first[::-1], [r"[^\W\d_]*\d+"])
    ]
    for file, name in _list_descendants(parent, depth):
        parses = [match.groupdict() for expression in expressions if (match := expression.fullmatch(name))]
        if len(parses) == len(expressions) and parses[0] != parses[1]:
            raise InputError(
                f"`file`: {file.name} could be read as {parses[0]} or {parses[1]}. "
                "Put a separator between the sensors in the names, or list the files with `path`."
            )
        if parses:
            yield file, parses[0]


def _list_descendants(parent: Path, depth: int, prefix: str = "") -> Iterator[tuple[Path, str]]:
    """The visible entries down to ``depth`` levels below ``parent``, in natural order, with their relative names."""
    for file in sorted(parent.iterdir(), key=_get_natural_sort_key) if parent.is_dir() else ():
        if not file.name.startswith((".", "~$")):
            yield file, prefix + file.name
            if depth > 1:
                with suppress(PermissionError):
                    yield from _list_descendants(file, depth - 1, f"{prefix}{file.name}/")


def _compile_pattern(tokens: Sequence[str], sensor: str) -> re.Pattern[str]:
    """``tokens`` alternates between literal text and wildcards."""
    expression, seen = "", set()
    for index, token in enumerate(tokens):
        field = token.strip("{}").lower()
        if index % 2 == 0:
            expression += re.escape(token)
        elif token.startswith("*"):
            # A `*` next to a sensor field must not consume digits of the sensor's number.
            expression += r"(?!(?<=\d)\d)" * _is_next_to_sensor(tokens, index, -1) + "[^/]*?"
            expression += r"(?!(?<=\d)\d)" * _is_next_to_sensor(tokens, index, 1)
        elif field in seen:
            expression += f"(?P={field})"
        else:
            expression += f"(?P<{field}>{sensor if field in SENSOR_FIELDS else '.+?'})"
            seen.add(field)
    return re.compile(expression, re.IGNORECASE)


def _is_next_to_sensor(tokens: Sequence[str], index: int, side: int) -> bool:
    neighbour = index + 2 * side
    return (
        0 <= neighbour < len(tokens) and not tokens[index + side] and tokens[neighbour][1:-1].lower() in SENSOR_FIELDS
    )


def _get_natural_sort_key(file: Path) -> list[tuple[int, str]]:
    """Puts case-9 before case-10."""
    return [(int(part) if index % 2 else 0, part) for index, part in enumerate(re.split(r"(\d+)", file.name))]


def _format_no_match(pattern: str, part: str, parent: Path) -> str:
    names = sorted(file.name for file in parent.iterdir()) if parent.is_dir() else []
    if re.search(r"\{\w*\}", _FIELD.sub("", part)):
        fix = "The fields that a name may hold are {case}, {source} and {receiver}."
    elif _WILDCARD.search(part):
        fix = f"It holds: {', '.join(names[:8]) or 'nothing'}{', …' if len(names) > 8 else '.'}"
    else:
        fix = f"Names are relative to the study file. {format_suggestion(part, names, 8) if names else ''}"
    return f"`file`: {pattern} was not found: nothing in {parent} matches {part!r}. {fix}".strip()
