"""Transforms of batches of traces: the mel spectrogram, the Gramian angular field and the Wigner-Ville distribution."""

from functools import lru_cache
from math import ceil

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from wavelocus.schema import Array

CACHE_BYTES = 2**19


class MelTransform:
    """Power in mel bands (Eq. 1 and 2), equal to librosa's ``melspectrogram`` with ``htk=True``.

    The bands are near the burst's frequency and cover few bins, so the STFT is one matrix product for those bins
    alone. The window is padded with zeros to ``n_fft``, the minimum that leaves no band empty.
    """

    def __init__(self, rate_mhz: float, band_mhz: tuple[float, float], *, n_mels: int, window: int, hop: int) -> None:
        import librosa

        rate, low, high = 1e6 * rate_mhz, 1e6 * band_mhz[0], 1e6 * min(band_mhz[1], rate_mhz / 2)
        edges = librosa.mel_frequencies(n_mels + 2, fmin=low, fmax=high, htk=True)
        self.window, self.hop = window, hop
        self.n_fft = window + 2 * max(ceil((1.05 * rate / (edges[2] - edges[0]) - window) / 2), 0)
        bank = librosa.filters.mel(sr=rate, n_fft=self.n_fft, n_mels=n_mels, fmin=low, fmax=high, htk=True)
        bins, samples = np.flatnonzero(bank.any(axis=0)), np.arange(window)
        phases = 2 * np.pi * np.outer(samples, bins) / self.n_fft
        hann = np.sin(np.pi * samples / window)[:, None] ** 2
        self._fourier = (hann * np.hstack([np.cos(phases), np.sin(phases)])).astype(np.float32)
        self._bank = np.vstack([bank[:, bins].T] * 2)

    def __call__(self, traces: Array) -> Array:
        """``[trace, band, frame]`` of ``traces[trace, time]``."""
        half, samples = self.window // 2, traces.shape[1]
        frames = 1 + (samples + 2 * half - self.window) // self.hop
        power = np.empty((len(traces), frames, self._bank.shape[1]), np.float32)
        count = max(CACHE_BYTES // (4 * frames * self.window), 1)
        padded = np.zeros((count, samples + 2 * half), np.float32)
        framed = sliding_window_view(padded, self.window, axis=1)[:, :: self.hop]
        for first in range(0, len(traces), count):
            block = traces[first : first + count]
            padded[: len(block), half : half + samples] = block
            parts = np.ascontiguousarray(framed[: len(block)]).reshape(-1, self.window) @ self._fourier
            power[first : first + count] = (np.square(parts, out=parts) @ self._bank).reshape(len(block), frames, -1)
        return power.transpose(0, 2, 1)


get_mel_transform = lru_cache(maxsize=8)(MelTransform)


def pool_samples(values: Array, size: int) -> Array:
    """The means of ``size`` nearly equal runs along the last axis."""
    bounds = np.arange(size + 1) * values.shape[-1] // size
    return np.add.reduceat(values, bounds[:-1], axis=-1) / np.maximum(np.diff(bounds), 1).astype(np.float32)


def compute_angular_field(series: Array) -> Array:
    """``[trace, i, j]``: cos(φi + φj), where cos φ is the series scaled to run from 0 to 1."""
    low = series.min(axis=1, keepdims=True)
    cosine = (series - low) / np.maximum(np.ptp(series, axis=1, keepdims=True), 1e-30)
    sine = np.sqrt(np.maximum(1 - cosine**2, 0))
    return cosine[:, :, None] * cosine[:, None] - sine[:, :, None] * sine[:, None]


def compute_wigner_ville(baseband: Array, *, bins: int, frames: int) -> Array:
    """``[trace, frequency, frame]``: the pseudo distribution, averaged over each frame.

    Its frequencies rise from minus to plus a quarter of the sample rate of ``baseband[trace, time]``.
    """
    lags = np.arange(bins // 2 + 1)
    padded, length = np.pad(baseband, ((0, 0), (lags[-1], lags[-1]))), baseband.shape[1]
    shifted = sliding_window_view(padded, length, axis=1)
    products = [pool_samples(shifted[:, lags[-1] + lag] * shifted[:, lags[-1] - lag].conj(), frames) for lag in lags]
    taper = np.cos(np.pi * lags / bins).astype(np.float32)[:, None] ** 2
    return fft.fftshift(fft.hfft(np.stack(products, axis=1) * taper, bins, axis=1), axes=1)
