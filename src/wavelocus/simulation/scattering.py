"""The partial-wave series for a plane wave incident on a circular scatterer: the "Mie" term of the SEM.

Waves are ``exp(i(ωt − kr))``, so outgoing ones are Hankel functions of the second kind. ``ka`` is the wavenumber
times the scatterer's radius.
"""

import numpy as np
from scipy.special import j0, j1, y0, y1

from wavelocus.schema import Array


def compute_scattering_coefficients(
    ka: Array, max_order: int, *, thickness_ratio: float = 0.0, refractive_index: Array | float = 1.0
) -> Array:
    """The coefficients ``T[n, ...]``, for n = 0 to ``max_order``, of the wave ``Σ T[|n|] (−i)ⁿ Hₙ(kr) exp(inθ)``.

    ``thickness_ratio`` and ``refractive_index`` are the thickness and the wavenumber inside the circle, relative to
    those outside. Displacement and force are continuous, so a ``thickness_ratio`` of zero gives a hole's free edge.
    """
    orders = np.arange(max_order + 1).reshape(-1, *[1] * np.ndim(ka))
    with np.errstate(all="ignore"):
        # The upward recurrence errs in Jₙ by the rounding error of Yₙ, which is negligible in the ratio Jₙ / Yₙ.
        hankel = [-(j1(ka) - 1j * y1(ka)), j0(ka) - 1j * y0(ka)]
        for order in range(max_order):
            hankel.append(2 * order / ka * hankel[-1] - hankel[-2])
        outgoing, stiffness = np.array(hankel), np.zeros(())
        if thickness_ratio:
            stiffness = thickness_ratio * refractive_index * _compute_log_derivatives(refractive_index * ka, max_order)
        mismatch = outgoing[:-1] - (orders / ka + stiffness) * outgoing[1:]
        # High orders of a small circle overflow; their coefficients are zero.
        return np.nan_to_num(-mismatch.real / mismatch, posinf=0, neginf=0)


def compute_max_order(ka: float) -> int:
    """The order at which the series has converged, by Wiscombe's criterion."""
    return int(ka + 4 * ka ** (1 / 3) + 1)


def make_isotropic(coefficients: Array) -> Array:
    """The coefficients of an isotropic scatterer with the same total power and no delay."""
    power = np.abs(coefficients[:1]) ** 2 + 2 * np.sum(np.abs(coefficients[1:]) ** 2, axis=0)
    return np.concatenate([np.sqrt(power), np.zeros_like(coefficients[1:])])


def _compute_log_derivatives(ka: Array, max_order: int) -> Array:
    """Jₙ'/Jₙ for n = 0 to ``max_order``, by the downward recurrence, started 15 orders higher for convergence."""
    derivatives = [np.zeros_like(ka)]
    for order in range(max(max_order, compute_max_order(float(np.max(ka)))) + 15, 0, -1):
        derivatives.append((order - 1) / ka - 1 / (derivatives[-1] + order / ka))
    return np.array(derivatives[: -max_order - 2 : -1])
