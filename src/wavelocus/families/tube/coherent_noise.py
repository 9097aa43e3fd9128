"""Predicted amplitudes of arrivals that are not defects: ring-down, multiples, ghosts and mode conversions.

Each ``predict`` function returns an amplitude for every step. ``mask`` is the trace's search mask.
"""

import itertools
from math import isnan
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import maximum_filter1d

from wavelocus.families.tube.calibration import Calibration
from wavelocus.families.tube.echo_picking import StepPriors
from wavelocus.families.tube.monitoring import MAX_RING_DRIFT
from wavelocus.families.tube.preprocessing import CompressedSignals
from wavelocus.families.tube.trace_calibration import TraceCalibration
from wavelocus.jit import njit
from wavelocus.schema import Array
from wavelocus.signals.analytic import compute_moving_average

MULTIPLE_MARGIN, GHOST_MARGIN = 1.8, 1.4
"""Safety factors on predicted amplitudes, which neglect the energy that travels in other modes."""
END_TURN_GAIN = 1.4
"""A further factor on multiples via the rings' end, which also returns every flexural wave to the defect."""
MAX_LEAD_RATIO = 0.4
"""The fastest flexural modes arrive earlier than the torsional mode by this fraction of its travel time."""
MAX_CONVERSION_RATIO = 0.7
"""The maximum amplitude of a secondary mode over that of the primary mode."""
MIN_RELATIVE_AMPLITUDE = 1e-3
"""The dynamic range: the minimum threshold over a free end's echo, at any noise level."""
QUANTIZATION_NOISE_STEPS = 0.5
"""If noise is below one quantization step, rounding turns clutter into isolated pulses of this amplitude."""
SEPARATION_ERROR = 0.02
"""The leakage between the sides that errors of gain and speed add to that of the rings' spacing."""
SIDE_LOBE_MARGIN = 2.5
"""The side lobes of all orders add in phase."""
RING_ERROR = 0.02
"""An unevenly coupled ring transmits flexural modes, which return with up to this fraction of a free end's echo."""
RINGDOWN_BURSTS = 8
MULTIPLE_PEAK_COUNT, CONVERSION_PEAK_COUNT, INNER_PEAK_COUNT = 16, 8, 4
"""The number of strongest peaks that are sources of multiples, sources of conversions, and inner reflectors."""
MIN_GHOST_SOURCE_RATIO = 2.5
"""The minimum amplitude, over the median envelope, of a peak whose ghosts are predicted."""
BASELINE_TOLERANCE, SHADOW_TOLERANCE = 0.1, 3
"""The relative change allowed in the baseline's echoes, and its increase per reflection coefficient of a new echo."""


class Peaks(NamedTuple):
    """Local maxima of an envelope, in descending order of amplitude."""

    steps: Array
    amplitudes: Array


def predict_priors(
    signals: CompressedSignals, opposite: CompressedSignals | None, trace: TraceCalibration, calibration: Calibration
) -> StepPriors:
    """Return the priors of order 0, without the multiples. ``opposite`` is the other side's view, if there is one."""
    time_us, burst_steps = calibration.compressor.time_us, calibration.compressor.burst_steps
    envelope, recorded = signals.envelope.astype(float), signals.recorded_envelope
    mask, dac = trace.compute_search_mask(calibration), trace.compute_dac(time_us, calibration)

    ghosts = predict_ghosts(envelope, mask, trace, calibration)
    noise = ghosts + predict_ringdown(envelope, trace, calibration)
    noise += predict_conversions(envelope, mask, trace, calibration)
    mirrored = maximum_filter1d(opposite.envelope, burst_steps) if opposite else 0
    noise += MULTIPLE_MARGIN * (trace.opposite_leakage + SEPARATION_ERROR) * mirrored
    if trace.is_baseline_subtracted:
        noise += signals.baseline_envelope * _compute_baseline_tolerance(
            envelope * mask, recorded.max(), trace, calibration
        )
        # A change of the ring itself shows on both sides.
        baseline_rms = np.sqrt(compute_moving_average(signals.baseline_envelope**2, burst_steps).clip(0))
        noise += calibration.options.margin * np.minimum(mirrored / 2, MAX_RING_DRIFT * baseline_rms)
    feature_mask = np.zeros(len(envelope), bool)
    for _, start_us, stop_us in trace.compute_feature_windows(calibration):
        feature_mask |= (time_us > start_us) & (time_us < stop_us)
    return StepPriors(mask, mask & (ghosts == 0), feature_mask, noise, np.zeros(len(noise)), dac)


def predict_order_noise(
    signals: CompressedSignals,
    opposite: CompressedSignals | None,
    priors: StepPriors,
    trace: TraceCalibration,
    calibration: Calibration,
) -> Array:
    """Return the coherent noise ``[order, step]`` of a view with flexural orders, without the multiples."""
    noise = predict_side_lobes(np.abs(signals.stack_orders()), calibration)
    noise[0] += priors.coherent_noise
    noise[1:] += predict_ghosts(signals.compute_flexural_envelope(), priors.search_mask, trace, calibration)
    if opposite:
        mirrored = maximum_filter1d(opposite.compute_flexural_envelope(), calibration.compressor.burst_steps)
        noise[1:] += MULTIPLE_MARGIN * (trace.opposite_leakage + SEPARATION_ERROR) * mirrored
    if trace.is_baseline_subtracted:  # Each segment drifts on its own, which spreads order 0 over all orders.
        noise[1:] += BASELINE_TOLERANCE * np.hypot(signals.flexural_baseline_envelope, signals.baseline_envelope)
    else:
        noise[1:] += RING_ERROR * np.nan_to_num(priors.dac)
        # A known feature also reflects the flexural waves of the source, which arrive after its own echo.
        burst_steps = calibration.compressor.burst_steps
        trailing = maximum_filter1d(signals.envelope * priors.feature_mask, 2 * burst_steps + 1, origin=burst_steps)
        noise[1:] += MULTIPLE_MARGIN * trace.source_asymmetry * trailing
    return noise


def predict_ringdown(envelope: Array, trace: TraceCalibration, calibration: Calibration) -> Array:
    """Bound the ring-down and side lobes of the direct wave and end echoes, which decay monotonically from them."""
    burst_steps, near_us = calibration.compressor.burst_steps, trace.compute_arrival_us(trace.near_end_mm)
    bound, length = np.zeros(len(envelope)), RINGDOWN_BURSTS * burst_steps
    for time_us, direction in {(trace.direct_us, 1), (trace.far_end_us, -1), (near_us, 1), (near_us, -1)}:
        if not isnan(time_us) and 0 <= (step := calibration.compressor.get_step_index(time_us)) < len(envelope):
            source, target = envelope[step::direction][:length], bound[step::direction][burst_steps:length]
            if len(target):
                decay = np.minimum.accumulate(sliding_window_view(source, burst_steps // 2).max(axis=1))
                np.maximum(target, decay[burst_steps // 4 :][: len(target)], out=target)
    return bound


def predict_side_lobes(envelopes: Array, calibration: Calibration) -> Array:
    """Bound the side lobes that the strongest echoes in ``envelopes[order, step]`` have in each order."""
    burst_steps, template = calibration.compressor.burst_steps, np.abs(calibration.compressor.template)
    tail = np.maximum.accumulate(template[: len(template) // 2 + 1])[::-1]
    tail[: np.argmax(np.diff(tail) == 0)] = 0  # The main lobe ends where the first side lobe is as high.
    peaks = _find_peaks(envelopes.sum(axis=0), np.ones(envelopes.shape[1], bool), MULTIPLE_PEAK_COUNT).steps
    lags = np.abs(np.arange(envelopes.shape[1]) - peaks[:, None])
    shapes = np.take(np.r_[tail, np.linspace(tail[-1], 0, 2 * burst_steps)], lags, mode="clip")
    return SIDE_LOBE_MARGIN * np.sqrt(envelopes[:, peaks] ** 2 @ shapes**2)


def predict_multiples(
    envelope: Array,
    signals: CompressedSignals,
    opposite: CompressedSignals | None,
    priors: StepPriors,
    trace: TraceCalibration,
    calibration: Calibration,
) -> tuple[Array, Array]:
    """Predict multiples in the primary mode, with the minimum threshold added, and multiples in flexural modes.

    One reflection at least is at a peak of ``envelope``: subtracting a baseline also removes its own multiples.
    """
    compressor, gap_mm = calibration.compressor, trace.rings.gap_mm
    recorded, dac, mask = signals.recorded_envelope.astype(float), priors.dac, priors.search_mask
    if isnan(trace.lossless_amplitude):
        # The side lobes of an electrical pulse can rival the end echo, but are no reflectors.
        recorded *= recorded > predict_side_lobes(recorded[None], calibration)[0]
        # A free end reflects more than any defect, so this overestimates the multiples.
        dac = np.fmax(dac, 2 * recorded[mask].max(initial=1e-30))
    origin = (trace.origin_us - compressor.start_us) / compressor.step_us
    shifts = np.unique([-gap_mm, gap_mm]) * (1 / (trace.speed_mm_us * compressor.step_us))
    gains = np.full(len(shifts), END_TURN_GAIN)
    behind = opposite.recorded_envelope.astype(float) if opposite else np.zeros(len(envelope))
    if trace.side:  # A wave that returns passes the rings, and turns at a reflector on their other side.
        turns = _find_peaks(behind, compressor.time_us > trace.gate_start_us, INNER_PEAK_COUNT)
        shifts, gains = turns.steps - origin, np.fmin(turns.amplitudes / dac[0], 1)
    new_peaks, all_peaks = (_find_peaks(values, mask, MULTIPLE_PEAK_COUNT) for values in (envelope, recorded))
    primary, flexural = trace_multiples(new_peaks, all_peaks, dac, origin, shifts, gains, compressor.burst_steps)
    if trace.side:  # What the separation leaves of rays with one reflection on each side.
        for shift, gain in zip(shifts.round().astype(int).tolist(), gains.tolist(), strict=True):
            primary[shift:] += (trace.crossing_leakage + SEPARATION_ERROR) * gain * (envelope * mask)[: -shift or None]
    floor = max(MIN_RELATIVE_AMPLITUDE * dac[0], QUANTIZATION_NOISE_STEPS * trace.quantization_step)
    return MULTIPLE_MARGIN * primary + floor, MULTIPLE_MARGIN * flexural


@njit(cache=True, nogil=True)
def trace_multiples(
    new_peaks: Peaks, all_peaks: Peaks, dac: Array, origin: float, shifts: Array, gains: Array, burst_steps: int
) -> tuple[Array, Array]:
    """Return the primary-mode and flexural amplitudes of rays with three reflections, one at least at ``new_peaks``.

    ``origin`` is the step of zero travel distance. A ray that returns to the rings turns outward again after each of
    the ``shifts`` in steps, with the reflection coefficient in ``gains``.
    """
    primary, flexural, half = np.zeros(len(dac)), np.zeros(len(dac)), burst_steps / 2
    for index, first in enumerate(new_peaks.steps):
        amplitude = new_peaks.amplitudes[index]
        for second_index, second in enumerate(all_peaks.steps):
            second_amplitude = all_peaks.amplitudes[second_index]
            # Via the rings, in either order.
            product = amplitude * second_amplitude * (1 if first == second else 2)
            lead = MAX_LEAD_RATIO * (min(first, second) - origin)
            for turn, shift in enumerate(shifts):
                arrival, level = first + second - origin + shift, product * gains[turn] / dac[0]
                _apply_maximum(primary, arrival - half, arrival + half, level)
                _apply_maximum(flexural, arrival - half - lead, arrival + burst_steps + lead / 2, level)
            # Via the back of a nearer reflector.
            for inner_index, inner in enumerate(all_peaks.steps[:INNER_PEAK_COUNT]):
                if inner < min(first, second) - burst_steps:
                    step, level = first + second - inner, product * all_peaks.amplitudes[inner_index] / dac[inner] ** 2
                    _apply_maximum(primary, step - half, step + half, level)
            if first < second - burst_steps:
                step = 2 * second - first
                _apply_maximum(primary, step - half, step + half, amplitude * (second_amplitude / dac[first]) ** 2)
    return primary, flexural


@njit(cache=True, nogil=True)
def _apply_maximum(levels: Array, start: float, stop: float, amplitude: float) -> None:
    for step in range(max(int(start), 0), min(int(stop) + 1, len(levels))):
        levels[step] = max(levels[step], amplitude)


def predict_ghosts(envelope: Array, mask: Array, trace: TraceCalibration, calibration: Calibration) -> Array:
    """Predict echoes that reflect from the near end on the outward leg, the return leg, or both."""
    compressor, coefficient = calibration.compressor, trace.near_end_coefficient
    burst_steps, step_mm, levels = compressor.burst_steps, trace.speed_mm_us * compressor.step_us, np.zeros(len(mask))
    outward_delay, return_delay = (2 * abs(ring_mm - trace.near_end_mm) / step_mm for ring_mm in trace.rings)
    if not max(outward_delay, return_delay) > burst_steps:
        return levels
    near_end_step = compressor.get_step_index(trace.origin_us) + (outward_delay + return_delay) / 2
    rays = [(outward_delay, coefficient), (return_delay, coefficient), (outward_delay + return_delay, coefficient**2)]
    peaks = _find_peaks(envelope, mask)
    for step in np.sort(peaks.steps[peaks.amplitudes > MIN_GHOST_SOURCE_RATIO * np.median(envelope[mask])]).tolist():
        if envelope[step] > levels[step]:  # A peak that is itself a ghost is not a source.
            ghosts = np.zeros(len(envelope))
            # A reflector between the rings and the near end is also insonified from behind.
            for delay, gain in [*rays, (2 * (near_end_step - step), coefficient**2)]:
                if delay > burst_steps:
                    radius = 0.6 * burst_steps + 0.01 * delay  # The main lobe, and a speed error of 1 %.
                    window = slice(round(step + delay - radius), round(step + delay + radius))
                    ghosts[window] += GHOST_MARGIN * gain * envelope[step]
            np.maximum(levels, ghosts, out=levels)
    return levels


def predict_conversions(envelope: Array, mask: Array, trace: TraceCalibration, calibration: Calibration) -> Array:
    """Predict the direct wave and the strongest echoes where one leg, or both, travels as a slower mode."""
    compressor, levels = calibration.compressor, np.zeros(len(envelope))
    origin, burst_steps = compressor.get_step_index(trace.origin_us), compressor.burst_steps
    direct_step = min(max(compressor.get_step_index(trace.direct_us), 0), len(envelope) - 1)
    for min_speed, max_speed in calibration.secondary_speed_ranges:
        peak_steps = _find_peaks(envelope, mask, CONVERSION_PEAK_COUNT).steps
        for step, fraction in [(direct_step, 1.0), *itertools.product(peak_steps, (0.5, 1.0))]:
            early, late = (
                step + fraction * (step - origin) * (trace.speed_mm_us / speed - 1) for speed in (max_speed, min_speed)
            )
            if late > step + burst_steps:
                window = levels[round(max(early, step + burst_steps) - burst_steps / 2) : round(late + burst_steps / 2)]
                amplitude = MAX_CONVERSION_RATIO * envelope[step] / np.sqrt(1 + (late - early) / burst_steps)
                np.maximum(window, amplitude, out=window)
    return levels


def _compute_baseline_tolerance(
    residual: Array, max_amplitude: float, trace: TraceCalibration, calibration: Calibration
) -> Array:
    """Return the fraction of the baseline's envelope that may remain in ``residual``, more after a new echo."""
    preceding = np.roll(np.maximum.accumulate(residual), 2 * calibration.compressor.burst_steps)
    return BASELINE_TOLERANCE + SHADOW_TOLERANCE * preceding / np.fmin(trace.far_end_amplitude, max_amplitude)


def _find_peaks(envelope: Array, mask: Array, max_count: int | None = None) -> Peaks:
    interior = envelope[1:-1]
    steps = 1 + np.flatnonzero(mask[1:-1] & (interior > envelope[:-2]) & (interior >= envelope[2:]))
    steps = steps[np.argsort(-envelope[steps])][:max_count]
    return Peaks(steps, envelope[steps])
