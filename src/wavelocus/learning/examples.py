"""Concatenation, selection and validation splits of training examples."""

from collections.abc import Sequence

import numpy as np

from wavelocus.schema import Array

Examples = dict[str, Array]
"""Named arrays with a row for each case."""


def concatenate_examples(parts: Sequence[Examples]) -> Examples:
    """Shorter rows, such as records cropped by different calibrations, are padded with zeros at the end."""
    return {name: _concatenate_padded([part[name] for part in parts]) for name in parts[0]}


def _concatenate_padded(arrays: Sequence[Array]) -> Array:
    shapes = np.array([array.shape for array in arrays])
    result, first_row = np.zeros((shapes[:, 0].sum(), *shapes.max(axis=0)[1:]), np.result_type(*arrays)), 0
    for array in arrays:
        result[first_row:][tuple(map(slice, array.shape))] = array
        first_row += len(array)
    return result


def count_examples(examples: Examples) -> int:
    return len(next(iter(examples.values())))


def select_examples(examples: Examples, rows: Array) -> Examples:
    return {name: values[rows] for name, values in examples.items()}


def split_by_group(groups: Array, validation_fraction: float, seed: int) -> tuple[Array, Array]:
    """The training rows and the validation rows. The rows of one group are near duplicates, and are not separated."""
    labels = np.random.default_rng(seed).permutation(np.unique(groups))
    is_validation = np.isin(groups, labels[: min(int(np.ceil(validation_fraction * len(labels))), len(labels) - 1)])
    return np.flatnonzero(~is_validation), np.flatnonzero(is_validation)
