"""The workspace in a MATLAB v7.3 file, whose cells and struct arrays are datasets of HDF5 references."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavelocus.configs import limits
from wavelocus.readers.decoding import decode_labels
from wavelocus.readers.formats.matlab_workspace import UnsupportedValue, map_cells

MAX_DEPTH = 32
"""References can form a cycle."""
MAX_TEXT_CHARACTERS = 100_000


@dataclass(frozen=True)
class _TransposedDataset:
    """An HDF5 dataset with its axes in MATLAB's order, still on disk."""

    dataset: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return self.dataset.shape[::-1]

    @property
    def dtype(self) -> np.dtype:
        return self.dataset.dtype

    def __getitem__(self, key: Any) -> NDArray:
        return self.dataset[key[::-1] if isinstance(key, tuple) else key].T


def read_workspace(root: Any) -> dict[str, Any]:
    """The workspace as ``matlab_workspace`` defines it. Only scalars and text are read; other arrays stay on disk."""
    return _WorkspaceReader(root).read_members(root, 0)


@dataclass
class _WorkspaceReader:
    root: Any
    remaining_count: int = limits.MAX_COLUMNS // 2

    def read_members(self, group: Any, depth: int) -> dict[str, Any]:
        """Links to other files are not followed."""
        from h5py import HardLink

        names = (name for name in group if isinstance(name, str) and not name.startswith("#"))
        local_names = (name for name in names if isinstance(group.get(name, getlink=True), HardLink))
        return {name: self._read_item(group[name], depth + 1) for name in local_names}

    def _read_item(self, item: Any, depth: int) -> Any:
        import h5py

        self.remaining_count -= 1
        class_name, attributes = _get_class_name(item), set(item.attrs)
        if class_name == "function_handle" or attributes & {"MATLAB_empty", "MATLAB_sparse"}:
            return None
        if "MATLAB_object_decode" in attributes:
            return UnsupportedValue(class_name)
        is_group = isinstance(item, h5py.Group)
        if not is_group:
            if not isinstance(item, h5py.Dataset) or not item.size or item.external or item.is_virtual:
                return None
            if h5py.check_ref_dtype(item.dtype) is not h5py.Reference:
                return _read_array(item, class_name)
        if depth > MAX_DEPTH or (len(item) if is_group else item.size) > self.remaining_count:
            return UnsupportedValue("cell or struct that is too large or too deeply nested")
        if is_group:
            return _convert_struct(item, self.read_members(item, depth))
        return map_cells(lambda reference: self._read_item(self.root[reference], depth + 1), np.asarray(item[...]).T)


def _convert_struct(group: Any, members: dict[str, Any]) -> Any:
    """The fields of a struct array have no class, and hold a reference for each record."""
    is_array = all(
        isinstance(field, np.ndarray) and field.dtype == object and not _get_class_name(group[name])
        for name, field in members.items()
    )
    if not is_array or len({field.shape for field in members.values()}) != 1:
        return members
    records = zip(*(field.flat for field in members.values()), strict=True)
    return np.array([dict(zip(members, record, strict=True)) for record in records])


def _get_class_name(item: Any) -> str:
    return decode_labels([item.attrs.get("MATLAB_class", "")])[0]


def _read_array(dataset: Any, class_name: str) -> Any:
    if class_name != "char":
        return np.asarray(dataset[...]) if dataset.size == 1 else _TransposedDataset(dataset)
    if dataset.size > MAX_TEXT_CHARACTERS or dataset.dtype.kind not in "iu":
        return None
    rows = np.atleast_2d(dataset[...].T).astype("<u2")
    return np.array([row.tobytes().decode("utf-16le", "replace") for row in rows])
