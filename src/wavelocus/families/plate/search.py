"""The search for the number of defects and the parameters that maximise a case's posterior.

The scan proposes starting points, the exact posterior ranks them, and importance sampling optimises the best. Every
list of candidates is in descending order of log density. Thresholds are multiplied by ``threshold_scale``.
"""

from itertools import product

import numpy as np
from scipy.linalg import block_diag

from wavelocus.families.plate.kernels.importance_sampling import (
    POPULATION_SIZE,
    Candidate,
    maximize_log_density,
    maximize_until_converged,
    sort_candidates,
)
from wavelocus.families.plate.posterior import DefectPosterior, get_defects, get_positions_mm
from wavelocus.families.plate.scattering import POSITION, estimate_echo_coda
from wavelocus.schema import Array

MIN_DEFECT_GAIN = 17.0
"""The log density that an additional defect must add. One that only fits the model's errors adds less."""
MAX_OPTIMIZATION_GAIN = 16.0
"""The log density that optimisation adds to a starting point, except in rare cases."""
CONVERGENCE_TOLERANCE = 3.0
"""Optimisation ends when two iterations add less log density than this."""
MIN_SEPARATION_CELLS = 0.6
"""Two defects that are closer count as the same."""
SCAN_PEAK_COUNT = 8
PAIR_COUNT = 6
"""The number of scan peaks from which pairs of defects are proposed."""
ADDITIONAL_ENERGY_FRACTION = 0.3
"""The initial energy of any defect after the first, as a fraction of ``scan_energy``."""


def infer_defects(posterior: DefectPosterior, max_defect_count: int) -> list[Candidate]:
    """The candidates with the best number of defects."""
    max_gain = MAX_OPTIMIZATION_GAIN * posterior.threshold_scale
    first, *starts = _propose_additions(posterior, _make_empty_candidate(posterior))
    (optimized,) = _optimize_briefly(posterior, [first])
    # An atypical defect gains much from optimisation, and then the order of the starting points is uninformative.
    if optimized.log_density - first.log_density > 3 * max_gain:
        alternatives = _optimize_briefly(posterior, starts[:4])
    else:
        alternatives = _optimize_briefly(posterior, starts[:2], first.log_density - 1.5 * max_gain)
    best = _optimize_fully(posterior, [optimized, *alternatives])
    for defect_count in range(2, max_defect_count + 1):
        required = best[0].log_density + MIN_DEFECT_GAIN * posterior.threshold_scale
        starts = _propose_additions(posterior, best[0]) + (_propose_pairs(posterior) if defect_count == 2 else [])
        starts = _remove_duplicates(posterior, starts)[:3]
        min_log_density = max([required - max_gain, *(start.log_density - max_gain / 2 for start in starts)])
        extended = _optimize_briefly(posterior, starts, min_log_density)
        if not extended or extended[0].log_density < required - max_gain / 2:
            break
        extended = _optimize_fully(posterior, _reinitialize_defects(posterior, extended, max_gain))
        if extended[0].log_density < required:
            break
        best = extended
    return best


def propose_relocations(posterior: DefectPosterior, candidate: Candidate, index: int) -> tuple[list[Candidate], Array]:
    """``candidate`` with defect ``index`` moved to several other positions, and the scan for that defect."""
    scan, other_points = posterior.calibration.scan, _find_scan_points(posterior, candidate)
    point, columns = other_points.pop(index), get_defects(np.arange(len(candidate.mean)))[index]
    scores, defect = posterior.scan_plate(other_points), candidate.mean[columns]
    distant_scores = np.where(scan.is_near(defect[POSITION], MIN_SEPARATION_CELLS), -np.inf, scores)
    shape_offset = defect - scan.make_defects(np.array(point), 1)
    shape_offset[POSITION] = 0
    groups = []
    for points in _find_scan_peaks(posterior, distant_scores, other_points):
        groups.append(np.tile(candidate.mean, (len(points), 1)))
        groups[-1][:, columns] = scan.make_defects(points, 1) + shape_offset
    covariance = 2 * candidate.covariance
    covariance[columns] = covariance[:, columns] = 0
    covariance[columns, columns] = _get_initial_std(posterior) ** 2
    return _select_best_per_group(posterior, groups, covariance), scores


def _optimize_briefly(
    posterior: DefectPosterior, starts: list[Candidate], min_log_density: float = -np.inf
) -> list[Candidate]:
    """Run 3 iterations from each start whose log density is at least ``min_log_density``."""
    starts = [start for start in starts if start.log_density >= min_log_density]
    return sort_candidates(maximize_log_density(posterior.compute_log_density, start, 3) for start in starts)


def _optimize_fully(posterior: DefectPosterior, candidates: list[Candidate]) -> list[Candidate]:
    """Optimise the best candidate until convergence, and the second as well if it could become the best."""
    tolerance, candidates = CONVERGENCE_TOLERANCE * posterior.threshold_scale, _remove_duplicates(posterior, candidates)
    count = 2 if candidates[1:] and candidates[1].log_density > candidates[0].log_density - 2 * tolerance else 1
    converged = [
        maximize_until_converged(posterior.compute_log_density, each, tolerance) for each in candidates[:count]
    ]
    return sort_candidates(converged + candidates[count:])


def _reinitialize_defects(posterior: DefectPosterior, candidates: list[Candidate], max_gain: float) -> list[Candidate]:
    """Restart each defect of the best candidate from other positions, given the current estimate of the others."""
    best, *others = candidates
    for position_mm in get_positions_mm(best.mean)[::-1]:
        index = int(np.linalg.norm(get_positions_mm(best.mean) - position_mm, axis=1).argmin())
        starts = _propose_replacements(posterior, best, index)[:2]
        restarted = _optimize_briefly(posterior, starts, best.log_density - 1.5 * max_gain)
        best, *others = sort_candidates([best, *restarted, *others])
    return [best, *others]


def _remove_duplicates(posterior: DefectPosterior, candidates: list[Candidate]) -> list[Candidate]:
    """Drop each candidate whose defects all coincide with those of a better one."""
    distinct: list[Candidate] = []
    for candidate in sort_candidates(candidates):
        points, *others = (get_positions_mm(each.mean) @ (1, 1j) for each in (candidate, *distinct))
        distances_mm = (np.abs(points[:, None] - other).min(axis=1).max() for other in others)
        if min(distances_mm, default=np.inf) > MIN_SEPARATION_CELLS * posterior.calibration.propagation.cell_mm:
            distinct.append(candidate)
    return distinct


def _make_empty_candidate(posterior: DefectPosterior) -> Candidate:
    log_coda = np.log(estimate_echo_coda(posterior.calibration.propagation))
    return Candidate(log_coda, 0.25 * np.eye(len(log_coda)))


def _propose_additions(posterior: DefectPosterior, candidate: Candidate) -> list[Candidate]:
    """``candidate`` with one more typical defect, at each of several positions."""
    other_points = _find_scan_points(posterior, candidate)
    energy = posterior.scan_energy * (ADDITIONAL_ENERGY_FRACTION if other_points else 1)
    scores = posterior.scan_given_defects(candidate.mean, energy) if other_points else posterior.scan_plate()
    peaks = _find_scan_peaks(posterior, scores, other_points)
    return _append_defects(posterior, candidate, [posterior.calibration.scan.make_defects(p, energy) for p in peaks])


def _propose_replacements(posterior: DefectPosterior, candidate: Candidate, index: int) -> list[Candidate]:
    """``candidate`` with a typical defect elsewhere instead of defect ``index``, whose shape may be a wrong fit."""
    columns = np.arange(len(candidate.mean))
    columns = np.setdiff1d(columns, get_defects(columns)[index])
    reduced = Candidate(candidate.mean[columns], candidate.covariance[np.ix_(columns, columns)] / 2)
    position_mm = get_positions_mm(candidate.mean)[index]
    min_distance_mm = MIN_SEPARATION_CELLS * posterior.calibration.propagation.cell_mm
    starts = _propose_additions(posterior, reduced)
    return [
        start for start in starts if np.linalg.norm(get_positions_mm(start.mean)[-1] - position_mm) > min_distance_mm
    ]


def _propose_pairs(posterior: DefectPosterior) -> list[Candidate]:
    """Pairs of typical defects. The best single defect lies between two real ones, so it is a poor start for them."""
    scan, groups = posterior.calibration.scan, {}

    def find_partners(point: int) -> list[Array]:
        return scan.find_peaks(posterior.scan_plate([point]), [point], count=1, size=3)

    for first in scan.find_peaks(posterior.scan_plate(), [], count=PAIR_COUNT, size=1):
        for second in find_partners(first[0]):
            if second[0] not in groups:
                groups[second[0]] = [pair for points in find_partners(second[0]) for pair in product(points, second)]
    defects = (scan.make_defects(np.array(pairs), posterior.scan_energy / 2) for pairs in groups.values() if pairs)
    return _append_defects(
        posterior, _make_empty_candidate(posterior), [each.reshape(len(each), -1) for each in defects]
    )


def _find_scan_peaks(posterior: DefectPosterior, scores: Array, excluded: list[int]) -> list[Array]:
    size = POPULATION_SIZE // SCAN_PEAK_COUNT
    return posterior.calibration.scan.find_peaks(scores, excluded, count=SCAN_PEAK_COUNT, size=size)


def _find_scan_points(posterior: DefectPosterior, candidate: Candidate) -> list[int]:
    return [posterior.calibration.scan.find_nearest_point(point_mm) for point_mm in get_positions_mm(candidate.mean)]


def _get_initial_std(posterior: DefectPosterior) -> Array:
    """``[parameter]``: the optimiser's initial standard deviation for a defect at a scan point."""
    step_mm, cell_mm = posterior.calibration.scan.step_mm, posterior.calibration.propagation.cell_mm
    return np.array([0.7 * step_mm, 0.7 * step_mm, 0.12 * cell_mm, 0.6, 0.6, 0.7, 0.8])


def _append_defects(posterior: DefectPosterior, candidate: Candidate, groups: list[Array]) -> list[Candidate]:
    """For each group, ``candidate`` extended by the group's best row of defect parameters."""
    std = np.resize(_get_initial_std(posterior), groups[0].shape[1] if groups else 0)
    groups = [np.column_stack([np.tile(candidate.mean, (len(rows), 1)), rows]) for rows in groups]
    return _select_best_per_group(posterior, groups, block_diag(2 * candidate.covariance, np.diag(std**2)))


def _select_best_per_group(posterior: DefectPosterior, groups: list[Array], covariance: Array) -> list[Candidate]:
    if not groups:
        return []
    boundaries = np.cumsum([len(vectors) for vectors in groups])[:-1]
    scored = zip(groups, np.split(posterior.compute_log_density(np.concatenate(groups)), boundaries), strict=True)
    return sort_candidates(Candidate(vectors[scores.argmax()], covariance, scores.max()) for vectors, scores in scored)
