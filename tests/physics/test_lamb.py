import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial import legendre
from numpy.testing import assert_allclose

from wavelocus.configs.materials import Material
from wavelocus.errors import InputError
from wavelocus.physics.lamb import band_mhz, modes_below, speeds, wavenumber

ALUMINIUM = Material(longitudinal_m_s=6420, shear_m_s=3040)


def compute_ritz_frequencies_mhz(family, k, material, thickness_mm, term_count=40):
    """A family's frequencies at one wavenumber, from the plate's energy, not the Rayleigh-Lamb equations."""
    nodes, weights = legendre.leggauss(term_count)
    basis = np.diag(np.sqrt(np.arange(term_count) + 0.5))
    value = np.sqrt(weights)[:, None] * legendre.legval(nodes, basis).T
    slope = np.sqrt(weights)[:, None] * legendre.legval(nodes, legendre.legder(basis)).T * 2 / thickness_mm
    in_plane, out_of_plane = (slice(0, None, 2), slice(1, None, 2))[:: 1 if family == "S" else -1]
    u, du, w, dw = value[:, in_plane], slope[:, in_plane], value[:, out_of_plane], slope[:, out_of_plane]
    xx, zz, xz = np.hstack([-k * u, 0 * w]), np.hstack([0 * u, dw]), np.hstack([du, k * w])
    shear = (material.shear_m_s / 1000) ** 2
    lame = (material.longitudinal_m_s / 1000) ** 2 - 2 * shear
    energy = lame * (xx + zz).T @ (xx + zz) + shear * (2 * xx.T @ xx + 2 * zz.T @ zz + xz.T @ xz)
    return np.sqrt(np.abs(np.linalg.eigvalsh(energy))) / (2 * np.pi)


def test_speeds_match_vallen_reference(shared):
    file = shared / "outside/dispersion/vallen_aluminium_1mm.csv"
    names = file.read_text().splitlines()[7].split(",")[::2]
    columns = np.genfromtxt(file, delimiter=",", skip_header=9).T
    assert len(names) == 20
    for name, frequency, expected in zip(names, columns[::2], columns[1::2], strict=True):
        kind, mode = name.split()
        is_above_cutoff = frequency > 1.02 * band_mhz(mode, ALUMINIUM, 1)[0]
        actual = getattr(speeds(mode, frequency[is_above_cutoff], ALUMINIUM, 1), kind.lower())
        assert is_above_cutoff.sum() > 50
        assert_allclose(actual, expected[is_above_cutoff], rtol={"Phase": 1e-7, "Group": 2.5e-3}[kind], err_msg=name)


@given(poisson=st.floats(0, 0.49), thickness_mm=st.floats(0.2, 50), mhz_mm=st.floats(0.05, 12))
def test_wavenumber_and_group_speed_match_ritz_solution(poisson, thickness_mm, mhz_mm):
    material, frequency = Material.from_elastic(70, poisson, 2700), mhz_mm / thickness_mm
    for mode in modes_below(frequency, material, thickness_mm):
        k = float(wavenumber(mode, frequency, material, thickness_mm))
        if mode.startswith("SH") or not k * thickness_mm > 0.05:
            continue
        lower, centre, upper = (
            compute_ritz_frequencies_mhz(mode[0], k * factor, material, thickness_mm)[int(mode[1:].rstrip("b"))]
            for factor in (0.9999, 1, 1.0001)
        )
        assert centre == pytest.approx(frequency, rel=1e-6), mode
        group = 2 * np.pi * (upper - lower) / (2e-4 * k)
        assert speeds(mode, frequency, material, thickness_mm).group == pytest.approx(group, abs=2e-3), mode


@pytest.mark.parametrize("poisson", [0, 0.1, 0.25, 0.3, 1 / 3, 0.4, 0.45, 0.49])
def test_branches_are_continuous_and_monotonic(poisson):
    """At a Poisson's ratio of 1/3, S1 and S2 share their cut-off."""
    material, frequency = Material.from_elastic(70, poisson, 2700), np.linspace(0.01, 20, 500)
    for mode in modes_below(20, material, 1):
        low, high = band_mhz(mode, material, 1)
        k, inside = wavenumber(mode, frequency, material, 1), (low < frequency) & (frequency < high)
        assert (np.isfinite(k) == inside).all(), mode
        direction = -1 if mode.endswith("b") else 1
        assert (direction * np.diff(k[inside]) > 0).all(), mode
        assert (direction * speeds(mode, frequency[inside], material, 1).group > 0).all(), mode


@pytest.mark.parametrize("frequency_mhz", [1e-12, 1e-9, 1e-6])
def test_low_frequency_speeds_match_thin_plate_theory(frequency_mhz):
    material, thickness = Material.from_elastic(210, 0.29, 7850), 2
    extensional_speed = np.sqrt(210e9 / 7850 / (1 - 0.29**2)) / 1000
    flexural_speed = np.sqrt(2 * np.pi * frequency_mhz * extensional_speed * thickness / np.sqrt(12))
    assert_allclose(speeds("S0", frequency_mhz, material, thickness), extensional_speed, rtol=1e-6)
    assert_allclose(speeds("A0", frequency_mhz, material, thickness), [flexural_speed, 2 * flexural_speed], rtol=1e-5)


@pytest.mark.parametrize("mode", ["A0", "S0"])
def test_high_frequency_speeds_equal_rayleigh_speed(mode):
    material = Material.from_elastic(70, 0.25, 2700)
    rayleigh = material.shear_m_s / 1000 * np.sqrt(2 - 2 / np.sqrt(3))
    assert_allclose(speeds(mode, [5, 500, 50_000], material, 20), rayleigh, rtol=1e-7)


def test_backward_wave_band_spans_zero_group_speed_to_cutoff():
    low, high = band_mhz("S1b", ALUMINIUM, 1)
    assert high == pytest.approx(3.04)
    assert low == pytest.approx(
        min(compute_ritz_frequencies_mhz("S", k, ALUMINIUM, 1)[1] for k in np.linspace(1, 2, 41)), 1e-5
    )
    forward, backward = (speeds(mode, low * (1 + 1e-9), ALUMINIUM, 1) for mode in ("S1", "S1b"))
    assert forward.phase == pytest.approx(backward.phase, rel=1e-3)
    assert -1e-3 < backward.group < 0 < forward.group < 1e-3


def test_shear_horizontal_speeds_match_closed_form():
    phase, group = speeds("SH1", [1.5, 3.04], ALUMINIUM, 1)
    assert_allclose(phase, [np.nan, 3.04 / np.sqrt(0.75)])
    assert_allclose(group, [np.nan, 3.04 * np.sqrt(0.75)])
    assert_allclose(speeds("sh0", [0, 7], ALUMINIUM, 1), 3.04)


def test_wavenumber_preserves_shape_and_is_nan_for_invalid_frequency():
    k = wavenumber("A0", [[0, -1], [np.nan, 0.1]], ALUMINIUM, 1)
    assert k[0, 0] == 0
    assert np.isnan(k).tolist() == [[False, True], [True, False]]


@pytest.mark.parametrize("name", ["", "B1", "S", "A0b", "SH1b", "T(0,1)"])
def test_wavenumber_rejects_invalid_mode_name(name):
    with pytest.raises(InputError, match="not a mode"):
        wavenumber(name, 1, ALUMINIUM, 1)
