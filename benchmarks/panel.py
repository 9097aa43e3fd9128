"""A simulated steel panel, unlike any that the methods were developed on, in a small size and in larger ones."""

from itertools import combinations
from pathlib import Path

import numpy as np
import yaml

import wavelocus
from wavelocus.configs.setup import Setup
from wavelocus.methods.learner import DatasetSpec
from wavelocus.methods.training_plan import generate_dataset

DISTINCT_CASES = 50


def make_study_keys(sensors: int = 4, step_mm: float = 1) -> dict:
    """The study's keys, with sensors on an uneven ring."""
    angles = 2 * np.pi * (np.arange(sensors) + 0.2 * np.sin(np.arange(sensors))) / sensors
    positions = np.column_stack([200 + 130 * np.cos(angles), 180 + 110 * np.sin(angles)]).round(1)
    return {
        "specimen": {"shape": "plate", "material": "steel", "thickness_mm": 2, "x_mm": [0, 420], "y_mm": [0, 360]},
        "sensors_mm": {str(number): position for number, position in enumerate(positions.tolist(), 1)},
        "excitation": {"frequency_khz": 200, "cycles": 5},
        "region": {"step_mm": step_mm},
    }


def simulate_study(
    cases: int, damaged: float = 1, sensors: int = 4, samples: int = 1500, step_mm: float = 1
) -> wavelocus.Study:
    """Records of 300 µs on all pairs of sensors. ``damaged`` is the fraction of cases that have a defect."""
    keys = make_study_keys(sensors, step_mm)
    acquisition = {
        "paths": list(combinations(keys["sensors_mm"], 2)),
        "sampling": {"step_us": 300 / samples, "samples": samples},
    }
    settings = {"defects": [1 - damaged, damaged], "lost_paths": [1], "snr_db": [45, 45], "drift_pct": 0}
    dataset = generate_dataset(
        DatasetSpec(kind="sem", cases=cases, seed=7, settings=settings), Setup.model_validate(keys | acquisition)
    )
    return wavelocus.make_study(dataset.waveforms, dataset.baseline, **keys)


def simulate_fullwave_study() -> wavelocus.Study:
    """One case of corrosion on 15 paths, in a thicker panel at a lower frequency."""
    keys = make_study_keys(6) | {"excitation": {"frequency_khz": 120, "cycles": 5}}
    keys["specimen"]["thickness_mm"] = 4
    acquisition = {"paths": list(combinations(keys["sensors_mm"], 2)), "sampling": {"step_us": 0.8, "samples": 440}}
    spec = DatasetSpec(kind="fullwave", cases=1, settings={"defects": [{"kind": "corrosion"}]})
    dataset = generate_dataset(spec, Setup.model_validate(keys | acquisition))
    return wavelocus.make_study(dataset.waveforms, dataset.baseline, **keys)


def write_history(directory: Path, cases: int) -> Path:
    """Write the study of a monitored panel as one NetCDF file. Every fiftieth case is damaged."""
    undamaged, damaged = simulate_study(DISTINCT_CASES, damaged=0), simulate_study(cases // DISTINCT_CASES)
    recordings = undamaged.recordings[["waveform"]].isel(case=np.arange(cases) % DISTINCT_CASES)
    recordings["waveform"][::DISTINCT_CASES] = damaged.recordings["waveform"].values
    directory.mkdir()
    recordings.assign_coords(case=[f"day-{day}" for day in range(cases)]).to_netcdf(directory / "cases.nc")
    undamaged.baseline[["waveform"]].to_netcdf(directory / "baseline.nc")
    keys = make_study_keys() | {"recordings": "cases.nc", "baseline": "baseline.nc"}
    (directory / "study.yaml").write_text(yaml.safe_dump(keys))
    return directory / "study.yaml"
