"""Tables with a unit beside each number, such as ``-13.9 mV``."""

import re
from dataclasses import replace

import pandas as pd

from wavelocus.errors import InputError
from wavelocus.readers.formats.text.dialect import UNIT_PATTERN, parse_number
from wavelocus.readers.formats.text.layout import Layout
from wavelocus.readers.units import SECONDS, VOLTS, parse_unit


def remove_units(cells: pd.DataFrame, layout: Layout) -> tuple[pd.DataFrame, Layout]:
    """Convert each column to bare numbers in its most frequent unit, and put that unit in the layout's labels."""
    cells, labels = cells.copy(), list(layout.header.labels)
    pattern = re.compile(rf"^({layout.dialect.plain.number.pattern})\s?({UNIT_PATTERN})$")
    for index, column in enumerate(layout.columns):
        parts = cells[column].str.extract(pattern).dropna()
        if parts.empty:
            continue
        units = parts[1].map({suffix: parse_unit(suffix) or suffix for suffix in parts[1].unique()})
        unit = units.mode()[0]
        scales = next((table for table in (SECONDS, VOLTS) if unit in table), {unit: 1.0})
        if len(others := units.index[~units.isin(scales)]):
            raise InputError(
                f"line {layout.first_line + others[0] + 1}, column {column + 1} holds {cells[column][others[0]]!r}, "
                f"but the column's unit is {unit}. Give all its numbers in that unit."
            )
        values = parts[0].map(parse_number) * (units.map(scales) / scales[unit])
        cells.loc[parts.index, column] = values.astype(str).str.replace(".", layout.dialect.decimal)
        labels[index] = labels[index][0], unit
    return cells, replace(layout, header=replace(layout.header, labels=labels))
