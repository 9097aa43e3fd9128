"""The delimiter and the decimal separator of a text table."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from wavelocus.errors import InputError
from wavelocus.readers.units import parse_unit

Row = list[str]

MISSING_MARKERS = frozenset(
    spell(mark)
    for mark in (
        *("", "NaN", "-NaN", "-nan(ind)", "NA", "N/A", "#N/A", "#NV", "#NUM!", "#VALUE!", "#DIV/0!", "Null", "None"),
        *("NoValue", "-", "--", "---", "?", "-?", "OL", "Over", "Overload", "Overflow", "Overrange", "1.#QNAN"),
        *(sign + infinity for sign in ("", "+", "-") for infinity in ("∞", "Inf", "Infinity", "1.#INF")),
    )
    for spell in (str, str.lower, str.upper)
)
"""The cell values that mark a missing or over-range sample."""
UNIT_PATTERN = r"(?:[^\W\d_]|[%°\N{REPLACEMENT CHARACTER}])(?:[^\W\d_]|/){0,6}"
"""What may follow a number in its cell as a unit."""
_CELL_WITH_UNIT = re.compile(rf'\d[ \N{{NO-BREAK SPACE}}]?{UNIT_PATTERN}(?![^\s,;|"])')


@dataclass(frozen=True)
class Dialect:
    delimiter: str | None
    """None for runs of spaces."""
    decimal: str
    has_units: bool = False
    """Whether a number's cell may also hold its unit."""

    @property
    def plain(self) -> "Dialect":
        return replace(self, has_units=False)

    @cached_property
    def number(self) -> re.Pattern[str]:
        unit = rf"(?:\s?{UNIT_PATTERN})?" * self.has_units
        return re.compile(rf"[-+−]?(?:\d+(?:[{self.decimal}]\d*)?|[{self.decimal}]\d+)(?:[eE][-+]?\d+)?{unit}")

    def split_line(self, line: str) -> Row:
        if self.delimiter is None:
            if self.has_units:
                line = re.sub(r"(?<=\d) (\S+)", lambda word: word[1] if parse_unit(word[1]) else word[0], line)
            return [cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+', line)]
        try:
            cells = next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True), [])
        except csv.Error as error:
            raise InputError(f"a line cannot be split into cells ({error}). Export the file again.") from None
        return [cell.strip() for cell in cells]

    def is_number(self, cell: str) -> bool:
        return self.number.fullmatch(cell) is not None

    def is_text(self, cell: str) -> bool:
        return cell not in MISSING_MARKERS and not self.is_number(cell)

    def count_text_characters(self, line: str) -> int:
        """Spaces are not counted, or splitting a comment or a timestamp at them would lower the count."""
        return sum(len(cell.replace(" ", "")) for cell in self.split_line(line) if self.is_text(cell))


# The first of these wins a tie.
DIALECTS = [Dialect(delimiter, decimal) for delimiter in ("\t", ";", ",", None, "|") for decimal in ".,"]


def find_dialect(sample: Sequence[str], lines: Sequence[str]) -> Dialect:
    """The dialect that leaves the fewest non-numeric characters in ``sample``."""
    text = "".join(sample)
    candidates = [
        dialect for dialect in DIALECTS if (dialect.delimiter or " ") in text + " " and dialect.decimal in text + "."
    ]
    if 2 * sum(bool(_CELL_WITH_UNIT.search(line)) for line in sample) > len(sample):
        candidates += [replace(dialect, has_units=True) for dialect in candidates]
    best = min(candidates, key=lambda dialect: sum(map(dialect.count_text_characters, sample)))
    if len(sample) > 1 and all(pairs := [re.fullmatch(r" *([-+]?\d+),\d+([eE][-+]?\d+)? *", line) for line in sample]):
        # "3,14" is one number unless the header has two names, or the part before the comma counts the rows.
        header_line = next((line for line in reversed(lines) if re.search("[a-zA-Z]", line)), "")
        is_counter = all(float(a[1]) < float(b[1]) for a, b in pairwise(filter(None, pairs)))
        return (
            Dialect(",", ".")
            if is_counter or re.fullmatch(r"[^,]+,\s*[^,\d\s-][^,]*", header_line)
            else Dialect(";", ",")
        )
    # A single column has no delimiter, and its header must not be split.
    is_single_column = all(len(best.split_line(line)) == 1 for line in sample)
    return replace(best, delimiter=best.delimiter or "\t") if is_single_column else best


def parse_number(cell: str) -> float:
    """The value of a cell for which ``Dialect.plain.is_number`` holds."""
    return float(cell.replace(",", ".").replace("−", "-"))


def check_commas(header: Sequence[str], rows: Sequence[Row], dialect: Dialect) -> None:
    """Reject a table that uses the comma both as delimiter and as decimal separator."""
    names = next((dialect.split_line(line) for line in reversed(header) if line.strip(", ")), [])
    halves = re.compile(rf"(?:[-+]?\d+,\d+(?:[eE][-+]?\d+)?,){{{len(names)}}},?")
    if dialect == Dialect(",", ".") and len(names) > 1 and all(halves.fullmatch(",".join(row) + ",") for row in rows):
        raise InputError(
            f"it has {len(names)} column names but twice as many numbers in a row, so commas separate both the "
            "columns and the decimals. Export it with tabs or semicolons between the columns."
        )
