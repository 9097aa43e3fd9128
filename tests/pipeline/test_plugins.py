"""A user's own methods, simulators, recipes and flows."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import xarray as xr
import yaml

from tests.pipeline.studies import count_computed_blocks, write_study
from tests.pipeline.user_flow import FIXED, NOISE
from wavelocus import InputError, flows
from wavelocus.flows.evaluate import evaluate
from wavelocus.flows.generate import generate
from wavelocus.flows.grow import grow
from wavelocus.flows.locate import locate
from wavelocus.flows.registry import FLOWS
from wavelocus.flows.reproduce import reproduce
from wavelocus.flows.watch import watch
from wavelocus.methods.experiment_config import RECIPE_DIRECTORY, ExperimentSuite
from wavelocus.tasks.pipeline import Pipeline

ROOT = Path(__file__).parents[2]
METHOD_REFERENCE, SIMULATOR_REFERENCE = "tests.pipeline.user_flow:FIXED", "tests.pipeline.user_flow:NOISE"


@pytest.fixture
def small_study(tmp_path):
    return write_study(tmp_path / "wing", 2)


@pytest.fixture
def recipe(tmp_path):
    """The values of a recipe file with one trial of a user's method."""
    return {
        "title": "Own recipe",
        "about": "A test.",
        "setup": ExperimentSuite.load("sparse-path").setup | {"region": {"step_mm": 8}},
        "sets": {"holes": {"kind": "sem", "cases": 9, "settings": {"preset": "paper"}}},
        "profiles": {"quick": {"sets": {"holes": {"cases": 2}}}},
        "sections": [
            {
                "title": "Errors",
                "figures": ["mean_error_mm"],
                "trials": [{"label": "Mine", "set": "holes", "method": METHOD_REFERENCE}],
            }
        ],
    }


def test_method_reference_and_object_share_blocks_and_features_with_builtin(small_study, tmp_path):
    locate(Pipeline(tmp_path / "store"), small_study, "weighted")
    by_reference = locate(first := Pipeline(tmp_path / "store"), small_study, METHOD_REFERENCE)
    counts = count_computed_blocks(first.summarize_stages())
    assert [counts[name] for name in ("features", "detection", "imaging", "findings")] == [0, 0, 0, 1]
    assert (by_reference["method"], by_reference["cases"][0]["defects"][0]["x_mm"]) == ("fixed", 123)
    assert locate(second := Pipeline(tmp_path / "store"), small_study, FIXED) == by_reference
    assert not second.time_spans


def test_evaluate_accepts_plugins_and_rejects_duplicate_names(small_study, tmp_path):
    pipeline, truth = Pipeline(tmp_path / "store"), small_study.with_name("truth.json")
    metrics = evaluate(pipeline, small_study, truth, [FIXED, METHOD_REFERENCE, "Weighted"])["metrics"]
    assert list(metrics) == ["fixed", "weighted"]
    assert metrics["fixed"]["mean_error_mm"] == pytest.approx(27)
    with pytest.raises(InputError, match="Two different methods have the name 'weighted'"):
        evaluate(pipeline, small_study, truth, ["weighted", replace(FIXED, name="weighted")])


@pytest.mark.parametrize(("method", "label"), [(METHOD_REFERENCE, METHOD_REFERENCE), (FIXED, "fixed")])
def test_watch_keeps_history_of_plugin(small_study, tmp_path, method, label):
    store = Pipeline(tmp_path / "store").store
    results = [watch(Pipeline(store), small_study, method, settle_s=0) for _ in range(2)]
    assert [(len(result["cases"]), len(result["history"])) for result in results] == [(2, 2), (0, 2)]
    assert [record.labels["asked"] for record in store.list_records("history")] == [label]


@pytest.mark.parametrize("kind", [SIMULATOR_REFERENCE, NOISE], ids=["reference", "object"])
def test_generate_and_grow_accept_simulator_plugin(small_study, tmp_path, kind):
    generated = xr.load_dataset(generate(Pipeline(tmp_path / "store"), small_study, kind, 3)["dataset"], engine="zarr")
    grow(Pipeline(tmp_path / "store"), small_study, kind, 2)
    grown = xr.load_dataset(grow(Pipeline(tmp_path / "store"), small_study, kind, 1)["dataset"], engine="zarr")
    xr.testing.assert_equal(grown, generated)
    assert generated["defect_count"].values.tolist() == [0] * 3


def test_reproduce_runs_recipe_file(recipe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "recipes/Own.yaml").parent.mkdir()
    path.write_text(yaml.safe_dump(recipe))
    result = reproduce(Pipeline("store"), path)
    assert [(trial["method"], trial["cases"]) for trial in result["trials"]] == [(METHOD_REFERENCE, 2)]
    assert "Own recipe" in Path("Own-quick/report.html").read_text()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"section": []}, r"own.yaml: unknown key 'section'. Did you mean 'sections'\?"),
        ({"own_set": "hole"}, "own_set needs a set 'hole', but sets has only: holes"),
        ({"profiles": {"fast": {}}}, "profiles: should map quick or paper"),
        ({"profiles": ["quick"]}, "profiles: should map quick or paper"),
        ({"profiles": {}, "sets": {"holes": {"kind": "fem", "cases": 1}}}, "There is no kind 'fem'"),
    ],
)
def test_reproduce_rejects_invalid_recipe_file(recipe, tmp_path, changes, message):
    (path := tmp_path / "own.yaml").write_text(yaml.safe_dump(recipe | changes))
    with pytest.raises(InputError, match=message):
        reproduce(Pipeline(tmp_path / "store"), str(path), out=tmp_path / "out")


def test_recipe_lookup_reports_missing_file_and_syntax_error(tmp_path):
    with pytest.raises(InputError, match=r"no recipe 'absent.yaml'. Give a YAML file, or one of: .*sparse-path"):
        ExperimentSuite.load("absent.yaml")
    (path := tmp_path / "own.yaml").write_text("title: a\nsets: [")
    with pytest.raises(InputError, match=r"own.yaml, line 2"):
        ExperimentSuite.load(path)
    assert ExperimentSuite.load(RECIPE_DIRECTORY / "sparse-path.yaml") == ExperimentSuite.load("sparse-path")


def test_plain_flow_functions_import_neither_prefect_nor_matplotlib():
    code = "import sys, wavelocus.flows.registry; print({'prefect', 'matplotlib', 'torch'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("name", FLOWS)
def test_public_flow_documents_every_parameter(name):
    flow = getattr(flows, f"{name}_flow")
    lines = (line.partition(" : ") for line in flow.__doc__.splitlines())
    documented = [each for names, separator, _ in lines if separator for each in names.split(", ")]
    assert documented == list(flow.parameters.properties)
    assert "store" not in flow.parameters.required


def test_public_flows_run_as_subflows_on_users_server_and_cluster(service, start, small_study, tmp_path):
    env = service.env | {"PREFECT_API_URL": service.announced["api"], "PREFECT_API_AUTH_STRING": service.credential}
    env |= {"WAVELOCUS_STORE": str(tmp_path / "store"), "DO_NOT_TRACK": "1", "no_proxy": "127.0.0.1"}
    result = start("-m", "tests.pipeline.user_flow", small_study, program="python", env=env, cwd=ROOT).read_result()
    assert result["cases"] == json.loads(json.dumps(locate(Pipeline(tmp_path / "other"), small_study, FIXED)["cases"]))
    assert result["worker_stages"] == ["dataset", "generate"]
    runs = {run["name"]: run for run in service.api.list_objects("flow_runs", sort="START_TIME_ASC")}
    for name in ("locate wing/study fixed", "generate wing/study noise"):
        assert runs[name]["state_name"] == "Completed"
        assert runs[name]["parent_task_run_id"]
