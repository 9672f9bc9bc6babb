"""Deterministic batch loading, sharded across training processes."""

import os
from collections.abc import Iterator
from typing import TypeVar

from accelerate import Accelerator
from accelerate.utils import send_to_device
from torch.utils.data import DataLoader, Dataset

MAX_WORKER_COUNT = 12

SampleT = TypeVar("SampleT", bound=tuple)  # a named tuple of tensors


def iter_batches(
    dataset: Dataset[SampleT], steps: range, batch_size: int, accelerator: Accelerator, is_sharded: bool = True
) -> Iterator[SampleT]:
    """Yield this process's batch for each of `steps`, on its device.

    The sample indices depend only on the step and the process index, so a resumed run loads the same batches. Pass
    `is_sharded=False` when the main process loads the data alone.
    """
    shard_count = accelerator.num_processes if is_sharded else 1
    start_indices = ((step * shard_count + accelerator.process_index) * batch_size for step in steps)
    is_on_gpu = accelerator.device.type == "cuda"
    cores_per_process = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    loader = DataLoader(
        dataset,
        batch_sampler=[list(range(start, start + batch_size)) for start in start_indices],
        num_workers=min(MAX_WORKER_COUNT, max(cores_per_process - 1, 0)) if is_on_gpu else 0,
        pin_memory=is_on_gpu,
    )
    return (send_to_device(batch, accelerator.device, non_blocking=True) for batch in loader)
