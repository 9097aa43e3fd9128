"""The history of a watched study in the store."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd
import xarray as xr

from wavelocus.findings import Defect
from wavelocus.monitoring.history import HistoryEntry, merge_entries
from wavelocus.monitoring.monitor import Monitor
from wavelocus.monitoring.status import MonitorStatus
from wavelocus.readers.study import Study
from wavelocus.storage import monitors
from wavelocus.storage.findings import decode_findings, encode_findings
from wavelocus.storage.keys import compute_digest, describe_value
from wavelocus.storage.leases import lock_key
from wavelocus.storage.store import Record, Store, get_stage_name
from wavelocus.tasks.inference_graph import ingest_baselines
from wavelocus.tasks.stage import Job, stage

COMPARED_CASE_COUNT = 16
"""A moved study is recognised by its baseline, or by one of this many of its first or last recordings."""


@stage("history", keep=True, local=True)
def append_history(
    job: Job,
    history: dict[str, str],
    sequence: int,
    entries: Sequence[dict[str, Any]],
    defect_type: type[Defect],
    findings: list[str],
) -> xr.Dataset:
    """The parameter names are stored keys, since a history is read from commit markers alone.

    ``sequence`` orders the blocks even if the clock is set back. ``findings`` gives the block its lineage.
    """
    rows = list(map(HistoryEntry.model_validate, entries))
    dataset = encode_findings([row.to_finding() for row in rows], defect_type)
    return dataset.assign_coords(time=("case", pd.to_datetime([row.time for row in rows], format="ISO8601")))


@dataclass(frozen=True)
class History:
    """The commit markers of one monitor's blocks, oldest first."""

    records: Sequence[Record] = ()

    @classmethod
    def read_all(cls, store: Store) -> defaultdict[str, Self]:
        """By the monitor's key. The rows of a block outlive its data files, since they are in its marker."""
        groups, records = defaultdict(list), store.list_records("history")
        uncommitted = set(store.list_started_keys("history")) - {record.key for record in records}
        records += filter(None, map(store.get_quarantined_record, uncommitted))
        for record in sorted(records, key=lambda record: (record.settings.get("sequence", 0), record.created)):
            groups[monitors.get_monitor_key(record.labels)].append(record)
        return defaultdict(cls, {key: cls(records) for key, records in groups.items()})

    @property
    def next_sequence(self) -> int:
        return self.records[-1].settings.get("sequence", 0) + 1 if self.records else 1

    def list_entries(self) -> list[HistoryEntry]:
        """One for each row, sorted by time."""
        return merge_entries(entry for record in self.records for entry in _parse_entries(record))

    def complete_old_entries(self, store: Store, configs: Mapping[str | None, str]) -> Iterator[HistoryEntry]:
        """Yield the rows that version 0.1.0 wrote, with their defects and sources, which it stored elsewhere.

        It did not store the options. A row therefore gets the one of ``configs`` for its baseline's key, if any.
        """
        latest = {entry.row: (entry, record) for record in self.records for entry in _parse_entries(record)}
        for record in self.records:
            rows = [entry for entry in _parse_entries(record) if latest[entry.row][1] is record]
            if "sequence" in record.settings or not rows:
                continue
            findings = decode_findings(store.read(record.key)) if store.has_block(record.key) else []
            blocks = store.find_present_keys([key for key in record.sources if get_stage_name(key) == "ingest"])
            sources = {str(case): (key, str(case)) for key in blocks for case in store.read(key)["case"].values}
            baseline = next((key for key in record.sources if get_stage_name(key) == "ingest-baseline"), None)
            for row in rows:
                finding = next((finding for finding in findings if finding.id == row.id), None)
                config = configs.get(baseline, "") if finding else ""
                yield row.with_finding(
                    finding or row.to_finding(), source=sources.get(row.id), config=config, damage=row.damage
                )


def compute_content_digest(traces: xr.DataArray) -> str:
    return compute_digest(describe_value(traces.values, set()))


def list_baseline_contents(study: Study) -> list[str]:
    baselines = (baseline for baseline in study.baselines.values() if baseline is not None)
    return [compute_content_digest(traces) for baseline in baselines for traces in baseline["waveform"]]


def read_entries(store: Store, monitor: Monitor) -> list[HistoryEntry]:
    return History.read_all(store)[monitors.get_monitor_key(monitor.labels)].list_entries()


def list_statuses(store: Store) -> list[MonitorStatus]:
    histories = History.read_all(store)
    return [
        MonitorStatus.from_history(monitor, histories[monitors.get_monitor_key(monitor.labels)].list_entries())
        for monitor in monitors.list_monitors(store)
    ]


def open_monitor(store: Store, path: Path, method_reference: str, study: Study | None = None) -> Monitor:
    """Find the monitor of the study file ``path``, or create it.

    A history belongs to the file at its recorded path. If that file is gone, it passes to a ``study`` with its data.
    """
    with lock_key(store, monitors.DIRECTORY):
        stored = {monitors.get_monitor_key(monitor.labels): monitor for monitor in monitors.list_monitors(store)}
        own = [monitor for monitor in stored.values() if monitors.is_monitor_of(monitor, path, method_reference)]
        if in_use := [monitor for monitor in own if monitor.row_count]:
            return in_use[0]
        candidates = []
        for key, history in History.read_all(store).items():
            labels = history.records[0].labels
            candidates.append((stored.get(key) or Monitor(labels=labels, study=labels["study"]), history))
        matches = [monitor for monitor, _ in candidates if monitors.is_monitor_of(monitor, path, method_reference)]
        orphans = [
            (m, h) for m, h in candidates if m.labels["asked"] == method_reference and not Path(m.study).exists()
        ]
        if study and orphans and not matches:
            contents = _list_study_contents(study)
            matches = [monitor for monitor, history in orphans if contents & _list_history_contents(monitor, history)]
        selected = [*matches, *own, monitors.create_monitor(path, method_reference)][0]
        for monitor in own:
            if monitor is not selected:
                monitors.remove_monitor(store, monitor)
        selected.study = str(path.resolve())
        monitors.write_monitor(store, selected)
        return selected


def _list_study_contents(study: Study) -> set[str]:
    traces, indices = study.recordings["waveform"], range(study.recordings.sizes["case"])
    compared = sorted({*indices[:COMPARED_CASE_COUNT], *indices[-COMPARED_CASE_COUNT:]})
    baseline_keys = (block.key for block in ingest_baselines(study).values() if block)
    return {*baseline_keys, *list_baseline_contents(study), *(compute_content_digest(traces[i]) for i in compared)}


def _list_history_contents(monitor: Monitor, history: History) -> set[str]:
    return {*monitor.baseline_contents, *history.records[-1].sources, *(row.content for row in history.list_entries())}


def _parse_entries(record: Record) -> list[HistoryEntry]:
    """Version 0.1.0 identified a row by its id and time."""
    return [HistoryEntry(**{"row": f"{each['id']} {each['time']}"} | each) for each in record.settings["entries"]]
