"""The dispersion of laminates, against exact solutions and numerical gradients."""

import numpy as np
import pytest
from scipy.linalg import expm

from wavelocus.configs.specimen import Plate
from wavelocus.physics import branches
from wavelocus.physics.dispersion import compute_dispersion_curves
from wavelocus.physics.elasticity import VOIGT_INDEX, get_layers
from wavelocus.physics.laminate import compute_curves, compute_modes, compute_polar_curves

CROSS_PLY, UNSYMMETRIC = [0, 90, 90, 0], [0, 45, -30]


def make_laminate(angles_deg, ply="t300-5208"):
    return Plate(layup={"ply": ply, "ply_thickness_mm": 2 / len(angles_deg), "angles_deg": angles_deg})


def compute_transfer_determinant(plate, frequency_mhz, k, angle_deg):
    """Zero at each wavenumber ``k`` at which the exact transfer matrix leaves both faces free of traction."""
    direction = np.array([np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg)), 0])
    k, transfer = k[:, None, None], np.eye(6)
    for layer in get_layers(plate):
        tensor = layer.stiffness[VOIGT_INDEX][..., VOIGT_INDEX]
        in_plane, mixed = np.einsum("j,ijkl,l", direction, tensor, direction), tensor[:, 2] @ direction
        compliance = np.linalg.inv(tensor[:, 2, :, 2])
        inertia = layer.density * (2 * np.pi * frequency_mhz) ** 2 * np.eye(3)
        # The z derivative of (displacement, traction).
        system = np.block(
            [
                [-1j * k * (compliance @ mixed), compliance + 0 * k],
                [k**2 * (in_plane - mixed.T @ compliance @ mixed) - inertia, -1j * k * (mixed.T @ compliance)],
            ]
        )
        transfer = expm(system * (layer.top_mm - layer.bottom_mm)) @ transfer
    return np.linalg.det(transfer[:, 3:, :3]).real


@pytest.mark.parametrize(("angles_deg", "angle_deg"), [(CROSS_PLY, 0), (CROSS_PLY, 30), (UNSYMMETRIC, 70)])
@pytest.mark.parametrize("frequency_mhz", [0.06, 0.85])
def test_wavenumbers_are_all_roots_of_transfer_matrix(angles_deg, angle_deg, frequency_mhz):
    plate = make_laminate(angles_deg)
    curves = compute_curves([frequency_mhz], plate, angle_deg)
    k = np.sort([2 * np.pi * frequency_mhz / speeds.phase[0] for speeds in curves.values()])
    grid = np.sort(np.r_[k * (1 - 1e-4), k * (1 + 1e-4), np.geomspace(1e-3, 1.2 * k[-1], 100)])
    sign_changes = np.flatnonzero(np.diff(compute_transfer_determinant(plate, frequency_mhz, grid, angle_deg) > 0))
    assert grid[sign_changes] == pytest.approx(k, rel=1.01e-4)


def test_isotropic_plies_match_rayleigh_lamb_modes():
    ply = {"e1_gpa": 70, "e2_gpa": 70, "g12_gpa": 70 / 2.66, "nu12": 0.33, "nu23": 0.33, "density_kg_m3": 2700}
    frequency_mhz = np.linspace(0, 3, 101)
    expected = compute_dispersion_curves(Plate(material="aluminium", thickness_mm=2), frequency_mhz)
    curves = compute_curves(frequency_mhz, make_laminate(UNSYMMETRIC, ply), angle_deg=20)
    assert list(curves) == list(expected)
    assert "S1b" in curves
    for name, (phase, group) in expected.items():
        assert curves[name].phase == pytest.approx(phase, rel=1e-4, abs=1e-9, nan_ok=True), name
        assert curves[name].group == pytest.approx(group, abs=1e-3, nan_ok=True), name
        assert np.nanmax(np.abs(curves[name].group_angle_deg - 20)) < 0.01


@pytest.mark.parametrize("angles_deg", [CROSS_PLY, UNSYMMETRIC])
def test_group_velocity_matches_gradient_of_wavenumber(angles_deg):
    plate, frequency_mhz, angle_deg, step = make_laminate(angles_deg), np.array([0.05, 0.2, 0.6]), 25, 3e-3
    curves = compute_curves(np.outer([1, 1 - step, 1 + step], frequency_mhz), plate, angle_deg)
    before, after = (compute_curves(frequency_mhz, plate, angle_deg + np.degrees(offset)) for offset in (-step, step))
    assert {"A0", "S0", "SH0", "A1", "SH1"} <= set(curves)
    for name, speeds in curves.items():
        phase, group, direction_deg = np.reshape(speeds, (3, 3, -1))
        along = 2 * step / ((1 + step) / phase[2] - (1 - step) / phase[1])
        across = along * np.log(after[name].phase / before[name].phase) / (2 * step)
        velocity = group[0] * np.exp(1j * np.radians(direction_deg[0] - angle_deg))
        np.testing.assert_allclose(velocity, along + 1j * across, rtol=3e-3, err_msg=name)


@pytest.mark.parametrize(("angles_deg", "angle_deg"), [(CROSS_PLY, 0), (CROSS_PLY, 0.01), (UNSYMMETRIC, 40)])
def test_branches_have_no_gaps_or_jumps(angles_deg, angle_deg):
    frequency_mhz = np.linspace(0, 1, 2001)
    curves = compute_curves(frequency_mhz, make_laminate(angles_deg), angle_deg)
    assert all(np.isfinite(curves[name].phase).all() for name in ("A0", "S0", "SH0"))
    for name, speeds in curves.items():
        index = np.flatnonzero(np.isfinite(speeds.phase))
        assert (np.diff(index) == 1).all(), name
        assert np.abs(np.diff(2 * np.pi * frequency_mhz[index] / speeds.phase[index])).max(initial=0) < 0.1, name


def test_sh0_across_fibres_keeps_its_name_where_s0_crosses_it():
    curves = compute_curves([0.01, 1], make_laminate([30]), angle_deg=120)
    assert curves["SH0"].phase == pytest.approx(np.sqrt(7.17 / 1.6))
    assert curves["S0"].phase[0] > curves["SH0"].phase[0] > curves["S0"].phase[1]


def test_low_frequency_speeds_match_classical_laminate_theory():
    plate, omega = make_laminate(CROSS_PLY), 2 * np.pi * 1e-6
    bending = 0
    for layer in get_layers(plate):
        plane_stress = np.linalg.inv(np.linalg.inv(layer.stiffness)[np.ix_([0, 1, 5], [0, 1, 5])])
        bending += plane_stress * (layer.top_mm**3 - layer.bottom_mm**3) / 3
    # ω² ρh = κ·D·κ, with the curvatures κ = (kx², ky², 2 kx ky).
    x, y = np.cos(np.radians(30)), np.sin(np.radians(30))
    curvature = np.array([x * x, y * y, 2 * x * y])
    direction = np.array([[x, 0, y], [0, y, x]]) @ bending @ curvature
    speeds = compute_curves([1e-6], plate, angle_deg=30)["A0"]
    assert speeds.phase == pytest.approx(omega**0.5 * (curvature @ bending @ curvature / 3.2) ** 0.25, rel=1e-5)
    assert speeds.group_angle_deg == pytest.approx(np.degrees(np.arctan2(*direction[::-1])), abs=0.01)


def test_sparse_and_dense_eigensolvers_agree(monkeypatch):
    plate = make_laminate([0, 45, -45, 90] * 4)
    dense = compute_curves([0.001, 0.3], plate, 10)
    monkeypatch.setattr(branches, "MAX_DENSE_SIZE", 0)
    np.testing.assert_allclose(list(compute_curves([0.001, 0.3], plate, 10).values()), list(dense.values()), rtol=1e-3)


def test_polar_curves_of_unsymmetric_layup_match_single_direction():
    plate = make_laminate(UNSYMMETRIC)
    expected = compute_curves([0.1, 0.2], plate, 110)
    for name, speeds in compute_polar_curves([0.1, 0.2], plate, [0, 110]).items():
        np.testing.assert_allclose(np.array(speeds)[:, 1], expected[name], rtol=1e-3)


def test_mode_interpolates_wavenumber_in_frequency_and_angle():
    plate, angle_deg = make_laminate([20]), 211.3
    expected = compute_curves([0.0612], plate, angle_deg)
    for name, mode in compute_modes(np.linspace(0.05, 0.07, 11), plate).items():
        wavenumber = mode.get_wavenumber([[0.0612]], np.radians([angle_deg, angle_deg - 180]))
        np.testing.assert_allclose(wavenumber, np.full((1, 2), 2 * np.pi * 0.0612 / expected[name].phase), rtol=2e-4)
