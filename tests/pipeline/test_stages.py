"""Block keys, and how a pipeline computes, reuses and prunes blocks."""

import errno
import shutil
from datetime import timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from botocore.exceptions import EndpointConnectionError

from wavelocus import InputError
from wavelocus.configs.base import Settings
from wavelocus.storage import maintenance
from wavelocus.storage.errors import is_transient_error
from wavelocus.storage.leases import Lease, LeaseRecord
from wavelocus.storage.process_identity import ProcessIdentity
from wavelocus.tasks.ingest import ingest, ingest_whole
from wavelocus.tasks.pipeline import Pipeline
from wavelocus.tasks.stage import Job, get_stored_artifact, stage


@stage("scaled")
def scale_values(job, source, by=2):
    return job.read(source) * (by if isinstance(by, int) else 1)


@stage("model", keep=True)
def sum_blocks(job, blocks):
    return xr.concat(map(job.read, blocks), "case").sum()


@stage("simulated")
def simulate_case(job, value):
    return make_dataset([value])


def make_dataset(values):
    return xr.Dataset({"value": ("case", np.array(values, float))}, {"case": [f"c{int(value)}" for value in values]})


def make_outdated_provenance(block):
    """The provenance that another version of the code would have written."""
    key = f"{block.provenance.stage}-{block.key[::-1][:24]}"
    return block.provenance.model_copy(update={"key": key, "fingerprint": "other"})


class FirstSettings(Settings):
    pass


class SecondSettings(Settings):
    pass


def make_multiplier(factor):
    return lambda value: factor * value


def test_different_settings_have_different_keys():
    settings = [
        *(
            None,
            1,
            1.0,
            True,
            "1",
            [1],
            [[1]],
            {"a": 1, "b": 2},
            {"b": 2, "a": 1},
            FirstSettings(),
            SecondSettings(),
            FirstSettings,
        ),
        *(np.zeros(2), np.zeros((2, 1)), np.zeros(2, "f4"), np.array([0, 1e-300])),
        *(
            make_dataset,
            make_multiplier,
            make_multiplier(2),
            make_multiplier(3),
            partial(make_multiplier, 2),
            lambda x: x + 1,
            lambda x: x - 1,
        ),
    ]
    source = ingest_whole(make_dataset([1]))
    assert len({scale_values(source, by).key for by in settings}) == len(settings)
    assert scale_values(source).key == scale_values(by=2, source=ingest_whole(make_dataset([1]))).key
    with pytest.raises(TypeError, match="cannot be part of a key"):
        scale_values(source, Path("whose content a key would miss"))


@pytest.mark.parametrize(
    ("values", "expected_cases"),
    [
        (range(20), []),
        (range(23), [("c20", "c21", "c22")]),
        ([99, *range(20)], [("c99",)]),
        ([*range(19), 19.5], [("c16", "c17", "c18", "c19")]),
    ],
    ids=["same", "appended", "prepended", "edited"],
)
def test_ingest_computes_blocks_only_for_new_cases(tmp_path, values, expected_cases):
    first = Pipeline(tmp_path)
    first.compute(ingest(first.store, make_dataset(range(20))))
    second = Pipeline(tmp_path)
    blocks = ingest(second.store, make_dataset(values))
    assert xr.concat(map(second.read, blocks), "case")["value"].values.tolist() == list(values)
    assert [block.cases for block in blocks if block.key in second.time_spans] == expected_cases


def test_ingest_rejects_data_changed_after_keying(tmp_path):
    block = ingest_whole(dataset := make_dataset([1]))
    dataset["value"].values[0] = 2
    with pytest.raises(InputError, match="changed while"):
        Pipeline(tmp_path).compute(block)


def test_stored_model_does_not_recompute_pruned_inputs(tmp_path):
    model = sum_blocks([scale_values(ingest_whole(make_dataset([1, 2])))])
    pipeline = Pipeline(tmp_path)
    assert pipeline.read(model)["value"] == 6
    maintenance.prune_store(pipeline.store, maintenance.list_removals(pipeline.store))
    second_run = Pipeline(tmp_path)
    assert second_run.read(model)["value"] == 6
    assert [(each["name"], each["cached"]) for each in second_run.summarize_stages()] == [
        ("ingest", True),
        ("model", True),
    ]


def test_checkpoint_is_removed_on_commit(tmp_path):
    pipeline, block = Pipeline(tmp_path), simulate_case(1)
    job = Job(pipeline.store, block.key)
    job.save_checkpoint(b"epoch 3")
    maintenance.prune_store(pipeline.store, maintenance.list_removals(pipeline.store))
    assert job.load_checkpoint() == b"epoch 3"
    pipeline.compute(block)
    assert job.load_checkpoint() is None


def test_prune_removes_only_recomputable_unleased_blocks(tmp_path):
    pipeline = Pipeline(tmp_path)
    store = pipeline.store
    source, lost = ingest_whole(make_dataset([1])), ingest_whole(make_dataset([2]))
    cache, needed, orphan = scale_values(source), scale_values(source, 3), scale_values(lost)
    pipeline.compute(sum_blocks([cache]), needed, orphan)
    shutil.rmtree(tmp_path / "blocks" / lost.key)
    stale, model_input, simulated = (
        make_outdated_provenance(scale_values(source, 4)),
        make_outdated_provenance(scale_values(source, 5)),
        make_outdated_provenance(simulate_case(1)),
    )
    for provenance in (stale, model_input, simulated):
        store.write(provenance, make_dataset([0]))
    model = sum_blocks([get_stored_artifact(model_input.key)])
    store.write(model.provenance.model_copy(update={"sources": ()}), make_dataset([0]))
    killed, unfinished = simulate_case(2).key, simulate_case(3).key
    for key in (killed, unfinished):
        store.write_bytes(f"blocks/{key}/attempt.zarr/zarr.json", b"{}")
    dead = ProcessIdentity.current().model_copy(update={"token": "of an earlier process"})
    store.write_bytes(
        "leases/dead.json", LeaseRecord(owner=dead, renewed=1e12, keys={killed}).model_dump_json().encode()
    )
    store.write_bytes("notes.txt", b"mine")
    before = set(store.list_started_keys())

    assert [removal.key for removal in maintenance.list_removals(store, timedelta(days=1))] == sorted(
        [killed, unfinished]
    )
    with Lease(store) as lease:
        lease.hold([unfinished])
        listed = maintenance.list_removals(store)
        assert {removal.key for removal in listed} == {cache.key, needed.key, stale.key, killed}
        lease.hold([needed.key])
        maintenance.prune_store(store, listed)
    assert {key for key in before if not store.get_size(f"blocks/{key}")} == {cache.key, stale.key, killed}
    assert (store.read_bytes("notes.txt"), store.list_names("leases")) == (b"mine", [])


def test_prune_keeps_corrupt_recording(tmp_path):
    pipeline, source = Pipeline(tmp_path), ingest_whole(make_dataset([1]))
    pipeline.compute(scale_values(source))
    (Path(pipeline.store.get_path(source.key)) / "value/c/0").unlink()
    for _ in range(2):
        assert list(maintenance.verify_store(pipeline.store)) == [source.key]
        assert maintenance.list_removals(pipeline.store) == []


@pytest.mark.parametrize(
    ("error", "transient"),
    [
        (ConnectionResetError(), True),
        (TimeoutError(), True),
        (EndpointConnectionError(endpoint_url="s3"), True),
        (OSError(errno.ESTALE, "Stale file handle"), True),
        (OSError(errno.ENOSPC, "No space left on device"), False),
        (PermissionError(errno.EACCES, "Permission denied"), False),
        (InputError("bad"), False),
        (ZeroDivisionError(), False),
    ],
)
def test_is_transient_classifies_errors(error, transient):
    assert is_transient_error(error) is transient
