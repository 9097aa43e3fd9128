"""Choosing the device of a training, such that trainings on one host use different GPUs."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from torch import distributed

from wavelocus.errors import InputError


@contextmanager
def claim_device(name: str, group: str | None = None) -> Iterator[torch.device]:
    """Yield the device for the setting ``name``. A GPU is the current CUDA device within the block.

    The ranks of a ``group`` each get a GPU of their own. Other trainings get the GPU that the fewest are using.
    """
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("training.device is cuda, but torch finds no CUDA device. Set it to auto or cpu.")
    if name == "cpu" or not torch.cuda.is_available():
        yield torch.device("cpu")
    elif distributed.is_available() and distributed.is_initialized():  # This rank has its GPU already.
        yield torch.device("cuda")
    else:
        uuids = [str(torch.cuda.get_device_properties(index).uuid) for index in range(torch.cuda.device_count())]
        with lock_gpu(uuids, group) as index, torch.cuda.device(index):
            yield torch.device("cuda")


@contextmanager
def lock_gpu(uuids: Sequence[str], group: str | None = None) -> Iterator[int]:
    """Yield an index into ``uuids``, the GPUs that this process sees.

    The locks are named by UUID, since ``CUDA_VISIBLE_DEVICES`` may number or hide GPUs differently in each process.
    """
    user = os.getuid() if hasattr(os, "getuid") else ""
    directory = Path(tempfile.gettempdir(), f"wavelocus-gpus{user}")
    directory.mkdir(mode=0o700, exist_ok=True)
    for slot in [group] if group else count():
        for index, uuid in enumerate(uuids):
            try:
                lock = FileLock(directory / f"{uuid}-{slot}.lock").acquire(timeout=0)
            except Timeout:
                continue
            with lock:
                yield index
            return
    raise InputError(f"Each of the {len(uuids)} GPUs that a rank's worker sees has another rank. Lower --ranks.")
