"""How far an undamaged structure's signals may differ from the fitted baseline, and the change relative to that."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from wavelocus.schema import Array
from wavelocus.signals.alignment import Alignment, Reference
from wavelocus.signals.analytic import compute_moving_average
from wavelocus.signals.channel_validation import compute_masked_quantile

THRESHOLD = 2.5
"""On the residual's RMS over 1.4 bursts, relative to the tolerance. Noise passes it once in a billion windows."""
DRIFT_FLOOR = 0.03
"""The RMS drift that a rig may show however steady its baselines were. Measured plates reach twice this in a window."""
MIN_DRIFT = 0.005
"""What the fit itself may leave, on a rig that has not drifted at all."""
PEER_QUANTILE, PEER_MARGIN = 0.3, 3.0
"""The tolerated drift is this multiple of that quantile of all paths' drift at the same time."""
MAX_PEER_COUNT = 9
"""More paths do not lower the floor further, since they also give drift more chances to stand out."""
UNEVEN_STRETCH = 0.05, 0.4
"""The fraction of a stretch's phase that compensation leaves: if the transducers are unchanged, and at most."""
DRIFT_PER_KELVIN = 0.02
"""For a stated temperature outside those of the baseline records."""
WINDOW_HALF_WIDTH = 3
"""In independent samples."""


@dataclass(frozen=True)
class Comparison:
    """An aligned recording beside its expected signal. Arrays are ``[path, independent sample]``."""

    residual_power: Array
    """Zero where the sample is not ``used``."""
    signal_power: Array
    """The expected signal's local power plus its mean power. Drift is a fraction of this."""
    mean_power: Array
    """``[path, 1]``, without crosstalk."""
    peak_power: Array
    """``[path]``, likewise."""
    noise_power: Array
    """All that the residual holds regardless of drift."""
    used: Array
    phase_per_stretch: Array
    """``[sample]``, in radians."""

    @classmethod
    def from_alignment(cls, alignment: Alignment, reference: Reference, noise_power: Array, mask: Array) -> Self:
        """Compare the samples in ``mask[path, time]`` that are valid and outside the crosstalk gate."""
        every = slice(None, None, reference.filter.stride)
        used, expected = (alignment.valid & ~reference.crosstalk.gate & mask)[:, every], alignment.expected[:, every]
        power = np.abs(expected) ** 2
        wave_power = power * (reference.crosstalk.envelope[:, every] == 0)
        mean_power = wave_power.mean(axis=1, keepdims=True)
        return cls(
            np.abs(alignment.aligned[:, every] - expected) ** 2 * used,
            compute_moving_average(power, 2).clip(0) + mean_power + 1e-300,
            mean_power,
            wave_power.max(axis=1) + 1e-100,
            noise_power[:, None] + reference.crosstalk.tail[:, every] ** 2 + 1e-300,
            used,
            2 * np.pi * reference.filter.centre_mhz * reference.filter.time_us[every],
        )

    def compute_change(self, drift: Array | float) -> Array:
        """The residual's RMS in a moving window, relative to noise and a ``drift`` of that fraction of the signal."""
        tolerance = self.noise_power + np.square(drift) * self.signal_power
        return np.sqrt(compute_moving_average(self.residual_power / tolerance, WINDOW_HALF_WIDTH).clip(0))

    def compute_thermal_drift(
        self, stretch_offset: float, response_offset: Array, temperature_offset_k: float
    ) -> Array:
        """``[sample]``: what compensation leaves at these offsets from a baseline record. The last may be NaN.

        Temperature that changes the transducers' ``response_offset[path, term]`` changes damping and each mode's speed
        by a like amount. Damage may mimic a stretch or a response, so each of the two bounds the other.
        """
        phase, has_samples = np.abs(stretch_offset * self.phase_per_stretch), self.used.any(axis=1)
        response_change = np.median(np.linalg.norm(response_offset[has_samples], axis=1)) if has_samples.any() else 0
        by_signal = np.clip(response_change, UNEVEN_STRETCH[0] * phase, UNEVEN_STRETCH[1] * phase)
        return np.fmax(by_signal, DRIFT_PER_KELVIN * abs(temperature_offset_k))

    def estimate_peer_drift(self) -> tuple[Array, Array]:
        """``[sample]``: the drift that the steadier paths show, and the number of paths that carry a signal by then.

        Drift follows the baseline on all paths alike, whereas a defect's echo reaches each path at its own time.
        """
        local_power = (self.signal_power - self.mean_power) * self.used
        excess_power = (self.residual_power - self.noise_power) * self.used
        ratios = compute_moving_average(excess_power, WINDOW_HALF_WIDTH) / compute_moving_average(
            local_power, WINDOW_HALF_WIDTH
        ).clip(1e-300)
        peers = np.logical_or.accumulate(local_power > self.mean_power / 2, axis=1) & self.used
        typical = compute_masked_quantile(ratios.T, peers.T, PEER_QUANTILE)
        # Drift accumulates along a record, so a dip in this estimate is chance.
        return np.sqrt(np.maximum.accumulate(typical.clip(0))), np.count_nonzero(peers, axis=0).clip(1, MAX_PEER_COUNT)


def reduce_drift(prior_drift: Array | float, peer_drift: Array, peer_count: Array) -> Array:
    """``[sample]``: the drift to tolerate. The prior counts as one path, so a single path keeps all of it."""
    return np.minimum(prior_drift, np.sqrt(np.square(prior_drift) / peer_count + (PEER_MARGIN * peer_drift) ** 2))
