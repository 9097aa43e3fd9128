"""Findings as CSV and images as NetCDF."""

import re
from pathlib import Path

import h5netcdf
import pandas as pd

from wavelocus import __version__
from wavelocus.methods.result import Result
from wavelocus.report.summary import format_field
from wavelocus.schema import make_text_array

CSV_VERDICTS = {True: "yes", False: "no", None: "unknown"}
"""Spreadsheets translate "true" and "false" into the user's language, but not these."""
FORMULA_START = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[-+=@])""")
"""Some spreadsheets split cells at a semicolon or a tab, whatever the file's delimiter."""
IMAGE_ENCODING = {"dtype": "float32", "zlib": True, "complevel": 1, "shuffle": True}


def encode_csv(table: pd.DataFrame) -> bytes:
    """With a byte-order mark, which Excel needs to recognise UTF-8."""
    cells = pd.DataFrame({name: [_format_cell(value, name) for value in table[name]] for name in table.columns})
    if "damage" in table:
        cells["damage"] = [CSV_VERDICTS[damage] for damage in table["damage"].tolist()]
    return cells.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig", errors="replace")


def _format_cell(value: object, column: str) -> str:
    if isinstance(value, str):
        return FORMULA_START.sub(r"\1'", value)
    if isinstance(value, tuple | list):
        return format_field(value, ".2f")
    if pd.isna(value):
        return ""
    return f"{value:.2f}" if column.endswith("_mm") else f"{value:.8g}"


def append_images(result: Result, file: Path) -> None:
    """Append the images of ``result``, with any path weights or unrolled wall, to ``file`` along ``case``."""
    data = result.imaging[[name for name in ("image", "path_weight", "wall") if name in result.imaging]]
    data = data.drop_vars([name for name in data.coords if name != "case" and "case" in data[name].dims])
    data = data.assign_coords(case=make_text_array(finding.id for finding in result.cases))
    if file.exists():
        with h5netcdf.File(file, "a") as netcdf:
            first = netcdf.dimensions["case"].size
            netcdf.resize_dimension("case", first + data.sizes["case"])
            for name in ("case", *data.data_vars):
                netcdf[name][first:] = data[name].values
        return
    if "path" in data.dims:
        sources, receivers = map(make_text_array, zip(*result.setup.paths, strict=True))
        data = data.assign_coords(source=("path", sources), receiver=("path", receivers))
    data.attrs = {"source": f"wavelocus {__version__}", "method": result.method}
    encoding = {name: IMAGE_ENCODING | {"chunksizes": (1, *data[name].shape[1:])} for name in data.data_vars}
    data.to_netcdf(file, engine="h5netcdf", encoding=encoding, unlimited_dims=["case"])
