"""Small classification networks for tests. Importing this module requires torch."""

from typing import Any

import torch

from trainer.classification.network import ClassificationNetwork
from trainer.models.mvcnn_architecture import ClassificationArchitecture

CAMERA_COUNT = 5
CLASS_COUNT = 4


def create_tiny_classifier(**architecture_overrides: Any) -> ClassificationNetwork:
    """Return a seeded, untrained and frozen network whose Reinforcing block, if it has one, is not the identity."""
    torch.manual_seed(0)
    defaults = {"backbone": "test_resnet", "input_px": 64, "match_size": 8}
    architecture = ClassificationArchitecture.model_validate(defaults | architecture_overrides)
    network = ClassificationNetwork(architecture, architecture.compute_input_size(1), CAMERA_COUNT, CLASS_COUNT)
    network.eval().requires_grad_(False)
    if network.head.reinforce:
        network.head.reinforce.f.weight.normal_(std=0.3)
    return network
