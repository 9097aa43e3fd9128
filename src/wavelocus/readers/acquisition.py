"""The paths and time axis of a study that has no files, from its keys or from its burst and geometry."""

from math import ceil

import numpy as np

from wavelocus.configs import limits
from wavelocus.configs.setup import Pair, Sampling, Setup
from wavelocus.configs.specimen import Plate, Tube
from wavelocus.configs.study import StudyFile
from wavelocus.errors import InputError, add_error_context
from wavelocus.physics.geometry import compute_distances, get_image_bounds
from wavelocus.physics.nominal import DEFAULT_MATERIAL, compute_nominal_wavenumbers
from wavelocus.readers.sensor_names import SensorNameResolver
from wavelocus.readers.timing import check_sample_rate

SAMPLES_PER_CYCLE = 10
SPEED_MARGIN = 1.1
"""The default record allows for a wave this many times slower than the nominal one."""
MIN_RECORD_BURSTS = 8
DEFAULT_TUBE_RANGE_MM = 5000
"""Beyond the last ring, on a tube without ``length_mm``."""
DEFAULT_THICKNESS_MM = 2


def plan_paths(settings: StudyFile, resolver: SensorNameResolver) -> tuple[Pair, ...]:
    """The study's ``paths``. ``all-pairs`` is each pair once on a plate, and the full matrix on a block or a tube."""
    with add_error_context("paths"):
        if isinstance(settings.paths, str):
            paths = resolver.list_all_pairs()[0 if isinstance(settings.specimen, Plate) else -1]
        else:
            paths = resolver.resolve_paths(settings.paths)
        if not paths:
            raise InputError("one sensor has no pair. Add sensors, or list its pulse-echo path.")
        if len(set(paths)) < len(paths):
            raise InputError("a path is repeated. List each [source, receiver] once.")
    limits.check_limit(len(paths), limits.MAX_PATHS, "paths", "List fewer in `paths`.")
    return paths


def plan_sampling(settings: StudyFile, setup: Setup) -> Sampling:
    """The time axis from ``start_us``, ``sample_rate_mhz`` and ``duration_us``. ``setup.sampling`` is not used."""
    excitation, start_us = setup.excitation, settings.start_us or 0
    step_us = 1 / (settings.sample_rate_mhz or SAMPLES_PER_CYCLE * excitation.frequency_mhz)
    with add_error_context("sample_rate_mhz"):
        check_sample_rate(step_us * 1e-6, excitation)
    duration_us = settings.duration_us or _estimate_end_us(setup) - start_us
    if min(duration_us, start_us + duration_us) < 2 * excitation.duration_us:
        raise InputError(
            f"duration_us: a record of {duration_us:g} µs that starts at {start_us:g} µs holds less than two bursts "
            f"of {excitation.duration_us:g} µs. Give `duration_us` and `start_us` in microseconds."
        )
    fix = "Reduce `duration_us` or `sample_rate_mhz`."
    limits.check_limit(duration_us / step_us * len(setup.paths), limits.MAX_CASE_SAMPLES, "samples in a case", fix)
    return Sampling(start_us=start_us, step_us=step_us, samples=ceil(duration_us / step_us - 1e-6))


def _estimate_end_us(setup: Setup) -> float:
    """Two bursts after the arrival of the slowest mode's echo from the most distant point."""
    specimen, positions_mm, burst_us = setup.specimen, setup.positions_mm, setup.excitation.duration_us
    if isinstance(specimen, Tube):
        length_mm = specimen.length_mm or positions_mm.max() + DEFAULT_TUBE_RANGE_MM
        travel_mm = 2 * max(positions_mm.max(), length_mm - positions_mm.min())
    else:
        corners_mm = np.stack(np.meshgrid(*get_image_bounds(setup)), axis=-1)
        travel_mm = compute_distances(positions_mm, corners_mm)[setup.pairs].sum(axis=1).max()
    return max(SPEED_MARGIN * travel_mm / _estimate_min_speed(setup) + 2 * burst_us, MIN_RECORD_BURSTS * burst_us)


def _estimate_min_speed(setup: Setup) -> float:
    """The lowest nominal group speed in mm/µs, with defaults for a material or a thickness that the study omits."""
    specimen = setup.specimen
    material = specimen.material or DEFAULT_MATERIAL
    if isinstance(specimen, Tube):
        return (setup.wave.speed_m_s or material.shear_m_s) / 1000
    if isinstance(specimen, Plate):
        specimen = specimen.model_copy(update={"thickness_mm": specimen.thickness_mm or DEFAULT_THICKNESS_MM})
    nominal = setup.model_copy(update={"specimen": specimen.model_copy(update={"material": material})})
    frequency_mhz = setup.excitation.frequency_mhz * np.array([0.99, 1.01])
    curves = compute_nominal_wavenumbers(nominal, frequency_mhz).values()
    return min(float(2 * np.pi * np.ptp(frequency_mhz) / np.ptp(wavenumbers)) for wavenumbers in curves)
