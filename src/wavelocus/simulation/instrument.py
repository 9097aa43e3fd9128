"""The instrument model of all simulators: gain, trigger, noise, offset and crosstalk."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field
from scipy import fft

from wavelocus.configs.base import Settings
from wavelocus.configs.setup import Setup
from wavelocus.schema import Array
from wavelocus.signals.burst import make_burst

SPECTRAL_NULL_COUNT = 8
"""The simulated band extends this many multiples of 1 / burst duration on each side of the centre frequency."""
TRANSFORM_SPAN_RATIO = 2.5
"""The transform's length relative to the record's. Each of a scattered ray's two legs may last the whole record."""


class Band:
    """The frequencies that the burst occupies, and the transform from responses at those frequencies to traces."""

    def __init__(self, setup: Setup) -> None:
        sampling, excitation = setup.sampling, setup.excitation
        self.end_us = max(float(sampling.time_us[-1]), 0) + excitation.duration_us
        span_us = TRANSFORM_SPAN_RATIO * self.end_us - min(sampling.start_us, 0)
        self._fft_size, self._sample_count = fft.next_fast_len(int(span_us / sampling.step_us), True), sampling.samples
        frequency_mhz = fft.rfftfreq(self._fft_size, sampling.step_us)
        detuning = np.abs(frequency_mhz / excitation.frequency_mhz - 1)
        self._bins = np.flatnonzero((frequency_mhz > 0) & (detuning < min(SPECTRAL_NULL_COUNT / excitation.cycles, 1)))
        self.frequency_mhz = frequency_mhz[self._bins]
        spectrum = fft.rfft(make_burst(excitation, sampling.step_us * np.arange(self._fft_size)))[self._bins]
        self._drive = spectrum * self.compute_delay_response(-sampling.start_us)
        self.weights = np.abs(spectrum) ** 2 / np.sum(np.abs(spectrum) ** 2)
        """Each frequency's fraction of the burst's energy."""

    def compute_delay_response(self, delay_us: Array | float) -> Array:
        """``[..., frequency]``"""
        return compute_phasor(-2 * np.pi * np.multiply.outer(delay_us, self.frequency_mhz))

    def synthesize_traces(self, responses: Array) -> Array:
        """``[..., time]``: the burst, filtered by each of ``responses[..., frequency]``."""
        spectra = np.zeros((*responses.shape[:-1], self._fft_size // 2 + 1), complex)
        spectra[..., self._bins] = responses * self._drive
        return fft.irfft(spectra, self._fft_size)[..., : self._sample_count]


class InstrumentSettings(Settings):
    """The settings that all built-in physical simulators share."""

    offset: float = Field(0, ge=-100, le=100)
    """A constant added to each trace, relative to the trace's peak."""
    crosstalk: float = Field(0, ge=-100, le=100)
    """The amplitude of the drive burst in each trace at time zero, relative to the trace's peak."""


@dataclass(frozen=True)
class Instrument:
    """The errors of an acquisition. Random ones are independent between paths and between records."""

    setup: Setup
    settings: InstrumentSettings
    snr_reference: Literal["rms", "peak", "unit"]
    """The amplitude that a signal-to-noise ratio refers to: each trace's RMS, its peak, or 1."""
    gain_error: float
    """The σ of the gain's logarithm, or the half-width of a uniform distribution about 1."""
    gain_distribution: Literal["lognormal", "uniform"] = "lognormal"
    transducer_gains: Array | float = 1.0
    """``[path]``: the same in every record."""
    delay_us: float = 0.0
    trigger_error_us: float = 0.0
    """The standard deviation of the delay."""

    def draw_gains(self, rng: np.random.Generator) -> Array:
        """``[path, 1]``"""
        path_count = len(self.setup.paths)
        if self.gain_distribution == "uniform":
            errors = 1 + self.gain_error * rng.uniform(-1, 1, path_count)
        else:
            errors = rng.lognormal(0, self.gain_error, path_count)
        return (self.transducer_gains * errors)[:, None]

    def acquire_traces(self, band: Band, response: Array, rng: np.random.Generator) -> Array:
        """``[path, time]`` for ``response[path, frequency]``, with gain and trigger errors."""
        gains = self.draw_gains(rng)
        delays_us = self.delay_us + rng.normal(0, self.trigger_error_us, len(response))
        return band.synthesize_traces(response * gains * band.compute_delay_response(delays_us))

    def add_interference(self, traces: Array, *, snr_db: float, white_noise: Array) -> Array:
        """Add offset, crosstalk and unit-variance ``white_noise``, scaled to ``snr_db``, to ``traces[path, time]``."""
        peak, rms = np.abs(traces).max(axis=1, keepdims=True), np.sqrt(np.mean(traces**2, axis=1, keepdims=True))
        noise_rms = {"rms": rms, "peak": peak, "unit": np.ones(1)}[self.snr_reference] * 10 ** (-snr_db / 20)
        traces = traces + noise_rms * white_noise
        if self.settings.offset or self.settings.crosstalk:
            burst = make_burst(self.setup.excitation, self.setup.sampling.time_us)
            traces += peak * (self.settings.offset + self.settings.crosstalk * burst)
        return traces


def draw_transducer_gains(setup: Setup, log_deviation: float, rng: np.random.Generator) -> Array:
    """``[path]``: the product of the lognormal gains of the source and the receiver."""
    return rng.lognormal(0, log_deviation, len(setup.sensors_mm))[setup.pairs].prod(axis=1)


def compute_phasor(angle: Array) -> Array:
    """``exp(i angle)`` in single precision, ten times as fast as ``numpy.exp``."""
    angle = np.asarray(angle, np.float32)
    return np.stack([np.cos(angle), np.sin(angle)], axis=-1).view(np.complex64)[..., 0]
