"""Warnings for a baseline that contradicts the study's geometry or material."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from wavelocus.configs.setup import Setup
from wavelocus.configs.specimen import Plate
from wavelocus.families.plate.propagation import ModeParameters, PropagationModel
from wavelocus.physics import lamb
from wavelocus.schema import Array

SPEED_TOLERANCE = 0.06
"""The relative difference from handbook speeds that real specimens stay within."""


def explain_length_errors(setup: Setup, lengths_mm: Array, excess_mm: Array, tolerance_mm: float) -> list[str]:
    """Warnings for swapped channels or one misplaced sensor, if these explain every path that misfits its length.

    Otherwise the list is empty, and the error is attributed to the propagation model.
    """
    names, apparent_mm, warnings = setup.path_names, lengths_mm + excess_mm, []
    all_outliers = outliers = list(np.flatnonzero(np.abs(excess_mm) > tolerance_mm))
    for a, b in combinations(all_outliers, 2):
        is_swap = np.allclose(apparent_mm[[a, b]], lengths_mm[[b, a]], atol=tolerance_mm, rtol=0.03)
        if is_swap and {a, b} <= set(outliers):
            outliers = [path for path in outliers if path not in (a, b)]
            warnings.append(
                f"Paths {names[a]} and {names[b]} seem swapped: each has the other's arrivals. "
                "They count for the verdict, but not for positions."
            )
    if warnings and 2 * len(all_outliers) >= len(lengths_mm):
        return []  # Among so many outliers, two may match each other's lengths by chance.
    if not outliers:
        return warnings
    for sensor in setup.sensors_mm if len(lengths_mm) >= len(outliers) + 3 else ():
        sensor_paths = {path for path, pair in enumerate(setup.paths) if sensor in pair}
        if set(outliers) <= sensor_paths and 2 * len(outliers) >= len(sensor_paths):
            details = (f"{names[i]} is {apparent_mm[i]:.0f} mm long and not {lengths_mm[i]:.0f} mm" for i in outliers)
            return [
                *warnings,
                f"Sensor {sensor} may be misplaced or wired to another channel: by its arrivals, path "
                f"{', '.join(details)}. Check sensors_mm. Such a path counts for the verdict, but not for positions.",
            ]
    return []


def check_nominal_speeds(
    setup: Setup, model: PropagationModel, nominal_modes: Sequence[ModeParameters]
) -> Iterator[str]:
    """A warning for each visible mode whose speed is inconsistent with the study's material and thickness."""
    plate, centre_mhz = setup.specimen, setup.excitation.frequency_mhz
    if not (isinstance(plate, Plate) and plate.material and plate.thickness_mm):
        return
    nominal, visible = {mode.name: mode.speed_mm_us for mode in nominal_modes}, model.visible_modes
    deviating = [mode for mode in visible if abs(mode.speed_mm_us / nominal[mode.name] - 1) > SPEED_TOLERANCE]
    for mode in deviating:
        advice = "Check specimen.material, specimen.thickness_mm and sensors_mm."
        # The speed of S0 barely depends on thickness, so if it is correct, that of A0 gives the thickness.
        if mode.name == "A0" and len(visible) == 2 and len(deviating) == 1:
            factors = np.geomspace(0.03, 30, 240)
            speeds = lamb.speeds("A0", centre_mhz * factors, plate.material, plate.thickness_mm).group
            thickness_mm = plate.thickness_mm * factors[np.argmax(speeds >= min(mode.speed_mm_us, speeds.max()))]
            advice = f"Check specimen.thickness_mm: the plate behaves as one of {thickness_mm:.2g} mm."
        yield (
            f"{mode.name} travels at {mode.speed_mm_us * 1000:.0f} m/s in the baseline, not at the "
            f"{nominal[mode.name] * 1000:.0f} m/s that the study implies; the baseline's speed is used. {advice}"
        )
