"""The maximum a posteriori fit of a two-mode propagation model to the baseline's direct waves and first edge echoes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from wavelocus.families.plate.kernels.gaussian_likelihood import Hypotheses, compute_log_likelihood
from wavelocus.families.plate.kernels.importance_sampling import Candidate, maximize_log_density
from wavelocus.families.plate.packets import PacketTable
from wavelocus.families.plate.propagation import ModeParameters, PropagationModel, compute_edge_energy_fraction
from wavelocus.physics.rays import Legs
from wavelocus.schema import Array

OUTLIER_PENALTY = 10.0
"""The log-likelihood that a path must gain for its length to differ from the study's."""
ANISOTROPY_PENALTY = 4.0
"""The same for each parameter that describes a dependence on direction."""
MODEL_ERROR_FRACTION = 3e-5
"""The fraction of a trace's peak power that is added to its noise."""

# The layout of a parameter vector. Each slice has two elements: one for each mode, coefficient or complex part.
_DELAY, _DECAY = 0, 1
_CODA, _SPEED, _ENERGY, _REFLECTION, _EDGE_LAG, _ELLIPTICITY, _FOUR_LOBES, _ELLIPTICITY_DIFFERENCE = (
    slice(start, start + 2) for start in range(2, 18, 2)
)
_INITIAL_STD = 0.5, 0.6, 0.8, 0.015, 0.02, *[0.7] * 4, 0.05, 0.05, *[0.02] * 6
"""The optimiser's, for every parameter after the delay."""


class ModelOrder(IntEnum):
    """The number of free parameters for each kind of anisotropy. They are the first in the vector."""

    ISOTROPIC = _EDGE_LAG.stop
    ELLIPTIC = _ELLIPTICITY.stop
    GENERAL = _ELLIPTICITY_DIFFERENCE.stop


@dataclass(frozen=True)
class ModelFit:
    model: PropagationModel
    order: ModelOrder
    score: float
    """The log posterior, minus the penalties for outlier paths and anisotropy."""


@dataclass(frozen=True)
class BaselineFitter:
    """Scores and optimises models of a baseline's ``observed[path, sample]``."""

    observed: Array
    noise_power: Array
    """``[path, sample]``, including crosstalk."""
    rays: Legs
    """``[path, leg]``, from source to receiver."""
    nominal_speeds_mm_us: Sequence[float]
    """Empty without a material."""
    is_outlier: Array
    """``[path]``: whether its first arrival is inconsistent with the others."""
    span_us: float
    """The longest travel time that ``observed`` holds."""

    @property
    def lengths_mm(self) -> Array:
        """``[path]``"""
        return self.rays.length_mm[:, 0]

    def select_initial_model(self, models: Sequence[PropagationModel], order: ModelOrder) -> ModelFit:
        """The best of ``models``, which differ only in their parameter vectors, under a loss robust to outliers."""
        vectors, packets = np.stack([_encode_model(model) for model in models]), self._tabulate_packets(models[0])
        scores = self._score_paths(vectors, models[0], packets)[:, models[0].excess_mm == 0]
        loss = OUTLIER_PENALTY * np.log1p((scores.max(axis=0) - scores) / OUTLIER_PENALTY)
        best = int(np.argmax(self._compute_log_prior(vectors) - loss.sum(axis=1)))
        return self._fit_paths(models[best], order, packets)

    def optimize_model(
        self, model: PropagationModel, order: ModelOrder, *, iteration_count: int, step_scale: float = 1
    ) -> ModelFit:
        """Optimise the first ``order`` parameters, and then each path's length and gain."""
        packets, initial = self._tabulate_packets(model), _encode_model(model)
        std = step_scale * np.array([0.15 * model.pulse.interval_us, *_INITIAL_STD])

        def append_fixed(free: Array) -> Array:
            return np.concatenate([free, np.tile(initial[order:], (len(free), 1))], axis=1)

        def compute_log_density(free: Array) -> Array:
            vectors = append_fixed(free)
            return self._score_paths(vectors, model, packets).sum(axis=1) + self._compute_log_prior(vectors)

        start = Candidate(initial[:order], np.diag(std[:order] ** 2))
        optimum = maximize_log_density(compute_log_density, start, iteration_count)
        return self._fit_paths(_decode_model(append_fixed(optimum.mean[None])[0], model), order, packets)

    def select_alternative(self, fit: ModelFit, models: Iterable[PropagationModel], *, penalty: float = 0) -> ModelFit:
        """The best of ``models``, which each need a packet table, if it exceeds ``fit`` by more than ``penalty``."""
        fits = []
        for model in models:
            scores = self._score_paths(_encode_model(model)[None], model, self._tabulate_packets(model))
            fits.append(self._make_fit(model, fit.order, scores.sum()))
        best = max(fits, key=lambda other: other.score)
        return best if best.score > fit.score + penalty else fit

    def _fit_paths(self, model: PropagationModel, order: ModelOrder, packets: PacketTable) -> ModelFit:
        """Fit each path's excess length, and then its gain, by grid search."""
        lengths_mm, vector, paths = self.lengths_mm, _encode_model(model)[None], np.arange(len(self.observed))
        interval_mm = model.pulse.interval_us * np.array([mode.speed_mm_us for mode in model.modes])
        step_mm = interval_mm.min() / 4
        step_count = min(int(lengths_mm.max() / step_mm) + 1, 128)
        excess_mm = np.append(0, np.linspace(-1, 1, 2 * step_count) * lengths_mm.max())
        excess_mm = np.vstack([excess_mm[:, None] + np.zeros(len(paths)), model.excess_mm])
        scores = self._score_paths(vector, replace(model, excess_mm=excess_mm), packets)
        scores -= OUTLIER_PENALTY * (excess_mm != 0)
        # If a path's first arrival fits its length, an unmodelled echo must not be taken for its direct wave.
        is_plausible = (np.abs(excess_mm) < interval_mm.max() / 2) | self.is_outlier
        scores[~is_plausible | (excess_mm + lengths_mm < step_mm) & (excess_mm != 0)] = -np.inf
        model = replace(model, excess_mm=excess_mm[scores.argmax(axis=0), paths])

        log_gains = np.linspace(-2, 2, 17)[:, None]
        scores = self._score_paths(vector, replace(model, path_gain=model.path_gain * np.exp(log_gains)), packets)
        # One arrival determines a gain poorly, so a heavy-tailed prior pulls it towards the median gain.
        deviations = np.log(model.path_gain / np.median(model.path_gain)) + log_gains
        best = (scores - 12 * np.log1p(deviations**2)).argmax(axis=0)
        model = replace(model, path_gain=model.path_gain * np.exp(log_gains[best, 0]))
        return self._make_fit(model, order, scores[best, paths].sum())

    def _make_fit(self, model: PropagationModel, order: ModelOrder, log_likelihood: float) -> ModelFit:
        penalty = OUTLIER_PENALTY * np.count_nonzero(model.excess_mm) + ANISOTROPY_PENALTY * (
            order - ModelOrder.ISOTROPIC
        )
        return ModelFit(model, order, log_likelihood + self._compute_log_prior(_encode_model(model)[None])[0] - penalty)

    def _tabulate_packets(self, model: PropagationModel) -> PacketTable:
        return model.tabulate_packets(self.observed.shape[1], blur_us=0.05 * model.pulse.interval_us)

    def _score_paths(self, vectors: Array, model: PropagationModel, packets: PacketTable) -> Array:
        """The log-likelihood ``[hypothesis, path]``. The hypotheses are in ``vectors`` or in the per-path arrays."""
        excess_mm, gain = (np.atleast_2d(values)[..., None, None] for values in (model.excess_mm, model.path_gain))
        speed, energy, reflection = (np.exp(vectors[:, None, index, None]) for index in (_SPEED, _ENERGY, _REFLECTION))
        rays = self.rays[:, None]
        travel_us = (
            rays.compute_effective_length_mm(_decode_anisotropy(vectors)[:, None, :, None]) + excess_mm
        ) / speed
        travel_us += rays.reflection_counts * vectors[:, None, _EDGE_LAG, None] * model.pulse.interval_us
        travel_us += (vectors[:, _DELAY] - model.delay_us)[:, None, None, None]
        edge_fraction = compute_edge_energy_fraction(model.modes, np.minimum(reflection, 1), rays)
        energy = gain * energy * edge_fraction / np.maximum(rays.length_mm + excess_mm, 1)
        rows, energy = np.broadcast_arrays(packets.find_rows(travel_us / model.pulse.interval_us), energy)
        vectors, shape = np.broadcast_to(vectors, (len(rows), ModelOrder.GENERAL)), (*rows.shape[:2], -1)
        coda, persistence = np.exp(vectors[:, _CODA]), np.exp(-np.exp(vectors[:, _DECAY]))
        hypotheses = Hypotheses(rows.reshape(shape), energy.reshape(shape), coda, persistence)
        peak_power = np.abs(self.observed).max(axis=1, keepdims=True) ** 2
        background = np.zeros((*self.observed.shape, packets.width), np.complex64)
        background[..., 0] = self.noise_power + MODEL_ERROR_FRACTION * peak_power
        return compute_log_likelihood(self.observed, background, packets, hypotheses)

    def _compute_log_prior(self, vectors: Array) -> Array:
        """A broad prior. It only constrains what the baseline does not, such as the speed of an absent mode."""
        logs = vectors[:, np.r_[_DECAY, _CODA, _ENERGY, _REFLECTION]]
        prior = -0.5 * (((logs - (-2.5, -4, -7, -1, -1, -1, -1)) / (1.5, 2, 2.5, 4, 4, 1.5, 1.5)) ** 2).sum(axis=1)
        prior -= 0.5 * ((vectors[:, _EDGE_LAG.start :] / 0.2) ** 2).sum(axis=1)
        # The data cannot refute a mode that is too slow to reach most sensors, and it would absorb model errors.
        log_min_speed = np.log(np.median(self.lengths_mm) / self.span_us)
        prior -= 1e4 * np.maximum(log_min_speed - vectors[:, _SPEED], 0).sum(axis=1)
        if self.nominal_speeds_mm_us:
            prior -= 6 * np.log1p(((vectors[:, _SPEED] - np.log(self.nominal_speeds_mm_us)) / 0.06) ** 2).sum(axis=1)
        return prior


def _encode_model(model: PropagationModel) -> Array:
    first, second = model.modes
    positive = [-np.log(model.persistence), *model.coda]
    positive += [getattr(mode, name) for name in ("speed_mm_us", "energy", "reflection") for mode in model.modes]
    terms = np.array([*first.anisotropy, second.anisotropy[0] - first.anisotropy[0]], complex)
    return np.concatenate([[model.delay_us], np.log(positive), [first.edge_lag, second.edge_lag], terms.view(float)])


def _decode_model(vector: Array, template: PropagationModel) -> PropagationModel:
    values, anisotropy = np.exp(vector[: _REFLECTION.stop]), _decode_anisotropy(vector[None])[0]
    columns = template.modes, values[_SPEED], anisotropy, values[_ENERGY], values[_REFLECTION], vector[_EDGE_LAG]
    modes = tuple(
        ModeParameters(mode.name, speed, mode.dispersion, terms, energy, min(reflection, 1), lag, mode.spectral_tilt)
        for mode, speed, terms, energy, reflection, lag in zip(*columns, strict=True)
    )
    persistence = np.exp(-values[_DECAY])
    return replace(template, modes=modes, delay_us=vector[_DELAY], coda=tuple(values[_CODA]), persistence=persistence)


def _decode_anisotropy(vectors: Array) -> Array:
    """``[hypothesis, mode, term]``"""
    indices = _ELLIPTICITY, _FOUR_LOBES, _ELLIPTICITY_DIFFERENCE
    ellipticity, lobes, difference = (vectors[:, index] @ (1, 1j) for index in indices)
    return np.stack([ellipticity, lobes, ellipticity + difference, lobes], axis=1).reshape(-1, 2, 2)
