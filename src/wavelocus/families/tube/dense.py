"""``dense-cnn``: a network that classifies every step from the quantities that ``echo`` applies fixed rules to."""

from collections.abc import Sequence

import numpy as np
import torch
import xarray as xr
from pydantic import Field, PositiveInt
from torch import Tensor

from wavelocus.configs.base import Settings
from wavelocus.configs.setup import Setup
from wavelocus.families.tube.calibration import Calibration, EchoOptions, calibrate_setup
from wavelocus.families.tube.detection import Echo, classify_proposals, localize_intervals
from wavelocus.families.tube.echo import analyze_trace
from wavelocus.families.tube.imaging import form_image
from wavelocus.families.tube.networks.dense import PRIOR_LOGIT, STRIDE, DilatedStack, compute_dense_loss
from wavelocus.families.tube.preprocessing import (
    CompressedSignals,
    decode_signals,
    decode_traces,
    preprocess_compressed,
)
from wavelocus.families.tube.training_data import compute_edge_times_us, make_simulated_spec
from wavelocus.findings import Detection, Finding
from wavelocus.learning.examples import Examples
from wavelocus.learning.settings import TrainingSettings
from wavelocus.methods.learner import NetworkLearner, Recipe
from wavelocus.methods.protocols import Method
from wavelocus.schema import Array

FRAMES_PER_BURST = 8
CHANNEL_COUNT, MASK_CHANNEL = 8, -1
BATCH_SIZE = 32
POSITIVE_MARGIN_BURSTS, NEGATIVE_MARGIN_BURSTS = 0.2, 0.5
"""Frames within the first distance of a defect are positive, and beyond the second negative. Others are ignored."""
DEFECT_WEIGHT = 3
"""The total weight of one defect's positive frames, whatever its length."""
VOTE_EXPONENT = 4
"""A defect's edges are the mean of its frames' predictions, weighted by this power of their probability."""


class DenseOptions(EchoOptions):
    probability: float = Field(0.12, gt=0, lt=1)
    """The minimum probability of a reported defect. It is low because false negatives are the costlier error."""


class DenseArchitecture(Settings):
    width: int = Field(32, ge=1, le=512)
    dilations: tuple[PositiveInt, ...] = (1, 2, 4, 8, 16, 1)


def preprocess_channels(waveforms: xr.Dataset, calibration: Calibration) -> xr.Dataset:
    """Return features with the network's ``inputs(case, channel, frame)``."""
    features, frames = preprocess_compressed(waveforms, calibration), slice(None, None, _get_decimation(calibration))
    time_us = calibration.compressor.time_us[frames]
    inputs = np.zeros((features.sizes["case"], CHANNEL_COUNT, len(time_us)), np.float16)
    carrier = np.exp(-2j * np.pi * calibration.setup.excitation.frequency_mhz * time_us)
    for channels, trace, signals in zip(inputs, decode_traces(features), decode_signals(features), strict=True):
        if trace.validity:
            analysis, scale = (
                analyze_trace(signals, trace, calibration),
                trace.get_full_scale(signals.recorded_envelope),
            )
            priors, baseband = analysis.priors, analysis.signal[frames] * carrier
            amplitude, threshold = np.abs(baseband) + 1e-6 * scale, analysis.threshold[frames] + 1e-6 * scale
            levels = np.log(np.array([amplitude, threshold]) / scale + 1e-3) / 2 + 2
            noise = np.tanh(np.array([priors.coherent_noise[frames], priors.flexural_noise[frames]]) / threshold)
            scores = np.log1p(3 * amplitude / threshold), np.tanh(amplitude / threshold) ** 2
            # The phase increment distinguishes an echo from a coda, which rings off the center frequency.
            phase = np.angle(baseband * np.roll(baseband, 1).conj()) * np.minimum(2 * amplitude / threshold, 1)
            mask = priors.search_mask[frames]
            channels[:] = mask * np.array([*levels, *noise, *scores, phase, mask])
    features = features.drop_vars(set(CompressedSignals._fields) - {"envelope"}, errors="ignore")
    return features.assign(inputs=(("case", "channel", "frame"), inputs))


def make_examples(
    features: xr.Dataset, truth: Sequence[Finding], calibration: Calibration, architecture: DenseArchitecture
) -> Examples:
    """The targets are the arguments of ``compute_dense_loss``."""
    time_us, inputs = _get_output_times_us(calibration), features.variables["inputs"].values
    weights = inputs[:, MASK_CHANNEL, ::STRIDE].astype(np.float32)
    presence, offsets = np.zeros_like(weights), np.zeros((len(truth), 2, len(time_us)), np.float32)
    for index, (finding, trace) in enumerate(zip(truth, decode_traces(features), strict=True)):
        for edges_us in compute_edge_times_us(finding, trace, calibration):
            edge_offsets = (edges_us[:, None] - time_us) / calibration.burst_us
            distance = np.maximum(edge_offsets[0], -edge_offsets[1])
            is_positive = distance < POSITIVE_MARGIN_BURSTS
            presence[index, is_positive], offsets[index][:, is_positive] = 1, edge_offsets[:, is_positive]
            weights[index, (distance < NEGATIVE_MARGIN_BURSTS) & ~is_positive] = 0
            weights[index, is_positive] *= DEFECT_WEIGHT / max(is_positive.sum(), 1)
    return {"inputs": inputs, "presence": presence, "offsets": offsets, "weights": weights}


def build_network(architecture: DenseArchitecture, setup: Setup) -> DilatedStack:
    return DilatedStack(CHANNEL_COUNT, architecture.width, 3, architecture.dilations, STRIDE)


def compute_loss(network: DilatedStack, batch: dict[str, Tensor], architecture: DenseArchitecture) -> Tensor:
    return compute_dense_loss(network(batch["inputs"].float()), batch["presence"], batch["offsets"], batch["weights"])


def detect_intervals(features: xr.Dataset, calibration: Calibration, model: DilatedStack) -> list[Detection]:
    inputs = features.variables["inputs"].values
    outputs = torch.cat([model(batch.float()) for batch in torch.tensor(inputs).split(BATCH_SIZE)])
    probabilities = torch.sigmoid(outputs[:, 0] + PRIOR_LOGIT).numpy() * inputs[:, MASK_CHANNEL, ::STRIDE]
    proposals = [
        _propose_echoes(*case, calibration) for case in zip(probabilities, outputs[:, 1:].numpy(), strict=True)
    ]
    return classify_proposals(features, proposals, calibration)


def _get_decimation(calibration: Calibration) -> int:
    return max(calibration.compressor.burst_steps // FRAMES_PER_BURST, 1)


def _get_output_times_us(calibration: Calibration) -> Array:
    return calibration.compressor.time_us[:: STRIDE * _get_decimation(calibration)]


def _propose_echoes(probability: Array, offsets: Array, calibration: Calibration) -> list[Echo]:
    """Apply non-maximum suppression. If no frame reaches the threshold, return the most probable echo."""
    time_us, burst_us, threshold = (
        _get_output_times_us(calibration),
        calibration.burst_us,
        calibration.options.probability,
    )
    edges_us, probability = np.sort(time_us + burst_us * offsets, axis=0), probability.astype(float)
    echoes: list[Echo] = []
    while (maximum := probability.max()) >= threshold or (not echoes and maximum > 0):
        near_us, far_us = edges_us[:, probability.argmax()]
        votes = probability**VOTE_EXPONENT * (time_us > near_us - burst_us / 2) * (time_us < far_us + burst_us / 2)
        near_us, far_us = edges_us @ votes / votes.sum() if votes.any() else (near_us, far_us)
        echoes.append(Echo(float(near_us), float(far_us), float(maximum / threshold)))
        probability[probability.argmax()] = 0
        probability[(time_us > near_us - burst_us) & (time_us < far_us + burst_us)] = 0
    return echoes


def _make_recipe(epochs: int) -> Recipe:
    training = TrainingSettings(
        epochs=epochs, batch_size=BATCH_SIZE, learning_rate=4e-3, weight_decay=0.05, gradient_limit=20, bfloat16=True
    )
    return Recipe(data=(make_simulated_spec(15_000),), labelled_repeats=10, training=training)


DENSE_CNN = Method(
    name="dense-cnn",
    family="tube",
    options=DenseOptions,
    calibrate=calibrate_setup,
    preprocess=preprocess_channels,
    detect=detect_intervals,
    form_image=form_image,
    localize=localize_intervals,
    learner=NetworkLearner(
        architecture=DenseArchitecture,
        examples=make_examples,
        network=build_network,
        loss=compute_loss,
        profiles={"quick": _make_recipe(epochs=6), "paper": _make_recipe(epochs=30)},
    ),
)
