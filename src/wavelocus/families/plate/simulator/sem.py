"""The scattering-envelope model (SEM) of Li and You, section 3.3, and its realistic extension.

Each path records a packet at the defect's delay, with the amplitude that spreading and the scattering series give.
Clutter, noise and errors are drawn independently for each case.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import j1

from wavelocus.configs.setup import Setup
from wavelocus.configs.specimen import Plate
from wavelocus.errors import InputError
from wavelocus.families.plate.simulator.settings import MAX_RADIUS_MM, SemSettings
from wavelocus.physics import lamb
from wavelocus.physics.geometry import make_image_grid
from wavelocus.physics.nominal import DEFAULT_MATERIAL
from wavelocus.schema import Array
from wavelocus.simulation.defects import DefectKind, DefectSpec, TruePointDefect, draw_defect_specs, validate_defects
from wavelocus.simulation.distributions import draw_count, draw_uniform, select_defect_sites
from wavelocus.simulation.instrument import Band, Instrument, draw_transducer_gains
from wavelocus.simulation.protocols import Case, Simulator, make_case_rng
from wavelocus.simulation.ray_solver import ModePair, RayMode, RaySolver
from wavelocus.simulation.scattering import compute_max_order, compute_scattering_coefficients, make_isotropic

BASELINE_COUNT = 4
MIN_RECORDED_PATH_COUNT = 3
"""``lost_paths`` leaves at least this many."""
DEFAULT_FREQUENCY_THICKNESS_MHZ_MM = 0.5
"""Sets the thickness if the study gives none."""
DEFECT_KINDS: tuple[DefectKind, ...] = ("hole", "thinning", "corrosion", "crack")
"""Corrosion is simulated as a thinning."""


class Flaw(NamedTuple):
    """Circular scatterers of one radius. A crack is a row of small holes."""

    centres_mm: Array
    radius_mm: float
    thickness_ratio: float = 0.0
    """The remaining fraction of the thickness."""
    mode_conversion: float = 0.0
    """The amplitude of the converted mode relative to the unconverted ones, for a flaw on one face."""


class PlateModel:
    """One random plate that is consistent with a setup, and its instrument."""

    def __init__(self, setup: Setup, settings: SemSettings, weights: dict[str, Array]) -> None:
        assert isinstance(setup.specimen, Plate)
        if unknown := sorted(set(settings.dead_paths) - set(setup.path_names)):
            raise InputError(f"dead_paths: there is no path {unknown[0]}. Choose from: {', '.join(setup.path_names)}.")
        validate_defects(settings.defects, setup, DEFECT_KINDS, max_size_mm=2 * MAX_RADIUS_MM)
        self.setup, self.settings, self.band = setup, settings, Band(setup)
        wave, centre_mhz = setup.wave, setup.excitation.frequency_mhz
        # A network's inputs are lengths, which calibration derives from the baseline, so any material is adequate.
        self.material = setup.specimen.material or DEFAULT_MATERIAL
        self.known_thickness_mm = setup.specimen.thickness_mm
        self.thickness_mm = self.known_thickness_mm or DEFAULT_FREQUENCY_THICKNESS_MHZ_MM / centre_mhz
        self.sites_mm = _find_defect_sites(setup, settings.margin_mm)

        rng = np.random.default_rng(settings.specimen)
        if settings.waves == "constant" or wave.speed_m_s or wave.path_speeds:
            self.solver, gains = self._make_constant_speed_solver(), np.ones(1)
        else:
            self.solver, gains = self._draw_lamb_solver(rng), draw_transducer_gains(setup, 0.2, rng)
        is_delay_random = wave.delay_us is None and settings.waves == "lamb"
        self.instrument = Instrument(
            setup,
            settings,
            snr_reference="rms",
            gain_error=settings.gain_error_pct / 100,
            transducer_gains=gains,
            delay_us=rng.uniform(0, 0.25) / centre_mhz if is_delay_random else wave.delay_us or 0.0,
            trigger_error_us=settings.trigger_error_us,
        )

    def simulate_case(self, seed: int, index: int) -> Case:
        settings, path_count = self.settings, len(self.setup.paths)
        # Separate streams keep a case's defects the same when the noise or the lost paths change.
        flaw_rng, error_rng, instrument_rng, loss_rng = make_case_rng(seed, index).spawn(4)
        flaws = [self._draw_flaw(spec, flaw_rng) for spec in draw_defect_specs(settings.defects, index, flaw_rng)]
        slowness = 1 + error_rng.normal(0, settings.drift_pct / 100, 1)
        bias = draw_uniform(settings.speed_bias_pct, error_rng) / 100
        echo_slowness = slowness * (1 + bias) * (1 + error_rng.normal(0, settings.speed_error_pct / 100, path_count))
        response = self.solver.compute_direct_response(slowness)
        for flaw, _ in flaws:
            echo, amplitude = self.simulate_echo(flaw, echo_slowness, error_rng)
            response += echo * self.band.compute_delay_response(error_rng.normal(0, settings.echo_error_us, path_count))
            response += self._draw_clutter(flaw, amplitude, error_rng)
        traces = self._record_traces(response, draw_uniform(settings.snr_db, instrument_rng), instrument_rng)
        loss_order = loss_rng.permutation(path_count)
        lost_count = min(draw_count(settings.lost_paths, loss_rng), max(path_count - MIN_RECORDED_PATH_COUNT, 0))
        traces[loss_order[:lost_count]] = np.nan
        traces[np.isin(self.setup.path_names, settings.dead_paths)] = np.nan
        return Case(traces, tuple(defect for _, defect in flaws))

    def simulate_baseline(self) -> Array:
        """The first record defines the gain and the trigger time, so it has no error in either."""
        rng = make_case_rng(self.settings.specimen, 0, stream=1)
        response, snr_db = self.solver.compute_direct_response(np.ones(1)), draw_uniform(self.settings.snr_db, rng)
        return np.stack([self._record_traces(response, snr_db, rng, index == 0) for index in range(BASELINE_COUNT)])

    def simulate_echo(self, flaw: Flaw, slowness: Array, rng: np.random.Generator) -> tuple[Array, float]:
        """The response ``[path, frequency]`` of ``flaw``, and the RMS amplitude of its echoes without reflections."""
        coefficients = self._compute_coefficients(flaw)
        gains = {
            pair: 10 ** (rng.normal(0, self.settings.echo_error_db, (len(slowness), 1)) / 20) for pair in coefficients
        }
        response, power = np.zeros((len(slowness), len(self.band.weights)), complex), 0.0
        for centre_mm in flaw.centres_mm:
            legs = self.solver.trace_legs(self.setup.positions_mm, centre_mm)
            echoes, direct_echoes = (
                self.solver.compute_echoes(rays, coefficients, slowness) for rays in (legs, legs[:, :1])
            )
            for pair, gain in gains.items():
                response += echoes[pair] * gain
                power += np.mean(np.abs(direct_echoes[pair] * gain) ** 2 @ self.band.weights)
        return response, float(np.sqrt(power))

    def _make_constant_speed_solver(self) -> RaySolver:
        wave, centre_mhz = self.setup.wave, self.setup.excitation.frequency_mhz
        nominal_m_s = 1000 * float(lamb.speeds(wave.mode or "A0", centre_mhz, self.material, self.thickness_mm).group)
        given_m_s = {frozenset(entry.path): entry.speed_m_s for entry in wave.path_speeds}
        speeds_m_s = [given_m_s.get(frozenset(path), wave.speed_m_s or nominal_m_s) for path in self.setup.paths]
        slowness_us_mm, frequency_mhz = 1000 / np.array(speeds_m_s), self.band.frequency_mhz
        speed = 1 / slowness_us_mm.mean()
        mode = RayMode(
            "constant",
            frequency_mhz,
            2 * np.pi * frequency_mhz / speed,
            group_speed_mm_us=speed,
            transducer_response=np.ones(len(frequency_mhz)),
        )
        return RaySolver(self.setup, self.band, {mode.name: mode}, self.settings.bounces, slowness_us_mm * speed)

    def _draw_lamb_solver(self, rng: np.random.Generator) -> RaySolver:
        frequency_mhz, centre_mhz = self.band.frequency_mhz, self.setup.excitation.frequency_mhz
        speed_ratio, disc_radius_mm = rng.uniform(0.97, 1.03), rng.uniform(1.5, 5)
        edge_reflection, attenuation_per_mm = min(rng.uniform(0.3, 1.3), 1), rng.uniform(0, 0.001)
        plate, modes = (self.material, self.thickness_mm), {}
        for name, strength, edge_phase in ("S0", 1, 0), ("A0", 1.2, -np.pi / 2):
            wavenumber = lamb.wavenumber(name, frequency_mhz / speed_ratio, *plate)
            modes[name] = RayMode(
                name,
                frequency_mhz,
                wavenumber,
                group_speed_mm_us=speed_ratio * float(lamb.speeds(name, centre_mhz / speed_ratio, *plate).group),
                # A disc applies traction at its rim, which gives the tuning J₁(ka). The scale depends on the bond.
                transducer_response=j1(wavenumber * disc_radius_mm) * rng.lognormal(0, 0.25) * strength,
                edge_reflection=edge_reflection * np.exp(1j * edge_phase),
                attenuation_per_mm=attenuation_per_mm,
            )
        return RaySolver(self.setup, self.band, modes, self.settings.bounces)

    def _draw_flaw(self, spec: DefectSpec, rng: np.random.Generator) -> tuple[Flaw, TruePointDefect]:
        """The scatterers and the truth of one defect. The values in ``spec`` replace the drawn ones."""
        centre_mm = rng.choice(self.sites_mm) + rng.uniform(-0.5, 0.5, (1, 2))
        centre_mm = np.array([spec.at_mm]) if spec.at_mm else centre_mm
        radius_mm, drawn_kind = draw_uniform(self.settings.radius_mm, rng), rng.choice(self.settings.flaws).item()
        kind = spec.kind or ("thinning" if spec.depth_mm else drawn_kind if spec.orientation_deg is None else "crack")
        radius_mm *= 1 if kind == "hole" else rng.uniform(1, 2)
        radius_mm = spec.size_mm / 2 if spec.size_mm else radius_mm
        flaw, orientation_deg = Flaw(centre_mm, radius_mm), None
        if kind == "crack":
            angle = rng.uniform(0, np.pi) if spec.orientation_deg is None else np.radians(spec.orientation_deg)
            offsets_mm = np.outer([-3, -1, 1, 3], [np.cos(angle), np.sin(angle)]) * radius_mm / 4
            flaw, orientation_deg = Flaw(centre_mm + offsets_mm, radius_mm / 4), float(np.degrees(angle))
        elif kind != "hole":
            thickness_ratio = 1 - spec.depth_mm / self.thickness_mm if spec.depth_mm else rng.uniform(0.3, 0.85)
            flaw = Flaw(centre_mm, radius_mm, thickness_ratio, mode_conversion=rng.uniform(0, 0.5))
        depth_ratio, thickness_mm = 1 - flaw.thickness_ratio, self.known_thickness_mm
        return flaw, TruePointDefect(
            *(spec.at_mm or flaw.centres_mm.mean(axis=0).tolist()),
            kind=kind,
            size_mm=2 * radius_mm,
            depth_mm=spec.depth_mm or (thickness_mm and depth_ratio * thickness_mm),
            depth_pct=100 * depth_ratio,
            orientation_deg=orientation_deg,
        )

    def _compute_coefficients(self, flaw: Flaw) -> dict[ModePair, Array]:
        """The scattering coefficients ``[order, frequency]`` of one circle of ``flaw``."""
        ka_by_mode = {name: mode.wavenumber * flaw.radius_mm for name, mode in self.solver.modes.items()}
        max_order = compute_max_order(max(float(ka @ self.band.weights) for ka in ka_by_mode.values()))
        coefficients: dict[ModePair, Array] = {}
        for name, ka in ka_by_mode.items():
            refractive_index: Array | float = 1.0
            if name == "A0" and flaw.thickness_ratio:
                inside, outside = (
                    lamb.wavenumber(name, self.band.frequency_mhz, self.material, self.thickness_mm * ratio)
                    for ratio in (flaw.thickness_ratio, 1)
                )
                refractive_index = inside / outside
            series = compute_scattering_coefficients(
                ka, max_order, thickness_ratio=flaw.thickness_ratio, refractive_index=refractive_index
            )
            coefficients[name, name] = (series if self.settings.mie else make_isotropic(series)).astype(np.complex64)
        if flaw.mode_conversion and "A0" in ka_by_mode:
            converted = flaw.mode_conversion * (coefficients["S0", "S0"] + coefficients["A0", "A0"]) / 2
            coefficients["S0", "A0"] = coefficients["A0", "S0"] = converted
        return coefficients

    def _draw_clutter(self, flaw: Flaw, echo_amplitude: float, rng: np.random.Generator) -> Array:
        """``[path, frequency]``: random packets that represent the propagation paths that the rays omit."""
        settings, end_us = self.settings, self.band.end_us
        ends_mm = self.setup.positions_mm[self.setup.pairs.T]
        vectors = (
            np.diff(ends_mm, axis=0) if settings.clutter_after == "direct" else ends_mm - flaw.centres_mm.mean(axis=0)
        )
        start_us = self.solver.compute_first_arrival_us(np.linalg.norm(vectors, axis=-1).sum(axis=0))[:, None]
        shape = len(start_us), round(settings.clutter_density * end_us / self.setup.excitation.duration_us)
        times_us = rng.uniform(0, end_us, shape)
        amplitudes = (rng.normal(size=shape) + 1j * rng.normal(size=shape)) / np.sqrt(2) * (times_us > start_us)
        packets = (amplitudes.astype(np.complex64)[:, None] @ self.band.compute_delay_response(times_us))[:, 0]
        return echo_amplitude * draw_uniform(settings.clutter, rng) * packets

    def _record_traces(
        self, response: Array, snr_db: float, rng: np.random.Generator, is_reference: bool = False
    ) -> Array:
        instrument = replace(self.instrument, gain_error=0, trigger_error_us=0) if is_reference else self.instrument
        traces = instrument.acquire_traces(self.band, response, rng)
        return instrument.add_interference(traces, snr_db=snr_db, white_noise=rng.normal(size=traces.shape))


def _find_defect_sites(setup: Setup, margin_mm: float) -> Array:
    """``[n, 2]``: the centres of the 1 mm squares that may contain a defect."""
    points_mm = make_image_grid(setup, 1.0).points_mm
    is_interior = (points_mm >= points_mm[0, 0] + margin_mm) & (points_mm <= points_mm[-1, -1] - margin_mm)
    sites_mm = select_defect_sites(setup, points_mm[is_interior.all(axis=-1)], margin_mm)
    if not len(sites_mm):
        raise InputError(f"No part of the region is {margin_mm:g} mm from its border and the sensors. Lower margin_mm.")
    return sites_mm


SEM = Simulator(
    name="sem",
    shapes=("plate",),
    settings=SemSettings,
    prepare=PlateModel,
    simulate_case=PlateModel.simulate_case,
    simulate_baseline=PlateModel.simulate_baseline,
)
