"""A study's plate as a structure, with bonded discs and defects."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wavelocus.configs.materials import Material
from wavelocus.configs.setup import Setup
from wavelocus.configs.specimen import Plate, PlateFeature
from wavelocus.errors import InputError
from wavelocus.physics.elasticity import get_layers
from wavelocus.physics.geometry import get_image_bounds, get_outline, is_on_specimen
from wavelocus.schema import Array
from wavelocus.simulation.defects import DefectKind, DefectSpec, TruePointDefect
from wavelocus.simulation.distributions import draw_uniform, select_defect_sites
from wavelocus.simulation.fullwave.flaws import (
    STEEL,
    draw_depth_mm,
    get_notch_width_mm,
    list_corrosion_steps,
    make_layer,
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
    make_polygon,
    remove_wall,
)

SIZE_WAVELENGTHS: dict[DefectKind, tuple[float, float]] = {
    "hole": (0.3, 1),
    "notch": (0.6, 2),
    "corrosion": (0.8, 2.5),
    "mass": (0.6, 1.2),
    "delamination": (1, 3),
}
"""The range of each kind's drawn size, relative to the shortest wavelength."""
KINDS = tuple(SIZE_WAVELENGTHS)


CERAMIC = make_layer(Material.from_elastic(63, 0.35, 7800))


def build_structure(setup: Setup, settings: FullwaveSettings) -> Structure:
    plate = setup.specimen
    assert isinstance(plate, Plate)
    wall = Wall(get_layers(plate))
    discs = {name: make_circle(position_mm, settings.disc_mm) for name, position_mm in setup.sensors_mm.items()}
    # Stiffeners come first, so that holes go through them.
    features = sorted(plate.features, key=lambda feature: feature.kind != "stiffener")
    patches = [_make_feature_patch(feature, wall) for feature in features]
    for name, position_mm in setup.sensors_mm.items():
        if any(patch.modify is remove_wall and patch.area.contains(np.array(position_mm)) for patch in patches):
            raise InputError(f"sensors_mm.{name}: lies in a hole or a cut-out of specimen.features.")
    if plate.outline_mm:
        outline = make_polygon(plate.outline_mm)
        patches.append(Patch(Area(lambda points_mm: ~outline.contains(points_mm)), remove_wall))
    if thickness_mm := settings.disc_thickness_mm:
        add_disc = partial(Wall.add_layers, layers=[CERAMIC], thickness_mm=thickness_mm)
        patches += [Patch(disc, add_disc) for disc in discs.values()]

    def get_weights(basis: ThicknessBasis) -> Array:
        """A disc senses, and imposes, the sum of the in-plane strains in its mid-plane."""
        weights, shapes = (
            np.zeros((len(Operator), len(basis.fields))),
            basis.evaluate_displacements(basis.thickness_mm / 2 + thickness_mm / 2),
        )
        weights[[Operator.DERIVATIVE_X, Operator.DERIVATIVE_Y]] = shapes[[U, V], 0]
        return weights

    bounds_mm, is_open = _get_bounds(setup, plate, settings.disc_mm)
    transducers = {name: Transducer(disc, get_weights) for name, disc in discs.items()}
    return Structure(wall=wall, bounds_mm=bounds_mm, is_open=is_open, patches=patches, transducers=transducers)


def _get_bounds(setup: Setup, plate: Plate, disc_mm: float) -> tuple[Array, Array]:
    if (corners_mm := get_outline(plate)) is not None:
        return make_polygon(corners_mm).bounds_mm, np.zeros((2, 2), bool)
    points_mm = np.vstack([get_image_bounds(setup).T, setup.positions_mm - disc_mm, setup.positions_mm + disc_mm])
    spans = plate.x_mm, plate.y_mm
    bounds_mm = [span or limits for span, limits in zip(spans, make_polygon(points_mm).bounds_mm, strict=True)]
    return np.array(bounds_mm, float), np.array([[span is None] * 2 for span in spans])


def _make_feature_patch(feature: PlateFeature, wall: Wall) -> Patch:
    if feature.kind == "hole":
        return Patch(make_circle(feature.at_mm, feature.diameter_mm), remove_wall)
    if feature.kind == "cutout":
        return Patch(make_polygon(feature.outline_mm), remove_wall)
    thickness_mm = feature.thickness_mm  # On the bottom face, since the discs are on the top one.
    return Patch(
        make_polygon(feature.outline_mm),
        lambda own: own.swap_faces().add_layers(wall.layers, thickness_mm).swap_faces(),
    )


def draw_defect(
    spec: DefectSpec, model: Model, setup: Setup, settings: FullwaveSettings, rng: np.random.Generator
) -> tuple[TruePointDefect, list[Patch]]:
    """A defect that ``model`` does not have yet. The values in ``spec`` replace the drawn ones."""
    wall, thickness_mm = model.structure.wall, model.mesh.basis.thickness_mm
    interfaces_mm = [layer.top_mm for layer in wall.layers[:-1]]
    kinds = settings.kinds or (("delamination", "mass", "hole") if interfaces_mm else KINDS[:4])
    kind = spec.kind or kinds[rng.integers(len(kinds))]
    default_sizes_mm = tuple(model.mesh.wavelengths.min_mm * np.array(SIZE_WAVELENGTHS[kind]))
    size_mm = spec.size_mm or draw_uniform(settings.size_mm or default_sizes_mm, rng)
    centre_mm = np.array(spec.at_mm) if spec.at_mm else _draw_position(model, setup, size_mm + settings.disc_mm, rng)
    depth_mm, orientation_deg = draw_depth_mm(spec, thickness_mm, settings, rng), None
    circle = make_circle(centre_mm, size_mm)
    if kind == "hole":
        depth_mm, patches = thickness_mm, [Patch(circle, remove_wall)]
    elif kind == "mass":
        patches = [Patch(circle, partial(Wall.add_layers, layers=[STEEL], thickness_mm=depth_mm))]
    elif kind == "corrosion":
        steps = list_corrosion_steps(depth_mm)
        patches = [Patch(make_circle(centre_mm, scale * size_mm), thin_wall(step_mm)) for scale, step_mm in steps]
    elif kind == "notch":
        orientation_deg = rng.uniform(0, 180) if spec.orientation_deg is None else spec.orientation_deg
        corners = np.array([1, 1, -1, -1]) * size_mm + 1j * np.array([1, -1, -1, 1]) * get_notch_width_mm(
            depth_mm, model
        )
        corners *= np.exp(1j * np.radians(orientation_deg)) / 2
        patches = [Patch(make_polygon(centre_mm + np.column_stack([corners.real, corners.imag])), thin_wall(depth_mm))]
    else:
        if not interfaces_mm:
            raise InputError("defects: a delamination needs a specimen.layup with plies of different angles.")
        height_mm = min(interfaces_mm, key=lambda z_mm: abs(thickness_mm / 2 - z_mm - depth_mm))
        depth_mm = thickness_mm / 2 - height_mm
        patches = [Patch(circle, lambda wall: replace(wall, slip_heights_mm=(*wall.slip_heights_mm, height_mm)))]
    properties: dict[str, Any] = {"size_mm": size_mm, "depth_mm": depth_mm, "depth_pct": 100 * depth_mm / thickness_mm}
    return TruePointDefect(*centre_mm.tolist(), kind=kind, orientation_deg=orientation_deg, **properties), patches


def _draw_position(model: Model, setup: Setup, clearance_mm: float, rng: np.random.Generator) -> Array:
    """A point of the region that is at least ``clearance_mm`` from the sensors, and clear of all other patches."""
    bounds_mm = get_image_bounds(setup)
    points_mm = select_defect_sites(setup, rng.uniform(bounds_mm[:, 0], bounds_mm[:, 1], (1000, 2)), clearance_mm)
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    offsets_mm = clearance_mm * np.multiply.outer([0, 0.25, 0.5], np.column_stack([np.cos(angles), np.sin(angles)]))
    samples_mm = points_mm[:, None, None] + offsets_mm
    is_free = is_on_specimen(setup.specimen, samples_mm)
    for patch in model.patches:
        is_free &= ~patch.area.contains(samples_mm)
    if not (sites_mm := points_mm[is_free.all(axis=(1, 2))]).size:
        raise InputError("defects: the region has no free area for this defect. Give its at_mm, or a smaller size_mm.")
    return sites_mm[0]
