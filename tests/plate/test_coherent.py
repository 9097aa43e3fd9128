"""The coherent model's parts against theory and naive versions, and the sizes that it gives."""

import json
import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import yaml

import wavelocus
from tests.plate.fullwave import Flaw
from wavelocus.configs.specimen import Plate
from wavelocus.errors import InputError
from wavelocus.families.plate.coherent.scan import accumulate_leg_pairs
from wavelocus.findings import Finding, PointDefect
from wavelocus.methods.combination import combine_findings
from wavelocus.physics import lamb
from wavelocus.physics.elasticity import get_layers
from wavelocus.physics.geometry import compute_feature_distances, is_on_specimen, measure_overlaps
from wavelocus.simulation.disc_scattering import compute_disc_scattering, find_bending_wavenumber
from wavelocus.simulation.fullwave.flaws import STEEL, thin_wall
from wavelocus.simulation.fullwave.section import ThicknessBasis, Wall

PLATE = Plate(material="aluminium", thickness_mm=3)
WALL, BASIS, OMEGA = Wall(get_layers(PLATE)), ThicknessBasis(3, 2, 3), 2 * np.pi * 0.15


def test_bending_wavenumber_matches_rayleigh_lamb():
    expected = lamb.wavenumber("A0", 0.15, PLATE.material, 3)
    assert find_bending_wavenumber(BASIS, WALL, OMEGA) == pytest.approx(expected, rel=2e-3)


def test_disc_scattering_conserves_energy_and_is_reciprocal():
    """Order 0 radiates no SH0, so A0 and S0 carry all of the energy."""
    patches = [WALL, Wall(()), thin_wall(1)(WALL), WALL.add_layers([STEEL], 1)]
    coefficients = compute_disc_scattering(BASIS, WALL, patches, OMEGA, np.array([2.0, 9.0]), 4)
    scattering = np.eye(2) + 2 * coefficients[:, :, 0]
    assert np.abs(scattering.conj().swapaxes(-1, -2) @ scattering - np.eye(2)).max() < 1e-3
    assert np.abs(coefficients - coefficients.swapaxes(-1, -2)).max() < 1e-3
    conversion = np.abs(coefficients[..., 0, 1]).max(axis=(1, 2))
    assert np.abs(coefficients[0]).max() + conversion[1] < 1e-5 < 0.01 < conversion[2:].min()


def test_leg_pair_kernel_matches_naive_sums():
    rng, shape = np.random.default_rng(0), (4, 3, 5)

    def draw_complex(size):
        return (rng.normal(size=size) + 1j * rng.normal(size=size)).astype(np.complex64)

    first, second = (
        (np.sort(rng.uniform(0, 15, shape)).astype(np.float32), draw_complex(shape), rng.integers(0, 8, shape, np.int8))
        for _ in range(2)
    )
    pairs, correlation, energy = np.array([[0, 1], [2, 1]]), draw_complex((2, 20)), rng.random((2, 20), np.float32)
    sums, norms, expected = np.zeros((4, 8), np.complex64), np.zeros((4, 8), np.float32), np.zeros((2, 4, 8), complex)
    accumulate_leg_pairs(first, second, pairs, correlation, energy, sums, norms)
    for point, path, i, j in np.ndindex(4, 2, 5, 5):
        a, b = (point, pairs[path, 0], i), (point, pairs[path, 1], j)
        if (row := round(first[0][a] + second[0][b])) < 20:
            gain, angle = first[1][a] * second[1][b], abs(first[2][a] - second[2][b])
            expected[:, point, angle] += gain.conjugate() * correlation[path, row], abs(gain) ** 2 * energy[path, row]
    np.testing.assert_allclose([sums, norms], expected, atol=1e-4)


def test_overlaps_match_sampled_segments():
    corners = [(0, 0), (6, 0), (6, 2), (2, 2), (2, 6), (0, 6)]
    starts, ends = np.random.default_rng(0).uniform(-2, 8, (2, 40, 2))
    samples = starts[:, None] + np.linspace(0, 1, 4001)[:, None] * (ends - starts)[:, None]
    is_inside, spans = is_on_specimen(Plate(outline_mm=corners), samples), (ends - starts) @ (1, 1j)
    lengths, counts = measure_overlaps(starts @ (1, 1j), spans, np.array(corners) @ (1, 1j))
    np.testing.assert_allclose(lengths, is_inside.mean(axis=1) * np.abs(spans), atol=0.02)
    np.testing.assert_array_equal(counts, np.diff(is_inside).sum(axis=1))


def test_feature_distances_are_to_nearest_boundary():
    stiffener = {"kind": "stiffener", "outline_mm": [(20, 0), (30, 0), (30, 50), (20, 50)], "thickness_mm": 1}
    plate = Plate(features=[{"kind": "hole", "at_mm": (0, 0), "diameter_mm": 6}, stiffener])
    assert compute_feature_distances(plate, np.array([5j, 24 + 20j, 33 + 54j])) == pytest.approx([2, 4, 5])


@pytest.fixture(scope="module")
def locator(plate, simulate):
    return wavelocus.Locator(plate.make_study(*[plate.add_instrument_errors(simulate(), seed=0)] * 2))


def locate_case(locator, plate, traces):
    return locator(plate.make_study(*[plate.add_instrument_errors(traces, seed=1)] * 2).recordings)


def test_hole_is_located_and_sized(plate, simulate, locator):
    (defect,) = locate_case(locator, plate, simulate(Flaw(150, 85, 8))).cases[0].defects
    assert math.dist((defect.x_mm, defect.y_mm), (150, 85)) < defect.radius95_mm < 4
    assert defect.size_range_mm[0] < 8 < defect.size_range_mm[1] < 3 * defect.size_range_mm[0]


def test_matched_echoes_detect_change_below_threshold(plate, simulate, locator):
    result = locate_case(locator, plate, simulate() + 0.17 * (simulate(Flaw(150, 85, 8)) - simulate()))
    (finding,) = result.cases
    assert result.features["damage_index"].max() < finding.threshold < finding.damage_index
    assert math.dist((finding.defects[0].x_mm, finding.defects[0].y_mm), (150, 85)) < 4


def test_combined_findings_merge_overlapping_regions_only():
    precise = PointDefect(100, 50, 2, 10, (8, 13), "hole")
    coarse, separate = PointDefect(105, 50, 4, 14, (5, 30)), PointDefect(20, 20, 3)
    first, second = Finding("a", (separate, coarse), True, 3, 2.5), Finding("a", (precise,), True, 9, 2.5, ("Note.",))
    combined = combine_findings([first, second])
    assert combined == replace(second, defects=(replace(precise, x_mm=101), separate))


@pytest.mark.parametrize(
    ("verdicts", "expected"), [((None, None), None), ((None, False), False), ((False, True), True)]
)
def test_combined_verdict(verdicts, expected):
    findings = [Finding("a", (PointDefect(0, 0, 1),) * bool(each), each is not None) for each in verdicts]
    assert combine_findings(findings).damage is expected


def test_results_of_different_specimens_are_not_combined(plate, simulate, locator):
    result = locate_case(locator, plate, simulate())
    with pytest.raises(InputError, match="different specimens"):
        wavelocus.combine_results(result, replace(result, setup=result.setup.model_copy(update={"specimen": PLATE})))


def test_command_combines_two_frequencies(plate, simulate, tmp_path):
    """Only the second study's recording has the hole, so the finding must come from that one."""
    lower = replace(plate, frequency_khz=140, cell_mm=1.25)
    undamaged = lower.simulate()
    studies = (plate, simulate(), simulate()), (lower, lower.simulate(Flaw(150, 85, 8)), undamaged)
    for name, (own, case, baseline) in zip("ab", studies, strict=True):
        study = own.make_study(own.add_instrument_errors(case, seed=1), own.add_instrument_errors(baseline, seed=0))
        values = study.setup.model_dump(
            mode="json", include={"specimen", "sensors_mm", "excitation"}, exclude_none=True
        )
        for key in ("recordings", "baseline"):
            getattr(study, key)[["waveform"]].to_netcdf(tmp_path / f"{name}-{key}.nc")
            values[key] = f"{name}-{key}.nc"
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(values))
    command = [sys.executable, "-m", "wavelocus", "locate", "a.yaml", "--with", "b.yaml", "--json"]
    (defect,) = json.loads(subprocess.check_output(command, cwd=tmp_path))["cases"][0]["defects"]
    assert math.dist((defect["x_mm"], defect["y_mm"]), (150, 85)) < defect["radius95_mm"] < 10
