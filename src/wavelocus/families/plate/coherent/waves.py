"""The coherent ray model: the complex spectrum that each ray carries from a sensor to a point.

The logarithm of a ray's spectrum is linear in the ray's features, such as its length and its number of reflections,
and a cubic polynomial in the relative frequency u = f / f0 - 1. Time dependence is exp(iωt).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from wavelocus.configs.setup import Setup
from wavelocus.configs.specimen import Plate
from wavelocus.families.plate.packets import FREQUENCY_OFFSETS
from wavelocus.families.plate.propagation import Pulse
from wavelocus.physics.geometry import measure_overlaps
from wavelocus.physics.rays import (
    compute_edge_reflection,
    get_edges,
    trace_legs,
)
from wavelocus.schema import Array
from wavelocus.simulation.instrument import compute_phasor

POWER_COUNT = 4
HARMONIC_COUNT = 4
LENGTH = slice(0, 1 + 2 * HARMONIC_COUNT)
"""Features: the length, and its products with cos 2ψ, sin 2ψ, cos 4ψ and so on, summed over the segments."""
SOURCE = slice(LENGTH.stop, LENGTH.stop + 5)
"""1, and the means of cos 2ψ, sin 2ψ, cos 4ψ and sin 4ψ over the ray's two ends."""
EDGE = slice(SOURCE.stop, SOURCE.stop + 3)
"""The number of reflections, and their sums of sin² and sin⁴ of the angle of incidence."""
STIFFENER_LENGTH, STIFFENER_COUNT, CUTOUT_COUNT, FEATURE_COUNT = range(EDGE.stop, EDGE.stop + 4)
"""The length within stiffeners, and the number of crossed stiffeners and cut-outs."""
MAX_RELATIVE_OFFSET = 0.7


@dataclass(frozen=True)
class Spectrum:
    """The frequencies of the burst's main lobe, and the transform from them to independent samples."""

    offsets: Array
    """``[frequency]``: u."""
    synthesis: Array
    """``[frequency, sample]``, including the drive."""
    centre_mhz: float
    time_us: Array
    """``[sample]``, from the centre of the burst after the instrument's approximate delay."""

    @classmethod
    def from_pulse(cls, pulse: Pulse, centre_mhz: float, sample_count: int, delay_us: float) -> Self:
        time_us = pulse.first_sample_us + pulse.interval_us * np.arange(sample_count) - pulse.duration_us / 2 - delay_us
        # Each of an echo's two legs may last the whole record, and their sum must not wrap around.
        step = 1 / ((2 * time_us[-1] + pulse.duration_us) * centre_mhz)
        count = int(min(1.7 / (pulse.duration_us * centre_mhz), MAX_RELATIVE_OFFSET) / step)
        offsets = step * np.arange(-count, count + 1)
        drive = np.interp(offsets * centre_mhz * pulse.interval_us, FREQUENCY_OFFSETS, pulse.spectrum)
        synthesis = drive[:, None] * np.exp(2j * np.pi * centre_mhz * np.outer(1 + offsets, time_us))
        return cls(offsets, (synthesis / np.abs(drive).sum()).astype(np.complex64), centre_mhz, time_us)

    @property
    def interval_us(self) -> float:
        return float(self.time_us[1] - self.time_us[0])

    @cached_property
    def powers(self) -> Array:
        """``[power, frequency]``"""
        return (self.offsets ** np.arange(POWER_COUNT)[:, None]).astype(np.float32)

    @cached_property
    def weights(self) -> Array:
        """``[frequency]``: the fractions of the burst's energy."""
        return np.abs(self.synthesis[:, 0]) ** 2 / np.vdot(self.synthesis[:, 0], self.synthesis[:, 0]).real

    @cached_property
    def polynomials(self) -> Array:
        """``[degree, frequency]``: orthonormal under ``weights``."""
        triangle = np.linalg.qr((self.powers * np.sqrt(self.weights)).T).R
        return np.linalg.solve(triangle.T * np.sign(triangle.diagonal()), self.powers)

    def fit_polynomials(self, offsets: Array, values: Array) -> Array:
        """``[..., power]`` for ``values[..., offset]``."""
        return values @ np.linalg.pinv(offsets ** np.arange(POWER_COUNT)[:, None])

    def compute_delays_us(self, logarithms: Array) -> Array:
        return -logarithms[..., 1].imag / (2 * np.pi * self.centre_mhz)

    def is_in_record(self, logarithms: Array) -> Array:
        return self.compute_delays_us(logarithms) < self.time_us[-1] - self.time_us[0]

    def evaluate_rays(self, logarithms: Array) -> Array:
        """``[..., frequency]`` for ``logarithms[..., power]``."""
        parts = np.array([logarithms.real, logarithms.imag], np.float32)
        real, imaginary = np.tensordot(parts, self.powers, 1)
        return np.exp(real.clip(-40, 20)) * compute_phasor(imaginary)


class Rays(NamedTuple):
    """The rays of one mode, as arrays ``[..., leg]``."""

    features: Array
    """``[..., leg, feature]``"""
    amplitude: Array
    """Complex: the spreading and the edges' nominal reflection. Zero for a ray that does not exist."""
    departure: Array
    """The segment that leaves the sensor, x + iy."""
    arrival: Array
    """The segment that reaches the point."""


@dataclass(frozen=True)
class WaveMode:
    name: str
    coefficients: Array
    """``[feature, power]``, complex. Those of the lengths are -i times the wavenumber, minus the attenuation."""

    @property
    def wavenumber(self) -> float:
        """In rad/mm, at the centre frequency and averaged over directions."""
        return float(-self.coefficients[0, 0].imag)

    def trace_rays(self, plate: Plate, sensors: Array, points: Array, count: int | None = None) -> Rays:
        """The shortest ``count`` rays. ``sensors`` and ``points`` are complex, and broadcast together."""
        # Reflections are specular in the coordinates that make an elliptic wave front circular.
        skew = -self.coefficients[1:3, 0].imag @ (1, 1j) / self.wavenumber
        skew *= 0.5 / max(abs(skew), 0.5)
        legs = trace_legs(*(z + skew * z.conj() for z in (sensors, points, get_edges(plate))))
        legs = legs[(*[slice(None)] * (legs.length_mm.ndim - 1), slice(count))]
        segments = ((legs.segments - skew * legs.segments.conj()) / (1 - abs(skew) ** 2)).astype(np.complex64)
        lengths_mm, is_reflected = np.abs(segments), legs.incidence_sines >= 0
        departure = np.take_along_axis(segments, legs.reflection_counts[..., None], axis=-1)[..., 0]
        features = np.zeros((*departure.shape, FEATURE_COUNT), np.float32)
        harmonics = compute_harmonics(segments, HARMONIC_COUNT)
        features[..., LENGTH] = sum(lengths_mm[..., n, None] * harmonics[..., n, :] for n in range(segments.shape[-1]))
        features[..., SOURCE] = (compute_harmonics(departure, 2) + harmonics[..., 0, :5]) / 2
        for power, column in enumerate(range(EDGE.start, EDGE.stop)):
            terms = is_reflected * np.square(legs.incidence_sines, dtype=np.float32) ** power
            features[..., column] = terms[..., 0] + terms[..., 1]
        for feature in plate.features:
            if feature.kind != "hole":
                ends = points[..., None, None] - np.cumsum(segments, axis=-1) + segments
                inside_mm, crossings = measure_overlaps(ends, -segments, np.array(feature.outline_mm) @ (1, 1j))
                is_stiffener = feature.kind == "stiffener"
                features[..., STIFFENER_COUNT if is_stiffener else CUTOUT_COUNT] += crossings.sum(axis=-1) / 2
                features[..., STIFFENER_LENGTH] += is_stiffener * inside_mm.sum(axis=-1)
        reflection = compute_edge_reflection(self.name, legs.incidence_sines)
        spreading = np.sqrt(2j / (np.pi * self.wavenumber * features[..., 0] + 1))
        spreading *= np.exp(-features[..., CUTOUT_COUNT]) * (features[..., 0] > 0)
        return Rays(features, spreading * reflection[..., 0] * reflection[..., 1], departure, segments[..., 0])

    def compute_logarithms(self, rays: Rays) -> Array:
        """``[..., leg, power]``, without ``rays.amplitude``."""
        return np.tensordot(rays.features, self.coefficients.view(float), 1).view(complex)

    def compute_focusing(self, segments: Array) -> Array:
        """The amplitude of a ray along ``segments``, relative to one on an isotropic plate."""
        orders = np.repeat(2 * np.arange(3), 2)[1:]
        terms = -self.coefficients[:5, 0].imag * (1 - orders**2) / self.wavenumber
        return np.sqrt((compute_harmonics(segments, 2) @ terms).clip(0.25, 4))

    def compute_wavevectors(self, segments: Array) -> Array:
        """x + iy in rad/mm: the gradient of the phase of ``segments`` with respect to their ends."""
        orders = np.repeat(2 * np.arange(1, HARMONIC_COUNT + 1), 2) * np.tile([1, -1], HARMONIC_COUNT)
        harmonics, terms = compute_harmonics(segments, HARMONIC_COUNT), -self.coefficients[LENGTH, 0].imag
        slopes = np.append(0, terms[1:].reshape(-1, 2)[:, ::-1].ravel() * orders)
        return (harmonics @ terms + 1j * (harmonics @ slopes)) * segments / (np.abs(segments) + 1e-9)


@dataclass(frozen=True)
class WaveModel:
    setup: Setup
    spectrum: Spectrum
    modes: tuple[WaveMode, ...]
    sensors: Array
    """``[sensor]``: x + iy."""
    sensor_gains: Array
    """``[sensor, 2]``: the complex logarithm at the centre frequency, and its slope."""
    path_gains: Array
    """``[path]``: complex logarithms."""

    @classmethod
    def from_setup(cls, setup: Setup, spectrum: Spectrum) -> Self:
        """The study's positions and unit gains, without modes."""
        sensors = setup.positions_mm @ (1, 1j)
        return cls(
            setup, spectrum, (), sensors, np.zeros((len(sensors), 2), complex), np.zeros(len(setup.paths), complex)
        )

    @property
    def plate(self) -> Plate:
        assert isinstance(self.setup.specimen, Plate)
        return self.setup.specimen

    @property
    def has_material(self) -> bool:
        """Whether the study gives enough to compute the modes."""
        return bool(self.plate.thickness_mm and (self.plate.material or self.plate.layup))

    @property
    def wavelength_mm(self) -> float:
        """Of A0."""
        return 2 * np.pi / self.modes[0].wavenumber

    @cached_property
    def path_response(self) -> Array:
        """``[path, frequency]``"""
        sensors = self.sensor_gains[self.setup.pairs].sum(axis=1) @ self.spectrum.powers[:2]
        return np.exp(sensors + self.path_gains[:, None]).astype(np.complex64)

    def summarize_modes(self) -> dict[str, dict[str, float]]:
        """The speeds of A0 at the centre frequency, and their dependence on direction."""
        mode, directions = self.modes[0], compute_harmonics(np.exp(1j * np.radians(np.arange(180))), HARMONIC_COUNT)
        phase, group = -2000 * np.pi * self.spectrum.centre_mhz / (directions @ mode.coefficients[LENGTH, :2].imag).T
        values = {
            "group_speed_m_s": round(group.mean()),
            "phase_speed_m_s": round(phase.mean()),
            "speed_variation_pct": round(100 * float(np.ptp(group) / group.mean()), 1),
            "fastest_direction_deg": int(group.argmax()),
        }
        return {mode.name: values}

    def trace_paths(self, mode: WaveMode) -> Rays:
        """``[path, leg]``, from source to receiver."""
        return mode.trace_rays(self.plate, *self.sensors[self.setup.pairs.T])

    def compute_ray_spectra(self, mode: WaveMode, rays: Rays) -> Array:
        """``[path, leg, frequency]`` for the result of :meth:`trace_paths`."""
        logarithms = mode.compute_logarithms(rays)
        amplitude = (rays.amplitude * self.spectrum.is_in_record(logarithms)).astype(np.complex64)
        return self.spectrum.evaluate_rays(logarithms) * self.path_response[:, None] * amplitude[..., None]


def compute_harmonics(vectors: Array, count: int) -> Array:
    """``[..., 1 + 2 count]``: 1, cos 2ψ, sin 2ψ, cos 4ψ and so on, for the angles ψ of ``vectors``."""
    squares = vectors.astype(np.complex64) ** 2
    harmonics = np.empty((*vectors.shape, count + 1), np.complex64)
    harmonics[..., 0], harmonics[..., 1] = 1j, squares / (np.abs(squares) + np.float32(1e-12))
    for order in range(2, count + 1):
        harmonics[..., order] = harmonics[..., order - 1] * harmonics[..., 1]
    return harmonics.view(np.float32)[..., 1:]
