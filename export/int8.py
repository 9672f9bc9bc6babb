"""Post-training INT8 quantization with symmetric Q/DQ nodes and zero points of 0.

That is the only form that both TensorRT and OpenVINO run at full speed.
"""

import copy
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from export.graph_utils import find_downstream_tensors, rebuild_model

MAX_LEVEL = 127
# Without VNNI, an x86 CPU sums pairs of products in 16 bits, which adjacent bright pixels and large weights of equal
# sign overflow. The first layer's weights therefore use 7 bits.
FIRST_LAYER_MAX_LEVEL = 63
MIN_RANGE = 1e-6

IMAGE_INPUT = "frame"
STATE_INPUT = "state"
STATE_OUTPUT = "next_state"


def list_quantized_activations(onnx_model: onnx.ModelProto) -> list[str]:
    """Return the sorted names of the activations that are quantized, each of which needs a calibrated range."""
    convolutions = _list_quantized_convolutions(onnx_model.graph)
    activation_names = {node.input[0] for node in convolutions}
    convolution_outputs = {node.output[0] for node in convolutions}
    for node in onnx_model.graph.node:
        # These two cases let a convolution that precedes a pooling, or is on a residual branch, output INT8 directly.
        if node.op_type == "MaxPool" and node.output[0] in activation_names:
            activation_names.add(node.input[0])
        if node.op_type == "Add" and set(node.input) <= convolution_outputs:
            activation_names.add(node.input[1])
    return sorted(activation_names)


def quantize_graph(onnx_model: onnx.ModelProto, activation_ranges: Mapping[str, float]) -> onnx.ModelProto:
    """Return a copy of `onnx_model` with Q/DQ nodes: per-channel for weights and per-tensor for activations.

    Args:
        onnx_model: An FP32 graph.
        activation_ranges: The clipping magnitude of each tensor in `list_quantized_activations`.
    """
    graph = onnx_model.graph
    convolution_outputs = {node.output[0] for node in _list_quantized_convolutions(graph)}
    image_tensor_names = find_downstream_tensors(graph, [IMAGE_INPUT], _is_not_convolution)
    ranges = dict(activation_ranges)
    for node in graph.node:
        if node.op_type == "MaxPool" and node.output[0] in ranges:
            ranges[node.input[0]] = ranges[node.output[0]]

    builder = _QdqBuilder(graph)
    for node in map(copy.deepcopy, graph.node):
        is_quantized_convolution = node.output[0] in convolution_outputs
        if is_quantized_convolution:
            max_level = FIRST_LAYER_MAX_LEVEL if node.input[0] in image_tensor_names else MAX_LEVEL
            node.input[1] = builder.quantize_weights(node.input[1], max_level)
        if is_quantized_convolution or _is_not_convolution(node):
            node.input[:] = [
                builder.quantize_activation(name, ranges[name]) if name in ranges else name for name in node.input
            ]
        builder.nodes.append(node)
    return rebuild_model(onnx_model, builder.nodes, builder.initializers.values())


def round_with_error_compensation(weights: np.ndarray, max_level: int) -> np.ndarray:
    """Round `weights` (outputs, inputs, rows, columns) so that the rounding errors of each kernel sum to about zero.

    Adjacent inputs are highly correlated, so a kernel's output error is dominated by the sum of its weight errors.
    The weights nearest to a rounding boundary are rounded the other way. The result is clipped to +-`max_level`.
    """
    kernels = weights.reshape(*weights.shape[:2], -1)
    rounded = kernels.round()
    error_sums = (rounded - kernels).sum(axis=-1, keepdims=True).round()
    error_signs = np.sign(error_sums)
    boundary_ranks = (error_signs * (kernels - rounded)).argsort(axis=-1).argsort(axis=-1)
    compensated = rounded - error_signs * (boundary_ranks < np.abs(error_sums))
    return compensated.clip(-max_level, max_level).reshape(weights.shape)


class _QdqBuilder:
    """Collects a graph's nodes and initializers, and creates the Q/DQ nodes of each tensor once."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers = {tensor.name: tensor for tensor in graph.initializer}
        self._dequantized_names: dict[str, str] = {}

    def quantize_weights(self, name: str, max_level: int) -> str:
        """Store the initializer `name` in INT8 with a scale per output channel, and return its dequantized name."""
        if name not in self._dequantized_names:
            weights = numpy_helper.to_array(self.initializers[name])
            channel_ranges = np.abs(weights).reshape(len(weights), -1).max(axis=1)
            scales = _compute_scales(channel_ranges, max_level)
            parameter_names = self._add_quantization_parameters(name, scales)
            levels = round_with_error_compensation((weights.T / scales).T, max_level).astype(np.int8)
            quantized_name = self._add_initializer(f"{name}/int8", levels)
            self._add_dequantize_node(name, [quantized_name, *parameter_names], axis=0)
        return self._dequantized_names[name]

    def quantize_activation(self, name: str, activation_range: float) -> str:
        """Insert a Q/DQ pair after the tensor `name`, and return its dequantized name."""
        if name not in self._dequantized_names:
            scale = _compute_scales(np.array(activation_range), MAX_LEVEL)
            parameter_names = self._add_quantization_parameters(name, scale)
            quantized_name = f"{name}/int8"
            self.nodes.append(helper.make_node("QuantizeLinear", [name, *parameter_names], [quantized_name]))
            self._add_dequantize_node(name, [quantized_name, *parameter_names])
        return self._dequantized_names[name]

    def _add_quantization_parameters(self, name: str, scales: np.ndarray) -> tuple[str, str]:
        scale_name = self._add_initializer(f"{name}/scale", scales)
        zero_point_name = self._add_initializer(f"{name}/zero", np.zeros(scales.shape, np.int8))
        return scale_name, zero_point_name

    def _add_initializer(self, name: str, array: np.ndarray) -> str:
        self.initializers[name] = numpy_helper.from_array(array, name)
        return name

    def _add_dequantize_node(self, name: str, input_names: list[str], axis: int | None = None) -> None:
        output_name = f"{name}/restored"
        self.nodes.append(helper.make_node("DequantizeLinear", input_names, [output_name], axis=axis))
        self._dequantized_names[name] = output_name


def _compute_scales(ranges: np.ndarray, max_level: int) -> np.ndarray:
    return np.asarray(np.maximum(ranges, MIN_RANGE) / max_level, np.float32)


def _is_not_convolution(node: onnx.NodeProto) -> bool:
    return node.op_type != "Conv"


def _list_quantized_convolutions(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Return the convolutions with constant weights that neither read nor write the recurrent state.

    Quantization errors in the state would accumulate from tick to tick.
    """
    state_tensor_names = find_downstream_tensors(graph, [STATE_INPUT], _is_not_convolution)
    initializer_names = {tensor.name for tensor in graph.initializer}
    return [
        node
        for node in graph.node
        if node.op_type == "Conv"
        and node.input[1] in initializer_names
        and node.input[0] not in state_tensor_names
        and STATE_OUTPUT not in find_downstream_tensors(graph, node.output, _is_not_convolution)
    ]
