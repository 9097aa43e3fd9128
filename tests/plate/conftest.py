from functools import cache

import pytest

from tests.plate.fullwave import FullWavePlate

SENSORS = {"1": (40, 45), "2": (200, 35), "3": (215, 150), "4": (130, 175), "5": (30, 160)}
PATHS = [("1", "2"), ("1", "3"), ("1", "4"), ("1", "5"), ("3", "2"), ("3", "5")]


@pytest.fixture(scope="session")
def plate():
    return FullWavePlate((250, 210), SENSORS, PATHS, frequency_khz=200, duration_us=200, cell_mm=0.8)


@pytest.fixture(scope="session")
def simulate(plate):
    """The plate's noise-free traces, each simulated once."""
    return cache(plate.simulate)
