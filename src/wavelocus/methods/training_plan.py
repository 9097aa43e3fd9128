"""From a setup to a model, in this process. The flows run the same steps, each as a stored stage."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Self, TypeVar

import numpy as np
import xarray as xr

from wavelocus.configs.base import Settings
from wavelocus.configs.overrides import deep_merge, expand_dotted_keys
from wavelocus.configs.setup import Setup
from wavelocus.errors import InputError
from wavelocus.learning.examples import Examples, concatenate_examples, select_examples, split_by_group
from wavelocus.learning.model import Model, ModelRecord
from wavelocus.learning.settings import TrainingProgress
from wavelocus.methods.learner import DatasetSpec, Learner, Recipe
from wavelocus.methods.protocols import Method
from wavelocus.methods.selection import list_methods, select_method, select_simulator
from wavelocus.readers.study import Study
from wavelocus.simulation.protocols import LabeledDataset, Simulator, simulate_cases

SIMULATION_BLOCK_CASE_COUNT = 100
"""The cases that are simulated, and held in memory, at a time."""
RECORDED_SOURCE = -1
"""The source index of the user's labeled recordings. Synthetic datasets count from 0."""
T = TypeVar("T")


def configure_simulator(spec: DatasetSpec, setup: Setup) -> tuple[Simulator, Settings]:
    """The simulator of ``spec``, and its validated settings."""
    simulator = select_simulator(spec.kind, setup)
    return simulator, simulator.settings.parse(spec.settings, origin=f"the settings of kind {spec.kind}")


def split_into_blocks(case_count: int, first_index: int = 0) -> list[range]:
    """The case indices of each block."""
    indices, size = range(first_index, first_index + case_count), SIMULATION_BLOCK_CASE_COUNT
    return [indices[start : start + size] for start in range(0, case_count, size)]


def require_labeled(spec: DatasetSpec, labeled: T | None) -> T:
    if labeled is None:
        raise InputError(f"Kind {spec.kind} learns from labelled recordings. Give their truth with --truth.")
    return labeled


def generate_dataset(spec: DatasetSpec, setup: Setup, labeled: LabeledDataset | None = None) -> LabeledDataset:
    """Simulate a whole dataset in memory. ``labeled`` is for a simulator that is fitted to recordings."""
    return next(_simulate_blocks(spec, setup, labeled, [range(spec.cases)]))


def _simulate_blocks(
    spec: DatasetSpec, setup: Setup, labeled: LabeledDataset | None, blocks: Iterable[range]
) -> Iterator[LabeledDataset]:
    simulator, settings = configure_simulator(spec, setup)
    weights = simulator.fit(setup, settings, require_labeled(spec, labeled)) if simulator.fit else {}
    state = simulator.prepare(setup, settings, weights)
    for indices in blocks:
        yield simulate_cases(simulator, state, setup, spec.seed, indices)


def _split_by_specimen(spec: DatasetSpec, specimen_count: int) -> list[DatasetSpec]:
    """``spec`` in equal parts, each with its own ``specimen`` setting and seed."""
    if specimen_count == 1:
        return [spec]
    sizes = map(len, np.array_split(np.arange(spec.cases), min(specimen_count, spec.cases)))
    seed = 1000 * (spec.seed + 1)  # Recipe.specimens is at most 1000, so two datasets never share a seed.
    return [
        DatasetSpec(kind=spec.kind, cases=size, seed=seed + index, settings=spec.settings | {"specimen": index})
        for index, size in enumerate(sizes)
    ]


@dataclass(frozen=True)
class TrainingPlan:
    """A learned method, with the setup and the recipe to train it for."""

    method: Method
    setup: Setup
    recipe: Recipe

    @classmethod
    def from_profile(
        cls, method: str | Method, setup: Setup, profile: str = "quick", changes: Mapping[str, Any] | None = None
    ) -> Self:
        """The recipe of ``profile``, with ``changes`` under nested or dotted keys, as ``{"training.epochs": 5}``."""
        method = select_method(method, setup)
        if not method.learner:
            names = [other.name for other in list_methods(method.family) if other.learner]
            raise InputError(f"Method {method.name} needs no training. These do: {', '.join(names)}.")
        profiles = method.learner.profiles
        if profile not in profiles:
            raise InputError(f"There is no profile {profile!r}. Choose from: {', '.join(profiles)}.")
        recipe = profiles[profile]
        plan = cls(method, setup, recipe(setup) if callable(recipe) else recipe).apply_changes(changes or {})
        _ = plan.options, plan.architecture, plan.list_datasets(has_labeled=True)  # Validate before any work.
        return plan

    @classmethod
    def from_study(
        cls, study: Study, method: str | Method, profile: str = "quick", changes: Mapping[str, Any] | None = None
    ) -> Self:
        """As ``from_profile``, with those of the study's options that ``method`` has."""
        method = select_method(method, study.setup)
        options = {name: value for name, value in study.options.items() if name.lower() in method.options.model_fields}
        changes = deep_merge({"options": options}, expand_dotted_keys(changes or {}))
        return cls.from_profile(method, study.setup, profile, changes)

    @property
    def learner(self) -> Learner:
        assert self.method.learner
        return self.method.learner

    @property
    def options(self) -> Settings:
        return self.method.options.parse(self.recipe.options, origin="options")

    @property
    def architecture(self) -> Settings:
        return self.learner.architecture.parse(self.recipe.architecture, origin="architecture")

    def apply_changes(self, changes: Mapping[str, Any]) -> Self:
        """A copy with ``changes`` merged into the recipe."""
        values = deep_merge(self.recipe.model_dump(), expand_dotted_keys(changes))
        return replace(self, recipe=Recipe.parse(values, origin="the recipe"))

    def list_datasets(self, *, has_labeled: bool) -> list[DatasetSpec]:
        """The recipe's synthetic datasets, by specimen. Those of a fitted simulator need labeled recordings."""
        parts = (part for spec in self.recipe.data for part in _split_by_specimen(spec, self.recipe.specimens))
        specs = [spec for spec in parts if not configure_simulator(spec, self.setup)[0].fit or has_labeled]
        if not specs and not has_labeled:
            name = self.method.name
            raise InputError(f"Method {name} learns from labelled recordings. Give their truth with --truth.")
        return specs

    def collect_sources(self, simulate: Callable[[DatasetSpec], T], labeled: T | None) -> dict[int, T]:
        """The training data by source index: ``simulate`` of each synthetic dataset, then the user's recordings.

        ``T`` is the caller's representation of a dataset: blocks in memory, or blocks in a store.
        """
        sources = dict(enumerate(map(simulate, self.list_datasets(has_labeled=labeled is not None))))
        return sources | ({RECORDED_SOURCE: labeled} if labeled and self.recipe.labelled_repeats else {})

    def calibrate(self, baseline: xr.Dataset | None) -> Any:
        return self.method.calibrate(self.setup, baseline, self.options)

    def make_examples(self, cases: LabeledDataset, calibration: Any, source: int) -> Examples:
        """The learner's examples, with the ``source`` and ``group`` by which ``fit`` splits them."""
        features = self.method.preprocess(cases.waveforms, calibration)
        examples = self.learner.examples(features, cases.truth, calibration, self.architecture)
        groups = cases.waveforms["group"].values if "group" in cases.waveforms.coords else -1
        return examples | {"source": np.full(len(cases.truth), source), "group": np.full(len(cases.truth), groups)}

    def generate_examples(self, labeled: LabeledDataset | None = None) -> Iterator[Examples]:
        """Block by block, so that the waveforms are never all in memory."""

        def simulate_blocks(spec: DatasetSpec) -> Iterable[LabeledDataset]:
            return _simulate_blocks(spec, self.setup, labeled, split_into_blocks(spec.cases))

        recorded: Iterable[LabeledDataset] | None = [labeled] if labeled else None
        for source, blocks in self.collect_sources(simulate_blocks, recorded).items():
            for index, cases in enumerate(blocks):
                if index == 0:
                    calibration = self.calibrate(cases.baseline)
                yield self.make_examples(cases, calibration, source)

    def fit(self, blocks: Iterable[Examples], **hooks: Any) -> Model:
        """Hold out ``training.validation_share`` of each source, and train on the rest."""
        examples, settings = concatenate_examples(list(blocks)), self.recipe.training
        sources, groups = examples.pop("source"), examples.pop("group")
        groups = np.where(groups < 0, -1 - np.arange(len(groups)), groups)
        training_rows, validation_rows = [], []
        for source in np.unique(sources):
            rows = np.flatnonzero(sources == source)
            training, validation = split_by_group(groups[rows], settings.validation_share, settings.seed)
            repeat_count = self.recipe.labelled_repeats if source == RECORDED_SOURCE else 1
            training_rows.append(np.tile(rows[training], repeat_count))
            validation_rows.append(np.tile(rows[validation], repeat_count))
        splits = (
            select_examples(examples, np.concatenate(training_rows)),
            select_examples(examples, np.concatenate(validation_rows)),
        )
        del examples
        weights, losses = self.learner.fit_weights(self.architecture, self.setup, *splits, settings, **hooks)
        record = ModelRecord(
            method=self.method.name,
            setup=self.setup,
            options=self.recipe.options,
            architecture=self.architecture.model_dump(mode="json"),
            recipe=self.recipe.model_dump(mode="json"),
            losses=tuple(losses),
            trained_at=datetime.now(UTC),
        )
        return Model(record, weights)

    def train(
        self, labeled: LabeledDataset | None = None, progress: Callable[[TrainingProgress], None] | None = None
    ) -> Model:
        """Generate the examples, and fit a model to them."""
        return self.fit(self.generate_examples(labeled), progress=progress)
