"""The ONNX graphs of detection models."""

import numpy as np
import onnx
import pytest
import torch

from edge.config.loading import load_rig
from edge.enums import Precision
from edge.inference.model_directory import BUNDLED_MODEL_DIRECTORY, ModelDirectory
from edge.utils.files import write_atomic
from edge.utils.hashing import compute_sha256
from export.graph_utils import find_downstream_tensors
from testing.commands import invoke_checked
from testing.exported_models import copy_model, export_network, list_graph_files, load_graph, validate_engines
from testing.tensorrt_rtx import build_with_tensorrt_rtx
from trainer.detection.config import PRESETS
from trainer.detection.network import DetectionNetwork
from trainer.models.detection_architecture import DetectionArchitecture
from trainer.options import Preset

UNTRAINED_ARCHITECTURES = {
    "lean": PRESETS[Preset.LEAN][0],
    "paper": PRESETS[Preset.PAPER][0],
    "mobilenet": DetectionArchitecture(backbone="mobilenetv3_large_100"),
}


@pytest.fixture(scope="module")
def trained_model(detection_site, unexported_detection_model, tmp_path_factory):
    """The frozen weights, exported by the current code."""
    model = copy_model(unexported_detection_model, tmp_path_factory.mktemp("trained") / "model")
    invoke_checked("export.build_engines", "--rig", detection_site.rig, "--model", model.path)
    return ModelDirectory.open(model.path)


@pytest.fixture(scope="module", params=["tiny", "bundled", *UNTRAINED_ARCHITECTURES])
def model(request, detection_site, unexported_detection_model, tmp_path_factory):
    """The bundled model, and an export of every preset and of another backbone family."""
    if request.param == "tiny":
        return request.getfixturevalue("trained_model")
    model_path = tmp_path_factory.mktemp(request.param) / "model"
    if request.param == "bundled":
        return copy_model(BUNDLED_MODEL_DIRECTORY, model_path)
    rig = load_rig(detection_site.rig)
    architecture = UNTRAINED_ARCHITECTURES[request.param]
    layout = architecture.compute_layout(rig)
    torch.manual_seed(0)
    network = DetectionNetwork(architecture, layout, rig.calibrations)
    return export_network(copy_model(unexported_detection_model, model_path), network, architecture, layout)


def find_grid_sample_node(onnx_model):
    (node,) = (node for node in onnx_model.graph.node if node.op_type == "GridSample")
    return node


def find_mode_attribute(node):
    return next(attribute for attribute in node.attribute if attribute.name == "mode")


def load_initializers(graph):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}


def test_every_graph_builds_with_tensorrt(model):
    graph_files = list_graph_files(model)
    assert len(graph_files) == 7
    for graph_file in graph_files:
        assert len(build_with_tensorrt_rtx(model.read_file(graph_file))) > 1000


@pytest.mark.parametrize("precision", [Precision.FP32, Precision.FP16])
def test_floating_point_engines_match_the_network(model, precision):
    validation = validate_engines(model, precision)
    assert validation.is_accepted, validation


def test_int8_engines_of_a_trained_model_match_the_network(trained_model):
    validation = validate_engines(trained_model, Precision.INT8)
    assert validation.is_accepted, validation


@pytest.mark.parametrize("precision", Precision)
def test_grid_sample_is_bilinear_in_fp32_at_opset_18(model, precision):
    encoder = onnx.shape_inference.infer_shapes(load_graph(model, precision, "encode"))
    graph = encoder.graph
    dtypes = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.input)}
    grid_sample = find_grid_sample_node(encoder)
    convolution_dtype = onnx.TensorProto.FLOAT16 if precision is Precision.FP16 else onnx.TensorProto.FLOAT

    assert [entry.version for entry in encoder.opset_import if not entry.domain] == [18]
    assert find_mode_attribute(grid_sample).s == b"bilinear"
    assert [dtypes[name] for name in grid_sample.input] == [onnx.TensorProto.FLOAT] * 2
    assert {dtypes[node.output[0]] for node in graph.node if node.op_type == "Conv"} == {convolution_dtype}


def test_fp16_graph_never_rounds_the_sampling_grid_or_the_pool(model):
    graph = load_graph(model, Precision.FP16, "encode").graph
    tensor_names = find_downstream_tensors(graph, ["grid", "pool"])
    assert [node.input[0] for node in graph.node if node.op_type == "Cast" and node.input[0] in tensor_names] == []


@pytest.mark.parametrize("graph_name", ["encode", "head"])
def test_int8_is_symmetric_and_excludes_the_recurrent_state(model, graph_name):
    graph = load_graph(model, Precision.INT8, graph_name).graph
    initializers = load_initializers(graph)
    state_tensor_names = find_downstream_tensors(graph, ["state"], lambda node: node.op_type != "Conv")
    qdq_nodes = [node for node in graph.node if node.op_type in ("QuantizeLinear", "DequantizeLinear")]

    assert len(qdq_nodes) >= 6
    for node in qdq_nodes:
        zero_point = initializers[node.input[2]]
        assert zero_point.dtype == np.int8
        assert not zero_point.any()
        assert node.input[0] not in state_tensor_names


def test_first_layer_cannot_overflow_16_bits_without_vnni(model):
    graph = load_graph(model, Precision.INT8, "encode").graph
    first_convolution = next(node for node in graph.node if node.op_type == "Conv")
    weights = load_initializers(graph)[first_convolution.input[1].replace("/restored", "/int8")]
    assert 2 * 255 * int(np.abs(weights).max()) < 2**15


@pytest.mark.parametrize("graph_name", ["encode", "select", "head"])
def test_graphs_contain_no_source_paths(model, graph_name):
    assert b".py" not in model.read_file(model.manifest.graphs[Precision.FP32][graph_name])


@pytest.mark.parametrize("precision", Precision)
def test_nearest_neighbor_sampling_fails_validation(detection_model_copy, precision):
    """Some TensorRT versions silently sample this way at a later opset."""
    model = ModelDirectory.open(detection_model_copy)
    encoder = load_graph(model, precision, "encode")
    find_mode_attribute(find_grid_sample_node(encoder)).s = b"nearest"
    graph_file = model.manifest.graphs[precision]["encode"]
    write_atomic(model.path / graph_file, encoder.SerializeToString())
    model.manifest.hashes[graph_file] = compute_sha256(encoder.SerializeToString())

    validation = validate_engines(model, precision)

    assert not validation.is_accepted
    assert "agreement with the trained network" in validation.summary
