"""A running ``wavelocus up``, and its Prefect server."""

import json
import os
import sqlite3
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from unittest import mock

import httpx
import yaml

from tests.pipeline.commands import TIMEOUT_S, Command, make_clean_environment, wait_until


class Api(httpx.Client):
    """Prefect's REST API, as the UI uses it."""

    def __init__(self, url, credential):
        super().__init__(base_url=url, auth=tuple(credential.split(":")), trust_env=False, timeout=TIMEOUT_S)

    def send(self, request, **keywords):
        """Retry while the database is locked, as Prefect's client does."""
        attempt = partial(super().send, request, **keywords)
        return wait_until(lambda: (response := attempt()).status_code != 503 and response, "the server to be free")

    def list_objects(self, object_type, **filters):
        return self.post(f"/{object_type}/filter", json=filters).raise_for_status().json()

    def get_latest_run(self):
        return self.list_objects("flow_runs", sort="START_TIME_DESC", flow_runs={"start_time": {"is_null_": False}})[0]

    def list_run_objects(self, object_type, run):
        return self.list_objects(object_type, flow_runs={"id": {"any_": [run["id"]]}})

    def wait_for_tasks(self, run, count):
        """Return the completed task runs by name, once the server has recorded ``count`` of them."""

        def list_completed():
            return [task for task in self.list_run_objects("task_runs", run) if task["state_type"] == "COMPLETED"]

        wait_until(lambda: len(list_completed()) >= count, "the task runs to be recorded")
        return {task["name"]: task for task in list_completed()}

    def is_healthy(self):
        with suppress(httpx.TransportError):
            return self.get("/health").is_success

    def create_run(self, deployment_name, **parameters):
        deployment = self.get(f"/deployments/name/wavelocus-{deployment_name}").raise_for_status().json()
        return self.post(f"/deployments/{deployment['id']}/create_flow_run", json={"parameters": parameters}).json()

    def wait_for_end(self, run):
        wait_until(lambda: self.get_state(run) in ("Completed", "Failed", "Crashed", "Cancelled"), "the run to end")
        return self.get_state(run)

    def list_alarm_events(self):
        query = {"filter": {"event": {"prefix": ["wavelocus.alarm."]}, "order": "ASC"}}
        return self.post("/events/filter", json=query).raise_for_status().json()["events"]

    def get_state(self, run):
        return self.get(f"/flow_runs/{run['id']}").json()["state_name"]


def read_states(home, table):
    with closing(sqlite3.connect(home / "prefect/prefect.db")) as database:
        return [state for (state,) in database.execute(f"select state_name from {table} order by created")]


class Service(Command):
    def __init__(self, directory, schedules, *, workers=2, env=()):
        self.directory, self.home, self.store = directory, directory / "home", directory / "store"
        self.site_directory = directory / "site"
        self.site_directory.mkdir(exist_ok=True)
        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(self.site_directory)]))
        self.env = make_clean_environment(self.home, PYTHONPATH=path) | dict(env)
        (file := directory / "schedules.yaml").write_text(
            yaml.safe_dump({"schedules": schedules, "overview": "overview"})
        )
        super().__init__("up", file, "--store", self.store, "--workers", workers, "--port", 0, "--json", env=self.env)

    @contextmanager
    def connect(self):
        """Give this process the environment of a command that finds the service."""
        from prefect.context import refresh_global_settings_context

        try:
            with mock.patch.dict(os.environ, self.env, clear=True):
                refresh_global_settings_context()
                yield
        finally:
            refresh_global_settings_context()

    def wait_until_ready(self):
        self.wait_until(lambda: self.read_stdout().endswith("\n"), "it was ready")
        self.announced = json.loads(self.read_stdout())
        self.credential = Path(self.announced["credential_file"]).read_text()
        self.api = Api(self.announced["api"], self.credential)
