"""Loading a study of one long record: a CSV file against a bare ``pandas.read_csv``, and each other format."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.harness import Row, time_job, time_with_peer
from tests.readers.plate import make_gaussian_burst, make_hann_burst, write_study
from tests.readers.savers import SAVERS
from wavelocus import load_study

STEP_S = 2e-8
# The saver of each format, and the samples of its shorter record.
FORMATS = {
    "gzipped CSV": ("gzipped", 30_000),
    "CSV with decimal commas": ("german_spreadsheet", 30_000),
    "LabVIEW text": ("labview", 30_000),
    "Excel": ("workbook", 3000),
    "MATLAB v5": ("matlab_struct", 300_000),
    "MATLAB v7.3": ("matlab_v73", 300_000),
    "HDF5": ("hdf5", 300_000),
    "NetCDF": ("netcdf", 300_000),
    "NumPy": ("npz", 300_000),
    "TDMS": ("tdms", 300_000),
    "LeCroy": ("lecroy", 300_000),
    "WAV": ("wav", 300_000),
}


def write_record(file: Path, rows: int) -> None:
    """Noisy bursts, in the number format of an oscilloscope."""
    rng = np.random.default_rng(0)
    with file.open("w") as stream:
        stream.write("TIME,CH1\n")
        for first in range(0, rows, 100_000):
            time_s = STEP_S * np.arange(first, first + 100_000)
            volts = np.sin(2e3 * np.pi * time_s) ** 20 * np.sin(5e5 * np.pi * time_s) + rng.normal(0, 2e-3, len(time_s))
            stream.writelines(map("{:.8e},{:.5e}\n".format, time_s.tolist(), volts.tolist()))


def run_benchmark() -> Iterator[Row]:
    with TemporaryDirectory() as directory:
        yield from time_other_formats(Path(directory))
        record = Path(directory, "record.csv")
        study = write_study(record.parent, recordings={"file": record.name, "path": [1, 2], "column": 2})
        for millions in (1, 10):
            write_record(record, millions * 10**6)
            yield time_with_peer(
                f"load_study, CSV of {millions} million rows",
                lambda: load_study(study).recordings.waveform.values[0, 0],
                "pandas.read_csv",
                lambda: pd.read_csv(record)["CH1"].to_numpy(),
            )


def time_other_formats(directory: Path) -> Iterator[Row]:
    for name, (saver, base_samples) in FORMATS.items():
        for samples in (base_samples, 10 * base_samples):
            time_us = 0.2 * np.arange(samples)
            trace = make_gaussian_burst(time_us % 200 - 100) / 2 + np.random.default_rng(0).normal(0, 2e-3, samples)
            entry = SAVERS[saver](directory / "record", 1e-6 * time_us, make_hann_burst(time_us), trace)
            study = write_study(directory, recordings={"file": "record", "path": [1, 2], **entry})
            yield time_job(f"load_study, {name}, {samples} samples", partial(load_study, study))
