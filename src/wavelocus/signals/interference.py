"""Finding and removing electrical interference: spikes and continuous tones."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import fft, ndimage

from wavelocus.configs.setup import Excitation
from wavelocus.schema import Array
from wavelocus.signals.analytic import compute_moving_average
from wavelocus.signals.channel_validation import compute_masked_quantile

SPIKE_NOISE_RATIO = 7
"""A spike's part above the burst's band exceeds this multiple of the noise's standard deviation there."""
SPIKE_SIGNAL_RATIO = 0.25
"""It also exceeds this fraction of the local envelope, which the corners of an unwindowed burst do not."""
MIN_SPIKE_RATIO = 0.005
"""A spike below this fraction of the trace's peak is harmless."""
MAX_SPIKE_CYCLES = 1.5
MAX_INTERPOLATED_SAMPLE_COUNT = 1000
MIN_TONE_GAIN = 0.5
"""Subtracting a tone must lower the mean logarithm of the local power by this much."""
MIN_TONE_SAMPLE_COUNT = 20


@dataclass(frozen=True)
class Tone:
    """The analytic signal ``amplitude * exp(2πi * frequency_mhz * t)``."""

    frequency_mhz: float
    amplitude: complex

    def evaluate(self, time_us: Array) -> Array:
        return self.amplitude * np.exp(2j * np.pi * self.frequency_mhz * time_us)


def find_spikes(traces: Array, searched: Array, resolution: Array, step_us: float, excitation: Excitation) -> Array:
    """``[path, sample]``: short runs of ``searched`` samples with more energy above the burst's band than waves have.

    Nothing is found where the sample rate leaves no frequencies above the band.
    """
    spikes, cycle = np.zeros(traces.shape, bool), 1 / (step_us * excitation.frequency_mhz)
    cutoff = min(max(2, 1 + 3 / excitation.cycles), 0.3 * cycle)
    if cutoff < 1 + 2 / excitation.cycles:
        return spikes
    # The cosine transform extends the record evenly, so its ends are no steps.
    length = fft.next_fast_len(traces.shape[1], real=True)
    padded = np.empty((len(traces), length), np.float32)
    padded[:, : traces.shape[1]], padded[:, traces.shape[1] :] = traces, traces[:, -1:]
    padded -= padded.mean(axis=1, keepdims=True)
    (high_pass, band_pass), spectra = _design_spike_filters(length, cycle, cutoff), fft.dct(padded)
    high = np.abs(fft.idct(spectra * high_pass)[:, : traces.shape[1]]) * searched
    high[:, -round(cycle) :] = 0
    every = np.s_[:, :: max(traces.shape[1] // 200, 1)]
    noise_std = 1.4826 * compute_masked_quantile(high[every], searched[every], 0.5)
    peaks = (np.abs(padded[:, : traces.shape[1]]) * searched).max(axis=1)
    floor = np.maximum(SPIKE_NOISE_RATIO * noise_std + resolution, MIN_SPIKE_RATIO * peaks)
    for path in np.flatnonzero(high.max(axis=1) > floor):
        in_band = fft.idct(spectra[path] * band_pass)[: traces.shape[1]]
        envelope = ndimage.maximum_filter1d(np.abs(in_band), round(cycle) | 1)
        indices = np.flatnonzero(high[path] > floor[path] + SPIKE_SIGNAL_RATIO * envelope)
        for run in np.split(indices, np.flatnonzero(np.diff(indices) > cycle / 2) + 1) if len(indices) else ():
            if run[-1] - run[0] <= MAX_SPIKE_CYCLES * cycle:
                spikes[path, max(run[0] - 1, 0) : run[-1] + 2] = True
    return spikes


@lru_cache(maxsize=4)
def _design_spike_filters(length: int, samples_per_cycle: float, cutoff: float) -> tuple[Array, Array]:
    """The high-pass and band-pass weights of a cosine transform. ``cutoff`` is relative to the burst's frequency."""
    frequency = np.arange(length) * samples_per_cycle / 2 / length
    high_pass = np.sin(np.pi / 2 * np.clip(2 * (frequency / cutoff - 1), 0, 1)) ** 2
    return high_pass.astype(np.float32), ((1 - high_pass) * np.clip(2 * frequency, 0, 1)).astype(np.float32)


def interpolate_samples(trace: Array, unknown: Array) -> Array:
    """``trace`` with its ``unknown`` samples replaced by their conditional mean under the trace's own spectrum.

    Past ``MAX_INTERPOLATED_SAMPLE_COUNT`` unknown samples, the interpolation is linear.
    """
    indices, known = np.flatnonzero(unknown), np.flatnonzero(~unknown)
    filled = trace.astype(np.float64)
    filled[indices] = np.interp(indices, known, filled[known])
    if len(indices) > MAX_INTERPOLATED_SAMPLE_COUNT:
        return filled
    length = fft.next_fast_len(2 * len(trace), real=True)
    spectrum = fft.rfft(filled - filled.mean(), length)
    density = compute_moving_average(np.abs(spectrum) ** 2, 16)
    precision = 1 / (density + 1e-8 * density.max() + 1e-300)
    block = fft.irfft(precision, length)[np.abs(indices[:, None] - indices)]
    filled[indices] -= np.linalg.solve(block, fft.irfft(precision * spectrum, length)[indices])
    return filled


def find_tones(baseband: Array, valid: Array, time_us: Array, centre_mhz: float) -> dict[int, Tone]:
    """The strongest continuous tone of each path that has one, from independent samples ``baseband[path, time]``.

    Waves come and go, so samples are weighted by the inverse of their local power. A tone is accepted if subtracting
    it raises the likelihood under a variance that changes with time. The quietest part must hold it, and little else.
    """
    power = compute_moving_average(np.abs(baseband) ** 2, 2)
    power += 1e-12 * power.max(axis=1, keepdims=True) + 1e-300
    counts, length = np.count_nonzero(valid, axis=1), fft.next_fast_len(4 * len(time_us))
    spectra = np.abs(fft.fft((valid * baseband / np.sqrt(power)).astype(np.complex64), length))
    tones = {}
    # A tone that passes the final test holds a third of the power at most times.
    for path in np.flatnonzero((spectra.max(axis=1) > MIN_TONE_GAIN * counts) & (counts >= MIN_TONE_SAMPLE_COUNT)):
        samples, times_us, weights = baseband[path], time_us - time_us.mean(), valid[path] / power[path]
        offset_mhz, floor = (
            fft.fftfreq(length, time_us[1] - time_us[0])[spectra[path].argmax()],
            1e-6 * np.median(power[path, valid[path]]),
        )
        for _ in range(6):
            demodulated = samples * np.exp(-2j * np.pi * offset_mhz * times_us)
            amplitude = weights @ demodulated / weights.sum()
            remainder = compute_moving_average(np.abs(demodulated - amplitude) ** 2, 2) + floor
            weights, fitted_mhz = valid[path] / remainder, offset_mhz
            lever_us = times_us - weights @ times_us / weights.sum()
            offset_mhz += (weights * lever_us) @ (demodulated / amplitude).imag / (2 * np.pi * weights @ lever_us**2)
        is_continuous = np.quantile(power[path, valid[path]], 0.02) > abs(amplitude) ** 2 / 3
        is_dominant = np.quantile(remainder[valid[path]], 0.1) < abs(amplitude) ** 2 / 10
        if is_continuous and is_dominant and np.log(power[path] / remainder)[valid[path]].mean() > MIN_TONE_GAIN:
            phase = -2 * np.pi * fitted_mhz * time_us.mean()
            tones[int(path)] = Tone(centre_mhz + fitted_mhz, amplitude * np.exp(1j * phase))
    return tones
