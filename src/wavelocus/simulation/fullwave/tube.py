"""A study's tube as a structure, with rings of transducers and defects."""

from functools import partial

import numpy as np

from wavelocus.configs.setup import Aperture, Setup
from wavelocus.configs.specimen import Tube
from wavelocus.errors import InputError
from wavelocus.physics.elasticity import get_layers
from wavelocus.physics.tube import ModeName, compute_speeds
from wavelocus.schema import Array
from wavelocus.simulation.defects import DefectKind, DefectSpec, TrueIntervalDefect
from wavelocus.simulation.distributions import draw_uniform
from wavelocus.simulation.fullwave.flaws import (
    NOTCH_WIDTH_MM,
    STEEL,
    draw_depth_mm,
    get_notch_width_mm,
    list_corrosion_steps,
    thin_wall,
)
from wavelocus.simulation.fullwave.model import Model
from wavelocus.simulation.fullwave.section import Operator, ThicknessBasis, U, V, Wall
from wavelocus.simulation.fullwave.settings import FullwaveSettings
from wavelocus.simulation.fullwave.structure import (
    Area,
    Patch,
    Structure,
    Transducer,
    make_circle,
    make_sector,
    remove_wall,
)

KINDS: tuple[DefectKind, ...] = ("notch", "corrosion", "hole", "crack", "mass", "weld")
SIZE_WALLS = {"corrosion": (3, 12), "hole": (1, 3), "mass": (2, 5), "weld": (2, 4)}
"""The range of each kind's drawn axial length, relative to the wall's thickness."""
SPAN_DEG = 30, 130
WELD_CAP_WALLS = 3, 0.3
"""The length and the height of a known feature, relative to the wall's thickness."""
RING_WAVELENGTHS = 1 / 8
"""A ring's axial length, relative to the shear wavelength."""


def build_structure(setup: Setup, settings: FullwaveSettings) -> Structure:
    tube = setup.specimen
    assert isinstance(tube, Tube)
    wall = Wall(get_layers(tube))
    assert tube.material is not None
    assert tube.wall_mm is not None
    radius_mm = (tube.outer_diameter_mm - tube.wall_mm) / 2
    circumference_mm, component = 2 * np.pi * radius_mm, get_driven_component(setup)
    ring_mm = RING_WAVELENGTHS * tube.material.shear_m_s / setup.excitation.frequency_khz

    def get_weights(basis: ThicknessBasis) -> Array:
        """A ring senses, and drives, the outer surface round the tube or along it."""
        weights = np.zeros((len(Operator), len(basis.fields)))
        weights[Operator.VALUE] = basis.evaluate_displacements(basis.thickness_mm / 2)[component, 0]
        return weights

    def make_transducer(aperture: Aperture) -> Transducer:
        area = make_sector(aperture.position_mm[0], ring_mm, aperture.angle_deg, aperture.span_deg, circumference_mm)
        return Transducer(area, get_weights)

    length_mm, height_mm = np.multiply(WELD_CAP_WALLS, tube.wall_mm)
    add_cap = partial(Wall.add_layers, layers=wall.layers, thickness_mm=height_mm)
    return Structure(
        wall=wall,
        bounds_mm=np.array([[0, tube.length_mm or _compute_range_mm(setup)], [0, circumference_mm]]),
        is_open=np.array([[False, tube.length_mm is None], [False, False]]),
        curvature=1 / radius_mm,
        patches=[
            Patch(make_sector(each.at_mm, length_mm, 0, 360, circumference_mm), add_cap) for each in tube.features
        ],
        transducers={name: make_transducer(setup.apertures[name]) for path in setup.paths for name in path},
    )


def get_driven_component(setup: Setup) -> int:
    """The displacement that the rings drive: V for a torsional ``wave.mode``, which is the default, and else U."""
    return V if ModeName.parse(setup.wave.mode or "T(0,1)").family == "T" else U


def _compute_speed(setup: Setup) -> float:
    """The group speed of the driven mode, in mm/µs."""
    assert isinstance(setup.specimen, Tube)
    mode = setup.wave.mode or "T(0,1)"
    speed = float(compute_speeds(mode, setup.excitation.frequency_mhz, setup.specimen).group)
    if np.isnan(speed):
        raise InputError(
            f"wave.mode: {mode} does not propagate in this tube at {setup.excitation.frequency_khz:g} kHz."
        )
    return speed


def _compute_range_mm(setup: Setup) -> float:
    """The farthest position whose echo starts within the record."""
    return setup.positions_mm.max() + _compute_speed(setup) * setup.sampling.time_us[-1] / 2


def draw_defect(
    spec: DefectSpec, model: Model, setup: Setup, settings: FullwaveSettings, rng: np.random.Generator
) -> tuple[TrueIntervalDefect, list[Patch]]:
    """A defect that ``model`` does not have yet. The values in ``spec`` replace the drawn ones."""
    wall_mm, circumference_mm = model.mesh.basis.thickness_mm, np.ptp(model.mesh.bounds_mm[1])
    kinds = settings.kinds or KINDS[:2]
    kind = spec.kind or kinds[rng.integers(len(kinds))]
    size_mm = spec.size_mm or NOTCH_WIDTH_MM
    if kind in SIZE_WALLS and not spec.size_mm:
        size_mm = draw_uniform(settings.size_mm or tuple(wall_mm * np.array(SIZE_WALLS[kind])), rng)
    x_mm = spec.at_mm[0] if spec.at_mm else _draw_position(model, setup, size_mm, rng)
    angle_deg = rng.uniform(0, 360) if spec.angle_deg is None else spec.angle_deg % 360
    span_deg = spec.span_deg or (360 if kind == "weld" else draw_uniform(SPAN_DEG, rng))
    depth_mm = wall_mm if kind in ("hole", "crack") else draw_depth_mm(spec, wall_mm, settings, rng)

    def make_area(length_mm: float, scale: float = 1) -> Area:
        return make_sector(
            x_mm, scale * length_mm, angle_deg, span_deg * (scale if span_deg < 360 else 1), circumference_mm
        )

    lost_mm = depth_mm
    if kind == "hole":
        span_deg, centre_mm = min(360 * size_mm / circumference_mm, 360), angle_deg / 360 * circumference_mm
        patches = [
            Patch(make_circle((x_mm, centre_mm + turn * circumference_mm), size_mm), remove_wall) for turn in (0, -1, 1)
        ]
    elif kind == "corrosion":
        steps = list_corrosion_steps(depth_mm)
        patches = [Patch(make_area(size_mm, scale), thin_wall(step_mm)) for scale, step_mm in steps]
        lost_mm = sum(step_mm * (scale if span_deg < 360 else 1) for scale, step_mm in steps)
    elif kind in ("notch", "crack"):
        patches = [Patch(make_area(get_notch_width_mm(depth_mm, model, size_mm)), thin_wall(depth_mm))]
    else:
        layers, lost_mm = [STEEL] if kind == "mass" else model.structure.wall.layers, 0
        patches = [Patch(make_area(size_mm), partial(Wall.add_layers, layers=layers, thickness_mm=depth_mm))]
    edges_mm = x_mm - size_mm / 2, x_mm + size_mm / 2
    defect = TrueIntervalDefect(
        *edges_mm,
        *_find_echo_samples(edges_mm, setup),
        kind=kind,
        size_mm=size_mm,
        depth_mm=depth_mm,
        depth_pct=100 * depth_mm / wall_mm,
        angle_deg=angle_deg,
        span_deg=span_deg,
        section_loss_pct=100 * lost_mm / wall_mm * span_deg / 360,
    )
    return defect, patches


def _draw_position(model: Model, setup: Setup, size_mm: float, rng: np.random.Generator) -> float:
    """Beyond the rings, within the record, and a burst's length from the ends and from all other patches."""
    gap_mm = _compute_speed(setup) * setup.excitation.duration_us + size_mm / 2
    end_mm = min(model.structure.bounds_mm[0, 1], _compute_range_mm(setup))
    positions_mm = rng.uniform(0, end_mm, 1000)
    is_free = (positions_mm > setup.positions_mm.max() + gap_mm) & (positions_mm < end_mm - gap_mm)
    for low_mm, high_mm in (patch.area.bounds_mm[0] for patch in model.patches):
        is_free &= (positions_mm < low_mm - gap_mm / 2) | (positions_mm > high_mm + gap_mm / 2)
    if not is_free.any():
        raise InputError(f"defects: no position is {gap_mm:.0f} mm from the rings and other reflectors. Give at_mm.")
    return float(positions_mm[is_free][0])


def _find_echo_samples(edges_mm: tuple[float, float], setup: Setup) -> tuple[int, int]:
    """The first and the last sample of the edges' echoes on the first path."""
    rings_mm, sampling = setup.positions_mm[setup.pairs[0], 0], setup.sampling
    times_us = np.sort(np.abs(np.subtract.outer(edges_mm, rings_mm)).sum(axis=1)) / _compute_speed(setup)
    samples = (times_us + np.array([0, setup.excitation.duration_us]) - sampling.start_us) / sampling.step_us
    first, last = np.clip(samples.round(), 0, sampling.samples - 1)
    return int(first), int(last)
