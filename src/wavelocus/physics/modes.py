"""A guided wave mode, as every family and simulator describes it."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from wavelocus.physics.rays import compute_effective_length_mm
from wavelocus.schema import Array


@dataclass(frozen=True)
class Mode:
    """A dispersion curve over a band of frequencies, and its dependence on direction."""

    name: str
    frequency_mhz: Array
    """In ascending order."""
    wavenumber: Array
    """In rad/mm at ``frequency_mhz``, for the mean over directions."""
    anisotropy: Array = field(default_factory=lambda: np.zeros(2, complex))
    """As in :func:`wavelocus.physics.rays.compute_effective_length_mm`."""
    directional_wavenumber: Array | None = None
    """``[angle, frequency]`` at equal steps from 0 up to, not including, π. If given, it replaces ``anisotropy``."""

    @cached_property
    def group_slowness_us_mm(self) -> Array:
        """At ``frequency_mhz``."""
        return np.gradient(self.wavenumber, 2 * np.pi * self.frequency_mhz)

    def get_wavenumber(self, frequency_mhz: ArrayLike, angle_rad: ArrayLike | None = None) -> Array:
        """In rad/mm, along ``angle_rad`` from x towards y; by default the mean over directions."""
        frequency = np.asarray(frequency_mhz, float)
        wavenumber = np.interp(frequency, self.frequency_mhz, self.wavenumber)
        if angle_rad is None:
            return wavenumber
        direction = np.exp(1j * np.asarray(angle_rad))
        if self.directional_wavenumber is None:
            return wavenumber * compute_effective_length_mm(direction, self.anisotropy)
        # Trigonometric interpolation, with a period of π.
        angle_count = len(self.directional_wavenumber)
        harmonics = np.fft.fft(self.directional_wavenumber, axis=0, norm="forward")
        orders = np.fft.fftfreq(angle_count, 1 / angle_count)
        terms = [
            np.interp(frequency, self.frequency_mhz, harmonic) * direction ** (2 * order)
            for order, harmonic in zip(orders, harmonics, strict=True)
        ]
        return np.sum(terms, axis=0).real

    def get_wavelength_mm(self, frequency_mhz: float) -> float:
        return float(2 * np.pi / self.get_wavenumber(frequency_mhz))

    def get_group_speed_mm_us(self, frequency_mhz: float) -> float:
        return float(1 / np.interp(frequency_mhz, self.frequency_mhz, self.group_slowness_us_mm))
