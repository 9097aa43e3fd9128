"""The flows generate, grow and train with a simulator that has a cost and a wavefield, and no recordings."""

import json
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from PIL import Image
from typer.testing import CliRunner

import wavelocus
from tests.simulation.ripple import PLATE, REFERENCE, TUBE, write_planned_study
from wavelocus import InputError, load_study, simulate
from wavelocus.cli import run
from wavelocus.flows.generate import generate
from wavelocus.flows.grow import grow
from wavelocus.flows.train import train
from wavelocus.methods.learner import NetworkLearner
from wavelocus.methods.training_plan import TrainingPlan
from wavelocus.report.simulation import encode_animation
from wavelocus.storage import maintenance
from wavelocus.storage.models import read_model
from wavelocus.storage.store import Store
from wavelocus.tasks.pipeline import Pipeline

VARYING_COUNTS = {"defects": [[], [{}], [{}, {}, {}], [{}]]}
"""Later blocks have more defects than the first, and then fewer."""


class LoggingPipeline(Pipeline):
    def __init__(self, store):
        super().__init__(store)
        self.messages = []

    def log_message(self, message):
        self.messages.append(message)


@pytest.fixture
def study(tmp_path):
    return write_planned_study(tmp_path)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


def assert_holds_first_cases(dataset_path, study, case_count):
    expected = simulate(load_study(study), REFERENCE, case_count=case_count, settings=VARYING_COUNTS)
    xr.testing.assert_identical(xr.load_dataset(dataset_path, engine="zarr"), expected.drop_vars("baseline"))


def test_cost_sets_blocks_without_changing_cases_and_counts_only_missing_ones(study, store, tmp_path):
    settings = VARYING_COUNTS | {"log_path": str(log := tmp_path / "calls")}
    generate(first := LoggingPipeline(store), study, REFERENCE, 2, settings=settings)
    result = generate(second := LoggingPipeline(store), study, REFERENCE, 5, settings=settings)
    assert first.messages == [
        "Estimated cost of simulation: 23.0 core-seconds in 2 blocks, and 300 MB of memory for each worker."
    ]
    assert "21.0 core-seconds in 2 blocks" in second.messages[0]
    assert Counter(log.read_text().split()) == {"prepare": 1, "baseline": 1, "case": 5}
    assert_holds_first_cases(result["dataset"], study, 5)


def test_report_animates_first_damaged_case_and_compares_baseline(study, store, tmp_path):
    settings = {"defects": [[], [{"at_mm": [90, 70]}]], "log_path": str(log := tmp_path / "calls")}
    result = generate(Pipeline(store), study, REFERENCE, 2, settings=settings, out=tmp_path / "out")
    page = Path(result["report"]).read_text()
    assert "data:image/webp;base64," in page
    assert "case s0-000001" in page
    assert "correlation" not in page
    assert Image.open(tmp_path / "out/wavefield.webp").n_frames == 4
    defects = json.loads((tmp_path / "out/truth.json").read_text())["cases"][1]["defects"]
    assert defects == [{"x_mm": 90, "y_mm": 70, "kind": "mass", "size_mm": 6}]
    assert load_study(tmp_path / "out/study.yaml").recordings.sizes["case"] == 2
    generate(Pipeline(store), study, REFERENCE, 2, settings=settings, out=tmp_path / "out")
    assert log.read_text().count("wavefield") == 1

    values = {key: value for key, value in PLATE.items() if key != "duration_us"} | {"baseline": result["baseline"]}
    result = generate(Pipeline(store), write_planned_study(tmp_path, values), "sem", 1, out=tmp_path / "out")
    assert re.search(r"correlation of their envelopes over all paths is 0\.\d\d", Path(result["report"]).read_text())
    assert not (tmp_path / "out/wavefield.webp").exists()


def test_tube_animation_marks_defect_at_its_angle(tmp_path):
    setup = load_study(write_planned_study(tmp_path, TUBE)).setup
    coords = {"time": [0], "y": np.linspace(0, 25 * np.pi, 9), "x": np.linspace(0, 2000, 9)}
    defect = wavelocus.TrueIntervalDefect(1400, 1600, None, None, angle_deg=270, span_deg=40)
    (path := tmp_path / "a.webp").write_bytes(
        encode_animation(setup, xr.DataArray(np.zeros((1, 9, 9)), coords), [defect])
    )
    red, green, _ = np.asarray(Image.open(path).convert("RGB"), int).transpose(2, 0, 1)
    centre = np.argwhere(green > red + 50).mean(axis=0) / green.shape
    assert centre == pytest.approx([0.31, 0.74], abs=0.06)


def test_grow_appends_in_place_and_reads_only_new_block(study, store, monkeypatch):
    monkeypatch.setattr("wavelocus.storage.encoding.CHUNK_BYTES", 1000)
    path = grow(Pipeline(store), study, REFERENCE, 2, settings=VARYING_COUNTS)["dataset"]
    first_chunk = Path(path, "waveform/c/0/0/0")
    inode, read_keys, read_block = first_chunk.stat().st_ino, [], store.read
    monkeypatch.setattr(store, "read", lambda key: read_keys.append(key) or read_block(key))
    assert grow(Pipeline(store), study, REFERENCE, 1, settings=VARYING_COUNTS)["dataset"] == path
    assert read_keys == [store.list_records("generate")[-1].key]
    assert first_chunk.stat().st_ino == inode
    assert_holds_first_cases(path, study, 3)
    assert maintenance.verify_store(store) == {}


@pytest.mark.parametrize("failing_file", ["waveform/c/0/0/0", ".zarr/zarr.json"])
def test_interrupted_append_loses_no_case(study, store, monkeypatch, failing_file):
    path, write_bytes = (
        grow(Pipeline(store), study, REFERENCE, 2, settings=VARYING_COUNTS)["dataset"],
        store.write_bytes,
    )

    def write_until_failure(name, content):
        if name.endswith(failing_file):
            raise OSError("disk full")
        write_bytes(name, content)

    monkeypatch.setattr(store, "write_bytes", write_until_failure)
    with pytest.raises(OSError, match="disk full"):
        grow(Pipeline(store), study, REFERENCE, 1, settings=VARYING_COUNTS)
    monkeypatch.undo()
    assert_holds_first_cases(path, study, 2)
    assert_holds_first_cases(grow(Pipeline(store), study, REFERENCE, 1, settings=VARYING_COUNTS)["dataset"], study, 4)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")  # warnings.catch_warnings is not thread-safe.
def test_concurrent_grow_runs_leave_consistent_dataset(study, store):
    def grow_set(case_count):
        return grow(Pipeline(store), study, REFERENCE, case_count, settings=VARYING_COUNTS)

    with ThreadPoolExecutor(2) as executor:
        result = max(executor.map(grow_set, (1, 2)), key=lambda result: result["cases"])
    assert_holds_first_cases(result["dataset"], study, result["cases"])
    assert len(store.list_records("dataset")) == 1


def test_mix_option_adds_dataset_with_own_baseline_and_repeats(study, store, tmp_path, monkeypatch):
    launches, row_counts, fit_weights = [], [], NetworkLearner.fit_weights
    monkeypatch.setattr(run, "_launch_flow", lambda flow, parameters, *_, **options: launches.append(parameters))
    assignments = ["data.0.cases=2", "specimens=1", "training.epochs=1", "architecture.scan=false", "mix.0.repeats=5"]
    assignments += ["training.validation_share=0", f"mix.0.settings.log_path={tmp_path / 'calls'}"]
    arguments = ["train", str(study), "--method", "unet", "--mix", f"{REFERENCE}=3"]
    assert CliRunner().invoke(run.app, arguments + [f"--set={text}" for text in assignments]).exit_code == 0

    def count_rows_and_fit(self, architecture, setup, training, *rest, **hooks):
        row_counts.append(len(next(iter(training.values()))))
        return fit_weights(self, architecture, setup, training, *rest, **hooks)

    monkeypatch.setattr(NetworkLearner, "fit_weights", count_rows_and_fit)
    stored = read_model(store, train(pipeline := LoggingPipeline(store), **launches[0])["model"])
    model = wavelocus.train(load_study(study), "unet", changes=launches[0]["changes"])
    assert row_counts == [2 + 3 * 5] * 2
    assert "30.0 core-seconds in 3 blocks" in pipeline.messages[0]
    assert len({record.settings["baseline"] for record in store.list_records("examples")}) == 2
    assert (tmp_path / "calls").read_text().count("baseline") == 2  # Once in each of the two trainings.
    np.testing.assert_equal(stored.weights, model.weights)


def test_invalid_mix_is_rejected(study):
    result = CliRunner().invoke(run.app, ["train", str(study), "--method", "unet", "--mix", "sem"])
    assert "write KIND=CASES" in str(result.exception)
    with pytest.raises(InputError, match="There is no kind 'tube' for a plate"):
        TrainingPlan.from_study(load_study(study), "unet", changes={"mix": [{"kind": "tube", "cases": 1}]})
