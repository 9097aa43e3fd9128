"""Averaging repeated recordings, which lowers their noise but leaves a defect's echo."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from scipy import fft

from wavelocus import schema
from wavelocus.errors import InputError
from wavelocus.schema import Array
from wavelocus.signals.baseline import fit_baseline
from wavelocus.signals.preprocess import Preprocessor, Record
from wavelocus.signals.tolerance import DRIFT_FLOOR, UNEVEN_STRETCH

MAX_STRETCH_PHASE = DRIFT_FLOOR / UNEVEN_STRETCH[1]
"""In radians at the end of the record. A larger difference of temperature could pass for damage in the mean."""


def pool_recordings(traces: Array, earlier: Sequence[Record], preprocessor: Preprocessor) -> Array:
    """The mean of ``traces[path, sample]`` and those of the ``earlier`` records that have its temperature.

    Each path of an earlier record is first brought to the trigger and the gain of ``traces``.
    """
    setup, analytic = preprocessor.setup, preprocessor.filter
    total, count = traces.astype(float), np.ones(traces.shape)
    with suppress(InputError):  # Every trace is dead.
        dataset = schema.make_waveforms([traces], cases=["latest"], paths=setup.paths, time_us=setup.sampling.time_us)
        model = fit_baseline(dataset, preprocessor)
        for record in earlier:
            alignment = model.reference.align(record, model.search(record), ())
            if abs(alignment.stretch) * 2 * np.pi * analytic.centre_mhz * analytic.time_us[-1] <= MAX_STRETCH_PHASE:
                is_on_time = np.abs(alignment.delay_us) < setup.excitation.duration_us / 2
                used = (record.usable & model.usable & is_on_time)[:, None] & ~record.invalid_samples
                gain = np.copysign(np.abs(alignment.gain), alignment.gain.real)[:, None]
                total += np.where(
                    used, _advance_traces(record.traces, alignment.delay_us / setup.sampling.step_us) / gain, 0
                )
                count += used
    return (total / count).astype(np.float32)


def _advance_traces(traces: Array, shifts: Array) -> Array:
    """Move each trace ``shifts[path]`` samples earlier. The mirrored extension keeps its ends continuous."""
    length = 2 * traces.shape[1]
    spectra = fft.rfft(np.concatenate([traces, traces[:, ::-1]], axis=1))
    return fft.irfft(spectra * np.exp(2j * np.pi * fft.rfftfreq(length) * shifts[:, None]), length)[:, : length // 2]
