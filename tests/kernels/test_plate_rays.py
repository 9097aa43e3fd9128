"""Ray directions, incidence angles and far-rim echoes against mirror images and brute force."""

from itertools import product

import numpy as np
from numpy.testing import assert_allclose

from wavelocus.families.plate.kernels.ray_pairs import Scatterers, SensorLegs, join_legs
from wavelocus.physics.rays import MAX_CONVERTED_LEG_COUNT, SH0_S0_SPEED_RATIO, trace_converted_legs, trace_legs


def build_edges(corners):
    return np.stack([corners, np.roll(corners, -1)], axis=1)


def test_leg_segments_obey_law_of_reflection():
    edges = build_edges(np.array([0, 300, 300 + 200j, 200j]))
    for sensor, point in np.random.default_rng(0).random((10, 2, 2)) @ (300, 200j):
        rays = trace_legs(np.array(sensor), np.array(point), edges)
        assert_allclose(rays.segments.sum(axis=1), point - sensor)
        assert_allclose(np.abs(rays.segments).sum(axis=1), rays.length_mm)
        assert np.bincount(rays.reflection_counts).tolist() == [1, 4, 8]
        for ray, reflection in np.argwhere(rays.incidence_sines >= 0):
            vertex = point - rays.segments[ray, : reflection + 1].sum()
            [(start, end)] = edges[np.abs(((vertex - edges[:, 0]) / np.diff(edges)[:, 0]).imag) < 1e-9]
            # Unit directions in the frame whose real axis is the reflecting edge.
            outgoing, incoming = np.sign(rays.segments[ray, reflection : reflection + 2] / (end - start))
            assert_allclose(outgoing, incoming.conjugate(), atol=1e-8)
            assert_allclose(rays.incidence_sines[ray, reflection], abs(incoming.real), atol=1e-8)


def test_converted_legs_are_fastest_paths_over_all_edges():
    edges = build_edges(200 * np.exp(2j * np.pi * (np.arange(6) + 0.2) / 6))
    for sensor, point in np.random.default_rng(0).uniform(-90, 90, (10, 2, 2)) @ (1, 1j):
        expected = []
        for start, end in edges:
            vertices = np.linspace(start, end, 20_001)
            lengths_mm = np.abs(vertices - sensor) + np.abs(point - vertices) / SH0_S0_SPEED_RATIO
            if 0 < (index := lengths_mm.argmin()) < len(vertices) - 1:
                incoming, outgoing = vertices[index] - sensor, (point - vertices[index]) / SH0_S0_SPEED_RATIO
                expected.append((lengths_mm[index], outgoing, incoming, abs(np.sign(incoming / (end - start)).real)))
        expected = np.array(sorted(expected)[:MAX_CONVERTED_LEG_COUNT])
        rays = trace_converted_legs(np.array(sensor), np.array(point), edges)
        rays = rays[np.argsort(rays.length_mm)[: np.isfinite(rays.length_mm).sum()]]
        assert_allclose(np.column_stack([rays.length_mm, rays.segments[:, :2]]), expected[:, :3], atol=0.02)
        assert_allclose(rays.incidence_sines[:, 0], expected[:, 3], atol=1e-4)


def test_join_equals_enumeration_over_defects_modes_and_rims():
    rng, rows_per_mode = np.random.default_rng(0), 130
    shape = hypothesis_count, defect_count, sensor_count, mode_count, leg_count = 2, 2, 3, 2, 4
    travel, leg_energy = rng.uniform(1, 90, shape), rng.random(shape) * (rng.random(shape) < 0.9)
    direction = np.exp(2j * np.pi * rng.random((hypothesis_count, defect_count, sensor_count, leg_count)))
    radius, forward_gain = rng.uniform(1, 8, (2, hypothesis_count, defect_count, mode_count))
    lobe_sharpness, far_fractions = np.array([2.0, 0.7]), np.array([[0.3, 0], [0.1, 0.6]])
    pairs, slowness, gain = np.array([[0, 1], [2, 0]]), np.array([1.1, 0.9]), np.array([5.0, 2.0])
    sensor_legs = SensorLegs(travel, leg_energy, direction, np.argwhere(np.ones((leg_count, leg_count))))
    scatterers = Scatterers(radius, forward_gain, lobe_sharpness, far_fractions)
    rows, energies = join_legs(sensor_legs, scatterers, pairs, slowness, gain, rows_per_mode)

    for hypothesis, path in np.ndindex(hypothesis_count, len(pairs)):
        expected = np.zeros((mode_count, rows_per_mode))
        for defect, mode, leg_pair in product(range(defect_count), range(mode_count), sensor_legs.leg_pairs):
            delay = travel[hypothesis, defect, pairs[path], mode, leg_pair].sum()
            if delay * slowness[path] >= rows_per_mode:
                continue
            incident, reversed_scattered = direction[hypothesis, defect, pairs[path], leg_pair]
            chord = 2 * abs(np.sin(np.angle(-reversed_scattered / incident) / 2))
            directivity = 1 + forward_gain[hypothesis, defect, mode] / (1 + (chord * lobe_sharpness[mode]) ** 2) ** 2
            energy = gain[path] * directivity * leg_energy[hypothesis, defect, pairs[path], mode, leg_pair].prod()
            far_fraction = far_fractions[hypothesis, defect] * (leg_pair.sum() < 4)
            for offset_radii, fraction in (-1, 1 - far_fraction), (2.5, far_fraction):
                arrival = (delay + offset_radii * chord * radius[hypothesis, defect, mode]) * slowness[path]
                expected[mode, np.abs(np.arange(rows_per_mode) - arrival).argmin()] += fraction * energy
        is_valid = rows[hypothesis, path] >= 0
        actual = np.bincount(rows[hypothesis, path, is_valid], energies[hypothesis, path, is_valid], expected.size)
        assert_allclose(actual, expected.ravel(), rtol=1e-5)
