"""Specified defects, and the truth that simulators record."""

import numpy as np
import pytest
from scipy.signal import hilbert

from tests.simulation.ripple import PLATE, TUBE, write_planned_study
from wavelocus import InputError, load_study, simulate
from wavelocus.cli.options import parse_settings
from wavelocus.physics import lamb
from wavelocus.physics.nominal import DEFAULT_MATERIAL
from wavelocus.storage.labeled import decode_truth

NO_THICKNESS = PLATE | {"specimen": PLATE["specimen"] | {"thickness_mm": None}}
NO_ERRORS = {
    "sem": {"preset": "paper", "clutter": [0, 0], "gain_error_pct": 0, "trigger_error_us": 0, "snr_db": [200, 200]},
    "unimodal": {"second_mode": 0, "bounces": 0, "gain_error_pct": 0, "trigger_error_cycles": 0, "snr_db": [200, 200]},
}


@pytest.fixture
def simulate_defects(tmp_path):
    def simulate_study(kind, defects, case_count=1, study=None, **settings):
        loaded = load_study(write_planned_study(tmp_path, study or (TUBE if kind == "tube" else PLATE)))
        return simulate(loaded, kind, case_count=case_count, settings={"defects": defects} | settings)

    return simulate_study


def test_command_line_defects_reach_numeric_truth(simulate_defects):
    text = "[{kind: Corrosion, at_mm: [90, 60], size_mm: 12, depth_mm: 1}, {kind: crack, orientation_deg: 30}]"
    dataset = simulate_defects("sem", parse_settings([f"defects={text}"])["defects"], 2)
    flags = dict(zip(dataset["kind"].flag_values, dataset["kind"].flag_meanings.split(), strict=True))
    assert [flags[code] for code in dataset["kind"].values[1]] == ["corrosion", "crack"]
    corrosion, crack = dataset.isel(defect=0, case=1), dataset.isel(defect=1)
    values = [corrosion[name].item() for name in ("x_mm", "y_mm", "size_mm", "depth_mm", "depth_pct")]
    assert values == pytest.approx([90, 60, 12, 1, 100 / 3])
    assert crack["orientation_deg"].values == pytest.approx([30, 30])
    assert crack["x_mm"][0] != crack["x_mm"][1]


@pytest.mark.parametrize("kind", ["sem", "unimodal", "tube"])
def test_lists_of_defects_repeat_cyclically_and_drawn_ones_have_sizes(simulate_defects, kind):
    dataset = simulate_defects(kind, [[], [{}, {}], [{}]], 4)
    assert dataset["defect_count"].values.tolist() == [0, 2, 1, 0]
    is_present = [[False, False], [True, True], [True, False], [False, False]]
    for name in ("kind", "size_mm", "depth_mm"):
        assert (dataset[name] > 0).values.tolist() == is_present


@pytest.mark.parametrize("kind", ["sem", "unimodal"])
def test_echo_follows_specified_position_and_size(simulate_defects, kind):
    holes = [[{"kind": "hole", "at_mm": [100, y], "size_mm": size}] for y, size in [(50, 4), (110, 4), (50, 1)]]
    dataset = simulate_defects(kind, holes, 3, drift_pct=0, echo_error_db=0, **NO_ERRORS[kind])
    envelopes = np.abs(hilbert((dataset["waveform"] - dataset["baseline"][0]).isel(path=0)))
    near_us, far_us, _ = 1e6 * dataset["time"].values[envelopes.argmax(axis=1)]
    group_speed = float(lamb.speeds("A0", 0.2, DEFAULT_MATERIAL, 3).group)
    extra_path_mm = 2 * (np.hypot(70, 80) - np.hypot(70, 20))
    assert extra_path_mm / (far_us - near_us) == pytest.approx(group_speed, rel=0.1)
    assert envelopes[0].max() > 4 * envelopes[2].max()


def test_tube_echo_follows_specified_position_and_depth(simulate_defects):
    patch = {"kind": "corrosion", "at_mm": 900, "size_mm": 60, "span_deg": 180, "angle_deg": 45}
    patches = [[patch | {"depth_mm": depth}] for depth in (1.5, 0.05)]
    dataset = simulate_defects("tube", patches, 2, deposits_db=[90, 90], noise_db=[90, 90])
    (deep,), _ = (case.defects for case in decode_truth(dataset))
    assert (deep.kind, deep.start_mm, deep.end_mm, deep.angle_deg, deep.span_deg) == ("corrosion", 870, 930, 45, 180)
    assert (deep.depth_mm, deep.depth_pct, deep.section_loss_pct) == (1.5, 75, 37.5)
    peaks = np.abs(dataset["waveform"].values[:, 0, deep.start_sample : deep.end_sample]).max(axis=1)
    assert peaks[0] > 8 * peaks[1]


@pytest.mark.parametrize(
    ("kind", "defects", "keywords", "message"),
    [
        ("sem", 2, {}, "defects.counts: should be a list"),
        ("sem", {"x_mm": 3}, {}, "unknown key 'x_mm'. Did you mean 'at_mm'"),
        ("sem", {"kind": "mass"}, {}, "no kind 'mass'. Choose from: hole, thinning, corrosion, crack"),
        ("sem", {"at_mm": [500, 50]}, {}, r"at_mm \[500.0, 50.0\] is not on the plate"),
        ("sem", {"at_mm": 50}, {}, r"Give \[x, y\]"),
        ("sem", {"span_deg": 50}, {}, "no span_deg on a plate"),
        ("sem", {"size_mm": 900}, {}, "size_mm 900 exceeds"),
        ("sem", {"depth_mm": 4}, {}, "depth_mm 4 exceeds specimen.thickness_mm, 3"),
        ("sem", {"kind": "hole", "depth_mm": 1}, {}, "a hole is as deep as specimen.thickness_mm"),
        ("sem", {"depth_mm": 1}, {"study": NO_THICKNESS}, "depth_mm needs specimen.thickness_mm"),
        ("unimodal", {"depth_mm": 1}, {}, "no depth_mm on a plate"),
        ("unimodal", {"kind": "point", "size_mm": 1}, {}, "a point has no size_mm"),
        ("unimodal", {"kind": "hole"}, {"radius_wavelengths": [0, 0]}, "a hole needs a size_mm"),
        ("unimodal", {}, {"at_mm": [[[50, 50]]]}, "in defects or in at_mm, not in both"),
        ("tube", {"at_mm": 2500}, {}, "is not on the tube"),
        ("tube", {"at_mm": 1990, "size_mm": 50}, {}, "extends beyond a tube from 0 to 2000 mm"),
        ("tube", {"at_mm": 1500}, {"study": TUBE | {"duration_us": 600}}, "beyond the record's range"),
        ("tube", [{"size_mm": 900}] * 2, {}, "2 defects do not fit"),
    ],
)
def test_invalid_defect_is_rejected(simulate_defects, kind, defects, keywords, message):
    with pytest.raises(InputError, match=message):
        simulate_defects(kind, defects, **keywords)
