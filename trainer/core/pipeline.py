"""A complete training run, from data to a model directory. A `Task` supplies the task-specific steps."""

import logging
from pathlib import Path

import safetensors.torch
from accelerate.utils import set_seed

from edge.inference.manifest import Manifest
from edge.inference.model_directory import WEIGHTS_FILE, ModelDirectory
from edge.utils.files import write_atomic
from edge.utils.hashing import compute_sha256
from trainer.core.checkpoint import Checkpoint
from trainer.core.distributed import create_accelerator
from trainer.core.task import Task
from trainer.core.train_loop import run_train_loop
from trainer.core.workspace import Workspace
from trainer.models.base import Network, serialize_tensors

logger = logging.getLogger(__name__)


def run_training(task: Task, destination: Path, restart: bool = False) -> bool:
    """Train a model for `task`, and save it as the model directory `destination`.

    An interrupted run with the same data and config is resumed, unless `restart` is set.

    Returns:
        True in the main process, which saves the model; False in the other processes of a distributed run.
    """
    workspace = Workspace(destination)
    accelerator = create_accelerator()
    init_model = task.init_model
    if accelerator.is_main_process:
        workspace.lock()
    task.load_data()
    if accelerator.is_main_process:
        init_weights_hash = init_model.manifest.hashes[WEIGHTS_FILE] if init_model else ""
        workspace.begin(task.compute_digest() + init_weights_hash, restart)
        devices = f"{accelerator.num_processes} x {accelerator.device.type}"
        logger.info("%s; %s, mixed precision: %s.", task.describe_data(), devices, accelerator.mixed_precision)

    set_seed(task.config.seed)
    with accelerator.local_main_process_first():
        init_weights = safetensors.torch.load(init_model.read_file(WEIGHTS_FILE)) if init_model else None
        network = task.build_network(init_weights)
    if not task.is_selector_only:
        checkpoint = Checkpoint(workspace.checkpoint_path, accelerator)
        run_train_loop(task.create_training_spec(), task.config, accelerator, checkpoint)
    task.train_selector(accelerator)
    accelerator.end_training()
    if not accelerator.is_main_process:
        return False

    manifest = task.finalize(workspace.output_directory, accelerator)
    _save_model(workspace.output_directory, network, manifest)
    workspace.commit()
    return True


def _save_model(output_directory: Path, network: Network, manifest: Manifest) -> None:
    """Write the weights, and then the manifest with the hash of every file in `output_directory`."""
    write_atomic(output_directory / WEIGHTS_FILE, serialize_tensors(network.state_dict()))
    paths = sorted(path for path in output_directory.rglob("*") if path.is_file())
    hashes = {path.relative_to(output_directory).as_posix(): compute_sha256(path.read_bytes()) for path in paths}
    ModelDirectory(output_directory, manifest.model_copy(update={"hashes": hashes})).save_manifest()
