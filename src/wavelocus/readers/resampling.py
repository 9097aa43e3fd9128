"""Band-limited resampling of traces onto another time axis."""

from math import ceil, floor

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from wavelocus.configs.setup import Sampling
from wavelocus.schema import Array

# With this half-width and window, the sinc is flat to -90 dB up to 0.85 of the lower Nyquist frequency.
SINC_HALF_WIDTH = 24
WINDOW_BETA = 10.5
PREDICTOR_ORDER = 24
MAX_EXTRAPOLATED_SAMPLES = 2
"""How many samples beyond the ends of a record may be predicted."""
TIME_TOLERANCE_SAMPLES = 2e-4
"""In samples. Even at four samples a cycle, such a shift changes a trace by only -70 dB."""
BLOCK_VALUES = 2**21


def resample_traces(traces: Array, start_us: float, step_us: float, sampling: Sampling) -> Array:
    """``traces[path, time]`` at the times of ``sampling``, with NaN where they were not recorded.

    Samples that already lie on those times keep their values. A missing pre-trigger holds no wave, so it takes the
    trace's median.
    """
    origin, stride = (sampling.start_us - start_us) / step_us, sampling.step_us / step_us
    overhang = MAX_EXTRAPOLATED_SAMPLES * max(stride, 1) + TIME_TOLERANCE_SAMPLES
    first = min(max(ceil((-overhang - origin) / stride), 0), sampling.samples)
    end = min(floor((traces.shape[1] - 1 + overhang - origin) / stride) + 1, sampling.samples)
    if first >= end:
        return np.full((len(traces), sampling.samples), np.nan, np.float32)
    low = round(origin + first * stride)
    high = low + end - first
    if max(abs(origin + first * stride - low), abs(origin + end * stride - high)) <= TIME_TOLERANCE_SAMPLES:
        margin = max(0, -low, high - traces.shape[1])
        resampled = _extrapolate_ends(traces, margin)[:, low + margin : high + margin]
    else:
        resampled = _interpolate_sinc(traces, origin + stride * np.arange(first, end), max(stride, 1))
    if first or end < sampling.samples:
        resampled = np.pad(resampled, ((0, 0), (first, sampling.samples - end)), constant_values=np.nan)
    if first and start_us <= overhang * step_us:
        resampled[:, :first] = np.median(np.nan_to_num(traces), axis=1, keepdims=True)
    return resampled


def _interpolate_sinc(traces: Array, positions: Array, stretch: float) -> Array:
    """Whittaker–Shannon interpolation, with the sinc widened by ``stretch`` so that a lower rate does not alias."""
    half_width = ceil(SINC_HALF_WIDTH * stretch)
    margin = half_width + ceil(MAX_EXTRAPOLATED_SAMPLES * stretch) + 1
    windows = sliding_window_view(_extrapolate_ends(traces, margin), 2 * half_width, axis=1)
    left = np.floor(positions).astype(np.intp)
    result = np.empty((len(traces), len(positions)), np.float32)
    size = max(1, BLOCK_VALUES // (2 * half_width * len(traces)))
    for block in (slice(first, first + size) for first in range(0, len(positions), size)):
        fractions, fraction_indices = np.unique((positions[block] - left[block]).round(6), return_inverse=True)
        offsets = np.arange(1 - half_width, half_width + 1) - fractions[:, None]
        weights = np.sinc(offsets / stretch) * np.exp(WINDOW_BETA * np.sqrt(1 - (offsets / half_width) ** 2))
        weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
        result[:, block] = np.einsum(
            "pnk,nk->pn", windows[:, left[block] + margin + 1 - half_width], weights[fraction_indices]
        )
    return result


def _extrapolate_ends(traces: Array, margin: int) -> Array:
    """Extend both ends by ``margin`` predicted samples. Zero padding would add a step to a reverberant signal."""
    if not margin:
        return traces
    history_length = min(traces.shape[1], max(256, 4 * margin))
    ends = np.nan_to_num(np.concatenate([traces[:, history_length - 1 :: -1], traces[:, -history_length:]])).astype(
        np.float64
    )
    dc_offset = ends.mean(axis=1, keepdims=True)
    before, after = np.split((_predict_samples(ends - dc_offset, margin) + dc_offset).astype(np.float32), 2)
    return np.concatenate([before[:, ::-1], traces, after], axis=1)


def _predict_samples(history: Array, count: int) -> Array:
    """The next samples of each row by linear prediction. Burg's recursion keeps the predictor stable."""
    order = min(PREDICTOR_ORDER, history.shape[1] // 2)
    filters = np.zeros((len(history), order + 1))
    filters[:, 0] = 1
    forward, backward = history, history
    regularization = 1e-13 * np.vecdot(history, history) + 1e-300
    for stage in range(1, order + 1):
        forward, backward = forward[:, 1:], backward[:, :-1]
        power = np.vecdot(forward, forward) + np.vecdot(backward, backward) + regularization
        reflection = (-2 * np.vecdot(forward, backward) / power)[:, None]
        forward, backward = forward + reflection * backward, backward + reflection * forward
        filters[:, : stage + 1] += reflection * filters[:, stage::-1]
    samples = np.concatenate([history[:, -order:], np.zeros((len(history), count))], axis=1)
    for index in range(count):
        samples[:, order + index] = -np.vecdot(samples[:, index : order + index], filters[:, :0:-1])
    return samples[:, order:]
