"""A user's plug-ins, and a flow that calls the public flows: ``python -m tests.pipeline.user_flow STUDY``."""

import json
import sys
from dataclasses import replace

from wavelocus.configs.base import Settings
from wavelocus.findings import PointDefect
from wavelocus.methods.protocols import Method
from wavelocus.registry import load_plugin
from wavelocus.simulation.protocols import Case, Simulator, make_case_rng


def localize_at_fixed_point(images, detections, calibration):
    return [detection.to_finding([PointDefect(123, 250)]) for detection in detections]


def get_trace_shape(setup, settings, weights):
    return len(setup.paths), setup.sampling.samples


def simulate_noise(shape, seed, index):
    return Case(make_case_rng(seed, index).normal(size=shape), ())


FIXED = replace(load_plugin("methods", "weighted", Method), name="fixed", localize=localize_at_fixed_point)
NOISE = Simulator(
    name="noise", shapes=("plate",), settings=Settings, prepare=get_trace_shape, simulate_case=simulate_noise
)


def inspect_and_simulate(study):
    """The first subflow has no Dask client, and the second has the user's."""
    from distributed import Client, get_task_stream

    from wavelocus.flows import generate_flow, locate_flow

    cases = locate_flow(study, FIXED)["cases"]
    cluster = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(**cluster), get_task_stream() as stream:
        generate_flow(study, kind=NOISE, cases=2)
    return {"cases": cases, "worker_stages": sorted(task["key"][0] for task in stream.data)}


if __name__ == "__main__":
    from prefect import flow

    from tests.pipeline import user_flow  # Workers import the plug-ins from this module, not from __main__.

    print(json.dumps(flow(user_flow.inspect_and_simulate)(sys.argv[1])))
