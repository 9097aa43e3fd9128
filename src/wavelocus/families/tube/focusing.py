"""Separation of echoes by side, and focusing of each circumferential order at its reflector.

A reflector at the distance r returns order n with the phase (k₀ + kₙ) r. Resampling each order's spectrum uniformly in
(k₀ + kₙ) / 2 (Stolt's mapping) removes its dispersion, and puts its echo at the step of the axisymmetric echo.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import fft

from wavelocus.configs.setup import Setup
from wavelocus.families.tube.compression import Compressor
from wavelocus.families.tube.rings import DEFAULT_MODE, HALF_BANDWIDTH, Rings, get_tube
from wavelocus.families.tube.segments import estimate_gains
from wavelocus.physics import tube as dispersion
from wavelocus.schema import Array
from wavelocus.signals.analytic import resample_analytic

OVERSAMPLING = 4
"""Of a spectrum before its cubic interpolation, whose error is then about 1 %."""
MIN_AXIAL_RATIO = 0.5
"""kₙ / k₀ at which a change of thickness stops converting into order n. Orders nearer to their cut-off are not used."""
LEGS = np.array([(1, 1), (-1, -1), (1, -1), (-1, 1)])
"""The side that a wave leaves to, and the side that it returns from. The last two have crossed the rings."""
LEG_POWERS = np.array([1, 1, 0.1, 0.1])
PATH_ERROR_POWER = 1e-3
"""The prior powers of those waves, and of each path's own error."""
SPEED_STEP = 0.02
"""In mm/µs. The phases between the rings are computed for a multiple of it, so that cases share them."""
MAX_LEAKAGE = 0.1
"""The rings resolve the sides if an echo appears on the wrong one with less than this fraction of its amplitude."""


class Leakage(NamedTuple):
    """The amplitudes with which a side's signal contains other waves, relative to its own echoes."""

    opposite: float
    crossing: float
    """Of waves that reflect once on each side."""


class Focuser:
    """The wavenumbers of one setup's mode, and of the flexural modes into which a defect converts it."""

    def __init__(self, setup: Setup, compressor: Compressor, nominal_speed: float | None) -> None:
        tube, excitation, self._compressor = get_tube(setup), setup.excitation, compressor
        self._size = fft.next_fast_len(len(compressor.time_us) + 2 * compressor.burst_steps)
        frequency_mhz = np.arange(self._size) / (self._size * compressor.step_us)
        self._bin_count = int(np.searchsorted(frequency_mhz, compressor.filter.frequency_mhz[-1]))
        self._omega, self._centre = 2 * np.pi * frequency_mhz[: self._bin_count], 2 * np.pi * excitation.frequency_mhz
        self._band = self._centre * (1 + np.linspace(-1, 1, 41) * min(2 * HALF_BANDWIDTH / excitation.cycles, 0.5))
        self._nominal_speed, self._dispersion = nominal_speed, np.zeros(self._bin_count)
        """The mode's wavenumber, less that of a wave at its group speed."""

        max_order = ((setup.segment_count or 1) - 1) // 2
        radius_mm = (tube.outer_diameter_mm - (tube.wall_mm or 0)) / 2
        self._squared_cutoffs = np.outer((np.arange(max_order + 1) / radius_mm) ** 2, np.ones(self._bin_count))
        """``[order, frequency]``: k₀² − kₙ², of a thin membrane unless the wall and the material are known."""
        mode = str(dispersion.ModeName.parse(setup.wave.mode or DEFAULT_MODE))
        if nominal_speed and tube.material and tube.wall_mm and (max_order or mode != DEFAULT_MODE):
            omega = self._centre * (1 + np.linspace(-1, 1, 21) * min(2 / excitation.cycles, 0.8))
            curves = dispersion.compute_curves(omega / (2 * np.pi), tube, max_order)
            self._fit_curves(omega, curves, mode)
        if nominal_speed:
            self._squared_cutoffs = self._squared_cutoffs[self.compute_axial_ratios(nominal_speed) > MIN_AXIAL_RATIO]
        self.max_order = len(self._squared_cutoffs) - 1
        self._inverses: dict[tuple[Any, ...], Array] = {}

    def _fit_curves(self, omega: Array, curves: dict[str, dispersion.Speeds], mode: str) -> None:
        def interpolate(values: Array) -> Array:
            return np.interp(self._omega, omega[np.isfinite(values)], values[np.isfinite(values)])

        middle = len(omega) // 2
        if mode not in curves or not np.isfinite(curves[mode].group[middle]):
            return
        axisymmetric = omega / curves[mode].phase
        self._dispersion = interpolate(axisymmetric - omega / curves[mode].group[middle])
        for order, cutoffs in enumerate(self._squared_cutoffs[1:], 1):
            family = [curve for name, curve in curves.items() if name.startswith(f"F({order},")]
            candidates = np.reshape(
                [axisymmetric**2 - (omega / curve.phase) ** 2 for curve in family], (-1, len(omega))
            )
            # The branch that continues the mode is the one nearest to the membrane's.
            errors = np.nan_to_num(np.abs(candidates[:, middle] - cutoffs[0]), nan=np.inf)
            is_found = errors.min(initial=np.inf) < 2 * cutoffs[0]
            cutoffs[:] = interpolate(candidates[errors.argmin()]) if is_found else axisymmetric[middle] ** 2

    def _compute_wavenumbers(self, speed: float) -> Array:
        """``[order, frequency]``, zero below the cut-off."""
        return np.sqrt(((self._omega / speed + self._dispersion) ** 2 - self._squared_cutoffs).clip(0))

    def compute_axial_ratios(self, speed: float) -> Array:
        """Return kₙ / k₀ at the centre frequency, for each order from 0."""
        wavenumbers = self._compute_wavenumbers(speed)[:, np.searchsorted(self._omega, self._centre)]
        return wavenumbers / wavenumbers[0]

    def compute_leakage(self, rings: Sequence[Rings], speed: float) -> Leakage | None:
        """Return the RMS over the burst's band of what the paths between ``rings`` cannot separate.

        Return None if that is too much, or if the rings are a multiple of half a wavelength apart anywhere in the band:
        each end's echo would then ring through the whole record at that frequency.
        """
        wavenumbers = np.interp(self._band, self._omega, self._compute_wavenumbers(speed)[0])
        if np.ptp(wavenumbers * np.ptp(rings) // np.pi) > 0:
            return None
        steering = _compute_steering(rings, 0, wavenumbers, wavenumbers)
        response = np.abs(_invert_steering(steering) @ steering)
        opposite, crossing = response[:, [0, 1], [1, 0]], response[:, :, 2:].sum(axis=-1)
        leakage = Leakage(*(float(np.sqrt(np.mean(values**2))) for values in (opposite, crossing)))
        return leakage if leakage.opposite < MAX_LEAKAGE else None

    def estimate_path_gains(self, signals: Array, rings: Sequence[Rings], speed: float, start: int) -> Array:
        """Return the gain of each of ``signals[path, step]``, from the echoes of either side after step ``start``."""
        compressor, midpoints_mm = self._compressor, np.array([each.midpoint_mm for each in rings])
        wavenumber = np.interp(self._centre, self._omega, self._dispersion)
        time_us, offsets_mm = compressor.time_us, 2 * (midpoints_mm - midpoints_mm.mean())[:, None]
        at_us, centre_mhz = time_us[start :: compressor.filter.stride // 2], self._centre / (2 * np.pi)
        aligned = [
            resample_analytic(signals, time_us, at_us - side * offsets_mm / speed, centre_mhz)
            * np.exp(-1j * side * offsets_mm * wavenumber)
            for side in (1, -1)
        ]
        return estimate_gains(np.hstack(aligned), compressor.burst_steps // compressor.filter.stride)

    def _map_frequencies(self, speed: float) -> tuple[Array, Array, Array]:
        """Return, each as ``[order, focused frequency]``, the recorded ω, and k₀ and kₙ there."""
        omega, wavenumbers = self._omega, self._compute_wavenumbers(speed)
        mapped = speed * ((wavenumbers[0] + wavenumbers) / 2 - np.interp(self._centre, omega, self._dispersion))
        sources = np.array([np.interp(omega, row, omega) for row in np.maximum.accumulate(mapped, axis=1)])
        inward = np.array([np.interp(source, omega, row) for source, row in zip(sources, wavenumbers, strict=True)])
        return sources, np.interp(sources, omega, wavenumbers[0]), inward

    def _compute_inverse(self, rings: Sequence[Rings], reference_mm: float, speed: float, side: int | None) -> Array:
        """Return the weights ``[order, focused frequency, side, path]``."""
        steering = _compute_steering(rings, reference_mm, *self._map_frequencies(speed)[1:])
        return _invert_steering(steering) if side is None else steering[..., None, :, int(side < 0)].conj() / len(rings)

    def focus_orders(
        self,
        signals: Array,
        orders: Array,
        rings: Sequence[Rings],
        *,
        reference_mm: float,
        speed: float,
        origin_us: float,
        side: int | None = None,
    ) -> Array:
        """Return ``[side, order, step]`` for ``signals[path, order, step]``: ahead of ``reference_mm``, and behind it.

        The result is what a ring at that position would record of each side. With a ``side``, all echoes are taken to
        come from it, and it alone is returned.
        """
        compressor, omega, rows = self._compressor, self._omega, np.abs(orders)
        sources, outward, inward = self._map_frequencies(speed)
        # Both the cut-off and the edges of the band would ring through the whole record.
        in_band = 2 * np.interp(sources / (2 * np.pi), compressor.filter.frequency_mhz, compressor.filter.response)
        taper = make_ramp(3 * inward / (outward + 1e-30) / MIN_AXIAL_RATIO - 2) * make_ramp(in_band)
        shift = taper * np.exp(1j * (sources - omega) * (origin_us - compressor.start_us))

        fine = fft.fft(signals.astype(np.complex64), OVERSAMPLING * self._size)[..., : OVERSAMPLING * self._bin_count]
        fine_omega = np.arange(fine.shape[-1]) * omega[1] / OVERSAMPLING
        # Along frequency, the record's middle acts as a carrier.
        carrier = -len(compressor.time_us) * compressor.step_us / (4 * np.pi)
        spectra = resample_analytic(fine, fine_omega, sources[rows], carrier) * shift[rows]

        key = tuple(rings), reference_mm, SPEED_STEP * round(speed / SPEED_STEP), side
        if (inverse := self._inverses.get(key)) is None:
            inverse = self._inverses[key] = self._compute_inverse(*key)
        focused = np.einsum("ofsp,pof->sof", inverse[rows], spectra)
        return fft.ifft(focused.astype(np.complex64), self._size)[..., : len(compressor.time_us)]


def make_ramp(position: Array) -> Array:
    """Return a raised cosine that rises from 0 to 1 as ``position`` does."""
    return np.sin(np.pi / 2 * np.clip(position, 0, 1)) ** 2


def _compute_steering(rings: Sequence[Rings], reference_mm: float, outward: Array, inward: Array) -> Array:
    """Return ``[..., path, leg]``: the phase of each of ``LEGS`` on each path, for the two legs' wavenumbers."""
    sources_mm, receivers_mm = np.transpose(rings)[..., None] - reference_mm
    phases = outward[..., None, None] * sources_mm * LEGS[:, 0] + inward[..., None, None] * receivers_mm * LEGS[:, 1]
    return np.exp(1j * phases)


def _invert_steering(steering: Array) -> Array:
    """Return ``[..., side, path]``: the estimator of least mean squared error, scaled to unit gain for its side."""
    covariance = (steering * LEG_POWERS) @ steering.conj().mT + PATH_ERROR_POWER * np.eye(steering.shape[-2])
    weights = np.linalg.solve(covariance, steering[..., :2]).conj().mT
    return weights / np.einsum("...sp,...ps->...s", weights, steering[..., :2])[..., None]
