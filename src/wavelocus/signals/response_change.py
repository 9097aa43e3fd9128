"""Attributing changes of the paths' frequency response to the drive or to single sensors."""

from collections.abc import Iterator

import numpy as np
from scipy import fft

from wavelocus.configs.setup import Setup
from wavelocus.schema import Array
from wavelocus.signals.alignment import Alignment, Parameters, Reference
from wavelocus.signals.analytic import AnalyticFilter, compute_moving_average
from wavelocus.signals.burst import make_burst
from wavelocus.signals.preprocess import Record

MIN_CHANGE = 0.01
"""As a fraction of the signal. A phase of 10° is 0.02 at five cycles, and so is a drive frequency 0.5 % higher."""
MIN_REPORTED_COMMON_CHANGE = 0.03
MIN_LOG_LIKELIHOOD_GAIN = 4.0
"""What a shared change of response must add on the median path of its group, and on average."""
MAX_GROUP_COUNT = 4
NULL_WIDTH = 2.0
"""Frequencies are suppressed where the drive's relative amplitude is below this multiple of the change."""
MAX_GAIN_RATIO = 1.5
"""Gains differ between recordings for many reasons, so a sensor is named for its gain alone only beyond this."""


def compensate_response_changes(
    record: Record, reference: Reference, start: Parameters, rigid: Alignment, setup: Setup
) -> tuple[Alignment, list[str]]:
    """Add to the ``rigid`` alignment the groups of paths whose shared change of response makes the record more likely.

    An alignment in which each path has its own response proposes the groups. A defect's echo biases
    those responses too, but differently on each path. The sensors among the accepted groups are returned.
    """
    usable = record.usable & reference.valid.any(axis=1)
    candidates: dict[str | None, Array] = {None: np.flatnonzero(usable)}
    candidates.update(_group_paths_by_sensor(usable, setup).items())
    accepted: dict[str | None, Array] = {}
    alignment, rejection_count, proposed = rigid, 0, reference.align(record, start, None).response
    while candidates and rejection_count < 2 and len(accepted) < MAX_GROUP_COUNT:
        remainder = proposed - alignment.response
        name = max(candidates, key=lambda name: _compute_reduction(remainder[candidates[name]]))
        paths = candidates.pop(name)
        if np.linalg.norm(np.median(remainder[paths], axis=0)) < MIN_CHANGE:
            break
        trial = reference.align(record, start, [*accepted.values(), paths])
        gains = _compute_log_likelihood(trial, record, reference) - _compute_log_likelihood(
            alignment, record, reference
        )
        if min(np.quantile(gains[paths], 0.5, method="lower"), gains.sum() / len(paths)) > MIN_LOG_LIKELIHOOD_GAIN:
            alignment, accepted[name] = trial, paths
        else:
            rejection_count += 1
    return alignment, [name for name in accepted if name is not None]


def measure_response_changes(compensated: Alignment, rigid: Alignment) -> Array:
    """``[path]``: the change of response as a fraction of the signal, as far as the baseline's variations lack it."""
    sizes = np.linalg.norm(compensated.response, axis=1)
    if not sizes.any():
        return sizes
    difference = (compensated.aligned - compensated.expected) - (rigid.aligned - rigid.expected)
    return np.minimum(sizes, np.linalg.norm(difference, axis=1) / (np.linalg.norm(rigid.expected, axis=1) + 1e-300))


def find_gain_changes(gain: Array, usable: Array, setup: Setup) -> list[str]:
    """The sensors whose paths all have a much higher, or all a much lower, gain than the other paths."""
    log_gain, sensors = np.log(np.abs(gain)), []
    if usable.any() and np.ptp(log_gain[usable]) > np.log(MAX_GAIN_RATIO):
        for name, paths in _group_paths_by_sensor(usable, setup).items():
            offsets = log_gain[paths] - np.median(np.delete(log_gain, np.union1d(paths, np.flatnonzero(~usable))))
            if max(offsets.min(), -offsets.max()) > np.log(MAX_GAIN_RATIO):
                sensors.append(name)
    return sensors


def _group_paths_by_sensor(usable: Array, setup: Setup) -> dict[str, Array]:
    """The paths of each sensor that has several, but not all of them."""
    pairs = setup.pairs
    groups = {
        name: np.flatnonzero(usable & (pairs == index).any(axis=1)) for index, name in enumerate(setup.sensors_mm)
    }
    return {name: paths for name, paths in groups.items() if 1 < len(paths) < usable.sum()}


def _compute_reduction(responses: Array) -> float:
    """How much their median explains of ``responses[path, term]``, as a sum of distances."""
    before, after = np.linalg.norm([responses, responses - np.median(responses, axis=0)], axis=2).sum(axis=1)
    return float(before - after)


def _compute_log_likelihood(alignment: Alignment, record: Record, reference: Reference) -> Array:
    """``[path]``: of the residual, as a Gaussian whose variance changes with time."""
    every = np.s_[:, :: reference.filter.stride]
    residual = (alignment.aligned[every] - alignment.expected[every]) * alignment.gain[:, None]
    power = compute_moving_average(np.abs(residual * ~reference.crosstalk.gate[every]) ** 2, 2).clip(0)
    return -np.log(power + (record.noise_power + np.abs(alignment.gain) ** 2 * reference.noise_power)[:, None]).sum(
        axis=1
    )


def suppress_spectral_nulls(residual: Array, sizes: Array, analytic_filter: AnalyticFilter, setup: Setup) -> Array:
    """Wiener-filter ``residual[path, time]`` for a response that changed by the fraction ``sizes[path]``.

    A changed drive has energy where the baseline's spectrum has nulls. No filter of the baseline can predict that.
    """
    length = fft.next_fast_len(2 * residual.shape[1])
    drive = np.abs(fft.fft(analytic_filter(make_burst(setup.excitation, setup.sampling.time_us)), length)) ** 2
    if not drive.any():
        return residual
    weights = drive / (drive + drive.max() * (NULL_WIDTH * sizes[:, None]) ** 2 + 1e-300)
    return fft.ifft(fft.fft(residual, length) * weights)[:, : residual.shape[1]]


def format_response_changes(sensors: list[str], sizes: Array, usable: Array, setup: Setup) -> Iterator[str]:
    """A sentence for each of the changed ``sensors``, and one if the ``sizes[path]`` of all usable paths are large."""
    for sensor in dict.fromkeys(sensors):
        position = ", ".join(f"{value:g}" for value in setup.sensors_mm[sensor])
        yield (
            f"The response of sensor {sensor} at ({position}) mm has changed on all its paths, and was compensated. "
            "Check its bond and cable."
        )
    if usable.any() and sizes[usable].min() > MIN_REPORTED_COMMON_CHANGE:
        common = set.intersection(*(set(setup.paths[path]) for path in np.flatnonzero(usable)))
        causes = ", ".join(["the drive", *(f"sensor {name}" for name in sorted(common))])
        yield f"The response has changed on all paths, and was compensated. The cause may be {causes} or temperature."
