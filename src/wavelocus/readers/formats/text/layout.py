"""Finding the numbers in a text table, whichever instrument or spreadsheet wrote it.

The last lines of the file's head show the dialect and which columns hold numbers. Whatever lies above or beside
those numbers is names, units and settings.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise, zip_longest
from string import ascii_letters, digits

from wavelocus.configs import limits
from wavelocus.errors import InputError
from wavelocus.readers.contents import MIN_SIGNAL_SAMPLES
from wavelocus.readers.formats.text.dialect import Dialect, Row, check_commas, find_dialect
from wavelocus.readers.formats.text.header import Header, parse_header

SAMPLE_LINES = 40
SAMPLE_CHARACTERS = 200_000

_NO_DIGITS = str.maketrans("", "", digits)
_NO_LETTERS = str.maketrans("", "", ascii_letters.replace("e", "").replace("E", ""))
_MALFORMED_NUMBER = re.compile(r"\D*\d+[.,\N{FULLWIDTH FULL STOP}]\d+(?:[eE][-+]?\d+)?\D*")
_ACCOUNTING_NEGATIVE = re.compile(r"\(\d[\d.,eE+-]*\)|\d[\d.,eE+-]*-")


class NoTableError(InputError):
    """The text has no numeric columns."""


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    first_line: int
    """Of the numbers, counted from 0."""
    columns: list[int]
    """Those that hold numbers, counted from 0."""
    header: Header


def find_layout(lines: Sequence[str]) -> Layout:
    """The layout of a table, from its first lines."""
    stride = len(lines) // (3 * SAMPLE_LINES) | 1  # Odd, since some files have a blank line after every row.
    numeric_lines = [line for line in lines[::-stride] if _is_mostly_digits(line[:200])][::-1]
    numeric_lines = numeric_lines[len(numeric_lines) // 2 :]
    sample = numeric_lines[-max(2, SAMPLE_CHARACTERS // max(map(len, numeric_lines), default=1)) :]
    dialect = find_dialect(sample, lines)
    rows = [dialect.split_line(line) for line in sample]
    limits.check_limit(
        max(map(len, rows), default=0), limits.MAX_COLUMNS, "columns", "Save the traces in HDF5 or NumPy form."
    )
    columns = _find_numeric_columns(rows, dialect)
    if not columns or (first := _find_first_line(lines, columns, dialect, has_key_column=not rows[-1][0])) is None:
        raise NoTableError(
            "no table of numbers was found in it. Numbers must stand in columns, without thousands separators."
        )
    check_commas(lines[:first], rows, dialect)
    columns = sorted({*columns, *_find_short_columns(lines[first : first + 2 * MIN_SIGNAL_SAMPLES], dialect)})
    header = parse_header(lines[:first], lines[first : first + SAMPLE_LINES], columns, dialect.plain)
    return Layout(dialect, first, columns, header)


def _is_mostly_digits(line: str) -> bool:
    return len(line.translate(_NO_DIGITS)) < len(line.translate(_NO_LETTERS))


def _find_numeric_columns(rows: Sequence[Row], dialect: Dialect) -> list[int]:
    filled = [[cell for cell in cells if cell] for cells in zip_longest(*rows, fillvalue="")]
    # A column with a spreadsheet's negative numbers is kept, so that parsing rejects them by line and value.
    numbers = [
        sum(not dialect.is_text(cell) or bool(_ACCOUNTING_NEGATIVE.fullmatch(cell)) for cell in cells)
        for cells in filled
    ]
    return [index for index, count in enumerate(numbers) if 2 * count > len(filled[index]) and 3 * count > len(rows)]


def _find_short_columns(lines: Sequence[str], dialect: Dialect) -> list[int]:
    """The columns with a number in each of the first ``lines``, and no setting's name to the left of it."""
    table = list(zip(*(["", *dialect.split_line(line)] for line in lines if line.strip()), strict=False))
    return [
        index
        for index, (left, cells) in enumerate(pairwise(table))
        if all(map(dialect.is_number, cells)) and not any(map(dialect.is_text, left))
    ]


def _find_first_line(lines: Sequence[str], columns: list[int], dialect: Dialect, *, has_key_column: bool) -> int | None:
    """The index of the first numeric line with no header just below it. Text in a key column marks a setting."""

    def is_header(row: Row) -> bool:
        leading = row[0 if has_key_column and columns[0] == 1 else columns[0] : columns[0] + 1]
        others = [row[column] for column in columns[1:] if column < len(row)]
        is_malformed = others and dialect.is_text(leading[-1]) and _MALFORMED_NUMBER.fullmatch(leading[-1])
        if is_malformed and all(map(dialect.is_number, others)):
            return False
        fractions = sum(dialect.is_number(cell) and not cell.isdecimal() for cell in row)
        return any(dialect.is_text(cell) and (fractions < 2 or not _is_mostly_digits(cell)) for cell in leading)

    for number, line in enumerate(lines):
        row = dialect.split_line(line)
        cells = [row[column] for column in columns if column < len(row)]
        if len(cells) < len(columns) or not any(cells) or is_header(row):
            continue
        # Text beside fractional numbers is an error, reported later. Beside integers, it marks a header.
        if any(map(dialect.is_text, cells)) and all(cell.isdecimal() for cell in filter(dialect.is_number, cells)):
            continue
        # A data frame saved without names has its columns' numbers as its header.
        numbered = [cell for cell in cells if cell]
        if len(numbered) > 1 and numbered in ([str(n + first) for n in range(len(numbered))] for first in (0, 1)):
            continue
        below = islice(filter(str.strip, islice(lines, number + 1, None)), 2)
        if not any(is_header(dialect.split_line(later)) for later in below):
            return number
    return None
