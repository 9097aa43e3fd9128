"""A finite-difference plate that shares no code with the package: a membrane for S0 and SH0, Mindlin bending for A0.

Units are mm, µs and g/cm³, in which a modulus is in GPa. The grid is staggered, with normal stresses at the cells'
centres, velocities on their faces and shear stresses at their corners. A cell of no thickness is free space.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit

import wavelocus

METALS = {"aluminium": (70.0, 0.33, 2.70), "steel": (207.0, 0.29, 7.85)}


@dataclass(frozen=True)
class Flaw:
    """A hole; with a depth below 1, a thinning; with an angle, a crack."""

    x_mm: float
    y_mm: float
    size_mm: float
    depth: float = 1.0
    angle: float | None = None


@dataclass(frozen=True)
class FullWavePlate:
    size_mm: tuple[float, float]
    sensors_mm: dict
    paths: list
    metal: str = "aluminium"
    thickness_mm: float = 3.0
    frequency_khz: float = 200.0
    duration_us: float = 160.0
    sample_rate_mhz: float = 4.0
    cell_mm: float = 1.0
    disc_mm: float = 7.0
    bending: float = 1.0
    """How strongly the discs couple to A0, relative to S0."""
    corners_mm: tuple = ()
    """Rectangles (x0, x1, y0, y1) that are cut away."""

    def simulate(self, *flaws, stiffness=1.0):
        """Noise-free ``[path, time]``. A ``stiffness`` below 1 is a warmer plate."""
        x, y = np.meshgrid(*(np.arange(-1.5, size / self.cell_mm + 2) * self.cell_mm for size in self.size_mm))
        h = self.thickness_mm * ((x > 0) & (x < self.size_mm[0]) & (y > 0) & (y < self.size_mm[1]))
        for x0, x1, y0, y1 in self.corners_mm:
            h[(x > x0) & (x < x1) & (y > y0) & (y < y1)] = 0
        for flaw in flaws:
            offset = (x - flaw.x_mm + 1j * (y - flaw.y_mm)) * np.exp(-1j * (flaw.angle or 0))
            half_width = np.inf if flaw.angle is None else 0.75 * self.cell_mm
            h[(np.abs(offset) < flaw.size_mm / 2) & (np.abs(offset.imag) < half_width)] *= 1 - flaw.depth
        youngs_modulus, poisson, density = METALS[self.metal]
        youngs_modulus *= stiffness
        substep_count = int(np.ceil(1 / self.sample_rate_mhz / min(0.1 * self.cell_mm, 0.06 * self.thickness_mm)))
        step = 1 / self.sample_rate_mhz / substep_count
        cycles = (
            np.arange(round(self.duration_us * self.sample_rate_mhz) * substep_count) * step * self.frequency_khz / 1000
        )
        drive = np.sin(2 * np.pi * cycles) * np.sin(np.pi * cycles / 5) ** 2 * (cycles < 5)

        discs = {}
        for name, (sensor_x, sensor_y) in self.sensors_mm.items():
            coverage = np.clip(
                (self.disc_mm / 2 - np.hypot(x - sensor_x, y - sensor_y)) / self.cell_mm + 0.5, 0, 1
            ).ravel()
            cells = np.argsort(-coverage)[: int((self.disc_mm / self.cell_mm + 2) ** 2)]
            discs[name] = cells, coverage[cells]
        cells, coverage = (np.array(values) for values in zip(*discs.values(), strict=True))
        faces = [(h + np.roll(h, -1, axis)) / 2 for axis in (1, 0)]
        joints = [np.minimum(h, np.roll(h, -1, axis)) for axis in (1, 0)]
        corner, shear = np.minimum(joints[0], np.roll(joints[0], -1, 0)), youngs_modulus / (2 + 2 * poisson)

        def compute_inverse_mass(mass):
            return step / self.cell_mm / np.where(mass > 0, density * mass, np.inf)

        def make_coefficients(section):
            normal = section(h) * youngs_modulus / (1 - poisson**2)
            moduli = [values * step / self.cell_mm for values in (normal, section(corner) * shear)]
            return np.array([*moduli, *(compute_inverse_mass(section(face)) for face in faces)], np.float32).reshape(
                4, -1
            )

        shear_terms = [joint * shear * np.pi**2 / 12 * step / self.cell_mm for joint in joints]
        transverse = np.array([*shear_terms, compute_inverse_mass(h)], "f4").reshape(3, -1)
        layers = make_coefficients(lambda h: h), make_coefficients(lambda h: h**3 / 12), transverse
        lever, names = self.bending * self.thickness_mm / 2, list(discs)
        constants = x.shape[1], np.float32(poisson), np.float32(self.cell_mm), lever
        traces_by_source = {
            source: _integrate(
                *layers, *constants, cells, coverage, names.index(source), np.gradient(drive), substep_count
            )
            for source in {source for source, _ in self.paths}
        }
        traces = np.array([traces_by_source[source][names.index(receiver)] for source, receiver in self.paths])
        return traces / 50

    def add_instrument_errors(self, traces, seed, noise_db=55):
        """``[..., path, time]`` with an instrument's errors of gain and trigger, and noise."""
        rng, shape = np.random.default_rng(seed), (*np.shape(traces)[:-1], 1)
        length = 2 * np.shape(traces)[-1]
        delay = np.fft.rfftfreq(length, 1 / self.sample_rate_mhz) * rng.uniform(-0.15, 0.15, shape)
        traces = np.fft.irfft(np.fft.rfft(traces, length) * np.exp(-2j * np.pi * delay))[..., : length // 2]
        noise = np.abs(traces).max(axis=-1, keepdims=True) * 10 ** (-noise_db / 20)
        return traces * rng.uniform(0.95, 1.05, shape) + noise * rng.standard_normal(traces.shape)

    def make_study(self, recordings, baseline, **changes):
        sides = {"x_mm": [0, self.size_mm[0]], "y_mm": [0, self.size_mm[1]]}
        keys = {
            "specimen": {"shape": "plate", "material": self.metal, "thickness_mm": self.thickness_mm, **sides},
            "sensors_mm": self.sensors_mm,
            "excitation": {"frequency_khz": self.frequency_khz, "cycles": 5},
            "paths": self.paths,
            "sample_rate_mhz": self.sample_rate_mhz,
        }
        return wavelocus.make_study(recordings, baseline, **keys | changes)


@njit(cache=True, fastmath=True)
def _update_stress(state, coefficients, width, poisson):
    u, v, xx, yy, xy = state
    for k in range(np.uintp(width), np.uintp(len(u) - width)):
        along, up = u[k] - u[k - np.uintp(1)], v[k] - v[k - np.uintp(width)]
        xx[k] += coefficients[0, k] * (along + poisson * up)
        yy[k] += coefficients[0, k] * (up + poisson * along)
    for k in range(np.uintp(width), np.uintp(len(u) - width)):
        xy[k] += coefficients[1, k] * (u[k + np.uintp(width)] - u[k] + v[k + np.uintp(1)] - v[k])


@njit(cache=True, fastmath=True)
def _update_velocity(state, coefficients, width, qx, qy, cell):
    u, v, xx, yy, xy = state
    for k in range(np.uintp(width), np.uintp(len(u) - width)):
        u[k] += coefficients[2, k] * (xx[k + np.uintp(1)] - xx[k] + xy[k] - xy[k - np.uintp(width)] - cell * qx[k])
    for k in range(np.uintp(width), np.uintp(len(u) - width)):
        v[k] += coefficients[3, k] * (yy[k + np.uintp(width)] - yy[k] + xy[k] - xy[k - np.uintp(1)] - cell * qy[k])


@njit(cache=True, fastmath=True)
def _integrate(
    stretching, bending, shear_terms, width, poisson, cell, lever, cells, coverage, source, drive, substep_count
):
    # A seed far below the signal keeps denormal numbers, which are slow, out of the regions at rest.
    np.random.seed(0)  # noqa: NPY002
    f = (1e-12 * np.random.random((13, stretching.shape[1]))).astype(np.float32)  # noqa: NPY002
    membrane, flexure, qx, qy, w = (f[0], f[1], f[2], f[3], f[4]), (f[5], f[6], f[7], f[8], f[9]), f[10], f[11], f[12]
    strain, traces = np.zeros(len(cells)), np.zeros((len(cells), len(drive) // substep_count))
    for step in range(len(drive)):
        if step % substep_count == 0:
            traces[:, step // substep_count] = strain
        _update_stress(membrane, stretching, width, poisson)
        _update_stress(flexure, bending, width, poisson)
        for k in range(np.uintp(width), np.uintp(len(w) - width)):
            qx[k] += shear_terms[0, k] * (w[k + np.uintp(1)] - w[k] + cell * flexure[0][k])
        for k in range(np.uintp(width), np.uintp(len(w) - width)):
            qy[k] += shear_terms[1, k] * (w[k + np.uintp(width)] - w[k] + cell * flexure[1][k])
        for state, arm in ((membrane, 1.0), (flexure, lever)):
            for index in range(cells.shape[1]):
                state[2][cells[source, index]] += arm * coverage[source, index] * drive[step]
                state[3][cells[source, index]] += arm * coverage[source, index] * drive[step]
                for sensor in range(len(cells)):
                    k = cells[sensor, index]
                    divergence = state[0][k] - state[0][k - 1] + state[1][k] - state[1][k - width]
                    strain[sensor] += arm * coverage[sensor, index] * divergence
        _update_velocity(membrane, stretching, width, qx, qy, np.float32(0))
        _update_velocity(flexure, bending, width, qx, qy, cell)
        for k in range(np.uintp(width), np.uintp(len(w) - width)):
            w[k] += shear_terms[2, k] * (qx[k] - qx[k - np.uintp(1)] + qy[k] - qy[k - np.uintp(width)])
    return traces
