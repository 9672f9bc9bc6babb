"""Creates and inspects exported model directories. Importing this module requires the trainer."""

import shutil
from pathlib import Path

import onnx

from edge.enums import Precision
from edge.inference.backends import create_backend
from edge.inference.manifest import GraphName
from edge.inference.model_directory import WEIGHTS_FILE, ModelDirectory
from edge.runtime.engine_cache import EngineCache
from edge.runtime.engine_validation import ValidationResult
from edge.utils.files import write_atomic
from edge.utils.hashing import compute_sha256
from edge.utils.records import Record
from export.onnx_export import export_graphs
from trainer.models.base import Network, serialize_tensors


def copy_model(source_path: Path, destination_path: Path) -> ModelDirectory:
    """Copy a model directory without its engines."""
    shutil.copytree(source_path, destination_path, ignore=shutil.ignore_patterns("engines"))
    return ModelDirectory.open(destination_path)


def export_network(model: ModelDirectory, network: Network, architecture: Record, layout: Record) -> ModelDirectory:
    """Replace the weights of `model` with those of `network`, and export it using the sample frames of `model`."""
    weights = serialize_tensors(network.state_dict())
    write_atomic(model.path / WEIGHTS_FILE, weights)
    changes = {
        "layout": layout,
        "architecture": architecture.model_dump(mode="json"),
        "hashes": model.manifest.hashes | {WEIGHTS_FILE: compute_sha256(weights)},
    }
    return export_graphs(ModelDirectory(model.path, model.manifest.model_copy(update=changes)))


def list_graph_files(model: ModelDirectory) -> list[str]:
    """Return the distinct ONNX file names of all precisions."""
    return sorted({file_name for graphs in model.manifest.graphs.values() for file_name in graphs.values()})


def load_graph(model: ModelDirectory, precision: Precision, graph_name: GraphName) -> onnx.ModelProto:
    """Parse one of the ONNX graphs of `model`."""
    return onnx.load_from_string(model.read_file(model.manifest.graphs[precision][graph_name]))


def validate_engines(model: ModelDirectory, precision: Precision) -> ValidationResult:
    """Build the engines of one precision, and compare their outputs with the reference."""
    validation, _ = EngineCache(model, precision, create_backend()).build_entry()
    return validation
