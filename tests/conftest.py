"""Fixtures that every test may use."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
# Results made here are compared bit for bit with those of workers, and BLAS rounds by its number of threads.
# Tests also run side by side, where torch's threads would spin against each other.
os.environ["OMP_NUM_THREADS"] = "1"
threadpool_limits(1)  # For NumPy, which pytest's plug-ins have loaded already.


@pytest.fixture(scope="session")
def shared():
    """The reference recordings, which lie beside the checkout."""
    directory = Path(__file__).parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("the reference recordings (../shared) are absent")
    return directory


@pytest.fixture(scope="session")
def wavelocus():
    """Run the installed command, and return the finished process."""

    def run(*arguments, **keywords):
        command = [Path(sys.executable).with_name("wavelocus"), *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, **keywords)

    return run
