"""An edit to a user's code changes the keys of its blocks, and reaches the workers."""

import importlib
import subprocess
import sys

import pytest
from distributed.protocol.pickle import dumps

from wavelocus import InputError
from wavelocus.service.cluster import connect_client, get_client_tls, start_local_cluster
from wavelocus.storage import maintenance
from wavelocus.storage.store import Store
from wavelocus.tasks.pipeline import Pipeline
from wavelocus.tasks.worker import execute_artifact

HEADER = """
import xarray as xr
from wavelocus.tasks.stage import stage
"""
STAGE = """
@stage("energy")
def energy(job):
    return xr.Dataset({"value": compute_value()})
"""
# Each defines compute_value, which returns NUMBER.
DEFINITIONS = {
    "constant": "def compute_value(): return NUMBER",
    "global": "GAIN = NUMBER\ndef compute_value(): return GAIN",
    "nested global": "GAINS = {'a': [{NUMBER}, 'x']}\ndef compute_value(): return max([x for x in GAINS['a'][0]])",
    "array": "import numpy\nGAINS = numpy.full(5000, NUMBER)\ndef compute_value(): return GAINS[2500]",
    "default": "def compute_value(gain=NUMBER): return gain",
    "keyword default": "def compute_value(*, gain=NUMBER): return gain",
    "closure": "compute_value = (lambda gain: lambda: gain)(NUMBER)",
    "recursion": "def compute_value(depth=1): return compute_value(0) if depth else NUMBER",
    "cache": "import functools\n@functools.cache\ndef compute_value(): return NUMBER",
    "partial": "import functools\ncompute_value = functools.partial(abs, NUMBER)",
    "property": "class Model:\n @property\n def gain(self): return NUMBER\ndef compute_value(): return Model().gain",
    "instance": "class Model:\n def __call__(self): return self.gain\n"
    "compute_value = Model()\ncompute_value.gain = NUMBER",
    "pydantic": "import pydantic\nclass Model(pydantic.BaseModel):\n gain: int = NUMBER\n"
    "def compute_value(): return Model().gain",
    "lock": "import threading\nLOCK = threading.Lock()\ndef compute_value():\n with LOCK: return NUMBER",
}

# Objects whose memory addresses or iteration order differ between processes
SCRIPT = """
import dataclasses, enum, logging, re, threading, typing
import numba, pydantic

class Side(enum.Enum):
    TOP = "top"

class Options(pydantic.BaseModel):
    gain: int = pydantic.Field(NUMBER, gt=0)
    side: Side | typing.Literal["auto"] | None = Side.TOP

@dataclasses.dataclass(frozen=True)
class State:
    options: Options = dataclasses.field(default_factory=Options)

@numba.njit
def run_kernel(value):
    return value

GLOBALS = set("abcdefgh"), threading.Lock(), logging.getLogger("script"), re.compile("a"), xr.Dataset({"a": 1})

def compute_value():
    return GLOBALS and run_kernel and State().options.gain
"""
SCRIPT_END = """
from wavelocus.tasks.pipeline import Pipeline
pipeline = Pipeline("store")
print(int(pipeline.read(energy())["value"]), len(pipeline.time_spans))
"""


def compute_stage(store, stage):
    """Return the stage's value, and whether it was computed instead of read from the cache."""
    pipeline = Pipeline(store)
    return int(pipeline.read(stage())["value"]), bool(pipeline.time_spans)


@pytest.fixture
def write_modules(tmp_path, monkeypatch):
    """Write modules whose names start with ``user_`` into an importable directory."""

    def write_sources(**sources):
        for name, source in sources.items():
            (tmp_path / f"{name}.py").write_text(source)
        importlib.invalidate_caches()

    monkeypatch.syspath_prepend(tmp_path)
    # Bytecode files are validated by size and by whole seconds, which these edits do not change.
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    yield write_sources
    unload_user_modules()


def unload_user_modules():
    for name in [name for name in sys.modules if name.startswith("user_")]:
        del sys.modules[name]


def import_stage():
    unload_user_modules()
    return importlib.import_module("user_stage").energy


@pytest.mark.parametrize("definition", DEFINITIONS.values(), ids=DEFINITIONS)
@pytest.mark.parametrize("module", [None, "__main__"])
def test_redefinition_without_source_file_is_recomputed(tmp_path, definition, module):
    namespace, results = {"__name__": module} if module else {}, []
    for number in "122":
        exec(HEADER + definition.replace("NUMBER", number) + STAGE, namespace)
        results.append(compute_stage(tmp_path, namespace["energy"]))
    assert results == [(1, True), (2, True), (2, False)]


def test_script_is_cached_across_processes_until_its_stage_changes(tmp_path):
    def run_script(number, comment=""):
        (tmp_path / "script.py").write_text(comment + HEADER + SCRIPT.replace("NUMBER", number) + STAGE + SCRIPT_END)
        return subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True).strip()

    assert [run_script("1"), run_script("1", "# comment\n"), run_script("2")] == ["1 1", "1 0", "2 1"]


def test_edit_to_lazily_imported_module_is_recomputed(tmp_path, write_modules):
    definition = "def compute_value():\n from user_helper import GAIN\n return GAIN"
    write_modules(user_stage=HEADER + definition + STAGE, user_helper="from user_gain import GAIN", user_gain="GAIN=1")
    assert compute_stage(tmp_path, stage := import_stage()) == (1, True)
    write_modules(user_unrelated="GAIN=5")
    assert compute_stage(tmp_path, stage) == (1, False)
    write_modules(user_gain="GAIN=2")
    # The process still runs the earlier module, whose result must not be stored under the key of the edited one.
    assert compute_stage(tmp_path, stage)[0] == 1
    assert compute_stage(tmp_path, import_stage()) == (2, True)


def test_assignment_to_module_attribute_is_recomputed(tmp_path, write_modules):
    write_modules(user_gain="GAIN=1")
    exec(HEADER + "import user_gain\ndef compute_value(): return user_gain.GAIN" + STAGE, namespace := {})
    assert compute_stage(tmp_path, namespace["energy"]) == (1, True)
    namespace["user_gain"].GAIN = 2
    assert compute_stage(tmp_path, namespace["energy"]) == (2, True)


@pytest.mark.parametrize(("name", "requirement"), [("user_library", "numpy"), ("user_plugin", "wavelocus>=0.1")])
def test_installed_plugin_counts_by_source_and_library_by_version(tmp_path, write_modules, name, requirement):
    def install_package(version, gain):
        (site / f"{name}.py").write_text(f"def compute_value(): return {gain}")
        (metadata / "METADATA").write_text(f"Name: {name}\nVersion: {version}\nRequires-Dist: {requirement}\n")
        program = f"import sys; sys.path.append({str(site)!r}); import user_stage; print(user_stage.energy().key)"
        return subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)

    site = tmp_path / "site-packages"
    (metadata := site / f"{name}-1.dist-info").mkdir(parents=True)
    write_modules(user_stage=f"{HEADER}from {name} import compute_value{STAGE}")
    original = install_package(version=1, gain=1)
    assert (install_package(version=1, gain=2) != original) == (name == "user_plugin")
    assert (install_package(version=2, gain=1) != original) == (name == "user_library")


def test_prune_keeps_data_that_user_code_simulated(tmp_path):
    exec(HEADER + "def compute_value(): return 1" + STAGE, namespace := {})
    compute_stage(tmp_path, namespace["energy"])
    assert maintenance.list_removals(Store(tmp_path)) == []


def test_running_worker_executes_the_current_user_code(tmp_path, write_modules):
    def compute_on_worker(pickled):
        client.submit(execute_artifact, pickled, store.url, "progress", 1, pure=False).result(timeout=300)

    def compute_value(stage):
        compute_on_worker(dumps(artifact := stage()))
        return int(store.read(artifact.key)["value"])

    (store := Store(tmp_path / "store")).create()
    lazy_import = "def compute_value():\n from user_gain import GAIN\n return GAIN"
    with (
        start_local_cluster() as cluster,
        connect_client(cluster.scheduler_address, get_client_tls(cluster)) as client,
    ):
        cluster.scale(1)
        # Like the worker of `wavelocus up`, this one does not have the command's directory on its path.
        client.submit(lambda directory: sys.path.remove(directory), str(tmp_path)).result(timeout=300)
        for definition in [*DEFINITIONS.values(), lazy_import]:
            for number in (1, 2):
                source = HEADER + definition.replace("NUMBER", str(number)) + STAGE
                write_modules(user_stage=source, user_gain=f"GAIN = {number}")
                assert compute_value(import_stage()) == number, definition
        exec(HEADER + lazy_import + " + 1" + STAGE, namespace := {"__name__": "__main__"})
        assert compute_value(namespace["energy"]) == 3

        pickled = dumps(import_stage()())
        write_modules(user_gain="GAIN = 5")
        with pytest.raises(InputError, match=r"user_gain\.py differs"):
            compute_on_worker(pickled)
