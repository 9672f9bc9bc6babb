"""Exports a trained model's ONNX graphs in every precision, and the reference outputs for engine validation."""

import logging
import warnings
from collections.abc import Mapping
from typing import Any

import onnx
import torch

from edge.enums import Precision
from edge.errors import FewviewError
from edge.inference.manifest import GraphName
from edge.inference.model_directory import REFERENCE_FILE, ModelDirectory
from edge.runtime.engine_validation import run_inference
from edge.utils.files import write_atomic
from edge.utils.hashing import compute_sha256
from export.fp16 import convert_to_fp16
from export.int8 import list_quantized_activations, quantize_graph
from export.int8_calibration import calibrate_activation_ranges
from trainer.core.torch_engine import TorchEngine
from trainer.model_loading import load_network
from trainer.models.base import GraphSpec, Network

OPSET_VERSION = 18  # at 20, some TensorRT parsers silently turn bilinear GridSample into nearest-neighbor


def export_graphs(model: ModelDirectory) -> ModelDirectory:
    """Write the graphs and the reference outputs to `model.path`, and return the model with its updated manifest."""
    network = load_network(model)
    fp32_graphs = trace_graphs(network)
    reducible_graphs = {graph_name: fp32_graphs[graph_name] for graph_name in list_reducible_graphs(fp32_graphs)}
    activation_ranges = calibrate_activation_ranges(model, network, reducible_graphs)
    graphs_by_precision = {
        Precision.FP32: fp32_graphs,
        Precision.FP16: {graph_name: convert_to_fp16(graph) for graph_name, graph in reducible_graphs.items()},
        Precision.INT8: {
            graph_name: quantize_graph(graph, activation_ranges[graph_name])
            for graph_name, graph in reducible_graphs.items()
        },
    }

    files = {REFERENCE_FILE: run_inference(TorchEngine(network), model).to_bytes()}
    graph_files: dict[Precision, dict[GraphName, str]] = {}
    for precision, graphs in graphs_by_precision.items():
        # A graph without a version in this precision uses its FP32 file.
        graph_files[precision] = {
            graph_name: _format_graph_filename(graph_name, precision if graph_name in graphs else Precision.FP32)
            for graph_name in fp32_graphs
        }
        for graph_name, graph in graphs.items():
            onnx.checker.check_model(graph, full_check=True)
            files[graph_files[precision][graph_name]] = graph.SerializeToString()

    for file_name, content in files.items():
        write_atomic(model.path / file_name, content)
    hashes = model.manifest.hashes | {file_name: compute_sha256(content) for file_name, content in files.items()}
    manifest = model.manifest.model_copy(update={"graphs": graph_files, "hashes": hashes})
    exported_model = ModelDirectory(model.path, manifest)
    exported_model.save_manifest()
    return exported_model


def trace_graphs(network: Network) -> dict[GraphName, onnx.ModelProto]:
    """Export each graph of `network` to ONNX in FP32, with static shapes."""
    example_tensors = {name: torch.from_numpy(array) for name, array in network.create_zero_tensors().items()}
    return {
        graph_name: _trace_graph(graph_name, spec, example_tensors) for graph_name, spec in network.get_graphs().items()
    }


def list_reducible_graphs(graphs: Mapping[GraphName, onnx.ModelProto]) -> list[GraphName]:
    """Return the names of the graphs that get FP16 and INT8 versions.

    The selector stays in FP32, because its argmax depends on small differences between Q-values. So does any graph
    without convolutions, whose run time is negligible.
    """
    return [
        graph_name
        for graph_name, graph in graphs.items()
        if graph_name != "select" and list_quantized_activations(graph)
    ]


def _format_graph_filename(graph_name: GraphName, precision: Precision) -> str:
    return f"graphs/{graph_name}.{precision.value}.onnx"


def _trace_graph(
    graph_name: GraphName, spec: GraphSpec, example_tensors: Mapping[str, torch.Tensor]
) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # deprecations inside the exporter
        program = torch.onnx.export(
            spec.module,
            tuple(example_tensors[name] for name in spec.input_names),
            input_names=spec.input_names,
            output_names=spec.output_names,
            opset_version=OPSET_VERSION,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    onnx_model = program.model_proto
    opset_version = next(entry.version for entry in onnx_model.opset_import if entry.domain in ("", "ai.onnx"))
    if opset_version != OPSET_VERSION:
        raise FewviewError(
            f"torch exported the {graph_name} graph at opset {opset_version} instead of {OPSET_VERSION}. "
            "Train with a different --backbone."
        )
    _strip_metadata(onnx_model)
    return onnx_model


def _strip_metadata(onnx_model: onnx.ModelProto) -> None:
    """Remove the exporter's metadata, which has stack traces with local file paths."""
    graph = onnx_model.graph
    values = [*graph.input, *graph.output, *graph.value_info, *graph.initializer]
    messages: list[Any] = [onnx_model, graph, *graph.node, *values]
    for message in messages:
        message.ClearField("metadata_props")
