"""A synthetic set that grows by batches of cases."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr

from wavelocus.configs.setup import Setup
from wavelocus.methods.learner import DatasetSpec
from wavelocus.methods.selection import select_family
from wavelocus.storage import leases
from wavelocus.storage.keys import compute_digest, describe_value
from wavelocus.storage.labeled import decode_labeled, encode_labeled
from wavelocus.storage.store import CorruptBlockError, Provenance, Record, Store
from wavelocus.tasks.generate import LabeledBlocks
from wavelocus.tasks.pipeline import Pipeline
from wavelocus.tasks.stage import Artifact, Job, stage


@dataclass(frozen=True)
class GrowingSet:
    store: Store
    spec: DatasetSpec
    """``spec.cases`` is the size of the next batch."""
    setup: Setup
    labeled: LabeledBlocks | None

    @cached_property
    def name(self) -> str:
        """It includes no code fingerprint, so that a set continues after an upgrade."""
        # Stores of format version 1 name their sets without the density.
        setup = self.setup.model_dump(exclude={"specimen": {"material": {"density_kg_m3"}}})
        return compute_digest(
            describe_value([setup, self.spec.kind, self.spec.seed, sorted(self.spec.settings.items())], set())
        )

    def list_batches(self) -> list[Record]:
        """In order of index. If concurrent runs generated the same indices, the first commit counts."""
        records = {
            record.settings["first"]: record for record in reversed(self.store.list_records("batch", set=self.name))
        }
        batches, index = [], 0
        while index in records:
            batches.append(records[index])
            index += records[index].settings["cases"]
        return batches

    def build_batch(self) -> tuple[Artifact, Artifact | None]:
        """The next batch, and the baseline."""
        first_index = sum(record.settings["cases"] for record in self.list_batches())
        cases = self._build_cases(first_index, self.spec.cases)
        batch = commit_batch(self.name, first_index, self.spec.cases, cases.blocks)
        return batch.with_labels(set=self.name), cases.baseline

    def update_dataset(self, pipeline: Pipeline) -> tuple[str, list[Record]]:
        """Append the new batches to the set's dataset. Return its key, and the batches that it holds.

        The batches' blocks are the primary copy, so a dataset that a crash left corrupt is written again from them.
        """
        key = f"dataset-{self.name}"
        with leases.lock_key(self.store, key):
            batches = self.list_batches()
            provenance = Provenance(
                key=key, stage="dataset", inputs=tuple(b.key for b in batches), labels={"set": self.name}, keep=True
            )
            try:
                self._append_batches(pipeline, provenance, batches)
            except CorruptBlockError:
                # The corrupt block is now quarantined, so the second attempt computes it again.
                self._append_batches(pipeline, provenance, batches)
        return key, batches

    def _append_batches(self, pipeline: Pipeline, provenance: Provenance, batches: list[Record]) -> None:
        record = self.store.get_record(provenance.key) if self.store.has_block(provenance.key) else None
        stored_count, defect_type = (record and record.cases) or 0, select_family(self.setup).defect_type
        for batch in batches:
            index, case_count = batch.settings["first"], batch.settings["cases"]
            is_appended = index + case_count <= stored_count
            # Only the commit markers of appended batches are checked, which costs one small file each.
            if all(map(self.store.get_record if is_appended else self.store.has_block, batch.inputs)):
                keys = list(batch.inputs)
            else:
                pipeline.compute(blocks := self._build_cases(index, case_count).blocks)
                keys = [block.key for block in blocks]
            for key in () if is_appended else keys:
                # Encoding again converts the blocks of earlier versions.
                cases = encode_labeled(decode_labeled(self.store.read(key)), defect_type)
                new_cases = cases.isel(case=slice(max(stored_count - index, 0), None))
                if index == stored_count == 0:
                    self.store.write(provenance, [new_cases])
                elif new_cases.sizes["case"]:
                    self.store.append(provenance, new_cases)
                index += cases.sizes["case"]

    def _build_cases(self, first_index: int, case_count: int) -> LabeledBlocks:
        spec = self.spec.model_copy(update={"cases": case_count})
        cases = LabeledBlocks.from_spec(spec, self.setup, self.labeled, first_index)
        baseline = _mark_kept(cases.baseline) if cases.baseline else None
        return LabeledBlocks(list(map(_mark_kept, cases.blocks)), baseline, case_count)


@stage("batch", keep=True, local=True)
def commit_batch(job: Job, name: str, first: int, cases: int, blocks: list[str]) -> xr.Dataset:
    """Its commit adds ``blocks`` to the set atomically. The parameter names ``first`` and ``cases`` are stored keys."""
    return xr.Dataset({"index": ("case", np.arange(first, first + cases))})


def _mark_kept(block: Artifact) -> Artifact:
    return replace(block, provenance=block.provenance.model_copy(update={"keep": True}))
