"""Pulse compression: each echo of the burst becomes one short peak, at the center of the burst."""

import numpy as np
from scipy import fft

from wavelocus.configs.setup import Excitation, Sampling
from wavelocus.schema import Array
from wavelocus.signals.analytic import AnalyticFilter
from wavelocus.signals.burst import make_burst

WATER_LEVEL = 0.1
"""The assumed white noise, as a fraction of the peak power density of clutter, which has the burst's spectrum."""
DRIVE_WATER_LEVEL = 1e-3
"""The regularization for deconvolving a recorded drive."""
CHIRPS_RAD = np.sinh(np.linspace(-2.5, 2.5, 33))
"""Candidate dispersions: the phase at an offset of one cycle per burst duration from the center frequency."""
MAX_CHIRP_INCREMENT_RAD = 0.4
"""The largest difference in dispersion between two filtered signals that are interpolated."""


class Compressor:
    """The optimal filter for the burst in clutter and white noise: P* / (|P|² + water level).

    A burst of unit amplitude gives a peak of unit amplitude.
    """

    def __init__(self, excitation: Excitation, sampling: Sampling) -> None:
        self.filter, self._excitation = AnalyticFilter(excitation, sampling), excitation
        self.time_us, self.step_us = self.filter.time_us, float(self.filter.step_us)
        self.start_us = float(self.time_us[0])
        self.burst_steps = round(excitation.duration_us / self.step_us)

        frequency_mhz, center_us = self.filter.frequency_mhz, excitation.duration_us / 2
        burst_time_us = np.linspace(0, excitation.duration_us, round(16 * excitation.cycles) + 1)
        dft_matrix = np.exp(-2j * np.pi * np.outer(frequency_mhz, burst_time_us - center_us))
        spectrum = dft_matrix @ make_burst(excitation, burst_time_us) * burst_time_us[1] / sampling.step_us
        self._response = _invert_spectrum(spectrum, WATER_LEVEL)
        self._nominal_drive = spectrum * np.exp(-2j * np.pi * frequency_mhz * (center_us - self.time_us[0]))
        radius = 2 * self.burst_steps
        delayed = spectrum * np.exp(-2j * np.pi * frequency_mhz * radius * self.step_us)
        template = self.filter.synthesize_signals(delayed * self._response)[: 2 * radius + 1]
        self._response /= np.abs(template[radius])
        self.template = template / template[radius]
        """The output for one echo, over two burst durations on either side of its peak."""

        self._output_fft_size = round(1 / (frequency_mhz[1] * self.step_us))
        self._input_fft_size = round(1 / (frequency_mhz[1] * sampling.step_us))
        self._squared_offsets = self._compute_squared_offsets(frequency_mhz)
        window_offsets = self._compute_squared_offsets(np.arange(2 * radius) / (2 * radius * self.step_us))
        self._dechirp_responses = np.exp(1j * np.outer(CHIRPS_RAD, window_offsets)).astype(np.complex64)

    def get_step_index(self, time_us: float) -> int:
        return round((time_us - self.start_us) / self.step_us)

    def compress_traces(self, traces: Array, drive: Array | None) -> Array:
        """Return the compressed analytic signals of ``traces[..., time]``. ``drive`` is the recorded burst."""
        # Equivalent to applying ``filter``, but in single precision, which halves the run time.
        samples = traces[..., self.filter.used_samples].astype(np.float32, copy=False)
        gain = 2 * self._output_fft_size / self._input_fft_size
        response = self._compute_response(drive) * self.filter.response * gain
        spectra = fft.rfft(samples - samples.mean(axis=-1, keepdims=True), self._input_fft_size)[..., : len(response)]
        return fft.ifft(spectra * response.astype(np.complex64), self._output_fft_size)[..., : len(self.time_us)]

    def compress_analytic(self, signal: Array, drive: Array | None) -> Array:
        """Compress a ``signal`` to which ``filter`` has already been applied."""
        return self._apply_response(signal, self._compute_response(drive))

    def compute_noise_rms(self, noise_power: float) -> float:
        """Return the RMS after compression of white noise that has ``noise_power`` after ``filter``."""
        band = self.filter.response
        return float(np.sqrt(noise_power) * np.linalg.norm(band * self._response) / np.linalg.norm(band))

    def estimate_chirp(self, signal: Array, step: int) -> float:
        """Return the element of ``CHIRPS_RAD`` whose removal maximizes the echo at ``step``."""
        width = self._dechirp_responses.shape[1]
        window = np.take(signal, np.arange(width) + step - width // 2, mode="clip").astype(np.complex64)
        return float(CHIRPS_RAD[np.abs(fft.ifft(fft.fft(window) * self._dechirp_responses)).max(axis=1).argmax()])

    def remove_chirp(self, signal: Array, chirp_rad: float, start: int, stop: int) -> Array:
        """Remove a dispersion that grows linearly from zero at step ``start`` to ``chirp_rad`` at step ``stop``."""
        segment_count = int(np.ceil(abs(chirp_rad) / MAX_CHIRP_INCREMENT_RAD))
        if segment_count == 0:
            return signal
        increment = np.exp(1j * chirp_rad / segment_count * self._squared_offsets)
        responses = np.vander(increment, segment_count + 1, increasing=True).T
        filtered = self._apply_response(signal.astype(np.complex64), responses.astype(np.complex64))
        steps = np.arange(len(signal))
        fraction, segment = np.modf(np.clip((steps - start) / (stop - start), 0, 1 - 1e-9) * segment_count)
        segment = segment.astype(np.intp)
        return filtered[segment, steps] * (1 - fraction) + filtered[segment + 1, steps] * fraction

    def _apply_response(self, signal: Array, response: Array) -> Array:
        spectrum = fft.fft(signal, self._output_fft_size)[..., : response.shape[-1]]
        return fft.ifft(spectrum * response, self._output_fft_size)[..., : signal.shape[-1]]

    def _compute_response(self, drive: Array | None) -> Array:
        """Include a filter that converts ``drive``, at any scale and polarity, into the nominal burst."""
        if drive is None or not np.ptp(np.nan_to_num(drive)):
            return self._response
        spectrum = self.filter.compute_spectra(drive)
        scale = np.abs(spectrum).max() / np.abs(self._nominal_drive).max()
        return self._response * self._nominal_drive * _invert_spectrum(spectrum, DRIVE_WATER_LEVEL) * scale

    def _compute_squared_offsets(self, frequency_mhz: Array) -> Array:
        return ((frequency_mhz - self._excitation.frequency_mhz) * self._excitation.duration_us) ** 2


def _invert_spectrum(spectrum: Array, water_level: float) -> Array:
    power = np.abs(spectrum) ** 2
    return spectrum.conj() / (power + water_level * power.max())
