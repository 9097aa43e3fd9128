"""Band-limited analytic signals, on a time axis as coarse as the burst allows."""

from math import ceil

import numpy as np
from scipy import fft, ndimage

from wavelocus.configs.setup import Excitation, Sampling
from wavelocus.jit import njit
from wavelocus.schema import Array

SAMPLES_PER_CYCLE = 8
INTERVALS_PER_BURST = 5


class AnalyticFilter:
    """Band-pass filter, Hilbert transform and resampling in one pair of FFTs.

    The pass band is half a cosine centred on the burst. That shape rings for about one cycle, so little
    energy precedes an arrival, and it leaves white noise uncorrelated between every ``stride``-th output sample.
    """

    def __init__(
        self,
        excitation: Excitation,
        sampling: Sampling,
        *,
        stop_us: float = np.inf,
        band_khz: tuple[float, float] | None = None,
    ) -> None:
        """Keep the record from one burst before time zero up to ``stop_us``; ``band_khz`` narrows the band."""
        self.centre_mhz = excitation.frequency_mhz
        self._sampling = sampling
        self.used_samples = slice(*np.searchsorted(sampling.time_us, (-excitation.duration_us, stop_us)))
        """The input samples that are used."""
        recorded_us = sampling.time_us[self.used_samples]
        interval_us = max(excitation.duration_us / INTERVALS_PER_BURST, 1 / self.centre_mhz)
        self.stride = ceil(SAMPLES_PER_CYCLE * interval_us * self.centre_mhz - 1e-6)

        self._length = fft.next_fast_len(len(recorded_us) + ceil(2 * excitation.duration_us / sampling.step_us), True)
        period_us = self._length * sampling.step_us
        self._size = self.stride * int(period_us / interval_us)
        self.step_us = period_us / self._size
        self.interval_us = self.stride * self.step_us
        """The time between independent samples."""
        # The last samples depend on where the record ends, so they differ in a shifted copy and are dropped.
        count = max(int((len(recorded_us) * sampling.step_us - 2 * self.interval_us) / self.step_us), 0)
        self.time_us = recorded_us[:1].sum() + self.step_us * np.arange(count)

        self.carrier = np.exp(2j * np.pi * self.centre_mhz * self.time_us)

        frequency_mhz = fft.rfftfreq(self._length, sampling.step_us)
        self.frequency_mhz = frequency_mhz[frequency_mhz < self.centre_mhz + 1 / self.interval_us]
        offset = (self.frequency_mhz - self.centre_mhz) * self.interval_us
        self.response = np.where(np.abs(offset) < 1, np.cos(np.pi / 2 * offset), 0)
        if band_khz:
            low, high = np.divide(band_khz, 1000)
            inside = np.minimum(self.frequency_mhz - low, high - self.frequency_mhz) / (high - low)
            self.response *= np.sin(np.pi / 2 * np.clip(0.5 + 4 * inside, 0, 1)) ** 2
        self._noise_bins = slice(*np.searchsorted(frequency_mhz, (2.5 * self.centre_mhz, 8 * self.centre_mhz)))
        # Crosstalk from a switching drive reaches the frequencies above the burst, so noise is measured after it.
        skipped_count = min(int(np.searchsorted(recorded_us, 1.5 * excitation.duration_us)), len(recorded_us) // 2)
        self._taper = np.pad(np.hanning(len(recorded_us) - skipped_count), (skipped_count, 0)).astype(np.float32)

    def __call__(self, traces: Array) -> Array:
        """The analytic signals of ``traces[..., time]``, at ``time_us``."""
        return self.synthesize_signals(self.compute_spectra(traces))

    def compute_spectra(self, traces: Array) -> Array:
        """The unfiltered spectra at ``frequency_mhz``, with phase counted from the first of ``time_us``."""
        return fft.rfft(self._remove_offset(traces), self._length)[..., : len(self.frequency_mhz)]

    def synthesize_signals(self, spectra: Array, *, decimation: int = 1) -> Array:
        """Filter ``spectra`` and return their analytic signals at ``time_us[::decimation]``."""
        weights = (self.response * 2 * self._size / self._length).astype(spectra.real.dtype)
        return fft.ifft(spectra * weights, self._size)[..., : len(self.time_us) : decimation].astype(complex)

    def to_independent_samples(self, signals: Array) -> Array:
        """Every ``stride``-th sample of analytic signals, without the carrier."""
        return signals[..., :: self.stride] * self.carrier[:: self.stride].conj()

    def estimate_noise_power(self, traces: Array, recorded: Array | None = None) -> Array:
        """The power that white noise has after the filter, estimated from the frequencies above the burst.

        Zero where the sample rate leaves no such frequencies. Samples that were not ``recorded`` hold no noise.
        """
        if self._noise_bins.stop - self._noise_bins.start < 8:
            return np.zeros(traces.shape[:-1])
        amplitudes = np.abs(fft.rfft(self._remove_offset(traces) * self._taper, self._length)[..., self._noise_bins])
        middle = amplitudes.shape[-1] // 2
        density = np.partition(amplitudes, middle)[..., middle].astype(np.float64) ** 2
        energy = self._taper @ self._taper if recorded is None else recorded[..., self.used_samples] @ self._taper**2
        variance = density / np.log(2) / np.maximum(energy, 1e-3)
        return 4 * variance * (self.response @ self.response) / self._length

    def _remove_offset(self, traces: Array) -> Array:
        kept = traces[..., self.used_samples]
        kept = kept if np.isfinite(kept.sum()) else np.nan_to_num(kept)
        return kept - kept.mean(axis=-1, keepdims=True)


def resample_analytic(signals: Array, time_us: Array, at_us: Array, centre_mhz: float) -> Array:
    """Analytic ``signals[..., path, time]`` at the times ``at_us[path, n]``; outside the record the envelope is held.

    Only the slowly varying envelope is interpolated (cubic Lagrange), so the error is some 80 dB down.
    """
    step_us = time_us[1] - time_us[0]
    stack = np.ascontiguousarray(signals, complex).reshape(-1, *signals.shape[-2:])
    values = _interpolate(stack, (at_us - time_us[0]) / step_us, 2 * np.pi * centre_mhz * step_us)
    return values.reshape(*signals.shape[:-2], *at_us.shape)


@njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")
def _interpolate(stack: Array, positions: Array, phase_step: float) -> Array:
    """``phase_step`` is the carrier's phase from one sample to the next."""
    values = np.empty((len(stack), *positions.shape), np.complex128)
    back = np.exp(-1j * phase_step)
    for path in range(len(positions)):
        for n, position in enumerate(positions[path]):
            left = int(min(position, stack.shape[2] - 3)) if position > 1 else 1
            u, angle = min(max(position - left, -1), 2), phase_step * (position - left)
            a, b = -u * (u - 1) * (u - 2) / 6 * back.conjugate(), (u * u - 1) * (u - 2) / 2
            c, d = -u * (u + 1) * (u - 2) / 2 * back, u * (u * u - 1) / 6 * back * back
            carrier = complex(np.cos(angle), np.sin(angle))
            for k in range(len(stack)):
                row = stack[k, path]
                values[k, path, n] = carrier * (
                    a * row[left - 1] + b * row[left] + c * row[left + 1] + d * row[left + 2]
                )
    return values


def compute_moving_average(values: Array, half_width: int) -> Array:
    """A moving average along the last axis, with the ends held."""
    return ndimage.uniform_filter1d(values, 2 * half_width + 1, output=np.float64, mode="nearest")
