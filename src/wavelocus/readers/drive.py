"""The recorded drive: a burst sets time zero, and the response to a chirp is converted to that of the burst."""

from math import ceil

import numpy as np
from scipy.fft import next_fast_len

from wavelocus.configs.setup import Excitation
from wavelocus.errors import InputError
from wavelocus.schema import Array
from wavelocus.signals.burst import make_burst

HIGH_BURST_CORRELATION, MIN_BURST_CORRELATION = 0.9, 0.55
"""Correlations with the nominal burst. An unwindowed burst reaches 0.82 against a Hann one; a long chirp, 0.45."""


def align_to_drive(traces: Array, drive: Array, step_us: float, excitation: Excitation) -> tuple[Array, Array, float]:
    """The traces and the burst that drove them, and the time of the drive's first sample after that burst's start.

    ``drive`` has the step of ``traces[path, time]``.
    """
    if not np.isfinite(drive).all() or not np.ptp(drive):
        problem = "is constant" if np.isfinite(drive).all() else "has missing or over-range samples"
        raise InputError(f"`drive` {problem}, so it cannot set time zero. Name another, or replace it by `start_us`.")
    centred = drive - estimate_dc_offset(drive)
    onset_us, correlation = find_burst(centred, step_us, excitation)
    if correlation < HIGH_BURST_CORRELATION and _covers_burst(centred, step_us, excitation):
        return *_deconvolve_chirp(traces, centred, step_us, excitation), 0.0
    if correlation < MIN_BURST_CORRELATION:
        raise InputError(
            f"`drive` is strongest at {find_dominant_khz(centred, step_us):.4g} kHz, and is neither a burst of "
            f"{excitation.cycles:g} cycles at {excitation.frequency_khz:g} kHz nor a chirp that covers one. Correct "
            "`excitation.frequency_khz` and `cycles`, or check that `drive` is not a receiver or a trigger."
        )
    return traces, drive, -onset_us


def find_burst(signal: Array, step_us: float, excitation: Excitation) -> tuple[float, float]:
    """When the burst in a signal starts, counted from its first sample, and its correlation with the nominal one."""
    nominal = make_burst(excitation, step_us * np.arange(ceil(excitation.duration_us / step_us) + 1))
    width, radians_per_sample = len(nominal), 2 * np.pi * excitation.frequency_mhz * step_us
    # Only the first high-energy segment of a long record is searched.
    energy = np.add.reduceat(signal**2, np.arange(0, len(signal), width))
    skipped = max(int((energy > 0.2 * energy.max()).argmax()) - 3, 0) * width
    signal = signal[skipped : skipped + 18 * width]
    length = next_fast_len(len(signal) + 2 * width)
    spectrum = np.fft.rfft(np.concatenate([np.zeros(width), signal]), length)
    matched = np.fft.ifft(2 * spectrum * np.fft.rfft(nominal, length).conj(), length)
    envelope = np.abs(matched) / np.abs(matched).max()
    peak = int(envelope.argmax())

    # The centroid of the envelope is stable where a clipped or unwindowed burst flattens its peak.
    near = np.arange(max(peak - 2 * width, 0), min(peak + 2 * width, length))
    weights = np.maximum(envelope[near] - 0.3, 0) ** 2
    centre = weights @ near / weights.sum()
    # The carrier phase is 7 times as precise, but generators start it at any multiple of a quarter cycle.
    # The correction towards the nearest multiple is continuous, so noise cannot make two records jump apart.
    phase = np.angle(weights @ (matched[near] * np.exp(-1j * radians_per_sample * (near - centre))))
    onset = centre - np.sin(4 * phase) / 4 / radians_per_sample - width + skipped

    # The band excludes the harmonics of a square wave and the DC offset of a unipolar one.
    cycles_per_sample = np.fft.rfftfreq(length)
    band = np.abs(2 * np.pi * cycles_per_sample / radians_per_sample - 1.3) < 1
    band_limited = np.fft.irfft(spectrum * band, length)[max(peak - 3 * width, 0) : peak + 4 * width]
    correlation = np.abs(matched[peak]) / np.linalg.norm(nominal) / np.linalg.norm(band_limited)
    # A drive is a single burst, whereas a received wave has echoes.
    has_echoes = (envelope[np.abs(np.arange(length) - peak) > 2 * width] > 0.3).any()
    return float(onset * step_us), 0.0 if has_echoes else float(correlation)


def estimate_dc_offset(signal: Array) -> np.floating:
    """The median of at most about 20,000 evenly spaced samples."""
    return np.float64(np.median(np.nan_to_num(signal[:: 2 * (len(signal) // 20_000) + 1])))


def find_dominant_khz(signals: Array, step_us: float) -> float:
    """The frequency at which ``signals[..., time]`` are strongest."""
    frequency_mhz, power = compute_power_spectrum(signals, step_us)
    return float(1000 * frequency_mhz[power.argmax()])


def compute_power_spectrum(signals: Array, step_us: float) -> tuple[Array, Array]:
    """Frequencies in MHz, and the mean of the spectra of ``signals[..., time]``, each scaled to the same power."""
    rows = signals.reshape(-1, signals.shape[-1])
    is_finite = np.isfinite(rows)
    rows = np.where(is_finite, rows, 0).astype(np.float64)
    centred = is_finite * (rows - rows.sum(axis=1, keepdims=True) / np.maximum(is_finite.sum(axis=1, keepdims=True), 1))
    length = next_fast_len(max(rows.shape[1], 4096))
    power = np.abs(np.fft.rfft(centred, length)) ** 2
    return np.fft.rfftfreq(length, step_us), (power / (power.sum(axis=1, keepdims=True) + 1e-300)).mean(axis=0)


def _covers_burst(drive: Array, step_us: float, excitation: Excitation) -> bool:
    """Whether the spectrum is strong, without a gap, across the burst's band, and stands well above the noise."""
    frequency_mhz, power = compute_power_spectrum(drive, step_us)
    band = power[np.abs(frequency_mhz / excitation.frequency_mhz - 1) <= min(1.25 / excitation.cycles, 0.6)]
    return len(band) > 0 and band.min() > max(0.05 * band.max(), 0.005 * power.max(), 100 * np.quantile(power, 0.05))


def _deconvolve_chirp(traces: Array, chirp: Array, step_us: float, excitation: Excitation) -> tuple[Array, Array]:
    """R_burst = R_chirp · S_burst / S_chirp, with the division damped where the chirp is weak."""
    sample_count = traces.shape[1]
    length = next_fast_len(sample_count + len(chirp))
    burst = np.abs(chirp).max() * make_burst(excitation, step_us * np.arange(sample_count))
    chirp_spectrum = np.fft.rfft(chirp, length)
    transfer = (
        np.fft.rfft(burst, length)
        * chirp_spectrum.conj()
        / (np.abs(chirp_spectrum) ** 2 + (0.01 * np.abs(chirp_spectrum).max()) ** 2)
    )
    # The record ends earlier by the time that the chirp takes to sweep through the burst's band.
    sweep = np.cumsum(
        np.fft.irfft(np.fft.rfft(burst, length) * chirp_spectrum.conj(), length)[: -len(chirp) - 1 : -1] ** 2
    )
    valid_count = sample_count - int(np.searchsorted(sweep, 0.9999 * sweep[-1]))
    if valid_count * step_us < 2 * excitation.duration_us:
        raise InputError("`drive` is a chirp that lasts nearly as long as the record. Record for longer after it.")
    spectra = np.fft.rfft(traces - traces.mean(axis=1, keepdims=True), length)
    return np.fft.irfft(spectra * transfer, length)[:, :valid_count].astype(np.float32), burst[:valid_count].astype(
        np.float32
    )
