"""Which modules a fingerprint covers."""

import pytest

from wavelocus.import_graph import PACKAGE_SOURCES, collect_sources
from wavelocus.methods.protocols import Method
from wavelocus.registry import load_plugin
from wavelocus.storage.fingerprint import compute_fingerprint, list_root_modules
from wavelocus.storage.keys import describe_value

MAIN_MODULE = '''
"""import graph.docstring"""
import typing
from typing import TYPE_CHECKING
import graph.plain
from . import relative
from graph.sub.nested import VALUE
if TYPE_CHECKING:
    import graph.typed
else:
    import graph.untyped
if typing.TYPE_CHECKING:
    import graph.typed
class Loader:
    def load(self):
        try:
            from graph import deferred
        except ImportError:
            from graph import fallback
'''


def test_import_graph_follows_runtime_imports_only(tmp_path, monkeypatch):
    expected = ["plain", "relative", "sub.nested", "untyped", "deferred", "fallback", "transitive"]
    (tmp_path / "graph/sub").mkdir(parents=True)
    for name in [*expected, "__init__", "sub.__init__", "typed", "docstring", "sub.unused"]:
        (tmp_path / f"graph/{name.replace('.', '/')}.py").touch()
    (tmp_path / "graph/main.py").write_text(MAIN_MODULE)
    (tmp_path / "graph/sub/nested.py").write_text("from ..transitive import VALUE\nimport graph.main")
    monkeypatch.syspath_prepend(tmp_path)
    sources = collect_sources(["graph.main"], lambda module: module.startswith("graph"))
    assert set(sources) == {"graph", *(f"graph.{name}" for name in [*expected, "main", "sub"])}


def list_method_roots(name):
    method, code_names = load_plugin("methods", name, Method), set()
    describe_value([method.calibrate, method.preprocess, method.detect, method.form_image, method.localize], code_names)
    return (*list_root_modules(code_names), "wavelocus.tasks.locate")


@pytest.mark.parametrize(("name", "family"), [("likelihood", "plate"), ("mvdr", "array"), ("echo", "tube")])
def test_method_fingerprint_excludes_other_families_and_metrics(name, family):
    modules = collect_sources(list_method_roots(name), PACKAGE_SOURCES.__contains__)
    assert {module.split(".")[2] for module in modules if module.startswith("wavelocus.families.")} == {family}
    assert [module for module in modules if "metrics" in module] == []


def test_fingerprint_changes_only_with_imported_modules(monkeypatch):
    roots, compute_uncached = list_method_roots("likelihood"), compute_fingerprint.__wrapped__
    original, whole_package = compute_uncached(roots), compute_uncached()
    monkeypatch.setitem(PACKAGE_SOURCES, "wavelocus.families.tube.family", b"# edited")
    assert compute_uncached(roots) == original
    assert compute_uncached() != whole_package
    monkeypatch.setitem(PACKAGE_SOURCES, "wavelocus.signals.detection", b"# edited")
    assert compute_uncached(roots) != original
