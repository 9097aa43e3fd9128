"""MVDR against batched NumPy and zea. Our times include focusing; the peers receive focused channels."""

import os
from collections.abc import Iterator

import numpy as np

from benchmarks.das import make_inputs
from benchmarks.harness import Row, time_with_peer
from wavelocus.families.array.kernels.focusing import Aperture, focus_all_tiles
from wavelocus.families.array.kernels.mvdr import compute_mvdr, compute_subarray_mvdr

LOADING = 0.01
SUBARRAY_LENGTH = 4


def compute_batched_mvdr(z: np.ndarray) -> np.ndarray:
    """Eq. 5 to 7 as they are written, for ``z[pixel, channel]``."""
    covariance = z[:, :, None] * z[:, None].conj()
    largest = np.linalg.eigvalsh(covariance)[:, -1:, None]
    loaded = covariance + LOADING * largest * np.eye(z.shape[1], dtype=np.float32)
    weights = np.linalg.solve(loaded, np.ones_like(z)[..., None])[..., 0]
    return np.abs((weights.conj() * z).sum(axis=1) / weights.sum(axis=1))


def run_benchmark() -> Iterator[Row]:
    os.environ["KERAS_BACKEND"] = "torch"
    os.environ["ZEA_LOG_LEVEL"] = "ERROR"
    import torch
    from zea.ops.pipeline import MinimumVariance

    delays, profiles = make_inputs(8, 40, 201, 101, 1, 8)
    indices = np.arange(8)
    aperture = Aperture.from_channels(np.column_stack([np.full(8, 3), indices]), indices, indices, np.ones(8))

    def focus_channels() -> np.ndarray:
        return focus_all_tiles(profiles, delays, aperture)[0]

    z = np.ascontiguousarray(focus_channels().T)
    yield time_with_peer(
        "MVDR, 8 channels, 201 × 101",
        lambda: compute_mvdr(focus_channels(), LOADING),
        "NumPy, batched eigvalsh and solve",
        lambda: compute_batched_mvdr(z),
        tolerance=1e-3,
    )

    # zea loads by a fraction of the mean eigenvalue, we by a fraction of the trace.
    peer = MinimumVariance(SUBARRAY_LENGTH, LOADING * SUBARRAY_LENGTH, axial_averaging=0, jit_compile=False)
    aligned = torch.view_as_real(torch.from_numpy(z))[None]
    yield time_with_peer(
        "MVDR in sub-arrays of 4, 8 channels, 201 × 101",
        lambda: compute_subarray_mvdr(focus_channels(), LOADING, SUBARRAY_LENGTH),
        "zea on torch",
        lambda: torch.view_as_complex(peer.process_image(aligned)).abs().numpy(),
        tolerance=1e-3,
    )
