"""Keeping the run states on the Prefect server correct."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime, timedelta
from uuid import UUID

from httpx import HTTPError, TransportError
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings
from prefect.states import Crashed, State

from wavelocus.errors import InputError
from wavelocus.flows.prefect_flow import OWNER_LABEL
from wavelocus.storage.process_identity import ProcessIdentity

HEARTBEAT_TIMEOUT = timedelta(minutes=5)
FLUSH_TIMEOUT_S = 20
CRASH_MESSAGE = "The run's process exited without reporting a state. Run it again to resume."
UNFINISHED_FILTER = {"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING", "SCHEDULED"]}}}


@contextmanager
def report_to_server() -> Iterator[None]:
    """Check that the server responds. On exit, flush the queued events and logs."""
    with get_client(sync_client=True) as api:
        try:
            api.hello()
        except HTTPError as error:
            raise create_server_error(api, error) from None
    try:
        with get_client(sync_client=True) as api:
            mark_crashed_runs(api)
        yield
    except TransportError as error:
        raise OSError(f"The Prefect server stopped answering: {error}") from None
    finally:
        EventsWorker.drain_all(timeout=FLUSH_TIMEOUT_S)
        APILogWorker.drain_all(timeout=FLUSH_TIMEOUT_S)


def create_server_error(api: SyncPrefectClient, error: Exception) -> InputError:
    return InputError(
        f"The Prefect server at {api.api_url} does not answer: {format_error(error)}. "
        "Check PREFECT_API_URL and PREFECT_API_AUTH_STRING, or unset them to have wavelocus start its own."
    )


def format_error(error: Exception) -> str:
    return str(error).partition("\n")[0] or type(error).__name__


def disable_retries() -> AbstractContextManager[object]:
    """For a polling loop, which Prefect's client would otherwise block for minutes while the server is down."""
    return temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0})


def mark_crashed_runs(api: SyncPrefectClient) -> None:
    """Set the runs of killed processes to Crashed. They would otherwise stay Pending or Running."""
    started = {"flow_runs": {"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}}}
    for run in map(FlowRun.model_validate, api.request("POST", "/flow_runs/filter", json=started).json()):
        if OWNER_LABEL in run.labels and _has_crashed(api, run):
            end_run(api, run.id, Crashed(message=CRASH_MESSAGE))


def end_run(api: SyncPrefectClient, run_id: UUID, state: State) -> None:
    """Give a run whose process has ended, and its unfinished task runs, a final ``state``."""
    unfinished = {"flow_runs": {"id": {"any_": [str(run_id)]}}, "task_runs": UNFINISHED_FILTER}
    for task_run in api.request("POST", "/task_runs/filter", json=unfinished).json():
        api.set_task_run_state(task_run["id"], state, force=True)
    api.set_flow_run_state(run_id, state)


def _has_crashed(api: SyncPrefectClient, run: FlowRun) -> bool:
    """Check the run's process on this host, or its heartbeats on another."""
    if (is_alive := ProcessIdentity.model_validate_json(str(run.labels[OWNER_LABEL])).is_alive()) is not None:
        return not is_alive
    since = datetime.now(UTC) - HEARTBEAT_TIMEOUT
    recent = {"occurred": {"since": since.isoformat()}, "resource": {"id": [f"prefect.flow-run.{run.id}"]}}
    if run.state is None or run.state.timestamp > since:
        return False
    return not api.request("POST", "/events/filter", json={"filter": recent, "limit": 1}).json()["events"]
