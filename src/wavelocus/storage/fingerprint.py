"""Fingerprints: digests of the wavelocus modules that a stage imports, and of the numeric libraries' versions."""

import sys
from collections.abc import Iterable
from functools import cache
from hashlib import sha256
from importlib.metadata import version

from wavelocus.import_graph import PACKAGE_FILES, PACKAGE_SOURCES, collect_sources
from wavelocus.storage.keys import compute_digest
from wavelocus.storage.user_code import NUMERIC_LIBRARIES

EXTERNAL_CODE = "<external>"
"""Stands for code outside wavelocus in ``Provenance.code``. The digest of that code is part of the block's key."""


def list_root_modules(code_names: Iterable[str]) -> tuple[str, ...]:
    """Return ``Provenance.code`` for the names that ``describe_value`` collected."""
    return tuple(sorted({EXTERNAL_CODE if "@" in name else name.partition(":")[0] for name in code_names}))


@cache
def compute_fingerprint(modules: tuple[str, ...] | None = None) -> str:
    """Return the fingerprint of ``modules`` and their transitive imports; by default that of the whole package.

    External code can reach any built-in method through the registry, so it also depends on the whole package.
    """
    is_whole_package = modules is None or EXTERNAL_CODE in modules
    sources = PACKAGE_SOURCES if is_whole_package else collect_sources(modules or (), PACKAGE_SOURCES.__contains__)
    return compute_digest([_get_library_versions(), {name: sha256(text).hexdigest() for name, text in sources.items()}])


def is_source_unchanged() -> bool:
    """Return False, permanently, once this process has imported a wavelocus module that was edited after its start."""
    return False not in {_is_module_unchanged(module) for module in PACKAGE_FILES.keys() & set(sys.modules)}


@cache
def _is_module_unchanged(module: str) -> bool:
    file = PACKAGE_FILES[module]
    return file.is_file() and file.read_bytes() == PACKAGE_SOURCES[module]


@cache
def _get_library_versions() -> list[str]:
    # Without the local version label, so that the CPU and CUDA builds of one torch release can share a cluster.
    return [version(library).partition("+")[0] for library in NUMERIC_LIBRARIES.values()]
