"""Labelled echo traces of tubes with cracks, corrosion, protrusions and welds."""

from typing import NamedTuple

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from scipy import fft

from wavelocus.configs.setup import Setup
from wavelocus.errors import InputError
from wavelocus.families.tube.rings import compute_nominal_speed, get_sample_index, get_tube, list_rings
from wavelocus.families.tube.simulator_waves import compute_transfer_functions
from wavelocus.physics.tube import compute_speeds
from wavelocus.schema import Array
from wavelocus.signals.burst import compute_band_mhz, make_burst
from wavelocus.simulation.defects import (
    ADDED_MATERIAL_KINDS,
    DefectKind,
    DefectSpec,
    DefectsSetting,
    TrueIntervalDefect,
    get_specified_defects,
    list_specified_defects,
    validate_defects,
)
from wavelocus.simulation.distributions import Range, draw_uniform
from wavelocus.simulation.instrument import Instrument, InstrumentSettings
from wavelocus.simulation.protocols import Case, Simulator, make_case_rng

MAX_CIRCUMFERENTIAL_ORDER = 12
PLATE_SHEAR_SPEED_RATIO = 1.69
"""The ratio of the two mode families' speeds, for a Poisson's ratio of 0.3."""
FEATURE_HALF_LENGTH_MM, FEATURE_REFLECTION = 6, 0.08
"""The weld that represents each of ``specimen.features``."""
CRACK_LENGTH_MM = 2
MAX_ATTEMPTS_PER_FLAW = 50
DEFECT_KINDS: tuple[DefectKind, ...] = ("crack", "corrosion", "protrusion", "weld")


class TubeSettings(InstrumentSettings):
    """A pair is a range, from which each case draws uniformly."""

    length_mm: tuple[PositiveFloat, PositiveFloat] | None = None
    """By default the study's length, else 55 to 90 % of the record's range."""
    any_length: bool = False
    """Draw from a range that includes both defaults, to train a model for tubes of any length."""
    defects: DefectsSetting[tuple[NonNegativeInt, NonNegativeInt]] = (1, 3)
    """The range of a damaged case's defect count; or the defects themselves, in place of ``sound_share`` too."""
    sound_share: float = Field(0.15, ge=0, le=1)
    """The fraction of undamaged cases."""
    crack_share: float = Field(0.35, ge=0, le=1)
    weld_share: float = Field(0.2, ge=0, le=1)
    """Of the defects that are not cracks. The rest are patches of lost or added metal."""
    extent_mm: Range = (8, 80)
    """The axial length of patches. Welds are up to half as long."""
    coverage: tuple[PositiveFloat, PositiveFloat] = (0.08, 0.36)
    """The fraction of the circumference, for cracks and patches."""
    wall_change: tuple[PositiveFloat, PositiveFloat] = (0.2, 0.6)
    speed_error: float = Field(0.02, ge=0, lt=0.5)
    chirp: NonNegativeFloat = 1
    """The maximum dispersion over the record, in radians at 1 / burst duration from the centre frequency."""
    loss_db_per_100_cycles: Range = (1, 5)
    ring_unevenness: Range = (0, 0.1)
    deposits_db: Range = (42, 62)
    """The level of clutter from deposits and roughness, below the direct wave."""
    noise_db: Range = (40, 55)
    gain_error: float = Field(0.3, ge=0, lt=1)


class Flaw(NamedTuple):
    start_mm: float
    end_mm: float
    coverage: float = 1
    edge_reflections: tuple[float, float] | None = None
    """The reflection coefficients of its two edges at full coverage; None for a crack."""
    angle_rad: float = 0
    kind: DefectKind = "other"
    depth_ratio: float = 1
    """The lost or added thickness, relative to the wall."""
    angle_deg: float | None = None
    """Without segments, only a specified angle is in the truth, because whole rings cannot measure it."""


class Scatterer(NamedTuple):
    """A crack, or one edge of another flaw."""

    position_mm: float
    reactance: float
    """A weak scatterer has the reflection coefficient 1 / reactance."""
    flaw: Flaw


class TubeModel:
    """The values that all cases of a tube setup share."""

    def __init__(self, setup: Setup, settings: TubeSettings, weights: dict[str, Array] | None = None) -> None:
        self.setup, self.settings, self.tube = setup, settings, get_tube(setup)
        speed, sampling = compute_nominal_speed(setup), setup.sampling
        if speed is None:
            raise InputError("Simulating a tube needs its speed. Give specimen.material or wave.speed_m_s.")
        self.speed, self.rings, self.delay_us = speed, list_rings(setup)[0], setup.wave.delay_us or 0
        self.instrument = Instrument(setup, settings, "unit", settings.gain_error, gain_distribution="uniform")

        self.fft_size = fft.next_fast_len(int(1.3 * sampling.samples), real=True)
        frequency_mhz = fft.rfftfreq(self.fft_size, sampling.step_us)
        self.bins = slice(*np.searchsorted(frequency_mhz, compute_band_mhz(setup.excitation)))
        # A complex frequency attenuates the transform's wrap-around by e⁻⁷. The traces are corrected afterwards.
        damping_per_us = 7 / (self.fft_size * sampling.step_us)
        self.omega = 2 * np.pi * frequency_mhz[self.bins] - 1j * damping_per_us
        self.decay_exponent = damping_per_us * (sampling.time_us - sampling.start_us)
        burst = make_burst(setup.excitation, sampling.time_us - self.delay_us)
        spectrum = fft.rfft(burst * np.exp(-self.decay_exponent), self.fft_size)[self.bins]
        taper = np.sin(np.pi / 2 * np.minimum(6 * (0.5 - np.abs(np.linspace(-0.5, 0.5, len(spectrum)))), 1)) ** 2
        self.drive = spectrum * taper

        self.last_ring_mm, range_mm = float(setup.positions_mm.max()), speed * sampling.time_us[-1] / 2
        lengths_mm = [self.tube.length_mm] if self.tube.length_mm else []
        if settings.any_length or not lengths_mm:
            lengths_mm += [self.last_ring_mm + 0.55 * range_mm, self.last_ring_mm + 0.9 * range_mm]
        self.length_range_mm = settings.length_mm or (min(lengths_mm), max(lengths_mm))
        min_length_mm = self.last_ring_mm + 4 * speed * setup.excitation.duration_us
        if setup.positions_mm.min() < 0 or min(self.length_range_mm) < min_length_mm:
            raise InputError(
                f"sensors_mm: the rings must be on the tube, and length_mm must be at least {min_length_mm:.0f}."
            )
        self.range_mm = self.rings.locate_reflector_mm(0.95 * speed * sampling.time_us[-1])
        self.flexural_radius_mm = _compute_flexural_radius_mm(setup)
        self._validate_defects()

    def simulate_case(self, seed: int, index: int) -> Case:
        rng = make_case_rng(seed, index)
        length_mm = draw_uniform(self.length_range_mm, rng)
        speed = self.speed * (1 + self.settings.speed_error * rng.uniform(-1, 1))
        flaws, half_mm = self._draw_flaws(index, length_mm, rng), FEATURE_HALF_LENGTH_MM
        features = [
            Flaw(feature.at_mm - half_mm, feature.at_mm + half_mm, 1, (FEATURE_REFLECTION, -FEATURE_REFLECTION))
            for feature in self.tube.features
            if half_mm < feature.at_mm < length_mm - half_mm
        ]
        traces = self.simulate_traces(flaws + features, length_mm, speed, rng)
        return Case(traces, tuple(self._make_label(flaw, speed) for flaw in flaws), {"length_mm": length_mm})

    def simulate_traces(self, flaws: list[Flaw], length_mm: float, speed: float, rng: np.random.Generator) -> Array:
        """``[path, time]`` of a tube with ``flaws``. All other properties are drawn from ``rng``."""
        rings_mm, apertures = self.setup.positions_mm[:, 0], self.setup.apertures
        segments = [aperture for aperture in apertures.values() if aperture.span_deg < 360]
        sources, receivers = np.reshape(
            [list(apertures).index(name) for path in self.setup.paths for name in path], (-1, 2)
        ).T
        scatterers = [scatterer for flaw in flaws for scatterer in _draw_scatterers(flaw, rng)]
        wavenumbers, orders, weights = self._draw_modes(speed, rng)
        unevenness = draw_uniform(self.settings.ring_unevenness, rng) * rng.normal(size=(len(rings_mm), len(orders), 2))
        shapes = [np.where(orders == 0, 1, ring / np.maximum(orders, 1)) for ring in unevenness @ [1, 1j]]
        sectors = [(segment.span_deg / 360, np.radians(segment.angle_deg)) for segment in segments]
        sectors += [(flaw.coverage, flaw.angle_rad) for *_, flaw in scatterers]
        shapes += [np.sinc(orders * coverage) * np.exp(1j * orders * angle_rad) for coverage, angle_rad in sectors]
        flexural_reflections = rng.choice([-1, 1], (len(orders), 1)) * rng.uniform(0.6, 1)
        response = compute_transfer_functions(
            wavenumbers,
            weights,
            positions_mm=np.array(
                [
                    *(each.position_mm[0] for each in apertures.values()),
                    *(scatterer.position_mm for scatterer in scatterers),
                ]
            ),
            coupling=np.einsum("pm,qm->mpq", shapes, np.conj(shapes)).real.copy(),
            reactance=np.array([scatterer.reactance for scatterer in scatterers], float),
            length_mm=length_mm,
            end_reflections=np.tile(np.where(orders[:, None] == 0, 1.0, flexural_reflections), 2),
        )
        # Scale the direct wave to 1. A ring at the tube's end coincides with its image, which doubles the amplitude.
        return self._record_traces(response[:, sources, receivers].T / (1 + (rings_mm.min() == 0)), rng)

    def _draw_modes(self, speed: float, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Wavenumbers ``[frequency, mode]``, circumferential orders ``[mode]`` and weights ``[frequency, mode]``."""
        settings, excitation = self.settings, self.setup.excitation
        radius_mm, centre = self.tube.outer_diameter_mm / 2 * rng.uniform(0.9, 1), 2 * np.pi * excitation.frequency_mhz
        radius_mm = self.flexural_radius_mm or radius_mm
        shear_orders = np.arange(min(int(1.3 * centre / speed * radius_mm) + 1, MAX_CIRCUMFERENTIAL_ORDER) + 1)
        plate_orders = np.arange(1, int(shear_orders[-1] / PLATE_SHEAR_SPEED_RATIO) + 1)
        speeds = speed * np.repeat([1, PLATE_SHEAR_SPEED_RATIO], [len(shear_orders), len(plate_orders)])
        detuning = (self.omega.real - centre) * excitation.duration_us / (2 * np.pi)
        chirp = rng.uniform(-0.2, 1) * settings.chirp * detuning**2 / self.setup.sampling.time_us[-1]
        loss_per_us = (
            draw_uniform(settings.loss_db_per_100_cycles, rng) / 100 * np.log(10) / 20 * excitation.frequency_mhz
        )
        omega = (self.omega + chirp - 1j * loss_per_us)[:, None]
        cutoffs = np.r_[shear_orders, np.hypot(1, plate_orders)] / radius_mm
        wavenumbers = -1j * np.sqrt(cutoffs**2 - (omega / speeds) ** 2)
        family_strengths = 1, 2 * rng.uniform(0.4, 1), rng.uniform(0.1, 0.9)
        strengths = np.repeat(family_strengths, [1, len(shear_orders) - 1, len(plate_orders)])
        return wavenumbers, np.r_[shear_orders, plate_orders], strengths * omega / speeds / wavenumbers

    def _record_traces(self, response: Array, rng: np.random.Generator) -> Array:
        """``[path, time]`` for ``response[path, frequency]``, with clutter and instrument errors."""
        settings, time_us = self.settings, self.setup.sampling.time_us
        spectra = np.zeros((2, len(response), self.fft_size // 2 + 1), complex)
        spectra[0, :, self.bins] = response * self.drive
        spectra[1, :, self.bins] = rng.normal(size=(*response.shape, 2)) @ [1, 1j] * self.drive
        echoes, clutter = fft.irfft(spectra, self.fft_size)[..., : len(time_us)]
        envelope = np.interp(time_us, np.linspace(0, time_us[-1], 12), rng.uniform(0.4, 1.3, 12), left=0)
        clutter *= envelope / clutter.std() / np.sqrt(2) * 10 ** (-draw_uniform(settings.deposits_db, rng) / 20)
        traces = self.instrument.add_interference(
            echoes * np.exp(self.decay_exponent) + clutter,
            white_noise=rng.normal(size=echoes.shape),
            snr_db=draw_uniform(settings.noise_db, rng),
        )
        return traces * self.instrument.draw_gains(rng)

    def _make_label(self, flaw: Flaw, speed: float) -> TrueIntervalDefect:
        times_us = [
            self.delay_us + self.rings.compute_travel_mm(edge_mm) / speed for edge_mm in (flaw.start_mm, flaw.end_mm)
        ]
        start_sample = get_sample_index(self.setup.sampling, min(times_us))
        end_sample = get_sample_index(self.setup.sampling, max(times_us) + self.setup.excitation.duration_us)
        return TrueIntervalDefect(
            flaw.start_mm,
            flaw.end_mm,
            start_sample,
            end_sample,
            kind=flaw.kind,
            size_mm=flaw.end_mm - flaw.start_mm,
            depth_mm=self.tube.wall_mm and flaw.depth_ratio * self.tube.wall_mm,
            depth_pct=100 * flaw.depth_ratio,
            angle_deg=float(np.degrees(flaw.angle_rad)) if self.setup.segment_count else flaw.angle_deg,
            span_deg=360 * flaw.coverage,
            section_loss_pct=0 if flaw.kind in ADDED_MATERIAL_KINDS else 100 * flaw.depth_ratio * flaw.coverage,
        )

    def _validate_defects(self) -> None:
        validate_defects(self.settings.defects, self.setup, DEFECT_KINDS)
        length_mm, range_mm = min(self.length_range_mm), self.range_mm - self.rings.midpoint_mm
        for spec in list_specified_defects(self.settings.defects):
            if not spec.at_mm:
                continue
            centre_mm, half_mm = spec.at_mm[0], (spec.size_mm or CRACK_LENGTH_MM) / 2
            if not half_mm <= centre_mm <= length_mm - half_mm:
                raise InputError(
                    f"defects: the defect at {centre_mm:g} mm extends beyond a tube from 0 to {length_mm:.0f} mm. "
                    "Change its at_mm or size_mm, or set length_mm."
                )
            if abs(centre_mm - self.rings.midpoint_mm) > range_mm:
                raise InputError(
                    f"defects: at_mm {centre_mm:g} is beyond the record's range, {range_mm:.0f} mm from the rings."
                )

    def _draw_flaws(self, index: int, length_mm: float, rng: np.random.Generator) -> list[Flaw]:
        """Drawn positions are beyond the rings, within the record, and a burst's length from other reflectors."""
        settings, gap_mm = self.settings, self.speed * self.setup.excitation.duration_us
        min_mm, max_mm = self.last_ring_mm + gap_mm, min(length_mm, self.range_mm) - gap_mm
        specified = get_specified_defects(settings.defects, index)
        specs = self._draw_empty_specs(rng) if specified is None else specified
        flaws = [self._draw_flaw(spec, 0, length_mm, rng) for spec in specs if spec.at_mm]
        pending = [spec for spec in specs if not spec.at_mm]
        features = [Flaw(feature.at_mm, feature.at_mm) for feature in self.tube.features]
        for _ in range(MAX_ATTEMPTS_PER_FLAW * len(pending)):
            start_mm = rng.uniform(min_mm, max(max_mm, min_mm))
            # Stored datasets of a seed depend on the draws of one more flaw than the case needs.
            flaw = self._draw_flaw(pending[-1] if pending else DefectSpec(), start_mm, length_mm, rng)
            if not pending:
                break
            gaps_mm = (max(flaw.start_mm - other.end_mm, other.start_mm - flaw.end_mm) for other in features + flaws)
            if flaw.end_mm < max_mm and min(gaps_mm, default=np.inf) > gap_mm:
                flaws.append(flaw)
                pending.pop()
        if pending and specified:
            raise InputError(
                f"defects: {len(specs)} defects do not fit between {min_mm:.0f} and {max_mm:.0f} mm with gaps of "
                f"{gap_mm:.0f} mm. Give fewer or shorter ones, or their at_mm."
            )
        return sorted(flaws, key=lambda flaw: flaw.start_mm)

    def _draw_empty_specs(self, rng: np.random.Generator) -> tuple[DefectSpec, ...]:
        limits = np.sort(np.array(self.settings.defects))
        is_undamaged = rng.random() < self.settings.sound_share
        return () if is_undamaged else (DefectSpec(),) * int(rng.integers(limits[0], limits[1] + 1))

    def _draw_flaw(self, spec: DefectSpec, start_mm: float, length_mm: float, rng: np.random.Generator) -> Flaw:
        """The values in ``spec`` replace ``start_mm`` and the drawn ones."""
        coverage, angle = draw_uniform(self.settings.coverage, rng), rng.uniform(0, 2 * np.pi)
        kind, extent_mm, depth_ratio = _draw_kind_and_size(spec, self.settings, rng)
        if spec.depth_mm and self.tube.wall_mm:
            depth_ratio = spec.depth_mm / self.tube.wall_mm
        if spec.at_mm:
            extent_mm = min(extent_mm, 2 * spec.at_mm[0], 2 * (length_mm - spec.at_mm[0]))
            start_mm = spec.at_mm[0] - extent_mm / 2
        coverage = spec.span_deg / 360 if spec.span_deg else {"crack": 0.85 * coverage, "weld": 1}.get(kind, coverage)
        if spec.angle_deg is not None:
            angle = np.radians(spec.angle_deg)
        elif kind == "weld":
            angle = 0
        reflections = None
        if kind != "crack":
            change = -depth_ratio if kind == "corrosion" else depth_ratio
            # A tapered edge reflects less than a step. The two edges of a patch taper independently.
            tapers = np.ones(2) if kind == "weld" else rng.uniform(0.3 if change < 0 else 0.7, 1, 2)
            reflections = tuple(change / (2 + change) * tapers * [1, -1])
        return Flaw(start_mm, start_mm + extent_mm, coverage, reflections, angle, kind, depth_ratio, spec.angle_deg)


def _compute_flexural_radius_mm(setup: Setup) -> float | None:
    """The radius of the strip whose order 1 is F(1,2). Whole rings do not resolve it, so theirs is drawn instead."""
    tube, frequency_mhz = get_tube(setup), setup.excitation.frequency_mhz
    if not setup.segment_count:
        return None
    speeds = [
        float(compute_speeds(mode, frequency_mhz, tube).phase)
        for mode in ("T(0,1)", "F(1,2)")
        if tube.material and tube.wall_mm
    ]
    if not (speeds and speeds[1] > speeds[0]):
        return (tube.outer_diameter_mm - (tube.wall_mm or 0)) / 2
    return float(1 / (2 * np.pi * frequency_mhz * np.sqrt(speeds[0] ** -2 - speeds[1] ** -2)))


def _draw_kind_and_size(
    spec: DefectSpec, settings: TubeSettings, rng: np.random.Generator
) -> tuple[DefectKind, float, float]:
    """The kind, the axial length in mm, and the depth relative to the wall. A crack goes through the wall."""
    is_crack = rng.random() < settings.crack_share and not spec.depth_mm
    if spec.kind == "crack" or (is_crack and not spec.kind):
        return "crack", spec.size_mm or CRACK_LENGTH_MM, 1
    extent_mm, depth_ratio = draw_uniform(settings.extent_mm, rng), min(draw_uniform(settings.wall_change, rng), 0.95)
    is_weld = rng.random() < settings.weld_share
    kind = spec.kind or ("weld" if is_weld else "corrosion" if rng.choice([-1, 1]) < 0 else "protrusion")
    if kind == "weld":
        extent_mm = max(extent_mm / 2, min(settings.extent_mm))
    return kind, spec.size_mm or extent_mm, depth_ratio


def _draw_scatterers(flaw: Flaw, rng: np.random.Generator) -> list[Scatterer]:
    if flaw.edge_reflections is None:
        return [Scatterer((flaw.start_mm + flaw.end_mm) / 2, rng.uniform(-2, 2), flaw)]
    edges = zip((flaw.start_mm, flaw.end_mm), flaw.edge_reflections, strict=True)
    return [Scatterer(position_mm, 1 / (reflection * flaw.coverage), flaw) for position_mm, reflection in edges]


TUBE = Simulator(
    name="tube", shapes=("tube",), settings=TubeSettings, prepare=TubeModel, simulate_case=TubeModel.simulate_case
)
