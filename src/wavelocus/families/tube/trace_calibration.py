"""The calibration of one trace: speed, time origin, amplitude reference and gate, from direct wave and end echoes."""

from collections.abc import Iterator
from enum import IntEnum
from math import exp, inf, isnan, log, nan, sqrt
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from wavelocus.configs.specimen import TubeFeature
from wavelocus.errors import InputError
from wavelocus.families.tube.calibration import SPEED_RELATIVE_STD, Calibration
from wavelocus.families.tube.rings import Rings
from wavelocus.schema import Array
from wavelocus.signals.preprocess import Record

MIN_SIGNAL_SNR, MIN_END_SNR = 8, 5
"""The minimum amplitude over the noise RMS of a direct wave or a trace's maximum, and of an end echo."""
MIN_END_CONTRAST = 3
"""The minimum amplitude of the far end's echo over the median envelope that precedes it."""
END_CLUTTER_BURSTS = 6
"""The length of the window for that median."""
MIN_IN_BAND_RATIO = 0.02
"""The minimum of the compressed envelope's maximum over the raw trace's peak-to-peak amplitude."""
MIN_DIRECT_RATIO = 0.2
"""The minimum amplitude of the direct wave over the highest peak from its earliest arrival time onward."""
MIN_FIRST_ARRIVAL_RATIO = 0.4
"""A free end doubles a wave, so a late direct wave or a ghost's primary echo is about half the highest peak or more."""
MAX_TRIGGER_BURSTS, MAX_TRIGGER_FRACTION = 10, 0.55
"""The drive follows the trigger within this many bursts, or by at most a centred trigger's fraction of the record."""
MIN_TRANSMISSION = 1 / 8
"""Defects are assumed to transmit at least this fraction of the far end's echo."""
MIN_END_RATIO = 0.2
"""The minimum amplitude, over a lossless free end's, of an end echo whose position is not given."""
MAX_LATER_RATIO = 1.4
"""A peak is not the far end's echo if a later one is so much higher. Half this ratio makes the result inconclusive."""
MAX_LOSS_DB_PER_CYCLE = 0.05
"""The maximum attenuation that an end echo is assumed to have undergone."""
SPEED_WARNING_TOLERANCE = 0.01
"""The relative difference between the measured speed and ``wave.speed_m_s`` that causes a warning."""
MAX_UNDETECTABLE_REFLECTION = 0.25
"""A trace in which noise would mask this reflection coefficient at mid-range cannot rule out damage."""
NOISE_CREST_FACTOR = 3.5
"""The envelope of Gaussian noise exceeds this multiple of its RMS with a probability of 1 in 200 000."""
FEATURE_TOLERANCE_BURSTS = 0.75
NOMINAL_SPEED_TOLERANCE, MEASURED_SPEED_TOLERANCE = 0.02, 0.005
"""An echo matches a known feature within ``FEATURE_TOLERANCE_BURSTS`` plus this fraction of its travel time."""
WELD_REFLECTION_PCT = 20
"""That of a typical girth weld, for a weld whose own is not stated."""
MAX_EXPONENT = 50
"""Prevents overflow and underflow in the distance-amplitude correction."""


class TraceValidity(IntEnum):
    INVALID = 0
    PARTIAL = 1
    """Detected echoes are valid, but their absence does not rule out damage."""
    FULL = 2


class TraceCalibration(NamedTuple):
    """Times are those of compressed peaks. NaN marks a value that the trace does not determine."""

    validity: TraceValidity = TraceValidity.INVALID
    path_index: int = 0
    source_mm: float = nan
    receiver_mm: float = nan
    speed_mm_us: float = nan
    origin_us: float = nan
    """The arrival time for a travel distance of zero."""
    gate_start_us: float = nan
    gate_stop_us: float = nan
    """The gate is the interval that is searched for defects."""
    direct_us: float = nan
    lossless_amplitude: float = nan
    """The amplitude of a free end's echo without attenuation."""
    near_end_mm: float = nan
    """The position of the end nearer to the rings, if it reflects."""
    near_end_coefficient: float = 0.0
    far_end_mm: float = nan
    far_end_us: float = nan
    far_end_amplitude: float = nan
    is_baseline_subtracted: bool = False
    change_index: float = 0.0
    """The change from the baseline, relative to the damage threshold."""
    quantization_step: float = 0.0
    is_speed_measured: bool = False
    """Whether the echo of an end at a known position confirms the speed."""
    side: int = 0
    """1 if the trace holds only echoes from ahead of the rings, -1 only from behind, and 0 if it holds both."""
    opposite_leakage: float = 0.0
    crossing_leakage: float = 0.0
    """The fields of the ``Leakage`` that separating the sides left."""
    has_flexural_orders: bool = False
    source_asymmetry: float = 0.0
    """The strongest flexural order in the direct wave, relative to order 0."""
    feature_decay_per_us: float = 0.0
    """The attenuation that the echoes of known features show, in place of the far end's."""

    @property
    def rings(self) -> Rings:
        return Rings(self.source_mm, self.receiver_mm)

    def compute_travel_mm(self, time_us: Any) -> Any:
        return (time_us - self.origin_us) * self.speed_mm_us

    def compute_arrival_us(self, position_mm: Any) -> Any:
        """Return the time at which the echo from a reflector at ``position_mm`` peaks."""
        return self.origin_us + self.rings.compute_travel_mm(position_mm) / self.speed_mm_us

    def locate_echo_mm(self, time_us: Any, direction: int = 1) -> Any:
        """Invert ``compute_arrival_us``. ``direction`` is 1 ahead of the rings and -1 behind them."""
        return self.rings.locate_reflector_mm(self.compute_travel_mm(time_us), direction)

    def compute_search_mask(self, calibration: Calibration) -> Array:
        """Return whether each step is inside the gate and outside the near end's echo."""
        time_us = calibration.compressor.time_us
        is_near_end = np.abs(time_us - self.compute_arrival_us(self.near_end_mm)) < calibration.burst_us
        return (time_us >= self.gate_start_us) & (time_us <= self.gate_stop_us) & ~is_near_end

    def compute_feature_windows(self, calibration: Calibration) -> Iterator[tuple[TubeFeature, float, float]]:
        """Yield each known feature on this side with the time window of its echo, unless a baseline removed them."""
        speed_tolerance = MEASURED_SPEED_TOLERANCE if self.is_speed_measured else NOMINAL_SPEED_TOLERANCE
        for feature in () if self.is_baseline_subtracted else calibration.tube.features:
            arrival_us = self.compute_arrival_us(feature.at_mm)
            tolerance_us = FEATURE_TOLERANCE_BURSTS * calibration.burst_us
            tolerance_us += speed_tolerance * (arrival_us - self.origin_us)
            if self.side * (feature.at_mm - self.rings.midpoint_mm) >= 0:
                yield feature, arrival_us - tolerance_us, arrival_us + tolerance_us

    def compute_dac(self, time_us: Any, calibration: Calibration, transmission: float = 1) -> Array:
        """Return the distance-amplitude correction: the amplitude of a free end's echo at ``time_us``, or NaN.

        The curve passes through the direct wave and the far end's echo. ``transmission`` is the fraction of that
        echo that the defects transmit.
        """
        initial, elapsed_us = self.lossless_amplitude, self.far_end_us - self.direct_us
        final = max(min(self.far_end_amplitude / transmission, initial), self.far_end_amplitude)
        if calibration.options.attenuation_db_m is not None:
            decay_per_us = calibration.options.attenuation_db_m * log(10) / 20 * self.speed_mm_us / 2000
        else:
            decay_per_us = log(initial / final) / elapsed_us if initial > final else self.feature_decay_per_us
        if not isnan(self.far_end_amplitude):
            initial = final * exp(min(decay_per_us * elapsed_us, MAX_EXPONENT))
        return initial * np.exp(-np.minimum(decay_per_us * (time_us - self.direct_us), MAX_EXPONENT))

    def get_full_scale(self, envelope: Array) -> float:
        """Return the lossless amplitude of a free end's echo if it is known, else the maximum of ``envelope``."""
        return self.lossless_amplitude if self.lossless_amplitude > 0 else float(envelope.max())


class Peak(NamedTuple):
    time_us: float = nan
    amplitude: float = nan


class _InvalidTraceError(Exception):
    """The trace cannot be searched. The message is the warning for the user."""


def calibrate_trace(
    calibration: Calibration,
    record: Record,
    path_index: int,
    envelope: Array,
    length_mm: float,
    side: int = 0,
    fallback_speed: float = nan,
) -> tuple[TraceCalibration, list[str]]:
    """Return the calibration and warnings for the compressed ``envelope`` of one path. ``length_mm`` may be NaN.

    ``side`` is that of a separated trace, which takes ``fallback_speed`` if it has no end echo of its own.
    """
    estimator = _Estimator(calibration, record, path_index, envelope, side or calibration.path_sides[path_index])
    estimator.fallback_speed = fallback_speed
    try:
        return estimator.estimate_calibration(length_mm), estimator.warnings
    except _InvalidTraceError as error:
        return TraceCalibration(side=estimator.side), [str(error)]


class _Estimator:
    """The envelope and noise statistics of one trace, and the warnings that its calibration produces."""

    def __init__(self, calibration: Calibration, record: Record, path_index: int, envelope: Array, side: int) -> None:
        self.side, self.fallback_speed = side, nan
        self.calibration, self.record, self.path_index = calibration, record, path_index
        self.compressor, self.burst_us = calibration.compressor, calibration.burst_us
        self.rings = calibration.rings[path_index]
        sampling, is_invalid = calibration.setup.sampling, record.invalid_samples[path_index]
        # A record that is shorter than the study's time axis ends where its missing tail begins.
        sample_count = len(is_invalid) - int(is_invalid[::-1].argmin())
        missing_step_count = round((len(is_invalid) - sample_count) * sampling.step_us / self.compressor.step_us)
        self.envelope = envelope[: max(len(envelope) - missing_step_count, self.compressor.burst_steps)]
        self.invalid_us = sampling.start_us + sampling.step_us * np.flatnonzero(is_invalid[:sample_count])
        """The times of missing and clipped samples."""
        self.record_end_us, self.max_amplitude = self.get_time_us(len(self.envelope) - 1), float(self.envelope.max())
        decimated = self.envelope[:: self.compressor.burst_steps // 4]
        self.noise_rms = float(np.partition(decimated, len(decimated) // 4)[len(decimated) // 4]) / sqrt(log(4 / 3))
        """Of noise and clutter together, from the lower quartile of a Rayleigh distribution."""
        self.warnings: list[str] = []
        self.limitations: list[str] = []
        """The reasons why the trace cannot rule out damage."""

    def estimate_calibration(self, length_mm: float) -> TraceCalibration:
        self.validate_trace(length_mm)
        rings, burst_us, delay_us = self.rings, self.burst_us, self.calibration.setup.wave.delay_us
        launch_us = burst_us / 2 + (delay_us or 0)
        is_exported = self.calibration.path_sides[self.path_index] != 0
        direct = Peak() if is_exported else self.find_direct_wave(launch_us)
        early_invalid_us = self.invalid_us[self.invalid_us < max(launch_us, direct.time_us) + 2 * burst_us]
        recovery_us = float(early_invalid_us[-1]) if len(early_invalid_us) else -inf
        if recovery_us > direct.time_us - burst_us / 2:
            self.warnings.append(
                "The direct wave is clipped or missing, so reflections are scaled by the far end alone."
            )
            direct = Peak(direct.time_us if rings.gap_mm else nan)
        # Timing from the direct wave cancels the delay of the electronics.
        is_direct_timed = delay_us is None and not isnan(direct.time_us)
        reference_mm, reference_us = (rings.gap_mm, direct.time_us) if is_direct_timed else (0, launch_us)

        near_mm, far_mm = self.list_ends_mm(length_mm)
        travel_mm = rings.compute_travel_mm(far_mm) - reference_mm
        far_end = self.find_far_end(travel_mm, reference_us, near_mm)
        if isnan(length_mm) and not far_end.amplitude > MIN_END_RATIO * direct.amplitude:
            far_mm, far_end = nan, Peak()
        elapsed_us, min_dead_zone_us = far_end.time_us - reference_us, burst_us
        if far_end.amplitude < direct.amplitude * self.compute_min_gain(elapsed_us) * MIN_TRANSMISSION:
            self.warnings.append("The first pulse looks electrical, so reflections are scaled by the far end alone.")
            direct, min_dead_zone_us = Peak(direct.time_us), 1.5 * burst_us  # Its side lobes exceed a defect's echo.
        speed = self.select_speed(travel_mm / elapsed_us, rings.gap_mm / max(direct.time_us - launch_us, 1e-9), far_mm)

        origin_us = reference_us - reference_mm / speed
        direct_us = origin_us + rings.gap_mm / speed
        dead_zone_us = max(2 * self.calibration.options.dead_zone_mm / speed, min_dead_zone_us)
        trace = TraceCalibration(
            path_index=self.path_index,
            source_mm=rings.source_mm,
            receiver_mm=rings.receiver_mm,
            speed_mm_us=speed,
            origin_us=origin_us,
            gate_start_us=max(direct_us + dead_zone_us, recovery_us + burst_us, self.get_time_us(1)),
            direct_us=direct_us,
            lossless_amplitude=direct.amplitude,
            far_end_mm=far_mm,
            far_end_us=far_end.time_us,
            far_end_amplitude=far_end.amplitude,
            quantization_step=float(self.record.resolution[self.path_index]),
            is_speed_measured=not isnan(far_end.time_us),
            side=self.side,
        )
        trace = trace if self.side else self.add_near_end(trace, near_mm)
        if isnan(trace.far_end_us):
            trace = self.infer_far_end(trace)
        if isnan(trace.far_end_us):
            trace = self.add_feature_reference(trace)
        baseline = self.calibration.baseline
        has_arrival = direct.amplitude > 0 or far_end.amplitude > 0 or len(early_invalid_us) > 0 or is_exported
        return self.assess_coverage(trace, has_arrival=has_arrival or bool(baseline and baseline.usable.all()))

    def list_ends_mm(self, length_mm: float) -> tuple[float, float]:
        """Return the positions of the nearer and the farther end. A separated trace has only the end on its side."""
        if self.side:
            return nan, length_mm if self.side > 0 else 0.0 if min(self.rings) > 0 else nan
        near_mm, far_mm = sorted((0.0, length_mm), key=self.rings.compute_travel_mm) if length_mm > 0 else (0.0, nan)
        return near_mm, far_mm

    def validate_trace(self, length_mm: float) -> None:
        peak_to_peak = float(np.ptp(self.record.traces[self.path_index]))
        if peak_to_peak == 0:
            raise _InvalidTraceError("The trace is dead or missing.")
        if self.max_amplitude < MIN_IN_BAND_RATIO * peak_to_peak:
            frequency_khz = self.calibration.setup.excitation.frequency_khz
            raise _InvalidTraceError(
                f"The trace has almost no energy at {frequency_khz:g} kHz. Check excitation.frequency_khz."
            )
        if min(self.rings) < 0 < length_mm or max(self.rings) > length_mm:
            raise _InvalidTraceError(
                f"The rings are outside a tube of {length_mm:g} mm. Check sensors_mm and length_mm."
            )

    def get_time_us(self, step: float) -> float:
        return self.compressor.start_us + step * self.compressor.step_us

    def get_slice(self, start_us: float, stop_us: float) -> slice:
        return slice(max(self.compressor.get_step_index(start_us), 1), max(self.compressor.get_step_index(stop_us), 1))

    def get_window(self, start_us: float, stop_us: float) -> Array:
        return self.envelope[self.get_slice(start_us, stop_us)]

    def compute_min_gain(self, elapsed_us: Any) -> Any:
        """Return the fraction of a wave's amplitude that remains after ``elapsed_us`` at the maximum attenuation."""
        return 10 ** (-MAX_LOSS_DB_PER_CYCLE * elapsed_us * self.calibration.setup.excitation.frequency_mhz / 20)

    def find_peak(self, start_us: float, stop_us: float, expected_us: float = 0, half_width_us: float = 0) -> Peak:
        """Return the envelope's maximum between two times, interpolated by a parabola, or NaN if it is at a boundary.

        A nonzero ``half_width_us`` weights the search by a Cauchy prior centered on ``expected_us``.
        """
        steps = self.get_slice(start_us, stop_us)
        window = weighted = self.envelope[steps]
        if len(window) == 0:
            return Peak()
        if half_width_us:
            weighted = window / (half_width_us**2 + (self.compressor.time_us[steps] - expected_us) ** 2)
        index = int(weighted.argmax())
        while 0 < index < len(window) - 1:
            before, amplitude, after = window[index - 1 : index + 2].tolist()
            if amplitude >= max(before, after):
                vertex = (before - after) / min(2 * (before - 2 * amplitude + after), -1e-300)
                return Peak(self.get_time_us(steps.start + index + vertex), amplitude)
            index += 1 if after > before else -1
        return Peak()

    def find_direct_wave(self, launch_us: float) -> Peak:
        min_speed, max_speed = self.calibration.speed_range
        start_us = launch_us + self.rings.gap_mm / max_speed - self.burst_us / 2
        max_amplitude = self.get_window(start_us, self.record_end_us).max(initial=0)
        threshold = max(MIN_SIGNAL_SNR * self.noise_rms, MIN_DIRECT_RATIO * max_amplitude)
        peak = self.find_peak(start_us, launch_us + self.rings.gap_mm / min_speed + self.burst_us)
        if not peak.amplitude > threshold and self.calibration.setup.wave.delay_us is None:
            peak = self.find_late_direct_wave(threshold)
            if peak.amplitude > threshold:
                self.warnings.append(
                    f"The direct wave peaks late, at {peak.time_us:.0f} µs. Distances are measured from it."
                )
        return peak if peak.amplitude > threshold else Peak()

    def find_late_direct_wave(self, threshold: float) -> Peak:
        """Return the first pulse above ``threshold`` if only noise precedes it: the trigger then preceded the drive.

        If the direct wave was blanked or not recorded, its ring-down or the tube's clutter precedes the first echo.
        """
        onset_us = self.get_time_us(int((self.envelope > threshold).argmax()))
        is_quiet = self.get_window(0, onset_us - self.burst_us / 2).max(initial=0) <= threshold / 4
        has_start = self.compressor.start_us <= 0 and not (self.invalid_us < onset_us).any()
        max_onset_us = max(MAX_TRIGGER_BURSTS * self.burst_us, MAX_TRIGGER_FRACTION * self.record_end_us)
        if onset_us > max_onset_us or not (has_start and is_quiet):
            return Peak()
        peak = self.find_peak(onset_us, onset_us + self.burst_us)
        return peak if peak.amplitude > MIN_FIRST_ARRIVAL_RATIO * self.max_amplitude else Peak()

    def find_far_end(self, travel_mm: float, start_us: float, near_mm: float) -> Peak:
        """Return the echo that travels ``travel_mm`` from ``start_us``, if it exceeds the clutter that precedes it."""
        if isnan(travel_mm):
            return Peak()
        (min_speed, max_speed), burst_us = self.calibration.speed_range, self.burst_us
        speed = self.calibration.nominal_speed_mm_us
        prior = (start_us + travel_mm / speed, SPEED_RELATIVE_STD * travel_mm / speed + burst_us / 2) if speed else ()
        earliest_us = start_us + max(travel_mm / max_speed - burst_us / 2, burst_us)
        peak = self.find_peak(earliest_us, start_us + travel_mm / min_speed + burst_us / 2, *prior)
        if isnan(peak.time_us):
            return peak
        peak = self.find_primary_echo(peak, near_mm, speed or nan, earliest_us)
        clutter = np.sort(self.get_window(peak.time_us - END_CLUTTER_BURSTS * burst_us, peak.time_us - burst_us / 2))
        threshold = max(MIN_END_SNR * self.noise_rms, MIN_END_CONTRAST * clutter[len(clutter) // 2])
        # Nothing lies beyond an end. Only its ghosts via a near end, of which two coincide, can exceed its echo.
        ghost_gain = 3 if self.rings.compute_travel_mm(near_mm) > min_speed * burst_us / 2 else 1
        later = self.get_window(peak.time_us + burst_us, 2 * peak.time_us - start_us - burst_us)
        later_ratio = later.max(initial=0) / ghost_gain / peak.amplitude
        if not (peak.amplitude > threshold and later_ratio < MAX_LATER_RATIO):
            return Peak()
        if later_ratio > MAX_LATER_RATIO / 2 and not self.calibration.baseline:
            self.limitations.append("A strong echo follows the one that was taken for the far end. Check length_mm.")
        return peak

    def find_primary_echo(self, peak: Peak, near_mm: float, speed: float, earliest_us: float) -> Peak:
        """Return the earlier echo of which ``peak`` is a ghost via the near end, or ``peak`` if there is none."""
        for ring_mm in self.rings:
            delay_us = 2 * abs(ring_mm - near_mm) / speed
            if self.burst_us < delay_us < peak.time_us - earliest_us:
                expected_us, tolerance_us = peak.time_us - delay_us, self.burst_us / 2 + SPEED_RELATIVE_STD * delay_us
                earlier = self.find_peak(expected_us - tolerance_us, expected_us + tolerance_us)
                if earlier.amplitude > MIN_FIRST_ARRIVAL_RATIO * peak.amplitude:
                    peak = earlier
        return peak

    def select_speed(self, end_speed: float, direct_speed: float, far_mm: float) -> float:
        """Return the first available of ``wave.speed_m_s``, ``end_speed``, ``direct_speed`` and the nominal speed."""
        nominal_speed, gap_mm = self.calibration.nominal_speed_mm_us, self.rings.gap_mm
        if speed_m_s := self.calibration.setup.wave.speed_m_s:
            if abs(1000 * end_speed / speed_m_s - 1) > SPEED_WARNING_TOLERANCE:
                self.warnings.append(f"The end echo gives {1000 * end_speed:.0f} m/s, but wave.speed_m_s was used.")
            return speed_m_s / 1000
        if not nominal_speed and isnan(far_mm) and gap_mm == 0:
            raise InputError("One ring cannot measure the speed. Give specimen.material, length_mm or wave.speed_m_s.")
        if end_speed > 0 or self.fallback_speed > 0:
            return end_speed if end_speed > 0 else self.fallback_speed
        min_speed, max_speed = self.calibration.speed_range
        # Over less than half a burst length, the delay of the electronics would bias the direct wave's speed.
        if gap_mm > direct_speed * self.burst_us / 2 and min_speed < direct_speed < max_speed:
            return direct_speed
        if not nominal_speed:
            raise _InvalidTraceError("The trace has neither a direct wave nor an end echo to measure the speed from.")
        return nominal_speed

    def add_near_end(self, trace: TraceCalibration, near_mm: float) -> TraceCalibration:
        """A ring at an end transmits one way and receives doubled echoes. A more distant end has a separate echo."""
        offsets_mm, burst_mm = [abs(ring_mm - near_mm) for ring_mm in self.rings], trace.speed_mm_us * self.burst_us
        if min(offsets_mm) < burst_mm / 2:
            if min(offsets_mm) > burst_mm / 16:
                self.warnings.append("The ring is near an end but not at it, which blurs each echo by twice the gap.")
            amplitude = (2 if max(offsets_mm) < burst_mm / 2 else 1) * trace.lossless_amplitude
            return trace._replace(near_end_mm=near_mm, near_end_coefficient=1, lossless_amplitude=amplitude)
        travel_mm, expected_us = self.rings.compute_travel_mm(near_mm), trace.compute_arrival_us(near_mm)
        tolerance_us = (2 * SPEED_RELATIVE_STD * travel_mm + burst_mm / 2) / trace.speed_mm_us
        amplitude = self.find_peak(expected_us - tolerance_us, expected_us + tolerance_us).amplitude
        coefficient = amplitude / np.fmax(trace.lossless_amplitude, trace.far_end_amplitude)
        if not (coefficient > MIN_END_RATIO or (trace.far_end_mm >= 0 and amplitude > MIN_END_SNR * self.noise_rms)):
            return trace
        masked_mm = self.rings.locate_reflector_mm(travel_mm, 1 if near_mm < self.rings.midpoint_mm else -1)
        self.warnings.append(f"The near end's echo masks defects within {burst_mm / 2:.0f} mm of {masked_mm:.0f} mm.")
        return trace._replace(near_end_mm=near_mm, near_end_coefficient=float(np.fmin(coefficient, 1)))

    def infer_far_end(self, trace: TraceCalibration) -> TraceCalibration:
        """Where no stated end echoes, select the echo most like a free end's, allowing for attenuation and shadows."""
        burst_us, near_us = self.burst_us, trace.compute_arrival_us(trace.near_end_mm)
        gate = self.get_slice(trace.gate_start_us, self.record_end_us)
        ratio, steps = self.envelope / trace.lossless_amplitude, np.arange(gate.start, gate.stop)
        is_peak = (ratio[steps] > ratio[steps - 1]) & (ratio[steps] >= ratio[steps + 1])
        steps = steps[is_peak & (ratio[steps] > MIN_END_RATIO / 4)]
        times_us = self.compressor.time_us[steps]
        is_echo = ~(np.abs(times_us - near_us) < burst_us)
        for _, start_us, stop_us in trace.compute_feature_windows(self.calibration):
            is_echo &= (times_us < start_us) | (times_us > stop_us)
        for min_speed, max_speed in self.calibration.secondary_speed_ranges:  # Each mode has its own direct wave.
            early_us, late_us = (trace.origin_us + self.rings.gap_mm / speed for speed in (max_speed, min_speed))
            is_echo &= (times_us < early_us - burst_us / 2) | (times_us > late_us + burst_us / 2)
        ratios, times_us = ratio[steps[is_echo]], times_us[is_echo]
        min_gain = self.compute_min_gain(times_us - trace.origin_us)
        scores = ratios / np.maximum(0.5 * min_gain, MIN_END_RATIO)
        # Every shadowing reflector is reported, so overestimating its shadow cannot cause a false negative.
        transmissions = np.cumprod(np.r_[1, (1 - np.minimum(ratios / np.sqrt(min_gain), 0.5)) ** 2])[:-1]
        if not (scores > transmissions).any():
            if isnan(trace.far_end_mm) and (ratios > MIN_END_RATIO / 2).any():
                self.warnings.append("No echo is strong enough for a far end. If one is in range, give length_mm.")
            return trace
        best_us = times_us[np.argmax(scores * (scores > transmissions))]
        peak = self.find_peak(best_us - burst_us / 4, best_us + burst_us / 4)
        peak = self.find_primary_echo(peak, trace.near_end_mm, trace.speed_mm_us, near_us + 2 * burst_us)
        is_first = not (times_us < peak.time_us - 2 * burst_us).any()
        if isnan(peak.time_us) or (is_first and self.is_defect_echo(peak, trace)):
            return trace
        stated_mm = trace.far_end_mm
        far_mm = trace.locate_echo_mm(peak.time_us, self.side or (-1 if stated_mm < self.rings.midpoint_mm else 1))
        message = f"The echo at {far_mm:.0f} mm was taken for the far end"
        if not isnan(stated_mm):
            self.limitations.append(
                f"{message}, which length_mm puts at {stated_mm:.0f} mm. That is wrong, or the tube is severed."
            )
        elif self.calibration.baseline:
            self.warnings.append(f"{message}. Give length_mm to confirm it.")
        else:
            self.limitations.append(f"{message}, but a severed tube echoes alike. Give length_mm to confirm it.")
        return trace._replace(far_end_mm=far_mm, far_end_us=peak.time_us, far_end_amplitude=peak.amplitude)

    def add_feature_reference(self, trace: TraceCalibration) -> TraceCalibration:
        """Without an end echo, take the attenuation from the echoes of the known welds.

        They also give the amplitude reference if there is no direct wave, or if their stated ``reflection_pct`` shows
        that pulse to be electrical.
        """
        rows = []
        for feature, start_us, stop_us in sorted(trace.compute_feature_windows(self.calibration), key=itemgetter(1)):
            peak, reflection = self.find_peak(start_us, stop_us), (feature.reflection_pct or WELD_REFLECTION_PCT) / 100
            if (feature.reflection_pct or feature.kind == "weld") and peak.amplitude > MIN_END_SNR * self.noise_rms:
                level = log(peak.amplitude / reflection)
                rows.append((peak.time_us - trace.direct_us, level, feature.reflection_pct is not None))
        if not rows:
            return trace
        elapsed_us, levels, is_stated = np.transpose(rows)
        decay_per_us, amplitude = 0.0, trace.lossless_amplitude
        if np.ptp(elapsed_us) > self.burst_us:
            decay_per_us = max(-np.polyfit(elapsed_us, levels, 1)[0], 0)
        elif is_stated.all() and amplitude > 0:
            max_decay_per_us = -log(self.compute_min_gain(1.0))
            decay_per_us = np.clip((log(amplitude) - levels.mean()) / elapsed_us.mean(), 0, max_decay_per_us)
        feature_amplitude = exp(np.mean(levels + decay_per_us * elapsed_us))
        if isnan(amplitude) and not is_stated.all():
            self.warnings.append(f"Amplitudes are scaled by the welds, taken to reflect {WELD_REFLECTION_PCT} %.")
        if isnan(amplitude) or (is_stated.all() and amplitude > 2 * feature_amplitude):
            amplitude = feature_amplitude
        return trace._replace(lossless_amplitude=amplitude, feature_decay_per_us=float(decay_per_us))

    def is_defect_echo(self, peak: Peak, trace: TraceCalibration) -> bool:
        """Return whether ``peak`` is followed by a second edge or a crack's coda. A free end's echo has neither."""
        max_defect_ratio, min_edge_ratio, min_coda_ratio, min_coda_snr = 0.6, 0.3, 0.02, 3
        coda = self.get_window(peak.time_us + 0.6 * self.burst_us, peak.time_us + 5 * self.burst_us)
        has_ghost = 0 < self.rings.compute_travel_mm(trace.near_end_mm) < 6 * self.burst_us * trace.speed_mm_us
        if len(coda) == 0 or has_ghost or peak.amplitude > max_defect_ratio * trace.lossless_amplitude:
            return False
        has_second_edge = coda[: len(coda) // 3].max(initial=0) > min_edge_ratio * peak.amplitude
        return has_second_edge or np.median(coda) > max(min_coda_ratio * peak.amplitude, min_coda_snr * self.noise_rms)

    def assess_coverage(self, trace: TraceCalibration, *, has_arrival: bool) -> TraceCalibration:
        """Set the gate's end and the validity. ``has_arrival``: there is an end echo or a direct wave, even clipped."""
        # One side of a long undamaged pipe has no echo, but the ring is coupled if the other has.
        is_coupled = trace.lossless_amplitude > 0 or (self.side and self.record.usable.any())
        if not is_coupled and self.max_amplitude < MIN_SIGNAL_SNR * self.noise_rms:
            raise _InvalidTraceError(
                "The trace contains only noise. Check the ring's coupling and excitation.frequency_khz."
            )
        stop_us, limitations = self.compute_gate_stop(trace)
        limitations += self.limitations
        invalid_us = self.invalid_us[self.invalid_us > trace.gate_start_us - self.burst_us / 2]
        if (invalid_us < stop_us + 1.5 * self.burst_us).any():
            raise _InvalidTraceError(f"The trace is clipped or has missing samples, from {invalid_us[0]:.0f} µs.")
        if stop_us < trace.gate_start_us + self.burst_us:
            raise _InvalidTraceError("The dead zone covers the whole tube. Check length_mm, or shorten the burst.")
        if not limitations and not has_arrival:
            limitations.append("The trace has neither a direct wave nor an end echo.")
        if not limitations and not self.side and self.is_uncoupled(trace):
            limitations.append(
                "Only noise follows the first pulse. Check the ring's coupling, or record up to a reflector."
            )
        if amplitudes := [value for value in (trace.lossless_amplitude, trace.far_end_amplitude) if value > 0]:
            reflection = NOISE_CREST_FACTOR * self.noise_rms / sqrt(amplitudes[0] * amplitudes[-1])
            if reflection > MAX_UNDETECTABLE_REFLECTION:
                limitations.append(f"Noise and clutter would mask a reflection of {100 * reflection:.0f} %.")
        self.warnings += limitations
        return trace._replace(
            validity=TraceValidity.PARTIAL if limitations else TraceValidity.FULL, gate_stop_us=stop_us
        )

    def compute_gate_stop(self, trace: TraceCalibration) -> tuple[float, list[str]]:
        """Return the end of the gate, and a warning if the record cannot rule out damage up to the far end."""
        stop_us, burst_us = self.record_end_us - self.burst_us / 2, self.burst_us
        if not isnan(trace.far_end_us):
            return min(stop_us, trace.far_end_us - burst_us), []
        if isnan(trace.far_end_mm):
            return stop_us, []
        expected_us = trace.compute_arrival_us(trace.far_end_mm)
        tolerance_us = 2 * SPEED_RELATIVE_STD * (expected_us - trace.origin_us)
        if expected_us + tolerance_us + burst_us < self.record_end_us:
            warning = "The far end gives no echo. Check the ring's coupling, length_mm, wave.mode and the material."
            return expected_us - tolerance_us / 4 - burst_us, [warning]
        stop_us = min(stop_us, expected_us - tolerance_us - burst_us)
        range_mm = (trace.compute_travel_mm(stop_us) - self.rings.gap_mm) / 2
        warning = (
            f"The record covers only the {range_mm:.0f} mm next to the rings. "
            "Record until the far end's echo arrives, or omit length_mm to inspect that range alone."
        )
        return stop_us, [warning]

    def is_uncoupled(self, trace: TraceCalibration) -> bool:
        """A pulse-echo ring records its drive even off the tube. Only an echo or clutter proves coupling."""
        if self.rings.gap_mm > 0 or trace.far_end_amplitude > 0:
            return False
        window = self.get_window(trace.gate_start_us + 2 * self.burst_us, self.record_end_us)
        cell_count = len(window) / self.compressor.burst_steps * 2
        # Zero if the sample rate leaves no band above the burst's; noise and clutter are then indistinguishable.
        white_rms = self.compressor.compute_noise_rms(float(self.record.noise_power[self.path_index]))
        return cell_count > 0 and np.mean(window**2) < white_rms**2 * (1 + 3 / sqrt(cell_count))
