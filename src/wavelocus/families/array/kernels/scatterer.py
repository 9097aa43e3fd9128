"""The echo of one small scatterer in spectra ``[path, frequency]``: locating, fitting and subtracting it.

Points are x + iy. An echo has several *views*: an outgoing and a returning mode, direct or reflected by an edge. In
each, the phase at a path and frequency is k·d out plus k·d back, and its gradient q is the scattering vector. To first
order a scatterer's strength is the Fourier transform of its shape at q, so a quadratic in q models any small shape.
"""

from typing import NamedTuple

import numpy as np

from wavelocus.jit import njit
from wavelocus.schema import Array

TERM_COUNT = 6
RIDGE_RATIO = 0.02
"""The penalty on the non-constant terms, relative to the energy of the constant one."""
compile_kernel = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


class Views(NamedTuple):
    mode_count: int
    """The first views, one for each mode, are direct and without mode conversion."""
    direct_count: int
    """The direct views are those, and then one for each conversion."""
    endpoints: Array
    """``[view, path, (source, receiver)]``, mirrored in an edge where the view meets one."""
    wavenumbers: Array
    """``[view, (out, back), frequency]``"""
    slowness: Array
    """``[view, (out, back)]``: the group slowness."""
    pulses: Array
    """``[view, frequency]``, of unit energy."""
    window_us: Array
    """``[path, (start, end)]``: the arrival times that each path has recorded."""


@compile_kernel
def compute_legs(views: Views, view: int, path: int, point: complex) -> tuple[bool, float, float, complex, complex]:
    """Return whether the echo was recorded, then the lengths and the directions of its two legs."""
    out, back = point - views.endpoints[view, path, 0], point - views.endpoints[view, path, 1]
    out_mm, back_mm = np.sqrt(out.real**2 + out.imag**2) + 1e-9, np.sqrt(back.real**2 + back.imag**2) + 1e-9
    arrival_us = out_mm * views.slowness[view, 0] + back_mm * views.slowness[view, 1]
    is_recorded = views.window_us[path, 0] < arrival_us < views.window_us[path, 1]
    return is_recorded, out_mm, back_mm, out / out_mm, back / back_mm


@compile_kernel
def compute_phasor(angle: float) -> complex:
    """exp(i angle) to seven digits, in a form that the compiler can vectorise: a series, then two squarings."""
    x = (angle - 2 * np.pi * np.rint(angle / (2 * np.pi))) / 4
    y = x * x
    z = complex(
        1 - y / 2 * (1 - y / 12 * (1 - y / 30 * (1 - y / 56))),
        x * (1 - y / 6 * (1 - y / 20 * (1 - y / 42 * (1 - y / 72)))),
    )
    z *= z
    return z * z


@compile_kernel
def compute_q_moments(views: Views, view: int, point: complex) -> tuple[complex, float, float, float]:
    """The mean of q and its covariance (xx, xy, yy), whose inverse is the resolution cell."""
    out, back, power = views.wavenumbers[view, 0], views.wavenumbers[view, 1], np.abs(views.pulses[view]) ** 2
    k_out, k_back = (power * out).sum(), (power * back).sum()
    kk_out, kk_both, kk_back = (power * out * out).sum(), (power * out * back).sum(), (power * back * back).sum()
    mean, square, norm, path_count = 0j, 0j, 0.0, 1e-9
    for path in range(len(views.window_us)):
        is_recorded, _, _, u, v = compute_legs(views, view, path, point)
        if is_recorded:
            mean += k_out * u + k_back * v
            square += kk_out * u * u + 2 * kk_both * u * v + kk_back * v * v
            norm += kk_out + 2 * kk_both * (u * v.conjugate()).real + kk_back
            path_count += 1
    mean /= path_count
    square, norm = square / path_count - mean * mean, norm / path_count - abs(mean) ** 2
    floor = 1e-5 * kk_out
    return mean, (norm + square.real) / 2 + floor, square.imag / 2, (norm - square.real) / 2 + floor


@compile_kernel
def apply_matched_filter(spectra: Array, views: Views, view: int, point: complex) -> tuple[Array, complex, complex]:
    """Each path's matched filter, zero if it did not record the echo, and the derivatives of their sum in x and y."""
    out, back, pulse = views.wavenumbers[view, 0], views.wavenumbers[view, 1], views.pulses[view]
    outputs, gradient_x, gradient_y = np.zeros(len(spectra), np.complex128), 0j, 0j
    for path in range(len(spectra)):
        is_recorded, out_mm, back_mm, u, v = compute_legs(views, view, path, point)
        if not is_recorded:
            continue
        z, z_out, z_back = 0j, 0j, 0j
        for f in range(len(pulse)):
            term = spectra[path, f] * pulse[f].conjugate() * compute_phasor(out[f] * out_mm + back[f] * back_mm)
            z, z_out, z_back = z + term, z_out + term * out[f], z_back + term * back[f]
        outputs[path] = z
        gradient_x += 1j * (z_out * u.real + z_back * v.real)
        gradient_y += 1j * (z_out * u.imag + z_back * v.imag)
    return outputs, gradient_x, gradient_y


@compile_kernel
def refine_position(spectra: Array, views: Views, point: complex) -> tuple[complex, float]:
    """Maximize the sum of the direct views' focused energies, starting at ``point``. Return the position and the sum.

    A focus is nearly Gaussian, with the covariance of q as its curvature, so Newton's method needs few steps.
    """
    energy = 0.0
    for _ in range(8):
        energy, gradient, xx, xy, yy = 1e-30, 0j, 1e-60, 0.0, 1e-60
        for view in range(views.direct_count):
            outputs, gradient_x, gradient_y = apply_matched_filter(spectra, views, view, point)
            _mean, a, b, c = compute_q_moments(views, view, point)
            total = outputs.sum()
            view_energy = abs(total) ** 2
            gradient += complex((total.conjugate() * gradient_x).real, (total.conjugate() * gradient_y).real)
            energy, xx, xy, yy = energy + view_energy, xx + view_energy * a, xy + view_energy * b, yy + view_energy * c
        step = complex(yy * gradient.real - xy * gradient.imag, xx * gradient.imag - xy * gradient.real)
        step /= xx * yy - xy * xy
        step_cells = np.sqrt(abs((step.conjugate() * gradient).real) / energy)
        point += step / max(1, 2 * step_cells)
        if step_cells < 0.005:
            break
    return point, energy


@compile_kernel
def _compute_path_echo(
    views: Views, view: int, path: int, point: complex, moments: tuple, packet: Array, basis: Array
) -> bool:
    """Write a point's echo on one path into ``packet``, and the quadratic's terms into ``basis[term, frequency]``."""
    is_recorded, out_mm, back_mm, u, v = compute_legs(views, view, path, point)
    if is_recorded:
        mean, xx, xy, yy = moments
        x_scale, shear, y_scale = 1 / np.sqrt(xx), xy / xx, 1 / np.sqrt(yy - xy * xy / xx)
        out, back, pulse = views.wavenumbers[view, 0], views.wavenumbers[view, 1], views.pulses[view]
        spreading = 1 / np.sqrt((1 + out[len(out) // 2] * out_mm) * (1 + back[len(out) // 2] * back_mm))
        for f in range(len(pulse)):
            packet[f] = spreading * pulse[f] * compute_phasor(-out[f] * out_mm - back[f] * back_mm)
            q = out[f] * u + back[f] * v - mean
            x, y = q.real * x_scale, (q.imag - shear * q.real) * y_scale
            basis[0, f], basis[1, f], basis[2, f], basis[3, f], basis[4, f], basis[5, f] = 1, x, y, x * x, x * y, y * y
    return is_recorded


@compile_kernel
def add_view(spectra: Array, views: Views, view: int, point: complex, coefficients: Array) -> None:
    """Add to ``spectra`` one view of the echo that has the quadratic's ``coefficients``."""
    packet, basis = np.empty(spectra.shape[1], np.complex128), np.empty((TERM_COUNT, spectra.shape[1]))
    moments = compute_q_moments(views, view, point)
    for path in range(len(spectra)):
        if _compute_path_echo(views, view, path, point, moments, packet, basis):
            for f in range(len(packet)):
                strength = 0j
                for term in range(TERM_COUNT):
                    strength += coefficients[term] * basis[term, f]
                spectra[path, f] += strength * packet[f]


@compile_kernel
def subtract_echo(spectra: Array, views: Views, point: complex) -> Array:
    """Fit the echo view by view, subtract it from ``spectra``, and return its coefficients ``[view, term]``.

    Only each mode's direct view gets a quadratic, and the others a constant. More terms would fit other echoes too.
    """
    packet, basis = np.empty(spectra.shape[1], np.complex128), np.empty((TERM_COUNT, spectra.shape[1]))
    view_coefficients = np.zeros((len(views.endpoints), TERM_COUNT), np.complex128)
    for view in range(len(view_coefficients)):
        gram, coefficients = np.zeros((TERM_COUNT, TERM_COUNT)), view_coefficients[view]
        moments = compute_q_moments(views, view, point)
        term_count = TERM_COUNT if view < views.mode_count else 1
        for path in range(len(spectra)):
            if _compute_path_echo(views, view, path, point, moments, packet, basis):
                for i in range(term_count):
                    for f in range(len(packet)):
                        coefficients[i] += spectra[path, f] * packet[f].conjugate() * basis[i, f]
                    for j in range(i, term_count):
                        total = 0.0
                        for f in range(len(packet)):
                            total += (packet[f].real ** 2 + packet[f].imag ** 2) * basis[i, f] * basis[j, f]
                        gram[i, j] += total
        if gram[0, 0] > 0:
            _solve_ridge(gram, coefficients)
            add_view(spectra, views, view, point, -coefficients)
    return view_coefficients


@compile_kernel
def add_echo(spectra: Array, views: Views, point: complex, view_coefficients: Array) -> None:
    """Add every view of the echo to ``spectra``, which reverses ``subtract_echo``."""
    for view in range(len(view_coefficients)):
        add_view(spectra, views, view, point, view_coefficients[view])


@compile_kernel
def _solve_ridge(gram: Array, rhs: Array) -> None:
    """Solve the normal equations from their upper triangle into ``rhs``, with a ridge on all but the constant term."""
    for i in range(1, TERM_COUNT):
        gram[i, i] += RIDGE_RATIO * gram[0, 0]
    for i in range(TERM_COUNT):
        for j in range(i + 1, TERM_COUNT):
            factor = gram[i, j] / gram[i, i]
            rhs[j] -= factor * rhs[i]
            for k in range(j, TERM_COUNT):
                gram[j, k] -= factor * gram[i, k]
    for i in range(TERM_COUNT - 1, -1, -1):
        for j in range(i + 1, TERM_COUNT):
            rhs[i] -= gram[i, j] * rhs[j]
        rhs[i] /= gram[i, i]
