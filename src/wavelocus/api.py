"""The public functions. They run in the calling process, with no server and no cluster."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from wavelocus.errors import InputError, add_error_context
from wavelocus.findings import Finding
from wavelocus.learning.model import Model
from wavelocus.learning.settings import TrainingProgress
from wavelocus.methods.learner import DatasetSpec
from wavelocus.methods.protocols import Method
from wavelocus.methods.result import Result
from wavelocus.methods.selection import select_family
from wavelocus.methods.training_plan import TrainingPlan, generate_dataset, read_labeled_cases
from wavelocus.metrics.scoring import compute_case_metrics, compute_metrics, pair_findings
from wavelocus.monitoring.installation import NO_BASELINE_ADVICE, InstallationCheck, check_installation
from wavelocus.readers.study import Study, conform_waveforms
from wavelocus.readers.truth import read_truth
from wavelocus.registry import load_plugin
from wavelocus.simulation.protocols import Simulator
from wavelocus.storage.labeled import decode_baseline, decode_truth, encode_labeled
from wavelocus.storage.method_config import configure_method

BLOCK_CASE_COUNT = 16


class Locator:
    """A method that is calibrated once for a study's setup and baseline, and then called on any recordings.

    Parameters
    ----------
    study : Study
        Its setup, baselines and options are used. With dated baselines, a case's time selects its baseline.
    method, options, model, store
        As for :func:`locate`.

    Attributes
    ----------
    calibration
        The method's calibration for the latest baseline. Its ``summary`` has the estimated properties of the specimen,
        such as wave speeds.

    Examples
    --------
    >>> study = wavelocus.load_study("example/study.yaml")
    >>> locator = wavelocus.Locator(study, "weighted")
    >>> locator(study.recordings).cases[0].damage
    True
    """

    def __init__(
        self,
        study: Study,
        method: str | Method = "auto",
        *,
        options: Mapping[str, Any] | None = None,
        model: Model | str | Path | None = None,
        store: str | Path | None = None,
    ) -> None:
        config = configure_method(study, method, options, model, store)
        self.method, self.options, self.setup = config.method, config.options, study.setup
        self.name, self.model = self.method.name, config.restore_model()
        with add_error_context(study.origin):
            self._calibrations = {
                valid_from: self.method.calibrate(study.setup, baseline, self.options)
                for valid_from, baseline in study.baselines.items()
            }
        self.calibration, self._study = self._calibrations[study.valid_from], study

    def __call__(self, recordings: xr.Dataset) -> Result:
        """Return the result for ``recordings``, a dataset with ``waveform(case, path, time)``."""
        *earlier, last = results = list(self._run_method(recordings))
        if not earlier:
            return last
        return replace(
            last,
            cases=[finding for result in results for finding in result.cases],
            detections=[detection for result in results for detection in result.detections],
            features=_join_cases([result.features for result in results]),
            imaging=_join_cases([result.imaging for result in results]),
        )

    def blocks(self, recordings: xr.Dataset) -> Iterator[Result]:
        """Yield results of up to 16 cases of ``recordings``, so that memory does not grow with their number."""
        for first in range(0, recordings.sizes["case"], BLOCK_CASE_COUNT):
            yield from self._run_method(recordings.isel(case=slice(first, first + BLOCK_CASE_COUNT)))

    def _run_method(self, recordings: xr.Dataset) -> Iterator[Result]:
        for valid_from, cases in self._study.split_by_baseline(conform_waveforms(recordings, self.setup)):
            calibration = self._calibrations[valid_from]
            outputs = self.method.run_stages(cases, calibration, self.model)
            result = Result.from_stages(self.method, self.setup, self.options, calibration, *outputs)
            yield replace(result, report=self._study.report)


def _join_cases(datasets: Sequence[xr.Dataset]) -> xr.Dataset:
    return xr.concat(datasets, "case", data_vars="minimal", coords="minimal", compat="override", join="outer")


def locate(
    study: Study,
    method: str | Method = "auto",
    *,
    options: Mapping[str, Any] | None = None,
    model: Model | str | Path | None = None,
    store: str | Path | None = None,
    simulated: xr.Dataset | None = None,
) -> Result:
    """Locate the defects in every case of a study.

    Parameters
    ----------
    study : Study
        From :func:`load_study` or :func:`make_study`.
    method : str or Method, default "auto"
        A name, ``MODULE:NAME`` or the object. ``"auto"`` is the default method for the specimen.
    options : mapping, optional
        The method's options. They override the study's.
    model : Model, str or Path, optional
        For a learned method: a model, its file, or its key in the store. By default the store's newest that fits.
    store : str or Path, optional
        The store with the models.
    simulated : xarray.Dataset, optional
        From :func:`simulate`. Its cases and baseline replace the study's.

    Returns
    -------
    Result
        The findings, with the images and features of all cases.

    Raises
    ------
    InputError
        If the method, its options or its model do not suit the study.

    Examples
    --------
    >>> result = wavelocus.locate(wavelocus.load_study("example/study.yaml"))
    >>> (defect,) = result.cases[0].defects
    >>> round(defect.x_mm, -1), round(defect.y_mm, -1)
    (150.0, 250.0)
    """
    if simulated is not None:
        study = replace(study, valid_from="", earlier_baselines={})
        study = replace(study, recordings=simulated[["waveform"]], baseline=decode_baseline(simulated))
    return Locator(study.require_recordings(), method, options=options, model=model, store=store)(study.recordings)


def check(
    study: Study, method: str | Method = "auto", *, options: Mapping[str, Any] | None = None
) -> InstallationCheck:
    """Check an installation from its latest baseline alone, as ``wavelocus check`` does.

    Parameters
    ----------
    study : Study
        Its recordings are not used.
    method, options
        As for :func:`locate`. The method is calibrated, and tried on a baseline record.

    Returns
    -------
    InstallationCheck
        ``ok``, the ``sensors`` and ``paths``, the repeatability, the temperatures covered, and ``advice``.

    Examples
    --------
    >>> result = wavelocus.check(wavelocus.load_study("example/study.yaml"))
    >>> result.ok, result.record_count, result.sensors[0].status
    (True, 1, 'ok')
    """
    if study.baseline is None:
        return InstallationCheck(None, [NO_BASELINE_ADVICE])
    locator = Locator(replace(study, valid_from="", earlier_baselines={}), method, options=options)
    with add_error_context(study.origin):
        return check_installation(study.setup, study.baseline, locator)


def train(
    study: Study,
    method: str | Method,
    *,
    profile: str = "quick",
    changes: Mapping[str, Any] | None = None,
    truth: str | Path | None = None,
    progress: Callable[[TrainingProgress], None] | None = None,
) -> Model:
    """Train a learned method for a study's setup. The model equals that of ``wavelocus run train``.

    Parameters
    ----------
    study : Study
        The training cases are simulated for its setup.
    method : str or Method
        A name, ``MODULE:NAME`` or the object.
    profile : {"quick", "paper"}, default "quick"
        The size of the recipe.
    changes : mapping, optional
        Changes to the recipe, under nested or dotted keys, as ``{"training.epochs": 5}``. To add another
        simulator's cases, give ``{"mix": [{"kind": "fullwave", "cases": 200}]}``.
    truth : str or Path, optional
        A truth file. The study's cases that it lists are added to the training data.
    progress : callable, optional
        Called with the state of the training, several times an epoch.

    Returns
    -------
    Model
        For ``locate(study, method, model=model)``. ``model.save(file)`` writes it as safetensors.

    Examples
    --------
    >>> study = wavelocus.load_study("example/study.yaml")
    >>> changes = {"data": [{"kind": "sem", "cases": 8}], "specimens": 1, "training.epochs": 1}
    >>> model = wavelocus.train(study, "unet", changes=changes)
    >>> wavelocus.locate(study, "unet", model=model).cases[0].damage
    True
    """
    plan = TrainingPlan.from_study(study, method, profile, changes)
    labeled = read_labeled_cases(study, truth) if truth else None
    with add_error_context(study.origin):
        return plan.train(labeled, progress)


def evaluate(result: Result | Iterable[Result], truth: str | Path | xr.Dataset | Sequence[Finding]) -> dict[str, float]:
    """Score findings against known defects, with the metrics of ``wavelocus run evaluate``.

    Parameters
    ----------
    result : Result or iterable of Result
        From :func:`locate`, or the blocks of a :class:`Locator`.
    truth : str, Path, xarray.Dataset or sequence of Finding
        A truth file, a dataset from :func:`simulate`, or a finding with the true defects of each case. Cases are
        matched by id, and those without a truth are not scored.

    Returns
    -------
    dict of str to float
        The metrics that apply, such as ``mean_error_mm``, ``detected_pct`` and ``false_alarm_pct``.

    Raises
    ------
    InputError
        If the truth file is invalid, or no case has a truth.

    Examples
    --------
    >>> result = wavelocus.locate(wavelocus.load_study("example/study.yaml"))
    >>> truth = [wavelocus.Finding("study", (wavelocus.PointDefect(x_mm=150, y_mm=250),))]
    >>> metrics = wavelocus.evaluate(result, truth)
    >>> metrics["detected_pct"], metrics["mean_error_mm"] < 5
    (100.0, True)
    """
    # A truth file is checked against all case ids, so the images are kept. The larger features are not.
    blocks = [replace(block, features=xr.Dataset()) for block in ([result] if isinstance(result, Result) else result)]
    if not (findings := [finding for block in blocks for finding in block.cases]):
        raise InputError("evaluate: result has no cases.")
    setup, scoring = blocks[0].setup, blocks[0].family.load_scoring()
    if isinstance(truth, str | Path):
        truth = read_truth(truth, setup, [finding.id for finding in findings])
    expected = decode_truth(truth) if isinstance(truth, xr.Dataset) else list(truth)
    if not pair_findings(expected, findings):
        raise InputError(f"evaluate: truth has none of the result's case ids, such as {findings[0].id!r}.")
    tables = [compute_case_metrics(scoring, expected, block.cases, block.images, setup) for block in blocks]
    return compute_metrics(scoring, expected, findings, pd.concat(tables))


def simulate(
    study: Study,
    kind: str | Simulator,
    *,
    case_count: int = 100,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    truth: str | Path | None = None,
) -> xr.Dataset:
    """Simulate labelled cases for a study's setup. They equal those of ``wavelocus run generate``.

    Parameters
    ----------
    study : Study
        Its setup is simulated.
    kind : str or Simulator
        A name such as ``"sem"``, ``MODULE:NAME`` or the object.
    case_count : int, default 100
        The number of cases. All are held in memory.
    seed : int, default 0
        A case depends only on this and its index.
    settings : mapping, optional
        The simulator's settings, such as ``{"defects": [{"kind": "hole", "at_mm": [150, 250]}]}``.
    truth : str or Path, optional
        The truth file of the study's cases, for a simulator that is fitted to them.

    Returns
    -------
    xarray.Dataset
        ``waveform(case, path, time)``; ``baseline(record, path, time)`` if the simulator has one; and the truth as
        ``defect_count(case)`` and variables on ``(case, defect)`` that are padded with NaN: ``x_mm`` and ``y_mm``, or
        for a tube ``start_mm``, ``end_mm``, ``start_sample`` and ``end_sample``; ``size_mm``, ``depth_mm`` and the
        other fields of a true defect; and ``kind``, an integer that its attribute ``flag_meanings`` explains.

    Examples
    --------
    >>> study = wavelocus.load_study("example/study.yaml")
    >>> dataset = wavelocus.simulate(study, "sem", case_count=3)
    >>> dataset.waveform.shape, dataset.x_mm.dims
    ((3, 6, 1700), ('case', 'defect'))
    >>> "mean_error_mm" in wavelocus.evaluate(wavelocus.locate(study, simulated=dataset), dataset)
    True
    """
    values = {"kind": kind, "cases": case_count, "seed": seed, "settings": settings or {}}
    labeled = read_labeled_cases(study, truth) if truth else None
    with add_error_context(study.origin):
        cases = generate_dataset(DatasetSpec.parse(values, origin="simulate"), study.setup, labeled)
    return encode_labeled(cases, select_family(study.setup).defect_type)


def get_method(name: str) -> Method:
    """Return a built-in or installed method, for example to replace one of its stages.

    Parameters
    ----------
    name : str
        Its name, or ``MODULE:NAME``.

    Returns
    -------
    Method
        A frozen dataclass, for ``dataclasses.replace``.

    Examples
    --------
    >>> wavelocus.get_method("weighted").family
    'plate'
    """
    return load_plugin("methods", name, Method)
