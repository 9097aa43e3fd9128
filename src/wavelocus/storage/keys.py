"""Digests of settings and of data."""

import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from hashlib import sha256
from types import FunctionType, MethodType
from typing import Any

import numpy as np
import xarray as xr
from pydantic import BaseModel

from wavelocus.schema import Array
from wavelocus.storage.user_code import hash_external_code, is_external_code, is_user_code


def compute_digest(value: Any) -> str:
    """Return 96 bits of the SHA-256 of a JSON value. The order of a mapping's items is significant."""
    return sha256(json.dumps(value).encode()).hexdigest()[:24]


def describe_value(value: Any, code_names: set[str]) -> Any:
    """Convert ``value`` to JSON, and add its classes and functions to ``code_names``.

    Each is added as ``module:name``, or as ``module:name@hash`` if it lies outside wavelocus.
    """
    match value:
        case None | bool() | int() | float() | str():
            return value
        case np.generic():
            return value.item()
        case np.ndarray():
            return {"array": _compute_array_digest(value)}
        case Mapping():
            return {str(name): describe_value(item, code_names) for name, item in value.items()}
        case list() | tuple() | range():
            return [describe_value(item, code_names) for item in value]
        case partial():
            return describe_value([value.func, value.args, value.keywords], code_names)
        case MethodType():
            return describe_value([value.__func__, value.__self__], code_names)
        case _ if callable(value) and hasattr(value, "__qualname__"):
            return _describe_definition(value, code_names)
        case BaseModel():
            describe_value(type(value), code_names)
            return describe_value(dict(value), code_names)
        case _ if is_dataclass(value):
            describe_value(type(value), code_names)
            return {field.name: describe_value(getattr(value, field.name), code_names) for field in fields(value)}
        case _ if is_user_code(type(value)):
            return [describe_value(type(value), code_names), hash_external_code(value)]
    raise TypeError(f"A {type(value).__name__} cannot be part of a key.")


def compute_case_digests(dataset: xr.Dataset) -> list[str]:
    """Return a digest for each case, of its own values and of all that the cases share."""
    variables = dict(sorted(dataset.variables.items(), key=lambda item: str(item[0])))
    layout = [(name, variable.dims, variable.attrs) for name, variable in variables.items()]
    shared = [variable.values for variable in variables.values() if "case" not in variable.dims]
    shared_digest = compute_digest(describe_value([dataset.attrs, layout, shared], set()))
    per_case = [variable.transpose("case", ...).values for variable in variables.values() if "case" in variable.dims]
    return [
        compute_digest([shared_digest, *(_compute_array_digest(values[index : index + 1]) for values in per_case)])
        for index in range(dataset.sizes["case"])
    ]


def _describe_definition(definition: Any, code_names: set[str]) -> Any:
    name = f"{definition.__module__}:{definition.__qualname__}"
    if is_external_code(definition):
        code_names.add(name := f"{name}@{hash_external_code(definition)}")
        return name
    code_names.add(name)
    if "<" not in name or not isinstance(definition, FunctionType):
        return name
    # Lambdas and nested functions share names, so their source position and their closure distinguish them.
    position = [definition.__code__.co_code.hex(), *definition.__code__.co_positions()]
    closure = [cell.cell_contents for cell in definition.__closure__ or ()]
    return describe_value([name, compute_digest(position), closure, definition.__defaults__], code_names)


def _compute_array_digest(values: Array) -> str:
    if values.dtype.kind in "OUT":
        return compute_digest([values.shape, *map(str, values.ravel())])
    return compute_digest([values.shape, values.dtype.str, sha256(values.tobytes()).hexdigest()])
