"""The health of each sensor in a recording, whichever method inspects it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from wavelocus.configs.setup import Setup
from wavelocus.schema import Array
from wavelocus.signals.analytic import AnalyticFilter
from wavelocus.signals.baseline import BaselineModel, fit_baseline
from wavelocus.signals.channel_validation import ChannelFault
from wavelocus.signals.detection import detect_change
from wavelocus.signals.preprocess import Preprocessor

FAULT_DESCRIPTIONS = {
    ChannelFault.DEAD | ChannelFault.MISSING | ChannelFault.NOISE_ONLY: "has no signal",
    ChannelFault.MISWIRED: "seems to be miswired",
    ChannelFault.REVERSED: "has reversed polarity",
}
ALL_PATHS = "every path"
MAX_LISTED_PATHS = 3
"""More faulty paths that no sensor explains count as one fault."""


class SensorHealth(NamedTuple):
    """As the fields of ``HistoryEntry``."""

    faults: dict[str, str]
    gains_db: dict[str, float]


class SensorChecker:
    def __init__(self, setup: Setup, baseline: xr.Dataset | None) -> None:
        self.setup, self.preprocessor = setup, create_preprocessor(setup)
        self.baseline: BaselineModel | None = None if baseline is None else fit_baseline(baseline, self.preprocessor)

    def check_recording(self, traces: Array) -> SensorHealth:
        """Check ``traces[path, sample]``. A path without a signal in the baseline is ignored."""
        record = self.preprocessor(traces)
        if self.baseline is None:
            return SensorHealth(attribute_faults(record.faults, np.ones(len(traces), bool), self.setup), {})
        change = detect_change(record, self.baseline)
        faults = dict.fromkeys((f"sensor {name}" for name in change.changed_sensors), "has a changed response")
        faults |= attribute_faults(change.record.faults, self.baseline.usable, self.setup)
        gains = {
            name: np.abs(change.alignment.gain[paths]) for name, paths in group_paths(self.setup, change.usable).items()
        }
        return SensorHealth(faults, {name: round(20 * float(np.log10(np.median(gains[name]))), 2) for name in gains})


def create_preprocessor(setup: Setup) -> Preprocessor:
    return Preprocessor(setup, AnalyticFilter(setup.excitation, setup.sampling))


def group_paths(setup: Setup, mask: Array) -> dict[str, list[int]]:
    """The indices of the paths in ``mask[path]``, for each sensor or segment that has any."""
    groups: dict[str, list[int]] = {name: [] for name in setup.apertures}
    for index in np.flatnonzero(mask).tolist():
        for name in set(setup.paths[index]):
            groups[name].append(index)
    return {name: paths for name, paths in groups.items() if paths}


def attribute_faults(faults: Array, mask: Array, setup: Setup) -> dict[str, str]:
    """Explain ``faults[path]`` in ``mask[path]`` by the fewest sensors that have the fault on all their paths."""
    groups, descriptions = group_paths(setup, mask), {}
    for flags, description in FAULT_DESCRIPTIONS.items():
        faulty = set(np.flatnonzero(mask & (faults & flags != 0)).tolist())
        if faulty and len(faulty) == mask.sum():
            return {ALL_PATHS: description}
        candidates, remaining = {name: paths for name, paths in groups.items() if faulty >= set(paths)}, set(faulty)
        while candidates:
            name = max(candidates, key=lambda name: len(remaining.intersection(candidates[name])))
            if remaining.intersection(paths := candidates.pop(name)):
                descriptions[f"sensor {name}"] = description
                remaining.difference_update(paths)
        descriptions |= dict.fromkeys(_name_paths(sorted(remaining), setup), description)
    return descriptions


def _name_paths(paths: Sequence[int], setup: Setup) -> list[str]:
    return (
        ["a group of paths"] if len(paths) > MAX_LISTED_PATHS else [f"path {setup.path_names[path]}" for path in paths]
    )
