"""The entry points of deployments, such as ``wavelocus.service.deployed.locate``. Each run has its own process."""

import atexit
import os

from prefect import Flow

from wavelocus.flows.prefect_flow import create_prefect_flow
from wavelocus.flows.registry import FLOWS
from wavelocus.service.workers import WorkerPool
from wavelocus.tasks.child_process import CHILD_VARIABLE, call_when_stdin_closes

_workers = WorkerPool(None, None, lambda line: None)
atexit.register(_workers.close)
if os.environ.pop(CHILD_VARIABLE, None):
    call_when_stdin_closes(lambda: os._exit(1))


def __getattr__(name: str) -> Flow:
    if name not in FLOWS:
        raise AttributeError(name)
    return create_prefect_flow(name, _workers.get_client)
