"""The likelihood of a defect's position from the residual's envelopes alone. It is coarse, but needs no phase."""

import numpy as np
from scipy import fft, signal

from wavelocus.families.plate.coherent.echoes import MODE_PAIRS, trace_incident_rays
from wavelocus.families.plate.coherent.waves import WaveMode, WaveModel
from wavelocus.physics.geometry import make_image_grid
from wavelocus.schema import Array

STEP_WAVELENGTHS = 1
MIXTURES = np.array([[1, 0, 0.003], [1, 0.3, 0.1], [1, 2, 1], [1, 0, 1]], np.float32)
"""``[mixture, mode pair]``: the scattered powers of a delamination, of one-face loss, of a mass and of an opening."""
CODA, PERSISTENCE = 0.4, 0.9
"""The fraction of an echo's power that follows it in the next sample along rays that the model lacks, and its decay."""


class EnvelopeScan:
    def __init__(self, model: WaveModel) -> None:
        self.grid = make_image_grid(model.setup, STEP_WAVELENGTHS * model.wavelength_mm)
        points, sample_count = (self.grid.points_mm @ (1, 1j)).ravel(), len(model.spectrum.time_us)
        size, (sources, receivers) = fft.next_fast_len(2 * sample_count + 8, True), model.setup.pairs.T
        legs = [fft.rfft(_bin_leg_energies(model, mode, points, size)) for mode in model.modes]
        spectra = [
            (legs[a][:, sources] * legs[b][:, receivers] + legs[b][:, sources] * legs[a][:, receivers]) / (1 + (a == b))
            for a, b in MODE_PAIRS
        ]
        pulse = fft.rfft(np.abs(model.spectrum.synthesis.sum(axis=0)) ** 2, size)
        echoes = np.tensordot(MIXTURES, fft.irfft(np.array(spectra) * pulse, size)[..., :sample_count], 1).clip(0)
        self._profiles = echoes + signal.lfilter([0, CODA], [1, -PERSISTENCE], echoes).astype(np.float32)
        """``[mixture, point, path, sample]``"""
        self._energies = self._profiles.sum(axis=3) + np.float32(1e-12)

    def compute_scores(self, residual: Array, noise_power: Array) -> Array:
        """``[y, x]`` on ``grid``, with a maximum of 0. Samples follow Student's t with four degrees of freedom."""
        power = np.abs(residual).astype(np.float32) ** 2
        # A defect's directivity is unknown, so each path's scale is halfway between its own and the common one.
        scales = power.sum(axis=1) / self._energies
        scales = np.sqrt(scales * np.exp(np.log(scales + 1e-12).mean(axis=2, keepdims=True)) / 2)
        variance = scales[..., None] * self._profiles + noise_power.astype(np.float32)
        scores = (2 * np.log(variance) - 3 * np.log(variance + power / 2)).sum(axis=(2, 3)).max(axis=0)
        return (scores - scores.max()).reshape(self.grid.shape)


def _bin_leg_energies(model: WaveModel, mode: WaveMode, points: Array, size: int) -> Array:
    """``[point, sensor, delay in samples]``"""
    spectrum, (logarithms, amplitude, *_) = model.spectrum, trace_incident_rays(model, mode, points)
    energies = np.abs(amplitude) ** 2 * np.exp(2 * logarithms[..., 0].real)
    delays = (spectrum.compute_delays_us(logarithms) / spectrum.interval_us).clip(0, size // 2)
    histogram, (point, sensor, _) = np.zeros((*energies.shape[:2], size)), np.indices(energies.shape)
    for offset, weights in enumerate((1 - delays % 1, delays % 1)):
        np.add.at(histogram, (point, sensor, delays.astype(int) + offset), energies * weights)
    return histogram.astype(np.float32)
