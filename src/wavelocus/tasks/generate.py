"""Labeled datasets as blocks: waveforms with ``truth(case)``, which holds each case's defects as JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import safetensors.numpy
import xarray as xr

from wavelocus import schema
from wavelocus.api import read_labeled_cases
from wavelocus.configs.base import Settings
from wavelocus.configs.setup import Setup
from wavelocus.findings import Finding, IntervalDefect, PointDefect
from wavelocus.methods.learner import DatasetSpec
from wavelocus.methods.training_plan import configure_simulator, require_labeled, split_into_blocks
from wavelocus.readers.study import Study
from wavelocus.simulation.protocols import LabeledDataset, Simulator, simulate_baseline_waveforms, simulate_cases
from wavelocus.storage.models import decode_safetensors, encode_safetensors
from wavelocus.tasks.ingest import ingest_whole
from wavelocus.tasks.stage import Artifact, Job, stage


@dataclass(frozen=True)
class LabeledBlocks:
    """The stored counterpart of a ``LabeledDataset``."""

    blocks: list[Artifact]
    baseline: Artifact | None
    case_count: int

    @classmethod
    def from_spec(cls, spec: DatasetSpec, setup: Setup, labeled: Self | None = None, first_index: int = 0) -> Self:
        """Simulated cases from ``first_index`` on. Disjoint index ranges of one seed share no case and no id."""
        simulator, settings = configure_simulator(spec, setup)
        weights = baseline = None
        if simulator.fit:
            source = require_labeled(spec, labeled)
            weights = fit_simulator(simulator, setup, settings, source.blocks, source.baseline).with_labels(
                kind=spec.kind
            )
        if simulator.simulate_baseline:
            baseline = generate_baseline(simulator, setup, settings, weights).with_labels(kind=spec.kind)
        blocks = [
            generate_cases(simulator, setup, settings, weights, spec.seed, indices).with_labels(kind=spec.kind)
            for indices in split_into_blocks(spec.cases, first_index)
        ]
        return cls(blocks, baseline, spec.cases)

    @classmethod
    def from_study(cls, study: Study, truth_path: Path) -> Self:
        """The cases of ``study`` that the truth file lists."""
        waveforms, truth = read_labeled_cases(study, truth_path)
        baseline = None if study.baseline is None else ingest_whole(study.baseline)
        return cls([ingest_whole(_assign_truth(waveforms, truth))], baseline, len(truth))


@stage("generate")
def generate_cases(
    job: Job, simulator: Simulator, setup: Setup, settings: Settings, weights: str | None, seed: int, indices: range
) -> xr.Dataset:
    cases = simulate_cases(simulator, _prepare_state(job, simulator, setup, settings, weights), setup, seed, indices)
    return _assign_truth(cases.waveforms, cases.truth)


@stage("baseline")
def generate_baseline(
    job: Job, simulator: Simulator, setup: Setup, settings: Settings, weights: str | None
) -> xr.Dataset:
    baseline = simulate_baseline_waveforms(simulator, _prepare_state(job, simulator, setup, settings, weights), setup)
    assert baseline is not None
    return baseline


@stage("generator", keep=True)
def fit_simulator(
    job: Job, simulator: Simulator, setup: Setup, settings: Settings, blocks: list[str], baseline: str | None
) -> xr.Dataset:
    assert simulator.fit
    return encode_safetensors(
        safetensors.numpy.save(simulator.fit(setup, settings, read_labeled(job, blocks, baseline)))
    )


@stage("subset")
def select_cases(job: Job, blocks: list[str], rows: list[int]) -> xr.Dataset:
    return _read_blocks(job, blocks).isel(case=rows)


def read_labeled(job: Job, blocks: Sequence[str], baseline: str | None = None) -> LabeledDataset:
    dataset = _read_blocks(job, blocks)
    return LabeledDataset(dataset.drop_vars("truth"), decode_truth(dataset), job.read(baseline) if baseline else None)


def decode_truth(dataset: xr.Dataset) -> list[Finding]:
    return [
        Finding(str(case), tuple((PointDefect if "x_mm" in d else IntervalDefect)(**d) for d in json.loads(defects)))
        for case, defects in zip(dataset["case"].values, dataset["truth"].values, strict=True)
    ]


def _assign_truth(waveforms: xr.Dataset, truth: Sequence[Finding]) -> xr.Dataset:
    documents = (json.dumps(list(map(asdict, case.defects)), default=lambda number: number.item()) for case in truth)
    return waveforms.assign(truth=("case", schema.make_text_array(documents)))


def _read_blocks(job: Job, blocks: Sequence[str]) -> xr.Dataset:
    return xr.concat(map(job.read, blocks), "case", data_vars="minimal", coords="minimal", compat="override")


def _prepare_state(job: Job, simulator: Simulator, setup: Setup, settings: Settings, weights: str | None) -> Any:
    return simulator.prepare(
        setup, settings, safetensors.numpy.load(decode_safetensors(job.read(weights))) if weights else {}
    )
