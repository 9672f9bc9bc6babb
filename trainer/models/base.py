"""The base class of a task network together with its view selector."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import safetensors.torch
from torch import Tensor, nn


class GraphSpec(NamedTuple):
    """A module that is exported as one graph, with the ONNX names of its inputs and outputs."""

    module: nn.Module
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]


class Network(nn.Module, ABC):
    """All trainable parts of a model. Its `state_dict` is the content of the weights file."""

    @abstractmethod
    def get_graphs(self) -> dict[str, GraphSpec]:
        """Return the exportable graphs by name."""

    @abstractmethod
    def create_zero_tensors(self) -> dict[str, np.ndarray]:
        """Return zeros with the shape and dtype of every graph input and output, by tensor name."""


def serialize_tensors(tensors: Mapping[str, Tensor]) -> bytes:
    """Serialize `tensors`, on any device and in any memory layout, in safetensors format."""
    return safetensors.torch.save({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()})
