"""What a learned method adds to a method: its training data, its examples, and the fit from examples to weights."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Generic, TypeVar

import xarray as xr
from pydantic import BeforeValidator, Field, NonNegativeInt

from wavelocus.configs.base import Settings
from wavelocus.configs.setup import Setup
from wavelocus.errors import InputError
from wavelocus.findings import Finding
from wavelocus.learning.examples import Examples
from wavelocus.learning.model import Model
from wavelocus.learning.settings import TrainingSettings
from wavelocus.registry import register_plugin
from wavelocus.schema import Array
from wavelocus.simulation.protocols import Simulator

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor, nn

ArchitectureT = TypeVar("ArchitectureT", bound=Settings)
Weights = dict[str, Array]
Losses = list[tuple[float, float]]
"""The training and validation loss of each epoch."""
SpecimenCount = Annotated[int, Field(ge=1, le=1000)]


def normalize_reference(reference: str) -> str:
    """One spelling of a plug-in reference. A name is case-insensitive, and ``MODULE:NAME`` is not."""
    return reference.strip() if ":" in reference else reference.strip().lower()


def _get_simulator_reference(kind: Any) -> Any:
    if isinstance(kind, Simulator):
        return register_plugin("simulators", kind)
    return normalize_reference(kind) if isinstance(kind, str) else kind


class DatasetSpec(Settings):
    """A synthetic dataset."""

    kind: Annotated[str, BeforeValidator(_get_simulator_reference)]
    """The simulator: a name or ``MODULE:NAME``. A ``Simulator`` is registered, and replaced by its name."""
    cases: int = Field(gt=0, le=1_000_000)
    seed: NonNegativeInt = 0
    settings: dict[str, Any] = Field(default_factory=dict)


class MixedDatasetSpec(DatasetSpec):
    """A synthetic dataset that a user adds to a recipe's own."""

    seed: NonNegativeInt = 999
    """Distinct from commonly typed seeds and from the recipes' own, so that no other dataset shares a case with it."""
    specimens: SpecimenCount = 1
    """As ``Recipe.specimens``, which does not apply to it."""
    repeats: int = Field(1, ge=1, le=1000)
    """How many times each of its cases occurs in an epoch."""


class Recipe(Settings):
    """Everything that determines a model, besides the setup and the user's labeled recordings."""

    data: tuple[DatasetSpec, ...] = ()
    """Without labeled recordings, the kinds that are fitted to them are skipped."""
    specimens: SpecimenCount = 1
    """Each of ``data`` is split among this many specimens, which differ in all that the setup does not specify."""
    mix: tuple[MixedDatasetSpec, ...] = ()
    """Datasets in addition to ``data``."""
    labelled_repeats: NonNegativeInt = 1
    """How many times each of the user's labeled cases occurs in an epoch."""
    options: dict[str, Any] = Field(default_factory=dict)
    """The method's options."""
    architecture: dict[str, Any] = Field(default_factory=dict)
    training: TrainingSettings = TrainingSettings()


@dataclass(frozen=True, kw_only=True)
class Learner(ABC, Generic[ArchitectureT]):
    """How the model of a method is trained and restored."""

    architecture: type[ArchitectureT]
    """The settings of inputs, network, targets and loss. A model stores their values, so defaults may change."""
    examples: Callable[[xr.Dataset, Sequence[Finding], Any, ArchitectureT], Examples]
    """``(features, truth, calibration, architecture)`` to numeric inputs and targets, with a row for each case."""
    profiles: Mapping[str, Recipe | Callable[[Setup], Recipe]]
    """``quick`` and ``paper``. A recipe that depends on the setup is a function."""

    @abstractmethod
    def fit_weights(
        self,
        architecture: ArchitectureT,
        setup: Setup,
        training: Examples,
        validation: Examples,
        settings: TrainingSettings,
        **hooks: Any,
    ) -> tuple[Weights, Losses]:
        """``hooks`` are the trainer's ``resume``, ``checkpoint`` and ``progress``."""

    @abstractmethod
    def restore(self, model: Model) -> Any:
        """The object that the method's ``detect`` and ``form_image`` receive as their model."""

    def parse_architecture(self, model: Model) -> ArchitectureT:
        return self.architecture.parse(model.record.architecture, origin="the model's architecture")


@dataclass(frozen=True, kw_only=True)
class NetworkLearner(Learner[ArchitectureT]):
    """Trains by gradient descent. The stages receive the network, on the CPU and in evaluation mode."""

    network: Callable[[ArchitectureT, Setup], nn.Module]
    loss: Callable[[Any, dict[str, Tensor], ArchitectureT], Tensor]
    """``(network, batch, architecture)`` to the mean loss."""
    augment: Callable[[Examples, np.random.Generator, ArchitectureT], Examples] | None = None
    """A random transform of a batch, such as cropping, that keeps its row count."""

    def fit_weights(
        self,
        architecture: ArchitectureT,
        setup: Setup,
        training: Examples,
        validation: Examples,
        settings: TrainingSettings,
        **hooks: Any,
    ) -> tuple[Weights, Losses]:
        from wavelocus.learning.trainer import train_network

        augment = self.augment
        return train_network(
            partial(self.network, architecture, setup),
            lambda network, batch: self.loss(network, batch, architecture),
            training,
            validation,
            settings,
            augment=(lambda batch, rng: augment(batch, rng, architecture)) if augment else None,
            **hooks,
        )

    def restore(self, model: Model) -> nn.Module:
        import torch

        network = self.network(self.parse_architecture(model), model.record.setup)
        try:
            network.load_state_dict({name: torch.tensor(values) for name, values in model.weights.items()})
        except RuntimeError:
            raise InputError("The model's weights do not match its network. Train it again with `run train`.") from None
        return network.eval().requires_grad_(False)


@dataclass(frozen=True, kw_only=True)
class FittedLearner(Learner[ArchitectureT]):
    """Trains in one call, as support-vector regression does. The stages receive the result of ``build``."""

    fit: Callable[[Examples, ArchitectureT], Weights]
    build: Callable[[ArchitectureT, Setup, Weights], Any]

    def fit_weights(
        self, architecture: ArchitectureT, setup: Setup, training: Examples, *_: Any, **hooks: Any
    ) -> tuple[Weights, Losses]:
        return self.fit(training, architecture), []

    def restore(self, model: Model) -> Any:
        return self.build(self.parse_architecture(model), model.record.setup, model.weights)
