"""The synthetic datasets that tube models are trained on, and the conversion of ground truth into targets."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from wavelocus.families.tube.calibration import Calibration
from wavelocus.families.tube.metrics import list_intervals
from wavelocus.families.tube.preprocessing import decode_traces
from wavelocus.families.tube.trace_calibration import TraceCalibration
from wavelocus.findings import Finding
from wavelocus.methods.learner import DatasetSpec
from wavelocus.schema import Array

SLOT_COUNT = 3
"""The maximum number of defects that the paper's models report."""
TRAINING_SEED = 1000
"""Distinct from commonly typed seeds, so that a test set shares no case with a training set."""
GAN_DATASET = DatasetSpec(kind="gan", cases=3000, seed=TRAINING_SEED + 1)


def make_simulated_spec(case_count: int) -> DatasetSpec:
    return DatasetSpec(kind="tube", cases=case_count, seed=TRAINING_SEED, settings={"any_length": True})


def compute_edge_times_us(truth: Finding, trace: TraceCalibration, calibration: Calibration) -> Array:
    """Return the peak times ``[defect, (near, far)]``, nearest defect first. Sample indices override millimetres."""
    sampling, half_burst_us, edges_us = calibration.setup.sampling, calibration.burst_us / 2, []
    for defect in list_intervals(truth) if trace.validity else ():
        if defect.start_sample is None or defect.end_sample is None or trace.path_index > 0:
            edges_us.append(sorted(map(trace.compute_arrival_us, (defect.start_mm, defect.end_mm))))
        else:
            near_us = sampling.start_us + sampling.step_us * defect.start_sample + half_burst_us
            far_us = sampling.start_us + sampling.step_us * defect.end_sample - half_burst_us
            edges_us.append([near_us, max(far_us, near_us)])
    return np.reshape(sorted(edges_us), (-1, 2))


def make_slot_targets(features: xr.Dataset, truth: Sequence[Finding], calibration: Calibration) -> Array:
    """Return ``[case, slot, (start, end)]`` as fractions of the record, with (0, 0) in an empty slot."""
    targets, padding_us = (
        np.zeros((len(truth), SLOT_COUNT, 2), np.float32),
        np.array([-0.5, 0.5]) * calibration.burst_us,
    )
    for slots, finding, trace in zip(targets, truth, decode_traces(features), strict=True):
        bounds_us = compute_edge_times_us(finding, trace, calibration)[:SLOT_COUNT] + padding_us
        slots[: len(bounds_us)] = (bounds_us - calibration.setup.sampling.start_us) / calibration.record_us
    return targets
