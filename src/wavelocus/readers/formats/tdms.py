"""National Instruments TDMS files."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from wavelocus.configs import limits
from wavelocus.errors import InputError
from wavelocus.readers.columns import assign_time_axes
from wavelocus.readers.contents import Contents, Variable
from wavelocus.readers.formats import LAZY_FORMAT_HINT, TRUNCATED_MESSAGE
from wavelocus.readers.formats.scaling import mask_clipped_samples
from wavelocus.readers.protocols import Reader
from wavelocus.readers.time_axis import parse_time_axis
from wavelocus.readers.units import parse_unit

UNCLOSED_NOTE = "its last segment was not closed, so the recording may have been interrupted."


def matches_tdms(file: Path, header: bytes) -> bool:
    return header.startswith(b"TDSm")


def read_tdms(file: Path) -> Contents:
    from nptdms import TdmsFile
    from nptdms.log import log_manager

    log_manager.set_level(logging.ERROR)
    with TdmsFile.open(file, raw_timestamps=True) as tdms:
        # A writer that is not closed leaves the last segment's length at -1, even if every value was written.
        status = tdms.file_status
        lengths = (status.channel_statuses or {}).values()
        if status.incomplete_final_segment and (not lengths or any(n.read_length < n.expected_length for n in lengths)):
            raise InputError(TRUNCATED_MESSAGE)
        value_count = sum(len(channel) for group in tdms.groups() for channel in group.channels())
        limits.check_limit(value_count, limits.MAX_CASE_SAMPLES, "values", LAZY_FORMAT_HINT)
        timestamps = dict(pair for group in tdms.groups() for pair in _read_group(group, tdms.properties))
    notes = [UNCLOSED_NOTE] if status.incomplete_final_segment else []
    return Contents("TDMS", _apply_timestamps(timestamps), notes)


def _read_group(group: Any, file_properties: Mapping[str, Any]) -> Iterator[tuple[Variable, Fraction]]:
    """The group's numeric channels as table columns, each with its ``wf_start_time`` in seconds since 1904, or 0.

    A time column takes precedence over the waveform properties.
    """
    channels = [channel for channel in group.channels() if len(channel) and channel.dtype.kind in "iuf"]
    columns = []
    for number, channel in enumerate(channels, 1):
        unit = str(channel.properties.get("unit_string", ""))
        columns.append(Variable(channel.name, _read_values(channel), parse_unit(unit) or unit, number))
    for column, channel in zip(assign_time_axes(columns), channels, strict=True):
        properties = {**file_properties, **group.properties, **channel.properties}
        numbers = {name: (float(value), "") for name, value in properties.items() if isinstance(value, int | float)}
        time_axis = column.time_axis or parse_time_axis(numbers, parse_unit(str(properties.get("wf_xunit_string", ""))))
        timestamp, seconds = properties.get("wf_start_time", ""), Fraction(0)
        if time_axis and not column.time_axis and hasattr(timestamp, "second_fractions"):
            seconds = int(timestamp.seconds) + Fraction(int(timestamp.second_fractions), 2**64)
        yield replace(column, name=f"{group.name}/{column.name}", time_axis=time_axis), seconds


def _read_values(channel: Any) -> NDArray:
    """The scaled values, with NaN where the stored integers are clipped."""
    values = channel[:]
    if channel.data_type.nptype is not None and channel.data_type.nptype.kind == "f":
        return values
    counts = channel.read_data(scaled=False)
    # DAQmx data has an array for each scaler.
    for array in counts.values() if isinstance(counts, dict) else [counts]:
        values = mask_clipped_samples(values, array) if array.dtype.kind == "i" else values
    return values


def _apply_timestamps(timestamps: Mapping[Variable, Fraction]) -> list[Variable]:
    """Delay each channel by its timestamp, counted from that of the first channel of its acquisition.

    Channels belong to one acquisition if they were being recorded at the same time.
    """
    acquisitions: dict[Variable, int] = {}
    index, end = 0, Fraction(0)
    for column, timestamp in sorted(timestamps.items(), key=lambda item: item[1]):
        if timestamp and column.time_axis:
            index += not acquisitions or timestamp > end
            acquisitions[column] = index
            end = max(end, timestamp + Fraction((len(column.data) - 1) * column.time_axis.step_s))
    origins: dict[int, Fraction] = {}
    columns = []
    for column, timestamp in timestamps.items():
        time_axis = column.time_axis
        if time_axis and timestamp and (delay := timestamp - origins.setdefault(acquisitions[column], timestamp)):
            time_axis = replace(time_axis, start_s=round((time_axis.start_s or 0) + float(delay), 12))
        columns.append(replace(column, time_axis=time_axis))
    return columns


TDMS = Reader(name="tdms", matches=matches_tdms, read=read_tdms)
