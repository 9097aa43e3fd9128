"""Faults of a channel, and the tests for those that show in a single trace."""

from collections.abc import Iterator, Sequence
from enum import IntFlag, auto

import numpy as np
from scipy import fft

from wavelocus.configs.setup import Excitation
from wavelocus.schema import Array

MAX_NAMED_PATH_COUNT = 8
MIN_PEAK_TO_QUARTILE_POWER = 70
"""The ratio of peak power to its lower quartile that marks a pulse. Gaussian noise reaches about 20."""
MIN_MAIN_LOBE_CONTRAST = 5
"""The ratio of the power density in the burst's main lobe to that beside it that marks a reverberating signal."""


class ChannelFault(IntFlag):
    """What was found on one path of one case. Arrays of faults hold the integer values."""

    DEAD = auto()
    MISSING = auto()
    NOISE_ONLY = auto()
    NO_BASELINE = auto()
    MISWIRED = auto()
    NOISY = auto()
    GAPS = auto()
    CLIPPED = auto()
    SPIKES = auto()
    TONE = auto()
    REVERSED = auto()

    UNUSABLE = DEAD | MISSING | NOISE_ONLY | NO_BASELINE | MISWIRED | NOISY


_DESCRIPTIONS = {
    ChannelFault.DEAD: "is dead",
    ChannelFault.MISSING: "is missing",
    ChannelFault.NOISE_ONLY: "holds noise only",
    ChannelFault.NO_BASELINE: "is dead, missing or only noise in the baseline",
    ChannelFault.MISWIRED: "matches another path's baseline, so its channel may be miswired",
    ChannelFault.NOISY: "is much noisier than the others",
    ChannelFault.GAPS: "has missing or over-range samples, which are not used",
    ChannelFault.CLIPPED: "is clipped, and the clipped samples are not used",
    ChannelFault.SPIKES: "had spikes, which were removed",
    ChannelFault.TONE: "had narrow-band interference, which was removed",
    ChannelFault.REVERSED: "has reversed polarity, which was corrected",
}


def is_usable(faults: Array) -> Array:
    """Whether each path's ``faults`` leave it fit for a verdict."""
    return (faults & ChannelFault.UNUSABLE) == 0


def format_faults(path_names: Sequence[str], faults: Array) -> Iterator[str]:
    """One sentence for each kind of fault in ``faults[path]``. An unusable path gets only its first fault."""
    if not faults.any():
        return
    remaining = faults.copy()
    for fault, description in _DESCRIPTIONS.items():
        paths = np.flatnonzero(remaining & fault)
        if len(paths):
            subject = format_paths([path_names[path] for path in paths.tolist()])
            if fault & ChannelFault.UNUSABLE:
                remaining[paths] = 0
                yield f"{subject} {'are left out: each' if len(paths) > 1 else 'is left out: it'} {description}."
            else:
                yield f"{subject}{': each' * (len(paths) > 1)} {description}."


def format_paths(names: Sequence[str]) -> str:
    """The subject of a sentence about the paths in ``names``."""
    omitted_count = len(names) - MAX_NAMED_PATH_COUNT
    listed = ", ".join(names[:MAX_NAMED_PATH_COUNT]) + f" and {omitted_count} more" * (omitted_count > 0)
    return f"Path{'s' * (len(names) > 1)} {listed}"


def estimate_resolution(traces: Array) -> Array:
    """``[path]``: the converter's step, as the smallest nonzero change between samples; zero for a constant trace."""
    steps = np.abs(np.diff(traces))
    return np.minimum(steps.min(axis=-1, where=steps > 0, initial=np.inf), steps.max(axis=-1))


def find_clipped_samples(traces: Array, samples_per_cycle: float) -> Array:
    """``[path, sample]``: the samples at an extreme value that more samples share than quantisation explains."""
    clipped = np.zeros(traces.shape, bool)
    for limit in (traces.max(axis=1, keepdims=True), traces.min(axis=1, keepdims=True)):
        at_limit = traces == limit
        counts = at_limit.sum(axis=1)
        for path in np.flatnonzero((counts > 3) & (counts < traces.shape[1])):
            levels = np.unique(traces[path])
            level_count = (levels[-1] - levels[0]) / 2 / np.diff(levels).min()
            crest_sample_count = samples_per_cycle * np.arccos(max(1 - 1 / level_count, -1)) / np.pi
            if counts[path] > 3 + 3 * crest_sample_count:
                clipped[path] |= at_limit[path]
    return clipped


def has_pulse(power: Array, valid: Array) -> Array:
    """``[path]``: whether the ``valid`` part of ``power[path, time]`` has a peak that stationary noise cannot have."""
    return (power * valid).max(axis=1) > MIN_PEAK_TO_QUARTILE_POWER * compute_masked_quantile(power, valid, 0.25)


def has_main_lobe(traces: Array, step_us: float, excitation: Excitation) -> Array:
    """``[...]``: whether the spectrum of ``traces[..., sample]`` peaks at the burst's frequency.

    The taper keeps strong low-frequency hum from leaking over the peak.
    """
    centred = np.nan_to_num(traces - np.nan_to_num(traces).mean(axis=-1, keepdims=True)).astype(np.float64)
    length = fft.next_fast_len(max(traces.shape[-1], 4096))
    power = np.abs(fft.rfft(centred * np.hanning(traces.shape[-1]), length)) ** 2
    offset = (fft.rfftfreq(length, step_us) / excitation.frequency_mhz - 1) * max(excitation.cycles, 3.5)
    bands = (np.abs(offset - centre) <= 0.5 for centre in (-2.5, 0, 2.5))
    below, inside, above = (power @ band / max(band.sum(), 1) for band in bands)
    return inside > MIN_MAIN_LOBE_CONTRAST * np.maximum(below, above)


def compute_masked_quantile(values: Array, mask: Array, fraction: Array | float) -> Array:
    """The quantile ``fraction`` of each row of ``values`` where ``mask`` holds; zero for a row with no such value."""
    ranked, counts = np.sort(np.where(mask, values, np.inf), axis=1), np.count_nonzero(mask, axis=1)
    ranked[counts == 0] = 0
    return ranked[np.arange(len(ranked)), (fraction * counts).astype(int)]
