"""NetCDF-3 files, and the conversion of xarray datasets. The HDF5 reader passes NetCDF-4 files on to this module."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from wavelocus.readers.contents import Contents, Variable
from wavelocus.readers.protocols import Reader

if TYPE_CHECKING:
    import xarray as xr


def matches_netcdf(file: Path, header: bytes) -> bool:
    return header.startswith((b"CDF\x01", b"CDF\x02"))


def read_netcdf(file: Path, engine: str = "scipy") -> Contents:
    return convert_dataset(open_lazy_dataset(file, engine=engine), "NetCDF")


def open_lazy_dataset(file: Path, **options: Any) -> xr.Dataset:
    """Open ``file`` without reading any array, not even the coordinates, whose size has yet to be checked."""
    import xarray as xr

    return xr.open_dataset(file, cache=False, decode_timedelta=False, create_default_indexes=False, **options)


def convert_dataset(dataset: xr.Dataset, format: str = "dataset") -> Contents:
    """The dataset's variables, and its own and their numeric attributes."""
    variables = []
    for name, array in dataset.variables.items():
        dims = tuple(str(dim).lower() for dim in array.dims)
        variables.append(Variable(str(name), array, str(array.attrs.get("units", "")), dims=dims))
        variables += _convert_attributes(array.attrs, f"{name}/")
    return Contents(format, variables + _convert_attributes(dataset.attrs, ""))


def _convert_attributes(attributes: Mapping[Any, Any], prefix: str) -> list[Variable]:
    numbers = {name: value for name, value in attributes.items() if isinstance(value, int | float | np.number)}
    return [Variable(f"{prefix}{name}", np.asarray(value)) for name, value in numbers.items()]


NETCDF = Reader(name="netcdf", matches=matches_netcdf, read=read_netcdf, is_lazy=True)
