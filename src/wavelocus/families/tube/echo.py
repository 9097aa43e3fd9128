"""``echo``, the default method: echoes that exceed both the trace's clutter and its predicted coherent noise."""

from math import isnan, nan
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import ndimage

from wavelocus.families.tube import coherent_noise
from wavelocus.families.tube.calibration import Calibration, EchoOptions, calibrate_all_channels
from wavelocus.families.tube.detection import (
    Direction,
    Echo,
    ViewEchoes,
    classify_cases,
    infer_direction,
    localize_intervals,
)
from wavelocus.families.tube.echo_picking import PickedEcho, PickParameters, StepPriors, pick_echoes
from wavelocus.families.tube.imaging import form_image
from wavelocus.families.tube.preprocessing import (
    CompressedSignals,
    decode_signals,
    decode_traces,
    list_views,
    preprocess_compressed,
)
from wavelocus.families.tube.sizing import estimate_section_loss, fit_patch, may_be_weld
from wavelocus.families.tube.trace_calibration import TraceCalibration
from wavelocus.families.tube.wall_picking import WallPicker
from wavelocus.findings import Detection
from wavelocus.methods.protocols import Method
from wavelocus.schema import Array

MAX_EDGE_REFLECTION = 0.6
"""The cap on an edge's reflection coefficient in the estimate of its shadow."""
ONSET_RATIO = 0.3
"""The fraction of an echo's peak at which its leading flank is timed."""
MIN_LENGTH_BURSTS = 0.08
"""A shorter defect is reported without a length."""
MIN_DIRECTION_RATIO = 3
"""The ratio between a second path's ahead and behind envelopes that determines an echo's direction."""


class TraceAnalysis(NamedTuple):
    """The inputs and outputs of ``pick_echoes`` for one trace."""

    signal: Array
    envelope: Array
    priors: StepPriors
    picks: list[PickedEcho]
    threshold: Array


def analyze_trace(
    signals: CompressedSignals,
    trace: TraceCalibration,
    calibration: Calibration,
    opposite: CompressedSignals | None = None,
) -> TraceAnalysis:
    """Predict the coherent noise of a valid trace, and pick the echoes of its order 0."""
    signal = signals.signal_real.astype(float) + 1j * signals.signal_imag.astype(float)
    priors = coherent_noise.predict_priors(signals, opposite, trace, calibration)
    multiples, flexural = coherent_noise.predict_multiples(
        np.abs(signal), signals, opposite, priors, trace, calibration
    )
    priors = priors._replace(coherent_noise=priors.coherent_noise + multiples, flexural_noise=flexural)
    template, parameters = calibration.compressor.template, _get_parameters(trace, calibration)
    return TraceAnalysis(signal, np.abs(signal), priors, *pick_echoes(signal, template, priors, parameters))


def _get_parameters(trace: TraceCalibration, calibration: Calibration) -> PickParameters:
    compressor = calibration.compressor
    length_steps = round(2 * calibration.options.longest_mm / trace.speed_mm_us / compressor.step_us)
    return PickParameters(compressor.burst_steps, max(length_steps, compressor.burst_steps), calibration.options.margin)


def detect_echoes(features: xr.Dataset, calibration: Calibration, model: None = None) -> list[Detection]:
    """The evidence of each view is the ``threshold`` at each searched step, and the ``dac`` including the shadows."""
    views: list[list[ViewEchoes]] = [[] for _ in range(features.sizes["case"])]
    evidence: dict[str, Array] = {}
    decoded = {suffix: decode_signals(features, suffix) for _, suffix in list_views(calibration)}
    for band, suffix in list_views(calibration):
        opposites = [decoded[other] for each, other in list_views(calibration) if each is band and other != suffix]
        threshold, dacs = np.full((2, len(views), len(band.compressor.time_us)), np.nan, np.float32)
        for index, (trace, signals) in enumerate(zip(decode_traces(features, suffix), decoded[suffix], strict=True)):
            echoes: list[Echo] = []
            if trace.validity:
                find_echoes = _find_wall_echoes if trace.has_flexural_orders else _find_trace_echoes
                echoes, levels, dac = find_echoes(signals, trace, band, opposites[0][index] if opposites else None)
                threshold[index] = np.where(trace.compute_search_mask(band), levels, np.nan)
                dacs[index] = signals.recorded_envelope.max() if isnan(dac[0]) else dac
            views[index].append(ViewEchoes(band, trace, echoes))
        evidence |= {"threshold" + suffix: threshold, "dac" + suffix: dacs}
    return classify_cases(features, views, calibration, **evidence)


def _find_trace_echoes(
    signals: CompressedSignals, trace: TraceCalibration, calibration: Calibration, opposite: CompressedSignals | None
) -> tuple[list[Echo], Array, Array]:
    """Return the echoes of a view that has only order 0, its threshold, and its DAC."""
    analysis = analyze_trace(signals, trace, calibration, opposite)
    dac = _compute_shadowed_dac([pick for pick in analysis.picks if pick.score >= 1], trace, calibration)
    time_us, burst_steps, echoes = calibration.compressor.time_us, calibration.compressor.burst_steps, []
    for pick in analysis.picks:
        near, far = pick.near_step, pick.far_step
        peak = near + int(analysis.envelope[near : far + 1].argmax())
        reflection, loss = float(analysis.envelope[peak] / dac[near]), nan
        if pick.score >= 1:
            steps = range(max(near - burst_steps // 2, 0), min(far + burst_steps // 2, len(time_us)))
            noise_rms = analysis.threshold[peak] / calibration.options.margin
            patch = fit_patch(analysis.signal, steps, peak, noise_rms, trace.speed_mm_us, calibration)
            loss = estimate_section_loss(patch.edge_amplitude / dac[near], reflection, None)
        direction = infer_direction(time_us[near], trace) or _compare_directions(signals, near)
        has_flank = ONSET_RATIO * analysis.envelope[near] > analysis.threshold[near] / 2
        lead_us = _measure_lead_us(analysis.envelope, near, calibration) if has_flank else 0
        near_us, far_us = float(time_us[near]) - lead_us, float(time_us[far]) - lead_us * (near == far)
        echoes.append(Echo(near_us, far_us, pick.score, reflection, direction, loss))
    return echoes, analysis.threshold, dac


def _measure_lead_us(envelope: Array, step: int, calibration: Calibration) -> float:
    """Return how much earlier the echo at ``step`` rises than an undistorted one. A resonance delays its peak."""
    compressor = calibration.compressor
    template, max_lead = np.abs(compressor.template[len(compressor.template) // 2 :: -1]), compressor.burst_steps // 5
    rise_steps = [np.argmax(flank < ONSET_RATIO * flank[0]) for flank in (envelope[step::-1], template)]
    return float(np.clip(rise_steps[0] - rise_steps[1], 0, max_lead) * compressor.step_us)


def _find_wall_echoes(
    signals: CompressedSignals, trace: TraceCalibration, calibration: Calibration, opposite: CompressedSignals | None
) -> tuple[list[Echo], Array, Array]:
    """Return the echoes of a view that has flexural orders, its threshold, and its DAC."""
    assert calibration.focuser is not None
    compressor, stack = calibration.compressor, signals.stack_orders()
    priors = coherent_noise.predict_priors(signals, opposite, trace, calibration)
    noise = coherent_noise.predict_order_noise(signals, opposite, priors, trace, calibration)
    envelope, orders, parameters = np.abs(stack[0]), calibration.segments.orders, _get_parameters(trace, calibration)

    def predict_multiples(is_echo: Array) -> Array:
        rows = [
            coherent_noise.predict_multiples(row * is_echo, signals, opposite, priors, trace, calibration)[0]
            for row in (envelope, signals.compute_flexural_envelope())
        ]
        return np.where(orders[:, None] == 0, *rows)

    ratios = calibration.focuser.compute_axial_ratios(trace.speed_mm_us)
    picker = WallPicker(stack, orders, ratios, priors._replace(coherent_noise=noise), parameters)
    picks, threshold = picker.pick_echoes(predict_multiples)

    # Every reflector, known or not, shadows those behind it, as a step in the wall does.
    labels, label_count = ndimage.label(priors.feature_mask & priors.search_mask)
    features = [int(np.argmax(envelope * (labels == label + 1))) for label in range(label_count)]
    peaks = features + [pick.step for pick in picks if pick.score >= 1 and not priors.feature_mask[pick.step]]
    dac = _compute_shadowed_dac([PickedEcho(n, n, envelope[n], 1e-30, 1) for n in peaks], trace, calibration)
    echoes = []
    for step in features:  # The filter ignores their order 0, which may still be too strong.
        if all(pick.score < 1 or labels[pick.step] != labels[step] for pick in picks):
            time_us, reflection = float(compressor.time_us[step]), float(envelope[step] / dac[step])
            direction, loss = infer_direction(time_us, trace), estimate_section_loss(reflection, reflection, 1)
            score = envelope[step] / threshold[step]
            echoes.append(Echo(time_us, time_us, score, reflection, direction, loss, is_weld=True))
    for pick in picks:
        first, last = pick.step - parameters.max_length_steps, pick.step + parameters.max_length_steps
        edges = range(max(first, 0), min(last, len(dac)))
        patch = fit_patch(pick.beam, edges, pick.step, pick.noise_rms, trace.speed_mm_us, calibration)
        is_resolved = patch.far_step - patch.near_step > MIN_LENGTH_BURSTS * compressor.burst_steps
        steps = patch[:2] if is_resolved else [(patch.near_step + patch.far_step) / 2] * 2
        near_us, far_us = (compressor.start_us + step * compressor.step_us for step in steps)
        reflection = float(abs(pick.beam[pick.step]) / dac[pick.step])
        loss = estimate_section_loss(patch.edge_amplitude / dac[pick.step], reflection, pick.coverage)
        direction = infer_direction(near_us, trace) or _compare_directions(signals, pick.step)
        angle_deg = nan if pick.is_symmetric else pick.angle_deg
        is_weld = pick.is_symmetric and may_be_weld(stack[0], patch, trace, calibration)
        echoes.append(Echo(near_us, far_us, pick.score, reflection, direction, loss, angle_deg, is_weld))
    return echoes, threshold, dac


def _compute_shadowed_dac(picks: list[PickedEcho], trace: TraceCalibration, calibration: Calibration) -> Array:
    """Return the amplitude of a free end's echo at every step, including the shadows of the preceding ``picks``."""
    picks, time_us = sorted(picks, key=lambda pick: pick.far_step), calibration.compressor.time_us
    far_us, transmission = time_us[[pick.far_step for pick in picks]], np.ones(len(picks) + 1)
    amplitudes = np.array([(pick.near_amplitude, pick.far_amplitude) for pick in picks]).T
    is_crack = [pick.far_amplitude == 0 for pick in picks]
    for _ in range(2 if picks else 0):  # The curve and the transmissions depend on each other.
        incident = trace.compute_dac(far_us, calibration, transmission[-1]) * transmission[:-1]
        near, far = np.fmin(amplitudes / incident, MAX_EDGE_REFLECTION)
        # A single edge is a crack, which transmits 1 - R of the mode. A step in the wall conserves energy.
        transmission[1:] = np.cumprod(np.where(is_crack, (1 - near) ** 2, (1 - near**2) * (1 - far**2)))
    shadow = transmission[np.searchsorted(far_us + calibration.burst_us / 2, time_us)]
    return trace.compute_dac(time_us, calibration, transmission[-1]) * shadow


def _compare_directions(signals: CompressedSignals, step: int) -> Direction:
    ahead, behind = signals.ahead_envelope[step], signals.behind_envelope[step]
    return Direction(int(ahead > MIN_DIRECTION_RATIO * behind) - int(behind > MIN_DIRECTION_RATIO * ahead))


ECHO = Method(
    name="echo",
    family="tube",
    options=EchoOptions,
    calibrate=calibrate_all_channels,
    preprocess=preprocess_compressed,
    detect=detect_echoes,
    form_image=form_image,
    localize=localize_intervals,
)
