"""Conversion of traces that a pipe instrument exports against distance, both ways from its ring, to traces in time."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wavelocus.configs import limits
from wavelocus.configs.setup import Excitation, Sampling, Wave, join_qualifier
from wavelocus.configs.specimen import Specimen
from wavelocus.configs.study import Entry
from wavelocus.errors import InputError, add_error_context
from wavelocus.readers.contents import MIN_SIGNAL_SAMPLES, Contents, Variable
from wavelocus.readers.resampling import resample_traces
from wavelocus.readers.time_axis import TimeAxis, fit_time_axis, round_significant_digits
from wavelocus.readers.units import HERTZ, normalize_label, parse_unit
from wavelocus.schema import Array

MILLIMETRES = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "in": 25.4, "ft": 304.8}
_LENGTH_UNIT = re.compile(r"(?:^|[\W_])(mm|cm|m|in|ft)\W*$")


@dataclass(frozen=True)
class _TimeTraces:
    """``[case, path, time]`` with a path for each frequency and side. Only the cases that a slice selects are read."""

    signal: Variable
    axes: list[int | None]
    """Those of the case, the frequency and the distance in ``signal``; None for one that it lacks."""
    delays: TimeAxis
    """The signed two-way travel time of each distance."""
    is_descending: bool
    bursts_us: list[float]
    sides: list[int]
    sampling: Sampling

    @property
    def shape(self) -> tuple[int, ...]:
        case_counts = () if self.axes[0] is None else (self.signal.data.shape[self.axes[0]],)
        return *case_counts, len(self.bursts_us) * len(self.sides), self.sampling.samples

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32)

    def __getitem__(self, key: Any) -> Array:
        data, axes = self.signal.data, [axis for axis in self.axes if axis is not None]
        values = np.asarray(data[tuple(key[0] if n == self.axes[0] else slice(None) for n in range(len(data.shape)))])
        values = np.moveaxis(values, axes, range(len(axes))).reshape(-1, len(self.bursts_us), data.shape[axes[-1]])
        values = self.delays.resample_uniformly(values[..., :: -1 if self.is_descending else 1].astype(np.float32))
        step_us, first_us = 1e6 * self.delays.step_s, 1e6 * (self.delays.start_s or 0)
        starts_us, traces = {1: first_us, -1: -first_us - step_us * (values.shape[-1] - 1)}, []
        for rows, burst_us in zip(values.swapaxes(0, 1), self.bursts_us, strict=True):
            for side in self.sides:
                # An instrument puts the centre of an echo at its reflector's distance, and omits its dead zone.
                start_us = starts_us[side] + burst_us / 2
                trace = resample_traces(rows[:, ::side].astype(np.float32), start_us, step_us, self.sampling)
                traces.append(np.where(self.sampling.time_us < max(start_us, burst_us / 2), 0, trace))
        return np.stack(traces, axis=1).reshape(-1, *self.shape[1:])


def get_export_speed(specimen: Specimen, wave: Wave) -> float | None:
    """The speed in mm/µs that relates an export's distances to time: NaN if it is unknown, and None off a tube."""
    if specimen.shape != "tube":
        return None
    is_torsional = (wave.mode or "T").startswith("T")
    return (wave.speed_m_s or (specimen.material.shear_m_s if specimen.material and is_torsional else np.nan)) / 1000


def convert_distance_axis(
    contents: Contents, entry: Entry, excitation: Excitation, speed: float | None, sensors: list[str]
) -> tuple[Contents, Entry]:
    """If ``entry`` selects traces against distance, return them as ``waveform(case, path, time)``, with its entry.

    Positive distances become a receiver such as ``A@ahead``, and negative ones ``A@behind``.
    """
    table = (contents.select_group(entry.variable) if entry.variable else None) or contents
    distance = None if speed is None else _find_distance(table, entry)
    if speed is None or distance is None:
        return contents, entry
    if np.isnan(speed):
        raise InputError(
            f"its traces are against {distance.name!r}. Give `wave.speed_m_s`, the speed that the instrument assumed."
        )
    if entry.paths or entry.drive or entry.time or (len(sensors) > 1 and not entry.path):
        raise InputError("traces against distance take one `path`, and neither `paths`, `drive` nor `time`.")
    signal, delays_us = _find_signal(table, entry, distance), 2 * _read_distances_mm(distance, entry) / speed
    axes, frequencies_khz = _assign_axes(signal, distance, contents)
    with add_error_context(f"`distance`: {distance.name!r}, as a travel time in µs"):
        is_descending = bool(delays_us[0] > delays_us[-1])
        delays = fit_time_axis(delays_us[:: -1 if is_descending else 1], "us")
    bursts_us = [1000 * excitation.cycles / (khz or excitation.frequency_khz) for khz in frequencies_khz]
    sides = [side for side in (1, -1) if (side * delays_us).max() > 2 * max(bursts_us)]
    if not sides:
        raise InputError(f"`distance`: {distance.name!r} spans less than two bursts. Check `distance_unit`.")
    step_us = round_significant_digits(1e6 * delays.step_s)
    end_us = min((side * delays_us).max() for side in sides) + min(bursts_us) / 2
    if end_us < np.abs(delays_us).max() - min(bursts_us):  # The shorter side is padded as missing.
        end_us = np.abs(delays_us).max()
    limits.check_limit(end_us / step_us, limits.MAX_TRACE_SAMPLES, "samples in a trace", "Export a shorter range.")
    sampling = Sampling(step_us=step_us, samples=int(end_us / step_us))
    traces = _TimeTraces(signal, axes, delays, is_descending, bursts_us, sides, sampling)
    dims = ("case", "path", "time")[axes[0] is None :]
    variables = [Variable("waveform", traces, signal.unit, time_axis=TimeAxis(1e-6 * step_us, 0), dims=dims)]
    variables += [each for each in contents.variables if not each.column and each.name != "waveform"]
    if axes[0] is not None and signal.dims and signal.dims[axes[0]] != "case":
        variables += [replace(each, name="case") for each in contents.find_matches(signal.dims[axes[0]])]
    source, receiver = entry.path or (sensors[0], sensors[0])
    paths = [(join_qualifier(source, khz), join_qualifier(receiver, side=s)) for khz in frequencies_khz for s in sides]
    changes = {"variable": "waveform", "column": None, "path": None, "paths": tuple(paths)}
    return replace(contents, variables=variables), entry.model_copy(update=changes | {"dims": dims})


def _find_distance(contents: Contents, entry: Entry) -> Variable | None:
    """The entry's ``distance``, or else an axis that is named so."""
    if entry.distance:
        return contents.find_variable(entry.distance, "distance")
    axes = (
        variable
        for variable in contents.variables
        if normalize_label(variable.name.rpartition("/")[2]).startswith("distance")
        and (variable.is_axis or variable.column == 1 or variable.dims == (variable.name.lower(),))
    )
    return None if entry.time else next(axes, None)


def _read_distances_mm(distance: Variable, entry: Entry) -> Array:
    if not distance.is_numeric or len(distance.shape) != 1 or distance.shape[0] < MIN_SIGNAL_SAMPLES:
        raise InputError(f"`distance`: {distance.name!r} is not one row of numbers. `wavelocus show` lists those.")
    stated = _LENGTH_UNIT.search(distance.unit.lower()) or _LENGTH_UNIT.search(distance.name.lower())
    if not (unit := entry.distance_unit or (stated and stated[1])):
        raise InputError(f"{distance.name!r} states no unit. Add `distance_unit`: {', '.join(MILLIMETRES)}.")
    return distance.read().astype(float) * MILLIMETRES[unit]


def _find_signal(contents: Contents, entry: Entry, distance: Variable) -> Variable:
    candidates = [each for each in contents.signals if each is not distance and distance.shape[0] in each.shape]
    if reference := entry.column or (not distance.column and entry.variable):
        signal = contents.find_variable(reference, "column" if entry.column else "variable")
        if signal not in candidates:
            raise InputError(f"{signal.name!r} is not an array with a number for each value of {distance.name!r}.")
        return signal
    if len(candidates) != 1:
        names, key = ", ".join(each.name for each in candidates[:12]), "column" if distance.column else "variable"
        raise InputError(f"against {distance.name!r} it holds {names or 'nothing'}. Name the trace as `{key}`.")
    return candidates[0]


def _assign_axes(signal: Variable, distance: Variable, contents: Contents) -> tuple[list[int | None], list[float]]:
    """The axes of ``signal`` for the case, the frequency and the distance, and the frequencies in kHz, or one zero."""
    shape, frequency_axis, frequencies_khz = signal.data.shape, None, [0.0]
    matches = [axis for axis, length in enumerate(shape) if length == distance.shape[0]]
    if distance.dims and distance.dims[0] in signal.dims:
        matches = [signal.dims.index(distance.dims[0])]
    for axis, name in enumerate(signal.dims):
        if name.startswith("freq"):
            frequency_axis, values = axis, contents.find_variable(name, "variable")
            unit = parse_unit(values.unit) or parse_unit(name.rpartition("_")[2])
            if unit not in HERTZ or not values.is_numeric or not (values.read() > 0).all():
                raise InputError(f"{values.name!r} must hold positive numbers with the unit Hz, kHz or MHz.")
            frequencies_khz = (values.read().ravel() * HERTZ[unit] / 1000).tolist()
    others = [axis for axis, length in enumerate(shape) if axis not in (*matches, frequency_axis)]
    others = [axis for axis in others if shape[axis] > 1 or signal.dims]
    if len(matches) > 1 or len(others) > 1:
        raise InputError(
            f"{signal.name!r} is {' × '.join(map(str, shape))}, and its axes are ambiguous. Beside the distance, it "
            "may have an axis of cases and one named `frequency`."
        )
    return [others[0] if others else None, frequency_axis, matches[0]], frequencies_khz
