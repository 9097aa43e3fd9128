"""Numba's cache of a kernel is invalidated by an edit to a module that the kernel imports."""

import subprocess
import sys

import wavelocus.jit
from wavelocus.import_graph import PACKAGE_SOURCES, collect_sources

HELPER = """
from numba import njit

from kernels.constants import OFFSET

@njit(inline="always")
def scale_value(value):
    return 2 * value + OFFSET
"""
CALLER = """
from kernels.helper import scale_value
from wavelocus.jit import njit

@njit(cache=True)
def call_helper(value):
    return scale_value(value)
"""
PROGRAM = "from kernels.caller import call_helper as f; print(f(10), len(f.stats.cache_hits))"


def test_kernel_is_recompiled_only_after_an_imported_module_changes(tmp_path):
    def run_kernel(**sources):
        for name, source in sources.items():
            (tmp_path / f"kernels/{name}.py").write_text(source)
        output = subprocess.check_output([sys.executable, "-B", "-c", PROGRAM], cwd=tmp_path)
        return tuple(map(int, output.split()))

    (tmp_path / "kernels").mkdir()
    assert run_kernel(helper=HELPER, caller=CALLER, constants="OFFSET = 0") == (20, 0)
    assert run_kernel(unrelated="VALUE = 1") == (20, 1)
    assert run_kernel(helper=HELPER.replace("2 *", "3 *")) == (30, 0)
    assert run_kernel(constants="OFFSET = 1") == (31, 0)


def test_cached_kernels_use_the_wavelocus_decorator():
    for module, source in PACKAGE_SOURCES.items():
        if b"cache=True" in source and b"njit" in source and module != wavelocus.jit.__name__:
            assert wavelocus.jit.__name__ in collect_sources([module], PACKAGE_SOURCES.__contains__), module
            imports = [line for line in source.splitlines() if line.startswith(b"from numba import")]
            assert not any(b"njit" in line for line in imports), f"{module} must import njit from wavelocus.jit"
