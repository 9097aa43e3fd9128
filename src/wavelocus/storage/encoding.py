"""Encoding datasets as zarr."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import xarray as xr

CHUNK_BYTES, MAX_CHUNK_CASE_COUNT = 2**20, 1024
"""The limits of a chunk in a concatenated dataset. Appending rewrites the last chunk of each variable."""
RAGGED_DIMENSION = "defect"
"""Parts may differ in its length. The shorter ones are padded with NaN, zero or empty text."""
METADATA_FILE = "zarr.json"


def write_zarr(directory: Path, data: xr.Dataset | Iterable[xr.Dataset]) -> int | None:
    """Write a dataset, or several concatenated along ``case``. Return the case count, or None without cases."""
    is_single = isinstance(data, xr.Dataset)
    parts = iter([data] if isinstance(data, xr.Dataset) else data)
    first = _normalize_dtypes(next(parts))
    encodings = {name: _choose_encoding(variable, is_single) for name, variable in first.variables.items()}
    first.to_zarr(directory, mode="w-", encoding=encodings, consolidated=False)
    case_count = first.sizes.get("case", 0)
    for part in parts:
        _append_cases(directory, part)
        case_count += part.sizes.get("case", 0)
    _consolidate_metadata(directory)
    return case_count or None


def read_zarr(files: Mapping[str, bytes]) -> xr.Dataset:
    from zarr.buffer.cpu import Buffer
    from zarr.storage import MemoryStore

    memory = MemoryStore({name: Buffer.from_bytes(content) for name, content in files.items()}, read_only=True)
    stored = xr.load_dataset(memory, engine="zarr", zarr_format=3, decode_timedelta=False)  # type: ignore[arg-type]
    return _normalize_dtypes(stored)


def select_tail_files(names: Iterable[str]) -> list[str]:
    """Return the files that ``append_to_files`` needs: the metadata, and each variable's last chunks on axis 0."""
    chunks = {name: re.match(r"(.+)/c/(\d+)", name) for name in names}
    last_indices: dict[str, int] = defaultdict(int)
    for chunk in filter(None, chunks.values()):
        last_indices[chunk[1]] = max(last_indices[chunk[1]], int(chunk[2]))
    return [name for name, chunk in chunks.items() if not chunk or int(chunk[2]) == last_indices[chunk[1]]]


def append_to_files(files: Mapping[str, bytes], part: xr.Dataset) -> dict[str, bytes]:
    """Return the files that appending ``part`` changes or adds, with the root metadata, which readers use, last.

    ``case`` must be the first dimension of the variables that have it.
    """
    from zarr.buffer.cpu import Buffer
    from zarr.storage import MemoryStore

    buffers: dict[str, Any] = {name: Buffer.from_bytes(content) for name, content in files.items()}
    _append_cases(memory := MemoryStore(buffers), part)
    _consolidate_metadata(memory)
    names = sorted(buffers, key=lambda name: (name.endswith(METADATA_FILE), name == METADATA_FILE))
    return {name: content for name in names if (content := buffers[name].to_bytes()) != files.get(name)}


def _append_cases(zarr_store: Any, part: xr.Dataset) -> None:
    import zarr

    for name, variable in _normalize_dtypes(part).variables.items():
        if "case" not in variable.dims:
            continue
        array = zarr.open_array(zarr_store, path=str(name), zarr_format=3, mode="r+")
        sizes = dict(zip(variable.dims, array.shape, strict=True))
        region = {"case": slice(sizes["case"], None)}
        sizes["case"] += variable.sizes["case"]
        if width := variable.sizes.get(RAGGED_DIMENSION):
            region[RAGGED_DIMENSION], sizes[RAGGED_DIMENSION] = slice(width), max(sizes[RAGGED_DIMENSION], width)
        array.resize(tuple(sizes.values()))
        values = variable.values.view("int64") if variable.dtype.kind == "M" else variable.values
        array[tuple(region.get(str(dimension), slice(None)) for dimension in variable.dims)] = values


def _consolidate_metadata(zarr_store: Any) -> None:
    import zarr

    # xarray.open_zarr warns without consolidated metadata, and zarr warns that they are an extension of the format.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        zarr.consolidate_metadata(zarr_store)


def _normalize_dtypes(dataset: xr.Dataset) -> xr.Dataset:
    """Cast text to objects and times to nanoseconds. Times in coarser units would be written as NaT."""
    types = {"U": object, "T": object, "M": "datetime64[ns]"}
    variables = dataset.variables.items()
    cast = {name: each.astype(types[each.dtype.kind]) for name, each in variables if each.dtype.kind in types}
    return dataset.assign(cast).drop_encoding()


def _choose_encoding(variable: xr.Variable, is_single_chunk: bool) -> dict[str, Any]:
    from zarr.codecs import BloscCodec

    if not variable.ndim:
        return {}
    chunks = {dimension: max(size, 1) for dimension, size in variable.sizes.items()}
    if "case" in chunks and not is_single_chunk:
        case_bytes = max(variable.nbytes // chunks["case"], 1)
        chunks["case"] = min(max(CHUNK_BYTES // case_bytes, 1), MAX_CHUNK_CASE_COUNT)
    encoding: dict[str, Any] = {"chunks": tuple(chunks.values())}
    if variable.dtype.kind == "f":
        encoding["fill_value"] = float("nan")
    if variable.dtype.kind == "M":
        # By default xarray chooses units from the first part only.
        encoding |= {"units": "nanoseconds since 1970-01-01", "dtype": "int64"}
    elif variable.dtype.kind != "O":
        encoding["compressors"] = [BloscCodec(cname="lz4", shuffle="shuffle")]
    return encoding
