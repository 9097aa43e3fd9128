"""Tektronix ``.isf`` files: for each channel, a SCPI waveform preamble and a block of samples.

RigolWFM's reader takes unsigned samples for signed ones, reads one channel only, and accepts a truncated block.
"""

import re
from pathlib import Path

import numpy as np

from wavelocus.configs import limits
from wavelocus.errors import InputError
from wavelocus.readers.contents import Contents, Variable
from wavelocus.readers.formats import LAZY_FORMAT_HINT, TRUNCATED_MESSAGE, check_variable_count
from wavelocus.readers.formats.scaling import mask_clipped_samples
from wavelocus.readers.formats.unsupported import EXPORT_HINT
from wavelocus.readers.protocols import Reader
from wavelocus.readers.time_axis import parse_time_axis

_CURVE = re.compile(rb":CURVE? #([1-9])(?=\d)", re.IGNORECASE)
_SETTING = re.compile(r'(BYT_[NO]|BN_F|PT_[FO]|WFI|[XY](?:UN|IN|ZE|MU|OF))\w* +"?([^;"]*)', re.IGNORECASE)
"""Captures the short form of a key, and its value."""
_DTYPES = {"RI1": "i1", "RI2": "i2", "RI4": "i4", "RP1": "u1", "RP2": "u2", "RP4": "u4", "FP4": "f4"}


def matches_isf(file: Path, header: bytes) -> bool:
    return header.upper().startswith((b":WFM", b"BYT_N"))


def read_isf(file: Path) -> Contents:
    limits.check_limit(file.stat().st_size // 2, limits.MAX_CASE_SAMPLES, "values", LAZY_FORMAT_HINT)
    data, position = file.read_bytes(), 0
    channels: list[Variable] = []
    while curve := _CURVE.search(data, position):
        check_variable_count(len(channels))
        start = curve.end() + int(curve[1])
        length = data[curve.end() : start]
        if not length.isdigit() or start + int(length) > len(data):
            raise InputError(TRUNCATED_MESSAGE)
        preamble = data[position : curve.start()].decode("latin-1")
        settings = {key.upper(): value.strip() for key, value in _SETTING.findall(preamble)}
        position = start + int(length)
        channels.append(_convert_curve(settings, data[start:position], len(channels) + 1))
    if not channels or b":WFM" in data[position:].upper():
        raise InputError(f"it is a Tektronix ISF file that is truncated, or whose curve is not binary. {EXPORT_HINT}")
    return Contents("Tektronix ISF", channels)


def _convert_curve(settings: dict[str, str], block: bytes, number: int) -> Variable:
    try:
        gain, reference, offset, step_s, zero_s = (float(settings[key]) for key in ("YMU", "YOF", "YZE", "XIN", "XZE"))
        trigger_index = float(settings.get("PT_O", 0))
        dtype = _DTYPES[settings.get("BN_F", "RI").upper() + settings["BYT_N"]]
        counts = np.frombuffer(block, ("<" if settings.get("BYT_O", "").upper() == "LSB" else ">") + dtype)
    except (KeyError, ValueError) as error:
        raise InputError(f"its ISF preamble has a missing or invalid setting ({error}). Export it again.") from error
    if (x_unit := settings.get("XUN", "s")).lower() != "s":
        raise InputError(
            f"its horizontal unit is {x_unit!r}, so it is not a waveform in time. Save the channel itself."
        )
    values = (counts.astype(np.float32) - reference) * gain + offset
    values = values if counts.dtype.kind == "f" else mask_clipped_samples(values, counts)
    start_s = zero_s - trigger_index * step_s
    if settings.get("PT_F", "").upper().startswith("ENV"):
        # In peak-detect mode, the lowest and the highest value of each interval alternate.
        values, step_s = values[: len(values) // 2 * 2].reshape(-1, 2).mean(axis=1), 2 * step_s
    name = settings.get("WFI", "").partition(",")[0] or f"curve {number}"
    time_axis = parse_time_axis({"dt": (step_s, "s"), "t0": (start_s, "s")})
    return Variable(name, values, settings.get("YUN", ""), number, time_axis)


ISF = Reader(name="isf", matches=matches_isf, read=read_isf)
