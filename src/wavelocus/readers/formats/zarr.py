"""Zarr stores."""

import json
from pathlib import Path

from wavelocus.errors import InputError
from wavelocus.readers.contents import Contents
from wavelocus.readers.formats import PICKLED_MESSAGE
from wavelocus.readers.formats.netcdf import convert_dataset, open_lazy_dataset
from wavelocus.readers.protocols import Reader


def matches_zarr(file: Path, header: bytes) -> bool:
    return not header and any((file / name).is_file() for name in ("zarr.json", ".zgroup"))


def read_zarr(directory: Path) -> Contents:
    for pattern in (".zarray", "*/.zarray", "zarr.json", "*/zarr.json"):
        for metadata_file in directory.glob(pattern):
            _check_codecs(metadata_file)
    return convert_dataset(open_lazy_dataset(directory, engine="zarr", consolidated=False), "zarr")


def _check_codecs(metadata_file: Path) -> None:
    """An array's metadata selects its codecs, and numcodecs offers pickle as one."""
    name = metadata_file.parent.name
    try:
        metadata = dict(json.loads(metadata_file.read_bytes()))
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"the metadata of {name!r} is corrupt or truncated. Copy the store again.") from error
    if "pickle" in json.dumps([metadata.get(key) for key in ("codecs", "filters", "compressor")]).lower():
        raise InputError(f"{name!r} {PICKLED_MESSAGE}")


ZARR = Reader(name="zarr", matches=matches_zarr, read=read_zarr, is_lazy=True)
