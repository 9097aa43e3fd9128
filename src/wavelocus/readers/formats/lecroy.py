"""LeCroy ``.trc`` waveform files, which follow the template LECROY_2_3."""

from pathlib import Path

import numpy as np

from wavelocus.configs import limits
from wavelocus.errors import InputError
from wavelocus.readers.contents import Contents, Variable
from wavelocus.readers.formats import TRUNCATED_MESSAGE, decode_field
from wavelocus.readers.formats.scaling import mask_clipped_samples
from wavelocus.readers.formats.unsupported import EXPORT_HINT
from wavelocus.readers.protocols import Reader
from wavelocus.readers.time_axis import parse_time_axis

_UNKNOWN_SOURCE = 9
_MAX_OFFSET_S = 1e6


def matches_lecroy(file: Path, header: bytes) -> bool:
    return b"WAVEDESC" in header[:50]


def read_lecroy(file: Path) -> Contents:
    """RigolWFM parses the blocks. Its ``Wfm`` class would join a sequence's segments and discard the counts."""
    from RigolWFM.lecroy_2_3_be_trc import Lecroy23BeTrc
    from RigolWFM.lecroy_2_3_le_trc import Lecroy23LeTrc

    limits.check_limit(file.stat().st_size // 2, limits.MAX_TRACE_SAMPLES, "samples", "Save a shorter record.")
    data = file.read_bytes()
    data = data[max(0, data.find(b"WAVEDESC", 0, 50)) :]
    if (template := decode_field(data[16:32])) and not template.startswith("LECROY_2_"):
        raise InputError(f"its LeCroy template, {template!r}, is not supported; LECROY_2_3 is. {EXPORT_HINT}")
    byte_order, parser = ("<", Lecroy23LeTrc) if any(data[34:36]) else (">", Lecroy23BeTrc)
    trace = parser.from_bytes(data)
    descriptor = trace.wavedesc
    if (x_unit := decode_field(descriptor.hor_unit)).lower() not in ("s", ""):
        raise InputError(
            f"its horizontal unit is {x_unit!r}, so it is not a waveform in time. Save the channel itself."
        )
    dtype = np.dtype(byte_order + ("i2" if descriptor.is_16bit else "i1"))
    sample_count, segment_count = descriptor.wave_array_count, max(1, descriptor.subarray_count)
    if (
        not 0 < sample_count * dtype.itemsize <= descriptor.wave_array_1_len <= len(data)
        or sample_count % segment_count
    ):
        raise InputError(TRUNCATED_MESSAGE)
    counts = np.frombuffer(trace.wave_array_1, dtype, sample_count).reshape(segment_count, -1)
    values = counts * np.float32(descriptor.vertical_gain) - np.float32(descriptor.vertical_offset)
    values = mask_clipped_samples(values, counts, descriptor.nominal_bits)
    source, unit = int(descriptor.wave_source), decode_field(descriptor.vert_unit)
    name = "Unknown" if source >= _UNKNOWN_SOURCE else f"Channel {source + 1}"
    offsets_s = [entry.trigger_offset for entry in trace.trigtime_array or ()] if segment_count > 1 else []
    if offsets_s and (len(offsets_s) != segment_count or not (np.abs(offsets_s) < _MAX_OFFSET_S).all()):
        raise InputError(
            f"the file is corrupt: it lacks trigger offsets for {segment_count} segments. Export it again."
        )
    start_s = offsets_s[0] if offsets_s else descriptor.horiz_offset
    time_axis = parse_time_axis({"dt": (descriptor.horiz_interval, "s"), "t0": (start_s, "s")})
    if segment_count == 1:
        return Contents("LeCroy", [Variable(name, values[0], unit, 1, time_axis)])
    starts_s = np.array(offsets_s)[:, None] if offsets_s else None
    return Contents("LeCroy", [Variable(name, values, unit, time_axis=time_axis, starts_s=starts_s)])


LECROY = Reader(name="lecroy", matches=matches_lecroy, read=read_lecroy)
