"""The time axis of a signal, from a column of times or from an instrument's settings."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import isfinite
from typing import TYPE_CHECKING, Self

import numpy as np

from wavelocus.errors import InputError
from wavelocus.readers.units import HERTZ, SECONDS, normalize_label, parse_unit, split_label

if TYPE_CHECKING:
    from wavelocus.schema import Array

_TIME_NAMES = re.compile(r"(time|zeit|temps|tiempo|tempo|tijd|czas|tid)(axis|base|vector|vec|values?|s)?")
_AXIS_NAMES = re.compile(r"t|tt|tvec|x|xaxis|xvalue")

# The labels of settings, after `normalize_label`.
_STEP_KEY = re.compile(
    r"sampl(e|ing)(interval|period|time)|(x|t|wf)?inc(rement)?|delta[xt]|dt|(t|time|horiz)interval|timestep"
    r"|hresolution|xincr"
)
_RATE_KEY = re.compile(r"sampl(e|ing)(rate|freq(uency)?)|fs")
_ORIGIN_KEY = re.compile(r"[xt]start|[xt]0|xorg|xorigin|wfstartoffset|hoffset|horizoffset|xzero|initialx")
_START_TIME_KEY = re.compile(r"starttime|timestart")
"""The time of the first sample after the trigger, or else the date of the recording."""
_START_KEY = re.compile(r"start")
"""A time on a Rigol, but a sample's number on a Keysight, which states an origin as well."""
_TRIGGER_KEY = re.compile(
    r"zeroindex|trigger(point|address|index|sample)|presample(s|count)"
    r"|(n|num|number|numberof)?pretrig(ger)?(samples|points|count|time|length)?"
)
_MAX_START_STEPS = 1e6
"""A later ``_START_TIME_KEY`` is a date."""
TIME_UNIT_KEY = re.compile(r"(horizontal|h|x|time)units?")

_BLOCK_SAMPLES = 2**14
"""Times are checked in blocks that stay in the processor's cache."""

_MAX_MAGNITUDE = 1e50
"""Bounds a time or its reciprocal in any unit, so that a corrupt value cannot overflow."""

NumericSettings = Mapping[str, tuple[float, str]]
"""A number and its unit under each label."""


@dataclass(frozen=True)
class TimeAxis:
    """The uniform time axis of a ``Variable``.

    Parameters
    ----------
    step_s
        The sampling interval in seconds.
    start_s
        The time of the first sample in seconds, negative with a pre-trigger. None if the file does not state it.
    has_unit
        False if the file states no unit. The study's ``time_unit``, or else the burst, then determines it.
    positions
        The position of each stored sample on the axis, in steps, if samples are missing, repeated or irregular.

    Examples
    --------
    >>> TimeAxis(step_s=0.2, start_s=-20, has_unit=False).apply_unit("us")
    TimeAxis(step_s=2e-07, start_s=-2e-05, has_unit=True, positions=None)
    """

    step_s: float
    start_s: float | None = None
    has_unit: bool = True
    positions: Array | None = None

    def __post_init__(self) -> None:
        _check_step(self.step_s)
        if not abs(self.start_s or 0) < _MAX_MAGNITUDE:
            raise InputError(f"its start time, {self.start_s:g}, is out of range. Export the file again.")

    def apply_unit(self, unit: str) -> Self:
        """Interpret ``step_s`` and ``start_s`` as values in ``unit``, and convert them to seconds."""
        step_s = round_significant_digits(self.step_s * SECONDS[unit])
        start_s = self.start_s and round_significant_digits(self.start_s * SECONDS[unit])
        return replace(self, step_s=step_s, start_s=start_s, has_unit=True)

    def resample_uniformly(self, values: Array) -> Array:
        """Put ``values[..., row]`` on the uniform axis, with NaN for missing rows."""
        if self.positions is None:
            return values
        # Rows with one time are averaged: in peak-detect mode they are the lowest and the highest value there.
        indices, rows, repeats = np.unique(self.positions, return_index=True, return_counts=True)
        means = np.add.reduceat(values, rows, axis=-1) / repeats
        axis = np.arange(int(indices[-1]) + 1)
        if indices.dtype.kind == "i":
            uniform = np.full((*values.shape[:-1], len(axis)), np.nan, np.float32)
            uniform[..., indices] = means
            return uniform
        from scipy.interpolate import make_interp_spline

        after = np.searchsorted(indices, axis).clip(1, len(indices) - 1)
        is_finite = np.isfinite(means)
        spline = make_interp_spline(indices, np.where(is_finite, means, 0), k=min(5, len(indices) - 1), axis=-1)
        return np.where(is_finite[..., after] & is_finite[..., after - 1], spline(axis), np.nan)


def is_axis(label: str, values: Array) -> bool:
    """Whether a column holds times or sample numbers, judged by its label or else by a linear increase."""
    name, unit = split_label(label)
    if _TIME_NAMES.fullmatch(normalize_label(name)):
        return True
    subset = values[:: max(1, len(values) // 1000)]
    subset = subset[np.isfinite(subset)]
    has_axis_name = unit in SECONDS or _AXIS_NAMES.fullmatch(normalize_label(name))
    if len(subset) < (2 if has_axis_name else 4) or subset[-1] <= subset[0]:
        return False
    if has_axis_name:
        return bool(np.mean(np.diff(subset) >= 0) > 0.9)
    deviations = np.abs(subset - np.linspace(subset[0], subset[-1], len(subset)))
    return bool(np.quantile(deviations, 0.95) < 0.02 * (subset[-1] - subset[0]))


def is_counter(label: str, values: Array) -> bool:
    """Whether an axis holds the numbers of the samples rather than their times."""
    name, unit = split_label(label)
    subset = values[:100]
    has_time_name = unit in SECONDS or _TIME_NAMES.fullmatch(normalize_label(name)) or normalize_label(name) == "t"
    return not has_time_name and bool(np.all(subset == subset.round()) and np.median(np.diff(subset)) == 1)


def fit_time_axis(times: Array, unit: str = "") -> TimeAxis:
    """Fit a uniform axis to recorded times, which may be rounded, or have rows missing or repeated."""
    times = np.asarray(times, np.float64)
    if len(times) > 1 and times[-1] < times[0]:
        raise InputError(
            f"time runs backwards, from {times[0]:g} to {times[-1]:g}. Sort the rows by time, or correct its sign."
        )
    if len(times) < 2 or not -_MAX_MAGNITUDE < times.min() <= times.max() < _MAX_MAGNITUDE or times[-1] <= times[0]:
        raise InputError("the time axis does not increase from its first value to its last. Export the file again.")
    start, step, max_residual = _fit_line(times)
    positions = None
    if max_residual > 0.01 * step:
        steps = np.diff(times)
        if steps.min() < 0:
            row = int(np.argmax(steps < 0))
            raise InputError(
                f"time decreases from {times[row]:g} to {times[row + 1]:g} at sample {row + 2}. "
                "The file is corrupt or holds several records: save each record in a file of its own."
            )
        resolution, magnitude = _estimate_resolution(times)
        # Where the step is one unit of the last digit, nothing was rounded, and a longer step is a missing row.
        is_exact = np.mean(np.isclose(steps, resolution, 1e-3, 0)) > 0.99
        rounding = 0 if is_exact else 0.75 * resolution + 2e-7 * magnitude
        if max_residual > rounding:
            start, step, max_residual, positions = _fit_irregular_times(times, steps, rounding)
    step = _round_step(step, max_residual / len(times) + 1e-12 * step)
    start_on_grid, tolerance = step * round(start / step), max_residual / 2 + 1e-9 * step
    start = start_on_grid if abs(start - start_on_grid) <= tolerance else _round_within_tolerance(start, tolerance)
    time_axis = TimeAxis(step, start, has_unit=False, positions=positions)
    return time_axis.apply_unit(unit) if unit in SECONDS else time_axis


def parse_time_axis(settings: NumericSettings, time_unit: str = "") -> TimeAxis | None:
    """The time axis that settings such as "Sample Interval" and "Start" define, or None."""
    values: dict[re.Pattern[str], tuple[float, str]] = {}
    for label, (number, unit) in settings.items():
        name, suffix = split_label(label)
        for key in (_STEP_KEY, _RATE_KEY, _ORIGIN_KEY, _START_TIME_KEY, _START_KEY, _TRIGGER_KEY):
            is_valid = isfinite(number) and (number > 0 or key not in (_STEP_KEY, _RATE_KEY))
            if is_valid and key.fullmatch(normalize_label(name)) and _is_time_setting(key, label + unit, number, unit):
                values.setdefault(key, (number, suffix or parse_unit(unit)))
    if _STEP_KEY in values:
        number, unit = values[_STEP_KEY]
        time_unit = unit or time_unit
        step, has_unit = number * SECONDS.get(time_unit, 1), time_unit in SECONDS
    elif _RATE_KEY in values:
        number, unit = values[_RATE_KEY]
        step, has_unit = 1 / (number * HERTZ.get(unit, 1)), unit in HERTZ
    else:
        return None
    start = None
    for key in filter(values.__contains__, (_ORIGIN_KEY, _START_TIME_KEY, _START_KEY, _TRIGGER_KEY)):
        number, unit = values[key]
        time = number * SECONDS.get(unit or time_unit, 1)
        if key is _TRIGGER_KEY:
            is_duration = unit in SECONDS or 0 < number < 0.01
            start = -time if is_duration else -number * step
        elif key is not _START_TIME_KEY or time < _MAX_START_STEPS * step:
            start = time
        if start is not None:
            break
    return TimeAxis(_round_step(step, 6e-8 * step), start, has_unit) if 0 < step < np.inf else None


def round_significant_digits(value: float) -> float:
    """Round to 13 significant digits, which removes the rounding error of a unit conversion."""
    return float(f"{value:.13g}") + 0.0


def _is_time_setting(key: re.Pattern[str], text: str, number: float, unit: str) -> bool:
    """False for a percentage, and for the day of a date such as "Start time: 3 March"."""
    is_date = key is _START_TIME_KEY and number >= 1 and unit.isalpha() and not parse_unit(unit)
    return not is_date and "%" not in text


def _fit_line(times: Array, indices: Array | None = None) -> tuple[float, float, float]:
    """The least-squares start and step, and the largest residual. ``indices`` defaults to 0, 1, 2, ..."""

    def get_indices(first: int, end: int, stride: int = 1) -> Array:
        if indices is None:
            return np.arange(first, min(end, len(times)), stride, dtype=float)
        return indices[first:end:stride]

    stride = 2 * (len(times) // 200_000) + 1
    subset, subset_indices = times[::stride], get_indices(0, len(times), stride)
    centred = subset_indices - subset_indices.mean()
    step = centred @ (subset - subset.mean()) / (centred @ centred)
    start = subset.mean() - step * subset_indices.mean()
    blocks = (
        times[first : first + _BLOCK_SAMPLES] - step * get_indices(first, first + _BLOCK_SAMPLES)
        for first in range(0, len(times), _BLOCK_SAMPLES)
    )
    return float(start), float(step), float(max(max(block.max() - start, start - block.min()) for block in blocks))


def _estimate_resolution(times: Array) -> tuple[float, float]:
    """The value of the last written digit of the largest times, and the magnitude of those times."""
    largest = np.abs(np.concatenate([times[:100], times[-100:]]))
    digits = 10.0 ** (np.floor(np.log10(largest.max())) - np.arange(9))
    scaled = largest[largest >= digits[0] * (1 - 1e-9)] / digits[:, None]
    return float(digits[(np.abs(scaled - scaled.round()) < 1e-4).all(axis=1)].max(initial=0)), float(largest.max())


def _fit_irregular_times(times: Array, steps: Array, rounding: float) -> tuple[float, float, float, Array]:
    median_step = float(np.median(steps[steps > 0]))
    if times[-1] - times[0] > 2 * len(times) * median_step:
        row = int(steps.argmax())
        raise InputError(
            f"time jumps from {times[row]:g} to {times[row + 1]:g} at sample {row + 2}, and most of the record is "
            "missing. Export one whole record at a constant rate."
        )
    indices = np.concatenate([[0], np.cumsum(np.rint(steps / median_step))]).astype(np.int64)
    start, step, max_residual = _fit_line(times, indices)
    if max_residual <= max(0.01 * step, rounding):
        return start, step, max_residual, indices
    return float(times[0]), median_step, 0.0, (times - times[0]) / median_step


def _round_within_tolerance(value: float, tolerance: float) -> float:
    """The number with the fewest digits that lies within the tolerance."""
    candidates = (0.0, *(float(f"{value:.{digits}e}") for digits in range(17)))
    return next(number for number in candidates if abs(number - value) <= tolerance)


def _round_step(step: float, tolerance: float) -> float:
    """Round the step or its reciprocal, whichever gives fewer digits, so that the axes of two files agree exactly."""
    _check_step(step)
    rounded_step = _round_within_tolerance(step, tolerance)
    rate = _round_within_tolerance(1 / step, tolerance / step**2)
    digits = [len(np.format_float_scientific(number).partition("e")[0]) for number in (rounded_step, rate)]
    return (rounded_step if digits[0] <= digits[1] else 1 / rate) if rounded_step and rate else step


def _check_step(step: float) -> None:
    if not 1 / _MAX_MAGNITUDE < step < _MAX_MAGNITUDE:
        raise InputError(f"its sampling interval, {step:g}, is out of range. Export the file again.")
