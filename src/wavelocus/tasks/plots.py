"""Plots for the Prefect UI. They are stages, so that a cached run does not import matplotlib."""

from typing import Any

import numpy as np
import xarray as xr

from wavelocus.findings import Defect
from wavelocus.methods.protocols import Family, Method
from wavelocus.methods.result import Result
from wavelocus.storage.findings import decode_detections, decode_findings
from wavelocus.tasks.generate import Simulation
from wavelocus.tasks.locate import Calibrator
from wavelocus.tasks.pipeline import Pipeline
from wavelocus.tasks.stage import Artifact, Job, stage


def show_plot(pipeline: Pipeline, title: str, plot: Artifact) -> None:
    pipeline.show_image(title, pipeline.read(plot)["png"].values.tobytes())


def decode_result(method: Method, calibrator: Calibrator, calibration: Any, *datasets: xr.Dataset) -> Result:
    """``datasets`` are the stored features, detections, images and findings of the same cases."""
    features, detections, images, findings = datasets
    outputs = features, decode_detections(detections), images, decode_findings(findings)
    return Result.from_stages(method, calibrator.setup, calibrator.options, calibration, *outputs)


@stage("picture")
def plot_case(
    job: Job, method: Method, family: Family, case: str, blocks: list[str], calibrator: Calibrator, baseline: str | None
) -> xr.Dataset:
    """``blocks`` are the features, detections, images and findings that contain ``case``."""
    datasets = list(map(job.read, blocks))
    selected = (dataset.isel(case=datasets[-1]["case"].values == case) for dataset in datasets)
    result = decode_result(method, calibrator, calibrator.get_calibration(job, baseline), *selected)
    return _encode_png(family.load_view().plot_case(result).png)


@stage("picture", local=True)
def plot_errors(job: Job, methods: list[str], evaluations: list[str]) -> xr.Dataset:
    from wavelocus.report.evaluation import plot_error_distributions

    errors_mm = {name: job.read(key)["error_mm"].values for name, key in zip(methods, evaluations, strict=True)}
    return _encode_png(plot_error_distributions(errors_mm).png)


@stage("animation")
def animate_wavefield(
    job: Job, simulation: Simulation, weights: str | None, seed: int, index: int, defects: tuple[Defect, ...]
) -> xr.Dataset:
    """``defects`` are those of the case ``index``."""
    from wavelocus.report.simulation import encode_animation

    assert simulation.simulator.simulate_wavefield
    wavefield = simulation.simulator.simulate_wavefield(simulation.get_state(job, weights), seed, index)
    return xr.Dataset(
        {"webp": ("byte", np.frombuffer(encode_animation(simulation.setup, wavefield, defects), np.uint8))}
    )


def _encode_png(png: bytes) -> xr.Dataset:
    return xr.Dataset({"png": ("byte", np.frombuffer(png, np.uint8))})
