"""Device selection, mixed precision, and gradient synchronization between training processes."""

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs

from edge.utils.malloc import retain_freed_memory

MAX_GRADIENT_NORM = 1.0
MIXED_PRECISION_NAMES = {torch.bfloat16: "bf16", torch.float16: "fp16", None: "no"}


def configure_device() -> tuple[torch.device, torch.dtype | None]:
    """Select and configure the fastest device, and return it with its half-precision dtype.

    The dtype is None on a device without half-precision instructions, where emulation is slower than FP32.
    """
    if torch.cuda.is_available():
        torch.backends.cudnn.benchmark = True
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.device("cuda"), torch.bfloat16 if has_bfloat16 else torch.float16
    retain_freed_memory()
    return torch.device("cpu"), torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None


def create_accelerator() -> Accelerator:
    """Create an `Accelerator` for the device and precision that `configure_device` selects."""
    device, half_dtype = configure_device()
    # Some backbones retain layers that do not contribute to their feature maps.
    ddp_options = DistributedDataParallelKwargs(find_unused_parameters=True)
    return Accelerator(
        cpu=device.type == "cpu", mixed_precision=MIXED_PRECISION_NAMES[half_dtype], kwargs_handlers=[ddp_options]
    )


def run_optimizer_step(loss: torch.Tensor, optimizer: torch.optim.Optimizer, accelerator: Accelerator) -> None:
    """Backpropagate `loss`, average the gradients over all processes, clip them, and step `optimizer`.

    This replaces `DistributedDataParallel` for modules that run several forward passes per update. `optimizer` must
    have one parameter group. In FP16 the loss is scaled, so that small gradients do not underflow, and an update that
    overflows is skipped.
    """
    scaler = accelerator.scaler or torch.amp.GradScaler(enabled=False)
    parameters = optimizer.param_groups[0]["params"]
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    for parameter in parameters:
        parameter.grad = accelerator.reduce(parameter.grad, "mean")
    scaler.unscale_(optimizer)
    torch.nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM)
    scaler.step(optimizer)
    scaler.update()
