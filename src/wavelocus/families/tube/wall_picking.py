"""Picking of echoes from the focused circumferential orders of segmented rings, by a matched filter over the wall.

A defect at the angle θ that spans the fraction c of the circumference returns order n with the relative amplitude
gₙ sinc(n c) exp(−i n θ). Each order is weighted by the inverse of its own clutter and coherent noise.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from wavelocus.families.tube.echo_picking import MEDIAN_TO_RMS, PickParameters, StepPriors
from wavelocus.schema import Array

SEARCH_COVERAGES = np.array([0.05, 0.2, 0.4, 1])
"""The spans for which the wall is searched. The last is that of a weld."""
FIT_COVERAGES, FIT_ANGLES_RAD = np.linspace(0.05, 1, 20), np.radians(np.arange(360))
SYMMETRY_TOLERANCE = 0.05
"""The RMS of each flexural order in the echo of an undamaged weld, relative to order 0."""
MAX_SYMMETRIC_RATIO = 0.25
"""An echo is axisymmetric if its orders ±1 are below this fraction of order 0."""
CODA_MARGIN_FACTOR = 0.9
"""Reduces the margin behind a defect, where the verdict is settled and its coda raises the clutter."""
MIN_CANDIDATE_SCORE = 0.7
"""From this score on, a peak is returned, and left out of the clutter."""


class WallEcho(NamedTuple):
    step: int
    score: float
    """The matched filter's output over the threshold."""
    beam: Array
    """``[step]``: the estimate of the defect's order 0 from all orders."""
    noise_rms: float
    """Of ``beam``."""
    angle_deg: float
    coverage: float
    is_symmetric: bool


class WallPicker:
    """The matched filter for the ``signals[order, step]`` of one view. At a known feature, order 0 does not count."""

    def __init__(
        self, signals: Array, orders: Array, axial_ratios: Array, priors: StepPriors, parameters: PickParameters
    ) -> None:
        """``priors.coherent_noise`` has a row for each order. ``axial_ratios`` is kₙ / k₀ for n = 0, 1, 2, …."""
        self._signals, self._orders, self._priors, self._parameters = signals, orders, priors, parameters
        self._envelopes, self._burst_steps = np.abs(signals), parameters.burst_steps
        self._gains = (2 * axial_ratios[np.abs(orders)] - 1).clip(0)
        """gₙ: the conversion at a change of thickness, in Born's approximation."""
        self._shapes = self._gains * np.sinc(np.outer(SEARCH_COVERAGES, orders))
        angles_rad = np.linspace(0, 2 * np.pi, 4 * len(orders), endpoint=False)
        self._steering = (self._shapes[:, None] * np.exp(1j * np.outer(angles_rad, orders))).astype(np.complex64)
        self._margin = np.sqrt(parameters.margin**2 + np.log(len(orders)))
        """That of one trace, raised for the same false-alarm rate over as many angles as orders."""

    def pick_echoes(self, predict_multiples: Callable[[Array], Array]) -> tuple[list[WallEcho], Array]:
        """Return the echoes, including candidates with a score below 1, and a typical defect's threshold.

        ``predict_multiples`` returns the amplitudes ``[order, step]`` of the multiples of the echoes in a mask.
        """
        priors, burst_steps = self._priors, self._burst_steps
        axisymmetric = ndimage.maximum_filter1d(self._envelopes[0], burst_steps // 2)
        asymmetry = np.outer(self._orders != 0, SYMMETRY_TOLERANCE * axisymmetric) ** 2
        asymmetry[0, priors.feature_mask] = np.inf

        def compute_variances(noise: Array, is_echo: Array) -> Array:
            clutter = self._measure_clutter(priors.clutter_mask & ~is_echo)
            return clutter**2 + (noise / self._parameters.margin) ** 2 + asymmetry

        # The echoes of a first pass are no clutter, and have multiples.
        searched = np.flatnonzero(priors.search_mask)
        scores = self._compute_scores(compute_variances(priors.coherent_noise, priors.feature_mask), searched)
        scores = ndimage.maximum_filter1d(scores, burst_steps // 2) + priors.feature_mask
        variances = compute_variances(
            priors.coherent_noise + predict_multiples(scores >= 1), scores > MIN_CANDIDATE_SCORE
        )
        scores = self._compute_scores(variances, searched)

        echoes, margin_factor = list[WallEcho](), 1.0
        is_peak = (scores == ndimage.maximum_filter1d(scores, burst_steps)) & (scores > MIN_CANDIDATE_SCORE)
        for step in np.flatnonzero(is_peak).tolist():
            echo = self._fit_echo(step, variances)
            if np.abs(echo.beam[max(echo.step - 1, 0) : echo.step + 2]).argmax() != 1:
                continue  # The flank of an arrival outside the gate.
            echoes.append(echo := echo._replace(score=echo.score / margin_factor))
            if echo.score >= 1 and not echo.is_symmetric:
                margin_factor = CODA_MARGIN_FACTOR
                # A defect scatters forward too, and a later weld reflects those flexural waves.
                shadow = abs(echo.beam[echo.step]) / np.fmax(priors.dac[step], axisymmetric.max())
                weld = ndimage.maximum_filter1d(self._envelopes[0] * priors.feature_mask, 2 * burst_steps)
                variances[1:, step + burst_steps :] += (shadow * weld[step + burst_steps :]) ** 2
        distinct: list[WallEcho] = []
        for echo in sorted(echoes, key=lambda echo: (echo.score < 1, -abs(echo.beam[echo.step]))):
            if all(abs(echo.step - other.step) > self._parameters.max_length_steps for other in distinct):
                distinct.append(echo)
        return distinct, self._margin / np.sqrt(self._shapes[1] ** 2 @ (1 / variances))

    def _compute_scores(self, variances: Array, steps: Array) -> Array:
        """Return the best filter's output over the threshold at ``steps``, and zero elsewhere.

        What the best filter leaves unexplained raises the threshold, as in an F-test, so that a converted mode in one
        order is not taken for a defect.
        """
        precisions, scores = 1 / variances[:, steps], np.zeros(variances.shape[1])
        scale = precisions.max(axis=0)
        outputs = self._steering @ (self._signals[:, steps] * precisions / np.sqrt(scale)).astype(np.complex64)
        powers = np.abs(outputs).max(axis=1) ** 2 / (self._shapes**2 @ precisions / scale + 1e-12)
        explained = powers.max(axis=0)
        misfit = (np.sum(self._envelopes[:, steps] ** 2 * precisions, axis=0) - explained) / (len(self._orders) - 1)
        scores[steps] = np.sqrt(explained / np.maximum(misfit, 1)) / self._margin
        return scores

    def _measure_clutter(self, mask: Array) -> Array:
        """Return ``[order, step]``: the RMS from the median of the steps of ``mask`` around each. ±n are pooled."""
        stride = max(self._burst_steps // 5, 1)
        steps = np.flatnonzero(mask if mask.sum() > self._burst_steps else self._priors.search_mask)[::stride]
        width = min(self._parameters.window_bursts * self._burst_steps // stride, len(steps)) | 1
        clutter = np.empty(self._envelopes.shape)
        for order in range(self._orders.max() + 1):
            rows = np.abs(self._orders) == order
            pooled = self._envelopes[rows][:, steps].T.ravel()
            medians = ndimage.median_filter(pooled, rows.sum() * width, mode="reflect")[:: rows.sum()]
            clutter[rows] = MEDIAN_TO_RMS * np.interp(np.arange(len(mask)), steps, medians)
        return clutter + 1e-30

    def _fit_echo(self, step: int, variances: Array) -> WallEcho:
        """Fit the coverage and the angle to the orders within half a burst of ``step``."""
        steps = np.arange(max(step - self._burst_steps // 2, 0), step + self._burst_steps // 2)
        steps = steps[np.isin(steps, np.flatnonzero(self._priors.search_mask))]
        window, has_order_zero = self._signals[:, steps], np.isfinite(variances[0, steps]).all()
        # The model of an order is the less accurate, the nearer that is to its cut-off.
        precisions = 1 / (variances[:, step] + ((1.05 - self._gains) * np.abs(window[1:3]).max()) ** 2)
        precisions[0] *= has_order_zero
        weighted = window * precisions[:, None]
        shapes = self._gains * np.sinc(np.outer(FIT_COVERAGES[0.5 + has_order_zero > FIT_COVERAGES], self._orders))

        def compute_fits(weights: Array) -> Array:
            outputs = weights @ (weighted @ weighted.conj().T)
            return np.sum(outputs * weights.conj(), axis=-1).real / (np.abs(weights) ** 2 @ precisions)

        phases = np.exp(1j * np.outer(FIT_ANGLES_RAD, self._orders))
        row = int(compute_fits(shapes[:, None] * phases[::6]).max(axis=1).argmax())
        angle_deg = int(compute_fits(shapes[row] * phases).argmax())
        weights = shapes[row] * phases[angle_deg] * precisions / (shapes[row] ** 2 @ precisions)
        beam, energies = weights @ self._signals, np.sum(np.abs(window) ** 2, axis=1)
        return WallEcho(
            step=int(steps[np.abs(beam[steps]).argmax()]),
            score=float(self._compute_scores(variances, steps).max()),
            beam=beam,
            noise_rms=float(np.sqrt(np.abs(weights) ** 2 @ np.nan_to_num(variances[:, step], posinf=0))),
            angle_deg=angle_deg,
            coverage=float(FIT_COVERAGES[row]),
            is_symmetric=bool(has_order_zero and energies[1:3].mean() < MAX_SYMMETRIC_RATIO**2 * energies[0]),
        )
