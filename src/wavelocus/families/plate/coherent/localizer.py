"""The search for the defects that explain a residual, one after another."""

from typing import NamedTuple

import numpy as np
from scipy import signal
from scipy.special import logsumexp

from wavelocus.families.plate.coherent.envelopes import EnvelopeScan
from wavelocus.families.plate.coherent.evidence import Evidence
from wavelocus.families.plate.coherent.hypotheses import Hypothesis, fit_crack, fit_disc
from wavelocus.families.plate.coherent.library import DiscLibrary
from wavelocus.families.plate.coherent.scan import CoherentScan
from wavelocus.families.plate.coherent.summary import summarize_defect
from wavelocus.families.plate.coherent.waves import WaveModel
from wavelocus.findings import PointDefect
from wavelocus.physics.geometry import compute_feature_distances
from wavelocus.schema import Array
from wavelocus.signals.analytic import compute_moving_average

PEAK_COUNT, EXTRA_POINT_COUNT = 12, 96
"""The scan's best peaks are scored exactly. If none has ``DECISIVE_EVIDENCE``, so are this many further points."""
DECISIVE_EVIDENCE = 35
FIT_COUNT = 3
RIVAL_FRACTION = 0.6
"""A starting point is fitted if it has this fraction of the best evidence, less ``FIT_GAIN``."""
FIT_GAIN = 4
MIN_ADDED_EVIDENCE, MISFIT_FRACTION = 7.5, 0.06
"""Each defect raises the evidence that a further one needs by this, plus this fraction of its own evidence."""
NEIGHBOUR_FRACTION = 0.3
"""The same fraction near a defect, where its repeated scattering with an edge or a rib appears."""
ENVELOPE_WEIGHT, ENVELOPE_FLOOR = 0.4, -6
"""The log-likelihood of the envelopes is the prior of a position, with this weight and this lower limit."""
POWER_FLOOR = 0.01
"""The fraction of a residual's mean power that counts as noise."""
RADIAL_CRACK_LOG_PRIOR = 3
"""A crack from a hole has two free parameters fewer than any other."""


class Estimate(NamedTuple):
    defect: PointDefect
    evidence: float
    echoes: Array
    """``[path, sample]``"""
    scores: Array
    """``[y, x]``: the scan for this defect, given the earlier ones."""


class CoherentLocalizer:
    def __init__(self, model: WaveModel, baseline: Array) -> None:
        self.model, self._baseline, self._library = model, baseline, DiscLibrary.from_model(model)
        self.scan, self._envelopes = CoherentScan(model, self._library), EnvelopeScan(model)
        # Half of the prior probability lies along the known features, where cracks start.
        is_near = compute_feature_distances(model.plate, self.scan.points) < model.wavelength_mm
        self._feature_log_prior = np.log1p(is_near / max(is_near.mean(), 1e-9))
        holes = [feature for feature in model.plate.features if feature.kind == "hole"]
        self._holes = {complex(*hole.at_mm): hole.diameter_mm / 2 for hole in holes}

    def locate_defects(self, residual: Array, noise_power: Array, max_count: int) -> list[Estimate]:
        """At least one defect in ``residual[path, sample]``."""
        estimates = list[Estimate]()
        while len(estimates) < max_count and (estimate := self._find_defect(residual, noise_power, estimates)):
            estimates.append(estimate)
            residual = residual - estimate.echoes
        # The earlier defects were fitted while the echoes of the later ones were still in the residual.
        for index, estimate in enumerate(estimates[:-1]):
            others, residual = estimates[:index] + estimates[index + 1 :], residual + estimate.echoes
            estimates[index] = self._find_defect(residual, noise_power, others) or estimate
            residual = residual - estimates[index].echoes
        return sorted(estimates, key=lambda each: -each.evidence)

    def _find_defect(self, residual: Array, noise_power: Array, others: list[Estimate]) -> Estimate | None:
        """The best defect in a residual from which the echoes of ``others`` have been subtracted."""
        scan, power = self.scan, np.abs(residual) ** 2
        required = sum(MIN_ADDED_EVIDENCE + MISFIT_FRACTION * max(each.evidence, 0) for each in others) or -np.inf
        noise_power = noise_power + POWER_FLOOR * power.mean(axis=1, keepdims=True)
        evidence = Evidence(self.model, self._library, residual, noise_power + estimate_misfit(power), self._baseline)
        envelopes = self._envelopes.grid.interpolate(self._envelopes.compute_scores(residual, noise_power), scan.grid)
        log_prior = self._feature_log_prior + np.maximum(ENVELOPE_WEIGHT * envelopes[scan.is_on_plate], ENVELOPE_FLOOR)
        for defect, explained, *_ in others:
            # What is left next to a defect is the error of its shape, so an extended defect is listed once.
            extent_mm = self.model.wavelength_mm + (defect.size_mm or 0) / 2
            distances = np.abs(scan.points - complex(defect.x_mm, defect.y_mm)) / extent_mm
            log_prior -= np.where(
                distances < 1, 1e3, NEIGHBOUR_FRACTION * max(explained, 0) * np.exp(-(distances**2) / 4)
            )
        scores = scan.compute_scores(residual, evidence.weights) + log_prior
        indices, exact = self._score_exactly(evidence, scores, log_prior, required)
        hypotheses = self._fit_hypotheses(evidence, indices, exact, log_prior, required)
        if not hypotheses or hypotheses[0].score < required:
            return None
        defect = summarize_defect(hypotheses, scan.points[indices], exact, self.model)
        return Estimate(defect, hypotheses[0].score, hypotheses[0].fit_echoes(), scan.to_image(scores))

    def _score_exactly(
        self, evidence: Evidence, scores: Array, log_prior: Array, required: float
    ) -> tuple[Array, Array]:
        """The indices of the scan's most promising points, and their exact scores, in descending order."""

        def score(indices: Array) -> Array:
            return logsumexp(evidence.score_discs(self.scan.points[indices]), axis=1) + log_prior[indices]

        peaks = self.scan.find_peaks(scores, PEAK_COUNT + EXTRA_POINT_COUNT // 2)
        indices, exact = peaks[:PEAK_COUNT], score(peaks[:PEAK_COUNT])
        if exact.max() < DECISIVE_EVIDENCE and exact.max() > required - 2 * FIT_GAIN:
            extra = np.setdiff1d(np.r_[peaks, np.argsort(-scores)[: EXTRA_POINT_COUNT // 2]], indices)
            indices, exact = np.r_[indices, extra], np.r_[exact, score(extra)]
        return indices[np.argsort(-exact)], -np.sort(-exact)

    def _fit_hypotheses(
        self, evidence: Evidence, indices: Array, exact: Array, log_prior: Array, required: float
    ) -> list[Hypothesis]:
        """Round defects from the best distinct points, and cracks at the best two. In descending order of score."""
        discs, wavelength_mm = list[tuple[Hypothesis, float]](), self.model.wavelength_mm
        for index in indices[exact >= _get_rival_score(max(exact[0], required))]:
            start = self.scan.points[index]
            if len(discs) < FIT_COUNT and all(abs(start - disc.point) > wavelength_mm / 3 for disc, _ in discs):
                discs.append((fit_disc(evidence, start, log_prior[index]), log_prior[index]))
        hypotheses, holes = [disc for disc, _ in discs], dict(self._holes)
        for disc, own_prior in sorted(discs, key=lambda each: -each[0].score)[:2]:
            if disc.score >= (min_score := _get_rival_score(max(each.score for each in hypotheses))):
                hypotheses += fit_crack(evidence, disc.point, own_prior, min_score)
                for centre in [each for each in holes if abs(each - disc.point) < holes[each] + 1.5 * wavelength_mm]:
                    hypotheses += fit_crack(
                        evidence, centre, own_prior + RADIAL_CRACK_LOG_PRIOR, min_score, holes.pop(centre)
                    )
        return sorted(hypotheses, key=lambda each: -each.score)


def _get_rival_score(best: float) -> float:
    return min(best, RIVAL_FRACTION * best) - FIT_GAIN


def estimate_misfit(power: Array) -> Array:
    """The power of the rays that the model lacks, from the residual's. Most of them follow the rays that it has."""
    return 0.3 * compute_moving_average(power, 2) + 0.7 * signal.lfilter([0, 0, 0, 0.2], [1, -0.8], power)
