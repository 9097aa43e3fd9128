"""The training loop: on CPU or CUDA, in one process or as one rank of a ``torch.distributed`` group.

Batches, augmentation and dropout depend on (seed, epoch), and the learning rate on the step's index. A resumed run
therefore equals an uninterrupted one, and every rank receives a shard of the same batches.
"""

import math
import time
from collections.abc import Callable, Iterator

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, distributed, nn

from wavelocus.errors import InputError
from wavelocus.learning.devices import claim_device
from wavelocus.learning.examples import Examples, count_examples, select_examples
from wavelocus.learning.settings import TrainingProgress, TrainingSettings
from wavelocus.schema import Array

LossFunction = Callable[[nn.Module, dict[str, Tensor]], Tensor]
"""(network, batch) to the batch's mean loss."""
Augmentation = Callable[[Examples, np.random.Generator], Examples]
"""A random transform of a batch, such as cropping, that keeps its number of rows."""

WARMUP_RATE = 20
"""The learning rate's warm-up takes the reciprocal of this as its fraction of all steps."""


def train_network(
    build_network: Callable[[], nn.Module],
    compute_loss: LossFunction,
    training: Examples,
    validation: Examples,
    settings: TrainingSettings,
    *,
    augment: Augmentation | None = None,
    resume: bytes | None = None,
    checkpoint: Callable[[bytes], None] | None = None,
    progress: Callable[[TrainingProgress], None] | None = None,
) -> tuple[dict[str, Array], list[tuple[float, float]]]:
    """Return the weights that ``settings.keep`` selects, and each epoch's (training, validation) loss.

    After each epoch rank 0 calls ``checkpoint``, with a value that ``resume`` accepts, and then ``progress``.
    If ``validation`` is empty, the validation loss is the training loss.
    """
    with claim_device(settings.device) as device:
        torch.manual_seed(settings.seed)
        trainer = _Trainer(_LossModule(build_network().to(device), compute_loss, device, settings), settings, augment)
        if resume:
            trainer.load_checkpoint(resume)
        first_epoch, start_time = len(trainer.losses), time.monotonic()
        for epoch in range(first_epoch, settings.epochs):
            trainer.run_epoch(epoch, training, validation)
            if checkpoint and trainer.rank == 0:
                checkpoint(trainer.dump_checkpoint())
            if progress and trainer.rank == 0:
                epoch_s = (time.monotonic() - start_time) / (epoch + 1 - first_epoch)
                remaining_s = epoch_s * (settings.epochs - epoch - 1)
                progress(TrainingProgress(epoch + 1, settings.epochs, *trainer.losses[-1], remaining_s))
    return {name: value.contiguous().numpy() for name, value in trainer.best_weights.items()}, trainer.losses


class _LossModule(nn.Module):
    """Network and loss in one module, so that ``compute_loss`` receives the network without its DDP wrapper."""

    def __init__(
        self, network: nn.Module, compute_loss: LossFunction, device: torch.device, settings: TrainingSettings
    ) -> None:
        super().__init__()
        self.network, self.compute_loss, self.device = network, compute_loss, device
        self.is_mixed_precision = settings.bfloat16 and _has_native_bfloat16(device)

    def forward(self, examples: Examples) -> Tensor:
        batch = {name: torch.as_tensor(values, device=self.device) for name, values in examples.items()}
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.is_mixed_precision):
            return self.compute_loss(self.network, batch).float()


class _Trainer:
    """The mutable state of one rank."""

    def __init__(self, module: _LossModule, settings: TrainingSettings, augment: Augmentation | None) -> None:
        self.module, self.settings, self.augment = module, settings, augment
        self.parallel_module: nn.Module = module
        self.rank, self.rank_count = 0, 1
        if distributed.is_initialized():
            self.parallel_module = nn.parallel.DistributedDataParallel(module)
            self.rank, self.rank_count = distributed.get_rank(), distributed.get_world_size()
        self.optimizer = torch.optim.AdamW(
            module.parameters(), betas=settings.betas, weight_decay=settings.weight_decay
        )
        self.best_weights: dict[str, Tensor] = {}
        self.losses: list[tuple[float, float]] = []

    def dump_checkpoint(self) -> bytes:
        groups = {"network": self.module.network.state_dict(), "kept": self.best_weights}
        groups |= self.optimizer.state_dict()["state"]
        tensors = {f"{group}/{name}": value for group, values in groups.items() for name, value in values.items()}
        tensors["run/losses"] = torch.tensor(self.losses, dtype=torch.float64)
        return safetensors.torch.save({name: value.cpu().contiguous() for name, value in tensors.items()})

    def load_checkpoint(self, checkpoint: bytes) -> None:
        groups: dict[str, dict[str, Tensor]] = {}
        for key, value in safetensors.torch.load(checkpoint).items():
            group, name = key.split("/", 1)
            groups.setdefault(group, {})[name] = value
        self.module.network.load_state_dict(groups.pop("network"))
        self.best_weights, self.losses = groups.pop("kept"), list(map(tuple, groups.pop("run")["losses"].tolist()))
        moments = {int(index): values for index, values in groups.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})

    def run_epoch(self, epoch: int, training: Examples, validation: Examples) -> None:
        """Train and validate once, and update ``losses`` and ``best_weights``."""
        loss = self._optimize_weights(training, epoch)
        validation_loss = self._compute_validation_loss(validation) if count_examples(validation) else loss
        if not math.isfinite(loss + validation_loss):
            raise InputError(f"Training diverged in epoch {epoch + 1}. Lower training.learning_rate.")
        if self.settings.keep == "last" or all(validation_loss < earlier for _, earlier in self.losses):
            self.best_weights = {name: value.cpu().clone() for name, value in self.module.network.state_dict().items()}
        self.losses.append((loss, validation_loss))

    def _optimize_weights(self, examples: Examples, epoch: int) -> float:
        """Take one optimizer step for each batch, and return the mean loss."""
        settings, rng = self.settings, np.random.default_rng([self.settings.seed, epoch])
        torch.manual_seed(int(rng.integers(2**32)) + self.rank)
        self.parallel_module.train()
        step_count, total_loss = math.ceil(count_examples(examples) / settings.batch_size), 0.0
        for step, (shard, weight) in enumerate(self._iterate_shards(examples, rng)):
            completed_fraction = (epoch + (step + 0.5) / step_count) / settings.epochs
            self.optimizer.param_groups[0]["lr"] = _compute_learning_rate(settings, completed_fraction)
            self.optimizer.zero_grad()
            loss = self.parallel_module(shard) * weight
            (loss * self.rank_count).backward()  # DDP averages over the ranks, but the weights already sum to one.
            if settings.gradient_limit:
                nn.utils.clip_grad_norm_(self.module.parameters(), settings.gradient_limit)
            self.optimizer.step()
            total_loss += loss.item()
        return _sum_over_ranks(total_loss) / step_count

    @torch.no_grad()
    def _compute_validation_loss(self, examples: Examples) -> float:
        """The augmentation is the same in every epoch."""
        self.module.eval()
        shards = self._iterate_shards(examples, np.random.default_rng(self.settings.seed))
        return _sum_over_ranks(float(np.mean([self.module(shard).item() * weight for shard, weight in shards])))

    def _iterate_shards(self, examples: Examples, rng: np.random.Generator) -> Iterator[tuple[Examples, float]]:
        """Yield this rank's shard of each batch, and its fraction of the batch's rows."""
        row_count = count_examples(examples)
        for rows in np.array_split(rng.permutation(row_count), math.ceil(row_count / self.settings.batch_size)):
            batch = select_examples(examples, rows)
            batch = self.augment(batch, rng) if self.augment else batch
            shard_rows = np.arange(self.rank, len(rows), self.rank_count)
            # A rank with no rows must still join the gradient all-reduce, so it takes row 0 with weight zero.
            yield select_examples(batch, shard_rows if len(shard_rows) else np.arange(1)), len(shard_rows) / len(rows)


def _compute_learning_rate(settings: TrainingSettings, completed_fraction: float) -> float:
    if settings.schedule == "constant":
        return settings.learning_rate
    warmup = min(WARMUP_RATE * completed_fraction, 1)
    return settings.learning_rate * warmup * (1 + math.cos(math.pi * completed_fraction)) / 2


def _has_native_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is slower than float32. A version of torch that cannot report CPU features uses float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return hasattr(torch.cpu, "get_capabilities") and torch.cpu.get_capabilities().get("avx512_bf16", False)


def _sum_over_ranks(value: float) -> float:
    if not distributed.is_initialized():
        return value
    total = torch.tensor(value, dtype=torch.float64, device="cuda" if distributed.get_backend() == "nccl" else "cpu")
    distributed.all_reduce(total)
    return total.item()
