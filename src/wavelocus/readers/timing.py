"""Resolution of a file's time axis from the values in the file and in the study."""

from math import isclose

from wavelocus.configs.setup import Excitation
from wavelocus.configs.study import Timing
from wavelocus.errors import InputError
from wavelocus.readers.time_axis import TimeAxis
from wavelocus.readers.units import SECONDS

RATE_TOLERANCE = 0.01
"""The relative difference up to which a study's sample rate agrees with the file's."""


def resolve_time_axis(
    time_axis: TimeAxis | None, sample_count: int, entry: Timing, default: Timing, excitation: Excitation
) -> TimeAxis:
    """A time axis with a unit and a start. ``default`` supplies the values that neither file nor entry states."""
    rate_mhz = entry.sample_rate_mhz or default.sample_rate_mhz
    time_unit = entry.time_unit or default.time_unit
    # LabVIEW writes a step of 1 if none was configured.
    if time_axis is None or (time_axis.step_s == 1 and not time_axis.has_unit and rate_mhz and not time_unit):
        if not rate_mhz:
            raise InputError(
                "it has no time axis. Add `sample_rate_mhz` (and `start_us`, if the record starts before the burst), "
                "or name the column or variable that holds the times as `time`."
            )
        time_axis = TimeAxis(1e-6 / rate_mhz, positions=time_axis.positions if time_axis else None)
    elif not time_axis.has_unit and not entry.sample_rate_mhz:
        time_axis = time_axis.apply_unit(time_unit or _infer_time_unit(time_axis, sample_count, rate_mhz, excitation))
    step_s = 1e-6 / entry.sample_rate_mhz if entry.sample_rate_mhz else time_axis.step_s
    check_sample_rate(step_s, excitation)
    if entry.start_us is not None or time_axis.start_s is None:
        start_us = default.start_us if entry.start_us is None else entry.start_us
        return TimeAxis(step_s, 1e-6 * (start_us or 0), positions=time_axis.positions)
    # If the entry overrides the rate, the trigger stays on the same sample.
    return TimeAxis(step_s, time_axis.start_s * (step_s / time_axis.step_s), positions=time_axis.positions)


def format_rate_override(stated: TimeAxis | None, entry: Timing) -> list[str]:
    """A warning if the entry's ``sample_rate_mhz`` contradicts the file's time axis in every unit it may have."""
    if stated is None or not entry.sample_rate_mhz or (stated.step_s == 1 and not stated.has_unit):
        return []
    rates_mhz = [1e-6 / stated.step_s / scale for scale in ([1] if stated.has_unit else SECONDS.values())]
    if any(isclose(rate_mhz, entry.sample_rate_mhz, rel_tol=RATE_TOLERANCE) for rate_mhz in rates_mhz):
        return []
    return [f"`sample_rate_mhz` is {entry.sample_rate_mhz:g}, and overrides the file's {rates_mhz[0]:.6g} MHz."]


def check_sample_rate(step_s: float, excitation: Excitation) -> None:
    if step_s * excitation.frequency_khz * 1e3 >= 0.5:
        raise InputError(
            f"it is sampled at {1e-6 / step_s:.6g} MHz, too slowly for a burst at {excitation.frequency_khz:g} kHz. "
            "Check `excitation.frequency_khz`, and `time_unit` or the entry's `sample_rate_mhz`."
        )


def _infer_time_unit(time_axis: TimeAxis, sample_count: int, rate_mhz: float | None, excitation: Excitation) -> str:
    """The unit of unitless times: seconds if plausible, else the only one in which the record can hold the burst."""
    units = ("s", "ms", "us", "ns")
    for unit in units:
        if rate_mhz and isclose(time_axis.step_s * SECONDS[unit], 1e-6 / rate_mhz, rel_tol=RATE_TOLERANCE):
            return unit
    cycles = {unit: time_axis.step_s * SECONDS[unit] * excitation.frequency_khz * 1e3 for unit in units}
    candidates = [unit for unit in units if cycles[unit] < 0.5 and cycles[unit] * sample_count > excitation.cycles]
    if len(candidates) > 1 and candidates[0] != "s":
        raise InputError(
            f"its times have no unit, and their step of {time_axis.step_s:g} could be {' or '.join(candidates)}. "
            "Add `time_unit`."
        )
    # A step that is already short is in seconds, and it is the burst's frequency that is wrong.
    return candidates[0] if candidates and time_axis.step_s > 2e-5 else "s"
