"""The ``calibrate`` stage of all plate methods, and the quantities that the other stages derive from its result."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from wavelocus.configs.setup import Region, Setup
from wavelocus.errors import InputError
from wavelocus.families.plate.calibration.estimation import estimate_propagation
from wavelocus.families.plate.coherent.network import CoherentNetwork
from wavelocus.families.plate.options import PlateOptions
from wavelocus.families.plate.propagation import ModeParameters, PropagationModel
from wavelocus.families.plate.scan import ScanGrid
from wavelocus.families.plate.scattering import ScatteringModel
from wavelocus.physics.geometry import (
    Grid,
    compute_distances,
    compute_path_vectors,
    get_image_bounds,
    is_on_specimen,
    make_image_grid,
)
from wavelocus.physics.rays import compute_effective_length_mm
from wavelocus.schema import Array
from wavelocus.signals.analytic import AnalyticFilter
from wavelocus.signals.baseline import BaselineModel, fit_baseline
from wavelocus.signals.burst import make_burst
from wavelocus.signals.crosstalk import find_first_arrivals
from wavelocus.signals.preprocess import Preprocessor
from wavelocus.signals.tolerance import MIN_DRIFT

MIN_SPEED_MM_US = 0.7
"""By default the record is used until an echo of this speed has arrived from every point of the region."""
MIN_USED_BURSTS = 40
"""At least this much of the record is used, because a plate's lengths may be in the wrong unit."""
STRONG_ARRIVAL_RATIO = 0.3
"""A strong arrival exceeds this fraction of its trace's peak."""
COVERAGE_STEP_COUNT = 20


@dataclass(frozen=True, eq=False)
class PlateCalibration:
    setup: Setup
    options: PlateOptions
    baseline: BaselineModel
    propagation: PropagationModel
    is_reliable: bool
    is_path_modelled: Array
    """Both as in ``PropagationEstimate``."""
    baseline_warnings: tuple[str, ...]

    @property
    def warnings(self) -> tuple[str, ...]:
        misfit = "The propagation model does not fit the baseline. Verdicts hold, but positions are coarse."
        return self.baseline_warnings + (() if self.is_reliable or self.coherent else (misfit,))

    @property
    def filter(self) -> AnalyticFilter:
        return self.baseline.reference.filter

    @cached_property
    def grid(self) -> Grid:
        """The pixels of the images."""
        return make_image_grid(self.setup)

    @cached_property
    def is_on_plate(self) -> Array:
        """``[y, x]``"""
        return is_on_specimen(self.setup.specimen, self.grid.points_mm)

    @cached_property
    def search_setup(self) -> Setup:
        """The setup with its region widened to the whole plate, since a defect outside the region also scatters."""
        unrestricted = self.setup.model_copy(update={"region": Region()})
        bounds = np.hstack([get_image_bounds(self.setup), get_image_bounds(unrestricted)])
        x_mm, y_mm = zip(bounds.min(axis=1).tolist(), bounds.max(axis=1).tolist(), strict=True)
        return self.setup.model_copy(update={"region": Region(x_mm=x_mm, y_mm=y_mm)})

    @cached_property
    def is_region_restricted(self) -> bool:
        return not np.array_equal(get_image_bounds(self.search_setup), get_image_bounds(self.setup))

    @cached_property
    def strong_arrivals_us(self) -> Array:
        """``[path]``: the travel time of the baseline's first strong wave; NaN where it has none."""
        envelopes, crosstalk = np.abs(self.baseline.reference.mean), self.baseline.reference.crosstalk.envelope
        thresholds = STRONG_ARRIVAL_RATIO * (envelopes * (envelopes > crosstalk)).max(axis=1, keepdims=True)
        return find_first_arrivals(envelopes, np.maximum(thresholds, crosstalk), self.setup, self.filter)[0]

    @cached_property
    def coverage_indices(self) -> Array:
        """``[path, point]``: the time index at which an echo peaks, for a coarse grid of points in the region.

        The speed is the study's, or else that of the first strong waves, so that it is valid where the fit fails.
        """
        setup, delay_us = self.setup, max(self.propagation.delay_us, 0) * self.is_reliable
        lengths_mm, travel_us = np.linalg.norm(compute_path_vectors(setup), axis=1), self.strong_arrivals_us - delay_us
        is_timed, speed_mm_us = (lengths_mm > 0) & (travel_us > 0), self.mode.speed_mm_us
        if is_timed.any() and not (setup.wave.speed_m_s or setup.wave.path_speeds):
            speed_mm_us = np.median(lengths_mm[is_timed] / travel_us[is_timed])
        axes = (np.linspace(low, high, COVERAGE_STEP_COUNT + 1) for low, high in get_image_bounds(setup))
        points_mm = np.stack(np.meshgrid(*axes), axis=-1)
        points_mm = points_mm[is_on_specimen(setup.specimen, points_mm)]
        echo_us = compute_distances(setup.positions_mm, points_mm)[setup.pairs].sum(axis=1) / speed_mm_us
        return np.searchsorted(self.filter.time_us, echo_us + delay_us + setup.excitation.duration_us / 2)

    @cached_property
    def echo_gate(self) -> Array:
        """``[path, time]``: where an echo can arrive, which is after the direct wave and within ``gate_us``."""
        start_us = np.min([self.compute_direct_arrivals_us(mode) for mode in self.propagation.modes], axis=0)
        start_us, time_us = np.maximum(start_us, (self.options.gate_us or [-np.inf])[0]), self.filter.time_us
        # Baseline records with different triggers do not all reach the last sample.
        return (time_us >= start_us[:, None]) & (time_us < time_us[-1] - self.filter.interval_us)

    @cached_property
    def baseline_leakage(self) -> float:
        """The fraction of the baseline's amplitude that localisation expects in a residual."""
        if self.options.steadiness_pct:
            return self.options.steadiness_pct / 100
        # A single baseline record gives no estimate of the drift.
        return max(self.baseline.drift, MIN_DRIFT if len(self.baseline.stretches) > 1 else 2 * MIN_DRIFT)

    @cached_property
    def mode(self) -> ModeParameters:
        """The mode that the ellipse methods image with: the fastest, unless another is far stronger."""
        model, wave = self.propagation, self.setup.wave
        if speed_m_s := wave.speed_m_s:
            return min(model.modes, key=lambda mode: abs(mode.speed_mm_us * 1000 - speed_m_s))
        strong_modes = [mode for mode in model.modes if mode.energy > 0.2 * model.max_energy]
        return model.find_mode(wave.mode) or max(strong_modes, key=lambda mode: mode.speed_mm_us)

    @cached_property
    def pixel_travel_us(self) -> Array:
        """``[sensor, y, x]``: the travel time of ``mode`` from each sensor to each pixel."""
        offsets = self.grid.points_mm @ (1, 1j) - (self.setup.positions_mm @ (1, 1j))[:, None, None]
        return (compute_effective_length_mm(offsets, self.mode.anisotropy) / self.mode.speed_mm_us).astype(np.float32)

    @cached_property
    def sample_count(self) -> int:
        """The number of independent samples until the slowest first echo from the plate has ended."""
        model = self.propagation
        min_speed = min(mode.speed_mm_us for mode in model.visible_modes) / model.path_slowness.max()
        end_us = model.delay_us + _compute_longest_route_mm(self.search_setup) / min_speed + 2 * model.pulse.duration_us
        end_us = min(end_us, self.filter.time_us[-1] - self.filter.interval_us)
        return int(np.count_nonzero(self.filter.time_us[:: self.filter.stride] < end_us))

    @cached_property
    def amplitude_unit(self) -> Array:
        """``[path]``: the amplitude that counts as 1 in the likelihood, which works in single precision."""
        return 1e-3 * np.sqrt(self.propagation.path_gain)

    @cached_property
    def scattering(self) -> ScatteringModel:
        model = replace(self.propagation, path_gain=self.propagation.path_gain / self.amplitude_unit**2)
        return ScatteringModel(self.search_setup, model, self.sample_count)

    @cached_property
    def coherent(self) -> CoherentNetwork | None:
        """The model of the waves' phases, if it reproduces the baseline."""
        reference = self.baseline.reference
        return CoherentNetwork.from_baseline(self.search_setup, reference, self.propagation, self.is_path_modelled)

    @cached_property
    def scan(self) -> ScanGrid:
        return ScanGrid(self.search_setup, self.scattering.model, self.sample_count)

    def compute_direct_arrivals_us(self, mode: ModeParameters) -> Array:
        """``[path]``: the onset of the direct wave."""
        lengths_mm = compute_effective_length_mm(compute_path_vectors(self.setup) @ (1, 1j), mode.anisotropy)
        return self.propagation.delay_us + lengths_mm / mode.speed_mm_us * self.propagation.path_slowness

    @property
    def summary(self) -> dict[str, Any]:
        model, directions = self.propagation, np.exp(1j * np.radians(np.arange(180)))
        values: dict[str, Any] = {
            "baselines": len(self.baseline.stretches),
            "delay_us": round(float(model.delay_us), 2),
        }
        for mode in model.visible_modes if self.is_reliable or self.setup.wave.speed_m_s else ():
            speeds_m_s = 1000 * mode.speed_mm_us / compute_effective_length_mm(directions, mode.anisotropy)
            values[mode.name] = {
                "group_speed_m_s": round(mode.speed_mm_us * 1000),
                "strength_db": round(10 * float(np.log10(mode.energy / model.max_energy)), 1),
                "edge_reflection_pct": round(100 * float(np.sqrt(mode.reflection))),
                "speed_variation_pct": round(100 * float(np.ptp(speeds_m_s) / speeds_m_s.mean()), 1),
            } | ({"fastest_direction_deg": int(speeds_m_s.argmax())} if mode.anisotropy.any() else {})
        if not self.is_reliable and self.coherent:
            values |= self.coherent.model.summarize_modes()
        return values | {"baseline_spread_pct": round(100 * self.baseline.drift, 2), "ellipse_mode": self.mode.name}


def calibrate(setup: Setup, baseline: xr.Dataset | None, options: PlateOptions) -> PlateCalibration:
    """Validate ``options`` against ``setup``, and fit the baseline model and the propagation model."""
    excitation = setup.excitation
    if baseline is None:
        raise InputError("baseline: sparse paths need recordings of the undamaged plate. Add them under this key.")
    if options.path and options.path not in setup.paths:
        raise InputError(f"options.path: there is no such path. Choose from: {', '.join(setup.path_names)}.")
    if options.band_khz and not options.band_khz[0] < excitation.frequency_khz < options.band_khz[1]:
        raise InputError(f"options.band_khz must include the burst's {excitation.frequency_khz:g} kHz.")
    last_echo_us = _compute_longest_route_mm(setup) / MIN_SPEED_MM_US + 2 * excitation.duration_us
    stop_us = options.gate_us[1] if options.gate_us else max(last_echo_us, MIN_USED_BURSTS * excitation.duration_us)
    analytic = AnalyticFilter(excitation, setup.sampling, stop_us=stop_us, band_khz=options.band_khz)
    if len(analytic.time_us) < 6 * analytic.stride:
        raise InputError("The records, or options.gate_us, end before a burst can have crossed a path.")
    baseline_model = fit_baseline(baseline, Preprocessor(setup, analytic))
    drive = baseline["drive"].values if "drive" in baseline else make_burst(excitation, setup.sampling.time_us)
    model, is_reliable, is_path_modelled, warnings = estimate_propagation(setup, baseline_model.reference, drive)
    warnings = (*baseline_model.warnings, *warnings)
    return PlateCalibration(setup, options, baseline_model, model, is_reliable, is_path_modelled, warnings)


def _compute_longest_route_mm(setup: Setup) -> float:
    """The maximum distance from a source to its receiver via a corner of the region."""
    corners = np.stack(np.meshgrid(*get_image_bounds(setup)), axis=-1)
    return compute_distances(setup.positions_mm, corners)[setup.pairs].sum(axis=1).max()
