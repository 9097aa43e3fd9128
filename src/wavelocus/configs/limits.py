"""Input size limits. Each is checked before the memory is allocated."""

from wavelocus.errors import InputError

MAX_STUDY_BYTES = 4 * 2**20
MAX_STUDY_VALUES = 500_000
MAX_FILE_BYTES = 2 * 2**30
"""Of a file that is read whole, once unpacked. NetCDF, zarr, HDF5 and .npy files are read a few cases at a time."""
MAX_COLUMNS = 100_000
MAX_TRACE_SAMPLES = 50_000_000
MAX_CASE_SAMPLES = 250_000_000
MAX_BASELINE_SAMPLES = 1_000_000_000
MAX_SENSORS = 1024
MAX_PATHS = 100_000
MAX_CASES = 1_000_000
MAX_PIXELS = 25_000_000


def check_limit(count: float, limit: int, quantity: str, fix: str) -> None:
    """Raise InputError, ending with the advice ``fix``, if ``count`` of ``quantity`` exceeds ``limit``."""
    if count > limit:
        raise InputError(f"{count:,.0f} {quantity} exceed the limit of {limit:,}. {fix}")
