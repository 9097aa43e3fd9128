"""Frequency responses between transducers, from one undamped run with a broadband pulse.

Evaluating its spectrum at a mapped frequency gives, exactly, the response without the error of the time step, with
a loss factor, and with all moduli scaled by temperature. Baselines at many temperatures therefore cost one run.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Self

import numpy as np
import torch

from wavelocus.schema import Array
from wavelocus.simulation.fullwave.model import Model
from wavelocus.simulation.fullwave.stepping import Stepper

PULSE_DELAY_CYCLES = 1.2
TAPER_CYCLES = 1.5
MAX_SPEED_CHANGE = 0.03
SAMPLES_PER_CYCLE = 7
PULSE_FLOOR = 0.01
"""Frequencies at which the pulse has less than this fraction of its peak amplitude are suppressed."""
MAX_BATCH_BYTES = 2**25
"""The limit of one displacement array, unless a single source needs more."""


def count_steps(duration_us: float, frequency_mhz: float, step_us: float) -> int:
    """The number of steps that give responses for ``duration_us``."""
    margin_us = (2 * PULSE_DELAY_CYCLES + TAPER_CYCLES) / frequency_mhz
    return ceil(((1 + MAX_SPEED_CHANGE) * duration_us + margin_us) / step_us)


def make_pulse(time_us: Array, frequency_mhz: float) -> Array:
    """A Ricker wavelet, whose spectrum has no zeros."""
    phase = (np.pi * (frequency_mhz * time_us - PULSE_DELAY_CYCLES)) ** 2
    return np.where(phase < (np.pi * PULSE_DELAY_CYCLES) ** 2, (1 - 2 * phase) * np.exp(-phase), 0)


@dataclass(frozen=True)
class PulseResponse:
    time_us: Array
    pulse: Array
    signals: Array
    """``[path, time]``"""
    step_us: float

    @classmethod
    def from_model(cls, model: Model, paths: Sequence[tuple[str, str]], duration_us: float, device: str) -> Self:
        frequency_mhz = model.mesh.frequency_mhz
        time_us = model.step_us * np.arange(count_steps(duration_us, frequency_mhz, model.step_us))
        pulse, stride = (
            make_pulse(time_us, frequency_mhz),
            max(int(1 / (SAMPLES_PER_CYCLE * frequency_mhz * model.step_us)), 1),
        )
        sources, receivers = list(dict.fromkeys(source for source, _ in paths)), list(model.transducers)
        source_bytes = 4 * len(model.integrator.uncut.stiffness) * model.mesh.element_count
        batches = []
        for names in np.array_split(sources, min(ceil(len(sources) * source_bytes / MAX_BATCH_BYTES), len(sources))):
            stepper = Stepper(model, names.tolist(), device)
            samples = [stepper.read_transducers() for step in stepper.run_steps(pulse) if step % stride == 0]
            batches.append(torch.stack(samples, dim=-1).cpu().numpy())
        signals = np.concatenate(batches)
        signals = np.array([signals[sources.index(source), receivers.index(receiver)] for source, receiver in paths])
        taper = np.sin(np.pi / 2 * np.minimum((time_us[-1] - time_us) * frequency_mhz / TAPER_CYCLES, 1)) ** 2
        return cls(time_us[::stride], pulse[::stride], signals * taper[::stride], model.step_us)

    def compute_spectra(self, frequency_mhz: Array, *, loss_factor: float = 0, speed_ratio: float = 1) -> Array:
        """``[path, frequency]``, with all moduli multiplied by ``speed_ratio**2 * (1 + i loss_factor)``."""
        omega = 2 * np.pi * frequency_mhz / speed_ratio / np.sqrt(1 + 1j * loss_factor)
        transform = np.exp(-2j / self.step_us * np.outer(self.time_us, np.arcsin(omega * self.step_us / 2)))
        pulse = self.pulse @ transform
        floor = PULSE_FLOOR * np.abs(self.pulse).sum()
        return self.signals @ transform * pulse.conj() / (np.abs(pulse) ** 2 + floor**2)
