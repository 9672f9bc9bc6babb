"""A fake `tensorrt` module that computes real results with OpenVINO, in the memory and streams of a `FakeGpu`."""

import enum
import functools
import weakref
from types import SimpleNamespace
from typing import Any

import pytest

from edge.inference.openvino_backend import OpenVinoBackend
from testing.fake_cuda import FakeGpu

onnx = pytest.importorskip("onnx", reason="onnx is installed with the trainer")


@functools.lru_cache(maxsize=16)
def _compile_graph(graph: bytes) -> Any:
    return OpenVinoBackend().compile_model(graph)


def create_fake_tensorrt(gpu: FakeGpu, version: str = "10.3.0") -> SimpleNamespace:
    """Return a substitute for the module `tensorrt`.

    Its classes, their public members and their parameters have TensorRT's names, which a test verifies. A plan is the
    ONNX graph, prefixed with `version`.
    """
    plan_prefix = f"{version}\n".encode()

    class Logger:
        WARNING = 2

        def __init__(self, min_severity: int) -> None:
            pass

    class NetworkDefinitionCreationFlag(enum.IntEnum):
        STRONGLY_TYPED = 1 if version.startswith("10.") else 0

    class MemoryPoolType(enum.Enum):
        WORKSPACE = 0

    class IBuilderConfig:
        def set_memory_pool_limit(self, pool: MemoryPoolType, pool_size: int) -> None:
            assert isinstance(pool, MemoryPoolType)
            assert pool_size > 0

    class Builder:
        def __init__(self, logger: Logger) -> None:
            gpu.require_context()

        def create_network(self, flags: int) -> list[bytes]:
            assert flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
            return []

        def create_builder_config(self) -> IBuilderConfig:
            return IBuilderConfig()

        def build_serialized_network(self, network: list[bytes], config: IBuilderConfig) -> memoryview:
            gpu.require_context()
            gpu.build_count += 1
            return memoryview(plan_prefix + network[0])

    class OnnxParser:
        def __init__(self, network: list[bytes], logger: Logger) -> None:
            self._network = network
            self._errors: list[Exception] = []

        def parse(self, model: bytes) -> bool:
            try:
                onnx.checker.check_model(model)
            except (ValueError, onnx.checker.ValidationError) as error:
                self._errors.append(error)
            self._network.append(model)
            return not self._errors

        @property
        def num_errors(self) -> int:
            return len(self._errors)

        def get_error(self, index: int) -> Exception:
            return self._errors[index]

    class IExecutionContext:
        def __init__(self, graph: bytes, tensor_names: list[str]) -> None:
            gpu.live_object_counts["execution_context"] += 1
            self._graph = graph
            self._tensor_names = tensor_names
            self._addresses: dict[str, int] = {}

        def set_tensor_address(self, name: str, memory: int) -> bool:
            assert type(memory) is int, "an address must be an int"
            assert memory in gpu.memory, "not a device address"
            self._addresses[name] = memory
            return name in self._tensor_names

        def execute_async_v3(self, stream_handle: int) -> bool:
            gpu.require_context()
            addresses = {name: self._addresses[name] for name in self._tensor_names}
            assert len(set(addresses.values())) == len(addresses), "two tensors share memory"
            # The queued work must not refer to `self`, so that destroying the context too early is detected.
            gpu.stream_queues[stream_handle].append(functools.partial(_execute_graph, gpu, self._graph, addresses))
            return True

        def __del__(self) -> None:
            gpu.record_destruction("execution_context")

    class ICudaEngine:
        def __init__(self, graph: bytes) -> None:
            gpu.live_object_counts["engine"] += 1
            graph_proto = onnx.load_from_string(graph).graph
            self._execution_contexts: weakref.WeakSet[IExecutionContext] = weakref.WeakSet()
            self._graph = graph
            self._tensor_names = [value.name for value in (*graph_proto.input, *graph_proto.output)]

        @property
        def num_io_tensors(self) -> int:
            return len(self._tensor_names)

        def get_tensor_name(self, index: int) -> str:
            return self._tensor_names[index]

        def create_execution_context(self) -> IExecutionContext:
            execution_context = IExecutionContext(self._graph, self._tensor_names)
            self._execution_contexts.add(execution_context)
            return execution_context

        def __del__(self) -> None:
            gpu.record_destruction("engine", len(self._execution_contexts))

    class Runtime:
        def __init__(self, logger: Logger) -> None:
            gpu.live_object_counts["runtime"] += 1
            self._engines: weakref.WeakSet[ICudaEngine] = weakref.WeakSet()

        def deserialize_cuda_engine(self, serialized_engine: bytes) -> ICudaEngine:
            gpu.require_context()
            assert serialized_engine.startswith(plan_prefix), "an engine of another version was loaded"
            engine = ICudaEngine(serialized_engine.removeprefix(plan_prefix))
            self._engines.add(engine)
            return engine

        def __del__(self) -> None:
            gpu.record_destruction("runtime", len(self._engines))

    classes = (
        Logger,
        NetworkDefinitionCreationFlag,
        MemoryPoolType,
        IBuilderConfig,
        Builder,
        OnnxParser,
        Runtime,
        ICudaEngine,
        IExecutionContext,
    )
    return SimpleNamespace(__version__=version, **{cls.__name__: cls for cls in classes})


def _execute_graph(gpu: FakeGpu, graph: bytes, addresses: dict[str, int]) -> None:
    """Run `graph` on device memory. `addresses` has the graph's inputs and then its outputs, by name."""
    model = _compile_graph(graph)
    tensors = [
        gpu.memory[address].view(port.element_type.to_dtype()).reshape(tuple(port.shape))
        for address, port in zip(addresses.values(), (*model.inputs, *model.outputs), strict=True)
    ]
    input_count = len(model.inputs)
    output_names = list(addresses)[input_count:]
    output_values = model(tensors[:input_count]).values()
    for name, tensor, value in zip(output_names, tensors[input_count:], output_values, strict=True):
        tensor[...] = gpu.transform_output(graph, name, value)
