from itertools import pairwise

import numpy as np
import pytest
from scipy import optimize, special

from wavelocus.configs.specimen import Tube
from wavelocus.errors import InputError
from wavelocus.physics import lamb
from wavelocus.physics.tube import compute_curves, compute_speeds

STEEL = {"longitudinal_m_s": 5960, "shear_m_s": 3260}


def compute_gazis_matrix(order, omega, k, radii):
    """The tractions (rr, rθ, rz) on both faces, for the three Helmholtz potentials and two Bessel functions."""
    longitudinal, shear, n, rows = 5.96, 3.26, order, []
    for r in radii:
        columns = []
        for potential, speed in (("compression", longitudinal), ("axial", shear), ("transverse", shear)):
            square = (omega / speed) ** 2 - k**2
            q = np.sqrt(abs(square))
            pairs = [(special.jv, special.jvp), (special.yv, special.yvp)]
            for value, slope in pairs if square > 0 else [(special.iv, special.ivp), (special.kv, special.kvp)]:
                f, df, ddf = value(n, q * r), q * slope(n, q * r), q * q * slope(n, q * r, 2)
                # The displacement is (u cos nθ cos kz, v sin nθ cos kz, w cos nθ sin kz).
                g, dg = n * f / r, n * (df - f / r) / r
                u, du, v, dv, w, dw = {
                    "compression": (df, ddf, -g, -dg, -k * f, -k * df),
                    "axial": (g, dg, -df, -ddf, 0, 0),
                    "transverse": (k * df, k * ddf, -k * g, -k * dg, square * f, square * df),
                }[potential]
                dilatation = du + (u + n * v) / r + k * w
                columns.append(
                    [((longitudinal / shear) ** 2 - 2) * dilatation + 2 * du, dv - (v + n * u) / r, dw - k * u]
                )
        rows.append(np.transpose(columns))
    matrix = np.vstack(rows)
    return matrix / np.linalg.norm(matrix, axis=0)


@pytest.mark.parametrize(
    ("diameter", "wall", "frequency", "order"), [(168.3, 7.1, 0.04, 1), (40, 2, 0.2, 3), (20, 8, 0.45, 2)]
)
def test_flexural_modes_are_all_roots_of_gazis_determinant(diameter, wall, frequency, order):
    omega, radii = 2 * np.pi * frequency, (diameter / 2 - wall, diameter / 2)

    def compute_determinant(k, omega):
        return np.linalg.det(compute_gazis_matrix(order, omega, k, radii))

    # The Bessel functions change kind at the bulk wavenumbers, so each range between them is searched separately.
    roots = []
    for low, high in pairwise(omega / np.array([100, 5.96, 3.26, 1])):
        grid = np.linspace(1.0001 * low, 0.9999 * high, 30)
        brackets = np.flatnonzero(np.diff([compute_determinant(k, omega) > 0 for k in grid]))
        roots += [optimize.brentq(compute_determinant, grid[index], grid[index + 1], (omega,)) for index in brackets]
    roots = np.array(roots[::-1])
    group = [
        (compute_determinant(k - 1e-7, omega) - compute_determinant(k + 1e-7, omega))
        / (compute_determinant(k, omega + 1e-7) - compute_determinant(k, omega - 1e-7))
        for k in roots
    ]
    curves = compute_curves([frequency], Tube(material=STEEL, outer_diameter_mm=diameter, wall_mm=wall), order)
    family = {name: speeds for name, speeds in curves.items() if name.startswith(f"F({order},")}
    assert list(family) == [f"F({order},{number + 1})" for number in range(len(roots))]
    assert len(roots) >= 3
    assert np.ravel([speeds.phase for speeds in family.values()]) == pytest.approx(omega / roots, rel=1e-5)
    assert np.ravel([speeds.group for speeds in family.values()]) == pytest.approx(group, abs=1e-3)


def test_first_flexural_mode_approaches_beam_theory():
    tube, frequency = Tube(material="steel", outer_diameter_mm=600, wall_mm=2), np.array([0, 1e-12, 1e-8])
    phase = np.sqrt(2 * np.pi * frequency * np.sqrt(210 / 7.85) * np.hypot(300, 298) / 2)
    assert np.array(compute_speeds("f(1, 1)", frequency, tube)) == pytest.approx(
        np.outer([1, 2], phase), rel=1e-4, abs=1e-9
    )


def test_speeds_match_disperse_reference(shared):
    """The reference branches are unlabelled, so each mode must match one of them over its whole length."""
    table = np.genfromtxt(shared / "outside/dispersion/disperse_tube_axial.csv", delimiter=",", skip_header=1)
    branches = [rows[rows[:, 2] < 10] for rows in np.split(table, np.flatnonzero(np.isnan(table[:, 0])))]
    branches = [rows[:: len(rows) // 40] for rows in branches if len(rows) > 40]
    rows = np.concatenate(branches)
    curves = compute_curves(1000 * rows[:, 0], Tube(material=STEEL, outer_diameter_mm=42, wall_mm=1), max_order=1)
    for mode in ("L(0,1)", "L(0,2)", "F(1,1)", "F(1,2)", "F(1,3)"):
        errors = np.split(np.abs(curves[mode].phase / rows[:, 2] - 1), np.cumsum(list(map(len, branches[:-1]))))
        assert np.nanmin([error.max() for error in errors]) < 0.003, mode


@pytest.mark.parametrize(("diameter", "wall"), [(40, 2), (20, 8)])
def test_torsional_modes_solve_bessel_equation(diameter, wall):
    outer, inner, omega = diameter / 2, diameter / 2 - wall, 2 * np.pi * 4.4 / wall

    def compute_determinant(q):
        return special.jv(2, q * inner) * special.yv(2, q * outer) - special.jv(2, q * outer) * special.yv(2, q * inner)

    curves = compute_curves(
        np.array([omega / 2 / np.pi]), Tube(material=STEEL, outer_diameter_mm=diameter, wall_mm=wall)
    )
    assert curves["T(0,1)"].phase == curves["T(0,1)"].group == 3.26
    for order in (1, 2):
        root = optimize.brentq(compute_determinant, (order - 0.3) * np.pi / wall, (order + 0.5) * np.pi / wall)
        phase = omega / np.sqrt((omega / 3.26) ** 2 - root**2)
        assert np.ravel(curves[f"T(0,{order + 1})"]) == pytest.approx([phase, 3.26**2 / phase], rel=1e-5)


def test_speeds_approach_plate_and_bar_limits():
    tube, frequency = Tube(material=STEEL, outer_diameter_mm=4000, wall_mm=2), np.array([0.3, 1.1, 2.0])
    for mode, plate_mode in (("L(0,1)", "A0"), ("L(0,2)", "S0"), ("L(0,3)", "A1")):
        expected = np.array(lamb.speeds(plate_mode, frequency, tube.material, 2))
        assert np.array(compute_speeds(mode, frequency, tube)) == pytest.approx(expected, rel=1e-3, nan_ok=True)
    bar_speed = 3.26 * np.sqrt((3 * 5.96**2 - 4 * 3.26**2) / (5.96**2 - 3.26**2))
    for diameter in (10, 40, 600):
        low_frequency_speeds = compute_speeds(
            "l01", [0, 1e-6], Tube(material=STEEL, outer_diameter_mm=diameter, wall_mm=2)
        )
        assert np.ravel(low_frequency_speeds) == pytest.approx(bar_speed, rel=1e-3)


def test_dispersion_rejects_invalid_mode_and_frequency():
    tube = Tube(material=STEEL, outer_diameter_mm=40, wall_mm=2)
    for mode, message in (("L(1,1)", "axisymmetric"), ("F(0,1)", "flexural")):
        with pytest.raises(InputError, match=message):
            compute_speeds(mode, 0.1, tube)
    with pytest.raises(InputError, match="frequency_mhz"):
        compute_curves([0.1, np.nan], tube)
    with pytest.raises(InputError, match="up to 16300 kHz"):
        compute_curves(np.array([20.0]), tube)


def test_curves_without_wall_thickness_contain_only_first_torsional_mode():
    assert list(compute_curves(np.array([0.1]), Tube(material=STEEL, outer_diameter_mm=40))) == ["T(0,1)"]
