"""LabVIEW files without a time column, which repeat their header before each block of samples."""

import numpy as np
import pandas as pd

from wavelocus.errors import InputError
from wavelocus.readers.formats.text.dialect import parse_number
from wavelocus.readers.formats.text.layout import Layout
from wavelocus.readers.time_axis import parse_time_axis


def join_blocks(cells: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """Drop the repeated headers, if each block starts where the last one ended. Column 0 holds the headers' keys."""
    time_axis = parse_time_axis(layout.header.settings)
    if layout.columns[0] == 0 or "X0" not in layout.header.keys or time_axis is None:
        return cells
    keys = cells[0].fillna("")
    is_header = keys.isin(layout.header.keys)
    is_blank = cells.fillna("").eq("").all(axis=1)
    is_sample = ~(is_header | (is_blank & is_header.shift(-1, fill_value=False)))
    expected_s = (time_axis.start_s or 0) + time_axis.step_s * is_sample.cumsum()
    for row, cell in cells.loc[keys == "X0", layout.columns[0]].fillna("").items():
        start_s = parse_number(cell) if layout.dialect.plain.is_number(cell) else np.nan
        # Delta_X is written with few digits, and its rounding error accumulates.
        if not np.isclose(start_s, expected_s[row], rtol=1e-6, atol=time_axis.step_s / 2):
            raise InputError(
                f"line {layout.first_line + row + 1}: a block starts at X0 = {cell}, but the one before it ends at "
                f"{expected_s[row]:g}. The file holds several records: save each record in a file of its own."
            )
    return cells[is_sample]
