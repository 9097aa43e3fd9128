"""Code from outside wavelocus: hashing it for keys, and sending it to workers.

A user's functions and classes are hashed as they are in memory, which covers scripts, notebooks and redefinitions.
The user's modules that they depend on are also hashed by source, and installed libraries by version.
"""

import dis
import importlib
import inspect
import pickle
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from hashlib import sha256
from importlib.metadata import Distribution, distributions, packages_distributions
from types import CodeType, FunctionType, ModuleType
from typing import Any
from uuid import uuid4

import numpy as np
from pydantic import BaseModel

from wavelocus.errors import InputError
from wavelocus.import_graph import (
    PACKAGE_NAME,
    collect_sources,
    find_module_file,
    get_top_level_name,
    list_import_candidates,
)

NUMERIC_LIBRARIES = {
    "librosa": "librosa",
    "numba": "numba",
    "numpy": "numpy",
    "pywt": "pywavelets",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "scipy": "scipy",
    "torch": "torch",
    "xarray": "xarray",
}
"""Import name to distribution name. Their versions are part of every fingerprint."""

_FINGERPRINTED_PACKAGES = {PACKAGE_NAME, *NUMERIC_LIBRARIES, *sys.stdlib_module_names}
_HEAP_TYPE_FLAG = 1 << 9  # Py_TPFLAGS_HEAPTYPE, which every class statement sets
_PROCESS_TOKEN = uuid4().hex


def is_external_code(definition: Any) -> bool:
    """Return whether a function or class lies outside the code that every fingerprint can cover."""
    return _is_exec_class(definition) or _get_package_name(definition.__module__) not in _FINGERPRINTED_PACKAGES


def is_user_code(definition: Any) -> bool:
    """Return whether a function or class belongs neither to wavelocus nor to an installed library."""
    return _is_exec_class(definition) or _is_user_module(definition.__module__)


def hash_external_code(value: Any) -> str:
    """Hash ``value`` with the code, global variables, source files and library versions that it depends on."""
    hasher = _CodeHasher()
    value_hash = hasher.hash_value(value)
    source_hashes = [(name, _get_loaded_hash(name, each), each) for name, each in hasher.hash_sources().items()]
    versions = {package: _find_library_version(package) for package in sorted(hasher.packages)}
    return _hash_repr([value_hash, source_hashes, [item for item in versions.items() if item[1]]])


def serialize_with_code(value: Any) -> bytes:
    """Pickle ``value`` so that ``pickle.loads`` in another process gives the user's code as it is in this one.

    Functions and classes are pickled by value. What must still be imported, such as a module that a function imports
    in its body, is loaded from this process's directories, and only if its source is the same.
    """
    import cloudpickle

    hasher = _CodeHasher()
    hasher.hash_value(value)
    source_hashes = hasher.hash_sources()
    names = (source_hashes.keys() & sys.modules.keys()) - cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in names]
    payload = None
    try:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        # A global variable that cannot be pickled, such as a lock, requires its module to be imported instead.
        with suppress(TypeError, pickle.PicklingError):
            payload = cloudpickle.dumps(value)
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
    search_path = _SearchPath(source_hashes, sorted(set(map(_get_import_root, source_hashes))))
    return pickle.dumps(_Payload(payload or cloudpickle.dumps(value), search_path))


class _CodeHasher:
    """Hashes an object graph, and records the modules that it refers to."""

    def __init__(self) -> None:
        self.modules: set[str] = set()
        self.packages: set[str] = set()
        # Each entry holds its object, so that the id is not reused.
        self._hashes: dict[int, tuple[Any, str]] = {}

    def hash_value(self, value: Any) -> str:
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            return _hash_repr(value)
        if id(value) not in self._hashes:
            self._hashes[id(value)] = value, "cycle"
            part_hashes = list(map(self.hash_value, self._list_parts(value)))
            self._hashes[id(value)] = value, _hash_repr([type(value).__name__, part_hashes])
        return self._hashes[id(value)][1]

    def hash_sources(self) -> dict[str, str]:
        """Hash the user's modules that the hashed values import, and record all packages that those import."""

        def is_followed(module: str) -> bool:
            self.packages.add(get_top_level_name(module))
            return get_top_level_name(module) != "__main__" and _is_user_module(module)

        return {name: _hash_repr(source) for name, source in collect_sources(self.modules, is_followed).items()}

    def _list_parts(self, value: Any) -> Iterable[Any]:
        if type(value) in (list, tuple):
            return value
        if type(value) in (set, frozenset):
            return sorted(map(self.hash_value, value))
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            return [str(value.dtype), value.detach().cpu().to(torch.complex128).numpy()]
        match value:
            case np.ndarray():
                return [value.shape, str(value.dtype), value.tolist() if value.dtype.hasobject else _hash_array(value)]
            case ModuleType():
                self.modules.add(value.__name__)
                return [value.__name__]
            case CodeType():
                signature = value.co_argcount, value.co_kwonlyargcount, value.co_varnames, value.co_freevars
                return [value.co_code, value.co_exceptiontable, value.co_consts, value.co_names, signature]
            case FunctionType():
                return self._list_function_parts(value)
            case type():
                return self._list_class_parts(value)
            case property():
                return [value.fget, value.fset]
            case cached_property():
                return [value.func]
            case staticmethod() | classmethod():
                return [value.__func__]
            case _ if inspect.ismethod(value):
                return [value.__func__, value.__self__]
            case _ if callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):
                return [value.__wrapped__]  # As set by functools.cache and numba.njit
            case Mapping() if not is_user_code(type(value)):
                return list(value.items())
        try:
            reduction = value.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
        except Exception:  # Locks, connections and other objects without a picklable state raise various errors.
            return [type(value)]
        if isinstance(reduction, str):
            return [reduction]
        return [list(part) if isinstance(part, Iterator) else part for part in reduction]

    def _list_function_parts(self, function: FunctionType) -> Iterator[Any]:
        namespace = function.__globals__
        self.modules.add(module := namespace.get("__name__") or "__main__")
        yield from (module, function.__qualname__)
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # An empty cell
                yield cell.cell_contents
        if not _is_user_module(module):
            return
        yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
        # EXTENDED_ARG would separate an import from its two operands.
        instructions = [each for each in _walk_instructions(function.__code__) if each.opname != "EXTENDED_ARG"]
        global_names, attributes = set(), set()
        for index, instruction in enumerate(instructions):
            if instruction.opname == "IMPORT_NAME":
                level, names = (operand.argval for operand in instructions[index - 2 : index])
                package = namespace.get("__package__")
                self.modules.update(list_import_candidates(instruction.argval, names or (), level, package))
            elif instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                global_names.add(instruction.argval)
            elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                attributes.add(instruction.argval)
        for name in sorted(global_names & namespace.keys()):
            yield name, namespace[name]
            if isinstance(namespace[name], ModuleType):
                yield from _walk_module_attributes(namespace[name], attributes)

    def _list_class_parts(self, cls: type) -> Iterator[Any]:
        self.modules.add(cls.__module__ or "__main__")
        yield from (cls.__module__, cls.__qualname__)
        if not is_user_code(cls):
            return
        yield cls.__bases__
        for name, member in sorted(vars(cls).items()):
            # Other special attributes are caches of Python or pydantic, which differ between processes.
            if not name.startswith(("__", "_abc_")) or isinstance(member, FunctionType | staticmethod | classmethod):
                yield name, member
        if issubclass(cls, BaseModel):
            for name, field in cls.model_fields.items():
                yield name, field.annotation, field.default, field.default_factory, field.metadata


def _walk_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_instructions(constant)


def _walk_module_attributes(module: ModuleType, names: set[str]) -> Iterator[Any]:
    """Yield the attributes of a user's module that a function may read, as in ``helpers.filters.GAIN``."""
    if _is_user_module(module.__name__):
        for name in sorted(names & vars(module).keys()):
            yield name, (value := vars(module)[name])
            if isinstance(value, ModuleType):
                yield from _walk_module_attributes(value, names - {name})


def _hash_repr(value: Any) -> str:
    return sha256(repr(value).encode()).hexdigest()[:24]


def _hash_array(values: np.ndarray) -> str:
    return sha256(values.tobytes()).hexdigest()


_loaded_hashes: dict[str, tuple[object, str]] = {}


def _get_loaded_hash(module: str, source_hash: str) -> str:
    """Return the hash of the source that ``module`` was loaded from. After an edit it differs until a reload."""
    spec = getattr(sys.modules.get(module), "__spec__", None)
    known_spec, known_hash = _loaded_hashes.get(module, (None, source_hash))
    is_same_import = spec is not None and (known_spec is None or known_spec is spec)
    _loaded_hashes[module] = spec, known_hash if is_same_import else source_hash
    return _loaded_hashes[module][1]


def _get_package_name(module: str | None) -> str:
    """Code that ``exec`` ran in an empty namespace has no module."""
    return get_top_level_name(module or "__main__")


def _is_exec_class(definition: Any) -> bool:
    """A class that ``exec`` created in an empty namespace names ``builtins`` as its module."""
    is_heap_type = isinstance(definition, type) and bool(definition.__flags__ & _HEAP_TYPE_FLAG)
    return is_heap_type and definition.__module__ == "builtins"


def _is_user_module(module: str | None) -> bool:
    package = _get_package_name(module)
    return package not in _FINGERPRINTED_PACKAGES and _find_library_version(package) is None


@cache
def _find_library_version(package: str) -> str | None:
    """Return the version of an installed third-party package; None for a plug-in, or for any other package."""
    if package in _FINGERPRINTED_PACKAGES or package == "__main__":
        return None
    file = find_module_file(package)
    if file and not {"site-packages", "dist-packages"} & set(file.parts):
        return None
    installed = list(distributions(name=package))
    # The complete index takes most of a second, and is needed only where the two names differ.
    installed = installed or [each for name in _index_packages().get(package, ()) for each in distributions(name=name)]
    if not installed or any(map(_is_plugin, installed)):
        return None
    return ",".join(sorted({each.version for each in installed}))


_index_packages = cache(packages_distributions)


def _is_plugin(distribution: Distribution) -> bool:
    groups = map(get_top_level_name, distribution.entry_points.groups)
    requirements = (re.split(r"[^\w.-]", requirement)[0].lower() for requirement in distribution.requires or ())
    return PACKAGE_NAME in {*groups, *requirements}


def _get_import_root(module: str) -> str:
    """Return the ``sys.path`` entry under which ``module`` is found."""
    file = find_module_file(module)
    assert file
    return str(file.absolute().parents[module.count(".") + (file.stem == "__init__")])


@dataclass
class _SearchPath:
    """The user's modules with the hashes of their sources, and the directories that hold them."""

    source_hashes: dict[str, str]
    directories: list[str]


_active_search_path = _SearchPath({}, [])


@dataclass(frozen=True)
class _Payload:
    pickled: bytes
    search_path: _SearchPath

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_payload, (self.pickled, self.search_path, _PROCESS_TOKEN)


def _load_payload(pickled: bytes, search_path: _SearchPath, sender_token: str) -> Any:
    if sender_token != _PROCESS_TOKEN and search_path.source_hashes:
        _activate_search_path(search_path)
    return pickle.loads(pickled)


def _activate_search_path(requested: _SearchPath) -> None:
    """Replace the previous task's modules and directories by ``requested``."""
    active = _active_search_path
    if active.source_hashes != requested.source_hashes:
        for module in {*active.source_hashes, *requested.source_hashes}:
            sys.modules.pop(module, None)
    sys.path[:] = [directory for directory in sys.path if directory not in active.directories]
    active.source_hashes = requested.source_hashes
    active.directories = [directory for directory in requested.directories if directory not in sys.path]
    sys.path += active.directories
    importlib.invalidate_caches()
    for module, source_hash in requested.source_hashes.items():
        if (file := find_module_file(module)) and _hash_repr(file.read_bytes()) != source_hash:
            raise InputError(
                f"A worker refused the task: its file {file} differs from this command's module {module}. "
                "Run the command again if the file was just edited, or install the same version on every worker."
            )
