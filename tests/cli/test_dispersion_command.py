import json

import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

from wavelocus.cli import app
from wavelocus.cli.dispersion import parse_frequencies
from wavelocus.errors import InputError

MATERIAL = "material: {longitudinal_m_s: 6420, shear_m_s: 3040}"
LAMINATE = "shape: plate, layup: {ply: t300-5208, ply_thickness_mm: 1, angles_deg: [-20]}"


@pytest.fixture
def run_dispersion(tmp_path):
    def run_command(specimen, *arguments):
        (tmp_path / "a$b$.yaml").write_text(f"specimen: {{{specimen}}}\nrecordings: absent.nc")
        arguments = ["dispersion", str(tmp_path / "a$b$.yaml"), *map(str, arguments)]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    return run_command


def test_dispersion_lists_modes_above_cutoff(run_dispersion, tmp_path):
    plate = f"shape: plate, thickness_mm: 1, {MATERIAL}"
    modes = json.loads(run_dispersion(plate, "--khz", "0:3000:100", "--json", "--out", tmp_path / "out"))["modes"]
    assert list(modes) == ["A0", "A1", "S0", "S1", "S1b", "SH0", "SH1"]
    assert modes["A0"]["frequency_khz"] == list(range(0, 3001, 100))
    assert modes["A1"]["frequency_khz"][0] == 1600
    assert modes["SH0"]["phase_m_s"] == pytest.approx([3040] * 31)
    rows = pd.read_csv(tmp_path / "out/dispersion.csv").query("mode == 'S1b'")
    assert rows["group_m_s"].tolist() == pytest.approx(modes["S1b"]["group_m_s"])
    assert Image.open(tmp_path / "out/dispersion.png").width > 1000


def test_dispersion_prints_tube_table_at_single_frequency(run_dispersion, tmp_path):
    tube = f"shape: tube, outer_diameter_mm: 40, {MATERIAL}"
    lines = run_dispersion(tube, "--khz", 100, "--out", tmp_path / "out").splitlines()
    assert lines[1].split() == ["T(0,1)", "100", "3040.0", "3040.0", "30.40"]


def test_dispersion_lists_flexural_modes_up_to_max_order(run_dispersion):
    tube = f"shape: tube, outer_diameter_mm: 40, wall_mm: 2, {MATERIAL}"
    modes = json.loads(run_dispersion(tube, "--khz", 100, "--json", "--max-order", 1))["modes"]
    assert list(modes) == ["L(0,1)", "L(0,2)", "T(0,1)", "F(1,1)", "F(1,2)", "F(1,3)"]
    assert "F(4,1)" in run_dispersion(tube, "--khz", 100)


def test_dispersion_gives_group_direction_and_polar_plot_of_laminate(run_dispersion, tmp_path):
    lines = run_dispersion(LAMINATE, "--khz", "0:60:60", "--angle-deg", -30, "--out", tmp_path / "out").splitlines()
    rows = pd.read_csv(tmp_path / "out/dispersion.csv").query("mode == 'S0'")
    # The energy of S0 follows the fibres, which are at -20°.
    assert rows["group_angle_deg"].tolist() == pytest.approx([-20, -20], abs=1)
    assert lines[0].endswith("Group direction (°)")
    assert lines[4].split()[-1] == f"{rows['group_angle_deg'].iloc[1]:.1f}"
    assert Image.open(tmp_path / "out/dispersion-polar.png").width > 1000


@pytest.mark.parametrize(
    ("specimen", "option", "value"),
    [
        (LAMINATE, "--angle-deg", "nan"),
        (LAMINATE, "--max-order", 1),
        ("shape: tube, outer_diameter_mm: 40", "--angle-deg", 0),
    ],
)
def test_dispersion_rejects_inapplicable_option(run_dispersion, specimen, option, value):
    with pytest.raises(InputError, match=option):
        run_dispersion(specimen, "--khz", 100, option, value)


@pytest.mark.parametrize(
    ("specimen", "message"),
    [
        ("shape: plate, thickness_mm: 1", "specimen.material"),
        (f"shape: plate, {MATERIAL}", "specimen.thickness_mm"),
        (f"shape: block, {MATERIAL}", "do not disperse"),
        (f"shape: plate, thickness_mm: 1000, {MATERIAL}", "up to 61 kHz"),
        (f"shape: plate, thickness_mm: 0.003, {MATERIAL}", "thickness_mm .* metres"),
        (LAMINATE.replace("mm: 1", "mm: 50"), "laminate .* up to 146 kHz"),
    ],
)
def test_dispersion_rejects_unsupported_specimen(run_dispersion, specimen, message):
    with pytest.raises(InputError, match=f"yaml: .*{message}"):
        run_dispersion(specimen, "--khz", "100:200:50")


def test_parse_frequencies_includes_end_despite_rounding():
    assert parse_frequencies("0.1:0.3:0.1") == [0.1, 0.2, 0.3]


@pytest.mark.parametrize("text", ["", "1:2", "a:b:c", "5:1:1", "1:5:0", "-1:5:1", "1:inf:1", "nan", "1:1e300:1e-300"])
def test_parse_frequencies_rejects_invalid_range(text):
    with pytest.raises(InputError, match="--khz"):
        parse_frequencies(text)
