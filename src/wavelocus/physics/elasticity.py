"""The elastic layers of a plate or of a tube's wall.

Stiffness is in GPa and density in g/cm³, so that speeds are in mm/µs.
"""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from wavelocus.configs.materials import Material, Ply
from wavelocus.configs.specimen import Block, Plate, Specimen
from wavelocus.errors import InputError
from wavelocus.schema import Array

VOIGT_INDEX = np.array([[0, 5, 4], [5, 1, 3], [4, 3, 2]])
"""The Voigt index of each pair of axes. ``stiffness[VOIGT_INDEX][..., VOIGT_INDEX]`` is the tensor of rank four."""


@dataclass(frozen=True, eq=False)
class Layer:
    """A homogeneous layer between two heights z, measured from the mid-plane."""

    bottom_mm: float
    top_mm: float
    stiffness: Array
    """``[6, 6]`` in GPa, in the plate's axes and the order xx, yy, zz, yz, xz, xy, for engineering shear strains."""
    density: float
    """In g/cm³."""


def get_layers(specimen: Specimen) -> list[Layer]:
    """The layers of a plate or of a tube's wall, from z = -h/2 to h/2. Adjacent plies of one angle form one layer."""
    if isinstance(specimen, Block):
        raise InputError("specimen.shape: a block carries bulk waves, not guided waves. Give a plate or a tube.")
    if isinstance(specimen, Plate):
        material_key, thickness_key, thickness_mm = "material (or layup)", "thickness_mm", specimen.thickness_mm
        layup = specimen.layup
    else:
        material_key, thickness_key, thickness_mm, layup = "material", "wall_mm", specimen.wall_mm, None
    if not (specimen.material or layup) or thickness_mm is None:
        key = thickness_key if specimen.material or layup else material_key
        raise InputError(f"specimen.{key}: is required to compute the guided waves. Add it to the study.")
    if specimen.material:
        stiffness, density = compute_isotropic_stiffness(specimen.material), specimen.material.get_density_kg_m3()
        return [Layer(-thickness_mm / 2, thickness_mm / 2, stiffness, density / 1000)]
    assert layup is not None
    stiffness, density = compute_ply_stiffness(layup.ply), layup.ply.density_kg_m3
    angles_deg, counts = zip(*((angle, len(list(plies))) for angle, plies in groupby(layup.angles_deg)), strict=True)
    faces_mm = (thickness_mm * (np.cumsum([0, *counts]) / sum(counts) - 0.5)).tolist()
    return [
        Layer(bottom_mm, top_mm, rotate_stiffness(stiffness, np.radians(angle_deg)), density / 1000)
        for bottom_mm, top_mm, angle_deg in zip(faces_mm[:-1], faces_mm[1:], angles_deg, strict=True)
    ]


def compute_isotropic_stiffness(material: Material) -> Array:
    """``[6, 6]`` in GPa."""
    longitudinal, shear = (
        material.get_density_kg_m3() * np.square([material.longitudinal_m_s, material.shear_m_s]) / 1e9
    )
    stiffness = shear * np.diag([2.0, 2, 2, 1, 1, 1])
    stiffness[:3, :3] += longitudinal - 2 * shear
    return stiffness


def compute_ply_stiffness(ply: Ply) -> Array:
    """``[6, 6]`` in GPa, with the fibres along x."""
    g23_gpa = ply.e2_gpa / (2 * (1 + ply.nu23))
    compliance = np.diag(1 / np.array([ply.e1_gpa, ply.e2_gpa, ply.e2_gpa, g23_gpa, ply.g12_gpa, ply.g12_gpa]))
    compliance[0, 1:3] = compliance[1:3, 0] = -ply.nu12 / ply.e1_gpa
    compliance[1, 2] = compliance[2, 1] = -ply.nu23 / ply.e2_gpa
    return np.linalg.inv(compliance)


def rotate_stiffness(stiffness: Array, angle_rad: float) -> Array:
    """The stiffness ``[..., 6, 6]`` of a solid after it is rotated about z by ``angle_rad``, from x towards y."""
    cosine, sine = np.cos(angle_rad), np.sin(angle_rad)
    rotation = np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])
    # The Bond matrix rotates a stress in Voigt notation.
    unit_stresses = np.eye(6)[:, VOIGT_INDEX]
    bond = (rotation @ unit_stresses @ rotation.T)[:, [0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]].T
    return bond @ stiffness @ bond.T
