"""Parsing of text tables with pandas."""

import gzip
import io
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from wavelocus.configs import limits
from wavelocus.errors import InputError
from wavelocus.readers.columns import assign_time_axes
from wavelocus.readers.contents import Contents, Variable
from wavelocus.readers.decoding import open_text
from wavelocus.readers.formats.text.blocks import join_blocks
from wavelocus.readers.formats.text.cell_units import remove_units
from wavelocus.readers.formats.text.dialect import MISSING_MARKERS
from wavelocus.readers.formats.text.layout import Layout, find_layout
from wavelocus.readers.formats.unsupported import EXPORT_HINT
from wavelocus.readers.time_axis import is_axis, parse_time_axis
from wavelocus.readers.units import parse_unit
from wavelocus.schema import Array

HEAD_LINES = 1000
HEAD_CHARACTERS = 4_000_000
TAIL_BYTES = 4096
MAX_DEFLATE_RATIO = 1032
SHORTEN_HINT = "Save a shorter record, or save it in HDF5 or NumPy form."


def parse_file(file: Path) -> Contents:
    with file.open("rb") as stream:
        if stream.read(2) != b"\x1f\x8b":
            return _read_stream(stream, file.stat().st_size, file)
        stream.seek(max(0, file.stat().st_size - 4))
        stated_size = int.from_bytes(stream.read(), "little")
    with gzip.open(file) as unpacked:
        # The size in the trailer wraps at 4 GiB and is arbitrary in a truncated file, so the stream is measured too.
        if stated_size <= MAX_DEFLATE_RATIO * file.stat().st_size:
            fix = f"Is the file corrupt? {SHORTEN_HINT}"
            limits.check_limit(stated_size, limits.MAX_FILE_BYTES, "unpacked bytes", fix)
        size = unpacked.seek(limits.MAX_FILE_BYTES + 1)
        limits.check_limit(size, limits.MAX_FILE_BYTES, "or more unpacked bytes", SHORTEN_HINT)
        return _read_stream(unpacked, size)


def _read_stream(stream: IO[bytes] | gzip.GzipFile, size: int, file: Path | None = None) -> Contents:
    stream.seek(0)
    # The first four bytes carry the byte-order mark, and the tail starts on a character of any width.
    first_bytes = stream.read(4)
    stream.seek(max(4, (size - TAIL_BYTES) // 4 * 4))
    tail = open_text(io.BufferedReader(io.BytesIO(first_bytes + stream.read()))).read()
    stream.seek(0)
    with open_text(stream) as text:
        return read_table(text, size, tail, file if text.encoding.startswith("utf-8") else None)


def read_table(text: IO[str], size: int, tail: str, file: Path | None = None) -> Contents:
    """``size`` and ``tail`` are the text's length and its end. pandas reads a UTF-8 ``file`` faster than a stream."""
    lines = _read_head(text)
    layout = find_layout(lines)
    body = lines[layout.first_line :]
    rows = size * max(len(body) / sum(len(line) + 1 for line in body), tail.count("\n") / TAIL_BYTES)
    # Lines vary in length, so the estimate rejects only twice the limit or more.
    if rows / 2 > (max_rows := min(limits.MAX_TRACE_SAMPLES, limits.MAX_CASE_SAMPLES // len(layout.columns))):
        limits.check_limit(rows, max_rows, "rows, by estimate,", SHORTEN_HINT)
    # pandas counts the lines to skip differently after a lone carriage return or an open quote.
    has_open_quote = any(line.count('"') % 2 for line in lines[: layout.first_line])
    is_plain = getattr(text, "newlines", None) in ("\n", "\r\n") and not has_open_quote
    columns = None
    if not layout.dialect.has_units:
        columns = _parse_plain(file, layout) if file and is_plain else None
        with suppress(ValueError):
            columns = columns or list(_read_frame(text, layout, max_rows, layout.columns, np.float64).to_numpy().T)
    if not columns:
        columns, layout = _parse_irregular(text, layout, max_rows)
    if not len(columns[0]):
        raise InputError("the table has no rows that can be parsed. Export it again.")
    limits.check_limit(len(columns[0]), max_rows, "or more rows", SHORTEN_HINT)
    _check_last_line(tail, body, layout, len(columns[0]))
    variables = _make_variables(_drop_blank_rows(columns), layout)
    return Contents("text table", variables, _format_length_warning(layout, columns))


def _read_head(text: IO[str]) -> list[str]:
    """The first complete lines."""
    text.seek(0)
    head = text.read(2**16)
    if head.count("\n") < HEAD_LINES:
        head += text.read(HEAD_CHARACTERS)
    if "\0" in head:
        raise InputError(f"it is in an unknown binary format, or is text with zero bytes. {EXPORT_HINT}")
    lines = head.split("\n", HEAD_LINES)
    return lines[:-1] if len(lines) > HEAD_LINES or len(head) >= HEAD_CHARACTERS else lines


def _get_csv_options(layout: Layout) -> dict[str, Any]:
    dialect = layout.dialect
    return {"sep": dialect.delimiter or r"\s+", "decimal": dialect.decimal, "header": None, "skip_blank_lines": False}


def _parse_plain(file: Path, layout: Layout) -> list[Array] | None:
    """The fast path, for a file with only numbers below its header. Returns None for any other."""
    try:
        frame = pd.read_csv(
            file, skiprows=layout.first_line, dtype=np.float64, compression=None, **_get_csv_options(layout)
        )
        return [frame[column].to_numpy() for column in layout.columns]
    except (ValueError, KeyError):
        return None


def _read_frame(text: IO[str], layout: Layout, max_rows: int, columns: Sequence[int], dtype: Any) -> pd.DataFrame:
    text.seek(0)
    for _ in range(layout.first_line):
        text.readline()
    if layout.dialect.has_units:
        rows = map(layout.dialect.split_line, islice(text, max_rows + 1))
        return pd.DataFrame(list(rows)).reindex(columns=columns).astype("string")
    return pd.read_csv(
        text,
        usecols=columns,
        dtype=dtype,
        na_values=list(MISSING_MARKERS),
        keep_default_na=False,
        skipinitialspace=True,
        nrows=max_rows + 1,
        **_get_csv_options(layout),
    )


def _parse_irregular(text: IO[str], layout: Layout, max_rows: int) -> tuple[list[Array], Layout]:
    """The slow path, for a table that contains text. The layout that it returns has the units found in the cells."""
    cells = _read_frame(text, layout, max_rows, sorted({0, *layout.columns}), str)
    cells = cells.apply(lambda column: column.str.strip(" \t\x1a\N{NO-BREAK SPACE}").str.replace("−", "-"))
    cells = join_blocks(cells, layout)[layout.columns]
    if layout.dialect.has_units:
        cells, layout = remove_units(cells, layout)
    return _parse_text_cells(cells, layout), layout


def _parse_text_cells(cells: pd.DataFrame, layout: Layout) -> list[Array]:
    """Trailing text lines are dropped; other text is an error."""
    numeric = cells.apply(lambda column: column.str.fullmatch(layout.dialect.plain.number.pattern, na=False))
    times = pd.to_numeric(cells.iloc[:, 0].str.replace(",", "."), errors="coerce").to_numpy(np.float64)
    if layout.columns[0] == 0 and is_axis(layout.header.labels[0][0], times):
        # LabVIEW repeats its header before each block. The times show whether the blocks form one record.
        repeated = cells.iloc[:, 0].isin(layout.header.keys) & ~numeric.iloc[:, 0]
        cells.loc[repeated], numeric.loc[repeated] = np.nan, False
    is_invalid = (~numeric & cells.notna() & ~cells.isin(MISSING_MARKERS)).to_numpy()
    valid_rows = np.flatnonzero(numeric.to_numpy().any(axis=1) & ~is_invalid.any(axis=1))
    end = valid_rows[-1] + 1 if len(valid_rows) else len(cells)
    if end < len(cells) and numeric.iloc[end, 0]:
        end += 1
    if is_invalid[:end].any():
        row, column = np.argwhere(is_invalid)[0]
        raise InputError(
            f"line {layout.first_line + cells.index[row] + 1}, column {layout.columns[column] + 1} holds "
            f"{cells.iloc[row, column][:20]!r}, which is not a plain number like the others. Correct it, or empty it "
            "to mark the sample as missing. A file may hold only one table."
        )
    kept = cells.where(numeric).iloc[:end]
    return [kept[column].str.replace(",", ".").to_numpy(np.float64, na_value=np.nan) for column in layout.columns]


def _check_last_line(tail: str, body: Sequence[str], layout: Layout, rows: int) -> None:
    """Reject a file that ends in the middle of a line, where the last number may have lost its exponent."""
    last = layout.dialect.split_line(re.split(r"[\r\n]", tail)[-1])
    if not any(last) or len(tail) > TAIL_BYTES / 3 > len(tail.splitlines()) == 1:
        return
    if not re.fullmatch(r"[-+.,\deE]*", "".join(last[layout.columns[0] : layout.columns[0] + 1])):
        return
    column = layout.columns[-1]
    cells = [row[column] for row in map(layout.dialect.split_line, body[-20:-1]) if column < len(row)]
    number_formats = {_get_number_format(cell) for cell in cells if layout.dialect.is_number(cell)}
    has_fixed_format = (
        len(number_formats) == 1 and column == len(last) - 1 and last[-1] not in MISSING_MARKERS - {"", "-"}
    )
    if (
        column >= len(last)
        or (has_fixed_format and len(_get_number_format(last[-1])) < len(min(number_formats)))
        or rows < layout.header.record_length
    ):
        raise InputError("the file is truncated: it ends in the middle of a line. Copy or export it again.")


def _get_number_format(number: str) -> str:
    """The part of ``number`` from the decimal separator on, with every digit replaced by 0."""
    return re.sub(r"\d", "0", number.lstrip("+-0123456789")).replace("-", "+")


def _drop_blank_rows(columns: list[Array]) -> list[Array]:
    """Drop blank lines at the end, or after every row. Other blank lines may be missing samples."""
    if not np.isnan(columns[0].min()):
        return columns
    filled = ~np.isnan(columns[0])
    for column in columns[1:]:
        filled |= ~np.isnan(column)
    end = len(filled) - int(filled[::-1].argmax())
    rows = slice(0, end, 1 if filled[1::2].any() else 2)
    return [column[rows] for column in columns]


def _make_variables(columns: list[Array], layout: Layout) -> list[Variable]:
    header = layout.header
    columns = [
        values if scale == 1 else values * scale for values, scale in zip(columns, header.volts_per_count, strict=True)
    ]
    if header.has_countdown and len(columns) > 1 and columns[1][-1] < columns[1][0]:
        columns[1] = -columns[1]
    labeled = [
        Variable(name, values, unit, column + 1)
        for values, column, (name, unit) in zip(columns, layout.columns, header.labels, strict=True)
    ]
    default_axis = parse_time_axis(header.settings, header.time_unit)
    variables = [
        replace(variable, time_axis=parse_time_axis(header.settings | settings, header.time_unit))
        if settings and variable.time_axis is default_axis
        else variable
        for variable, settings in zip(
            assign_time_axes(labeled, default_axis, header.time_unit), header.column_settings, strict=True
        )
    ]
    setting_labels = [
        ("", "") if variable.is_axis else pair for variable, pair in zip(variables, header.setting_labels, strict=True)
    ]
    return [
        replace(
            variable,
            name=variable.name or name or f"column {variable.column}",
            unit=variable.unit or parse_unit(unit) or unit,
        )
        for variable, (name, unit) in zip(variables, setting_labels, strict=True)
    ]


def _format_length_warning(layout: Layout, columns: list[Array]) -> list[str]:
    if len(columns[0]) >= layout.header.record_length:
        return []
    return [f"it has {len(columns[0])} rows where its settings say {layout.header.record_length:.0f}."]
