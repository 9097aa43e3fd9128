"""Defects as a user specifies them, and as a simulator records them in the truth."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import BeforeValidator, Discriminator, Field, PositiveFloat, Tag

from wavelocus.configs.base import Settings
from wavelocus.configs.setup import Setup
from wavelocus.configs.specimen import Tube
from wavelocus.errors import InputError
from wavelocus.findings import IntervalDefect, PointDefect
from wavelocus.physics.geometry import is_on_specimen
from wavelocus.simulation.distributions import CountWeights, draw_count

T = TypeVar("T")
DefectKind = Literal[
    "other", "hole", "notch", "corrosion", "mass", "delamination", "thinning", "crack", "weld", "protrusion", "point"
]
"""Stored datasets encode a kind by its position here, so a new kind goes last."""
ADDED_MATERIAL_KINDS = ("mass", "weld", "protrusion")
"""Their depth is their height above the surface."""
THROUGH_KINDS = ("hole", "crack")
"""Their depth is the thickness."""


@dataclass(frozen=True, kw_only=True)
class DefectProperties:
    """What a simulator knows about a defect besides its position. None is unknown or not applicable.

    Attributes
    ----------
    kind : str
        One of ``DefectKind``.
    size_mm : float
        The largest in-plane dimension on a plate, and the axial length on a tube.
    depth_mm, depth_pct : float
        The depth below the surface, or the height of added material; and that relative to the thickness.
    """

    kind: DefectKind = "other"
    size_mm: float | None = None
    depth_mm: float | None = None
    depth_pct: float | None = None


@dataclass(frozen=True, kw_only=True)
class TruePointDefect(DefectProperties, PointDefect):
    """A simulated defect of a plate or block: ``TruePointDefect(150, 250, kind="hole", size_mm=8)``."""

    orientation_deg: float | None = None
    """The direction of the long axis, from x towards y."""


@dataclass(frozen=True, kw_only=True)
class TrueIntervalDefect(DefectProperties, IntervalDefect):
    """A simulated defect of a tube: ``TrueIntervalDefect(700, 730, None, None, kind="corrosion", span_deg=90)``."""

    angle_deg: float | None = None
    """The centre round the circumference."""
    span_deg: float | None = None
    """The extent round the circumference."""
    section_loss_pct: float | None = None
    """The fraction of the cross-section that is lost."""


def _wrap_distance(value: Any) -> Any:
    return (value,) if isinstance(value, int | float | str) else value


class DefectSpec(Settings):
    """A defect that a user specifies. The simulator draws each omitted value at random."""

    kind: DefectKind | None = None
    at_mm: Annotated[tuple[float, ...], BeforeValidator(_wrap_distance)] | None = None
    """The centre: (x, y), or on a tube (distance,), which may be given as a bare number."""
    size_mm: float | None = Field(None, ge=0.01, le=10_000)
    """The largest in-plane dimension on a plate, and the axial length on a tube."""
    depth_mm: PositiveFloat | None = None
    """The depth below the surface, or the height of added material."""
    orientation_deg: float | None = None
    """On a plate, the direction of the long axis, from x towards y."""
    angle_deg: float | None = None
    """On a tube, the centre round the circumference."""
    span_deg: float | None = Field(None, gt=0, le=360)
    """On a tube, the extent round the circumference."""


def _is_count_list(value: Any) -> bool:
    return (
        isinstance(value, list | tuple) and bool(value) and not isinstance(value[0], Mapping | Settings | list | tuple)
    )


def _nest_cases(value: Any) -> Any:
    """Convert one defect, or one list of defects, to a list of cases."""
    value = [value] if isinstance(value, Mapping | DefectSpec) else value
    return value if isinstance(value, list | tuple) and value and isinstance(value[0], list | tuple) else [value]


SpecifiedDefects = Annotated[tuple[tuple[DefectSpec, ...], ...], BeforeValidator(_nest_cases)]
DefectsSetting = Annotated[
    Annotated[T, Tag("counts")] | Annotated[SpecifiedDefects, Tag("case")],
    Discriminator(lambda value: "counts" if _is_count_list(value) or np.isscalar(value) else "case"),
]
"""The ``defects`` setting, generic in the type of its numeric form.

A list of numbers sets the distribution of the defect count. A list of ``DefectSpec`` gives the defects of every case,
and a list of such lists gives those of consecutive cases, cyclically.
"""
Defects = DefectsSetting[CountWeights]
"""``DefectsSetting`` whose numbers are the fractions of cases with no defect, one, two and so on."""


def get_specified_defects(defects: tuple[Any, ...], index: int) -> tuple[DefectSpec, ...] | None:
    """Return the defects that the setting ``defects`` lists for case ``index``, or None if it is numeric."""
    return None if _is_count_list(defects) else defects[index % len(defects)]


def draw_defect_specs(defects: tuple[Any, ...], index: int, rng: np.random.Generator) -> tuple[DefectSpec, ...]:
    """Return the defects of case ``index`` for a setting of type ``Defects``. Numbers give empty specifications."""
    specs = get_specified_defects(defects, index)
    return (DefectSpec(),) * draw_count(defects, rng) if specs is None else specs


def list_specified_defects(defects: tuple[Any, ...]) -> list[DefectSpec]:
    """Return the defects of all cases that the setting ``defects`` lists."""
    return [] if _is_count_list(defects) else list(chain(*defects))


def validate_defects(
    defects: tuple[Any, ...],
    setup: Setup,
    kinds: Collection[DefectKind],
    unsupported_keys: Collection[str] = (),
    max_size_mm: float = np.inf,
) -> None:
    """Raise ``InputError`` unless each defect in the setting ``defects`` fits the specimen and the simulator."""
    shape = setup.specimen.shape
    other_shape_keys = ["orientation_deg"] if shape == "tube" else ["angle_deg", "span_deg"]
    for spec in list_specified_defects(defects):
        for key in (*other_shape_keys, *unsupported_keys):
            if getattr(spec, key) is not None:
                raise InputError(f"defects: this simulator has no {key} on a {shape}. Remove it.")
        if spec.kind and spec.kind not in kinds:
            raise InputError(f"defects: this simulator has no kind {spec.kind!r}. Choose from: {', '.join(kinds)}.")
        if spec.size_mm and spec.size_mm > max_size_mm:
            raise InputError(f"defects: size_mm {spec.size_mm:g} exceeds this simulator's limit, {max_size_mm:.3g}.")
        if spec.at_mm is not None:
            _validate_position(spec.at_mm, setup)
        if spec.depth_mm:
            _validate_depth(spec.depth_mm, spec.kind, setup)


def _validate_position(at_mm: tuple[float, ...], setup: Setup) -> None:
    specimen = setup.specimen
    if len(at_mm) != setup.positions_mm.shape[1]:
        form = "the distance along the tube" if isinstance(specimen, Tube) else "[x, y]"
        raise InputError(f"defects: at_mm is {list(at_mm)}. Give {form}.")
    if isinstance(specimen, Tube):
        is_inside = 0 < at_mm[0] < (specimen.length_mm or np.inf)
    else:
        is_inside = bool(is_on_specimen(specimen, np.array(at_mm)))
    if not is_inside:
        raise InputError(f"defects: at_mm {list(at_mm)} is not on the {specimen.shape}.")


def _validate_depth(depth_mm: float, kind: DefectKind | None, setup: Setup) -> None:
    key = "wall_mm" if isinstance(setup.specimen, Tube) else "thickness_mm"
    if (thickness_mm := getattr(setup.specimen, key, None)) is None:
        raise InputError(f"defects: depth_mm needs specimen.{key}. Add it to the study.")
    if depth_mm > thickness_mm and kind not in ADDED_MATERIAL_KINDS:
        raise InputError(f"defects: depth_mm {depth_mm:g} exceeds specimen.{key}, {thickness_mm:g}.")
    if depth_mm < thickness_mm and kind in THROUGH_KINDS:
        raise InputError(f"defects: a {kind} is as deep as specimen.{key}, {thickness_mm:g}. Remove its depth_mm.")
