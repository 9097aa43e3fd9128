"""The likelihood of traces that consist of packets of unknown phase, a coda behind each, and a known background.

A trace is a zero-mean complex Gaussian vector. Packets are short, so its covariance is a band matrix, stored as
``band[sample, lag]`` for the element (sample + lag, sample). The innermost loops run over hypotheses, which lets the
compiler score many at once in vector registers.
"""

from dataclasses import dataclass

import numpy as np

from wavelocus.families.plate.packets import PacketTable, allocate_aligned
from wavelocus.jit import njit
from wavelocus.schema import Array

_LANE_COUNT = 64
"""The number of hypotheses that are scored together."""
_HALF = np.float32(0.5)
_kernel = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


@dataclass(frozen=True)
class Hypotheses:
    """The packets that each of several hypotheses expects on each path."""

    rows: Array
    """``[hypothesis, path, ray]`` in a table of packets; −1 for none."""
    energy: Array
    """``[hypothesis, path, ray]``"""
    coda: Array
    """``[hypothesis, 2]``: the power after a packet, as a fraction of its energy, and its growth per sample."""
    persistence: Array
    """``[hypothesis]``: the fraction of the coda that remains from one sample to the next."""

    def to_contiguous_arrays(self) -> tuple[Array, Array, Array, Array]:
        arrays = self.energy, self.coda, self.persistence
        energy, coda, persistence = (np.ascontiguousarray(array, np.float32) for array in arrays)
        return np.ascontiguousarray(self.rows, np.int32), energy, coda, persistence


def compute_log_likelihood(observed: Array, background: Array, packets: PacketTable, hypotheses: Hypotheses) -> Array:
    """``[hypothesis, path]`` up to a constant, for ``observed[path, sample]`` and ``background[path, sample, lag]``."""
    scores = np.empty(hypotheses.rows.shape[:2])
    _score_hypotheses(
        np.ascontiguousarray(observed, np.complex64),
        np.ascontiguousarray(background, np.complex64).view(np.float32).reshape(len(observed), -1),
        packets.bands.view(np.float32).reshape(len(packets.bands), -1),
        packets.first_sample,
        packets.correlation,
        *hypotheses.to_contiguous_arrays(),
        scores,
    )
    return scores


def compute_expected_power(sample_count: int, packets: PacketTable, hypotheses: Hypotheses) -> Array:
    """``[path, sample, hypothesis]``: the diagonal of the covariance, without a background."""
    count, path_count = hypotheses.rows.shape[:2]
    power = np.empty((path_count, sample_count, count), np.float32)
    diagonals = np.ascontiguousarray(packets.bands[..., 0].real)
    _accumulate_power(diagonals, packets.first_sample, *hypotheses.to_contiguous_arrays(), power)
    return power


@_kernel
def _add_packets(
    rows: Array, energy: Array, blocks: Array, first_sample: Array, width: int, total: Array, arrivals: Array
) -> None:
    """Add each ray's block to ``total``, and its energy to ``arrivals``. Both begin ``width`` samples early."""
    size = blocks.shape[1]
    stride, sample_count = size // width, len(arrivals) - 2 * width
    for ray in range(len(rows)):
        first = first_sample[rows[ray]]
        if rows[ray] >= 0 and -width <= first < sample_count:
            weight, offset, source = energy[ray], np.uintp((first + width) * stride), np.uintp(rows[ray])
            arrivals[np.uintp(first + width + width // 2)] += weight
            for element in range(np.uintp(size)):
                total[offset + element] += weight * blocks[source, element]


@_kernel
def _filter_coda(coda: Array, coefficients: Array, persistence: Array) -> None:
    """Replace the energy that arrives at each ``coda[sample, lane]`` by the coda's power there."""
    previous, decaying, growing = np.zeros((3, len(coefficients)), np.float32)
    immediate, growth = coefficients[:, 0].copy(), coefficients[:, 1].copy()
    for sample in range(len(coda)):
        for lane in range(len(coefficients)):
            growing[lane] = growing[lane] * persistence[lane] + decaying[lane]
            # A rise over two samples keeps the likelihood smooth as a packet moves from one sample to the next.
            decaying[lane] = decaying[lane] * persistence[lane] + _HALF * (previous[lane] + coda[sample, lane])
            previous[lane] = coda[sample, lane]
            coda[sample, lane] = immediate[lane] * decaying[lane] + growth[lane] * growing[lane]


@_kernel
def _accumulate_power(
    diagonals: Array,
    first_sample: Array,
    rows: Array,
    energy: Array,
    coefficients: Array,
    persistence: Array,
    power: Array,
) -> None:
    width, sample_count = diagonals.shape[1], power.shape[1]
    for path in range(len(power)):
        total = np.zeros((len(rows), sample_count + 2 * width), np.float32)
        coda = np.zeros((sample_count + 2 * width, len(rows)), np.float32)
        for i in range(len(rows)):
            _add_packets(rows[i, path], energy[i, path], diagonals, first_sample, width, total[i], coda[:, i])
        _filter_coda(coda, coefficients, persistence)
        for sample, index in np.ndindex(sample_count, len(rows)):
            power[path, sample, index] = total[index, width + sample] + coda[width + sample, index]


@_kernel
def _score_hypotheses(
    observed: Array,
    background: Array,
    blocks: Array,
    first_sample: Array,
    correlation: Array,
    rows: Array,
    energy: Array,
    coefficients: Array,
    persistence: Array,
    scores: Array,
) -> None:
    width, sample_count = len(correlation), observed.shape[1]
    padded_count, margin = sample_count + 2 * width, 2 * width * width
    total = allocate_aligned(padded_count * 2 * width)
    coda = allocate_aligned(padded_count * _LANE_COUNT).reshape(padded_count, _LANE_COUNT)
    buffer = allocate_aligned(2 * sample_count * (width + 1) * _LANE_COUNT)
    parts = buffer.reshape(2, sample_count, width + 1, _LANE_COUNT)
    real, imag = parts[0], parts[1]
    for path in range(len(observed)):
        for first in range(0, len(rows), _LANE_COUNT):
            lane_count = min(_LANE_COUNT, len(rows) - first)
            coda[:] = 0
            for lane in range(lane_count):
                index = first + lane
                for element in range(background.shape[1]):
                    total[np.uintp(margin + element)] = background[path, element]
                _add_packets(rows[index, path], energy[index, path], blocks, first_sample, width, total, coda[:, lane])
                for sample in range(sample_count):
                    start = np.uintp(margin + 2 * width * sample)
                    for lag in range(np.uintp(width)):
                        real[sample, lag, lane] = total[start + lag + lag]
                        imag[sample, lag, lane] = total[start + lag + lag + np.uintp(1)]
            _filter_coda(coda, coefficients[first : first + lane_count], persistence[first : first + lane_count])
            amplitude = coda[width:]
            for sample in range(sample_count):
                for lane in range(lane_count):
                    amplitude[sample, lane] = np.sqrt(amplitude[sample, lane])
                    real[sample, width, lane] = observed[path, sample].real
                    imag[sample, width, lane] = observed[path, sample].imag
            for sample in range(sample_count):
                for lag in range(min(width, sample_count - sample)):
                    later = np.uintp(sample + lag)
                    for lane in range(lane_count):
                        power = amplitude[sample, lane] * amplitude[later, lane]
                        real[sample, lag, lane] += correlation[lag].real * power
                        imag[sample, lag, lane] += correlation[lag].imag * power
            _eliminate_bands(real, imag, sample_count, scores[first : first + lane_count, path])


@_kernel
def _eliminate_bands(real: Array, imag: Array, sample_count: int, scores: Array) -> None:
    """−log det Σ − zᴴΣ⁻¹z by Gaussian elimination of ``[sample, lag, lane]``, whose last lag holds the trace z."""
    width, lane_count = real.shape[1] - 1, len(scores)
    inverse, misfit, product = np.empty(lane_count, np.float32), np.zeros(lane_count), np.ones(lane_count)
    factor_real, factor_imag = np.empty(lane_count, np.float32), np.empty(lane_count, np.float32)
    z = np.uintp(width)
    scores[:] = 0
    for sample in range(sample_count):
        for lane in range(lane_count):
            pivot = max(real[sample, 0, lane], np.float32(1e-12))
            inverse[lane] = np.float32(1) / pivot
            product[lane] *= pivot
            misfit[lane] += (real[sample, z, lane] ** 2 + imag[sample, z, lane] ** 2) * inverse[lane]
        for lag in range(1, min(width, sample_count - sample)):
            later, pivot_lag = np.uintp(sample + lag), np.uintp(lag)
            for lane in range(lane_count):
                factor_real[lane] = real[sample, pivot_lag, lane] * inverse[lane]
                factor_imag[lane] = imag[sample, pivot_lag, lane] * inverse[lane]
            for step in range(width - lag + 1):
                # Subtract the factor's conjugate times an element from the covariance, and the factor times z from z.
                is_trace = step == width - lag
                source, target = np.uintp(lag + step), z if is_trace else np.uintp(step)
                sign = np.float32(1 if is_trace else -1)
                for lane in range(lane_count):
                    a, b = real[sample, source, lane], imag[sample, source, lane]
                    c, d = factor_real[lane], sign * factor_imag[lane]
                    real[later, target, lane] -= a * c - b * d
                    imag[later, target, lane] -= a * d + b * c
        if sample % 16 == 15 or sample == sample_count - 1:
            for lane in range(lane_count):
                scores[lane] -= np.log(product[lane])
                product[lane] = 1
    for lane in range(lane_count):
        scores[lane] -= misfit[lane]
