"""Local fits of a round defect or a crack, from starting points."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from wavelocus.families.plate.coherent.evidence import Evidence
from wavelocus.schema import Array

ITERATION_COUNT = 3
STEP_WAVELENGTHS = 0.13
"""The first step of a position."""
LOG_LENGTHS = np.linspace(-1.6, 1.1, 13)
"""Of the cracks that are sized, relative to A0's wavelength."""
ORIENTATION_COUNT = 10
CRACK_STARTS = np.array([(-0.7, 0), (0.1, 0), (0.4, -0.6), (0.4, 0.6)])
"""The log length, and the shift along the crack in wavelengths. A round template may match a tip of a long crack."""


@dataclass(frozen=True)
class Hypothesis:
    """A defect at one position. Its arrays have an element for each shape that it may have."""

    point: complex
    kinds: Array
    size_mm: Array
    scores: Array
    """The evidence, plus the log priors of position and shape."""
    fit_echoes: Callable[[], Array]
    """Returns the echoes ``[path, sample]`` of the best shape."""

    @property
    def score(self) -> float:
        return float(logsumexp(self.scores))


def fit_disc(evidence: Evidence, start: complex, log_prior: float) -> Hypothesis:
    def score(vectors: Array) -> Array:
        return logsumexp(evidence.score_discs(vectors @ (1, 1j)), axis=1)

    steps = np.full(2, STEP_WAVELENGTHS * evidence.model.wavelength_mm)
    point = complex(*_maximize_score(score, np.array([start.real, start.imag]), steps))
    scores, library = evidence.score_discs(np.array([point]))[0] + log_prior, evidence.library
    return Hypothesis(
        point, library.kinds, library.size_mm, scores, lambda: evidence.fit_disc_echoes(point, scores.argmax())
    )


def fit_crack(
    evidence: Evidence, origin: complex, log_prior: float, min_score: float, hole_radius_mm: float | None = None
) -> list[Hypothesis]:
    """A crack near ``origin``, or one that runs radially from a hole there. Empty if no start has ``min_score``."""
    wavelength_mm, is_free = evidence.model.wavelength_mm, hole_radius_mm is None

    def decode_cracks(vectors: Array) -> tuple[Array, Array]:
        direction, length_mm = (
            np.exp(1j * vectors[:, 0]),
            wavelength_mm * np.exp(vectors[:, 1].clip(*LOG_LENGTHS[[0, -1]])),
        )
        if hole_radius_mm is None:
            return origin + direction * (vectors[:, 2:] @ (1, 1j)), direction * length_mm
        return origin + direction * (hole_radius_mm + length_mm / 2), direction * length_mm

    def score(vectors: Array) -> Array:
        return evidence.score_cracks(*decode_cracks(vectors)) + log_prior - np.log(ORIENTATION_COUNT * len(LOG_LENGTHS))

    angles = np.pi * np.arange(ORIENTATION_COUNT * (1 if is_free else 2)) / ORIENTATION_COUNT
    steps = np.array([0.12, 0.25, 2 * STEP_WAVELENGTHS * wavelength_mm, STEP_WAVELENGTHS * wavelength_mm])[
        : 4 if is_free else 2
    ]
    shapes = CRACK_STARTS * (1, wavelength_mm) if is_free else CRACK_STARTS[:2]
    starts = np.array([(angle, *shape, 0) for angle in angles for shape in shapes])[:, : len(steps)]
    if (scores := score(starts)).max() < min_score:
        return []
    vectors = np.tile(_maximize_score(score, starts[scores.argmax()], steps), (len(LOG_LENGTHS), 1))
    vectors[:, 1] += LOG_LENGTHS - LOG_LENGTHS[np.abs(LOG_LENGTHS - vectors[0, 1]).argmin()]
    scores, (points, spans) = score(vectors), decode_cracks(vectors)
    point, span, kinds = points[scores.argmax()], spans[scores.argmax()], np.full(len(scores), "crack")
    return [Hypothesis(point, kinds, np.abs(spans), scores, lambda: evidence.fit_crack_echoes(point, span))]


def _maximize_score(score: Callable[[Array], Array], start: Array, steps: Array) -> Array:
    """Move to the vertex of a parabola along each axis, by at most 1.5 steps, and return the best point evaluated."""
    vector, trials, values = start, [], []
    for iteration in range(ITERATION_COUNT):
        offsets = np.diag(steps * 0.75**iteration)
        trials.append(np.vstack([vector, vector + offsets, vector - offsets]))
        values.append(score(trials[-1]))
        centre, (above, below) = values[-1][0], values[-1][1:].reshape(2, -1)
        vector = vector + ((above - below) / 2 / np.maximum(2 * centre - above - below, 1e-6)).clip(-1.5, 1.5) @ offsets
    return np.vstack([*trials, vector])[np.concatenate([*values, score(vector[None])]).argmax()]
