"""The refinement U-Net of Li and You (section 2.5), with its target and its loss."""

import torch
from torch import Tensor, nn
from torch.nn import functional

LEVEL_COUNT = 3


class UNet(nn.Module):
    """Images ``[batch, channel, y, x]`` of any size to logits ``[batch, y, x]``, which are zero before training."""

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        widths = [channels * 2**level for level in range(LEVEL_COUNT)]
        self.encoders = nn.ModuleList(map(_make_conv_block, [in_channels, *widths], widths))
        self.ups = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, stride=2) for width in widths[-2::-1])
        self.decoders = nn.ModuleList(_make_conv_block(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(channels, 1, 1, bias=False)
        nn.init.zeros_(self.head.weight)

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[-2:]
        multiple = 2 ** (LEVEL_COUNT - 1)
        x = functional.pad(images, (0, -width % multiple, 0, -height % multiple))
        x, skips = x.contiguous(memory_format=torch.channels_last), []
        for level, encoder in enumerate(self.encoders):
            x = encoder(functional.max_pool2d(x, 2) if level else x)
            skips.append(x)
        for upsample, decoder, skip in zip(self.ups, self.decoders, skips[-2::-1], strict=True):
            x = decoder(torch.cat([upsample(x), skip], dim=1))
        return self.head(x)[:, 0, :height, :width]


def _make_conv_block(in_channels: int, out_channels: int) -> nn.Sequential:
    first, second = (nn.Conv2d(channels, out_channels, 3, padding=1) for channels in (in_channels, out_channels))
    for layer in (first, second):
        nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(first, nn.LeakyReLU(0.1, inplace=True), second, nn.LeakyReLU(0.1, inplace=True))


def evaluate_gaussians(axis: Tensor, centres: Tensor, sigma: float) -> Tensor:
    """``[..., axis]``, of height 1. Their far tails are zero, since arithmetic on denormal numbers is slow."""
    squared = ((axis - centres[..., None]) / sigma) ** 2
    return torch.exp(-0.5 * squared) * (squared < 36)


def make_gaussian_target(x_mm: Tensor, y_mm: Tensor, defects_mm: Tensor, sigma_mm: float) -> Tensor:
    """Eq. 29, ``[batch, y, x]``, for ``defects_mm[batch, defect, 2]``. Absent defects are at infinity."""
    x_profiles = evaluate_gaussians(x_mm, defects_mm[..., 0], sigma_mm)
    y_profiles = evaluate_gaussians(y_mm, defects_mm[..., 1], sigma_mm)
    return (y_profiles.transpose(1, 2) @ x_profiles).clamp(max=1)


def compute_refinement_loss(
    logits: Tensor, target: Tensor, prior: Tensor, focal_weight: float, focal_exponent: float, physics_weight: float
) -> Tensor:
    """Eq. 20 and 21: the reconstruction error plus the weighted focal and physics terms."""
    image = torch.sigmoid(logits)
    focal_loss = -target * (1 - image) ** focal_exponent * functional.logsigmoid(logits)
    return ((image - target) ** 2 + focal_weight * focal_loss + physics_weight * (1 - prior) * image).mean()
