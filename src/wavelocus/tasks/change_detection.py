"""Finding the new, changed and renamed cases of a study, and checking that their files are completely written."""

import hashlib
import math
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
import xarray as xr

from wavelocus.errors import InputError
from wavelocus.monitoring.history import HistoryEntry
from wavelocus.readers.cases import METADATA_DEFAULTS
from wavelocus.readers.study import Study
from wavelocus.storage.keys import compute_digest
from wavelocus.tasks.history import compute_content_digest

TRUNCATION_FRACTION = 0.02
"""A trace that lacks this fraction of its samples at the end is truncated. A late trigger removes fewer."""
INCOMPLETE_TIMEOUT_S = 3600
"""After this time an incomplete case is inspected anyway, so that a failed sensor does not block it forever."""
HAS_CHANGE_TIME = sys.platform != "win32"
"""On Windows ``st_ctime`` is the creation time. A copy can keep both that and the modification time."""


Stamps = dict[str, tuple[str, str]]
"""For each case id, a digest of the state of its files and of the study file, and the key of its row."""


@dataclass(frozen=True)
class CaseChanges:
    """How a study's cases differ from its history."""

    study: Study
    entries: list[HistoryEntry]
    """New or changed rows. Those without a ``source`` are to be read from the study and judged."""
    waiting: list[str]
    """The cases that are not completely written."""
    stamps: Stamps
    _stats: Mapping[str, str]

    @classmethod
    def from_study(cls, study: Study, history: Sequence[HistoryEntry], stamps: Stamps, settle_s: float) -> Self:
        """Only cases whose stamp has changed are read. Their traces then decide, since a file may gain cases."""
        stats_by_case = {case: _stat_files(files) for case, files in study.files.items()}
        stats = {case: _digest_stats(each) for case, each in stats_by_case.items()}
        hash_file = cache(_hash_file)
        current = {
            case: compute_digest([stats[case], *map(hash_file, [Path(study.origin), *_list_hashed_files(files)])])
            for case, files in study.files.items()
        }
        stored_rows = {entry.row for entry in history if entry.source}
        stamps = {
            case: item for case, item in stamps.items() if item[0] == current.get(case) and item[1] in stored_rows
        }
        changed = {case: each for case, each in stats_by_case.items() if case not in stamps}
        settled, candidates, waiting = _find_settled_cases(study, changed, settle_s), [], []
        for case in changed:
            recording = study.recordings.sel(case=[case]).compute() if case in settled else None
            if recording is None or (_is_truncated(recording) and _compute_age_s(changed[case]) < INCOMPLETE_TIMEOUT_S):
                waiting.append(case)
            else:
                candidates.append(_describe_case(study, recording))
        unchanged_rows = {row for _, row in stamps.values()}
        matches = _match_rows([entry for entry, _ in candidates], [e for e in history if e.row not in unchanged_rows])
        entries = []
        for candidate, has_own_time in candidates:
            entry = (
                _update_entry(previous, candidate, has_own_time)
                if (previous := matches.get(candidate.id))
                else candidate
            )
            stamps[entry.id] = current[entry.id], entry.row
            if entry != previous or not entry.source:
                entries.append(entry)
        return cls(study, entries, waiting, stamps, stats)

    def check_unchanged(self) -> None:
        for entry in self.entries:
            if not _has_stamp(self.study.files[entry.id], self._stats[entry.id]):
                raise InputError(f"Case {entry.id} changed while it was being read. The next run inspects it.")


def _describe_case(study: Study, recording: xr.Dataset) -> tuple[HistoryEntry, bool]:
    """A new row for the only case of ``recording``, and whether its time is a stated one."""
    case, (case_time,) = str(recording["case"].item()), study.get_case_times(recording)
    metadata = {
        key: str(recording[key].values[0]) for key in METADATA_DEFAULTS if key in recording and recording[key].notnull()
    }
    content = compute_content_digest(recording["waveform"][0])
    row, conditions = compute_digest([case, case_time, content, time.time()]), compute_digest(metadata)
    return HistoryEntry(
        id=case, time=case_time, content=content, row=row, conditions=conditions
    ), "measured_at" in metadata


def _match_rows(candidates: Sequence[HistoryEntry], rows: Sequence[HistoryEntry]) -> dict[str, HistoryEntry]:
    """The row of each candidate that was touched, else renamed, else corrected. Any other is a new measurement."""
    keys: list[Callable[[HistoryEntry], object]] = [
        lambda e: (e.id, e.content),
        lambda e: e.content,
        lambda e: (e.id, e.time),
    ]
    matches: dict[str, HistoryEntry] = {}
    for get_key in keys:
        taken, free = {entry.row for entry in matches.values()}, defaultdict(list)
        for entry in rows:
            if entry.row not in taken:
                free[get_key(entry)].append(entry)
        for candidate in candidates:
            if candidate.id not in matches and (group := free[get_key(candidate)]):
                matches[candidate.id] = group.pop()
    return matches


def _update_entry(previous: HistoryEntry, candidate: HistoryEntry, has_own_time: bool) -> HistoryEntry:
    """A row keeps its verdict if the data are the same, and its time unless the recording states one."""
    case_time = candidate.time if has_own_time else previous.time
    if candidate.content == previous.content and previous.conditions in ("", candidate.conditions):
        return previous.model_copy(update={"id": candidate.id, "time": case_time, "conditions": candidate.conditions})
    return candidate.model_copy(update={"row": previous.row, "time": case_time})


def is_baseline_settled(study: Study, settle_s: float) -> bool:
    return _compute_age_s(_stat_files(study.baseline_files)) >= settle_s


def _find_settled_cases(
    study: Study, stats_by_case: Mapping[str, Sequence[os.stat_result]], settle_s: float
) -> set[str]:
    """Return the cases whose files, and those of the baseline, have been unchanged for ``settle_s``."""
    if not is_baseline_settled(study, settle_s):
        return set()
    baseline_stats = _stat_files(study.baseline_files)
    settled = {case for case, stats in stats_by_case.items() if _compute_age_s(stats) >= settle_s}
    if HAS_CHANGE_TIME or not settled:
        return settled
    # The timestamps do not prove that the files are old, so observe them.
    time.sleep(settle_s)
    if not _has_stamp(study.baseline_files, _digest_stats(baseline_stats)):
        return set()
    return {case for case in settled if _has_stamp(study.files[case], _digest_stats(stats_by_case[case]))}


def _has_stamp(paths: Iterable[Path], stamp: str) -> bool:
    try:
        return _digest_stats(_stat_files(paths)) == stamp
    except FileNotFoundError:
        return False


def _list_files(paths: Iterable[Path]) -> list[Path]:
    """A directory, such as a zarr store, counts with all its contents."""
    return [file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path])]


def _stat_files(paths: Iterable[Path]) -> list[os.stat_result]:
    return [file.stat() for file in _list_files(paths)]


def _list_hashed_files(paths: Iterable[Path]) -> list[Path]:
    """Without a change time, only the content shows that a file was replaced."""
    return [] if HAS_CHANGE_TIME else [file for file in _list_files(paths) if file.is_file()]


def _hash_file(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _compute_age_s(stats: Sequence[os.stat_result]) -> float:
    # A copy may keep the modification time of its original, even one in the future, but not the change time.
    now = time.time()
    return now - max((max(s.st_ctime, s.st_mtime if s.st_mtime <= now else 0) for s in stats), default=0)


def _digest_stats(stats: Sequence[os.stat_result]) -> str:
    return compute_digest([(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats])


def _is_truncated(recording: xr.Dataset) -> bool:
    traces = recording["waveform"].values[0]
    return bool(np.isnan(traces[:, -math.ceil(TRUNCATION_FRACTION * traces.shape[1]) :]).all(axis=1).any())
