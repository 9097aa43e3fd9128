"""The ``detect`` stage: whether a structure has changed since its baseline. It uses no model of wave propagation."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from wavelocus.schema import Array
from wavelocus.signals.alignment import SHALLOW_ANNEALING, Alignment, Parameters
from wavelocus.signals.analytic import INTERVALS_PER_BURST
from wavelocus.signals.baseline import BaselineModel
from wavelocus.signals.channel_validation import ChannelFault, format_faults
from wavelocus.signals.preprocess import Record
from wavelocus.signals.response_change import (
    MIN_CHANGE,
    compensate_response_changes,
    find_gain_changes,
    format_response_changes,
    measure_response_changes,
    suppress_spectral_nulls,
)
from wavelocus.signals.time_zero import MAX_DELAY_BURSTS, advance_traces, format_late_burst
from wavelocus.signals.tolerance import DRIFT_FLOOR, MIN_DRIFT, THRESHOLD, Comparison, reduce_drift

MAX_COMMON_DELAY_CYCLES = 0.35
"""Beyond this delay, the search may be a cycle off on a path whose direct wave lies in the crosstalk gate."""
HIGH_COHERENCE = 0.9
"""A trace that correlates this well with a baseline trace is a recording of the same path."""
LOW_COHERENCE = 0.7
UNCOMPENSATED_RESPONSE = 0.15
"""The fraction of a change of response that falls on the nulls of the baseline's spectrum, and cannot be undone."""
RIGID_LIMIT = 2.0
"""A change up to this multiple of the least tolerance needs no further explanation."""
MAX_LEARNED_DRIFT = 2 * DRIFT_FLOOR
"""Baseline records that are far apart can leave more, which then prevents an alarm but cannot rule damage out."""
MAX_NOISE_RATIO = 0.05
"""Noise above this fraction of the median path's peak would hide a defect's echo."""


@dataclass(frozen=True)
class ChangeDetection:
    """One case against the baseline. Arrays have a row for each path, and signals are on the reference's time axis."""

    record: Record
    alignment: Alignment
    usable: Array
    residual: Array
    """``[path, time]``: analytic, and zero where it is not ``valid``."""
    valid: Array
    """``[path, time]``: recorded, and free of changed crosstalk."""
    noise_power: Array
    """Of the residual."""
    response_error: Array
    """The fraction of the signal that a compensated change of response may have left in the residual."""
    path_indices: Array
    """Each path's largest change, relative to the tolerance."""
    inconclusive_reason: str | None
    """Why the absence of a change would prove nothing. Coverage is the caller's to check."""
    notes: list[str]
    changed_sensors: tuple[str, ...] = ()
    """The sensors whose response or gain has changed on all their paths."""

    @property
    def is_damaged(self) -> bool:
        return bool(self.path_indices.max() > THRESHOLD)

    @property
    def is_reversed(self) -> Array:
        """``[path]``"""
        return (self.record.faults & ChannelFault.REVERSED) != 0


def detect_change(
    record: Record,
    baseline: BaselineModel,
    *,
    temperature_c: float = np.nan,
    drift: float | None = None,
    start_us: float = 0,
) -> ChangeDetection:
    """Compare ``record`` with ``baseline`` from ``start_us`` on.

    ``drift`` replaces the fraction of the signal by which an undamaged structure is allowed to change.
    """
    reference, setup = baseline.reference, baseline.preprocessor.setup
    record, start, delay_notes = _remove_common_delay(record, baseline)
    record, start, rigid = _align_working_paths(record, start, baseline)
    usable = record.usable & baseline.usable
    white_power = record.noise_power / np.abs(rigid.gain) ** 2 + reference.noise_power
    noise_power, background_power = (
        _estimate_noise_power(rigid, white_power, usable, samples, baseline)
        for samples in (baseline.quiet_samples, baseline.weak_samples)
    )
    compare = partial(
        Comparison.from_alignment,
        reference=reference,
        noise_power=np.maximum(noise_power, background_power),
        mask=usable[:, None] & (reference.filter.time_us >= start_us),
    )
    # The verdict allows each path its own response. The residual for localisation allows only the changes found.
    comparison, alignment, flexible, sensors = compare(rigid), rigid, rigid, list[str]()
    if comparison.compute_change(MIN_DRIFT).max() > RIGID_LIMIT:
        comparison = compare(flexible := reference.align(record, start, None, SHALLOW_ANNEALING))
        alignment, sensors = compensate_response_changes(record, reference, start, rigid, setup)
    response_sizes = measure_response_changes(alignment, rigid)
    # Several paths confirm that a large change is one of response. Its terms beyond the quadratic are then left too.
    response_error = (UNCOMPENSATED_RESPONSE + response_sizes * (usable.sum() > 2)) * response_sizes
    thermal_drift = comparison.compute_thermal_drift(
        baseline.get_stretch_offset(flexible.stretch),
        flexible.response,
        temperature_c - np.clip(temperature_c, *baseline.temperature_range_c),
    )
    path_indices, is_unchanged = _compute_indices(comparison, baseline, thermal_drift, response_error, drift)

    notes = [*delay_notes, *format_faults(setup.path_names, np.where(baseline.usable, record.faults, 0))]
    # Heavy damage also changes gains and responses, and no sensor is to blame for that.
    is_coherent = usable & (start.coherence > HIGH_COHERENCE)
    if can_blame_sensors := 4 * is_coherent.sum() > 3 * usable.sum():
        sensors += find_gain_changes(flexible.gain, is_coherent, setup)
        notes += format_response_changes(
            sensors, response_sizes * (response_sizes > baseline.variation_size), usable, setup
        )

    residual = (alignment.aligned - alignment.expected) * usable[:, None]
    valid = alignment.valid & usable[:, None] & ~_find_changed_crosstalk(residual, comparison, baseline)
    if response_sizes.max() > MIN_CHANGE:
        residual = suppress_spectral_nulls(residual * valid, response_sizes, reference.filter, setup)
    return ChangeDetection(
        record=record,
        alignment=alignment,
        usable=usable,
        residual=residual * valid,
        valid=valid,
        noise_power=noise_power,
        response_error=response_error,
        path_indices=path_indices,
        inconclusive_reason=_find_inconclusive_reason(comparison, usable, response_error, is_unchanged=is_unchanged),
        notes=notes,
        changed_sensors=tuple(sensors) if can_blame_sensors else (),
    )


def format_inconclusive(reason: str) -> str:
    return f"This case is not judged: {reason}."


def _compute_indices(
    comparison: Comparison, baseline: BaselineModel, thermal_drift: Array, response_error: Array, drift: float | None
) -> tuple[Array, bool]:
    """Each path's damage index, and whether the case also passes a tolerance that is too narrow to hide damage."""
    peers, floor = comparison.estimate_peer_drift(), drift or DRIFT_FLOOR
    learned = 0 if drift else np.sqrt(baseline.unexplained_power / comparison.signal_power)
    prior = np.maximum(drift or 0, reduce_drift(np.hypot(floor, thermal_drift), *peers))
    path_indices = comparison.compute_change(np.hypot(np.hypot(prior, learned), response_error[:, None])).max(axis=1)
    narrow = np.hypot(np.hypot(floor, np.minimum(learned, MAX_LEARNED_DRIFT)), response_error[:, None])
    return path_indices, bool(comparison.compute_change(narrow).max() <= THRESHOLD)


def _find_inconclusive_reason(
    comparison: Comparison, usable: Array, response_error: Array, *, is_unchanged: bool
) -> str | None:
    if 2 * usable.sum() < len(usable):
        return f"{usable.sum()} of {len(usable)} paths are usable, and at least half are needed to rule damage out"
    noise_ratio = np.sqrt(np.median((comparison.noise_power.min(axis=1) / comparison.peak_power)[usable]))
    if noise_ratio > MAX_NOISE_RATIO:
        return f"noise at {min(noise_ratio, 1):.0%} of the signal would hide a defect's echo. Average more shots"
    if np.median(response_error[usable]) > DRIFT_FLOOR:
        return "the drive, the sensors or the temperature changed too much to rule damage out. Record a new baseline"
    if not is_unchanged:
        return "its temperature is too far from every baseline's to rule damage out. Record a baseline nearer to it"
    return None


def _remove_common_delay(record: Record, baseline: BaselineModel) -> tuple[Record, Parameters, list[str]]:
    """Move a record that most paths show to be off the baseline's time zero. Also return the search and a note."""
    start, setup = baseline.search(record), baseline.preprocessor.setup
    delays_us, burst_us = start.delay_us[record.usable & baseline.usable], setup.excitation.duration_us
    delay_us = float(np.median(delays_us)) if len(delays_us) else 0
    is_common = (np.abs(start.delay_us - delay_us) < burst_us / 4) & (start.coherence > LOW_COHERENCE)
    if abs(delay_us) * setup.excitation.frequency_mhz < MAX_COMMON_DELAY_CYCLES or 2 * is_common.sum() <= len(
        delays_us
    ):
        return record, start, []
    traces = np.where(record.invalid_samples, np.nan, record.traces)
    advanced = baseline.preprocessor(advance_traces(traces, round(delay_us / setup.sampling.step_us)))
    # The first pass repaired these faults, and the shift itself leaves a gap at the end.
    first_pass = int(ChannelFault.SPIKES | ChannelFault.TONE | ChannelFault.GAPS | ChannelFault.CLIPPED)
    advanced.faults[:] = (advanced.faults & ~first_pass) | (record.faults & first_pass)
    notes = [format_late_burst(delay_us, "the baseline's")] if abs(delay_us) > MAX_DELAY_BURSTS * burst_us else []
    return advanced, baseline.search(advanced), notes


def _align_working_paths(
    record: Record, start: Parameters, baseline: BaselineModel
) -> tuple[Record, Parameters, Alignment]:
    """Align ``record``, and again if the baseline reveals a tone or a faulty channel that its traces did not."""
    preprocessor, reference = baseline.preprocessor, baseline.reference
    faults = record.faults.copy()
    is_suspect = record.usable & baseline.usable & (start.coherence < HIGH_COHERENCE)
    is_unrelated = start.coherence < LOW_COHERENCE
    if is_suspect.any():
        # A disconnected sensor still picks up crosstalk, so only what follows the gate shows that it works.
        gate_end_us = reference.filter.time_us[reference.crosstalk.gate.any(axis=0)].max(initial=0)
        faults[is_suspect & ~preprocessor.has_signal(record, gate_end_us)] |= ChannelFault.NOISE_ONLY
        faults[_find_miswired_paths(record, is_suspect & is_unrelated, baseline)] |= ChannelFault.MISWIRED
    record = replace(record, faults=faults)
    alignment = reference.align(record, start, ())
    # A tone that is weaker than the reverberation shows only in the residual.
    residual = alignment.restore(alignment.aligned - alignment.expected, reference.filter) * ~is_unrelated[:, None]
    if (cleaned := preprocessor.remove_tones(record, residual)) is not record:
        alignment = reference.align(cleaned, start := baseline.search(cleaned), ())
    # Heavy damage can reverse a correlation too, but it does not leave the trace coherent and on time.
    delay_cycles = (alignment.delay_us - np.median(alignment.delay_us)) * preprocessor.filter.centre_mhz
    is_reversed = (alignment.gain.real < -0.9 * np.abs(alignment.gain)) & (np.abs(delay_cycles) < 0.25)
    is_coherent = np.minimum(start.coherence, np.median(start.coherence)) > HIGH_COHERENCE
    cleaned.faults[is_reversed & is_coherent] |= ChannelFault.REVERSED
    return cleaned, start, alignment


def _find_miswired_paths(record: Record, suspects: Array, baseline: BaselineModel) -> Array:
    """The indices of the ``suspects[path]`` that match the baseline of another path."""
    paths = np.flatnonzero(suspects)
    own = baseline.compute_signature(record)[paths]
    similarity = np.abs(own @ baseline.signatures[baseline.find_nearest_record(record)].conj().T)
    return paths[similarity.max(axis=1) > HIGH_COHERENCE]


def _estimate_noise_power(
    alignment: Alignment, white_power: Array, usable: Array, samples: Array, baseline: BaselineModel
) -> Array:
    """``white_power[path]``, raised as far as the residuals in ``samples`` prove it too low. Real noise is coloured."""
    every = np.s_[:, :: baseline.reference.filter.stride]
    ratios = np.abs(alignment.aligned[every] - alignment.expected[every]) ** 2 / white_power[:, None]
    ratios = np.sort(ratios[alignment.valid[every] & usable[:, None] & samples])
    if len(ratios) < INTERVALS_PER_BURST:
        return white_power
    # The lower quartile of an exponential distribution, less its standard error. Echoes may fill the other samples.
    return white_power * max(ratios[len(ratios) // 4] / np.log(4 / 3) / (1 + 2 / np.sqrt(len(ratios))), 1)


def _find_changed_crosstalk(residual: Array, comparison: Comparison, baseline: BaselineModel) -> Array:
    """``[path, time]``: the gates whose first half holds a residual. An echo cannot arrive so early."""
    gate, stride = baseline.reference.crosstalk.gate, baseline.reference.filter.stride
    time_us = baseline.reference.filter.time_us[::stride]
    leading = (time_us >= 0) & (time_us < (time_us * gate[:, ::stride]).max(axis=1, keepdims=True) / 2)
    tolerance = comparison.noise_power + MIN_DRIFT**2 * comparison.signal_power
    power = (leading * np.abs(residual[:, ::stride]) ** 2 / tolerance).sum(axis=1) / leading.sum(axis=1).clip(1)
    return gate & (power > THRESHOLD**2)[:, None]
