"""From a case's spectra to its scatterers, by matching pursuit.

Each iteration focuses every mode, selects the highest peak and subtracts the full echo of a small scatterer there. That
also removes its side lobes, its grating lobes and its ghosts from other modes and edges. The search extends beyond the
region, so that a reflector outside it is not reported inside.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations, product

import numpy as np

from wavelocus.families.array.compensation import ExcitedMode
from wavelocus.families.array.echoes import MIN_RELATIVE_STRENGTH, Echo, Focus, classify_echoes, is_focused
from wavelocus.families.array.kernels import scatterer
from wavelocus.families.array.layout import InspectionArea, Layout
from wavelocus.families.array.noise_floor import THRESHOLD, ModeFocusImage, estimate_background
from wavelocus.families.array.scan import InspectionMask, ModeScan
from wavelocus.schema import Array

HIGH_COHERENCE = 0.8
"""A focus with a higher coherence is not a side lobe."""
MAX_ECHO_COUNT = 24
REFITTED_ECHO_COUNT = 4
"""The number of most recent echoes that are fitted again in each iteration."""


@dataclass(frozen=True)
class PursuitResult:
    decomposition: "Decomposition"
    defects: list[Echo]
    """In descending order of strength."""
    outside: list[Echo]
    unexplained: list[Echo]
    """If there is no defect, the significant echoes inside the mask that fit no small scatterer."""
    damage_index: float
    """The highest significance of a defect, or else of the remaining focus."""
    detection_limit: float
    """If there is no defect, the lowest strength that would have been detected in three quarters of the mask."""


class MatchingPursuit:
    """The search for one geometry and set of modes. ``baseline_spectra`` is what was subtracted from the cases."""

    def __init__(
        self, layout: Layout, area: InspectionArea, modes: list[ExcitedMode], baseline_spectra: Array | None
    ) -> None:
        self.layout, self.modes, self.lobe, self.views = layout, modes, modes[0].lobe, _make_views(layout, modes)
        self.mask = InspectionMask(layout, area, modes[0], has_baseline=baseline_spectra is not None)
        self.scans = [ModeScan(self.mask, self.views, view, mode, baseline_spectra) for view, mode in enumerate(modes)]
        self._max_lag_us = self.lobe.duration_us + 2 * layout.radius_mm / min(mode.group_speed_mm_us for mode in modes)

    def find_echoes(self, spectra: Array, window_us: Array, hole_strength: float, stretch: float) -> PursuitResult:
        """Search one case. The arguments are its features, as ``compute_features`` describes them."""
        window_us = window_us - self.modes[0].delay_us
        state = Decomposition(self.layout, self.views._replace(window_us=window_us), spectra)
        if self.mask.has_clutter:
            state.residual -= self._fit_clutter(spectra, state.views)
        originals, min_strength = [scan.filter_spectra(spectra) for scan in self.scans], 0.0
        drift_rad = stretch * 2 * np.pi * self.lobe.centre_mhz * self.lobe.time_us[-1]
        for iteration in range(MAX_ECHO_COUNT):
            is_modified = iteration or self.mask.has_clutter
            profiles = [scan.filter_spectra(state.residual) for scan in self.scans] if is_modified else originals
            background = estimate_background(self.scans[0], profiles[0], window_us, drift_rad)
            inputs = zip(self.scans, profiles, originals, strict=True)
            images = [ModeFocusImage(*mode_inputs, background, min_strength) for mode_inputs in inputs]
            best = max(images, key=lambda image: image.peak_energy)
            if not best.peak_energy:
                break
            starts = [image.peak_position for image in images if image.peak_energy > best.peak_energy / 2]
            position = state.maximize_energy(starts)
            # A wall outside the region could consume every iteration, so only the first half searches there.
            if iteration < MAX_ECHO_COUNT // 2 and state.compute_focus(position).coherence < HIGH_COHERENCE:
                starts = [start for image in images for start in image.find_outside_sources(best, self._max_lag_us)]
                position = state.maximize_energy([position, *starts])
            echo = state.extract_echo(position, best.peak_variance)
            if not echo.focus.path_count:  # No window contains it, so the next iteration would select it again.
                break
            state.echoes.append(echo)
            limit = MIN_RELATIVE_STRENGTH * echo.strength
            if limit > min_strength and is_focused(echo, self.mask) and self.mask.resolve_side(position)[1]:
                min_strength = limit
            state.refit_echoes(REFITTED_ECHO_COUNT)
        if len(state.echoes) > REFITTED_ECHO_COUNT:
            state.refit_echoes(MAX_ECHO_COUNT)
        return self._make_result(state, images, hole_strength)

    def _make_result(self, state: "Decomposition", images: list[ModeFocusImage], hole_strength: float) -> PursuitResult:
        echoes = state.echoes
        significant = [echo for echo in echoes if echo.significance > THRESHOLD]
        # Without a baseline, grain and fittings add up across the paths into speckle, unlike noise.
        end_us = state.views.window_us[:, 1].max()
        speckle_power = 0 if self.mask.has_baseline else max(image.estimate_speckle_power(end_us) for image in images)
        for echo in echoes:
            echo.variance = max(echo.variance, speckle_power)
        defects, outside = classify_echoes(echoes, self.mask, self.views, hole_strength)
        if defects:
            return PursuitResult(state, defects, outside, [], max(echo.significance for echo in defects), 0)
        unexplained = [echo for echo in significant if self.mask.resolve_side(echo.position)[1]]
        floors = np.maximum(images[0].floor, THRESHOLD**2 * speckle_power) / self.scans[0].spreading
        detection_limit = float(np.sqrt(np.partition(floors, rank := 3 * len(floors) // 4)[rank]))
        damage_index = max(image.compute_damage_index(speckle_power) for image in images)
        return PursuitResult(state, [], outside, unexplained, damage_index, detection_limit)

    def _fit_clutter(self, spectra: Array, views: scatterer.Views) -> Array:
        """The part of ``spectra`` that echoes of the sensors and edges explain, each with a quadratic in frequency."""
        # The sensors are identical point scatterers, so each pair of modes needs one template for all of them.
        sensor_echoes = np.zeros((views.direct_count, *spectra.shape), np.complex128)
        for (view, echo), position in product(enumerate(sensor_echoes), self.layout.sensors):
            scatterer.add_view(echo, views, view, position, np.eye(scatterer.TERM_COUNT, dtype=np.complex128)[0])
        templates = [echo for echo in (*sensor_echoes, *self._simulate_edge_echoes(views.window_us)) if echo.any()]
        if not templates:
            return np.zeros_like(spectra)
        columns = [
            (echo * self.lobe.detuning**n).ravel() / np.linalg.norm(echo) for echo in templates for n in range(3)
        ]
        design = np.stack(columns, axis=1)
        return (design @ np.linalg.lstsq(design, spectra.ravel(), rcond=1e-4)[0]).reshape(spectra.shape)

    def _simulate_edge_echoes(self, window_us: Array) -> Iterator[Array]:
        """Yield the spectra of each mode's first-order and second-order edge reflections."""
        (sources, receivers), (start_us, end_us) = self.layout.endpoints.T, window_us.T
        first_order = self.layout.reflect_in_edges(sources)
        second_order = self.layout.reflect_in_edges(first_order)[:, ~np.eye(first_order.shape[1], dtype=bool)]
        for mode, image_sources in product(self.modes, np.hstack([first_order, second_order]).T):
            length_mm = np.abs(image_sources - receivers) + 1e-9
            arrival_us = length_mm / mode.group_speed_mm_us
            amplitudes = ((start_us < arrival_us) & (arrival_us < end_us)) / np.sqrt(length_mm)
            yield mode.propagate_pulse(length_mm) * amplitudes[:, None]


class Decomposition:
    """One case's spectra as the sum of ``echoes`` and ``residual``."""

    def __init__(self, layout: Layout, views: scatterer.Views, spectra: Array) -> None:
        self.layout, self.views, self.spectra = layout, views, spectra.astype(np.complex128)
        self.residual, self.echoes = self.spectra.copy(), list[Echo]()

    def maximize_energy(self, starts: list[complex]) -> complex:
        """The highest local maximum from ``starts``. A ghost has one mode's energy, and a scatterer that of all."""
        maxima = (scatterer.refine_position(self.residual, self.views, start) for start in starts)
        position, _ = max(maxima, key=lambda maximum: maximum[1])
        return position

    def compute_focus(self, position: complex) -> Focus:
        views = range(self.views.direct_count)
        outputs = [scatterer.apply_matched_filter(self.residual, self.views, view, position)[0] for view in views]
        best = max(views, key=lambda view: abs(outputs[view].sum()))
        total, power = complex(outputs[best].sum()), float(np.vdot(outputs[best], outputs[best]).real)
        path_count = int(np.count_nonzero(outputs[best]))
        return Focus(best, total / len(self.residual), abs(total) ** 2 / (path_count * power + 1e-60), path_count)

    def extract_echo(self, position: complex, variance: float) -> Echo:
        """Fit the echo from ``position`` and subtract it from ``residual``."""
        focus = self.compute_focus(position)
        outputs, _, _ = scatterer.apply_matched_filter(self.spectra, self.views, focus.view, position)
        path_count = int(np.count_nonzero((outputs * focus.mean.conjugate()).real > abs(focus.mean) ** 2 / 2))
        strength = float(abs(focus.mean) / np.sqrt(self.layout.compute_spreading(position)))
        coefficients = scatterer.subtract_echo(self.residual, self.views, position)
        return Echo(position, coefficients, focus, strength, variance, path_count)

    def isolate_spectra(self, excluded: list[Echo]) -> Array:
        """``residual`` plus every echo that is not ``excluded``."""
        spectra = self.residual.copy()
        for echo in self.echoes:
            if echo not in excluded:
                scatterer.add_echo(spectra, self.views, echo.position, echo.coefficients)
        return spectra

    def refit_echoes(self, count: int) -> None:
        """Fit the last ``count`` echoes again, now without interference from those that were found after them."""
        for index in range(len(self.echoes))[-count:] if len(self.echoes) > 1 else ():
            echo = self.echoes[index]
            scatterer.add_echo(self.residual, self.views, echo.position, echo.coefficients)
            self.echoes[index] = self.extract_echo(self.maximize_energy([echo.position]), echo.variance)


def _make_views(layout: Layout, modes: list[ExcitedMode]) -> scatterer.Views:
    """The direct view of each mode, then each mode conversion, then each mode's views with edge reflections."""
    endpoints, images, lobe = layout.endpoints, layout.reflect_in_edges(layout.endpoints), modes[0].lobe
    views = [(mode, mode, endpoints) for mode in modes] + [
        (out, back, endpoints) for out, back in permutations(modes, 2)
    ]
    for mode, edge, is_reflected in product(modes, range(images.shape[-1]), ([True, False], [False, True], [True] * 2)):
        views.append((mode, mode, np.where(is_reflected, images[..., edge], endpoints)))
    return scatterer.Views(
        len(modes),
        len(modes) ** 2,
        np.array([view_endpoints for _, _, view_endpoints in views]),
        np.array([(out.wavenumber, back.wavenumber) for out, back, _ in views]),
        np.array([(1 / out.group_speed_mm_us, 1 / back.group_speed_mm_us) for out, back, _ in views]),
        np.array([lobe.pulse * np.exp(-0.5j * lobe.omega * (out.delay_us + back.delay_us)) for out, back, _ in views]),
        np.tile([-np.inf, np.inf], (len(endpoints), 1)),
    )
