"""Minimum-variance pixels from focused channels ``[channel, point]`` (the array paper's Eq. 4 to 7).

The covariance is loaded with ``loading`` times its trace, which for one snapshot is its largest eigenvalue (Eq. 6).
"""

import numpy as np

from wavelocus.families.array.kernels.focusing import CHUNK_SIZE, compile_kernel
from wavelocus.schema import Array

BATCH_SIZE = 64  # points whose linear systems are solved in one vectorized loop
EPSILON = np.float32(1e-30)


@compile_kernel
def compute_mvdr(channels: Array, loading: float) -> Array:
    """With one snapshot R = zzᴴ, and the pixel is |Σz| δ / (N (δ + ‖z‖²) − |Σz|²), where δ = loading ‖z‖²."""
    channel_count, point_count = channels.shape
    pixels, size, ratio = np.empty(point_count, np.float32), np.float32(channel_count), np.float32(loading)
    for start in range(0, point_count, CHUNK_SIZE):
        chunk, sums = slice(start, start + CHUNK_SIZE), np.zeros((3, CHUNK_SIZE), np.float32)
        real, imag, power, output = sums[0], sums[1], sums[2], pixels[chunk]
        for channel in range(channel_count):
            row = channels[channel, chunk]
            for point in range(len(row)):
                z = row[point]
                real[point] += z.real
                imag[point] += z.imag
                power[point] += z.real * z.real + z.imag * z.imag
        for point in range(len(output)):
            squared = real[point] * real[point] + imag[point] * imag[point]
            coherence = min(squared / (size * power[point] + EPSILON), np.float32(1))
            output[point] = np.sqrt(squared) / size * ratio / (ratio + (np.float32(1) - coherence))
    return pixels


@compile_kernel
def compute_subarray_mvdr(channels: Array, loading: float, length: int) -> Array:
    """R and the snapshot z are means over all sub-arrays of ``length`` adjacent channels.

    With R = LLᴴ, u = L⁻¹e and v = L⁻¹z, the pixel is |uᴴv| / uᴴu. The factorisation converts the rows eᴴ and zᴴ,
    appended to R, into uᴴ and vᴴ.
    """
    channel_count, point_count = channels.shape
    pixels = np.empty(point_count, np.float32)
    snapshot, matrix = (
        np.zeros((2, channel_count, BATCH_SIZE), np.float32),
        np.empty((2, length + 2, length, BATCH_SIZE), np.float32),
    )
    for start in range(0, point_count, BATCH_SIZE):
        size = min(BATCH_SIZE, point_count - start)
        for channel in range(channel_count):
            for point in range(size):
                z = channels[channel, start + point]
                snapshot[0, channel, point], snapshot[1, channel, point] = z.real, z.imag
        _fill_covariance(snapshot, np.float32(loading), matrix)
        _factorise_cholesky(matrix)
        u, v = matrix[:, length], matrix[:, length + 1]
        for point in range(size):
            real = imag = norm = np.float32(0)
            for k in range(length):
                real += u[0, k, point] * v[0, k, point] + u[1, k, point] * v[1, k, point]
                imag += u[1, k, point] * v[0, k, point] - u[0, k, point] * v[1, k, point]
                norm += u[0, k, point] * u[0, k, point] + u[1, k, point] * u[1, k, point]
            pixels[start + point] = np.sqrt((real / norm) ** 2 + (imag / norm) ** 2)
    return pixels


@compile_kernel
def _fill_covariance(snapshot: Array, loading: np.float32, matrix: Array) -> None:
    """Write the lower triangle of the loaded covariance, then eᴴ and zᴴ, to ``matrix[part, row, column, point]``."""
    length = matrix.shape[2]
    subarray_count = snapshot.shape[1] - length + 1
    x, y, real, imag = snapshot[0], snapshot[1], matrix[0], matrix[1]
    matrix[:] = 0
    trace = np.zeros(BATCH_SIZE, np.float32)
    for i in range(length):
        for first in range(subarray_count):
            for j in range(i + 1):
                a, b = first + i, first + j
                for p in range(BATCH_SIZE):
                    real[i, j, p] += x[a, p] * x[b, p] + y[a, p] * y[b, p]
                    imag[i, j, p] += y[a, p] * x[b, p] - x[a, p] * y[b, p]
            for p in range(BATCH_SIZE):
                real[length + 1, i, p] += x[first + i, p] / np.float32(subarray_count)
                imag[length + 1, i, p] -= y[first + i, p] / np.float32(subarray_count)
        for p in range(BATCH_SIZE):
            trace[p] += real[i, i, p]
    for i in range(length):
        for p in range(BATCH_SIZE):
            real[i, i, p] += loading * trace[p] + EPSILON
            real[length, i, p] = 1


@compile_kernel
def _factorise_cholesky(matrix: Array) -> None:
    """Replace the covariance in ``matrix`` by its Cholesky factor."""
    real, imag = matrix[0], matrix[1]
    row_count, length, _ = real.shape
    scale = np.empty(BATCH_SIZE, np.float32)
    for j in range(length):
        for i in range(j, row_count):
            for k in range(j):
                for p in range(BATCH_SIZE):
                    real[i, j, p] -= real[i, k, p] * real[j, k, p] + imag[i, k, p] * imag[j, k, p]
                    imag[i, j, p] -= imag[i, k, p] * real[j, k, p] - real[i, k, p] * imag[j, k, p]
        for p in range(BATCH_SIZE):
            scale[p] = np.float32(1) / np.sqrt(real[j, j, p])
        for i in range(j, row_count):
            for p in range(BATCH_SIZE):
                real[i, j, p] *= scale[p]
                imag[i, j, p] *= scale[p]
