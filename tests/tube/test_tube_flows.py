import json

import numpy as np
import pytest

from wavelocus import Locator, load_study
from wavelocus.configs.examples import write_example
from wavelocus.errors import InputError
from wavelocus.flows.reproduce import reproduce
from wavelocus.flows.tune import tune
from wavelocus.methods.experiment_config import ExperimentSuite
from wavelocus.methods.hyperparameters import SEARCH_SPACE
from wavelocus.tasks.pipeline import Pipeline

MINIMAL_OVERRIDES = {"data.0.cases": 12, "training.epochs": 1, "search.trees": 2, "search.seeds": 1, "search.epochs": 1}


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return write_example("tube", tmp_path_factory.mktemp("tube"))


def count_computed_blocks(pipeline, name):
    return sum(stage["computed"] for stage in pipeline.summarize_stages() if stage["name"] == name)


def test_tune_resumes_from_stored_trials_and_stores_model(example, tmp_path):
    first, second = Pipeline(tmp_path / "store"), Pipeline(tmp_path / "store")
    short = tune(first, example, changes=MINIMAL_OVERRIDES | {"search.rounds": 0})
    longer = tune(second, example, changes=MINIMAL_OVERRIDES | {"search.rounds": 1}, out=tmp_path / "out")
    assert (count_computed_blocks(first, "trial"), count_computed_blocks(second, "trial")) == (3, 2)
    assert longer["trials"][:3] == short["trials"]
    assert short["trials"][0]["architecture.hop_length"] == 130
    assert longer["best"] | {"loss": longer["loss"]} == min(longer["trials"], key=lambda trial: trial["loss"])
    assert all(span.low <= t[name] <= span.high for t in longer["trials"][1:] for name, span in SEARCH_SPACE.items())
    assert (tmp_path / "out/pairs.png").stat().st_size > 10_000
    network = Locator(load_study(example), "mel-cnn", store=tmp_path / "store").model
    assert network.architecture.hop_length == longer["best"]["architecture.hop_length"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"method": "svr"}, "none of the settings"),
        ({"method": "echo"}, "no training"),
        ({"changes": {"search.trees": 1}}, "trees"),
    ],
)
def test_tune_rejects_invalid_search(example, tmp_path, keywords, message):
    with pytest.raises(InputError, match=message):
        tune(Pipeline(tmp_path), example, **keywords)


def test_reproduce_excludes_test_fold_from_gan_search_and_training(tmp_path):
    suite = ExperimentSuite.load("tube-intervals")
    assert {model.seeds for model in ExperimentSuite.load("tube-intervals", "paper").models.values()} == {5}
    gan = {"kind": "gan", "cases": 8, "settings": {"steps": 2}}
    recipe = {"data": [gan], "training": {"epochs": 1}}
    search = {"trees": 2, "rounds": 0, "epochs": 1, "labelled": True}
    signals, models, _ = (section.model_dump() for section in suite.sections)
    models["trials"] = [trial for trial in models["trials"] if trial["method"] in ("echo", "tuned")]
    changes = {
        "sets.tubes.cases": 10,
        "models.tuned": {"recipe": recipe, "search": search, "tested_folds": 1},
        "sections": [signals, models],
    }
    pipeline = Pipeline(tmp_path / "store")
    result = reproduce(pipeline, "tube-intervals", changes=changes, out=tmp_path / "out")
    assert [trial["cases"] for trial in result["trials"]] == [10, 10, 2]
    assert result["trials"][1]["metrics"]["hit30_pct"] > 70
    page = (tmp_path / "out/report.html").read_text()
    assert all(text in page for text in ("Figure 4", "Figure 5", "Composite score", "89.21"))

    def collect_case_ids(block):
        if block.provenance.stage == "subset":
            return set(pipeline.read(block)["case"].values)
        return set().union(*map(collect_case_ids, block.inputs))

    blocks = list(pipeline.blocks.values())
    test_case_ids = min((collect_case_ids(block) for block in blocks if block.provenance.stage == "subset"), key=len)
    training_case_ids = [
        collect_case_ids(block) for block in blocks if block.provenance.stage in ("generator", "trial", "trial-model")
    ]
    assert [len(cases) for cases in training_case_ids] == [8] * 5
    assert not test_case_ids & set().union(*training_case_ids)


def test_locate_command_reports_example_defects(wavelocus, example, tmp_path):
    run = wavelocus("locate", example, "--json", "--out", tmp_path)
    truth = json.loads(example.with_name("truth.json").read_text())["cases"]
    for true, case in zip(truth, json.loads(run.stdout)["cases"], strict=True):
        actual_mm = np.sort([defect["start_mm"] for defect in case["defects"]])
        assert actual_mm == pytest.approx([defect["start_mm"] for defect in true["defects"]], abs=10)
    assert "The trace against distance" in (tmp_path / "report.html").read_text()
