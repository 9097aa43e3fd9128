"""The tree-seed algorithm (Kiran, 2015), on the unit cube."""

from collections.abc import Callable, Sequence

import numpy as np
from pydantic import Field, NonNegativeInt

from wavelocus.configs.base import Settings
from wavelocus.schema import Array


class TreeSeedSettings(Settings):
    trees: int = Field(10, ge=2, le=1000)
    rounds: int = Field(10, ge=0, le=10_000)
    seeds: int = Field(2, ge=1, le=100)
    """From each tree in each round."""
    tendency: float = Field(0.1, ge=0, le=1)
    """The probability that a seed's coordinate is updated from the best tree: ST in Eq. 5."""
    seed: NonNegativeInt = 0

    @property
    def trials(self) -> int:
        return self.trees * (1 + self.rounds * self.seeds)


def minimize_loss(
    compute_losses: Callable[[Array], Sequence[float]], dimension_count: int, settings: TreeSeedSettings
) -> tuple[Array, Array]:
    """Return every evaluated point and its loss. ``compute_losses`` receives a round's points in one call.

    Eq. 5 of the tube-intervals paper has its two branches exchanged. This function follows Kiran.
    """
    rng, tree_indices = np.random.default_rng(settings.seed), np.arange(settings.trees)
    trees = rng.random((settings.trees, dimension_count))
    losses = np.array(compute_losses(trees), float)
    trial_points, trial_losses = [trees.copy()], [losses.copy()]
    for _ in range(settings.rounds):
        shape = settings.seeds, settings.trees, dimension_count
        partners = trees[(tree_indices + rng.integers(1, settings.trees, shape[:2])) % settings.trees]
        attractors = np.where(rng.random(shape) < settings.tendency, trees[losses.argmin()], trees)
        seeds = np.clip(trees + rng.uniform(-1, 1, shape) * (attractors - partners), 0, 1)
        trial_points.append(seeds.reshape(-1, dimension_count))
        trial_losses.append(np.array(compute_losses(trial_points[-1]), float))
        seed_losses = trial_losses[-1].reshape(shape[:2])
        is_improved = seed_losses.min(axis=0) < losses
        trees[is_improved] = seeds[seed_losses.argmin(axis=0), tree_indices][is_improved]
        losses[is_improved] = seed_losses.min(axis=0)[is_improved]
    return np.concatenate(trial_points), np.concatenate(trial_losses)
