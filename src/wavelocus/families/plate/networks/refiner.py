"""The network of ``unet``: the paper's U-Net, optionally preceded by learned ellipses, and its loss."""

from enum import IntEnum

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from wavelocus.configs import limits
from wavelocus.configs.base import Settings
from wavelocus.configs.setup import Setup
from wavelocus.families.plate.networks.ellipses import EllipseImager
from wavelocus.families.plate.networks.unet import (
    UNet,
    compute_refinement_loss,
    evaluate_gaussians,
    make_gaussian_target,
)
from wavelocus.learning.examples import Examples, count_examples
from wavelocus.physics.geometry import Grid, compute_distances, get_image_bounds, make_image_grid

DEFAULT_PIXEL_COUNT, MAX_PIXEL_COUNT = 6000, 1_000_000
POSITION_SIGMA_PIXELS = 0.6
"""The narrowest Gaussian whose samples still have its centre as their centroid."""
BACKGROUND_LOGIT = -4
"""The initial output of a network without learned ellipses."""
CROP_TEMPERATURE = 3
"""Flattens the posterior from which crops are drawn, so that they include its secondary peaks."""


class ImageChannel(IntEnum):
    """The channels of the input ``images``."""

    WEIGHTED = 0
    PRIOR = 1
    SCAN = 2


class RefinerArchitecture(Settings):
    step_mm: PositiveFloat | None = None
    """Of the network's own grid; by default that which gives the region 6000 pixels."""
    channels: int = Field(8, ge=1, le=128)
    """Of the U-Net's first level."""
    weighting: bool = True
    """If false, all paths have equal weight in the fused image and the prior."""
    ellipses: bool = True
    """Beyond the paper: learn per-path images from the envelopes."""
    scan: bool = True
    """Beyond the paper: also take the coarse scan of method ``likelihood``."""
    speed_search_pct: int = Field(2, ge=0, le=20)
    sigma_pixels: PositiveFloat = 2
    """The width of the target (Eq. 29)."""
    focal_weight: NonNegativeFloat = 0.1
    focal_exponent: float = Field(2, ge=1)
    physics_weight: NonNegativeFloat = 0.01
    crop_pixels: PositiveInt = 24
    """With ``ellipses``, the U-Net trains on squares of this side, drawn from their posterior."""

    def resolve_step_mm(self, setup: Setup) -> float:
        area_mm2 = float(np.prod(np.ptp(get_image_bounds(setup), axis=1)))
        step_mm = self.step_mm or (area_mm2 / DEFAULT_PIXEL_COUNT) ** 0.5
        limits.check_limit(
            area_mm2 / step_mm**2, MAX_PIXEL_COUNT, "pixels in a training image", "Raise architecture.step_mm."
        )
        return step_mm


class Refiner(nn.Module):
    def __init__(self, architecture: RefinerArchitecture, setup: Setup) -> None:
        super().__init__()
        self.architecture, self.step_mm = architecture, architecture.resolve_step_mm(setup)
        self.grid: Grid = make_image_grid(setup, self.step_mm)
        self.unet = UNet(2 + architecture.scan + 2 * architecture.ellipses, architecture.channels)
        self.imager = EllipseImager(self.step_mm, architecture.speed_search_pct) if architecture.ellipses else None
        if architecture.ellipses and architecture.scan:
            self.trust = nn.Parameter(torch.zeros(2))
        lengths_mm = compute_distances(setup.positions_mm, self.grid.points_mm)[setup.pairs].sum(axis=1)
        self.lengths_mm: Tensor
        self.register_buffer("lengths_mm", torch.tensor(lengths_mm, dtype=torch.float32), persistent=False)

    def forward(self, batch: dict[str, Tensor], lengths_mm: Tensor) -> Tensor:
        """The logits of the refined images (Eq. 18)."""
        return self.refine_layers(self.stack_layers(batch, self.compute_log_posterior(batch, lengths_mm)))

    def compute_log_posterior(self, batch: dict[str, Tensor], lengths_mm: Tensor) -> Tensor | None:
        """``[batch, y, x]``: the learned ellipses' log posterior of a defect's position."""
        if self.imager is None:
            return None
        evidence = self.imager(batch["views"].float(), batch["modes"], lengths_mm)
        if self.architecture.scan:
            scan = batch["images"][:, ImageChannel.SCAN].float()
            evidence = evidence + 10 * (self.trust[0] * scan + self.trust[1] * torch.log(scan + 1e-3))
        return evidence.flatten(1).log_softmax(dim=1).reshape(evidence.shape)

    def stack_layers(self, batch: dict[str, Tensor], log_posterior: Tensor | None) -> Tensor:
        """``[batch, channel, y, x]`` for the U-Net. The ellipses add their posterior and its expected target."""
        images = batch["images"].float()
        if log_posterior is None:
            return images
        rows, columns = (torch.arange(size, device=images.device) for size in images.shape[-2:])
        y_kernel, x_kernel = (
            evaluate_gaussians(axis, axis, self.architecture.sigma_pixels) for axis in (rows, columns)
        )
        posterior = log_posterior.detach().clamp(min=-30).exp()
        return torch.cat([images, (posterior**0.25)[:, None], (y_kernel @ posterior @ x_kernel)[:, None]], dim=1)

    def refine_layers(self, layers: Tensor) -> Tensor:
        offset = BACKGROUND_LOGIT if self.imager is None else torch.logit(layers[:, -1], eps=1e-4)
        return offset + self.unet(layers)


def compute_loss(network: Refiner, batch: dict[str, Tensor], architecture: RefinerArchitecture) -> Tensor:
    """Eq. 20. The ellipses have a term of their own: the cross-entropy of the defects' positions."""
    defects = batch["defects_mm"]
    x_mm, y_mm = (defects.new_tensor(axis) for axis in (network.grid.x_mm, network.grid.y_mm))
    log_posterior = network.compute_log_posterior(batch, network.lengths_mm)
    target = make_gaussian_target(x_mm, y_mm, defects, architecture.sigma_pixels * network.step_mm)
    stack = torch.cat([target[:, None], network.stack_layers(batch, log_posterior)], dim=1)
    position_loss = target.new_zeros(())
    if log_posterior is not None:
        position_target = make_gaussian_target(x_mm, y_mm, defects, POSITION_SIGMA_PIXELS * network.step_mm)
        log_likelihood = (position_target * log_posterior).sum(dim=(1, 2))
        position_loss = -(log_likelihood / (position_target.sum(dim=(1, 2)) + 1e-6)).mean()
        if network.training:
            stack = _sample_crops(stack, log_posterior.detach(), batch["draws"], architecture.crop_pixels)
    target, layers = stack[:, 0], stack[:, 1:]
    weights = architecture.focal_weight, architecture.focal_exponent, architecture.physics_weight
    return (
        compute_refinement_loss(network.refine_layers(layers), target, layers[:, ImageChannel.PRIOR], *weights)
        + position_loss
    )


def add_crop_draws(batch: Examples, rng: np.random.Generator, _: RefinerArchitecture) -> Examples:
    """Add the uniform draw that positions each crop. It is drawn per batch, so it is independent of the rank count."""
    return batch | {"draws": rng.random((count_examples(batch), 1), np.float32)}


def _sample_crops(stack: Tensor, log_posterior: Tensor, draws: Tensor, side: int) -> Tensor:
    """Squares of ``stack[batch, channel, y, x]``. Centring them on the truth would omit the false peaks."""
    height, width = log_posterior.shape[1:]
    cumulative = (log_posterior.flatten(1) / CROP_TEMPERATURE).softmax(dim=1).cumsum(dim=1)
    pixels = torch.searchsorted(cumulative, draws)[:, 0]
    tops, lefts = (
        (centre - side // 2).clamp(0, max(size - side, 0)).tolist()
        for centre, size in ((pixels // width, height), (pixels % width, width))
    )
    return torch.stack(
        [example[:, y : y + side, x : x + side] for example, y, x in zip(stack, tops, lefts, strict=True)]
    )
