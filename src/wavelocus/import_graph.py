"""The source of a module and of the modules that it imports, found without importing any of them."""

import ast
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import all_suffixes
from importlib.util import find_spec, resolve_name
from pathlib import Path

PACKAGE_NAME = "wavelocus"
_DIRECTORY = Path(__file__).parent

PACKAGE_FILES = {
    ".".join(file.relative_to(_DIRECTORY.parent).with_suffix("").parts).removesuffix(".__init__"): file
    for file in sorted(_DIRECTORY.rglob("*.py"))
}
PACKAGE_SOURCES = {module: file.read_bytes() for module, file in PACKAGE_FILES.items()}
"""Read once per process: after an edit, a long-lived worker still runs the earlier code, and must report that."""


def get_top_level_name(module: str) -> str:
    return module.partition(".")[0]


def find_module_file(module: str) -> Path | None:
    """Return the source file or extension library of ``module``, or None if it has neither."""
    top_level, *parts = module.split(".")
    if top_level == PACKAGE_NAME:
        return PACKAGE_FILES.get(module)
    try:
        spec = getattr(sys.modules.get(top_level), "__spec__", None) or find_spec(top_level)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    candidates = [Path(spec.origin)] if spec.origin and not parts else []
    for directory in spec.submodule_search_locations or ():
        path = Path(directory, *parts)
        candidates += [
            path / "__init__.py",
            *(path.with_name(path.name + suffix) for suffix in all_suffixes() if parts),
        ]
    return next(filter(Path.is_file, candidates), None)


def collect_sources(modules: Iterable[str], is_followed: Callable[[str], bool]) -> dict[str, bytes]:
    """Return the sources of ``modules`` and of their transitive imports, sorted by module name.

    Imports inside functions and parent packages count; imports under ``TYPE_CHECKING`` do not. Only modules for which
    ``is_followed`` is true are read.
    """
    sources: dict[str, bytes] = {}
    pending, visited = set(modules), {""}
    while pending := pending - visited:
        visited.add(module := pending.pop())
        parent = module.rpartition(".")[0]
        pending.add(parent)
        if is_followed(module) and (file := find_module_file(module)):
            sources[module] = PACKAGE_SOURCES[module] if module in PACKAGE_SOURCES else file.read_bytes()
            if file.suffix == ".py":
                pending |= _parse_imports(sources[module], module if file.stem == "__init__" else parent)
    return dict(sorted(sources.items()))


def list_import_candidates(module: str, names: Iterable[str], level: int, package: str | None) -> list[str]:
    """Return the modules that ``from module import names`` may load, where ``level`` counts the leading dots."""
    with suppress(ImportError):
        module = resolve_name("." * level + module, package)
        return [module, *(f"{module}.{name}" for name in names)]
    return []


@cache
def _parse_imports(source: bytes, package: str) -> frozenset[str]:
    # A module with a syntax error imports nothing. Python reports the error if the module is ever loaded.
    with suppress(SyntaxError):
        return frozenset(_walk_imports(ast.parse(source).body, package))
    return frozenset()


def _walk_imports(statements: Iterable[ast.AST], package: str) -> Iterator[str]:
    for statement in statements:
        match statement:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, names, level):
                yield from list_import_candidates(module or "", (alias.name for alias in names), level, package)
            case ast.If(test=ast.Name(id="TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING")):
                yield from _walk_imports(statement.orelse, package)
            case _:
                for field in ("body", "orelse", "finalbody", "handlers", "cases"):
                    yield from _walk_imports(getattr(statement, field, ()), package)
