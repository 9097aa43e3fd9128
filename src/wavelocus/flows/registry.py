"""The flow functions by name. ``wavelocus run`` starts one, and ``wavelocus up`` deploys them all.

A flow function takes a pipeline, then typed parameters that a form can hold, and returns a JSON object.
"""

from collections.abc import Callable
from typing import Any

from wavelocus.flows.evaluate import evaluate
from wavelocus.flows.generate import generate
from wavelocus.flows.grow import grow
from wavelocus.flows.locate import locate
from wavelocus.flows.reproduce import reproduce
from wavelocus.flows.train import train
from wavelocus.flows.tune import tune
from wavelocus.flows.watch import watch

FlowFunction = Callable[..., dict[str, Any]]

FLOWS: dict[str, FlowFunction] = {
    function.__name__: function for function in (locate, evaluate, generate, train, tune, reproduce, grow, watch)
}
DEPLOYMENT_NAMES = {
    "locate": "locate-defects",
    "evaluate": "compare-methods",
    "generate": "simulate-cases",
    "train": "train-model",
    "tune": "tune-hyperparameters",
    "reproduce": "run-experiments",
    "grow": "extend-dataset",
    "watch": "inspect-new-recordings",
}
"""Each flow's deployment without a schedule."""


def get_flow_function(name: str) -> FlowFunction:
    return FLOWS[name]
