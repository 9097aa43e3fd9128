"""The settings of the full-wave simulator."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat

from wavelocus.simulation.defects import DefectKind, Defects
from wavelocus.simulation.distributions import Range
from wavelocus.simulation.instrument import InstrumentSettings


class FullwaveSettings(InstrumentSettings):
    """A pair is a range, from which each case draws uniformly."""

    defects: Defects = (0.1, 0.8, 0.1)
    kinds: tuple[DefectKind, ...] = ()
    """Those of drawn defects. By default the usual ones of the specimen."""
    size_mm: tuple[PositiveFloat, PositiveFloat] | None = None
    """Of drawn defects. By default it depends on the kind and the wavelength."""
    depth_pct: tuple[PositiveFloat, PositiveFloat] = (25, 65)
    disc_mm: float = Field(7, gt=0, le=100)
    """The diameter of a plate's transducers."""
    disc_thickness_mm: float = Field(0.25, ge=0, le=5)
    """At 0, the discs neither load nor stiffen the plate."""
    loss_factor: float | None = Field(None, ge=0, le=0.2)
    """The ratio of the imaginary to the real part of all moduli. By default a metal's or a laminate's."""
    temperature_change_k: tuple[float, float] = (-5, 5)
    """From the temperature at which the material has its stated constants."""
    speed_change_per_k: float = Field(-2e-4, ge=-0.01, le=0.01)
    """The relative change of the bulk speeds."""
    baseline_count: int = Field(3, ge=1, le=100)
    """The number of baseline records. They are evenly spaced over ``temperature_change_k``."""
    snr_db: Range = (50, 60)
    """Relative to each trace's peak."""
    gain_error_pct: float = Field(3, ge=0, le=50)
    trigger_error_cycles: float = Field(0.01, ge=0, le=1)
    transducer_gain_pct: float = Field(10, ge=0, le=50)
    """The spread of the sensors' or segments' fixed gains."""
    specimen: NonNegativeInt = 0
    """The seed of the fixed gains."""
    refinement: float = Field(1, ge=1, le=8)
    """Divides the size of the elements."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
