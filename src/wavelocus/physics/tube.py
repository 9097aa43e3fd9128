"""The modes of a free, empty tube: torsional T(0,m), longitudinal L(0,m) and flexural F(n,m).

n is the number of periods around the circumference. Within a family, m counts the modes in order of frequency at a
fixed wavenumber. Where a branch has several waves at one frequency, the forward wave of highest wavenumber is given.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wavelocus.configs.specimen import Tube
from wavelocus.errors import InputError
from wavelocus.physics.branches import TOLERANCES, check_frequencies, solve_branches
from wavelocus.physics.cross_section import CrossSection
from wavelocus.physics.elasticity import get_layers
from wavelocus.physics.lamb import Speeds
from wavelocus.schema import Array

MAX_WALL_WAVELENGTHS = 10
"""The greatest wall thickness in shear wavelengths. About 60 modes of each order n propagate at this limit."""
FAMILY_AXES = {"L": (0, 2), "T": (1,), "F": (0, 1, 2)}
"""The directions in which each family moves: axial, circumferential and radial."""


class ModeName(NamedTuple):
    """An axisymmetric mode, which a ring transducer can excite."""

    family: str
    """T or L."""
    order: int

    @classmethod
    def parse(cls, name: str) -> "ModeName":
        match = re.fullmatch(r"([TL])\(?0,?([1-9]\d?)\)?", "".join(name.upper().split()))
        if not match:
            raise InputError(f"{name!r} is not an axisymmetric mode of a tube. Write it like T(0,1) or L(0,2).")
        return cls(match[1], int(match[2]))

    def __str__(self) -> str:
        return f"{self.family}(0,{self.order})"


def compute_speeds(mode: str, frequency_mhz: ArrayLike, tube: Tube) -> Speeds:
    """Phase and group speed of a mode such as T(0,1), L(0,2) or F(1,3), and NaN where it does not propagate."""
    frequency = check_frequencies(frequency_mhz)
    if match := re.fullmatch(r"F\(?([1-9]\d{0,2}),([1-9]\d?)\)?", "".join(mode.upper().split())):
        name, curves = f"F({match[1]},{match[2]})", dict(_solve_family("F", int(match[1]), frequency, tube))
    elif mode.strip().upper().startswith("F"):
        raise InputError(f"{mode!r} is not a flexural mode of a tube. Write it like F(1,3), with both numbers from 1.")
    else:
        name, curves = str(ModeName.parse(mode)), compute_curves(frequency, tube)
    return Speeds(*np.reshape(curves.get(name, np.full((2, len(frequency)), np.nan)), (2, *np.shape(frequency_mhz))))


def compute_curves(frequency_mhz: ArrayLike, tube: Tube, max_order: int = 0) -> dict[str, Speeds]:
    """Compute the speeds of a tube's modes.

    Parameters
    ----------
    frequency_mhz : array_like, shape (frequency,)
        The frequencies, in any order.
    tube : Tube
        A tube with a ``material``. Without ``wall_mm``, only T(0,1) is returned.
    max_order : int, default 0
        The highest circumferential order n of the flexural modes F(n,m); 0 for none.

    Returns
    -------
    dict of str to Speeds
        Each mode that propagates at any of the frequencies, with NaN where it does not.
    """
    frequency = check_frequencies(frequency_mhz)
    if tube.material is None:
        raise InputError("specimen.material: is required for dispersion curves. Add it to the study.")
    exact = {"T(0,1)": Speeds(*np.full((2, len(frequency)), tube.material.shear_m_s / 1000))}
    if tube.wall_mm is None:
        return exact
    curves = dict([*_solve_family("L", 0, frequency, tube), *_solve_family("T", 0, frequency, tube)]) | exact
    for order in range(1, max_order + 1):
        if not (flexural := dict(_solve_family("F", order, frequency, tube))):
            break  # The lowest cut-off rises with the order.
        curves |= flexural
    return curves


def _solve_family(family: str, order: int, frequency_mhz: Array, tube: Tube) -> Iterator[tuple[str, Speeds]]:
    [wall] = get_layers(tube)
    radius_mm = tube.outer_diameter_mm / 2 - wall.top_mm
    section = CrossSection([wall], frequency_mhz.max(), MAX_WALL_WAVELENGTHS, radius_mm)
    operator, subspace = (
        section.assemble_operator(circumferential_order=order),
        section.make_subspace(FAMILY_AXES[family]),
    )
    branches = solve_branches(section, operator, subspace, frequency_mhz, tolerances=TOLERANCES / 16)
    for number, branch in enumerate(branches, start=1):
        if np.isfinite(branch.speeds).any():
            yield f"{family}({order},{number})", Speeds(*branch.speeds[0, :2])
