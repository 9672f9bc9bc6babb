"""Checkpoints of an unfinished training run, in safetensors format."""

from pathlib import Path

import safetensors.torch
import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list
from torch import nn

from edge.utils.files import write_atomic
from trainer.models.base import serialize_tensors

# Stored keys: "step", "module/<weight name>" and "optimiser/<parameter index>/<state name>".
STEP_KEY = "step"
MODULE_PREFIX = "module/"
OPTIMIZER_PREFIX = "optimiser/"


class Checkpoint:
    """Saves and restores module and optimizer state. Only the main process accesses the file."""

    def __init__(self, path: Path, accelerator: Accelerator) -> None:
        self._path = path if accelerator.is_main_process else None

    def save(self, completed_step_count: int, module: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        """Replace the checkpoint file atomically."""
        if self._path is None:
            return
        tensors = {STEP_KEY: torch.tensor(completed_step_count)} | module.state_dict(prefix=MODULE_PREFIX)
        for parameter_index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"{OPTIMIZER_PREFIX}{parameter_index}/{name}": value for name, value in state.items()}
        write_atomic(self._path, serialize_tensors(tensors))

    def restore(self, module: nn.Module, optimizer: torch.optim.Optimizer) -> int:
        """Load the checkpoint in every process, and return the number of completed steps (0 without a checkpoint)."""
        local_content = self._path.read_bytes() if self._path and self._path.is_file() else None
        (content,) = broadcast_object_list([local_content])
        if content is None:
            return 0

        tensors = safetensors.torch.load(content)
        weights = {}
        optimizer_state = optimizer.state_dict()
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        for key, tensor in tensors.items():
            if key.startswith(MODULE_PREFIX):
                weights[key.removeprefix(MODULE_PREFIX)] = tensor
            elif key.startswith(OPTIMIZER_PREFIX):
                index_text, state_name = key.removeprefix(OPTIMIZER_PREFIX).split("/")
                parameter_index = int(index_text)
                if tensor.dim():
                    # A fused optimizer requires its moment estimates to have the memory layout of their parameter.
                    tensor = torch.empty_like(parameters[parameter_index]).copy_(tensor)
                optimizer_state["state"].setdefault(parameter_index, {})[state_name] = tensor
        module.load_state_dict(weights)
        optimizer.load_state_dict(optimizer_state)
        return int(tensors[STEP_KEY])
