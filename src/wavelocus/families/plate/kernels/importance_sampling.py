"""Maximisation of a log density that is cheap to evaluate for many points at once."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np

from wavelocus.schema import Array

POPULATION_SIZE = 64
MAX_ITERATION_COUNT = 12
INVERSE_TEMPERATURES = 0.75 ** np.arange(48)[:, None]


@dataclass(frozen=True)
class Candidate:
    """A Gaussian that approximates one local maximum of a density."""

    mean: Array
    covariance: Array
    log_density: float = -np.inf
    """The highest value that has been evaluated."""
    iteration_count: int = 0
    """The number of completed iterations, which seeds the next."""


def sort_candidates(candidates: Iterable[Candidate]) -> list[Candidate]:
    """In descending order of log density."""
    return sorted(candidates, key=lambda candidate: -candidate.log_density)


def maximize_log_density(log_density: Callable[[Array], Array], start: Candidate, iteration_count: int) -> Candidate:
    """Adapt ``start`` to the nearest maximum of ``log_density(points[n, dimension])`` by importance sampling.

    Far from the maximum the weights are tempered, and an iteration is a step of an evolution strategy. Near it, the
    Gaussian converges to the peak's mean and covariance. The result is deterministic.
    """
    mean, covariance, maximum = start.mean, start.covariance, start.log_density
    momentum, total_count = len(mean) / (len(mean) + POPULATION_SIZE / 6), start.iteration_count + iteration_count
    for iteration in range(start.iteration_count, total_count):
        draws = _draw_population(len(mean), iteration)
        steps = draws @ np.linalg.cholesky(covariance).T
        values = np.nan_to_num(log_density(mean + steps), nan=-1e30)
        maximum = max(maximum, values.max())
        weights = _temper_weights(values + (draws**2).sum(axis=1) / 2)
        # The covariance is taken about the previous mean, so it stays elongated in the direction of motion.
        covariance = momentum * covariance + (1 - momentum) * (steps.T * weights) @ steps
        mean = mean + weights @ steps
    return Candidate(mean, covariance, float(maximum), total_count)


def maximize_until_converged(log_density: Callable[[Array], Array], start: Candidate, tolerance: float) -> Candidate:
    """Iterate until two iterations add less than ``tolerance``, or for ``MAX_ITERATION_COUNT`` iterations."""
    current = start
    for _ in range(MAX_ITERATION_COUNT // 2):
        previous, current = current, maximize_log_density(log_density, current, 2)
        if current.log_density < previous.log_density + tolerance:
            break
    return current


@cache
def _draw_population(dimension_count: int, seed: int) -> Array:
    """``[point, dimension]``: antithetic pairs, with exactly unit covariance if there are enough of them."""
    size = max(POPULATION_SIZE // 2, dimension_count)
    orthogonal = np.linalg.qr(np.random.default_rng(seed).standard_normal((size, dimension_count))).Q
    half = orthogonal[: POPULATION_SIZE // 2] * np.sqrt(size)
    return np.concatenate([half, -half])


def _temper_weights(log_weights: Array) -> Array:
    """The weights at the lowest temperature whose effective sample size exceeds a quarter of the population."""
    weights = np.exp(INVERSE_TEMPERATURES * (log_weights - log_weights.max()))
    weights /= weights.sum(axis=1, keepdims=True)
    is_sufficient = (weights**2).sum(axis=1) < 4 / POPULATION_SIZE
    return weights[is_sufficient.argmax() if is_sufficient.any() else -1]
