"""The five functions of a method as stages.

A stage receives one function and not the whole method, so its key covers only the code that it runs. Methods with the
same ``calibrate``, ``preprocess`` and options therefore share stored features.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import xarray as xr

from wavelocus.configs.base import Settings
from wavelocus.configs.setup import Setup
from wavelocus.findings import Defect
from wavelocus.readers.study import conform_waveforms
from wavelocus.storage.findings import decode_detections, encode_detections, encode_findings
from wavelocus.storage.models import read_model
from wavelocus.tasks.stage import Job, make_memory_cache, stage

Function = Callable[..., Any]
MEMORY_CACHE_SIZE = 4
"""The calibrations and models that a process keeps in memory."""
_compute_in_memory = make_memory_cache(MEMORY_CACHE_SIZE)


@dataclass(frozen=True)
class Calibrator:
    """The settings that determine a calibration. The baseline is a block, so a stage takes it as a separate input."""

    calibrate: Function
    setup: Setup
    options: Settings

    def get_calibration(self, job: Job, baseline: str | None) -> Any:
        return _compute_in_memory(job, _compute_calibration(self, baseline))


@stage("features")
def compute_features(
    job: Job, preprocess: Function, waveforms: str, calibrator: Calibrator, baseline: str | None
) -> xr.Dataset:
    calibration = calibrator.get_calibration(job, baseline)
    return preprocess(conform_waveforms(job.read(waveforms), calibrator.setup), calibration)


@stage("detection")
def detect_damage(
    job: Job,
    detect: Function,
    features: str,
    defect_type: type[Defect],
    learner: Any,
    model: str | None,
    calibrator: Calibrator,
    baseline: str | None,
) -> xr.Dataset:
    detections = detect(job.read(features), calibrator.get_calibration(job, baseline), get_model(job, learner, model))
    return encode_detections(detections, defect_type)


@stage("imaging")
def form_images(
    job: Job,
    form_image: Function,
    features: str,
    detections: str,
    learner: Any,
    model: str | None,
    calibrator: Calibrator,
    baseline: str | None,
) -> xr.Dataset:
    inputs = job.read(features), decode_detections(job.read(detections))
    return form_image(*inputs, calibrator.get_calibration(job, baseline), get_model(job, learner, model))


@stage("findings")
def localize_defects(
    job: Job,
    localize: Function,
    images: str,
    detections: str,
    defect_type: type[Defect],
    calibrator: Calibrator,
    baseline: str | None,
) -> xr.Dataset:
    inputs = job.read(images), decode_detections(job.read(detections))
    return encode_findings(localize(*inputs, calibrator.get_calibration(job, baseline)), defect_type)


def get_model(job: Job, learner: Any, key: str | None) -> Any:
    """The restored model, or None for a method that has none."""
    return _compute_in_memory(job, _restore_model(learner, key)) if key else None


@stage("calibration")
def _compute_calibration(job: Job, calibrator: Calibrator, baseline: str | None) -> Any:
    return calibrator.calibrate(calibrator.setup, job.read(baseline) if baseline else None, calibrator.options)


@stage("restored-model")
def _restore_model(job: Job, learner: Any, key: str) -> Any:
    return learner.restore(read_model(job.store, key))
