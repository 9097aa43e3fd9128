"""``wavelocus up``: schedules, deployments, the UI, and what it exposes."""

import json
import os
import re
import shutil
import signal
from contextlib import closing, suppress

import httpx
import pytest

from tests.pipeline.commands import wait_until
from tests.pipeline.receiver import SECRET
from tests.pipeline.service import Service, read_states
from tests.pipeline.studies import make_plate_cases, write_case
from wavelocus.flows.registry import DEPLOYMENT_NAMES, FLOWS


def test_alarm_reaches_terminal_automation_and_url_despite_failed_delivery(service, receiver):
    trigger = {"type": "event", "posture": "Reactive", "threshold": 1, "expect": ["wavelocus.alarm.damage"]}
    automation = {"name": "on damage", "trigger": trigger, "actions": [{"type": "do-nothing"}]}
    service.api.post("/automations/", json=automation).raise_for_status()
    receiver.is_failing, cases = True, make_plate_cases(3)[0]
    for index in range(3):
        write_case(service.directory / "wing", f"c{index}", cases.isel(case=[index]))
    assert service.api.wait_for_end(run := service.api.create_run("watch/wing")) == "Completed"
    service.wait_until(lambda: "could not be delivered" in service.read_stderr(), "a delivery failed")
    receiver.is_failing = False
    [message] = service.wait_until(lambda: receiver.messages, "the message arrived")
    assert message["title"] == "Damage alarm for wing/study"
    assert re.match(r"Defect 1 at x = 1[45]\d mm, y = 2[45]\d mm is new damage.* Case c2", message["message"])
    assert service.read_stderr().count(f"{message['title']}: {message['message']}") == 1

    [event] = (each for each in service.api.list_alarm_events() if str(service.directory) in each["payload"]["study"])
    assert (event["event"], event["payload"]["case"]) == ("wavelocus.alarm.damage", "c2")
    fired = {"filter": {"event": {"name": ["prefect.automation.triggered"]}}}
    service.wait_until(lambda: service.api.post("/events/filter", json=fired).json()["events"], "the automation fired")
    overview = service.directory / "overview/structures.csv"
    service.wait_until(lambda: overview.exists() and ",damage," in overview.read_text(), "the overview showed damage")

    assert service.api.list_run_objects("logs", run)
    files = [file for name in ("home", "store", "overview") for file in (service.directory / name).rglob("*")]
    for file in files:
        with suppress(FileNotFoundError, IsADirectoryError):
            assert SECRET.encode() not in file.read_bytes(), file
    assert SECRET not in service.read_stdout() + service.read_stderr()
    assert len(receiver.messages) == 1


def test_cancelled_run_is_stopped(service, study):
    run = service.api.create_run("generate/simulate-cases", study=str(study), kind="sem", cases=10**6)
    [process] = service.wait_until(lambda: service.find_processes(run["id"]), "the run started")
    state = {"state": {"type": "CANCELLING", "name": "Cancelling"}}
    service.api.post(f"/flow_runs/{run['id']}/set_state", json=state).raise_for_status()
    assert service.api.wait_for_end(run) == "Cancelled"
    wait_until(lambda: not process.is_running(), "the run's process to end")


def test_every_flow_is_a_deployment_with_typed_parameters(service):
    assert {(each["entrypoint"].split(".")[-1], each["name"]) for each in service.api.list_objects("deployments")} == {
        ("watch", "wing"),
        *((flow, DEPLOYMENT_NAMES[flow]) for flow in FLOWS),
    }
    deployment = service.api.get("/deployments/name/wavelocus-grow/extend-dataset").json()
    assert deployment["parameter_openapi_schema"]["properties"]["cases"]["type"] == "integer"
    wrong = {"parameters": {"study": "study.yaml", "kind": "sem", "cases": "many"}}
    response = service.api.post(f"/deployments/{deployment['id']}/create_flow_run", json=wrong)
    assert response.is_client_error
    assert "'many' is not of type 'integer'" in response.text


def test_ui_shows_tasks_and_artifacts(service, run_here, study, reference_run, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    shutil.copytree(reference_run[1], tmp_path / "store")
    stages = run_here("locate", study=study, method="weighted")["stages"]
    recorded, ui, requested = service.api.get_latest_run(), service.announced["ui"], []
    service.api.wait_for_tasks(recorded, sum(stage["computed"] or 1 for stage in stages))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 1400, "height": 1000})
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        page.route(
            lambda url: not url.startswith(ui), lambda route: (requested.append(route.request.url), route.abort())
        )
        page.goto(ui)
        page.locator("input[type=password]").fill(service.credential)
        page.keyboard.press("Enter")
        expect(page.locator("input[type=password]")).to_have_count(0)
        page.goto(f"{ui}/v2/runs/flow-run/{recorded['id']}")
        page.get_by_role("tab", name="Task Runs").click()
        expect(page.get_by_text("imaging weighted 1/3")).to_be_visible()
        expect(page.get_by_text("Cached").first).to_be_visible()
        page.get_by_role("tab", name="Artifacts").click()
        expect(page.get_by_text("findings").first).to_be_visible()
        [image] = [
            artifact for artifact in service.api.list_run_objects("artifacts", recorded) if artifact["type"] == "image"
        ]
        page.goto(f"{ui}/v2/artifacts/artifact/{image['id']}")
        page.wait_for_function("document.querySelector('img[src^=\"data:image/png\"]')?.naturalWidth > 500")
    assert requested == []


def test_service_requires_credential_and_listens_only_on_loopback(service):
    from distributed import Client

    api, dashboard = service.announced["api"], service.announced["dashboard"]
    with httpx.Client(trust_env=False) as anonymous:
        assert anonymous.post(f"{api}/flow_runs/filter").status_code == 401
        assert anonymous.post(f"{api}/flow_runs/filter", auth=("wavelocus", "wrong")).status_code == 401
        assert anonymous.get(dashboard).status_code == 401
        page = {"Origin": "http://elsewhere.invalid", "Access-Control-Request-Method": "POST"}
        assert "access-control-allow-origin" not in anonymous.options(f"{api}/flow_runs/", headers=page).headers
    assert service.api.get(dashboard).status_code == 200
    assert service.api.get(dashboard, headers=page).status_code == 401
    with pytest.raises(OSError, match=r"Timed out|closed"):
        Client(service.announced["scheduler"].replace("tls://", "tcp://"), timeout=2, set_as_default=False)

    service.record_sockets()
    assert service.addresses == {"127.0.0.1"}
    assert {httpx.URL(api).port, httpx.URL(dashboard).port} < service.listening_ports
    password = service.credential.split(":")[1]
    assert not any(password in " ".join(process.cmdline()) for process in service.list_running_processes())
    assert password not in service.read_stdout() + service.read_stderr()
    assert (service.home / "up.json").stat().st_mode & 0o077 == 0


USER_METHOD = """
from dataclasses import replace

from wavelocus.methods.protocols import Method
from wavelocus.registry import load_plugin

WEIGHTED = load_plugin("methods", "weighted", Method)


def localize(images, detections, calibration):
    return [replace(each, warnings=("VERSION",)) for each in WEIGHTED.localize(images, detections, calibration)]


METHOD = replace(WEIGHTED, name="annotated", localize=localize)
"""


def test_workers_run_edited_method_from_working_directory(run, study, reference_run, tmp_path):
    shutil.copytree(reference_run[1], tmp_path / "store")
    for version in ("first", "second"):
        (tmp_path / "user_method.py").write_text(USER_METHOD.replace("VERSION", version))
        result = run("locate", study, "--method", "user_method:METHOD", cwd=tmp_path).read_result()
        assert {tuple(case["warnings"]) for case in result["cases"]} == {(version,)}
    assert {stage["name"] for stage in result["stages"] if not stage["cached"]} == {"findings", "picture"}


def test_second_service_is_rejected(service, start):
    second = start("up", "--store", service.store, env=service.env)
    assert second.wait() == 2
    assert "already running" in second.read_stderr()
    assert json.loads((service.home / "up.json").read_text())["owner"]["pid"] == service.process.pid


def test_sigint_stops_all_service_processes_while_scheduled_run_starts(migrated_home, study, tmp_path):
    shutil.copytree(migrated_home, tmp_path / "home")
    schedule = {"flow": "grow", "interval": "5 s", "study": str(study), "kind": "sem"}
    with closing(Service(tmp_path, {"growth": schedule}, workers=1)) as service:
        service.wait_until_ready()
        service.wait_until(lambda: service.find_processes("prefect.engine"), "a scheduled run started")
        os.killpg(service.process.pid, signal.SIGINT)
        assert service.wait() == 0
        service.assert_processes_ended()
        assert "Traceback" not in service.read_stderr()
    assert not (service.home / "up.json").exists()
    assert "Cancelled" in read_states(service.home, "flow_run")
    assert not {"Submitting", "Running"} & set(read_states(service.home, "flow_run"))
