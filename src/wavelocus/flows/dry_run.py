"""Running a flow up to its first computation, before a server is available."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from wavelocus.flows.registry import get_flow_function
from wavelocus.storage.store import CorruptBlockError, Store
from wavelocus.tasks.pipeline import Pipeline
from wavelocus.tasks.stage import Artifact


class _DryRunComplete(BaseException):
    """Its argument is the missing blocks."""


class _DryRunPipeline(Pipeline):
    is_dry_run = True

    def execute_blocks(self, missing: Sequence[Artifact], cached: Sequence[Artifact]) -> None:
        self.store.create()
        raise _DryRunComplete(missing)


def dry_run_flow(name: str, store: Store, parameters: dict[str, Any]) -> Sequence[Artifact]:
    """The first blocks that the flow would compute. Invalid input raises as it would in a real run."""
    try:
        with suppress(CorruptBlockError):
            get_flow_function(name)(_DryRunPipeline(store), **parameters)
    except _DryRunComplete as complete:
        return complete.args[0]
    return []
