"""The settings of the scattering-envelope model."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, model_validator

from wavelocus.configs.base import normalize_key, normalize_keys
from wavelocus.simulation.defects import Defects
from wavelocus.simulation.distributions import CountWeights, Deviation, Range
from wavelocus.simulation.instrument import InstrumentSettings

Percent = Annotated[float, Field(gt=-50, lt=50)]
MAX_RADIUS_MM = 100
Radius = Annotated[float, Field(ge=0.01, le=MAX_RADIUS_MM)]
Decibels = Annotated[float, Field(ge=-40, le=300)]

PAPER_PRESET = {
    "waves": "constant",
    "bounces": 0,
    "defects": (0, 1),
    "flaws": ("hole",),
    "radius_mm": (2, 4),
    "margin_mm": 20,
    "clutter": (0.3, 0.3),
    "clutter_density": 0.1,
    "clutter_after": "direct",
    "speed_error_pct": 0.2,
    "echo_error_us": 0.2,
    "drift_pct": 0,
    "snr_db": (40, 40),
    "lost_paths": (1,),
}
"""One hole and one packet on each path. The paper gives no errors, so clutter is fitted to its 19 mm error."""


class SemSettings(InstrumentSettings):
    """The defaults are the realistic setting. A pair is a range, from which each case draws uniformly."""

    preset: Literal["realistic", "paper"] = "realistic"
    """The source of the defaults for all other settings."""
    waves: Literal["lamb", "constant"] = "lamb"
    """Dispersive A0 and S0 through disc transducers, or one ideal mode at the speeds under ``wave``."""
    specimen: NonNegativeInt = 0
    """The seed of the true speeds, mode amplitudes, losses, transducers and the baseline's noise."""
    bounces: int = Field(2, ge=0, le=2)
    """The maximum number of edge reflections of a ray."""
    defects: Defects = (0.05, 0.8, 0.15)
    """The fractions of cases with no defect, one, two and so on; or the defects themselves."""
    flaws: tuple[Literal["hole", "thinning", "crack"], ...] = Field(("hole", "thinning", "crack"), min_length=1)
    radius_mm: tuple[Radius, Radius] = (1.5, 8)
    """Of a hole. A thinning is up to twice as wide, and a crack up to twice as long."""
    margin_mm: NonNegativeFloat = 15
    """The minimum distance of a defect from the sensors and from the border of the image."""
    mie: bool = True
    """If false, a defect scatters the same power isotropically."""
    clutter: Range = (0.05, 0.4)
    """The RMS amplitude of clutter packets, relative to the defect's RMS echo over the paths."""
    clutter_density: float = Field(2, ge=0, le=10)
    """The number of clutter packets per burst duration."""
    clutter_after: Literal["direct", "echo"] = "echo"
    echo_error_db: Deviation = 2
    """Standard deviation of an echo's amplitude, by path and mode."""
    speed_error_pct: Deviation = 0.3
    """Standard deviation of the echoes' speed, by path."""
    speed_bias_pct: tuple[Percent, Percent] = (0, 0)
    """The excess of the direct wave's speed over the echoes' speed, the same on all paths."""
    echo_error_us: Deviation = 0
    """Standard deviation of an echo's delay, by path."""
    drift_pct: Deviation = 0.02
    """Standard deviation of all speeds between baseline and case, due to temperature."""
    gain_error_pct: Deviation = 5
    trigger_error_us: Deviation = 0.15
    snr_db: tuple[Decibels, Decibels] = (28, 55)
    """A trace's mean power over that of its white noise."""
    lost_paths: CountWeights = (0.9, 0.1)
    """The fractions of cases in which no path, one, two and so on, chosen at random, recorded nothing."""
    dead_paths: tuple[str, ...] = ()
    """Paths that never record, such as 2-3."""

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, values: Any) -> Any:
        given = normalize_keys(values)
        return PAPER_PRESET | given if normalize_key(given.get("preset")) == "paper" else given
