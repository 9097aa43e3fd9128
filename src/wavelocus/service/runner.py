"""Executing the runs of deployments, each in its own process.

Prefect's ``Runner`` is not used. It exits when the server is unreachable for minutes, and its runs receive the
terminal's Ctrl-C. It also leaves the limit of one run for each schedule to the server, whose slots outlive a crash.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import cast
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.responses import FlowRunResponse, SetStateStatus
from prefect.deployments.runner import DeploymentApplyError, RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Crashed, Pending

from wavelocus.flows.prefect_flow import record_owner
from wavelocus.service.runs import CRASH_MESSAGE, end_run, mark_crashed_runs
from wavelocus.tasks.child_process import CHILD_VARIABLE, DETACHED


@dataclass
class _ActiveRun:
    deployment_id: UUID | None
    process: subprocess.Popen[bytes] | None = None
    """None while the run is being claimed."""

    def has_ended(self) -> bool:
        return self.process is None or self.process.poll() is not None

    def kill_process(self) -> None:
        if self.process:
            self.process.kill()
            self.process.communicate()


class DeploymentRunner:
    """Every method may raise when the server is unreachable, and may then be called again."""

    def __init__(
        self, api: SyncPrefectClient, deployments: Sequence[RunnerDeployment], log: Callable[[str], None]
    ) -> None:
        self._api, self._log = api, log
        self._unregistered = list(deployments)
        self.deployments: dict[UUID, RunnerDeployment] = {}
        self._runs: dict[UUID, _ActiveRun] = {}

    def register_deployments(self) -> None:
        """Create or update the deployments that are new, or that the server has lost."""
        query = {"deployments": {"id": {"any_": list(map(str, self.deployments))}}}
        if self._api.request("POST", "/deployments/count", json=query).json() < len(self.deployments):
            for deployment_id in list(self.deployments):
                try:
                    self._api.read_deployment(deployment_id)
                except ObjectNotFound:
                    self._unregistered.append(self.deployments.pop(deployment_id))
        while self._unregistered:
            try:
                deployment_id = cast(UUID, self._unregistered[0].apply())
            except DeploymentApplyError as error:
                raise error.__cause__ or error from None
            self.deployments[deployment_id] = self._unregistered.pop(0)

    def poll_runs(self) -> None:
        """Report the runs that have ended, and start those that are due."""
        for run_id in list(self._runs):
            self._update_run(run_id)
        mark_crashed_runs(self._api)
        due = self._api.get_scheduled_flow_runs_for_deployments(list(self.deployments), datetime.now(UTC))
        newest = {
            run.deployment_id: run for run in sorted(due, key=lambda run: run.expected_start_time or datetime.now(UTC))
        }
        # Scheduled runs and others have separate limits, so that trainings cannot hold up monitoring.
        limit = get_current_settings().runner.process_limit
        for run in due:
            active = [each.deployment_id for each in self._runs.values()]
            is_scheduled = self._has_schedule(run.deployment_id)
            if run.id in self._runs:
                continue
            if is_scheduled and (run.deployment_id in active or run is not newest[run.deployment_id]):
                self._api.set_flow_run_state(run.id, Cancelled(message="Another run of this schedule takes its place."))
            elif sum(self._has_schedule(each) == is_scheduled for each in active) < limit:
                self._start_run(run)

    def stop_runs(self) -> None:
        """Cancel the active runs, and pause the schedules."""
        interrupted = [run_id for run_id, run in self._runs.items() if not run.has_ended()]
        for run in self._runs.values():
            run.kill_process()
        for run_id in interrupted:
            end_run(self._api, run_id, Cancelled(message="`wavelocus up` was stopped."))
        for deployment_id in self.deployments:
            self._api.pause_deployment(deployment_id)

    def _has_schedule(self, deployment_id: UUID | None) -> bool:
        return deployment_id in self.deployments and bool(self.deployments[deployment_id].schedules)

    def _start_run(self, run: FlowRunResponse) -> None:
        active = self._runs[run.id] = _ActiveRun(run.deployment_id)
        record_owner(self._api, run.id)
        if self._api.set_flow_run_state(run.id, Pending(name="Submitting")).status != SetStateStatus.ACCEPT:
            del self._runs[run.id]
            return
        active.process = subprocess.Popen(
            [sys.executable, "-m", "prefect.engine", str(run.id)],
            env=os.environ | {"PREFECT__FLOW_RUN_ID": str(run.id), CHILD_VARIABLE: "1"},
            stdin=subprocess.PIPE,
            **DETACHED,
        )

    def _update_run(self, run_id: UUID) -> None:
        active = self._runs[run_id]
        has_ended = active.has_ended()  # Before the state is read, so that the state is then final.
        with suppress(ObjectNotFound):
            run = self._api.read_flow_run(run_id)
            assert run.state
            if run.state.is_cancelling():
                active.kill_process()
                end_run(self._api, run_id, Cancelled())
                return
            if not has_ended:
                return
            if run.state.is_pending() or run.state.is_running():
                end_run(self._api, run_id, Crashed(message=CRASH_MESSAGE))
                self._log(f"{run.name} failed. {CRASH_MESSAGE}")
            elif run.state.is_failed() or run.state.is_crashed():
                self._log(f"{run.name} failed. {run.state.message}")
        self._runs.pop(run_id).kill_process()
