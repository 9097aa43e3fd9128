"""Finding a block's back wall: a plane reflector that spans the whole aperture."""

from typing import NamedTuple

import numpy as np

from wavelocus.families.array.compensation import ExcitedMode
from wavelocus.families.array.layout import InspectionArea, Layout, select_evenly
from wavelocus.families.array.noise_floor import THRESHOLD
from wavelocus.schema import Array

MAX_PATH_COUNT = 64
MAX_TILT_RAD = np.radians(10)
SECTION_COUNT = 8
"""The aperture is divided into this many sections, and the wall must reflect beneath each."""
MIN_SECTION_AMPLITUDE = 0.4
"""As a fraction of the mean over all paths. A defect in front of the wall shadows it partly."""
MIN_PLANE_TO_POINT_RATIO = 1.5
"""Of the focused energies. Far from a small aperture the two are equal, and the reflector then counts as a defect."""


class BackWall(NamedTuple):
    depth_mm: float
    start_us: Array
    """``[path]``: when its echo starts, from the burst's centre."""


def find_back_wall(layout: Layout, area: InspectionArea, mode: ExcitedMode, spectra: Array) -> BackWall | None:
    """Return the wall in ``spectra[path, frequency]``, if the specimen is a block and the wall is in ``area``."""
    paths = np.flatnonzero(spectra.any(axis=1))
    if layout.setup.specimen.shape != "block" or len(paths) < SECTION_COUNT:
        return None
    midpoints_mm = layout.endpoints.real.mean(axis=1)
    paths = select_evenly(paths[np.argsort(midpoints_mm[paths], kind="stable")], MAX_PATH_COUNT)
    wavelength_mm, pulse_mm = mode.wavelength_mm, mode.lobe.duration_us * mode.group_speed_mm_us
    offsets_mm = area.bounds[1] - layout.centre.imag
    normal = 1j * np.sign(offsets_mm[np.abs(offsets_mm).argmax()])
    distances_mm = np.arange(2 * pulse_mm, np.abs(offsets_mm).max() + pulse_mm, wavelength_mm / 4)
    if not len(distances_mm):
        return None
    sample_mm = wavelength_mm / 16
    max_length_mm = 2 * (distances_mm[-1] + 2 * layout.radius_mm)
    profiles = (spectra[paths] * mode.lobe.pulse.conj()).astype(np.complex64)
    profiles = profiles @ mode.make_compensation_matrix(sample_mm, max_length_mm)

    def sample_profiles(lengths_mm: Array) -> Array:
        return profiles[np.arange(len(paths)), (lengths_mm / sample_mm + 0.5).astype(int)]

    def compute_wall_lengths(distances_mm: Array, normal: complex, selected: Array | slice) -> Array:
        """``[distance, path]``: from each source to the mirror image of its receiver."""
        heights_mm = distances_mm[:, None, None] - ((layout.endpoints[selected] - layout.centre) / normal).real
        return np.sqrt(layout.path_lengths_mm[selected] ** 2 + 4 * np.abs(heights_mm[..., 0] * heights_mm[..., 1]))

    tilt_count = 2 * int(MAX_TILT_RAD * 6 * layout.radius_mm / wavelength_mm) + 3
    normals = normal * np.exp(1j * np.linspace(-MAX_TILT_RAD, MAX_TILT_RAD, tilt_count))
    amplitudes = np.abs([sample_profiles(compute_wall_lengths(distances_mm, n, paths)).mean(axis=1) for n in normals])
    tilt, index = np.unravel_index(amplitudes.argmax(), amplitudes.shape)
    lengths_mm = compute_wall_lengths(distances_mm[[index]], normals[tilt], slice(None))[0]
    outputs, amplitude = sample_profiles(lengths_mm[paths]), amplitudes[tilt, index]

    edges_mm = np.linspace(midpoints_mm[paths[0]], midpoints_mm[paths[-1]], SECTION_COUNT, endpoint=False)
    sections = np.digitize(midpoints_mm[paths], edges_mm)
    min_ratio = min((outputs[sections == each].mean() / outputs.mean()).real for each in np.unique(sections))
    lateral_mm = np.arange(-layout.radius_mm, layout.radius_mm, wavelength_mm / 4)
    points = layout.centre + normals[tilt] * (distances_mm[max(index - 2, 0) : index + 3, None] + 1j * lateral_mm)
    point_lengths_mm = np.abs(points[..., None, None] - layout.endpoints[paths]).sum(axis=-1)
    point_energy = np.abs(sample_profiles(point_lengths_mm).mean(axis=-1)).max() ** 2
    speckle_power = np.median(amplitudes) ** 2 / np.log(2)
    min_energy = max(MIN_PLANE_TO_POINT_RATIO * point_energy, THRESHOLD**2 * speckle_power)
    if amplitude**2 <= min_energy or min_ratio < MIN_SECTION_AMPLITUDE:
        return None
    start_us = lengths_mm / mode.group_speed_mm_us + mode.delay_us - mode.lobe.duration_us
    return BackWall(
        float((layout.centre + normal * distances_mm[index] / (normals[tilt] / normal).real).imag), start_us
    )
