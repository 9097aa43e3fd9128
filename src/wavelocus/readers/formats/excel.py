"""Excel and OpenDocument workbooks, whose sheets are parsed as text tables."""

import io
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from wavelocus.configs import limits
from wavelocus.errors import InputError, add_error_context
from wavelocus.readers.contents import Contents
from wavelocus.readers.crash_isolation import probe_in_subprocess
from wavelocus.readers.decoding import decode_labels
from wavelocus.readers.formats import check_unpacked_size, list_zip_members
from wavelocus.readers.formats.unsupported import make_unreadable_error
from wavelocus.readers.protocols import Reader

_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"


def matches_excel(file: Path, header: bytes) -> bool:
    is_ods = b"application/vnd.oasis.opendocument.spreadsheet" in header
    members = list_zip_members(file, header)
    return header.startswith(_XLS_SIGNATURE) or is_ods or "xl/workbook.xml" in members or "xl/workbook.bin" in members


def read_excel(file: Path) -> Contents:
    """Read each sheet that holds a table. Formulas are never evaluated: their stored values are read."""
    from wavelocus.readers.formats.text.layout import NoTableError
    from wavelocus.readers.formats.text.parser import SHORTEN_HINT, read_table

    if zipfile.is_zipfile(file):
        check_unpacked_size(file)
    else:
        # An .xls file has no checksum, and a wrong length in it can abort the parser.
        probe_in_subprocess(_load_sheets, file)
    variables, notes, skipped = [], [], []
    for sheet in _load_sheets(file):
        limits.check_limit(sheet.total_height * sheet.total_width, limits.MAX_TRACE_SAMPLES, "cells", SHORTEN_HINT)
        text = io.StringIO()
        for row in sheet.to_python(skip_empty_area=False):
            text.write("\t".join(" ".join(cell.split()) for cell in decode_labels(row)) + "\n")
            limits.check_limit(text.tell(), limits.MAX_CASE_SAMPLES, "or more characters in a sheet", SHORTEN_HINT)
        # Only a sheet without a table is skipped. Skipping an invalid one would let a column number match another.
        try:
            with add_error_context(f"sheet {sheet.name!r}"):
                table = read_table(text, text.tell(), "\n")
        except NoTableError as error:
            skipped.append(str(error))
        else:
            variables += [replace(column, name=f"{sheet.name}/{column.name}") for column in table.variables]
            notes += table.notes
    if not variables:
        raise InputError(" ".join(skipped) or "the workbook has no sheets. Export it again.")
    return Contents("Excel workbook", variables, notes)


def _load_sheets(file: Path) -> list[Any]:
    from python_calamine import CalamineError, PasswordError, SheetTypeEnum, load_workbook

    # Given a path, the library would select the format by its suffix.
    with file.open("rb") as stream:
        try:
            workbook = load_workbook(stream)
            names = [sheet.name for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
            return [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names]
        except PasswordError as error:
            raise InputError("the workbook is protected by a password. Save it without one.") from error
        except BaseException as error:
            # A Rust panic has no importable class.
            if not isinstance(error, CalamineError | OSError) and type(error).__name__ != "PanicException":
                raise
            raise make_unreadable_error("a workbook", error) from error


EXCEL = Reader(name="excel", matches=matches_excel, read=read_excel)
