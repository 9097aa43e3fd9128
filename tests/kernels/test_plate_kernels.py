"""Each kernel of the plate methods against a naive version."""

from itertools import product

import numpy as np
import pytest
from scipy import linalg, stats

from wavelocus.families.plate.kernels import gaussian_likelihood
from wavelocus.families.plate.kernels.backprojection import backproject
from wavelocus.families.plate.kernels.importance_sampling import Candidate, maximize_log_density
from wavelocus.families.plate.kernels.ray_pairs import Scatterers, SensorLegs, join_legs
from wavelocus.families.plate.kernels.student_t_likelihood import compute_power_log_likelihood
from wavelocus.families.plate.packets import FREQUENCY_OFFSETS, PacketSpectrum, PacketTable
from wavelocus.physics.rays import (
    SH0_S0_SPEED_RATIO,
    compute_converted_fraction,
    compute_effective_length_mm,
    trace_converted_legs,
    trace_legs,
)

SAMPLE_COUNT = 30


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def packets():
    spectra = [
        PacketSpectrum(np.exp(-20 * FREQUENCY_OFFSETS**2) + 0j, dispersion * FREQUENCY_OFFSETS**2)
        for dispersion in (0, 0.5)
    ]
    return PacketTable.from_spectra(spectra, origin=2.5, sample_count=SAMPLE_COUNT, jitter=(0.2, 0.01))


@pytest.fixture
def hypotheses(rng, packets):
    rows = rng.integers(0, 2 * packets.rows_per_mode, (70, 2, 6))  # More than fit the lanes at once.
    rows[..., 0] = -1
    coda, persistence = rng.uniform(0, (0.1, 0.01), (70, 2)), rng.uniform(0.5, 0.95, 70)
    return gaussian_likelihood.Hypotheses(rows, rng.uniform(0, 50, rows.shape), coda, persistence)


def build_dense_covariance(packets, hypotheses, index, path):
    width, time = packets.width, np.arange(SAMPLE_COUNT)
    total, coda = np.zeros((SAMPLE_COUNT + 2 * width,) * 2, complex), np.zeros(SAMPLE_COUNT)
    for row, energy in zip(hypotheses.rows[index, path], hypotheses.energy[index, path], strict=True):
        first = packets.first_sample[row]
        if row >= 0 and first < SAMPLE_COUNT:
            inside = slice(first + width, first + 2 * width)
            total[inside, inside] += energy * packets.factors[row].T @ packets.factors[row].conj()
            for start in (first + width // 2, first + width // 2 + 1):
                (immediate, growing), persistence, age = (
                    hypotheses.coda[index],
                    hypotheses.persistence[index],
                    time - start,
                )
                coda += energy / 2 * (age >= 0) * (immediate + growing * age / persistence) * persistence**age
    correlation = linalg.toeplitz(np.pad(packets.correlation, (0, SAMPLE_COUNT - width)))
    return total[width:-width, width:-width] + np.sqrt(np.outer(coda, coda)) * correlation


def test_banded_likelihood_equals_dense_likelihood(rng, packets, hypotheses):
    observed = rng.standard_normal((2, SAMPLE_COUNT, 2)) @ (2, 2j)
    background = np.zeros((2, SAMPLE_COUNT, packets.width), complex)
    background[..., :2] = 1, 0.2 + 0.1j
    noise = linalg.toeplitz(np.pad(background[0, 0], (0, SAMPLE_COUNT - packets.width)))
    scores = gaussian_likelihood.compute_log_likelihood(observed, background, packets, hypotheses)
    powers = gaussian_likelihood.compute_expected_power(SAMPLE_COUNT, packets, hypotheses)
    for index, path in product((0, 17, 63, 69), range(2)):
        covariance, trace = build_dense_covariance(packets, hypotheses, index, path), observed[path]
        np.testing.assert_allclose(powers[path, :, index], covariance.diagonal().real, rtol=1e-3, atol=3e-3)
        misfit = trace.conj() @ np.linalg.solve(covariance + noise, trace)
        assert scores[index, path] == pytest.approx(-np.linalg.slogdet(covariance + noise)[1] - misfit.real, rel=2e-3)


def test_power_likelihood_equals_student_t_density(rng):
    power, background = rng.exponential(3, (3, 60)), rng.uniform(0.5, 2, (3, 60))
    profiles = rng.exponential(1, (3, 60, 40)).astype(np.float32)
    # The power of a complex t variable with four degrees of freedom has an F distribution.
    expected = stats.f.logpdf(power[..., None], 2, 4, scale=background[..., None] + 2.5 * profiles).sum(axis=(0, 1))
    np.testing.assert_allclose(compute_power_log_likelihood(power, background, profiles, 2.5), expected, rtol=1e-5)


def test_backprojection_equals_per_pixel_interpolation(rng):
    profiles, time_us = rng.random((2, 50)), 3 + 0.5 * np.arange(50)
    travel, pairs, slowness = (
        rng.uniform(0, 20, (3, 7, 9)).astype("f4"),
        np.array([[0, 1], [2, 1]]),
        np.array([1, 0.9]),
    )
    images = backproject(profiles, time_us, travel, pairs, slowness)
    for path, (source, receiver) in enumerate(pairs):
        delays = (travel[source] + travel[receiver]) * slowness[path]
        np.testing.assert_allclose(
            images[path], np.interp(delays, 2.5 + 0.5 * np.arange(52), np.pad(profiles[path], 1)), atol=1e-4
        )


def test_rectangle_legs_equal_mirror_images(rng):
    corners = np.array([0, 300, 300 + 200j, 200j])
    for sensor, point in rng.random((20, 2, 2)) @ (300, 200j):
        columns = [(0, 0, 1), (1, 0, -1), (1, 2, -1), (2, 2, 1), (2, -2, 1)]  # Bounces, offset in sizes, and sign.
        mirrored = sorted(
            (abs(complex(300 * dx + sx * sensor.real, 200 * dy + sy * sensor.imag) - point), nx + ny)
            for (nx, dx, sx), (ny, dy, sy) in product(columns, columns)
            if nx + ny <= 2
        )
        rays = trace_legs(np.array(sensor), np.array(point), np.stack([corners, np.roll(corners, -1)], axis=1))
        np.testing.assert_allclose(np.column_stack([rays.length_mm, rays.reflection_counts]), mirrored)


def test_converted_leg_minimizes_travel_time(rng):
    along = np.linspace(0, 300, 300_001)
    for sensor, point in rng.random((10, 2, 2)) @ (300, 200j):
        rays = trace_converted_legs(np.array(sensor), np.array(point), np.array([[0, 300 + 0j]]))
        shortest_mm = (np.abs(along - sensor) + np.abs(along - point) / SH0_S0_SPEED_RATIO).min()
        assert rays.length_mm[0] == pytest.approx(shortest_mm, abs=0.02)
        assert np.abs(rays.segments).sum() == pytest.approx(shortest_mm, abs=0.02)


def test_conversion_satisfies_stress_free_edge():
    for sine in (0.1, 0.5, 0.9):
        p, a, b = sine, np.sqrt(1 - sine**2), np.sqrt(SH0_S0_SPEED_RATIO**-2 - sine**2)  # Slownesses along and across.
        reflected, _ = np.linalg.solve([[2 * p * a, b**2 - p**2], [b**2 - p**2, -2 * p * b]], [2 * p * a, p**2 - b**2])
        assert compute_converted_fraction(np.array([sine]))[0] == pytest.approx(1 - reflected**2)


def test_elliptic_anisotropy_equals_coordinate_scaling(rng):
    vectors = rng.standard_normal((20, 2)) @ (1, 1j)
    stretched = np.hypot(np.sqrt(1.3) * vectors.real, np.sqrt(0.7) * vectors.imag)
    np.testing.assert_allclose(compute_effective_length_mm(vectors, np.array([0.3, 0j])), stretched)


def test_join_legs_multiplies_leg_energies(rng):
    travel, leg_energy = np.sort(rng.uniform(20, 90, (1, 1, 2, 1, 3))), rng.random((1, 1, 2, 1, 3))
    direction = np.exp(2j * np.pi * rng.random((1, 1, 2, 3)))
    scatterers = Scatterers(np.full((1, 1, 1), 4.0), np.full((1, 1, 1), 3.0), np.array([2.0]), np.zeros((1, 1)))
    rows, energy = join_legs(
        SensorLegs(travel, leg_energy, direction, np.argwhere(np.ones((3, 3)))),
        scatterers,
        np.array([[0, 1]]),
        np.ones(1),
        np.full(1, 5.0),
        130,
    )
    expected = []
    for first, second in product(range(3), repeat=2):
        time = travel[0, 0, 0, 0, first] + travel[0, 0, 1, 0, second]
        chord = 2 * abs(np.sin(np.angle(-direction[0, 0, 1, second] / direction[0, 0, 0, first]) / 2))
        if time < 130:
            energy_product = leg_energy[0, 0, 0, 0, first] * leg_energy[0, 0, 1, 0, second]
            expected.append((round(time - 4 * chord), 5 * energy_product * (1 + 3 / (1 + 4 * chord**2) ** 2)))
    assert 0 < len(expected) < 9
    np.testing.assert_allclose(np.column_stack([rows[0, 0], energy[0, 0]]), expected, rtol=1e-5)


def test_maximize_log_density_recovers_gaussian():
    target = stats.multivariate_normal([3, -2, 1], [[1, 0.6, 0], [0.6, 0.5, 0], [0, 0, 0.04]])
    candidate = maximize_log_density(target.logpdf, Candidate(np.zeros(3), np.eye(3)), iteration_count=25)
    np.testing.assert_allclose(candidate.mean, target.mean, atol=0.05)
    np.testing.assert_allclose(candidate.covariance, target.cov, atol=0.1)
