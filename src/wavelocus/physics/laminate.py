"""The modes of a free plate of anisotropic layers, in any direction.

A branch keeps the name of its motion at the longest wavelengths: SH if that is mainly across the wave vector, else S
or A if it is mainly symmetric or antisymmetric about the mid-plane. Each family is numbered in order of cut-off.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wavelocus.configs.specimen import Plate
from wavelocus.physics.branches import Branch, check_frequencies, solve_branches
from wavelocus.physics.cross_section import CrossSection
from wavelocus.physics.elasticity import get_layers, rotate_stiffness
from wavelocus.physics.modes import Mode
from wavelocus.schema import Array

MAX_LAMINATE_WAVELENGTHS = 5
"""The greatest thickness in wavelengths of the slowest shear wave. About 25 modes propagate at this limit."""
POLAR_ANGLES_DEG = np.arange(0.0, 180, 2.5)
"""The directions of the polar curves. Opposite directions have equal speeds."""


class DirectionalSpeeds(NamedTuple):
    phase: Array
    """In mm/µs, along the wave vector."""
    group: Array
    """In mm/µs, along ``group_angle_deg``. Negative for a backward wave."""
    group_angle_deg: Array
    """From x towards y, within 90° of the wave vector."""


def compute_curves(frequency_mhz: ArrayLike, plate: Plate, angle_deg: float = 0) -> dict[str, DirectionalSpeeds]:
    """Compute the speeds of every mode of a laminate in one direction.

    Parameters
    ----------
    frequency_mhz : array_like, shape (frequency,)
        The frequencies, in any order.
    plate : Plate
        A plate with a ``layup``, or with ``material`` and ``thickness_mm``.
    angle_deg : float, default 0
        The direction of the wave vector, from x towards y.

    Returns
    -------
    dict of str to DirectionalSpeeds
        Each mode that propagates at any of the frequencies, with NaN where it does not.

    Examples
    --------
    >>> plate = Plate(layup={"ply": "t300-5208", "ply_thickness_mm": 0.5, "angles_deg": [0, 90, 90, 0]})
    >>> list(compute_curves([0.1], plate, angle_deg=30))
    ['A0', 'S0', 'SH0']
    """
    frequency, angle_rad = check_frequencies(frequency_mhz), np.radians(angle_deg)
    section = CrossSection(get_layers(plate), frequency.max(), MAX_LAMINATE_WAVELENGTHS)
    operator, stiffness = section.assemble_operator(angle_rad), rotate_stiffness(section.stiffness, -angle_rad)
    # If the wave vector is a symmetry axis of every layer, SH waves are uncoupled, and their branches cross the others.
    is_uncoupled = np.abs(stiffness[:, [0, 2, 4], [5, 5, 3]]).max() < 1e-9 * stiffness.max()
    groups = [
        solve_branches(section, operator, section.make_subspace(axes, parity), frequency)
        for axes in ([(0, 2), (1,)] if is_uncoupled else [(0, 1, 2)])
        for parity in _list_parities(section)
    ]
    return {
        name + suffix: _convert_speeds(speeds, angle_deg)
        for name, branch in _name_branches([branch for group in groups for branch in group], is_uncoupled).items()
        for suffix, speeds in zip(["", *"bcdefgh"], branch.speeds, strict=False)
        if np.isfinite(speeds).any()
    }


def compute_polar_curves(
    frequency_mhz: ArrayLike, plate: Plate, angles_deg: ArrayLike = POLAR_ANGLES_DEG
) -> dict[str, DirectionalSpeeds]:
    """The speeds ``[angle, frequency]`` of A0, S0 and SH0.

    They are continuous in angle: S0 is the faster of S0 and SH0, even on a symmetry axis along which the two cross.
    """
    frequency, angles = check_frequencies(frequency_mhz), np.atleast_1d(np.asarray(angles_deg, float))
    section = CrossSection(get_layers(plate), frequency.max(), MAX_LAMINATE_WAVELENGTHS)
    subspaces = [
        (section.make_subspace(parity=parity), {-1: 1, 1: 2, 0: 3}[parity]) for parity in _list_parities(section)
    ]
    speeds = [
        branch.speeds[0]
        for operator in map(section.assemble_operator, np.radians(angles))
        for subspace, branch_count in subspaces
        for branch in solve_branches(section, operator, subspace, frequency, branch_count)
    ]
    return {
        name: _convert_speeds(np.stack(speeds[index::3], axis=1), angles[:, None])
        for name, index in (("A0", 0), ("S0", 2), ("SH0", 1))
    }


def compute_modes(frequency_mhz: ArrayLike, plate: Plate) -> dict[str, Mode]:
    """A0, S0 and SH0 of :func:`compute_polar_curves`, which interpolate in frequency and angle."""
    frequency, modes = np.unique(check_frequencies(frequency_mhz)), {}
    for name, speeds in compute_polar_curves(frequency, plate).items():
        wavenumber = 2 * np.pi * frequency / speeds.phase
        modes[name] = Mode(name, frequency, wavenumber.mean(axis=0), directional_wavenumber=wavenumber)
    return modes


def _list_parities(section: CrossSection) -> tuple[int, ...]:
    """The parities of :meth:`CrossSection.make_subspace` that are uncoupled, starting with that of A0."""
    return (-1, 1) if section.is_symmetric else (0,)


def _name_branches(branches: Sequence[Branch], is_uncoupled: bool) -> dict[str, Branch]:
    """The ``branches`` by name, in order of family and number."""
    named, counts = {}, Counter[str]()
    for index, branch in enumerate(sorted(branches, key=lambda branch: branch.cutoff)):
        if index < 3 and not is_uncoupled:
            family = ("A", "SH", "S")[index]
        elif np.square(branch.shape).sum(axis=0).argmax() == 1:
            family = "SH"
        else:
            family = "S" if np.sum(branch.shape * branch.shape[::-1] * (1, 1, -1)) > 0 else "A"
        named[family, counts[family]] = branch
        counts[family] += 1
    return {f"{family}{order}": named[family, order] for family, order in sorted(named)}


def _convert_speeds(speeds: Array, angle_deg: float | Array) -> DirectionalSpeeds:
    phase, along, across = speeds
    sign = np.copysign(1, along)
    skew_deg = np.degrees(np.arctan2(sign * across, sign * along))
    return DirectionalSpeeds(phase, sign * np.hypot(along, across), angle_deg + skew_deg)
