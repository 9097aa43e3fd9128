"""The flows and the store commands, without a server."""

import json
import math
import shutil
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

from tests.pipeline.studies import count_computed_blocks, write_study
from wavelocus import InputError, load_study
from wavelocus import locate as locate_directly
from wavelocus.cli import app
from wavelocus.configs.examples import EXAMPLES_DIRECTORY
from wavelocus.flows.evaluate import evaluate
from wavelocus.flows.grow import grow
from wavelocus.flows.locate import locate
from wavelocus.storage import maintenance
from wavelocus.storage.store import Store
from wavelocus.tasks.pipeline import Pipeline


def run_store_command(store, *arguments):
    outcome = CliRunner().invoke(app, ["store", *map(str, arguments), "--store", str(store)], catch_exceptions=False)
    return outcome.exit_code, json.loads(outcome.stdout) if "--json" in arguments else outcome.stdout


@pytest.mark.parametrize("example", sorted(EXAMPLES_DIRECTORY.glob("*/study.yaml")), ids=lambda file: file.parent.name)
def test_locate_flow_matches_api_on_examples(example, tmp_path):
    result = locate(Pipeline(tmp_path / "store"), example, out=tmp_path / "out")
    assert result["cases"] == [case.to_json() for case in locate_directly(load_study(example)).cases]
    assert Path(result["report"]).is_file()


def test_evaluate_compares_methods_and_scores_only_new_cases(tmp_path):
    study, truth, methods = write_study(tmp_path, 6), tmp_path / "truth.json", ["likelihood", "uniform"]
    result = evaluate(Pipeline(tmp_path / "store"), study, truth, methods, out=tmp_path / "out")
    for method in methods:
        defects = [case.defects[0] for case in locate_directly(load_study(study), method).cases[::2]]
        errors = [math.dist((defect.x_mm, defect.y_mm), (150, 250)) for defect in defects]
        assert result["metrics"][method]["mean_error_mm"] == pytest.approx(sum(errors) / 3)
    best = min(methods, key=lambda method: result["metrics"][method]["mean_error_mm"])
    assert f"{best} has the lowest mean position error" in Path(result["report"]).read_text()
    assert pd.read_csv(tmp_path / "out/metrics.csv")["method"].tolist() == methods
    assert (tmp_path / "out/errors.png").read_bytes().startswith(b"\x89PNG")

    write_study(tmp_path, 8)
    evaluate(pipeline := Pipeline(tmp_path / "store"), study, truth, methods)
    scores = [pipeline.store.get_record(key).cases for key in pipeline.time_spans if key.startswith("scores")]
    assert scores == [2, 2]


def test_evaluate_rejects_unknown_option(study, tmp_path):
    with pytest.raises(InputError, match="colour"):
        evaluate(Pipeline(tmp_path), study, study.with_name("truth.json"), options={"colour": 1})


def test_grow_adds_distinct_cases_after_prune_and_block_loss(study, tmp_path):
    store = Store(tmp_path)
    first = xr.load_dataset(grow(Pipeline(store), study, "sem", 2)["dataset"], engine="zarr")
    maintenance.prune_store(store, maintenance.list_removals(store))
    grow(pipeline := Pipeline(store), study, "SEM", 3)
    assert count_computed_blocks(pipeline.summarize_stages())["generate"] == 1
    shutil.rmtree(tmp_path / "blocks" / store.list_records("generate")[0].key)
    grow(Pipeline(store), study, "sem", 1)
    result = grow(Pipeline(store), study, "sem", 1)

    grown = xr.load_dataset(result["dataset"], engine="zarr")
    assert [batch["first"] for batch in result["batches"]] == [0, 2, 5, 6]
    assert len(set(grown["case"].values)) == len({trace.tobytes() for trace in grown["waveform"].values}) == 7
    xr.testing.assert_equal(grown.isel(case=[0, 1]), first)
    assert len(store.list_records("dataset")) == 1
    assert grow(Pipeline(store), study, "sem", 1, seed=1)["cases"] == 1


def test_store_commands_list_show_export_verify_and_prune(reference_run, tmp_path):
    result, store = reference_run[0], shutil.copytree(reference_run[1], tmp_path / "store")
    keys = {stage["name"]: stage["key"] for stage in result["stages"]}
    assert [block["cases"] for block in run_store_command(store, "ls", "findings", "--json")[1]["blocks"]] == [
        16,
        16,
        8,
    ]
    assert keys["picture"] in run_store_command(store, "ls")[1]

    first = Store(store).list_members(keys["findings"])[0]
    lineage = run_store_command(store, "show", first[:-8], "--json")[1]["lineage"]
    assert sorted(block["stage"] for block in lineage) == sorted(
        ["findings", "imaging", "detection", "features", "ingest", "ingest-baseline"]
    )
    assert lineage[0]["stage"] == "findings"
    assert "thickness_mm: 3" in run_store_command(store, "show", first)[1]

    for name in ("findings.nc", "findings.zarr"):
        run_store_command(store, "export", keys["findings"], tmp_path / name)
        exported = xr.open_zarr(tmp_path / name) if name.endswith("zarr") else xr.load_dataset(tmp_path / name)
        assert exported["damage_index"].values.tolist() == [case["damage_index"] for case in result["cases"]]
    run_store_command(store, "export", keys["features"], tmp_path / "features.nc")
    assert xr.load_dataset(tmp_path / "features.nc").sizes["case"] == 40
    with pytest.raises(InputError, match="exists"):
        run_store_command(store, "export", keys["findings"], tmp_path / "findings.nc")

    assert run_store_command(store, "verify")[0] == 0
    (Path(Store(store).get_path(first)) / "threshold/zarr.json").write_text("{}")
    assert run_store_command(store, "verify", "--json") == (
        1,
        {"checked": 17, "damaged": {first: "threshold/zarr.json is altered"}},
    )

    assert "Nothing was removed" in run_store_command(store, "prune")[1]
    assert len(Store(store).list_records()) == 16
    run_store_command(store, "prune", "--yes")
    assert sorted(record.stage for record in Store(store).list_records()) == ["ingest"] * 3 + ["ingest-baseline"]
    with pytest.raises(InputError, match="no store at"):
        run_store_command(tmp_path / "typo", "ls")
