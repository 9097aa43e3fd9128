"""A store of format version 1 stays usable. See fixtures/README.md."""

import json
import shutil
from pathlib import Path

import pytest
import xarray as xr

from wavelocus import load_study, locate
from wavelocus.flows.grow import grow
from wavelocus.flows.watch import watch
from wavelocus.storage import maintenance
from wavelocus.storage.labeled import decode_truth
from wavelocus.storage.store import Store
from wavelocus.tasks.pipeline import Pipeline


@pytest.fixture
def store(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "fixtures/store-v1.zip", tmp_path)
    # A history is labelled with the absolute path of its study.
    for marker in tmp_path.glob("store/blocks/history-*/commit.json"):
        marker.write_text(marker.read_text().replace("/data/plate", tmp_path.resolve().as_posix()))
    return Store(tmp_path / "store")


@pytest.fixture
def expected(store, tmp_path):
    return json.loads((tmp_path / "expected.json").read_text())


def test_v1_store_verifies_and_pruning_keeps_its_data(store):
    assert maintenance.verify_store(store) == {}
    kept_keys = {record.key for record in store.list_records() if record.keep}
    maintenance.prune_store(store, maintenance.list_removals(store))
    assert store.find_present_keys(kept_keys) == kept_keys
    assert {"model", "batch", "generate", "history", "ingest"} <= {record.stage for record in store.list_records()}


def test_v1_model_gives_the_same_findings(store, expected, tmp_path):
    assert [record.key for record in store.list_records("model")] == [expected["model"]]
    findings = locate(load_study(tmp_path / "study.yaml"), "unet", store=store.url).cases
    assert [finding.damage for finding in findings] == [False, True, True]
    for finding, reference in zip(findings, expected["findings"], strict=True):
        positions = [(defect.x_mm, defect.y_mm) for defect in finding.defects]
        assert positions == [pytest.approx((each["x_mm"], each["y_mm"]), abs=1) for each in reference["defects"]]


def test_v1_set_grows_and_keeps_its_cases(store, expected, tmp_path):
    [record] = store.list_records("dataset")
    original = store.read(record.key)
    result = grow(Pipeline(store), tmp_path / "study.yaml", "sem", 1)
    assert result["set"] == expected["set"]
    assert [(batch["first"], batch["cases"]) for batch in result["batches"]] == [(0, 2), (2, 1)]
    grown = xr.load_dataset(result["dataset"], engine="zarr")
    assert len(set(grown["case"].values)) == 3
    xr.testing.assert_equal(grown["waveform"].isel(case=[0, 1]), original["waveform"])
    original_positions = [[(d["x_mm"], d["y_mm"]) for d in json.loads(text)] for text in original["truth"].values]
    assert any(original_positions)
    for dataset in (original, grown):
        assert [[(d.x_mm, d.y_mm) for d in case.defects] for case in decode_truth(dataset)[:2]] == original_positions


def test_v1_history_continues_with_only_the_new_case(store, expected, tmp_path):
    result = watch(Pipeline(store), tmp_path / "study.yaml", "weighted", settle_s=0)
    assert [case["id"] for case in result["cases"]] == ["c2"]
    assert result["history"][:2] == expected["history"]
    assert [row["damage"] for row in result["history"]] == [False, True, True]
    assert [track["cases"] for track in result["tracks"]] == [["c1", "c2"]]


def test_v1_history_follows_moved_study_and_is_judged_again_after_option_change(store, expected, tmp_path):
    (directory := tmp_path / "moved").mkdir()
    for name in ("study.yaml", "baseline.nc"):
        (tmp_path / name).rename(directory / name)
    assert watch(Pipeline(store), directory / "study.yaml", "weighted", settle_s=0)["history"] == expected["history"]
    result = watch(Pipeline(store), directory / "study.yaml", "weighted", {"steadiness_pct": 20}, settle_s=0)
    assert [case["id"] for case in result["cases"]] == ["c0", "c1"]
    assert result["history"][1]["damage_index"] < expected["history"][1]["damage_index"] / 2
