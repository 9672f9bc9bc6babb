"""Calibrates INT8 activation ranges by running the network on the calibration frames of its model directory."""

import copy
from collections.abc import Mapping

import numpy as np
import onnx
from torch import Tensor

from edge.inference.manifest import GraphName
from edge.inference.model_directory import CALIBRATION_FRAMES_DIRECTORY, ModelDirectory
from edge.inference.openvino_backend import OpenVinoBackend
from edge.runtime.engine_validation import run_inference
from export.int8 import MAX_LEVEL, MIN_RANGE, list_quantized_activations
from trainer.core.torch_engine import TorchEngine
from trainer.models.base import Network

FP16_INFINITY_BITS = 0x7C00
# There is one histogram bin per finite FP16 magnitude, so a histogram needs no range in advance.
BIN_MAGNITUDES = np.arange(FP16_INFINITY_BITS, dtype=np.uint16).view(np.float16).astype(np.float64)
SUBSAMPLING_STRIDE = 3
CANDIDATE_RANGE_FRACTIONS = np.linspace(0.2, 1, 41)  # of the largest magnitude


def calibrate_activation_ranges(
    model: ModelDirectory, network: Network, graphs: Mapping[GraphName, onnx.ModelProto]
) -> dict[GraphName, dict[str, float]]:
    """Return the clipping magnitude of every quantized activation in `graphs`, the FP32 exports of `network`."""
    engine = _CalibrationEngine(network, graphs)
    run_inference(engine, model, CALIBRATION_FRAMES_DIRECTORY)
    return {
        graph_name: {tensor_name: find_best_range(histogram) for tensor_name, histogram in histograms.items()}
        for graph_name, histograms in engine.histograms.items()
    }


def compute_histogram(activations: np.ndarray) -> np.ndarray:
    """Count the magnitudes of a subsample of `activations` in the bins `BIN_MAGNITUDES`."""
    magnitudes = np.abs(activations.ravel()[::SUBSAMPLING_STRIDE]).clip(max=BIN_MAGNITUDES[-1]).astype(np.float16)
    return np.bincount(magnitudes.view(np.uint16), minlength=len(BIN_MAGNITUDES))


def find_best_range(histogram: np.ndarray) -> float:
    """Return the clipping magnitude that minimizes the squared error of rounding and clipping (MSE calibration)."""
    magnitudes = BIN_MAGNITUDES[histogram > 0]
    counts = histogram[histogram > 0]
    scales = CANDIDATE_RANGE_FRACTIONS[:, None] * max(magnitudes[-1], MIN_RANGE) / MAX_LEVEL
    dequantized = np.minimum(np.round(magnitudes / scales), MAX_LEVEL) * scales
    squared_errors = (dequantized - magnitudes) ** 2 @ counts
    return float(scales[squared_errors.argmin(), 0] * MAX_LEVEL)


class _CalibrationEngine(TorchEngine):
    """Runs the torch network, and also passes each call's inputs to an ONNX graph that outputs its activations."""

    def __init__(self, network: Network, graphs: Mapping[GraphName, onnx.ModelProto]) -> None:
        super().__init__(network)
        self.histograms: dict[GraphName, dict[str, np.ndarray]] = {}
        self._instrumented_graphs = {}
        for graph_name, onnx_model in graphs.items():
            tensor_names = list_quantized_activations(onnx_model)
            self.histograms[graph_name] = {name: np.zeros(len(BIN_MAGNITUDES), np.int64) for name in tensor_names}
            instrumented = copy.deepcopy(onnx_model)
            instrumented.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensor_names)
            self._instrumented_graphs[graph_name] = OpenVinoBackend().compile_model(instrumented.SerializeToString())

    def run_graph(self, graph_name: GraphName, buffers: Mapping[str, Tensor]) -> None:
        """Run the graph, and add its activations to `histograms`."""
        super().run_graph(graph_name, buffers)
        if graph_name not in self._instrumented_graphs:
            return
        inputs = [buffers[name].numpy() for name in self.graphs[graph_name].input_names]
        activations = self._instrumented_graphs[graph_name](inputs)
        for tensor_name, histogram in self.histograms[graph_name].items():
            histogram += compute_histogram(activations[tensor_name])
