"""A model of the undamaged structure, from any number of its records."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr
from scipy.sparse.csgraph import breadth_first_order, connected_components, minimum_spanning_tree

from wavelocus import schema
from wavelocus.errors import InputError
from wavelocus.schema import Array
from wavelocus.signals.alignment import DYNAMIC_RANGE, SHALLOW_ANNEALING, Alignment, Parameters, Reference, limit_gate
from wavelocus.signals.analytic import INTERVALS_PER_BURST, AnalyticFilter, compute_moving_average, resample_analytic
from wavelocus.signals.channel_validation import ChannelFault, format_faults
from wavelocus.signals.crosstalk import GATE_BURSTS, find_crosstalk
from wavelocus.signals.preprocess import Preprocessor, Record
from wavelocus.signals.tolerance import DRIFT_FLOOR, MIN_DRIFT, THRESHOLD, WINDOW_HALF_WIDTH, Comparison

MAX_VARIATION_COUNT = 12
MAX_NOTE_COUNT = 5
OUTLIER_RATIO = 3
"""An outlier differs from its nearest record by this multiple of the median difference between nearest records."""
MAX_OUTLIER_GROUP_SIZE = 2


@dataclass(frozen=True)
class BaselineModel:
    preprocessor: Preprocessor
    reference: Reference
    signatures: Array
    """``[record, path, sample]``, to find the record that is nearest to a case."""
    coefficients: Array
    """``[record, variation]``"""
    stretches: Array
    """``[record]``: travel times relative to the reference's."""
    unexplained_power: Array
    """``[path, independent sample]``: what neither white noise nor the other records explain of a record."""
    temperature_range_c: tuple[float, float]
    """NaN where the records state no temperature."""
    warnings: tuple[str, ...]

    @cached_property
    def usable(self) -> Array:
        """``[path]``: whether any record holds a signal."""
        return np.asarray(self.reference.valid.any(axis=1))

    @cached_property
    def drift(self) -> float:
        """The unexplained amplitude as a fraction of the signal's, on the median path."""
        waves = (self.reference.mean * ~self.reference.crosstalk.gate)[self.usable, :: self.reference.filter.stride]
        ratios = self.unexplained_power[self.usable].sum(axis=1) / (np.sum(np.abs(waves) ** 2, axis=1) + 1e-300)
        return float(np.sqrt(np.median(ratios)))

    @cached_property
    def variation_size(self) -> float:
        """The RMS of the variations, as a fraction of the signal's."""
        return float(np.linalg.norm(self.reference.variations) / np.linalg.norm(self.reference.mean))

    @cached_property
    def weak_samples(self) -> Array:
        """``[path, independent sample]``: outside the gate, and 20 dB or more below the path's strongest wave."""
        every = np.s_[:, :: self.reference.filter.stride]
        is_outside = ~self.reference.crosstalk.gate[every]
        power = compute_moving_average(np.abs(self.reference.mean[every]) ** 2 * is_outside, WINDOW_HALF_WIDTH)
        return is_outside & (power < 0.01 * power.max(axis=1, keepdims=True))

    @cached_property
    def quiet_samples(self) -> Array:
        """``[path, independent sample]``: the pre-trigger, and from the crosstalk gate to a burst before any wave."""
        reference, every = self.reference, slice(None, None, self.reference.filter.stride)
        envelopes = (np.abs(reference.mean) * (reference.crosstalk.envelope == 0))[:, every]
        onsets = (envelopes > 0.1 * envelopes.max(axis=1, keepdims=True)).argmax(axis=1)
        is_early = np.arange(envelopes.shape[1]) < onsets[:, None] - INTERVALS_PER_BURST
        is_pre_trigger = reference.filter.time_us[every] < -reference.filter.interval_us
        return is_pre_trigger | (is_early & ~reference.crosstalk.gate[:, every])

    def compute_signature(self, record: Record) -> Array:
        return _compute_signature(record, self.preprocessor)

    def find_nearest_record(self, record: Record) -> int:
        if len(self.signatures) == 1:
            return 0
        return int(np.abs(np.vecdot(self.signatures, self.compute_signature(record))).sum(axis=1).argmax())

    def get_stretch_offset(self, stretch: float) -> float:
        """How far ``stretch`` is from that of the nearest record."""
        return float(np.abs(stretch - self.stretches).min())

    def search(self, record: Record) -> Parameters:
        """A start for aligning ``record``, from the baseline record that is most similar to it."""
        nearest = self.find_nearest_record(record) if self.coefficients.size else 0
        return self.reference.search(record, self.coefficients[nearest])


def fit_baseline(baseline: xr.Dataset, preprocessor: Preprocessor) -> BaselineModel:
    """Bring the records to one gain, trigger and temperature, and find their mean and principal variations."""
    records = [preprocessor(traces) for traces in baseline["waveform"].values]
    notes = [note for case_notes in schema.get_notes(baseline) for note in case_notes][:MAX_NOTE_COUNT]
    working = [index for index, record in enumerate(records) if record.usable.any()]
    if not working:
        raise InputError("baseline: every trace is dead, missing or only noise. Check the files, columns and channels.")
    baseline, records = baseline.isel(case=working), [records[index] for index in working]

    signatures = np.array([_compute_signature(record, preprocessor) for record in records])
    temperatures_c = schema.get_temperatures_c(baseline)
    tree = _AlignmentTree(records, signatures, temperatures_c, preprocessor)
    inliers = np.flatnonzero(is_inlier := tree.find_inliers())
    notes += [
        f"record {str(case_id)!r} differs from the other records as damage would, and is left out as an outlier."
        for case_id in baseline["case"].values[~is_inlier]
    ]
    if len(records) == 2 and not tree.is_thermal.any() and tree.changes.max() > THRESHOLD * DRIFT_FLOOR / MIN_DRIFT:
        notes.append("its two records differ as damage would. Remove the wrong one, or add a third.")
    alignments = [tree.alignments[index] for index in inliers.tolist()]
    reference, coefficients, unexplained_power = _average_records(
        alignments, tree.noise_powers[inliers], tree.root_reference
    )
    crosstalk = find_crosstalk(reference.mean, reference.noise_power, preprocessor.setup, preprocessor.filter)

    usable, path_names = reference.valid.any(axis=1), preprocessor.setup.path_names
    common_faults = np.bitwise_and.reduce([records[index].faults for index in inliers])
    notes += format_faults(path_names, common_faults * usable & ~int(ChannelFault.UNUSABLE))
    warnings = [f"In the baseline: {note}" for note in dict.fromkeys(notes)]
    warnings += format_faults(path_names, np.where(usable, 0, ChannelFault.NO_BASELINE))
    return BaselineModel(
        preprocessor,
        replace(reference, crosstalk=crosstalk),
        signatures[inliers],
        coefficients,
        np.array([alignment.stretch for alignment in alignments]),
        unexplained_power,
        (temperatures_c[inliers].min(), temperatures_c[inliers].max()),
        tuple(warnings),
    )


class _AlignmentTree:
    """Each record aligned to its nearest neighbour, so that records at distant temperatures need not be alike."""

    def __init__(
        self, records: Sequence[Record], signatures: Array, temperatures_c: Array, preprocessor: Preprocessor
    ) -> None:
        similarity = np.abs(signatures.transpose(1, 0, 2) @ signatures.conj().transpose(1, 2, 0)).mean(axis=0)
        root = int(similarity.sum(axis=1).argmax())
        order, self.parents = breadth_first_order(minimum_spanning_tree(2 - similarity), root, directed=False)
        self.root_reference = _assemble_reference([records[index] for index in order], preprocessor)
        self.alignments: dict[int, Alignment] = {}
        self.noise_powers = np.zeros((len(records), len(records[0].noise_power)))
        self.changes = np.zeros(len(records))
        """Each record's difference from its parent, relative to the least tolerance."""
        self.is_thermal = np.zeros(len(records), bool)
        """Whether temperature can explain that difference."""
        for index in order:
            record, reference, parent = records[index], self.root_reference, self.alignments.get(self.parents[index])
            # Where the parent has no valid samples, its aligned signals hold those of its own parent.
            reference = replace(reference, mean=parent.aligned) if parent else reference
            start = reference.search(record, np.zeros(0))
            # The records keep their responses, which thus become part of the variations.
            self.alignments[index] = alignment = reference.align(record, start, ())
            self.noise_powers[index] = record.noise_power / np.abs(alignment.gain) ** 2
            if parent:
                noise_power = self.noise_powers[index] + self.noise_powers[self.parents[index]]
                flexible = reference.align(record, start, None, SHALLOW_ANNEALING)
                comparison = Comparison.from_alignment(flexible, reference, noise_power, parent.valid)
                thermal_drift = comparison.compute_thermal_drift(
                    flexible.stretch - parent.stretch,
                    flexible.response,
                    temperatures_c[index] - temperatures_c[self.parents[index]],
                )
                self.changes[index] = comparison.compute_change(MIN_DRIFT).max()
                self.is_thermal[index] = comparison.compute_change(np.hypot(MIN_DRIFT, thermal_drift)).max() < THRESHOLD

    def find_inliers(self) -> Array:
        """``[record]``: false for a minority that only a change far above the usual one joins to the other records."""
        children, record_count = np.flatnonzero(self.parents >= 0), len(self.parents)
        if record_count < 3:
            return np.ones(record_count, bool)
        limit = OUTLIER_RATIO * np.quantile(self.changes[children], 0.5, method="lower")
        children = children[(self.is_thermal | (self.changes <= limit))[children]]
        links = np.zeros((record_count, record_count), bool)
        links[children, self.parents[children]] = True
        _, groups = connected_components(links, directed=False)
        sizes = np.bincount(groups)
        return sizes[groups] > min(sizes.max() / 2, MAX_OUTLIER_GROUP_SIZE)


def _compute_signature(record: Record, preprocessor: Preprocessor) -> Array:
    """``[path, sample]`` of unit norm. The amplitude is compressed, so that weak late echoes count."""
    gate = preprocessor.filter.time_us < GATE_BURSTS * preprocessor.setup.excitation.duration_us
    every = slice(None, None, preprocessor.filter.stride)
    samples = limit_gate((record.signals * record.usable[:, None])[:, every], gate[every], record.noise_power)
    samples /= np.sqrt(np.abs(samples)) + 1e-150
    return (samples / (np.linalg.norm(samples, axis=1, keepdims=True) + 1e-150)).astype(np.complex64)


def _assemble_reference(records: Sequence[Record], preprocessor: Preprocessor) -> Reference:
    """A reference of each path's first trace among those with the most valid samples."""
    best = np.argmax([record.usable * (1 + record.valid.sum(axis=1)) for record in records], axis=0)
    chosen = [(records[index], path) for path, index in enumerate(best)]
    signals = np.array([record.signals[path] * record.usable[path] for record, path in chosen])
    valid = np.array([record.valid[path] & record.usable[path] for record, path in chosen])
    recorded = np.array([record.recorded[path] & record.usable[path] for record, path in chosen])
    noise_power = np.array([record.noise_power[path] for record, path in chosen])
    crosstalk = find_crosstalk(signals, noise_power, preprocessor.setup, preprocessor.filter)
    return Reference(preprocessor.filter, signals, signals[None][:0], valid, recorded, crosstalk, noise_power)


def _average_records(
    alignments: Sequence[Alignment], noise_powers: Array, template: Reference
) -> tuple[Reference, Array, Array]:
    """The reference, each record's coefficients of its variations, and the power that those leave unexplained."""
    analytic, valid = template.filter, np.array([alignment.valid for alignment in alignments])
    signals, has_path = np.array([alignment.aligned for alignment in alignments]), valid.any(axis=2)
    known, record_counts = valid.any(axis=0), has_path.sum(axis=0).clip(1)
    mean = np.where(known, (signals * valid).sum(axis=0) / valid.sum(axis=0).clip(1), template.mean)
    noise_power = (noise_powers * has_path).sum(axis=0) / record_counts
    noise_power += DYNAMIC_RANGE * np.abs(mean).max(axis=1) ** 2 + 1e-60
    variations, coefficients, unexplained_power = _find_variations(
        (signals - mean) * valid, mean, noise_power, template.crosstalk.gate, analytic
    )
    # The mean trigger of the records is the best estimate of time zero.
    delay_us = (has_path * np.array([alignment.delay_us for alignment in alignments])).sum(axis=0) / record_counts
    at_us = analytic.time_us - delay_us[:, None]
    shifted = resample_analytic(np.concatenate([mean[None], variations]), analytic.time_us, at_us, analytic.centre_mhz)
    # The records' last samples differ in how they feel the end of the record.
    known &= at_us <= analytic.time_us[-1] - analytic.interval_us
    reference = replace(
        template, mean=shifted[0], variations=shifted[1:], valid=known, noise_power=noise_power / record_counts
    )
    return reference, coefficients, unexplained_power


def _find_variations(
    deviations: Array, mean: Array, noise_power: Array, gate: Array, analytic: AnalyticFilter
) -> tuple[Array, Array, Array]:
    """The principal components of ``deviations[record, path, time]`` above noise, the scores, and the power left."""
    record_count, every = len(deviations), slice(None, None, analytic.stride)
    signal_power = compute_moving_average(np.abs(mean[:, every]) ** 2, 2).clip(0)
    signal_power += signal_power.mean(axis=1, keepdims=True)
    weights = ~gate[:, every] / (noise_power[:, None] + MIN_DRIFT**2 * signal_power)
    whitened = (deviations[..., every] * np.sqrt(weights)).reshape(record_count, -1)
    gram, noise_energy = (whitened @ whitened.conj().T).real, (noise_power[:, None] * weights).sum()
    energies, mixtures = np.linalg.eigh(gram)
    is_significant = energies > 3 * noise_energy * (1 + record_count / weights.size) + 1e-3
    mixtures = mixtures[:, is_significant][:, -MAX_VARIATION_COUNT:]
    unexplained_power = np.zeros(weights.shape)
    if record_count > 2:
        # Row i holds the weights that leave what the best affine combination of the others cannot explain of record i.
        inverse = np.linalg.inv(gram + (noise_energy + 1e-9 * gram.trace() + 1e-12) * np.eye(record_count))
        row_sums = inverse.sum(axis=0)
        combinations = inverse - np.outer(row_sums, row_sums) / row_sums.sum()
        combinations /= combinations.diagonal()[:, None]
        power = np.abs(np.tensordot(combinations, deviations[..., every], 1)) ** 2
        power -= np.square(combinations).sum(axis=1)[:, None, None] * noise_power[:, None]
        # The median ignores the first and last record of a temperature series, which must be extrapolated.
        unexplained_power = np.median(compute_moving_average(power * ~gate[:, every], WINDOW_HALF_WIDTH), axis=0).clip(
            0
        )
    scale = np.sqrt(record_count)
    return np.tensordot(mixtures.T, deviations, 1) / scale, mixtures * scale, unexplained_power
