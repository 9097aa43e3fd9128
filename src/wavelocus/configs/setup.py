"""A setup: everything about an inspection but the signals."""

import re
from collections.abc import Mapping
from operator import not_
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from wavelocus.configs import limits
from wavelocus.configs.base import Settings, normalize_key, normalize_keys
from wavelocus.configs.materials import Speed
from wavelocus.configs.specimen import Span, Specimen

Pair = tuple[str, str]


def _normalize_positions(sensors: Any) -> Any:
    """Names as text, and a tube's bare distances as positions of one coordinate."""
    if not isinstance(sensors, Mapping):
        return sensors
    normalize_keys(sensors)
    return {
        str(name): (position,) if isinstance(position, int | float | str) else position
        for name, position in sensors.items()
    }


Sensors = Annotated[
    dict[str, tuple[float, ...]],
    Field(min_length=1, max_length=limits.MAX_SENSORS),
    BeforeValidator(_normalize_positions, json_schema_input_type=dict[str, tuple[float, float] | float]),
]
SegmentCount = Annotated[int, Field(ge=2, le=64, strict=True)]


class Aperture(NamedTuple):
    """The part of a ring that a name in a path stands for. On a plate or a block it is the whole sensor."""

    ring: str
    """A key of ``sensors_mm``."""
    position_mm: tuple[float, ...]
    angle_deg: float = 0
    """Of its centre."""
    span_deg: float = 360
    frequency_khz: float | None = None
    """Of a source such as ``A@24kHz``, which replaces ``excitation.frequency_khz`` on its paths."""
    side: int = 0
    """1 for a receiver such as ``A@ahead`` and -1 for ``A@behind``, whose echoes the instrument has separated."""


SIDES = {"ahead": 1, "behind": -1}
_QUALIFIED_NAME = re.compile(r"(.+?)\s*@\s*(?:(ahead|behind)|(\d{1,6}(?:\.\d{1,6})?)\s*khz)", re.IGNORECASE)


def split_qualifier(name: str) -> tuple[str, float | None, int]:
    """The sensor, the frequency in kHz and the side in a name such as ``A``, ``A@24kHz`` or ``A@behind``."""
    if not (parts := _QUALIFIED_NAME.fullmatch(name.strip())) or (parts[3] and not float(parts[3])):
        return name, None, 0
    return parts[1], float(parts[3]) if parts[3] else None, SIDES.get((parts[2] or "").lower(), 0)


def join_qualifier(sensor: str, frequency_khz: float | None = None, side: int = 0) -> str:
    """The inverse of ``split_qualifier``."""
    if side:
        return f"{sensor}@{'ahead' if side > 0 else 'behind'}"
    return f"{sensor}@{frequency_khz:g}kHz" if frequency_khz else sensor


def make_apertures(sensors_mm: Mapping[str, tuple[float, ...]], segment_count: int | None) -> dict[str, Aperture]:
    """Every name that a path may use: the sensors, then the segments ``A1``, ``A2``, … of each ring ``A``."""
    apertures = {name: Aperture(name, position) for name, position in sensors_mm.items()}
    if segment_count:
        span_deg, keys = 360 / segment_count, set(map(normalize_key, apertures))
        for ring, position in sensors_mm.items():
            for index in range(segment_count):
                if normalize_key(name := f"{ring}{index + 1}") in keys:
                    raise ValueError(
                        f"segment_count: segment {index + 1} of ring {ring!r} would be named {name!r}, which is "
                        "already a ring or a segment. List only the rings in sensors_mm, and name them with letters"
                    )
                keys.add(normalize_key(name))
                apertures[name] = Aperture(ring, position, index * span_deg, span_deg)
    return apertures


class Excitation(Settings):
    """The tone burst."""

    frequency_khz: PositiveFloat
    cycles: float = Field(ge=0.5, le=1000)
    window: Literal["hann", "none"] = "hann"

    @property
    def frequency_mhz(self) -> float:
        return self.frequency_khz / 1000

    @property
    def duration_us(self) -> float:
        return self.cycles / self.frequency_mhz


class Sampling(Settings):
    """The time axis, with zero at the start of the drive burst."""

    start_us: float = 0
    step_us: PositiveFloat
    samples: PositiveInt

    @property
    def time_us(self) -> NDArray[np.float64]:
        return np.arange(self.samples, dtype=np.float64) * self.step_us + self.start_us


class PathSpeed(Settings):
    """The speed along one path, in either direction."""

    path: Pair
    speed_m_s: Speed


class Wave(Settings):
    """Overrides for what is otherwise found from the material and the baseline."""

    mode: Annotated[str, AfterValidator(lambda mode: mode.upper().replace(" ", ""))] | None = None
    """Such as A0, S0 or T(0,1)."""
    speed_m_s: Speed | None = None
    """One constant speed, in place of the material's curves."""
    path_speeds: tuple[PathSpeed, ...] = ()
    delay_us: float | None = None
    """The delay of the transducers and electronics."""


class Region(Settings):
    """The area to image. Sides left out are the plate's."""

    x_mm: Span | None = None
    y_mm: Span | None = None
    step_mm: PositiveFloat = 1


class Setup(Settings):
    specimen: Specimen
    sensors_mm: Sensors
    """Name to (x, y); on a tube, name to (distance,)."""
    paths: tuple[Pair, ...]
    """(source, receiver) names, in the order of the waveforms' ``path``."""
    excitation: Excitation
    sampling: Sampling
    wave: Wave = Wave()
    region: Region = Region()
    segment_count: SegmentCount | None = Field(default=None, exclude_if=not_)
    """On a tube, the number of equal segments on which each ring receives. If absent, it is not in a stored key."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        coordinates, form = (1, "its distance along the tube") if self.specimen.shape == "tube" else (2, "[x, y]")
        for name, position in self.sensors_mm.items():
            if len(position) != coordinates:
                raise ValueError(f"sensors_mm.{name}: give {form}, with decimal points, not {list(position)}")
        if unknown := {name for path in self.paths for name in path} - set(self.apertures):
            raise ValueError(f"sensors_mm: the paths use sensor {min(unknown)!r}. Add its position")
        apertures = self.apertures
        for source, receiver in self.paths:
            if apertures[source].side or apertures[receiver].frequency_khz:
                raise ValueError(
                    f"path {source}-{receiver}: a frequency belongs to the source and a side to the receiver, as in "
                    "[A@24kHz, A@ahead]"
                )
        return self

    @property
    def apertures(self) -> dict[str, Aperture]:
        """The ring, position and angular span of every sensor and segment, by the name that ``paths`` uses."""
        apertures = make_apertures(self.sensors_mm, self.segment_count)
        names = {name for path in self.paths for name in path} if self.specimen.shape == "tube" else set()
        for name in sorted(names - apertures.keys()):
            sensor, frequency_khz, side = split_qualifier(name)
            if sensor in apertures:
                apertures[name] = apertures[sensor]._replace(frequency_khz=frequency_khz, side=side)
        return apertures

    @property
    def ring_paths(self) -> list[Pair]:
        """For each path, its source's and receiver's keys in ``sensors_mm``: a segment is replaced by its ring."""
        apertures = self.apertures
        return [(apertures[source].ring, apertures[receiver].ring) for source, receiver in self.paths]

    @property
    def merged_paths(self) -> list[Pair]:
        """As ``ring_paths``, but a source keeps its frequency and a receiver its side."""
        names = {
            name: join_qualifier(each.ring, each.frequency_khz, each.side) for name, each in self.apertures.items()
        }
        return [(names[source], names[receiver]) for source, receiver in self.paths]

    def merge_segments(self) -> Self:
        """The setup of whole rings, with each of ``merged_paths`` once."""
        return self.model_copy(update={"paths": tuple(dict.fromkeys(self.merged_paths)), "segment_count": None})

    @property
    def positions_mm(self) -> NDArray[np.float64]:
        """A row for each sensor."""
        return np.array(list(self.sensors_mm.values()), dtype=np.float64)

    @property
    def pairs(self) -> NDArray[np.intp]:
        """A row for each path: its source's and receiver's rows in ``positions_mm``."""
        row = {name: index for index, name in enumerate(self.sensors_mm)}
        return np.array([(row[source], row[receiver]) for source, receiver in self.ring_paths], dtype=np.intp)

    @property
    def path_names(self) -> list[str]:
        """Each path as messages and reports write it."""
        return [f"{source}-{receiver}" for source, receiver in self.paths]
