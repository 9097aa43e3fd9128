"""An approximate likelihood that is fast enough to scan a whole plate."""

import numpy as np

from wavelocus.jit import njit
from wavelocus.schema import Array

_MANTISSA_BITS, _BIAS = np.int32(23), np.int32(127)  # Of a single-precision number.
_MANTISSA_MASK, _UNIT_EXPONENT = np.int32(2**_MANTISSA_BITS - 1), _BIAS << _MANTISSA_BITS


def compute_power_log_likelihood(observed_power: Array, background: Array, profiles: Array, scale: float) -> Array:
    """``[hypothesis]``, where ``observed_power[path, sample]`` scatters about ``background + scale · profiles``.

    Samples count as independent, and as Student's t with four degrees of freedom, which makes the score robust to
    echoes that a hypothesis does not explain.
    """
    relative, weight = ((values / background).astype(np.float32).ravel() for values in (observed_power / 2, scale))
    return _sum_log_terms(relative, weight, profiles.reshape(len(relative), -1)) - np.log(background).sum()


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _sum_log_terms(relative: Array, weight: Array, profiles: Array) -> Array:
    """The sum of 2 log v − 3 log(v + relative) over the rows, with v = 1 + weight · profile.

    The factors are multiplied, and the products' binary exponents are accumulated separately to prevent overflow, so
    that each hypothesis needs only one logarithm.
    """
    count = profiles.shape[1]
    variance, total, exponents = np.ones(count, np.float32), np.ones(count, np.float32), np.zeros(count, np.int32)
    variance_bits, total_bits = variance.view(np.int32), total.view(np.int32)
    for row in range(len(profiles)):
        observed, factor = relative[row], weight[row]
        for index in range(count):
            expected = np.float32(1) + factor * profiles[row, index]
            variance[index] *= expected
            total[index] *= expected + observed
        if row % 3 == 2:
            for index in range(count):
                exponents[index] += (
                    2 * (variance_bits[index] >> _MANTISSA_BITS) - 3 * (total_bits[index] >> _MANTISSA_BITS) + _BIAS
                )
                variance_bits[index] = variance_bits[index] & _MANTISSA_MASK | _UNIT_EXPONENT
                total_bits[index] = total_bits[index] & _MANTISSA_MASK | _UNIT_EXPONENT
    return np.log(2) * exponents + np.log(variance.astype(np.float64) ** 2 / total.astype(np.float64) ** 3)
