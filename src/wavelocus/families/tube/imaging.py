"""The ``form_image`` stage of all tube methods: the trace against distance, and the unrolled wall."""

from collections.abc import Sequence
from math import nan
from typing import Any

import numpy as np
import xarray as xr

from wavelocus.families.tube.calibration import Calibration
from wavelocus.families.tube.preprocessing import decode_signals, decode_traces, list_views
from wavelocus.families.tube.trace_calibration import TraceCalibration
from wavelocus.findings import Detection
from wavelocus.schema import Array

ANGLES_DEG = np.arange(0.0, 360, 10)
VARIABLES = {
    "image": (("case", "distance"), {"units": "%", "long_name": "Reflection (% of a free end)"}),
    "limit": (("case", "distance"), {"units": "%"}),
    "wall": (("case", "angle", "distance"), {"units": "%", "long_name": "Local reflection (%)"}),
}


def form_image(
    features: xr.Dataset, detections: Sequence[Detection], calibration: Calibration, model: Any = None
) -> xr.Dataset:
    """Return the envelope against distance as ``image``, in percent of a free end's echo.

    Evidence named ``threshold`` becomes the variable ``limit``, and ``dac`` replaces the trace's own correction. With
    segments, ``wall`` is the sum of the focused orders at each angle. Of several frequencies, each distance shows the
    one with the highest reflection.
    """
    distance_mm = calibration.distance_mm
    coordinates = {"case": features.variables["case"].values, "distance": distance_mm}
    images = {"image": np.full((len(detections), len(distance_mm)), nan, np.float32)}
    if any("threshold" in detection.evidence for detection in detections):
        images["limit"] = images["image"].copy()
    if any(len(band.segments.orders) > 1 for band in calibration.bands):
        images["wall"] = np.repeat(images["image"][:, None], len(ANGLES_DEG), axis=1)
        coordinates["angle"] = ANGLES_DEG
    for band, suffix in list_views(calibration):
        envelopes, orders = features.variables["envelope" + suffix].values, band.segments.orders
        signals = decode_signals(features, suffix) if len(orders) > 1 else []
        for index, (trace, detection) in enumerate(zip(decode_traces(features, suffix), detections, strict=True)):
            if not trace.validity:
                continue
            dac = detection.evidence.get("dac" + suffix)
            dac = trace.compute_dac(band.compressor.time_us, band) if dac is None else dac
            curves = {"image": envelopes[index], "limit": detection.evidence.get("threshold" + suffix)}
            if trace.has_flexural_orders:
                curves["wall"] = np.abs(
                    np.exp(1j * np.outer(np.radians(ANGLES_DEG), orders)) @ signals[index].stack_orders()
                )
            scale = 100 / (dac if dac[0] > 0 else envelopes[index].max())
            curves = {
                name: _resample(scale * values, trace, band, distance_mm)
                for name, values in curves.items()
                if values is not None
            }
            is_shown = np.isfinite(curves["image"]) & ~(curves["image"] < images["image"][index])
            for name, values in curves.items():
                np.copyto(images[name][index], values, where=is_shown)
    return xr.Dataset(
        {name: (VARIABLES[name][0], values, VARIABLES[name][1]) for name, values in images.items()}, coordinates
    )


def _resample(values: Array, trace: TraceCalibration, calibration: Calibration, distance_mm: Array) -> Array:
    """Return ``values[..., step]`` at ``distance_mm``, with NaN beyond the record and on the other side."""
    compressor, offsets_mm = calibration.compressor, distance_mm - trace.rings.midpoint_mm
    positions = (trace.compute_arrival_us(distance_mm) - compressor.start_us) / compressor.step_us
    is_recorded = (positions >= 0) & (positions <= values.shape[-1] - 1)
    is_on_side = (
        trace.side * offsets_mm >= 0 if trace.side else distance_mm >= min(r.midpoint_mm for r in calibration.rings)
    )
    steps = positions.astype(int).clip(0, values.shape[-1] - 2)
    interpolated = values[..., steps] + (positions - steps) * (values[..., steps + 1] - values[..., steps])
    return np.where(is_recorded & is_on_side, interpolated, nan)
