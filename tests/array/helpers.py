"""Setups and simulated studies of arrays."""

from dataclasses import replace
from itertools import combinations, product

import numpy as np

from wavelocus.configs.overrides import deep_merge
from wavelocus.configs.setup import Setup
from wavelocus.methods.learner import DatasetSpec
from wavelocus.methods.training_plan import generate_dataset
from wavelocus.readers.study import Study

PAPER_ROW = [(x, 50) for x in (-140, -100, -60, -20, 0, 20, 60, 100, 140)]
SMALL_HOLES = {"radius_wavelengths": (0.15, 0.15), "snr_db": (55, 55), "specimen": 3}


def make_setup(positions=PAPER_ROW, paths="middle", **overrides):
    """The paper's setup, with other sensors or other settings."""
    names = [str(number) for number in range(1, len(positions) + 1)]
    middle = names[len(names) // 2]
    pairs = {
        "middle": [(middle, name) for name in names if name != middle],
        "one receiver": [(name, middle) for name in names if name != middle],
        "half": list(combinations(names, 2)),
        "full": list(product(names, names)),
    }
    values = {
        "specimen": {"shape": "plate", "material": "aluminium", "thickness_mm": 2},
        "sensors_mm": {name: tuple(map(float, position)) for name, position in zip(names, positions, strict=True)},
        "paths": pairs[paths],
        "excitation": {"frequency_khz": 200, "cycles": 5},
        "sampling": {"step_us": 0.4, "samples": 625},
        "region": {"x_mm": (-100, 100), "y_mm": (100, 200)},
    }
    return Setup.parse(deep_merge(values, overrides), origin="the test")


def make_block_setup(paths="full", pitch_mm=0.6):
    return Setup.parse(
        make_setup([(pitch_mm * x, 0) for x in range(-6, 6)], paths).model_dump()
        | {
            "specimen": {"shape": "block", "material": "steel"},
            "excitation": {"frequency_khz": 5000, "cycles": 3},
            "sampling": {"step_us": 0.025, "samples": 500},
            "region": {"x_mm": (-8, 8), "y_mm": (10, 25), "step_mm": 0.2},
        },
        origin="the test",
    )


def make_ring_positions(count, radius_mm, centre=(0, 0)):
    angles = 2 * np.pi * np.arange(count) / count
    return centre + radius_mm * np.column_stack([np.cos(angles), np.sin(angles)])


def simulate_study(setup, *cases, **settings):
    """Simulate a case for each list of hole positions in ``cases``."""
    spec = DatasetSpec(kind="unimodal", cases=len(cases), settings=SMALL_HOLES | {"at_mm": cases} | settings)
    dataset = generate_dataset(spec, setup)
    return Study("test", setup, dataset.waveforms, dataset.baseline)


def modify_traces(study, modify, field="recordings"):
    """Return a copy of ``study`` in which ``modify`` has changed the traces ``[case, path, time]`` of ``field``."""
    dataset = getattr(study, field).copy(deep=True)
    modify(dataset["waveform"].values)
    return replace(study, **{field: dataset})


def assert_defects_match(finding, holes, tolerance_mm):
    """Each hole has a defect within ``tolerance_mm``, and there is no other defect."""
    assert finding.damage is bool(holes), finding
    assert len(finding.defects) == len(holes), finding
    for x, y in holes:
        assert min(np.hypot(defect.x_mm - x, defect.y_mm - y) for defect in finding.defects) < tolerance_mm, finding
