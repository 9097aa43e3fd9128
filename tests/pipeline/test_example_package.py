"""The package in ``examples/acme`` is installed with pip, and its plug-ins are used by their names."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file

from tests.pipeline.studies import EXAMPLE, count_computed_blocks
from wavelocus import load_study, locate

PACKAGE = Path(__file__).parents[2] / "examples/acme"
HOLE_MM = 150, 250


@pytest.fixture(scope="module", autouse=True)
def installation(service, tmp_path_factory):
    source = shutil.copytree(PACKAGE, tmp_path_factory.mktemp("acme") / "source")
    options = "--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", service.site_directory
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)


@pytest.fixture(scope="module")
def acme_study(tmp_path_factory):
    """The plate example, in the package's file format."""
    directory, example = tmp_path_factory.mktemp("study"), load_study(EXAMPLE)
    write_acme, sampling = runpy.run_path(PACKAGE / "src/acme/reader.py")["write_acme"], example.setup.sampling
    values = yaml.safe_load(EXAMPLE.read_text()) | {"region": {"step_mm": 4}}
    for key in ("baseline", "recordings"):
        values[key] = [{"path": list(path), "file": f"{key}-{''.join(path)}.bin"} for path in example.setup.paths]
        for entry, volts in zip(values[key], getattr(example, key)["waveform"].values[0], strict=True):
            write_acme(directory / entry["file"], volts, sampling.start_us * 1e-6, sampling.step_us * 1e-6)
    (directory / "study.yaml").write_text(yaml.safe_dump(values))
    (directory / "truth.csv").write_text("case,x_mm,y_mm\nstudy,150,250\n")
    return directory / "study.yaml"


def get_position_mm(result):
    (defect,) = result["cases"][0]["defects"]
    return np.array([defect["x_mm"], defect["y_mm"]])


def test_method_and_reader_give_equal_findings_in_command_and_flow(service, acme_study, wavelocus, run, tmp_path):
    process = wavelocus(
        "locate", acme_study, "--method", "brightest", "--json", "--out", tmp_path / "out", env=service.env
    )
    assert process.returncode == 0, process.stderr
    direct = json.loads(process.stdout)
    assert (direct["method"], (tmp_path / "out/report.html").exists()) == ("brightest", True)
    assert get_position_mm(direct) == pytest.approx(HOLE_MM, abs=20)
    assert run("locate", acme_study, "--method", "brightest").read_result()["cases"] == direct["cases"]


def test_learned_method_trains_on_plugin_simulator_and_is_evaluated(acme_study, run, tmp_path):
    trained = run("train", acme_study, "--method", "shifted", "--out", tmp_path / "out").read_result()
    assert count_computed_blocks(trained["stages"])["generate"] == 1
    offset_mm = load_file(tmp_path / "out/model.safetensors")["offset_mm"]
    methods = "--method", "shifted", "--method", "weighted"
    metrics = run("evaluate", acme_study, "--truth", acme_study.with_name("truth.csv"), *methods).read_result()[
        "metrics"
    ]
    example = load_study(acme_study, readers=[runpy.run_path(PACKAGE / "src/acme/reader.py")["ACME"]])
    unshifted_mm = get_position_mm({"cases": [case.to_json() for case in locate(example, "weighted").cases]})
    assert metrics["shifted"]["mean_error_mm"] == pytest.approx(np.linalg.norm(unshifted_mm + offset_mm - HOLE_MM))
    assert metrics["shifted"]["mean_error_mm"] != metrics["weighted"]["mean_error_mm"]
