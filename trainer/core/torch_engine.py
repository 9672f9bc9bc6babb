"""An `Engine` that runs a PyTorch network directly, without exporting it."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from edge.inference.engine import Engine
from edge.inference.manifest import GraphName
from trainer.models.base import Network


class TorchEngine(Engine):
    """Runs `network` in eager FP32, on the device that holds its weights."""

    def __init__(self, network: Network) -> None:
        self.graphs = network.eval().get_graphs()
        self._device = next(network.parameters()).device

    def create_buffer(self, array: np.ndarray) -> Tensor:
        """Copy `array` into a new tensor on the network's device."""
        return torch.tensor(array, device=self._device)

    def write_buffer(self, buffer: Tensor, array: np.ndarray) -> None:
        """Copy `array` into `buffer`."""
        buffer.copy_(torch.tensor(array))

    def read_buffer(self, buffer: Tensor) -> np.ndarray:
        """Return a host copy of `buffer`."""
        return buffer.cpu().numpy().copy()

    @torch.no_grad()
    def run_graph(self, graph_name: GraphName, buffers: Mapping[str, Tensor]) -> None:
        """Call the module of `graph_name` on its input buffers, and copy the results into its output buffers."""
        graph = self.graphs[graph_name]
        outputs = graph.module(*(buffers[name] for name in graph.input_names))
        if not isinstance(outputs, tuple):
            outputs = (outputs,)
        for name, output in zip(graph.output_names, outputs, strict=True):
            buffers[name].copy_(output)
