"""The detection floor of a focused residual: noise, and the errors of subtracting the baseline and earlier echoes."""

from typing import NamedTuple

import numpy as np

from wavelocus.families.array.scan import ModeScan
from wavelocus.schema import Array
from wavelocus.signals.channel_validation import compute_masked_quantile

THRESHOLD = 5.5
"""In standard deviations of the background."""
ECHO_MODEL_ERROR = 0.25
"""The fraction of a subtracted echo's amplitude that may remain."""
MIN_PEAK_COHERENCE = 0.05
"""A peak's power must exceed this fraction of the paths' mean power."""
MIN_BASELINE_ERROR = 0.01
"""The smallest fraction of the baseline's amplitude that is assumed to remain after subtraction."""


class Background(NamedTuple):
    noise_power: Array
    """``[path]``"""
    baseline_error: float
    """The fraction of the baseline's power that remains after subtraction."""


def estimate_background(scan: ModeScan, profiles: Array, window_us: Array, drift_rad: float) -> Background:
    """Estimate the background from lower quantiles of the power, since echoes may fill most of the record.

    ``drift_rad`` is the thermal phase shift at the end of the record. Stretching removes about 90 % of it.
    """
    every = slice(None, None, 6)
    is_valid = (window_us[:, :1] < scan.time_us[every]) & (scan.time_us[every] < window_us[:, 1:])
    power = np.abs(profiles[:, every]) ** 2
    quartile, decile = compute_masked_quantile(power, is_valid, np.array([[0.25], [0.1]]))
    # The decile applies where echoes fill even the lower quartile. It is less precise, hence the factor.
    noise_power = np.minimum(quartile / np.log(4 / 3), 4 * decile / np.log(10 / 9)) + 1e-9 * power.max(initial=1e-20)
    if scan.baseline_power is None:
        return Background(noise_power, 0)
    baseline_power = scan.baseline_power[:, every]
    peak_power = baseline_power.max(axis=1)
    is_strong = is_valid & (baseline_power > np.maximum(1e3 * noise_power, 0.3 * peak_power)[:, None])
    ratios = np.sort(power[is_strong] / baseline_power[is_strong])
    measured_error = 4 * ratios[len(ratios) // 4] if len(ratios) else 0
    return Background(
        noise_power + 1e-8 * peak_power, max(measured_error, MIN_BASELINE_ERROR**2) + (drift_rad / 10) ** 2
    )


class ModeFocusImage:
    """Delay-and-sum image of the residual for one mode, and its highest peak above the detection floor."""

    def __init__(
        self, scan: ModeScan, profiles: Array, original_profiles: Array, background: Background, min_strength: float
    ) -> None:
        # The variance and the model error are both real, so one complex profile focuses them together.
        stacked = np.empty((2, *profiles.shape), np.complex64)
        stacked[0], stacked[1].real = profiles, background.noise_power[:, None]
        if scan.baseline_power is not None:
            stacked[1].real += np.float32(background.baseline_error) * scan.baseline_power
        stacked[1].imag = MIN_PEAK_COHERENCE * np.abs(profiles) ** 2
        if profiles is not original_profiles:
            stacked[1].imag += ECHO_MODEL_ERROR**2 * np.abs(original_profiles - profiles) ** 2
        focused, floors = scan.inside.focus_profiles(stacked)
        self.scan, self.profiles, self.energy = scan, stacked[:1], np.abs(focused) ** 2
        variance = floors.real / len(profiles) + 1e-36
        self.floor = THRESHOLD**2 * variance + floors.imag
        detected = self.energy * (self.energy > np.maximum(self.floor, min_strength**2 * scan.spreading))
        peak = detected.argmax()
        self.peak_energy, self.peak_variance = float(detected[peak]), float(variance[peak])
        self.peak_position, self.peak_arrival_us = complex(scan.inside.positions[peak]), scan.inside.arrival_us[peak]

    def find_outside_sources(self, strongest: "ModeFocusImage", max_lag_us: float) -> list[complex]:
        """The highest peak outside the mask, if the peak of ``strongest`` may be its side lobe or ghost."""
        outside = self.scan.outside
        if not len(outside.positions):
            return []
        is_simultaneous = np.abs(outside.arrival_us - strongest.peak_arrival_us) < max_lag_us
        energy = np.abs(outside.focus_profiles(self.profiles)[0]) ** 2 * is_simultaneous
        return [complex(outside.positions[energy.argmax()])] if energy.max() > strongest.peak_energy / 2 else []

    def estimate_speckle_power(self, end_us: float) -> float:
        """From the focal points whose echoes arrive before ``end_us``, since the others have no signal."""
        energy = self.energy[self.scan.inside.arrival_us < end_us]
        return float(np.median(energy) / np.log(2)) if len(energy) else 0

    def compute_damage_index(self, speckle_power: float) -> float:
        """The largest amplitude relative to the floor, scaled so that the floor is at ``THRESHOLD``."""
        return THRESHOLD * float(np.sqrt((self.energy / np.maximum(self.floor, THRESHOLD**2 * speckle_power)).max()))
