"""The ``detect`` stage of all array methods: a verdict from the matching pursuit, with its scatterers as candidates."""

from typing import Any

import numpy as np
import xarray as xr

from wavelocus import schema
from wavelocus.families.array.calibration import Calibration
from wavelocus.families.array.defects import DefectEstimator, estimate_speed_std
from wavelocus.families.array.matching_pursuit import HIGH_COHERENCE, MatchingPursuit, PursuitResult
from wavelocus.families.array.noise_floor import THRESHOLD
from wavelocus.families.array.preprocess import decode_modes, get_complex_feature
from wavelocus.families.array.scan import InspectionMask
from wavelocus.findings import Detection, PointDefect
from wavelocus.signals.tolerance import THRESHOLD as CHANGE_THRESHOLD

MAX_DETECTION_LIMIT = 0.35
"""A case is undamaged only if an echo of this fraction of ``hole_strength`` would have been detected."""


def detect_scatterers(features: xr.Dataset, calibration: Calibration, model: Any) -> list[Detection]:
    """Search each case's spectra for scatterers. A change since the baseline is damage even if it has no focus."""
    detections, spectra, area = [], get_complex_feature(features, "spectrum"), calibration.area
    for index, notes in enumerate(schema.get_notes(features)):
        names = "case", "window_us", "stretch", "hole_strength", "change_index"
        case_id, window_us, stretch, hole_strength, change_index = (features.variables[n].values[index] for n in names)
        pursuit, is_fitted = calibration.pursuit, bool(calibration.fit)
        if calibration.fits_each_case and (modes := decode_modes(features, index, calibration.lobe)):
            pursuit, is_fitted = MatchingPursuit(calibration.layout, area, modes, None), True
        wall_mm, wall_us = (features.variables[name].values[index] for name in ("back_wall_mm", "back_wall_us"))
        searched_us = np.minimum(window_us, wall_us[:, None])
        result = pursuit.find_echoes(spectra[index], searched_us, hole_strength, stretch)
        speed_std = estimate_speed_std(calibration.layout, pursuit.modes[0], is_fitted=is_fitted)
        estimator = DefectEstimator(result.decomposition, pursuit.modes[0], area, hole_strength, speed_std)
        candidates = estimator.estimate_defects(result.defects)
        damage_index, coverage = result.damage_index, calibration.compute_coverage(window_us, pursuit.modes[0])
        inconclusive_reasons, warnings = _check_result(result, pursuit.mask, coverage, hole_strength, calibration)
        if np.isfinite(wall_mm):
            fraction = calibration.compute_coverage(searched_us, pursuit.modes[0])
            (warnings if fraction > coverage / 2 else inconclusive_reasons).append(
                f"The plane reflector at y = {wall_mm:.1f} mm is taken for the back wall. Only the {fraction:.0%} of "
                "the region whose echoes arrive earlier is inspected. If the block is thicker, it is a defect."
            )
        warnings = inconclusive_reasons + warnings
        if change_index > CHANGE_THRESHOLD and not (result.defects or result.outside):
            candidates = (PointDefect(*np.round([area.centre.real, area.centre.imag, area.radius_mm], 1).tolist()),)
            damage_index = float(THRESHOLD * change_index / CHANGE_THRESHOLD)
            warnings = ["The structure has changed, but no echo focuses on one point. Its region is the whole area."]
        all_warnings = (*calibration.warnings, *notes, *warnings)
        if np.isnan(damage_index) or (inconclusive_reasons and not candidates):
            detections.append(Detection(str(case_id), None, warnings=all_warnings))
        else:
            detections.append(
                Detection(str(case_id), bool(candidates), damage_index, THRESHOLD, all_warnings, candidates)
            )
    return detections


def _check_result(
    result: PursuitResult, mask: InspectionMask, coverage: float, hole_strength: float, calibration: Calibration
) -> tuple[list[str], list[str]]:
    """The reasons why the absence of a defect would be inconclusive, and the other warnings."""
    reasons, warnings, max_strength = list[str](), list[str](), MAX_DETECTION_LIMIT * hole_strength
    if coverage < 0.9 * calibration.coverage:
        reasons.append(f"The usable traces cover only {coverage:.0%} of the region.")
    # Without a baseline, a block always has grain scattering, and a plate has weak echoes from its fittings.
    if result.unexplained and (mask.has_baseline or mask.has_clutter):
        remedy = "Check the sensors and baseline" if mask.has_baseline else "Record a baseline to subtract them"
        is_clutter = mask.has_clutter and all(
            echo.strength < max_strength and echo.focus.coherence < HIGH_COHERENCE for echo in result.unexplained
        )
        (warnings if is_clutter else reasons).append(f"The region has echoes that fit no small defect. {remedy}.")
    if not (reasons or result.defects) and (result.detection_limit > max_strength or result.damage_index > THRESHOLD):
        remedy = "Check the noise and baseline" if mask.has_baseline else "Check the noise, or record a baseline"
        reasons.append(f"A hole {mask.wavelength_mm / 2:.2g} mm wide could be below the detection limit. {remedy}.")
    if result.outside and mask.has_baseline:
        position = result.outside[0].position
        warnings.append(f"There is a change outside the region, near ({position.real:.0f}, {position.imag:.0f}) mm.")
    positions = np.array([echo.position for echo in result.defects], complex)
    if len(positions) and mask.is_linear and mask.area.contains_positions(mask.layout.reflect_in_axis(positions)).any():
        warnings.append("A linear array cannot distinguish its two sides: a defect may lie at its mirror image.")
    return reasons, warnings
