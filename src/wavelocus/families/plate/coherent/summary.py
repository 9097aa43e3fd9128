"""A defect's region, size and kind, from the hypotheses that were fitted to it."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from wavelocus.families.plate.coherent.hypotheses import Hypothesis
from wavelocus.families.plate.coherent.waves import WaveModel
from wavelocus.findings import PointDefect
from wavelocus.schema import Array

MIN_TEMPERATURE, TEMPERATURE_EVIDENCE = 1.5, 25
"""Scores are divided by the first, plus the best score over the second: the model's errors grow with the echoes."""
SIDE_LOBE_FRACTION = 0.5
"""The region includes a neighbouring peak with this fraction of the best score. A feature that the model lacks, such
as a rib, shifts the phases and can make a side lobe the highest."""
RADIUS_WAVELENGTHS = 1.2
"""The least 95 % radius, times the square root of the evidence."""
RADIUS_SIZE_FRACTION, FULL_SIZE_EVIDENCE = 0.12, 5
"""The radius also includes this fraction of the size, and all of it at this evidence: a template that fits badly may
match only a part of the defect."""
LOG_SIZE_MARGIN, UNIT_MARGIN_EVIDENCE = 0.35, 20
"""A size's log interval is widened by the first, for the idealised shapes, and by the second over the evidence."""
MIN_KIND_PROBABILITY = 0.95


def summarize_defect(hypotheses: Sequence[Hypothesis], points: Array, scores: Array, model: WaveModel) -> PointDefect:
    """``hypotheses`` are in descending order of score. ``points`` are other positions that have these ``scores``."""
    best, wavelength_mm = hypotheses[0], model.wavelength_mm
    temperature = MIN_TEMPERATURE + max(best.score, 0) / TEMPERATURE_EVIDENCE
    points, scores = (
        np.r_[[each.point for each in hypotheses], points],
        np.r_[[each.score for each in hypotheses], scores],
    )
    weights = softmax(scores / temperature)
    is_near = np.abs(points - best.point) < wavelength_mm
    centre = np.average(points[is_near], weights=weights[is_near])
    distances_mm = np.abs(points - centre)
    is_rival = (scores > SIDE_LOBE_FRACTION * best.score) & is_near
    extent_mm = max(*_compute_quantiles(distances_mm, weights, 0.95), distances_mm[is_rival].max(initial=0))
    radius_mm = np.hypot(extent_mm, RADIUS_WAVELENGTHS * wavelength_mm / np.sqrt(max(best.score, 1)))
    if best.score < FULL_SIZE_EVIDENCE:
        return PointDefect(centre.real, centre.imag, float(radius_mm))
    shapes = ((each.kinds, each.size_mm, each.scores) for each, near in zip(hypotheses, is_near, strict=False) if near)
    kinds, sizes_mm, scores = map(np.concatenate, zip(*shapes, strict=True))
    weights = softmax(scores / temperature)
    low_mm, size_mm, high_mm = _compute_quantiles(sizes_mm, weights, 0.025, 0.5, 0.975)
    margin = np.hypot(LOG_SIZE_MARGIN, min(UNIT_MARGIN_EVIDENCE / best.score, 1))
    below, above = np.exp(np.hypot(np.log([low_mm / size_mm, high_mm / size_mm]), margin)).tolist()
    kind = next((str(each) for each in set(kinds) if weights[kinds == each].sum() > MIN_KIND_PROBABILITY), None)
    radius_mm = np.hypot(radius_mm, size_mm * (RADIUS_SIZE_FRACTION + FULL_SIZE_EVIDENCE / best.score))
    # Without a material, the templates are those of another plate, so they do not tell kinds apart.
    return PointDefect(
        centre.real,
        centre.imag,
        float(radius_mm),
        size_mm,
        (size_mm / below, size_mm * above),
        kind if model.has_material else None,
    )


def _compute_quantiles(values: Array, weights: Array, *levels: float) -> list[float]:
    return list(np.quantile(values, levels, weights=weights, method="inverted_cdf").tolist())
