"""The coherent ray model of a plate, from its baseline and as much as the study says about its material."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from wavelocus.families.plate.coherent import initial_modes, waves
from wavelocus.families.plate.coherent.fit import EXCLUDED_POWER, WaveFit, WaveFitter
from wavelocus.families.plate.coherent.waves import WaveMode, WaveModel
from wavelocus.physics.geometry import compute_path_vectors
from wavelocus.physics.nominal import FUNDAMENTAL_MODES, SOLID_SPEED_RANGE_MM_US
from wavelocus.schema import Array

METAL_ANISOTROPY, LAMINATE_ANISOTROPY = 0.004, 0.015
"""The standard deviation of each angular term of the wavenumber about its initial value, relative to the mean."""
NOMINAL_TOLERANCE = 0.06
"""The greatest relative error of a nominal wavenumber."""
SPEED_RATIOS = {"A0": (0.5, 0.9), "S0": (0.9, 1.15)}
"""The range of phase speed / group speed."""
ANISOTROPY_RATIOS, ANISOTROPY_MARGIN = {"A0": (0.8, 2.5), "S0": (1, 1)}, 0.05
"""The range of a term of the phase slowness over that of the group slowness, and a margin relative to the mean."""
GROUP_SPEED_RATIOS = np.array([1.2, 8])
"""The range of S0's group speed over A0's."""
BLIND_CANDIDATE_COUNT = 20
BRIEF_ANNEALING, FULL_ANNEALING = np.geomspace(3, 0.3, 5), np.geomspace(2, 0.01, 14)


@dataclass(frozen=True)
class WaveCalibrator:
    model: WaveModel
    """It has no modes yet."""
    observed: Array
    noise_power: Array
    """Both ``[path, sample]``."""

    def fit_model(self) -> WaveFit:
        plate = self.model.plate
        if not self.model.has_material:
            return self._optimize_modes(self._search_modes(), FULL_ANNEALING)
        modes = []
        for mode in initial_modes.compute_nominal_modes(plate, self.model.spectrum):
            tolerances = mode.wavenumber * np.array([NOMINAL_TOLERANCE, 0, 0, 0])
            bounds = -mode.coefficients[initial_modes.TERMS, :1].imag + np.outer(tolerances, (-1, 1))
            modes += initial_modes.search_phases(self.model, mode, self.observed, self.noise_power, bounds, 1)
        return self._optimize_modes(modes, FULL_ANNEALING)

    def _search_modes(self) -> list[WaveMode]:
        """A0 and S0 of an unknown material: the stronger first, and then the other in what that leaves."""
        fit = self._search_mode(FUNDAMENTAL_MODES, SOLID_SPEED_RANGE_MM_US, BLIND_CANDIDATE_COUNT)
        (first,), spectrum, count = fit.model.modes, self.model.spectrum, BLIND_CANDIDATE_COUNT // 4
        speed, rest = 1 / spectrum.compute_delays_us(first.coefficients[0]), replace(self, observed=fit.misfit)
        if first.name == "S0":
            return [*rest._search_mode(("A0",), speed / GROUP_SPEED_RATIOS[::-1], count).model.modes, first]
        # A weak S0 is distinct from the errors of A0's model only until A0 arrives.
        arrivals_us = spectrum.compute_delays_us(first.compute_logarithms(fit.model.trace_paths(first)))[:, :1]
        rest = replace(rest, noise_power=self.noise_power + EXCLUDED_POWER * (spectrum.time_us > arrivals_us))
        return [first, *rest._search_mode(("S0",), speed * GROUP_SPEED_RATIOS, 5 * count).model.modes]

    def _search_mode(self, names: tuple[str, ...], speeds_mm_us: ArrayLike, count: int) -> WaveFit:
        """The best fit of a single mode with any of the ``names``, and any speed and anisotropy."""
        coefficients = initial_modes.fit_envelopes(self.model, self.observed, self.noise_power, speeds_mm_us)
        group, fits = -coefficients[initial_modes.TERMS, 1].imag, []
        cycle_error = 2 * np.pi / np.median(np.linalg.norm(compute_path_vectors(self.model.setup), axis=1))
        for name in names:
            ratio, mode = np.mean(SPEED_RATIOS[name]), WaveMode(name, coefficients.copy())
            margins = max(group[0] * ANISOTROPY_MARGIN, cycle_error * (name == "S0")) * np.array([-1, 1])
            bounds = (np.sort(np.outer(group, ANISOTROPY_RATIOS[name])) + margins) / ratio
            bounds[0] = group[0] / np.array(SPEED_RATIOS[name][::-1]) + margins * (name == "S0")
            bounds[0] = bounds[0].clip(group[0] / 2)
            mode.coefficients.imag[initial_modes.TERMS, 0] = -bounds.mean(axis=1)
            mode.coefficients.imag[0, 2] = group[0] * (1 - ratio) / 4
            own_count = count if name == "A0" else max(count // 5, 1)
            starts = initial_modes.search_phases(self.model, mode, self.observed, self.noise_power, bounds, own_count)
            for start in starts if name == "S0" else ():
                phase = start.coefficients.imag[initial_modes.TERMS, 0]
                start.coefficients.imag[initial_modes.TERMS, 1] = phase * np.clip(
                    -group[0] / phase[0], 1, SPEED_RATIOS[name][1]
                )
            fits += [self._optimize_modes([start], BRIEF_ANNEALING) for start in starts]
        finalists = sorted(fits, key=lambda fit: fit.cost)[: max(count // 4, 1)]
        fits = [self._optimize_modes(list(fit.model.modes), FULL_ANNEALING) for fit in finalists]
        return min(fits, key=lambda fit: fit.cost)

    def _optimize_modes(self, modes: list[WaveMode], annealing: Array) -> WaveFit:
        prior, deviations = replace(self.model, modes=tuple(modes)), np.array(list(map(self._get_deviations, modes)))
        return WaveFitter(self.observed, self.noise_power, prior, deviations).optimize_model(annealing)

    def _get_deviations(self, mode: WaveMode) -> Array:
        """``[feature, power]``: the prior's standard deviations of the real and the imaginary parts."""
        plate, k = self.model.plate, mode.wavenumber
        std, anisotropy = np.zeros_like(mode.coefficients), METAL_ANISOTROPY if plate.material else LAMINATE_ANISOTROPY
        std[0] = k * np.array([0.01 + 0.03j, 0.01 + 0.05j, 0.05j, 0.02j])
        std[1:5, :2] = k * anisotropy * np.array([0.1 + 1j, 1j])
        std[5 : waves.LENGTH.stop, 0] = k * anisotropy * 0.3j
        std[waves.SOURCE, 0] = anisotropy * (10 + 3j)
        std[waves.SOURCE.start, :3] = 3 + 3j, 2 + 2j, 2 + 1j
        std[waves.EDGE, 0] = std[waves.EDGE.start, 1] = 0.3 + 0.5j
        if plate.features:
            std[waves.STIFFENER_LENGTH, 0] = 0.05j * k
            std[[waves.STIFFENER_COUNT, waves.CUTOUT_COUNT], :2] = 0.5 + 0.5j
        return std
