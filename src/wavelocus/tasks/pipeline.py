"""Finding the blocks that are missing from the store, and computing them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import xarray as xr

from wavelocus.monitoring.alarms import Alarm
from wavelocus.monitoring.monitor import Monitor
from wavelocus.storage.store import Store
from wavelocus.tasks.stage import Artifact, Job


class TimeSpan(NamedTuple):
    start_s: float
    end_s: float


class Pipeline:
    """Computes blocks sequentially in this process. Prefect flows use a subclass that submits them to Dask.

    >>> pipeline = Pipeline("wavelocus-store")
    >>> pipeline.read(double(numbers, offset=1.0))
    """

    has_ui = False
    """Whether ``show_table`` and ``show_image`` have an effect."""
    is_dry_run = False
    """If so, a flow must not act on its result, since it is about to run again."""

    def __init__(self, store: Store | str | Path) -> None:
        self.store = store if isinstance(store, Store) else Store(store)
        self.blocks: dict[str, Artifact] = {}
        """The blocks that are known to be in the store, in topological order."""
        self.time_spans: dict[str, TimeSpan] = {}
        """For each block that this run computed."""

    def compute(self, *targets: Artifact | Iterable[Artifact]) -> None:
        """Compute the missing blocks among ``targets`` and their inputs. Those of one call may run in parallel."""
        blocks = [block for target in targets for block in ([target] if isinstance(target, Artifact) else target)]
        graph = _collect_ancestors(blocks, self.blocks)
        if not graph:
            return
        self.lease_keys(graph)
        present = self.store.find_present_keys(graph)
        # A kept block, such as a model, does not need its pruned inputs again.
        needed = _collect_ancestors(blocks, self.blocks.keys() | {key for key in present if graph[key].provenance.keep})
        missing = [block for key, block in graph.items() if key in needed and key not in present]
        if estimated := [block for block in missing if block.core_seconds]:
            self.log_message(_format_cost(estimated))
        self.execute_blocks(missing, cached=[block for key, block in graph.items() if key in present])
        self.blocks |= {key: block for key, block in graph.items() if key in present or key in needed}

    def read(self, block: Artifact) -> xr.Dataset:
        """The block's data, computed first if they are missing."""
        self.compute(block)
        return self.store.read(block.key)

    def summarize_stages(self) -> list[dict[str, Any]]:
        """The ``stages`` of a flow's JSON result."""
        return list(map(self._summarize_stage, group_by_stage(self.blocks.values())))

    def execute_blocks(self, missing: Sequence[Artifact], cached: Sequence[Artifact]) -> None:
        """Compute ``missing``, which is in topological order. ``cached`` is for display only."""
        for block in missing:
            self.time_spans[block.key] = TimeSpan(*block.execute(Job(self.store, block.key)))

    def lease_keys(self, keys: Iterable[str]) -> None:
        """Protect these blocks from pruning while the flow runs."""

    def log_message(self, message: str) -> None:
        """Write to the terminal and to the run's log."""

    def show_table(self, title: str, rows: Sequence[Mapping[Any, Any]]) -> None:
        """Attach a table to the run in the Prefect UI."""

    def show_image(self, title: str, png: bytes) -> None:
        """Attach an image to the run in the Prefect UI."""

    def emit_alarms(self, monitor: Monitor, alarms: Sequence[Alarm]) -> Iterable[Alarm]:
        """Send Prefect events, and return the alarms that the server has recorded."""
        return ()

    def _summarize_stage(self, blocks: Sequence[Artifact]) -> dict[str, Any]:
        name = blocks[0].provenance.stage
        spans = [self.time_spans[block.key] for block in blocks if block.key in self.time_spans]
        return {
            "name": name,
            "key": self.store.write_set(name, [block.key for block in blocks]),
            "cached": not spans,
            "seconds": round(max(s.end_s for s in spans) - min(s.start_s for s in spans), 3) if spans else 0.0,
            "blocks": len(blocks),
            "computed": len(spans),
            "title": blocks[0].title,
        }


def group_by_stage(blocks: Iterable[Artifact]) -> list[list[Artifact]]:
    """Groups of blocks with the same stage and labels."""
    groups = defaultdict(list)
    for block in blocks:
        groups[block.provenance.stage, str(block.provenance.labels)].append(block)
    return list(groups.values())


def count_parallel_jobs(blocks: Iterable[Artifact]) -> int:
    """The largest number of ``blocks`` of one stage that run on workers."""
    return max(Counter(block.provenance.stage for block in blocks if not block.local).values(), default=0)


def _format_cost(blocks: Sequence[Artifact]) -> str:
    seconds, memory_mb = sum(block.core_seconds for block in blocks), max(block.memory_mb for block in blocks)
    unit, unit_s = ("hours", 3600) if seconds > 7200 else ("minutes", 60) if seconds > 120 else ("seconds", 1)
    return (
        f"Estimated cost of simulation: {seconds / unit_s:.1f} core-{unit} in {len(blocks)} "
        f"block{'s' * (len(blocks) > 1)}, and {memory_mb:.0f} MB of memory for each worker."
    )


def _collect_ancestors(targets: Iterable[Artifact], excluded_keys: Iterable[str]) -> dict[str, Artifact]:
    """``targets`` and their transitive inputs in topological order. The traversal stops at ``excluded_keys``."""
    excluded, graph = set(excluded_keys), {}

    def visit_block(block: Artifact) -> None:
        if block.key not in excluded and block.key not in graph:
            for parent in block.inputs:
                visit_block(parent)
            graph[block.key] = block

    for target in targets:
        visit_block(target)
    return graph
