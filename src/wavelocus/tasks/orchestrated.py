"""A pipeline whose blocks are Prefect task runs, computed on Dask.

Prefect's engine stays in the flow's process, and sends only the work to the cluster. Workers therefore need neither a
route to the Prefect server nor its credential, and a task whose worker died is still reported.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from graphlib import TopologicalSorter
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from prefect.runtime import task_run

from wavelocus.monitoring.alarms import Alarm
from wavelocus.monitoring.monitor import Monitor
from wavelocus.storage.leases import Lease
from wavelocus.storage.store import Store
from wavelocus.tasks.pipeline import Pipeline, TimeSpan, count_parallel_jobs, group_by_stage
from wavelocus.tasks.prefect_artifacts import ProgressBar, publish_image, publish_table
from wavelocus.tasks.prefect_events import emit_alarm_events
from wavelocus.tasks.stage import Artifact, Job
from wavelocus.tasks.task_runs import TaskRuns

if TYPE_CHECKING:
    from distributed import Client, Future

ClientFactory = Callable[[int | None], "Client | None"]
"""From a number of parallel jobs, or None for the maximum, to a Dask client. With None, blocks run in-process."""


class OrchestratedPipeline(Pipeline):
    has_ui = True

    def __init__(self, store: Store, lease: Lease, get_client: ClientFactory, log: Callable[[str], None]) -> None:
        super().__init__(store)
        self.task_runs = TaskRuns()
        self._lease, self._get_client, self._log = lease, get_client, log
        self._titles: dict[str, str] = {}
        self._progress_bars: dict[str, ProgressBar] = {}
        self._logged_notices: set[str] = set()
        self._topic = ""
        self._futures: dict[str, Future] = {}
        self._callbacks: SimpleQueue[Callable[[], None]] = SimpleQueue()
        """Other threads put their callbacks here, and the flow's thread runs them."""

    def lease_keys(self, keys: Iterable[str]) -> None:
        self._lease.hold(keys)

    def log_message(self, message: str) -> None:
        self._log(message)

    def show_table(self, title: str, rows: Sequence[Mapping[Any, Any]]) -> None:
        publish_table(title, rows)

    def show_image(self, title: str, png: bytes) -> None:
        publish_image(title, png)

    def emit_alarms(self, monitor: Monitor, alarms: Sequence[Alarm]) -> Iterable[Alarm]:
        return emit_alarm_events(monitor, alarms)

    def execute_blocks(self, missing: Sequence[Artifact], cached: Sequence[Artifact]) -> None:
        for blocks in group_by_stage(cached):
            self.task_runs.report_cached(blocks)
        for blocks in group_by_stage(missing):
            for number, block in enumerate(blocks, 1):
                self._titles[block.key] = block.title + (f" {number}/{len(blocks)}" if len(blocks) > 1 else "")
        # A new queue, so that the callbacks of a failed call do not reach this one.
        self._futures, self._callbacks = {}, SimpleQueue()
        try:
            self._execute_graph({block.key: block for block in missing})
        finally:
            for future in self._futures.values():
                future.cancel()

    def _execute_graph(self, graph: Mapping[str, Artifact]) -> None:
        """Start each block once its inputs are committed, with at most two submitted for each worker thread."""
        sorter = TopologicalSorter({key: graph.keys() & {parent.key for parent in graph[key].inputs} for key in graph})
        sorter.prepare()
        local_queue: deque[Artifact] = deque()
        remote_queue: deque[Artifact] = deque()
        bar = ProgressBar(", ".join(dict.fromkeys(block.provenance.stage for block in graph.values())), self._log)
        client = self._connect_client(job_count) if (job_count := count_parallel_jobs(graph.values())) else None
        finished_count = 0

        def finish_block(block: Artifact, span: tuple[float, float]) -> None:
            nonlocal finished_count
            self.time_spans[block.key] = TimeSpan(*span)
            self._futures.pop(block.key, None)
            sorter.done(block.key)
            finished_count += 1
            if len(graph) > 1:
                bar.update_progress(finished_count / len(graph), f"{finished_count} of {len(graph)} blocks")

        while sorter.is_active():
            for block in map(graph.__getitem__, sorter.get_ready()):
                (remote_queue if client and not block.local else local_queue).append(block)
            if client and remote_queue and len(self._futures) < 2 * (slots := sum(client.nthreads().values()) or 1):
                job_count = min(slots, len(self._futures) + len(remote_queue))
                self._submit_block(client, remote_queue.popleft(), job_count, finish_block)
            elif local_queue and self._callbacks.empty():
                block = local_queue.popleft()
                progress = partial(self._report_progress, block.key)
                work = partial(block.execute, Job(self.store, block.key, progress, partial(self._get_client, None)))
                finish_block(block, self.task_runs.run_task([block], self._titles[block.key], work))
            else:
                with suppress(Empty):  # The timeout lets the loop notice workers that have joined.
                    self._callbacks.get(timeout=1)()

    def _connect_client(self, job_count: int) -> Client | None:
        client = self._get_client(job_count)
        if client and not self._topic:
            self._topic = f"progress-{uuid4().hex}"
            client.subscribe_topic(
                self._topic, lambda event: self._callbacks.put(partial(self._report_progress, *event[1][:3]))
            )
        return client

    def _submit_block(self, client: Client, block: Artifact, job_count: int, finish: Callable[..., None]) -> None:
        from distributed import CancelledError, KilledWorker
        from distributed.protocol.pickle import dumps

        from wavelocus.tasks import worker

        payload = dumps(Artifact(block.provenance, block.make))  # Without its inputs, which the worker reads by key.
        work = partial(worker.execute_artifact, payload, self.store.url, self._topic, job_count)
        future = self._futures[block.key] = client.submit(work, key=(block.provenance.stage, uuid4().hex))

        def wait_for_result() -> tuple[float, float]:
            if task_run.run_count > 1:
                future.retry()
            try:
                return future.result()
            except KilledWorker:
                raise OSError(f"Every worker that ran {block.title} died, perhaps for lack of memory") from None
            except CancelledError:
                raise OSError(f"The Dask cluster cancelled {block.title}") from None

        run, callbacks = self.task_runs.submit_task(block, self._titles[block.key], wait_for_result), self._callbacks
        run.add_done_callback(lambda _: callbacks.put(lambda: finish(block, self.task_runs.get_result(block, run))))

    def _report_progress(self, key: str, fraction: float | None, message: str) -> None:
        """Without a ``fraction``, ``message`` is a notice, which is logged once."""
        if fraction is not None:
            bar = self._progress_bars.setdefault(key, ProgressBar(self._titles[key], self._log))
            bar.update_progress(fraction, message)
        elif message not in self._logged_notices:
            self._logged_notices.add(message)
            self._log(message)
