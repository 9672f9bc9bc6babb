"""The OpenVINO backend, which runs on the CPU."""

import io
import platform
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from edge.inference.engine import Backend, Engine
from edge.inference.manifest import GraphName

# Importing OpenVINO's model converter sends a telemetry event. Block that import; `openvino` tolerates its failure.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]

import openvino  # noqa: E402

CPU_PROPERTIES = {
    "PERFORMANCE_HINT": "LATENCY",
    "ENABLE_CPU_PINNING": False,  # the video decoders share the cores
}
ARM_MACHINE_NAMES = ("aarch64", "arm64")
ALL_CORES = 0  # as a value of INFERENCE_NUM_THREADS


class OpenVinoBackend(Backend):
    """Compiles graphs for the CPU. They run on `thread_count` threads, or on all cores if it is None."""

    name = "OpenVINO"

    def __init__(self, thread_count: int | None = None) -> None:
        self._core = openvino.Core()
        # The default hint computes whole graphs in 16 bits where the CPU can, which is too coarse for the sampling
        # grid. "dynamic" keeps each tensor's type from the graph, so an FP16 graph uses Arm's native FP16.
        is_arm = platform.machine() in ARM_MACHINE_NAMES
        self._properties = CPU_PROPERTIES | {
            "INFERENCE_PRECISION_HINT": "dynamic" if is_arm else "f32",
            "INFERENCE_NUM_THREADS": thread_count or ALL_CORES,
        }
        device = [self._core.get_property("CPU", key) for key in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
        self.identity = f"OpenVINO {openvino.get_version()} on {platform.machine()} {device}"
        if is_arm:
            self.identity += ", with the graphs' tensor types"  # plans that were compiled for FP32 alone are outdated

    def compile_model(self, graph: bytes) -> Any:
        """Compile a serialized ONNX graph into an `openvino.CompiledModel`."""
        return self._core.compile_model(self._core.read_model(graph), "CPU", self._properties)

    def compile_graph(self, graph: bytes) -> bytes:
        plan = io.BytesIO()
        self.compile_model(graph).export_model(plan)
        return plan.getvalue()

    def load_engine(self, plans: Mapping[GraphName, bytes]) -> Engine:
        models = {
            graph_name: self._core.import_model(io.BytesIO(plan), "CPU", self._properties)
            for graph_name, plan in plans.items()
        }
        return OpenVinoEngine(models)


class OpenVinoEngine(Engine):
    """Runs `openvino.CompiledModel`s synchronously. Its buffers are `openvino.Tensor`s."""

    def __init__(self, models: Mapping[GraphName, Any]) -> None:
        self._requests = {graph_name: model.create_infer_request() for graph_name, model in models.items()}
        self._ports = {
            graph_name: [(port.get_names(), port) for port in (*model.inputs, *model.outputs)]
            for graph_name, model in models.items()
        }

    def create_buffer(self, array: np.ndarray) -> Any:
        return openvino.Tensor(np.ascontiguousarray(array), shared_memory=False)

    def write_buffer(self, buffer: Any, array: np.ndarray) -> None:
        buffer.data[...] = array

    def read_buffer(self, buffer: Any) -> np.ndarray:
        return buffer.data.copy()

    def run_graph(self, graph_name: GraphName, buffers: Mapping[str, Any]) -> None:
        request = self._requests[graph_name]
        for port_names, port in self._ports[graph_name]:
            tensor_name = next(name for name in port_names if name in buffers)
            request.set_tensor(port, buffers[tensor_name])
        request.infer(share_outputs=True)
