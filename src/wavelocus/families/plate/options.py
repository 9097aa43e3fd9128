"""The options of the plate methods. All methods use one class, so that they share stored features."""

from typing import Annotated, Self

from pydantic import Field, PositiveFloat, model_validator

from wavelocus.configs.base import Settings


class PlateOptions(Settings):
    band_khz: tuple[PositiveFloat, PositiveFloat] | None = None
    """A pass band narrower than the one that follows from the burst."""
    gate_us: tuple[float, float] | None = None
    """The part of the record to use. By default it ends once the slowest echo from the region can have arrived."""
    steadiness_pct: Annotated[float, Field(gt=0, le=100)] | None = None
    """How much an undamaged structure's signals may change beyond gain, trigger and temperature. By default it follows
    from the spread of the baseline records."""
    max_defects: Annotated[int, Field(ge=1, le=6)] = 3
    """The maximum number of defects that ``likelihood`` and ``unet`` list for a case."""
    window_us: PositiveFloat | None = None
    """The width of an ellipse (Eq. 8); by default a quarter of the burst."""
    path: tuple[str, str] | None = None
    """The path that ``single-path`` images; by default the most reliable."""

    @model_validator(mode="after")
    def _check_intervals(self) -> Self:
        for name in ("band_khz", "gate_us"):
            if (interval := getattr(self, name)) and interval[0] >= interval[1]:
                raise ValueError(f"{name} must be [low, high]")
        return self
