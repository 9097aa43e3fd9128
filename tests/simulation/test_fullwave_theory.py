"""The full-wave solver against dispersion theory, conservation laws and the series for a hole's scattering."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special

from wavelocus.configs.setup import Excitation
from wavelocus.configs.specimen import Plate, Tube
from wavelocus.physics import lamb, laminate
from wavelocus.physics import tube as tube_dispersion
from wavelocus.physics.elasticity import get_layers, rotate_stiffness
from wavelocus.simulation.fullwave.flaws import STEEL, thin_wall
from wavelocus.simulation.fullwave.mesh import Mesh
from wavelocus.simulation.fullwave.model import Model
from wavelocus.simulation.fullwave.response import PulseResponse, make_pulse
from wavelocus.simulation.fullwave.section import Operator, U, V, W, Wall
from wavelocus.simulation.fullwave.stepping import Stepper
from wavelocus.simulation.fullwave.structure import (
    Patch,
    Structure,
    Transducer,
    make_circle,
    make_polygon,
    make_sector,
    remove_wall,
)

ALUMINIUM = Plate.model_validate({"material": "aluminium", "thickness_mm": 3})
PLY = {"e1_gpa": 135, "e2_gpa": 9.5, "g12_gpa": 5, "nu12": 0.3, "nu23": 0.45, "density_kg_m3": 1570}
CROSS_PLY = Plate.model_validate({"layup": {"ply": PLY, "ply_thickness_mm": 0.5, "angles_deg": [0, 90, 90, 0]}})
PIPE = Tube.model_validate({"material": "steel", "outer_diameter_mm": 60, "wall_mm": 4})
FUNCTIONALS = {
    "A0": [(Operator.VALUE, W)],
    "S0": [(Operator.DERIVATIVE_X, U), (Operator.DERIVATIVE_Y, V)],
    "T(0,1)": [(Operator.VALUE, V)],
    "L(0,2)": [(Operator.VALUE, U)],
}


def make_transducer(area, mode):
    """One that couples to the mean displacement through the wall, and so to one mode."""

    def get_weights(basis):
        weights = np.zeros((len(Operator), len(basis.fields)))
        for operator, component in FUNCTIONALS[mode]:
            weights[operator, basis.fields.index((component, 0))] = 1
        return weights

    return Transducer(area, get_weights)


def make_model(structure, khz):
    return Model(structure, Mesh.from_structure(structure, Excitation(frequency_khz=khz, cycles=5)))


def make_plate_model(plate, khz, half_width_mm, points_mm, mode, *, patches=(), is_open=False):
    structure = Structure(
        wall=Wall(get_layers(plate)),
        bounds_mm=half_width_mm * np.array([[-1.0, 1], [-1, 1]]),
        is_open=np.full((2, 2), is_open),
        patches=patches,
        transducers={str(n): make_transducer(make_circle((z.real, z.imag), 7), mode) for n, z in enumerate(points_mm)},
    )
    return make_model(structure, khz)


def compute_spectra(model, duration_us, frequency_ratios=(1,), **keywords):
    """``[receiver, frequency]``: from the first transducer to each other one."""
    paths = [("0", name) for name in list(model.transducers)[1:]]
    response = PulseResponse.from_model(model, paths, duration_us, "cpu")
    return response.compute_spectra(model.mesh.frequency_mhz * np.array(frequency_ratios), **keywords)


def measure_wavenumber_ratio(wall, radius_mm, mode, khz, speeds, **keywords):
    """The complex wavenumber of a plane wave between two rings, divided by that of ``speeds``.

    A tube of very large radius is a plate that is periodic across the wave.
    """
    wavelength_mm = float(speeds.phase) / khz * 1000
    width_mm, distance_mm = 2 * np.pi * radius_mm if radius_mm < 1e3 else 3 * wavelength_mm, 6 * wavelength_mm
    rings = (make_sector(x * wavelength_mm, wavelength_mm / 4, 0, 360, width_mm) for x in (0, 3, 9))
    structure = Structure(
        wall=wall,
        bounds_mm=np.array([[0, 20 * wavelength_mm], [0, width_mm]]),
        is_open=np.zeros((2, 2), bool),
        curvature=1 / radius_mm,
        transducers={str(n): make_transducer(ring, mode) for n, ring in enumerate(rings)},
    )
    near, far = compute_spectra(make_model(structure, khz), 14 * wavelength_mm / float(speeds.group), **keywords)[:, 0]
    phase = 2 * np.pi * distance_mm / wavelength_mm
    return 1 + 1j * np.log(far / near * np.exp(1j * phase)) / phase


@pytest.mark.parametrize(("mode", "khz"), [("A0", 150), ("S0", 150), ("A0", 400)])
def test_metal_plate_speed_matches_lamb_theory(mode, khz):
    speeds = lamb.speeds(mode, khz / 1000, ALUMINIUM.material, 3)
    ratio = measure_wavenumber_ratio(Wall(get_layers(ALUMINIUM)), 1e9, mode, khz, speeds)
    assert ratio == pytest.approx(1, abs=0.005)


def test_loss_factor_and_temperature_scale_wavenumber_as_in_theory():
    wall, speeds = Wall(get_layers(ALUMINIUM)), lamb.speeds("S0", 0.15, ALUMINIUM.material, 3)
    ratio = measure_wavenumber_ratio(wall, 1e9, "S0", 150, speeds, loss_factor=0.04, speed_ratio=0.98)
    assert ratio == pytest.approx(1 / 0.98 / np.sqrt(1 + 0.04j), abs=0.004)


@pytest.mark.parametrize("angle_deg", [0, 30, 90])
def test_laminate_speed_matches_dispersion_solver(angle_deg):
    curve = laminate.compute_curves([0.06], CROSS_PLY, angle_deg)["A0"]
    rotation = -np.radians(angle_deg)
    wall = Wall([replace(each, stiffness=rotate_stiffness(each.stiffness, rotation)) for each in get_layers(CROSS_PLY)])
    ratio = measure_wavenumber_ratio(wall, 1e9, "A0", 60, lamb.Speeds(curve.phase[0], curve.group[0]))
    assert ratio == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize("mode", ["T(0,1)", "L(0,2)"])
def test_tube_speed_matches_dispersion_solver(mode):
    speeds = tube_dispersion.compute_speeds(mode, 0.07, PIPE)
    ratio = measure_wavenumber_ratio(Wall(get_layers(PIPE)), 28, mode, 70, speeds)
    assert ratio == pytest.approx(1, abs=0.005)


def compute_hole_series(mode, radius_mm, source_mm, receivers_mm, frequency_mhz):
    """Scattered / incident wave in ``ALUMINIUM``: plane stress for S0, and Mindlin's theory for A0."""
    omega, h, nu, density, shear = 2 * np.pi * frequency_mhz, 3, 0.33, 2.7, 70 / 2.66
    if mode == "S0":
        wavenumbers, ratios = omega * np.sqrt(density / shear * np.array([(1 - nu) / 2, 1])), [1]
    else:
        bending, transverse = shear * h**3 / 6 / (1 - nu), 5 / (6 - nu) * shear * h
        inertia, rotary = density * h * omega**2, transverse - density * h**3 / 12 * omega**2
        squares = np.roots(np.convolve([transverse, -inertia], [bending, rotary]) - [0, transverse**2, 0])
        squares = np.r_[np.sort(squares)[::-1], -2 * rotary / bending / (1 - nu)]
        wavenumbers, ratios = np.sqrt(squares + 0j).conj(), inertia / transverse / squares[:2] - 1

    def compute_tractions(derivative, n, index):
        """On the hole's edge, for one potential: normal and tangential stress or moment, and shear force."""
        k, r = wavenumbers[index], radius_mm
        f, df, ddf = (k**order * derivative(n, k * r, order) for order in range(3))
        twist = 1j * n * (df / r - f / r**2)
        if index == len(ratios):
            return [(1 - nu) * twist, df / r - n**2 * f / r**2 - ddf, 1j * n * f / r][: len(wavenumbers)]
        a = ratios[index]
        return [a * (ddf + nu * (df / r - n**2 * f / r**2)), 2 * a * twist, (1 + a) * df][: len(wavenumbers)]

    k, total = wavenumbers[0], 0
    for n in range(-12, 13):
        outgoing = np.transpose([compute_tractions(special.h2vp, n, index) for index in range(len(wavenumbers))])
        amplitude = -np.linalg.solve(outgoing, compute_tractions(special.jvp, n, 0))[0]
        radial = special.hankel2(n, k * abs(source_mm)) * special.hankel2(n, k * np.abs(receivers_mm))
        total += amplitude * radial * np.exp(1j * n * np.angle(receivers_mm / source_mm))
    return total / special.hankel2(0, k * np.abs(receivers_mm - source_mm))


@pytest.mark.parametrize(("mode", "scale"), [("A0", 1), ("S0", 2)])
def test_hole_scattering_matches_analytic_series(mode, scale):
    points_mm, ratios = 26 * scale * np.exp(1j * np.radians([20, 70, 110, 155, 200, 290])), np.array([0.9, 1, 1.1])
    model = make_plate_model(ALUMINIUM, 150, 80 * scale, points_mm + 1.5 + 2.5j, mode)
    incident = compute_spectra(model, 25 / scale, ratios)
    for diameter_mm, tolerance in ((4, 0.3), (8, 0.15), (16, 0.15)):
        holed = model.with_patches([Patch(make_circle((1.5, 2.5), diameter_mm), remove_wall)])
        actual = compute_spectra(holed, 25 / scale, ratios) / incident - 1
        expected = [compute_hole_series(mode, diameter_mm / 2, points_mm[0], points_mm[1:], 0.15 * r) for r in ratios]
        assert np.linalg.norm(actual.T - expected) < tolerance * np.linalg.norm(expected)


@pytest.fixture(scope="module")
def irregular_model():
    """A plate with an oblique edge, a hole, corrosion and a mass."""
    patches = [
        Patch(make_polygon([(-50, 10), (-50, 50), (-15, 50)]), remove_wall),
        Patch(make_circle((14, -3), 7), remove_wall),
        Patch(make_circle((-12, -20), 12), thin_wall(2)),
        Patch(make_circle((5, 20), 8), lambda wall: wall.add_layers([STEEL], 2)),
    ]
    model = make_plate_model(ALUMINIUM, 150, 40, [-25 - 5j, 25 - 22j], "A0", patches=patches)
    transducers = model.structure.transducers
    transducers = transducers | {"1": make_transducer(transducers["1"].area, "S0")}
    return Model(replace(model.structure, transducers=transducers), model.mesh)


def test_converted_wave_is_reciprocal(irregular_model):
    forward, backward = PulseResponse.from_model(irregular_model, [("0", "1"), ("1", "0")], 200, "cpu").signals
    error = np.linalg.norm(forward - backward) / np.linalg.norm(forward)
    assert error < 2e-3


def test_energy_is_conserved_without_damping(irregular_model):
    model, uncut = irregular_model, irregular_model.integrator.uncut
    elements = {n: each for n in range(model.mesh.element_count) if (each := model.elements.get(n, uncut))}
    stepper, energies, previous = Stepper(model, ["0"], "cpu"), [], None
    for step in stepper.run_steps(make_pulse(model.step_us * np.arange(4002), 0.15)):
        current = stepper.displacement.numpy().reshape(len(uncut.stiffness), -1).astype(float)
        if step % 500 == 1 and step > 1:
            velocity = (current - previous) / model.step_us
            energies.append(
                sum(
                    velocity[:, n] @ each.get_mass_matrix() @ velocity[:, n]
                    + current[:, n] @ each.stiffness @ previous[:, n]
                    for n, each in elements.items()
                )
            )
        previous = current
    drift = np.ptp(energies) / np.mean(energies)
    assert 0 < drift < 1e-3


def test_open_sides_reflect_little():
    points_mm = [0, 30 + 10j]
    small = make_plate_model(ALUMINIUM, 150, 40, points_mm, "S0", is_open=True)
    response = PulseResponse.from_model(small, [("0", "1")], 100, "cpu")
    late = np.abs(response.signals[0, response.time_us > 30]).max()
    ratio = late / np.abs(response.signals).max()
    assert ratio < 0.03
