"""Dispersion compensation: from signals against time to profiles against the propagation distance.

After a distance d, a mode has the spectrum ``pulse · exp(−i k d)``. Summing a spectrum with the phases ``exp(+i k d)``
therefore gives a profile in which each wave packet of that mode has the burst's shape and lies at its d.
"""

from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Self

import numpy as np
from scipy import fft

from wavelocus.configs.setup import Excitation
from wavelocus.physics.modes import Mode
from wavelocus.schema import Array
from wavelocus.signals.analytic import AnalyticFilter
from wavelocus.signals.burst import make_burst


class MainLobe:
    """The frequency bins within the main lobe of the burst's spectrum. Time is zero at the burst's centre."""

    def __init__(self, excitation: Excitation, analytic: AnalyticFilter) -> None:
        self.duration_us, self.centre_mhz = excitation.duration_us, excitation.frequency_mhz
        self.time_us = analytic.time_us - self.duration_us / 2
        self._fft_length = fft.next_fast_len(len(self.time_us) + ceil(3 * self.duration_us / analytic.step_us))
        frequency_mhz = np.arange(self._fft_length) / (self._fft_length * analytic.step_us)
        self._bins = np.flatnonzero(np.abs(frequency_mhz / self.centre_mhz - 1) < min(2 / excitation.cycles, 0.9))
        self.frequency_mhz = frequency_mhz[self._bins]
        self.detuning = self.frequency_mhz / self.centre_mhz - 1
        self.omega = 2 * np.pi * self.frequency_mhz
        self._time_shift = (np.exp(-1j * self.omega * self.time_us[0]) / self._fft_length).astype(np.complex64)

        time_us = np.linspace(0, self.duration_us, 16 * ceil(excitation.cycles))
        drive = np.exp(-1j * np.outer(self.omega, time_us - self.duration_us / 2)) @ make_burst(excitation, time_us)
        drive *= np.interp(self.frequency_mhz, analytic.frequency_mhz, analytic.response)
        self.pulse = drive / (np.linalg.norm(drive) or 1)
        """The spectrum of the filtered burst, with unit energy."""

    def compute_spectra(self, signals: Array) -> Array:
        """Transform analytic ``signals[..., time]`` to ``[..., frequency]``."""
        return fft.fft(signals.astype(np.complex64), self._fft_length)[..., self._bins] * self._time_shift


@dataclass(frozen=True, kw_only=True)
class ExcitedMode(Mode):
    """A mode at the frequencies of ``lobe``, with the pulse that the transducers excite and their delay."""

    lobe: MainLobe
    delay_us: float

    @classmethod
    def from_wavenumber(cls, name: str, wavenumber: Array, lobe: MainLobe, delay_us: float | None) -> Self:
        return cls(name, lobe.frequency_mhz, wavenumber, lobe=lobe, delay_us=delay_us or 0)

    @cached_property
    def wavelength_mm(self) -> float:
        """At the centre frequency."""
        return self.get_wavelength_mm(self.lobe.centre_mhz)

    @cached_property
    def group_speed_mm_us(self) -> float:
        """At the centre frequency."""
        return self.get_group_speed_mm_us(self.lobe.centre_mhz)

    def propagate_pulse(self, distance_mm: Array) -> Array:
        """``[distance, frequency]``: the pulse after ``distance_mm``, without geometric spreading."""
        return self.lobe.pulse * np.exp(-1j * self._compute_phase(distance_mm))

    def make_compensation_matrix(self, step_mm: float, max_distance_mm: float) -> Array:
        """The matrix ``[frequency, distance]`` from spectra to profiles that end just past ``max_distance_mm``."""
        lobe, distance_mm = self.lobe, step_mm * np.arange(int(max_distance_mm / step_mm) + 3)
        # A sampled spectrum makes the record periodic, so arrivals outside the record are masked.
        arrival_us = np.outer(self.group_slowness_us_mm, distance_mm) + self.delay_us
        start_us, end_us = lobe.time_us[0] - lobe.duration_us, lobe.time_us[-1] + lobe.duration_us
        is_recorded = (arrival_us > start_us) & (arrival_us < end_us)
        return (np.exp(1j * self._compute_phase(distance_mm).T) * is_recorded).astype(np.complex64, order="C")

    def _compute_phase(self, distance_mm: Array) -> Array:
        return np.outer(distance_mm, self.wavenumber) + self.lobe.omega * self.delay_us
