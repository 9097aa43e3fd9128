import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from wavelocus.cli import app
from wavelocus.errors import InputError

REFERENCE = "My_Package.Plugins:My_Plugin"
STAGE = {"title": "images", "key": "images/0123", "blocks": 2, "computed": 1, "cached": False, "seconds": 0.5}
CASE = {"id": "a", "damage": False, "damage_index": 1, "threshold": 2, "warnings": [], "defects": []}
WATCHED = {"cases": [], "waiting": [], "history": [1], "tracks": [], "alarms": [], "state": "no damage"}
TRIAL = {"section": "Accuracy", "label": "das", "headline": "error_mm", "metrics": {"error_mm": 1.5}, "paper": {}}


@pytest.fixture
def run_command(monkeypatch):
    """Run a command against a mock of ``run_flow``, and return the mock's arguments and the standard output."""

    def invoke_command(command, result):
        calls = []

        def run_flow(flow, parameters, **keywords):
            calls.append((flow, parameters, keywords))
            return {"stages": [STAGE], **result}

        monkeypatch.setitem(sys.modules, "wavelocus.service.session", SimpleNamespace(run_flow=run_flow))
        output = CliRunner().invoke(app, command.split(), catch_exceptions=False).stdout
        return *calls[0], output

    return invoke_command


@pytest.mark.parametrize(
    ("command", "expected", "result", "last_line"),
    [
        ("locate s --method", {"method": REFERENCE}, {"method": "m", "cases": [CASE]}, "No damage found (method: m)."),
        ("evaluate s --truth t --method", {"methods": [REFERENCE]}, {"metrics": {"m": {"f1": 1}}}, "f1  1"),
        ("watch s --method", {"method": REFERENCE}, WATCHED, "1 in the history."),
        ("train s --method", {"method": REFERENCE}, {"model": "key", "report": "page"}, "Report: page"),
        ("tune s --method", {"method": REFERENCE}, {"best": {"rate": 0.1}, "model": "key"}, "Model: key"),
        ("generate s --kind", {"kind": REFERENCE}, {"dataset": "key"}, "Dataset: key"),
        ("grow s --kind", {"kind": REFERENCE}, {"cases": 4, "batches": [1, 2], "dataset": "key"}, "2 batches: key"),
        ("reproduce", {"recipe": REFERENCE}, {"trials": [TRIAL]}, "1.5      –"),
    ],
)
def test_run_passes_reference_unchanged_and_prints_result(run_command, command, expected, result, last_line):
    flow, parameters, _, output = run_command(f"run {command} {REFERENCE}", result)
    assert flow == command.split()[0]
    assert {key: parameters[key] for key in expected} == expected
    assert "1 of 2 computed" in output
    assert output.splitlines()[-1].endswith(last_line)


def test_run_passes_common_options_and_prints_only_json(run_command):
    _, parameters, keywords, output = run_command("run locate s --store cache --workers 3 --set a=1 --json", {})
    assert parameters == {"study": Path("s"), "method": "auto", "options": {"a": 1}, "model": None, "out": None}
    assert (keywords["store"], keywords["workers"], keywords["scheduler"]) == ("cache", 3, None)
    assert json.loads(output) == {"stages": [STAGE]}


@pytest.mark.parametrize(("verdicts", "exit_code"), [([False], 0), ([None, True], 3), ([False, None], 4)])
def test_run_locate_exit_status_follows_verdicts(monkeypatch, verdicts, exit_code):
    result = {"cases": [CASE | {"damage": verdict} for verdict in verdicts]}
    monkeypatch.setitem(sys.modules, "wavelocus.service.session", SimpleNamespace(run_flow=lambda *_, **__: result))
    outcome = CliRunner().invoke(app, ["run", "locate", "s", "--json", "--fail-on-damage"], catch_exceptions=False)
    assert (outcome.exit_code, json.loads(outcome.stdout)) == (exit_code, result)


def test_run_rejects_workers_with_scheduler(run_command):
    with pytest.raises(InputError, match="not both"):
        run_command("run locate s --workers 2 --scheduler mock", {})
