"""The TensorRT backend (10.3 to 11.x), with pycuda for device memory and streams."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from edge.inference.engine import Backend, Engine
from edge.inference.manifest import GraphName

WORKSPACE_BYTES = 1 << 30  # by default the builder may take all memory, which a Jetson shares with the system


def build_plan(trt: Any, builder: Any, config: Any, trt_logger: Any, graph: bytes) -> bytes:
    """Build a serialized TensorRT engine from a serialized ONNX graph.

    The network is strongly typed, so the graph's tensor types set the precision: TensorRT 11 has no precision flags.
    """
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, trt_logger)
    if not parser.parse(graph):
        parser_errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise RuntimeError(f"TensorRT cannot parse the graph: {parser_errors}")
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, WORKSPACE_BYTES)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise RuntimeError("TensorRT cannot build the graph; see its log above")
    return bytes(plan)


class TensorRtBackend(Backend):
    """Compiles graphs for the first GPU. `trt` and `cuda` are the modules `tensorrt` and `pycuda.driver`."""

    name = "TensorRT"

    def __init__(self, trt: Any, cuda: Any) -> None:
        cuda.init()
        device = cuda.Device(0)
        self._trt = trt
        self._cuda = cuda
        self._cuda_context = device.retain_primary_context()  # the context that TensorRT's CUDA runtime uses
        self._trt_logger = trt.Logger(trt.Logger.WARNING)
        self.error_types = (RuntimeError, cuda.Error)
        self.identity = (
            f"TensorRT {trt.__version__} on {device.name()} {device.compute_capability()}, "
            f"driver {cuda.get_driver_version()}"
        )

    def compile_graph(self, graph: bytes) -> bytes:
        with self._activate_context():
            builder = self._trt.Builder(self._trt_logger)
            return build_plan(self._trt, builder, builder.create_builder_config(), self._trt_logger, graph)

    def load_engine(self, plans: Mapping[GraphName, bytes]) -> Engine:
        return TensorRtEngine(self._trt, self._cuda, self._cuda_context, self._trt_logger, plans)

    @contextmanager
    def _activate_context(self) -> Iterator[None]:
        self._cuda_context.push()
        try:
            yield
        finally:
            self._cuda_context.pop()


@dataclass
class DeviceBuffer:
    """A device allocation, with the page-locked host array that stages its transfers."""

    allocation: Any
    shape: tuple[int, ...]
    dtype: np.dtype
    pinned_array: np.ndarray | None = None  # allocated only for buffers that the host writes or reads
    has_pending_upload: bool = False  # a copy from `pinned_array` may still be queued


class TensorRtEngine(Engine):
    """Enqueues all work on one CUDA stream, and synchronizes only when the host needs a result.

    `cuda_context` stays current on the calling thread until `close`.
    """

    def __init__(
        self, trt: Any, cuda: Any, cuda_context: Any, trt_logger: Any, plans: Mapping[GraphName, bytes]
    ) -> None:
        self._cuda = cuda
        self._cuda_context = cuda_context
        self._trt_logger = trt_logger  # must outlive the runtime
        self._buffers: list[DeviceBuffer] = []
        self._engines: dict[GraphName, Any] = {}
        self._execution_contexts: dict[GraphName, Any] = {}
        self._tensor_names: dict[GraphName, list[str]] = {}
        self._stream: Any = None
        self._runtime: Any = None
        cuda_context.push()
        try:
            self._stream = cuda.Stream()
            self._runtime = trt.Runtime(trt_logger)
            for graph_name, plan in plans.items():
                self._load_plan(graph_name, plan)
        except BaseException:
            self.close()
            raise

    def create_buffer(self, array: np.ndarray) -> DeviceBuffer:
        buffer = DeviceBuffer(self._cuda.mem_alloc(array.nbytes), array.shape, array.dtype)
        self._buffers.append(buffer)
        self.write_buffer(buffer, array)
        self._synchronize_stream()
        buffer.pinned_array = None
        return buffer

    def write_buffer(self, buffer: DeviceBuffer, array: np.ndarray) -> None:
        if buffer.has_pending_upload:
            self._synchronize_stream()
        pinned_array = self._get_pinned_array(buffer)
        pinned_array[...] = array
        self._cuda.memcpy_htod_async(buffer.allocation, pinned_array, self._stream)
        buffer.has_pending_upload = True

    def read_buffer(self, buffer: DeviceBuffer) -> np.ndarray:
        pinned_array = self._get_pinned_array(buffer)
        self._cuda.memcpy_dtoh_async(pinned_array, buffer.allocation, self._stream)
        self._synchronize_stream()
        return np.array(pinned_array)

    def run_graph(self, graph_name: GraphName, buffers: Mapping[str, DeviceBuffer]) -> None:
        execution_context = self._execution_contexts[graph_name]
        is_bound = all(
            execution_context.set_tensor_address(name, int(buffers[name].allocation))
            for name in self._tensor_names[graph_name]
        )
        if not (is_bound and execution_context.execute_async_v3(self._stream.handle)):
            raise RuntimeError(f"TensorRT cannot enqueue the {graph_name} engine; see its log above")

    def close(self) -> None:
        """Release resources in reverse order of creation. A CUDA context left current aborts the process at exit."""
        if self._cuda_context is None:
            return
        try:
            if self._stream is not None:
                self._synchronize_stream()
            self._execution_contexts.clear()
            self._engines.clear()
            for buffer in self._buffers:
                buffer.allocation.free()
                buffer.pinned_array = None
            self._runtime = None
            self._stream = None
        finally:
            self._cuda_context.pop()
            self._cuda_context = None

    def _load_plan(self, graph_name: GraphName, plan: bytes) -> None:
        # No local variable may refer to a TensorRT object: a traceback would keep it alive after `close`.
        self._engines[graph_name] = self._runtime.deserialize_cuda_engine(plan)
        if self._engines[graph_name] is None:
            raise RuntimeError(f"TensorRT cannot load the {graph_name} engine; see its log above")
        self._execution_contexts[graph_name] = self._engines[graph_name].create_execution_context()
        if self._execution_contexts[graph_name] is None:
            raise RuntimeError(f"TensorRT cannot allocate an execution context for the {graph_name} engine")
        tensor_count = self._engines[graph_name].num_io_tensors
        self._tensor_names[graph_name] = [self._engines[graph_name].get_tensor_name(i) for i in range(tensor_count)]

    def _get_pinned_array(self, buffer: DeviceBuffer) -> np.ndarray:
        if buffer.pinned_array is None:
            buffer.pinned_array = self._cuda.pagelocked_empty(buffer.shape, buffer.dtype)
        return buffer.pinned_array

    def _synchronize_stream(self) -> None:
        self._stream.synchronize()
        for buffer in self._buffers:
            buffer.has_pending_upload = False
