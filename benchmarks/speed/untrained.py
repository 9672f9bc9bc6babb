"""Untrained networks, for timing only. A network's speed does not depend on its weights."""

from edge.config.rig import DetectionRig
from edge.inference.backends import create_backend
from edge.inference.detector import Detector
from edge.inference.engine import Engine
from edge.inference.manifest import DetectionManifest
from edge.selection.detection_loop import DetectionLoop
from edge.selection.loop import SelectionConfig
from export.int8 import list_quantized_activations, quantize_graph
from export.onnx_export import list_reducible_graphs, trace_graphs
from trainer.detection.network import DetectionNetwork
from trainer.models.detection_architecture import DetectionArchitecture

ACTIVATION_RANGE = 4.0
UNREACHABLE_THRESHOLD = 1.1


def build_int8_engine(manifest: DetectionManifest) -> Engine:
    """Quantize an untrained network as the exporter does, but with arbitrary activation ranges, and compile it."""
    graphs = trace_graphs(DetectionNetwork.from_manifest(manifest).eval())
    for graph_name in list_reducible_graphs(graphs):
        activation_ranges = dict.fromkeys(list_quantized_activations(graphs[graph_name]), ACTIVATION_RANGE)
        graphs[graph_name] = quantize_graph(graphs[graph_name], activation_ranges)
    backend = create_backend()
    plans = {graph_name: backend.compile_graph(graph.SerializeToString()) for graph_name, graph in graphs.items()}
    return backend.load_engine(plans)


def create_untrained_loop(engine: Engine, manifest: DetectionManifest, rig: DetectionRig) -> DetectionLoop:
    """Return a loop that never detects a person and does not check for displacement, so that its time is a minimum."""
    manifest = manifest.model_copy(update={"threshold": UNREACHABLE_THRESHOLD})
    detector = Detector(engine, manifest, rig.calibrations, rig.floor)
    return DetectionLoop(detector, SelectionConfig(rig.views), displacement_detectors={})


def derive_manifest(
    template: DetectionManifest, rig: DetectionRig, architecture: DetectionArchitecture
) -> DetectionManifest:
    """Return a copy of `template` for `rig` and `architecture`."""
    return template.model_copy(
        update={
            "architecture": architecture.model_dump(mode="json"),
            "layout": architecture.compute_layout(rig),
            "cameras": rig.calibrations,
        }
    )
