"""``svr``: support-vector regression from the envelope to each slot's edges and presence."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr
from pydantic import Field, NonNegativeFloat, PositiveFloat

from wavelocus.configs.base import Settings
from wavelocus.configs.setup import Setup
from wavelocus.families.tube.calibration import Calibration, SlotOptions, calibrate_without_baseline
from wavelocus.families.tube.detection import classify_slots, localize_intervals
from wavelocus.families.tube.imaging import form_image
from wavelocus.families.tube.input_transforms import Envelope
from wavelocus.families.tube.preprocessing import preprocess_gated
from wavelocus.families.tube.training_data import GAN_DATASET, make_simulated_spec, make_slot_targets
from wavelocus.findings import Detection, Finding
from wavelocus.learning.examples import Examples
from wavelocus.learning.settings import TrainingSettings
from wavelocus.methods.learner import FittedLearner, Recipe, Weights
from wavelocus.methods.protocols import Method
from wavelocus.schema import Array

PRESENCE_OUTPUT = 2
PRESENCE_EPSILON = 0.1


class SvrArchitecture(Settings):
    """The kernel is Gaussian. The paper gives no hyperparameters."""

    frames: int = Field(32, ge=8, le=1024)
    penalty: PositiveFloat = 1
    tolerance: NonNegativeFloat = 0.003
    """The epsilon of the loss for edges, as a fraction of the record."""

    def compute_inputs(self, features: xr.Dataset, setup: Setup) -> Array:
        return Envelope(frames=self.frames).transform_traces(features.variables["gated_trace"].values, setup)[:, 0]


@dataclass(frozen=True)
class SvrModel:
    architecture: SvrArchitecture
    setup: Setup
    weights: Weights


def make_examples(
    features: xr.Dataset, truth: Sequence[Finding], calibration: Calibration, architecture: SvrArchitecture
) -> Examples:
    inputs = architecture.compute_inputs(features, calibration.setup)
    return {"inputs": inputs, "slots": make_slot_targets(features, truth, calibration)}


def fit_weights(examples: Examples, architecture: SvrArchitecture) -> Weights:
    """Fit one regressor per output. A slot's edges are fitted only to the cases in which it is occupied."""
    from sklearn.svm import SVR

    inputs, is_present = examples["inputs"], examples["slots"][..., 1:] > 0
    targets, gamma = np.concatenate([examples["slots"], is_present], axis=-1), 1 / (inputs.var(axis=0).sum() + 1e-12)
    kernel = _compute_kernel(inputs, inputs, gamma)
    duals, intercepts = np.zeros(targets.shape), np.zeros(targets.shape[1:])
    for slot, output in np.ndindex(intercepts.shape):
        rows = np.flatnonzero(is_present[:, slot, 0] | (output == PRESENCE_OUTPUT))
        if len(rows):
            epsilon = PRESENCE_EPSILON if output == PRESENCE_OUTPUT else architecture.tolerance
            regressor = SVR(kernel="precomputed", C=architecture.penalty, epsilon=epsilon)
            regressor.fit(kernel[np.ix_(rows, rows)], targets[rows, slot, output])
            duals[rows[regressor.support_], slot, output] = regressor.dual_coef_[0]
            intercepts[slot, output] = regressor.intercept_[0]
    return {"inputs": inputs, "gamma": np.array([gamma]), "duals": duals, "intercepts": intercepts}


def detect_intervals(features: xr.Dataset, calibration: Calibration, model: SvrModel) -> list[Detection]:
    inputs, weights = model.architecture.compute_inputs(features, calibration.setup), model.weights
    kernel = _compute_kernel(inputs, weights["inputs"], weights["gamma"].item())
    slots = np.tensordot(kernel, weights["duals"], 1) + weights["intercepts"]
    return classify_slots(features, slots.clip(0, 1), calibration)


def _compute_kernel(inputs: Array, support: Array, gamma: float) -> Array:
    inputs, support = inputs.astype(float), support.astype(float)
    return np.exp(gamma * (2 * inputs @ support.T - (inputs**2).sum(axis=1)[:, None] - (support**2).sum(axis=1)))


SVR = Method(
    name="svr",
    family="tube",
    options=SlotOptions,
    calibrate=calibrate_without_baseline,
    preprocess=preprocess_gated,
    detect=detect_intervals,
    form_image=form_image,
    localize=localize_intervals,
    learner=FittedLearner(
        architecture=SvrArchitecture,
        examples=make_examples,
        fit=fit_weights,
        build=SvrModel,
        profiles={
            "quick": Recipe(data=(make_simulated_spec(2400),), training=TrainingSettings(validation_share=0)),
            "paper": Recipe(data=(GAN_DATASET,), labelled_repeats=0, training=TrainingSettings(validation_share=0.2)),
        },
    ),
)
