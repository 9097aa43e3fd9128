"""The ``preprocess`` stage: compress each case's traces, calibrate them, and form the views to inspect.

A *view* is one frequency's echoes from one side of the rings, or from both where the sides cannot be separated.
Features have ``notes``, and for each view a variable for each field of ``TraceCalibration`` and the compressed
``envelope(case, step)``. The names of all views but the first have a suffix.
"""

from collections.abc import Iterator, Sequence
from math import isnan
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from wavelocus import schema
from wavelocus.families.tube.calibration import Calibration
from wavelocus.families.tube.focusing import make_ramp
from wavelocus.families.tube.monitoring import compute_baseline, compute_change_indices
from wavelocus.families.tube.segments import merge_record
from wavelocus.families.tube.trace_calibration import (
    END_CLUTTER_BURSTS,
    MIN_DIRECT_RATIO,
    MIN_END_SNR,
    TraceCalibration,
    calibrate_trace,
)
from wavelocus.schema import Array
from wavelocus.signals.channel_validation import ChannelFault, format_faults
from wavelocus.signals.detection import ChangeDetection, detect_change
from wavelocus.signals.preprocess import Record

CORRECTED_FAULTS = ChannelFault.SPIKES | ChannelFault.TONE
"""Always reported. Trace calibration reports the other faults, and only if they affect the gate."""


class CalibratedCase(NamedTuple):
    """Paths are those between whole rings."""

    record: Record
    signals: Array
    """``[path, order, step]``, compressed."""
    baseline: Array | None
    """Likewise, at the case's gain, trigger and temperature."""
    envelopes: Array
    """``[path, step]``, of order 0."""
    traces: Sequence[TraceCalibration]
    warnings: Sequence[list[str]]
    """Both have an item for each path."""
    trace: TraceCalibration
    """That of the first path with the highest validity."""
    length_mm: float
    change: ChangeDetection | None
    """None without a baseline."""
    notes: list[str]
    """Without the warnings of ``trace``."""


class CompressedSignals(NamedTuple):
    """The variables of one view that ``preprocess_compressed`` returns, on ``(case, step)``."""

    signal_real: Array
    signal_imag: Array
    """The analytic signal of order 0, after baseline subtraction and dispersion compensation."""
    envelope: Array
    recorded_envelope: Array
    """Without baseline subtraction."""
    baseline_envelope: Array
    ahead_envelope: Array
    behind_envelope: Array
    """A second path's envelope for the reflector ahead of the rings, or behind them, that each step corresponds to."""
    flexural_real: Array
    flexural_imag: Array
    flexural_baseline_envelope: Array
    """These three are on ``(case, order, step)``, for the orders 1, -1, 2, -2, … that the segments resolve."""

    def compute_flexural_envelope(self) -> Array:
        """Return the RMS of the orders ±1."""
        return np.sqrt(np.mean(self.flexural_real[:2].astype(float) ** 2 + self.flexural_imag[:2] ** 2, axis=0))

    def stack_orders(self) -> Array:
        """Return the analytic signals ``[order, step]``, order 0 first."""
        real, imag = (
            np.vstack([self.signal_real, self.flexural_real]),
            np.vstack([self.signal_imag, self.flexural_imag]),
        )
        return real + 1j * imag.astype(float)


class View(NamedTuple):
    trace: TraceCalibration
    warnings: list[str]
    recorded: Array | None = None
    baseline: Array | None = None
    """Both ``[order, step]``. The flexural orders are there only if they are focused."""


def list_views(calibration: Calibration) -> list[tuple[Calibration, str]]:
    """Return the calibration of each view's frequency, and the suffix of its variables."""
    return [
        (band, f"_{band.setup.excitation.frequency_khz:g}khz" * (band is not calibration) + side)
        for band in calibration.bands
        for side in ("", "_behind")[: band.side_count]
    ]


def calibrate_cases(waveforms: xr.Dataset, calibration: Calibration) -> Iterator[CalibratedCase]:
    compressor, samples = calibration.compressor, waveforms.variables["waveform"].values
    is_subset = len(calibration.path_indices) < samples.shape[1]
    # A study has one recorded drive, which cannot be that of several frequencies.
    drive = waveforms.variables["drive"].values if "drive" in waveforms.variables and not is_subset else None
    records = calibration.preprocessor.process_cases(samples[:, calibration.path_indices] if is_subset else samples)
    has_segments = len(calibration.path_indices) > len(calibration.rings)
    reported_faults = CORRECTED_FAULTS | (ChannelFault.UNUSABLE if has_segments else 0)
    metadata = _get_lengths_mm(waveforms, calibration), schema.get_temperatures_c(waveforms)
    for record, length_mm, temperature_c in zip(records, *metadata, strict=True):
        change = None
        if calibration.baseline:
            change = detect_change(record, calibration.baseline, temperature_c=temperature_c)
            record = change.record
        path_names = calibration.recorded_setup.path_names
        notes = list(change.notes if change else format_faults(path_names, record.faults & reported_faults))
        signals = compressor.compress_traces(record.traces, drive)
        baseline = compute_baseline(signals, change, drive, calibration) if change else None
        if has_segments:
            echoes = signals[:, _find_first_echo_step(signals, calibration) :: compressor.filter.stride // 2]
            weights = calibration.segments.compute_weights(
                record, echoes, compressor.burst_steps // compressor.filter.stride
            )
            record, signals = merge_record(record, weights[:, 0]), weights @ signals
            baseline = None if baseline is None else weights @ baseline
        else:
            signals, baseline = signals[:, None], None if baseline is None else baseline[:, None]
        envelopes = np.abs(signals[:, 0])
        results = [calibrate_trace(calibration, record, *indexed, length_mm) for indexed in enumerate(envelopes)]
        traces, warnings = zip(*results, strict=True)
        selected = max(range(len(traces)), key=lambda index: traces[index].validity)
        notes += [
            f"Path {name}: {warnings[index][0]}"
            for index, name in enumerate(calibration.setup.path_names)
            if index != selected and not traces[index].validity
        ]
        trace = traces[selected]._replace(path_index=selected)
        yield CalibratedCase(record, signals, baseline, envelopes, traces, warnings, trace, length_mm, change, notes)


def preprocess_compressed(waveforms: xr.Dataset, calibration: Calibration) -> xr.Dataset:
    """Return features with the variables of ``CompressedSignals``, which are zero for an invalid view."""
    variables: dict[str, Any] = {}
    notes, suffixes = schema.get_notes(waveforms), (suffix for _, suffix in list_views(calibration))
    for band in calibration.bands:
        prefix = f"At {band.setup.excitation.frequency_khz:g} kHz: " * bool(calibration.other_bands)
        outputs: list[list[tuple[TraceCalibration, CompressedSignals]]] = [[] for _ in range(band.side_count)]
        for case_notes, case in zip(notes, calibrate_cases(waveforms, band), strict=True):
            views = [*_form_views(case, band), View(TraceCalibration(), [])]
            for output, view in zip(outputs, views, strict=False):
                output.append(_finish_view(view, case, band))
                case.notes.extend(view.warnings)
            case_notes += [prefix + note for note in dict.fromkeys(case.notes)]
        for output, suffix in zip(outputs, suffixes, strict=False):
            traces, signals = zip(*output, strict=True)
            variables |= _encode_traces(traces, suffix)
            for name, rows in zip(CompressedSignals._fields, zip(*signals, strict=True), strict=True):
                dims = ("case", *[f"order{suffix}"] * (rows[0].ndim - 1), f"step{suffix}")
                if rows[0].size:
                    variables[name + suffix] = dims, np.array(rows, np.float32)
    return _build_features(waveforms, notes, variables)


def preprocess_gated(waveforms: xr.Dataset, calibration: Calibration) -> xr.Dataset:
    """Return features with ``gated_trace(case, sample)``: relative to a free end's echo, and zero outside the gate."""
    sampling, padding_us, case_count = calibration.setup.sampling, calibration.burst_us / 4, waveforms.sizes["case"]
    gated = np.zeros((case_count, sampling.samples), np.float32)
    envelopes = np.zeros((case_count, len(calibration.compressor.time_us)), np.float32)
    traces, notes = [], schema.get_notes(waveforms)
    for index, case in enumerate(calibrate_cases(waveforms, calibration)):
        trace = case.trace
        if trace.validity:
            bounds_us = trace.gate_start_us - padding_us, trace.gate_stop_us + padding_us
            gate = slice(*(max(int((time_us - sampling.start_us) / sampling.step_us), 0) for time_us in bounds_us))
            samples, envelopes[index] = case.record.traces[trace.path_index, gate], case.envelopes[trace.path_index]
            gated[index, gate] = (samples - samples.mean()) * (1 / trace.get_full_scale(envelopes[index]))
        traces.append(trace)
        notes[index] += [*case.notes, *case.warnings[trace.path_index]]
    variables = {"gated_trace": (("case", "sample"), gated), "envelope": (("case", "step"), envelopes)}
    return _build_features(waveforms, notes, variables | _encode_traces(traces))


def decode_traces(features: xr.Dataset, suffix: str = "") -> list[TraceCalibration]:
    variables, defaults = features.variables, TraceCalibration()._asdict()
    columns = [map(type(default), variables[name + suffix].values.tolist()) for name, default in defaults.items()]
    return list(map(TraceCalibration, *columns))


def decode_signals(features: xr.Dataset, suffix: str = "") -> list[CompressedSignals]:
    variables = features.variables
    no_orders = variables["envelope" + suffix].values[:, None][:, :0]
    columns = (
        variables[n + suffix].values if n + suffix in variables else no_orders for n in CompressedSignals._fields
    )
    return list(map(CompressedSignals, *columns))


def _encode_traces(traces: Sequence[TraceCalibration], suffix: str = "") -> dict[str, Any]:
    return {
        name + suffix: ("case", np.array([getattr(trace, name) for trace in traces], np.asarray(default).dtype))
        for name, default in TraceCalibration()._asdict().items()
    }


def _build_features(waveforms: xr.Dataset, notes: list[list[str]], variables: dict[str, Any]) -> xr.Dataset:
    return xr.Dataset({**variables, "notes": schema.pack_notes(notes)}, {"case": waveforms.variables["case"].values})


def _get_lengths_mm(waveforms: xr.Dataset, calibration: Calibration) -> list[float]:
    """Return each case's ``length_mm``, else the study's, else NaN."""
    lengths_mm = waveforms.variables["length_mm"].values if "length_mm" in waveforms.variables else np.nan
    lengths_mm = np.broadcast_to(np.asarray(lengths_mm, float), waveforms.sizes["case"])
    return np.where(lengths_mm > 0, lengths_mm, calibration.tube.length_mm or np.nan).tolist()


def _find_first_echo_step(signals: Array, calibration: Calibration) -> int:
    """Return a step after the direct wave of every path, whose near field is not axisymmetric."""
    compressor, gap_mm = calibration.compressor, max(rings.gap_mm for rings in calibration.rings)
    power = np.sum(np.abs(signals) ** 2, axis=0)
    onset = min(int(np.argmax(power > MIN_DIRECT_RATIO**2 * power.max())), len(power) // 2)
    direct_steps = gap_mm / calibration.speed_range[0] / compressor.step_us
    return min(onset + round(direct_steps) + 2 * compressor.burst_steps, len(power) - compressor.burst_steps)


def _form_views(case: CalibratedCase, calibration: Calibration) -> list[View]:
    """Return the views from ahead and from behind if the sides can be separated, else the one of the best path."""
    if calibration.side_count > 1 and any(calibration.path_sides):
        sides = [side for side in (1, -1) if side in calibration.path_sides]
        paths = ([index for index, other in enumerate(calibration.path_sides) if other == side] for side in sides)
        best = (max(indices, key=lambda index: case.traces[index].validity) for indices in paths)
        return [_select_path(case, index, calibration) for index in best]
    # With both sides in one trace, the echo that was taken for an end gives no reliable speed.
    speed = calibration.nominal_speed_mm_us or case.trace.speed_mm_us
    views = _separate_sides(case, speed, calibration) if calibration.side_count > 1 and case.trace.validity else []
    if views and not calibration.nominal_speed_mm_us:
        views = _separate_sides(case, views[0].trace.speed_mm_us, calibration)
    return views or [_select_path(case, case.trace.path_index, calibration)]


def _select_path(case: CalibratedCase, index: int, calibration: Calibration) -> View:
    trace = case.traces[index]
    if not trace.validity:
        return View(trace, case.warnings[index])
    side = trace.side or (-1 if trace.far_end_mm < trace.rings.midpoint_mm else 1)
    recorded, baseline = (
        None if signals is None else _focus_paths(signals, [index], trace, calibration, side)[0]
        for signals in (case.signals, case.baseline)
    )
    return View(trace, case.warnings[index], recorded, baseline)


def _separate_sides(case: CalibratedCase, speed: float, calibration: Calibration) -> list[View]:
    """Return a view of each side, or none if the rings' spacing or an end next to them does not allow it."""
    assert calibration.focuser is not None
    trace, paths = case.trace, [index for index, other in enumerate(case.traces) if other.validity]
    leakage = calibration.focuser.compute_leakage([calibration.rings[index] for index in paths], speed)
    is_at_end = trace.compute_arrival_us(trace.near_end_mm) < trace.gate_start_us + 2 * calibration.burst_us
    if leakage is None or is_at_end:
        return []
    envelopes, gains = _compute_side_envelopes(case, speed, calibration)

    def calibrate_side(index: int, fallback_speed: float) -> tuple[TraceCalibration, list[str]]:
        arguments = envelopes[index], case.length_mm, (1, -1)[index], fallback_speed
        return calibrate_trace(calibration, case.record, trace.path_index, *arguments)

    results = [calibrate_side(index, speed) for index in range(2)]
    # The more distant of the stated ends gives the more accurate speed.
    best = max((each for each, _ in results), key=lambda each: each.far_end_us if each.is_speed_measured else 0)
    results = [
        result if result[0].is_speed_measured else calibrate_side(index, best.speed_mm_us)
        for index, result in enumerate(results)
    ]
    if not all(each.validity for each, _ in results):
        return []
    recorded, baseline = (
        None if each is None else _focus_paths(each / gains, paths, best, calibration)
        for each in (case.signals, case.baseline)
    )
    assert recorded is not None
    results = [
        (each._replace(opposite_leakage=leakage.opposite, crossing_leakage=leakage.crossing), warnings)
        for each, warnings in results
    ]
    return [View(*results[index], recorded[index], None if baseline is None else baseline[index]) for index in range(2)]


def _compute_side_envelopes(case: CalibratedCase, speed: float, calibration: Calibration) -> tuple[Array, Array]:
    """Return the envelopes ``[side, step]`` of order 0, and the gains ``[path, 1, 1]`` that balance the paths."""
    assert calibration.focuser is not None
    paths = [index for index, trace in enumerate(case.traces) if trace.validity]
    rings, signals = [calibration.rings[index] for index in paths], case.signals[paths, 0]
    gains, start = np.ones((len(case.traces), 1, 1), np.complex64), _find_first_echo_step(signals, calibration)
    gains[paths, 0, 0] = calibration.focuser.estimate_path_gains(signals, rings, speed, start)
    gains /= gains[case.trace.path_index]
    focused = _focus_paths(case.signals[:, :1] / gains, paths, case.trace._replace(speed_mm_us=speed), calibration)
    return np.abs(focused[:, 0]), gains


def _focus_paths(
    signals: Array, paths: list[int], trace: TraceCalibration, calibration: Calibration, side: int | None = None
) -> Array:
    """Return ``[side, order, step]`` from the ``paths`` of ``signals[path, order, step]``, at the rings of ``trace``.

    Order 0 keeps the direct wave of that trace. The flexural orders are dropped unless all ``paths`` have them.
    """
    own = signals[trace.path_index]
    order_count = len(own) if np.abs(signals[paths, -1]).max(axis=-1).all() else 1
    if calibration.focuser is None or (side and order_count == 1):
        return own[None, :1]
    time_us, direct_us = calibration.compressor.time_us, trace.direct_us
    direct_us += max(calibration.rings[index].gap_mm - trace.rings.gap_mm for index in paths) / trace.speed_mm_us
    ramp = make_ramp(2 * (time_us - direct_us) / calibration.burst_us - 1)
    focused = calibration.focuser.focus_orders(
        signals[paths, :order_count]
        * (ramp * make_ramp(4 * (time_us[-1] - time_us) / calibration.burst_us)).astype(np.float32),
        calibration.segments.orders[:order_count],
        [calibration.rings[index] for index in paths],
        reference_mm=trace.rings.midpoint_mm,
        speed=trace.speed_mm_us,
        origin_us=trace.origin_us,
        side=side,
    )
    focused[:, 0] += (1 - ramp) * own[0]
    return focused


def _finish_view(
    view: View, case: CalibratedCase, calibration: Calibration
) -> tuple[TraceCalibration, CompressedSignals]:
    """Subtract the baseline, if that reduces the gated energy, and add the change from it to the view's trace."""
    trace, recorded, change = view.trace, view.recorded, case.change
    signals = np.zeros((len(calibration.segments.orders), len(calibration.compressor.time_us)), np.complex64)
    baseline, second_path = np.zeros_like(signals), np.zeros((2, signals.shape[1]))
    if change:
        indices = compute_change_indices(change, calibration)
        trace = trace._replace(change_index=indices[np.isin(calibration.path_sides, (0, trace.side))].max(initial=0))
    if recorded is not None:
        mask, order_count = trace.compute_search_mask(calibration), len(recorded)
        is_subtracted = view.baseline is not None and bool(
            np.linalg.norm((recorded - view.baseline)[:, mask]) < np.linalg.norm(recorded[:, mask])
        )
        if is_subtracted:
            baseline[:order_count] = view.baseline
        signals[:order_count] = recorded - baseline[:order_count]
        trace = trace._replace(is_baseline_subtracted=is_subtracted, has_flexural_orders=order_count > 1)
        if order_count > 1 and trace.lossless_amplitude > 0 and not is_subtracted:
            direct = np.abs(
                case.signals[trace.path_index, :, max(calibration.compressor.get_step_index(trace.direct_us), 0)]
            )
            trace = trace._replace(source_asymmetry=float(direct[1:].max() / (direct[0] + 1e-30)))
        if order_count == 1:
            signals[0], trace = _compensate_dispersion(signals[0], recorded[0], trace, calibration)
        if not trace.side:
            second_path += _sample_second_path(case, calibration)
    return trace, CompressedSignals(
        signals[0].real,
        signals[0].imag,
        np.abs(signals[0]),
        np.abs(signals[0] + baseline[0]),
        np.abs(baseline[0]),
        second_path[0],
        second_path[1],
        signals[1:].real,
        signals[1:].imag,
        np.abs(baseline[1:]),
    )


def _compensate_dispersion(
    signal: Array, recorded: Array, trace: TraceCalibration, calibration: Calibration
) -> tuple[Array, TraceCalibration]:
    """Remove from ``signal`` the dispersion of the far end's echo in ``recorded``, unless clutter distorts it."""
    if isnan(trace.far_end_us):
        return signal, trace
    compressor, burst_steps = calibration.compressor, calibration.compressor.burst_steps
    start, stop = compressor.get_step_index(trace.origin_us), compressor.get_step_index(trace.far_end_us)
    clutter = np.abs(recorded[max(stop - END_CLUTTER_BURSTS * burst_steps, 0) : stop])
    if trace.far_end_amplitude < MIN_END_SNR * np.sort(clutter)[len(clutter) // 2]:
        return signal, trace
    signal = compressor.remove_chirp(signal, compressor.estimate_chirp(recorded, stop), start, stop)
    amplitude = float(np.abs(signal[stop - burst_steps // 2 : stop + burst_steps // 2]).max())
    return signal, trace._replace(far_end_amplitude=max(trace.far_end_amplitude, amplitude))


def _sample_second_path(case: CalibratedCase, calibration: Calibration) -> Array:
    """Return the ahead and behind envelopes of the valid path with the most distant midpoint.

    If that is too near to resolve them, return what phase can separate, which may be good enough for a strong echo.
    """
    time_us, trace = calibration.compressor.time_us, case.trace
    offsets_mm = [
        abs(other.rings.midpoint_mm - trace.rings.midpoint_mm) if other.validity else 0 for other in case.traces
    ]
    if 4 * max(offsets_mm) < trace.speed_mm_us * calibration.burst_us:
        is_separable = calibration.focuser and max(offsets_mm) > 0
        return _compute_side_envelopes(case, trace.speed_mm_us, calibration)[0] if is_separable else np.zeros(1)
    second = case.traces[int(np.argmax(offsets_mm))]
    positions_mm = np.array([trace.locate_echo_mm(time_us, direction) for direction in (1, -1)])
    envelope = np.where(second.compute_search_mask(calibration), case.envelopes[second.path_index], np.nan)
    return np.interp(second.compute_arrival_us(positions_mm), time_us, envelope)
