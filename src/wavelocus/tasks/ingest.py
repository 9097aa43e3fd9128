"""Copying a user's recordings into the store, and concatenating blocks into one dataset."""

from collections.abc import Iterator, Sequence

import xarray as xr

from wavelocus.errors import InputError
from wavelocus.storage.keys import compute_case_digests, compute_digest
from wavelocus.storage.store import Provenance, Store
from wavelocus.tasks.stage import Artifact, Job, stage

BLOCK_CASE_COUNT = 16


def ingest(store: Store, dataset: xr.Dataset) -> list[Artifact]:
    """The cases in order, in blocks keyed by content. Consecutive cases that are already stored keep their block."""
    starts = range(0, dataset.sizes["case"], BLOCK_CASE_COUNT)
    parts = (dataset.isel(case=slice(start, start + BLOCK_CASE_COUNT)) for start in starts)
    digests = [case for part in parts for case in compute_case_digests(part.compute())]
    slices = _partition_cases(digests, set(store.list_started_keys("ingest")))
    return [_make_block(dataset.isel(case=rows), digests[rows]) for rows in slices]


def ingest_whole(dataset: xr.Dataset, stage_name: str = "ingest") -> Artifact:
    """One block for cases that are always used together, such as a baseline."""
    return _make_block(dataset, compute_case_digests(dataset.compute()), stage_name)


@stage("dataset")
def concatenate_blocks(job: Job, blocks: list[str]) -> Iterator[xr.Dataset]:
    """``blocks`` along ``case``, as one dataset for ``xarray.open_zarr``."""
    return map(job.read, blocks)


def _make_key(digests: Sequence[str], stage_name: str = "ingest") -> str:
    return f"{stage_name}-{compute_digest(digests)}"


def _make_block(dataset: xr.Dataset, digests: Sequence[str], stage_name: str = "ingest") -> Artifact:
    def load_cases(job: Job) -> xr.Dataset:
        loaded = dataset.compute()
        if compute_case_digests(loaded) != digests:
            raise InputError("A recording changed while it was being read. Run again once it has been written.")
        return loaded

    # Local, as workers may have no access to the user's files; kept, as those files may be deleted later.
    provenance = Provenance(key=_make_key(digests, stage_name), stage=stage_name, keep=True)
    return Artifact(provenance, load_cases, local=True, cases=tuple(map(str, dataset["case"].values)))


def _partition_cases(digests: Sequence[str], stored_keys: set[str]) -> Iterator[slice]:
    """Split the cases into stored blocks, and new blocks for the cases between those."""
    start = index = 0
    while index < len(digests):
        ends = range(min(index + BLOCK_CASE_COUNT, len(digests)), index, -1)
        end = next((end for end in ends if _make_key(digests[index:end]) in stored_keys), None)
        if end is None:
            index += 1
            if index - start == BLOCK_CASE_COUNT or index == len(digests):
                yield slice(start, index)
                start = index
        else:
            if start < index:
                yield slice(start, index)
            yield slice(index, end)
            start = index = end
