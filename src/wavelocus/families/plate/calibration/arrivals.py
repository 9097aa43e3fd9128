"""Robust fits of travel time against path length to the baseline's first arrivals. They initialise the full fit."""

from dataclasses import dataclass

import numpy as np

from wavelocus.schema import Array


@dataclass(frozen=True)
class ArrivalFit:
    """Travel time = delay + effective length / speed."""

    speed_mm_us: float
    delay_us: float
    ellipticity: complex
    """The first term of the anisotropy; zero for an isotropic fit."""
    excess_mm: Array
    """``[path]``: the length that would explain an outlier's residual; zero for inliers."""


def fit_isotropic_arrivals(lengths_mm: Array, arrivals_us: Array, tolerance_us: float) -> ArrivalFit:
    """The line with the most inliers, among those through two arrivals or through one and the origin."""
    subset = np.argsort(lengths_mm)[np.unique(np.linspace(0, len(lengths_mm) - 1, 24).astype(int))]
    knots_mm, knots_us = np.append(0, lengths_mm[subset]), np.append(0, arrivals_us[subset])
    near, far = np.triu_indices(len(knots_mm), 1)
    slowness = (knots_us[far] - knots_us[near]) / np.maximum(knots_mm[far] - knots_mm[near], 1e-9)
    delay_us = knots_us[near] - slowness * knots_mm[near]
    errors_us = arrivals_us - delay_us[:, None] - slowness[:, None] * lengths_mm
    # Delays are rare, so a large one must gain two inliers to be accepted.
    delay_cost = np.minimum((delay_us / tolerance_us / 2) ** 2, 1.9)
    cost = np.minimum((errors_us / tolerance_us) ** 2, 1).sum(axis=1) + delay_cost
    best = np.argmin(np.where(slowness > 0, cost, np.inf))
    return _make_fit(max(slowness[best], 1e-9), delay_us[best], 0, errors_us[best], tolerance_us)


def fit_elliptic_arrivals(vectors: Array, arrivals_us: Array, tolerance_us: float, delay_us: float) -> ArrivalFit:
    """Iteratively reweighted least squares for a slowness that varies with twice the angle of ``vectors``, x + iy."""
    lengths_mm = np.abs(vectors)
    double_angle = vectors**2 / lengths_mm
    design = np.stack([np.ones(len(lengths_mm)), lengths_mm, double_angle.real, double_angle.imag], axis=1)
    median_slowness = np.median((arrivals_us - delay_us) / lengths_mm)
    ridge = np.diag([1, 0, *[(tolerance_us / 2 / (0.2 * median_slowness)) ** 2] * 2])
    errors_us = np.zeros(len(lengths_mm))
    for _ in range(10):
        weighted = design.T / (1 + (errors_us / tolerance_us) ** 2) ** 2
        solution = np.linalg.lstsq(weighted @ design + ridge, weighted @ (arrivals_us - delay_us))[0]
        errors_us = arrivals_us - delay_us - design @ solution
    offset_us, slowness, *harmonic = solution
    slowness = max(slowness, 1e-9)
    return _make_fit(slowness, delay_us + offset_us, 2 * complex(*harmonic) / slowness, errors_us, tolerance_us)


def _make_fit(
    slowness: float, delay_us: float, ellipticity: complex, errors_us: Array, tolerance_us: float
) -> ArrivalFit:
    excess_mm = np.where(np.abs(errors_us) > tolerance_us, errors_us / slowness, 0)
    return ArrivalFit(1 / slowness, delay_us, ellipticity, excess_mm)
