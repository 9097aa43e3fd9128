"""An index from each case of a study's recordings or baseline to the files that hold it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import xarray as xr

from wavelocus.configs import limits
from wavelocus.configs.setup import Pair
from wavelocus.configs.study import ALL_PAIRS, Entry
from wavelocus.errors import InputError, add_error_context
from wavelocus.readers.cases import Case, CaseReader, ReadContext
from wavelocus.readers.contents import Contents
from wavelocus.readers.files import load_reader, open_file, translate_read_errors
from wavelocus.readers.formats.netcdf import convert_dataset
from wavelocus.readers.patterns import Fields, fill_fields, find_fields, match_files
from wavelocus.readers.protocols import Reader


class NoRecordingsError(InputError):
    """The study has no readable case. A caller that watches a directory may retry later."""


@dataclass(frozen=True, eq=False)
class CaseFile:
    """One file, with the entry that matched it."""

    file: Path
    entry: Entry
    """With the fields of the file's name filled in."""
    origin: str
    reader: Reader | None = None
    """The reader that the entry names."""
    has_case_axis: bool = False


class CaseIndex:
    """The cases under one ``key`` of a study, ``recordings`` or ``baseline``. They are read on request."""

    def __init__(self, context: ReadContext, key: str) -> None:
        self.context, self.key = context, key
        self.rows: dict[str, list[tuple[CaseFile, int]]] = {}
        """For each case id, its files and its row in each."""
        self.named_paths: dict[Pair, None] = {}
        """The paths that appear in file names."""
        self._empty_error = NoRecordingsError if key == "recordings" else InputError
        self._dataset: Contents | None = None
        self._cache: dict[tuple[Path, Reader | None], Contents] = {}
        """The contents of at most one file."""

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_cache": {}}

    def add_files(self, entries: Sequence[Entry], study_file: Path, valid_from: str = "") -> None:
        """Add the entries that have this ``valid_from``; by default those without one."""
        directory = study_file.parent
        for number, entry in enumerate(entries, 1):
            if (getattr(entry, "valid_from", None) or "") != valid_from:
                continue
            location = f"{study_file}: {self.key}" + (f"[{number}]" if len(entries) > 1 else "")
            with add_error_context(f"{location}: `reader`"):
                reader = load_reader(entry.reader, self.context.readers) if entry.reader else None
            with translate_read_errors(location):
                try:
                    matches = match_files(directory, entry.file, self.context.resolver.names)
                except FileNotFoundError as error:
                    raise self._empty_error(str(error)) from None
            for file, fields in matches:
                origin = f"{location}: {file.relative_to(directory) if file.is_relative_to(directory) else file}"
                with add_error_context(origin):
                    case_file = CaseFile(file, self._fill_entry(entry, fields), origin, reader)
                self._add_cases(case_file, study_file.stem, is_only_file=len(matches) == 1)

    def add_dataset(self, dataset: xr.Dataset, default_id: str) -> None:
        self._dataset = convert_dataset(dataset)
        self._add_cases(CaseFile(Path(), Entry(file=default_id), self.key), default_id, is_only_file=True)

    def get_files(self, case_id: str) -> tuple[Path, ...]:
        return () if self._dataset else tuple(dict.fromkeys(case_file.file for case_file, _ in self.rows[case_id]))

    def list_case_files(self) -> list[CaseFile]:
        return list(dict.fromkeys(case_file for rows in self.rows.values() for case_file, _ in rows))

    def read_cases(self, ids: Sequence[str]) -> list[Case]:
        """An unreadable file adds an error to its own cases, and does not affect the others."""
        cases = [Case() for _ in ids]
        targets: dict[CaseFile, list[tuple[Case, int]]] = {}
        for case, case_id in zip(cases, ids, strict=True):
            for case_file, row in self.rows[case_id]:
                targets.setdefault(case_file, []).append((case, row))
        parts = {
            case_file: self._read_rows(case_file, [row for _, row in targets[case_file]])
            for case_file in sorted(targets, key=lambda case_file: case_file.file)
        }
        for case_file, rows in targets.items():
            for (case, _), part in zip(rows, parts[case_file], strict=True):
                case.merge(part)
        for case in cases:
            _reject_duplicate_paths(case)
        # No file stays open. One that is fully in memory stays cached if it may hold further cases.
        has_more_cases = any(case_file.has_case_axis for case_file in targets)
        self._cache = {
            key: contents for key, contents in self._cache.items() if has_more_cases and not contents.is_open
        }
        return cases

    def _fill_entry(self, entry: Entry, fields: Fields) -> Entry:
        if not fields:
            return entry
        values = {
            key: _fill_value(value, fields) for key, value in entry if key != "file" and isinstance(value, str | tuple)
        }
        values["case"] = values.get("case") or fields.get("case")
        if {"source", "receiver"} <= set(fields):
            if (entry.path and not find_fields("".join(entry.path))) or entry.paths not in (None, ALL_PAIRS):
                raise InputError("the file's name already gives {source} and {receiver}. Remove `path` or `paths`.")
            values |= {"path": values.get("path") or (fields["source"], fields["receiver"]), "paths": None}
        if values.get("path") and {"source", "receiver"} & set(fields):
            self.named_paths |= dict.fromkeys(self.context.resolver.resolve_paths([values["path"]], entry.count_from))
        return entry.model_copy(update=values)

    def _add_cases(self, case_file: CaseFile, default_id: str, *, is_only_file: bool) -> None:
        entry, ids = case_file.entry, None
        if entry.case is None and ("case" in entry.dims if entry.dims else not (entry.path or entry.paths)):
            try:
                with translate_read_errors(case_file.origin):
                    ids = self._open_case_reader(case_file).read_ids()
            except InputError as error:
                if is_only_file:
                    raise self._empty_error(str(error)) from error.__cause__
                # The file may still be being written. It becomes one case, which reports the error.
                ids = [case_file.file.stem]
            case_file = replace(case_file, has_case_axis=ids is not None)
        for row, case_id in enumerate(ids or [entry.case or default_id]):
            self.rows.setdefault(case_id, []).append((case_file, row))
        fix = "Divide them among several studies."
        limits.check_limit(len(self.rows), limits.MAX_CASES, f"cases in {self.key}", fix)

    def _open_case_reader(self, case_file: CaseFile) -> CaseReader:
        key = case_file.file, case_file.reader
        if not self._dataset and key not in self._cache:
            self._cache.clear()
            self._cache[key] = open_file(*key, self.context.readers)
        return CaseReader(self._dataset or self._cache[key], case_file.entry, self.context, case_file.origin)

    def _read_rows(self, case_file: CaseFile, rows: Sequence[int]) -> list[Case]:
        try:
            with translate_read_errors(case_file.origin):
                reader = self._open_case_reader(case_file)
                if reader.case_count > 1 and not case_file.has_case_axis:
                    raise InputError(
                        f"it holds {reader.case_count} cases. Name `case` in `dims`, and write * in place of {{case}}."
                    )
                return list(reader.read_cases(rows))
        except InputError as error:
            if len(rows) > 1:
                return [case for row in rows for case in self._read_rows(case_file, [row])]
            return [Case(errors=[str(error)])]


def _fill_value(value: Any, fields: Fields) -> Any:
    return fill_fields(value, fields) if isinstance(value, str) else tuple(_fill_value(item, fields) for item in value)


def _reject_duplicate_paths(case: Case) -> None:
    origins: dict[Pair, str] = {}
    for group in case.groups:
        for path in group.paths:
            if path in origins:
                other = "" if origins[path] == group.origin else f", here and in {origins[path].rpartition(': ')[2]}"
                case.errors.append(
                    f"{group.origin}: path {'-'.join(path)} is given twice in one case{other}. "
                    "Correct `path`, or distinguish the cases with {case} in `file`, or with `case`."
                )
                case.groups = []
                return
            origins[path] = group.origin
