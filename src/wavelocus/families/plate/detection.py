"""The ``detect`` stage of all plate methods, which therefore give the same verdict."""

from typing import Any

import numpy as np
import xarray as xr

from wavelocus import schema
from wavelocus.families.plate.calibration.plate_calibration import PlateCalibration
from wavelocus.findings import Detection
from wavelocus.schema import Array
from wavelocus.signals.detection import format_inconclusive
from wavelocus.signals.tolerance import THRESHOLD

MIN_MATCHED_INDEX = 1
"""A change within the tolerance is not searched for a defect's echoes."""
DAMAGE_EVIDENCE = 15
"""The log Bayes factor at which those echoes mean damage. Undamaged plates give less than 0."""
MATCHED_INDEX = 1.04 * THRESHOLD
"""The index of such a case. It is just above the threshold, so that a growing defect's index does not fall."""


def detect(features: xr.Dataset, calibration: PlateCalibration, _model: Any) -> list[Detection]:
    """Report damage if any path's index exceeds the threshold, and none only if the data could have shown it."""
    columns = (features[name].values for name in ("case", "damage_index", "sensitivity_limit", "valid", "has_signal"))
    detections = []
    rows = zip(schema.get_notes(features), *columns, strict=True)
    for row, (notes, case_id, indices, limit, valid, has_signal) in enumerate(rows):
        warnings, index = (*calibration.warnings, *notes), float(indices.max())
        if MIN_MATCHED_INDEX < index <= THRESHOLD and not limit:
            is_matched = _match_echoes(features.isel(case=row), calibration) > DAMAGE_EVIDENCE
            index = MATCHED_INDEX if is_matched else index
        is_damaged = index > THRESHOLD
        if not is_damaged and (reason := limit or _check_coverage(valid, has_signal, calibration)):
            detections.append(Detection(str(case_id), None, None, THRESHOLD, (*warnings, format_inconclusive(reason))))
        else:
            detections.append(Detection(str(case_id), is_damaged, round(index, 2), THRESHOLD, warnings))
    return detections


def _match_echoes(case: xr.Dataset, calibration: PlateCalibration) -> float:
    """The evidence for a defect in a change that is too weak for the threshold; 0 without a coherent model."""
    if not (network := calibration.coherent):
        return 0
    defect, evidence, *_ = network.locate_defects(case, 1)[0]
    # A sensor whose bond has changed scatters too.
    distances_mm = np.linalg.norm(calibration.setup.positions_mm - (defect.x_mm, defect.y_mm), axis=1)
    return evidence if distances_mm.min() > network.model.wavelength_mm else 0


def _check_coverage(valid: Array, has_signal: Array, calibration: PlateCalibration) -> str | None:
    """The reason for an inconclusive verdict, if no path has recorded the echo from some point of the region."""
    indices, gate_us = calibration.coverage_indices, calibration.options.gate_us
    # A defect whose first echo falls within the crosstalk gate is detected by its later echoes.
    valid = valid | (calibration.baseline.reference.crosstalk.gate & has_signal[:, None])
    valid &= calibration.filter.time_us >= (gate_us[0] if gate_us else 0)
    is_covered = np.take_along_axis(np.pad(valid, ((0, 0), (0, 1))), indices, axis=1).any(axis=0)
    if is_covered.all():
        return None
    return (
        f"its valid samples hold the echoes from only {int(100 * is_covered.mean())}% of the region. "
        "Record for longer, or narrow `region`"
    )
