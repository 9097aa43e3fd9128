"""The waves that each sensor sends to a point, and the echoes of elementary scatterers there.

By reciprocity, an echo is the product of the waves that its source and its receiver would send to the scatterer.
"""

from typing import NamedTuple

import numpy as np

from wavelocus.families.plate.coherent.waves import SOURCE, WaveMode, WaveModel
from wavelocus.physics.rays import POISSON_RATIO
from wavelocus.schema import Array
from wavelocus.simulation.instrument import compute_phasor

MODE_PAIRS = (0, 0), (0, 1), (1, 1)
"""Indices of (A0, S0)."""
ORDER_COUNTS = 10, 5
"""The number of circumferential orders of each mode."""
MULTIPOLES = np.array([(first, second, order) for first, second in MODE_PAIRS for order in range(ORDER_COUNTS[second])])
MULTIPOLE_WEIGHTS = np.where(MULTIPOLES[:, 2], 2 * (-1) ** MULTIPOLES[:, 2], 1)
"""Each order n stands for n and -n, and each of its two waves has the factor iⁿ."""
PAIR_MASKS = MULTIPOLES[:, :2].sum(axis=1) == np.arange(len(MODE_PAIRS))[:, None]
"""``[mode pair, multipole]``"""
_ANGLES = np.pi * np.arange(1, 7) / 7
LINE_NODES, LINE_WEIGHTS = np.cos(_ANGLES), np.sin(_ANGLES) ** 2 * _ANGLES[0]
"""Gauss-Chebyshev quadrature over a crack's elliptic opening."""


class IncidentRays(NamedTuple):
    """The rays of one mode, as arrays ``[point, sensor, leg]``."""

    logarithms: Array
    """``[..., power]``, with the square root of the mode's source strength."""
    amplitude: Array
    wavevectors: Array
    """At the point, x + iy."""
    length_mm: Array


def trace_incident_rays(model: WaveModel, mode: WaveMode, points: Array, count: int | None = None) -> IncidentRays:
    rays = mode.trace_rays(model.plate, model.sensors, points[:, None], count)
    rays.features[..., SOURCE] /= 2
    logarithms = mode.compute_logarithms(rays)
    # The source strength includes the focusing by anisotropy once, but each of an echo's two legs has it.
    amplitude = rays.amplitude * model.spectrum.is_in_record(logarithms) * mode.compute_focusing(rays.arrival) ** 0.5
    wavevectors = mode.compute_wavevectors(rays.arrival)
    return IncidentRays(logarithms, amplitude.astype(np.complex64), wavevectors, rays.features[..., 0])


def compute_multipole_echoes(model: WaveModel, points: Array) -> Array:
    """``[path, point, multipole, frequency]``, for a unit scattering coefficient in each of ``MULTIPOLES``."""
    fields = []
    for mode, count in zip(model.modes, ORDER_COUNTS, strict=True):
        rays, orders = trace_incident_rays(model, mode, points), np.arange(count, dtype=np.float32)[:, None]
        angles = orders * np.angle(rays.wavevectors)[:, :, None]
        # H_n(kL) is H_0(kL) iⁿ, times this correction for the curvature of the wave front.
        curvature = compute_phasor(-(orders**2) / (2 * mode.wavenumber * rays.length_mm[:, :, None] + orders**2 + 1))
        weights = np.stack([np.cos(angles), np.sin(angles)], dtype=np.float32) * curvature
        fields.append(weights * rays.amplitude[:, :, None] @ model.spectrum.evaluate_rays(rays.logarithms))
    return _multiply_fields(model, fields) * MULTIPOLE_WEIGHTS[:, None].astype(np.float32)


def compute_line_echoes(model: WaveModel, points: Array, spans: Array) -> Array:
    """``[path, point, mode pair × motion, frequency]`` of straight cracks with these centres and ``spans``, x + iy.

    The faces open, slide through the thickness, or slide along the crack. A coefficient near 1 reflects a wave fully.
    """
    fields = []
    for mode in model.modes:
        rays = trace_incident_rays(model, mode, points)
        local = (rays.wavevectors * spans.conj()[:, None, None]).astype(np.complex64)
        direction = local / (np.abs(local) + 1e-9)
        along, across = direction.real, direction.imag
        motions = np.stack([across**2 + POISSON_RATIO * along**2, across, 2 * along * across], axis=2)
        scale = np.sqrt(np.outer(LINE_WEIGHTS, mode.wavenumber * np.abs(spans) / 4), dtype=np.float32)
        shifts = compute_phasor(-np.multiply.outer(LINE_NODES / 2, local.real)) * scale[..., None, None]
        fields.append(
            (shifts * rays.amplitude)[:, :, :, None] * motions @ model.spectrum.evaluate_rays(rays.logarithms)
        )
    return _multiply_fields(model, fields)


def _multiply_fields(model: WaveModel, fields: list[Array]) -> Array:
    """``fields[mode][summand, point, sensor, term, frequency]`` to ``[path, point, mode pair × term, frequency]``."""
    echoes = []
    for source, receiver in model.setup.pairs:
        blocks = []
        for first, second in MODE_PAIRS:
            a, b = fields[first][..., : fields[second].shape[-2], :], fields[second]
            blocks.append((a[:, :, source] * b[:, :, receiver]).sum(axis=0))
            if first != second:
                blocks[-1] += (a[:, :, receiver] * b[:, :, source]).sum(axis=0)
        echoes.append(np.concatenate(blocks, axis=1))
    return np.array(echoes)
