"""The search space of ``run tune``, and the budget of its search."""

from operator import attrgetter
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

from pydantic import PositiveInt

from wavelocus.configs.overrides import deep_merge
from wavelocus.errors import InputError
from wavelocus.learning.tree_seed import TreeSeedSettings
from wavelocus.methods.learner import DatasetSpec, NetworkLearner
from wavelocus.methods.training_plan import TrainingPlan
from wavelocus.schema import Array

MIN_VALIDATION_SHARE = 0.2
"""Trials are ranked by their validation loss, so they hold out at least this fraction of the cases."""


class Dimension(NamedTuple):
    """The range of one hyperparameter."""

    low: float
    high: float
    is_integer: bool = True
    logarithmic: bool = False

    def interpolate_value(self, fraction: float) -> float:
        low, high = self.low, self.high
        value = low * (high / low) ** fraction if self.logarithmic else low + (high - low) * fraction
        return round(value) if self.is_integer else float(f"{value:.3g}")


SEARCH_SPACE = {
    "training.learning_rate": Dimension(1e-4, 1e-2, is_integer=False, logarithmic=True),
    "architecture.dropout": Dimension(0.1, 0.5, is_integer=False),
    "architecture.fc1_units": Dimension(64, 256),
    "architecture.n_mels": Dimension(32, 128),
    "architecture.n_fft": Dimension(128, 1024),
    "architecture.hop_length": Dimension(32, 256),
    "training.batch_size": Dimension(16, 128),
}
"""Table 1 of the tube-intervals paper, by recipe key."""
QUICK_SEARCH = {"trees": 6, "rounds": 2, "cases": 3000, "epochs": 6, "labelled": False}
"""How the ``quick`` profile differs from the paper's search."""


class SearchSettings(TreeSeedSettings):
    cases: PositiveInt | None = None
    """The maximum number of cases that a trial takes from each synthetic dataset."""
    epochs: PositiveInt | None = None
    """The epochs of a trial; by default the recipe's."""
    labelled: bool = True
    """Whether trials also train on the user's labeled recordings."""

    @classmethod
    def from_profile(cls, profile: str, changes: Any) -> Self:
        return cls.parse(deep_merge(QUICK_SEARCH if profile == "quick" else {}, changes), origin="search")

    def make_trial_plan(self, plan: TrainingPlan) -> TrainingPlan:
        """The plan that each trial varies. All trials share one seed, and so their validation cases."""
        recipe = plan.recipe
        changes = {
            "data": list(map(self._limit_cases, recipe.data)),
            "mix": list(map(self._limit_cases, recipe.mix)),
            "labelled_repeats": recipe.labelled_repeats * self.labelled,
            "training.epochs": self.epochs or recipe.training.epochs,
            "training.validation_share": max(recipe.training.validation_share, MIN_VALIDATION_SHARE),
            "training.seed": 0,
        }
        return plan.apply_changes(changes)

    def _limit_cases(self, spec: DatasetSpec) -> dict[str, Any]:
        return spec.model_dump() | {"cases": min(spec.cases, self.cases or spec.cases)}


def get_search_space(plan: TrainingPlan) -> dict[str, Dimension]:
    """The dimensions of ``SEARCH_SPACE`` that the plan's method has."""
    if not isinstance(plan.learner, NetworkLearner):
        raise InputError(f"Method {plan.method.name} has none of the settings that are tuned. Choose a network.")
    keys = {f"architecture.{name}" for name in plan.learner.architecture.model_fields}
    return {key: dimension for key, dimension in SEARCH_SPACE.items() if key in keys or key.startswith("training.")}


def decode_point(point: Array, space: dict[str, Dimension]) -> dict[str, float]:
    """The hyperparameters at ``point`` of the unit cube."""
    return {key: space[key].interpolate_value(fraction) for key, fraction in zip(space, point.tolist(), strict=True)}


def get_hyperparameters(plan: TrainingPlan, space: dict[str, Dimension]) -> dict[str, float]:
    """The plan's own values in ``space``."""
    settings = SimpleNamespace(training=plan.recipe.training, architecture=plan.architecture)
    return {key: attrgetter(key)(settings) for key in space}
