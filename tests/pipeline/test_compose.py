"""The topology of docker/compose.yaml, as separate processes on loopback that run the same commands."""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import yaml
from distributed import Client

from tests.pipeline.commands import find_free_port, make_clean_environment
from tests.pipeline.monitoring import CaseFeed, kill_processes
from tests.pipeline.service import Api
from tests.pipeline.studies import assert_same_data

DOCKER = Path(__file__).parents[2] / "docker"
OUTAGE_S = 200
SECRETS = {"POSTGRES_PASSWORD": "database", "WAVELOCUS_PASSWORD": "signin"}


def test_compose_file_is_valid_and_publishes_only_ui_on_loopback():
    if not shutil.which("docker-compose"):
        pytest.skip("docker-compose is not installed")
    command = ["docker-compose", "--file", DOCKER / "compose.yaml", "--env-file", os.devnull, "config", "--format=json"]
    services = json.loads(subprocess.check_output(command, env=os.environ | SECRETS))["services"]
    ports = [(name, port["host_ip"]) for name, service in services.items() for port in service.get("ports", ())]
    assert ports == [("prefect", "127.0.0.1")]
    assert "set POSTGRES_PASSWORD" in subprocess.run(command, capture_output=True, text=True).stderr
    command[3:3] = ["--file", DOCKER / "compose.gpu.yaml"]
    worker = json.loads(subprocess.check_output(command, env=os.environ | SECRETS))["services"]["worker"]
    assert worker["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert {volume["target"] for volume in worker["volumes"]} == {"/store", "/tmp"}


@pytest.fixture
def database(start):
    """The port of a PostgreSQL that is set up as its image would."""
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not initdb:
        pytest.skip("PostgreSQL is not installed")
    programs, port = Path(initdb).resolve().parent, find_free_port()
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory() as directory:
        (Path(directory) / "password").write_text(SECRETS["POSTGRES_PASSWORD"])
        if user:
            shutil.chown(directory, user)
        keywords = {"user": user, "cwd": directory, "env": {"PGPASSWORD": SECRETS["POSTGRES_PASSWORD"]}}
        setup = ["--username=prefect", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-sync"]
        assert start("data", *setup, program=programs / "initdb", **keywords).wait() == 0
        address = "-h", "127.0.0.1", "-p", port
        server = start("-D", "data", "-F", "-k", "", *address, program=programs / "postgres", **keywords)
        create = *address, "-U", "prefect", "prefect"
        server.wait_until(lambda: start(*create, program=programs / "createdb", **keywords).wait() == 0, "PostgreSQL")
        yield port
        server.process.send_signal(signal.SIGINT)
        server.wait()


@pytest.fixture
def compose(start, database, tmp_path):
    """The services of the compose file, the API, the store, and a function that starts a service."""
    prefect, dask = find_free_port(), find_free_port()
    text = re.sub(r"\$\{(\w+_PASSWORD)[^}]*\}", lambda match: SECRETS[match[1]], (DOCKER / "compose.yaml").read_text())
    text = text.replace("${WAVELOCUS_NOTIFY:-}", "''")
    text = re.sub(r"(?<=[@/])(postgres|prefect|scheduler)(?=:\d)|0\.0\.0\.0", "127.0.0.1", text)
    for old, new in {"5432": database, "4200": prefect, "8786": dask, "/home/wavelocus": tmp_path}.items():
        text = re.sub(rf"(?<!\d){old}(?!\d)", str(new), text)
    services, store = yaml.safe_load(text)["services"], tmp_path / "store"

    api = Api(f"http://127.0.0.1:{prefect}/api", f"wavelocus:{SECRETS['WAVELOCUS_PASSWORD']}")
    work = shutil.copytree(DOCKER / "work", tmp_path / "work")

    def start_container(name):
        home = Path(tempfile.mkdtemp(dir=tmp_path))
        env = make_clean_environment(home, WAVELOCUS_STORE=str(store), DO_NOT_TRACK="1")
        program, *arguments = services[name]["command"]
        return start(*arguments, program=program, env=env | services[name].get("environment", {}), cwd=work)

    return SimpleNamespace(services=services, api=api, store=store, work=work, start=start_container)


def test_deployment_runs_on_compose_services(compose, start, study, reference_run):
    services, api, store = compose.services, compose.api, compose.store
    server, scheduler, workers = compose.start("prefect"), compose.start("scheduler"), [compose.start("worker")]
    server.wait_until(api.is_healthy, "the server answered")
    program, *check = services["prefect"]["healthcheck"]["test"][1:]
    assert start(*check, program=program, env={}).wait() == 0
    flow_id = api.post("/flows/", json={"name": "train"}).json()["id"]
    values = {"name": "manual", "flow_id": flow_id, "entrypoint": "mine.py:train"}
    users_deployment = api.post("/deployments/", json=values).json()
    service = compose.start("service")
    service.wait_until(lambda: "Ready." in service.read_stdout(), "the service was ready")

    run = api.create_run("locate/locate-defects", study=str(study))
    assert api.wait_for_end(run) == "Completed", api.list_objects("logs")
    with Client(services["service"]["command"][-1], set_as_default=False) as client:
        assert not any(worker["memory_limit"] for worker in client.scheduler_info()["workers"].values())
    assert api.get(f"/deployments/{users_deployment['id']}").json()["entrypoint"] == "mine.py:train"
    assert_same_data(reference_run[0], store, *reference_run)
    assert httpx.post(f"{api.base_url}flow_runs/filter", trust_env=False).status_code == 401
    service.process.terminate()
    assert service.wait() == 0
    for command in (server, scheduler, *workers, service):
        command.record_sockets()
        assert command.addresses <= {"127.0.0.1"}


@pytest.mark.scenario
def test_monitoring_resumes_after_each_compose_service_is_killed(compose, receiver):
    feed, api = CaseFeed(compose.work / "wing", compose.store, receiver), compose.api
    (compose.work / "schedules.yaml").write_text(yaml.safe_dump({"schedules": {"wing": feed.schedule}}))
    running = {name: compose.start(name) for name in ("prefect", "scheduler", "worker", "service")}

    def restart_services(*names):
        kill_processes(process for name in names for process in running[name].find_processes(""))
        running.update({name: compose.start(name) for name in names})

    running["prefect"].wait_until(api.is_healthy, "the server answered")
    feed.add_cases()
    submitting = {"state": {"name": {"any_": ["Submitting"]}}}
    [run] = running["service"].wait_until(lambda: api.list_objects("flow_runs", flow_runs=submitting), "a run began")
    restart_services("service", "prefect")  # The service starts first, and has to wait for the server.
    feed.wait_for_alarm()
    assert api.get_state(run) == "Crashed"

    # A worker exits when it loses its scheduler, and Compose then restarts it.
    for names in (["worker"], ["scheduler", "worker"]):
        feed.add_cases()
        feed.wait_for_first_block()
        restart_services(*names)
        feed.wait_for_alarm()

    # Prefect's own runner gives up after three minutes.
    kill_processes(running["prefect"].find_processes(""))
    feed.add_cases()
    time.sleep(OUTAGE_S)
    restart_services("prefect")
    feed.wait_for_alarm()
    feed.assert_complete(api)
    log = running["service"].read_stderr()
    assert re.search("Waiting for the Prefect server.*answers again", log[log.rindex("Waiting for the P") :], re.DOTALL)
    assert "Traceback" not in log
    assert running["service"].process.poll() is None
