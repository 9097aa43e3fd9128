"""From the echoes of a case to its defects: which echoes share one, and its centre, 95 % region and size."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from wavelocus.families.array.compensation import ExcitedMode
from wavelocus.families.array.echoes import NEIGHBOUR_WAVELENGTHS, Echo
from wavelocus.families.array.kernels.scatterer import compute_q_moments
from wavelocus.families.array.layout import InspectionArea, Layout
from wavelocus.families.array.matching_pursuit import Decomposition
from wavelocus.families.array.outlines import OutlineFitter, OutlineSamples
from wavelocus.findings import PointDefect
from wavelocus.schema import Array

MAX_LOCATED_MISFIT = 0.5
"""A focus with a larger misfit, and a coherence that can occur by chance, may be a lobe of a defect anywhere."""
MAX_OUTLINE_MISFIT_RATIO = 1.3
"""One outline replaces several points unless its misfit exceeds theirs by this factor."""
MIN_RESOLVED_PROBABILITY = 0.8
"""A defect gets a size if it is at least this probable that it exceeds a wavelength."""
RADIUS95_RMS = 1.96
"""The 95 % radius over the RMS distance, for Gaussian errors along one axis. Errors along both give less."""
MEASURED_SPEED_STD, NOMINAL_SPEED_STD = 0.005, 0.015
"""The relative standard deviation of a speed that is fitted or stated, and of one that is computed for a material."""


def estimate_speed_std(layout: Layout, mode: ExcitedMode, *, is_fitted: bool) -> float:
    """The relative standard deviation. A fit errs by about a twentieth of a wavelength over the longest path."""
    if is_fitted:
        return max(MEASURED_SPEED_STD, float(mode.wavelength_mm / 20 / layout.path_lengths_mm.max()))
    return MEASURED_SPEED_STD if layout.setup.wave.speed_m_s else NOMINAL_SPEED_STD


@dataclass(frozen=True)
class DefectEstimator:
    """``speed_std`` is the relative standard deviation of the speeds, and ``hole_strength`` the case's feature."""

    decomposition: Decomposition
    mode: ExcitedMode
    area: InspectionArea
    hole_strength: float
    speed_std: float

    def estimate_defects(self, echoes: list[Echo]) -> tuple[PointDefect, ...]:
        """Each of ``echoes``, strongest first, is a defect unless the outline of a stronger one explains it."""
        state, remaining, defects = self.decomposition, list(echoes), list[PointDefect]()
        reach_mm = NEIGHBOUR_WAVELENGTHS * self.mode.wavelength_mm
        while remaining:
            echo, *remaining = remaining
            group = [echo, *(other for other in remaining if abs(other.position - echo.position) < reach_mm)]
            # Weaker echoes that are not listed may be parts of this defect's echo, so they stay in its spectra.
            others = [other for other in state.echoes if other in echoes or other.amplitude > echo.amplitude]
            fitter = OutlineFitter(state, self.mode, echo.position, [other for other in others if other not in group])
            point_misfit = fitter.compute_point_misfit(np.array([other.position for other in group]))
            is_point = len(group) == 1 and point_misfit <= fitter.expected_misfit
            samples = None if is_point else fitter.sample_posterior()
            outline_misfit, position = samples.misfits.min() if samples else np.inf, echo.position
            if min(point_misfit, outline_misfit) > MAX_LOCATED_MISFIT and not echo.focus.exceeds_chance():
                if not defects:  # Otherwise it is taken for a lobe of a listed defect.
                    radius95_mm = abs(position - self.area.centre) + self.area.radius_mm
                    defects.append(PointDefect(position.real, position.imag, radius95_mm))
            elif samples and outline_misfit < MAX_OUTLINE_MISFIT_RATIO * point_misfit:
                defects.append(defect := self._summarize_outlines(echo, samples))
                remaining = [other for other in remaining if other not in group or self._is_separate(other, defect)]
            else:
                defects.append(PointDefect(position.real, position.imag, self._compute_point_radius95_mm(echo)))
        return tuple(defects)

    def _is_separate(self, echo: Echo, defect: PointDefect) -> bool:
        """Whether ``echo`` is a clear focus too far from ``defect`` to be the delayed echo of its far side."""
        max_size_mm = defect.size_range_mm[1] if defect.size_range_mm else 2 * self.mode.wavelength_mm
        return echo.focus.exceeds_chance() and abs(echo.position - complex(defect.x_mm, defect.y_mm)) > max_size_mm

    def _summarize_outlines(self, echo: Echo, samples: OutlineSamples) -> PointDefect:
        """The posterior mean. An outline of less than a wavelength is not resolved, so it counts at ``echo``."""
        weights, wavelength_mm = softmax(samples.log_weights), self.mode.wavelength_mm
        is_resolved = samples.sizes_mm > wavelength_mm
        centres = np.where(is_resolved, samples.centres, echo.position)
        centre = complex(weights @ centres)
        spread_mm = _compute_quantiles(np.abs(centres - centre), weights, 0.95)
        radius95_mm = float(np.hypot(spread_mm, self._compute_point_radius95_mm(echo)))
        if weights @ is_resolved < MIN_RESOLVED_PROBABILITY:
            return PointDefect(centre.real, centre.imag, radius95_mm)
        low_mm, size_mm, high_mm = _compute_quantiles(samples.sizes_mm, weights, [0.025, 0.5, 0.975]).tolist()
        # The model's rim is sharp. A sloping one reflects from anywhere within about a quarter wavelength.
        size_range_mm = max(low_mm - wavelength_mm / 4, 0), high_mm + wavelength_mm / 4
        return PointDefect(centre.real, centre.imag, radius95_mm, size_mm, size_range_mm)

    def _compute_point_radius95_mm(self, echo: Echo) -> float:
        """From the incoherent part of the focus, the error of the speeds, and the radius of a hole of that strength."""
        layout, focus, wavelength_mm = self.decomposition.layout, echo.focus, self.mode.wavelength_mm
        _, xx, xy, yy = compute_q_moments(self.decomposition.views, focus.view, echo.position)
        # Paths that share a sensor share its errors. The position and the amplitude take up two degrees of freedom.
        sample_count = max(min(focus.path_count, len(layout.unique_positions)) - 2, 1)
        covariance = max(1 / focus.coherence - 1, 0) / (2 * sample_count) * np.linalg.inv([[xx, xy], [xy, yy]])
        hole_radius_mm = wavelength_mm / 4 * min(echo.strength / (self.hole_strength + 1e-30), 2) ** 2
        range_stds_mm = self.speed_std * abs(echo.position - layout.centre), hole_radius_mm / 2, wavelength_mm / 16
        return RADIUS95_RMS * float(np.sqrt(np.trace(covariance) + np.sum(np.square(range_stds_mm))))


def _compute_quantiles(values: Array, weights: Array, levels: float | list[float]) -> Array:
    return np.quantile(values, levels, weights=weights, method="inverted_cdf")
