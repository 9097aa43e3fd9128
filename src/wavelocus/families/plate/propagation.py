"""The propagation model of one plate, whose parameters calibration fits to the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from wavelocus.configs.setup import Excitation
from wavelocus.families.plate.packets import FREQUENCY_OFFSETS, PacketSpectrum, PacketTable
from wavelocus.physics.rays import Legs, compute_converted_fraction
from wavelocus.schema import Array
from wavelocus.signals.analytic import AnalyticFilter

MIN_VISIBLE_ENERGY = 0.003
"""The fraction of the strongest mode's energy below which a mode's fitted parameters are unreliable."""
EDGE_CONVERSION_EFFICIENCY = 0.9
"""The conversion of S0 to SH0 at a real, rough edge, relative to an ideal one."""


@dataclass(frozen=True)
class ModeParameters:
    """What calibration fits for one mode. They describe a packet's envelope, and leave its phase speed unknown."""

    name: str
    speed_mm_us: float
    """The group speed at the burst's frequency, averaged over directions."""
    dispersion: Array
    """As in :class:`PacketSpectrum`."""
    anisotropy: Array = field(default_factory=lambda: np.zeros(2, complex))
    """As in :class:`wavelocus.physics.modes.Mode`."""
    energy: float = 1.0
    """Of a packet that has travelled 1 mm, on a path of gain 1."""
    reflection: float = 0.3
    """The fraction of its energy that an edge reflects."""
    edge_lag: float = 0.0
    """The travel time that an edge adds to an echo, in intervals."""
    spectral_tilt: float = 0.0
    """The slope that the transducers add to the logarithm of the drive's spectrum, per cycle per interval."""


@dataclass(frozen=True)
class Pulse:
    """The drive, on the time axis of independent samples."""

    spectrum: Array
    """At ``FREQUENCY_OFFSETS``, filtered, and centred on time zero."""
    duration_us: float
    first_sample_us: float
    interval_us: float

    @classmethod
    def from_drive(cls, drive: Array, excitation: Excitation, analytic: AnalyticFilter) -> Self:
        centre_us, frequency_mhz = excitation.duration_us / 2 - analytic.time_us[0], analytic.frequency_mhz
        spectrum = analytic.compute_spectra(drive) * analytic.response * np.exp(2j * np.pi * frequency_mhz * centre_us)
        spectrum = np.interp(analytic.centre_mhz + FREQUENCY_OFFSETS / analytic.interval_us, frequency_mhz, spectrum)
        return cls(spectrum, excitation.duration_us, analytic.time_us[0], analytic.interval_us)


@dataclass(frozen=True)
class PropagationModel:
    pulse: Pulse
    modes: tuple[ModeParameters, ...]
    delay_us: float
    path_gain: Array
    """``[path]``, in energy."""
    path_slowness: Array
    """``[path]``: a factor on travel times; 1 unless the study gives each path's speed."""
    excess_mm: Array
    """``[path]``: the length that a path's arrivals imply, minus its length in the study; 0 where the two agree."""
    coda: tuple[float, ...] = (0.02, 0.002)
    persistence: float = 0.9
    """Both as in :class:`wavelocus.families.plate.kernels.gaussian_likelihood.Hypotheses`."""
    jitter: float = 0.02
    """The standard deviation of arrival times about the model, as a fraction of the travel time."""

    @property
    def max_energy(self) -> float:
        return max(mode.energy for mode in self.modes)

    @property
    def visible_modes(self) -> list[ModeParameters]:
        """The modes that are strong enough in the baseline for their parameters to be reliable."""
        return [mode for mode in self.modes if mode.energy > MIN_VISIBLE_ENERGY * self.max_energy]

    @cached_property
    def cell_mm(self) -> float:
        """The resolution cell: the distance that the slowest visible mode travels between independent samples."""
        return self.pulse.interval_us * min(mode.speed_mm_us for mode in self.visible_modes)

    def find_mode(self, name: str | None) -> ModeParameters | None:
        return next((mode for mode in self.modes if name and mode.name.upper() == name.upper()), None)

    def tabulate_packets(self, sample_count: int, *, blur_us: float) -> PacketTable:
        """This plate's packets, with a standard deviation of ``blur_us`` added to every arrival time."""
        pulse = self.pulse
        spectra = [
            PacketSpectrum(pulse.spectrum * np.exp(mode.spectral_tilt * FREQUENCY_OFFSETS), mode.dispersion)
            for mode in self.modes
        ]
        origin = (self.delay_us + pulse.duration_us / 2 - pulse.first_sample_us) / pulse.interval_us
        jitter = blur_us / pulse.interval_us, self.jitter
        return PacketTable.from_spectra(spectra, origin=origin, sample_count=sample_count, jitter=jitter)


def compute_edge_energy_fraction(modes: Sequence[ModeParameters], reflection: Array, rays: Legs) -> Array:
    """``[..., mode, leg]``: the fraction of a mode's energy left after the edges, given ``reflection[..., mode, 1]``.

    At oblique incidence, S0 also loses energy by conversion to SH0.
    """
    unconverted = 1 - EDGE_CONVERSION_EFFICIENCY * compute_converted_fraction(rays.incidence_sines)
    is_s0 = np.array([mode.name == "S0" for mode in modes])[:, None]
    first, second = (np.where(rays.incidence_sines[..., edge] >= 0, reflection, 1) for edge in (0, 1))
    return first * second * np.where(is_s0, unconverted[..., 0] * unconverted[..., 1], 1)
