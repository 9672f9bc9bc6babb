"""The inference interface that TensorRT, OpenVINO and the trainer's PyTorch engine implement."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from edge.errors import FewviewError
from edge.inference.manifest import GraphName

Buffer = Any  # device memory; its type is private to the engine that created it
GraphSignature = tuple[tuple[str, ...], tuple[str, ...]]  # input names, output names
Plans = Mapping[GraphName, bytes]  # the compiled graphs of one engine
EngineT = TypeVar("EngineT", bound="Engine")


class NonFiniteOutputError(FewviewError):
    """An engine output contains NaN or infinity."""


class Engine(ABC):
    """Runs a model's graphs on buffers that stay on its device.

    An engine is a context manager. It must be created, used and closed on one thread.
    """

    @abstractmethod
    def create_buffer(self, array: np.ndarray) -> Buffer:
        """Allocate a buffer that holds a copy of `array`. It is valid until the engine is closed."""

    @abstractmethod
    def write_buffer(self, buffer: Buffer, array: np.ndarray) -> None:
        """Copy `array` into `buffer`. The caller may modify `array` as soon as this returns."""

    @abstractmethod
    def read_buffer(self, buffer: Buffer) -> np.ndarray:
        """Wait for all queued work, and return a host copy of `buffer`."""

    @abstractmethod
    def run_graph(self, graph_name: GraphName, buffers: Mapping[str, Buffer]) -> None:
        """Run or enqueue a graph. `buffers` must map each of its inputs and outputs to a distinct buffer."""

    def read_output(self, buffers: Mapping[str, Buffer], name: str) -> np.ndarray:
        """Return `buffers[name]` without its batch axis; raise NonFiniteOutputError if it has NaN or infinity."""
        output = self.read_buffer(buffers[name])[0]
        if np.count_nonzero(np.isfinite(output)) < output.size:
            raise NonFiniteOutputError(
                f"Engine output {name!r} contains NaN or infinity. Use a higher --precision or retrain."
            )
        return output

    def close(self) -> None:  # noqa: B027 (most engines hold nothing that must be released in order)
        """Release the device's resources."""

    def __enter__(self: EngineT) -> EngineT:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()


class Backend(ABC):
    """Compiles ONNX graphs into plans for this machine, and loads plans into an engine.

    Attributes:
        name: The inference library's name.
        identity: The library version and the device. A plan is valid only under the identity that compiled it.
        error_types: The exceptions that the backend and its engines raise when the device fails.
    """

    name: str
    identity: str
    error_types: tuple[type[Exception], ...] = (RuntimeError,)

    @abstractmethod
    def compile_graph(self, graph: bytes) -> bytes:
        """Compile a serialized ONNX graph, and return the serialized plan."""

    @abstractmethod
    def load_engine(self, plans: Plans) -> Engine:
        """Create an engine from plans that `compile_graph` returned."""
