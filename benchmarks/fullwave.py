"""A full-wave plate case against the 3-D elastic solvers of Devito and Deepwave.

The peers use a staggered grid of fourth order in the plane and second order through the thickness. Its spacing is the
cheapest whose phase error, computed from the scheme's own dispersion relation, is within the tolerance that ours meets.
"""

import time
import warnings
from collections.abc import Iterator
from itertools import product
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import yaml
from scipy import linalg
from scipy.signal import hilbert

import wavelocus
from benchmarks.harness import Row, measure_cpu_times
from benchmarks.pipeline import CommandRunner
from wavelocus.physics import lamb
from wavelocus.physics.elasticity import get_layers
from wavelocus.signals.burst import make_burst
from wavelocus.simulation.fullwave.element import DEGREE
from wavelocus.simulation.fullwave.settings import FullwaveSettings
from wavelocus.simulation.fullwave.simulator import FullwaveSimulation

SIZE_MM, THICKNESS_MM, DISC_MM = (380, 300), 3, 7
STUDY = {
    "specimen": {"shape": "plate", "material": "aluminium", "thickness_mm": 3, "x_mm": [0, 380], "y_mm": [0, 300]},
    "sensors_mm": {1: [53, 48], 2: [195, 41], 3: [330, 61], 4: [322, 252], 5: [178, 259], 6: [62, 239]},
    "excitation": {"frequency_khz": 150, "cycles": 5},
    "duration_us": 300,
}
DEFECT = {"kind": "corrosion", "at_mm": [194, 213], "size_mm": 16, "depth_mm": 1}
FREQUENCY_MHZ = 0.15
MAX_PHASE_ERROR = 0.005
DEEPWAVE_STEP_COUNT = 100


def compute_phase_error(setup, compute_omegas) -> float:
    """The largest relative error of A0's and S0's phase speed, along the mesh and its diagonal."""
    errors = []
    for mode, angle in product(("A0", "S0"), (0, np.pi / 4)):
        speeds, omega = (
            lamb.speeds(mode, FREQUENCY_MHZ, setup.specimen.material, THICKNESS_MM),
            2 * np.pi * FREQUENCY_MHZ,
        )
        omegas = compute_omegas(omega / speeds.phase * np.array([np.cos(angle), np.sin(angle)]))
        errors.append(np.abs(omegas / omega - 1).min() * speeds.phase / speeds.group)
    return float(max(errors))


def compute_element_omegas(model, wavevector):
    uncut, identity = model.integrator.uncut, np.eye(DEGREE)
    along_x, along_y = (
        np.vstack([identity, identity[0] * phase]) for phase in np.exp(1j * wavevector * model.mesh.size_mm)
    )
    bloch = np.kron(np.eye(len(model.mesh.basis.fields)), np.kron(along_y, along_x))
    matrices = (bloch.conj().T @ matrix @ bloch for matrix in (uncut.stiffness, uncut.get_mass_matrix()))
    return np.sqrt(np.abs(linalg.eigvalsh(*matrices)))


class StaggeredGrid:
    def __init__(self, setup, step_mm, layer_count):
        (layer,) = get_layers(setup.specimen)
        self.setup, self.step_mm, self.layer_count, self.layer_mm = (
            setup,
            step_mm,
            layer_count,
            THICKNESS_MM / layer_count,
        )
        self.lame, self.shear, self.density = layer.stiffness[0, 1], layer.stiffness[5, 5], layer.density
        self.step_us = 1.96 / self.compute_continuous_omegas(np.full(2, np.pi / step_mm)).max()
        self.shape = (layer_count + 1, *(round(size_mm / step_mm) + 1 for size_mm in SIZE_MM[::-1]))
        """Along z, y and x, so that the innermost loop is the longest."""
        self.step_count = ceil(STUDY["duration_us"] / self.step_us)

    def compute_continuous_omegas(self, wavevector):
        half, count = wavevector * self.step_mm / 2, self.layer_count
        k = 1j * np.linalg.norm(2 / self.step_mm * (9 / 8 * np.sin(half) - np.sin(3 * half) / 24))
        u, w = np.split(np.eye(2 * count + 1), [count])
        xx, zz, xz = k * u, np.diff(w, axis=0) / self.layer_mm, np.diff(u, axis=0) / self.layer_mm + k * w[1:-1]
        terms = (self.lame, xx + zz), (2 * self.shear, xx), (2 * self.shear, zz), (self.shear, xz)
        stiffness = sum(modulus * strain.conj().T @ strain for modulus, strain in terms)
        mass = self.density * np.r_[np.ones(count), 0.5, np.ones(count - 1), 0.5]
        return np.sqrt(np.abs(linalg.eigvalsh(stiffness, np.diag(mass))))

    def compute_omegas(self, wavevector):
        return 2 / self.step_us * np.arcsin(self.compute_continuous_omegas(wavevector) * self.step_us / 2)


def prepare_devito(grid):
    """Return the function that simulates one source, and gives the traces ``[sensor, time]``."""
    import devito

    devito.configuration["log-level"] = "ERROR"
    mesh = devito.Grid(shape=grid.shape, extent=np.subtract(grid.shape, 1).tolist())
    (z, y, x), step = mesh.dimensions, grid.step_us
    names = ("vx", "vy", "vz", "xx", "yy", "zz", "yz", "xz", "xy")
    fields = [devito.TimeFunction(name=name, grid=mesh, space_order=2, save=devito.Buffer(1)) for name in names]
    vx, vy, vz, xx, yy, zz, yz, xz, xy = fields

    def differentiate_field(field, axis, offset):
        """At half a cell after (``offset`` 1) or before (0) the field's own points."""

        def shift_field(cells):
            return field.subs(axis, axis + (cells + offset) * axis.spacing)

        if axis is z:
            return (shift_field(0) - shift_field(-1)) / grid.layer_mm
        return (1.125 * (shift_field(0) - shift_field(-1)) - (shift_field(1) - shift_field(-2)) / 24) / grid.step_mm

    def make_profile(name, axis, first, last):
        profile = devito.Function(name=name, dimensions=(axis,), shape=(grid.shape[mesh.dimensions.index(axis)],))
        profile.data[:] = 1
        profile.data[0], profile.data[-1] = first, last
        return profile

    # Stresses vanish on the faces and outside them, and velocities on a face have half of a cell's mass.
    cx, cy, cz = (make_profile(f"cell_{axis}", axis, 1, 0) for axis in (x, y, z))
    ex, ey, ez = (make_profile(f"edge_{axis}", axis, 0, 0) for axis in (x, y, z))
    mx, my, mz = (make_profile(f"mass_{axis}", axis, 2, 2) for axis in (x, y, z))
    d, ux, uy, uz = differentiate_field, vx.forward, vy.forward, vz.forward
    dilatation = grid.lame * (d(ux, x, 1) + d(uy, y, 1) + d(uz, z, 1))
    rates = [
        mx / grid.density * (d(xx, x, 0) + d(xy, y, 1) + d(xz, z, 1)),
        my / grid.density * (d(xy, x, 1) + d(yy, y, 0) + d(yz, z, 1)),
        mz / grid.density * (d(xz, x, 1) + d(yz, y, 1) + d(zz, z, 0)),
        *(cx * cy * cz * (dilatation + 2 * grid.shear * d(u, axis, 1)) for u, axis in ((ux, x), (uy, y), (uz, z))),
        cx * ey * ez * grid.shear * (d(uy, z, 0) + d(uz, y, 0)),
        ex * cy * ez * grid.shear * (d(ux, z, 0) + d(uz, x, 0)),
        ex * ey * cz * grid.shear * (d(ux, y, 0) + d(uy, x, 0)),
    ]
    equations = [devito.Eq(field.forward, field + step * rate) for field, rate in zip(fields, rates, strict=True)]

    radii_mm, angles = DISC_MM / 2 * np.sqrt((np.arange(12) + 0.5) / 12), 2.4 * np.arange(12)
    points_mm = grid.setup.positions_mm[:, None] + np.column_stack(
        [radii_mm * np.cos(angles), radii_mm * np.sin(angles)]
    )
    cells = np.insert(points_mm / grid.step_mm - 0.5, 2, grid.layer_count - 1, axis=-1)[..., ::-1]
    source = devito.SparseTimeFunction(name="source", grid=mesh, npoint=12, nt=grid.step_count)
    sensors = devito.SparseTimeFunction(name="sensors", grid=mesh, npoint=12 * len(cells), nt=grid.step_count)
    sensors.coordinates.data[:] = cells.reshape(-1, 3)
    time_us = step * np.arange(grid.step_count)
    source.data[:] = np.gradient(make_burst(grid.setup.excitation, time_us))[:, None]
    sparse = source.inject(xx.forward, source) + source.inject(yy.forward, source) + sensors.interpolate(xx + yy)
    operator = devito.Operator(equations + sparse)

    def simulate_source(index, step_count=grid.step_count):
        for field in fields:
            field.data[:] = 0
        source.coordinates.data[:] = cells[index]
        operator.apply(time_M=step_count - 2)
        traces = sensors.data.reshape(len(time_us), len(cells), -1).mean(axis=-1).T
        return np.array([np.interp(grid.setup.sampling.time_us, time_us, trace) for trace in traces])

    simulate_source(0, 4)  # Compiles it.
    return simulate_source


def time_deepwave(grid) -> float:
    """The time of one source, extrapolated from the difference between two short runs on the same grid."""
    import deepwave

    warnings.filterwarnings("ignore", category=deepwave.ZeroWidthFaceWarning)

    def time_steps(step_count):
        lame, shear, buoyancy = (
            torch.full(grid.shape, float(value)) for value in (grid.lame, grid.shear, 1 / grid.density)
        )
        source = {"source_amplitudes_x": torch.ones(1, 1, step_count), "source_locations_x": torch.full((1, 1, 3), 2)}
        start = time.process_time()
        # Its own stability limit is stricter, so the step is shortened to prevent it from subdividing each one.
        spacing = [grid.layer_mm, grid.step_mm, grid.step_mm]
        deepwave.elastic(
            lame, shear, buoyancy, spacing, grid.step_us / 3, **source, accuracy=2, pml_width=0, pml_freq=0.15
        )
        return time.process_time() - start

    return (
        (time_steps(2 * DEEPWAVE_STEP_COUNT) - time_steps(DEEPWAVE_STEP_COUNT)) * grid.step_count / DEEPWAVE_STEP_COUNT
    )


def run_benchmark() -> Iterator[Row]:
    with TemporaryDirectory() as directory:
        (path := Path(directory, "study.yaml")).write_text(yaml.safe_dump(STUDY))
        yield from compare_with_peers(wavelocus.load_study(path).setup)
        yield time_workers(path)


def time_workers(study_path: Path, case_count: int = 11) -> Row:
    """The wall time of the generation stage, and the memory of the largest process. The baseline is one more job."""
    arguments = (
        "generate",
        study_path,
        "--kind=fullwave",
        f"--cases={case_count}",
        "--set=defects=[0, 1]",
        "--set=device=cpu",
    )
    two, one = (CommandRunner(study_path.parent).run_flow(*arguments, "--workers", n, f"--store={n}") for n in (2, 1))
    two_s, one_s = (run.get_stage_seconds("generate") for run in (two, one))
    return Row(
        f"Generating {case_count} full-wave cases, 2 workers", two_s, "1 worker", one_s, peak_mb=two.largest_process_mb
    )


def compare_with_peers(setup) -> Iterator[Row]:
    settings = FullwaveSettings(
        defects=[DEFECT], temperature_change_k=(0, 0), loss_factor=0, disc_mm=DISC_MM, device="cpu"
    )
    (prepare_s,) = measure_cpu_times(lambda: FullwaveSimulation(setup, settings))
    yield Row("Preparing a full-wave plate with six discs", prepare_s)

    simulation = FullwaveSimulation(setup, settings)
    error = compute_phase_error(setup, lambda wavevector: compute_element_omegas(simulation.model, wavevector))
    grids = [
        StaggeredGrid(setup, step_mm, count)
        for step_mm in (2.5, 2, 20 / 12, 20 / 14, 1.25, 1)
        for count in range(2, 16)
    ]
    grids.sort(key=lambda grid: np.prod(grid.shape) * grid.step_count)
    grid = next(grid for grid in grids if compute_phase_error(setup, grid.compute_omegas) <= MAX_PHASE_ERROR)
    if error > MAX_PHASE_ERROR:
        raise AssertionError(f"our phase error is {error:.2%}")
    simulate_source, sources = prepare_devito(grid), sorted(set(setup.pairs[:, 0]))

    start = time.process_time()
    ours = simulation.simulate_case(0, 0).traces
    ours_s, start = time.process_time() - start, time.process_time()
    reference = np.array([simulate_source(index) for index in sources])[tuple(setup.pairs.T)]
    peer_s = time.process_time() - start
    difference = 1 - np.median([np.corrcoef(np.abs(hilbert(pair)))[0, 1] for pair in zip(ours, reference, strict=True)])
    if not difference < 0.2:
        raise AssertionError(f"the envelopes of ours and Devito's correlate at only {1 - difference:.2f}")
    label = f"Full-wave plate case, five sources, 300 µs, phase error {100 * error:.2f} %"
    peer_error = compute_phase_error(setup, grid.compute_omegas)
    cells = f"{grid.step_mm:.3g} mm × {grid.layer_count} layers, phase error {100 * peer_error:.2f} %"
    yield Row(label, ours_s, f"Devito, {cells}", peer_s, float(difference))
    yield Row(label, ours_s, f"Deepwave, {cells}, extrapolated", len(sources) * time_deepwave(grid))
