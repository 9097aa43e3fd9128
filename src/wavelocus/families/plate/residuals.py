"""The ``preprocess`` stage of all plate methods: each path's residual against the baseline, and its statistics."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from wavelocus import schema
from wavelocus.families.plate.calibration.plate_calibration import PlateCalibration
from wavelocus.families.plate.transmission import measure_direct_wave_changes
from wavelocus.schema import Array
from wavelocus.signals.detection import detect_change


class _CaseFeatures(NamedTuple):
    """One case's numeric variables. Signals are ``[path, time]``, and the other arrays ``[path]``."""

    signal: Array
    reference: Array
    residual: Array
    quadrature: Array
    """The imaginary part of the analytic residual."""
    envelope: Array
    valid: Array
    has_signal: Array
    """Whether the path counts for the verdict."""
    usable: Array
    """Whether it also counts for positions."""
    damage_index: Array
    direct_wave_change: Array
    noise_power: Array
    response_error: Array
    gain: Array
    delay_us: Array
    stretch: float


def preprocess(waveforms: xr.Dataset, calibration: PlateCalibration) -> xr.Dataset:
    """Align each case to the baseline and subtract it (Eq. 4 to 6). The features are on the baseline's time axis.

    ``sensitivity_limit(case)`` is empty, or states why a small residual would not rule out damage.
    """
    notes, cases, sensitivity_limits = schema.get_notes(waveforms), [], []
    rows = zip(waveforms["waveform"].values, schema.get_temperatures_c(waveforms), notes, strict=True)
    for traces, temperature_c, case_notes in rows:
        case, channel_notes, sensitivity_limit = _compare_with_baseline(traces, temperature_c, calibration)
        cases.append(case)
        case_notes.extend(channel_notes)
        sensitivity_limits.append(sensitivity_limit or "")
    variables: dict[str, tuple[Any, Array]] = {
        "notes": schema.pack_notes(notes),
        "sensitivity_limit": ("case", schema.make_text_array(sensitivity_limits)),
    }
    for name in _CaseFeatures._fields:
        values = np.array([getattr(case, name) for case in cases])
        is_signal = values.ndim > 2 and values.dtype != bool
        variables[name] = ("case", "path", "time")[: values.ndim], values.astype(np.float32) if is_signal else values
    coords = {name: waveforms.variables[name] for name in ("case", "source", "receiver")}
    return xr.Dataset(variables, coords | {"time": ("time", calibration.filter.time_us * 1e-6, {"units": "s"})})


def _compare_with_baseline(
    traces: Array, temperature_c: float, calibration: PlateCalibration
) -> tuple[_CaseFeatures, list[str], str | None]:
    baseline, options = calibration.baseline, calibration.options
    change = detect_change(
        baseline.preprocessor(traces),
        baseline,
        temperature_c=temperature_c,
        drift=options.steadiness_pct and options.steadiness_pct / 100,
        start_us=options.gate_us[0] if options.gate_us else 0,
    )
    alignment = change.alignment
    features = _CaseFeatures(
        signal=np.where(change.usable[:, None], alignment.aligned, change.record.signals).real,
        reference=alignment.expected.real,
        residual=change.residual.real,
        quadrature=change.residual.imag,
        envelope=np.abs(change.residual),
        valid=change.valid,
        has_signal=change.usable,
        usable=change.usable & calibration.is_path_modelled,
        damage_index=change.path_indices,
        direct_wave_change=measure_direct_wave_changes(change, calibration),
        noise_power=change.noise_power,
        response_error=change.response_error,
        gain=np.copysign(np.abs(alignment.gain), alignment.gain.real),
        delay_us=alignment.delay_us,
        stretch=alignment.stretch,
    )
    return features, change.notes, change.inconclusive_reason
