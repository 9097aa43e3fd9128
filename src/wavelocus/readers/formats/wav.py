"""WAV files. Integer samples are scaled to a fraction of full scale."""

import re
from pathlib import Path

import numpy as np

from wavelocus.errors import InputError
from wavelocus.readers.contents import Contents, Variable
from wavelocus.readers.formats import TRUNCATED_MESSAGE
from wavelocus.readers.formats.scaling import mask_clipped_samples
from wavelocus.readers.protocols import Reader
from wavelocus.readers.time_axis import TimeAxis


def matches_wav(file: Path, header: bytes) -> bool:
    return header.startswith((b"RIFF", b"RIFX", b"RF64")) and header[8:12] == b"WAVE"


def read_wav(file: Path) -> Contents:
    from scipy.io import wavfile

    with file.open("rb") as stream:
        signature, stated_size = stream.read(4), int.from_bytes(stream.read(4), "little")
    if signature == b"RIFF" and file.stat().st_size < stated_size:
        raise InputError(TRUNCATED_MESSAGE)
    try:
        rate_hz, samples = wavfile.read(file)
    except ValueError as error:
        if encoding := re.match(r"Unknown wave file format: ([A-Z]\w+)", str(error)):
            raise InputError(f"the WAV encoding {encoding[1]} is not supported. Save it as PCM.") from error
        raise
    if not rate_hz or not samples.size:
        raise InputError(f"the file is corrupt: it has {len(samples)} samples at {rate_hz} Hz. Export it again.")
    channels = samples.reshape(len(samples), -1).T
    if samples.dtype.kind != "f":
        low, high = np.iinfo(samples.dtype).min, np.iinfo(samples.dtype).max
        scaled = (channels - np.float32((low + high + 1) / 2)) / np.float32((high - low + 1) / 2)
        channels = mask_clipped_samples(scaled, channels)
    time_axis = TimeAxis(1 / rate_hz)
    return Contents("WAV", [Variable(f"channel {n}", row, "", n, time_axis) for n, row in enumerate(channels, 1)])


WAV = Reader(name="wav", matches=matches_wav, read=read_wav)
