"""Transducer rings on a tube: travel distances, and the group speeds of the modes that they excite."""

from typing import Any, NamedTuple

import numpy as np

from wavelocus.configs.setup import Sampling, Setup
from wavelocus.configs.specimen import Tube
from wavelocus.errors import InputError
from wavelocus.physics import tube as dispersion

DEFAULT_MODE = "T(0,1)"
HALF_BANDWIDTH = 0.7
"""Half of the burst's -3 dB bandwidth, in cycles per burst duration."""


class Rings(NamedTuple):
    """The axial positions of a path's source and receiver. They are equal in pulse-echo."""

    source_mm: float
    receiver_mm: float

    @property
    def gap_mm(self) -> float:
        return abs(self.source_mm - self.receiver_mm)

    @property
    def midpoint_mm(self) -> float:
        return (self.source_mm + self.receiver_mm) / 2

    def compute_travel_mm(self, position_mm: Any) -> Any:
        """Return the distance from the source via a reflector at ``position_mm`` to the receiver."""
        return abs(position_mm - self.source_mm) + abs(position_mm - self.receiver_mm)

    def locate_reflector_mm(self, travel_mm: Any, direction: int = 1) -> Any:
        """Invert ``compute_travel_mm`` (Eq. 10). ``direction`` is 1 ahead of the rings and -1 behind them."""
        return self.midpoint_mm + direction * travel_mm / 2


def list_rings(setup: Setup) -> list[Rings]:
    return [Rings(setup.sensors_mm[source][0], setup.sensors_mm[receiver][0]) for source, receiver in setup.ring_paths]


def index_ring_paths(setup: Setup) -> list[int]:
    """Return, for each path, the index of its rings' path in ``setup.merge_segments()``."""
    return list(map(setup.merge_segments().paths.index, setup.merged_paths))


def split_frequencies(setup: Setup) -> list[tuple[Setup, list[int]]]:
    """Return the setup of each frequency and the indices of its paths, ``excitation.frequency_khz`` first."""
    apertures, default_khz = setup.apertures, setup.excitation.frequency_khz
    indices: dict[float, list[int]] = {default_khz: []}
    for index, (source, _) in enumerate(setup.paths):
        indices.setdefault(apertures[source].frequency_khz or default_khz, []).append(index)
    bands = []
    for frequency_khz, rows in indices.items():
        excitation = setup.excitation.model_copy(update={"frequency_khz": frequency_khz})
        paths = tuple(setup.paths[row] for row in rows)
        bands += [(setup.model_copy(update={"paths": paths, "excitation": excitation}), rows)] * bool(rows)
    return bands


def get_tube(setup: Setup) -> Tube:
    if not isinstance(setup.specimen, Tube):
        raise InputError(f"specimen.shape: this needs a tube, not a {setup.specimen.shape}.")
    return setup.specimen


def compute_nominal_speed(setup: Setup) -> float | None:
    """Return ``wave.speed_m_s``, else the mode's group speed, in mm/µs. Return None if the material is unknown."""
    tube, mode = get_tube(setup), dispersion.ModeName.parse(setup.wave.mode or DEFAULT_MODE)
    if setup.wave.speed_m_s:
        return setup.wave.speed_m_s / 1000
    if tube.material is None:
        return None
    if mode == ("T", 1):
        return tube.material.shear_m_s / 1000
    speed = float(dispersion.compute_speeds(str(mode), setup.excitation.frequency_mhz, tube).group)
    if np.isnan(speed):
        raise InputError(
            f"wave.mode: {mode} does not propagate in this tube at {setup.excitation.frequency_khz:g} kHz. "
            "`wavelocus dispersion` lists the modes that do."
        )
    return speed


def compute_secondary_speed_ranges(setup: Setup) -> list[tuple[float, float]]:
    """Return the minimum and maximum group speed, over the burst's band, of each other mode of the same family.

    A ring excites these modes together with its own, and every reflector converts part of its echo into them.
    """
    tube, excitation = get_tube(setup), setup.excitation
    mode = dispersion.ModeName.parse(setup.wave.mode or DEFAULT_MODE)
    if tube.material is None or tube.wall_mm is None:
        return []
    offsets = np.linspace(-HALF_BANDWIDTH, HALF_BANDWIDTH, 5) / max(excitation.cycles, 1)
    curves = dispersion.compute_curves(excitation.frequency_mhz * (1 + offsets), tube)
    others = [curve.group for name, curve in curves.items() if name != str(mode) and name[0] == mode.family]
    return [(float(group.min()), float(group.max())) for group in others if np.isfinite(group).all()]


def get_sample_index(sampling: Sampling, time_us: float) -> int:
    """Return the index of the recorded sample nearest to ``time_us``."""
    return min(max(round((time_us - sampling.start_us) / sampling.step_us), 0), sampling.samples - 1)
