"""A study: a setup with its recordings."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from wavelocus import schema
from wavelocus.configs.setup import Pair, PathSpeed, Sampling, Setup
from wavelocus.configs.study import Inspection, StudyFile, Timing
from wavelocus.errors import InputError, add_error_context
from wavelocus.readers import checks, lengths
from wavelocus.readers.acquisition import plan_paths, plan_sampling
from wavelocus.readers.case_index import CaseIndex
from wavelocus.readers.case_index import NoRecordingsError as NoRecordingsError
from wavelocus.readers.cases import OVER_RANGE_THRESHOLD, Case, ReadContext
from wavelocus.readers.distance_axis import get_export_speed
from wavelocus.readers.protocols import Reader
from wavelocus.readers.resampling import TIME_TOLERANCE_SAMPLES
from wavelocus.readers.sampling_inference import (
    find_paths,
    find_sampling,
    read_baseline_cases,
    read_first_cases,
    read_longest_candidates,
)
from wavelocus.readers.sensor_names import SensorNameResolver
from wavelocus.readers.study_file import read_yaml
from wavelocus.readers.units import VOLTS
from wavelocus.readers.waveforms import WaveformLoader, resample_drive
from wavelocus.registry import load_plugin

MAX_EAGER_SAMPLES = 2**22
"""Recordings with more samples stay in their files until they are indexed."""


@dataclass(frozen=True)
class Study:
    """A setup with its recordings and baseline, as ``load_study`` and ``make_study`` return it.

    Parameters
    ----------
    name
        The stem of the study file, or the name given to ``make_study``.
    setup
        The specimen, sensors, paths, excitation and time axis.
    recordings
        The cases to inspect: ``waveform(case, path, time)`` on the setup's paths and time axis, and ``notes(case)``.
        It has no case if the study file has no ``recordings``.
    baseline
        Cases of the undamaged state in the same form, or None. Of several dated baselines, this is the latest.
    options
        The method's options.
    origin
        The prefix of error messages: the study file, if there is one.
    files
        The files of each case, by case id.
    baseline_files
        The files of all baselines.
    report
        The texts for the heading of a report, by key.
    valid_from
        The time from which ``baseline`` applies, as ISO 8601 in UTC. Empty if it has no date.
    earlier_baselines
        The baselines that it replaces, by their ``valid_from`` in ascending order.

    Examples
    --------
    >>> from pathlib import Path
    >>> from wavelocus.configs.examples import write_example
    >>> study = load_study(write_example("plate", Path("example")))
    >>> study.setup.path_names
    ['1-2', '1-3', '2-3', '4-1', '4-2', '4-5']
    >>> [file.name for file in study.files["study"]][:2]
    ['1-2.csv', '1-3.csv']
    """

    name: str
    setup: Setup
    recordings: xr.Dataset
    baseline: xr.Dataset | None = None
    options: dict[str, Any] = field(default_factory=dict)
    origin: str = "the study"
    files: Mapping[str, tuple[Path, ...]] = field(default_factory=dict)
    baseline_files: tuple[Path, ...] = ()
    report: Mapping[str, str] = field(default_factory=dict)
    valid_from: str = ""
    earlier_baselines: Mapping[str, xr.Dataset] = field(default_factory=dict)

    @property
    def baselines(self) -> dict[str, xr.Dataset | None]:
        """Every baseline by its ``valid_from``, in ascending order."""
        return {**self.earlier_baselines, self.valid_from: self.baseline}

    def get_case_times(self, recordings: xr.Dataset) -> list[str]:
        """Return each case's ``measured_at``, else its files' modification time, else now, as ISO 8601 in UTC."""
        cases, times = recordings["case"].values, np.full(recordings.sizes["case"], "NaT", "datetime64[ms]")
        if "measured_at" in recordings.variables:
            times[:] = recordings["measured_at"].values
        for index in np.flatnonzero(np.isnat(times)):
            written_ns = (file.stat().st_mtime_ns for file in self.files.get(str(cases[index]), ()))
            times[index] = np.datetime64(max(written_ns, default=time.time_ns()), "ns")
        return np.datetime_as_string(times).tolist()

    def find_valid_from(self, case_time: str) -> str | None:
        """Return the key in ``baselines`` that applies at ``case_time``, or None if that precedes them all."""
        return max((start for start in self.baselines if start <= case_time), default=None)

    def split_by_baseline(self, recordings: xr.Dataset) -> Iterator[tuple[str, xr.Dataset]]:
        """Yield each run of consecutive cases that have the same baseline, after its key in ``baselines``."""
        if not self.valid_from:
            yield "", recordings
            return
        starts = list(map(self.find_valid_from, times := self.get_case_times(recordings)))
        for valid_from, group in groupby(range(len(starts)), starts.__getitem__):
            rows = list(group)
            if valid_from is None:
                raise InputError(
                    f"{self.origin}: baseline: case {recordings['case'].values[rows[0]]} is from "
                    f"{times[rows[0]][:19]}, before every valid_from. Add its baseline as an entry without valid_from."
                )
            yield valid_from, recordings.isel(case=slice(rows[0], rows[-1] + 1))

    def require_recordings(self) -> Self:
        """Return the study, or raise ``InputError`` if it has no case to inspect."""
        if not self.recordings.sizes["case"]:
            raise InputError(
                f"{self.origin}: recordings: is missing, so there is nothing to inspect. Add it with the files to "
                "inspect. Without it, a study serves only for checking, planning, simulation and training."
            )
        return self


def load_study(
    file: str | Path, *, lazy: bool = False, readers: Sequence[Reader] = (), baseline_only: bool = False
) -> Study:
    """Read a study file and the recordings that it names.

    Parameters
    ----------
    file
        The YAML study file. The data files that it names are relative to its directory.
    lazy
        Read only the baseline and a few cases now, and the others when ``study.recordings`` is indexed. Recordings
        of more than 4 million samples are always read this way.
    readers
        Readers that are tried before the installed and built-in ones, and that an entry's ``reader`` key may name.
    baseline_only
        Ignore the key ``recordings``, whose files need not exist yet.

    Returns
    -------
    Study
        Its baseline and recordings share the setup's paths and time axis.

    Raises
    ------
    InputError
        If the study file or the baseline is invalid, or no case is readable.

    Examples
    --------
    >>> from pathlib import Path
    >>> from wavelocus.configs.examples import write_example
    >>> study = load_study(write_example("plate", Path("example")))
    >>> dict(study.recordings.waveform.sizes)
    {'case': 1, 'path': 6, 'time': 1700}
    """
    file = Path(file)
    settings = StudyFile.parse(read_yaml(file), origin=str(file))
    if baseline_only:
        settings = settings.model_copy(update={"recordings": None})
    context = _make_read_context(settings, settings, str(file), readers)
    if not settings.recordings and not settings.baseline:
        return _plan_study(settings, context.resolver, name=file.stem, origin=str(file))
    recordings, entries = CaseIndex(context, "recordings"), settings.baseline or ()
    recordings.add_files(settings.recordings or (), file)
    starts = sorted({entry.valid_from or "" for entry in entries}) or [""]
    baselines = {valid_from: CaseIndex(context, "baseline") for valid_from in starts}
    for valid_from, baseline in baselines.items():
        baseline.add_files(entries, file, valid_from)
        checks.check_distinct(recordings, baseline)
    return _assemble_study(settings, recordings, baselines, name=file.stem, origin=str(file), lazy=lazy)


def make_study(
    recordings: ArrayLike | xr.Dataset,
    baseline: ArrayLike | xr.Dataset | None = None,
    *,
    paths: Sequence[Sequence[int | str]] | None = None,
    sample_rate_mhz: float | None = None,
    start_us: float = 0,
    drive: ArrayLike | None = None,
    name: str = "study",
    **keys: Any,
) -> Study:
    """Make a study from arrays or waveforms datasets in memory.

    Parameters
    ----------
    recordings
        An array ``[case, path, time]`` or ``[path, time]``, or a dataset with ``waveform(case, path, time)``.
    baseline
        The undamaged state, in the same forms.
    paths
        The ``(source, receiver)`` of each path of the arrays.
    sample_rate_mhz
        The sample rate of the arrays.
    start_us
        The time of the arrays' first sample after the start of the burst: negative with a pre-trigger.
    drive
        ``[time]``: the recorded drive, which sets time zero in place of ``start_us``.
    name
        The name of the study, and the id of a single case.
    **keys
        Keys of a study file: ``specimen``, ``sensors_mm``, ``segment_count``, ``excitation``, ``wave``, ``region``,
        ``options`` and ``report``.

    Returns
    -------
    Study
        Its baseline and recordings share the setup's paths and time axis.

    Examples
    --------
    >>> from pathlib import Path
    >>> from wavelocus.configs.examples import write_example
    >>> example = load_study(write_example("plate", Path("example")))
    >>> study = make_study(
    ...     example.recordings.waveform.values[0, :2],
    ...     example.baseline.waveform.values[0, :2],
    ...     paths=[(1, 2), (1, 3)],
    ...     sample_rate_mhz=5,
    ...     start_us=-20,
    ...     specimen={"shape": "plate", "material": "aluminium", "thickness_mm": 3},
    ...     sensors_mm={1: [268, 280], 2: [33, 378], 3: [131, 378]},
    ...     excitation={"frequency_khz": 250, "cycles": 5},
    ... )
    >>> study.recordings.waveform.shape
    (1, 2, 1700)
    """
    origin = "make_study"
    settings = Inspection.parse(keys, origin=origin)
    timing = Timing.parse({"sample_rate_mhz": sample_rate_mhz, "start_us": start_us}, origin=origin)
    context = _make_read_context(settings, timing, origin)
    case_indices = CaseIndex(context, "recordings"), CaseIndex(context, "baseline")
    for case_index, data in zip(case_indices, (recordings, baseline), strict=True):
        if data is not None:
            with add_error_context(f"{origin}: {case_index.key}"):
                dataset = data if isinstance(data, xr.Dataset) else _make_dataset(data, paths, drive)
            case_index.add_dataset(dataset, name)
    return _assemble_study(settings, case_indices[0], {"": case_indices[1]}, name=name, origin=origin, lazy=False)


def conform_waveforms(waveforms: xr.Dataset, setup: Setup) -> xr.Dataset:
    """Load ``waveforms`` onto the setup's paths and time axis. A dataset that already conforms is returned as is."""
    if not isinstance(waveforms, xr.Dataset):
        raise InputError(f"recordings must be an xarray.Dataset with `waveform`, not {type(waveforms).__name__}.")
    if _is_conformed(waveforms, setup):
        return waveforms
    resolver = SensorNameResolver(setup.sensors_mm, setup.segment_count)
    context = ReadContext(resolver, setup.excitation, export_speed=get_export_speed(setup.specimen, setup.wave))
    case_index = CaseIndex(context, "recordings")
    case_index.add_dataset(waveforms, "case-001")
    cases = case_index.read_cases(list(case_index.rows))
    groups = [group for case in cases for group in case.groups]
    if not groups:
        raise InputError(cases[0].errors[0])
    if set(setup.paths).isdisjoint(path for group in groups for path in group.paths):
        raise InputError(f"recordings: none of their paths is one of the study's, such as {setup.path_names[0]}.")
    loader = WaveformLoader(case_index, setup, dict(zip(case_index.rows, cases, strict=True)))
    return loader.build_dataset(cases, resample_drive(groups, setup), lazy=False)


def _is_conformed(waveforms: xr.Dataset, setup: Setup) -> bool:
    variables, sampling = waveforms.variables, setup.sampling
    if not {"waveform", "case", "source", "receiver", "time"} <= variables.keys():
        return False
    traces, times = variables["waveform"], variables["time"]
    if (
        traces.dims != ("case", "path", "time")
        or traces.shape[1:] != (len(setup.paths), sampling.samples)
        or traces.dtype != np.float32
        or VOLTS.get(traces.attrs.get("units", "V")) != 1
        or times.dtype != np.float64
        or times.attrs.get("units") != "s"
        or variables["case"].dtype.kind not in "OUT"
        or tuple(zip(variables["source"].values.tolist(), variables["receiver"].values.tolist(), strict=True))
        != setup.paths
        or not np.abs(times.values * 1e6 - sampling.time_us).max() <= TIME_TOLERANCE_SAMPLES * sampling.step_us
    ):
        return False
    for variable in variables.values():
        variable.load()
    values = traces.values
    if values.size and values.min() > -OVER_RANGE_THRESHOLD and values.max() < OVER_RANGE_THRESHOLD:
        return True
    # Missing samples must be NaN, in cases whose notes say so.
    has_notes = np.array([bool(notes) for notes in schema.get_notes(waveforms)], dtype=bool)
    return not (np.isnan(values[~has_notes]).any() or (np.abs(values) >= OVER_RANGE_THRESHOLD).any())


def _make_read_context(
    settings: Inspection, timing: Timing, origin: str, readers: Sequence[Reader] = ()
) -> ReadContext:
    with add_error_context(origin):
        lengths.check_study(settings)
        user_readers = tuple(load_plugin("readers", reader, Reader) for reader in readers)
    resolver = SensorNameResolver(settings.sensors_mm, settings.segment_count)
    speed = get_export_speed(settings.specimen, settings.wave)
    return ReadContext(resolver, settings.excitation, timing, user_readers, speed)


def _assemble_study(
    settings: Inspection,
    recordings: CaseIndex,
    baselines: Mapping[str, CaseIndex],
    *,
    name: str,
    origin: str,
    lazy: bool,
) -> Study:
    """``baselines`` has at least one item, and is sorted by its keys, which are values of ``valid_from``."""
    first_cases, case_count = read_first_cases(recordings), len(recordings.rows)
    baseline_cases = {valid_from: read_baseline_cases(baseline) for valid_from, baseline in baselines.items()}
    references = [case for cases in baseline_cases.values() for case in cases.values()]
    examples = list(first_cases.values()) or references
    with add_error_context(origin):
        paths = find_paths(examples, list(recordings.named_paths), references)
        sampling = find_sampling(examples, references, paths, has_more_cases=case_count > 1)
        is_large = case_count * len(paths) * sampling.samples > MAX_EAGER_SAMPLES
        lazy = lazy or (is_large and case_count > len(first_cases))
        other_cases = read_longest_candidates(recordings, first_cases, lazy=lazy)
        longest = max(other_cases.values(), key=_get_end_us, default=examples[0])
        if _get_end_us(longest) > max(map(_get_end_us, examples)) + settings.excitation.duration_us:
            sampling = find_sampling([*examples, longest], references, paths, has_more_cases=case_count > 1)
    setup = _make_setup(settings, recordings.context.resolver, paths, sampling, origin)
    checks.check_signals(references[:1], setup)
    checks.check_signals(examples, setup)

    drive = resample_drive([group for case in references + examples for group in case.groups], setup)
    recordings_loader = WaveformLoader(recordings, setup, {} if lazy else first_cases | other_cases)
    datasets = {
        start: WaveformLoader(baselines[start], setup, cases).build_dataset(list(cases.values()), drive, lazy=False)
        for start, cases in baseline_cases.items()
        if cases
    }
    return Study(
        name,
        setup,
        recordings_loader.build_dataset(examples, drive, lazy=lazy),
        datasets.pop(max(baselines), None),
        settings.options,
        origin,
        {case_id: recordings.get_files(case_id) for case_id in recordings.rows},
        tuple(dict.fromkeys(file for each in baselines.values() for row in each.rows for file in each.get_files(row))),
        settings.report.model_dump(exclude_none=True),
        max(baselines),
        datasets,
    )


def _plan_study(settings: StudyFile, resolver: SensorNameResolver, *, name: str, origin: str) -> Study:
    with add_error_context(origin):
        paths = plan_paths(settings, resolver)
    setup = _make_setup(settings, resolver, paths, Sampling(step_us=1, samples=1), origin)
    with add_error_context(origin):
        setup = setup.model_copy(update={"sampling": plan_sampling(settings, setup)})
    traces = np.empty((0, len(paths), setup.sampling.samples))
    recordings = schema.make_waveforms(traces, cases=[], paths=paths, time_us=setup.sampling.time_us)
    recordings, report = recordings.assign(notes=schema.pack_notes([])), settings.report.model_dump(exclude_none=True)
    return Study(name, setup, recordings, None, settings.options, origin, report=report)


def _make_setup(
    settings: Inspection, resolver: SensorNameResolver, paths: Sequence[Pair], sampling: Sampling, origin: str
) -> Setup:
    with add_error_context(f"{origin}: wave.path_speeds"):
        path_speeds = tuple(
            PathSpeed(path=resolver.resolve_paths([speed.path])[0], speed_m_s=speed.speed_m_s)
            for speed in settings.wave.path_speeds
        )
    fields = {key: getattr(settings, key) for key in Setup.model_fields.keys() & Inspection.model_fields.keys()}
    wave = settings.wave.model_copy(update={"path_speeds": path_speeds})
    setup = Setup.parse(fields | {"paths": paths, "sampling": sampling, "wave": wave}, origin=origin)
    with add_error_context(origin):
        lengths.check_image_size(setup)
    return setup


def _get_end_us(case: Case) -> float:
    return min((group.end_us for group in case.groups), default=0)


def _make_dataset(
    traces: ArrayLike, paths: Sequence[Sequence[int | str]] | None, drive: ArrayLike | None
) -> xr.Dataset:
    try:
        values = np.ma.filled(np.ma.asarray(traces, np.float32), np.nan)
        dataset = xr.Dataset({"waveform": (("case", "path", "time")[-values.ndim :], values)})
        if paths is not None:
            sources, receivers = zip(*paths, strict=True)
            dataset = dataset.assign(source=("path", list(sources)), receiver=("path", list(receivers)))
        return dataset if drive is None else dataset.assign(drive=("time", np.asarray(drive, np.float32)))
    except (ValueError, TypeError) as error:
        raise InputError(
            "give an array [case, path, time] or [path, time], with a (source, receiver) in `paths` for each path, "
            f"and any `drive` as long as the traces ({error})."
        ) from None
