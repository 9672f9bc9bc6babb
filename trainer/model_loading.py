"""Loads the trained PyTorch network of a model directory, for either task."""

import safetensors.torch

from edge.inference.manifest import ClassificationManifest, DetectionManifest, Manifest
from edge.inference.model_directory import WEIGHTS_FILE, ModelDirectory
from trainer.classification.network import ClassificationNetwork
from trainer.detection.network import DetectionNetwork
from trainer.models.base import Network


def load_network(model: ModelDirectory[Manifest]) -> Network:
    """Build the network that the manifest of `model` describes, and load its weights, in evaluation mode on the CPU."""
    network: Network
    if isinstance(model.manifest, ClassificationManifest):
        network = ClassificationNetwork.from_manifest(model.manifest)
    else:
        network = DetectionNetwork.from_manifest(model.require_task(DetectionManifest).manifest)
    network.load_state_dict(safetensors.torch.load(model.read_file(WEIGHTS_FILE)))
    return network.eval()
