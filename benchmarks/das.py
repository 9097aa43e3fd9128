"""Delay and sum against PyMUST's prepared sparse matrix, with delays prepared on both sides."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pymust
import scipy.sparse

from benchmarks.harness import Row, time_with_peer
from wavelocus.families.array.kernels.focusing import Aperture, DelayTable, focus_all_tiles
from wavelocus.physics.geometry import Grid

PEER = "PyMUST, complex64 CSR"
STEP_MM = 0.55  # a sixteenth of the wavelength of A0 at 200 kHz in 2 mm of aluminium


def make_inputs(sensors: int, pitch_mm: float, columns: int, rows: int, frames: int, paths: int):
    """Return the delays from a line array to a 1 mm grid, and noise profiles long enough for every pixel."""
    sensors_mm = np.column_stack([pitch_mm * (np.arange(sensors) - (sensors - 1) / 2), np.zeros(sensors)])
    points_mm = Grid(np.arange(columns) - columns // 2, 50.0 + np.arange(rows)).points_mm.reshape(-1, 2)
    samples = int(2 * np.hypot(*(points_mm[-1] - sensors_mm[0])) / STEP_MM) + 8
    noise = np.random.default_rng(0).standard_normal((frames, paths, 2 * samples), np.float32)
    return DelayTable(sensors_mm, points_mm, STEP_MM), noise.view(np.complex64)


def build_pymust_matrix(delays: DelayTable, pairs: np.ndarray, samples: int) -> scipy.sparse.csr_matrix:
    """One ``dasmtx`` for each source, joined. With no carrier to restore, it interpolates linearly as we do."""
    sensors = len(delays.sensors_mm)
    settings = pymust.utils.Param()
    settings.fs, settings.c, settings.fc, settings.fnumber = 1 / STEP_MM, 1.0, 0.0, 0
    settings.pitch, settings.Nelements = delays.sensors_mm[1, 0] - delays.sensors_mm[0, 0], sensors
    blocks = []
    for source in np.unique(pairs[:, 0]):
        transmit_delays = np.where(np.arange(sensors) == source, 0, np.nan)[None]
        matrix = pymust.dasmtx(np.zeros((samples, sensors), complex), *delays.points_mm.T, transmit_delays, settings)
        columns = pairs[pairs[:, 0] == source, 1:] * samples + np.arange(samples)
        blocks.append(matrix.astype(np.complex64).tocsr()[:, columns.ravel()])
    return (scipy.sparse.hstack(blocks, format="csr") / len(pairs)).astype(np.complex64)


def time_delay_and_sum(label: str, pairs: np.ndarray, pitch_mm: float, columns: int, rows: int, frames: int) -> Row:
    delays, profiles = make_inputs(pairs.max() + 1, pitch_mm, columns, rows, frames, len(pairs))
    aperture, matrix = Aperture.from_pairs(pairs), build_pymust_matrix(delays, pairs, profiles.shape[-1])
    stacked = np.ascontiguousarray(profiles.reshape(frames, -1).T.squeeze())
    return time_with_peer(
        label,
        lambda: focus_all_tiles(profiles, delays, aperture).squeeze(),
        PEER,
        lambda: (matrix @ stacked).T,
        tolerance=1e-3,
    )


def run_benchmark() -> Iterator[Row]:
    one_source = np.array([(3, receiver) for receiver in range(8)])
    yield time_delay_and_sum("DAS, 8 paths, 201 × 101", one_source, 40, 201, 101, 1)
    yield time_delay_and_sum("DAS, 8 paths, 201 × 101, 100 frames", one_source, 40, 201, 101, 100)
    yield time_delay_and_sum("DAS, 66 paths, 500 × 500", np.array(list(combinations(range(12), 2))), 20, 500, 500, 1)
