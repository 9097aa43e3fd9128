"""The forward model: the echoes that point defects cause on a calibrated plate."""

from enum import IntEnum
from functools import cache

import numpy as np

from wavelocus.configs.setup import Setup
from wavelocus.families.plate.kernels.gaussian_likelihood import Hypotheses
from wavelocus.families.plate.kernels.ray_pairs import Scatterers, SensorLegs, join_legs
from wavelocus.families.plate.packets import ROWS_PER_INTERVAL
from wavelocus.families.plate.propagation import PropagationModel, compute_edge_energy_fraction
from wavelocus.physics.geometry import get_image_bounds
from wavelocus.physics.rays import compute_converted_fraction, get_edges, trace_converted_legs, trace_legs
from wavelocus.schema import Array


class DefectParameter(IntEnum):
    """The index of each parameter in a defect vector. Lengths are in millimetres."""

    X = 0
    Y = 1
    RADIUS = 2
    LOG_WIDTH = 3
    """The logarithm of the scattering width."""
    LOG_MODE_RATIO = 4
    """The logarithm of the second mode's scattering width over the first's."""
    LOG_FORWARD_GAIN = 5
    FAR_RIM_LOGIT = 6
    """These two are ``forward_gain`` and ``far_rim_fraction`` of ``Scatterers``."""


POSITION = slice(DefectParameter.RADIUS)
SHAPE = slice(DefectParameter.RADIUS, None)
"""The two parts of a defect vector."""
MIN_PERSISTENCE = 0.95
"""Of an echo's coda, which represents many more rays than the baseline's does."""
MIN_BLUR_INTERVALS = 0.18
"""The standard deviation of an echo's arrival time that is due to model error."""


class ScatteringModel:
    def __init__(self, setup: Setup, model: PropagationModel, sample_count: int, *, blur_mm: float = 0) -> None:
        """For the first ``sample_count`` independent samples, and positions that are uncertain by ``blur_mm``."""
        self.setup, self.model, self.sample_count = setup, model, sample_count
        self.bounds_mm = get_image_bounds(setup)
        self._sensors, self._pairs, self._edges = setup.positions_mm @ (1, 1j), setup.pairs, get_edges(setup.specimen)
        speed_mm_us, self._energy, self._reflection, edge_lag = (
            np.array([[[mode.speed_mm_us], [mode.energy], [mode.reflection], [mode.edge_lag]] for mode in model.modes])
            .swapaxes(0, 1)
            .copy()
        )
        self._rows_per_mm = ROWS_PER_INTERVAL / model.pulse.interval_us / speed_mm_us
        self._rows_per_edge = ROWS_PER_INTERVAL * edge_lag
        self._anisotropy = np.array([mode.anisotropy for mode in model.modes])[:, None]
        # A converted leg counts SH0's slowness as length, which overstates its spreading by about a factor of 2.
        self._conversion_gain = 2 * self._reflection * [[mode.name == "S0"] for mode in model.modes]
        self._relative_wavenumber = speed_mm_us.min() / speed_mm_us[:, 0]
        blur_us = max(MIN_BLUR_INTERVALS, blur_mm / model.cell_mm) * model.pulse.interval_us
        self.packets = model.tabulate_packets(sample_count, blur_us=blur_us)

    def predict_echoes(self, defects: Array, coda: Array) -> Hypotheses:
        """The packets that ``defects[hypothesis, defect, parameter]`` send to each path, directly and via edges."""
        model = self.model
        x_mm, y_mm, radius_mm, log_width, log_mode_ratio, log_forward_gain, far_rim_logit = (
            defects[..., parameter, None] for parameter in DefectParameter
        )
        sensor_legs = self._trace_legs(x_mm + 1j * y_mm)
        width_mm = np.exp(log_width + log_mode_ratio * np.linspace(-0.5, 0.5, len(model.modes)))
        sensor_legs.energy[:] *= np.sqrt(width_mm[:, :, None, :, None] * self._energy)
        scatterers = Scatterers(
            radius=radius_mm * self._rows_per_mm[:, 0],
            forward_gain=np.exp(log_forward_gain) * self._relative_wavenumber,
            lobe_sharpness=2 * self._relative_wavenumber,
            far_rim_fraction=1 / (1 + np.exp(-far_rim_logit[..., 0])),
        )
        paths = self._pairs, model.path_slowness, model.path_gain
        rows, energy = join_legs(sensor_legs, scatterers, *paths, self.packets.rows_per_mode)
        return Hypotheses(rows, energy, coda, np.full(len(defects), max(model.persistence, MIN_PERSISTENCE)))

    def _trace_legs(self, points: Array) -> SensorLegs:
        specular, converted = (
            trace(self._sensors, points, self._edges) for trace in (trace_legs, trace_converted_legs)
        )
        rays = specular.concatenate(converted)
        direction = rays.segments[..., 0] / (np.abs(rays.segments[..., 0]) + 1e-9)
        # Insert the mode axis.
        specular, converted, rays = (each[:, :, :, None] for each in (specular, converted, rays))
        travel = np.minimum(rays.compute_effective_length_mm(self._anisotropy) * self._rows_per_mm, 1e6)
        travel += rays.reflection_counts * self._rows_per_edge
        specular_energy = compute_edge_energy_fraction(self.model.modes, self._reflection, specular)
        converted_energy = compute_converted_fraction(converted.incidence_sines)[..., 0] * self._conversion_gain
        energy = np.concatenate([specular_energy, converted_energy], axis=-1)
        energy /= rays.length_mm + self.model.cell_mm / 2
        leg_pairs = _select_leg_pairs(specular_energy.shape[-1], converted_energy.shape[-1])
        return SensorLegs(travel, energy, direction, leg_pairs)


@cache
def _select_leg_pairs(specular_count: int, converted_count: int) -> Array:
    """The pairs of legs that are short enough to trace. The others overlap, and the coda represents them."""
    ranks = np.append(1 + np.arange(specular_count), np.full(converted_count, 4))
    return np.argwhere(np.outer(ranks, ranks) <= 10)


def get_shape_prior(model: PropagationModel) -> tuple[Array, Array]:
    """The mean and the standard deviation of the Gaussian prior on a defect's ``SHAPE`` parameters."""
    mean = [0.2 * model.cell_mm, np.log(0.05 * model.cell_mm), 0, 1.5, -1]
    return np.array(mean), np.array([0.15 * model.cell_mm, 1.5, 1.2, 1.2, 1.2])


def estimate_echo_coda(model: PropagationModel) -> Array:
    """The prior median of an echo's coda: more than a direct wave's, plus the edge echoes that are not traced."""
    reflection = np.average([mode.reflection for mode in model.modes], weights=[mode.energy for mode in model.modes])
    return np.array([3 * model.coda[0] + 0.005 * reflection, 2 * model.coda[1] + 0.001 * reflection**2])
