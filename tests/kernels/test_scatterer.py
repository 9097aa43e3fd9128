"""The scatterer kernels against dense NumPy evaluation of the echo model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from wavelocus.families.array.kernels import outline, scatterer

POINT_MM = 41.0 + 73.0j
VIEW_COUNT, DIRECT_COUNT, MODE_COUNT, PATH_COUNT, FREQUENCY_COUNT = 4, 3, 2, 12, 24
VARIANCE_FLOOR_RATIO = 1e-5
RIDGE_RATIO = 0.02
CONVERGENCE_TOLERANCE_CELLS = 0.005


def draw_complex_normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=(*shape, 2)) @ (1, 1j)


@pytest.fixture
def views():
    """Two direct modes, a mode conversion and an edge reflection. The windows of paths 0 and 1 exclude every echo."""
    omega = np.linspace(0.8, 1.6, FREQUENCY_COUNT)
    wavenumbers, slowness = np.array([omega / 5.4, 0.55 * np.sqrt(omega)]), np.array([1 / 5.4, 0.25])
    leg_modes = np.array([[0, 0], [1, 1], [0, 1], [1, 1]])
    endpoints = np.tile(25 * draw_complex_normal(0, PATH_COUNT, 2), (VIEW_COUNT, 1, 1))
    endpoints[3, :, 1] = endpoints[3, :, 1].conj() + 300j
    pulses = np.exp(-(((omega - 1.15) / 0.25) ** 2) + 1j * np.outer(np.arange(1, VIEW_COUNT + 1), omega))
    pulses /= np.linalg.norm(pulses, axis=1, keepdims=True)
    window_us = np.array([(0, 1), (900, 1000), *[(0, 1000)] * (PATH_COUNT - 2)], float)
    return scatterer.Views(
        MODE_COUNT, DIRECT_COUNT, endpoints, wavenumbers[leg_modes], slowness[leg_modes], pulses, window_us
    )


def compute_distances_mm(views, view, point):
    """Return the leg lengths, ``[path, leg]``."""
    return np.abs(point - views.endpoints[view])


def compute_recorded_mask(views, view, point):
    arrival_us = compute_distances_mm(views, view, point) @ views.slowness[view]
    return (views.window_us[:, 0] < arrival_us) & (arrival_us < views.window_us[:, 1])


def compute_phases(views, view, point):
    """Return the propagation phase, ``[path, frequency]``."""
    return compute_distances_mm(views, view, point) @ views.wavenumbers[view]


def estimate_gradient(function, point, step_mm=1e-3):
    """Return the central differences of ``function`` in x and y, stacked on axis 0."""
    return np.array([function(point + step) - function(point - step) for step in (step_mm, 1j * step_mm)]) / 2 / step_mm


def compute_scattering_vectors(views, view, point):
    """Return the phase gradient q, ``[(x, y), path, frequency]``."""
    return estimate_gradient(lambda position: compute_phases(views, view, position), point)


def compute_moments(views, view, point):
    """Return the power-weighted mean and regularized covariance of q over the recorded paths."""
    vectors = compute_scattering_vectors(views, view, point)[:, compute_recorded_mask(views, view, point)]
    power = np.abs(views.pulses[view]) ** 2
    samples, weights = vectors.reshape(2, -1), np.tile(power, vectors.shape[1])
    variance_floor = VARIANCE_FLOOR_RATIO * power @ views.wavenumbers[view, 0] ** 2
    covariance = np.cov(samples, aweights=weights, ddof=0) + variance_floor * np.eye(2)
    return np.average(samples, axis=1, weights=weights), covariance


def compute_point_response(views, view, point):
    """Return the delayed pulse, ``[path, frequency]``, or zero on paths that did not record the echo."""
    delayed_pulses = views.pulses[view] * np.exp(-1j * compute_phases(views, view, point))
    return compute_recorded_mask(views, view, point)[:, None] * delayed_pulses


def apply_matched_filter(spectra, views, view, point):
    return np.vecdot(compute_point_response(views, view, point), spectra)


def build_design_matrix(views, view, point):
    """Return ``[path, frequency, term]``: the point response times spreading times each monomial of whitened q."""
    mean, covariance = compute_moments(views, view, point)
    centered = compute_scattering_vectors(views, view, point) - mean[:, None, None]
    x, y = np.tensordot(np.linalg.inv(np.linalg.cholesky(covariance)), centered, 1)
    center_wavenumbers = views.wavenumbers[view, :, FREQUENCY_COUNT // 2]
    spreading = np.prod(1 + center_wavenumbers * compute_distances_mm(views, view, point), axis=1) ** -0.5
    response = spreading[:, None] * compute_point_response(views, view, point)
    return response[..., None] * np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], axis=-1)


@pytest.mark.parametrize("view", range(VIEW_COUNT))
def test_q_moments_equal_weighted_moments_of_phase_gradient(views, view):
    expected_mean, expected_covariance = compute_moments(views, view, POINT_MM)
    mean, xx, xy, yy = scatterer.compute_q_moments(views, view, POINT_MM)
    assert_allclose([mean.real, mean.imag], expected_mean, rtol=1e-7)
    assert_allclose([[xx, xy], [xy, yy]], expected_covariance, rtol=1e-5)


@pytest.mark.parametrize("view", range(VIEW_COUNT))
def test_matched_filter_equals_inner_product_and_numerical_gradient(views, view):
    spectra = draw_complex_normal(1, PATH_COUNT, FREQUENCY_COUNT)
    outputs, *gradient = scatterer.apply_matched_filter(spectra, views, view, POINT_MM)
    assert_allclose(outputs, apply_matched_filter(spectra, views, view, POINT_MM), atol=1e-6)
    expected_gradient = estimate_gradient(
        lambda point: apply_matched_filter(spectra, views, view, point).sum(), POINT_MM
    )
    assert_allclose(gradient, expected_gradient, atol=1e-5)


def test_matched_filter_gates_on_group_delay_of_both_legs(views):
    conversion_view = 2
    arrival_us = compute_distances_mm(views, conversion_view, POINT_MM) @ views.slowness[conversion_view]
    window_offsets_us = np.resize([(-0.01, 0.01), (0.01, 1), (-1, -0.01)], (PATH_COUNT, 2))
    views = views._replace(window_us=arrival_us[:, None] + window_offsets_us)
    spectra = draw_complex_normal(1, PATH_COUNT, FREQUENCY_COUNT)
    outputs, _, _ = scatterer.apply_matched_filter(spectra, views, conversion_view, POINT_MM)
    assert np.flatnonzero(outputs).tolist() == list(range(0, PATH_COUNT, 3))


@pytest.mark.parametrize("start_offset_mm", [0.8, -0.6j, -1.5 + 1j, 3 - 2j])
@pytest.mark.parametrize("rotation_rad", [0, np.pi / 4])
def test_refine_position_converges_to_maximum_of_focused_energy(views, start_offset_mm, rotation_rad):
    # Rotating the array makes the resolution cell oblique to the axes, so the Newton step needs the xy covariance.
    views = views._replace(endpoints=POINT_MM + (views.endpoints - POINT_MM) * np.exp(1j * rotation_rad))
    # The two modes focus at different points, so the maximum depends on their relative weights.
    spectra = compute_point_response(views, 0, POINT_MM - 1) + 0.7j * compute_point_response(views, 1, POINT_MM + 0.5j)

    def compute_energy(point):
        return sum(abs(apply_matched_filter(spectra, views, view, point).sum()) ** 2 for view in range(DIRECT_COUNT))

    optimum = optimize.minimize(
        lambda xy: -compute_energy(complex(*xy)), [POINT_MM.real, POINT_MM.imag], method="Nelder-Mead"
    )
    point, energy = scatterer.refine_position(spectra, views, POINT_MM + start_offset_mm)
    # At a distance of d resolution cells from the maximum, the energy is lower by a fraction d².
    assert compute_energy(point) == pytest.approx(-optimum.fun, rel=CONVERGENCE_TOLERANCE_CELLS**2)
    assert energy == pytest.approx(-optimum.fun, rel=1e-4)


@pytest.mark.parametrize("view", range(VIEW_COUNT))
def test_add_view_equals_design_matrix_product(views, view):
    spectra = 0.01 * draw_complex_normal(1, PATH_COUNT, FREQUENCY_COUNT)
    coefficients = draw_complex_normal(2, scatterer.TERM_COUNT)
    expected = spectra + build_design_matrix(views, view, POINT_MM) @ coefficients
    scatterer.add_view(spectra, views, view, POINT_MM, coefficients)
    assert_allclose(spectra, expected, atol=1e-7)


def test_subtract_echo_equals_sequential_ridge_regression(views):
    spectra = draw_complex_normal(1, PATH_COUNT, FREQUENCY_COUNT)
    expected_residual, expected_coefficients = spectra.flatten(), np.zeros((VIEW_COUNT, scatterer.TERM_COUNT), complex)
    for view in range(VIEW_COUNT):
        term_count = scatterer.TERM_COUNT if view < MODE_COUNT else 1
        design = build_design_matrix(views, view, POINT_MM).reshape(-1, scatterer.TERM_COUNT)[:, :term_count]
        penalty = np.sqrt(RIDGE_RATIO) * np.linalg.norm(design[:, 0]) * np.eye(term_count)[1:]
        solution = np.linalg.lstsq(np.vstack([design, penalty]), np.pad(expected_residual, (0, len(penalty))))[0]
        expected_coefficients[view, :term_count] = solution
        expected_residual -= design @ solution
    assert_allclose(scatterer.subtract_echo(spectra, views, POINT_MM), expected_coefficients, atol=1e-4)
    assert_allclose(spectra.ravel(), expected_residual, atol=1e-5)


def test_subtract_echo_leaves_spectra_unchanged_when_no_path_records_echo(views):
    spectra = draw_complex_normal(1, PATH_COUNT, FREQUENCY_COUNT)
    residual = spectra.copy()
    views = views._replace(window_us=np.tile([0.0, 1.0], (PATH_COUNT, 1)))
    assert not scatterer.subtract_echo(residual, views, POINT_MM).any()
    np.testing.assert_array_equal(residual, spectra)


def test_add_echo_adds_all_views(views):
    spectra = 0.01 * draw_complex_normal(1, PATH_COUNT, FREQUENCY_COUNT)
    coefficients = draw_complex_normal(2, VIEW_COUNT, scatterer.TERM_COUNT)
    echoes = [build_design_matrix(views, view, POINT_MM) @ coefficients[view] for view in range(VIEW_COUNT)]
    expected = spectra + sum(echoes)
    scatterer.add_echo(spectra, views, POINT_MM, coefficients)
    assert_allclose(spectra, expected, atol=1e-7)


@pytest.mark.parametrize(("semi_axis", "aspect"), [(2 + 1j, 1.0), (-5 + 9j, 1.0), (8 + 6j, 0.4), (3 - 10j, 0.0)])
def test_outline_echoes_equal_finely_sampled_kirchhoff_integral(views, semi_axis, aspect):
    indices = np.array([[1.0, 1.0], [1.3, 1.3], [1.0, 1.3]])
    angles = 2 * np.pi * (np.arange(300) + 0.5) / 300
    nodes = POINT_MM + semi_axis * (np.cos(angles) + 1j * aspect * np.sin(angles))
    normals = -1j * (np.roll(nodes, -1) - np.roll(nodes, 1)) / (4 * np.pi)
    steps_mm = np.arange(0.025, 2 * abs(semi_axis), 0.05)
    expected = np.zeros((DIRECT_COUNT, 2, PATH_COUNT, FREQUENCY_COUNT), complex)
    for node, normal in zip(nodes, normals, strict=True):
        legs = node - views.endpoints[0]
        directions = legs / np.abs(legs)
        local = (node - directions[..., None] * steps_mm - POINT_MM) / semi_axis
        chords_mm = 0.05 * np.sum((aspect * local.real) ** 2 + local.imag**2 < aspect**2, axis=-1)
        for view in range(DIRECT_COUNT):
            obliquity = (directions @ views.wavenumbers[view, :, FREQUENCY_COUNT // 2] * np.conj(normal)).real
            delays = np.exp(-1j * (chords_mm * (indices[view] - 1)) @ views.wavenumbers[view])
            weights = obliquity / np.sqrt(np.abs(legs).prod(axis=1))
            echo = weights[:, None] * delays * compute_point_response(views, view, node)
            expected[view, (obliquity > 0).astype(int), np.arange(PATH_COUNT)] += echo
    (actual,) = outline.compute_outline_echoes(
        views, np.array([POINT_MM]), np.array([semi_axis]), aspect, indices[None]
    )
    # The kernel has few nodes, and each side's integrand has a kink at the shadow boundary.
    assert np.linalg.norm(actual - expected) < 0.15 * np.linalg.norm(expected)
