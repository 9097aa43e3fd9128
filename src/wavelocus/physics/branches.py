"""The dispersion branches of a cross-section.

At a fixed wavenumber k the frequencies are the singular values of a small matrix, and branch n is the n-th lowest. So
no curve is traced from one frequency to the next, and none is lost or swapped. Each ω(k) is sampled with its exact
slope until cubic interpolation reproduces it, and is then inverted at the requested frequencies.
"""

from itertools import pairwise
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse
from scipy.interpolate import Akima1DInterpolator, CubicHermiteSpline
from scipy.sparse.linalg import eigsh

from wavelocus.errors import InputError
from wavelocus.physics.cross_section import CrossSection, StrainOperator
from wavelocus.schema import Array

MIN_WAVENUMBER = 1e-3
"""Times the cross-section's length scale. Below it, the branches that start at zero frequency follow a power law."""
TOLERANCES = np.array([5e-5, 2e-3, 3e-2])
"""The interpolation errors at the middle of an interval of k, below which it is halved a last time: relative in ω, and
in the group velocity along x and y relative to the phase speed or 1 mm/µs, whichever is lower."""
MIN_INTERVAL = 1e-6
"""Relative to k. It ends the halving at the corner where two branches cross."""
BASIS_TOLERANCE = 1e-4
"""The norm of the part of a mode shape that the reduced basis may omit."""
MAX_SHAPE_WEIGHT = 1e10
"""The greatest factor by which that tolerance is tightened for a shape. Any more would be lost in rounding."""
MIN_EIGENVALUE_RATIO = 1e-9
"""Of the lowest to the highest ω², down to which an eigensolver is accurate enough."""
MAX_DENSE_SIZE = 250
"""Above this number of unknowns, a sparse eigensolver is faster."""


class Branch(NamedTuple):
    cutoff: float
    """ω in rad/µs at the lowest wavenumber."""
    shape: Array
    """``[node, axis]``: the mode shape there, times the root of the mass, with unit norm."""
    speeds: Array
    """``[wave, 3, frequency]``: the phase speed and the group velocity along x and y, in mm/µs; NaN without a wave.

    The waves that share a frequency are in descending order of k, so they travel forward and backward in turn.
    """


def check_frequencies(frequency_mhz: ArrayLike) -> Array:
    """Return ``frequency_mhz`` as a flat array, or raise InputError."""
    frequency = np.asarray(frequency_mhz, float).ravel()
    if not (len(frequency) and np.isfinite(frequency).all() and frequency.min() >= 0):
        raise InputError("frequency_mhz: give one or more frequencies, each finite and not negative.")
    return frequency


def solve_branches(
    section: CrossSection,
    operator: StrainOperator,
    subspace: sparse.csr_array,
    frequency_mhz: Array,
    branch_count: int | None = None,
    tolerances: Array = TOLERANCES,
) -> list[Branch]:
    """The lowest branches whose displacement is in ``subspace``, which ``operator`` must not couple to any other.

    By default they include every branch that reaches down to the highest of ``frequency_mhz``.
    """
    # The speeds at zero frequency are limits.
    size, omega = subspace.shape[1], np.maximum(2 * np.pi * frequency_mhz, 1e-30)
    # Each axis has at most two cut-offs per wavelength. The three extra branches may dip below theirs.
    branch_count = min(branch_count or ceil(size / section.node_count * (1 + 2 * section.wavelength_count)) + 3, size)
    operator = StrainOperator(*(matrix @ subspace for matrix in operator))
    min_k = MIN_WAVENUMBER / section.length_scale_mm
    basis, max_k = _compute_reduced_basis(operator, branch_count, min_k, omega.max(), section)
    # A QR decomposition shortens the matrices and keeps their singular values.
    triangle = np.linalg.qr(np.hstack([matrix @ basis for matrix in operator]), "r")
    reduced = np.array(np.hsplit(triangle[: 2 * basis.shape[1]], 3))
    k, samples = _sample_adaptively(reduced, branch_count, np.geomspace(min_k, max_k, 16), np.sort(omega), tolerances)
    shapes = subspace @ basis @ np.linalg.svd(reduced[0] + min_k * reduced[1])[2][::-1].T
    return [
        Branch(branch[0, 0], shape.reshape(-1, 3), _invert_branch(k, branch, omega))
        for branch, shape in zip(samples.T, shapes.T, strict=False)
    ]


def _compute_reduced_basis(
    operator: StrainOperator, branch_count: int, min_k: float, max_omega: float, section: CrossSection
) -> tuple[Array, float]:
    """Columns that span the mode shapes up to ``max_omega``, and a wavenumber above that of every wave.

    Their number depends on the number of modes, and hardly on the number of layers.
    """
    size, cross = operator.along.shape[1], operator.constant.T @ operator.along
    terms = [operator.constant.T @ operator.constant, cross + cross.T, operator.along.T @ operator.along]
    shear_speed = section.shear_speed_mm_us
    omega_scale = shear_speed / section.thickness_mm
    is_dense = size <= MAX_DENSE_SIZE or 2 * branch_count > size
    terms = [term.toarray() if is_dense else term.tocsc() for term in terms]

    def solve_shapes(k: float) -> Array:
        stiffness = terms[0] + k * terms[1] + k * k * terms[2]
        if is_dense:
            return linalg.eigh(stiffness, subset_by_index=(0, branch_count - 1), check_finite=False)[1]
        return eigsh(stiffness, branch_count, sigma=-(omega_scale**2), v0=np.cos(np.arange(size) ** 2))[1]

    # Mode shapes change slowly at long wavelengths, so k rises in large steps up to long_k.
    shapes, k, long_k = [], min_k, max(max_omega / shear_speed / 12, 100 * min_k)
    while True:
        vectors = solve_shapes(k)
        # Unlike the eigenvalues, the strains give the lowest frequencies without rounding error.
        omega = np.linalg.norm(operator.constant @ vectors + k * (operator.along @ vectors), axis=0)
        is_kept = (omega <= max(1.4 * max_omega, omega.min())) | (k == min_k)
        # The lower a shape's frequency, the more an omitted part changes it.
        weights = np.minimum(1 + (omega_scale / omega) ** 2, MAX_SHAPE_WEIGHT)
        shapes.append((vectors * weights)[:, is_kept])
        if omega.min() > 1.01 * max_omega and k >= max(long_k, max_omega / shear_speed):
            break
        k = max(1.6 * k, min(3 * k, long_k))
    vectors, norms, _ = np.linalg.svd(np.hstack(shapes), full_matrices=False)
    return vectors[:, norms > BASIS_TOLERANCE], k


def _sample_branches(reduced: Array, branch_count: int, k: Array) -> Array:
    """``[k, 3, branch]``: ω and its derivatives with respect to kx and ky."""
    matrices = reduced[0] + k[:, None, None] * reduced[1]
    squares, right = np.linalg.eigh(matrices.mT @ matrices)
    right = right[..., :branch_count]
    left = matrices @ right
    omega = np.linalg.norm(left, axis=1)
    left /= omega[:, None]
    # That is faster than a singular value decomposition, but loses the lowest frequencies to rounding.
    inexact = squares[:, 0] < MIN_EIGENVALUE_RATIO * squares[:, -1]
    u, s, vh = np.linalg.svd(matrices[inexact], full_matrices=False)
    left[inexact], omega[inexact], right[inexact] = (part[..., : -1 - branch_count : -1] for part in (u, s, vh.mT))
    slopes = (left[:, None] * (reduced[1:] @ right[:, None])).sum(axis=2)
    return np.concatenate([omega[:, None], slopes], axis=1)


def _sample_adaptively(
    reduced: Array, branch_count: int, k: Array, sorted_omega: Array, tolerances: Array
) -> tuple[Array, Array]:
    """Refine ``k`` wherever a branch is near any of ``sorted_omega``. Return it with :func:`_sample_branches`."""
    samples, is_converged = _sample_branches(reduced, branch_count, k), np.zeros((len(k) - 1, branch_count), bool)
    while True:
        ends, width = np.array([samples[:-1], samples[1:]]), np.diff(k)[:, None]
        omega, slope = ends[:, :, 0], ends[:, :, 1]
        margin = width * np.abs(slope).max(axis=0) / 2
        below, above = np.searchsorted(sorted_omega, [omega.min(axis=0) - margin, omega.max(axis=0) + margin])
        split = np.flatnonzero(((below < above) & ~is_converged).any(axis=1))
        if not len(split):
            return k, samples
        omega, slope, width = omega[:, split], slope[:, split], width[split]
        middle_k = k[split] + width[:, 0] / 2
        middle = _sample_branches(reduced, branch_count, middle_k)
        # Hermite cubics for ω and its slope along x, and a straight line for its slope along y.
        predicted = [
            omega.mean(axis=0) + width * (slope[0] - slope[1]) / 8,
            1.5 * (omega[1] - omega[0]) / width - slope.mean(axis=0) / 2,
            ends[:, split, 2].mean(axis=0),
        ]
        errors = np.abs(np.stack(predicted, axis=1) - middle)
        errors[:, 0] /= middle[:, 0]
        errors[:, 1:] /= np.minimum(middle[:, :1] / middle_k[:, None, None], 1)
        is_converged[split] = (errors < tolerances[:, None]).all(axis=1) | (width < MIN_INTERVAL * middle_k[:, None])
        is_converged = np.insert(is_converged, split + 1, is_converged[split], axis=0)
        k, samples = np.insert(k, split + 1, middle_k), np.insert(samples, split + 1, middle, axis=0)


def _invert_branch(k: Array, samples: Array, omega: Array) -> Array:
    """``Branch.speeds`` at ``omega``, from the ``samples[3, k]`` of one branch."""
    # ω is proportional to k in stretching and twisting, and to k² in bending. The exponent is 0 at a cut-off.
    exponent = round(k[0] * samples[1, 0] / samples[0, 0])
    target = np.maximum(omega, samples[0, 0]) if exponent else omega
    scale = (omega / target) ** (1 - 1 / exponent) if exponent else np.ones(len(omega))

    if samples[0].min() > 1.05 * target.max():
        return np.full((1, 3, len(omega)), np.nan)
    spline, lateral = CubicHermiteSpline(k, samples[0], samples[1]), Akima1DInterpolator(k, samples[2])
    fine_k = np.interp(np.arange(16 * len(k) - 15) / 16, np.arange(len(k)), k)
    fine_omega = spline(fine_k)
    turns = np.flatnonzero(np.diff(np.diff(fine_omega) > 0)) + 1
    speeds, wave_count = np.full((len(turns) + 1, 3, len(omega)), np.nan), np.zeros(len(omega), int)
    for start, stop in reversed(list(pairwise([0, *turns, len(fine_k) - 1]))):
        run = np.arange(start, stop + 1)[:: 1 if fine_omega[stop] > fine_omega[start] else -1]
        index = np.flatnonzero((fine_omega[run[0]] <= target) & (target < fine_omega[run[-1]]))
        upper = np.searchsorted(fine_omega[run], target[index], side="right")
        bracket = np.sort(fine_k[run][[upper - 1, upper]], axis=0)
        root = np.interp(target[index], fine_omega[run], fine_k[run])
        for _ in range(2):
            root = np.clip(root - (spline(root) - target[index]) / spline(root, 1), *bracket)
        speeds[wave_count[index], :, index] = (scale[index] * [target[index] / root, spline(root, 1), lateral(root)]).T
        wave_count[index] += 1
    return speeds[: max(wave_count.max(), 1)]
