"""Bringing a history up to date: judging new and outdated rows, checking sensors, and pooling."""

import json
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from pydantic import TypeAdapter

from wavelocus import schema
from wavelocus.configs.setup import Setup
from wavelocus.errors import add_error_context
from wavelocus.findings import Finding
from wavelocus.monitoring.history import HistoryEntry, merge_entries
from wavelocus.monitoring.monitor import Monitor
from wavelocus.monitoring.pooling import pool_recordings
from wavelocus.monitoring.sensors import SensorChecker, create_preprocessor
from wavelocus.readers.cases import METADATA_DEFAULTS
from wavelocus.readers.study import Study, conform_waveforms, load_study
from wavelocus.storage.keys import compute_digest, describe_value
from wavelocus.storage.method_config import MethodConfig
from wavelocus.storage.monitors import get_monitor_key
from wavelocus.tasks.change_detection import CaseChanges, Stamps, is_baseline_settled
from wavelocus.tasks.history import History, append_history
from wavelocus.tasks.inference_graph import InferenceGraph, WaveformBlocks, ingest_baselines
from wavelocus.tasks.ingest import BLOCK_CASE_COUNT, ingest
from wavelocus.tasks.pipeline import Pipeline
from wavelocus.tasks.reports import show_findings
from wavelocus.tasks.stage import Artifact, Job, get_stored_artifact, make_memory_cache, stage

NO_BASELINE_WARNING = "This case is not judged: it precedes the valid_from of every baseline."
LOST_SOURCE_WARNING = "This verdict is from an earlier baseline or earlier options, since the recording is lost."
STAMPS = TypeAdapter(Stamps)
_compute_in_memory = make_memory_cache(2)


@stage("sensors")
def check_sensors(job: Job, waveforms: str, setup: Setup, baseline: str | None) -> xr.Dataset:
    """``health(case)`` holds each case's ``SensorHealth`` as JSON."""
    checker, dataset = _compute_in_memory(job, _create_checker(setup, baseline)), job.read(waveforms)
    checks = map(checker.check_recording, conform_waveforms(dataset, setup)["waveform"].values)
    return xr.Dataset({"health": ("case", schema.make_text_array(json.dumps(each._asdict()) for each in checks))})


@stage("checker")
def _create_checker(job: Job, setup: Setup, baseline: str | None) -> Any:
    return SensorChecker(setup, job.read(baseline) if baseline else None)


@stage("recordings")
def collect_recordings(job: Job, blocks: list[str], groups: list[list[tuple[str, str]]], setup: Setup) -> xr.Dataset:
    """A case for each group of (one of ``blocks``, case id): the group's last recording, pooled with the others."""
    preprocessor = create_preprocessor(setup)

    @cache
    def read_block(key: str) -> xr.Dataset:
        return conform_waveforms(job.read(key), setup)

    preprocess = cache(lambda key, case: preprocessor(read_block(key)["waveform"].sel(case=case).values))
    cases = []
    for number, (*earlier, (key, case_id)) in enumerate(groups, 1):
        case = read_block(key).sel(case=[case_id]).copy(deep=True).assign_coords(case=schema.make_text_array([number]))
        if earlier:
            records = [preprocess(*source) for source in earlier]
            case["waveform"][0] = pool_recordings(case["waveform"].values[0], records, preprocessor)
        cases.append(case.reset_coords([name for name in METADATA_DEFAULTS if name in case.coords]))
    return xr.concat(cases, "case", data_vars="minimal", coords="minimal", compat="override", join="override")


class _Batch(NamedTuple):
    """Rows with the same baseline, and a block with a case for each."""

    entries: Sequence[HistoryEntry]
    waveforms: Artifact


class HistoryUpdate(NamedTuple):
    entries: list[HistoryEntry]
    """The whole history."""
    findings: list[Finding]
    """Of the rows that were judged, for the first time or again."""
    waiting: list[str]


@dataclass(frozen=True)
class HistoryUpdater:
    """The caller holds the monitor's lock."""

    pipeline: Pipeline
    study: Study
    config: MethodConfig

    def update_history(self, monitor: Monitor, settle_s: float, pool_size: int) -> HistoryUpdate:
        store, key = self.pipeline.store, get_monitor_key(monitor.labels)
        history = History.read_all(store)[key]
        stored = history.list_entries()
        if not is_baseline_settled(self.study, settle_s):
            known = {entry.id for entry in stored}
            return HistoryUpdate(stored, [], [case for case in self.study.files if case not in known])
        configs = {block.key if block else None: self._configs[start] for start, block in self._baselines.items()}
        entries = merge_entries([*stored, *history.complete_old_entries(store, configs)])
        entries = merge_entries([*entries, *self._mark_lost_sources(entries)])
        stamps = STAMPS.validate_json(store.read_bytes(stamps_file := f"stamps/{key}.json") or "{}")
        changes = CaseChanges.from_study(self.study, entries, stamps, settle_s)
        entries = merge_entries([*entries, *changes.entries])

        judged, finding_blocks = self._judge_rows(entries, changes)
        entries = merge_entries([*entries, *judged])
        entries = merge_entries([*entries, *self._pool_rows(entries, pool_size)])
        previous = {entry.row: entry for entry in stored}
        if changed := [e.model_dump(mode="json") for e in entries if e != previous.get(e.row)]:
            defect_type = self.config.method.get_family().defect_type
            block = append_history(monitor.labels, history.next_sequence, changed, defect_type, finding_blocks)
            self.pipeline.compute(block.with_labels(**monitor.labels))
        if changes.stamps != stamps:
            store.write_bytes(stamps_file, STAMPS.dump_json(changes.stamps))
        return HistoryUpdate(entries, [entry.to_finding() for entry in judged], changes.waiting)

    @cached_property
    def _baselines(self) -> dict[str, Artifact | None]:
        return ingest_baselines(self.study)

    @cached_property
    def _configs(self) -> dict[str, str]:
        """``HistoryEntry.config`` by ``valid_from``.

        The study's paths and time axis vary with the recordings that are present, so they must not affect it.
        """
        config, setup = self.config, self.study.setup.model_dump(mode="json", exclude={"paths", "sampling"})
        model = config.model_key or (config.model and np.frombuffer(config.model.to_bytes(), np.uint8))
        settings = describe_value([config.method, config.options, model, setup], set())
        unconformed = self.study if self.study.baseline is None else load_study(self.study.origin, baseline_only=True)
        blocks = ingest_baselines(unconformed)
        return {start: compute_digest([settings, start, block and block.key]) for start, block in blocks.items()}

    def _is_outdated(self, entry: HistoryEntry) -> bool:
        """A row that precedes every baseline keeps its verdict."""
        valid_from = self.study.find_valid_from(entry.time)
        return valid_from is not None and entry.config != self._configs[valid_from]

    def _mark_lost_sources(self, entries: Sequence[HistoryEntry]) -> Iterator[HistoryEntry]:
        sources = [(entry, entry.source[0]) for entry in entries if entry.source and self._is_outdated(entry)]
        present = self.pipeline.store.find_present_keys({key for _, key in sources})
        for entry, key in sources:
            if key not in present:
                yield entry.model_copy(update={"source": None, "warnings": (*entry.warnings, LOST_SOURCE_WARNING)})

    def _judge_rows(
        self, entries: Sequence[HistoryEntry], changes: CaseChanges
    ) -> tuple[list[HistoryEntry], list[Artifact]]:
        """Judge the changed cases from the study's files, and the outdated rows from the store."""
        batches, judged, pipeline = [], [], self.pipeline
        for valid_from, group in self._group_by_baseline(entry for entry in changes.entries if not entry.source):
            rows = {entry.id: entry for entry in group}
            for block in ingest(pipeline.store, self.study.recordings.sel(case=list(rows))):
                sourced = [rows[case].model_copy(update={"source": (block.key, case)}) for case in block.cases]
                if valid_from is None:
                    pipeline.compute(block)
                    judged += [
                        e.with_finding(Finding(e.id, judged=False, warnings=(NO_BASELINE_WARNING,))) for e in sourced
                    ]
                else:
                    batches.append(_Batch(sourced, block))
        changes.check_unchanged()
        new_count = sum(len(batch.entries) for batch in batches)
        batches += self._collect_batches([[entry] for entry in entries if entry.source and self._is_outdated(entry)])
        graph = self._build_graph(batches)
        checks = [
            check_sensors(batch.waveforms, self.study.setup, each)
            for batch, each in zip(batches, graph.baselines, strict=True)
        ]
        with add_error_context(self.study.origin):
            pipeline.compute(graph.finding_blocks, checks)
            findings = graph.read_findings(pipeline)
        healths = [json.loads(text) for block in checks for text in pipeline.read(block)["health"].values]
        for entry, finding, health in zip(
            (e for batch in batches for e in batch.entries), findings, healths, strict=True
        ):
            valid_from = self.study.find_valid_from(entry.time) or ""
            judged.append(
                entry.with_finding(
                    finding, valid_from=valid_from, config=self._configs[valid_from], is_checked=True, **health
                )
            )
        if new_count and pipeline.has_ui:
            show_findings(pipeline, graph, findings[:new_count])
        return merge_entries(judged), graph.finding_blocks

    def _pool_rows(self, entries: Sequence[HistoryEntry], size: int) -> list[HistoryEntry]:
        """Inspect each row without damage together with the earlier such rows, once these fill half of the pool.

        A row with damage is in no pool, so that one false alarm cannot recur in several means.
        """
        updated, groups = {}, []
        for _, rows in groupby(entries, lambda entry: entry.config):
            window: deque[HistoryEntry] = deque(maxlen=size)
            for entry in rows:
                if is_member := bool(entry.source and not entry.damage and entry.config in self._configs.values()):
                    window.append(entry)
                is_pooled = is_member and len(window) >= max(size / 2, 2)
                digest = compute_digest([entry.config, *(each.source for each in window)]) if is_pooled else ""
                if digest != entry.pool and (entry.damage or entry.config in self._configs.values()):
                    updated[entry.row] = entry.model_copy(update={"pool": digest, "pooled_defects": ()})
                    groups += [list(window)] * is_pooled
        present = self.pipeline.store.find_present_keys({e.source[0] for group in groups for e in group if e.source})
        groups = [
            kept
            for group in groups
            if (kept := [e for e in group if e.source and e.source[0] in present])[-1:] == group[-1:]
        ]
        with add_error_context(self.study.origin):
            findings = self._build_graph(self._collect_batches(groups)).read_findings(self.pipeline)
        for (*_, entry), finding in zip(groups, findings, strict=True):
            updated[entry.row] = updated[entry.row].model_copy(update={"pooled_defects": finding.defects})
        return list(updated.values())

    def _group_by_baseline(
        self, entries: Iterable[HistoryEntry]
    ) -> Iterator[tuple[str | None, Iterator[HistoryEntry]]]:
        return groupby(entries, lambda entry: self.study.find_valid_from(entry.time))

    def _collect_batches(self, groups: Sequence[Sequence[HistoryEntry]]) -> Iterator[_Batch]:
        """A batch's entries are the last ones of ``groups``, in order."""
        for _, run in groupby(groups, lambda group: self.study.find_valid_from(group[-1].time)):
            remaining = list(run)
            for start in range(0, len(remaining), BLOCK_CASE_COUNT):
                chunk = remaining[start : start + BLOCK_CASE_COUNT]
                sources = [[entry.source for entry in group if entry.source] for group in chunk]
                blocks = list(map(get_stored_artifact, sorted({key for group in sources for key, _ in group})))
                yield _Batch([group[-1] for group in chunk], collect_recordings(blocks, sources, self.study.setup))

    def _build_graph(self, batches: Iterable[_Batch]) -> InferenceGraph:
        pairs = [(each.waveforms, self.study.find_valid_from(each.entries[0].time) or "") for each in batches]
        inputs = WaveformBlocks(
            self.study.setup, [block for block, _ in pairs], [self._baselines[key] for _, key in pairs]
        )
        return InferenceGraph.from_config(inputs, self.config)
