"""Time a job, or two implementations of it in one run after checking that their outputs agree."""

import time
import tracemalloc
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np

Job = Callable[[], Any]
MAX_ROUNDS = 5
ROUND_S = 0.1
TIME_BUDGET_S = 1.0
"""No further round starts once the fastest job's times add up to this."""


@dataclass(frozen=True)
class Row:
    label: str
    ours_s: float
    peer: str = ""
    peer_s: float | None = None
    difference: float | None = None
    peak_mb: float | None = None


def compute_relative_difference(ours: Any, reference: Any) -> float:
    """Return the maximum absolute difference divided by the peer's maximum absolute value."""
    ours, reference = np.asarray(ours), np.asarray(reference)
    if ours.shape != reference.shape:
        raise AssertionError(f"the outputs have shapes {ours.shape} and {reference.shape}")
    return float(np.abs(ours - reference).max() / np.abs(reference).max())


def time_with_peer(
    label: str,
    ours: Job,
    peer: str,
    reference: Job,
    *,
    tolerance: float = 1e-4,
    difference: Callable[[Any, Any], float] = compute_relative_difference,
) -> Row:
    """Time both jobs. ``difference`` takes their outputs, and may reorder them: it is not timed."""
    error = difference(ours(), reference())
    if not error <= tolerance:
        raise AssertionError(f"{label}: ours and {peer} differ by {error:.1e}, more than {tolerance:.1e}")
    ours_s, peer_s = measure_cpu_times(ours, reference)
    return Row(label, ours_s, peer, peer_s, error, measure_peak_mb(ours))


def time_job(label: str, ours: Job, *, trace_memory: bool = True) -> Row:
    """Time a job that has no peer."""
    ours()
    return Row(label, *measure_cpu_times(ours), peak_mb=measure_peak_mb(ours) if trace_memory else None)


def measure_cpu_times(*jobs: Job) -> list[float]:
    """Median CPU time of a call to each job. The jobs are interleaved, so that system load affects all equally."""
    rounds: list[list[float]] = []
    min_rounds = 1 if len(jobs) == 1 else 3  # A ratio needs several rounds.
    while len(rounds) < min_rounds or (len(rounds) < MAX_ROUNDS and sum(map(min, rounds)) < TIME_BUDGET_S):
        rounds.append([_time_round(job) for job in jobs])
    return [median(times) for times in zip(*rounds, strict=True)]


def _time_round(job: Job) -> float:
    call_count, start = 0, time.process_time()
    while (elapsed_s := time.process_time() - start) < ROUND_S:
        job()
        call_count += 1
    return elapsed_s / call_count


def measure_peak_mb(job: Job) -> float:
    """Return the job's peak allocation by Python, NumPy and numba. Torch's tensors are not traced."""
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def format_table(rows: Iterable[Row]) -> Iterable[str]:
    """The lines of a Markdown table, each as soon as its row is measured."""
    yield "| Work | Ours (ms) | Peer | Peer (ms) | Ratio | Difference | Our peak (MB) |"
    yield "|---|--:|---|--:|--:|--:|--:|"
    for row in rows:
        cells = [
            row.label,
            _format_number(1e3 * row.ours_s),
            row.peer,
            _format_number(1e3 * row.peer_s) if row.peer_s else "",
            f"{_format_number(row.peer_s / row.ours_s)}×" if row.peer_s else "",
            "" if row.difference is None else f"{row.difference:.0e}",
            "" if row.peak_mb is None else _format_number(row.peak_mb),
        ]
        yield f"| {' | '.join(cells)} |"


def _format_number(value: float) -> str:
    return np.format_float_positional(value, precision=3, fractional=False, trim="-")
