import numpy as np
from numpy.testing import assert_allclose
from scipy.special import h2vp

from wavelocus.simulation.scattering import compute_scattering_coefficients


def test_hole_coefficients_satisfy_free_edge_condition():
    ka, angle, n = 2.3, np.linspace(0, np.pi, 9), np.arange(-14, 15)[:, None]
    coefficients = compute_scattering_coefficients(np.array(ka), 14)[abs(n)]
    scattered = coefficients * (-1j) ** n * h2vp(n, ka) * np.exp(1j * n * angle)
    incident = -1j * np.cos(angle) * np.exp(-1j * ka * np.cos(angle))
    assert_allclose(scattered.sum(axis=0) + incident, 0, atol=1e-5)


def test_thinning_conserves_energy_and_vanishes_at_full_thickness():
    ka = np.array([0.01, 1, 6])
    coefficients = compute_scattering_coefficients(ka, 12, thickness_ratio=0.5, refractive_index=1.3)
    assert_allclose(np.abs(1 + 2 * coefficients), 1)
    assert_allclose(compute_scattering_coefficients(ka, 12, thickness_ratio=1), 0, atol=1e-12)
