import shutil

import numpy as np
import pytest
import xarray as xr
import yaml

from tests.pipeline.studies import count_computed_blocks, write_study
from wavelocus import Locator, load_study, locate
from wavelocus.errors import InputError
from wavelocus.families.plate.family import load_scoring
from wavelocus.flows.generate import generate
from wavelocus.flows.reproduce import reproduce
from wavelocus.flows.train import train
from wavelocus.flows.tune import tune
from wavelocus.learning.model import Model
from wavelocus.methods.experiment_config import ExperimentSuite
from wavelocus.methods.training_plan import TrainingPlan
from wavelocus.metrics.scoring import compute_metrics
from wavelocus.readers.truth import read_truth
from wavelocus.storage.models import read_model
from wavelocus.tasks.pipeline import Pipeline

SMALL_RECIPE = {"data.0.cases": 12, "specimens": 2, "architecture.step_mm": 15, "training.epochs": 2}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("plate"), 4)


@pytest.fixture(scope="module")
def trained(study, tmp_path_factory):
    """The directory with a training's store and output, and its result."""
    directory = tmp_path_factory.mktemp("trained")
    return directory, train(Pipeline(directory / "store"), study, "unet", changes=SMALL_RECIPE, out=directory / "out")


def load_edited_study(study, **changes):
    file = study.with_name("edited.yaml")
    file.write_text(yaml.safe_dump(yaml.safe_load(study.read_text()) | changes))
    return load_study(file)


def test_generated_set_is_study_with_matching_truth(study, tmp_path):
    settings = {"defects": [0, 1], "flaws": ["hole"], "radius_mm": [3, 4], "clutter": [0, 0], "margin_mm": 60}
    result = generate(Pipeline(tmp_path / "store"), study, "sem", cases=5, settings=settings, out=tmp_path / "out")
    assert xr.open_zarr(result["dataset"])["waveform"].shape[:2] == (5, 6)
    assert "after baseline subtraction" in (tmp_path / "out/report.html").read_text()
    assert (tmp_path / "out/envelopes.png").stat().st_size > 10_000
    simulated = load_study(tmp_path / "out/study.yaml")
    truth = read_truth(tmp_path / "out/truth.json", simulated.setup, simulated.recordings["case"].values.tolist())
    assert compute_metrics(load_scoring(), truth, locate(simulated).cases)["median_error_mm"] < 10


def test_locate_finds_model_by_setup_key_or_file(study, trained):
    directory, result = trained
    choices = {"store": directory / "store"}, {"store": directory / "store", "model": result["model"]}
    choices += ({"model": directory / "out/model.safetensors"},)
    findings = [locate(load_study(study), "unet", **choice).cases for choice in choices]
    assert findings[0] == findings[1] == findings[2]
    assert [case.damage for case in findings[0]] == [True, False, True, False]
    assert (directory / "out/losses.png").stat().st_size > 5000


def test_changed_schedule_reuses_examples_and_stores_newest_model(study, trained, tmp_path):
    pipeline = Pipeline(shutil.copytree(trained[0] / "store", tmp_path / "store"))
    result = train(pipeline, study, "unet", changes=SMALL_RECIPE | {"training.epochs": 3})
    assert count_computed_blocks(pipeline.summarize_stages()) == {
        "generate": 0,
        "baseline": 0,
        "examples": 0,
        "model": 1,
    }
    newest = Locator(load_study(study), "unet", store=tmp_path / "store").model.unet.head.weight
    np.testing.assert_array_equal(newest, read_model(pipeline.store, result["model"]).weights["unet.head.weight"])


def test_training_uses_labeled_recordings(study, trained, tmp_path):
    pipeline = Pipeline(shutil.copytree(trained[0] / "store", tmp_path / "store"))
    result = train(pipeline, study, "unet", changes=SMALL_RECIPE, truth=study.with_name("truth.json"))
    assert count_computed_blocks(pipeline.summarize_stages())["examples"] == 1
    assert result["losses"] != trained[1]["losses"]


def test_flow_and_in_memory_training_give_equal_weights(study, trained):
    expected = TrainingPlan.from_study(load_study(study), "unet", changes=SMALL_RECIPE).train()
    actual = read_model(Pipeline(trained[0] / "store").store, trained[1]["model"])
    np.testing.assert_equal(actual.weights, expected.weights)


def test_tune_accepts_plate_network(study, tmp_path):
    changes = SMALL_RECIPE | {"search": {"trees": 2, "rounds": 0, "epochs": 1, "cases": 6}, "data.0.cases": 6}
    result = tune(Pipeline(tmp_path), study, "unet", changes=changes)
    assert len(result["trials"]) == 3
    assert result["best"].keys() == {"training.learning_rate", "training.batch_size"}


def test_model_applies_to_another_region(study, trained):
    cropped = load_edited_study(study, region={"x_mm": [100, 200], "y_mm": [240, 262], "step_mm": 2})
    result = locate(cropped, "unet", store=trained[0] / "store")
    assert result.images.shape == (4, 12, 51)
    assert 240 <= result.cases[0].defects[0].y_mm <= 262


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"excitation": {"frequency_khz": 240, "cycles": 5}}, "frequency_khz = 250, and the study has 240"),
        ({"specimen": {"shape": "plate", "material": "aluminium", "thickness_mm": 2}}, "thickness_mm = 3"),
        ({"sensors_mm": {1: [268, 280], 2: [33, 378], 3: [131, 378], 4: [150, 129], 5: [199, 258]}}, "sensors_mm.4"),
    ],
)
def test_model_rejects_another_setup_with_reason_and_command(study, trained, changes, reason):
    for choice in ({"store": trained[0] / "store"}, {"model": trained[0] / "out/model.safetensors"}):
        with pytest.raises(InputError, match=f"{reason}.*wavelocus run train .*edited.yaml --method unet"):
            Locator(load_edited_study(study, **changes), "unet", **choice)


def test_invalid_model_file_is_rejected(study, trained, tmp_path):
    content, file = (trained[0] / "out/model.safetensors").read_bytes(), tmp_path / "model"
    model = Model.from_bytes(content, origin="it")
    incomplete = Model(model.record, dict(list(model.weights.items())[1:])).to_bytes()
    non_finite = Model(
        model.record, {name: np.full(values.shape, np.nan) for name, values in model.weights.items()}
    ).to_bytes()
    for invalid in (b"", content[:-9], study.read_bytes(), incomplete, non_finite):
        file.write_bytes(invalid)
        with pytest.raises(InputError, match="run train"):
            Locator(load_study(study), "unet", model=file)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"method": "weighted"}, "needs no training. These do: unet"),
        ({"profile": "long"}, "quick, paper"),
        ({"changes": {"training.epoch": 3}}, "epoch"),
        ({"changes": {"data.0.settings.snr": 3}}, "snr"),
        ({"ranks": 99}, "--ranks"),
    ],
)
def test_invalid_training_is_rejected_before_any_work(study, tmp_path, keywords, message):
    pipeline = Pipeline(tmp_path)
    with pytest.raises(InputError, match=message):
        train(pipeline, study, **{"method": "unet"} | keywords)
    assert not pipeline.summarize_stages()


def test_training_rejects_too_fine_grid(study, tmp_path):
    with pytest.raises(InputError, match=r"Raise architecture.step_mm"):
        train(Pipeline(tmp_path), study, "unet", changes=SMALL_RECIPE | {"architecture.step_mm": 0.01})


def test_reproduce_reports_published_and_own_metrics(tmp_path):
    suite = ExperimentSuite.load("sparse-path")
    small_recipe = {"data": {0: {"cases": 6}}, "architecture": {"step_mm": 20}, "training": {"epochs": 1}}
    changes = {"setup.region.step_mm": 8} | {f"sets.{name}.cases": 3 for name in suite.sets}
    changes |= {f"models.{name}.recipe": small_recipe for name in suite.models} | {"models.unet.recipe.data.1.cases": 2}
    result = reproduce(Pipeline(tmp_path / "store"), "sparse-path", changes=changes, out=tmp_path / "out")
    robustness = [trial for trial in result["trials"] if trial["section"].startswith("Robustness")]
    assert [trial["paper"]["mean_error_mm"] for trial in robustness] == [4.8, 5.1, 6.3, 5.7, 9.1, 5.5, 8.6]
    assert all(trial["cases"] == 3 and trial["metrics"]["mean_error_mm"] > 0 for trial in result["trials"])
    page = (tmp_path / "out/report.html").read_text()
    assert all(words in page for words in ("Figure 10", "Figure 11", "No Mie term", "RAPID", "Loss by epoch"))
