"""Cache hits and invalidation, on a Prefect server and Dask workers."""

import json
import os
import re
import resource
import shutil
from pathlib import Path

import httpx
import pytest
import xarray as xr
from moto.server import ThreadedMotoServer

import wavelocus as package
from tests.pipeline.studies import assert_same_data, count_computed_blocks, write_study
from wavelocus.storage import maintenance
from wavelocus.storage.store import Store

STAGES = ("ingest", "features", "detection", "imaging", "findings")


def test_run_locate_matches_locate_and_recomputes_only_changed_blocks(service, run, run_here, tmp_path):
    study = write_study(tmp_path / "wing", 18)
    first = run("locate", study)
    expected = [case.to_json() for case in package.locate(package.load_study(study)).cases]
    assert first.read_result()["cases"] == json.loads(json.dumps(expected))
    assert [case["damage"] for case in first.read_result()["cases"]] == [True, False] * 9
    assert not re.search("spawn_main|server_process", " ".join(first.arguments)), (
        "the run started a second server or cluster"
    )
    flow_run = service.api.get_latest_run()
    assert (flow_run["name"], flow_run["state_name"]) == ("locate wing/study", "Completed")
    tasks = service.api.wait_for_tasks(flow_run, sum(count_computed_blocks(first.read_result()["stages"]).values()))
    edges = tasks["findings likelihood 2/2"]["task_inputs"]["wait_for"]
    assert {edge["id"] for edge in edges} == {
        tasks[name]["id"] for name in ("imaging likelihood 2/2", "detection likelihood 2/2", "ingest-baseline")
    }
    assert {artifact["type"] for artifact in service.api.list_run_objects("artifacts", flow_run)} == {
        "progress",
        "table",
        "image",
    }

    second = run_here("locate", study=study, out=tmp_path / "out")
    assert second["cases"] == expected
    assert all(stage["cached"] for stage in second["stages"])
    tasks = service.api.wait_for_tasks(service.api.get_latest_run(), len(second["stages"]))
    assert {task["state_name"] for task in tasks.values()} == {"Cached"}
    assert "Damage found in 9 of 18 cases" in Path(second["report"]).read_text()

    def count_blocks(**parameters):
        counts = count_computed_blocks(run_here("locate", study=study, **parameters)["stages"])
        return [counts[name] for name in STAGES]

    assert count_blocks(method="weighted") in ([0, 0, 0, 2, 2], [0, 0, 2, 2, 2]), "the features are shared"
    write_study(study.parent, 21)
    assert count_blocks() == [1, 1, 1, 1, 1]
    edited = xr.load_dataset(study.parent / "cases.nc")
    edited["waveform"][17, 0, 300] += 1e-4
    edited.to_netcdf(study.parent / "cases.nc", engine="h5netcdf")
    assert count_blocks() == [1, 1, 1, 1, 1]
    study.write_text(study.read_text().replace("thickness_mm: 3", "thickness_mm: 3.01"))
    assert count_blocks() == [0, 3, 3, 3, 3]


def test_metric_edit_recomputes_only_scores_and_outdated_workers_reject_tasks(service, run, run_here, tmp_path):
    study = write_study(tmp_path, 2)
    arguments = "evaluate", study, "--truth", tmp_path / "truth.json", "--method", "weighted"
    before = run_here("evaluate", study=study, truth=tmp_path / "truth.json", methods=["weighted"])
    copy = shutil.copytree(Path(package.__file__).parent, tmp_path / "edited/wavelocus")
    env = {"PYTHONPATH": str(copy.parent)}

    [file] = (file for file in copy.glob("metrics/*.py") if '"detected_pct":' in file.read_text())
    file.write_text(file.read_text().replace('"detected_pct":', '"scored": 2, "detected_pct":'))
    after = run(*arguments, "--workers", 1, env=env).read_result()
    assert after["metrics"]["weighted"] == before["metrics"]["weighted"] | {"scored": 2}
    assert {name for name, count in count_computed_blocks(after["stages"]).items() if count} == {
        "scores",
        "evaluate",
        "picture",
    }

    with (copy / "signals/burst.py").open("a") as file:
        file.write("# edited\n")
    rejected = run(*arguments, "--scheduler", service.announced["scheduler"], env=env)
    assert rejected.wait() == 2
    assert "A worker refused the stage 'features'" in rejected.read_stderr()


def test_run_resumes_after_full_disk_deleted_block_and_corrupt_block(run, run_here, study, reference_run, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    store = Store(tmp_path / "store")
    failed = run("locate", study, preexec_fn=limit_file_size)
    assert failed.wait() == 1
    assert "File too large" in failed.read_stderr()
    assert "Traceback" not in failed.read_stderr()
    result = run_here("locate", study=study)
    assert_same_data(result, store.url, *reference_run)

    features, _, images, findings = (store.list_members(s["key"]) for s in result["stages"] if s["name"] in STAGES[1:])
    shutil.rmtree(tmp_path / "store/blocks" / features[0])
    (Path(store.get_path(images[1])) / "image/c/0/0/0").unlink()
    chunk = Path(store.get_path(findings[2])) / "damage_index/c/0"
    chunk.write_bytes(bytes(chunk.stat().st_size))
    result = run_here("locate", study=study)
    assert [count_computed_blocks(result["stages"])[name] for name in STAGES] == [0, 1, 0, 1, 1]
    assert_same_data(result, store.url, *reference_run)


@pytest.fixture
def bucket(run_here):
    """Point s3://bucket at a mock server, in the environment of ``run_here``."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    aws = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_DEFAULT_REGION": "us-east-1"}
    aws |= {"AWS_ENDPOINT_URL": url, "AWS_EC2_METADATA_DISABLED": "true", "no_proxy": "127.0.0.1"}
    os.environ.update(aws)
    try:
        httpx.put(f"{url}/bucket", trust_env=False).raise_for_status()
        yield
    finally:
        server.stop()


def test_s3_store_matches_local_store(run_here, bucket, reference_run, study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run_here("locate", study=study, workers=1, store="s3://bucket/store")
    assert_same_data(result, "s3://bucket/store", *reference_run)
    assert not list(tmp_path.iterdir())

    store = Store("s3://bucket/store")
    assert maintenance.verify_store(store) == {}
    maintenance.prune_store(store, maintenance.list_removals(store))
    assert {record.stage for record in store.list_records()} == {"ingest", "ingest-baseline"}
