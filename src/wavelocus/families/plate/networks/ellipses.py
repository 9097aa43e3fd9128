"""Learned per-path images: a delay-and-sum of scores instead of envelopes.

One small network maps each path's envelope to a score for a scatterer at each route length. These profiles are
backprojected onto their ellipses and summed, like the log-likelihoods of independent paths. Any path may therefore be
missing, and what is learned on one part of the plate generalises to all of it.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

VIEW_COUNT = 6
"""The number of normalisations of an envelope that ``unet_inputs`` computes."""
MODE_COUNT = 2
HIDDEN_CHANNELS = 16
GEOMETRY_FEATURE_COUNT = 3
OUTPUT_SCALE = 4
"""Log-likelihoods are of order 10, and the outputs of an untrained network of order 0.1."""


class EllipseImager(nn.Module):
    def __init__(self, bin_mm: float, speed_search_pct: int) -> None:
        """The output marginalises a common speed error, in steps of 1 % up to ``speed_search_pct``."""
        super().__init__()
        self.bin_mm = bin_mm
        self.first = nn.Conv1d(VIEW_COUNT, HIDDEN_CHANNELS, 5, padding="same")
        self.wider = nn.ModuleList(
            nn.Conv1d(HIDDEN_CHANNELS, HIDDEN_CHANNELS, 3, padding="same", dilation=d) for d in (2, 4, 8)
        )
        # Attribute names are the weight names of stored models.
        self.judge = nn.Sequential(
            nn.Linear(MODE_COUNT * (HIDDEN_CHANNELS + 1) + GEOMETRY_FEATURE_COUNT, 2 * HIDDEN_CHANNELS),
            nn.SiLU(),
            nn.Linear(2 * HIDDEN_CHANNELS, HIDDEN_CHANNELS),
            nn.SiLU(),
            nn.Linear(HIDDEN_CHANNELS, 1, bias=False),
        )
        self.stretches: Tensor
        self.register_buffer("stretches", 1 + torch.arange(-speed_search_pct, speed_search_pct + 1) / 100)
        self.stretch_prior = nn.Parameter(-0.5 * (self.stretches != 1))
        self.sharpness = nn.Parameter(torch.tensor(1.5))

    def forward(self, views: Tensor, modes: Tensor, lengths_mm: Tensor) -> Tensor:
        """The evidence ``[batch, y, x]``, given each pixel's route length ``lengths_mm[path, y, x]`` (Eq. 7).

        ``views[batch, path, view, time]`` is zero for a missing path. ``modes[batch, path, mode]`` holds the sample at
        which a packet of zero route length peaks, the samples per mm, and the logarithm of the mode's energy.
        """
        bins = self.bin_mm * torch.arange(int(lengths_mm.max() / self.bin_mm) + 2, device=views.device)
        profiles = self._compute_profiles(views, modes, bins, lengths_mm.amin(dim=(1, 2)))
        stretched = (self.stretches[:, None] * bins / self.bin_mm).flatten().expand(len(profiles), -1)
        variants = _interpolate_samples(profiles[..., None], stretched)
        variants = variants.reshape(*views.shape[:2], len(self.stretches), -1)
        evidence = OUTPUT_SCALE * backproject_profiles(variants, lengths_mm / self.bin_mm)
        # A peak is trained to be wider than a pixel, which understates how well the paths resolve the speed.
        speed_scores = (self.sharpness.exp() - 1) * evidence.logsumexp(dim=(1, 2), keepdim=True)
        speed_scores = (speed_scores - speed_scores.amax(dim=-1, keepdim=True)).clamp(min=-30)
        return (evidence + speed_scores + OUTPUT_SCALE * self.stretch_prior).logsumexp(dim=-1)

    def _compute_profiles(self, views: Tensor, modes: Tensor, bins_mm: Tensor, direct_mm: Tensor) -> Tensor:
        """``[batch × path, bin]``"""
        x = self.first(views.flatten(0, 1))
        for layer in self.wider:
            x = x + layer(functional.silu(x))
        origin, samples_per_mm, log_energy = modes.flatten(0, 1)[:, None].unbind(-1)
        sampled = _interpolate_samples(x.transpose(1, 2), (origin + samples_per_mm * bins_mm[:, None]).flatten(1))
        # Spreading and the scattering angle follow from these, and echoes near the direct wave are less certain.
        route_mm = bins_mm.clamp(min=direct_mm[:, None] + self.bin_mm)
        detour = (route_mm - direct_mm[:, None]) / self.bin_mm
        terms = route_mm / (150 * self.bin_mm), direct_mm[:, None] / route_mm, torch.exp(-detour / 10)
        geometry = torch.stack(terms, dim=-1).repeat(len(views), 1, 1)
        mode_features = sampled.reshape(len(x), len(bins_mm), -1), log_energy.expand(-1, len(bins_mm), -1)
        profiles = self.judge(torch.cat([*mode_features, geometry], dim=-1))[..., 0]
        return profiles * views.flatten(0, 1).flatten(1).any(dim=1, keepdim=True)


def _interpolate_samples(values: Tensor, positions: Tensor) -> Tensor:
    """``values[n, sample, channel]`` at the fractional samples ``positions[n, m]``, with constant extrapolation."""
    count, samples, channels = values.shape
    positions = positions.clamp(0, samples - 1.001)
    left = (positions.long() + samples * torch.arange(count, device=positions.device)[:, None]).flatten()
    rows = values.reshape(-1, channels)
    lower, upper = rows.index_select(0, left), rows.index_select(0, left + 1)
    return torch.lerp(lower, upper, positions.frac().reshape(-1, 1)).reshape(count, -1, channels)


def backproject_profiles(profiles: Tensor, bins: Tensor) -> Tensor:
    """``[batch, y, x, channel]``: the sum of ``profiles[batch, path, channel, bin]`` at ``bins[path, y, x]``."""
    batch, paths, channels, count = profiles.shape
    positions = bins.flatten(1).T
    left = positions.long() + count * torch.arange(paths, device=positions.device)
    table = profiles.permute(1, 3, 0, 2).reshape(paths * count, -1)
    rows, weights = torch.cat([left, left + 1], dim=1), torch.cat([1 - positions.frac(), positions.frac()], dim=1)
    summed = functional.embedding_bag(rows, table, mode="sum", per_sample_weights=weights)
    return summed.reshape(*bins.shape[1:], batch, channels).permute(2, 0, 1, 3)
