"""Correction of a record whose burst does not start at time zero, as when a file omits its pre-trigger."""

import numpy as np

from wavelocus.configs.setup import Setup
from wavelocus.schema import Array
from wavelocus.signals.analytic import AnalyticFilter
from wavelocus.signals.crosstalk import find_first_arrivals

MAX_DELAY_BURSTS = 0.4
"""Transducers and electronics may cause a smaller delay, which calibration fits and which gets no warning."""
FIRST_ARRIVAL_RATIO = 0.25
"""The minimum amplitude of a first arrival, relative to its trace's peak."""


def advance_traces(traces: Array, sample_count: int) -> Array:
    """Move ``traces[path, sample]`` earlier. A missing end is NaN; a missing start holds no wave, and is the median."""
    advanced = np.roll(traces, -sample_count, axis=1)
    if sample_count > 0:
        advanced[:, -sample_count:] = np.nan
    else:
        advanced[:, :-sample_count] = np.median(np.nan_to_num(traces), axis=1, keepdims=True)
    return advanced


def estimate_burst_start_us(traces: Array, setup: Setup) -> float:
    """Extrapolate the first arrivals in ``traces[path, sample]`` to a path of zero length; NaN if there are none.

    The line is a Theil–Sen fit, so the estimate needs no speed and holds in any unit of length.
    """
    if setup.sampling.start_us > MAX_DELAY_BURSTS * setup.excitation.duration_us:
        return np.nan  # The first arrivals may precede the record.
    analytic = AnalyticFilter(setup.excitation, setup.sampling)
    envelopes = np.abs(analytic(traces))
    floors = FIRST_ARRIVAL_RATIO * envelopes.max(axis=1, keepdims=True)
    arrivals_us = find_first_arrivals(envelopes, floors, setup, analytic)[0]
    lengths_mm = np.linalg.norm(np.subtract(*setup.positions_mm[setup.pairs.T]), axis=1)
    # The shortest paths separate the modes least, so it matters least which of them arrives first.
    paths = [path for path in np.argsort(lengths_mm) if np.isfinite(arrivals_us[path])][:32]
    rises_us, runs_mm = (np.subtract.outer(values[paths], values[paths]) for values in (arrivals_us, lengths_mm))
    is_resolved = runs_mm > 0.05 * lengths_mm[paths].max(initial=0)
    if not is_resolved.any():
        return np.nan
    slowness = max(np.median(rises_us[is_resolved] / runs_mm[is_resolved]), 0)
    return float(np.median(arrivals_us[paths] - slowness * lengths_mm[paths]))


def format_late_burst(delay_us: float, reference: str) -> str:
    return (
        f"The burst starts {abs(delay_us):.3g} µs {'after' if delay_us > 0 else 'before'} {reference}, which was "
        "corrected. Name the `drive`, or give `start_us`."
    )
