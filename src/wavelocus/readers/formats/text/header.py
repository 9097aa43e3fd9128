"""The names, units and settings that stand above or beside the numbers of a text table."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile

from wavelocus.readers.formats.text.dialect import Dialect, Row, parse_number
from wavelocus.readers.time_axis import TIME_UNIT_KEY
from wavelocus.readers.units import normalize_label, parse_unit, split_label

SETTINGS_LINES = 200
SETTINGS_CHARACTERS = 2000
_VALUE_UNIT = re.compile(r"(vertical|v|y)units?(label)?")
_SOURCE = re.compile(r"source|tracename")
_UNLABELED_KEYS = {"tracename", "waveformdata"}
"""Yokogawa and GW Instek name their channels in the settings, and have no row of names."""
_MODE, _VERTICAL_SCALE = re.compile(r"mode"), re.compile(r"verticalscale")
GW_INSTEK_COUNTS_PER_DIVISION = 25
_RECORD_LENGTH = re.compile(r"recordlength|points")


@dataclass(frozen=True)
class Header:
    labels: list[tuple[str, str]]
    """The name and unit above each column of numbers, or nothing."""
    setting_labels: list[tuple[str, str]]
    """The name and unit that the settings give to each, should it be a channel."""
    settings: dict[str, tuple[float, str]]
    time_unit: str
    keys: frozenset[str]
    """The first cell of each line above the numbers."""
    column_settings: list[dict[str, tuple[float, str]]]
    """For each column, the settings whose values differ between the columns."""
    volts_per_count: list[float]
    """For each column, should it hold a converter's integers; 1 if the settings give none."""
    has_countdown: bool
    """Whether the time column may be the time until the trigger, as an Owon VDS writes it."""

    @property
    def record_length(self) -> float:
        """The number of rows that the settings state, or 0."""
        return next(
            (n for label, (n, _) in self.settings.items() if _RECORD_LENGTH.fullmatch(normalize_label(label))), 0
        )


def parse_header(above: Sequence[str], beside: Sequence[str], columns: list[int], dialect: Dialect) -> Header:
    """From the lines ``above`` the numbers, and the first rows, which may have settings ``beside`` them."""
    keys = frozenset(cell for line in above for cell in dialect.split_line(line[:SETTINGS_CHARACTERS])[:1] if cell)
    # A repeated key starts the header of the next block.
    side_lines = takewhile(lambda line: keys.isdisjoint(dialect.split_line(line[:SETTINGS_CHARACTERS])[:1]), beside)
    text_lines = [line[:SETTINGS_CHARACTERS] for line in [*above, *side_lines][-SETTINGS_LINES:]]
    text_lines = [line for line in text_lines if re.search(r"[a-df-zA-DF-Z]", line)]
    cells = [dialect.split_line(line) for line in text_lines]
    names, units = (_find_column_setting(key, cells, columns, dialect.is_text) for key in (_SOURCE, _VALUE_UNIT))
    has_labels = _UNLABELED_KEYS.isdisjoint(map(normalize_label, keys))
    return Header(
        _parse_labels(above if has_labels else [], columns, dialect),
        list(zip(names, units, strict=True)),
        dict([*_parse_stacked_settings(above, dialect), *_parse_inline_settings(text_lines, dialect)]),
        parse_unit(_find_column_setting(TIME_UNIT_KEY, cells, [max(columns[0], 1)], dialect.is_text)[0]),
        keys,
        _parse_column_settings(cells, columns, dialect),
        [1] * len(columns) if has_labels else _parse_volts_per_count(cells, columns, dialect),
        any(line.startswith(f"#{dialect.delimiter}Time(") for line in above[-2:]),
    )


def _parse_labels(header: Sequence[str], columns: list[int], dialect: Dialect) -> list[tuple[str, str]]:
    """Names and units from the last rows above the numbers."""
    lines = [line for line in header if re.search(r"[^\W_]", line)][-2:]
    rows = [_split_header_line(line, columns, dialect) for line in ["", "", *lines]]
    is_unit = [bool(parse_unit(cell) or re.fullmatch(r"[(\[].*[)\]]", cell)) for cell in rows[-1] if cell]
    if any(is_unit) and 2 * sum(is_unit) >= len(is_unit):
        units = [parse_unit(cell) or (cell[1:-1] if cell[:1] in "([" else "") for cell in rows[-1]]
        return [(name or cell, unit) for name, cell, unit in zip(rows[-2], rows[-1], units, strict=True)]
    return [(name, split_label(name)[1]) for name in rows[-1]]


def _split_header_line(line: str, columns: list[int], dialect: Dialect) -> Row:
    """The cell above each column, or blanks if the line is a setting or a title."""
    line = line.lstrip("#% ")
    row = dialect.split_line(line)
    if dialect.delimiter is None and len(row) != columns[-1] + 1:
        splits = (re.split(gap, line.strip()) for gap in (r"\s{2,}|\t", r"\s+(?![\s(\[])", r"\s*[,;]\s*"))
        row = next((cells for cells in splits if len(cells) == columns[-1] + 1), [])
    cells = [row[column] for column in columns if column < len(row)]
    if len(cells) < len(columns) or any(dialect.is_number(cell) and not cell.isdecimal() for cell in cells):
        return [""] * len(columns)
    return cells


def _find_column_setting(
    key: re.Pattern[str], rows: Sequence[Row], columns: list[int], is_value: Callable[[str], bool]
) -> list[str]:
    """What a setting such as "Vertical Units" says of each column: the word above it, else the word after the key."""
    for row in rows:
        if keys := [index for index, cell in enumerate(row[:-1]) if key.fullmatch(normalize_label(cell))]:
            words = [cell.rpartition(":")[2] if is_value(cell) and n not in keys else "" for n, cell in enumerate(row)]
            after = (max((index for index in keys if index <= column), default=keys[0]) + 1 for column in columns)
            return [
                "".join(words[column : column + 1]) or words[index]
                for column, index in zip(columns, after, strict=True)
            ]
    return [""] * len(columns)


def _parse_volts_per_count(rows: Sequence[Row], columns: list[int], dialect: Dialect) -> list[float]:
    """A GW Instek's fast mode saves the converter's counts."""
    modes = _find_column_setting(_MODE, rows, columns, dialect.is_text)
    scales = _find_column_setting(_VERTICAL_SCALE, rows, columns, dialect.is_number)
    return [
        parse_number(scale) / GW_INSTEK_COUNTS_PER_DIVISION if scale and mode.lower() == "fast" else 1
        for mode, scale in zip(modes, scales, strict=True)
    ]


def _parse_column_settings(
    rows: Sequence[Row], columns: list[int], dialect: Dialect
) -> list[dict[str, tuple[float, str]]]:
    """Settings such as "X0" that have a key on the left and a different number above each column."""
    values = {row[0]: [row[column] for column in columns] for row in rows if 0 < columns[0] <= columns[-1] < len(row)}
    values = {key: cells for key, cells in values.items() if all(map(dialect.is_number, cells)) and len(set(cells)) > 1}
    return [{key: (parse_number(cells[index]), "") for key, cells in values.items()} for index in range(len(columns))]


def _parse_inline_settings(lines: Sequence[str], dialect: Dialect) -> Iterator[tuple[str, tuple[float, str]]]:
    """Settings such as "Sample Interval,CH1:2e-9", "t0 = -1e-3" and "Sample rate: 5 MHz", but no dates or times."""
    separators = "." if dialect.delimiter == "," else ".,"
    setting = re.compile(
        r"([^\W\d][^,;=:]{0,40}?)(?: ?[:=] ?[,;]? ?| ?[,;] ?| )(?:(?:CH?\d|Analog): ?)?"
        rf"([-+]?\d+(?:[{separators}]\d*)?(?:[eE][-+]?\d+)?)(?![\d:/.-])(?= ?[,;]? ?([^ ,;]*))"
    )
    for line in lines:
        for label, number, unit in setting.findall(" ".join(re.sub(r"\t(?!\s*:)", ";", line).replace('"', "").split())):
            yield label, (parse_number(number), unit)


def _parse_stacked_settings(header: Sequence[str], dialect: Dialect) -> Iterator[tuple[str, tuple[float, str]]]:
    """Settings whose value stands under their name, as Rigol writes Start and Increment."""
    for above, below in pairwise(dialect.split_line(line[:SETTINGS_CHARACTERS]) for line in header[-SETTINGS_LINES:]):
        if not any(map(dialect.is_number, above)):
            for label, cell in zip(above[1:], below[1:], strict=False):
                if dialect.is_number(cell):
                    yield label, (parse_number(cell), "")
