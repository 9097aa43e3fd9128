"""The waveform of a packet after any travel time, as a lookup table for the likelihood kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numba.extending import register_jitable

from wavelocus.schema import Array

ROWS_PER_INTERVAL = 16
FREQUENCY_OFFSETS = np.linspace(-1, 1, 49)[1:-1]
"""The frequencies at which a packet is described, relative to the burst's centre, in cycles per interval."""
PACKET_WIDTHS = range(8, 21, 2)
"""The numbers of samples that a tabulated packet may have."""
CACHE_LINE_BYTES = 64
DIAGONAL_LOADING = 2e-5
"""The fraction of a packet's power that is added to the diagonal of its covariance, as model error."""


class PacketSpectrum(NamedTuple):
    """One mode's packet, at ``FREQUENCY_OFFSETS``."""

    initial: Array
    """At the source, centred on time zero."""
    dispersion: Array
    """The phase lag in radians that one interval of travel adds, beyond a pure delay."""


@dataclass(frozen=True)
class PacketTable:
    """Demodulated packets of unit energy, sampled once per interval. Times are in intervals.

    A packet's phase is unknown and its arrival time uncertain, so it is described by a covariance matrix.
    """

    first_sample: Array
    """``[row]``"""
    factors: Array
    """``[row, factor, sample]``: the covariance is the sum of their outer products."""
    rows_per_mode: int

    @classmethod
    def from_spectra(
        cls, spectra: Sequence[PacketSpectrum], *, origin: float, sample_count: int, jitter: tuple[float, float]
    ) -> Self:
        """Tabulate packets whose centres leave the source at sample ``origin``.

        ``jitter`` is the standard deviation of an arrival time: a constant, and a fraction of the travel time.
        """
        travel = np.arange(max(int((sample_count - origin + 3) * ROWS_PER_INTERVAL), 1)) / ROWS_PER_INTERVAL
        width = max(_find_packet_width(spectrum, travel[-1] / 2) for spectrum in spectra)
        first_sample = np.floor(origin + travel).astype(np.int32) - width // 2 + 1
        nodes, weights = np.polynomial.hermite_e.hermegauss(3)
        synthesis = np.exp(2j * np.pi * np.outer(FREQUENCY_OFFSETS, np.arange(width))).astype(np.complex64)
        centre = (origin + travel - first_sample)[:, None] + np.hypot(jitter[0], jitter[1] * travel)[:, None] * nodes
        factors = []
        for initial, dispersion in spectra:
            lag = 2 * np.pi * centre[..., None] * FREQUENCY_OFFSETS + travel[:, None, None] * dispersion
            lag = lag.astype(np.float32)
            delayed = (np.cos(lag) - 1j * np.sin(lag)) * _normalize_energy(initial).astype(np.complex64)
            factors.append(delayed @ synthesis * np.sqrt(weights / weights.sum(), dtype=np.float32)[:, None])
        return cls(np.tile(first_sample, len(spectra)), np.concatenate(factors), len(travel))

    @property
    def width(self) -> int:
        return self.factors.shape[-1]

    @cached_property
    def bands(self) -> Array:
        """``[row, sample, lag]``: the covariance's element (sample + lag, sample)."""
        width = self.width
        bands = allocate_aligned(2 * len(self.factors) * width**2).view(np.complex64).reshape(-1, width, width)
        for lag in range(width):
            bands[:, : width - lag, lag] = (self.factors[..., lag:] * self.factors[..., : width - lag].conj()).sum(1)
        bands[..., 0] *= 1 + DIAGONAL_LOADING
        bands[..., 0] += DIAGONAL_LOADING * bands[..., 0].real.max(axis=1, keepdims=True)
        return bands

    @cached_property
    def correlation(self) -> Array:
        """``[lag]``: the autocorrelation of many overlapping packets."""
        mode_bands = self.bands.reshape(-1, self.rows_per_mode, self.width, self.width)
        total = mode_bands[:, :ROWS_PER_INTERVAL].sum(axis=(0, 1, 2))
        return (total / total[0]).astype(np.complex64)

    def find_rows(self, travel: Array) -> Array:
        """The rows for ``travel[..., mode, ray]``; −1 for a packet that arrives after the record's end."""
        rows = np.clip(travel * ROWS_PER_INTERVAL + 0.5, 0, self.rows_per_mode).astype(np.int32)
        mode_offsets = self.rows_per_mode * np.arange(travel.shape[-2], dtype=np.int32)[:, None]
        return np.where(rows < self.rows_per_mode, mode_offsets + rows, -1)


@register_jitable
def allocate_aligned(size: int) -> Array:
    """Single-precision zeros that start on a cache line. Vectors that straddle two lines are a third slower."""
    buffer = np.zeros(size + CACHE_LINE_BYTES // 4, np.float32)
    offset = -np.intp(buffer.ctypes.data) % CACHE_LINE_BYTES // 4
    return buffer[offset : offset + size]


def _normalize_energy(spectrum: Array) -> Array:
    """Scale ``spectrum`` so that the samples of its packet have unit energy."""
    return spectrum * np.sqrt((FREQUENCY_OFFSETS[1] - FREQUENCY_OFFSETS[0]) / np.sum(np.abs(spectrum) ** 2))


def _find_packet_width(spectrum: PacketSpectrum, travel: float) -> int:
    """The smallest of ``PACKET_WIDTHS`` that holds 99.5 % of the packet's energy after ``travel`` intervals."""
    dispersed = _normalize_energy(spectrum.initial) * np.exp(-1j * travel * spectrum.dispersion)
    for width in PACKET_WIDTHS:
        packet = np.exp(2j * np.pi * np.outer(np.arange(width) - (width - 1) / 2, FREQUENCY_OFFSETS)) @ dispersed
        if np.sum(np.abs(packet) ** 2) > 0.995:
            break
    return width
