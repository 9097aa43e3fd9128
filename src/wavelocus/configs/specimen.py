"""The specimen: a plate, a block or a tube."""

from collections.abc import Mapping
from functools import partial
from operator import not_
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveFloat,
    ValidationInfo,
    field_validator,
    model_validator,
)

from wavelocus.configs.base import Settings, format_suggestion, normalize_key, normalize_keys
from wavelocus.configs.materials import Material, Ply

SHAPES = ("plate", "tube", "block")
PLATE_FEATURE_KINDS = ("hole", "cutout", "stiffener")
TUBE_FEATURE_KINDS = ("weld", "support", "flange", "bend", "elbow", "branch", "tee", "clamp", "valve", "other")
CHOICE_ALIASES = {"pipe": "tube", "cut_out": "cutout"}
MAX_PLY_COUNT = 256
MAX_FEATURE_COUNT = 10_000
LAYUP_THICKNESS_TOLERANCE = 0.1
"""The greatest relative difference between a plate's ``thickness_mm`` and the sum of its plies."""


def _check_ascending(span: tuple[float, float]) -> tuple[float, float]:
    if span[0] >= span[1]:
        raise ValueError(f"should be [from, to] with the smaller number first, not [{span[0]:g}, {span[1]:g}]")
    return span


def _normalize_choice(key: str, choices: tuple[str, ...], value: Any) -> Any:
    """The mapping ``value``, with the entry ``key`` spelt as in ``choices``."""
    if not isinstance(value, Mapping):
        return value
    value = normalize_keys(value)
    if key not in value:
        raise ValueError(f"the key {key!r} is missing or misspelt. Add it, with one of: {', '.join(choices)}")
    choice = normalize_key(value[key]) if isinstance(value[key], str) else ""
    if (choice := CHOICE_ALIASES.get(choice, choice)) not in choices:
        listing, suggestion = f"Choose from: {', '.join(choices)}.", format_suggestion(choice, choices)
        raise ValueError(f"unknown {key} {choice!r}. {' '.join(dict.fromkeys([suggestion, listing]))}")
    return value | {key: choice}


def _check_area(corners: tuple[tuple[float, float], ...]) -> tuple[tuple[float, float], ...]:
    edges = zip(corners, corners[1:] + corners[:1], strict=True)
    if abs(sum(x0 * y1 - x1 * y0 for (x0, y0), (x1, y1) in edges)) < 1e-9:
        raise ValueError("encloses no area. List the corners in order around it")
    return corners


Span = Annotated[tuple[float, float], AfterValidator(_check_ascending)]
Outline = Annotated[tuple[tuple[float, float], ...], Field(min_length=3, max_length=1000)]


class Layup(Settings):
    """A stack of identical plies."""

    ply: Ply
    ply_thickness_mm: PositiveFloat
    angles_deg: tuple[float, ...] = Field(min_length=1, max_length=MAX_PLY_COUNT)
    """The fibre direction of every ply, from x towards y, starting at the bottom face."""


class Hole(Settings):
    """A round hole through the plate."""

    kind: Literal["hole"] = "hole"
    at_mm: tuple[float, float]
    diameter_mm: PositiveFloat


class Cutout(Settings):
    """A polygonal opening through the plate."""

    kind: Literal["cutout"] = "cutout"
    outline_mm: Annotated[Outline, AfterValidator(_check_area)]


class Stiffener(Settings):
    """An area in which the plate is thicker."""

    kind: Literal["stiffener"] = "stiffener"
    outline_mm: Annotated[Outline, AfterValidator(_check_area)]
    thickness_mm: PositiveFloat
    """What it adds to the plate's thickness."""


PlateFeature = Annotated[
    Hole | Cutout | Stiffener,
    Field(discriminator="kind"),
    BeforeValidator(partial(_normalize_choice, "kind", PLATE_FEATURE_KINDS)),
]


class Plate(Settings):
    shape: Literal["plate"] = "plate"
    is_y_depth: ClassVar[bool] = False
    material: Material | None = None
    """Nominal. Left out, the speeds come from the baseline alone."""
    layup: Layup | None = Field(default=None, exclude_if=not_)
    """The nominal plies of a laminate, in place of ``material``."""
    thickness_mm: PositiveFloat | None = Field(default=None, validate_default=True)
    """Of a laminate, by default the sum of its plies. If it differs from that sum, the plies are scaled to it."""
    x_mm: Span | None = None
    """The free edges across x; left out where they are out of range."""
    y_mm: Span | None = None
    """The free edges across y; left out where they are out of range."""
    outline_mm: Outline | None = None
    """The corners of a plate that is not a rectangle, in order around it."""
    features: tuple[PlateFeature, ...] = Field(default=(), max_length=MAX_FEATURE_COUNT, exclude_if=not_)
    """The holes, cut-outs and stiffeners of the undamaged plate."""

    @field_validator("thickness_mm")
    @classmethod
    def _resolve_thickness(cls, thickness_mm: float | None, info: ValidationInfo) -> float | None:
        if (layup := info.data.get("layup")) is None:
            return thickness_mm
        total_mm = round(len(layup.angles_deg) * layup.ply_thickness_mm, 9)
        if thickness_mm and abs(total_mm / thickness_mm - 1) > LAYUP_THICKNESS_TOLERANCE:
            raise ValueError(
                f"is {thickness_mm:g}, but the layup's {len(layup.angles_deg)} plies of {layup.ply_thickness_mm:g} mm "
                f"add up to {total_mm:g} mm. List every ply in angles_deg, including both halves of a symmetric layup"
            )
        return thickness_mm or total_mm

    @model_validator(mode="after")
    def _check_single_material(self) -> Self:
        if self.material and self.layup:
            raise ValueError("give material for an isotropic plate or layup for a laminate, not both")
        return self

    @model_validator(mode="after")
    def _check_feature_positions(self) -> Self:
        for axis, span in enumerate((self.x_mm, self.y_mm)):
            if not (edges := span or [corner[axis] for corner in self.outline_mm or ()]):
                continue
            low, high = min(edges), max(edges)
            for number, feature in enumerate(self.features, start=1):
                values = [point[axis] for point in ([feature.at_mm] if feature.kind == "hole" else feature.outline_mm)]
                if max(values) < low or min(values) > high:
                    raise ValueError(
                        f"features[{number}], a {feature.kind}, lies outside the plate, which spans {low:g} to "
                        f"{high:g} mm in {'xy'[axis]}. Give its position in millimetres"
                    )
        return self


class Block(Settings):
    """A solid that carries bulk waves at one speed; y is depth."""

    shape: Literal["block"] = "block"
    is_y_depth: ClassVar[bool] = True
    material: Material | None = None


class TubeFeature(Settings):
    """A known reflector."""

    kind: Annotated[str, AfterValidator(str.lower)] = Field(json_schema_extra={"enum": list(TUBE_FEATURE_KINDS)})
    """A study file is restricted to ``TUBE_FEATURE_KINDS``. The setup in a stored model may have any kind."""
    at_mm: float
    reflection_pct: float | None = Field(default=None, gt=0, le=100, exclude_if=not_)
    """Its echo when it is undamaged, relative to a free end's."""


class Tube(Settings):
    shape: Literal["tube"] = "tube"
    is_y_depth: ClassVar[bool] = False
    material: Material | None = None
    outer_diameter_mm: PositiveFloat
    wall_mm: PositiveFloat | None = None
    length_mm: PositiveFloat | None = None
    features: tuple[TubeFeature, ...] = ()
    """Known reflectors, which are not reported as defects."""

    @model_validator(mode="after")
    def _check_wall(self) -> Self:
        if self.wall_mm and 2 * self.wall_mm >= self.outer_diameter_mm:
            raise ValueError("wall_mm must be less than half of outer_diameter_mm. Give both in millimetres")
        return self


Specimen = Annotated[
    Plate | Block | Tube, Field(discriminator="shape"), BeforeValidator(partial(_normalize_choice, "shape", SHAPES))
]
