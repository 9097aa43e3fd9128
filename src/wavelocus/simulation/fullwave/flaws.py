"""The geometry of defects that plates and tubes share."""

from collections.abc import Callable

import numpy as np

from wavelocus.configs.materials import Material
from wavelocus.physics.elasticity import Layer, compute_isotropic_stiffness
from wavelocus.simulation.defects import DefectSpec
from wavelocus.simulation.distributions import draw_uniform
from wavelocus.simulation.fullwave.model import Model
from wavelocus.simulation.fullwave.section import Wall
from wavelocus.simulation.fullwave.settings import FullwaveSettings

CORROSION_STEP_COUNT = 3
NOTCH_WIDTH_MM = 0.5
MIN_NOTCH_WIDTH = 1 / 8
"""Relative to an element. The enriched polynomials resolve nothing narrower."""


def make_layer(material: Material) -> Layer:
    """A layer of unit thickness, for ``Wall.add_layers``."""
    return Layer(0, 1, compute_isotropic_stiffness(material), material.get_density_kg_m3() / 1000)


STEEL = make_layer(Material.model_validate("steel"))


def draw_depth_mm(spec: DefectSpec, thickness_mm: float, settings: FullwaveSettings, rng: np.random.Generator) -> float:
    return spec.depth_mm or thickness_mm * draw_uniform(settings.depth_pct, rng) / 100


def thin_wall(depth_mm: float) -> Callable[[Wall], Wall]:
    """Return the function that removes ``depth_mm`` from the top face of a wall."""
    return lambda wall: wall.remove_material(wall.layers[-1].top_mm - depth_mm) if wall.layers else wall


def list_corrosion_steps(depth_mm: float) -> list[tuple[float, float]]:
    """The relative size and the depth of each concentric step of a pit whose depth falls as 1 - r⁴."""
    scales = (1 - np.arange(CORROSION_STEP_COUNT) / CORROSION_STEP_COUNT) ** 0.25
    return [(scale, depth_mm / CORROSION_STEP_COUNT) for scale in scales.tolist()]


def get_notch_width_mm(depth_mm: float, model: Model, width_mm: float = NOTCH_WIDTH_MM) -> float:
    """The width of the strip that represents a notch: the notch, and the material beside it that carries no stress.

    The added width gives the bending compliance of an edge crack of this depth.
    """
    unloaded_mm = depth_mm * (1 - depth_mm / model.mesh.basis.thickness_mm)
    return max(width_mm + unloaded_mm, MIN_NOTCH_WIDTH * model.mesh.size_mm.max())
