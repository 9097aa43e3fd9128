"""Creating a Prefect flow from a flow function."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import Flow, get_client, get_run_logger
from prefect.client.orchestration import SyncPrefectClient
from prefect.runtime import flow_run
from prefect.task_runners import ThreadPoolTaskRunner

from wavelocus.flows.registry import get_flow_function
from wavelocus.methods.protocols import Method
from wavelocus.simulation.protocols import Simulator
from wavelocus.storage.leases import Lease
from wavelocus.storage.process_identity import ProcessIdentity
from wavelocus.storage.store import CorruptBlockError, Store, resolve_store_location
from wavelocus.tasks.orchestrated import ClientFactory, OrchestratedPipeline
from wavelocus.tasks.pipeline import Pipeline

OWNER_LABEL = "wavelocus.owner"
MAX_REPAIRS = 20
"""The corrupt blocks that one run computes again."""
STORE_DOCUMENTATION = """
store : str or Path, optional
    The path or URL of the store. By default ``WAVELOCUS_STORE``, else ``./wavelocus-store``.

Returns
"""


class _PluginFlow(Flow):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Send the server the names of plug-in objects, which have no JSON form."""
        return super().serialize_parameters(_replace_plugins(parameters))


def record_owner(api: SyncPrefectClient, run_id: UUID) -> None:
    """Label a run with this process, so that the run can be marked Crashed if the process dies."""
    api.update_flow_run_labels(run_id, {OWNER_LABEL: ProcessIdentity.current().model_dump_json()})


def _get_current_client(job_count: int | None) -> Any:
    """The user's current Dask client, or None."""
    import distributed

    with suppress(ValueError):
        return distributed.get_client()
    return None


def create_prefect_flow(
    name: str,
    client_factory: ClientFactory = _get_current_client,
    log: Callable[[str], None] = lambda message: None,
    *,
    is_temporary_server: bool = False,
) -> Flow:
    """The flow takes ``store`` in place of the function's pipeline, and adds ``stages`` to its result.

    A temporary server stops when the flow ends, so the flow first waits until it has recorded every task run.
    """
    function = get_flow_function(name)

    def run_flow(*arguments: Any, store: str | Path | None = None, **keywords: Any) -> dict[str, Any]:
        logger = get_run_logger()

        def log_message(message: str) -> None:
            logger.info("%s", message)
            log(message)

        with get_client(sync_client=True) as api:
            record_owner(api, flow_run.id)
        opened = Store(resolve_store_location(store))
        with Lease(opened) as lease:
            pipeline = OrchestratedPipeline(opened, lease, client_factory, log_message)
            try:
                result = _run_with_repairs(pipeline, lambda: function(pipeline, *arguments, **keywords))
                return result | {"stages": pipeline.summarize_stages()}
            finally:
                if is_temporary_server:
                    pipeline.task_runs.wait_until_recorded()

    _, *parameters = inspect.signature(function, eval_str=True).parameters.values()
    parameters.append(inspect.signature(run_flow).parameters["store"])
    run_flow.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_flow.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run_flow.__name__ = name
    run_flow.__doc__ = (inspect.getdoc(function) or "").replace("\n\nReturns\n", STORE_DOCUMENTATION)
    return _PluginFlow(
        run_flow,
        name=f"wavelocus-{name}",
        flow_run_name=lambda: _format_run_name(name, _replace_plugins(flow_run.parameters)),
        task_runner=ThreadPoolTaskRunner(max_workers=1024),  # Its threads only wait for the cluster.
        persist_result=False,
    )


def _run_with_repairs(pipeline: Pipeline, run: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Reading a corrupt block quarantines it, so a restart of ``run`` computes only that block again."""
    for _ in range(MAX_REPAIRS):
        try:
            return run()
        except CorruptBlockError as error:
            pipeline.log_message(f"{error}. Computing it again.")
            pipeline.blocks.clear()
    raise OSError(f"More than {MAX_REPAIRS} blocks are corrupt. `wavelocus store verify` quarantines them all")


def _replace_plugins(value: Any) -> Any:
    """``value`` with each method or simulator in it replaced by its name."""
    if isinstance(value, dict):
        return {key: _replace_plugins(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_replace_plugins, value))
    return value.name if isinstance(value, Method | Simulator) else value


def _format_run_name(name: str, parameters: dict[str, Any]) -> str:
    """Such as "locate wing/study rapid"."""
    words = [name]
    for key, value in parameters.items():
        if key == "study" and value:
            path = Path(value).resolve()
            words.append(f"{path.parent.name}/{path.stem}")
        elif key in ("recipe", "kind", "method") and value != "auto":
            words.append(str(value))
    return " ".join(words)
