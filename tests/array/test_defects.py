"""The 95 % region, the size of an extended defect, and a block's back wall."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from tests.array.helpers import assert_defects_match, make_block_setup, make_setup, modify_traces, simulate_study
from wavelocus import locate
from wavelocus.families.array import simulator
from wavelocus.signals.burst import make_burst
from wavelocus.simulation.scattering import compute_scattering_coefficients

WAVELENGTH_MM = 8.65
"""Of A0 in the paper's plate."""
BLOCK_HOLE = [(-3, 14)]
EXACT_SETTINGS = {"speed_error_pct": 0, "trigger_error_cycles": 0, "gain_error_pct": 0}


def test_region_contains_hole_and_widens_with_phase_error():
    positions = np.random.default_rng(0).uniform((-80, 110), (80, 190), (10, 1, 2))
    median_radii_mm = []
    for error_rad in (0, 0.6):
        study = simulate_study(make_setup(), *positions.tolist(), echo_error_rad=error_rad)
        defects = [finding.defects[0] for finding in locate(study).cases]
        errors_mm = np.linalg.norm([(each.x_mm, each.y_mm) for each in defects] - positions[:, 0], axis=1)
        radii_mm = np.array([each.radius95_mm for each in defects])
        assert np.sum(errors_mm > radii_mm) <= 1
        assert not any(each.size_mm for each in defects)
        median_radii_mm.append(np.median(radii_mm))
    assert 1.25 * median_radii_mm[0] < median_radii_mm[1] < WAVELENGTH_MM


@pytest.mark.parametrize(("centre", "size_mm"), [((10, 140), 20), ((-50, 160), 28)])
def test_thinned_disc_is_listed_once_at_its_centre_with_its_size(monkeypatch, centre, size_mm):
    """The echo is the partial-wave series of a penetrable disc, which the Kirchhoff model only approximates."""
    thinned_disc = partial(compute_scattering_coefficients, thickness_ratio=0.4, refractive_index=1.25)
    monkeypatch.setattr(simulator, "compute_scattering_coefficients", thinned_disc)
    radius_wavelengths = (size_mm / 2 / WAVELENGTH_MM,) * 2
    study = simulate_study(make_setup(), [centre], radius_wavelengths=radius_wavelengths, second_mode=0)
    (finding,) = locate(study).cases
    assert_defects_match(finding, [centre], size_mm / 6)
    (defect,) = finding.defects
    assert defect.size_mm == pytest.approx(size_mm, rel=0.25)
    assert defect.size_range_mm[0] < size_mm < defect.size_range_mm[1]


def test_two_holes_in_line_are_not_one_extended_defect():
    holes = [(0, 130), (0, 155)]
    assert_defects_match(locate(simulate_study(make_setup(), holes)).cases[0], holes, 2.5)


@pytest.fixture(scope="module")
def block_study():
    return simulate_study(make_block_setup("half", pitch_mm=1.2), BLOCK_HOLE, [], **EXACT_SETTINGS)


def add_plane_echo(study, depth_mm, fields, tilt_deg=0, half_width_mm=np.inf):
    """Add the echo of each source's mirror image, on the paths whose midpoint is within ``half_width_mm`` of x = 0."""
    setup, direction = study.setup, np.exp(1j * np.radians(tilt_deg))
    sources, receivers = (setup.positions_mm @ (1, 1j))[setup.pairs].T
    images = 1j * depth_mm + direction * np.conj((sources - 1j * depth_mm) / direction)
    delays_us = 1000 * np.abs(images - receivers) / setup.specimen.material.longitudinal_m_s
    echo = make_burst(setup.excitation, setup.sampling.time_us - delays_us[:, None])
    echo *= (
        0.3
        * np.abs(study.baseline["waveform"].values).max()
        * (np.abs(sources + receivers) < 2 * half_width_mm)[:, None]
    )
    for field in fields:
        study = modify_traces(study, lambda traces: np.add(traces, echo, out=traces), field)
    return study


@pytest.mark.parametrize("has_baseline", [True, False])
@pytest.mark.parametrize("tilt_deg", [0, 4])
def test_back_wall_is_a_warning_and_not_a_defect(block_study, tilt_deg, has_baseline):
    study = add_plane_echo(block_study, 22, ["recordings", "baseline"], tilt_deg)
    damaged, undamaged = locate(study if has_baseline else replace(study, baseline=None)).cases
    assert_defects_match(damaged, BLOCK_HOLE, 0.5)
    assert_defects_match(undamaged, [], 0)
    depth_mm = re.search(r"y = ([\d.]+) mm is taken for the back wall", " ".join(undamaged.warnings))[1]
    assert float(depth_mm) == pytest.approx(22, abs=0.3)


def test_plane_reflector_is_damage_if_new_or_narrower_than_aperture(block_study):
    new = add_plane_echo(block_study, 22, ["recordings"])
    narrow = replace(add_plane_echo(block_study, 22, ["recordings"], half_width_mm=3.5), baseline=None)
    for study in (new, narrow):
        assert locate(study).cases[1].defects[0].y_mm == pytest.approx(22, abs=1)


def test_back_wall_that_hides_most_of_region_is_inconclusive(block_study):
    study = replace(add_plane_echo(block_study, 15, ["recordings"]), baseline=None)
    assert locate(study).cases[1].damage is None
