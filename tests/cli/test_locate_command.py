import json
import math
import subprocess
import sys

import numba
import pytest
from typer.testing import CliRunner

from wavelocus.cli import app
from wavelocus.cli.options import parse_settings
from wavelocus.cli.output import print_findings
from wavelocus.configs.examples import write_example
from wavelocus.errors import InputError
from wavelocus.findings import Finding, PointDefect
from wavelocus.jit import report_compilation


@pytest.fixture(scope="module")
def tube_study(tmp_path_factory):
    return write_example("tube", tmp_path_factory.mktemp("tubes"))


def run_locate(*arguments):
    return CliRunner().invoke(app, ["locate", *map(str, arguments)], catch_exceptions=False)


def test_locate_finds_hole_in_oscilloscope_files(wavelocus, shared, tmp_path):
    process = wavelocus("locate", shared / "recordings/plate-csv/study.yaml", "--json", "--out", tmp_path)
    assert process.returncode == 0, process.stderr
    document = json.loads(process.stdout)
    defect = document["cases"][0]["defects"][0]
    assert math.dist((defect["x_mm"], defect["y_mm"]), (150, 250)) < 10
    assert document["report"] == str(tmp_path / "report.html")
    assert "Inspecting with likelihood" in process.stderr
    assert {file.name for file in tmp_path.glob("[!.]*")} == {"report.html", "findings.csv", "images.nc", "case-1.png"}


def test_invalid_input_exits_with_2_without_traceback(wavelocus, tmp_path):
    process = wavelocus("locate", tmp_path / "absent.yaml", "--json")
    assert (process.returncode, process.stdout) == (2, "")
    assert "absent.yaml" in process.stderr.splitlines()[-1]
    assert "Traceback" not in process.stderr


def test_cli_starts_without_heavy_imports():
    code = "import sys, wavelocus.cli; print(*{'numpy', 'pydantic', 'matplotlib', 'prefect'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.split() == []


def test_direct_command_does_not_import_dask(tube_study):
    code = "import atexit, sys, wavelocus.cli as c; atexit.register(lambda: print(sys.modules.get('dask'))); c.main()"
    process = subprocess.run(
        [sys.executable, "-c", code, "show", tube_study.with_name("cases.nc")], capture_output=True, text=True
    )
    assert (process.returncode, process.stderr, process.stdout.splitlines()[-1]) == (0, "", "None")


def test_locate_loads_method_reference_whose_module_imports_dask(wavelocus, tube_study, tmp_path):
    (tmp_path / "My_Methods.py").write_text(
        "import dataclasses, dask\n"
        "from wavelocus.families.tube.echo import ECHO\n"
        "My_Echo = dataclasses.replace(ECHO, name='my-echo')\n"
    )
    process = wavelocus("locate", tube_study, "--method", "My_Methods:My_Echo", "--json", cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout) == json.loads(run_locate(tube_study, "--json").stdout) | {"method": "my-echo"}


def test_compilation_is_reported_once():
    kernel, messages = numba.njit(lambda value: value + 1), []
    for _ in range(2):
        with report_compilation(messages.append):
            assert (kernel(1), kernel(1.5)) == (2, 2.5)
        assert len(messages) == 1


def test_uncacheable_kernel_error_names_cache_variable():
    with pytest.raises(InputError, match="NUMBA_CACHE_DIR"), report_compilation(print):
        numba.njit(cache=True)(eval("lambda: 0"))


def test_case_option_does_not_change_findings(tube_study):
    cases = json.loads(run_locate(tube_study, "--json").stdout)["cases"]
    assert json.loads(run_locate(tube_study, "--json", "--case", cases[2]["id"]).stdout)["cases"] == [cases[2]]
    with pytest.raises(InputError, match="has no case 'absent'"):
        run_locate(tube_study, "--case", "absent")


def test_set_option_parses_yaml_and_reaches_method(tube_study):
    assert parse_settings(["Band_khz = [150, 400]", "mode=S0"]) == {"band_khz": [150, 400], "mode": "S0"}
    for assignment in ("mode", "=1", "mode=", "band=[1"):
        with pytest.raises(InputError, match="write KEY=VALUE"):
            parse_settings([assignment])
    with pytest.raises(InputError, match="no_such_option"):
        run_locate(tube_study, "--set", "no_such_option=1")


def test_print_findings_escapes_ids_and_marks_inconclusive_cases(capsys):
    common_warning = "The baseline is short."
    findings = [
        Finding("[red]\x1b[2J", (PointDefect(1, 2, 3), PointDefect(40, 50, 6)), True, 1234.5, 3, (common_warning,)),
        Finding("b", (), True, 0.5, 3, (common_warning,)),
        Finding("c", judged=False, warnings=("No path works.", common_warning)),
    ]
    print_findings("likelihood", findings)
    assert capsys.readouterr().out.splitlines() == [
        "Case          Verdict     x (mm)  y (mm)  95 % radius (mm)  Damage index  Threshold",
        r"[red]\x1b[2J  damage         1.0     2.0               3.0          1234          3",
        "                            40.0    50.0               6.0",
        "b             no damage                                              0.5          3",
        "c             not judged",
        "",
        "Warning: The baseline is short.",
        "Warning (c): No path works.",
        "Damage found in 1 of 3 cases; 1 could not be judged (method: likelihood).",
    ]
    print_findings("likelihood", findings[1:])
    assert "No damage found in 1 case; 1 could not be judged" in capsys.readouterr().out
