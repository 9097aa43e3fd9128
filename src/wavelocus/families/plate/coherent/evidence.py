"""The evidence for a round defect or a crack: the log Bayes factor of a residual, against one without its echoes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wavelocus.families.plate.coherent.echoes import PAIR_MASKS, compute_line_echoes, compute_multipole_echoes
from wavelocus.families.plate.coherent.fit import SAMPLE_WEIGHT
from wavelocus.families.plate.coherent.library import POLYNOMIAL_COUNT, DiscLibrary
from wavelocus.families.plate.coherent.waves import WaveModel
from wavelocus.schema import Array

ALIGNMENT_STD = 0.2
"""The multiple of a path's baseline that alignment may have removed from its residual."""
AMPLITUDE_MEANS, AMPLITUDE_STDS, AMPLITUDE_WEIGHTS = np.array(
    [[0.9, -0.9, 0], [0.25, 0.25, 1], [1, 1, 0.2]], np.float32
)
"""A template's echoes in each mode pair have a complex factor with this Gaussian mixture as its prior. The negative
mean applies only to conversion, whose sign depends on the damaged face."""
CRACK_STDS = np.array([0.6, 0.15])
"""Of a crack's coefficients, if it is deep or shallow."""


@dataclass(frozen=True)
class Evidence:
    model: WaveModel
    library: DiscLibrary
    residual: Array
    variance: Array
    baseline: Array
    """All three ``[path, sample]``."""

    @cached_property
    def weights(self) -> Array:
        return SAMPLE_WEIGHT / self.variance

    def score_discs(self, points: Array) -> Array:
        """``[point, template]``, including the template's prior."""
        scores = self.library.log_prior
        for pair, (correlation, energy) in enumerate(self._correlate_templates(points)):
            weights = AMPLITUDE_WEIGHTS * (1, pair == 1, 1)
            terms = [
                np.log(weight / weights.sum()) + _integrate_amplitude(correlation, energy, mean, std)
                for mean, std, weight in zip(AMPLITUDE_MEANS, AMPLITUDE_STDS, weights, strict=True)
                if weight
            ]
            peak = np.max(terms, axis=0)
            scores = scores + peak + np.log(np.exp(terms - peak).sum(axis=0))
        return scores

    def score_cracks(self, points: Array, spans: Array) -> Array:
        """``[point]``"""
        design = self._whiten_echoes(compute_line_echoes(self.model, points, spans), 1)
        powers, vectors = np.linalg.eigh(design.conj() @ design.swapaxes(1, 2))
        correlation = np.einsum("pij,pi->pj", vectors.conj(), design.conj() @ self._whitened)
        scores = _integrate_amplitude(correlation, powers, 0, CRACK_STDS[:, None, None]).sum(axis=2)
        return np.logaddexp(*scores) - np.log(2)

    def fit_disc_echoes(self, point: complex, template: int) -> Array:
        """``[path, sample]``: the part of the residual that one defect explains."""
        spectra = self.library.coefficients[template] @ self.model.spectrum.polynomials[:POLYNOMIAL_COUNT]
        echoes = compute_multipole_echoes(self.model, np.array([point])) * spectra
        return self._fit_echoes(PAIR_MASKS.astype(np.float32) @ echoes)

    def fit_crack_echoes(self, point: complex, span: complex) -> Array:
        return self._fit_echoes(compute_line_echoes(self.model, np.array([point]), np.array([span])))

    def _fit_echoes(self, echoes: Array) -> Array:
        design = self._whiten_echoes(echoes, 1)[0]
        amplitudes = np.linalg.solve(design.conj() @ design.T + np.eye(len(design)), design.conj() @ self._whitened)
        return (amplitudes @ design).reshape(self.residual.shape) / np.sqrt(self.weights)

    def _correlate_templates(self, points: Array) -> list[tuple[Array, Array]]:
        """For each mode pair, ``[point, template]``: the echo's correlation with the residual, and its energy."""
        design, moments = self._whiten_echoes(compute_multipole_echoes(self.model, points), POLYNOMIAL_COUNT), []
        for mask in PAIR_MASKS:
            block = design[:, np.repeat(mask, POLYNOMIAL_COUNT)]
            templates, conjugate = self.library.coefficients[:, mask].reshape(-1, block.shape[1]), block.conj()
            energy = np.vecdot(templates, templates @ (block @ conjugate.swapaxes(1, 2))).real
            moments.append((conjugate @ self._whitened @ templates.conj().T, energy.clip(0)))
        return moments

    @cached_property
    def _whitening(self) -> Array:
        """``[path, sample, sample]``: the weights, and the removal of what alignment may have absorbed."""
        scale = np.sqrt(self.weights)
        direction = self.baseline * scale
        direction /= np.sqrt(np.vecdot(direction, direction).real + ALIGNMENT_STD**-2)[:, None]
        return scale[..., None] * (np.eye(scale.shape[1]) - direction.conj()[..., None] * direction[:, None])

    @cached_property
    def _whitened(self) -> Array:
        return (self.residual[:, None] @ self._whitening).ravel().astype(np.complex64)

    @cached_property
    def _synthesis(self) -> Array:
        """``[path, frequency, polynomial × sample]``"""
        spectrum = self.model.spectrum
        synthesis = self.model.path_response[..., None] * spectrum.synthesis @ self._whitening
        return np.concatenate([row[:, None] * synthesis for row in spectrum.polynomials], axis=2, dtype=np.complex64)

    def _whiten_echoes(self, echoes: Array, polynomial_count: int) -> Array:
        """``echoes[path, point, term, frequency]`` to ``[point, term × polynomial, path × sample]``."""
        (path_count, count, _, frequency_count), sample_count = echoes.shape, self.residual.shape[1]
        samples = (
            echoes.reshape(path_count, -1, frequency_count) @ self._synthesis[..., : polynomial_count * sample_count]
        )
        return np.moveaxis(samples.reshape(path_count, count, -1, sample_count), 0, 2).reshape(
            count, -1, self.residual.size
        )


def _integrate_amplitude(correlation: Array, energy: Array, mean: float, std: float | Array) -> Array:
    """The log Bayes factor of an echo whose complex amplitude has a Gaussian prior."""
    precision, offset = 1 + std**2 * energy, correlation - mean * energy
    explained = 2 * mean * correlation.real - mean**2 * energy + std**2 * (offset.real**2 + offset.imag**2) / precision
    return explained - np.log(precision)
