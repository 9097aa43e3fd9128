"""Estimation of the propagation model from a baseline, with the study's overrides applied."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wavelocus.configs.setup import Setup
from wavelocus.families.plate.calibration.arrivals import fit_elliptic_arrivals, fit_isotropic_arrivals
from wavelocus.families.plate.calibration.consistency_checks import check_nominal_speeds, explain_length_errors
from wavelocus.families.plate.calibration.fit import BaselineFitter
from wavelocus.families.plate.calibration.modes import compute_nominal_modes, fit_modes
from wavelocus.families.plate.packets import FREQUENCY_OFFSETS
from wavelocus.families.plate.propagation import ModeParameters, PropagationModel, Pulse
from wavelocus.physics.nominal import check_first_arrival_speed
from wavelocus.physics.rays import get_edges, trace_legs
from wavelocus.schema import Array
from wavelocus.signals.alignment import Reference
from wavelocus.signals.crosstalk import find_first_arrivals

MIN_ARRIVAL_RATIO = 0.04
"""An arrival below this fraction of a trace's peak is indistinguishable from the pulse's side lobes."""
MAX_MISFIT_PATH_FRACTION = 0.1
"""A model is unreliable if more of the paths have an unexplained length error."""
MAX_CODA = 0.15
"""A model is unreliable if it needs more than this fraction of each packet's energy in the next sample's coda."""
DEFAULT_SPEED_M_S = 3000
"""For a plate whose baseline and study give no speed. The default method does not use it."""


class PropagationEstimate(NamedTuple):
    model: PropagationModel
    is_reliable: bool
    """Whether the model explains the baseline well enough to compute positions from travel times."""
    is_path_modelled: Array
    """``[path]``: false where the study's geometry is known to be wrong."""
    warnings: tuple[str, ...] = ()


def estimate_propagation(setup: Setup, reference: Reference, drive: Array) -> PropagationEstimate:
    """Fit the model to the paths that have an arrival. ``drive`` is on the setup's time axis."""
    analytic, crosstalk = reference.filter, reference.crosstalk.envelope
    sources, receivers = (setup.positions_mm @ (1, 1j))[setup.pairs.T]
    lengths_mm, envelopes = np.abs(receivers - sources), np.abs(reference.mean)
    signals, all_paths = reference.mean * (envelopes > crosstalk), np.ones(len(lengths_mm), bool)
    pulse, peaks = Pulse.from_drive(drive, setup.excitation, analytic), np.abs(signals).max(axis=1)
    nominal_modes, tolerance_us = compute_nominal_modes(setup, pulse), pulse.interval_us / 2
    nominal_speeds = [mode.speed_mm_us for mode in nominal_modes]
    gain = 2 * np.where(peaks > 0, peaks, peaks.max() or 1) ** 2 * lengths_mm.clip(1)
    fallback = _make_given_model(setup, pulse, gain, 1000 * nominal_speeds[0] if nominal_speeds else DEFAULT_SPEED_M_S)
    if setup.wave.path_speeds:
        return PropagationEstimate(fallback, True, all_paths)

    thresholds = np.maximum(MIN_ARRIVAL_RATIO * peaks, 5 * np.sqrt(reference.noise_power))
    arrivals_us, _ = find_first_arrivals(envelopes, np.maximum(thresholds[:, None], crosstalk), setup, analytic)
    is_timed = reference.valid.any(axis=1) & np.isfinite(arrivals_us) & (lengths_mm > 0)
    timed_mm, arrivals_us, vectors = lengths_mm[is_timed], arrivals_us[is_timed], (receivers - sources)[is_timed]
    fits = [fit_isotropic_arrivals(timed_mm, arrivals_us, tolerance_us)] if is_timed.any() else []
    if is_timed.sum() > 3:
        fits += [fit_elliptic_arrivals(vectors, arrivals_us, tolerance_us, delay) for delay in {0, fits[0].delay_us}]
    best_fit = min(fits, key=lambda fit: np.count_nonzero(fit.excess_mm), default=None)
    if not (best_fit and check_first_arrival_speed(setup, best_fit.speed_mm_us, nominal_speeds)):
        return PropagationEstimate(fallback, bool(setup.wave.speed_m_s), all_paths)

    # The fit uses the record up to the slower mode's direct arrival. Later samples are reverberation.
    isotropic = fits[0]
    peak_us = analytic.time_us[np.abs(signals[is_timed]).argmax(axis=1)] - isotropic.delay_us - pulse.duration_us / 2
    peak_speed = max(np.quantile(timed_mm / np.maximum(peak_us, 1e-6), 0.75), isotropic.speed_mm_us / 8)
    min_speed = min(isotropic.speed_mm_us / 2.5, *(nominal_speeds or [peak_speed]))
    span_us = lengths_mm.max() / min_speed + 2.5 * pulse.duration_us
    in_span = analytic.time_us[:: analytic.stride] < isotropic.delay_us + span_us
    observed = analytic.to_independent_samples(signals[is_timed])[:, in_span]
    noise_power = (reference.noise_power[:, None] + (3 * crosstalk) ** 2)[is_timed, :: analytic.stride][:, in_span]
    unit = np.median(np.abs(observed).max(axis=1)) / 100  # The fit works in single precision.
    is_outlier = np.any([fit.excess_mm != 0 for fit in fits], axis=0)
    rays = trace_legs(sources, receivers, get_edges(setup.specimen))[is_timed]
    fitter = BaselineFitter(observed / unit, noise_power / unit**2, rays, nominal_speeds, is_outlier, span_us)
    model = fit_modes(fitter, fits, nominal_modes, pulse, analytic.centre_mhz)

    gain, excess_mm = np.full(len(lengths_mm), np.median(model.path_gain)), np.zeros(len(lengths_mm))
    gain[is_timed], excess_mm[is_timed] = model.path_gain, model.excess_mm
    model = replace(model, path_gain=gain * unit**2, excess_mm=excess_mm, path_slowness=np.ones(len(lengths_mm)))
    is_misfit = np.abs(excess_mm) > model.cell_mm / 2
    warnings = explain_length_errors(setup, lengths_mm, excess_mm, model.cell_mm / 2)
    is_modelled = ~is_misfit if warnings else all_paths
    misfit_fraction = np.mean(is_misfit & is_modelled)
    if misfit_fraction > MAX_MISFIT_PATH_FRACTION or model.coda[0] > MAX_CODA or model.delay_us < -pulse.duration_us:
        speed_m_s = 1000 * np.median(timed_mm / np.maximum(arrivals_us, tolerance_us))
        return PropagationEstimate(_make_given_model(setup, pulse, model.path_gain, speed_m_s), False, all_paths)
    warnings += check_nominal_speeds(setup, model, nominal_modes)
    model, override_warnings = _apply_overrides(model, setup)
    return PropagationEstimate(model, True, is_modelled, (*warnings, *override_warnings))


def _make_given_model(setup: Setup, pulse: Pulse, gain: Array, default_speed_m_s: float) -> PropagationModel:
    """One non-dispersive mode, at the speeds that the study gives, or else at ``default_speed_m_s``."""
    given = {frozenset(entry.path): entry.speed_m_s for entry in setup.wave.path_speeds}
    speed_m_s = setup.wave.speed_m_s or float(np.mean(list(given.values()) or default_speed_m_s))
    slowness = speed_m_s / np.array([given.get(frozenset(path), speed_m_s) for path in setup.paths])
    mode = ModeParameters(setup.wave.mode or "given", speed_m_s / 1000, np.zeros(len(FREQUENCY_OFFSETS)))
    return PropagationModel(pulse, (mode,), setup.wave.delay_us or 0, gain, slowness, np.zeros(len(slowness)))


def _apply_overrides(model: PropagationModel, setup: Setup) -> tuple[PropagationModel, list[str]]:
    """The model with the study's ``wave.delay_us`` and ``wave.speed_m_s``, and a warning if the speed conflicts."""
    wave, warnings = setup.wave, []
    if wave.delay_us is not None:
        model = replace(model, delay_us=wave.delay_us)
    if wave.speed_m_s:
        speed = wave.speed_m_s / 1000
        target = model.find_mode(wave.mode) or min(model.modes, key=lambda mode: abs(np.log(mode.speed_mm_us / speed)))
        if abs(target.speed_mm_us / speed - 1) > 0.03:
            warnings.append(
                f"wave.speed_m_s is {wave.speed_m_s:g}, and is used, but in the baseline {target.name} travels at "
                f"{target.speed_mm_us * 1000:.0f} m/s. Omit wave.speed_m_s to use that speed."
            )
        overridden = replace(target, speed_mm_us=speed, anisotropy=np.zeros(2, complex))
        model = replace(model, modes=tuple(overridden if mode is target else mode for mode in model.modes))
    return model, warnings
