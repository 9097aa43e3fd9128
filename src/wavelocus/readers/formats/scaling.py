"""Conversion of a converter's integer counts to physical values, with NaN where it clipped."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavelocus.readers.contents import Contents, Variable, list_scopes
from wavelocus.readers.units import VOLTS, normalize_label, parse_unit

# The labels of settings, after `normalize_label`: value = gain × (count − reference) + sign × offset.
_SCALE_KEYS = (
    ("yinc", "", "yorg", 1),  # Keysight's files
    ("yincrement", "yreference", "yorigin", 1),  # Keysight's waveform preamble
    ("ymult", "yoff", "yzero", 1),  # Tektronix
    ("verticalgain", "", "verticaloffset", -1),  # LeCroy
    ("scalefactor", "", "addoffset", 1),  # The CF conventions
)
_UNIT_KEYS = ("yunits", "yunit", "verticalunits", "verticalunit", "vertunit", "units", "unit")


@dataclass(frozen=True)
class _ScaledArray:
    """Counts that may still be on disk, and are converted when they are sliced."""

    counts: Any
    gain: float
    offset: float

    @property
    def shape(self) -> tuple[int, ...]:
        return self.counts.shape

    @property
    def dtype(self) -> np.dtype:
        return np.promote_types(self.counts.dtype, np.float32)

    def __getitem__(self, key: Any) -> NDArray:
        counts = np.asarray(self.counts[key])
        values = counts.astype(self.dtype) * self.gain + self.offset
        # The axes have no meaning yet, so time is taken to be the longest.
        return mask_clipped_samples(values, counts, axis=int(np.argmax(self.shape)))


def mask_clipped_samples(values: NDArray, counts: NDArray, bit_count: int = 0, axis: int = -1) -> NDArray:
    """Set runs of integer ``counts`` at the converter's limits to NaN. A single such sample is a peak at full scale.

    A converter narrower than the integers fills their high bits. Its width is ``bit_count``, or less if the low bits
    of all counts are zero.
    """
    if not counts.size:
        return values
    limits = np.iinfo(counts.dtype)
    used_bits = int(np.bitwise_or.reduce(counts, axis=None))
    stated_step = 2 ** (limits.bits - bit_count) if 0 < bit_count < limits.bits else 1
    max_step = 2 ** (limits.bits // 2) if limits.bits > 8 else 1
    step = min(max(used_bits & -used_bits, stated_step, 1), max_step)
    # A symmetric range ends one step above the lowest integer.
    low = min(int(counts.min()), limits.min + step * (limits.min < 0))
    at_limit = (counts <= low) | (counts > limits.max - step)
    is_clipped = at_limit & (np.roll(at_limit, 1, axis) | np.roll(at_limit, -1, axis))
    return np.where(is_clipped, np.nan, values) if is_clipped.any() else values


def calibrate_signals(contents: Contents) -> Contents:
    """Apply the scale and the unit that a signal's attributes state, or the scalars of the groups that contain it.

    A group's settings apply only to its largest arrays: the others are tables of sensors and the like.
    """
    settings: dict[str, dict[str, Variable]] = {}
    for variable in contents.variables:
        if not variable.shape:
            group, _, label = variable.name.rpartition("/")
            settings.setdefault(group, {})[normalize_label(label)] = variable
    scopes = {signal: list_scopes(signal.name) for signal in contents.signals}
    max_sizes: dict[str, int] = {}
    for signal, groups in scopes.items():
        max_sizes |= {group: max(max_sizes.get(group, 0), prod(signal.shape)) for group in groups}
    calibrated = {}
    for signal, groups in scopes.items():
        inherited = [settings.get(group, {}) for group in groups if max_sizes[group] == prod(signal.shape)]
        calibrated[signal] = _calibrate_signal(signal, ChainMap(*inherited))
    return replace(contents, variables=[calibrated.get(variable, variable) for variable in contents.variables])


def _calibrate_signal(signal: Variable, settings: Mapping[str, Variable]) -> Variable:
    def get_number(key: str) -> float:
        return float(settings[key].read()) if key and key in settings and settings[key].is_numeric else 0.0

    units = (parse_unit(settings[key].read_text()) for key in _UNIT_KEYS if key in settings)
    unit = signal.unit or next((unit for unit in units if unit in VOLTS), "")
    dtype = signal.data.dtype
    # Without a scale, unsigned and wide integers need not be counts, and zero need not be a limit.
    scale = (1.0, 0.0) if dtype.kind == "i" and dtype.itemsize <= 2 else None
    # Instruments also state the scale of floating-point samples, to which it has already been applied.
    for gain_key, reference_key, offset_key, sign in _SCALE_KEYS if dtype.kind != "f" else ():
        if gain := get_number(gain_key):
            scale = gain, sign * get_number(offset_key) - gain * get_number(reference_key)
            break
    if scale is None:
        return replace(signal, unit=unit)
    values = _ScaledArray(signal.data, *scale)
    return replace(signal, data=values[...] if type(signal.data) is np.ndarray else values, unit=unit)
