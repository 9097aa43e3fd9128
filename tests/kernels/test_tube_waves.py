"""The tube transfer kernel against a dense solve of the Foldy-Lax equations with an image-source Green's function."""

import numpy as np
import pytest

from wavelocus.families.tube.simulator_waves import compute_transfer_functions

LENGTH_MM, RING_COUNT, ROUND_TRIP_COUNT = 500.0, 2, 60


def sum_image_sources(wavenumber, positions_mm, near_reflection, far_reflection):
    """Return one mode's Green's function, ``[point, point]``, truncated at ``ROUND_TRIP_COUNT`` round trips."""
    separation_mm = np.abs(np.subtract.outer(positions_mm, positions_mm))
    position_sum_mm = np.add.outer(positions_mm, positions_mm)
    rays = [
        (1, separation_mm),
        (near_reflection, position_sum_mm),
        (far_reflection, 2 * LENGTH_MM - position_sum_mm),
        (near_reflection * far_reflection, 2 * LENGTH_MM - separation_mm),
    ]
    return sum(
        gain * (near_reflection * far_reflection) ** trip * np.exp(-1j * wavenumber * (path_mm + 2 * trip * LENGTH_MM))
        for gain, path_mm in rays
        for trip in range(ROUND_TRIP_COUNT)
    )


@pytest.mark.parametrize("scatterer_count", [0, 1, 5])
def test_transfer_equals_dense_foldy_lax_solution(scatterer_count):
    rng = np.random.default_rng(scatterer_count)
    frequency_count, mode_count, point_count = 4, 3, RING_COUNT + scatterer_count
    # The last mode is evanescent, so the kernel truncates its propagation over long gaps.
    wavenumbers = rng.uniform(0.1, 0.4, (frequency_count, mode_count)) - 1j * np.array([2e-4, 5e-3, 0.1])
    weights = rng.normal(size=(frequency_count, mode_count, 2)) @ (1, 1j)
    positions_mm, reactance = rng.uniform(0, LENGTH_MM, point_count), rng.uniform(-3, 3, scatterer_count)
    mode_shapes = rng.normal(size=(mode_count, point_count, 2))
    coupling, reflections = mode_shapes @ mode_shapes.mT, rng.uniform(-1, 1, (mode_count, 2))
    actual = compute_transfer_functions(wavenumbers, weights, positions_mm, coupling, reactance, LENGTH_MM, reflections)

    rings, scatterers = slice(RING_COUNT), slice(RING_COUNT, None)
    for frequency in range(frequency_count):
        green = sum(
            weights[frequency, mode] * coupling[mode] * sum_image_sources(wavenumber, positions_mm, *reflections[mode])
            for mode, wavenumber in enumerate(wavenumbers[frequency])
        )
        strengths = np.linalg.solve(green[scatterers, scatterers] + 1j * np.diag(reactance), -green[scatterers, rings])
        expected = green[rings, rings] + green[rings, scatterers] @ strengths
        np.testing.assert_allclose(actual[frequency], expected, atol=1e-4)
