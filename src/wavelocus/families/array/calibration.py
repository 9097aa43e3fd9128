"""The ``calibrate`` stage: what the array methods compute once for a setup and its baseline."""

from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import xarray as xr
from pydantic import Field, PositiveFloat

from wavelocus.configs.base import Settings
from wavelocus.configs.setup import Setup, Wave
from wavelocus.configs.specimen import Plate
from wavelocus.errors import InputError
from wavelocus.families.array.back_wall import find_back_wall
from wavelocus.families.array.compensation import ExcitedMode, MainLobe
from wavelocus.families.array.echoes import MIN_PATH_COUNT
from wavelocus.families.array.kernels.focusing import Aperture, DelayTable
from wavelocus.families.array.layout import InspectionArea, Layout
from wavelocus.families.array.matching_pursuit import MatchingPursuit
from wavelocus.families.array.mode_fit import fit_modes, make_nominal_modes
from wavelocus.physics.nominal import check_first_arrival_speed, compute_nominal_wavenumbers
from wavelocus.schema import Array
from wavelocus.signals.analytic import AnalyticFilter
from wavelocus.signals.baseline import BaselineModel, fit_baseline
from wavelocus.signals.crosstalk import find_first_arrivals
from wavelocus.signals.preprocess import Preprocessor
from wavelocus.signals.time_zero import MAX_DELAY_BURSTS, advance_traces, estimate_burst_start_us, format_late_burst

PROFILE_SAMPLES_PER_WAVELENGTH = 16
BULK_TO_SURFACE_RATIO = 4
"""The approximate amplitude of the wave that enters a block, relative to the wave along its surface."""


class ArrayOptions(Settings):
    band_khz: tuple[PositiveFloat, PositiveFloat] | None = None
    """Narrows the band; by default it is the burst's main lobe."""
    apodization: Literal["none", "hamming", "hann", "blackman"] = "hann"
    """The window across the array, for ``das``."""
    loading: float = Field(default=0.003, ge=1e-5, le=1e3)
    """The diagonal loading of ``mvdr``, as a fraction of the covariance's trace."""
    subarray: int | None = Field(default=None, ge=2, le=128)
    """The length of the sub-arrays over which ``mvdr`` averages its covariance; by default it does not."""


class AmplitudeReference(NamedTuple):
    peak: float
    """Of the direct waves. Signals are divided by it, which keeps them within single precision in any unit."""
    hole_strength: float
    """The ``Echo.strength`` of a hole half a wavelength wide, after that division."""

    @classmethod
    def from_signals(cls, signals: Array, layout: Layout, mode: ExcitedMode) -> Self:
        """Measure analytic ``signals[path, time]``. A hole of radius a reflects √(a/2) of a source's amplitude."""
        envelopes, lobe, wavelength_mm = np.abs(signals), mode.lobe, mode.wavelength_mm
        peak = float(envelopes.max()) or 1.0
        lag_us = lobe.time_us - (layout.path_lengths_mm / mode.group_speed_mm_us + mode.delay_us)[:, None]
        amplitudes = np.max(envelopes * (np.abs(lag_us) < lobe.duration_us / 2), axis=1) / peak
        # The upper quartile, since the record may lack the earliest direct waves, and some paths may be dead.
        source = np.quantile(amplitudes * np.sqrt(np.maximum(layout.path_lengths_mm, wavelength_mm / 2)), 0.75)
        source *= BULK_TO_SURFACE_RATIO if layout.setup.specimen.shape == "block" else 1
        return cls(peak, float(source * np.sqrt(wavelength_mm / 8) / np.abs(lobe.pulse).sum()))


class Calibration:
    """The modes, the area and the operators for one setup. Without a baseline, each case may fit its own modes."""

    def __init__(self, setup: Setup, baseline: xr.Dataset | None, options: ArrayOptions) -> None:
        self.options, self._recorded_setup, self.baseline_delay_us = options, setup, 0.0
        _validate_inputs(Layout(setup), options)
        self._apply_setup(setup)
        self.baseline, self.fit, self.warnings = None, None, list[str]()
        if baseline is not None:
            if late_count := self.count_late_samples(baseline["waveform"].values[0]):
                self.baseline_delay_us = delay_us = late_count * setup.sampling.step_us
                sampling = setup.sampling.model_copy(update={"start_us": setup.sampling.start_us - delay_us})
                self._apply_setup(setup := setup.model_copy(update={"sampling": sampling}))
                self.warnings.append(format_late_burst(delay_us, "time zero in the baseline"))
            self.baseline = fit_baseline(baseline, self.preprocessor)
            self.fit = fit_modes(setup, self.lobe, self.baseline.reference.mean, self.baseline.usable)
            if not self.fit:
                _validate_first_arrivals(self.layout, self.baseline)
            self.warnings += self.baseline.warnings
        self.modes = self.fit.modes if self.fit else make_nominal_modes(setup, self.lobe)
        if not self.modes:
            raise InputError(
                "specimen.material: no baseline's direct waves give the speeds. Add it, or wave.speed_m_s."
            )
        if self.baseline and not self.fit and len(self.modes) > 1:
            self.warnings.append("The baseline's direct waves fit no plate mode, so the speeds are nominal.")
        self.fits_each_case = baseline is None and len(self.modes) > 1

        mode = self.modes[0]
        recorded_mm = self.lobe.time_us[-1] * mode.group_speed_mm_us
        self.area = InspectionArea.from_setup(setup, recorded_mm / 2)
        self.grid, self.step_mm = self.area.make_grid(), mode.wavelength_mm / PROFILE_SAMPLES_PER_WAVELENGTH
        legs_mm = np.abs(self.layout.sensors[:, None] - self.area.sample_positions).astype(np.float32)
        self._sample_travel_mm = legs_mm[self.layout.pairs].sum(axis=1)
        window_us = self.lobe.time_us[None, [0, -1]]
        self.coverage = self.compute_coverage(
            window_us if self.baseline else self.gate_direct_waves(window_us, self.modes), mode
        )
        if not self.coverage:
            raise InputError(
                "region: no echo from it falls within the record. Check that it and sensors_mm are in millimetres, "
                "from one origin, and check the time axis."
            )
        if self.coverage < 0.95:
            self.warnings.append(f"Only {self.coverage:.0%} of the region is inspected: the rest is too near or far.")
        self.max_distance_mm = min(self.layout.compute_max_travel_mm(self.area), recorded_mm)
        self.compensation = mode.make_compensation_matrix(self.step_mm, self.max_distance_mm)

        baseline_spectra, self.baseline_back_wall = None, None
        if self.baseline:
            self.baseline_amplitudes = AmplitudeReference.from_signals(self.baseline.reference.mean, self.layout, mode)
            baseline_spectra = self.lobe.compute_spectra(self.baseline.reference.mean) / self.baseline_amplitudes.peak
            self.baseline_back_wall = find_back_wall(self.layout, self.area, mode, baseline_spectra)
        self.pursuit = MatchingPursuit(self.layout, self.area, self.modes, baseline_spectra)

    def _apply_setup(self, setup: Setup) -> None:
        self.setup, self.layout = setup, Layout(setup)
        stop_us = _compute_stop_time_us(self.layout)
        analytic = AnalyticFilter(setup.excitation, setup.sampling, stop_us=stop_us, band_khz=self.options.band_khz)
        if len(analytic.time_us) * analytic.step_us < 2 * setup.excitation.duration_us:
            raise InputError("recordings: they end before any echo from the region. Check the time axis and its unit.")
        self.lobe, self.preprocessor = MainLobe(setup.excitation, analytic), Preprocessor(setup, analytic)

    def count_late_samples(self, traces: Array) -> int:
        """The samples from this calibration's time zero to a burst that is far from it; else 0.

        Only direct waves show time zero. A mode fit tells them from echoes, so a block or a plate of unknown
        thickness is not corrected.
        """
        setup, specimen = self.setup, self.setup.specimen
        if setup.wave.delay_us is not None or not (isinstance(specimen, Plate) and specimen.thickness_mm):
            return 0
        start_us = estimate_burst_start_us(traces, self._recorded_setup)
        delay_us = float(np.maximum(start_us, 0)) - self.baseline_delay_us
        if not abs(delay_us) > MAX_DELAY_BURSTS * setup.excitation.duration_us:
            return 0
        count = round(delay_us / setup.sampling.step_us)
        record = self.preprocessor(advance_traces(traces, count))
        fit = fit_modes(setup.model_copy(update={"wave": Wave()}), self.lobe, record.signals, record.usable)
        return count if fit else 0

    @property
    def summary(self) -> dict[str, Any]:
        return {
            "mode": self.modes[0].name,
            "speeds_from": "baseline" if self.fit else "each case" if self.fits_each_case else "study",
            "modes": {
                mode.name: {
                    "wavelength_mm": mode.wavelength_mm,
                    "phase_m_s": mode.wavelength_mm * self.setup.excitation.frequency_khz,
                    "group_m_s": 1000 * mode.group_speed_mm_us,
                    "delay_us": mode.delay_us,
                }
                for mode in self.modes
            },
        }

    @cached_property
    def image_coords(self) -> xr.Coordinates:
        return xr.Coordinates(self.grid.coords)

    @cached_property
    def profile_coords(self) -> xr.Coordinates:
        distance_mm = self.step_mm * np.arange(self.compensation.shape[1])
        return xr.Coordinates({"distance": ("distance", distance_mm, {"units": "mm"})})

    @cached_property
    def pixel_delays(self) -> DelayTable:
        return DelayTable(self.setup.positions_mm, self.grid.points_mm.reshape(-1, 2), self.step_mm)

    @cached_property
    def das_aperture(self) -> Aperture:
        return Aperture.from_pairs(self.layout.pairs, self.layout.compute_apodization(self.options.apodization))

    @cached_property
    def channel_aperture(self) -> Aperture:
        paths, channels = self.layout.assign_channels()
        return Aperture.from_channels(self.layout.pairs, paths, channels, np.ones(len(paths)))

    def gate_direct_waves(self, window_us: Array, modes: list[ExcitedMode]) -> Array:
        """Shorten ``window_us[path, (start, end)]`` so that it starts after the direct waves of all ``modes``."""
        arrivals_us = [1.05 * self.layout.path_lengths_mm / mode.group_speed_mm_us + mode.delay_us for mode in modes]
        start_us = np.maximum(window_us[:, 0], np.max(arrivals_us, axis=0) + 0.9 * self.lobe.duration_us)
        return np.column_stack(np.broadcast_arrays(start_us, window_us[:, 1]))

    def compute_coverage(self, window_us: Array, mode: ExcitedMode) -> float:
        """The fraction of the area whose echoes arrive within ``window_us`` on at least half of the paths."""
        arrival_us = self._sample_travel_mm / mode.group_speed_mm_us
        path_counts = np.sum((window_us[:, :1] < arrival_us) & (arrival_us < window_us[:, 1:]), axis=0)
        return np.count_nonzero(path_counts >= max(MIN_PATH_COUNT, len(arrival_us) / 2)) / len(path_counts)


def _compute_stop_time_us(layout: Layout) -> float:
    """The time at which the slowest echo from the farthest corner of the area has ended."""
    setup, duration_us = layout.setup, layout.setup.excitation.duration_us
    frequency_mhz = setup.excitation.frequency_mhz * np.array([0.99, 1.01])
    curves = compute_nominal_wavenumbers(setup, frequency_mhz).values()
    if not curves:
        return np.inf
    slowness = max(np.ptp(curve) for curve in curves) / np.ptp(2 * np.pi * frequency_mhz)
    max_travel_mm = layout.compute_max_travel_mm(
        InspectionArea.from_setup(setup, setup.sampling.time_us[-1] / slowness)
    )
    # The direct waves are kept even for a very near region, since they reveal lengths that are not in millimetres.
    return max(1.1 * max_travel_mm * slowness, 4 * duration_us) + 2 * duration_us + (setup.wave.delay_us or 0)


def _validate_first_arrivals(layout: Layout, baseline: BaselineModel) -> None:
    """Reject direct waves that are implausibly slow for the path lengths. A block's are too weak to test."""
    setup, reference = layout.setup, baseline.reference
    envelopes = np.abs(reference.mean)
    floors = np.maximum(envelopes.max(axis=1, keepdims=True) / 4, reference.crosstalk.envelope)
    arrivals_us = find_first_arrivals(envelopes, floors, setup, reference.filter)[0] - (setup.wave.delay_us or 0)
    paths = baseline.usable & (layout.path_lengths_mm > 0) & (arrivals_us > 0)
    if setup.specimen.shape == "plate" and setup.sampling.start_us <= 0 and paths.any():
        speed_mm_us = float(np.median(layout.path_lengths_mm[paths] / arrivals_us[paths]))
        if np.median(arrivals_us[paths]) > setup.excitation.duration_us / 2 and speed_mm_us < 1:
            check_first_arrival_speed(setup, speed_mm_us)


def _validate_inputs(layout: Layout, options: ArrayOptions) -> None:
    setup, path_count, position_count = layout.setup, len(layout.pairs), len(layout.unique_positions)
    if min(path_count, position_count) < MIN_PATH_COUNT:
        raise InputError(
            f"sensors_mm: an array needs at least {MIN_PATH_COUNT} paths and as many distinct sensor positions, "
            f"but there are {path_count} and {position_count}."
        )
    if setup.wave.path_speeds:
        raise InputError("wave.path_speeds: an array has one speed for all paths. Give wave.speed_m_s, or neither.")
    if options.band_khz and not options.band_khz[0] < setup.excitation.frequency_khz < options.band_khz[1]:
        raise InputError("options.band_khz: give [low, high], on either side of excitation.frequency_khz.")
    if options.subarray and options.subarray > (channel_count := layout.count_channels()):
        raise InputError(f"options.subarray: {options.subarray} exceeds the {channel_count} channels. Half is usual.")
