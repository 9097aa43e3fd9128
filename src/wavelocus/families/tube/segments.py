"""From the segments of a ring to circumferential orders, with their uneven coupling removed."""

import numpy as np

from wavelocus.configs.setup import Setup
from wavelocus.families.tube.rings import index_ring_paths
from wavelocus.schema import Array
from wavelocus.signals.analytic import compute_moving_average
from wavelocus.signals.channel_validation import ChannelFault
from wavelocus.signals.preprocess import Record

MIN_USABLE_FRACTION = 0.75
"""The fraction of a ring's segments that its flexural orders need."""
GAIN_ITERATION_COUNT = 5
GAIN_STD = 0.3
"""Of the prior on a channel's gain, which keeps it near 1 in a record without an echo."""
MIN_MISFIT_RATIO = 0.01
"""The amplitude, relative to an echo, to which channels are assumed to agree at best."""


def estimate_gains(signals: Array, half_width: int) -> Array:
    """Return the complex gain of each row of ``signals[channel, sample]``, with a mean magnitude of 1.

    The gains come from the echoes that all channels share. Each sample is weighted by the inverse of the channels'
    disagreement within ``half_width`` samples, so an end or a weld counts and a defect's flexural echo does not.
    """
    gains, signals = np.ones((len(signals), 1), np.complex64), signals / (np.abs(signals).max() + 1e-30)
    for _ in range(GAIN_ITERATION_COUNT):
        balanced = signals * (1 / gains)
        common = balanced.mean(axis=0)
        power = np.abs(common) ** 2
        misfit = np.mean(np.abs(balanced - common) ** 2, axis=0) + MIN_MISFIT_RATIO**2 * power
        misfit, local_power = compute_moving_average(np.array([misfit, power]), half_width).clip(0)
        # Noise alone would pull every gain towards 1.
        weights = GAIN_STD**2 * (2 * local_power > misfit) / (misfit + 1e-12)
        gains[:, 0] = (signals @ (weights * common.conj()) + 1) / (weights @ power + 1)
        gains /= np.abs(gains).mean()
    return gains[:, 0]


class Segments:
    """The recorded paths that make up each path between whole rings."""

    def __init__(self, setup: Setup, max_order: int) -> None:
        self.orders = np.array([0, *(sign * order for order in range(1, max_order + 1) for sign in (1, -1))])
        apertures, groups = setup.apertures, np.array(index_ring_paths(setup))
        receivers = [apertures[receiver] for _, receiver in setup.paths]
        self._angles_rad = np.radians([receiver.angle_deg for receiver in receivers])
        self._fractions = np.array([receiver.span_deg / 360 for receiver in receivers])
        members = [np.flatnonzero(groups == group) for group in range(groups.max() + 1)]
        self.members = [rows[self._fractions[rows] == self._fractions[rows].min()] for rows in members]
        """For each ring path, the indices of its recorded paths. Segments take precedence over the whole ring."""

    def compute_weights(self, record: Record, echoes: Array, half_width: int) -> Array:
        """Return ``[ring path, order, recorded path]``, which turns recorded paths into the rings' ``orders``.

        ``echoes[recorded path, sample]`` balance the segments. A faulty segment counts as the mean of the others. The
        flexural weights of a ring with too few segments are zero.
        """
        weights = np.zeros((len(self.members), len(self.orders), len(echoes)), np.complex64)
        is_complete = record.usable & (record.faults & (ChannelFault.GAPS | ChannelFault.CLIPPED) == 0)
        for ring_weights, members in zip(weights, self.members, strict=True):
            rows = members[is_complete[members]]
            if len(rows) < MIN_USABLE_FRACTION * len(members):
                rows = members[record.usable[members]] if record.usable[members].any() else members
            gains = estimate_gains(echoes[rows], half_width) if len(rows) > 1 else 1
            harmonics = np.exp(-1j * np.outer(self.orders, self._angles_rad[rows]))
            harmonics[1:] -= harmonics[1:].mean(axis=1, keepdims=True)
            harmonics[1:] *= self._fractions[rows].sum() > MIN_USABLE_FRACTION - 1e-9
            if len(rows) > 1:  # A segment averages over its span.
                harmonics /= np.sinc(self.orders * self._fractions[rows[0]])[:, None]
            ring_weights[:, rows] = harmonics / gains / len(rows)
        return weights


def merge_record(record: Record, weights: Array) -> Record:
    """Return the record of whole rings, for the ``weights[ring path, recorded path]`` of order 0."""
    is_member, gains = weights != 0, (np.abs(weights) * np.sign(weights.real)).astype(np.float32)
    first_rows = is_member.argmax(axis=1)
    return Record(
        traces=gains @ record.traces,
        invalid_samples=np.array([record.invalid_samples[rows].any(axis=0) for rows in is_member]),
        signals=weights @ record.signals,
        valid=np.array([record.valid[rows].all(axis=0) for rows in is_member]),
        recorded=np.array([record.recorded[rows].all(axis=0) for rows in is_member]),
        noise_power=gains**2 @ record.noise_power,
        resolution=np.sqrt(gains**2 @ record.resolution**2),
        faults=record.faults[first_rows],
    )
