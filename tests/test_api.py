"""The public functions, and the examples in their docstrings."""

import doctest
import json
from dataclasses import asdict

import numpy as np
import pytest
import xarray as xr

import wavelocus
from tests.pipeline.studies import write_study
from wavelocus import api
from wavelocus.configs.examples import write_example
from wavelocus.flows.evaluate import evaluate
from wavelocus.flows.generate import generate
from wavelocus.methods.learner import DatasetSpec
from wavelocus.methods.training_plan import generate_dataset
from wavelocus.tasks.pipeline import Pipeline


def test_docstring_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_example("plate", tmp_path / "example")
    result = doctest.testmod(api, extraglobs={"wavelocus": wavelocus})
    assert (result.failed, result.attempted > 15) == (0, True)


@pytest.mark.parametrize("name", wavelocus.__all__)
def test_public_name_has_docstring(name):
    assert not getattr(wavelocus, name).__doc__.startswith(f"{name}(")  # A dataclass's generated docstring.


def test_evaluate_equals_flow_for_result_and_blocks(tmp_path):
    study_path = write_study(tmp_path / "wing", 18)
    truth_path, study = study_path.with_name("truth.json"), wavelocus.load_study(study_path)
    expected = evaluate(Pipeline(tmp_path / "store"), study_path, truth_path, ["weighted"])["metrics"]["weighted"]
    locator = wavelocus.Locator(study, "weighted")
    assert wavelocus.evaluate(locator(study.recordings), truth_path) == pytest.approx(expected)
    assert wavelocus.evaluate(locator.blocks(study.recordings), truth_path) == pytest.approx(expected)
    with pytest.raises(wavelocus.InputError, match="truth has none of the result's case ids, such as 'c000'"):
        wavelocus.evaluate(locator(study.recordings.isel(case=[0])), [wavelocus.Finding("other")])


@pytest.mark.parametrize(("example", "kind", "key"), [("plate", "sem", "x_mm"), ("tube", "tube", "start_mm")])
def test_simulate_equals_flow_and_scores_as_truth_file(tmp_path, example, kind, key):
    study = wavelocus.load_study(study_path := write_example(example, tmp_path / "example"))
    dataset = wavelocus.simulate(study, kind, case_count=6, seed=2)
    stored = generate(Pipeline(tmp_path / "store"), study_path, kind, 6, 2)
    np.testing.assert_array_equal(dataset["waveform"], xr.load_dataset(stored["dataset"], engine="zarr")["waveform"])
    truth = generate_dataset(DatasetSpec(kind=kind, cases=6, seed=2), study.setup).truth
    positions_mm = dataset[key].values
    assert positions_mm[np.isfinite(positions_mm)].tolist() == [getattr(d, key) for case in truth for d in case.defects]
    cases = [{"id": case.id, "damage": case.damage, "defects": list(map(asdict, case.defects))} for case in truth]
    (truth_path := tmp_path / "truth.json").write_text(json.dumps({"cases": cases}, default=float))
    result = wavelocus.locate(study, simulated=dataset)
    assert wavelocus.evaluate(result, dataset) == pytest.approx(wavelocus.evaluate(result, truth_path))
    assert wavelocus.evaluate(result, dataset)["detected_pct"] >= 50
