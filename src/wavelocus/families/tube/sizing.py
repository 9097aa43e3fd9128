"""The length, section loss and severity of a defect, from the two echoes of its edges.

The edges of a patch reflect with opposite signs, so their sum is anything from zero to twice one edge's echo. A fit of
both recovers the edge's reflection coefficient, and a step in thickness relates that to the depth.
"""

from typing import Literal, NamedTuple

import numpy as np

from wavelocus.families.tube.calibration import Calibration, TubeOptions
from wavelocus.families.tube.trace_calibration import TraceCalibration
from wavelocus.schema import Array
from wavelocus.signals.analytic import resample_analytic

EDGE_CORRELATION = 0.97
"""Of the prior on the first edge's echo and the negative of the second's."""
MODEL_ERROR_RATIO = 0.15
"""The RMS error of the two-edge model, relative to the echo's peak."""
LENGTH_PENALTY = 2
"""The negative log prior of a defect of ``longest_mm``. It keeps a neighbour's side lobe from passing as an edge."""
DEFAULT_COVERAGE = 0.25
"""The fraction of the circumference that a defect is assumed to span, where no flexural echo measures it."""


class Patch(NamedTuple):
    near_step: float
    far_step: float
    edge_amplitude: float
    """That of one edge's echo, without the other's interference."""


def fit_patch(
    signal: Array, steps: range, peak: int, noise_rms: float, speed: float, calibration: Calibration
) -> Patch:
    """Return the posterior mean over all pairs of edges in ``steps`` that have one near the echo's ``peak``."""
    template, burst_steps = calibration.compressor.template, calibration.compressor.burst_steps
    longest_steps = max(2 * calibration.options.longest_mm / speed / calibration.compressor.step_us, burst_steps / 3)
    amplitude, overlaps = abs(signal[peak]) + 1e-30, np.pad(template[len(template) // 2 :], (0, len(steps)))
    near, far = np.add(np.triu_indices(len(steps), 1), steps.start)
    is_plausible = np.minimum(np.abs(near - peak), np.abs(far - peak)) <= burst_steps / 3
    near, far = near[is_plausible], far[is_plausible]
    overlap, first, second = overlaps[far - near], signal[near] / amplitude, signal[far] / amplitude
    # A Gaussian linear model: the precision of the two amplitudes is [[diagonal, coupling*], [coupling, diagonal]].
    variance = (noise_rms / amplitude) ** 2 + MODEL_ERROR_RATIO**2
    prior = variance / (1 - EDGE_CORRELATION**2)
    diagonal, coupling = 1 + prior, overlap + prior * EDGE_CORRELATION
    determinant = diagonal**2 - np.abs(coupling) ** 2
    near_value = (diagonal * first - coupling.conj() * second) / determinant
    far_value = (diagonal * second - coupling * first) / determinant
    log_evidence = (first.conj() * near_value + second.conj() * far_value).real / variance - np.log(determinant)
    log_evidence -= LENGTH_PENALTY * ((far - near) / longest_steps) ** 2
    weights = np.exp(log_evidence - log_evidence.max())
    weights /= weights.sum()
    edges = (np.abs(near_value) + np.abs(far_value)) / 2
    return Patch(
        float(weights @ near), float(weights @ far), float(amplitude * np.exp(weights @ np.log(edges + 1e-30)))
    )


def estimate_section_loss(edge_reflection: float, reflection: float, coverage: float | None) -> float:
    """Return the fraction of the cross-section that is lost, for a defect that spans the fraction ``coverage``.

    A step of relative depth d reflects d / (2 − d) of the wave that meets it, and a through-wall slit all of it.
    """
    coverage = min(max(coverage or DEFAULT_COVERAGE, reflection), 1)
    step_reflection = min(edge_reflection / coverage, 1)
    return float(coverage * 2 * step_reflection / (1 + step_reflection))


def may_be_weld(signal: Array, patch: Patch, trace: TraceCalibration, calibration: Calibration) -> bool:
    """Return whether an axisymmetric ``patch`` is shorter than half a wavelength, and not known to be lost metal.

    The echo of a groove leads a free end's by 90°, and that of a cap lags by as much. That phase counts only if the
    end echo has the shape and the phase of the direct wave, because dispersion turns it with distance.
    """
    compressor, frequency_mhz = calibration.compressor, calibration.setup.excitation.frequency_mhz
    centre_us = compressor.start_us + compressor.step_us * (patch.near_step + patch.far_step) / 2
    at_us = np.array([[centre_us, trace.direct_us, np.fmax(trace.far_end_us, trace.direct_us)]])
    echo, direct, end = resample_analytic(signal[None], compressor.time_us, at_us, frequency_mhz)[0]
    is_dispersive = compressor.estimate_chirp(signal, compressor.get_step_index(at_us[0, 2])) != 0
    has_reference = abs(np.angle(end * direct.conjugate())) < np.pi / 4 and not is_dispersive
    is_groove = has_reference and (echo * end.conjugate()).imag > 0
    return bool((patch.far_step - patch.near_step) * compressor.step_us * frequency_mhz < 1 and not is_groove)


def classify_severity(loss_pct: float, options: TubeOptions) -> Literal["minor", "medium", "severe"]:
    if loss_pct >= options.severe_loss_pct:
        return "severe"
    return "medium" if loss_pct >= options.medium_loss_pct else "minor"
