"""The dispersion curves of any specimen."""

from collections.abc import Mapping

import numpy as np

from wavelocus.configs.specimen import Plate, Specimen, Tube
from wavelocus.errors import InputError
from wavelocus.physics import lamb, laminate, tube
from wavelocus.schema import Array

MAX_PLATE_WAVELENGTHS = 20
"""The greatest thickness in shear wavelengths. About 100 modes propagate at this limit."""


def compute_dispersion_curves(
    specimen: Specimen, frequency_mhz: Array, angle_deg: float = 0, max_order: int = 0
) -> Mapping[str, lamb.Speeds | laminate.DirectionalSpeeds]:
    """The speeds of every mode that propagates at any of ``frequency_mhz``, with NaN where it does not.

    ``angle_deg`` is the direction of the wave vector in a laminate. ``max_order`` limits a tube's flexural modes.
    """
    if isinstance(specimen, Tube):
        return tube.compute_curves(frequency_mhz, specimen, max_order)
    if not isinstance(specimen, Plate):
        raise InputError("specimen.shape: bulk waves in a block do not disperse. Give a plate or a tube.")
    if specimen.layup:
        return laminate.compute_curves(frequency_mhz, specimen, angle_deg)
    material, thickness = specimen.material, specimen.thickness_mm
    if material is None or thickness is None:
        key = "material (or layup)" if material is None else "thickness_mm"
        raise InputError(f"specimen.{key}: is required for dispersion curves. Add it to the study.")
    limit_khz = MAX_PLATE_WAVELENGTHS * material.shear_m_s / thickness
    if 1000 * frequency_mhz.max() > limit_khz:
        raise InputError(f"The modes of this plate are computed up to {limit_khz:.0f} kHz. Lower the frequencies.")
    names = lamb.modes_below(frequency_mhz.max(), material, thickness)
    curves = {name: lamb.speeds(name, frequency_mhz, material, thickness) for name in names}
    return {name: speeds for name, speeds in curves.items() if np.isfinite(speeds.phase).any()}
