"""Phase speeds of a plate and of laminates against displam, a Fortran program, with the speed range of its example."""

import resource
import subprocess
from collections.abc import Iterator
from importlib.resources import files
from itertools import starmap
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.harness import MAX_ROUNDS, TIME_BUDGET_S, Row, measure_cpu_times
from wavelocus.configs.materials import Material, Ply
from wavelocus.configs.specimen import Layup, Plate
from wavelocus.physics.dispersion import compute_dispersion_curves
from wavelocus.schema import Array

FREQUENCY_COUNT = 100
MAX_SPEED_MM_US = 14.0
PLATE = Plate(material=Material.from_elastic(70, 0.33, 2700), thickness_mm=1)
LAYUPS = {
    "[0/90]s": [0, 90, 90, 0],
    "[0/45/-45/90]s": [0, 45, -45, 90, 90, -45, 45, 0],
    "[0/45/-45/90]": [0, 45, -45, 90],
}
LAMINATE_ANGLE_DEG = 30
INPUT = """
LAYUP
{layers}
WAVE
pa {angle_deg}
ia 90.0
RANGE
cp 0.1 {max_speed} 200
fq {frequency[0]} {frequency[1]} {frequency_count}
MATERIAL
ply 5 {constants}
"""


def time_displam(directory: Path) -> float:
    """Return the CPU time of displam's executable, without its Python launcher."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([files("displam") / "bin" / "displam", "plate.inp"], cwd=directory, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def run_displam(**fields: object) -> tuple[float, Array, Array]:
    """Return the median CPU time, and the frequency-thickness product and phase speed of every root."""
    with TemporaryDirectory() as name:
        directory, times = Path(name), list[float]()
        text = INPUT.format(max_speed=MAX_SPEED_MM_US, frequency_count=FREQUENCY_COUNT, **fields)
        (directory / "plate.inp").write_text(text)
        while len(times) < MAX_ROUNDS and sum(times) < 3 * TIME_BUDGET_S:
            times.append(time_displam(directory))
        product, speed = np.loadtxt(directory / "disp.txt", skiprows=1, usecols=(0, 1), encoding="latin-1").T
    if len(set(product)) != FREQUENCY_COUNT:
        raise AssertionError(f"displam has roots at {len(set(product))} of {FREQUENCY_COUNT} frequencies")
    return median(times), product, speed


def compute_errors(plate: Plate, angle_deg: float, frequency_mhz: Array, reference: Array) -> Array:
    """The relative difference between each ``reference`` speed and our nearest at its frequency."""
    ours = np.array([speeds.phase for speeds in compute_dispersion_curves(plate, frequency_mhz, angle_deg).values()])
    return np.nanmin(np.abs(ours / reference - 1), axis=0)


def benchmark_plate() -> Row:
    frequency_mhz = np.linspace(0.1, 3.0, FREQUENCY_COUNT)
    # displam needs a material that is not quite isotropic, and a direction that is not quite along an axis.
    peer_s, *roots = run_displam(
        layers="ply 1.0 0.", angle_deg=0.01, frequency=(0.1, 3.0), constants="2.70 69.9 70.1 26.30 26.20 0.33"
    )
    # Its slightly different material shifts the cut-offs, next to which a few points differ by per cent.
    if not (error := np.percentile(compute_errors(PLATE, 0, *roots), 95)) < 2e-3:
        raise AssertionError(f"ours and displam differ by {error:.1e}")
    (ours_s,) = measure_cpu_times(lambda: compute_dispersion_curves(PLATE, frequency_mhz))
    return Row(f"Dispersion of a plate, all modes at {FREQUENCY_COUNT} frequencies", ours_s, "displam", peer_s, error)


def benchmark_laminate(label: str, angles_deg: list[int]) -> Row:
    ply, frequency_mhz = Ply.model_validate("t300-5208"), np.linspace(0.02, 2.0, FREQUENCY_COUNT)
    layup = Layup(ply=ply, ply_thickness_mm=1 / len(angles_deg), angles_deg=angles_deg)
    plate, g23_gpa = Plate(layup=layup), ply.e2_gpa / (2 * (1 + ply.nu23))
    peer_s, *roots = run_displam(
        layers="\n".join(f"ply {layup.ply_thickness_mm} {angle}" for angle in reversed(layup.angles_deg)),
        angle_deg=LAMINATE_ANGLE_DEG,
        frequency=(0.02, 2.0),
        constants=f"{ply.density_kg_m3 / 1000} {ply.e1_gpa} {ply.e2_gpa} {ply.g12_gpa} {g23_gpa} {ply.nu12}",
    )
    errors = compute_errors(plate, LAMINATE_ANGLE_DEG, *roots)
    # Beside two roots within one of its speed steps, displam can report a false one: 3 of 400 for [0/90]s.
    if not (error := np.percentile(errors, 99, method="lower")) < 5e-3:
        raise AssertionError(f"{label}: ours and displam differ by {error:.1e}")
    (ours_s,) = measure_cpu_times(lambda: compute_dispersion_curves(plate, frequency_mhz, LAMINATE_ANGLE_DEG))
    title = f"Dispersion of a {label} laminate, all modes at {FREQUENCY_COUNT} frequencies"
    return Row(title, ours_s, "displam", peer_s, error)


def run_benchmark() -> Iterator[Row]:
    yield benchmark_plate()
    yield from starmap(benchmark_laminate, LAYUPS.items())
