"""Two rings of segments: sides, angles, section loss, welds, several frequencies, baselines and the report."""

import re

import numpy as np
import pytest
import xarray as xr
import yaml
from pytest import approx  # noqa: PT013

import wavelocus
from tests.scoring import assert_within_limits
from tests.tube.synthetic_rings import (
    Edge,
    list_centres_mm,
    locate_traces,
    make_patch,
    make_pipe_setup,
    simulate_rings,
)
from wavelocus.errors import InputError
from wavelocus.families.tube.segments import estimate_gains

SETUP = make_pipe_setup()
WELD = make_patch(3491, 3509, -0.3)
WELDED = make_pipe_setup(features=[{"kind": "weld", "at_mm": 3500}])
BEHIND, AHEAD = make_patch(900, 925, 0.4, 250, 70), make_patch(2900, 2955, 0.5, 30, 90)


def locate_edges(setup, edges, **keywords):
    return locate_traces(setup, simulate_rings(setup, edges, **keywords)).cases[0]


@pytest.mark.parametrize("overrides", [{}, {"segment_count": 4}, {"segment_count": 11}, {"sources": "A"}])
def test_side_angle_and_section_loss_match_scatterers(overrides):
    ahead, behind = locate_edges(make_pipe_setup(**overrides), BEHIND + AHEAD).defects
    assert (behind.side, ahead.side) == ("behind", "ahead")
    assert (behind.start_mm, behind.end_mm, ahead.start_mm, ahead.end_mm) == approx((900, 925, 2900, 2955), abs=8)
    assert (behind.angle_deg, ahead.angle_deg) == approx((250, 30), abs=4)
    assert (behind.section_loss_pct, ahead.section_loss_pct) == approx((40 * 70 / 360, 50 * 90 / 360), rel=0.25)
    assert (behind.severity, ahead.severity) == ("medium", "severe")


@pytest.mark.parametrize("gap_mm", [10, 20, 28, 40.25, 50, 60, 300])
def test_whole_rings_resolve_side_at_any_usable_spacing(gap_mm):
    finding = locate_edges(make_pipe_setup(segment_count=None, gap_mm=gap_mm), BEHIND + make_patch(3600, 3620, 0.4))
    assert list_centres_mm(finding) == approx([912, 3610], abs=20)
    assert {defect.angle_deg for defect in finding.defects} == {None}


def test_section_loss_is_independent_of_edge_interference():
    peak, null = (
        locate_edges(SETUP, make_patch(3000, 3000 + length_mm, 0.4, 90, 72)).defects[0] for length_mm in (20, 40)
    )
    assert peak.reflection_pct > 2.5 * null.reflection_pct
    assert (peak.section_loss_pct, null.section_loss_pct) == approx((8, 8), rel=0.25)


def test_severity_thresholds_are_options():
    traces = simulate_rings(SETUP, BEHIND)
    assert locate_traces(SETUP, traces, medium_loss_pct=20, severe_loss_pct=30).cases[0].defects[0].severity == "minor"
    with pytest.raises(InputError, match="must not exceed severe_loss_pct"):
        locate_traces(SETUP, traces, medium_loss_pct=20)


def test_gains_come_from_shared_echo_and_ignore_uneven_one():
    rng, samples = np.random.default_rng(0), np.arange(200)
    expected = rng.uniform(0.7, 1.3, 8) * [1, 1, -1, 1, 1, 1, 1, 1]
    shared, uneven = (np.exp(-(((samples - centre) / 5.0) ** 2)) for centre in (150, 60))
    signals = expected[:, None] * (0.3 * shared + np.outer(rng.normal(size=8), uneven)) + 1e-3 * rng.normal(
        size=(8, 200)
    )
    assert estimate_gains(signals, 5) == approx(expected / np.abs(expected).mean(), abs=0.02)


def test_dead_segment_is_named_and_causes_no_false_alarm():
    undamaged, damaged = (simulate_rings(WELDED, edges) for edges in (WELD, WELD + BEHIND))
    undamaged[[2, 18]] = damaged[[2, 18]] = 0
    undamaged, damaged = locate_traces(WELDED, undamaged, damaged).cases
    assert (undamaged.damage, undamaged.warnings[0]) == (False, "Paths A-A3, B-A3 are left out: each is dead.")
    assert [defect.angle_deg for defect in damaged.defects] == approx([250], abs=8)


def test_defect_at_known_weld_is_told_from_undamaged_weld():
    assert locate_edges(WELDED, WELD).damage is False
    (defect,) = locate_edges(WELDED, WELD + make_patch(3490, 3510, 0.4, 120, 70)).defects
    assert (defect.start_mm, defect.angle_deg) == approx((3490, 120), abs=12)
    (defect,) = locate_edges(WELDED, [Edge(3500, 0.7)]).defects
    assert (defect.start_mm, defect.angle_deg) == (approx(3500, abs=5), None)


def test_unlisted_weld_is_told_from_groove():
    weld, groove = (locate_edges(SETUP, make_patch(3491, 3509, depth)) for depth in (-0.3, 0.2))
    assert weld.damage is False
    assert re.search(r"at (349|350)\d mm is axisymmetric", weld.warnings[0])
    assert [(defect.section_loss_pct, defect.angle_deg) for defect in groove.defects] == [(approx(20, rel=0.25), None)]


def test_known_welds_give_attenuation_without_end_echo():
    welds = [{"kind": "weld", "at_mm": at_mm, "reflection_pct": 15} for at_mm in (2800, 5200)]
    setup = make_pipe_setup(length_mm=None, features=welds)
    edges = [Edge(2800, 0.15), Edge(5200, 0.15), Edge(4300, 0.3, 45, 60)]
    (defect,) = locate_edges(setup, edges, ends_mm=(), loss_db_m=3).defects
    assert defect.reflection_pct == approx(30 * 60 / 360, rel=0.15)


def test_second_frequency_finds_defect_whose_edges_cancel():
    setups = [make_pipe_setup(segment_count=None, khz=khz) for khz in (40, 28)]
    noise = 0.018 * np.random.default_rng(0).normal(size=(8, 950))
    paths = [*setups[0].paths, *((f"{source}@28kHz", receiver) for source, receiver in setups[1].paths)]
    damaged, undamaged = (
        np.vstack([simulate_rings(setup, edges) for setup in setups]) + noise
        for edges in (make_patch(3200, 3240, 0.22, 0, 70), [])
    )
    assert locate_traces(setups[0], damaged[:4]).cases[0].damage is False
    damaged, undamaged = locate_traces(setups[0], damaged, undamaged, paths=paths).cases
    assert (list_centres_mm(damaged), undamaged.damage) == (approx([3220], abs=30), False)


def test_baseline_reveals_defect_below_clutter():
    rng = np.random.default_rng(0)
    rough = [Edge(*row, 60) for row in rng.uniform((2300, -0.1, 0), (4700, 0.1, 360), (60, 3))]
    setup, defect = make_pipe_setup(segment_count=6, sources="A"), [Edge(3333, 0.06, 200, 60)]
    baseline, undamaged, damaged = (
        simulate_rings(setup, rough + new) + 1e-3 * rng.normal(size=(12, 950)) for new in ([], [], defect)
    )
    assert approx(3333, abs=60) not in list_centres_mm(locate_traces(setup, damaged).cases[0])
    undamaged, damaged = locate_traces(setup, undamaged, damaged, baseline=[baseline]).cases
    assert undamaged.damage is False
    assert [(defect.start_mm, defect.angle_deg) for defect in damaged.defects] == [approx((3333, 200), abs=15)]


def test_wall_image_peaks_at_defect_and_report_ranks_by_section_loss(tmp_path):
    cases = (simulate_rings(SETUP, edges) for edges in (make_patch(2600, 2620, 0.15, 90, 50), [], AHEAD))
    result = locate_traces(SETUP, *cases)
    wall = result.imaging["wall"].isel(case=2).sel(distance=slice(2300, 4600))
    peak = wall[wall.argmax(...)]
    assert (peak["distance"].item(), peak["angle"].item()) == approx((2927, 30), abs=15)
    page = wavelocus.write_report(result, tmp_path).read_text()
    assert "in 2, the case with the highest section loss" in page
    assert "unrolled wall" in page
    assert page.index('href="#case-3"') < page.index('href="#case-1"') < page.index('href="#case-2"')
    with xr.open_dataset(tmp_path / "images.nc") as images:
        assert images["wall"].dims == ("case", "angle", "distance")


def test_ray_simulator_gives_segments_the_true_angle(tmp_path):
    keys = SETUP.model_dump(mode="json", include={"specimen", "sensors_mm", "segment_count", "excitation"})
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(keys))
    study = wavelocus.load_study(tmp_path / "study.yaml")
    spec = {"kind": "corrosion", "at_mm": 3000, "size_mm": 24, "depth_mm": 3, "angle_deg": 100, "span_deg": 90}
    dataset = wavelocus.simulate(study, "tube", case_count=1, settings={"defects": [spec]})
    defect = wavelocus.locate(study, simulated=dataset).cases[0].defects[0]
    assert ((defect.start_mm + defect.end_mm) / 2, defect.angle_deg) == approx((3000, 100), abs=12)


@pytest.mark.parametrize(
    ("name", "study_file", "limits"),
    [
        (
            "recordings/pipe-rings",
            "study.yaml",
            "found_pct>=95 found_error_mm<=15 angle_error_deg<=10 section_loss_error_pct<=25 extra_per_case<=0.15 "
            "false_alarm_pct<=0",
        ),
        ("recordings/pipe-rings", "study-summed.yaml", "found_pct>=90 extra_per_case<=0.15"),
        (
            "measured/pipe-notches",
            "study.yaml",
            "detected_pct>=100 false_alarm_pct<=0 found_pct>=85 angle_error_deg<=20",
        ),
    ],
)
def test_reference_pipes_meet_accuracy_limits(shared, name, study_file, limits):
    assert_within_limits(shared, name, limits, study_file=study_file)


def test_measured_monitoring_detects_every_damaged_shot(shared):
    shots = xr.load_dataset(shared / "outside/pipe-monitoring/shots.nc")
    baseline, later = shots.isel(shot=slice(0, 120, 4)), shots.isel(shot=slice(121, None, 5))
    specimen = {"shape": "tube", "material": "steel", "outer_diameter_mm": 200}
    study = wavelocus.make_study(later, baseline, specimen=specimen, excitation={"frequency_khz": 24, "cycles": 8})
    alarms = np.array([case.damage is not False for case in wavelocus.locate(study).cases])
    is_damaged = later["damaged"].values > 0
    assert alarms[is_damaged].all()
    assert alarms[~is_damaged].mean() <= 0.05
