"""A three-sensor plate with analytic traces, and functions that write its files and its study."""

import numpy as np
import xarray as xr
import yaml

from wavelocus import load_study

PATHS = [(1, 2), (1, 3), (2, 3)]
TIME_US = -20 + 0.2 * np.arange(1000)
KEYS = {
    "specimen": {"shape": "plate", "material": "aluminium", "thickness_mm": 3, "x_mm": [0, 300], "y_mm": [0, 300]},
    "sensors_mm": {1: [50, 50], 2: [250, 60], 3: [140, 240]},
    "excitation": {"frequency_khz": 250, "cycles": 5},
}


def make_hann_burst(time_us, khz=250, phase=0):
    progress = np.clip(time_us * khz / 5000, 0, 1)
    return np.sin(np.pi * progress) ** 2 * np.sin(10 * np.pi * progress + phase)


def make_gaussian_burst(time_us, khz=250):
    """Band-limited, unlike a Hann burst."""
    return np.exp(-((time_us / 5) ** 2)) * np.sin(2e-3 * np.pi * khz * time_us)


def make_traces(time_us=TIME_US, seed=0, pulse=make_gaussian_burst, paths=3):
    """Echoes that continue beyond the end of any record, as in a real plate."""
    rng = np.random.default_rng(seed)
    delays, gains = rng.uniform(50, 400, (paths, 40, 1)), rng.normal(0, 0.2, (paths, 40, 1))
    return (gains * pulse(time_us - delays)).sum(axis=1)


def make_dataset(values, time_us=TIME_US, ids=None, paths=PATHS):
    """As a user would make it: integer sensors and double precision."""
    sources, receivers = np.transpose(paths)
    coords = {
        "source": ("path", sources),
        "receiver": ("path", receivers),
        "time": ("time", time_us * 1e-6, {"units": "s"}),
    }
    ids = ids or [f"c{number}" for number in range(len(values))]
    return xr.Dataset({"waveform": (("case", "path", "time"), np.array(values))}, coords | {"case": ids})


def write_csv(file, *channels, time_us=TIME_US):
    file.parent.mkdir(parents=True, exist_ok=True)
    names = ",".join(["TIME", *(f"CH{number + 1}" for number in range(len(channels)))])
    np.savetxt(file, np.column_stack([time_us * 1e-6, *channels]), "%.8e", ",", header=names, comments="")


def write_case(directory, seed=0, time_us=TIME_US):
    """A file for each path, with the drive in CH1 and the receiver in CH2."""
    for (source, receiver), trace in zip(PATHS, make_traces(time_us, seed), strict=True):
        write_csv(directory / f"{source}-{receiver}.csv", 10 * make_hann_burst(time_us), trace, time_us=time_us)


def write_study(directory, **keys):
    (directory / "study.yaml").write_text(yaml.safe_dump(KEYS | keys, sort_keys=False))
    return directory / "study.yaml"


def write_and_load_study(directory, **keys):
    return load_study(write_study(directory, **keys))


def compute_error_db(actual, expected):
    return 20 * np.log10(np.abs(np.asarray(actual) - expected).max() / np.abs(expected).max() + 1e-20)
