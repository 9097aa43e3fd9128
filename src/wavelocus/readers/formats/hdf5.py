"""HDF5 files, including MATLAB v7.3 and NetCDF-4. Their arrays stay on disk until they are sliced."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from wavelocus.configs import limits
from wavelocus.errors import InputError
from wavelocus.readers.contents import Contents, Variable
from wavelocus.readers.crash_isolation import probe_in_subprocess
from wavelocus.readers.decoding import decode_labels
from wavelocus.readers.formats import check_variable_count
from wavelocus.readers.formats.matlab_hdf5 import read_workspace
from wavelocus.readers.formats.matlab_workspace import convert_workspace
from wavelocus.readers.formats.netcdf import read_netcdf
from wavelocus.readers.formats.scaling import calibrate_signals
from wavelocus.readers.protocols import Reader

_IGNORED_ATTRIBUTES = ("DIMENSION_LIST", "REFERENCE_LIST", "CLASS", "NAME", "units", "unit")


def matches_hdf5(file: Path, header: bytes) -> bool:
    return b"\x89HDF\r\n\x1a\n" in (header[:8], header[512:])


def read_hdf5(file: Path) -> Contents:
    """Read datasets and attributes. Links to other files, and data stored in other files, are not followed."""
    import h5py

    probe_in_subprocess(_read_heaps, file)
    root = h5py.File(file, "r")
    items = _list_items(root)
    datasets = {name: item for name, item in items.items() if isinstance(item, h5py.Dataset)}
    external = {name for name, dataset in datasets.items() if dataset.external or dataset.is_virtual}
    has_dims = any("DIMENSION_LIST" in item.attrs for name, item in items.items() if "/" not in name)
    # xarray would follow links and external storage out of the file.
    if has_dims and not external and all(isinstance(root.get(name, getlink=True), h5py.HardLink) for name in root):
        root.close()
        return read_netcdf(file, "h5netcdf")
    if any("MATLAB_class" in item.attrs for item in items.values()):
        return replace(convert_workspace(read_workspace(root), "MATLAB v7.3"), is_axis_order_ambiguous=True)
    variables, unsupported = [], {}
    for name, item in items.items():
        if name in datasets and item.size and name not in external:
            if filter_name := _find_missing_filter(item):
                unsupported[name] = f"needs the HDF5 filter {filter_name}, which is not supported. Save it with gzip."
                continue
            unit = decode_labels([*np.ravel(item.attrs.get("units", item.attrs.get("unit", ""))), ""])[0]
            variables.append(Variable(name, item, unit))
        attributes = {key: np.asarray(item.attrs[key]) for key in item.attrs if key not in _IGNORED_ATTRIBUTES}
        variables += [Variable(f"{name}/{key}".lstrip("/"), value) for key, value in attributes.items()]
    return calibrate_signals(Contents("HDF5", variables, unsupported=unsupported))


def _find_missing_filter(dataset: Any) -> str | None:
    """The name or number of a compression filter that the dataset uses and the HDF5 library lacks."""
    from h5py import h5z

    properties = dataset.id.get_create_plist()
    filters = map(properties.get_filter, range(properties.get_nfilters()))
    return next((decode_labels([name or code])[0] for code, _, _, name in filters if not h5z.filter_avail(code)), None)


def _list_items(root: Any) -> dict[str, Any]:
    """Every group and dataset by name, except MATLAB's internal ones."""
    items = {"": root}

    def add_item(name: str | bytes, item: Any) -> None:
        check_variable_count(len(items))
        if isinstance(name, bytes):
            raise InputError(f"the name {name[:40]!r} is not UTF-8. Rename that item, or export the file again.")
        if not name.startswith("#"):
            items[name] = item

    root.visititems(add_item)
    return items


def _read_heaps(file: Path) -> None:
    """Read the attributes and strings, which HDF5 stores in heaps that have no checksum."""
    import h5py

    for item in _list_items(h5py.File(file, "r")).values():
        for key in ["MATLAB_class"] if "MATLAB_class" in item.attrs else item.attrs:
            with suppress(Exception):
                item.attrs[key]
        if isinstance(item, h5py.Dataset) and item.dtype.hasobject and (item.size or 0) <= limits.MAX_CASES:
            with suppress(Exception):
                item[...]


HDF5 = Reader(name="hdf5", matches=matches_hdf5, read=read_hdf5, is_lazy=True)
