"""Electrical crosstalk: the drive's image in a receiver, told from waves by its arrival time alone."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from wavelocus.configs.setup import Setup
from wavelocus.schema import Array
from wavelocus.signals.analytic import INTERVALS_PER_BURST, AnalyticFilter
from wavelocus.signals.burst import make_burst

GATE_BURSTS = 1.2
"""How long crosstalk may last from its start, in burst durations."""
MAX_SPEED_MM_US = 13.0
"""The longitudinal speed of beryllium, above that of any structural material."""
RING_DOWN_CHANGE = 0.3
"""The fraction by which the ring-down of a transducer that both sends and receives may change."""
TAIL_RATIO = 0.02
"""The filter's response to an abrupt end of crosstalk, at the gate's end. It falls with the square of time."""
MIN_CROSSTALK_RATIO = 0.01
"""A first pulse below this fraction of the trace's peak cannot be told from the filter's precursor."""


@dataclass(frozen=True)
class Crosstalk:
    gate: Array
    """``[path, time]``: where a case may hold crosstalk, whether or not the baseline does."""
    envelope: Array
    """``[path, time]``: an upper bound on the baseline's crosstalk; zero where it has none."""
    tail: Array
    """``[path, time]``: a bound on how much its ring-down and the filter's response to it may change after the gate."""


def find_crosstalk(signals: Array, noise_power: Array, setup: Setup, analytic_filter: AnalyticFilter) -> Crosstalk:
    """Find the first pulses of ``signals[path, time]`` that no wave can explain.

    Such a pulse arrives before the fastest wave could, or at one time on paths whose lengths differ too much for that.
    """
    envelopes, time_us = np.abs(signals), analytic_filter.time_us
    earliest_us, tolerance_us = compute_earliest_arrivals_us(setup), analytic_filter.interval_us / 2
    # Crosstalk may have several lobes. The highest one that peaks before any wave can is the one to time.
    is_early = _find_local_maxima(envelopes) & (time_us < earliest_us[:, None] + setup.excitation.duration_us / 2)
    early_heights = (envelopes * is_early).max(axis=1)
    floors = np.max([MIN_CROSSTALK_RATIO * envelopes.max(axis=1), 5 * np.sqrt(noise_power), early_heights / 2], axis=0)
    arrivals_us, peaks = find_first_arrivals(envelopes, floors[:, None], setup, analytic_filter)
    # On a short path, a wave cannot be told from crosstalk by its time, so the longer paths decide.
    is_crosstalk = (earliest_us > 2 * tolerance_us) & (arrivals_us < earliest_us - tolerance_us)
    candidates = is_crosstalk if is_crosstalk.any() else np.isfinite(arrivals_us)
    delay_us = np.median(arrivals_us[candidates]) if candidates.any() else 0.0
    simultaneous = np.abs(arrivals_us - delay_us) < tolerance_us
    is_common = 2 * simultaneous.sum() >= len(signals)
    # A late pulse that is too early for a few paths only is a wave, and the study has those paths' lengths wrong.
    is_crosstalk &= is_common or delay_us < setup.excitation.duration_us / 2
    if is_crosstalk.any() or (is_common and np.ptp(earliest_us[simultaneous]) > 3 * tolerance_us):
        is_crosstalk |= simultaneous
    else:
        delay_us = 0.0
    is_crosstalk |= (earliest_us == 0) & (arrivals_us < setup.excitation.duration_us)

    duration_us = GATE_BURSTS * setup.excitation.duration_us
    gate_end_us = np.full(len(signals), duration_us + max(delay_us, 0))
    bound = np.zeros(envelopes.shape)
    for path in np.flatnonzero(is_crosstalk):
        envelope, height = envelopes[path], max(envelopes[path, peaks[path]], early_heights[path])
        last_peak = np.flatnonzero(is_early[path] & (envelope > floors[path])).max(initial=peaks[path])
        end_us = max(gate_end_us[path], time_us[last_peak] + duration_us - setup.excitation.duration_us / 2)
        # Ringing continues for as long as the envelope keeps falling. A higher envelope is a wave's.
        end = min(np.searchsorted(time_us, end_us), len(time_us) - 1)
        if envelope[end] < height / 2:
            end += np.append(np.diff(envelope[end:]) < 0, False).argmin()
        gate_end_us[path] = time_us[end]
        bound[path, : end + 1] = np.minimum(envelope[: end + 1], height)
    intervals_after_gate = (time_us - gate_end_us[:, None]).clip(0) / analytic_filter.interval_us
    tail = TAIL_RATIO * bound.max(axis=1, keepdims=True) / (1 + intervals_after_gate / 2) ** 2
    for path in np.flatnonzero(is_crosstalk & (earliest_us == 0)):
        start = np.count_nonzero(intervals_after_gate[path] == 0)
        ring_down = _find_ring_down(envelopes[path, start:], INTERVALS_PER_BURST * analytic_filter.stride)
        tail[path, start:] = np.maximum(tail[path, start:], RING_DOWN_CHANGE * ring_down)
    return Crosstalk(intervals_after_gate == 0, bound, tail * (intervals_after_gate > 0))


def compute_earliest_arrivals_us(setup: Setup) -> Array:
    """``[path]``: a lower bound on the travel time of any wave."""
    sources, receivers = setup.positions_mm[setup.pairs.T]
    material = setup.specimen.material
    # A nominal material is a few per cent off.
    speed_mm_us = 1.2 * material.longitudinal_m_s / 1000 if material else MAX_SPEED_MM_US
    return np.linalg.norm(receivers - sources, axis=1) / speed_mm_us


def find_first_arrivals(
    envelopes: Array, floors: Array, setup: Setup, analytic_filter: AnalyticFilter
) -> tuple[Array, Array]:
    """The travel time in µs and the peak's index of each path's first pulse above ``floors``; NaN where there is none.

    A pulse is timed at half its height, which a later arrival disturbs less than it does the peak.
    """
    drive = np.abs(analytic_filter(make_burst(setup.excitation, setup.sampling.time_us)))[None]
    rises_us, peaks = _find_first_rises(envelopes, floors, analytic_filter.time_us)
    drive_rise_us = _find_first_rises(drive, drive.max() / 2, analytic_filter.time_us)[0][0]
    return rises_us - np.nan_to_num(drive_rise_us, nan=setup.excitation.duration_us / 4), peaks


def find_first_peaks(envelopes: Array, floors: Array | float) -> Array:
    """``[path]``: the index of the first local maximum of ``envelopes[path, time]`` above ``floors``; -1 for none."""
    is_peak = _find_local_maxima(envelopes) & (envelopes > floors)
    return np.where(is_peak.any(axis=1), is_peak.argmax(axis=1), -1)


def _find_ring_down(envelope: Array, burst_step_count: int) -> Array:
    """The largest curve that only falls and stays below the local maxima of ``envelope``."""
    return np.minimum.accumulate(ndimage.maximum_filter1d(envelope, burst_step_count))


def _find_local_maxima(envelopes: Array) -> Array:
    is_rising = np.diff(envelopes, prepend=0, append=np.inf) >= 0
    return is_rising[:, :-1] & ~is_rising[:, 1:]


def _find_first_rises(envelopes: Array, floors: Array | float, time_us: Array) -> tuple[Array, Array]:
    peaks, rises_us = find_first_peaks(envelopes, floors), np.full(len(envelopes), np.nan)
    for path in np.flatnonzero(peaks >= 0):
        envelope, half_height = envelopes[path, : peaks[path] + 1], envelopes[path, peaks[path]] / 2
        foot = np.flatnonzero((envelope[:-1] < half_height) | (np.diff(envelope) < 0)).max(initial=0)
        rises_us[path] = np.interp(half_height, envelope[foot : foot + 2], time_us[foot : foot + 2][: len(envelope)])
    return rises_us, peaks
