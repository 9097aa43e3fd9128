"""A detector that predicts, at every frame of a trace, the presence of a defect and the offsets to its edges."""

import torch
from torch import Tensor, nn
from torch.nn import functional

STRIDE = 2
PRIOR_LOGIT = -4
"""The bias of the presence output: about one frame in fifty contains a defect."""


class DilatedStack(nn.Module):
    """Residual dilated convolutions along time."""

    def __init__(
        self, in_channels: int, width: int, out_channels: int, dilations: tuple[int, ...], stride: int = 1
    ) -> None:
        super().__init__()
        # 2D convolutions of one row, because only those have fast channels-last kernels.
        self.first = nn.Conv2d(in_channels, width, (1, 4 * stride + 1), (1, stride), (0, 2 * stride))
        self.layers = nn.ModuleList(
            nn.Conv2d(width, width, (1, 3), 1, (0, dilation), (1, dilation)) for dilation in dilations
        )
        self.last = nn.Conv2d(width, out_channels, 1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.first(inputs[:, :, None].contiguous(memory_format=torch.channels_last))
        for layer in self.layers:
            hidden = hidden + layer(functional.leaky_relu(hidden, 0.1))
        return self.last(functional.leaky_relu(hidden, 0.1))[:, :, 0].float()


def compute_dense_loss(predicted: Tensor, presence: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
    """``predicted[case, 3, frame]`` holds the presence logit, and the offsets to the near and far edges in bursts.

    ``presence`` and its ``weights`` are ``[case, frame]``, and ``offsets`` is ``[case, 2, frame]``.
    """
    logits = predicted[:, 0] + PRIOR_LOGIT
    presence_loss = functional.binary_cross_entropy_with_logits(logits, presence, weights, reduction="sum")
    edge_loss = functional.smooth_l1_loss(predicted[:, 1:], offsets, reduction="none", beta=0.05).sum(1)
    return (presence_loss + 2 * (edge_loss * presence).sum()) / len(predicted)
