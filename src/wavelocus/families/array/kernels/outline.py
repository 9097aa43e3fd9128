"""The echo of an extended defect, as the Kirchhoff integral round its elliptical outline."""

import numpy as np

from wavelocus.families.array.kernels.scatterer import Views, compile_kernel, compute_legs, compute_phasor
from wavelocus.schema import Array

MIN_NODE_COUNT = 4


@compile_kernel
def compute_outline_echoes(views: Views, centres: Array, semi_axes: Array, aspect: float, indices: Array) -> Array:
    """Return ``[ellipse, view, (near side, far side), path, frequency]`` for the direct views.

    An ellipse is ``centre + semi_axis · (cos φ + i · aspect · sin φ)``. A ray to its far side crosses it in a straight
    line, with the refractive index ``indices[ellipse, view, leg]``.
    """
    path_count, frequency_count = len(views.window_us), views.pulses.shape[1]
    echoes = np.zeros((len(centres), views.direct_count, 2, path_count, frequency_count), np.complex64)
    for ellipse in range(len(centres)):
        semi_axis = semi_axes[ellipse]
        for view in range(views.direct_count):
            out, back = views.wavenumbers[view, 0], views.wavenumbers[view, 1]
            k_out, k_back = out[frequency_count // 2], back[frequency_count // 2]
            out_index, back_index = indices[ellipse, view]
            # The integrand's highest harmonic in φ is its largest phase gradient times the semi-axis.
            node_count = 2 * int(0.6 * (k_out * out_index + k_back * back_index) * abs(semi_axis)) + MIN_NODE_COUNT
            for node in range(node_count):
                unit = compute_phasor(2 * np.pi * (node + 0.5) / node_count)
                point = centres[ellipse] + semi_axis * complex(unit.real, aspect * unit.imag)
                normal = semi_axis * complex(aspect * unit.real, unit.imag) / node_count
                for path in range(path_count):
                    is_recorded, out_mm, back_mm, u, v = compute_legs(views, view, path, point)
                    if not is_recorded:
                        continue
                    obliquity = ((k_out * u + k_back * v) * normal.conjugate()).real
                    weight, echo = (
                        obliquity / np.sqrt(out_mm * back_mm),
                        echoes[ellipse, view, int(obliquity > 0), path],
                    )
                    out_mm += (out_index - 1) * _compute_chord_mm(semi_axis, aspect, unit, u)
                    back_mm += (back_index - 1) * _compute_chord_mm(semi_axis, aspect, unit, v)
                    for f in range(frequency_count):
                        echo[f] += weight * compute_phasor(-out[f] * out_mm - back[f] * back_mm)
            echoes[ellipse, view] *= views.pulses[view]
    return echoes


@compile_kernel
def _compute_chord_mm(semi_axis: complex, aspect: float, unit: complex, direction: complex) -> float:
    """The length inside the ellipse of a ray along ``direction`` that ends on the outline at exp(iφ) = ``unit``."""
    local = direction / semi_axis
    scaled = complex(aspect * local.real, local.imag)
    return 2 * aspect * max((scaled * unit.conjugate()).real, 0) / (scaled.real**2 + scaled.imag**2 + 1e-30)
