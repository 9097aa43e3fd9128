"""The types of settings that describe random variables, and the draws from them."""

from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field, NonNegativeFloat

from wavelocus.configs.setup import Setup
from wavelocus.physics.geometry import is_on_specimen
from wavelocus.schema import Array


def _check_count_weights(weights: tuple[float, ...]) -> tuple[float, ...]:
    if not sum(weights):
        raise ValueError("at least one weight must be above zero")
    return weights


CountWeights = Annotated[
    tuple[NonNegativeFloat, ...], Field(min_length=1, max_length=10), AfterValidator(_check_count_weights)
]
"""The relative probabilities of the counts 0, 1, 2 and so on."""
Deviation = Annotated[float, Field(ge=0, le=10)]
"""A standard deviation."""
Range = tuple[NonNegativeFloat, NonNegativeFloat]
"""The limits of a uniform distribution."""


def draw_count(weights: tuple[float, ...], rng: np.random.Generator) -> int:
    return rng.choice(len(weights), p=np.divide(weights, sum(weights)))


def draw_uniform(limits: tuple[float, float], rng: np.random.Generator) -> float:
    """``limits`` may be in either order."""
    return rng.uniform(min(limits), max(limits))


def select_defect_sites(setup: Setup, points_mm: Array, clearance_mm: float) -> Array:
    """Those of ``points_mm[n, 2]`` that are on the specimen and at least ``clearance_mm`` from every sensor."""
    points_mm = points_mm[is_on_specimen(setup.specimen, points_mm)]
    for sensor_mm in setup.positions_mm:
        points_mm = points_mm[np.linalg.norm(points_mm - sensor_mm, axis=-1) >= clearance_mm]
    return points_mm
