"""The ``preprocess`` stage: from one case's traces to validated analytic signals without interference."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from wavelocus.configs.setup import Setup
from wavelocus.schema import Array
from wavelocus.signals.analytic import AnalyticFilter
from wavelocus.signals.channel_validation import (
    ChannelFault,
    estimate_resolution,
    find_clipped_samples,
    has_main_lobe,
    has_pulse,
    is_usable,
)
from wavelocus.signals.crosstalk import GATE_BURSTS
from wavelocus.signals.interference import find_spikes, find_tones, interpolate_samples

MAX_INTERPOLATED_GAP_CYCLES = 0.125
MAX_TONE_COUNT = 3
BLOCK_SAMPLE_COUNT = 2**17
"""So many samples stay in the processor's cache."""


@dataclass(frozen=True)
class Record:
    """One case after preprocessing. Every array has a row for each path."""

    traces: Array
    """``[path, sample]`` on the setup's time axis: finite, and without spikes and tones."""
    invalid_samples: Array
    """``[path, sample]``: clipped, or in a gap that is too long to interpolate."""
    signals: Array
    """``[path, time]``: analytic, on the filter's time axis."""
    valid: Array
    """``[path, time]``: at least half a burst from every invalid sample."""
    recorded: Array
    """``[path, time]``: likewise from every gap longer than a crest. A clipped wave is good enough to align by."""
    noise_power: Array
    """Of the white noise in ``signals``."""
    resolution: Array
    """The converter's step."""
    faults: Array
    """``ChannelFault`` values."""

    @property
    def usable(self) -> Array:
        return is_usable(self.faults)

    @property
    def usable_samples(self) -> Array:
        """``[path, time]``: valid, and on a usable path."""
        return self.valid & self.usable[:, None]


class Preprocessor:
    """Validates, repairs and filters the traces of one setup."""

    def __init__(self, setup: Setup, analytic_filter: AnalyticFilter) -> None:
        self.setup, self.filter = setup, analytic_filter
        self._time_us = setup.sampling.time_us
        self._samples_per_cycle = 1 / (setup.sampling.step_us * setup.excitation.frequency_mhz)
        self._gate_index = int(np.searchsorted(self._time_us, GATE_BURSTS * setup.excitation.duration_us))

    def __call__(self, traces: Array) -> Record:
        """Preprocess ``traces[path, sample]``, in which NaN marks a missing sample."""
        faults, used = np.zeros(len(traces), np.int64), self.filter.used_samples
        traces, invalid = self._fill_gaps(traces)
        faults[invalid[:, used].any(axis=1)] |= ChannelFault.GAPS
        faults[invalid[:, used].all(axis=1)] |= ChannelFault.MISSING
        resolution = estimate_resolution(traces[:, used])
        faults[(resolution == 0) & is_usable(faults)] |= ChannelFault.DEAD

        crest_width = max(round(self._samples_per_cycle / 2), 1)
        long_gaps = ndimage.binary_opening(invalid, np.ones((1, crest_width))) if invalid.any() else invalid.copy()
        clipped = find_clipped_samples(traces[:, used], self._samples_per_cycle) & ~invalid[:, used]
        invalid[:, used] |= clipped
        # An amplifier may saturate while the drive is on.
        faults[clipped[:, self._gate_index - used.start :].any(axis=1)] |= ChannelFault.CLIPPED
        valid, recorded = self._compute_valid_mask(invalid), self._compute_valid_mask(long_gaps)

        step_us, excitation = self.setup.sampling.step_us, self.setup.excitation
        searched = ~invalid[:, : used.stop]
        searched[:, : self._gate_index] = False  # Crosstalk may have any shape.
        spikes = find_spikes(traces[:, : used.stop], searched, resolution, step_us, excitation)
        for path in np.flatnonzero(spikes.any(axis=1) & is_usable(faults)):
            # The edges of a gap or of a clipped crest are no spikes.
            spikes[path] &= np.interp(self._time_us[: used.stop], self.filter.time_us, valid[path]) == 1
            if spikes[path].any():
                traces[path, : used.stop] = interpolate_samples(traces[path, : used.stop], spikes[path])
                faults[path] |= ChannelFault.SPIKES

        noise_power = self.filter.estimate_noise_power(traces, ~long_gaps)
        record = Record(traces, invalid, self.filter(traces), valid, recorded, noise_power, resolution, faults)
        for _ in range(MAX_TONE_COUNT):
            previous, record = record, self.remove_tones(record, record.signals)
            if record is previous:
                break
        record.faults[record.usable & ~self.has_signal(record, 0)] |= ChannelFault.NOISE_ONLY
        return record

    def process_cases(self, traces: Array) -> Iterator[Record]:
        """Preprocess ``traces[case, path, sample]``. Paths are independent, so short cases are transformed together."""
        case_count = max(BLOCK_SAMPLE_COUNT // (traces[:1].size or 1), 1)
        for first in range(0, len(traces), case_count):
            block = vars(self(traces[first : first + case_count].reshape(-1, traces.shape[2])))
            for row in range(0, len(block["traces"]), traces.shape[1]):
                yield Record(**{name: values[row : row + traces.shape[1]] for name, values in block.items()})

    def remove_tones(self, record: Record, searched: Array) -> Record:
        """``record`` without the tones in analytic ``searched[path, time]``; the same object if there is none."""
        every, analytic = slice(None, None, self.filter.stride), self.filter
        valid = record.usable_samples[:, every]
        tones = find_tones(
            analytic.to_independent_samples(searched), valid, analytic.time_us[every], analytic.centre_mhz
        )
        if not tones:
            return record
        traces, faults = record.traces.copy(), record.faults.copy()
        for path, tone in tones.items():
            response = max(np.interp(tone.frequency_mhz, analytic.frequency_mhz, analytic.response), 0.1)
            traces[path] -= tone.evaluate(self._time_us).real / response
            faults[path] |= ChannelFault.TONE
        return replace(record, traces=traces, signals=analytic(traces), faults=faults)

    def has_signal(self, record: Record, start_us: float) -> Array:
        """``[path]``: whether a pulse, or reverberation in the burst's band, follows ``start_us``."""
        every = slice(np.searchsorted(self.filter.time_us, start_us), None, self.filter.stride // 2)
        found = has_pulse(np.abs(record.signals[:, every]) ** 2, record.recorded[:, every])
        if not found.all():
            traces = record.traces[~found, np.searchsorted(self._time_us, start_us) : self.filter.used_samples.stop]
            found[~found] = has_main_lobe(traces, self.setup.sampling.step_us, self.setup.excitation)
        return found

    def _fill_gaps(self, traces: Array) -> tuple[Array, Array]:
        """A finite copy of ``traces``, and the samples in gaps that interpolation cannot restore."""
        missing = ~np.isfinite(traces)
        if not missing.any():
            return traces.copy(), missing
        traces = np.where(missing, np.float32(0), traces)
        for path in np.flatnonzero(missing.any(axis=1) & ~missing.all(axis=1)):
            known = np.flatnonzero(~missing[path])
            traces[path] = np.interp(np.arange(traces.shape[1]), known, traces[path, known])
            labels, _ = ndimage.label(missing[path])
            is_short = np.bincount(labels) <= max(MAX_INTERPOLATED_GAP_CYCLES * self._samples_per_cycle, 1)
            restored = missing[path] & is_short[labels]
            if restored.any():
                traces[path] = interpolate_samples(traces[path], restored)
                missing[path] &= ~restored
        return traces, missing

    def _compute_valid_mask(self, invalid_samples: Array) -> Array:
        time_us, margin_us = self.filter.time_us, self.setup.excitation.duration_us / 2
        valid = np.ones((len(invalid_samples), len(time_us)), bool)
        for path in np.flatnonzero(invalid_samples.any(axis=1)):
            invalid_us = self._time_us[invalid_samples[path]]
            valid[path] = np.searchsorted(invalid_us, time_us - margin_us) == np.searchsorted(
                invalid_us, time_us + margin_us
            )
        # A record that starts after the drive may start within a pulse.
        return valid & (time_us > time_us[0] + margin_us) if time_us[0] > self.filter.interval_us else valid
