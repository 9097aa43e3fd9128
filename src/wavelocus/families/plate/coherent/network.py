"""The part of a study that the coherent model describes, and the conversion of its signals to the model's units."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr

from wavelocus.configs.setup import Setup
from wavelocus.families.plate.coherent.calibration import WaveCalibrator
from wavelocus.families.plate.coherent.fit import EXCLUDED_POWER
from wavelocus.families.plate.coherent.localizer import CoherentLocalizer, Estimate
from wavelocus.families.plate.coherent.scan import STEP_WAVELENGTHS
from wavelocus.families.plate.coherent.waves import Spectrum, WaveModel
from wavelocus.families.plate.propagation import PropagationModel
from wavelocus.physics.geometry import compute_distances, get_image_bounds
from wavelocus.physics.nominal import FUNDAMENTAL_MODES
from wavelocus.schema import Array
from wavelocus.signals.alignment import Reference

MAX_SENSOR_COUNT, MIN_PATH_COUNT = 8, 3
MAX_SAMPLE_COUNT, MIN_SAMPLE_COUNT = 96, 12
"""Of independent samples. Later ones consist of rays that the model lacks."""
MAX_POINT_COUNT = 60_000
"""Of the scan. A larger plate has rays that are too long for their phase to be predictable."""
MAX_SAMPLE_COST = -0.25
"""The fit's cost per sample, above which the model does not describe the plate."""
LEAKAGE = 0.01
"""The fraction of the baseline's amplitude that is expected in a residual."""


@dataclass(frozen=True)
class CoherentNetwork:
    model: WaveModel
    indices: tuple[Array, slice]
    """Select the model's ``[path, sample]`` from the features' ``[path, time]``."""
    unit: Array
    """``[path, 1]``: the amplitude that counts as 1."""
    baseline: Array

    @classmethod
    def from_baseline(
        cls, setup: Setup, reference: Reference, propagation: PropagationModel, is_modelled: Array
    ) -> Self | None:
        """None if the study overrides the waves, or if the model does not reproduce the baseline."""
        analytic, wave = reference.filter, setup.wave
        paths = _select_paths(setup, is_modelled & reference.valid.any(axis=1))
        indices = paths, slice(0, MAX_SAMPLE_COUNT * analytic.stride, analytic.stride)
        observed = reference.mean[indices]
        if wave.speed_m_s or wave.path_speeds or wave.mode not in (None, *FUNDAMENTAL_MODES):
            return None
        if len(paths) < MIN_PATH_COUNT or observed.shape[1] < MIN_SAMPLE_COUNT:
            return None
        unit = np.full((len(paths), 1), np.sqrt(np.median(np.mean(np.abs(observed) ** 2, axis=1))))
        noise_power = (reference.noise_power[:, None] + (3 * reference.crosstalk.envelope) ** 2)[indices] / unit**2
        names = [setup.paths[path] for path in paths]
        sensors_mm = {name: position for name, position in setup.sensors_mm.items() if name in np.ravel(names)}
        spectrum = Spectrum.from_pulse(propagation.pulse, analytic.centre_mhz, observed.shape[1], propagation.delay_us)
        empty = WaveModel.from_setup(
            setup.model_copy(update={"paths": tuple(names), "sensors_mm": sensors_mm}), spectrum
        )
        fit = WaveCalibrator(
            empty, observed / unit, noise_power + EXCLUDED_POWER * ~reference.valid[indices]
        ).fit_model()
        point_count = np.prod(np.ptp(get_image_bounds(setup), axis=1) / (STEP_WAVELENGTHS * fit.model.wavelength_mm))
        is_usable = fit.cost < MAX_SAMPLE_COST * observed.size and point_count <= MAX_POINT_COUNT
        return cls(fit.model, indices, unit, observed / unit) if is_usable else None

    @cached_property
    def localizer(self) -> CoherentLocalizer:
        return CoherentLocalizer(self.model, self.baseline)

    def locate_defects(self, case: xr.Dataset, max_count: int) -> list[Estimate]:
        """``case`` holds the features of one case."""
        paths = self.indices[0]
        residual = (case["residual"].values + 1j * case["quadrature"].values)[self.indices] / self.unit
        leakage = np.hypot(LEAKAGE, case["response_error"].values[paths, None]) * np.abs(self.baseline)
        is_valid = case["valid"].values[self.indices] & case["usable"].values[paths, None]
        noise_power = case["noise_power"].values[paths, None] / self.unit**2 + leakage**2 + EXCLUDED_POWER * ~is_valid
        return self.localizer.locate_defects(residual, noise_power, max_count)


def _select_paths(setup: Setup, is_usable: Array) -> Array:
    """The indices of the usable paths, without those of the most crowded sensors beyond ``MAX_SENSOR_COUNT``."""
    pairs, distances_mm = setup.pairs, compute_distances(setup.positions_mm, setup.positions_mm)
    is_usable = is_usable & (pairs[:, 0] != pairs[:, 1])
    while len(sensors := np.unique(pairs[is_usable])) > MAX_SENSOR_COUNT:
        crowding = (1 / (1 + distances_mm[np.ix_(sensors, sensors)]) ** 2).sum(axis=1)
        is_usable &= (pairs != sensors[crowding.argmax()]).all(axis=1)
    return np.flatnonzero(is_usable)
