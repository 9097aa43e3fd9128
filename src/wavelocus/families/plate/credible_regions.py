"""The 95 % credible region of each defect's position."""

from dataclasses import dataclass

import numpy as np

from wavelocus.families.plate.kernels.importance_sampling import Candidate
from wavelocus.families.plate.posterior import REFERENCE_PATH_COUNT, DefectPosterior, get_defects, get_positions_mm
from wavelocus.families.plate.scattering import DefectParameter
from wavelocus.families.plate.search import propose_relocations
from wavelocus.schema import Array
from wavelocus.signals.tolerance import DRIFT_FLOOR

RADIUS95_SIGMAS = np.sqrt(-2 * np.log(0.05))
"""The 95 % radius of a circular Gaussian, in standard deviations."""
MODEL_ERROR_CELLS = 0.12
"""The standard deviation of a position that is due to what the ray model lacks, such as a crack's orientation."""
LOG_DENSITY_MARGIN = 6.0
"""A candidate whose log density is within this margin of the best is not ruled out."""
SCAN_MARGIN = 8.0
"""The same for the scan, which fits no shape. It falls to zero at ``REFERENCE_PATH_COUNT`` paths."""


@dataclass(frozen=True)
class CredibleRegion:
    centre_mm: Array
    radius95_mm: float
    scan_scores: Array
    """``[point]``: the scan for this defect, given the others."""


def estimate_regions(posterior: DefectPosterior, candidates: list[Candidate]) -> list[CredibleRegion]:
    """The regions of the first candidate's defects, in descending order of their contribution to the likelihood.

    A radius is the width of the posterior's peak, enlarged to include every position that fits almost as well.
    """
    best, calibration = candidates[0], posterior.calibration
    variances = get_positions_mm(best.covariance.diagonal()).mean(axis=1)
    widths_mm = RADIUS95_SIGMAS * np.sqrt(variances + (MODEL_ERROR_CELLS * calibration.propagation.cell_mm) ** 2)
    min_log_density, regions = best.log_density - LOG_DENSITY_MARGIN * posterior.threshold_scale, []
    # A few paths do not determine a defect's shape, and overfitting it can make a wrong position the best.
    pair_count = len(np.unique(np.sort(calibration.setup.pairs[posterior.usable]), axis=0))
    scan_margin = SCAN_MARGIN * (1 - pair_count / REFERENCE_PATH_COUNT)
    # Neither likelihood models the error that a changed response leaves in the residual.
    scan_margin = max(scan_margin, SCAN_MARGIN * min(posterior.response_error / DRIFT_FLOOR, 1) ** 0.5)
    for index in _rank_defects(posterior, best.mean):
        centre_mm = get_positions_mm(best.mean)[index]
        relocations, scores = propose_relocations(posterior, best, index)
        plausible = [each for each in candidates + relocations if each.log_density > min_log_density]
        extent_mm = max(np.linalg.norm(get_positions_mm(each.mean) - centre_mm, axis=1).min() for each in plausible)
        # If half of the relocations are plausible, other positions are too, and only the scan covers them all.
        is_ambiguous = 2 * sum(each.log_density > min_log_density for each in relocations) >= len(relocations)
        if (margin := max(scan_margin, LOG_DENSITY_MARGIN * is_ambiguous)) > 0:
            distances_mm = np.linalg.norm(calibration.scan.points_mm - centre_mm, axis=1)
            extent_mm = max(extent_mm, distances_mm[scores > scores.max() - margin].max())
        regions.append(CredibleRegion(centre_mm, float(np.hypot(widths_mm[index], extent_mm)), scores))
    return regions


def _rank_defects(posterior: DefectPosterior, vector: Array) -> Array:
    """The defects' indices, in ascending order of the likelihood with that defect's scattering width set near zero."""
    columns = get_defects(np.arange(len(vector)))[:, DefectParameter.LOG_WIDTH]
    if len(columns) == 1:
        return np.zeros(1, int)
    return np.argsort(posterior.compute_log_likelihood(vector - 30 * np.eye(len(vector))[columns]))
