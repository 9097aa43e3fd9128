"""The datasets that pass between stages.

Waveforms
    ``waveform(case, path, time)``, float32, with NaN for a sample that is missing or out of the instrument's range.
    ``case`` holds ids, and ``source`` and ``receiver`` on ``path`` hold sensor names, all as text. ``time`` is evenly
    spaced, in seconds, and zero at the start of the drive burst. Optional: ``drive(time)``, the recorded burst, and
    per case ``notes``, ``measured_at``, ``temperature_c`` and a tube's ``length_mm``.

Features, images
    Each method chooses its own variables, with ``case`` as the first dimension of every one. Images hold
    ``image(case, y, x)``, or ``image(case, distance)`` for a tube, on coordinates in millimetres.

``notes(case)`` holds messages for the user about a case, one sentence on each line.

Inside the numerical code lengths are in mm, times in µs, speeds in mm/µs and frequencies in MHz.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


def make_waveforms(
    traces: ArrayLike, *, cases: Sequence[str], paths: Sequence[tuple[str, str]], time_us: ArrayLike, units: str = "V"
) -> xr.Dataset:
    """Wrap ``traces[case, path, time]`` as a waveforms dataset."""
    sources, receivers = zip(*paths, strict=True)
    return xr.Dataset(
        {"waveform": (("case", "path", "time"), np.asarray(traces, np.float32), {"units": units})},
        coords={
            "case": make_text_array(cases),
            "source": ("path", make_text_array(sources)),
            "receiver": ("path", make_text_array(receivers)),
            "time": ("time", np.asarray(time_us) * 1e-6, {"units": "s"}),
        },
    )


def make_text_array(values: Iterable[object]) -> Array:
    """Strings as an object array, the form that zarr and NetCDF both store at any length."""
    return np.array([str(value) for value in values], dtype=object)


def pack_notes(notes: Iterable[Iterable[str]]) -> tuple[str, Array]:
    """A ``notes`` variable from each case's sentences."""
    return "case", make_text_array("\n".join(sentences) for sentences in notes)


def get_notes(dataset: xr.Dataset) -> list[list[str]]:
    """Each case's sentences."""
    if "notes" not in dataset.variables:
        return [[] for _ in range(dataset.sizes["case"])]
    return [str(lines).splitlines() for lines in dataset.variables["notes"].values]


def get_temperatures_c(dataset: xr.Dataset) -> Array:
    """Each case's stated temperature; NaN where it has none."""
    stated = dataset.variables["temperature_c"].values if "temperature_c" in dataset.variables else np.nan
    return np.broadcast_to(np.asarray(stated, float), dataset.sizes["case"])
