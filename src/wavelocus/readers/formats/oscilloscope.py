"""The binary files of Rigol, Tektronix, Keysight, Siglent, Rohde & Schwarz and Yokogawa oscilloscopes."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavelocus.configs import limits
from wavelocus.errors import InputError
from wavelocus.readers.contents import Contents, Variable
from wavelocus.readers.formats import LAZY_FORMAT_HINT
from wavelocus.readers.formats.scaling import mask_clipped_samples
from wavelocus.readers.formats.unsupported import EXPORT_HINT, make_unreadable_error
from wavelocus.readers.protocols import Reader
from wavelocus.readers.time_axis import parse_time_axis

MAX_FRAMES = 500
"""RigolWFM parses the whole file again for each frame of a Tektronix FastFrame capture."""

_SIGNATURE = re.compile(
    rb"[\xa1\xa5]\xa5(\0\0|\x38\0|\xa4\x01)|\x01\xff\xff\xff|RG0[13].{3}\0"  # Rigol
    rb"|AG(01|03|10).{,7}\0"  # Keysight
    rb"|(\x0f\x0f|\xf0\xf0):WFM#|.{,3}LLWFM"  # Tektronix
    rb"|<\?xml.*<Database"  # Rohde & Schwarz
    rb"|.*(\$PublicInfo|NR_PT:)",  # Yokogawa
    re.DOTALL,
)
_UNITS = {"v": "V", "a": "A", "w": "W"}
_TEKTRONIX_WIDTH_OFFSET = 15
"""The position of the number of bytes in a sample."""


def matches_oscilloscope(file: Path, header: bytes) -> bool:
    """Siglent's files and Rigol's DHO ``.wfm`` have no signature, so they are identified by their suffix."""
    return bool(_SIGNATURE.match(header)) or (file.suffix.lower() in (".bin", ".wfm", ".wvf") and b"\0" in header)


def read_oscilloscope(file: Path) -> Contents:
    if file.name.lower().endswith((".wfm.bin", ".wvf")):
        raise InputError("it holds only the samples. Name its header file: the .bin or the .hdr of the same name.")
    limits.check_limit(file.stat().st_size, limits.MAX_CASE_SAMPLES, "bytes", LAZY_FORMAT_HINT)
    capture = _load_frame(file, 0)
    if capture.iq_info or not capture.channels:
        raise InputError("it has only digital or IQ channels, which are not supported. Save an analog channel.")
    limits.check_limit(capture.frame_count, MAX_FRAMES, "frames", "Save fewer in each file.")
    channels = [_convert_channel(file, capture, channel) for channel in capture.channels]
    if capture.frame_count > 1:
        others = (_load_frame(file, index) for index in range(1, capture.frame_count))
        frames = [channels[0].data, *(_convert_channel(file, frame, frame.channels[0]).data for frame in others)]
        if len(set(map(len, frames))) > 1:
            raise InputError("its frames differ in length. Save each in a file of its own.")
        channels = [replace(channels[0], data=np.stack(frames), column=None)]
    return Contents(f"{capture.header_name} oscilloscope", channels)


def _load_frame(file: Path, index: int) -> Any:
    from RigolWFM import Wfm, detect_model

    try:
        model = detect_model(str(file))
    except Exception as error:
        raise InputError(f"it is in an unknown binary format. {EXPORT_HINT}") from error
    try:
        return Wfm.from_file(str(file), frame=index)
    except Exception as error:
        raise make_unreadable_error(f"a {model if len(model) > 2 else 'Rigol'} oscilloscope file", error) from error


def _convert_channel(file: Path, capture: Any, channel: Any) -> Variable:
    if channel.volts is None or len(channel.volts) < 2:
        raise InputError(f"its channel {channel.name!r} has no samples. Export it again.")
    values = channel.volts.astype(np.float32)
    if (counts := _get_counts(file, capture.parser_name, channel)) is not None:
        values = mask_clipped_samples(values, counts)
    # The library's times span one step too many for some Rigol models, and `seconds_per_point` is one channel's.
    is_rigol = capture.parser_name.startswith("wfm")
    step_s = channel.seconds_per_point if is_rigol else (channel.times[-1] - channel.times[0]) / (len(values) - 1)
    time_axis = parse_time_axis({"dt": (float(step_s), "s"), "t0": (float(channel.times[0]), "s")})
    unit = _UNITS.get(getattr(channel.unit, "name", ""), "")
    return Variable(channel.name.replace(" ", ""), values, unit, channel.channel_number, time_axis)


def _get_counts(file: Path, parser_name: str, channel: Any) -> NDArray | None:
    """The converter's counts, or their high bytes. For other formats, the library's ``raw`` is only a rescaled copy."""
    if parser_name.startswith(("wfm", "siglent")):
        return channel.raw
    if parser_name == "tek_wfm":
        with file.open("rb") as stream:
            header = stream.read(_TEKTRONIX_WIDTH_OFFSET + 1)
        if (width := 2 if b"LLWFM" in header else header[-1]) in (1, 2):
            return np.rint((channel.volts - channel.volt_offset) / channel.volt_scale).astype(f"i{width}")
    return None


OSCILLOSCOPE = Reader(name="oscilloscope", matches=matches_oscilloscope, read=read_oscilloscope)
