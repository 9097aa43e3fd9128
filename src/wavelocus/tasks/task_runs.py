"""Prefect task runs: one for each computed block, and one for all cached blocks of a stage."""

import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from prefect import Task, get_client
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture
from prefect.runtime import flow_run
from prefect.states import Completed, State

from wavelocus.storage.errors import is_transient_error
from wavelocus.tasks.stage import Artifact

RETRY_DELAYS_S: list[float] = [1, 5, 20]
RECORDING_TIMEOUT_S = 20


class TaskRuns:
    """The task runs of one flow run, linked by the inputs of their blocks."""

    def __init__(self) -> None:
        self._states: dict[str, State] = {}
        self._run_count = 0

    def run_task(self, blocks: Sequence[Artifact], title: str, work: Callable[[], Any]) -> Any:
        """Call ``work`` in this thread."""
        self._run_count += 1
        task = _create_task(blocks[0].provenance.stage)
        return self._record_state(blocks, task(title, work, wait_for=self._list_upstream(blocks), return_state=True))

    def submit_task(self, block: Artifact, title: str, work: Callable[[], Any]) -> PrefectFuture:
        """Call ``work`` in another thread."""
        self._run_count += 1
        return _create_task(block.provenance.stage).submit(title, work, wait_for=self._list_upstream([block]))

    def get_result(self, block: Artifact, future: PrefectFuture) -> Any:
        future.wait()
        return self._record_state([block], future.state)

    def report_cached(self, blocks: Sequence[Artifact]) -> None:
        message = f"Reused {len(blocks)} of the store's blocks."
        self.run_task(blocks, blocks[0].title, lambda: Completed(name="Cached", message=message))

    def wait_until_recorded(self) -> None:
        """Wait until the server has every final state. It receives them asynchronously, as events."""
        final = {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}}
        query = {"flow_runs": {"id": {"any_": [flow_run.id]}}, "task_runs": final}
        deadline = time.monotonic() + RECORDING_TIMEOUT_S
        with get_client(sync_client=True) as api:
            while api.request("POST", "/task_runs/count", json=query).json() < self._run_count:
                if time.monotonic() > deadline:
                    return
                time.sleep(0.05)

    def _record_state(self, blocks: Sequence[Artifact], state: State) -> Any:
        result = state.result()
        self._states |= dict.fromkeys((block.key for block in blocks), state)
        return result

    def _list_upstream(self, blocks: Sequence[Artifact]) -> list[Any]:
        """The states of the task runs that computed the inputs. The UI draws them as edges."""
        states = (self._states.get(parent.key) for block in blocks for parent in block.inputs)
        return list({id(state): state for state in states if state}.values())


@cache
def _create_task(stage_name: str) -> Task:
    def run_work(title: str, work: Callable[[], Any]) -> Any:
        return work()

    return Task(
        run_work,
        name=stage_name,
        task_run_name="{title}",
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_DELAYS_S),
        retry_delay_seconds=RETRY_DELAYS_S,
        retry_condition_fn=lambda task, task_run, state: is_transient_error(state.data),
    )
