"""Validation of a study against its files and their signals."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from math import dist

import numpy as np

from wavelocus.configs.setup import Excitation, Setup, split_qualifier
from wavelocus.errors import InputError
from wavelocus.readers.case_index import CaseFile, CaseIndex
from wavelocus.readers.cases import Case, TraceGroup
from wavelocus.readers.drive import compute_power_spectrum, estimate_dc_offset, find_burst
from wavelocus.schema import Array
from wavelocus.signals.channel_validation import has_main_lobe
from wavelocus.signals.crosstalk import MAX_SPEED_MM_US

MAX_EXAMINED_TRACES = 64


def check_distinct(recordings: CaseIndex, baseline: CaseIndex) -> None:
    """Reject traces that are both baseline and recording, which would always be reported as undamaged."""

    def get_identity(case_file: CaseFile) -> tuple[object, ...]:
        return case_file.file.resolve(), str(case_file.entry.variable).lower(), str(case_file.entry.column).lower()

    baseline_identities = {get_identity(case_file) for case_file in baseline.list_case_files()}
    for case_file in recordings.list_case_files():
        if get_identity(case_file) in baseline_identities:
            raise InputError(
                f"{case_file.origin} is matched by both `baseline` and `recordings`. Narrow `file` in one of them, "
                "or keep the baseline in a separate directory."
            )


def check_signals(cases: Sequence[Case], setup: Setup) -> None:
    """Raise if every case lacks the burst frequency or has the drive as a receiver."""
    excerpts = ([_extract_excerpt(group, setup.excitation) for group in case.groups] for case in cases)
    errors = list(
        takewhile(
            bool, (_find_drive_as_receiver(groups, setup) or _find_missing_burst(groups, setup) for groups in excerpts)
        )
    )
    if errors and len(errors) == len(cases):
        raise InputError(errors[0])


def _extract_excerpt(group: TraceGroup, excitation: Excitation) -> TraceGroup:
    """Limit a long record to the segment around its maximum."""
    half_width = max(2**15, int(20 * excitation.duration_us / group.step_us))
    first = max(int(group.traces[0].argmax()) - half_width, 0) if group.traces.shape[1] > 2 * half_width else 0
    return replace(
        group, traces=group.traces[:, first : first + 2 * half_width], start_us=group.start_us + first * group.step_us
    )


def _find_drive_as_receiver(groups: Sequence[TraceGroup], setup: Setup) -> str | None:
    apertures = setup.apertures
    for group in groups:
        for row in range(0, len(group.paths), max(1, len(group.paths) // MAX_EXAMINED_TRACES)):
            length_mm = dist(
                *((apertures.get(name) or apertures[split_qualifier(name)[0]]).position_mm for name in group.paths[row])
            )
            if _is_drive(group.traces[row], group, length_mm, setup.excitation):
                return (
                    f"{group.origin}: the trace of path {'-'.join(group.paths[row])} is the drive, not a receiver: "
                    f"it is one burst at time zero, too early to have travelled {length_mm:.4g} mm. Name the "
                    "receiver's channel as `column`, and this one as `drive`."
                )
    return None


def _find_missing_burst(groups: Sequence[TraceGroup], setup: Setup) -> str | None:
    """An error message if most groups lack the burst frequency. Single faulty channels are reported by methods."""
    groups, mismatches = groups[:: max(1, len(groups) // MAX_EXAMINED_TRACES)], []
    for group in groups:
        own_khz = {split_qualifier(source)[1] or setup.excitation.frequency_khz for source, _ in group.paths}
        excitation = setup.excitation.model_copy(update={"frequency_khz": min(own_khz)})
        if len(own_khz) == 1 and (khz := _find_other_tone(group, excitation)):
            mismatches.append((group.origin, excitation.frequency_khz, khz))
    if 2 * len(mismatches) <= len(groups):
        return None
    origin, expected_khz, actual_khz = mismatches[0]
    return (
        f"{origin}: the signal does not contain `excitation.frequency_khz`, "
        f"{expected_khz:g} kHz: it is strongest at {actual_khz:.4g} kHz. Correct that key, "
        "or the time axis: `sample_rate_mhz` in the entry overrides the file's rate, and `time_unit` gives its unit."
    )


def _is_drive(trace: Array, group: TraceGroup, length_mm: float, excitation: Excitation) -> bool:
    centred = np.nan_to_num(trace - estimate_dc_offset(trace))
    peak = int(np.abs(centred).argmax())
    if not centred[peak] or group.start_us + peak * group.step_us > excitation.duration_us:
        return False
    # Crosstalk may be far larger than the waves, but those then still exceed the noise after it.
    tail = centred[peak + int(excitation.duration_us / group.step_us) :] / abs(centred[peak])
    if (
        len(tail) < 2
        or np.abs(tail).max() > 0.1
        or (tail.std() > 1e-4 and has_main_lobe(tail, group.step_us, excitation))
    ):
        return False
    onset_us, correlation = find_burst(centred, group.step_us, excitation)
    return (
        correlation > 0.7 and group.start_us + onset_us + 0.25 / excitation.frequency_mhz < length_mm / MAX_SPEED_MM_US
    )


def _find_other_tone(group: TraceGroup, excitation: Excitation) -> float | None:
    """The frequency in kHz at which the traces ring, if that is not the burst's and they lack the burst's."""
    traces = group.traces[:: max(1, len(group.traces) // MAX_EXAMINED_TRACES)]
    frequency_mhz, power = compute_power_spectrum(traces, group.step_us)
    # Fewer than three cycles in the record are drift or a step, not a tone.
    is_tone = frequency_mhz * group.step_us * traces.shape[1] >= 3
    is_near_burst = np.abs(frequency_mhz / excitation.frequency_mhz - 1) <= max(0.5 / excitation.cycles, 0.05)
    peak = int(power.argmax())
    if (
        not is_tone[peak]
        or power[is_near_burst].max(initial=0) > 0.05 * power[peak]
        or power[peak] < 30 * np.median(power)
    ):
        return None
    return None if has_main_lobe(traces, group.step_us, excitation).mean() >= 0.5 else float(1000 * frequency_mhz[peak])
