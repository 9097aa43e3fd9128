"""The scattering coefficients of round defects of each kind, depth and size."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
from scipy.interpolate import CubicSpline

from wavelocus.configs.specimen import Plate
from wavelocus.families.plate.coherent.echoes import MULTIPOLES, ORDER_COUNTS
from wavelocus.families.plate.coherent.waves import WaveModel
from wavelocus.physics import lamb
from wavelocus.physics.elasticity import get_layers, rotate_stiffness
from wavelocus.physics.nominal import DEFAULT_MATERIAL
from wavelocus.schema import Array
from wavelocus.simulation.disc_scattering import compute_disc_scattering, find_bending_wavenumber
from wavelocus.simulation.fullwave.flaws import STEEL, thin_wall
from wavelocus.simulation.fullwave.section import SHEAR_STRAINS, ThicknessBasis, Wall

POLYNOMIAL_COUNT = 3
"""The number of terms that describe a coefficient's dependence on frequency."""
RADII_RAD = np.r_[np.geomspace(0.3, 2, 11)[:-1], np.arange(2, 9, 0.35)]
"""The radii, times the wavenumber of A0."""
CORROSION_DEPTHS = 0.12, 0.22, 0.33, 0.44, 0.55, 0.67
MASS_HEIGHTS = 0.15, 0.35, 0.8
DELAMINATION_DEPTHS = 0.12, 0.25, 0.5
FILM_THICKNESS = 0.01
"""All four relative to the thickness."""
SHEAR_RATIOS = 0.7, 0.45
"""The transverse shear stiffness that is left where an impact has cracked the plies."""


@dataclass(frozen=True)
class DiscLibrary:
    """Arrays have a row for each template."""

    kinds: Array
    size_mm: Array
    coefficients: Array
    """``[template, multipole, polynomial]``"""
    log_prior: Array
    """Equal for each kind, and uniform in the logarithm of the size."""

    @classmethod
    def from_model(cls, model: WaveModel) -> Self:
        spectrum, max_offset = model.spectrum, round(0.6 * model.spectrum.offsets[-1], 2)
        kinds, spline = _solve_templates(
            _get_equivalent_plate(model), model.has_material, spectrum.centre_mhz, max_offset
        )
        values = spline(spectrum.offsets.clip(-max_offset, max_offset))
        coefficients = np.tensordot(values, spectrum.polynomials[:POLYNOMIAL_COUNT] * spectrum.weights, (0, 1))
        prior = np.outer([1 / kinds.count(kind) for kind in kinds], np.gradient(np.log(RADII_RAD))).ravel()
        return cls(
            kinds=np.repeat(kinds, len(RADII_RAD)),
            size_mm=np.tile(2 * RADII_RAD / model.modes[0].wavenumber, len(kinds)),
            coefficients=coefficients.reshape(-1, *coefficients.shape[2:]).astype(np.complex64),
            log_prior=np.log(prior / prior.sum()),
        )


def _get_equivalent_plate(model: WaveModel) -> Plate:
    """The plate's wall or, if that is unknown, a metal sheet whose A0 is equally dispersive."""
    if model.has_material:
        return Plate(material=model.plate.material, layup=model.plate.layup, thickness_mm=model.plate.thickness_mm)
    products, (phase, group) = np.geomspace(0.05, 1.2, 24), model.modes[0].coefficients[0, :2].imag
    speeds = lamb.speeds("A0", products, DEFAULT_MATERIAL, 1)
    product = np.interp(group / phase, speeds.phase / speeds.group, products)
    return Plate(material=DEFAULT_MATERIAL, thickness_mm=product / model.spectrum.centre_mhz)


@lru_cache(maxsize=4)
def _solve_templates(
    plate: Plate, is_known: bool, centre_mhz: float, max_offset: float
) -> tuple[tuple[str, ...], CubicSpline]:
    """Each patch's kind, and ``[patch, radius, multipole]`` against u, for the layers averaged over directions."""
    omega, offsets, layers = 2 * np.pi * centre_mhz, max_offset * np.linspace(-1, 1, 5), []
    for layer in get_layers(plate):
        rotated = [rotate_stiffness(layer.stiffness, angle) for angle in np.pi * np.arange(6) / 6]
        layers.append(replace(layer, stiffness=np.mean(rotated, axis=0)))
    wall, basis = Wall(layers), ThicknessBasis(3, 2, 2 * layers[-1].top_mm)
    excluded_kind = ("corrosion" if plate.layup else "delamination") if is_known else None
    kinds, patches = zip(*(each for each in _list_patches(wall) if each[0] != excluded_kind), strict=True)
    radii_mm, (first, second, order) = RADII_RAD / find_bending_wavenumber(basis, wall, omega), MULTIPOLES.T
    values = [
        compute_disc_scattering(basis, wall, patches, omega * (1 + u), radii_mm, ORDER_COUNTS[0]) for u in offsets
    ]
    return kinds, CubicSpline(offsets, np.array(values)[..., order, first, second])


def _list_patches(wall: Wall) -> list[tuple[str, Wall]]:
    thickness_mm = 2 * wall.layers[-1].top_mm
    patches = [("hole", Wall(()))]
    for height in MASS_HEIGHTS:
        # A mass is bonded, or loads the wall without stiffening it.
        film = replace(STEEL, density=STEEL.density * height / FILM_THICKNESS, stiffness=wall.layers[-1].stiffness)
        patches.append(("mass", wall.add_layers([STEEL], height * thickness_mm)))
        patches.append(("mass", wall.add_layers([film], FILM_THICKNESS * thickness_mm)))
    patches += [("corrosion", thin_wall(depth * thickness_mm)(wall)) for depth in CORROSION_DEPTHS]
    for depth in DELAMINATION_DEPTHS:
        patches.append(("delamination", replace(wall, slip_heights_mm=((0.5 - depth) * thickness_mm,))))
    for ratio in SHEAR_RATIOS:
        factors = np.where(np.isin(range(6), SHEAR_STRAINS), ratio, 1)
        patches.append(
            ("delamination", Wall([replace(each, stiffness=each.stiffness * factors) for each in wall.layers]))
        )
    return patches
