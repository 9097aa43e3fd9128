"""Generation and training on Dask, resumed after workers and commands are killed."""

import shutil
from contextlib import nullcontext
from uuid import uuid4

import numpy as np
import psutil
import pytest
import safetensors.numpy
import xarray as xr

from tests.pipeline.commands import wait_until
from tests.pipeline.monitoring import kill_processes
from tests.pipeline.studies import RECIPE, TRAINING, assert_same_weights, count_committed_blocks, count_computed_blocks
from wavelocus.flows.generate import generate
from wavelocus.flows.registry import FLOWS
from wavelocus.service.session import run_flow
from wavelocus.storage.models import read_model
from wavelocus.storage.store import KEY_PATTERN, Store
from wavelocus.tasks.pipeline import Pipeline
from wavelocus.tasks.stage import stage


@pytest.fixture(scope="module")
def reference_training(service, study, tmp_path_factory):
    """The model of an uninterrupted training on one rank, and the store with its examples."""
    store = Store(tmp_path_factory.mktemp("reference_training"))
    with service.connect():
        key = run_flow("train", {"study": study, "method": "unet", "changes": RECIPE}, store=store.url)["model"]
    model = read_model(store, key)
    artifacts = service.api.list_run_objects("artifacts", service.api.get_latest_run())
    assert {artifact["type"] for artifact in artifacts} == {"progress", "image"}
    store.remove(f"blocks/{key}")
    return model, store.url


@pytest.mark.parametrize("ranks", [1, 2])
def test_training_resumes_from_last_checkpoint_and_matches_one_rank(
    service, run, study, reference_training, tmp_path, ranks
):
    reference, store = reference_training[0], shutil.copytree(reference_training[1], tmp_path / "store")

    def find_checkpoint():
        return next((file for file in store.glob("checkpoints/*") if KEY_PATTERN.fullmatch(file.name)), None)

    def count_epochs():
        return len(safetensors.numpy.load(find_checkpoint().read_bytes())["run/losses"]) if find_checkpoint() else 0

    def mark_epoch(epoch):
        """Negate a loss in the checkpoint. It reaches the model only if no later attempt starts from epoch 0."""
        state = safetensors.numpy.load(find_checkpoint().read_bytes())
        state["run/losses"] = state["run/losses"].copy()
        state["run/losses"][epoch, 0] *= -1
        find_checkpoint().write_bytes(safetensors.numpy.save(state))

    def suspend_after_epoch(command, epoch):
        def has_reached_epoch():
            assert command.process.poll() is None, command.read_stderr()
            return count_epochs() > epoch

        wait_until(has_reached_epoch, f"epoch {epoch + 1}", interval_s=0.05)
        command.record_processes()
        processes = service.find_workers() + service.find_processes("tasks.distributed_training")
        for process in processes:
            process.suspend()
        wait_until(lambda: all(process.status() == psutil.STATUS_STOPPED for process in processes), "all to stop")
        return processes

    killed = run("train", study, *TRAINING, "--ranks", ranks)
    suspended = suspend_after_epoch(killed, 0)
    if ranks > 1:
        assert len({rank.ppid() for rank in service.find_processes("tasks.distributed_training")}) == ranks
        service.record_sockets()
        assert service.addresses == {"127.0.0.1"}
    mark_epoch(first := count_epochs() - 1)
    kill_processes(suspended)

    suspended = suspend_after_epoch(killed, first + 1)
    mark_epoch(second := count_epochs() - 1)
    kill_processes([killed.process, *suspended])
    killed.wait()

    model = read_model(Store(store), run("train", study, *TRAINING, "--ranks", ranks).read_result()["model"])
    assert [epoch for epoch, (loss, _) in enumerate(model.record.losses) if loss < 0] == [first, second]
    assert_same_weights(model, reference)
    np.testing.assert_allclose(np.abs(model.record.losses), reference.record.losses, rtol=1e-3)
    assert reference.record.losses[-1][0] < 0.9 * reference.record.losses[0][0]
    assert not find_checkpoint()


def test_generation_resumes_after_worker_and_command_are_killed(service, run, study, tmp_path):
    arguments, store = ("generate", study, "--kind", "sem", "--cases", 500), tmp_path / "store"
    killed = run(*arguments)
    workers = wait_until(lambda: len(found := service.find_workers()) == 2 and found, "both workers")
    wait_until(lambda: count_committed_blocks(store, "generate"), "a first block", interval_s=0.01)
    for worker in workers:
        worker.suspend()
    killed.process.kill()
    killed.wait()
    flow_run = service.api.get_latest_run()
    wait_until(lambda: service.api.get_state(flow_run) == "Crashed", "the run to show as Crashed")

    # The workers are suspended, so they die with the next command's tasks on them.
    resumed = run(*arguments)
    running = {"state": {"type": {"any_": ["RUNNING"]}}, "name": {"like_": "generate"}}
    resumed.wait_until(lambda: service.api.list_objects("task_runs", task_runs=running), "tasks to be submitted")
    for worker in workers:
        worker.kill()
    assert 0 < count_computed_blocks(resumed.read_result()["stages"])["generate"] < 5
    reference = generate(Pipeline(tmp_path / "reference"), study, "sem", 500)
    xr.testing.assert_identical(xr.open_zarr(resumed.read_result()["dataset"]), xr.open_zarr(reference["dataset"]))


@stage("attempt")
def fail_first_attempt(job, error_type):
    job.store.write_bytes(f"attempts/{uuid4().hex}", b"")
    if len(job.store.list_names("attempts")) == 1:
        raise error_type
    return xr.Dataset({"value": 1})


@pytest.mark.parametrize(("error_type", "is_transient"), [(ConnectionResetError, True), (ZeroDivisionError, False)])
def test_task_is_retried_only_after_transient_error(service, run_here, tmp_path, monkeypatch, error_type, is_transient):
    monkeypatch.setitem(FLOWS, "faulty", lambda pipeline: pipeline.compute(fail_first_attempt(error_type)) or {})
    with nullcontext() if is_transient else pytest.raises(error_type):
        run_here("faulty", store=tmp_path)
    assert len(Store(tmp_path).list_names("attempts")) == 1 + is_transient
    assert service.api.get_latest_run()["state_name"] == ("Completed" if is_transient else "Failed")
