"""Plausibility of every length in a study. The usual mistake is a length in metres."""

from collections.abc import Iterator, Sequence
from math import inf

import numpy as np

from wavelocus.configs import limits
from wavelocus.configs.setup import Setup
from wavelocus.configs.specimen import Hole, Plate, Specimen, Tube
from wavelocus.configs.study import Inspection, StudyFile
from wavelocus.errors import InputError
from wavelocus.physics.geometry import get_image_bounds, is_on_specimen

THICKNESS_RANGE_MM = (0.05, 1000)
PLY_THICKNESS_RANGE_MM = (0.01, 50)
DIAMETER_RANGE_MM = (2, 20_000)
TUBE_LENGTH_RANGE_MM = (50, 1e6)
PLATE_SIZE_RANGE_MM = (5, 1e5)
FEATURE_SIZE_RANGE_MM = (0.2, 1e5)
MIN_FEATURE_DISTANCE_MM = 20
"""If all of a tube's features are this near its end, their positions are in metres."""
MIN_PHASE_SPEED_M_S = 500
"""Gives the shortest plausible wavelength. Only the bending wave of a foil or a plastic is slower."""
MAX_REQUIRED_EXTENT_MM = 20
"""Caps that wavelength, so that a frequency typed in MHz is not reported as a wrong length."""
AXES = ("x_mm", "y_mm")


def check_specimen(specimen: Specimen) -> None:
    """Check the specimen's dimensions and the positions of its features."""
    for key, length_mm, range_mm in _list_dimensions(specimen):
        _check_range(f"specimen.{key}", length_mm, range_mm)
    if isinstance(specimen, Tube):
        for number, feature in enumerate(specimen.features, 1):
            _check_on_specimen(f"specimen.features[{number}].at_mm", [feature.at_mm], specimen)
        farthest_mm = max((abs(feature.at_mm) for feature in specimen.features), default=0)
        min_distance_mm = min(MIN_FEATURE_DISTANCE_MM, specimen.outer_diameter_mm / 2)
        _check_range("specimen.features: the largest `at_mm`", farthest_mm, (min_distance_mm, inf))


def check_study(study: Inspection) -> None:
    """Check the specimen, the sensors, the region and the entries' lengths. This needs no data file."""
    specimen = study.specimen
    for name, position in study.sensors_mm.items():
        _check_on_specimen(f"sensors_mm.{name}", position, specimen)
    check_specimen(specimen)
    wavelength_mm = min(study.wave.speed_m_s or inf, MIN_PHASE_SPEED_M_S) / study.excitation.frequency_khz
    wavelength_mm = min(wavelength_mm, MAX_REQUIRED_EXTENT_MM)
    if len({len(position) for position in study.sensors_mm.values()}) == 1:
        # A tube's rings may be a quarter of a wavelength apart, which gives the wave a direction.
        min_extent_mm = wavelength_mm / (4 if isinstance(specimen, Tube) else 1)
        _check_range("sensors_mm: their extent", _get_extent_mm(list(study.sensors_mm.values())), (min_extent_mm, 1e6))
    for key in AXES:
        if span := getattr(study.region, key):
            _check_range(f"region.{key}: its extent", span[1] - span[0], (wavelength_mm, inf))
            if (edges := getattr(specimen, key, None)) and (span[0] >= edges[1] or span[1] <= edges[0]):
                raise InputError(
                    f"region.{key}: {list(span)} is off the plate, which lies within `specimen.{key}` {list(edges)}. "
                    "Give both in millimetres, from the same origin."
                )
    for key in ("recordings", "baseline") if isinstance(study, StudyFile) else ():
        for entry in getattr(study, key) or ():
            if isinstance(entry.length_mm, int | float):
                _check_range(f"{key}: `length_mm`", entry.length_mm, TUBE_LENGTH_RANGE_MM)


def check_image_size(setup: Setup) -> None:
    if isinstance(setup.specimen, Tube):
        return
    sides = np.ptp(get_image_bounds(setup), axis=1)
    fix = f"It is {sides[0]:g} × {sides[1]:g} mm: check that, then raise `region.step_mm` or narrow `region`."
    limits.check_limit(np.prod(sides / setup.region.step_mm + 1), limits.MAX_PIXELS, "pixels in the image", fix)
    _check_range("region.step_mm", setup.region.step_mm, (0, sides.max() or inf))


def _list_dimensions(specimen: Specimen) -> Iterator[tuple[str, float | None, tuple[float, float]]]:
    """The key, the value and the plausible range of each."""
    if isinstance(specimen, Tube):
        yield "outer_diameter_mm", specimen.outer_diameter_mm, DIAMETER_RANGE_MM
        yield "wall_mm", specimen.wall_mm, THICKNESS_RANGE_MM
        yield "length_mm", specimen.length_mm, TUBE_LENGTH_RANGE_MM
    elif isinstance(specimen, Plate):
        if specimen.layup:
            yield "layup.ply_thickness_mm", specimen.layup.ply_thickness_mm, PLY_THICKNESS_RANGE_MM
        yield "thickness_mm", specimen.thickness_mm, THICKNESS_RANGE_MM
        for key in (*AXES, "outline_mm"):
            yield f"{key}: its extent", _get_extent_mm(getattr(specimen, key)), PLATE_SIZE_RANGE_MM
        for number, feature in enumerate(specimen.features, 1):
            key = f"features[{number}]"
            yield f"{key}.diameter_mm", getattr(feature, "diameter_mm", None), FEATURE_SIZE_RANGE_MM
            yield f"{key}.thickness_mm", getattr(feature, "thickness_mm", None), THICKNESS_RANGE_MM
            yield f"{key}.outline_mm: its extent", _get_extent_mm(getattr(feature, "outline_mm", None)), (1, 1e5)
        centres_mm = [feature.at_mm for feature in specimen.features if isinstance(feature, Hole)]
        yield "features: the extent of the holes' `at_mm`", _get_extent_mm(centres_mm), (1, inf)


def _get_extent_mm(points_mm: Sequence[float | Sequence[float]] | None) -> float:
    """The longest side of the points' bounding box."""
    return float(np.ptp(np.array(points_mm), axis=0).max()) if points_mm else 0


def _check_range(subject: str, length_mm: float | None, range_mm: tuple[float, float]) -> None:
    """A length of None or zero is one that the study does not state."""
    low, high = range_mm
    if not length_mm or low <= length_mm <= high:
        return
    bound = (
        f"below the plausible minimum of {low:.3g}" if length_mm < low else f"above the plausible maximum of {high:g}"
    )
    hint = " It seems to be in metres: multiply it by 1000." if low <= 1000 * length_mm <= high else ""
    raise InputError(f"{subject} is {length_mm:g} mm, {bound} mm.{hint} Give every length in millimetres.")


def _check_on_specimen(key: str, position_mm: Sequence[float], specimen: Specimen) -> None:
    """A position with the wrong number of coordinates passes, since ``Setup`` reports it."""
    if isinstance(specimen, Tube):
        if len(position_mm) == 1 and specimen.length_mm and not 0 <= position_mm[0] <= specimen.length_mm:
            raise InputError(
                f"{key}: {position_mm[0]:g} is off the tube, which is {specimen.length_mm:g} mm long. "
                "Give both it and `specimen.length_mm` in millimetres, from the same end."
            )
    elif len(position_mm) == 2 and not is_on_specimen(specimen, np.array(position_mm)):
        edge_keys = ("outline_mm",) if getattr(specimen, "outline_mm", None) else AXES
        spans = [(name, getattr(specimen, name)) for name in edge_keys if getattr(specimen, name)]
        edges = " and ".join(f"`specimen.{name}` {np.array(span).tolist()}"[:120] for name, span in spans)
        raise InputError(
            f"{key}: [{position_mm[0]:g}, {position_mm[1]:g}] is off the plate, which lies within {edges}. "
            "Give both in millimetres, from the same origin."
        )
