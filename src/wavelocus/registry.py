"""The registry of methods, readers, simulators and families, filled from entry points.

The built-in ones are entry points of this distribution, so they take the same route as a user's own.
"""

import sys
from functools import cache
from importlib.metadata import EntryPoint, distribution, entry_points
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal, TypeVar

from wavelocus.errors import InputError

Group = Literal["methods", "readers", "simulators", "families"]
T = TypeVar("T")

_objects: dict[tuple[Group, str], Any] = {}


class UnknownPluginError(InputError):
    """No plug-in has the name. The caller can add the names that would do."""


def register_plugin(group: Group, plugin: Any) -> str:
    """Make ``plugin`` available in this process under its ``name``, and return that name."""
    name = plugin.name.lower()
    if name in _find_builtin_entry_points(group) and load_plugin(group, name, type(plugin)) is not plugin:
        raise InputError(f"{name!r} is the name of one of the built-in {group}. Give yours another name.")
    _objects[group, name] = plugin
    return name


def list_plugins(group: Group, *, builtin: bool = False) -> list[str]:
    """The names in ``group``, the built-in ones first. Nothing is imported."""
    names = list(_find_builtin_entry_points(group))
    if not builtin:
        names += [*_find_entry_points(group), *(name for own_group, name in _objects if own_group == group)]
    return list(dict.fromkeys(names))


def load_plugin(group: Group, reference: str | T, expected_type: type[T]) -> T:
    """The plug-in that ``reference`` stands for: a name in ``group``, ``MODULE:NAME``, or the object itself."""
    plugin = _resolve_reference(group, reference.strip()) if isinstance(reference, str) else reference
    if not isinstance(plugin, expected_type):
        raise InputError(f"{reference!r} is a {type(plugin).__name__}, not a wavelocus.{expected_type.__name__}.")
    return plugin


def _resolve_reference(group: Group, reference: str) -> Any:
    if reference.lower() not in _find_builtin_entry_points(group):
        _unblock_imports()
    if ":" in reference:
        return _import_object(reference)
    name = reference.lower()
    if (group, name) in _objects:
        return _objects[group, name]
    # Scanning every installed distribution takes a tenth of a second, which a built-in name need not wait for.
    if entry_point := _find_builtin_entry_points(group).get(name) or _find_entry_points(group).get(name):
        return entry_point.load()
    raise UnknownPluginError(f"None of the {group} is called {reference!r}.")


def _unblock_imports() -> None:
    """The direct commands block Dask's import to start faster, but a user's plug-in may need it."""
    for name in ("dask", "distributed"):
        if sys.modules.get(name) is None:
            sys.modules.pop(name, None)


def _import_object(reference: str) -> Any:
    """A module in the working directory is found too, after all installed ones. Errors within it propagate."""
    module_name = reference.partition(":")[0]
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return resolve_name(reference)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise InputError(f"{reference}: there is no module {module_name!r}, installed or in {Path.cwd()}.") from None
    except (AttributeError, ValueError) as error:
        if module_name.replace(".", "_").isidentifier() and module_name not in sys.modules:
            raise
        raise InputError(f"{reference}: {error}. Write MODULE:NAME, as in my_package.methods:BRIGHTEST.") from None


@cache
def _find_builtin_entry_points(group: Group) -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in distribution("wavelocus").entry_points.select(group=f"wavelocus.{group}")}


@cache
def _find_entry_points(group: Group) -> dict[str, EntryPoint]:
    return {entry.name.lower(): entry for entry in entry_points(group=f"wavelocus.{group}")}
