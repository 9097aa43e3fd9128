"""The array paper's unimodal model (Eq. 9 to 11), and its realistic extension.

In the paper a defect is a point, and each receiver records the burst in one mode, delayed by the two legs and divided
by the square root of each. The realistic form adds the second mode, edges, finite scatterers and instrument errors.
"""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator
from scipy.special import j1

from wavelocus.configs.setup import Setup
from wavelocus.errors import InputError
from wavelocus.physics.geometry import get_image_bounds
from wavelocus.physics.nominal import DEFAULT_MATERIAL, compute_nominal_wavenumbers
from wavelocus.schema import Array
from wavelocus.simulation.defects import (
    Defects,
    DefectSpec,
    TruePointDefect,
    draw_defect_specs,
    list_specified_defects,
    validate_defects,
)
from wavelocus.simulation.distributions import Deviation, draw_uniform, select_defect_sites
from wavelocus.simulation.instrument import Band, Instrument, InstrumentSettings, draw_transducer_gains
from wavelocus.simulation.protocols import Case, Simulator, make_case_rng
from wavelocus.simulation.ray_solver import RayMode, RaySolver
from wavelocus.simulation.scattering import compute_max_order, compute_scattering_coefficients

BASELINE_COUNT = 2
CANDIDATE_SITE_COUNT = 50_000
"""Enough for the distribution of defect positions to be effectively continuous."""
POINT_STRENGTH = 0.5
"""A of Eq. 11, on the scale on which no circle's scattering coefficient exceeds one."""
MAX_RADIUS_WAVELENGTHS = 3
Wavelengths = Annotated[float, Field(ge=0, le=MAX_RADIUS_WAVELENGTHS)]


class UnimodalSettings(InstrumentSettings):
    """The defaults are the realistic setting. A pair is a range, from which each case draws uniformly."""

    defects: Defects = (0.05, 0.5, 0.3, 0.15)
    """The fractions of cases with no defect, one, two and so on; or the defects themselves."""
    at_mm: tuple[tuple[tuple[float, float], ...], ...] = ()
    """The defect positions of consecutive cases, used cyclically instead of random ones."""
    variations: PositiveInt = 1
    """The number of consecutive cases that have the same defect positions."""
    radius_wavelengths: tuple[Wavelengths, Wavelengths] = (0.1, 0.5)
    """Of a hole. Zero is the paper's isotropic point scatterer."""
    second_mode: NonNegativeFloat = 0.7
    """The direct wave of a plate's other fundamental mode, relative to the first's."""
    disc_mm: NonNegativeFloat = 0
    """The diameter of the transducers, which tunes each mode as J₁(ka). Zero is a point."""
    bounces: int = Field(1, ge=0, le=2)
    """The maximum number of edge reflections of a ray."""
    specimen: NonNegativeInt = 0
    """The seed of the true speeds, the transducers' gains and the baseline's errors."""
    speed_error_pct: Deviation = 2
    """Standard deviation of the specimen's speeds about the nominal ones."""
    drift_pct: Deviation = 0.01
    """Standard deviation of all speeds between baseline and case, due to temperature."""
    echo_error_db: Deviation = 1
    """Standard deviation of an echo's amplitude, by path."""
    echo_error_rad: Deviation = 0.1
    """Standard deviation of an echo's phase, by path."""
    gain_error_pct: Deviation = 5
    trigger_error_cycles: Deviation = 0.02
    snr_db: tuple[float, float] = (40, 60)
    """A trace's peak over the RMS of its white noise."""

    @model_validator(mode="after")
    def _check_specified_defects(self) -> Self:
        specs = list_specified_defects(self.defects)
        if specs and self.at_mm:
            raise ValueError("give the positions in defects or in at_mm, not in both")
        if any(spec.kind == "point" and spec.size_mm for spec in specs):
            raise ValueError("defects: a point has no size_mm. Remove it, or give the kind hole")
        return self


class ArrayModel:
    """One random plate or block that is consistent with a setup, and its instrument."""

    def __init__(self, setup: Setup, settings: UnimodalSettings, weights: dict[str, Array]) -> None:
        self.setup, self.settings, self.band = setup, settings, Band(setup)
        rng, gain_error = np.random.default_rng(settings.specimen), settings.gain_error_pct / 100
        modes = self._make_modes(speed_ratio=rng.lognormal(0, settings.speed_error_pct / 100))
        self.wavelength_mm = modes[0].get_wavelength_mm(self.band.frequency_mhz[self.band.weights.argmax()])
        max_size_mm = 2 * MAX_RADIUS_WAVELENGTHS * self.wavelength_mm
        validate_defects(settings.defects, setup, ("hole", "point"), ("depth_mm", "orientation_deg"), max_size_mm)
        self.solver = RaySolver(setup, self.band, {mode.name: mode for mode in modes}, settings.bounces)
        self.instrument = Instrument(
            setup,
            settings,
            snr_reference="peak",
            gain_error=gain_error,
            transducer_gains=draw_transducer_gains(setup, gain_error, rng),
            delay_us=setup.wave.delay_us or 0,
            trigger_error_us=settings.trigger_error_cycles / setup.excitation.frequency_mhz,
        )
        low_mm, high_mm = get_image_bounds(setup).T
        candidates_mm = rng.uniform(low_mm, high_mm, (CANDIDATE_SITE_COUNT, 2))
        self.sites_mm = select_defect_sites(setup, candidates_mm, 2 * self.wavelength_mm)
        if not len(self.sites_mm):
            raise InputError("region: no part of it is two wavelengths from the sensors. Give its x_mm and y_mm.")

    def simulate_case(self, seed: int, index: int) -> Case:
        settings, group = self.settings, index // self.settings.variations
        group_rng, rng = make_case_rng(seed, group, stream=1), make_case_rng(seed, index)
        specs = draw_defect_specs(settings.defects, group, group_rng)
        if settings.at_mm:
            specs = tuple(DefectSpec(at_mm=position_mm) for position_mm in settings.at_mm[group % len(settings.at_mm)])
        slowness = rng.lognormal(0, settings.drift_pct / 100, 1)
        response, defects = self.solver.compute_direct_response(slowness), []
        for spec, site_mm in zip(specs, group_rng.choice(self.sites_mm, len(specs)), strict=True):
            position_mm, radius_mm = np.array(spec.at_mm or site_mm), self._draw_radius_mm(spec, rng)
            defects.append(self._make_label(position_mm, radius_mm))
            level, phase = rng.normal(size=(2, len(response), 1))
            errors = 10 ** (settings.echo_error_db * level / 20) * np.exp(1j * settings.echo_error_rad * phase)
            response += errors * self._compute_echo(position_mm, radius_mm, slowness)
        return Case(self._record_traces(response, rng), tuple(defects), {"group": group})

    def simulate_baseline(self) -> Array:
        rng, response = (
            make_case_rng(self.settings.specimen, 0, stream=2),
            self.solver.compute_direct_response(np.ones(1)),
        )
        return np.stack([self._record_traces(response, rng) for _ in range(BASELINE_COUNT)])

    def _make_modes(self, speed_ratio: float) -> list[RayMode]:
        """The mode to image, then the second mode if there is one, at ``speed_ratio`` times the nominal speeds."""
        settings, frequency_mhz, centre = self.settings, self.band.frequency_mhz, self.band.weights.argmax()
        specimen = self.setup.specimen.model_copy(update={"material": self.setup.specimen.material or DEFAULT_MATERIAL})
        curves = compute_nominal_wavenumbers(
            self.setup.model_copy(update={"specimen": specimen}), frequency_mhz / speed_ratio
        )
        first_wavenumber, modes = next(iter(curves.values()))[centre], []
        for name, strength in zip(curves, filter(None, (1, settings.second_mode)), strict=False):
            wavenumber = np.nan_to_num(curves[name])
            tuning = j1(wavenumber * settings.disc_mm / 2) if settings.disc_mm else np.ones(len(wavenumber))
            # A ray's amplitude is proportional to 1/√k. Cancelling that makes ``strength`` the direct wave's amplitude.
            tuning *= np.sqrt(strength * np.sqrt(wavenumber[centre] / first_wavenumber)) / tuning[centre]
            speed = 2 * np.pi / np.gradient(wavenumber, frequency_mhz)[centre]
            modes.append(RayMode(name, frequency_mhz, wavenumber, group_speed_mm_us=speed, transducer_response=tuning))
        return modes

    def _draw_radius_mm(self, spec: DefectSpec, rng: np.random.Generator) -> float:
        """Zero is a point."""
        radius_mm = draw_uniform(self.settings.radius_wavelengths, rng) * self.wavelength_mm
        if spec.kind == "hole" and not (spec.size_mm or radius_mm):
            raise InputError("defects: a hole needs a size_mm, because radius_wavelengths is zero.")
        return 0 if spec.kind == "point" else spec.size_mm / 2 if spec.size_mm else radius_mm

    def _make_label(self, position_mm: Array, radius_mm: float) -> TruePointDefect:
        x_mm, y_mm = position_mm.tolist()
        if not radius_mm:
            return TruePointDefect(x_mm, y_mm, kind="point")
        depth_mm = getattr(self.setup.specimen, "thickness_mm", None)
        return TruePointDefect(x_mm, y_mm, kind="hole", size_mm=2 * float(radius_mm), depth_mm=depth_mm, depth_pct=100)

    def _compute_echo(self, position_mm: Array, radius_mm: float, slowness: Array) -> Array:
        """``[path, frequency]``: the response of a hole, or of a point scatterer if ``radius_mm`` is zero."""
        max_order = compute_max_order(2 * np.pi * radius_mm / self.wavelength_mm)
        coefficients = {
            (name, name): compute_scattering_coefficients(mode.wavenumber * radius_mm, max_order)
            if radius_mm
            else np.full((1, 1), POINT_STRENGTH)
            for name, mode in self.solver.modes.items()
        }
        legs = self.solver.trace_legs(self.setup.positions_mm, position_mm)
        return np.sum(list(self.solver.compute_echoes(legs, coefficients, slowness).values()), axis=0)

    def _record_traces(self, response: Array, rng: np.random.Generator) -> Array:
        traces = self.instrument.acquire_traces(self.band, response, rng)
        snr_db = draw_uniform(self.settings.snr_db, rng)
        return self.instrument.add_interference(traces, snr_db=snr_db, white_noise=rng.normal(size=traces.shape))


UNIMODAL = Simulator(
    name="unimodal",
    shapes=("plate", "block"),
    settings=UnimodalSettings,
    prepare=ArrayModel,
    simulate_case=ArrayModel.simulate_case,
    simulate_baseline=ArrayModel.simulate_baseline,
)
