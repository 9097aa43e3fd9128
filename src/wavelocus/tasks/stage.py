"""Declaring a stage.

>>> @stage("doubled")
... def double(job: Job, numbers: str, *, offset: float) -> xr.Dataset:
...     return 2 * job.read(numbers) + offset
>>> artifact = double(other_artifact, offset=1.0)    # nothing runs yet, but artifact.key is known
"""

import inspect
import pickle
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from pkgutil import resolve_name
from threading import Condition
from typing import Any, Self

import xarray as xr
from cachetools import LRUCache, cached

from wavelocus.errors import InputError
from wavelocus.storage.fingerprint import EXTERNAL_CODE, compute_fingerprint, list_root_modules
from wavelocus.storage.keys import compute_digest, describe_value
from wavelocus.storage.store import Provenance, Store, get_stage_name
from wavelocus.storage.user_code import is_external_code, serialize_with_code

Output = xr.Dataset | Iterable[xr.Dataset]


@dataclass(frozen=True)
class Job:
    """The first argument of a stage's function while it computes the block ``key``."""

    store: Store
    key: str
    progress: Callable[[float, str], None] = lambda fraction, message: None
    """Reports the completed fraction of a long job, from 0 to 1."""
    client: Callable[[], Any] = lambda: None
    """Returns the Dask client in a local stage, or None without a cluster."""

    def read(self, key: str) -> xr.Dataset:
        return self.store.read(key)

    def save_checkpoint(self, state: bytes) -> None:
        """Replace the block's checkpoint atomically. It is removed when the block is committed."""
        self.store.write_bytes(f"checkpoints/{self.key}", state)

    def load_checkpoint(self) -> bytes | None:
        """Return the last state that an interrupted attempt at this block saved."""
        return self.store.read_bytes(f"checkpoints/{self.key}")


@dataclass(frozen=True, eq=False)
class Artifact:
    """The description of a block that is in the store, or that ``make`` computes."""

    provenance: Provenance
    make: Callable[[Job], Output] | None = field(default=None, repr=False)
    inputs: tuple["Artifact", ...] = field(default=(), repr=False)
    local: bool = False
    """Whether it is computed in the flow's process instead of on a worker."""
    cases: tuple[str, ...] = ()
    """The case ids, if they are known in advance."""
    core_seconds: float = 0
    memory_mb: float = 0
    """Estimates of the work and of a worker's peak memory, or zero where they are unknown."""

    @property
    def key(self) -> str:
        return self.provenance.key

    @property
    def title(self) -> str:
        """The stage name, followed by the ``kind`` and ``method`` labels."""
        labels = self.provenance.labels
        return " ".join([self.provenance.stage, *(str(labels[name]) for name in ("kind", "method") if name in labels)])

    def with_labels(self, **labels: Any) -> Self:
        """Add JSON values that ``Store.list_records`` filters by. A run's summary groups blocks by their labels."""
        return replace(self, provenance=self.provenance.model_copy(update={"labels": self.provenance.labels | labels}))

    def execute(self, job: Job) -> tuple[float, float]:
        """Compute and commit the block. Return the start and end times."""
        start_time = time.time()
        if self.make is None:
            raise InputError(f"{self.key} is missing or damaged in {job.store.url}. Run the command that made it.")
        job.store.write(self.provenance, self.make(job))
        return start_time, time.time()


def get_stored_artifact(key: str) -> Artifact:
    """Refer to a block from an earlier run, such as a model, as the input of a stage."""
    return Artifact(Provenance(key=key, stage=get_stage_name(key), keep=True))


@dataclass(frozen=True)
class Stage:
    """A function whose calls return artifacts.

    Arguments that are artifacts, alone or in a list, are inputs: the function receives their keys. All others are
    settings: JSON values, pydantic models, dataclasses, small arrays, classes or functions.
    """

    function: Callable[..., Output]
    name: str
    keep: bool
    local: bool

    def __call__(self, *arguments: Any, **keywords: Any) -> Artifact:
        bound = inspect.signature(self.function).bind(None, *arguments, **keywords)
        bound.apply_defaults()
        inputs: list[Artifact] = []
        values = {name: _substitute_keys(value, inputs) for name, value in list(bound.arguments.items())[1:]}
        code_names: set[str] = set()
        function, settings = describe_value([self.function, values], code_names)
        modules = list_root_modules(code_names)
        fingerprint = compute_fingerprint(modules)
        parents = [artifact.provenance for artifact in inputs]
        sources = {key for parent in parents for key in ((parent.key,) if parent.keep else parent.sources)}
        provenance = Provenance(
            key=f"{self.name}-{compute_digest([function, settings, sorted(code_names), fingerprint])}",
            stage=self.name,
            function=function,
            settings=settings,
            inputs=tuple(parent.key for parent in parents),
            sources=tuple(sorted(sources)),
            code=modules,
            fingerprint=fingerprint,
            keep=self.keep,
        )
        call = partial(self._call_function, values)
        return Artifact(
            provenance, _ExternalCall(call) if EXTERNAL_CODE in modules else call, tuple(inputs), self.local
        )

    def _call_function(self, values: dict[str, Any], job: Job) -> Output:
        return self.function(job, **values)

    def __reduce__(self) -> tuple[Any, ...]:
        if is_external_code(self.function):
            return Stage, (self.function, self.name, self.keep, self.local)
        # The function cannot be pickled by reference, because its name is bound to the stage.
        return resolve_name, (f"{self.function.__module__}:{self.function.__name__}",)


@dataclass(frozen=True)
class _ExternalCall:
    """A call that includes the user's code when it is pickled, whichever pickler is used."""

    call: Callable[[Job], Output]

    def __call__(self, job: Job) -> Output:
        return self.call(job)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (serialize_with_code(self.call),)


def stage(name: str, *, keep: bool = False, local: bool = False) -> Callable[[Callable[..., Output]], Stage]:
    """Declare a stage. ``keep`` protects its blocks from pruning; ``local`` runs it in the flow's process."""
    return lambda function: Stage(function, name, keep, local)


def make_memory_cache(size: int) -> Callable[[Job, Artifact], Any]:
    """Return a function that computes a stage which is never stored, and keeps the last ``size`` results in memory.

    An artifact's key covers its code, so an edit invalidates the entry.
    """

    @cached(LRUCache(size), key=lambda job, artifact: artifact.key, condition=Condition())
    def compute_in_memory(job: Job, artifact: Artifact) -> Any:
        assert artifact.make
        return artifact.make(job)

    return compute_in_memory


def _substitute_keys(value: Any, inputs: list[Artifact]) -> Any:
    """Replace the artifacts in ``value`` by their keys, and append them to ``inputs``."""
    if isinstance(value, Artifact):
        inputs.append(value)
        return value.key
    if isinstance(value, list | tuple) and any(isinstance(item, Artifact) for item in value):
        return [_substitute_keys(item, inputs) for item in value]
    return value
