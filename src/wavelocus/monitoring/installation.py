"""Checking an installation from its baseline alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr

from wavelocus import schema
from wavelocus.configs.setup import Setup
from wavelocus.methods.result import Result
from wavelocus.monitoring.sensors import ALL_PATHS, attribute_faults, create_preprocessor, group_paths
from wavelocus.schema import Array
from wavelocus.signals.baseline import fit_baseline
from wavelocus.signals.channel_validation import ChannelFault, format_paths
from wavelocus.signals.detection import MAX_NOISE_RATIO, detect_change
from wavelocus.signals.preprocess import Preprocessor, Record
from wavelocus.signals.tolerance import DRIFT_FLOOR

MIN_RECORD_COUNT = 3
"""With fewer records, the baseline model cannot find an outlier or learn how the structure varies."""
MAX_TEMPERATURE_STEP_K = 5
MAX_PAIR_COUNT = 12
MAX_DIFFERENCE = 2 * DRIFT_FLOOR
WEAK_SENSOR_DB = 12
"""A sensor is weak if even its strongest path is this far below the median path, after correction for length."""
OK = "ok"
NO_BASELINE_ADVICE = (
    f"Record the undamaged structure at least {MIN_RECORD_COUNT} times, and add the files as `baseline`."
)


@dataclass(frozen=True)
class PathCheck:
    name: str
    status: str
    length_mm: float
    snr_db: float | None
    """The peak without crosstalk, relative to one record's noise."""
    repeatability_pct: float | None
    """The RMS difference between neighbouring records after alignment, relative to the signal. None for one record."""


@dataclass(frozen=True)
class SensorCheck:
    name: str
    status: str
    path_count: int
    working_path_count: int
    level_db: float | None
    """The peak of its median path relative to that of all paths, after correction for length."""


@dataclass(frozen=True)
class InstallationCheck:
    """The result of ``check``. Its fields are the keys of ``wavelocus check --json``."""

    ok: bool | None
    """Whether no sensor or path is faulty and the method can judge a recording. None without a baseline."""
    advice: Sequence[str]
    """What to repair, and what to record next."""
    record_count: int = 0
    sensors: Sequence[SensorCheck] = ()
    paths: Sequence[PathCheck] = ()
    repeatability_pct: float | None = None
    """Of the median path."""
    temperatures_c: Sequence[float] = ()
    """The distinct temperatures that the records state, in ascending order."""
    calibration: dict[str, Any] = field(default_factory=dict)
    warnings: Sequence[str] = ()

    @property
    def headline(self) -> str:
        if self.ok is None:
            return "The installation cannot be checked without a baseline"
        return "No fault was found in the installation" if self.ok else "The installation needs attention"

    @property
    def summary(self) -> str:
        sentences = [f"The baseline has {self.record_count} record{'s' * (self.record_count != 1)}."]
        if self.repeatability_pct is not None:
            sentences.append(f"The records repeat to {self.repeatability_pct:g} % on the median path.")
        if self.temperatures_c:
            sentences.append(f"The baseline covers {self.temperatures_c[0]:g} to {self.temperatures_c[-1]:g} °C.")
        return " ".join(sentences)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def check_installation(setup: Setup, baseline: xr.Dataset, locate: Callable[[xr.Dataset], Result]) -> InstallationCheck:
    """``locate`` is a method that is calibrated on ``baseline``."""
    preprocessor = create_preprocessor(setup)
    model, records = fit_baseline(baseline, preprocessor), list(map(preprocessor, baseline["waveform"].values))
    faults, reference = np.array([record.faults for record in records]), model.reference
    waves = np.abs(reference.mean) * (reference.crosstalk.envelope == 0)
    peaks = waves.max(axis=1) + 1e-30
    snr_db = 10 * np.log10(
        peaks**2 / (np.median([record.noise_power for record in records], axis=0) + 1e-14 * peaks**2)
    )
    repeatability = _measure_repeatability(baseline, records, preprocessor)
    # Neighbours may differ by a change that the other records predict, such as that of temperature.
    wave_energy = np.square(waves[:, :: reference.filter.stride]).sum(axis=1)
    is_predicted = model.unexplained_power.sum(axis=1) < MAX_DIFFERENCE**2 * wave_energy
    problems = {
        "no signal": ~model.usable,
        "intermittent": (faults & ChannelFault.UNUSABLE).any(axis=0),
        "clipped": (faults & ChannelFault.CLIPPED).any(axis=0),
        "noisy": snr_db < -20 * np.log10(MAX_NOISE_RATIO),
        "not repeatable": (repeatability > MAX_DIFFERENCE)
        & ~(is_predicted & (len(model.stretches) >= MIN_RECORD_COUNT)),
    }
    statuses = np.select(list(problems.values()), list(problems), OK)
    lengths_mm = np.linalg.norm(np.diff(setup.positions_mm[setup.pairs], axis=1)[:, 0], axis=1)
    columns = (
        setup.path_names,
        statuses.tolist(),
        lengths_mm,
        np.where(model.usable, snr_db, np.nan),
        100 * repeatability,
    )
    paths = [
        PathCheck(name, status, round(float(length), 1), *map(_round_value, values))
        for name, status, length, *values in zip(*columns, strict=True)
    ]
    # On a plate, amplitude falls with the square root of the distance.
    spreading = np.sqrt(lengths_mm.clip(np.median(lengths_mm) / 10 or 1)) if setup.specimen.shape == "plate" else 1
    sensors = _check_sensors(setup, model.usable, 20 * np.log10(peaks * spreading))
    stated_c = schema.get_temperatures_c(baseline)
    temperatures_c = np.unique(stated_c[np.isfinite(stated_c)].round(1)).tolist()
    # The record that is most like the others should pass as undamaged.
    similarities = [np.abs(np.vecdot(model.signatures, model.compute_signature(record))).sum() for record in records]
    trial = locate(baseline.isel(case=[np.argmax(similarities)]))
    finding, outlier_count = trial.cases[0], sum(record.usable.any() for record in records) - len(model.stretches)
    repairs = list(_list_repairs(sensors, paths))
    if outlier_count:
        repairs.append("Remove the baseline records that differ as damage would. The warnings name them.")
    if not finding.judged:
        repairs.append("Even a copy of the baseline cannot be judged. The warnings give the reason.")
    return InstallationCheck(
        not repairs,
        [*repairs, *_list_next_recordings(len(model.stretches), temperatures_c)],
        len(records),
        sensors,
        paths,
        _round_value(100 * _compute_median(repeatability)),
        temperatures_c,
        dict(trial.calibration.summary),
        list(dict.fromkeys([*model.warnings, *finding.warnings])),
    )


def _measure_repeatability(baseline: xr.Dataset, records: Sequence[Record], preprocessor: Preprocessor) -> Array:
    """``[path]``: the median relative difference between records that are neighbours in temperature."""
    order = [i for i in np.argsort(schema.get_temperatures_c(baseline), kind="stable") if records[i].usable.any()]
    pairs, ratios = list(pairwise(order)), [np.full(len(records[0].faults), np.nan)]
    for first, second in pairs[:: -(-len(pairs) // MAX_PAIR_COUNT) or 1]:
        model = fit_baseline(baseline.isel(case=[first]), preprocessor)
        change = detect_change(records[second], model)
        mask = change.valid & (model.reference.crosstalk.envelope == 0)
        residual, signal = (
            np.linalg.norm(each * mask, axis=1) for each in (change.residual, change.alignment.expected)
        )
        ratios.append(residual / np.where(signal > 0, signal, np.nan))
    return np.array(list(map(_compute_median, np.transpose(ratios))))


def _check_sensors(setup: Setup, usable: Array, levels_db: Array) -> list[SensorCheck]:
    everything, levels_db = np.ones(len(usable), bool), levels_db - np.median(levels_db[usable])
    failed = attribute_faults(np.where(usable, 0, ChannelFault.DEAD), everything, setup)
    groups, working_groups, sensors = group_paths(setup, everything), group_paths(setup, usable), []
    for name, paths in groups.items():
        working = working_groups.get(name, [])
        is_weak = bool(working) and levels_db[working].max() < -WEAK_SENSOR_DB
        status = "no signal" if {f"sensor {name}", ALL_PATHS} & failed.keys() else "weak" if is_weak else OK
        status = status if working or status != OK else "not checked"
        sensors.append(
            SensorCheck(name, status, len(paths), len(working), _round_value(_compute_median(levels_db[working])))
        )
    return sensors


def _list_repairs(sensors: Sequence[SensorCheck], paths: Sequence[PathCheck]) -> Iterator[str]:
    for sensor in sensors:
        if sensor.status != OK:
            yield f"Sensor {sensor.name}: {sensor.status}. Check its bond and cable, then record the baseline again."
    remedies = {
        "no signal": "Check the wiring and the files",
        "intermittent": "Check the connectors",
        "clipped": "Lower the gain or the drive",
        "noisy": "Average more shots, or raise the drive",
        "not repeatable": f"Check the bonds, and record at most {MAX_TEMPERATURE_STEP_K} K apart",
    }
    for status, remedy in remedies.items():
        if names := [path.name for path in paths if path.status == status]:
            yield f"{format_paths(names)}: {status}. {remedy}."


def _list_next_recordings(record_count: int, temperatures_c: Sequence[float]) -> Iterator[str]:
    step = f"at most {MAX_TEMPERATURE_STEP_K} K apart"
    if record_count < MIN_RECORD_COUNT:
        yield f"Record at least {MIN_RECORD_COUNT - record_count} more, so that a faulty record can be recognised."
    if not temperatures_c:
        yield f"No record has temperature_c. Give it, and record baselines {step} over the range in service."
        return
    for low, high in pairwise(temperatures_c):
        if (gap_count := round((high - low) / MAX_TEMPERATURE_STEP_K)) > 1:
            missing = ", ".join(f"{value:.0f}" for value in np.linspace(low, high, gap_count + 1)[1:-1])
            yield f"Record baselines at about {missing} °C, to fill the gap from {low:g} to {high:g} °C."
    yield f"For service outside {temperatures_c[0]:g} to {temperatures_c[-1]:g} °C, record more baselines, {step}."


def _compute_median(values: Array) -> float:
    """Of the finite ``values``; NaN if there is none."""
    return float(np.median(finite)) if len(finite := values[np.isfinite(values)]) else np.nan


def _round_value(value: float) -> float | None:
    return round(float(value), 2) if np.isfinite(value) else None
