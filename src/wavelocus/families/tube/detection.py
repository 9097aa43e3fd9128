"""What all tube methods share after preprocessing: detections from echoes, and ``localize``."""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from math import isnan, nan
from typing import Literal, NamedTuple

import numpy as np
import xarray as xr
from scipy import special

from wavelocus import schema
from wavelocus.configs.specimen import TubeFeature
from wavelocus.families.tube.calibration import Calibration
from wavelocus.families.tube.preprocessing import decode_traces
from wavelocus.families.tube.rings import get_sample_index
from wavelocus.families.tube.sizing import classify_severity, estimate_section_loss
from wavelocus.families.tube.trace_calibration import TraceCalibration, TraceValidity
from wavelocus.families.tube.wall_picking import MIN_CANDIDATE_SCORE
from wavelocus.findings import Detection, Finding, IntervalDefect
from wavelocus.schema import Array

FEATURE_LIMIT_PCT, SYMMETRIC_LIMIT_PCT = 35, 50
"""The defaults of ``feature_limit_pct``. The second is for an echo that segments show to be axisymmetric."""
FEATURE_REFLECTION_TOLERANCE = 0.25
"""The fraction by which a feature's echo may exceed its stated ``reflection_pct``."""


class Direction(IntEnum):
    """The side of the rings on which a reflector lies."""

    BEHIND = -1
    UNKNOWN = 0
    AHEAD = 1

    @property
    def side(self) -> Literal["ahead", "behind", "unknown"]:
        return "ahead" if self > 0 else "behind" if self < 0 else "unknown"


class Echo(NamedTuple):
    near_us: float
    far_us: float
    """The peak times of the two edges."""
    score: float
    """Relative to the detection threshold."""
    reflection: float = nan
    """The peak amplitude over that of a free end at the same distance."""
    direction: Direction = Direction.UNKNOWN
    section_loss: float = nan
    angle_deg: float = nan
    is_weld: bool | None = None
    """Whether it is axisymmetric, and at a known feature or like a weld cap. None without segments."""


class ViewEchoes(NamedTuple):
    calibration: Calibration
    """That of the view's frequency."""
    trace: TraceCalibration
    echoes: list[Echo]


class Indication(NamedTuple):
    score: float
    defect: IntervalDefect
    band: Calibration


def infer_direction(time_us: float, trace: TraceCalibration) -> Direction:
    """An echo that arrives after the near end's must come from the side of the far end."""
    if trace.side:
        return Direction(trace.side)
    if not trace.compute_travel_mm(time_us) > trace.rings.compute_travel_mm(trace.near_end_mm):
        return Direction.UNKNOWN
    return Direction.BEHIND if trace.far_end_mm < trace.rings.midpoint_mm else Direction.AHEAD


def classify_cases(
    features: xr.Dataset, views: Sequence[Sequence[ViewEchoes]], calibration: Calibration, **evidence: Array
) -> list[Detection]:
    """Return a detection from each case's ``views``. The arrays in ``evidence`` have a row for each case."""
    detections = []
    for index, (case_id, notes) in enumerate(
        zip(features.variables["case"].values, schema.get_notes(features), strict=True)
    ):
        warnings = [*calibration.warnings, *notes]
        defects, damage_index, is_conclusive = _select_defects(views[index], warnings)
        warnings = list(dict.fromkeys(warnings))
        case_evidence = {name: values[index] for name, values in evidence.items()}
        if defects or is_conclusive:
            detection = Detection(
                str(case_id), bool(defects), damage_index, 1.0, tuple(warnings), tuple(defects), case_evidence
            )
        else:
            detection = Detection(str(case_id), None, warnings=tuple(warnings), evidence=case_evidence)
        detections.append(detection)
    return detections


def classify_proposals(
    features: xr.Dataset, proposals: Sequence[list[Echo]], calibration: Calibration
) -> list[Detection]:
    """Return a detection from each case's ``proposals``: echoes of which a model gives only the times and score."""
    traces, envelopes = decode_traces(features), features.variables["envelope"].values
    echoes = [
        [_measure_echo(echo, envelope, trace, calibration) for echo in case_proposals if trace.validity]
        for case_proposals, envelope, trace in zip(proposals, envelopes, traces, strict=True)
    ]
    return classify_cases(
        features, [[ViewEchoes(calibration, *view)] for view in zip(traces, echoes, strict=True)], calibration
    )


def classify_slots(features: xr.Dataset, slots: Array, calibration: Calibration) -> list[Detection]:
    """Return detections from ``slots[case, slot, (start, end, probability)]``, with edges relative to the record."""
    start, end, probability = np.moveaxis(slots, -1, 0)
    start_us, end_us = calibration.setup.sampling.start_us + np.array([start, end], float) * calibration.record_us
    center_us, radius_us = (start_us + end_us) / 2, np.maximum(end_us - start_us - calibration.burst_us, 0) / 2
    rows = np.stack([center_us - radius_us, center_us + radius_us, probability / calibration.options.probability], -1)
    return classify_proposals(features, [[Echo(*slot) for slot in row] for row in rows.tolist()], calibration)


def localize_intervals(images: xr.Dataset, detections: Sequence[Detection], calibration: Calibration) -> list[Finding]:
    """List the candidates. An echo's arrival time is already its position, so ``images`` cannot refine it."""
    return [detection.to_finding() for detection in detections]


def _measure_echo(echo: Echo, envelope: Array, trace: TraceCalibration, calibration: Calibration) -> Echo:
    """Clip a significant ``echo`` to the gate, and add its reflection coefficient and direction."""
    if echo.score < 1:
        return echo
    near_us, far_us = (
        min(max(time_us, trace.gate_start_us), trace.gate_stop_us) for time_us in (echo.near_us, echo.far_us)
    )
    compressor, padding = calibration.compressor, calibration.compressor.burst_steps // 4
    window = envelope[
        max(compressor.get_step_index(near_us) - padding, 0) : compressor.get_step_index(far_us) + padding
    ]
    reflection = float(window.max() / trace.compute_dac(near_us, calibration))
    loss = estimate_section_loss(reflection, reflection, None)
    return Echo(near_us, far_us, echo.score, reflection, infer_direction(near_us, trace), loss)


def _select_defects(views: Sequence[ViewEchoes], warnings: list[str]) -> tuple[list[IntervalDefect], float, bool]:
    """Return the defects, worst first, the damage index, and whether their absence would rule out damage.

    One frequency that covers both sides is enough for that. Append to ``warnings``.
    """
    indications, is_conclusive = [], dict[float, bool]()
    for index, (band, trace, echoes) in enumerate(views):
        if index and band is views[index - 1].calibration and not (trace.validity or trace.side):
            continue  # The sides were not separated.
        is_covered = trace.validity == TraceValidity.FULL
        for echo in sorted(echoes, key=lambda echo: -np.nan_to_num(echo.reflection)):
            verdict = _classify_echo(echo, trace, band, warnings)
            is_covered &= verdict is not None
            if verdict:
                indications.append(Indication(echo.score, _make_defect(echo, trace, band), band))
        is_conclusive[band.burst_us] = is_conclusive.get(band.burst_us, True) and is_covered
    indications = _merge_frequencies(indications, len(is_conclusive))
    damage_index = max((indication.score for indication in indications), default=0.0)
    defects = [indication.defect for indication in indications if indication.score >= 1]
    defects.sort(key=lambda defect: (defect.section_loss_pct or 0, defect.reflection_pct or 0), reverse=True)
    # Drift grows with frequency, so a change without an echo must show at the lowest.
    valid = [view for view in views if view.trace.validity]
    longest_burst_us = max((view.calibration.burst_us for view in valid), default=0)
    changed = [view for view in valid if view.trace.change_index > 1 and view.calibration.burst_us == longest_burst_us]
    damage_index = max([damage_index, *(view.trace.change_index for view in changed)])
    if changed and not defects:
        warnings.append(
            "The tube has changed since the baseline, but no single echo shows where. Its whole range is listed."
        )
        for band, trace, _ in changed:
            start_us, stop_us = trace.gate_start_us, float(np.fmax(trace.gate_stop_us, trace.far_end_us))
            defects.append(_make_defect(Echo(start_us, stop_us, 1, nan, infer_direction(start_us, trace)), trace, band))
    return defects, damage_index, any(is_conclusive.values())


def _classify_echo(echo: Echo, trace: TraceCalibration, calibration: Calibration, warnings: list[str]) -> bool | None:
    """Return whether ``echo`` may be a defect, or None if a known feature may hide one. Append to ``warnings``."""
    feature = _match_feature(echo, trace, calibration)
    if feature and echo.is_weld is False and MIN_CANDIDATE_SCORE < echo.score < 1:
        warnings.append(f"The known {feature.kind} at {feature.at_mm:g} mm echoes unevenly, and may hide a defect.")
        return None
    if echo.is_weld is False or not (feature or echo.is_weld):
        return True
    if echo.score < 1:
        return False
    reflection_pct, stated_pct = 100 * echo.reflection, feature and feature.reflection_pct
    subject = "The echo" if isnan(reflection_pct) else f"The echo of {reflection_pct:.0f} %"
    limit_pct = calibration.options.feature_limit_pct or (SYMMETRIC_LIMIT_PCT if echo.is_weld else FEATURE_LIMIT_PCT)
    limit_pct = (1 + FEATURE_REFLECTION_TOLERANCE) * stated_pct if stated_pct else limit_pct
    if not feature:
        if trace.is_baseline_subtracted or not reflection_pct <= limit_pct:
            return True
        position_mm = trace.locate_echo_mm((echo.near_us + echo.far_us) / 2, echo.direction or Direction.AHEAD)
        warnings.append(
            f"{subject} at {position_mm:.0f} mm is axisymmetric, and is taken for a weld. Add it to specimen.features. "
            "If there is none, the wall has changed all round."
        )
        return False
    subject += f" from the known {feature.kind} at {feature.at_mm:g} mm"
    if reflection_pct > limit_pct:
        limit_name = "its reflection_pct" if stated_pct else "feature_limit_pct"
        warnings.append(f"{subject} exceeds {limit_name}, and is listed as a defect.")
        return True
    if echo.is_weld or (stated_pct and not isnan(reflection_pct)):
        warnings.append(f"{subject} is not listed as a defect.")
        return False
    warnings.append(
        f"{subject} is not listed as a defect, but may hide one. To rule that out, give the feature's reflection_pct, "
        "a baseline, or segments."
    )
    return None


def _match_feature(echo: Echo, trace: TraceCalibration, calibration: Calibration) -> TubeFeature | None:
    """Return the first known feature whose time window contains both edges of ``echo``."""
    for feature, start_us, stop_us in trace.compute_feature_windows(calibration):
        is_same_side = echo.direction * (feature.at_mm - trace.rings.midpoint_mm) >= 0
        if is_same_side and start_us < echo.near_us and echo.far_us < stop_us:
            return feature
    return None


def _merge_frequencies(indications: list[Indication], band_count: int) -> list[Indication]:
    """Merge the indications of one reflector at several frequencies.

    Their powers add, against the threshold that keeps the false-alarm rate of one frequency. The best indication
    gives the position, and each contributes to the section loss with the weight of its power.
    """
    if band_count == 1:
        return indications
    groups: list[list[Indication]] = []
    for indication in sorted(indications, key=lambda indication: -indication.score):
        for group in groups:
            first, other = group[0].defect, indication.defect
            gap_mm = max(first.start_mm - other.end_mm, other.start_mm - first.end_mm)
            is_near = 2 * gap_mm < max(first.burst_mm or 0, other.burst_mm or 0)
            if is_near and all(member.band is not indication.band for member in group):
                group.append(indication)
                break
        else:
            groups.append([indication])
    merged = []
    for group in groups:
        (score, defect, band), powers = group[0], np.array([member.score**2 for member in group])
        single_power = band.options.margin**2
        pooled_power = special.gammainccinv(band_count, max(np.exp(-single_power), 1e-300))
        score = max(score, float(np.sqrt(powers.sum() * single_power / pooled_power)))
        losses_pct = np.array([member.defect.section_loss_pct for member in group], float)
        if (weights := powers * np.isfinite(losses_pct)).any():
            loss_pct = float(np.average(np.nan_to_num(losses_pct), weights=weights))
            defect = replace(defect, section_loss_pct=loss_pct, severity=classify_severity(loss_pct, band.options))
        merged.append(Indication(score, defect, band))
    return merged


def _make_defect(echo: Echo, trace: TraceCalibration, calibration: Calibration) -> IntervalDefect:
    sampling, half_burst_us, direction = (
        calibration.setup.sampling,
        calibration.burst_us / 2,
        echo.direction or Direction.AHEAD,
    )
    start_mm, end_mm = sorted(trace.locate_echo_mm(time_us, direction) for time_us in (echo.near_us, echo.far_us))
    return IntervalDefect(
        start_mm,
        end_mm,
        get_sample_index(sampling, echo.near_us - half_burst_us),
        get_sample_index(sampling, echo.far_us + half_burst_us),
        None if isnan(echo.reflection) else 100 * min(echo.reflection, 1),
        echo.direction.side,
        trace.speed_mm_us * half_burst_us,
        None if isnan(echo.angle_deg) else echo.angle_deg,
        None if isnan(echo.section_loss) else 100 * echo.section_loss,
        None if isnan(echo.section_loss) else classify_severity(100 * echo.section_loss, calibration.options),
    )
