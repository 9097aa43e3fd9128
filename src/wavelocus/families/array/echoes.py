"""The echoes that the matching pursuit extracts, and their classification as defects."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from wavelocus.families.array.kernels.scatterer import Views
from wavelocus.families.array.noise_floor import THRESHOLD
from wavelocus.families.array.scan import InspectionMask
from wavelocus.schema import Array

MIN_PATH_COUNT = 3
"""Fewer paths do not determine a position."""
SEARCH_P_VALUE = 1e-4
"""A coherence with this probability is unlikely to occur by chance anywhere in the search grid."""
MIN_RELATIVE_STRENGTH = 0.1
"""Of a listed defect, as a fraction of the strongest defect's."""
MAX_MULTIPLE_STRENGTH = 0.3
"""Of a wave that was scattered twice or crept round a scatterer, as a fraction of that scatterer's strength."""
MAX_REMNANT_COHERENCE = 0.65
"""Of what remains after an echo is subtracted, as a fraction of that echo's coherence."""
NEIGHBOUR_WAVELENGTHS = 5
"""Echoes that are closer than this may come from one defect."""
MAX_CLUTTER_STRENGTH = 0.45
"""Of a plate's fittings, as a fraction of the strength of a hole half a wavelength wide."""


@dataclass(frozen=True)
class Focus:
    """The paths' matched-filter outputs at one position, in the direct view where their sum is largest."""

    view: int
    mean: complex
    coherence: float
    """1 for equal outputs, and about 1/N for N uncorrelated ones."""
    path_count: int
    """The number of paths that recorded the position."""

    def exceeds_chance(self, p_value: float = SEARCH_P_VALUE) -> bool:
        """Whether uncorrelated outputs reach ``coherence`` with a probability below ``p_value``."""
        return self.coherence > 1 - p_value ** (1 / max(self.path_count - 1, 1))


@dataclass(eq=False)
class Echo:
    position: complex
    coefficients: Array
    """As ``subtract_echo`` returns them."""
    focus: Focus
    """With the other echoes subtracted."""
    strength: float
    """The amplitude, corrected for geometric spreading."""
    variance: float
    """Of ``focus.mean`` in the absence of an echo."""
    supporting_path_count: int
    """The paths that have the echo before any subtraction. Fits to a fault on one path can create it on the others."""

    @property
    def amplitude(self) -> float:
        return abs(self.focus.mean)

    @property
    def significance(self) -> float:
        return float(self.amplitude / np.sqrt(self.variance))


def is_focused(echo: Echo, mask: InspectionMask) -> bool:
    """Whether enough paths support ``echo``, and its coherence exceeds chance. A baseline allows a weaker test."""
    path_count, p_value = echo.focus.path_count, 0.1 if mask.has_baseline else SEARCH_P_VALUE
    is_supported = echo.supporting_path_count >= max(MIN_PATH_COUNT, min(path_count / 2, 4), path_count / 4)
    return is_supported and echo.focus.exceeds_chance(p_value) and echo.focus.coherence > 0.1


def classify_echoes(
    echoes: list[Echo], mask: InspectionMask, views: Views, hole_strength: float
) -> tuple[list[Echo], list[Echo]]:
    """Return the defects and the scatterers outside ``mask``, each in descending order of strength."""
    inside, outside = list[Echo](), list[Echo]()
    for echo in sorted(echoes, key=lambda echo: -echo.strength):
        # What the clutter model leaves is as strong as a weak defect, but less coherent.
        is_clutter = echo.strength < MAX_CLUTTER_STRENGTH * hole_strength and echo.focus.coherence < 0.9
        if echo.significance > THRESHOLD and is_focused(echo, mask) and not (mask.has_clutter and is_clutter):
            echo.position, is_inside = mask.resolve_side(echo.position)
            stronger = inside + outside
            if not (
                _is_multiple(echo, stronger, mask) or any(_is_remnant(echo, each, mask, views) for each in stronger)
            ):
                (inside if is_inside else outside).append(echo)
    inside = [echo for echo in inside if not any(_is_edge_ghost(echo, other, mask) for other in inside)]
    return [echo for echo in inside if echo.strength > MIN_RELATIVE_STRENGTH * inside[0].strength], outside


def _is_multiple(echo: Echo, stronger_echoes: list[Echo], mask: InspectionMask) -> bool:
    """Whether ``echo`` has the strength and arrival times of a wave between two scatterers, or round one."""
    (sources, receivers), pulse_mm = mask.layout.endpoints.T, mask.pulse_length_mm
    parents = [other.position for other in stronger_echoes if echo.strength < MAX_MULTIPLE_STRENGTH * other.strength]
    for first, second in product(parents, parents):
        travel_mm = np.abs(sources - first) + abs(first - second) + np.abs(second - receivers)
        difference_mm = np.abs(sources - echo.position) + np.abs(echo.position - receivers) - travel_mm
        if abs(echo.position - first) < 0.6 * pulse_mm or np.median(np.abs(difference_mm)) < pulse_mm / 3:
            return True
    return False


def _is_remnant(echo: Echo, stronger: Echo, mask: InspectionMask, views: Views) -> bool:
    """Whether ``echo`` is a part of ``stronger`` that the model of a small scatterer does not fit.

    The sensors' errors apply to all echoes, so a separate scatterer is about as coherent as ``stronger``.
    """
    endpoints, slowness = mask.layout.endpoints, views.slowness[: views.direct_count]
    arrival_us = np.abs(endpoints - echo.position) @ slowness[echo.focus.view]
    lag_us = np.median(np.abs(slowness @ np.abs(endpoints - stronger.position).T - arrival_us), axis=1).min()
    is_simultaneous = lag_us < mask.pulse_length_mm * slowness[0, 0] / 3
    is_near = abs(echo.position - stronger.position) < NEIGHBOUR_WAVELENGTHS * mask.wavelength_mm
    if echo.focus.coherence < MAX_REMNANT_COHERENCE * stronger.focus.coherence:
        return bool(is_simultaneous or is_near)
    is_weak = echo.amplitude < MAX_MULTIPLE_STRENGTH * stronger.amplitude
    return bool(is_simultaneous and is_weak and not echo.focus.exceeds_chance())


def _is_edge_ghost(echo: Echo, other: Echo, mask: InspectionMask) -> bool:
    """Whether ``echo`` is ``other`` reflected by an edge. Two rays add up in such a ghost, so it can be stronger."""
    edge_points = (other.position + mask.layout.reflect_in_edges(np.array(other.position))) / 2
    tolerance_mm = np.minimum(np.abs(edge_points - other.position), mask.pulse_length_mm) / 2
    return bool(np.any(np.abs(edge_points - echo.position) < tolerance_mm))
