"""A trained model: one safetensors file, with its record as JSON in the header. Nothing is pickled."""

import json
import math
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from wavelocus.configs.base import Settings
from wavelocus.configs.setup import Setup
from wavelocus.errors import InputError
from wavelocus.schema import Array


class ModelRecord(Settings):
    """A model's metadata: its method, setup, architecture and training history."""

    method: str
    setup: Setup
    options: dict[str, Any]
    """The method's options in training, which are its defaults in use."""
    architecture: dict[str, Any]
    recipe: dict[str, Any]
    losses: tuple[tuple[float, float], ...] = ()
    """(training, validation) for each epoch."""
    trained_at: datetime


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A trained model: its metadata and its weights by name."""

    record: ModelRecord
    weights: dict[str, Array]

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(self.weights, metadata={"wavelocus": self.record.model_dump_json()})

    @classmethod
    def from_bytes(cls, content: bytes, *, origin: str) -> Self:
        try:
            weights = safetensors.numpy.load(content)
            # The library reads metadata only from local files. The header is JSON, after eight bytes of its length.
            header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
            record = json.loads(header["__metadata__"]["wavelocus"])
        except (SafetensorError, KeyError, ValueError):
            raise InputError(f"{origin} is not a wavelocus model, or is truncated. `run train` makes one.") from None
        if not all(np.isfinite(values).all() for values in weights.values()):
            raise InputError(f"{origin} is damaged: some weights are NaN or infinite. Train it again with `run train`.")
        return cls(ModelRecord.parse(record, origin=origin), weights)

    def save(self, file: str | Path) -> None:
        Path(file).write_bytes(self.to_bytes())

    def __repr__(self) -> str:
        return f"Model for {self.record.method}, trained {self.record.trained_at:%Y-%m-%d %H:%M} UTC"


def find_setup_mismatch(trained: Setup, given: Setup) -> str | None:
    """Describe the first field in which ``given`` is incompatible with a model for ``trained``, or return None."""
    expected, actual = _flatten_setup(trained), _flatten_setup(given)
    # Time zero is estimated from the drive, so it may vary by a fraction of a sample between recordings.
    tolerances = {"sampling.start_us": trained.sampling.step_us}
    for name in expected | actual:
        values = expected.get(name), actual.get(name)
        if not _is_close(*values, tolerances.get(name, 1e-6)):
            return "it was trained with {} = {}, and the study has {}".format(name, *map(_format_value, values))
    return None


def _flatten_setup(setup: Setup) -> dict[str, Any]:
    """The fields of ``setup`` that a model depends on, by dotted name."""
    groups = {
        "specimen": setup.specimen.model_dump(exclude={"length_mm": True, "material": {"density_kg_m3"}}),
        "sensors_mm": setup.sensors_mm,
        "excitation": setup.excitation.model_dump(),
        "sampling": setup.sampling.model_dump(),
    }
    fields = {f"{group}.{name}": value for group, values in groups.items() for name, value in values.items()}
    return fields | {"paths": setup.path_names}


def _is_close(first: Any, second: Any, tolerance: float) -> bool:
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=1e-4, abs_tol=tolerance)
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_is_close(first[name], second[name], tolerance) for name in first)
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(_is_close(a, b, tolerance) for a, b in zip(first, second, strict=True))
    return bool(first == second)


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_format_value(part)}" for name, part in value.items())
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_format_value, value))}]"
    return "none" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
