"""The tone burst and its band."""

import numpy as np

from wavelocus.configs.setup import Excitation
from wavelocus.schema import Array


def make_burst(excitation: Excitation, time_us: Array) -> Array:
    """The nominal drive, which starts at time zero."""
    progress = time_us / excitation.duration_us
    window = np.sin(np.pi * progress) ** 2 if excitation.window == "hann" else 1.0
    return np.where((progress >= 0) & (progress <= 1), window * np.sin(2 * np.pi * excitation.cycles * progress), 0.0)


def compute_band_mhz(excitation: Excitation) -> tuple[float, float]:
    """One and a half times the main lobe of a Hann burst's spectrum: 100 to 400 kHz for five cycles at 250 kHz."""
    half_width = min(3 / excitation.cycles, 0.9)
    return excitation.frequency_mhz * (1 - half_width), excitation.frequency_mhz * (1 + half_width)
