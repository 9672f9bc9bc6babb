"""ONNX graph traversal and rebuilding, shared by the FP16 and INT8 conversions."""

import copy
from collections.abc import Callable, Iterable, Sequence

import onnx


def find_downstream_tensors(
    graph: onnx.GraphProto,
    source_names: Iterable[str],
    is_traversable: Callable[[onnx.NodeProto], bool] = lambda node: True,
) -> set[str]:
    """Return `source_names` and all tensors computed from them through nodes that satisfy `is_traversable`."""
    reachable_names = set(source_names)
    for node in graph.node:  # ONNX stores nodes in topological order
        if is_traversable(node) and reachable_names.intersection(node.input):
            reachable_names.update(node.output)
    return reachable_names


def rebuild_model(
    onnx_model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto], initializers: Iterable[onnx.TensorProto]
) -> onnx.ModelProto:
    """Return a copy of `onnx_model` with `nodes`, those of `initializers` that they use, and no inferred shapes."""
    used_names = {name for node in nodes for name in node.input}
    rebuilt_model = copy.deepcopy(onnx_model)
    for field_name in ("node", "initializer", "value_info"):
        rebuilt_model.graph.ClearField(field_name)
    rebuilt_model.graph.node.extend(nodes)
    rebuilt_model.graph.initializer.extend(tensor for tensor in initializers if tensor.name in used_names)
    return rebuilt_model
