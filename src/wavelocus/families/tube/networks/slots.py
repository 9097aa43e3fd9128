"""The tube paper's networks, which regress a fixed number of intervals in order along the tube.

An output is ``[case, slot, (start, end, presence logit)]``, with start and end as fractions of the record.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

PRESENCE_WEIGHT = 0.005
"""A misclassified slot costs about as much as an edge error of a tenth of the record."""
INITIAL_CENTER, INITIAL_LENGTH = 0.4, 0.025
"""The interval that an untrained network predicts."""


class SlotNetwork(nn.Module):
    """Convolution blocks and two dense layers (Figures 3 and 6). An input of one row gives the 1D network.

    Each block is a convolution, batch normalisation and a ReLU, and downsamples by its (rows, frames) factors.
    """

    def __init__(
        self,
        shape: Sequence[int],
        blocks: Sequence[tuple[int, int, int]],
        unit_count: int,
        dropout: float,
        *,
        slot_count: int,
        pool: bool,
    ) -> None:
        """``shape`` is (channels, rows, frames). Without ``pool``, strides downsample, which is much faster."""
        super().__init__()
        (in_channels, rows, frames), layers = shape, list[nn.Module]()
        for out_channels, *factors in blocks:
            downsampling = min(factors[0], rows), min(factors[1], frames)
            stride = (1, 1) if pool else downsampling
            kernel = [max(3, step + 1 - step % 2) for step in stride] if shape[1] > 1 else [1, 5]
            padding = kernel[0] // 2, kernel[1] // 2
            layers += [nn.Conv2d(in_channels, out_channels, (kernel[0], kernel[1]), stride, padding, bias=False)]
            layers += [
                nn.BatchNorm2d(out_channels),
                nn.ReLU(inplace=True),
                *[nn.MaxPool2d(downsampling, ceil_mode=True)] * pool,
            ]
            in_channels, rows, frames = out_channels, -(-rows // downsampling[0]), -(-frames // downsampling[1])
        self.blocks = nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.dense = nn.Sequential(
            nn.Flatten(), nn.Dropout(dropout), nn.Linear(in_channels * rows * frames, unit_count), nn.ReLU()
        )
        self.out = nn.Linear(unit_count, 3 * slot_count)

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.dense(self.blocks(inputs.contiguous(memory_format=torch.channels_last)))
        with torch.autocast(inputs.device.type, enabled=False):  # bfloat16 would quantize edges to 20 samples.
            center, length, presence = self.out(hidden.float()).view(len(hidden), -1, 3).unbind(-1)
        center, length = INITIAL_CENTER + 0.1 * center, INITIAL_LENGTH + 0.005 * length
        return torch.stack([center - length / 2, center + length / 2, presence], -1)


class Cascade(nn.Module):
    """A coarse 1D network, whose intervals the 2D network receives as a second channel and corrects."""

    def __init__(self, coarse: SlotNetwork, fine: SlotNetwork) -> None:
        super().__init__()
        self.coarse, self.fine = coarse, fine

    def forward(self, inputs: Tensor, coarse_inputs: Tensor) -> tuple[Tensor, Tensor]:
        coarse = self.coarse(coarse_inputs)
        start, end, presence = coarse.detach()[..., None].unbind(-2)
        positions = torch.linspace(0, 1, inputs.shape[-1], device=inputs.device)
        proximity = torch.exp(-(((positions - (start + end) / 2) / 0.04) ** 2))
        heatmap = (presence.sigmoid() * proximity).amax(1)[:, None, None].expand_as(inputs)
        fine = self.fine(torch.cat([inputs, heatmap], 1))
        return coarse, fine + coarse.detach() - fine.new_tensor(
            [INITIAL_CENTER - INITIAL_LENGTH / 2, INITIAL_CENTER + INITIAL_LENGTH / 2, 0]
        )


def compute_slot_loss(predicted: Tensor, slots: Tensor, limit: float | None = None) -> Tensor:
    """The masked mean squared error of the edges (Eq. 6), plus the cross-entropy of presence.

    ``slots`` is ``[case, slot, (start, end)]``, with (0, 0) for an empty one. With ``limit``, the edge loss is a
    Huber loss with that transition, scaled to keep about the same weight relative to the presence loss.
    """
    is_present = (slots[..., 1] > 0).float()
    residuals = predicted[..., :2] - slots
    errors = (
        0.1 * functional.smooth_l1_loss(residuals, 0 * residuals, reduction="none", beta=limit)
        if limit
        else residuals**2
    )
    edge_loss = (errors.mean(-1) * is_present).sum() / is_present.sum().clamp(min=1)
    return edge_loss + PRESENCE_WEIGHT * functional.binary_cross_entropy_with_logits(predicted[..., 2], is_present)
