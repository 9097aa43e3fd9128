"""Findings as text and table rows, for both the terminal and the page. Importing it does not import NumPy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wavelocus.findings import Finding

VERDICTS = {True: "damage", False: "no damage", None: "not judged"}
"""The label for each value of ``Finding.damage``. Users' scripts match these and the headlines."""
VERDICT_CLASSES = {True: "damage", False: "undamaged", None: "inconclusive"}
"""The class in the style sheet for each value of ``Finding.damage``."""
DEFECT_COLUMNS = {
    "x_mm": ("x (mm)", ".1f"),
    "y_mm": ("y (mm)", ".1f"),
    "radius95_mm": ("95 % radius (mm)", ".1f"),
    "size_mm": ("Size (mm)", ".1f"),
    "size_range_mm": ("95 % range (mm)", ".1f"),
    "kind": ("Likely kind", ""),
    "start_mm": ("From (mm)", ".0f"),
    "end_mm": ("To (mm)", ".0f"),
    "reflection_pct": ("Reflection (%)", ".1f"),
    "side": ("Side", ""),
    "angle_deg": ("Angle (°)", ".0f"),
    "section_loss_pct": ("Section loss (%)", ".1f"),
    "severity": ("Severity", ""),
}
"""The heading and format specification of each displayed field of a defect."""


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def format_number(value: float | None) -> str:
    """Format with three significant digits, or with all digits of the integer part if it has more."""
    if value is None or value != value:
        return ""
    return f"{value:.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"


def format_field(value: object, spec: str) -> str:
    """Format a field of a defect, which may be an interval or absent."""
    if isinstance(value, tuple | list):
        return " to ".join(format(bound, spec) for bound in value)
    return "" if value is None else format(value, spec)


def format_list(items: Sequence[str], max_length: int) -> str:
    return ", ".join(items[:max_length]) + (f" and {len(items) - max_length} more" if len(items) > max_length else "")


def format_headline(findings: Sequence[Finding]) -> str:
    """Return the verdict on a study in one sentence."""
    counts = Counter(finding.damage for finding in findings)
    if len(findings) == 1:
        if counts[True]:
            return f"Damage found: {format_count(len(findings[0].defects), 'defect')}"
        return "No damage found" if counts[False] else "This case could not be judged"
    if counts[None] == len(findings):
        return f"None of the {len(findings)} cases could be judged"
    inconclusive = f"; {counts[None]} could not be judged" if counts[None] else ""
    if counts[True]:
        return f"Damage found in {counts[True]} of {len(findings)} cases{inconclusive}"
    return f"No damage found in {format_count(counts[False], 'case')}{inconclusive}"


def format_findings_table(findings: Sequence[Finding]) -> tuple[list[str], list[list[list[str]]]]:
    """Return the headings, and each case's rows: one for each defect, or one if the case has none."""
    defects_by_case = [[asdict(defect) for defect in finding.defects] for finding in findings]
    used_keys = {key for case in defects_by_case for defect in case for key in defect if defect[key] is not None}
    columns = {key: column for key, column in DEFECT_COLUMNS.items() if key in used_keys}
    rows_by_case = []
    for finding, defects in zip(findings, defects_by_case, strict=True):
        first, *others = (
            [format_field(defect.get(key), spec) for key, (_, spec) in columns.items()] for defect in defects or [{}]
        )
        scores = format_number(finding.damage_index), format_number(finding.threshold)
        first_row = [finding.id, VERDICTS[finding.damage], *first, *scores]
        rows_by_case.append([first_row, *(["", "", *cells, "", ""] for cells in others)])
    return ["Case", "Verdict", *(heading for heading, _ in columns.values()), "Damage index", "Threshold"], rows_by_case


def group_warnings(findings: Sequence[Finding]) -> list[tuple[str, str]]:
    """Return ``(case ids, warning)`` for each distinct warning, most frequent first. Empty ids mean all cases."""
    case_ids: dict[str, list[str]] = {}
    for finding in findings:
        for warning in dict.fromkeys(finding.warnings):
            case_ids.setdefault(warning, []).append(finding.id)
    groups = sorted(case_ids.items(), key=lambda item: -len(item[1]))
    return [("" if len(ids) == len(findings) else format_list(ids, 4), warning) for warning, ids in groups]


def escape_control_characters(text: str) -> str:
    """Replace non-printable characters by escape sequences, so that user input cannot control a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
