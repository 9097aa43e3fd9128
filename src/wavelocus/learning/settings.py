"""The settings of a training run, and what it reports. This module does not import torch."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from wavelocus.configs.base import Settings


class TrainingSettings(Settings):
    """AdamW over shuffled batches."""

    epochs: PositiveInt = 20
    batch_size: PositiveInt = 16
    """Over all ranks together."""
    learning_rate: PositiveFloat = 1e-3
    schedule: Literal["constant", "cosine"] = "cosine"
    """``cosine`` warms up over the first 5 % of the steps, then decays to zero."""
    betas: tuple[float, float] = (0.9, 0.999)
    weight_decay: NonNegativeFloat = 0
    gradient_limit: PositiveFloat | None = None
    validation_share: float = Field(0.1, ge=0, lt=1)
    keep: Literal["best", "last"] = "best"
    """``best`` is the epoch of lowest validation loss."""
    bfloat16: bool = False
    """Mixed precision, on hardware with native support."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    seed: NonNegativeInt = 0


@dataclass(frozen=True)
class TrainingProgress:
    """The state of a run at the end of an epoch."""

    epoch: int
    epochs: int
    training_loss: float
    validation_loss: float
    remaining_s: float

    def __str__(self) -> str:
        minutes, seconds = divmod(round(self.remaining_s), 60)
        losses = f"loss {self.training_loss:.4g}, validation {self.validation_loss:.4g}"
        return f"epoch {self.epoch}/{self.epochs}: {losses}, {minutes}:{seconds:02} left"
