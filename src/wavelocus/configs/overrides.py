"""Merging of a user's overrides into nested settings."""

from collections.abc import Mapping
from typing import Any

from wavelocus.configs.base import normalize_key


def deep_merge(base: Any, changes: Any) -> Any:
    """Merge ``changes`` into ``base`` recursively. A mapping with indices as keys changes the items of a list."""
    if isinstance(base, Mapping) and isinstance(changes, Mapping):
        result, spellings = dict(base), {normalize_key(name): name for name in base}
        for key, value in changes.items():
            name = spellings.get(normalize_key(key), key)
            result[name] = deep_merge(result.get(name), value)
        return result
    if isinstance(base, list | tuple) and isinstance(changes, Mapping):
        by_position = {str(position): value for position, value in changes.items()}
        return list(deep_merge({str(position): item for position, item in enumerate(base)}, by_position).values())
    return changes


def expand_dotted_keys(assignments: Mapping[str, Any]) -> dict[str, Any]:
    """``{"training.epochs": 5}`` as ``{"training": {"epochs": 5}}``."""
    changes: dict[str, Any] = {}
    for path, value in assignments.items():
        for name in reversed(path.split(".")):
            value = {name: value}
        changes = deep_merge(changes, value)
    return changes
