"""``mel-cnn``, ``1d-cnn``, ``gaf-cnn`` and ``wvd-cnn``: one regression network on four transforms of the trace."""

from collections.abc import Sequence

import numpy as np
import torch
import xarray as xr
from torch import Tensor, nn

from wavelocus.configs.setup import Setup
from wavelocus.families.tube.calibration import Calibration, SlotOptions, calibrate_without_baseline
from wavelocus.families.tube.detection import classify_slots, localize_intervals
from wavelocus.families.tube.imaging import form_image
from wavelocus.families.tube.input_transforms import (
    AngularField,
    Envelope,
    MelSpectrogram,
    RegressionArchitecture,
    WignerVille,
)
from wavelocus.families.tube.networks.slots import Cascade, SlotNetwork, compute_slot_loss
from wavelocus.families.tube.preprocessing import preprocess_gated
from wavelocus.families.tube.training_data import GAN_DATASET, SLOT_COUNT, make_simulated_spec, make_slot_targets
from wavelocus.findings import Detection, Finding
from wavelocus.learning.examples import Examples
from wavelocus.learning.settings import TrainingSettings
from wavelocus.methods.learner import NetworkLearner, Recipe
from wavelocus.methods.protocols import Method
from wavelocus.schema import Array

BATCH_SIZE = 64
PROFILES = {
    "quick": Recipe(
        data=(make_simulated_spec(15_000),),
        labelled_repeats=10,
        # With a quadratic loss, a network predicts the mean of a slot's possible positions, which matches none.
        architecture={"dropout": 0, "square_limit": 0.002},
        training=TrainingSettings(
            epochs=16, batch_size=BATCH_SIZE, learning_rate=3e-3, weight_decay=0.2, bfloat16=True
        ),
    ),
    # The learning rate and batch size are from Table 2. The paper gives neither channel counts nor epochs.
    "paper": Recipe(
        data=(GAN_DATASET,),
        labelled_repeats=0,
        architecture={"blocks": [(16, 2, 2), (32, 2, 2), (64, 2, 2)], "pool": True},
        training=TrainingSettings(
            epochs=200, batch_size=38, learning_rate=0.000948, schedule="constant", validation_share=0.2
        ),
    ),
}


class Regressor(nn.Module):
    """A network with its input transform. ``forward`` returns each stage's slots, the final stage's last."""

    def __init__(self, architecture: RegressionArchitecture, setup: Setup) -> None:
        super().__init__()
        self.architecture, coarse = architecture, getattr(architecture, "coarse", None)
        fine = _build_network(architecture, setup, channel_count=2 if coarse else 1)
        self.stages = Cascade(_build_network(coarse, setup, channel_count=1), fine) if coarse else fine

    def forward(self, batch: dict[str, Tensor]) -> Sequence[Tensor]:
        if isinstance(self.stages, Cascade):
            return self.stages(batch["inputs"].float(), batch["coarse_inputs"].float())
        return [self.stages(batch["inputs"].float())]

    def predict(self, features: xr.Dataset, setup: Setup) -> Array:
        """Return ``[case, slot, (start, end, probability)]``."""
        inputs = _compute_inputs(features, setup, self.architecture)
        batches = zip(*(torch.from_numpy(values).split(BATCH_SIZE) for values in inputs.values()), strict=True)
        slots = torch.cat([self(dict(zip(inputs, batch, strict=True)))[-1] for batch in batches])
        slots[..., 2].sigmoid_()
        return slots.numpy()


def make_examples(
    features: xr.Dataset, truth: Sequence[Finding], calibration: Calibration, architecture: RegressionArchitecture
) -> Examples:
    inputs, slots = (
        _compute_inputs(features, calibration.setup, architecture),
        make_slot_targets(features, truth, calibration),
    )
    return {name: values.astype(np.float16) for name, values in inputs.items()} | {"slots": slots}


def compute_loss(network: Regressor, batch: dict[str, Tensor], architecture: RegressionArchitecture) -> Tensor:
    """Sum over all stages in training. Validation uses only the final stage."""
    outputs = network(batch) if network.training else network(batch)[-1:]
    return torch.stack(
        [compute_slot_loss(output, batch["slots"], architecture.square_limit) for output in outputs]
    ).sum()


def detect_intervals(features: xr.Dataset, calibration: Calibration, model: Regressor) -> list[Detection]:
    return classify_slots(features, model.predict(features, calibration.setup), calibration)


def _compute_inputs(features: xr.Dataset, setup: Setup, architecture: RegressionArchitecture) -> dict[str, Array]:
    """Return ``[case, 1, row, frame]`` for each stage."""
    traces = features.variables["gated_trace"].values
    stages = {"inputs": architecture, "coarse_inputs": getattr(architecture, "coarse", None)}
    return {name: stage.transform_traces(traces, setup)[:, None] for name, stage in stages.items() if stage}


def _build_network(architecture: RegressionArchitecture, setup: Setup, channel_count: int) -> SlotNetwork:
    input_shape = architecture.transform_traces(np.zeros((1, setup.sampling.samples), np.float32), setup).shape[1:]
    layers = architecture.blocks, architecture.fc1_units, architecture.dropout
    return SlotNetwork((channel_count, *input_shape), *layers, slot_count=SLOT_COUNT, pool=architecture.pool)


def _make_method(name: str, architecture: type[RegressionArchitecture]) -> Method:
    return Method(
        name=name,
        family="tube",
        options=SlotOptions,
        calibrate=calibrate_without_baseline,
        preprocess=preprocess_gated,
        detect=detect_intervals,
        form_image=form_image,
        localize=localize_intervals,
        learner=NetworkLearner(
            architecture=architecture, examples=make_examples, network=Regressor, loss=compute_loss, profiles=PROFILES
        ),
    )


MEL_CNN = _make_method("mel-cnn", MelSpectrogram)
LINE_CNN = _make_method("1d-cnn", Envelope)
GAF_CNN = _make_method("gaf-cnn", AngularField)
WVD_CNN = _make_method("wvd-cnn", WignerVille)
