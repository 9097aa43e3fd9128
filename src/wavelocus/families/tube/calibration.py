"""The ``calibrate`` stage: the options of the tube methods, and what they compute once per setup and baseline."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from wavelocus.configs.base import Settings
from wavelocus.configs.setup import Setup
from wavelocus.configs.specimen import Tube
from wavelocus.errors import InputError
from wavelocus.families.tube.compression import Compressor
from wavelocus.families.tube.focusing import Focuser
from wavelocus.families.tube.rings import (
    DEFAULT_MODE,
    Rings,
    compute_nominal_speed,
    compute_secondary_speed_ranges,
    get_tube,
    list_rings,
    split_frequencies,
)
from wavelocus.families.tube.segments import Segments
from wavelocus.schema import Array
from wavelocus.signals.baseline import BaselineModel, fit_baseline
from wavelocus.signals.preprocess import Preprocessor

MIN_SPEED_MM_US, MAX_SPEED_MM_US = 1.5, 6.5
"""The range of group speeds of the modes used for tube inspection."""
SPEED_RELATIVE_STD = 0.04
"""The standard error of a nominal speed."""
MIN_RECORD_BURSTS = 6


class TubeOptions(Settings):
    dead_zone_mm: NonNegativeFloat = 0
    """The minimum distance of a reported defect from the rings. It is never shorter than the burst."""
    attenuation_db_m: NonNegativeFloat | None = None
    """The attenuation of a free end's echo per metre of range. By default it is estimated from the far end's echo."""
    feature_limit_pct: PositiveFloat | None = None
    """A weld or support that reflects more is reported as a defect. By default 35, or 50 if it is axisymmetric."""
    medium_loss_pct: float = Field(5, gt=0, le=100)
    severe_loss_pct: float = Field(10, gt=0, le=100)
    """The section losses from which a defect's severity is medium, and severe."""

    @model_validator(mode="after")
    def _check_severity_order(self) -> Self:
        if self.medium_loss_pct > self.severe_loss_pct:
            raise ValueError(f"medium_loss_pct must not exceed severe_loss_pct, which is {self.severe_loss_pct:g}")
        return self


class SlotOptions(TubeOptions):
    probability: float = Field(0.5, gt=0, lt=1)
    """The minimum probability of presence at which a slot is reported."""


class EchoOptions(TubeOptions):
    margin: float = Field(3.5, ge=1)
    """The threshold, in multiples of the RMS of the clutter around an echo."""
    longest_mm: float = Field(100, ge=0, le=10_000)
    """Two edges within this distance, or within one burst length, belong to one defect."""


@dataclass(frozen=True)
class Calibration:
    """That of one frequency. The first holds those of a study's other frequencies."""

    setup: Setup
    """Of whole rings."""
    recorded_setup: Setup
    """With the segments, if there are any. """
    path_indices: list[int]
    """The indices of its paths in the waveforms."""
    options: Any
    tube: Tube
    rings: list[Rings]
    nominal_speed_mm_us: float | None
    compressor: Compressor
    preprocessor: Preprocessor
    baseline: BaselineModel | None
    warnings: tuple[str, ...]
    segments: Segments
    focuser: Focuser | None = None
    """None for a method that inspects the axisymmetric trace of one path."""
    other_bands: tuple["Calibration", ...] = ()

    @property
    def bands(self) -> tuple["Calibration", ...]:
        return self, *self.other_bands

    @cached_property
    def path_sides(self) -> list[int]:
        """For each path of ``setup``, the side whose echoes the instrument has separated, or 0."""
        apertures = self.setup.apertures
        return [apertures[receiver].side for _, receiver in self.setup.paths]

    @cached_property
    def side_count(self) -> int:
        """2 if the echoes from ahead and from behind may be inspected separately, else 1."""
        return 2 if self.focuser and (any(self.path_sides) or len({each.midpoint_mm for each in self.rings}) > 1) else 1

    @cached_property
    def burst_us(self) -> float:
        return self.setup.excitation.duration_us

    @cached_property
    def record_us(self) -> float:
        return self.setup.sampling.samples * self.setup.sampling.step_us

    @cached_property
    def speed_range(self) -> tuple[float, float]:
        """The minimum and maximum speed at which the direct wave and the end echoes are searched for."""
        if speed := self.nominal_speed_mm_us:
            return speed * (1 - 2 * SPEED_RELATIVE_STD), speed * (1 + 2 * SPEED_RELATIVE_STD)
        return MIN_SPEED_MM_US, MAX_SPEED_MM_US

    @cached_property
    def secondary_speed_ranges(self) -> list[tuple[float, float]]:
        return compute_secondary_speed_ranges(self.setup)

    @cached_property
    def distance_mm(self) -> Array:
        """The image axis: up to the record's range at 10 % above the nominal speed, both ways if there are sides."""
        speed = 1.1 * self.nominal_speed_mm_us if self.nominal_speed_mm_us else MAX_SPEED_MM_US
        midpoints_mm = [rings.midpoint_mm for rings in self.rings]
        range_mm, step_mm = speed * self.compressor.time_us[-1] / 2, speed * self.compressor.step_us
        has_sides = any(band.side_count > 1 for band in self.bands) or -1 in self.path_sides
        return np.arange(min(midpoints_mm) - range_mm * has_sides, max(midpoints_mm) + range_mm, step_mm)

    @property
    def summary(self) -> dict[str, Any]:
        speed = self.nominal_speed_mm_us
        return {
            "mode": self.setup.wave.mode or DEFAULT_MODE,
            "nominal_speed_m_s": speed and 1000 * speed,
            "burst_range_mm": speed and speed * self.burst_us / 2,
            "baseline": self.baseline is not None,
        }


def calibrate_setup(setup: Setup, baseline: xr.Dataset | None, options: TubeOptions) -> Calibration:
    """Calibrate for the mean over each ring's segments, at the study's first frequency."""
    first, *others = split_frequencies(setup)
    calibration = _calibrate_band(*first, baseline, options, is_focused=False)
    warning = f"This method uses only the traces at {calibration.setup.excitation.frequency_khz:g} kHz."
    return replace(calibration, warnings=(*calibration.warnings, warning)) if others else calibration


def calibrate_all_channels(setup: Setup, baseline: xr.Dataset | None, options: TubeOptions) -> Calibration:
    """Calibrate for every frequency, side and circumferential order that ``setup`` records."""
    first, *others = (_calibrate_band(*band, baseline, options, is_focused=True) for band in split_frequencies(setup))
    warnings = tuple(dict.fromkeys(warning for band in (first, *others) for warning in band.warnings))
    return replace(first, other_bands=tuple(others), warnings=warnings)


def _calibrate_band(
    recorded_setup: Setup, rows: list[int], baseline: xr.Dataset | None, options: TubeOptions, *, is_focused: bool
) -> Calibration:
    setup = recorded_setup.merge_segments()
    tube, sampling = get_tube(setup), setup.sampling
    if sampling.time_us[-1] - max(sampling.start_us, 0) < MIN_RECORD_BURSTS * setup.excitation.duration_us:
        raise InputError(
            f"recordings: the record ends at {sampling.time_us[-1]:.4g} µs, which leaves no room for echoes. "
            f"Record for at least {MIN_RECORD_BURSTS} bursts, or check the time axis and excitation.frequency_khz."
        )
    if sampling.step_us * setup.excitation.frequency_mhz >= 0.5:
        raise InputError(
            f"recordings: {1 / sampling.step_us:.4g} MHz is too low a sample rate for the paths at "
            f"{setup.excitation.frequency_khz:g} kHz. Check that frequency, or give each a study of its own."
        )
    compressor = Compressor(setup.excitation, sampling)
    preprocessor, speed = Preprocessor(recorded_setup, compressor.filter), compute_nominal_speed(setup)
    model = None if baseline is None else fit_baseline(baseline.isel(path=rows), preprocessor)
    focuser = Focuser(recorded_setup, compressor, speed) if is_focused and len(rows) > 1 else None
    return Calibration(
        setup=setup,
        recorded_setup=recorded_setup,
        path_indices=rows,
        options=options,
        tube=tube,
        rings=list_rings(setup),
        nominal_speed_mm_us=speed,
        compressor=compressor,
        preprocessor=preprocessor,
        baseline=model,
        warnings=model.warnings if model else (),
        segments=Segments(recorded_setup, focuser.max_order if focuser else 0),
        focuser=focuser,
    )


def calibrate_without_baseline(setup: Setup, baseline: xr.Dataset | None, options: TubeOptions) -> Calibration:
    """Calibrate for the methods of the tube-intervals paper, which ignore ``baseline``."""
    warnings = () if baseline is None else ("This method does not use the baseline.",)
    calibration = calibrate_setup(setup, None, options)
    return replace(calibration, warnings=(*calibration.warnings, *warnings))
