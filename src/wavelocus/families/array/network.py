"""The array paper's learned beamformer (section 3.1): a network gives each pixel its own apodization."""

from itertools import pairwise

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator
from torch import Tensor, nn
from torch.nn import functional

from wavelocus.configs.base import Settings

LOSS_FLOOR = 1e-4
"""The loss does not distinguish pixels below this fraction of a case's strongest echo."""


class BeamformerArchitecture(Settings):
    filters: tuple[PositiveInt, ...] = Field((32, 64, 32, 16), min_length=1)
    """Of each hidden layer, before the anti-rectifier doubles them."""
    kernel: PositiveInt = 7
    """With 1 the layers are dense, and pixels are independent: the FCNN."""
    turned: bool = True
    """Rotate each pixel's channels so that their sum is real. Their common phase only encodes the range."""
    exponent: float = Field(0.3, gt=0, le=1)
    """Image and target are raised to this power in the loss. At 1, the paper's, the peak dominates the loss."""
    l2: NonNegativeFloat = 1e-7
    """The weight of the sum of the squared filters in the loss."""
    crop: PositiveInt | None = 32
    """Train on squares of this many pixels, not on whole images."""
    crops: PositiveInt = 4
    """The number of crops from each case. Every second one contains a defect."""

    @field_validator("kernel")
    @classmethod
    def _validate_kernel(cls, kernel: int) -> int:
        if kernel % 2 == 0:
            raise ValueError(f"give an odd number of pixels, not {kernel}")
        return kernel


class AntiRectifier(nn.Module):
    """Centres and normalises a pixel's features, and concatenates their positive and negative parts."""

    def forward(self, features: Tensor) -> Tensor:
        centred = features - features.mean(dim=1, keepdim=True)
        unit = centred * torch.rsqrt(centred.square().sum(dim=1, keepdim=True) + 1e-6).to(centred.dtype)
        return functional.relu(torch.cat([unit, -unit], dim=1))


class Beamformer(nn.Module):
    def __init__(self, architecture: BeamformerArchitecture, channel_count: int) -> None:
        super().__init__()
        self.architecture = architecture
        self.receptive_radius = len(architecture.filters) * (architecture.kernel // 2)
        """The radius of the receptive field, in pixels."""
        widths = (channel_count, *architecture.filters)
        hidden = [
            nn.Sequential(
                nn.Conv2d(2 * in_width, out_width, architecture.kernel, padding="same"),
                AntiRectifier(),
                nn.BatchNorm2d(2 * out_width),
            )
            for in_width, out_width in pairwise(widths)
        ]
        self.layers = nn.Sequential(*hidden, nn.Conv2d(2 * widths[-1], 2 * channel_count, 1))
        self.layers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, block: Tensor) -> Tensor:
        """``[case, y, x, channel, (real, imaginary)]`` to the envelope ``[case, y, x]`` (Eq. 8).

        One softmax runs over the real and the imaginary channels together. Each half is summed into its own part of
        the pixel, and doubled, so that equal weights give delay-and-sum.
        """
        z = torch.view_as_complex(block.contiguous())
        if self.architecture.turned:
            z = z * torch.sgn(z.sum(dim=-1, keepdim=True)).conj()
        parts = torch.view_as_real(z)
        unit = parts.flatten(-2) * torch.rsqrt(parts.square().mean(dim=(-2, -1))[..., None] + 1e-30)
        weights = self.layers(unit.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).float().softmax(dim=-1)
        return 2 * torch.linalg.vector_norm((weights.reshape(parts.shape) * parts).sum(dim=-2), dim=-1)


def compute_loss(network: Beamformer, batch: dict[str, Tensor], architecture: BeamformerArchitecture) -> Tensor:
    """The mean squared error against the MVDR image, and the L2 penalty."""
    image, target = network(batch["block"].flatten(0, 1)), batch["target"].flatten(0, 1)
    error = functional.mse_loss(
        (image + LOSS_FLOOR) ** architecture.exponent, (target + LOSS_FLOOR) ** architecture.exponent
    )
    filters = (module.weight for module in network.modules() if isinstance(module, nn.Conv2d))
    return error + architecture.l2 * sum(weight.square().sum() for weight in filters)
