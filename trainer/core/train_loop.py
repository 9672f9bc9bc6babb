"""The main training loop of both tasks: AdamW with linear warmup and decay, resumable from a checkpoint."""

import logging
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import Dataset
from tqdm import tqdm

from edge.errors import FewviewError
from trainer.core.checkpoint import Checkpoint
from trainer.core.config import TrainConfig
from trainer.core.data_loader import SampleT, iter_batches
from trainer.core.distributed import MAX_GRADIENT_NORM

logger = logging.getLogger(__name__)

ADAM_BETAS = (0.9, 0.99)
WARMUP_FRACTION = 0.05
LOG_INTERVAL_STEPS = 10
FIRST_CHECKPOINT_STEP = 10  # a multiple of LOG_INTERVAL_STEPS
CHECKPOINT_INTERVAL_S = 20


@dataclass(frozen=True)
class TrainingSpec(Generic[SampleT]):
    """The task-specific inputs of `run_train_loop`."""

    name: str  # the label of the progress bar
    module: nn.Module
    pretrained_parameters: Iterable[nn.Parameter]  # trained with a lower learning rate
    dataset: Dataset[SampleT]
    batch_size: int  # per device
    compute_loss: Callable[[nn.Module, SampleT, np.random.Generator], Tensor]  # of (module, batch, rng)


def run_train_loop(spec: TrainingSpec, config: TrainConfig, accelerator: Accelerator, checkpoint: Checkpoint) -> None:
    """Train `spec.module` in place for `config.steps` steps, resuming from `checkpoint` if it exists.

    The module is left in evaluation mode on the accelerator's device.
    """
    module = spec.module
    module.to(accelerator.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimizer = _create_optimizer(spec, config)
    start_step = checkpoint.restore(module, optimizer)
    if start_step and accelerator.is_main_process:
        logger.info("Resuming after step %d of %d.", start_step, config.steps)
    scheduler = LambdaLR(optimizer, lambda step_offset: _compute_lr_factor(start_step + step_offset, config.steps))
    prepared_module, prepared_optimizer = accelerator.prepare(module, optimizer)

    steps = range(start_step, config.steps)
    progress_bar = tqdm(
        steps, spec.name, config.steps, initial=start_step, disable=not accelerator.is_main_process, mininterval=1
    )
    start_time_s = last_checkpoint_time_s = batch_request_time_s = time.monotonic()
    data_wait_s = 0.0
    batches = iter_batches(spec.dataset, steps, spec.batch_size, accelerator)
    for step, batch in zip(progress_bar, batches, strict=True):
        data_wait_s += time.monotonic() - batch_request_time_s
        rng = np.random.default_rng([config.seed, step, accelerator.process_index])
        loss = spec.compute_loss(prepared_module, batch, rng)
        accelerator.backward(loss)
        accelerator.clip_grad_norm_(prepared_module.parameters(), MAX_GRADIENT_NORM)
        prepared_optimizer.step()
        prepared_optimizer.zero_grad()
        scheduler.step()

        is_last_step = step + 1 == config.steps
        if step % LOG_INTERVAL_STEPS == 0 or is_last_step:
            loss_value = loss.item()
            if not math.isfinite(loss_value):
                raise FewviewError(
                    f"Training diverged: the loss is {loss_value} at step {step}. Try another --seed or --backbone."
                )
            data_wait_fraction = data_wait_s / (time.monotonic() - start_time_s)
            progress_bar.set_postfix(loss=f"{loss_value:.3f}", data_wait=f"{data_wait_fraction:.0%}", refresh=False)
            is_checkpoint_due = time.monotonic() - last_checkpoint_time_s > CHECKPOINT_INTERVAL_S
            if is_last_step or step == FIRST_CHECKPOINT_STEP or is_checkpoint_due:
                checkpoint.save(step + 1, module, optimizer)
                last_checkpoint_time_s = time.monotonic()
        batch_request_time_s = time.monotonic()
    accelerator.unwrap_model(prepared_module, keep_fp32_wrapper=False).eval()


def _create_optimizer(spec: TrainingSpec, config: TrainConfig) -> torch.optim.Optimizer:
    pretrained_parameters = list(spec.pretrained_parameters)
    pretrained_ids = set(map(id, pretrained_parameters))
    other_parameters = [parameter for parameter in spec.module.parameters() if id(parameter) not in pretrained_ids]
    pretrained_lr = config.learning_rate * (config.pretrained_lr_ratio if config.pretrained else 1)
    groups: list[dict[str, Any]] = [
        {"params": pretrained_parameters, "lr": pretrained_lr},
        {"params": other_parameters},
    ]
    return torch.optim.AdamW(groups, config.learning_rate, ADAM_BETAS, weight_decay=config.weight_decay, fused=True)


def _compute_lr_factor(step: int, step_count: int) -> float:
    warmup_factor = (step + 1) / (WARMUP_FRACTION * step_count + 1)
    decay_factor = 1 - step / step_count
    return min(warmup_factor, decay_factor)
