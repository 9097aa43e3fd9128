"""``cwt``: intervals in which a Morlet wavelet transform exceeds a multiple of its median."""

import numpy as np
import pywt
import xarray as xr
from pydantic import Field

from wavelocus.families.tube.calibration import Calibration, TubeOptions, calibrate_without_baseline
from wavelocus.families.tube.detection import Echo, classify_proposals, localize_intervals
from wavelocus.families.tube.imaging import form_image
from wavelocus.families.tube.preprocessing import preprocess_gated
from wavelocus.findings import Detection
from wavelocus.methods.protocols import Method
from wavelocus.schema import Array

WAVELET = "cmor1.5-1.0"
FREQUENCY_OFFSETS = np.array([-0.8, 0, 0.8])
"""Of the wavelets from the center frequency, in cycles per burst duration."""
ECHO_WIDTH_BURSTS = 0.6
"""The full width at half maximum of one edge's echo."""


class WaveletOptions(TubeOptions):
    margin: float = Field(5, gt=1)
    """The threshold, in multiples of the median."""


def detect_intervals(features: xr.Dataset, calibration: Calibration, model: None = None) -> list[Detection]:
    excitation, sampling = calibration.setup.excitation, calibration.setup.sampling
    frequencies_mhz = excitation.frequency_mhz * (1 + FREQUENCY_OFFSETS / max(excitation.cycles, 2))
    scales = pywt.frequency2scale(WAVELET, frequencies_mhz * sampling.step_us)
    proposals = []
    for samples in features.variables["gated_trace"].values:
        magnitude = np.abs(pywt.cwt(samples, scales, WAVELET, method="fft")[0]).mean(axis=0)
        threshold = calibration.options.margin * np.median(magnitude[samples != 0]) if samples.any() else np.inf
        proposals.append(_propose_echoes(magnitude / threshold, calibration))
    return classify_proposals(features, proposals, calibration)


def _propose_echoes(scores: Array, calibration: Calibration) -> list[Echo]:
    """Return an echo for each run of ``scores`` above 1, else for the maximum. Runs within one burst are merged."""
    sampling, echoes = calibration.setup.sampling, []
    burst_samples = calibration.burst_us / sampling.step_us
    indices = np.flatnonzero(scores >= min(scores.max(), 1))
    for run in np.split(indices, 1 + np.flatnonzero(np.diff(indices) > burst_samples)):
        first, last = run[scores[run] >= scores[run].max() / 2][[0, -1]].tolist()
        center, radius = (first + last) / 2, max(last - first - ECHO_WIDTH_BURSTS * burst_samples, 0) / 2
        near_us, far_us = (sampling.start_us + sampling.step_us * index for index in (center - radius, center + radius))
        echoes.append(Echo(near_us, far_us, float(scores[run].max())))
    return echoes


CWT = Method(
    name="cwt",
    family="tube",
    options=WaveletOptions,
    calibrate=calibrate_without_baseline,
    preprocess=preprocess_gated,
    detect=detect_intervals,
    form_image=form_image,
    localize=localize_intervals,
)
