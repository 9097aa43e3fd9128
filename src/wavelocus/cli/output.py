"""Terminal output. Results go to standard output, and progress and errors to standard error."""

from __future__ import annotations

import json
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

from wavelocus.report.summary import escape_control_characters, format_findings_table, format_headline, group_warnings

if TYPE_CHECKING:
    from wavelocus.findings import Finding


def log_message(message: str) -> None:
    print(escape_control_characters(message), file=sys.stderr, flush=True)


@contextmanager
def exit_on_io_error(advice: str = "") -> Iterator[None]:
    """Report an error such as a full disk or a lost connection without a traceback, and exit with status 1."""
    from wavelocus.storage.errors import is_transient_error

    try:
        yield
    except Exception as error:
        if not (isinstance(error, OSError) or is_transient_error(error)):
            raise
        log_message(f"error: {error}. {advice}".strip())
        raise typer.Exit(1) from None


def exit_on_damage(verdicts: Collection[bool | None]) -> None:
    """The exit status of ``--fail-on-damage``."""
    if True in verdicts or None in verdicts:
        raise typer.Exit(3 if True in verdicts else 4)


def print_json(document: Any) -> None:
    print(json.dumps(document, allow_nan=False))


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]], *, text_columns: int = 1) -> None:
    """The first ``text_columns`` columns are left-aligned, and the others right-aligned."""
    lines = [[escape_control_characters(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        cells = (f"{cell:{'<' if index < text_columns else '>'}{widths[index]}}" for index, cell in enumerate(line))
        typer.secho("  ".join(cells).rstrip(), bold=number == 0 or None)


def print_findings(method: str, findings: Sequence[Finding]) -> None:
    """Print the table first, so that the warnings and the verdict stay visible however long it is."""
    headings, rows_by_case = format_findings_table(findings)
    print_table(headings, [row for rows in rows_by_case for row in rows], text_columns=2)
    print()
    for case_ids, warning in group_warnings(findings):
        typer.secho(escape_control_characters(f"Warning{f' ({case_ids})' if case_ids else ''}: {warning}"), fg="yellow")
    typer.secho(f"{format_headline(findings)} (method: {method}).", bold=True)


def print_output_paths(result: Mapping[str, Any], keys: Sequence[str] = ("report",)) -> None:
    """Print a line for each of ``keys`` that ``result`` has."""
    for key in keys:
        if key in result:
            print(f"{key.capitalize()}: {escape_control_characters(result[key])}")
