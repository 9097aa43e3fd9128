"""Fitting a recording to a reference under the changes that an undamaged structure shows.

A recording is ``gain * (response * reference)((1 - stretch) * t - delay)``. The complex gain, the delay and the
transducers' response, a quadratic in frequency, belong to a path. The stretch belongs to the structure, as do the
coefficients of the variations that its baseline records show.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft

from wavelocus.schema import Array
from wavelocus.signals.analytic import INTERVALS_PER_BURST, AnalyticFilter, compute_moving_average, resample_analytic
from wavelocus.signals.crosstalk import Crosstalk
from wavelocus.signals.preprocess import Record

MAX_STRETCH = 0.05
STRETCH_STD = 0.005
"""Of the prior: 20 K in aluminium."""
MAX_STRETCH_STEP_COUNT = 48
MAX_SEARCH_PATH_COUNT = 6
RESPONSE_STD = 0.1
"""Of the prior on each term of the response, as a fraction of the signal."""
VARIATION_STD = 2.0
"""Of the prior on a variation's coefficient, relative to its standard deviation among the baseline records."""
DYNAMIC_RANGE = 1e-7
"""Power this far below a trace's peak counts as noise, whatever the instrument."""
ANNEALING = np.geomspace(1, 1e-6, 5)
"""For each iteration, the fraction of the mean misfit that is added to every sample's, so that weights sharpen."""
SHALLOW_ANNEALING = np.geomspace(1, 0.2, 4)
"""For a verdict. Sharp weights would fit one arrival of a drifted path exactly, and misfit the others by more."""
NOISE_PEAK_POWER = 4
"""Noise stays below this multiple of its mean power, when it is averaged over seven independent samples."""
MIN_GAIN_RATIO = 0.3
"""Relative to the ratio of the norms. Least squares would give a heavily changed path no gain at all."""


@dataclass(frozen=True)
class Parameters:
    """How a recording relates to a reference. Arrays have a row for each path, except ``coefficients``."""

    gain: Array
    """Complex. Its real part is negative for reversed polarity."""
    delay_us: Array
    stretch: float
    """The fraction by which travel times grew."""
    coefficients: Array
    """``[variation]``"""
    coherence: Array
    """The normalised correlation with the reference at the best delay, from 0 to 1."""


@dataclass(frozen=True)
class Alignment(Parameters):
    response: Array
    """``[path, 4]``: the change of phase, tilt and complex curvature, each as a fraction of the signal."""
    aligned: Array
    """``[path, time]``: the recording at the reference's gain, trigger and temperature."""
    expected: Array
    """What ``aligned`` would be if nothing else had changed."""
    valid: Array
    """``[path, time]``: where both are known."""

    def restore(self, signals: Array, analytic_filter: AnalyticFilter) -> Array:
        """Move ``signals[path, time]`` from the reference's gain, trigger and temperature to the recording's."""
        at_us = (1 - self.stretch) * analytic_filter.time_us - self.delay_us[:, None]
        return self.gain[:, None] * resample_analytic(
            signals, analytic_filter.time_us, at_us, analytic_filter.centre_mhz
        )


@dataclass(frozen=True)
class Reference:
    """Analytic signals of the undamaged structure."""

    filter: AnalyticFilter
    mean: Array
    """``[path, time]``"""
    variations: Array
    """``[variation, path, time]``: changes other than a stretch that are no damage, each by one standard deviation."""
    valid: Array
    recorded: Array
    """Both ``[path, time]``, as in ``Record``."""
    crosstalk: Crosstalk
    noise_power: Array

    def align(
        self, record: Record, start: Parameters, groups: Sequence[Array] | None, schedule: Array = ANNEALING
    ) -> Alignment:
        """Fit ``record`` by iteratively reweighted Gauss-Newton steps from ``start``.

        If ``groups`` is None, every path has its own response. Otherwise each group, an array of path indices, shares
        one change of response, which leaves a defect's echo less freedom to hide in.
        """
        time_us, centre_mhz, every = self.filter.time_us, self.filter.centre_mhz, slice(None, None, self.filter.stride)
        at_us, recorded, path_count = time_us[every], record.recorded & record.usable[:, None], len(record.signals)
        gain, delay_us, stretch, coefficients = start.gain, start.delay_us, start.stretch, start.coefficients
        floor = self._error_floor + (record.noise_power / np.abs(gain) ** 2)[:, None]
        # Paths that are unrelated to the reference do not influence the parameters that all paths share.
        is_related = start.coherence > min(0.5, 0.9 * start.coherence.max())
        membership = self._get_membership(groups or (), path_count)
        own_response, shared_response = np.zeros((path_count, 4)), np.zeros(membership.shape[1])
        own_count, response = 6 if groups is None else 2, np.zeros((path_count, 4))
        own_precision = np.array([1, self._duration_us**-2, *[RESPONSE_STD**-2] * 4])[:own_count]
        shared_precision = (
            np.repeat([STRETCH_STD, VARIATION_STD, RESPONSE_STD], [1, len(coefficients), len(shared_response)]) ** -2
        )
        for annealing in schedule:
            recorded_us = (at_us + delay_us[:, None]) / (1 - stretch)
            observed = resample_analytic(record.signals, time_us, recorded_us, centre_mhz) / gain[:, None]
            known = self._warp_mask(recorded, recorded_us) & self._is_informative
            mean, tilt, curvature = _combine(self._shapes[0], self._shapes[1:], coefficients)
            residual = known * (observed - self._apply_response((mean, tilt, curvature), response, stretch))
            slope = 1j * (2 * np.pi * centre_mhz * mean + self._bandwidth * tilt)
            terms = np.stack([mean, -slope, 1j * self._phase_scale * mean, tilt, curvature, 1j * curvature], axis=1)
            # A defect's echo must not bias the fit, so each sample is weighted by the inverse of its local misfit.
            power = compute_moving_average(np.abs(residual) ** 2, 3)
            own, shared = _solve_hierarchical(
                terms[:, :own_count],
                [
                    (self._phase_scale / 2 * tilt - at_us * slope)[:, None],
                    self._shapes[1:, 0].swapaxes(0, 1),
                    membership @ terms[:, 2:],
                ],
                residual,
                known / (power + annealing * (power.mean(axis=1, keepdims=True) + self._crosstalk_power) + floor),
                is_related,
                (own_precision, own_response[:, : own_count - 2]),
                (shared_precision, np.concatenate([[stretch], coefficients, shared_response])),
            )
            own_response[:, : own_count - 2] += own[:, 2:]
            shared_response += shared[1 + len(coefficients) :]
            previous_phase, response = response[:, 0], own_response + shared_response @ membership
            gain = gain * np.exp(own[:, 0].clip(-0.5, 0.5) + 1j * self._phase_scale * (response[:, 0] - previous_phase))
            gain *= np.maximum(MIN_GAIN_RATIO * np.abs(start.gain / gain), 1)
            delay_us, stretch = delay_us + own[:, 1], min(max(stretch + shared[0], -2 * MAX_STRETCH), 2 * MAX_STRETCH)
            coefficients = coefficients + shared[1 : 1 + len(coefficients)]
            if np.all(power < NOISE_PEAK_POWER * floor):  # There is no echo to discount, so the weights are final.
                break

        recorded_us = (time_us + delay_us[:, None]) / (1 - stretch)
        aligned = resample_analytic(record.signals, time_us, recorded_us, centre_mhz) / gain[:, None]
        expanded = (
            self._expand(_combine(self.mean, self.variations, coefficients))
            if len(coefficients)
            else self._expanded_mean
        )
        expected = self._apply_response(expanded, response, stretch)
        known = self._warp_mask(record.usable_samples, recorded_us) & self.valid
        aligned = np.where(known, aligned, expected)
        return Alignment(
            gain, delay_us, float(stretch), coefficients, start.coherence, response, aligned, expected, known
        )

    def _apply_response(self, terms: tuple[Array, Array, Array], response: Array, stretch: float) -> Array:
        """Temperature stretches travel times but not the drive, so undoing a stretch tilts the pulse's spectrum."""
        mean, tilt, curvature = terms
        tilts = response[:, 1:2] + self._phase_scale / 2 * stretch
        return mean + tilts * tilt + (response[:, 2:3] + 1j * response[:, 3:4]) * curvature

    @staticmethod
    def _get_membership(groups: Sequence[Array], path_count: int) -> Array:
        """``[path, shared parameter, response term]``"""
        membership = np.zeros((path_count, 4 * len(groups), 4))
        for index, paths in enumerate(groups):
            membership[paths, 4 * index : 4 * index + 4] = np.eye(4)
        return membership

    @cached_property
    def _expanded_mean(self) -> tuple[Array, Array, Array]:
        return self._expand(self.mean)

    @cached_property
    def _error_floor(self) -> Array:
        """``[path, independent sample]``: the least error variance that the reference contributes to a fit."""
        floor = DYNAMIC_RANGE * np.abs(self.mean).max(axis=1) ** 2 + self.noise_power + 1e-300
        return floor[:, None] + self.crosstalk.tail[:, :: self.filter.stride] ** 2

    @cached_property
    def _crosstalk_power(self) -> Array:
        """``[path, independent sample]``. Crosstalk changes on its own, so it counts only once the waves are fitted."""
        crosstalk = self.crosstalk.envelope[:, :: self.filter.stride]
        return (crosstalk > 0) * crosstalk.max(axis=1, keepdims=True) ** 2

    @cached_property
    def _is_informative(self) -> Array:
        """``[path, independent sample]``. Where the reference is only noise, it would bias a gain towards zero."""
        exceeds_noise = compute_moving_average(np.abs(self._shapes[0, 0]) ** 2, 1) > 5 * self.noise_power[:, None]
        return exceeds_noise & self.recorded[:, :: self.filter.stride]

    @cached_property
    def _duration_us(self) -> float:
        return INTERVALS_PER_BURST * self.filter.interval_us

    @cached_property
    def _bandwidth(self) -> float:
        """The RMS bandwidth of a Hann burst in rad/µs."""
        return 2 * np.pi / (np.sqrt(3) * self._duration_us)

    @cached_property
    def _phase_scale(self) -> float:
        """The phase in radians that changes a signal by its own amplitude, beyond what a delay can undo."""
        return 2 * np.pi * self.filter.centre_mhz / self._bandwidth

    @cached_property
    def _shapes(self) -> Array:
        """``[mean or variation, term, path, independent sample]``"""
        rows = (self.mean, *self.variations)
        return np.array([[term[:, :: self.filter.stride] for term in self._expand(row)] for row in rows])

    def _expand(self, signals: Array) -> tuple[Array, Array, Array]:
        """``signals`` filtered by 1, u and u² - 1, where u is the offset from the centre frequency in bandwidths."""
        carrier, scale = self.filter.carrier, self._bandwidth * self.filter.step_us
        first = np.gradient(signals * carrier.conj(), axis=-1) * (-1j / scale)
        return signals, first * carrier, np.gradient(first, axis=-1) * carrier * (-1j / scale) - signals

    def _warp_mask(self, valid: Array, recorded_us: Array) -> Array:
        indices = np.rint((recorded_us - self.filter.time_us[0]) / self.filter.step_us).astype(np.intp)
        inside = (indices >= 0) & (indices < valid.shape[1])
        return inside & (valid.all() or np.take_along_axis(valid, indices * inside, axis=1))

    def search(self, record: Record, coefficients: Array) -> Parameters:
        """Stretch, delay and gain to within a fraction of a cycle, by cross-correlation (Li and You, Eq. 5)."""
        time_us, centre_mhz, stride = self.filter.time_us, self.filter.centre_mhz, self.filter.stride
        # A pulse that the end of the record cuts off would pull the envelope's correlation aside.
        taper = np.sin(np.pi / 2 * np.minimum((time_us[-1] - time_us) / self._duration_us, 1)) ** 2
        window = taper * (record.recorded & record.usable[:, None] & self.recorded)
        signals = limit_gate(record.signals * window, self.crosstalk.gate, record.noise_power)
        reference = _combine(self.mean, self.variations, coefficients)
        reference = limit_gate(reference * window, self.crosstalk.gate, self.noise_power)
        reference_spectra, reference_norms = self._compute_spectra(reference[:, ::stride])

        def correlate(paths: Array | slice, stretches: Array) -> tuple[Array, Array]:
            at_us = np.outer(1 / (1 - stretches), time_us[::stride])
            chosen = signals[paths]
            trials = resample_analytic(chosen, time_us, np.tile(at_us.ravel(), (len(chosen), 1)), centre_mhz)
            spectra, norms = self._compute_spectra(trials.reshape(-1, *at_us.shape) * (at_us <= time_us[-1]))
            return spectra * reference_spectra[paths, None].conj(), norms

        stretch_step = 1.5 / (2 * np.pi * centre_mhz * time_us[-1])
        step_count = min(int(MAX_STRETCH / stretch_step) + 1, MAX_STRETCH_STEP_COUNT)
        stretches = stretch_step * np.arange(-step_count, step_count + 1)
        live = np.flatnonzero(signals.any(axis=1) & reference.any(axis=1))
        cross, _ = correlate(
            live[:: (len(live) - 1) // MAX_SEARCH_PATH_COUNT + 1] if len(live) else slice(1), stretches
        )
        # The envelope's peak lies between independent samples, so its neighbours count too.
        fits = np.abs(fft.ifft(cross)) ** 2
        fits = (fits + np.roll(fits, 1, axis=-1) + np.roll(fits, -1, axis=-1)).max(axis=-1).sum(axis=0)
        stretch = stretches[np.argmax((fits + 1e-30) * (1 - np.abs(stretches)))]

        cross, norms = (values[:, 0] for values in correlate(slice(None), np.array([stretch])))
        frequency_mhz = fft.fftfreq(cross.shape[1], self.filter.interval_us)
        padded = np.zeros((len(signals), stride * len(frequency_mhz)), np.complex64)
        padded[:, np.rint(frequency_mhz / frequency_mhz[1]).astype(int)] = cross
        correlation = fft.ifft(padded, norm="forward") / len(frequency_mhz)
        lags_us = fft.fftfreq(padded.shape[1], frequency_mhz[1])
        best = (np.abs(correlation) / (1 + np.abs(lags_us) / (10 * self._duration_us))).argmax(axis=1)
        # The envelope fixes the delay roughly, and the carrier's phase there gives the polarity and the remainder.
        # Reversed polarity is rare, so it needs the clearer phase.
        peak = correlation[np.arange(len(best)), best] * np.exp(2j * np.pi * centre_mhz * lags_us[best])
        polarity = np.where(np.abs(np.angle(peak)) > 0.75 * np.pi, -1, 1)
        delay_us = lags_us[best] - np.angle(polarity * peak) / (2 * np.pi * centre_mhz)
        gain = np.ones(len(signals), complex)
        gain[live] = (polarity * norms / reference_norms)[live]
        return Parameters(gain, delay_us, stretch, coefficients, np.abs(peak))

    def _compute_spectra(self, independent: Array) -> tuple[Array, Array]:
        """Baseband spectra of unit energy, which lets single precision serve any unit, and the norms before scaling."""
        norms = np.linalg.norm(independent, axis=-1) + 1e-100
        baseband = independent * self.filter.carrier[:: self.filter.stride].conj() / norms[..., None]
        return fft.fft(baseband.astype(np.complex64), fft.next_fast_len(2 * baseband.shape[-1])), norms


def limit_gate(signals: Array, gate: Array, noise_power: Array) -> Array:
    """Attenuate ``signals[path, time]`` within the ``gate`` until crosstalk cannot dominate the waves after it."""
    envelopes = np.abs(signals)
    inside, outside = ((envelopes * mask).max(axis=1) for mask in (gate, ~gate))
    scale = np.minimum(np.maximum(outside / 2, 30 * np.sqrt(noise_power)) / (inside + 1e-300), 1)
    return signals * np.where(gate, scale[:, None], 1)


def _combine(mean: Array, variations: Array, coefficients: Array) -> Array:
    return mean + np.tensordot(coefficients, variations, 1) if len(coefficients) else mean


def _solve_hierarchical(
    own: Array,
    shared: Sequence[Array],
    target: Array,
    weights: Array,
    is_related: Array,
    own_prior: tuple[Array, Array],
    shared_prior: tuple[Array, Array],
) -> tuple[Array, Array]:
    """Real steps along each path's ``own[path, column, sample]`` and along the ``shared`` columns.

    Each prior is a zero-mean Gaussian, given by its precisions and the parameters' present values. That of the first
    two own columns, gain and delay, only damps their steps.
    """
    columns, count = np.concatenate([own, *shared, target[:, None]], axis=1).view(float), own.shape[1]
    gram = (columns * (2 * weights).repeat(2, axis=1)[:, None]) @ columns.transpose(0, 2, 1)
    gram[:, 2:count, -1] -= own_prior[0][2:] * own_prior[1]
    conditional = np.linalg.solve(gram[:, :count, :count] + np.diag(own_prior[0]), gram[:, :count, count:])
    reduced = (gram[:, count:-1, count:] - gram[:, count:-1, :count] @ conditional)[is_related].sum(axis=0)
    gradient = reduced[:, -1] - shared_prior[0] * shared_prior[1]
    common = np.linalg.solve(reduced[:, :-1] + np.diag(shared_prior[0]), gradient)
    return conditional[..., -1] - conditional[..., :-1] @ common, common
