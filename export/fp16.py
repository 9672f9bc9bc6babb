"""Converts a graph's tensor types to FP16, which is how a strongly typed TensorRT network selects its precision."""

import copy

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from export.graph_utils import find_downstream_tensors, rebuild_model

FP32 = TensorProto.FLOAT
FP16 = TensorProto.FLOAT16
MAX_FP16 = np.finfo(np.float16).max
TENSOR_NAME_SUFFIXES: dict[int, str] = {FP32: "/full", FP16: "/half"}
EXPLICITLY_TYPED_OPS = ("Cast", "Constant", "ConstantOfShape")  # their output type does not follow their inputs
FP32_INPUT_NAMES = ("grid", "pool")  # of the `encode` graph of a detector


def convert_to_fp16(onnx_model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy of `onnx_model` that computes in FP16.

    Graph inputs and outputs keep their types. In a graph with GridSample, everything downstream of
    `FP32_INPUT_NAMES` stays in FP32, because FP16 is too coarse for the sampling grid.
    """
    graph = onnx.shape_inference.infer_shapes(onnx_model).graph
    has_grid_sample = any(node.op_type == "GridSample" for node in graph.node)
    fp32_tensor_names = find_downstream_tensors(graph, FP32_INPUT_NAMES if has_grid_sample else ())
    builder = _MixedPrecisionBuilder(graph)
    for node in graph.node:
        stays_fp32 = node.output[0] in fp32_tensor_names or node.op_type in EXPLICITLY_TYPED_OPS
        builder.add_node(node, FP32 if stays_fp32 else FP16)
    return rebuild_model(onnx_model, builder.nodes, builder.initializers.values())


class _MixedPrecisionBuilder:
    """Collects a graph's nodes, inserting Cast nodes and FP16 initializers wherever types differ."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers = {tensor.name: tensor for tensor in graph.initializer}
        self._graph_output_names = {value.name for value in graph.output}
        values = (*graph.input, *graph.value_info, *graph.output)
        self._dtypes = {value.name: value.type.tensor_type.elem_type for value in values}
        self._dtypes |= {name: tensor.data_type for name, tensor in self.initializers.items()}

    def add_node(self, source_node: onnx.NodeProto, dtype: int) -> None:
        """Append a copy of `source_node` that computes in `dtype`."""
        node = copy.deepcopy(source_node)
        data_input_count = 1 if node.op_type == "Resize" else len(node.input)  # Resize requires FP32 scales
        node.input[:data_input_count] = [self._cast_tensor(name, dtype) for name in node.input[:data_input_count]]
        self.nodes.append(node)
        if dtype != FP16:
            return
        for output_index, name in enumerate(source_node.output):
            if self._dtypes.get(name) != FP32:
                continue
            if name in self._graph_output_names:
                node.output[output_index] = name + TENSOR_NAME_SUFFIXES[FP16]
                self.nodes.append(helper.make_node("Cast", [node.output[output_index]], [name], to=FP32))
            self._dtypes[node.output[output_index]] = FP16

    def _cast_tensor(self, name: str, dtype: int) -> str:
        """Return the name of the tensor's version in `dtype`, creating it once. Non-float tensors are unchanged."""
        if self._dtypes.get(name) not in (FP32, FP16) or self._dtypes[name] == dtype:
            return name
        cast_name = name + TENSOR_NAME_SUFFIXES[dtype]
        if cast_name not in self._dtypes:
            self._dtypes[cast_name] = dtype
            if name in self.initializers:
                array = numpy_helper.to_array(self.initializers[name]).clip(-MAX_FP16, MAX_FP16).astype(np.float16)
                self.initializers[cast_name] = numpy_helper.from_array(np.asarray(array), cast_name)
            else:
                self.nodes.append(helper.make_node("Cast", [name], [cast_name], to=dtype))
        return cast_name
