"""The ONNX graphs of classification models."""

import pytest
import torch

from edge.enums import Precision
from export.onnx_export import export_graphs
from testing.exported_models import copy_model, export_network, list_graph_files, validate_engines
from testing.tensorrt_rtx import build_with_tensorrt_rtx
from trainer.classification.network import ClassificationNetwork
from trainer.models.mvcnn_architecture import ClassificationArchitecture
from trainer.options import Reinforcing

UNTRAINED_ARCHITECTURES = {
    "mvcnn": ClassificationArchitecture(reinforcing=Reinforcing.OFF, integrating=False),
    "inner_reinforcing": ClassificationArchitecture(reinforcing=Reinforcing.ACROSS, reinforce_after=3),
}


@pytest.fixture(scope="module")
def trained_model(classification_site, tmp_path_factory):
    """The frozen weights, exported by the current code."""
    return export_graphs(copy_model(classification_site.model, tmp_path_factory.mktemp("trained") / "model"))


@pytest.fixture(scope="module", params=["tiny", *UNTRAINED_ARCHITECTURES])
def model(request, classification_site, tmp_path_factory):
    """An export of the frozen weights, and of untrained variants with the default backbone."""
    if request.param == "tiny":
        return request.getfixturevalue("trained_model")
    model = copy_model(classification_site.model, tmp_path_factory.mktemp(request.param) / "model")
    torch.manual_seed(0)
    architecture = UNTRAINED_ARCHITECTURES[request.param]
    network = ClassificationNetwork(architecture, (64, 64), camera_count=4, class_count=4)
    if network.head.reinforce:
        torch.nn.init.normal_(network.head.reinforce.f.weight, std=0.1)
    return export_network(model, network, architecture, network.layout)


def test_every_graph_builds_with_tensorrt(model):
    assert set(model.manifest.graphs[Precision.INT8]) == {"encode", "select", "head1", "head2", "head4"}
    for graph_file in list_graph_files(model):
        assert len(build_with_tensorrt_rtx(model.read_file(graph_file))) > 1000


@pytest.mark.parametrize("precision", [Precision.FP32, Precision.FP16])
def test_floating_point_engines_match_the_network(model, precision):
    validation = validate_engines(model, precision)
    assert validation.is_accepted, validation


def test_int8_engines_of_a_trained_model_match_the_network(trained_model):
    validation = validate_engines(trained_model, Precision.INT8)
    assert validation.is_accepted, validation
