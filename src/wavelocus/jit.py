"""Compiling kernels with numba: a cache that follows imports, and a notice while the compiler runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from hashlib import sha256
from typing import Any

from wavelocus.errors import InputError
from wavelocus.import_graph import collect_sources, get_top_level_name


def njit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return ``numba.njit(**options)``, with a cache that is also invalidated by an edit to an imported module.

    Numba compiles helpers and constants from other files into a kernel, but checks only the kernel's own file.
    """
    import numba

    def decorate(function: Callable[..., Any]) -> Any:
        qualified_name = function.__qualname__
        if options.get("cache"):
            # Numba derives the names of the cache files from __qualname__ when it creates the dispatcher.
            function.__qualname__ += f"_{_hash_dependencies(function.__module__ or '')}"
        try:
            dispatcher = numba.njit(**options)(function)
        finally:
            function.__qualname__ = qualified_name
        dispatcher.__qualname__ = qualified_name
        return dispatcher

    return decorate


@cache
def _hash_dependencies(module: str) -> str:
    """Hash the modules that ``module`` imports, directly or transitively, from its own top-level package."""
    sources = collect_sources([module], lambda name: get_top_level_name(name) == get_top_level_name(module))
    return sha256(b"\0".join(source for name, source in sources.items() if name != module)).hexdigest()[:12]


@contextmanager
def report_compilation(log: Callable[[str], None]) -> Iterator[None]:
    """Call ``log`` once if a kernel is compiled, because a silent first run looks like a hang."""
    from numba.core import event

    class Listener(event.Listener):
        has_logged = False

        def on_start(self, event: event.Event) -> None:
            if not self.has_logged:
                log("Compiling kernels. This happens only the first time, and can take a minute.")
            self.has_logged = True

        def on_end(self, event: event.Event) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        try:
            yield
        except RuntimeError as error:
            # Numba has no exception class for this case.
            if "no locator available" not in str(error):
                raise
            raise InputError(
                "compiled kernels cannot be cached, because neither the installation nor the home directory is "
                "writable. Set NUMBA_CACHE_DIR to a writable directory."
            ) from None
