"""Iterative picking of echoes from a compressed trace, strongest first, against a clutter-adaptive threshold.

Positions and widths are in steps. ``template`` is one echo, centered and of unit amplitude. Clutter is an RMS.
"""

from typing import NamedTuple

import numpy as np

from wavelocus.jit import njit
from wavelocus.schema import Array

MEDIAN_TO_RMS = 1.2
"""For the envelope of Gaussian clutter: 1 / sqrt(ln 2)."""
MAX_CODA_RANGE = 100
"""Clutter more than 40 dB below a defect's echo is not that defect's coda."""
MAX_EXTRA_EDGE_COUNT = 3
"""The number of edges that may be added to a defect's first fitted pair."""
PREFIX_STRIDE, PREFIX_MARGIN, MIN_FLOOR_RATIO = 12, 1.5, 0.1
"""The noise floor is capped at this margin over the RMS of every 12th prefix, down to this ratio of its value."""


class PickParameters(NamedTuple):
    """Parameters of the threshold and the edge fit. A ratio is relative to the amplitude of the strongest edge."""

    burst_steps: int
    max_length_steps: int
    """Two edges within this distance belong to one defect."""
    margin: float
    """The threshold over the clutter."""
    coda_margin_factor: float = 0.6
    """Reduces the margin in a defect's coda, where a false negative costs more than a false positive."""
    min_coda_reflection: float = 0.015
    """The reduced threshold is at least this fraction of a free end's echo."""
    deep_reflection: float = 0.12
    """A defect with a higher reflection coefficient is deep enough to have a coda."""
    flexural_margin_factor: float = 1.4
    """The maximum increase of the margin where flexural multiples are predicted."""
    edge_margin_factor: float = 0.75
    """Reduces the margin for a second edge, which has few candidate positions."""
    edge_ratio: float = 0.2
    """The minimum for a second edge. A weaker one is indistinguishable from pulse distortion."""
    overlap_edge_ratio: float = 0.35
    """The minimum for an edge whose echo overlaps the first."""
    coda_edge_ratio: float = 0.5
    """The minimum for an edge in the coda of the first."""
    coda_clutter_ratio: float = 0.1
    """Clutter above this ratio after an edge is classified as its coda."""
    misfit_exponent: float = 0.3
    """In a coda, the threshold scales with this power of the RMS of the fit's residual."""
    window_bursts: int = 4
    """The length of the window on either side of an echo over which clutter is measured."""


class StepPriors(NamedTuple):
    """What is known about each step before any echo is picked."""

    search_mask: Array
    clutter_mask: Array
    """Whether clutter may be measured at the step."""
    feature_mask: Array
    """Whether a known weld or support echoes at the step."""
    coherent_noise: Array
    """The predicted amplitude of arrivals that are not defects."""
    flexural_noise: Array
    """The predicted amplitude of flexural multiples, which applies only where clutter is high too."""
    dac: Array
    """The amplitude of a free end's echo; NaN if the trace has no amplitude reference."""


class PickedEcho(NamedTuple):
    near_step: int
    far_step: int
    near_amplitude: float
    far_amplitude: float
    """Zero for an echo with one edge."""
    score: float
    """The peak amplitude over the threshold."""


@njit(cache=True, nogil=True)
def pick_echoes(
    signal: Array, template: Array, priors: StepPriors, parameters: PickParameters
) -> tuple[list[PickedEcho], Array]:
    """Return the echoes, including candidates with a score below 1, and the threshold at every step."""
    burst, half, max_length = parameters.burst_steps, parameters.burst_steps // 2, parameters.max_length_steps
    residual, envelope = signal.copy(), np.sqrt(signal.real**2 + signal.imag**2)
    floor = _estimate_noise_floor(envelope, priors.search_mask, burst)
    is_candidate = priors.search_mask & (envelope > 0.5 * parameters.margin * floor)
    threshold, coda_source = np.zeros(len(signal)), np.zeros(len(signal))
    echoes = []
    for _ in range(len(signal) // half + 1):
        peak = _find_highest_peak(envelope, is_candidate)
        if peak < 0:
            break
        trial = residual.copy()
        near, far, near_amplitude, far_amplitude = _fit_edges(trial, template, peak, floor[peak], priors, parameters)
        clutter = max(max(_measure_clutter(trial, priors.clutter_mask, near, far, parameters)), floor[peak])
        if coda_source[peak] > 0:
            clutter *= _compute_misfit_factor(trial, near, far, clutter, parameters)
        level = _compute_threshold(peak, clutter, coda_source[peak], priors, parameters)
        if envelope[peak] / level > 0:
            echoes.append(PickedEcho(near, far, near_amplitude, far_amplitude, envelope[peak] / level))
        if envelope[peak] >= level:
            if not priors.feature_mask[peak]:
                coda = coda_source[far + parameters.window_bursts * burst :]
                coda[:] = np.maximum(coda, envelope[peak])
            residual, changed = trial, slice(max(near - 3 * burst, 0), far + 3 * burst)
            envelope[changed] = np.abs(residual[changed])
            is_candidate[max(min(near - burst, far - max_length), 0) : max(far + burst, near + max_length) + 1] = False
        else:
            near = far = peak
            is_candidate[max(peak - half, 0) : peak + half + 1] = False
        threshold[max(near - half, 0) : far + half + 1] = level
    for start in range(0, len(signal), burst):
        if priors.search_mask[start : start + burst].any():
            center = start + half
            clutter = max(
                max(_measure_clutter(residual, priors.clutter_mask, center, center, parameters)), floor[start]
            )
            for step in range(start, min(start + burst, len(signal))):
                if threshold[step] == 0:
                    threshold[step] = _compute_threshold(step, clutter, coda_source[step], priors, parameters)
    return echoes, threshold


@njit(cache=True, nogil=True)
def _compute_misfit_factor(residual: Array, near: int, far: int, clutter: float, parameters: PickParameters) -> float:
    """Return a factor on ``clutter`` that penalizes a poor fit of the template, as for speckle in a coda."""
    window = residual[max(near - parameters.burst_steps, 0) : far + parameters.burst_steps]
    return (np.mean(window.real**2 + window.imag**2) / clutter**2) ** (parameters.misfit_exponent / 2)


@njit(cache=True, nogil=True)
def _compute_threshold(
    step: int, clutter: float, coda_source: float, priors: StepPriors, parameters: PickParameters
) -> float:
    """``coda_source`` is the amplitude of the strongest defect echo before ``step``, or zero."""
    level = parameters.margin * clutter
    if 0 < coda_source < MAX_CODA_RANGE * clutter:
        reduced = np.fmax(parameters.coda_margin_factor * level, parameters.min_coda_reflection * priors.dac[step])
        level = min(level, reduced)
    flexural_level = min(priors.flexural_noise[step], parameters.flexural_margin_factor * level)
    return max(np.sqrt(level**2 + priors.coherent_noise[step] ** 2), flexural_level)


@njit(cache=True, nogil=True)
def _fit_edges(
    residual: Array, template: Array, peak: int, floor: float, priors: StepPriors, parameters: PickParameters
) -> tuple[int, int, float, float]:
    """Return the steps and amplitudes of the outer edges of the echo at ``peak``. Update ``residual`` in place."""
    burst, max_length, amplitude = parameters.burst_steps, parameters.max_length_steps, abs(residual[peak])
    near, far, near_value, far_value = _fit_pair(
        residual, template, peak, burst // 4, 5 * burst // 8, priors.search_mask
    )
    improvement = np.sqrt(max(_compute_explained_energy(residual, template, near, far) - amplitude**2, 0))
    _subtract_echo(residual, template, near, near_value)
    _subtract_echo(residual, template, far, far_value)
    near_amplitude, far_amplitude = abs(near_value), abs(far_value)
    before, after = _measure_clutter(residual, priors.clutter_mask, near, far, parameters)
    edge_threshold = parameters.edge_margin_factor * parameters.margin * max((before + after) / 2, floor)
    is_deep = amplitude > parameters.deep_reflection * priors.dac[peak]
    has_coda = is_deep or after > max(2 * before, 2 * floor, parameters.coda_clutter_ratio * amplitude)
    ratio = parameters.coda_edge_ratio if has_coda else parameters.overlap_edge_ratio
    is_resolved = far - near > burst // 4 and improvement > 0.5 * max(edge_threshold, parameters.edge_ratio * amplitude)
    if not is_resolved or min(near_amplitude, far_amplitude) < ratio * max(near_amplitude, far_amplitude):
        near, far, near_amplitude, far_amplitude = peak, peak, amplitude, 0.0

    for _ in range(MAX_EXTRA_EDGE_COUNT):
        edge, edge_amplitude = -1, 0.0
        for step in range(max(far - max_length, 1), min(near + max_length + 1, len(residual) - 1)):
            value = abs(residual[step])
            is_outside = priors.search_mask[step] and not near - burst // 2 < step < far + burst // 2
            ratio = parameters.coda_edge_ratio if has_coda and step > far else parameters.edge_ratio
            required = max(edge_amplitude, edge_threshold, priors.coherent_noise[step], ratio * amplitude)
            if is_outside and value > required and abs(residual[step - 1]) <= value >= abs(residual[step + 1]):
                edge, edge_amplitude = step, value
        if edge < 0:
            break
        _subtract_echo(residual, template, edge, residual[edge])
        if edge > far:
            far, far_amplitude = edge, max(far_amplitude, edge_amplitude)
        else:
            near, near_amplitude, far_amplitude = edge, edge_amplitude, max(near_amplitude, far_amplitude)
    return near, far, near_amplitude, far_amplitude


@njit(cache=True, nogil=True)
def _estimate_noise_floor(envelope: Array, mask: Array, burst_steps: int) -> Array:
    """Return the minimum clutter at each step: from the lower quartile, and lower in a quiet prefix before a coda."""
    steps = np.flatnonzero(mask)[:: max(burst_steps // 4, 1)]
    if len(steps) == 0:
        return np.full(len(envelope), np.inf)
    floor = np.full(len(envelope), np.sort(envelope[steps])[len(steps) // 4] / np.sqrt(np.log(4 / 3)) + 1e-30)
    for count in range(min(PREFIX_STRIDE, len(steps) - 1), len(steps), PREFIX_STRIDE):
        bound = PREFIX_MARGIN * MEDIAN_TO_RMS * np.sort(envelope[steps[: count + 1]])[count // 2]
        stop = steps[count] + burst_steps
        floor[:stop] = np.minimum(floor[:stop], max(bound, MIN_FLOOR_RATIO * floor[-1]))
    return floor


@njit(cache=True, nogil=True)
def _find_highest_peak(envelope: Array, mask: Array) -> int:
    peak, amplitude = -1, 0.0
    for step in range(1, len(envelope) - 1):
        if mask[step] and envelope[step] > amplitude and envelope[step - 1] <= envelope[step] >= envelope[step + 1]:
            peak, amplitude = step, envelope[step]
    return peak


@njit(cache=True, nogil=True)
def _measure_clutter(
    residual: Array, mask: Array, near: int, far: int, parameters: PickParameters
) -> tuple[float, float]:
    """Return median-based clutter before ``near`` and after ``far``; zero where under a burst length is unmasked."""
    burst = parameters.burst_steps
    stride, levels = max(burst // 5, 1), np.zeros(2)
    powers = np.empty(parameters.window_bursts * burst // stride)
    for side, (start, increment) in enumerate(((near - burst // 2, -stride), (far + burst // 2, stride))):
        count = 0
        for step in range(start, start + increment * len(powers), increment):
            if 0 <= step < len(residual) and mask[step]:
                powers[count] = residual[step].real ** 2 + residual[step].imag ** 2
                count += 1
        if count * stride >= burst:
            levels[side] = MEDIAN_TO_RMS * np.sqrt(np.sort(powers[:count])[count // 2])
    return levels[0], levels[1]


@njit(cache=True, nogil=True)
def _get_overlap(template: Array, lag: int) -> complex:
    return template[len(template) // 2 + lag] if lag <= len(template) // 2 else 0j


@njit(cache=True, nogil=True)
def _compute_explained_energy(signal: Array, template: Array, near: int, far: int) -> float:
    """Return the energy of the least-squares fit of two echoes at the steps ``near`` and ``far``."""
    near_energy = (signal[near] * signal[near].conjugate()).real
    if near == far:
        return near_energy
    overlap = _get_overlap(template, far - near)
    remainder = signal[far] - overlap * signal[near]
    return near_energy + (remainder * remainder.conjugate()).real / (1 - (overlap * overlap.conjugate()).real)


@njit(cache=True, nogil=True)
def _fit_pair(
    signal: Array, template: Array, peak: int, min_separation: int, max_separation: int, mask: Array
) -> tuple[int, int, complex, complex]:
    """Return the steps and complex amplitudes of the best-fitting two echoes, one of them near ``peak``."""
    near, far, max_energy = peak, peak, 0.0
    for first in range(max(peak - min_separation, 0), min(peak + min_separation + 1, len(signal))):
        for second in range(max(first - max_separation, 0), min(first + max_separation + 1, len(signal))):
            if abs(first - second) >= min_separation and mask[first] and mask[second]:
                energy = _compute_explained_energy(signal, template, min(first, second), max(first, second))
                if energy > max_energy:
                    near, far, max_energy = min(first, second), max(first, second), energy
    if far - near in (0, max_separation):  # At the limit, the second echo is further away and has its own peak.
        return peak, peak, signal[peak], 0j
    overlap = _get_overlap(template, far - near)
    far_value = (signal[far] - overlap * signal[near]) / (1 - abs(overlap) ** 2)
    return near, far, signal[near] - overlap.conjugate() * far_value, far_value


@njit(cache=True, nogil=True)
def _subtract_echo(signal: Array, template: Array, center: int, amplitude: complex) -> None:
    radius = len(template) // 2
    for step in range(max(center - radius, 0), min(center + radius + 1, len(signal))):
        signal[step] -= amplitude * template[step - center + radius]
