"""Multiple scattering in a tube with free ends, one frequency at a time.

The wall is unrolled into a strip that carries, for each circumferential order n, a shear-like and a faster plate-like
mode with k² = (ω / c)² − (n / r)². Order 0 of the first family is the mode that the rings send. Each edge of a defect
scatters from a patch of the circumference, and the Foldy-Lax equations join the patches. So multiples, the ringing of a
crack near a cut-off, and flexural tails all follow from the one model.
"""

import numpy as np

from wavelocus.jit import njit
from wavelocus.schema import Array


@njit(cache=True, nogil=True, fastmath=True)
def compute_transfer_functions(
    wavenumbers: Array,
    weights: Array,
    positions_mm: Array,
    coupling: Array,
    reactance: Array,
    length_mm: float,
    end_reflections: Array,
) -> Array:
    """``[frequency, source ring, receiving ring]``, relative to the wave that a ring transmits in each direction.

    ``positions_mm`` lists the rings and then the scatterers. Only the scatterers have a ``reactance``. ``wavenumbers``
    and ``weights`` are ``[frequency, mode]``, ``coupling`` is ``[mode, point, point]``, and ``end_reflections`` is
    ``[mode, 2]``: the reflection coefficients at 0 and at ``length_mm``.
    """
    point_count, order = len(positions_mm), np.argsort(positions_mm)
    ring_count = point_count - len(reactance)
    result = np.empty((len(wavenumbers), ring_count, ring_count), np.complex128)
    gaps_mm = np.diff(np.concatenate((np.zeros(1), positions_mm[order], np.full(1, length_mm))))
    propagators, left_reflections, right_reflections = np.empty((3, point_count + 1), np.complex128)
    for frequency in range(len(wavenumbers)):
        green = np.zeros((point_count, point_count), np.complex128)
        for mode, k in enumerate(wavenumbers[frequency]):
            for gap in range(point_count + 1):
                propagators[gap] = np.exp(-1j * k * gaps_mm[gap]) if k.imag * gaps_mm[gap] > -12 else 0
            left_reflections[0] = end_reflections[mode, 0] * propagators[0] ** 2
            right_reflections[point_count - 1] = end_reflections[mode, 1] * propagators[point_count] ** 2
            for point in range(1, point_count):
                left_reflections[point] = left_reflections[point - 1] * propagators[point] ** 2
                mirrored = point_count - point
                right_reflections[mirrored - 1] = right_reflections[mirrored] * propagators[mirrored] ** 2
            weight = weights[frequency, mode] / (1 - left_reflections[0] * right_reflections[0])
            for first in range(point_count):
                wave = weight * (1 + left_reflections[first])
                for second in range(first, point_count):
                    row, column = order[first], order[second]
                    green[row, column] += wave * (1 + right_reflections[second]) * coupling[mode, row, column]
                    wave *= propagators[second + 1]
        for first in range(point_count):
            for second in range(first + 1, point_count):
                green[order[second], order[first]] = green[order[first], order[second]]
        # Eliminating the scatterers one by one leaves the transfer functions between the rings.
        for point in range(point_count - 1, ring_count - 1, -1):
            response = 1 / (green[point, point] + 1j * reactance[point - ring_count])
            for row in range(point):
                for column in range(point):
                    green[row, column] -= green[row, point] * response * green[point, column]
        result[frequency] = green[:ring_count, :ring_count]
    return result
