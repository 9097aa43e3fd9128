"""The architectures of the paper's networks, each with its transform of the gated trace into an input of order one."""

from abc import abstractmethod

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from wavelocus.configs.base import Settings
from wavelocus.configs.setup import Setup
from wavelocus.schema import Array
from wavelocus.signals.analytic import AnalyticFilter
from wavelocus.signals.burst import compute_band_mhz, make_burst
from wavelocus.signals.spectrograms import compute_angular_field, compute_wigner_ville, get_mel_transform, pool_samples

LOG_FLOOR = 0.004
"""The amplitude, relative to a free end's echo, below which the logarithmic scale becomes linear in power."""
ConvolutionBlock = tuple[PositiveInt, PositiveInt, PositiveInt]


class RegressionArchitecture(Settings):
    """The defaults of ``dropout`` and ``fc1_units`` are those of Table 2."""

    blocks: tuple[ConvolutionBlock, ...] = ((8, 4, 1), (16, 4, 1), (32, 4, 1), (32, 1, 1), (32, 1, 1))
    """Each block's channel count, and its downsampling factors for rows and frames."""
    pool: bool = False
    """Downsample by max pooling, as the paper does, instead of by strides."""
    dropout: float = Field(0.1, ge=0, lt=1)
    fc1_units: int = Field(241, ge=1, le=4096)
    square_limit: PositiveFloat | None = None
    """The error, as a fraction of the record, above which the loss is linear instead of quadratic."""

    @abstractmethod
    def transform_traces(self, traces: Array, setup: Setup) -> Array:
        """Map ``traces[case, sample]`` to ``[case, row, frame]``."""


class Envelope(RegressionArchitecture):
    """The envelope, as one row."""

    blocks: tuple[ConvolutionBlock, ...] = ((16, 1, 2), (24, 1, 2), (32, 1, 2), (32, 1, 1), (32, 1, 1))
    frames: int = Field(256, ge=8, le=8192)

    def transform_traces(self, traces: Array, setup: Setup) -> Array:
        power = pool_samples(np.abs(_demodulate_traces(traces, setup)) ** 2, self.frames)
        return _scale_logarithmically(power)[:, None]


class MelSpectrogram(RegressionArchitecture):
    n_mels: int = Field(62, ge=2, le=512)
    n_fft: int = Field(262, ge=8, le=8192)
    """The window's length in samples."""
    hop_length: int = Field(130, ge=4, le=8192)
    coarse: Envelope | None = None
    """A 1D network to run first; ``{}`` selects the default one."""

    def transform_traces(self, traces: Array, setup: Setup) -> Array:
        excitation, step_us = setup.excitation, setup.sampling.step_us
        mel = get_mel_transform(
            1 / step_us, compute_band_mhz(excitation), n_mels=self.n_mels, window=self.n_fft, hop=self.hop_length
        )
        burst = make_burst(excitation, np.arange(0, excitation.duration_us, step_us))
        return _scale_logarithmically(mel(traces) / mel(np.pad(burst, self.n_fft)[None]).max())


class AngularField(RegressionArchitecture):
    frames: int = Field(48, ge=8, le=512)

    def transform_traces(self, traces: Array, setup: Setup) -> Array:
        return compute_angular_field(Envelope(frames=self.frames).transform_traces(traces, setup)[:, 0])


class WignerVille(RegressionArchitecture):
    blocks: tuple[ConvolutionBlock, ...] = ((8, 2, 1), (16, 4, 1), (32, 4, 1), (32, 1, 1), (32, 1, 1))
    bins: int = Field(32, ge=4, le=256, multiple_of=2)
    frames: int = Field(48, ge=8, le=1024)

    def transform_traces(self, traces: Array, setup: Setup) -> Array:
        baseband = _demodulate_traces(traces, setup)
        distribution = compute_wigner_ville(baseband, bins=self.bins, frames=self.frames) * (4 / self.bins)
        return np.sign(distribution) * _scale_logarithmically(np.abs(distribution))


def _demodulate_traces(traces: Array, setup: Setup) -> Array:
    """Return the complex envelope, at about ten samples per burst."""
    band = AnalyticFilter(setup.excitation, setup.sampling)
    decimation = band.stride // 2
    carrier = np.exp(-2j * np.pi * band.centre_mhz * band.time_us[::decimation])
    return (band.synthesize_signals(band.compute_spectra(traces), decimation=decimation) * carrier).astype(np.complex64)


def _scale_logarithmically(power: Array) -> Array:
    return np.log1p(power * np.float32(LOG_FLOOR**-2), dtype=np.float32) / 4
