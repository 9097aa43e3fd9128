"""The trials of an experiment suite as blocks: models, findings and scores, for each seed and fold."""

from __future__ import annotations

import time
import timeit
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from wavelocus.configs.base import Settings
from wavelocus.configs.overrides import deep_merge
from wavelocus.configs.setup import Setup
from wavelocus.errors import InputError
from wavelocus.findings import Finding
from wavelocus.methods.experiment_config import ExperimentSuite, ModelSpec, Trial
from wavelocus.methods.hyperparameters import SearchSettings
from wavelocus.methods.protocols import Method
from wavelocus.methods.selection import select_family, select_method
from wavelocus.methods.training_plan import TrainingPlan
from wavelocus.readers.study import load_study
from wavelocus.storage.labeled import decode_truth
from wavelocus.storage.models import read_model
from wavelocus.tasks.evaluate import decode_metrics
from wavelocus.tasks.generate import LabeledBlocks, select_cases
from wavelocus.tasks.inference_graph import InferenceGraph, WaveformBlocks
from wavelocus.tasks.pipeline import Pipeline
from wavelocus.tasks.stage import Artifact
from wavelocus.tasks.train import build_model
from wavelocus.tasks.tune import run_search

if TYPE_CHECKING:
    from wavelocus.report.reproduce import TrialResult

TIMING_REPEAT_COUNT = 3


class Fold(NamedTuple):
    test_blocks: list[Artifact]
    labeled: LabeledBlocks | None
    """The recordings that the fold's model may train on."""


class SeedRun(NamedTuple):
    """A trial with one seed, over all its folds."""

    graph: InferenceGraph
    models: list[Artifact]
    evaluation: Artifact


@dataclass(frozen=True)
class EvaluationSet:
    """One of a suite's ``sets``."""

    pipeline: Pipeline
    setup: Setup
    cases: LabeledBlocks

    @cached_property
    def truth_by_block(self) -> list[list[Finding]]:
        return [decode_truth(self.pipeline.read(block)) for block in self.cases.blocks]

    @property
    def truth(self) -> list[Finding]:
        return [case for block in self.truth_by_block for case in block]

    def split_folds(self, fold_count: int) -> list[Fold]:
        """No case of a fold reaches its model, or a simulator fitted for it. With 0 folds, all cases are test cases."""
        blocks, truth = self.cases.blocks, self.truth
        if not fold_count:
            ids = (tuple(case.id for case in cases) for cases in self.truth_by_block)
            return [Fold([replace(block, cases=cases) for block, cases in zip(blocks, ids, strict=True)], None)]
        fold_indices, folds = np.random.default_rng(0).permutation(len(truth)) % fold_count, []
        select = partial(select_cases, blocks, defect_type=select_family(self.setup).defect_type)
        for index in range(fold_count):
            test_rows = np.flatnonzero(fold_indices == index).tolist()
            training_rows = np.flatnonzero(fold_indices != index).tolist()
            test_block = replace(select(test_rows), cases=tuple(truth[row].id for row in test_rows))
            labeled = LabeledBlocks([select(training_rows)], self.cases.baseline, len(training_rows))
            folds.append(Fold([test_block], labeled))
        return folds


def build_sets(
    pipeline: Pipeline, suite: ExperimentSuite, study_path: Path | None, truth_path: Path | None
) -> dict[str, EvaluationSet]:
    """The suite's simulated sets, with ``own_set`` replaced by the user's study if there is one."""
    sets = {}
    for name, spec in suite.sets.items():
        setup = suite.get_setup(name)
        sets[name] = EvaluationSet(pipeline, setup, LabeledBlocks.from_spec(spec, setup))
    if study_path or truth_path:
        if suite.own_set is None:
            raise InputError("This recipe has no own_set, so it runs only on simulations. Omit --study and --truth.")
        if not (study_path and truth_path):
            raise InputError("Give --study and --truth together.")
        study = load_study(study_path)
        sets[suite.own_set] = EvaluationSet(pipeline, study.setup, LabeledBlocks.from_study(study, truth_path))
    return sets


@dataclass(frozen=True)
class Experiment:
    """A trial with validated settings."""

    trial: Trial
    dataset: EvaluationSet
    method: Method
    options: Settings
    model_spec: ModelSpec
    plans: list[TrainingPlan]
    """One for each seed; none for a method that needs no training."""
    search: SearchSettings | None

    @classmethod
    def from_trial(cls, suite: ExperimentSuite, trial: Trial, profile: str, dataset: EvaluationSet) -> Self:
        spec = suite.models.get(trial.method) or ModelSpec(method=trial.method)
        method, profile, plans = select_method(spec.method, dataset.setup), spec.profile or profile, []
        if spec.folds == 1 or spec.folds > dataset.cases.case_count:
            case_count = dataset.cases.case_count
            raise InputError(f"Model {trial.method}: {case_count} labelled cases cannot make {spec.folds} folds.")
        for seed in range(spec.seeds if method.learner else 0):
            changes = deep_merge(spec.recipe, {"training": {"seed": seed}})
            plans.append(TrainingPlan.from_profile(method, dataset.setup, profile, changes))
        defaults = plans[0].recipe.options if plans else {}
        options = method.options.parse(defaults | trial.options, origin=f"the options of {trial.label!r}")
        search = SearchSettings.from_profile(profile, spec.search) if spec.tuned else None
        return cls(trial, dataset, method, options, spec, plans, search)

    @cached_property
    def runs(self) -> list[SeedRun]:
        """The first access runs the hyperparameter search of a tuned model."""
        folds = self.dataset.split_folds(self.model_spec.folds)[: self.model_spec.tested_folds]
        return [self._build_run(plan, folds) for plan in self.plans] or [self._build_run(None, folds)]

    def read_outcome(self, *, is_timed: bool) -> TrialResult:
        """The metrics over all seeds; the findings, images and losses of the first."""
        from wavelocus.report.reproduce import TrialResult

        pipeline, run = self.dataset.pipeline, self.runs[0]
        evaluations = [pipeline.read(each.evaluation) for each in self.runs]
        metrics, findings = pd.DataFrame(map(decode_metrics, evaluations)), run.graph.read_findings(pipeline)
        truth_by_id = {case.id: case for case in self.dataset.truth}
        pipeline.compute(run.models)
        model = read_model(pipeline.store, run.models[0].key) if run.models else None
        read_waveforms = partial(pipeline.read, self.dataset.cases.blocks[0])

        def read_images(case: str) -> xr.Dataset:
            return pipeline.read(run.graph.get_case_outputs(case).images).sel(case=case).copy(deep=True)

        means = metrics.mean().to_dict()
        if is_timed:
            restored = self.method.learner.restore(model) if self.method.learner and model else None
            means["cpu_ms"] = _measure_cpu_ms(
                self.method, read_waveforms(), run.graph.get_calibration(pipeline), restored
            )
        return TrialResult(
            self.trial,
            self.dataset.setup,
            means,
            metrics.std().dropna().to_dict(),
            [truth_by_id[finding.id] for finding in findings],
            findings,
            evaluations[0].drop_dims("metric").to_dataframe(),
            read_images,
            model.record.losses if model else (),
            read_waveforms,
        )

    def _build_run(self, plan: TrainingPlan | None, folds: Sequence[Fold]) -> SeedRun:
        dataset, models, graphs = self.dataset, [], []
        for fold in folds:
            model = self._build_model(plan, fold.labeled) if plan else None
            inputs = WaveformBlocks(dataset.setup, fold.test_blocks, [dataset.cases.baseline] * len(fold.test_blocks))
            graphs.append(InferenceGraph.from_method(inputs, self.method, self.options, model))
            models += [model] if model else []
        graph = replace(graphs[0], outputs=[output for each in graphs for output in each.outputs])
        return SeedRun(graph, models, graph.build_evaluation(dataset.truth))

    def _build_model(self, plan: TrainingPlan, labeled: LabeledBlocks | None) -> Artifact:
        if self.search:
            best, _ = run_search(self.dataset.pipeline, plan, labeled, self.search)
            plan = plan.apply_changes(best.settings)
        return build_model(plan, labeled, is_trial=True)


def _measure_cpu_ms(method: Method, waveforms: xr.Dataset, calibration: object, model: object) -> float:
    """The minimum processor time per case, from waveforms to findings."""
    run_stages = partial(method.run_stages, waveforms, calibration, model)
    times_s = timeit.repeat(run_stages, timer=time.process_time, repeat=TIMING_REPEAT_COUNT, number=1)
    return 1000 * min(times_s) / waveforms.sizes["case"]
