"""The ``preprocess`` stage of all array methods: from waveforms to dispersion-compensated residuals."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from wavelocus import schema
from wavelocus.families.array.back_wall import find_back_wall
from wavelocus.families.array.calibration import AmplitudeReference, Calibration
from wavelocus.families.array.compensation import ExcitedMode, MainLobe
from wavelocus.families.array.mode_fit import fit_modes
from wavelocus.schema import Array
from wavelocus.signals.channel_validation import ChannelFault, compute_masked_quantile, format_faults
from wavelocus.signals.detection import detect_change
from wavelocus.signals.time_zero import advance_traces, format_late_burst

NEGLIGIBLE_NOISE_RATIO = 0.002
"""A path with less noise than this fraction of the direct waves' peak is never excluded as noisy."""
FEATURE_DIMS = {
    "profile": ("case", "path", "distance", "part"),
    "spectrum": ("case", "path", "frequency", "part"),
    "window_us": ("case", "path", "bound"),
    "back_wall_us": ("case", "path"),
    "mode_name": ("case", "mode"),
    "mode_delay_us": ("case", "mode"),
    "mode_wavenumber": ("case", "mode", "frequency"),
}
"""Of the features that have more than one value for each case."""


def compute_features(waveforms: xr.Dataset, calibration: Calibration) -> xr.Dataset:
    """Subtract the baseline, or else gate the direct waves, and compensate the dispersion.

    Returns
    -------
    profile, spectrum
        Each path's residual against distance in the imaged mode, and against frequency, relative to the direct waves'
        peak. ``part`` is real and imaginary.
    window_us
        The start and end of each path's valid samples, from the burst's centre; empty for an excluded path.
    back_wall_mm, back_wall_us
        The depth of a block's back wall, and the start of its echo on each path; NaN and infinity without one.
        ``spectrum`` ends there, but ``profile`` does not.
    hole_strength
        As in ``AmplitudeReference``.
    stretch, change_index
        The time stretch and the largest path index relative to the baseline; zero without one.
    mode_name, mode_delay_us, mode_wavenumber
        Only where each case fits its own modes. An absent mode has an empty name, and a failed fit has no modes.
    """
    traces, notes = waveforms.variables["waveform"].values, schema.get_notes(waveforms)
    variables: dict[str, Any] = {}
    for index, temperature_c in enumerate(schema.get_temperatures_c(waveforms)):
        features, case_notes = _preprocess_case(traces[index], temperature_c, calibration)
        notes[index] += case_notes
        for name, value in features.items():
            if not index:
                variables[name] = np.empty((len(traces), *np.shape(value)), np.asarray(value).dtype)
            variables[name][index] = value
    variables = {name: (FEATURE_DIMS.get(name, "case"), values) for name, values in variables.items()}
    return make_case_dataset(variables | {"notes": schema.pack_notes(notes)}, waveforms, calibration.profile_coords)


def make_case_dataset(variables: Mapping[str, tuple[Any, ...]], cases: xr.Dataset, axes: xr.Coordinates) -> xr.Dataset:
    """A dataset on ``axes`` and the ``case`` of ``cases``. Reusing their indexes halves the time to construct it."""
    coords = xr.Coordinates(
        {"case": cases.variables["case"], **axes.variables}, {"case": cases.xindexes["case"], **axes.xindexes}
    )
    return xr.Dataset({name: xr.Variable(*parts, fastpath=True) for name, parts in variables.items()}, coords)  # type: ignore[misc]


def get_complex_feature(features: xr.Dataset, name: str) -> Array:
    """The variable ``name`` with its dimension ``part`` merged into complex values."""
    return np.ascontiguousarray(features.variables[name].values, np.float32).view(np.complex64)[..., 0]


def split_complex(values: Array) -> Array:
    """Convert complex ``values`` to ``[..., (real, imaginary)]`` in single precision."""
    return np.ascontiguousarray(values, np.complex64)[..., None].view(np.float32)


def decode_modes(features: xr.Dataset, index: int, lobe: MainLobe) -> list[ExcitedMode]:
    """The modes that were fitted to the case at ``index``."""
    columns = (features.variables[name].values[index] for name in ("mode_name", "mode_wavenumber", "mode_delay_us"))
    return [
        ExcitedMode.from_wavenumber(name, wavenumber, lobe, float(delay_us))
        for name, wavenumber, delay_us in zip(*columns, strict=True)
        if name
    ]


def _encode_modes(modes: list[ExcitedMode], calibration: Calibration) -> dict[str, Array]:
    shape = len(calibration.modes), len(calibration.lobe.omega)
    names, delays_us, wavenumbers = np.full(shape[0], "", object), np.full(shape[0], np.nan), np.full(shape, np.nan)
    for index, mode in enumerate(modes):
        names[index], delays_us[index], wavenumbers[index] = mode.name, mode.delay_us, mode.wavenumber
    return {"mode_name": names, "mode_delay_us": delays_us, "mode_wavenumber": wavenumbers}


def _preprocess_case(traces: Array, temperature_c: float, calibration: Calibration) -> tuple[dict[str, Any], list[str]]:
    """The features and the notes of one case."""
    setup, lobe, delay_notes = calibration.setup, calibration.lobe, []
    # A baseline that starts on time is the reference for its cases, in `detect_change`.
    needs_time_zero = not calibration.baseline or calibration.baseline_delay_us
    if needs_time_zero and (late_count := calibration.count_late_samples(traces)):
        traces = advance_traces(traces, late_count)
        reference = "the baseline's" if calibration.baseline else "time zero"
        delay_notes.append(format_late_burst(late_count * setup.sampling.step_us, reference))
    record = calibration.preprocessor(traces)
    fit, compensation = calibration.fit, calibration.compensation
    features: dict[str, Any] = {"stretch": 0.0, "change_index": 0.0}
    if calibration.baseline:
        change = detect_change(record, calibration.baseline, temperature_c=temperature_c)
        features = {"stretch": float(change.alignment.stretch), "change_index": float(change.path_indices.max())}
        signals, notes, amplitudes = change.residual, change.notes, calibration.baseline_amplitudes
        window_us = _find_valid_windows(change.valid, lobe)
    else:
        signals, notes, modes = record.signals, list(format_faults(setup.path_names, record.faults)), calibration.modes
        window_us = _find_valid_windows(record.usable_samples, lobe)
        if calibration.fits_each_case:
            if fit := fit_modes(setup, lobe, signals, record.usable & np.isinf(window_us[:, 0])):
                modes = fit.modes
                compensation = modes[0].make_compensation_matrix(calibration.step_mm, calibration.max_distance_mm)
            else:
                notes.append("The direct waves fit no plate mode, so the speeds are nominal.")
            features |= _encode_modes(modes if fit else [], calibration)
        amplitudes = AmplitudeReference.from_signals(signals, calibration.layout, modes[0])
        window_us = calibration.gate_direct_waves(window_us, modes)

    margin_us = np.minimum(lobe.time_us - window_us[:, :1], window_us[:, 1:] - lobe.time_us)
    is_empty = window_us[:, 1] <= np.maximum(window_us[:, 0], 0)
    is_noisy = _find_noise_dominated_paths(signals, (margin_us > 0) & ~is_empty[:, None], amplitudes.peak)
    is_excluded = (is_empty | is_noisy)[:, None]
    tapered = np.where(is_excluded, 0, signals * _compute_taper(margin_us, lobe))
    tapered *= (fit.polarity if fit else np.ones(1)) / amplitudes.peak
    spectra = lobe.compute_spectra(tapered)
    features |= {"profile": split_complex(spectra @ compensation), "back_wall_mm": np.nan}
    features["back_wall_us"] = np.full(len(spectra), np.inf)
    # A plane reflector that the baseline lacks is a defect.
    wall = calibration.baseline_back_wall
    if not calibration.baseline:
        wall = find_back_wall(calibration.layout, calibration.area, calibration.modes[0], spectra)
    if wall:
        spectra = lobe.compute_spectra(tapered * _compute_taper(wall.start_us[:, None] - lobe.time_us, lobe))
        features |= {"back_wall_mm": wall.depth_mm, "back_wall_us": wall.start_us}
    features |= {
        "spectrum": split_complex(spectra),
        "window_us": np.where(is_excluded, 0, window_us),
        "hole_strength": amplitudes.hole_strength,
    }
    return features, [*delay_notes, *notes, *format_faults(setup.path_names, is_noisy * int(ChannelFault.NOISY))]


def _compute_taper(margin_us: Array, lobe: MainLobe) -> Array:
    """1 inside a window, where ``margin_us`` is positive, and falling to 0 a quarter of a burst outside it."""
    return np.clip(1 + 4 * margin_us / lobe.duration_us, 0, 1)


def _find_valid_windows(valid: Array, lobe: MainLobe) -> Array:
    """``[path, (start, end)]`` in µs: each path's longest run of ``valid[path, time]``."""
    time_us = lobe.time_us
    indices = np.arange(1, len(time_us) + 1)
    run_lengths = indices - np.maximum.accumulate(indices * ~valid, axis=1)
    last = run_lengths.argmax(axis=1)
    first = np.minimum(last + 1 - run_lengths.max(axis=1), last)
    end_us = np.minimum(time_us[last], time_us[-1] - lobe.duration_us / 4)
    return np.column_stack([np.where(first > 0, time_us[first], -np.inf), end_us])


def _find_noise_dominated_paths(signals: Array, valid: Array, peak: float) -> Array:
    """``[path]``: whether a path adds more than twice the noise power of all paths at the median level."""
    power, valid = np.abs(signals[:, ::4]) ** 2, valid[:, ::4]
    noise_power, has_samples = compute_masked_quantile(power, valid, 0.25), np.count_nonzero(valid, axis=1) > 0
    if not has_samples.any():
        return has_samples
    median_power = np.sort(noise_power[has_samples])[has_samples.sum() // 2]
    return noise_power > max(2 * len(noise_power) * median_power, (NEGLIGIBLE_NOISE_RATIO * peak) ** 2)
