"""A fast approximation of the evidence for a round defect, at every point of a grid that resolves the waves."""

import numpy as np
from scipy import ndimage

from wavelocus.families.plate.coherent import echoes
from wavelocus.families.plate.coherent.library import DiscLibrary
from wavelocus.families.plate.coherent.waves import SOURCE, WaveMode, WaveModel
from wavelocus.jit import njit
from wavelocus.physics.geometry import Grid, is_in_cutout, is_on_specimen, make_image_grid
from wavelocus.schema import Array

STEP_WAVELENGTHS = 0.28
ROWS_PER_SAMPLE = 3
LEG_COUNT = 8
ANGLE_COUNT = 48
"""The number of directions into which rays are binned."""
TEMPLATE_COUNT = 24


def make_scan_grid(model: WaveModel) -> Grid:
    return make_image_grid(model.setup, STEP_WAVELENGTHS * model.wavelength_mm)


class CoherentScan:
    """It treats an echo as one pulse for each pair of legs, and ignores the overlap of those pulses."""

    def __init__(self, model: WaveModel, library: DiscLibrary) -> None:
        spectrum, self._pairs, self.grid = model.spectrum, model.setup.pairs, make_scan_grid(model)
        self.is_on_plate = is_on_specimen(model.plate, self.grid.points_mm) & ~is_in_cutout(
            model.plate, self.grid.points_mm
        )
        self.points = self.grid.points_mm[self.is_on_plate] @ (1, 1j)
        row_us = spectrum.interval_us / ROWS_PER_SAMPLE
        chunks = np.array_split(self.points, len(self.points) // 256 + 1)
        self._legs = [
            tuple(
                map(np.concatenate, zip(*(_tabulate_legs(model, mode, each, row_us) for each in chunks), strict=True))
            )
            for mode in model.modes
        ]
        delays_us, shapes = np.arange(0, np.ptp(spectrum.time_us), row_us), []
        for mode in model.modes:
            per_us = mode.coefficients[0] / spectrum.compute_delays_us(mode.coefficients[0])
            shapes.append(delays_us[:, None] * per_us + mode.coefficients[SOURCE.start])
            shapes[-1][:, 0], shapes[-1].imag[:, 1] = 0, -2 * np.pi * spectrum.centre_mhz * delays_us
        self._pulses = [
            spectrum.evaluate_rays((shapes[a] + shapes[b]) / 2) * model.path_response[:, None] @ spectrum.synthesis
            for a, b in echoes.MODE_PAIRS
        ]
        harmonics = np.cos(np.outer(echoes.MULTIPOLES[:, 2], 2 * np.pi * np.arange(ANGLE_COUNT) / ANGLE_COUNT))
        patterns = library.coefficients[:, :, 0] * (echoes.PAIR_MASKS * echoes.MULTIPOLE_WEIGHTS)[:, None] @ harmonics
        self._patterns = _select_distinct_patterns(patterns).astype(np.complex64)
        """``[mode pair, angle, template]``"""

    def compute_scores(self, residual: Array, weights: Array) -> Array:
        """``[point]``, for ``residual[path, sample]`` and its inverse variance ``weights``."""
        scores = np.zeros((len(self.points), TEMPLATE_COUNT), np.float32)
        for (a, b), pulses, patterns in zip(echoes.MODE_PAIRS, self._pulses, self._patterns, strict=True):
            correlation = np.vecdot(pulses, (weights * residual)[:, None]).astype(np.complex64)
            energy = np.vecdot(np.abs(pulses) ** 2, weights[:, None]).astype(np.float32)
            sums, norms = (np.zeros((len(scores), ANGLE_COUNT), each.dtype) for each in (correlation, energy))
            for pairs in (self._pairs, self._pairs[:, ::-1].copy())[: 1 + (a != b)]:
                accumulate_leg_pairs(self._legs[a], self._legs[b], pairs, correlation, energy, sums, norms)
            products, precision = sums @ patterns.conj(), 1 + norms @ np.abs(patterns) ** 2
            scores += (products.real**2 + products.imag**2) / precision - np.log(precision)
        return scores.max(axis=1)

    def to_image(self, values: Array) -> Array:
        """``[y, x]`` on ``grid``, with the least of ``values[point]`` outside the plate."""
        image = np.full(self.grid.shape, values.min())
        image[self.is_on_plate] = values
        return image

    def find_peaks(self, scores: Array, count: int) -> Array:
        """The indices of the ``count`` highest local maxima of ``scores[point]``."""
        peaks = np.flatnonzero(ndimage.maximum_filter(self.to_image(scores), 3)[self.is_on_plate] == scores)
        return peaks[np.argsort(-scores[peaks])[:count]]


def _tabulate_legs(model: WaveModel, mode: WaveMode, points: Array, row_us: float) -> tuple[Array, Array, Array]:
    """``[point, sensor, leg]``: the delay in rows, the complex gain at the centre frequency, and the angle's bin."""
    logarithms, amplitude, wavevectors, _ = echoes.trace_incident_rays(model, mode, points, LEG_COUNT)
    rows = np.where(amplitude != 0, model.spectrum.compute_delays_us(logarithms) / row_us, 1e6).clip(0)
    bins = np.rint(np.angle(wavevectors) * ANGLE_COUNT / (2 * np.pi)) % ANGLE_COUNT
    return rows.astype(np.float32), amplitude * np.exp(logarithms[..., 0].astype(np.complex64)), bins.astype(np.int8)


def _select_distinct_patterns(patterns: Array) -> Array:
    """``patterns[mode pair, template, angle]`` to ``[mode pair, angle, template]``, by farthest-point sampling."""
    vectors = patterns / (np.linalg.norm(patterns, axis=2, keepdims=True) + 1e-30)
    similarity, selected = np.abs(vectors[0] @ vectors[0].conj().T), [len(patterns[0]) // 2]
    while len(selected) < TEMPLATE_COUNT:
        selected.append(int(similarity[selected].max(axis=0).argmin()))
    return patterns[:, selected].swapaxes(1, 2)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def accumulate_leg_pairs(
    first: tuple[Array, ...],
    second: tuple[Array, ...],
    pairs: Array,
    correlation: Array,
    energy: Array,
    sums: Array,
    norms: Array,
) -> None:
    """Add each pair of legs to ``sums`` and ``norms``, which are ``[point, angle between the legs]``."""
    for point in range(len(sums)):
        for path in range(len(pairs)):
            source, receiver = np.uint64(pairs[path, 0]), np.uint64(pairs[path, 1])
            for i in range(first[0].shape[2]):
                start, start_gain = first[0][point, source, i] + np.float32(0.5), first[1][point, source, i]
                for j in range(second[0].shape[2]):
                    row = np.uint32(start + second[0][point, receiver, j])
                    if row >= energy.shape[1]:
                        break
                    gain = start_gain * second[1][point, receiver, j]
                    angle = np.uint32(abs(first[2][point, source, i] - second[2][point, receiver, j]))
                    sums[point, angle] += gain.conjugate() * correlation[path, row]
                    norms[point, angle] += (gain.real * gain.real + gain.imag * gain.imag) * energy[path, row]
