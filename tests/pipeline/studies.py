"""Test studies, and assertions on the contents of a store."""

import json
from pathlib import Path

import numpy as np
import xarray as xr
import yaml

from wavelocus import load_study, schema
from wavelocus.configs.examples import EXAMPLES_DIRECTORY
from wavelocus.storage.store import Store

EXAMPLE = EXAMPLES_DIRECTORY / "plate" / "study.yaml"
# Seven training cases in batches of three, so that the ranks get unequal numbers of cases.
RECIPE = {
    "data": [{"kind": "sem", "cases": 8}],
    "specimens": 1,
    "architecture": {"ellipses": False, "scan": False, "step_mm": 40},
    "training": {"epochs": 40, "batch_size": 3, "learning_rate": 0.0005, "keep": "last", "device": "cpu"},
}
TRAINING = "--method=unet", *(f"--set={name}={json.dumps(value)}" for name, value in RECIPE.items())


def make_plate_cases(count):
    """The example with fresh noise: its hole in even cases, and no damage in odd ones."""
    study = load_study(EXAMPLE)
    states = study.recordings["waveform"].values[0], study.baseline["waveform"].values[0]
    noise = np.random.default_rng(0).normal(0, 2e-4 * np.abs(states[1]).max(), (count, *states[0].shape))
    axes = {"paths": study.setup.paths, "time_us": study.setup.sampling.time_us}
    traces = np.stack([states[index % 2] for index in range(count)]) + noise
    cases = schema.make_waveforms(traces, cases=[f"c{index:03}" for index in range(count)], **axes)
    return cases, schema.make_waveforms([states[1]], cases=["baseline"], **axes)


def write_study(directory, count, recordings="cases.nc"):
    directory.mkdir(exist_ok=True)
    cases, baseline = make_plate_cases(count)
    cases.to_netcdf(directory / "cases.nc", engine="h5netcdf")
    baseline.to_netcdf(directory / "baseline.nc", engine="h5netcdf")
    values = yaml.safe_load(EXAMPLE.read_text())
    values |= {"recordings": recordings, "baseline": "baseline.nc", "region": {"step_mm": 4}}
    (directory / "study.yaml").write_text(yaml.safe_dump(values))
    truth = [
        {"id": f"c{index:03}", "damage": index % 2 == 0, "defects": [{"x_mm": 150, "y_mm": 250}] * (1 - index % 2)}
        for index in range(count)
    ]
    (directory / "truth.json").write_text(json.dumps({"cases": truth}))
    return directory / "study.yaml"


def write_case(directory, name, traces, **metadata):
    """Add ``inbox/NAME.nc`` to a study. ``traces`` is a dataset with one case."""
    case = traces.assign_coords(case=[name], **{key: ("case", [value]) for key, value in metadata.items()})
    (directory / "inbox").mkdir(exist_ok=True)
    case.to_netcdf(directory / "case.part", engine="h5netcdf")
    (directory / "case.part").replace(directory / f"inbox/{name}.nc")


def count_computed_blocks(stages):
    """How many blocks of each stage were computed."""
    counts = dict.fromkeys((stage["name"] for stage in stages), 0)
    for stage in stages:
        counts[stage["name"]] += stage["computed"]
        assert stage["cached"] == (stage["computed"] == 0)
    return counts


def assert_same_data(result, store, reference, reference_store):
    """Two runs stored the same values in every block of every stage."""
    store, expected = Store(store), Store(reference_store)
    assert [stage["key"] for stage in result["stages"]] == [stage["key"] for stage in reference["stages"]]
    for stage in result["stages"]:
        for key in store.list_members(stage["key"]):
            xr.testing.assert_identical(store.read(key), expected.read(key))


def assert_same_weights(model, reference):
    scale = max(np.abs(weights).max() for weights in reference.weights.values())
    for name, weights in reference.weights.items():
        np.testing.assert_allclose(model.weights[name], weights, atol=1e-4 * scale, rtol=0, err_msg=name)


def count_committed_blocks(store, stage):
    return len(list(Path(store).glob(f"blocks/{stage}-*/commit.json")))
