"""Single-path ellipse images and their reliability weights. Equation numbers are those of Li and You."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr

from wavelocus.families.plate.calibration.plate_calibration import PlateCalibration
from wavelocus.families.plate.kernels.backprojection import backproject
from wavelocus.schema import Array
from wavelocus.signals.analytic import compute_moving_average
from wavelocus.signals.crosstalk import find_first_peaks

MISMATCH_PENALTY = 10
"""λ of Eq. 12."""
MIN_SCORE = 0.5
"""The lower end of the scaled scores. Scaling from 0 would give one path zero weight in every case."""
EPSILON = 1e-30
"""Prevents division by zero."""


@dataclass(frozen=True)
class Ellipses:
    """One case's first scattered packets, and the images that follow from them."""

    calibration: PlateCalibration
    features: xr.Dataset
    envelopes: Array
    """``[path, time]``: gated to the packet, and scaled by the baseline's slope (Eq. 4)."""
    usable: Array

    @classmethod
    def from_features(cls, case: xr.Dataset, calibration: PlateCalibration) -> Self:
        """``case`` holds the features of one case."""
        envelopes, model, mode = (
            case["envelope"].values * calibration.echo_gate,
            calibration.propagation,
            calibration.mode,
        )
        time_us, duration_us = calibration.filter.time_us, calibration.setup.excitation.duration_us
        # The largest peak is usually reverberation. The echo of a weaker, faster mode must be skipped as well.
        is_fastest = all(other.speed_mm_us <= mode.speed_mm_us for other in model.visible_modes)
        peak_fraction = 0.15 * mode.energy / model.max_energy if is_fastest else 0.5
        thresholds = np.maximum(peak_fraction * envelopes.max(axis=1), 4 * np.sqrt(case["noise_power"].values))
        peaks = find_first_peaks(envelopes, thresholds[:, None])
        peaks = np.where(peaks > 0, peaks, envelopes.argmax(axis=1))
        taper = np.cos(np.pi / 2 * np.clip((time_us - time_us[peaks, None]) / (0.5 * duration_us), 0, 1)) ** 2
        scale = np.sqrt(np.mean(np.diff(case["reference"].values) ** 2, axis=1, keepdims=True)) + EPSILON
        return cls(calibration, case, envelopes * taper / scale, case["usable"].values)

    @property
    def travel_us(self) -> Array:
        """``[time]``: the travel time of a packet that peaks at each sample. Eq. 7 omits the half burst."""
        model = self.calibration.propagation
        return self.calibration.filter.time_us - model.delay_us - model.pulse.duration_us / 2

    @property
    def echo_us(self) -> Array:
        """``[path]``: the travel time of each packet (Eq. 11)."""
        return self.travel_us[self.envelopes.argmax(axis=1)]

    def project_profiles(self, profiles: Array) -> Array:
        """``[path, y, x]`` from ``profiles[path, time]``; zero for a path that is not usable."""
        calibration, profiles = self.calibration, profiles * self.usable[:, None]
        pairs, slowness = calibration.setup.pairs, calibration.propagation.path_slowness
        return backproject(profiles, self.travel_us, calibration.pixel_travel_us, pairs, slowness)

    @cached_property
    def images(self) -> Array:
        """``[path, y, x]``, each from 0 to 1 (Eq. 8 and 9)."""
        window_us = self.calibration.options.window_us or self.calibration.setup.excitation.duration_us / 4
        half_width = round(window_us / 2 / self.calibration.filter.step_us)
        images = self.project_profiles(compute_moving_average(self.envelopes, half_width))
        images -= images.min(axis=(1, 2), keepdims=True)
        images /= images.max(axis=(1, 2), keepdims=True) + np.float32(EPSILON)
        return images

    @cached_property
    def rings(self) -> Array:
        """``[path, y, x]``: a Gaussian ring at each packet's travel time, a quarter of a burst wide."""
        sigma_us = self.calibration.setup.excitation.duration_us / 4
        return self.project_profiles(np.exp(-0.5 * ((self.travel_us - self.echo_us[:, None]) / sigma_us) ** 2))

    @cached_property
    def equal_weights(self) -> Array:
        return self.usable / max(self.usable.sum(), 1)

    @cached_property
    def weights(self) -> Array:
        """``[path]``, summing to 1: agreement with the uniform image's peak, amplitude and compactness (Eq. 10-16)."""
        calibration = self.calibration
        peak = (fuse_images(self.images, self.equal_weights) * calibration.is_on_plate).argmax()
        peak_us = calibration.pixel_travel_us.reshape(len(calibration.pixel_travel_us), -1)[:, peak]
        predicted_us = peak_us[calibration.setup.pairs].sum(axis=1) * calibration.propagation.path_slowness
        errors_us = np.abs(self.echo_us - predicted_us)
        timing = np.exp(-MISMATCH_PENALTY * errors_us / (predicted_us + calibration.filter.step_us))
        centred = self.envelopes - self.envelopes.mean(axis=1, keepdims=True)
        kurtosis = (centred**4).mean(axis=1) / ((centred**2).mean(axis=1) ** 2 + EPSILON)
        amplitude = self.envelopes.max(axis=1)
        reliability = self.usable * timing * self._scale_scores(amplitude) * self._scale_scores(kurtosis)
        return reliability / (reliability.sum() + EPSILON)

    def _scale_scores(self, scores: Array) -> Array:
        usable_scores = scores[self.usable] if self.usable.any() else scores
        return MIN_SCORE + (1 - MIN_SCORE) * (scores - usable_scores.min()) / (np.ptp(usable_scores) + EPSILON)


def fuse_images(images: Array, weights: Array) -> Array:
    """The weighted sum of ``images[path, y, x]`` (Eq. 17)."""
    return np.tensordot(weights.astype(np.float32), images, 1)
