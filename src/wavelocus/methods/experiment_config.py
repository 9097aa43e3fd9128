"""The recipe of ``run reproduce``: sets of cases, models, and trials of methods on the sets."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from wavelocus import configs
from wavelocus.configs.base import Settings, normalize_key
from wavelocus.configs.overrides import deep_merge, expand_dotted_keys
from wavelocus.configs.setup import Setup
from wavelocus.errors import InputError
from wavelocus.methods.learner import DatasetSpec
from wavelocus.methods.protocols import Method
from wavelocus.readers.study_file import read_yaml
from wavelocus.registry import register_plugin

RECIPE_DIRECTORY = Path(configs.__file__).with_name("recipes")
PROFILES = ("quick", "paper")

MethodName = Annotated[
    str, BeforeValidator(lambda method: register_plugin("methods", method) if isinstance(method, Method) else method)
]
"""A name or ``MODULE:NAME``. A ``Method`` is registered, and replaced by its name."""


class CaseSet(DatasetSpec):
    setup: dict[str, Any] = Field(default_factory=dict)
    """Changes to the suite's setup."""


class ModelSpec(Settings):
    """A model, which is trained for the setup of the set that it is evaluated on."""

    method: MethodName
    profile: str | None = None
    """By default that of the run."""
    recipe: dict[str, Any] = Field(default_factory=dict)
    """Changes to the profile's recipe."""
    folds: NonNegativeInt = 0
    """Cross-validation: each fold is evaluated with a model that had the other folds as labeled recordings."""
    tested_folds: PositiveInt | None = None
    """Evaluate only this many folds."""
    tuned: bool = False
    """Search its hyperparameters first, within each fold, as ``run tune`` does."""
    search: dict[str, Any] = Field(default_factory=dict)
    """Changes to the profile's search."""
    seeds: PositiveInt = 1
    """Train this many times, for the mean and standard deviation of the metrics."""


class Trial(Settings):
    label: str
    set: str
    method: MethodName
    """A method, or a key of the recipe's ``models``."""
    options: dict[str, Any] = Field(default_factory=dict)
    paper: dict[str, float | str] = Field(default_factory=dict)
    """The published metrics."""


class Section(Settings):
    title: str
    text: str = ""
    figures: tuple[str, ...] = Field(min_length=1)
    """The metrics in its table."""
    trials: tuple[Trial, ...] = Field(min_length=1)
    pictures: tuple[str, ...] = ()
    """The names of its plots."""


class ExperimentSuite(Settings):
    title: str
    about: str
    """Which paper this is, and how the data differ from the paper's."""
    setup: dict[str, Any]
    sets: dict[str, CaseSet]
    own_set: str | None = None
    """The set that a user's labeled study may replace."""
    models: dict[str, ModelSpec] = Field(default_factory=dict)
    sections: tuple[Section, ...] = Field(min_length=1)

    @classmethod
    def load(cls, recipe: str | Path, profile: str = "quick", changes: Mapping[str, Any] | None = None) -> Self:
        """Read a bundled recipe by name, or a recipe file.

        Its key ``profiles`` holds each profile's changes. Its key ``shared`` holds YAML anchors, and is ignored.
        """
        bundled = {path.stem: path for path in sorted(RECIPE_DIRECTORY.glob("*.yaml"))}
        path, origin = bundled.get(str(recipe), Path(recipe)), f"the recipe {recipe}"
        if not path.is_file():
            raise InputError(f"There is no recipe {str(recipe)!r}. Give a YAML file, or one of: {', '.join(bundled)}.")
        if profile not in PROFILES:
            raise InputError(f"There is no profile {profile!r}. Choose from: {', '.join(PROFILES)}.")
        values = {normalize_key(key): value for key, value in read_yaml(path, "recipe").items()}
        values.pop("shared", None)
        profiles = values.pop("profiles", {})
        if not isinstance(profiles, dict) or any(
            name not in PROFILES or not isinstance(value, dict | None) for name, value in profiles.items()
        ):
            raise InputError(f"{origin}: profiles: should map {' or '.join(PROFILES)} to 'key: value' pairs.")
        values = deep_merge(values, profiles.get(profile) or {})
        return cls.parse(deep_merge(values, expand_dotted_keys(changes or {})), origin=origin)

    def get_setup(self, set_name: str) -> Setup:
        return Setup.parse(deep_merge(self.setup, self.sets[set_name].setup), origin=f"the setup of set {set_name}")

    @model_validator(mode="after")
    def _check_set_names(self) -> Self:
        references = [(f"the trial {t.label!r}", t.set) for section in self.sections for t in section.trials]
        for referrer, name in [*references, ("own_set", self.own_set)]:
            if name is not None and name not in self.sets:
                raise ValueError(f"{referrer} needs a set {name!r}, but sets has only: {', '.join(self.sets)}")
        return self
