"""The arithmetic and the memory traffic of one tick, for a roofline estimate of its duration on other hardware."""

import math
from collections.abc import Iterator

import numpy as np
import onnx

from benchmarks.speed.table import format_row
from benchmarks.speed.workload import Workload
from edge.enums import Precision

# The peak rates of the 8 GB Orin Nano: dense FP16 arithmetic, and memory bandwidth.
ORIN_NANO_OPERATIONS_PER_S = 10e12
ORIN_NANO_BYTES_PER_S = 68e9
ZERO_COST_OPERATORS = ("Reshape", "Squeeze", "Unsqueeze")
FP32_BYTE_COUNT = 4


def run_benchmark(workload: Workload) -> Iterator[str]:
    """Yield the totals of one tick's graphs, and the estimate for an Orin Nano."""
    calls_per_tick = {"encode": workload.rig.views, "select": 2 * workload.rig.views}
    graph_costs = [
        calls_per_tick.get(graph_name, 1) * _count_graph_cost(onnx.load_from_string(workload.model.read_file(filename)))
        for graph_name, filename in workload.model.manifest.graphs[Precision.FP32].items()
    ]
    operation_count, byte_count, layer_count = np.sum(graph_costs, axis=0)
    totals = f"{operation_count / 1e9:.1f} G operations, {byte_count / 1e6:.0f} MB, {layer_count} layers"
    yield format_row("One tick in FP32, without layer fusion", totals)
    compute_ms = 1000 * operation_count / ORIN_NANO_OPERATIONS_PER_S
    memory_ms = 1000 * byte_count / ORIN_NANO_BYTES_PER_S
    estimate = f"{compute_ms:.1f} ms of arithmetic, {memory_ms:.1f} ms of memory traffic"
    yield format_row("Estimate at the Orin Nano's peak rates", estimate)


def _count_graph_cost(model: onnx.ModelProto) -> np.ndarray:
    """Return the convolutions' operation count, the bytes that all layers read and write, and the layer count."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    shapes = {initializer.name: list(initializer.dims) for initializer in graph.initializer}
    for tensor in (*graph.input, *graph.value_info, *graph.output):
        shapes[tensor.name] = [dimension.dim_value for dimension in tensor.type.tensor_type.shape.dim]
    layers = [node for node in graph.node if node.op_type not in ZERO_COST_OPERATORS]
    convolutions = [node for node in layers if node.op_type == "Conv"]
    multiply_add_count = sum(math.prod(shapes[node.output[0]] + shapes[node.input[1]][1:]) for node in convolutions)
    element_count = sum(math.prod(shapes[name]) for node in layers for name in (*node.input, *node.output) if name)
    return np.array([2 * multiply_add_count, FP32_BYTE_COUNT * element_count, len(layers)])
