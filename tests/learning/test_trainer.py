import numpy as np
import pytest
import torch
from torch import nn

from wavelocus.errors import InputError
from wavelocus.learning.examples import select_examples, split_by_group
from wavelocus.learning.settings import TrainingSettings
from wavelocus.learning.trainer import train_network

RNG = np.random.default_rng(0)
INPUTS = RNG.normal(size=(50, 3)).astype(np.float32)
EXAMPLES = {"x": INPUTS, "y": INPUTS @ np.float32([[1], [-2], [0.5]]) + np.float32(0.1 * RNG.normal(size=(50, 1)))}
NO_EXAMPLES = select_examples(EXAMPLES, np.arange(0))


def compute_squared_error(network, batch):
    return nn.functional.mse_loss(network(batch["x"]), batch["y"])


def build_linear_network():
    return nn.Linear(3, 1, bias=False)


def test_training_converges_to_least_squares_solution():
    weights, _ = train_network(
        build_linear_network,
        compute_squared_error,
        EXAMPLES,
        NO_EXAMPLES,
        TrainingSettings(epochs=80, batch_size=25, learning_rate=0.2),
    )
    np.testing.assert_allclose(weights["weight"].T, np.linalg.lstsq(EXAMPLES["x"], EXAMPLES["y"])[0], atol=5e-3)


def test_training_keeps_epoch_with_lowest_validation_loss():
    validation = {"x": EXAMPLES["x"], "y": EXAMPLES["y"] / 2}
    weights, losses = train_network(
        build_linear_network,
        compute_squared_error,
        EXAMPLES,
        validation,
        TrainingSettings(epochs=20, batch_size=25, learning_rate=0.2),
    )
    validation_losses = [loss for _, loss in losses]
    assert min(validation_losses) < validation_losses[-1] / 3
    assert np.mean((validation["x"] @ weights["weight"].T - validation["y"]) ** 2) == pytest.approx(
        min(validation_losses), rel=1e-4
    )


def test_resumed_training_equals_uninterrupted_training():
    def run_training(**hooks):
        return train_network(
            lambda: nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 1)),
            compute_squared_error,
            EXAMPLES,
            EXAMPLES,
            TrainingSettings(epochs=6, learning_rate=0.05),
            augment=lambda batch, rng: batch | {"x": batch["x"] * np.float32(rng.uniform(0.9, 1.1))},
            **hooks,
        )

    checkpoints, reports = [], []
    weights, losses = run_training(checkpoint=checkpoints.append)
    resumed_weights, resumed_losses = run_training(resume=checkpoints[2], progress=reports.append)
    assert [report.epoch for report in reports] == [4, 5, 6]
    assert reports[0].remaining_s > reports[-1].remaining_s == 0
    assert resumed_losses == losses
    np.testing.assert_equal(resumed_weights, weights)


def test_divergence_raises_input_error():
    with pytest.raises(InputError, match="learning_rate"):
        train_network(
            build_linear_network,
            lambda network, batch: network(batch["x"]).sum() * torch.inf,
            EXAMPLES,
            NO_EXAMPLES,
            TrainingSettings(),
        )


def test_validation_split_keeps_groups_together():
    groups = np.arange(80) // 8
    training, validation = split_by_group(groups, 0.2, seed=0)
    assert (len(training), len(validation)) == (64, 16)
    assert not set(groups[training]) & set(groups[validation])
