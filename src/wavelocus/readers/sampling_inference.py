"""Inference of a study's paths and time axis from its baseline, its first few cases and its longest."""

from collections import Counter
from collections.abc import Collection, Sequence
from heapq import nlargest
from itertools import islice
from math import ceil, floor

import numpy as np

from wavelocus.configs import limits
from wavelocus.configs.setup import Pair, Sampling
from wavelocus.errors import InputError
from wavelocus.readers.case_index import CaseIndex, NoRecordingsError
from wavelocus.readers.cases import Case, TraceGroup
from wavelocus.readers.contents import MIN_SIGNAL_SAMPLES
from wavelocus.readers.resampling import TIME_TOLERANCE_SAMPLES

EXAMPLE_COUNT, MAX_TRIED_CASES = 3, 33


def read_first_cases(recordings: CaseIndex) -> dict[str, Case]:
    """The first ``EXAMPLE_COUNT`` cases without errors. If there is none, the first error is raised."""
    valid_cases: dict[str, Case] = {}
    errors: list[str] = []
    untried = islice(recordings.rows, MAX_TRIED_CASES)
    while len(valid_cases) < EXAMPLE_COUNT and (ids := list(islice(untried, EXAMPLE_COUNT - len(valid_cases)))):
        for name, case in zip(ids, recordings.read_cases(ids), strict=True):
            errors += case.errors
            valid_cases |= {} if case.errors else {name: case}
    if errors and not valid_cases:
        raise NoRecordingsError(errors[0])
    return valid_cases


def read_longest_candidates(recordings: CaseIndex, known: Collection[str], *, lazy: bool) -> dict[str, Case]:
    """The cases beyond the ``known`` ones that may have the longest record, so that the time axis cuts none short.

    These are all of them, unless the study is ``lazy``. Then they are those with the most bytes in their files.
    """
    case_counts = Counter(case_file for rows in recordings.rows.values() for case_file, _ in rows)
    if len(case_counts) == 1:
        return {}
    ids = list(recordings.rows)
    if lazy:
        # A file may vanish after it was listed. Reading it then reports that.
        sizes = {
            case_file: case_file.file.stat().st_size / count
            for case_file, count in case_counts.items()
            if case_file.file.exists()
        }
        ids = nlargest(
            EXAMPLE_COUNT, ids, key=lambda name: sum(sizes.get(case_file, 0) for case_file, _ in recordings.rows[name])
        )
    ids = [name for name in ids if name not in known]
    return dict(zip(ids, recordings.read_cases(ids), strict=True))


def read_baseline_cases(baseline: CaseIndex) -> dict[str, Case]:
    """Read every baseline case. All verdicts depend on them, so any error is raised."""
    ids = list(baseline.rows)
    if not ids:
        return {}
    cases = baseline.read_cases(ids[:1])
    samples = len(ids) * sum(group.traces.size for group in cases[0].groups)
    limits.check_limit(samples, limits.MAX_BASELINE_SAMPLES, "samples in `baseline`", "Choose fewer baseline cases.")
    cases += [] if cases[0].errors else baseline.read_cases(ids[1:])
    if errors := [error for case in cases for error in case.errors]:
        raise InputError(errors[0])
    return dict(zip(ids, cases, strict=True))


def find_paths(examples: Sequence[Case], named_paths: Sequence[Pair], baseline: Sequence[Case]) -> tuple[Pair, ...]:
    """The recordings' paths, or the baseline's if file names give the paths, since more files may yet arrive."""
    paths = _collect_paths(examples) | dict.fromkeys(named_paths)
    baseline_paths = _collect_paths(baseline)
    if baseline and (missing := [path for path in paths if path not in baseline_paths]):
        source, receiver = missing[0]
        others_text = f" (nor have {len(missing) - 1} more)" if len(missing) > 1 else ""
        swap_hint = f" It has {receiver}-{source}: are source and receiver swapped?" * (
            (receiver, source) in baseline_paths
        )
        raise InputError(
            f"baseline: path {source}-{receiver} of the recordings has no baseline{others_text}.{swap_hint} "
            "Add it to `baseline`, or remove it from `recordings`."
        )
    limits.check_limit(len(paths), limits.MAX_PATHS, "paths", "Divide them among several studies.")
    return tuple(baseline_paths if named_paths and baseline else paths)


def find_sampling(
    examples: Sequence[Case], baseline: Sequence[Case], paths: Sequence[Pair], *, has_more_cases: bool
) -> Sampling:
    """The span that baseline and recordings share, at the lower rate."""
    used_paths = set(paths)
    spans = [_find_shared_span(groups) for case in examples if (groups := _collect_groups([case], used_paths))]
    longest = max(range(len(spans)), key=lambda index: spans[index][1] - max(spans[index][0], 0))
    recorded, baseline_groups = (
        _collect_groups(examples[longest : longest + 1], used_paths),
        _collect_groups(baseline, used_paths),
    )
    start_us, end_us = spans[longest]
    if has_more_cases and recorded[0].drive is not None:
        # Each case's burst comes at a slightly different time, and later cases must still reach the end of the axis.
        scatter_us = np.ptp([start for start, _ in spans])
        end_us -= min(3 * scatter_us, 0.1 * end_us) * (scatter_us > recorded[0].step_us / 2)
    if baseline_groups:
        start_us, end_us = (
            max(start_us, _find_shared_span(baseline_groups)[0]),
            min(end_us, _find_shared_span(baseline_groups)[1]),
        )

    coarsest = max(group.step_us for group in baseline_groups + recorded)
    grid = next(group for group in baseline_groups + recorded if group.step_us > coarsest * (1 - 1e-6))
    first = ceil((start_us - grid.start_us) / grid.step_us - TIME_TOLERANCE_SAMPLES)
    sample_count = floor((end_us - grid.start_us) / grid.step_us + TIME_TOLERANCE_SAMPLES) + 1 - first
    if sample_count < MIN_SIGNAL_SAMPLES or end_us <= 0:
        spans_text = " and ".join(
            f"{group.origin.rpartition(': ')[2]} from {group.start_us:g} to {group.end_us:g} µs"
            for group in (
                min(baseline_groups + recorded, key=lambda group: group.end_us),
                max(baseline_groups + recorded, key=lambda group: group.start_us),
            )
        )
        raise InputError(
            f"the files share no time after the burst starts: {spans_text}. Name the `drive`, or give `start_us`."
        )
    limits.check_limit(sample_count * len(paths), limits.MAX_CASE_SAMPLES, "samples in a case", "Save shorter records.")
    return Sampling(
        start_us=round(grid.start_us + first * grid.step_us, 10), step_us=grid.step_us, samples=sample_count
    )


def _collect_paths(cases: Sequence[Case]) -> dict[Pair, None]:
    return dict.fromkeys(path for case in cases for group in case.groups for path in group.paths)


def _collect_groups(cases: Sequence[Case], used: set[Pair]) -> list[TraceGroup]:
    return [group for case in cases for group in case.groups if not used.isdisjoint(group.paths)]


def _find_shared_span(groups: Sequence[TraceGroup]) -> tuple[float, float]:
    """The span common to ``groups``, ignoring those under half the longest, which are later padded with NaN."""
    lengths = [group.end_us - max(group.start_us, 0) for group in groups]
    complete = [
        group for group, length in zip(groups, lengths, strict=True) if length >= min(max(lengths), max(lengths) / 2)
    ]
    return max(group.start_us for group in complete), min(group.end_us for group in complete)
