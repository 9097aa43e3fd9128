"""Truth files: JSON in the shape of the result, or an edited findings.csv."""

import csv
import io
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np

from wavelocus.configs.setup import Setup
from wavelocus.errors import InputError
from wavelocus.findings import Defect, Finding, IntervalDefect, PointDefect
from wavelocus.physics.geometry import is_on_specimen
from wavelocus.readers.decoding import open_text

MAX_BYTES = 100_000_000
VERDICTS: dict[str, bool | None] = {
    **dict.fromkeys(("yes", "y", "true", "1"), True),
    **dict.fromkeys(("no", "n", "false", "0"), False),
    **dict.fromkeys(("unknown", "none"), None),
}


@dataclass(frozen=True)
class TruthRecord:
    """A case of a JSON file, or a row of a table."""

    location: str
    id: str
    verdict: str
    """As written, or empty."""
    defects: Sequence[Mapping[str, Any]]


def read_truth(file: str | Path, setup: Setup, cases: Sequence[str]) -> list[Finding]:
    """The truth of each of a study's ``cases`` for which the file gives one, in the study's order.

    A tube defect given only in millimetres has None for its samples.
    """
    file = Path(file)
    keys = ("start_mm", "end_mm") if setup.specimen.shape == "tube" else ("x_mm", "y_mm")
    try:
        if file.stat().st_size > MAX_BYTES:
            raise InputError(f"a truth file may have at most {MAX_BYTES // 10**6} MB.")
        with open_text(file.open("rb")) as stream:
            text = stream.read()
        is_json = file.suffix.lower() == ".json" or text.lstrip().startswith("{")
        records = _parse_json_records(text) if is_json else _parse_table_records(text, keys)
        return _build_findings(
            list(records), setup, keys, [str(case) for case in cases], requires_all_cases=not is_json
        )
    except OSError as error:
        raise InputError(f"{file}: the truth file cannot be read ({error.strerror}).") from None
    except (InputError, csv.Error) as error:
        raise InputError(f"{file}: {error}") from None


def _parse_json_records(text: str) -> Iterator[TruthRecord]:
    try:
        document = json.loads(text, object_pairs_hook=_make_json_object)
    except (ValueError, RecursionError) as error:
        raise InputError(f"this is not valid JSON: {error}.") from None
    example = '{"id": "case-1", "defects": [{...}]}, with [] for an undamaged case'
    if not isinstance(document, dict) or not isinstance(document.get("cases"), list):
        raise InputError(f'there is no "cases" list. Write each case in it as {example}.')
    for number, case in enumerate(document["cases"]):
        defects = case.get("defects") if isinstance(case, dict) and "id" in case else None
        if not isinstance(defects, list) or not all(isinstance(defect, dict) for defect in defects):
            raise InputError(f"cases[{number}]: write it as {example}.")
        yield TruthRecord(f"cases[{number}]", str(case["id"]), str(case.get("damage", "")), defects)


def _make_json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = {key.strip().lower(): value for key, value in pairs}
    if len(values) < len(pairs):
        raise ValueError(f"a key is repeated among {', '.join(key for key, _ in pairs)}")
    return values


def _parse_table_records(text: str, keys: Sequence[str]) -> Iterator[TruthRecord]:
    """Sample columns are ignored, since they become stale when a user edits a position in millimetres."""
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        headers = (["_".join(re.findall(r"[a-z\d]+", cell.lower())) for cell in row] for row in reader)
        if names := next((names for names in headers if {"case", *keys} <= set(names)), None):
            break
    else:
        raise InputError(f"no row has the headings case, {' and '.join(keys)}. Give JSON, or a table saved as CSV.")
    if repeated := [name for name in ("case", "damage", *keys) if names.count(name) > 1]:
        raise InputError(f"two columns are headed {repeated[0]}. Remove one.")
    for row in reader:
        location = f"line {reader.line_num}"
        if any(cell.strip() for cell in row[len(names) :]):
            raise InputError(f"{location} has more cells than there are headings. Write decimals with a point.")
        cells = {name: cell.strip() for name, cell in zip(names, row, strict=False)}
        position = {
            key: _normalize_number(cells[key], delimiter, f"{location}: {key}") for key in keys if cells.get(key)
        }
        if position or cells.get("case") or cells.get("damage"):
            yield TruthRecord(location, cells.get("case", ""), cells.get("damage", ""), [position] if position else [])


def _normalize_number(cell: str, delimiter: str, location: str) -> str:
    """A spreadsheet's number with a decimal point and no grouping."""
    digits = re.sub(r"[\s']|mm$", "", cell).replace("−", "-")
    ambiguous_separator = "." if delimiter == ";" else ","
    if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}[{ambiguous_separator}]\d{{3}}", digits):
        raise InputError(
            f"{location}: {cell!r} may have a decimal or a thousands separator. Add a digit, or remove the separator."
        )
    grouping = "." if digits.rfind(",") > digits.rfind(".") else ","
    return digits.replace(grouping, "").replace(",", ".")


def _build_findings(
    records: Sequence[TruthRecord], setup: Setup, keys: Sequence[str], cases: Sequence[str], *, requires_all_cases: bool
) -> list[Finding]:
    exact_ids = set(cases)
    ids_by_key: dict[str, list[str]] = {}
    for case in cases:
        ids_by_key.setdefault(_normalize_case_id(case), []).append(case)
    verdicts: dict[str, bool | None] = {}
    defects: dict[str, list[Defect]] = {}
    for record in records:
        case = record.id if record.id in exact_ids else _match_case_id(record, ids_by_key, cases)
        verdict = _parse_verdict(record, keys)
        if verdicts.setdefault(case, verdict) != verdict:
            raise InputError(f"{record.location}: case {case!r} has a different verdict earlier. Remove one of them.")
        case_defects = defects.setdefault(case, [])
        case_defects += [_parse_defect(values, setup, keys, record.location) for values in record.defects]
    # A deleted row is ambiguous: the case may be undamaged, or excluded from scoring.
    if requires_all_cases and (missing := [case for case in cases if case not in verdicts]):
        raise InputError(
            f"case {missing[0]!r} has no row ({len(missing)} in all). "
            "Add one with no position, and under damage no if it is undamaged, or unknown to exclude it."
        )
    truth = [Finding(case, tuple(defects[case])) for case in cases if verdicts.get(case) is not None]
    if not truth:
        raise InputError("it gives the truth of no case. List at least one.")
    return truth


def _normalize_case_id(case: str) -> str:
    """Undo a spreadsheet's changes to an id: 007 becomes 7, and a leading quote escapes a formula."""
    case = case.replace("'", "").strip().casefold()
    return repr(float(case.replace(",", "."))) if re.fullmatch(r"[-+]?\d+([.,]\d+)?", case) else case


def _match_case_id(record: TruthRecord, ids_by_key: Mapping[str, Sequence[str]], cases: Sequence[str]) -> str:
    matches = ids_by_key.get(_normalize_case_id(record.id), ())
    if len(matches) == 1:
        return matches[0]
    similar = ", ".join(map(repr, matches or get_close_matches(record.id, cases) or cases[:3]))
    raise InputError(
        f"{record.location}: the study has no case {record.id!r}. Write one of its ids, such as {similar}."
    )


def _parse_verdict(record: TruthRecord, keys: Sequence[str]) -> bool | None:
    if not record.verdict:
        return bool(record.defects)
    if record.verdict.lower() not in VERDICTS:
        raise InputError(
            f"{record.location}: damage is {record.verdict!r}. Write yes, no or unknown, or leave it empty."
        )
    verdict = VERDICTS[record.verdict.lower()]
    if bool(verdict) != bool(record.defects):
        raise InputError(
            f"{record.location}: damage is {record.verdict!r}, but there is {'a' if record.defects else 'no'} "
            f"position. Give {' and '.join(keys)} exactly where there is damage."
        )
    return verdict


def _parse_defect(values: Mapping[str, Any], setup: Setup, keys: Sequence[str], location: str) -> Defect:
    first, second = (_parse_number(values, key, location) for key in keys)
    if setup.specimen.shape != "tube":
        if not is_on_specimen(setup.specimen, np.array([first, second])):
            raise InputError(
                f"{location}: ({first:g}, {second:g}) is off the plate. Give x_mm and y_mm on the study's axes."
            )
        return PointDefect(first, second)
    samples: list[Any] = [None, None]
    if values.get("start_sample") is not None or values.get("end_sample") is not None:
        samples = [round(_parse_number(values, key, location)) for key in ("start_sample", "end_sample")]
    if second < first or (samples[0] is not None and samples[1] <= samples[0]):
        raise InputError(f"{location}: the defect ends before it starts. Give the near edge as its start.")
    return IntervalDefect(first, second, *samples)


def _parse_number(values: Mapping[str, Any], key: str, location: str) -> float:
    try:
        number = float(str(values.get(key)))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{location}: {key} is {repr(values[key]) if key in values else 'missing'}. Give a number.")
    return number
