"""Writing, reading and verifying blocks."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from wavelocus import InputError, schema
from wavelocus.findings import Finding, IntervalDefect, PointDefect
from wavelocus.storage.findings import decode_findings, encode_findings
from wavelocus.storage.store import FORMAT_VERSION, CorruptBlockError, Provenance, Store

KEY = "test-" + "0" * 24
BLOCK = Provenance(key=KEY, stage="test")


def make_dataset(first=0, cases=3):
    values = np.arange(first, first + cases)
    return xr.Dataset(
        {
            "trace": (("case", "time"), np.outer(values, [0, np.nan, 1 + 2j]).astype("c8"), {"units": "V"}),
            "is_even": ("case", values % 2 == 0),
            "notes": ("case", schema.make_text_array("µ" * value for value in values)),
            "gain": 1.5,
        },
        {
            "case": schema.make_text_array(f"{value:0{value + 1}}" for value in values),
            "measured_at": ("case", np.datetime64("2026-01-01", "s") + values**9 * np.timedelta64(1, "s")),
            "time": ("time", [0.0, 1.0, 2.0], {"units": "seconds"}),
        },
        {"source": "test"},
    )


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "a [store]*")
    store.write(BLOCK, make_dataset())
    return store


def test_block_round_trips_through_store_and_xarray(store):
    xr.testing.assert_identical(store.read(KEY), make_dataset())
    xr.testing.assert_equal(xr.open_zarr(store.get_path(KEY), decode_timedelta=False), make_dataset())


def test_parts_are_concatenated_along_case(tmp_path):
    store = Store(tmp_path)
    store.write(BLOCK, iter([make_dataset(0, 1), make_dataset(1, 4), make_dataset(5, 2)]))
    xr.testing.assert_identical(store.read(KEY), make_dataset(0, 7))
    assert store.get_record(KEY).cases == 7


def test_interrupted_write_leaves_no_block(tmp_path):
    store = Store(tmp_path)

    def generate_parts():
        yield make_dataset()
        assert not store.has_block(KEY)
        raise OSError(28, "No space left on device")

    with pytest.raises(OSError, match="No space"):
        store.write(BLOCK, generate_parts())
    assert not store.has_block(KEY)
    assert store.get_size(f"blocks/{KEY}") == 0


def test_second_write_keeps_first_path(store):
    path = store.get_path(KEY)
    store.write(BLOCK, make_dataset())
    assert store.get_path(KEY) == path
    assert store.list_names(f"blocks/{KEY}") == sorted([Path(path).name, "commit.json"])


@pytest.mark.parametrize(
    "corrupt_block",
    [
        lambda chunk, directory: chunk.unlink(),
        lambda chunk, directory: chunk.write_bytes(chunk.read_bytes()[:-1]),
        lambda chunk, directory: chunk.write_bytes(chunk.read_bytes()[:-1] + b"?"),
        lambda chunk, directory: shutil.rmtree(directory),
        lambda chunk, directory: (directory.parent / "commit.json").write_text('{"key": '),
    ],
    ids=["chunk deleted", "chunk truncated", "byte changed", "data deleted", "marker truncated"],
)
def test_corrupt_block_is_rejected_and_can_be_rewritten(store, corrupt_block):
    directory = Path(store.get_path(KEY))
    corrupt_block(directory / "trace/c/0/0", directory)
    with pytest.raises(CorruptBlockError):
        store.read(KEY)
    assert not store.has_block(KEY)
    store.write(BLOCK, make_dataset())
    xr.testing.assert_identical(store.read(KEY), make_dataset())


def test_store_ignores_unrelated_files(store):
    (Path(store.get_path(KEY)) / ".DS_Store").write_text("view")
    (Path(store.root) / "blocks" / "Thumbs.db").write_text("view")
    assert store.has_block(KEY)
    assert [record.key for record in store.list_records()] == [KEY]


def test_store_rejects_newer_format(store):
    file = Path(store.root) / "store.json"
    assert json.loads(file.read_text()) == {"format": FORMAT_VERSION}
    file.write_text(json.dumps({"format": FORMAT_VERSION + 1}))
    with pytest.raises(InputError, match="Upgrade wavelocus"):
        Store(store.url)


@pytest.mark.parametrize("location", ["nonsense://bucket", __file__])
def test_store_rejects_invalid_location(location):
    with pytest.raises(InputError, match="Cannot open the store"):
        Store(location)


numbers = st.floats(allow_nan=False)
points = st.builds(PointDefect, numbers, numbers, st.none() | numbers)
samples = st.integers(0, 10**9)
intervals = st.builds(IntervalDefect, numbers, numbers, samples, samples, st.none() | numbers)


@pytest.mark.parametrize(("defect_type", "defects"), [(PointDefect, points), (IntervalDefect, intervals)])
@given(data=st.data())
def test_findings_round_trip_through_dataset(defect_type, defects, data):
    finding = st.builds(
        Finding,
        id=st.text(min_size=1),
        defects=st.lists(defects, max_size=3).map(tuple),
        judged=st.booleans(),
        damage_index=st.none() | numbers,
        threshold=st.none() | numbers,
        warnings=st.lists(st.text("ab .", min_size=1), max_size=2).map(tuple),
    )
    findings = data.draw(st.lists(finding, min_size=1, max_size=3))
    dataset = encode_findings(findings, defect_type)
    assert decode_findings(dataset) == findings
